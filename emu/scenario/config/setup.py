"""Resolving the options of a run for one fabric: reading their files, looking up names, and checking limits.

`resolve` does all of that for a run, and gives a `Setup`. Jobs that start no manager call the steps that they need.
"""

import functools
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast, get_args

import attrs

from emu.base.errors import LimitError, UsageError
from emu.base.files import PathLike, guarded, inputs_so_far, note_inputs
from emu.base.limits import MAX_DIRECTED_HOPS, MAX_HOP_WEIGHT, MAX_TABLE_ENTRIES, MAX_UNICAST_LID
from emu.fabric.lids import lmcs_of, require_enough_lids, usual_lmc
from emu.fabric.model import End, EndRef, Fabric, NodeRef
from emu.fabric.rails import rail_warnings
from emu.fabric.tables import Tables
from emu.formats.fabrics.load import apply_node_names, load_fabric
from emu.formats.settings.lists import read_guids, read_hop_weights
from emu.launch.launcher import Launcher
from emu.launch.tasks import EmuLauncher, FunctionLauncher, ManagerFunction
from emu.manager.settings import ManagerSettings, SwitchOrder
from emu.routing.contract import Engine, RoutingOptions
from emu.routing.registry import ADAPTIVE_ENGINES, engine_name
from emu.scenario.config.options import (
    FILE_OPTIONS,
    FOR_ANY_MANAGER,
    FOR_OPENSM,
    OPTIONS,
    AppliedConfig,
    Options,
    RoutingKeywords,
    checked_params,
    flag_of,
    with_defaults,
)

if TYPE_CHECKING:
    from emu.formats.settings.lists import ListedSwitches

FabricSource: TypeAlias = Fabric | PathLike
"""A fabric, a file, or a spec such as `torus:6x6`."""

Given = TypeVar("Given", bound=RoutingKeywords)

_ORIGIN_RULES = ("search", "first", "farthest")


class Setup(NamedTuple):
    """All that an `Emulation` is built from, but for its seed."""

    fabric: Fabric
    settings: ManagerSettings
    manager_at: End
    start_manager: bool
    launcher: Launcher
    """The launcher of the run's manager, and the default for any manager that a script starts."""
    link_training_ns: int
    jitter_ns: int
    discovery_order: "ListedSwitches | None"
    impairments: dict[str, Any]
    """The chances of `loss`, `duplicate` and `corrupt`, for every packet of the run."""
    warnings: list[str]
    caveat: str | None
    """What every conclusion about this run must add: which files were absent, or who stood in for OpenSM."""
    has_policy: bool
    """Whether OpenSM runs with a QoS policy."""
    read_from: frozenset[str]


@guarded()
def resolve(source: FabricSource, options: Options) -> Setup:
    options = configured(options)
    values = with_defaults(options)
    launcher = launcher_for(values["manager"], values["command"], values["cwd"])
    opensm = values["config"] and values["config"].opensm
    if values["command"] or opensm:
        _refuse_options_for_emus_manager(values, launcher.name if values["command"] else "opensm")
    fabric = as_fabric(source, values["node_name_map"])
    routing, warnings = resolve_routing(fabric, options)
    manager_at = manager_port(fabric, chosen_manager_port(fabric, options, warnings))

    caveat = caveat_in(options)
    has_policy = bool(opensm and opensm.has_policy)
    partitions = None
    if values["command"] or values["partitions"] is not None:
        from emu.scenario.config.partitions import prepare_command, resolve_partitions  # noqa: PLC0415 - it takes 4 ms

        if values["command"] and not opensm:
            launcher, partitions, caveat, has_policy = prepare_command(
                values["command"], values["partitions"], fabric, manager_at, warnings, values["cwd"]
            )
        else:
            qos = bool(opensm and opensm.qos)
            partitions = resolve_partitions(values["partitions"], fabric, manager_at, warnings, qos)
    if opensm:
        from emu.scenario.config.applying import opensm_launcher  # noqa: PLC0415 - importing it takes 17 ms

        launcher = opensm_launcher(opensm, options, routing)

    discovery_order = None
    if values["discovery_order"] is not None:
        if not values["manager"]:
            raise UsageError("a discovery order can be forced only on a run's own manager, in virtual time")
        discovery_order = _listed_switches(fabric, manager_at, values["discovery_order"], "discovery_order", warnings)
    fields = _manager_settings(values, fabric, manager_at, warnings)
    engine, routing = _keep_adaptive(as_engine(values["engine"]), routing, warnings)
    settings = ManagerSettings(engine=engine, routing=routing, tables_made_for=fabric, partitions=partitions, **fields)
    _refuse_past_limits(fabric, manager_at, settings.lmc)
    return Setup(
        fabric=fabric,
        settings=settings,
        manager_at=manager_at,
        start_manager=bool(values["manager"]),
        launcher=launcher,
        link_training_ns=to_ns(values["link_training_s"], "link_training_s"),
        jitter_ns=to_ns(values["jitter"], "jitter"),
        discovery_order=discovery_order,
        impairments={name: values[name] for name in ("loss", "duplicate", "corrupt")},
        warnings=fabric.warnings + rail_warnings(fabric) + warnings,
        caveat=caveat,
        has_policy=has_policy,
        read_from=inputs_so_far(),
    )


