"""What the options of a run come to for one fabric: files read, names looked up, limits checked."""

import functools
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast, get_args

import attrs

from emu.base.errors import LimitError, UsageError
from emu.base.files import PathLike
from emu.base.inputs import guarded, inputs_so_far, note_inputs
from emu.base.limits import MAX_DIRECTED_HOPS, MAX_HOP_WEIGHT, MAX_TABLE_ENTRIES, MAX_UNICAST_LID
from emu.fabric.lids import lmcs_of, usual_lmc
from emu.fabric.model import End, EndRef, Fabric, NodeRef
from emu.fabric.rails import rail_warnings
from emu.fabric.tables import PortGroups, Tables
from emu.formats.fabrics.load import apply_node_names, load_fabric
from emu.formats.settings.lists import read_guids
from emu.formats.settings.switch_list import ListedSwitches
from emu.launch.launcher import Launcher
from emu.launch.tasks import EmuLauncher, FunctionLauncher, ManagerFunction
from emu.manager.settings import ManagerSettings, SwitchOrder
from emu.routing.contract import Engine, RoutingOptions
from emu.routing.registry import ADAPTIVE_ENGINES, engine_name
from emu.scenario.options import (
    FILE_OPTIONS,
    FOR_ANY_MANAGER,
    FOR_OPENSM,
    OPTIONS,
    AppliedConfig,
    Options,
    RoutingKeywords,
    flag_of,
    with_defaults,
)
from emu.scenario.params import checked_params
from emu.scenario.user_code import checked_manager, load_engine, load_manager

FabricSource: TypeAlias = Fabric | PathLike
"""A fabric, a file, or a spec such as `torus:6x6`."""

Given = TypeVar("Given", bound=RoutingKeywords)

_ORIGIN_RULES = ("search", "first", "farthest")


@attrs.frozen(eq=False, repr=False)
class Setup:
    fabric: Fabric
    settings: ManagerSettings
    manager_at: End
    start_manager: bool
    launcher: Launcher
    """It starts the run's manager, and by default any that a script adds."""
    link_training_ns: int
    jitter_ns: int
    discovery_order: ListedSwitches | None
    impairments: dict[str, float]
    warnings: list[str]
    caveat: str | None = None
    """What every conclusion about this run must add: which files were absent, or who stood in for OpenSM."""
    read_from: frozenset[str] = attrs.Factory(inputs_so_far)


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
    """A name, a function, or `FILE.py:FUNCTION`."""
    if isinstance(engine, str) and ":" in engine:
        return load_engine(engine)
    return engine


def to_ns(seconds: float, name: str) -> int:
    if not (math.isfinite(seconds) and 0 <= seconds < 1e9):
        raise UsageError(f"{name} is a time in seconds, from 0, not {seconds}")
    return round(seconds * 1e9)


def as_seed(seed: int) -> int:
    """A numpy integer must give the same run as the plain one."""
    try:
        return operator.index(seed)
    except TypeError:
        raise UsageError(f"a seed is a whole number, not {seed!r}") from None


def require_lists(**arguments: object) -> None:
    """Text would be taken letter by letter."""
    for name, value in arguments.items():
        if isinstance(value, str | End) or not isinstance(value, Iterable):
            raise UsageError(f"{name} is a list, even of one")


def configured(options: Given, why_not_opensm: str | None = None) -> Given:
    """With what their opensm.conf says of those that are not given. Call it before any option is read.

    A job that the real OpenSM cannot do gives the reason, and emu's manager stands in."""
    path = options.get("config")
    if path is None or isinstance(path, AppliedConfig):
        return options
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"config is a file name, not a {type(path).__name__}")
    from emu.scenario.config.applying import apply_config  # noqa: PLC0415 - it takes 18 ms

    return cast(Given, apply_config(path, options, why_not_opensm))


def config_for_opensm(options: RoutingKeywords) -> AppliedConfig | None:
    """Of options that are `configured`, if the real OpenSM is to run with their opensm.conf."""
    config = options.get("config")
    return config if isinstance(config, AppliedConfig) and config.opensm else None


