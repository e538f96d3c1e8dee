"""Up/down routing: one lane and no credit loop on any connected fabric, at the price of some longer paths.

The rule is in `up_down.py`; this module ranks the switches. Without given roots, several rankings are tried on a sample
of the hosts, and the one that crowds the links least is kept.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.balance import balance, crowding
from emu.routing.changes import entries_to_keep
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.topology import Topology
from emu.routing.up_down import Ranking, UpDown, candidate_rankings, connected_order, ranking_from_roots


@attrs.define(eq=False, repr=False)
class OrderedRouting(Routing):
    order: list[int] = attrs.field(kw_only=True)
    """Switch GUIDs from the top down. Healing keeps this order, since the old entries are legal only under it."""
    asked_roots: tuple[int, ...] = attrs.field(kw_only=True)


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> OrderedRouting:
    topology = Topology.in_guid_order(fabric)
    old_ports = entries_to_keep(topology, previous)
    given = given_roots(topology, options.roots)
    if old_ports is not None and isinstance(previous, OrderedRouting) and previous.asked_roots == options.roots:
        places = {guid: place for place, guid in enumerate(previous.order)}
        ranking = Ranking([places[switch.guid] for switch in topology.switches], "as before")
        rule = _Rule(topology, ranking)
        rule.roots = [topology.index[guid] for guid in previous.roots if guid in topology.index] or rule.roots
    elif given:
        ranking = ranking_from_roots(topology, given, f"from the {counted(len(given), 'root')} given")
        rule = _Rule(topology, ranking)
    elif options.roots:
        raise RoutingError(f"updn finds no switch of this subnet among the {counted(len(options.roots), 'root')} given")
    else:
        rules = (_Rule(topology, ranking) for ranking in candidate_rankings(topology))
        rule = min(rules, key=lambda rule: crowding(topology, rule.choices_to))
    routing = OrderedRouting(
        fabric,
        balance(topology, rule.choices_to, old_ports),
        notes=[f"The switches are ranked {rule.ranking.source}; {_detours(topology, rule)}."],
        roots=[topology.switches[at].guid for at in rule.roots],
        order=[topology.switches[at].guid for at in rule.order],
        asked_roots=options.roots,
    )
    if absent := len(set(options.roots)) - len(given):
        routing.warnings.append(f"updn left out {counted(absent, 'root')}: no switch of this subnet has such a GUID")
    return routing


def given_roots(topology: Topology, guids: Sequence[int]) -> list[int]:
    """Find the switches that these GUIDs name, each by its node GUID or by its port GUID."""
    wanted = set(guids)
    return [at for at, switch in enumerate(topology.switches) if wanted & {switch.guid, switch.address(0).guid}]


def _detours(topology: Topology, rule: "_Rule") -> str:
    ends = np.flatnonzero(topology.compute_counts)
    if longer := np.count_nonzero((rule.hops > topology.hops)[np.ix_(ends, ends)]):
        return f"{longer:,} of the {len(ends) * (len(ends) - 1):,} paths between the hosts' switches take a detour"
    return "every path between hosts is a shortest one"


class _Rule(UpDown):
    """The paths that are legal under one ranking of the switches."""

    def __init__(self, topology: Topology, ranking: Ranking) -> None:
        self.ranking = ranking
        self.order = connected_order(topology, ranking.depths)
        depths = np.array(ranking.depths)
        self.roots: list[int] = np.flatnonzero(depths[topology.neighbours].min(axis=0) >= depths).tolist()
        super().__init__(topology, self.order)
