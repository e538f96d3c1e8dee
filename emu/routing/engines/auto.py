"""The choice of an engine from the shape of the fabric. What it gives back never holds a credit loop."""

from collections.abc import Iterator
from typing import NamedTuple

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.adoption import adopt
from emu.routing.analysis.links import is_by_switch
from emu.routing.analysis.previous import Change, aligned_ports, change_between
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines import few_lanes
from emu.routing.lanes.service_levels import layer_tables
from emu.routing.registry import run_engine

_SAFE_ENGINES = ("ftree", "lash", "dor", "dfsssp", "updn")
_MOST_SWITCHES_FOR_LASH = 150
_MOST_PATHS_FOR_DFSSSP = 150_000


class _Plan(NamedTuple):
    reason: str
    engines: tuple[str, ...]
    """Best first. Up/down, which cannot fail, comes after them."""
    mesh_dims: tuple[int, ...] | None = None


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    change = change_between(previous.fabric, fabric) if previous else Change.GAIN
    foreign = previous is not None and previous.engine not in _SAFE_ENGINES and not options.hop_weights
    if previous and foreign and change is Change.NONE and (adopted := adopt(fabric, previous.tables, options)):
        return adopted
    failures: dict[str, str] = {}
    for plan in _plans(fabric, options, None if change is Change.GAIN else previous):
        for engine in plan.engines:
            if engine not in failures:
                try:
                    return _explained(_run(engine, fabric, options, previous), plan, failures)
                except RoutingError as error:
                    failures[engine] = str(error)
    return _explained(few_lanes.route(fabric, options, previous), plan, failures)


def _plans(fabric: Fabric, options: RoutingOptions, healing: Routing | None) -> Iterator[_Plan]:
    """Lazily, since healing needs no look at the shape."""
    if options.hop_weights:
        yield _Plan("Hop weights are given, and minhop is the engine that follows them", ("minhop",))
    if healing and healing.engine in _SAFE_ENGINES:
        reason = f"Nothing has been added since {healing.engine} routed the fabric, and staying with it changes least"
        yield _Plan(reason, (healing.engine,), healing.mesh_dims)
    plan = _plan_by_shape(fabric)
    if healing and plan.engines == ("lash",) and _only_dfsssp_keeps(fabric, healing):
        reason = "The old tables route the hosts of a switch apart, and lash could not keep that"
        yield _Plan(reason, ("dfsssp",), plan.mesh_dims)
    yield plan


def _only_dfsssp_keeps(fabric: Fabric, previous: Routing) -> bool:
    topology = Topology.in_guid_order(fabric)
    affordable = "dfsssp" in _affordable_engines(topology)
    return affordable and not is_by_switch(topology, aligned_ports(topology, previous.tables))


def _plan_by_shape(fabric: Fabric) -> _Plan:
    # Imported here, since healing needs neither analysis, and most trees only this one.
    from emu.routing.engines.ftree.shape import tree_reason

    topology = Topology.in_guid_order(fabric)
    tree = tree_reason(fabric)
    if tree is None or _has_neighbouring_leaves(topology):
        from emu.routing.analysis.mesh.analysis import find_mesh

        if mesh := find_mesh(fabric):
            return _Plan(f"The switches form a {mesh.shape}", ("lash",), mesh.dims)
    engines = _affordable_engines(topology)
    if tree is not None:
        return _Plan(tree.rstrip("."), ("ftree", *engines))
    if not engines:
        return _Plan("The fabric is neither a fat-tree nor a mesh, and too large to spread its paths over lanes", ())
    return _Plan("The fabric is neither a fat-tree nor a mesh", engines)


def _has_neighbouring_leaves(topology: Topology) -> bool:
    """This settles a fabric that can be read both ways: two leaves under two spines are also a ring of four."""
    leaves = {host.switch for host in topology.hosts if not host.node.is_aggregation_node}
    return any(not leaves.isdisjoint(topology.groups[leaf]) for leaf in leaves)


def _affordable_engines(topology: Topology) -> tuple[str, ...]:
    """dfsssp balances better, and lash has fewer paths to fit. The bounds hold each to some seconds."""
    paths = len({host.switch for host in topology.hosts}) * len(topology.hosts)
    affordable = {"dfsssp": paths <= _MOST_PATHS_FOR_DFSSSP, "lash": len(topology) <= _MOST_SWITCHES_FOR_LASH}
    return tuple(engine for engine, cheap in affordable.items() if cheap)


def _run(engine: str, fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> Routing:
    routing = run_engine(engine, fabric, options, previous)
    if engine == "minhop":
        tables, topology = routing.tables, Topology.in_guid_order(fabric)
        tables.service_levels, routing.lanes = layer_tables(topology, tables, max_lanes=options.max_lanes)
        if routing.lanes > options.max_lanes:
            raise RoutingError(f"minhop's paths hold a credit loop on {counted(options.max_lanes, 'lane')}")
        if routing.lanes > 1:
            routing.notes.append(f"Its paths take {routing.lanes} lanes to be free of credit loops.")
    return routing


def _explained(routing: Routing, plan: _Plan, failures: dict[str, str]) -> Routing:
    routing.mesh_dims = routing.mesh_dims or plan.mesh_dims
    causes = "; ".join(cause if engine in cause else f"{engine}: {cause}" for engine, cause in failures.items())
    routing.notes.insert(0, f"{plan.reason}, so auto chose {routing.engine}." if not failures else f"{plan.reason}.")
    if routing.engine == "updn":
        why = f"no shortest-path engine fits ({causes})" if failures else plan.reason[0].lower() + plan.reason[1:]
        routing.warnings.insert(0, f"auto uses updn, whose paths may be longer than the shortest: {why}")
    elif list(failures) == ["dfsssp"]:  # only the better balanced of two equals
        routing.notes.insert(1, f"{causes}, so auto chose {routing.engine}.")
    elif failures:
        routing.warnings.insert(0, f"auto uses {routing.engine} instead of its first choice: {causes}")
    return routing