def caveat_in(options: RoutingKeywords) -> str | None:
    """Of options that are `configured`."""
    return config.caveat if isinstance(config := options.get("config"), AppliedConfig) else None


@guarded()
def resolve(source: FabricSource, options: Options) -> Setup:
    options = configured(options)
    values = with_defaults(options)
    launcher = launcher_for(values["manager"], values["command"], values["cwd"])
    opensm = values["config"] and values["config"].opensm
    if values["command"] or opensm:
        _refuse_options_for_others(values, launcher.name if values["command"] else "opensm")
    fabric = as_fabric(source, values["node_name_map"])
    routing, warnings = resolve_routing(fabric, options)
    place = manager_port(fabric, chosen_manager_port(fabric, options, warnings))
    caveat = caveat_in(options)
    partitions = None
    if values["command"] and not opensm:
        from emu.scenario.config.commands import prepare_command  # noqa: PLC0415 - it takes 16 ms

        launcher, partitions, caveat = prepare_command(
            values["command"], values["partitions"], fabric, place, warnings, values["cwd"]
        )
    elif values["partitions"] is not None:
        from emu.scenario.partitions import resolve_partitions  # noqa: PLC0415 - it takes 1 ms

        partitions = resolve_partitions(values["partitions"], fabric, place, warnings, bool(opensm and opensm.qos))
    if opensm:
        from emu.scenario.config.applying import opensm_launcher  # noqa: PLC0415 - it takes 17 ms

        launcher = opensm_launcher(opensm, options, routing)
    plain: dict[str, Any] = {
        option.setting: to_ns(values[name], name) if option.setting.endswith("_ns") else values[name]
        for name, option in OPTIONS.items()
        if option.setting
    }
    forced = values["discovery_order"]
    if values["lmc"] is None:
        plain["lmc"] = usual_lmc(fabric.subnet(place)) if lmcs_of(fabric) else 0
    plain["lmc"] = operator.index(plain["lmc"])
    if forced is not None:
        if not values["manager"] or launcher.traits.on_wall_clock:
            raise UsageError("a discovery order can be forced only on a run's own manager, in virtual time")
        forced = _listed_switches(fabric, place, forced, "discovery_order", warnings)
    if not (isinstance(listed := values["switch_order"], str) and listed in get_args(SwitchOrder)):
        plain["switch_order"] = _listed_switches(fabric, place, listed, "switch_order", warnings)
    if values["subnet_prefix"] is not None:
        plain["subnet_prefix"] = operator.index(values["subnet_prefix"])
    engine = as_engine(values["engine"])
    if routing.tables is not None and routing.tables.groups is not None and routing.ar_mode:
        engine, routing = _for_adaptive_tables(engine, routing, routing.tables.groups, warnings)
    settings = ManagerSettings(engine=engine, routing=routing, tables_made_for=fabric, partitions=partitions, **plain)
    _refuse_past_limits(fabric, place, settings.lmc)
    return Setup(
        fabric,
        settings,
        place,
        start_manager=bool(values["manager"]),
        launcher=launcher,
        link_training_ns=to_ns(values["link_training_s"], "link_training_s"),
        jitter_ns=to_ns(values["jitter"], "jitter"),
        discovery_order=forced,
        impairments={name: values[name] for name in ("loss", "duplicate", "corrupt")},
        warnings=fabric.warnings + rail_warnings(fabric) + warnings,
        caveat=caveat,
    )


def _for_adaptive_tables(
    engine: str | Engine, routing: RoutingOptions, groups: PortGroups, warnings: list[str]
) -> tuple[str | Engine, RoutingOptions]:
    """The switches go on adapting after a change, or a what-if would blame the fault for what fixed paths lose."""
    if groups.sl_masks and not groups.unknown:
        sl_mask = functools.reduce(operator.or_, groups.sl_masks.values())
        routing = attrs.evolve(routing, ar_sl_mask=routing.ar_sl_mask & sl_mask)
    if engine == "auto":
        return "ar_updn", routing
    if isinstance(engine, str) and (name := engine_name(engine)).split(",")[0] not in (*ADAPTIVE_ENGINES, "file"):
        warnings.append(f"the given tables route adaptively and {name} does not, so its first change ends that")
    return engine, routing


