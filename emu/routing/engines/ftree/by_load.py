"""Routing an uneven tree by load: under the same turn rule, each host's routes go where they meet the fewest others."""

from typing import NamedTuple

import numpy as np

from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.balance import balance
from emu.routing.analysis.estimate import best_of, estimate, figures
from emu.routing.analysis.exits import Exits
from emu.routing.analysis.ranking import sender_counts
from emu.routing.analysis.sharing import shared
from emu.routing.analysis.up_down import UpDown
from emu.routing.engines.ftree.descent import Draft
from emu.routing.engines.ftree.layout import Layout
from emu.routing.engines.ftree.spread import relieve

_WORTH_RELIEVING = 1.1
"""The busiest link under main paths, over that under balancing."""
_BEYOND_SPREADING = 1.1
"""The bandwidth under balancing, over that of main paths. Spreading the displaced routes gains half of that at most."""


def balanced(layout: Layout, old_ports: ByteArray | None) -> Tables:
    """Entries of `old_ports` stay if they are allowed and as short as any."""
    rule = _turn_rule(layout)
    return balance(layout.tree.topology, rule.exits, rule.choices_to, old_ports)


def _turn_rule(layout: Layout) -> UpDown:
    def rule() -> UpDown:
        exits = Exits(layout.tree.topology)
        return UpDown(exits, layout.sequence, exits.without(layout.tree.unused))

    return shared(layout, "turn rule", rule)


def _balanced_afresh(layout: Layout) -> Tables:
    return shared(layout, "balanced", lambda: balanced(layout, None))


def is_outclassed(layout: Layout, draft: Draft) -> bool:
    """Whether balancing beats the main paths by more than spreading their displaced routes could make up."""
    main, by_load = (estimate(layout.tree.topology, tables) for tables in (draft.tables(), _balanced_afresh(layout)))
    return by_load.bandwidth > _BEYOND_SPREADING * main.bandwidth and by_load.busiest <= main.busiest


def has_every_shortest_path(layout: Layout) -> bool:
    """Whether the turn rule gives the hosts just their shortest paths, so that dfsssp would find the same routes."""
    topology, rule = layout.tree.topology, _turn_rule(layout)
    leaves = np.flatnonzero(sender_counts(topology))
    from_leaves = topology.hops[leaves]
    for leaf, hops in zip(leaves.tolist(), from_leaves, strict=True):
        is_on_the_way = (from_leaves + hops == hops[leaves, None]).any(axis=0)
        differs = rule.choices_to(leaf).allowed != (hops.take(rule.exits.peers) < hops)
        if differs[:, is_on_the_way].any():
            return False
    return True


class Choice(NamedTuple):
    tables: Tables
    notes: list[str]
    by_load: bool


def best_tables(layout: Layout, draft: Draft, main: Tables) -> Choice:
    """`main`, the tables of `draft`, unless other tables carry traffic clearly better.

    Main paths often give the more bandwidth, and balancing the lighter busiest link. Then a third way is tried: the
    main paths stay, and routes are moved off the busiest links.
    """
    topology, by_load = layout.tree.topology, _balanced_afresh(layout)
    ways = {"main paths": main, "balancing by load": by_load}
    first, second = estimate(topology, main), estimate(topology, by_load)
    if first.bandwidth > second.bandwidth and first.routes.max() > _WORTH_RELIEVING * second.routes.max():
        relieve(draft, second.routes.max())
        ways["main paths with relief"] = draft.tables()
    estimates = {way: estimate(topology, tables) for way, tables in ways.items()}
    best = list(ways)[best_of(list(estimates.values()))]
    notes = [] if ways[best] is main else [f"{figures(estimates)}, so ftree chose {best}."]
    return Choice(ways[best], notes, ways[best] is by_load)