def as_fabric(source: FabricSource, node_name_map: PathLike | Mapping[int, str] | None = None) -> Fabric:
    if isinstance(source, Fabric):
        note_inputs(source.read_from)
        if node_name_map is not None:
            apply_node_names(source := source.copy(), node_name_map)
        return source
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a fabric is a Fabric, a file name or a spec, not a {type(source).__name__}")
    return load_fabric(source, node_name_map=node_name_map)


def as_engine(engine: str | Engine) -> str | Engine:
    """Load an engine that is given as `FILE.py:FUNCTION`. A name or a function is returned as it is."""
    if not (isinstance(engine, str) and ":" in engine):
        return engine
    from emu.scenario.config.user_code import load_engine  # noqa: PLC0415 - importing it takes 1 ms

    return load_engine(engine)


def as_seed(seed: int) -> int:
    """A numpy integer must give the same run as the plain one."""
    try:
        return operator.index(seed)
    except TypeError:
        raise UsageError(f"a seed is a whole number, not {seed!r}") from None


def to_ns(seconds: float, name: str) -> int:
    if not (math.isfinite(seconds) and 0 <= seconds < 1e9):
        raise UsageError(f"{name} is a time in seconds, from 0, not {seconds}")
    return round(seconds * 1e9)


def require_lists(**arguments: object) -> None:
    """Refuse a single name or port where a list is wanted, since text would be taken letter by letter."""
    for name, value in arguments.items():
        if isinstance(value, str | End) or not isinstance(value, Iterable):
            raise UsageError(f"{name} is a list, even of one")


def configured(options: Given, why_not_opensm: str | None = None) -> Given:
    """The options, completed from their opensm.conf if they name one. Call this before any option is read.

    A job that the real OpenSM cannot do passes the reason as `why_not_opensm`, and emu's manager then stands in.
    """
    path = options.get("config")
    if path is None or isinstance(path, AppliedConfig):
        return options
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"config is a file name, not a {type(path).__name__}")
    from emu.scenario.config.applying import apply_config  # noqa: PLC0415 - importing it takes 18 ms

    return cast(Given, apply_config(path, options, why_not_opensm))


def config_for_opensm(options: RoutingKeywords) -> AppliedConfig | None:
    """The `config` of options that have been through `configured`, if the real OpenSM is to run with it."""
    config = options.get("config")
    return config if isinstance(config, AppliedConfig) and config.opensm else None


def caveat_in(options: RoutingKeywords) -> str | None:
    """The clause that every conclusion must add, for options that have been through `configured`."""
    return config.caveat if isinstance(config := options.get("config"), AppliedConfig) else None


def launcher_for(
    manager: bool | str | ManagerFunction | Launcher | None,
    command: Sequence[PathLike | int] | None = None,
    cwd: PathLike | None = None,
) -> Launcher:
    """The launcher for a command, a function or `FILE.py:FUNCTION`, and otherwise that of emu's own manager."""
    if command:
        if manager not in (None, True):
            raise UsageError("give either a command or a manager, not both")
        from emu.launch.program import ProgramLauncher  # noqa: PLC0415 - importing it takes 20 ms

        return ProgramLauncher(command, cwd=cwd)
    if isinstance(manager, Launcher):
        return manager
    if manager is None or manager in (True, False, EmuLauncher.name):
        return EmuLauncher()
    from emu.scenario.config.user_code import checked_manager, load_manager  # noqa: PLC0415 - importing it takes 1 ms

    return FunctionLauncher(load_manager(manager) if isinstance(manager, str) else checked_manager(manager))


def chosen_manager_port(fabric: Fabric, options: Options, warnings: list[str]) -> EndRef | None:
    """The `manager_at` option, or else the port whose GUID an opensm.conf binds OpenSM to."""
    config = options.get("config")
    if options.get("manager_at") is not None or not isinstance(config, AppliedConfig) or not config.manager_guid:
        return options.get("manager_at")
    for node, port in fabric.end_ports():
        if node.address(port).guid == config.manager_guid:
            return End(node.guid, port)
    usual = fabric.label(manager_port(fabric, None))
    warnings.append(f"{config.path} has guid {config.manager_guid:#018x}, which no port has; the manager is at {usual}")
    return None