def launcher_for(
    manager: bool | str | ManagerFunction | Launcher | None,
    command: Sequence[PathLike | int] | None = None,
    cwd: PathLike | None = None,
) -> Launcher:
    """For emu's own manager, unless a command, a function or `FILE.py:FUNCTION` is given."""
    if command:
        if manager not in (None, True):
            raise UsageError("give either a command or a manager, not both")
        from emu.launch.program import ProgramLauncher  # noqa: PLC0415 - it takes 20 ms

        return ProgramLauncher(command, cwd=cwd)
    if isinstance(manager, Launcher):
        return manager
    if manager is None or manager in (True, False, EmuLauncher.name):
        return EmuLauncher()
    return FunctionLauncher(load_manager(manager) if isinstance(manager, str) else checked_manager(manager))


def _refuse_options_for_others(values: Mapping[str, Any], program: str) -> None:
    """They would be ignored, and the run would not be the one that was asked for."""
    allowed = (*FOR_ANY_MANAGER, "config", *(FOR_OPENSM if values["config"] else ()))
    for name, value in values.items():
        if name not in allowed and value != OPTIONS[name].default:
            raise UsageError(f"{flag_of(name)} is for emu's own manager; give {program} its flags in its command")


def chosen_manager_port(fabric: Fabric, options: Options, warnings: list[str]) -> EndRef | None:
    """The one that is given, or else the port whose GUID an opensm.conf binds OpenSM to."""
    config, given = options.get("config"), options.get("manager_at")
    if given is not None or not isinstance(config, AppliedConfig) or not config.manager_guid:
        return given
    for node, port in fabric.end_ports():
        if node.address(port).guid == config.manager_guid:
            return End(node.guid, port)
    usual = fabric.label(manager_port(fabric, None))
    warnings.append(f"{config.path} has guid {config.manager_guid:#018x}, which no port has; the manager is at {usual}")
    return None


def manager_port(fabric: Fabric, ref: EndRef | None) -> End:
    end = fabric.default_manager_port() if ref is None else fabric.end(ref)
    return End(end.guid, 0) if fabric.nodes[end.guid].is_switch else end


def resolve_routing(fabric: Fabric, options: RoutingKeywords) -> tuple[RoutingOptions, list[str]]:
    """The engines' options, and the warnings from reading their files."""
    known = RoutingKeywords.__annotations__
    plain: dict[str, Any] = {
        name: value for name, value in options.items() if name in known and name not in (*FILE_OPTIONS, "lmc")
    }
    for name in ("lmc", "ar_mode", "ar_sl_mask"):
        OPTIONS[name].check(name, options.get(name, OPTIONS[name].default))
    plain["params"] = checked_params(options.get("params"))
    origin = options.get("origin", "search")
    try:
        plain["origin"] = origin if origin in _ORIGIN_RULES else _switch_guid(fabric, origin)
    except UsageError as error:
        raise UsageError(f"the origin is {', '.join(_ORIGIN_RULES)} or a switch, and {error}") from error
    weights, warnings = _hop_weights(fabric, options.get("hop_weights"))
    if isinstance(config := options.get("config"), AppliedConfig):
        warnings[:0] = config.warnings
        note_inputs(config.read_from)
    tables = options.get("tables")
    if isinstance(tables, Tables):
        note_inputs(tables.read_from)
    elif tables is not None:
        from emu.formats.tables.load import load_tables  # noqa: PLC0415 - it takes 20 ms

        tables = load_tables(tables, fabric)
        warnings += tables.warnings
    roots, compute_nodes = _guids(fabric, options.get("roots")), _guids(fabric, options.get("compute_nodes"))
    if io_nodes := _guids(fabric, options.get("io_nodes")):
        compute_nodes = _compute_ports(fabric, set(compute_nodes), set(io_nodes))
    return RoutingOptions(
        hop_weights=weights, roots=roots, compute_nodes=compute_nodes, io_nodes=io_nodes, tables=tables, **plain
    ), warnings


