"""The `auto` engine, which chooses among the others, and whose result never holds a credit loop.

The shape of the fabric proposes an engine. Where that leaves doubt, `contest.py` routes in several ways and compares
them. After a loss, it stays with the engine that it had, which changes least.
"""

from collections.abc import Iterator
from typing import NamedTuple

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.changes import Change, aligned_ports, change_between
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.registry import DEADLOCK_FREE_ENGINES, run_engine
from emu.routing.shapes.levels import has_neighbouring_leaves, tree_reason
from emu.routing.topology import Topology


class _Plan(NamedTuple):
    """An engine to try, or None to leave the choice to a contest, with the reason in words."""

    reason: str
    engine: str | None
    mesh_dims: tuple[int, ...] | None = None


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    change = change_between(previous.fabric, fabric) if previous else Change.GAIN
    is_foreign = previous is not None and previous.engine not in DEADLOCK_FREE_ENGINES and not options.hop_weights
    if previous and is_foreign and change is Change.NONE:
        from emu.routing.adoption import adopt  # noqa: PLC0415 - importing it takes 6 ms

        if adopted := adopt(fabric, previous.tables, options):
            return adopted
    attempts = _Attempts(fabric, options, previous)
    healing = None if change is Change.GAIN else previous
    for plan in _plans(fabric, options, healing):
        if routing := attempts.run(plan.engine):
            break
    if routing is None and (plan.mesh_dims or healing):
        routing = attempts.within_lanes()
    if routing and (healing or not _is_in_doubt(routing, options)):
        return attempts.explained(routing, plan)
    return _measured(attempts, plan, routing)


def _plans(fabric: Fabric, options: RoutingOptions, healing: Routing | None) -> Iterator[_Plan]:
    """Give the plans in the order of preference. It is lazy, since healing seldom needs a look at the shape."""
    if options.hop_weights:
        yield _Plan("Hop weights are given, and minhop is the engine that follows them", "minhop")
    if healing and healing.engine in DEADLOCK_FREE_ENGINES:
        reason = f"Nothing has been added since {healing.engine} routed the fabric, and staying with it changes least"
        yield _Plan(reason, healing.engine, healing.mesh_dims)
    if healing and healing.engine == "adopted" and healing.tables.sl_to_vl:
        reason = "The adopted SL-to-VL tables put datelines on a torus, and staying with them changes no SL"
        yield _Plan(reason, "dateline", healing.mesh_dims)
    plan = _plan_by_shape(fabric, healing)
    if not healing:
        yield plan
        return
    from emu.routing.engines.contest import lanes_are_affordable  # noqa: PLC0415 - importing it takes 8 ms
    from emu.routing.engines.lash_plans import is_by_switch  # noqa: PLC0415 - importing it takes 0.4 ms

    topology = Topology.in_guid_order(fabric)
    affordable = lanes_are_affordable(topology)
    if affordable and plan.mesh_dims and not is_by_switch(topology, aligned_ports(topology, healing.tables)):
        reason = "The old tables route the hosts of a switch apart, and lash could not keep that"
        yield _Plan(reason, "dfsssp", plan.mesh_dims)
    yield plan
    if affordable and not plan.mesh_dims:
        yield plan._replace(engine="dfsssp")


def _plan_by_shape(fabric: Fabric, healing: Routing | None) -> _Plan:
    tree = tree_reason(fabric)
    if tree is None or has_neighbouring_leaves(Topology.in_guid_order(fabric)):
        from emu.routing.shapes.mesh import find_mesh  # noqa: PLC0415 - importing it takes 2 ms

        if mesh := find_mesh(fabric, healing):
            return _Plan(f"The switches form a {mesh.shape}", "lash", mesh.dims)
    if tree is None:
        return _Plan("The fabric is neither a fat-tree nor a mesh", None)
    return _Plan(tree.rstrip("."), "ftree")


def _is_in_doubt(routing: Routing, options: RoutingOptions) -> bool:
    """Whether another engine may do better. Whoever names roots or compute hosts wants ftree, which reads them."""
    if routing.engine == "ftree":
        return getattr(routing, "in_doubt", False) and not options.roots and not options.compute_nodes
    return routing.engine == "lash" and Topology.in_guid_order(routing.fabric).capacities is not None


class _Attempts:
    """Runs engines, and remembers why some failed."""

    def __init__(self, fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> None:
        self.fabric = fabric
        self.options = options
        self.previous = previous
        self.failures: dict[str, str] = {}

    def run(self, engine: str | None) -> Routing | None:
        if engine is None or engine in self.failures:
            return None
        try:
            routing = run_engine(engine, self.fabric, self.options, self.previous)
            return _with_lanes(routing, self.options) if engine == "minhop" else routing
        except RoutingError as error:
            self.failures[engine] = str(error)
            return None

    def within_lanes(self) -> Routing:
        from emu.routing.engines.contest import route_within_lanes  # noqa: PLC0415 - importing it takes 8 ms

        return route_within_lanes(self.fabric, self.options, self.previous)

    def explained(self, routing: Routing, plan: _Plan, figures: str = "") -> Routing:
        """Put the reason for the choice, and the engines that failed, into the routing's notes and warnings."""
        routing.mesh_dims = routing.mesh_dims or plan.mesh_dims
        failures = self.failures
        causes = "; ".join(cause if engine in cause else f"{engine}: {cause}" for engine, cause in failures.items())
        chose = f", so auto chose {routing.engine}."
        notes = [plan.reason + ("." if failures or figures else chose)]
        if figures:
            notes.append(figures + chose)
        if routing.engine == "updn" and failures:
            why = f"no shortest-path engine fits ({causes})"
            routing.warnings.insert(0, f"auto uses updn, whose paths may be longer than the shortest: {why}")
        elif list(failures) == ["dfsssp"]:  # No warning: dfsssp would only have balanced the same paths better.
            notes.insert(1, causes + ("." if figures else chose))
        elif failures:
            routing.warnings.insert(0, f"auto uses {routing.engine} instead of its first choice: {causes}")
        routing.notes[:0] = notes
        return routing


def _measured(attempts: _Attempts, plan: _Plan, proposed: Routing | None) -> Routing:
    """Choose by a contest, in which `proposed` is the routing of the engine that the shape suggested."""
    from emu.routing.engines.contest import hold_contest  # noqa: PLC0415 - importing it takes 8 ms

    topology = Topology.in_guid_order(attempts.fabric)
    winner, figures = hold_contest(topology, proposed, attempts.run, attempts.within_lanes)
    if proposed:  # What the shape told of the cabling holds under any engine.
        winner.missing_cables = proposed.missing_cables
        winner.extra_cables = proposed.extra_cables
    return attempts.explained(winner, plan, figures)


def _with_lanes(routing: Routing, options: RoutingOptions) -> Routing:
    """Give minhop's paths the SLs that free them of credit loops."""
    tables = routing.tables
    topology = Topology.in_guid_order(routing.fabric)
    from emu.routing.lanes.service_levels import layer_tables  # noqa: PLC0415 - importing it takes 6 ms

    tables.service_levels, routing.lanes = layer_tables(topology, tables, max_lanes=options.max_lanes)
    if routing.lanes > options.max_lanes:
        raise RoutingError(f"minhop's paths hold a credit loop on {counted(options.max_lanes, 'lane')}")
    if routing.lanes > 1:
        routing.notes.append(f"Its paths take {routing.lanes} lanes to be free of credit loops.")
    return routing