def manager_port(fabric: Fabric, ref: EndRef | None) -> End:
    """The port from which software at `ref` sends: on a switch, that is port 0. None means the fabric's default."""
    end = fabric.default_manager_port() if ref is None else fabric.end(ref)
    return End(end.guid, 0) if fabric.nodes[end.guid].is_switch else end


def resolve_routing(fabric: Fabric, options: RoutingKeywords) -> tuple[RoutingOptions, list[str]]:
    """The engines' options, and the warnings from reading their files."""
    as_given = RoutingKeywords.__annotations__.keys() - {*FILE_OPTIONS, "lmc"}
    fields: dict[str, Any] = {name: value for name, value in options.items() if name in as_given}
    for name in ("lmc", "ar_mode", "ar_sl_mask"):
        OPTIONS[name].check(name, options.get(name, OPTIONS[name].default))
    fields["params"] = checked_params(options.get("params"))
    origin = options.get("origin", "search")
    try:
        fields["origin"] = origin if origin in _ORIGIN_RULES else _switch_guid(fabric, origin)
    except UsageError as error:
        raise UsageError(f"the origin is {', '.join(_ORIGIN_RULES)} or a switch, and {error}") from error
    fields["hop_weights"], warnings = _hop_weights(fabric, options.get("hop_weights"))
    if isinstance(config := options.get("config"), AppliedConfig):
        warnings[:0] = config.warnings
        note_inputs(config.read_from)
    tables = options.get("tables")
    if isinstance(tables, Tables):
        note_inputs(tables.read_from)
    elif tables is not None:
        from emu.formats.tables.load import load_tables  # noqa: PLC0415 - importing it takes 20 ms

        tables = load_tables(tables, fabric)
        warnings += tables.warnings
        if tables.unknown is not None:
            warnings.append("the entries in doubt are left without a route, though the site may have one")
    fields |= {name: _guids(fabric, options.get(name)) for name in ("roots", "compute_nodes", "io_nodes")}
    if fields["io_nodes"]:
        fields["compute_nodes"] = _compute_ports(fabric, set(fields["compute_nodes"]), set(fields["io_nodes"]))
    return RoutingOptions(tables=tables, **fields), warnings


def _switch_guid(fabric: Fabric, ref: NodeRef) -> int:
    node = fabric.node(ref)
    if not node.is_switch:
        raise UsageError(f"{node.label} is not a switch")
    return node.guid


def _hop_weights(fabric: Fabric, given: PathLike | Mapping[Any, int] | None) -> tuple[dict[End, int], list[str]]:
    """The weight of each port that has one, and the warnings from reading their file."""
    if given is None:
        return {}, []
    if not isinstance(given, Mapping):
        return read_hop_weights(given, fabric)
    weights = {fabric.end(ref): weight for ref, weight in given.items()}
    for end, weight in weights.items():
        _switch_guid(fabric, end.guid)
        if not end.port or weight not in range(1, MAX_HOP_WEIGHT + 1):
            raise UsageError(
                f"{fabric.label(end)}: a hop weight is a whole number from 1 to {MAX_HOP_WEIGHT}, on a port from 1"
            )
    return weights, []


def _guids(fabric: Fabric, given: Any) -> tuple[int, ...]:
    """The GUIDs in a file, or those of a list of nodes."""
    if isinstance(given, str | os.PathLike):
        return read_guids(given)
    return tuple(ref if isinstance(ref, int) else fabric.node(ref).guid for ref in given or ())


def _compute_ports(fabric: Fabric, listed: set[int], io_nodes: set[int]) -> tuple[int, ...]:
    """The port GUIDs of the `listed` hosts, or of all hosts if none is listed, without the I/O nodes.

    Both sets may hold node GUIDs and port GUIDs.
    """
    ports = [(host, host.address(port).guid) for host in fabric.hosts for port in sorted(host.links)]
    chosen = []
    for host, guid in ports:
        either_guid = {host.guid, guid}
        is_candidate = bool(either_guid & listed) if listed else not host.is_aggregation_node
        if is_candidate and not either_guid & io_nodes:
            chosen.append(guid)
    if ports and not chosen:
        raise UsageError("the I/O nodes leave no compute node")
    return tuple(chosen)


def _keep_adaptive(
    engine: str | Engine, routing: RoutingOptions, warnings: list[str]
) -> tuple[str | Engine, RoutingOptions]:
    """If the given tables route adaptively, choose the engine and the SL mask so that rerouted tables do so too.

    Otherwise a what-if would blame the fault for the bandwidth that is lost by going back to fixed paths.
    """
    if routing.tables is None or not routing.ar_mode:
        return engine, routing
    groups = routing.tables.groups
    name = engine_name(engine).split(",")[0] if isinstance(engine, str) else None
    if (groups and groups.unknown and engine == "auto") or (
        name in ADAPTIVE_ENGINES and (not groups or groups.unknown)
    ):
        warnings.append("the given tables lack port groups, so emu makes its own, and the site's are not judged")
    if groups is None:
        return engine, routing
    if groups.sl_masks and not groups.unknown:
        sl_mask = functools.reduce(operator.or_, groups.sl_masks.values())
        routing = attrs.evolve(routing, ar_sl_mask=routing.ar_sl_mask & sl_mask)
    if engine == "auto":
        return "ar_updn", routing
    if name not in (*ADAPTIVE_ENGINES, "file", None):
        warnings.append(f"the given tables route adaptively and {name} does not, so its first change ends that")
    return engine, routing


