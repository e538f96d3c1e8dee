"""The options of a run, each declared once, and the reading and writing of `--param NAME=VALUE`.

The Python keywords, the command line's flags, a study's saved parameters and its replay commands all come from one
table, in three parts that each extend the last: `RoutingKeywords` are the options that routing alone needs, `Flags` are
all the options that have a flag, and `Options` adds the manager's command.
"""

import contextlib
import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, NoReturn, TypeAlias, TypedDict, get_args

import attrs
import numpy as np

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.limits import MAX_DATA_LANES, MAX_LMC
from emu.fabric.model import EndRef, NodeRef
from emu.fabric.tables import Tables
from emu.launch.launcher import Launcher
from emu.launch.tasks import ManagerFunction
from emu.manager.settings import WalkKind
from emu.routing.contract import ClimbRule, Engine, MeshMode, Nesting, RoutingOptions

Switches: TypeAlias = PathLike | Sequence[NodeRef]
"""A file with a switch on each line, names parted by commas, or a list."""

USUAL_DATA_LANES = 8
"""Ports have no more data VLs than this, unless `max_lanes` asks for them."""

_ROUTING = RoutingOptions()
_PARAM_NAME = re.compile(r"\w[\w.-]*")
_LONGEST_S = 1e9
"""The greatest time that an option takes, some 30 years. Error messages treat a bound this high as no bound."""
_KINDS_OF_NUMBER = {"P": "a probability", "SECONDS": "a time in seconds", "PREFIX": "a number of 64 bits"}


class Option(NamedTuple):
    default: Any
    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    """OpenSM's spellings of the flag, which are taken beside the one that `flag_of` gives."""
    key: str | None = None
    """The key for the same thing in opensm.conf."""
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    """The least and the greatest value of a number, which must be whole unless the default is a float."""
    setting: str | None = None
    """The field of ManagerSettings that the option sets, which is also its key among a study's parameters.

    A field whose name ends in `_ns` gets the option's seconds as nanoseconds.
    """

    def check(self, name: str, value: Any) -> None:
        if self.choices and value not in self.choices:
            raise UsageError(f"{name} is one of {', '.join(self.choices)}, not {value!r}")
        if self.bounds is None or (value is None and self.default is None):
            return
        least, most = self.bounds
        is_number = hasattr(value, "__float__" if isinstance(self.default, float) else "__index__")
        if not (is_number and least <= value <= most):
            kind = _KINDS_OF_NUMBER.get(self.metavar or "", "a whole number")
            span = f"from {least:g} to {most:g}" if most < _LONGEST_S else "above 0" if least else "from 0"
            raise UsageError(f"{name} is {kind} {span}, not {value!r}")


class OpensmInputs(NamedTuple):
    """All that the real OpenSM is given of a site's configuration."""

    lines: tuple[str, ...]
    """The lines of opensm.conf that concern the subnet."""
    files: Mapping[str, bytes]
    """The contents of the other files that OpenSM reads, by the key of opensm.conf that names each."""
    qos: bool
    has_policy: bool


@attrs.frozen(eq=False, repr=False, kw_only=True)
class AppliedConfig:
    """The value of the `config` option, in place of the file name, once the other options hold the file's settings."""

    warnings: tuple[str, ...]
    caveat: str | None
    """The clause that every conclusion about the run must add."""
    opensm: OpensmInputs | None = None
    """None if emu's manager runs in OpenSM's place. The other options then carry all that is used of the file."""
    manager_guid: int = 0
    """The port GUID to which the file binds OpenSM, or 0 if it names none."""
    path: PathLike = ""
    read_from: frozenset[str] = frozenset()
    """The paths of the opensm.conf and of the files that it names."""
    adaptive_sign: str | None = None
    """If the site routes adaptively, the evidence, as in "opensm.conf has the engine ar_updn"."""


# These three shorthands come first, because the table below calls them as it is defined.
def _choice(default: str, choices: Any, help: str, **more: Any) -> Option:
    return Option(default, help, choices=get_args(choices), **more)


def _seconds(default: float, help: str, *, least: float = 1e-9, **more: Any) -> Option:
    return Option(default, help, "SECONDS", bounds=(least, _LONGEST_S), **more)


def _chance(fate: str) -> Option:
    return Option(0.0, f"Chance that a packet is {fate}.", "P", bounds=(0, 1))


