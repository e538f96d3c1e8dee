"""Routing an uneven tree by load: under the same turn rule, each host's routes go where they meet the fewest others."""

from typing import NamedTuple

import numpy as np

from emu.fabric.tables import ByteArray, Tables
from emu.routing.balance import balance, shortest_choices
from emu.routing.engines.ftree.descent import Draft
from emu.routing.engines.ftree.layout import Layout
from emu.routing.engines.ftree.spread import relieve
from emu.routing.estimate import best_of, estimate, figures
from emu.routing.topology import shared
from emu.routing.up_down import UpDown

_WORTH_RELIEVING = 1.1
"""`relieve` is tried if the busiest link has this many times more routes under main paths than under balancing."""
_BEYOND_SPREADING = 1.1
"""If balancing gives this many times the bandwidth of main paths, spreading cannot make up even half the gap."""


def balanced(layout: Layout, old_ports: ByteArray | None) -> Tables:
    """Balance every route. Entries of `old_ports` stay if they are allowed and as short as any."""
    rule = _turn_rule(layout)
    return balance(layout.tree.topology, rule.choices_to, old_ports)


def _turn_rule(layout: Layout) -> UpDown:
    return shared(layout, "turn rule", lambda: UpDown(layout.tree.topology, layout.sequence, layout.tree.unused))


def _balanced_afresh(layout: Layout) -> Tables:
    return shared(layout, "balanced", lambda: balanced(layout, None))


def is_outclassed(layout: Layout, draft: Draft) -> bool:
    """Whether balancing beats the main paths by more than spreading their displaced routes could make up."""
    main, by_load = (estimate(layout.tree.topology, tables) for tables in (draft.tables(), _balanced_afresh(layout)))
    return by_load.bandwidth > _BEYOND_SPREADING * main.bandwidth and by_load.busiest <= main.busiest


def has_every_shortest_path(layout: Layout) -> bool:
    """Whether the turn rule gives the hosts just their shortest paths, so that dfsssp would find the same routes."""
    topology = layout.tree.topology
    rule = _turn_rule(layout)
    leaves = np.flatnonzero(topology.compute_counts)
    from_leaves = topology.hops[leaves]
    for leaf, hops in zip(leaves.tolist(), from_leaves, strict=True):
        is_on_the_way = (from_leaves + hops == hops[leaves, None]).any(axis=0)
        differs = rule.choices_to(leaf).allowed != shortest_choices(topology, leaf).allowed
        if is_on_the_way[topology.senders[differs]].any():
            return False
    return True


class Choice(NamedTuple):
    tables: Tables
    notes: list[str]
    by_load: bool


def best_tables(layout: Layout, draft: Draft, main: Tables) -> Choice:
    """Choose `main`, the tables of `draft`, unless other tables carry traffic clearly better.

    Main paths often give the more bandwidth, and balancing the lighter busiest link. Then a third way is tried: the
    main paths stay, and routes are moved off the busiest links.
    """
    topology = layout.tree.topology
    by_load = _balanced_afresh(layout)
    ways = {"main paths": main, "balancing by load": by_load}
    first, second = estimate(topology, main), estimate(topology, by_load)
    if first.bandwidth > second.bandwidth and first.routes.max() > _WORTH_RELIEVING * second.routes.max():
        relieve(draft, int(second.routes.max()))
        ways["main paths with relief"] = draft.tables()
    estimates = {way: estimate(topology, tables) for way, tables in ways.items()}
    best = list(ways)[best_of(list(estimates.values()))]
    notes = [] if ways[best] is main else [f"{figures(estimates)}, so ftree chose {best}."]
    return Choice(ways[best], notes, ways[best] is by_load)
