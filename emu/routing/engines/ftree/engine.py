"""The fat-tree engine, which routes every pair on one lane, on intact and on damaged trees.

1. `layout.py` reads the tree, and settles the turn rule that keeps all routes free of credit loops.
2. `climb.py` orders the compute hosts, and gives each a *main path* by which its traffic comes down from a root.
3. `descent.py` leads every other switch onto the main path.
4. `spread.py` places the routes that damage keeps from joining it.

Main paths assume that all parents of a switch are equally good, which fails in some chassis and where rates differ.
Such a tree is also routed by `by_load.py`, and the better tables are kept. After a loss (`healing.py`) the levels, the
pivot and the host order stay, and so does every entry that is still allowed and as short as any.
"""

from typing import NamedTuple

import attrs
import numpy as np

from emu.base.text import first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.routing.changes import Change, change_between, entries_to_keep
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.ftree.climb import climb
from emu.routing.engines.ftree.descent import Descent
from emu.routing.engines.ftree.layout import Layout, lay_out
from emu.routing.engines.ftree.spread import spread
from emu.routing.estimate import Loads, estimate
from emu.routing.shapes.miscabling import miscabling
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Counts, Topology

_MOST_CABLES_MISSING = 0.02
"""The share of its designed cables that a regular tree may lack."""
_MOST_PADDING = 0.1
"""The share of a regular tree's host order that may be padding."""
_LEAST_UPLINKS = 0.75
"""In a regular tree, each switch has this share of the most uplinks on its level. It is below 1 because a lost switch
takes an uplink from each of its children."""
_LEAST_CABLED_IN_PODS = 0.75
"""In a tree of pods, this share of the pairs of a child and a parent of one block have a cable."""
_MOST_CROWDING = 1.08
"""*Crowding* is the sum of the squares of the channels' loads. Uplinks are evenly loaded up to this ratio to the
crowding of a perfectly even load."""
_MOST_BUSIEST = 1.4
"""The like ratio for the load of the busiest channel."""
_LOPSIDED_CROWDING = 1.3
"""Above this ratio of crowding, a tree is lopsided."""


def suits_main_paths(layout: Layout, tables: Tables, routes: Counts | None) -> bool:
    """Whether main paths can be trusted, judged at far less cost than routing another way.

    They can be trusted on a regular fat-tree, and on a tree of pods if `tables` load its uplinks evenly. `routes` are
    those tables' routes by channel, if they have been counted.
    """
    tree = layout.tree
    if tree.topology.capacities is not None:
        return False
    return _is_regular(layout) or (_is_of_pods(tree) and _is_evenly_loaded(tree, tables, routes))


def is_lopsided(layout: Layout, routes: Counts) -> bool:
    """Whether the uplinks of an irregular tree are loaded far more unevenly than a few lost cables would leave them."""
    loads, even = _actual_and_even_loads(layout.tree, routes)
    return bool((loads * loads).sum() > _LOPSIDED_CROWDING * (even * even).sum()) and not _is_regular(layout)


def _is_regular(layout: Layout) -> bool:
    """Whether all children of a block are designed alike, only leaves have hosts, and little is missing."""
    tree = layout.tree
    hosts = [host for host in layout.host_order if host]
    if any(tree.levels[host.switch] for host in hosts) or len(hosts) < (1 - _MOST_PADDING) * len(layout.host_order):
        return False
    uplinks = [sum(cables.values()) for cables in tree.designed]
    most = dict(sorted(zip(tree.levels, uplinks, strict=True)))
    alike = all(count >= _LEAST_UPLINKS * most[level] for level, count in zip(tree.levels, uplinks, strict=True))
    complete = all(len({tuple(tree.designed[child].items()) for child in block}) == 1 for block in tree.blocks)
    ports_to = tree.topology.ports_to
    present = sum(len(ports_to[switch][parent]) for switch, parents in enumerate(tree.parents) for parent in parents)
    return alike and complete and present >= (1 - _MOST_CABLES_MISSING) * sum(uplinks)