# fmt: off
class RoutingKeywords(TypedDict, total=False):
    config: Annotated[PathLike | AppliedConfig | None, Option(
        None, "Run OpenSM with this opensm.conf, or emu's manager in its place. Other options override it.", "FILE",
        flags=("-F",))]
    mesh: Annotated[MeshMode, _choice(_ROUTING.mesh, MeshMode, "Lash sorts nothing, links, or switches too.")]
    nesting: Annotated[Nesting, _choice(_ROUTING.nesting, Nesting, "Which mesh coordinate changes fastest.")]
    origin: Annotated[NodeRef, Option(
        _ROUTING.origin, "Origin of a mesh: search, first, farthest (from the defects), or a switch.", "RULE|SWITCH")]
    refit: Annotated[bool, Option(_ROUTING.refit, "Search for a way to use fewer lanes.")]
    even_layers: Annotated[bool, Option(_ROUTING.even_layers, "Spread the paths evenly over the lanes.")]
    max_lanes: Annotated[int, Option(
        _ROUTING.max_lanes, "Data lanes that routing may use.", "N", bounds=(1, MAX_DATA_LANES), key="max_op_vls")]
    sl2vl: Annotated[str | None, Option(
        None, "The lane of each SL, in place of the engine's; those not listed take lane 0.", "LANE,...",
        key="qos_sl2vl")]
    lmc: Annotated[int | None, Option(
        None, "Give each host port 2^N LIDs; by default, as many as in the dump.", "N", bounds=(0, MAX_LMC),
        setting="lmc", key="lmc")]
    hop_weights: Annotated[PathLike | Mapping[Any, int] | None, Option(
        None, "Weights for minhop.", "FILE", flags=("-w", "--hop_weights_file"), key="hop_weights_file")]
    roots: Annotated[PathLike | Sequence[NodeRef] | None, Option(
        None, "Root GUIDs for ftree and updn.", "FILE", flags=("-a", "--root_guid_file"), key="root_guid_file")]
    compute_nodes: Annotated[PathLike | Sequence[NodeRef] | None, Option(
        None, "Compute-node GUIDs for ftree and dfsssp.", "FILE", flags=("-u", "--cn_guid_file"), key="cn_guid_file")]
    io_nodes: Annotated[PathLike | Sequence[NodeRef] | None, Option(
        None, "I/O-node GUIDs for ftree and dfsssp.", "FILE", flags=("-G", "--io_guid_file"), key="io_guid_file")]
    climb: Annotated[ClimbRule, _choice(_ROUTING.climb, ClimbRule, "What ftree balances first on the way up.")]
    ar_mode: Annotated[int, Option(
        _ROUTING.ar_mode, "0 keeps the ar_ engines on fixed paths; others adapt.", "N", bounds=(0, 3), key="ar_mode")]
    ar_sl_mask: Annotated[int, Option(
        _ROUTING.ar_sl_mask, "A bit for each SL whose packets adapt.", "MASK", bounds=(0, 0xFFFF), key="ar_sl_mask")]
    tables: Annotated[PathLike | Tables | None, Option(
        None, "Start from these tables; the engine takes over when the fabric changes.", "FILE|DIR",
        flags=("-U", "--lfts_file"), key="lfts_file")]
    params: Annotated[Mapping[str, Any] | None, Option(
        None, "For your own engine, as options.params. VALUE is JSON, or else text. May be repeated.", "NAME=VALUE")]
    node_name_map: Annotated[PathLike | Mapping[int, str] | None, Option(
        None, "Names for nodes, by GUID, in the file that infiniband-diags reads.", "FILE", key="node_name_map_name")]


class Flags(RoutingKeywords, total=False):
    engine: Annotated[str | Engine, Option(
        "auto", "Routing engine, several to try in turn, or your own as FILE.py:FUNCTION.",
        flags=("-R", "--routing_engine"), key="routing_engine")]
    fill_gaps: Annotated[bool, Option(
        False, "Keep each entry of --tables that delivers, and route the rest.", setting="fill_gaps")]
    manager: Annotated[bool | str | ManagerFunction | Launcher, Option(
        True, "Run your own manager, or emu's.", "FILE.py:FUNCTION|emu")]
    manager_at: Annotated[EndRef | None, Option(
        None, "Where the manager sits; by default, where the dump was made.", "NODE[:PORT]")]
    priority: Annotated[int, Option(
        15, "The manager's priority against others.", "N", bounds=(0, 15), setting="priority", key="sm_priority")]
    discovery: Annotated[WalkKind, _choice(
        "bfs", WalkKind, "The manager's walk: breadth first, depth first or at random.", setting="discovery")]
    discovery_order: Annotated[Switches | None, Option(
        None, "Make the replies land so that the switches are found in this order.", "FILE|NAME,...")]
    switch_order: Annotated[Switches, Option(
        "discovery", "The order in which the engine sees the switches; OpenSM's is guid.", "discovery|guid|random|FILE",
        setting="switch_order")]
    jitter: Annotated[float, _seconds(0.0, "Mean of the uneven time that switches add to each reply.", least=0)]
    max_smps: Annotated[int, Option(
        4, "SMPs outstanding at once.", "N", flags=("--maxsmps",), bounds=(1, math.inf), setting="max_smps",
        key="max_wire_smps")]
    smp_timeout_s: Annotated[float, _seconds(
        0.2, "How long an SMP waits for its reply.", setting="timeout_ns", key="transaction_timeout")]
    smp_retries: Annotated[int, Option(
        3, "Resends of an SMP that gets no reply.", "N", bounds=(0, math.inf), setting="retries",
        key="transaction_retries")]
    sweep_interval_s: Annotated[float, _seconds(
        10.0, "Time between light sweeps.", setting="sweep_interval_ns", key="sweep_interval")]
    read_back: Annotated[bool, Option(True, "Keep reading back what the devices hold.", setting="read_back")]
    partitions: Annotated[PathLike | Sequence[str] | None, Option(
        None, "OpenSM's partitions.conf: who may talk to whom, and the multicast groups.", "FILE",
        flags=("-P", "--Pconfig"), key="partition_config_file")]
    subnet_prefix: Annotated[int | None, Option(
        None, "The first half of every port's GID; by default 0xfe80000000000000.", "PREFIX", bounds=(0, 2**64 - 1),
        key="subnet_prefix")]
    link_training_s: Annotated[float, _seconds(0.0, "How long a link takes to come up again.", least=0)]
    loss: Annotated[float, _chance("lost")]
    duplicate: Annotated[float, _chance("duplicated")]
    corrupt: Annotated[float, _chance("corrupted")]


