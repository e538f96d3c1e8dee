"""The inputs of a study: a fabric, options and engines, read once and in a form that any worker can use.

The options are kept in three forms. `options` is what each run is given, with every file already read. `parameters`
identifies them, with digests in place of files, so that a study never resumes with other inputs. `flags` spells them
as the user did, for the `emu run` command that replays a row.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import random
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from emu.base.errors import UsageError
from emu.fabric.model import End, Fabric
from emu.formats.settings.lists import ListedSwitches
from emu.formats.text import read_text
from emu.launch.launcher import Launcher, Traits
from emu.launch.tasks import EmuLauncher
from emu.routing.contract import Engine
from emu.routing.registry import engine_name
from emu.scenario.config.options import (
    FILE_OPTIONS,
    FOR_OPENSM,
    OPTIONS,
    ORDER_OPTIONS,
    AppliedConfig,
    Options,
    flag_of,
    param_words,
)
from emu.scenario.config.setup import FabricSource, Setup, as_engine, config_for_opensm, resolve
from emu.scenario.config.user_code import load_engine
from emu.wire.port_info import DEFAULT_GID_PREFIX

T = TypeVar("T")


@attrs.frozen(eq=False, kw_only=True)
class StudyInputs:
    fabric: Fabric
    """It is empty in a stored study whose fabric was not found."""
    source: str
    """The file or spec, or a placeholder for a fabric that was given as an object."""
    manager_at: End
    parameters: dict[str, Any]
    """All that decides the rows, as JSON values."""
    warnings: list[str]
    caveat: str | None
    flags: dict[str, Any]
    """The options that were given, as JSON values."""
    last_words: tuple[str, ...]
    """The end of each replay command, such as `-- opensm`."""

    # A stored study does not know the rest.
    options: Options = attrs.Factory(lambda: Options())
    """The options of each run, except the engine."""
    traits: Traits = EmuLauncher.traits
    """What the manager can do."""
    _launcher: Launcher | None = None
    """The launcher that all runs share. None if each run makes its own from the options, loading any file afresh."""

    @functools.cached_property
    def subnet(self) -> Fabric:
        return self.fabric.subnet(self.manager_at) if self.fabric.nodes else self.fabric

    @property
    def max_lanes(self) -> int:
        return int(self.parameters["max_lanes"])

    @property
    def manager_name(self) -> str | None:
        """The name of the function or the program, or None for emu's own manager."""
        identity: str | None = self.parameters.get("manager")
        return identity and identity.rpartition("@")[0]

    def options_with(self, **changes: Any) -> Options:
        return cast(Options, {**self.options, **changes})

    def begin_run(self, engine: "StudiedEngine", **changes: Any) -> Options:
        """Return the options of one run. A user's engine and the random generators are reset, as a replay has them."""
        loaded = engine.load_afresh()
        if callable(loaded) or self.parameters["manager"]:
            engine.restore_generators()
        if self._launcher is not None:
            changes |= {"manager": self._launcher, "command": None}
        return self.options_with(**changes | {"engine": loaded})

    def require_valid(self, **changes: Any) -> None:
        """Refuse a bad option at once, so that it does not become a failed row for each run."""
        resolve(self.fabric, self.options_with(**changes))

    def command(self, *words: str, **changes: Any) -> str:
        """The `emu run` command that repeats one run."""
        return shlex.join(["emu", "run", self.source, *self.flag_words(**changes), *words, *self.last_words])

    def flag_words(self, **changes: Any) -> list[str]:
        """The flags as words of a command line. A default value is left out, unless it overrides opensm.conf."""
        words = []
        for name, value in (self.flags | changes).items():
            overrides_config = "config" in self.flags and name in FOR_OPENSM
            if value is None or (name in OPTIONS and value == OPTIONS[name].default and not overrides_config):
                continue
            if isinstance(value, bool):
                words.append(flag_of(name if value else f"no_{name}"))
            else:
                for word in param_words(value) if name == "params" else [str(value)]:
                    words += [flag_of(name), word]
        return words

    def list_of(self, guids: Any) -> str:
        """What to call a list of switches on a command line. It always has a comma, or it would be taken for a file."""
        names = [f"{guid:#018x}" if "," in (name := self.name_of(guid)) else name for guid in guids]
        if isinstance(guids, ListedSwitches):
            names += guids.last_words
        return ",".join(names) + ("," if len(names) < 2 else "")

    def name_of(self, guid: int) -> str:
        """What to call a node on a command line: its name if that finds it, or else its GUID."""
        if self.fabric.nodes and (name := self.fabric.nodes[guid].name).isprintable():
            with contextlib.suppress(UsageError):
                if self.fabric.node(name).guid == guid:
                    return name
        return f"{guid:#018x}"


