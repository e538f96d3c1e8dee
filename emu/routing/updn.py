"""Up/down routing: one lane and no credit loop on any connected fabric, at the price of some longer paths.

The switches are put in an order in which each but the first has an earlier neighbour. A hop to an earlier switch is
*up*, and no path goes up once it has gone down. A cycle of channels would have to, so there is none.
"""

import functools
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.balance import Choices, balance, crowding
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.exits import Exits, Mask
from emu.routing.previous import entries_to_keep
from emu.routing.topology import Topology

_MOST_CENTRES = 4


@attrs.define(eq=False, repr=False)
class _OrderedRouting(Routing):
    order: list[int] = attrs.field(kw_only=True)
    """Switch GUIDs from the top down. Healing keeps this order, since the old entries are legal only under it."""
    asked_roots: tuple[int, ...] = attrs.field(kw_only=True)


class _Ranking(NamedTuple):
    depths: list[int]
    """By switch; the least is at the top."""
    source: str
    """Where it comes from, in words."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology = Topology.in_guid_order(fabric)
    exits = Exits(topology)
    old_ports = entries_to_keep(topology, previous)
    given = _given_roots(topology, options.roots)
    if old_ports is not None and isinstance(previous, _OrderedRouting) and previous.asked_roots == options.roots:
        places = {guid: place for place, guid in enumerate(previous.order)}
        ranking = _Ranking([places[switch.guid] for switch in topology.switches], "as before")
        rule = _Rule(topology, exits, ranking)
        rule.roots = [topology.index[guid] for guid in previous.roots if guid in topology.index] or rule.roots
    elif given:
        rule = _Rule(topology, exits, _from_roots(topology, given, f"from the {counted(len(given), 'root')} given"))
    elif options.roots:
        raise RoutingError(f"updn finds no switch of this subnet among the {counted(len(options.roots), 'root')} given")
    else:
        rules = (_Rule(topology, exits, ranking) for ranking in _candidate_rankings(topology))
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


def _from_roots(topology: Topology, roots: list[int], source: str) -> _Ranking:
    return _Ranking(topology.hops[roots].min(axis=0).tolist(), source)


def _senders(topology: Topology) -> NDArray[np.int64]:
    """The hosts of each switch, aggregation nodes aside."""
    counts = np.zeros(len(topology), np.int64)
    for host in topology.hosts:
        counts[host.switch] += not host.node.is_aggregation_node
    return counts


def _candidate_rankings(topology: Topology) -> Iterator[_Ranking]:
    """By height, for a tree; from the fullest switch, which suits an uneven tree; and from the most central ones."""
    senders = _senders(topology)
    # The second bound keeps a spine with a few hosts from passing for a leaf.
    for leaves in dict.fromkeys(tuple(np.flatnonzero(senders > least)) for least in (0, senders.max() // 2)):
        if 0 < len(leaves) < len(topology):
            yield _Ranking((-topology.hops[list(leaves)].min(axis=0)).tolist(), "by their height above the leaves")
    switches = range(len(topology))
    fullest = max(switches, key=lambda at: (senders[at], len(topology.groups[at])))
    remoteness = (topology.hops @ senders).tolist()
    central = sorted(switches, key=lambda at: (remoteness[at], -len(topology.groups[at])))
    for root in dict.fromkeys([fullest, *central[:_MOST_CENTRES]]):
        yield _from_roots(topology, [root], f"from {topology.switches[root].label}")


def _detours(topology: Topology, rule: "_Rule") -> str:
    ends = np.flatnonzero(_senders(topology))
    if longer := np.count_nonzero((rule.hops > topology.hops)[np.ix_(ends, ends)]):
        return f"{longer:,} of the {len(ends) * (len(ends) - 1):,} paths between the hosts' switches take a detour"
    return "every path between hosts is a shortest one"


class _Rule:
    """One order of the switches, and the paths that are legal under it."""

    def __init__(self, topology: Topology, exits: Exits, ranking: _Ranking) -> None:
        self.topology, self.exits, self.ranking = topology, exits, ranking
        self.order = _connected_order(topology, ranking.depths)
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


def _connected_order(topology: Topology, depths: Sequence[int]) -> list[int]:
    """Always the shallowest switch next to those taken so far.

    Ranking by depth alone would leave no legal path from one root to another. Here the first root is the top, and
    each other root hangs from the first switch that leads to it.
    """
    frontier = [min((depth, at) for at, depth in enumerate(depths))]
    order, seen = [], {frontier[0][1]}
    while frontier:
        _, switch = heapq.heappop(frontier)
        order.append(switch)
        for peer in topology.groups[switch]:
            if peer not in seen:
                seen.add(peer)
                heapq.heappush(frontier, (depths[peer], peer))
    return order
