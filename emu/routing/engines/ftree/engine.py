"""The fat-tree engine.

`analysis.tree` reads the shape. `climb` orders the compute hosts and gives each a main path to a root, `descent`
leads every other switch onto that path, and `spread` places the routes that cannot join it. `turns` keeps all that
free of credit loops. Main paths assume that all parents of a switch are equally good, which fails in some chassis
and where rates differ. Such a tree is also routed `by_load`, and the better tables are kept.

After a loss the levels, the pivot and the host order stay, and so does every entry that is still allowed and as short
as any.
"""

from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.text import first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.routing.analysis.previous import Change, change_between, entries_to_keep
from emu.routing.analysis.topology import Topology
from emu.routing.analysis.tree.miscabling import miscabling
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.ftree.climb import climb
from emu.routing.engines.ftree.descent import Descent
from emu.routing.engines.ftree.layout import Layout, lay_out
from emu.routing.engines.ftree.regularity import is_lopsided, suits_main_paths
from emu.routing.engines.ftree.spread import spread


@attrs.define(eq=False, repr=False)
class TreeRouting(Routing):
    """Remembers what healing must hold on to, in order to change little."""

    settings: tuple[object, ...] = attrs.field(kw_only=True)
    layout: Layout = attrs.field(kw_only=True)
    foreign: bool = attrs.field(kw_only=True)
    """Whether the tables go back to someone else's, which need not obey the turn rule."""
    by_load: bool = attrs.field(kw_only=True)
    """Whether the routes were balanced by load, which healing then does too."""
    in_doubt: bool = attrs.field(kw_only=True)
    """Whether the tree is so uneven that another engine may do better."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> TreeRouting:
    """Route a fat-tree on one lane. After a loss, change as little of `previous` as possible."""
    settings = (options.roots, options.compute_nodes, options.io_nodes, options.climb)
    own = previous if isinstance(previous, TreeRouting) else None
    topology = Topology.in_guid_order(fabric, like=own.layout.tree.topology if own else None)
    old = None if own and own.settings != settings else entries_to_keep(topology, previous)
    foreign = old is not None and (own is None or own.foreign)
    notes: list[str] = []
    in_doubt = False
    if previous is None or old is None:
        # What was a tree stays one, however little of it a repair has brought back.
        layout = lay_out(topology, options, require_tree=own is None)
        tables, notes, by_load, in_doubt = _fresh_tables(layout, options)
    else:
        before = own.layout if own else lay_out(Topology.in_guid_order(previous.fabric), options)
        layout, by_load = before.after_loss(topology, options), own is not None and own.by_load
        tables = Tables(dict(topology.index), old, topology.lids.copy())
        has_changed = own is None or change_between(own.fabric, fabric) is not Change.NONE
        if has_changed and by_load:
            from emu.routing.engines.ftree.by_load import balanced  # noqa: PLC0415 - it takes 5 ms

            tables = balanced(layout, old)
        elif has_changed:
            from emu.routing.engines.ftree.healing import heal  # noqa: PLC0415 - it takes 3 ms

            heal(layout, tables.ports, before if own else None, foreign=foreign)

    tree = layout.tree
    guids = list(topology.index)
    missing, extra = ([(guids[one], guids[other]) for one, other in pairs] for pairs in miscabling(tree))
    if tree.unused:
        unused = [f"{topology.labels[one]} to {topology.labels[other]}" for one, other in tree.unused]
        notes.append(f"Cables within one level of the tree are left unused: {first_few(unused)}.")
    return TreeRouting(
        fabric,
        tables,
        engine="ftree",
        host_order=[host.guid if host else None for host in layout.slots],
        notes=notes,
        warnings=layout.warnings,
        levels={guids[switch]: tree.levels[switch] for switch in tree.order},
        roots=[guids[root] for root in tree.roots],
        compute_nodes=[host.guid for host in layout.slots if host],
        missing_cables=missing,
        extra_cables=extra,
        settings=settings,
        layout=layout,
        foreign=foreign,
        by_load=by_load,
        in_doubt=in_doubt,
    )


class _Fresh(NamedTuple):
    tables: Tables
    notes: list[str]
    by_load: bool = False
    in_doubt: bool = False


def _fresh_tables(layout: Layout, options: RoutingOptions) -> _Fresh:
    tree = layout.tree
    draft = Descent(tree, layout.sequence, layout.destinations, climb(tree, layout.slots, options.climb)).fill()
    # The load knows nothing of a list of compute hosts, or of a rule for the climb.
    may_balance = (not options.compute_nodes and options.climb == "group") or tree.topology.capacities is not None

    def is_hopeless(routes: NDArray[np.int64]) -> bool:
        if not may_balance or not is_lopsided(layout, routes):
            return False
        from emu.routing.engines.ftree.by_load import is_outclassed  # noqa: PLC0415 - it takes 5 ms

        return is_outclassed(layout, draft)

    routes = spread(draft, is_hopeless)
    tables = draft.tables()
    if not may_balance or suits_main_paths(layout, tables, routes):
        return _Fresh(tables, [])
    from emu.routing.engines.ftree.by_load import best_tables, has_every_shortest_path  # noqa: PLC0415 - it takes 5 ms

    # On two levels, or with every shortest path, balancing by load has tried what any other engine would.
    return _Fresh(*best_tables(layout, draft, tables), in_doubt=tree.height > 2 and not has_every_shortest_path(layout))