def _is_of_pods(tree: Tree) -> bool:
    """Whether it has no chassis and at most three levels, and most children have most of their block's parents."""
    systems = [switch.system_guid for switch in tree.topology.switches if switch.system_guid]
    possible = sum(len(block) * len({up for child in block for up in tree.parents[child]}) for block in tree.blocks)
    cabled = sum(map(len, tree.parents))
    return tree.height <= 3 and len(set(systems)) == len(systems) and cabled >= _LEAST_CABLED_IN_PODS * possible


def _is_evenly_loaded(tree: Tree, tables: Tables, routes: Counts | None) -> bool:
    loads, even = _actual_and_even_loads(tree, estimate(tree.topology, tables).routes if routes is None else routes)
    busiest = loads.max(initial=0)
    crowding = (loads * loads).sum()
    return bool(busiest <= _MOST_BUSIEST * even.max(initial=0) and crowding <= _MOST_CROWDING * (even * even).sum())


def _actual_and_even_loads(tree: Tree, routes: Counts) -> tuple[Loads, Loads]:
    """By channel, the routes, and what they would be if each switch's uplinks shared its traffic equally each way."""
    senders, receivers = tree.topology.channel_ends
    levels = np.array(tree.levels)
    loads = routes[: len(senders)].astype(np.float64)
    uplink_sets = np.where(levels[receivers] > levels[senders], senders, receivers + len(levels))
    return loads, np.bincount(uplink_sets, loads)[uplink_sets] / np.bincount(uplink_sets)[uplink_sets]


@attrs.define(eq=False, repr=False)
class TreeRouting(Routing):
    """A routing that remembers what healing must hold on to, in order to change little."""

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
    topology = Topology.in_guid_order(fabric, earlier=own.layout.tree.topology if own else None)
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
        layout = before.after_loss(topology, options)
        by_load = own is not None and own.by_load
        tables = Tables(dict(topology.index), old, topology.lids.copy())
        has_changed = own is None or change_between(own.fabric, fabric) is not Change.NONE
        if has_changed and by_load:
            from emu.routing.engines.ftree.by_load import balanced  # noqa: PLC0415 - importing it takes 5 ms

            tables = balanced(layout, old)
        elif has_changed:
            from emu.routing.engines.ftree.healing import heal  # noqa: PLC0415 - importing it takes 3 ms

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
        host_order=[host.guid if host else None for host in layout.host_order],
        notes=notes,
        warnings=layout.warnings,
        levels={guids[switch]: tree.levels[switch] for switch in tree.order},
        roots=[guids[root] for root in tree.roots],
        compute_nodes=[host.guid for host in layout.host_order if host],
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
    draft = Descent(tree, layout.sequence, layout.destinations, climb(tree, layout.host_order, options.climb)).fill()
    # Balancing by load would ignore a list of compute hosts and the `climb` option, so only mixed rates override those.
    may_balance = (not options.compute_nodes and options.climb == "group") or tree.topology.capacities is not None

    def is_hopeless(routes: Counts) -> bool:
        if not may_balance or not is_lopsided(layout, routes):
            return False
        from emu.routing.engines.ftree.by_load import is_outclassed  # noqa: PLC0415 - importing it takes 5 ms

        return is_outclassed(layout, draft)

    routes = spread(draft, is_hopeless)
    tables = draft.tables()
    if not may_balance or suits_main_paths(layout, tables, routes):
        return _Fresh(tables, [])
    from emu.routing.engines.ftree.by_load import best_tables, has_every_shortest_path  # noqa: PLC0415 - it takes 5 ms

    # On two levels, or with every shortest path, balancing by load has tried what any other engine would.
    return _Fresh(*best_tables(layout, draft, tables), in_doubt=tree.height > 2 and not has_every_shortest_path(layout))