def _switch_guid(fabric: Fabric, ref: NodeRef) -> int:
    node = fabric.node(ref)
    if not node.is_switch:
        raise UsageError(f"{node.label} is not a switch")
    return node.guid


def _hop_weights(fabric: Fabric, given: PathLike | Mapping[Any, int] | None) -> tuple[dict[End, int], list[str]]:
    if given is None:
        return {}, []
    if not isinstance(given, Mapping):
        from emu.formats.settings.lists import read_hop_weights  # noqa: PLC0415 - it takes 1 ms

        return read_hop_weights(given, fabric)
    weights = {fabric.end(ref): weight for ref, weight in given.items()}
    for end, weight in weights.items():
        _switch_guid(fabric, end.guid)
        if not end.port or weight not in range(1, MAX_HOP_WEIGHT + 1):
            raise UsageError(
                f"{fabric.label(end)}: a hop weight is a whole number from 1 to {MAX_HOP_WEIGHT}, on a port from 1"
            )
    return weights, []


def _guids(fabric: Fabric, given: PathLike | Sequence[NodeRef] | None) -> tuple[int, ...]:
    if isinstance(given, str | os.PathLike):
        return read_guids(given)
    return tuple(ref if isinstance(ref, int) else fabric.node(ref).guid for ref in given or ())


def _compute_ports(fabric: Fabric, listed: set[int], io_nodes: set[int]) -> tuple[int, ...]:
    """Both sets hold node or port GUIDs. If none is listed, every host but the I/O nodes computes."""
    ports = [(host, host.address(port).guid) for host in fabric.hosts for port in sorted(host.links)]
    chosen = tuple(
        guid
        for host, guid in ports
        if ({host.guid, guid} & listed if listed else not host.is_aggregation_node) and not {host.guid, guid} & io_nodes
    )
    if ports and not chosen:
        raise UsageError("the I/O nodes leave no compute node")
    return chosen


def _listed_switches(fabric: Fabric, manager: End, given: Any, name: str, warnings: list[str]) -> ListedSwitches:
    from emu.scenario.orders.lists import listed_switches  # noqa: PLC0415 - it takes 3 ms

    return listed_switches(fabric, manager, given, name, warnings)


def _refuse_past_limits(fabric: Fabric, manager: End, lmc: int) -> None:
    hops = fabric.hops_from(manager)
    farthest = max(hops, key=hops.__getitem__)
    if hops[farthest] > MAX_DIRECTED_HOPS:
        raise LimitError(
            f"{fabric.nodes[farthest].label} is {hops[farthest]} hops from the manager at {fabric.label(manager)},"
            f" and a directed route has at most {MAX_DIRECTED_HOPS}; a manager nearer the middle may reach it"
        )
    switches = [fabric.nodes[guid] for guid in hops if fabric.nodes[guid].is_switch]
    switch_guids = {switch.guid for switch in switches}
    lids = len(switches) + sum(link[0] not in switch_guids for switch in switches for link in switch.links.values())
    if lmc:
        from emu.fabric.lids import require_enough_lids  # noqa: PLC0415 - it takes 1 ms

        lids = require_enough_lids(len(switches), lids - len(switches), lmc)
    if lids > MAX_UNICAST_LID:
        raise LimitError(f"the subnet needs {lids:,} LIDs, and there are only {MAX_UNICAST_LID:,}")
    if lids * len(switches) > MAX_TABLE_ENTRIES:
        raise LimitError(f"the tables would have {lids * len(switches):,} entries; the limit is {MAX_TABLE_ENTRIES:,}")