def prepare(source: FabricSource, options: Options) -> StudyInputs:
    """Read the fabric and the files that the options name. The engine is left to `StudiedEngine`."""
    if not options.get("manager", True):
        raise UsageError("a study needs a manager")
    given = cast(Options, {name: value for name, value in options.items() if name != "engine"})
    setup = resolve(source, given)
    launcher = setup.launcher
    has_launcher = bool(given.get("command")) or isinstance(given.get("manager"), Launcher)
    config = config_for_opensm(given)
    subject = StudyInputs(
        fabric=setup.fabric,
        source="FABRIC" if isinstance(source, Fabric) else os.fspath(source),
        manager_at=setup.manager_at,
        parameters=_parameters(setup, launcher if has_launcher or config else given.get("manager")),
        warnings=setup.warnings,
        caveat=setup.caveat,
        flags={},
        last_words=tuple(launcher.arguments()),
        options=as_resolved(given, setup),
        traits=launcher.traits,
        launcher=launcher.for_many_runs() if has_launcher else None,
    )
    flags = _flags(subject, given, setup)
    if config or (has_launcher and (subject.last_words or launcher.traits.takes_options)):
        flags["manager"] = None
    subject = attrs.evolve(subject, flags=flags)
    return subject if config is None else _under_config(subject, config, given)


