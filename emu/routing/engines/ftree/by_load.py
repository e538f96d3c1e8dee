"""Routing an uneven tree by load: under the same turn rule, each host's routes go where they meet the fewest others."""

from typing import NamedTuple

from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.balance import balance
from emu.routing.analysis.estimate import best_of, estimate, figures
from emu.routing.analysis.exits import Exits
from emu.routing.analysis.up_down import UpDown
from emu.routing.engines.ftree.descent import Draft
from emu.routing.engines.ftree.layout import Layout
from emu.routing.engines.ftree.spread import relieve

_WORTH_RELIEVING = 1.1
"""The busiest link under main paths, over that under balancing."""


def balanced(layout: Layout, old_ports: ByteArray | None) -> Tables:
    """Entries of `old_ports` stay if they are allowed and as short as any."""
    tree, exits = layout.tree, Exits(layout.tree.topology)
    rule = UpDown(exits, layout.sequence, exits.without(tree.unused))
    return balance(tree.topology, exits, rule.choices_to, old_ports)


class Choice(NamedTuple):
    tables: Tables
    notes: list[str]
    by_load: bool


def best_tables(layout: Layout, draft: Draft, main: Tables) -> Choice:
    """`main`, the tables of `draft`, unless other tables carry traffic clearly better.

    Main paths often give the more bandwidth, and balancing the lighter busiest link. Then a third way is tried: the
    main paths stay, and routes are moved off the busiest links.
    """
    topology, by_load = layout.tree.topology, balanced(layout, None)
    ways = {"main paths": main, "balancing by load": by_load}
    first, second = estimate(topology, main), estimate(topology, by_load)
    if first.bandwidth > second.bandwidth and first.routes.max() > _WORTH_RELIEVING * second.routes.max():
        relieve(draft, second.routes.max())
        ways["main paths with relief"] = draft.tables()
    estimates = {way: estimate(topology, tables) for way, tables in ways.items()}
    best = list(ways)[best_of(list(estimates.values()))]
    notes = [] if ways[best] is main else [f"{figures(estimates)}, so ftree chose {best}."]
    return Choice(ways[best], notes, ways[best] is by_load)
