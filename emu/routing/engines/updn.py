"""Up/down routing: one lane and no credit loop on any connected fabric, at the price of some longer paths.

The switches are put in an order in which each but the first has an earlier neighbour. A hop to an earlier switch is
*up*, and no path goes up once it has gone down. A cycle of channels would have to, so there is none.
"""

import functools
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.analysis.balance import Choices, balance, crowding
from emu.routing.analysis.exits import Exits, Mask
from emu.routing.analysis.previous import entries_to_keep
from emu.routing.analysis.ranking import Ranking, candidate_rankings, connected_order, ranking_from_roots, sender_counts
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions


@attrs.define(eq=False, repr=False)
class _OrderedRouting(Routing):
    order: list[int] = attrs.field(kw_only=True)
    """Switch GUIDs from the top down. Healing keeps this order, since the old entries are legal only under it."""
    asked_roots: tuple[int, ...] = attrs.field(kw_only=True)


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology = Topology.in_guid_order(fabric)
    exits = Exits(topology)
    old_ports = entries_to_keep(topology, previous)
    given = _given_roots(topology, options.roots)
    if old_ports is not None and isinstance(previous, _OrderedRouting) and previous.asked_roots == options.roots:
        places = {guid: place for place, guid in enumerate(previous.order)}
        ranking = Ranking([places[switch.guid] for switch in topology.switches], "as before")
        rule = _Rule(topology, exits, ranking)
        rule.roots = [topology.index[guid] for guid in previous.roots if guid in topology.index] or rule.roots
    elif given:
        ranking = ranking_from_roots(topology, given, f"from the {counted(len(given), 'root')} given")
        rule = _Rule(topology, exits, ranking)
    elif options.roots:
        raise RoutingError(f"updn finds no switch of this subnet among the {counted(len(options.roots), 'root')} given")
    else:
        rules = (_Rule(topology, exits, ranking) for ranking in candidate_rankings(topology))
        rule = min(rules, key=lambda rule: crowding(topology, exits, rule.choices_to))
    routing = _OrderedRouting(
        fabric,
        balance(topology, exits, rule.choices_to, old_ports),
        notes=[f"The switches are ranked {rule.ranking.source}; {_detours(topology, rule)}."],
        roots=[topology.switches[at].guid for at in rule.roots],
        order=[topology.switches[at].guid for at in rule.order],
        asked_roots=options.roots,
    )
    if absent := len(set(options.roots)) - len(given):
        routing.warnings.append(f"updn left out {counted(absent, 'root')}: no switch of this subnet has such a GUID")
    return routing


def _given_roots(topology: Topology, guids: Sequence[int]) -> list[int]:
    """A switch may be named by its node GUID or by its port GUID."""
    wanted = set(guids)
    return [at for at, switch in enumerate(topology.switches) if wanted & {switch.guid, switch.address(0).guid}]


def _detours(topology: Topology, rule: "_Rule") -> str:
    ends = np.flatnonzero(sender_counts(topology))
    if longer := np.count_nonzero((rule.hops > topology.hops)[np.ix_(ends, ends)]):
        return f"{longer:,} of the {len(ends) * (len(ends) - 1):,} paths between the hosts' switches take a detour"
    return "every path between hosts is a shortest one"


class _Rule:
    """One order of the switches, and the paths that are legal under it."""

    def __init__(self, topology: Topology, exits: Exits, ranking: Ranking) -> None:
        self.topology, self.exits, self.ranking = topology, exits, ranking
        self.order = connected_order(topology, ranking.depths)
        depths = np.array(ranking.depths)
        self.roots: list[int] = np.flatnonzero(depths[exits.peers].min(axis=0) == depths).tolist()
        places = np.argsort(self.order, kind="stable")
        self.up, self.down = places[exits.peers] < places, places[exits.peers] > places
        self.hops, self.descending = self._search()

    def _search(self) -> tuple[NDArray[np.int16], Mask]:
        """By [destination, switch]: the legal hops, and whether they can all be down. One bit per destination.

        A table cannot tell how a packet arrived, so only a switch whose own path is all down may be entered downward.
        The first switch always gets such a path, and every other switch can climb to it.
        """
        count, exits = len(self.topology), self.exits
        reached = np.packbits(np.eye(count, dtype=np.bool_), axis=1)
        descending = reached.copy()
        below, above = (np.where(way, exits.peers, exits.switches) for way in (self.down, self.up))
        hops = np.zeros((count, count), np.int16)
        while (missing := np.unpackbits(~reached, axis=1, count=count)).any():
            hops += missing
            descending |= functools.reduce(np.bitwise_or, (descending[peers] for peers in below)) & ~reached
            reached = functools.reduce(np.bitwise_or, (reached[peers] for peers in above), descending)
        return hops.T.copy(), np.unpackbits(descending, axis=1, count=count).view(np.bool_).T.copy()

    def choices_to(self, destination: int) -> Choices:
        hops, peers = self.hops[destination], self.exits.peers
        descending = self.descending[destination]
        peer_hops, peer_descending = hops.take(peers), descending.take(peers)
        nearer = peer_hops == hops - 1
        entered_downward = descending & (self.up & (peer_hops == hops + 1)).any(axis=0)
        return Choices(hops, nearer & ((self.down & peer_descending) | (self.up & ~entered_downward)))