def _flags(subject: StudyInputs, given: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
    """The options as a command line gives them. What was given as a Python object gets a placeholder."""
    routing = setup.settings.routing
    flags = {name: value for name, value in given.items() if name not in (*FILE_OPTIONS, "manager_at", "command")}
    for name, value in given.items():
        if name in FILE_OPTIONS and name != "config" and value:  # the other flags hold what emu follows of a config
            flags[name] = os.fspath(value) if isinstance(value, str | os.PathLike) else "FILE"
        elif name in ORDER_OPTIONS and value is not None:
            is_text = isinstance(value, str | os.PathLike)
            flags[name] = os.fspath(value) if is_text else subject.list_of(dict(subject.options)[name])
    if not isinstance(given.get("manager", True), str | bool):
        flags["manager"] = f"FILE.py:{setup.launcher.name}"
    if "params" in given:
        flags["params"] = routing.params
    if isinstance(routing.origin, int):
        flags["origin"] = subject.name_of(routing.origin)
    if setup.manager_at != setup.fabric.default_manager_port():
        flags["manager_at"] = f"{subject.name_of(setup.manager_at.guid)}:{setup.manager_at.port}"
    return {name: v if isinstance(v, bool | int | float | dict | None) else str(v) for name, v in flags.items()}


def _under_config(subject: StudyInputs, config: AppliedConfig, given: Options) -> StudyInputs:
    """Adapt the inputs to OpenSM with a site's opensm.conf. Each run's options override it, as in `emu run -F`."""
    command = given.get("command")
    compute_nodes = given.get("compute_nodes") and subject.options["compute_nodes"]  # not those that emu inferred
    return attrs.evolve(
        subject,
        options=subject.options_with(config=config, compute_nodes=compute_nodes),
        flags={"config": os.fspath(config.path)} | subject.flags,
        last_words=("--", *map(str, command)) if command else (),
        traits=attrs.evolve(subject.traits, takes_limits=True),
        launcher=None,
    )


def as_resolved(options: Options, setup: Setup) -> Options:
    """The options with their files read and their nodes looked up, so that no run does that again."""
    # A node name map is no option of the routing: the fabric has its names by now.
    read = {name: getattr(setup.settings.routing, name, None) or None for name in (*FILE_OPTIONS, "origin")}
    orders = {"discovery_order": setup.discovery_order, "switch_order": setup.settings.switch_order}
    read |= {name: value for name, value in orders.items() if name in options}
    return cast(Options, {**options, **read, "partitions": setup.settings.partitions, "manager_at": setup.manager_at})


def digest_of(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode())
    return digest.hexdigest()[:16]


def fabric_digest(fabric: Fabric) -> str:
    return digest_of(
        (node.guid, node.kind, node.name, node.port_count, sorted(node.addresses.items()), sorted(node.links.items()))
        for node in fabric.nodes.values()
    )


def _parameters(setup: Setup, manager: object) -> dict[str, Any]:
    """The keys and digests are a stored format: a study resumes only if they are all as they were saved."""
    settings = setup.settings
    routing = settings.routing
    launcher = setup.launcher
    # Options that are newer than 0.2.0 are left out at their defaults, so that studies of 0.2.0 still resume.
    unsaid = [name for name in ("ar_mode", "ar_sl_mask") if getattr(routing, name) == OPTIONS[name].default]
    return {
        "fabric": fabric_digest(setup.fabric),
        "manager_at": f"{setup.manager_at.guid:#018x}:{setup.manager_at.port}",
        **{option.setting: getattr(settings, option.setting) for option in OPTIONS.values() if option.setting},
        "manager": None if launcher.traits.takes_options else f"{launcher.name}@{_digest_of_code(manager)}",
        "link_training_ns": setup.link_training_ns,
        "jitter": setup.jitter_ns / 1e9,
        "discovery_order": (order := setup.discovery_order) and digest_of([*order, *order.last_words]),
        **attrs.asdict(routing, filter=lambda field, _: field.name not in (*FILE_OPTIONS, "sl2vl", *unsaid)),
        **({"sl2vl": routing.sl2vl} if routing.sl2vl else {}),
        "params": json.dumps(routing.params, sort_keys=True) if routing.params else None,  # 1 is not 1.0 or true
        "hop_weights": digest_of(sorted(routing.hop_weights.items())) if routing.hop_weights else None,
        "roots": digest_of(routing.roots) if routing.roots else None,
        "compute_nodes": digest_of(routing.compute_nodes) if routing.compute_nodes else None,
        **({"io_nodes": digest_of(routing.io_nodes)} if routing.io_nodes else {}),
        "tables": routing.tables and routing.tables.digest(setup.fabric),
        **({"partitions": digest_of([partitions])} if (partitions := settings.partitions) else {}),
        **({"subnet_prefix": prefix} if (prefix := settings.subnet_prefix) != DEFAULT_GID_PREFIX else {}),
        **setup.impairments,
    }


class StudiedEngine:
    """A routing engine that was given by name, as `FILE.py:FUNCTION`, or as a function. It can be sent to workers."""

    def __init__(self, given: str | Engine) -> None:
        self.flag = given if isinstance(given, str) else f"FILE.py:{engine_name(given)}"
        """The value of `--engine` in a replay command."""
        self._given = with_whole_path(given)
        path = _python_file_in(given)
        self._text = read_text(path) if path else None
        """The code of its file, so that every run has the same, even if the file is edited meanwhile."""
        self._loaded: str | Engine | None = None
        loaded = self.load()
        self.name = engine_name(loaded)
        self.identity = f"{self.name}@{_digest_of_code(given if path else loaded)}" if callable(loaded) else self.name
        """The engine in a study's parameters: its name, and for a user's engine `@` and a digest of the code."""
        self._python_random_state = random.getstate()
        self._numpy_random_state = np.random.get_state(legacy=False)

    def load(self) -> str | Engine:
        if self._loaded is None:
            self._loaded = as_engine(self._given)
        return self._loaded

    def load_afresh(self) -> str | Engine:
        """Run its file again, so that its state, such as a seeded generator, is not as another run left it."""
        loaded = self.load()
        return loaded if self._text is None else load_engine(str(self._given), self._text)

    def restore_generators(self) -> None:
        """Put the global random generators back to where they were when the engine had first been loaded."""
        random.setstate(self._python_random_state)
        np.random.set_state(self._numpy_random_state)

    def __getstate__(self) -> Mapping[str, Any]:
        return {**vars(self), "_loaded": None}  # a worker loads a file for itself


def by_unique_name(named: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Like `dict`, but a name that is taken gets its place in the list added, as in `route#2`."""
    unique: dict[str, T] = {}
    for number, (name, value) in enumerate(named, 1):
        unique[f"{name}#{number}" if name in unique else name] = value
    return unique


def with_whole_path(code: Any) -> Any:
    """Make the path in `FILE.py:FUNCTION` absolute. Anything else is returned as it is."""
    path = _python_file_in(code)
    return f"{Path(path).resolve()}{code.removeprefix(path)}" if path else code


def _python_file_in(code: object) -> str | None:
    path = code.rpartition(":")[0] if isinstance(code, str) else ""
    return path if path.endswith(".py") else None


def _digest_of_code(given: object) -> str:
    """A digest of a function, a launcher, or the file in `FILE.py:FUNCTION`."""
    if isinstance(given, Launcher):
        return digest_of(given.fingerprint())
    if isinstance(given, str):
        return digest_of([read_text(path) if (path := _python_file_in(given)) else given])
    return digest_of(_definition(given))


def _definition(engine: Any) -> list[object]:
    """Enough of a function to notice that it has been edited, and nothing that differs between processes."""
    if isinstance(engine, functools.partial):
        return [*_definition(engine.func), re.sub(" at 0x[0-9a-f]+", "", ascii((engine.args, engine.keywords)))]
    function = inspect.unwrap(engine)
    if not inspect.isfunction(function):
        return [type(engine).__qualname__, *_plain(getattr(engine, "__dict__", {}).values())]
    code = function.__code__
    captured = inspect.getclosurevars(function).nonlocals.values()
    return [code.co_code, code.co_names, *_plain((*code.co_consts, *(function.__defaults__ or ()), *captured))]


def _plain(values: Iterable[object]) -> list[object]:
    return [value for value in values if isinstance(value, str | int | float)]
