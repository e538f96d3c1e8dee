"""The fat-tree engine.

`levels` and `tree` read the shape. `climb` orders the compute hosts and gives each a main path to a root, `descent`
leads every other switch onto that path, and `spread` places the routes that cannot join it. `turns` keeps all that
free of credit loops. Main paths assume that all parents of a switch are equally good, which fails in some chassis
and where rates differ. Such a tree is also routed `by_load`, and the better tables are kept.

After a loss the levels, the pivot and the host order stay, and so does every entry that is still allowed and as short
as any.
"""

import attrs

from emu.base.text import first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray
from emu.routing.analysis.previous import Change, change_between, entries_to_keep
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.ftree.climb import MainPaths, climb
from emu.routing.engines.ftree.descent import Descent
from emu.routing.engines.ftree.destinations import Destinations
from emu.routing.engines.ftree.foreign import keep_foreign_paths
from emu.routing.engines.ftree.layout import Layout, Outline, lay_out
from emu.routing.engines.ftree.miscabling import miscabling
from emu.routing.engines.ftree.regularity import suits_main_paths
from emu.routing.engines.ftree.spread import spread
from emu.routing.engines.ftree.turns import sequence_from


@attrs.define(eq=False, repr=False)
class TreeRouting(Routing):
    """Remembers what healing must hold on to, in order to change little."""

    settings: tuple[object, ...] = attrs.field(kw_only=True)
    outline: Outline = attrs.field(kw_only=True)
    topology: Topology = attrs.field(kw_only=True)
    sequence: list[int] = attrs.field(kw_only=True)
    """Of the switches, by GUID, under the turn rule."""
    foreign: bool = attrs.field(kw_only=True)
    """Whether the tables go back to someone else's, which need not obey the turn rule."""
    by_load: bool = attrs.field(kw_only=True)
    """Whether the routes were balanced by load, which healing then does too."""
    in_doubt: bool = attrs.field(kw_only=True)
    """Whether the tree is so uneven that another engine may do better."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Route a fat-tree on one lane. After a loss, change as little of `previous` as possible."""
    settings = (options.roots, options.compute_nodes, options.climb)
    own = previous if isinstance(previous, TreeRouting) else None
    topology = Topology.in_guid_order(fabric, like=own.topology if own else None)
    old = None if own and own.settings != settings else entries_to_keep(topology, previous)
    foreign = old is not None and (own is None or own.foreign)
    notes: list[str] = []
    in_doubt = False
    if previous is None or old is None:
        # What was a tree stays one, however little of it a repair has brought back.
        layout = lay_out(topology, options, require_tree=own is None)
        sequence = sequence_from(layout.tree, layout.pivot)
        descent = _descend(layout, sequence, climb(layout.tree, layout.slots, options.climb))
        tables, by_load = descent.tables(), False
        # The load knows nothing of a list of compute hosts, or of a rule for the climb.
        free = not options.compute_nodes and options.climb == "group"
        in_doubt = (free or topology.capacities is not None) and not suits_main_paths(layout, tables)
        if in_doubt:
            from emu.routing.engines.ftree.by_load import best_tables  # a regular tree does without

            tables, notes, by_load = best_tables(layout, descent, tables)
    else:
        outline = own.outline if own else lay_out(Topology.in_guid_order(previous.fabric), options).outline()
        layout, by_load = outline.applied_to(topology, options), own is not None and own.by_load
        sequence = sequence_from(layout.tree, layout.pivot)
        if own is not None and change_between(own.fabric, fabric) is Change.NONE:
            tables = attrs.evolve(topology.local_tables(), ports=old)
        elif by_load:
            from emu.routing.engines.ftree.by_load import balanced

            tables = balanced(layout, old)
        else:
            from emu.routing.engines.ftree.healing import heal_broken_routes

            healed = heal_broken_routes(layout, sequence, old, own.sequence) if own and not foreign else None
            tables = healed or _descend(layout, sequence, MainPaths(), old, foreign=foreign).tables()

    outline, tree = layout.outline(), layout.tree
    guids = list(topology.index)
    missing, extra = ([(guids[one], guids[other]) for one, other in pairs] for pairs in miscabling(tree))
    if tree.unused:
        unused = [f"{topology.labels[one]} to {topology.labels[other]}" for one, other in tree.unused]
        notes.append(f"Cables within one level of the tree are left unused: {first_few(unused)}.")
    return TreeRouting(
        fabric,
        tables,
        engine="ftree",
        host_order=list(outline.host_order),
        notes=notes,
        warnings=layout.warnings,
        levels=dict(outline.levels),
        roots=[guids[root] for root in tree.roots],
        compute_nodes=[host.guid for host in layout.slots if host],
        missing_cables=missing,
        extra_cables=extra,
        settings=settings,
        outline=outline,
        topology=topology,
        sequence=[guids[switch] for switch in sequence],
        foreign=foreign,
        by_load=by_load,
        # On two levels, balancing by load has tried the paths that any other engine would.
        in_doubt=in_doubt and tree.height > 2,
    )


def _descend(
    layout: Layout, sequence: list[int], paths: MainPaths, old: ByteArray | None = None, *, foreign: bool = False
) -> Descent:
    tree, destinations = layout.tree, Destinations(layout.tree, layout.slots)
    old = None if old is None else old.take(destinations.lids, axis=1)
    descent = Descent(tree, sequence, destinations, paths)
    descent.fill(old)
    spread(descent, old)
    if old is not None and foreign:
        keep_foreign_paths(tree.topology, destinations, descent.ports, old)
    return descent
