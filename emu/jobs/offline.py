"""A fabric with its tables, from an engine or from a dump, without running the emulator."""

from typing import Unpack, cast

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.fabric.lids import assign_lids
from emu.fabric.model import End, EndRef, Fabric, lid_in
from emu.fabric.tables import Tables, numbered_as
from emu.formats.tables.port_groups import with_unknown_groups
from emu.routing.contract import Engine, Routing
from emu.routing.registry import route
from emu.scenario.config.options import AppliedConfig, Options, RoutingKeywords
from emu.scenario.config.setup import FabricSource, as_engine, as_fabric, caveat_in, configured, resolve_routing
from emu.verify.paths import Path, trace_paths
from emu.verify.verdict import Verdict

SCHEMA = 1
"""The version of the JSON of `emu check`, `emu trace` and `emu compare`."""
OFFLINE = "this command runs no manager"


def routed(
    fabric: FabricSource,
    engine: str | Engine | None = None,
    *,
    manager_at: EndRef | None = None,
    **options: Unpack[RoutingKeywords],
) -> Routing:
    """The routing of the manager's subnet: the `tables` that are given, or else what an engine makes.

    Its warnings include those from reading the files.
    """
    engine, options = _configured(engine, options)
    whole = as_fabric(fabric, options.pop("node_name_map", None))
    routing_options, warnings = resolve_routing(whole, options)
    subnet = subnet_of(whole, manager_at, routing_options.tables)
    if routing_options.tables is not None:
        tables = as_the_site_runs(routing_options.tables, options)
        warnings += tables.warnings[len(routing_options.tables.warnings) :]
        return Routing(subnet, tables, warnings=subnet.warnings + warnings)
    assign_lids(subnet, lmc=options.get("lmc"))
    routing = route(subnet, as_engine(engine), routing_options)
    routing.warnings[:0] = subnet.warnings + warnings
    return routing


def traced(
    fabric: FabricSource,
    source: EndRef,
    destination: EndRef,
    engine: str | Engine | None = None,
    *,
    manager_at: EndRef | None = None,
    **options: Unpack[RoutingKeywords],
) -> tuple[Routing, list[Path], str | None]:
    """Follow the tables of `routed` to each LID of the destination, or to the one LID that names it.

    Return the routing, the paths, and the caveat of an opensm.conf if there is one.
    """
    engine, options = _configured(engine, options)
    whole = as_fabric(fabric, options.pop("node_name_map", None))
    # Names are looked up before routing, which can take long. LIDs are only known after it.
    named = [None if _is_a_lid(whole, ref) else whole.end(ref) for ref in (source, destination)]
    routing = routed(whole, engine, manager_at=manager_at, **options)
    numbered = routing.fabric if all(named) else numbered_as(routing.fabric, routing.tables)
    ends = [end or numbered.end(ref) for end, ref in zip(named, (source, destination), strict=True)]
    for end in ends:
        if end.guid not in routing.fabric.nodes:
            raise UsageError(f"{whole.label(end)} is outside the manager's subnet; --manager-at chooses another")
    paths = trace_paths(routing.fabric, routing.tables, ends[0], ends[1])
    if not named[1]:
        paths = [path for path in paths if path.lid == lid_in(str(destination))] or paths
    return routing, paths, caveat_in(options)


def as_the_site_runs(tables: Tables, options: RoutingKeywords) -> Tables:
    """Mark the port groups as unknown if the tables have none, and the site's opensm.conf has its switches adapt."""
    config = options.get("config")
    return with_unknown_groups(tables, config.adaptive_sign if isinstance(config, AppliedConfig) else None)


def _configured(engine: str | Engine | None, options: RoutingKeywords) -> tuple[str | Engine, RoutingKeywords]:
    merged = configured(cast(Options, options if engine is None else {**options, "engine": engine}), OFFLINE)
    return merged.pop("engine", "auto"), merged


def _is_a_lid(fabric: Fabric, ref: EndRef) -> bool:
    return isinstance(ref, str) and lid_in(ref) is not None and all(ref != node.name for node in fabric.nodes.values())


def warnings_of(routing: Routing, verdict: Verdict) -> list[str]:
    """All that a reader of the verdict on a routing should know."""
    warnings = routing.warnings + verdict.warnings
    if verdict.credit_loop and not routing.engine and routing.tables.service_levels is None:
        warnings.append(
            "there is no path-sl.dump or ibdiagnet2.psl beside the tables, so every path was taken to use SL 0"
        )
    return warnings


def subnet_of(fabric: Fabric, manager_at: EndRef | None, tables: Tables | None) -> Fabric:
    """The manager's subnet. If `manager_at` is None and `tables` are for another subnet, return that subnet."""
    start = fabric.default_manager_port() if manager_at is None else fabric.end(manager_at)
    subnet = fabric.subnet(start)
    if tables is not None and tables.rows and tables.rows.keys().isdisjoint(subnet.nodes):
        if manager_at is not None:
            raise UsageError(f"the tables are for another subnet than that of {fabric.label(start)}")
        if (guid := next((guid for guid in tables.rows if guid in fabric.nodes), None)) is None:
            raise UsageError("the tables are for another fabric: it has none of their switches")
        start = End(guid, 0)
        subnet = fabric.subnet(start)
    if outside := len(fabric.nodes) - len(subnet.nodes):
        subnet.warnings.append(f"left out {counted(outside, 'node')} outside the subnet of {fabric.label(start)}")
    return subnet