class Options(Flags, total=False):
    command: Annotated[Sequence[PathLike | int] | None, Option(
        None, "Run this program as the manager, in virtual time.", "-- COMMAND...")]
    cwd: Annotated[PathLike | None, Option(None, "The folder in which the command runs.", "DIR")]
# fmt: on


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}
FILE_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.metavar in ("FILE", "FILE|DIR"))
FOR_ANY_MANAGER = (
    "command", "cwd", "manager", "manager_at", "node_name_map", "partitions", "max_lanes", "discovery_order",
    "jitter", "link_training_s", "loss", "duplicate", "corrupt",
)  # fmt: skip
"""These options are about the fabric, or about how it is judged. The others tell a manager what to do."""
FOR_OPENSM = (
    "roots", "compute_nodes", "io_nodes", "hop_weights", "lmc", "max_lanes", "priority", "max_smps", "smp_timeout_s",
    "smp_retries", "sweep_interval_s", "subnet_prefix",
)  # fmt: skip
"""When OpenSM runs with an opensm.conf, these options are written over the file's settings."""
ORDER_OPTIONS = ("discovery_order", "switch_order")


def flag_of(name: str) -> str:
    return "--param" if name == "params" else f"--{name.replace('_', '-')}"


def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """The value of every option, checked."""
    refuse_unknown(options, OPTIONS)
    values = {name: options.get(name, option.default) for name, option in OPTIONS.items()}
    for name, value in values.items():
        OPTIONS[name].check(name, value)
    return values


def refuse_unknown(options: Mapping[str, object], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            import difflib  # noqa: PLC0415 - importing it takes 3 ms

            close = difflib.get_close_matches(name, known, n=1)
            raise UsageError(f"there is no option {name}" + (f"; did you mean {close[0]}?" if close else ""))


def checked_params(given: object) -> dict[str, Any]:
    """A copy of the `params` option, with the types that a command line would give."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(f"params is a dictionary of names and values, not a {type(given).__name__}")
    return {_checked_name(name): _checked_value(name, value) for name, value in given.items()}


def read_params(words: Iterable[str]) -> dict[str, Any]:
    """Read words of the form NAME=VALUE. A value is JSON, or else text."""
    params = {}
    for word in words:
        name, text = _name_and_text(word)
        if name in params:
            raise UsageError(f"--param gives {name} twice")
        params[name] = _value_of(text)
    return params


def read_param_lists(words: Iterable[str]) -> dict[str, list[Any]]:
    """Read words of the form NAME=VALUE,VALUE... A name that is repeated adds to its list."""
    lists: dict[str, list[Any]] = {}
    for word in words:
        name, text = _name_and_text(word)
        values = _value_of(f"[{text}]")
        if not (values and isinstance(values, list)):
            values = [_value_of(item.strip()) for item in text.split(",")]
        lists.setdefault(name, []).extend(values)
    return lists


def param_words(params: Mapping[str, Any]) -> list[str]:
    """The inverse of `read_params`."""
    return [f"{name}={_text_of(value)}" for name, value in params.items()]


def _name_and_text(word: str) -> tuple[str, str]:
    name, sign, text = word.partition("=")
    if not sign:
        raise UsageError(f"--param takes NAME=VALUE, not {word!r}")
    return _checked_name(name.strip()), text


def _checked_name(name: object) -> str:
    if not (isinstance(name, str) and _PARAM_NAME.fullmatch(name)):
        raise UsageError(f"the name of a parameter is a word of letters, digits, `_`, `.` and `-`, not {name!r}")
    return name


def _checked_value(name: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_from_numpy))
    except (TypeError, ValueError, RecursionError):
        raise UsageError(
            f"the parameter {name} is a finite number, text, a bool, None, or a list or dictionary of those"
        ) from None


def _from_numpy(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError
    return value.tolist()


def _value_of(text: str) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(word)

    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=refuse)
    return text


def _text_of(value: Any) -> str:
    is_plain_text = isinstance(value, str) and value.isprintable() and _value_of(value) == value
    return value if is_plain_text else json.dumps(value, separators=(",", ":"))