def _manager_settings(values: Mapping[str, Any], fabric: Fabric, manager: End, warnings: list[str]) -> dict[str, Any]:
    """The fields of `ManagerSettings` that come from one option each."""
    fields = {
        option.setting: to_ns(values[name], name) if option.setting.endswith("_ns") else values[name]
        for name, option in OPTIONS.items()
        if option.setting
    }
    if fields["lmc"] is None:
        fields["lmc"] = usual_lmc(fabric.subnet(manager)) if lmcs_of(fabric) else 0
    fields["lmc"] = operator.index(fields["lmc"])
    if not (isinstance(order := values["switch_order"], str) and order in get_args(SwitchOrder)):
        fields["switch_order"] = _listed_switches(fabric, manager, order, "switch_order", warnings)
    if values["subnet_prefix"] is not None:
        fields["subnet_prefix"] = operator.index(values["subnet_prefix"])
    return fields


def _listed_switches(fabric: Fabric, manager: End, given: Any, option: str, warnings: list[str]) -> "ListedSwitches":
    """Read an order of switches from a file, from names parted by commas, or from a list. Warn if it omits some."""
    from emu.formats.settings.lists import ListedSwitches, SwitchList, read_switches  # noqa: PLC0415 - 1 ms

    if isinstance(given, str) and given != "-" and not os.path.exists(given):  # noqa: PTH110 (long text raises)
        if "," in given:
            given = [word.strip() for word in given.split(",") if word.strip()]
        elif option == "switch_order":
            raise UsageError(f"switch_order is discovery, guid, random, a list or a file, and there is no file {given}")
    if isinstance(given, str | os.PathLike):
        guids = read_switches(given, fabric)
    elif not isinstance(given, Iterable) or isinstance(given, bytes | set | frozenset):
        raise UsageError(f"{option} is a file or a list of switches, not a {type(given).__name__}")
    else:
        switches = SwitchList(fabric)
        try:
            for ref in (*given, *given.last_words) if isinstance(given, ListedSwitches) else given:
                switches.add(ref)
        except UsageError as error:
            raise UsageError(f"{option}: {error}") from None
        guids = ListedSwitches(switches.guids, switches.choices)
    reachable = {guid for guid in fabric.hops_from(manager) if fabric.nodes[guid].is_switch}
    if (count := len(reachable.intersection(guids))) < len(reachable):
        rest = "follow in GUID order" if option == "switch_order" else "are found as they come"
        warnings.append(f"{option} lists {count:,} of the {len(reachable):,} switches; the rest {rest}")
    return guids


def _refuse_options_for_emus_manager(values: Mapping[str, Any], program: str) -> None:
    """Refuse options that only emu's manager follows. A program would ignore them, and give a different run."""
    allowed = (*FOR_ANY_MANAGER, "config", *(FOR_OPENSM if values["config"] else ()))
    for name, value in values.items():
        if name not in allowed and value != OPTIONS[name].default:
            raise UsageError(f"{flag_of(name)} is for emu's own manager; give {program} its flags in its command")


def _refuse_past_limits(fabric: Fabric, manager: End, lmc: int) -> None:
    hops = fabric.hops_from(manager)
    farthest = max(hops, key=hops.__getitem__)
    if hops[farthest] > MAX_DIRECTED_HOPS:
        raise LimitError(
            f"{fabric.nodes[farthest].label} is {hops[farthest]} hops from the manager at {fabric.label(manager)},"
            f" and a directed route has at most {MAX_DIRECTED_HOPS}; a manager nearer the middle may reach it"
        )
    switches = {guid for guid in hops if fabric.nodes[guid].is_switch}
    host_ports = sum(link.peer_guid not in switches for guid in switches for link in fabric.nodes[guid].links.values())
    lids = require_enough_lids(len(switches), host_ports, lmc) if lmc else len(switches) + host_ports
    if lids > MAX_UNICAST_LID:
        raise LimitError(f"the subnet needs {lids:,} LIDs, and there are only {MAX_UNICAST_LID:,}")
    if lids * len(switches) > MAX_TABLE_ENTRIES:
        raise LimitError(f"the tables would have {lids * len(switches):,} entries; the limit is {MAX_TABLE_ENTRIES:,}")
