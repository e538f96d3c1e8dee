"""Displaced routes, moved one by one to where they meet the least traffic."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray
from emu.routing.analysis.tree.tree import Tree
from emu.routing.engines.ftree.descent import HOP, Draft
from emu.routing.engines.ftree.destinations import Destinations

_ROUTES_AT_ONCE = 1 << 15
_MOST_SHIFT_CELLS = 1 << 23
_SMALL_TABLE_ENTRIES = 1 << 20
_MOVES_ON_SMALL_TABLES = 12_000
_TABLE_ENTRIES_PER_MOVE = 1_000
_RELIEF_ROUNDS = 3
_NEVER_WORST = -1 << 60

_Indices = NDArray[np.intp]


def spread(draft: Draft, is_hopeless: Callable[[NDArray[np.int64]], bool]) -> NDArray[np.int64] | None:
    """Rebalance the leaves' entries that miss their main path. If any do, give the routes by [switch, port].

    Nothing is moved if `is_hopeless` says so of the routes as they are.
    """
    count, displaced = draft.destinations.compute_count, {}
    for leaf in _leaves(draft.tree, draft.destinations):
        costs = draft.costs[leaf, :count]
        cables = _cables_in(costs)
        # A route that meets its main path has the discount on half of its cables.
        displaced[leaf] = np.flatnonzero(costs != HOP + cables * HOP - cables // 2)
    if not (sample := _affordable(displaced, draft.ports.size)):
        return None
    traffic = _Traffic(draft, draft.destinations, draft.ports, np.arange(count))
    if not is_hopeless(traffic.routes):
        traffic.rebalance(sample)
    return traffic.routes


def spread_changes(draft: Draft, old: ByteArray, everyone: Destinations, ports: ByteArray) -> None:
    """Rebalance the leaves' entries that differ from `old`. `ports` is by LID, and has the routes to `everyone`."""
    count = draft.destinations.compute_count
    changed = (draft.ports[:, :count] != old[:, :count]) & (draft.costs[:, :count] != HOP)
    displaced = {leaf: changed[leaf].nonzero()[0] for leaf in _leaves(draft.tree, everyone)}
    if sample := _affordable(displaced, len(ports) * len(everyone)):
        _Traffic(draft, everyone, ports, everyone.lids[: everyone.compute_count]).rebalance(sample)


def relieve(draft: Draft, most_routes: float) -> None:
    """Move the leaves' entries whose paths cross a link of more than `most_routes`, as far as there is time."""
    traffic = _Traffic(draft, draft.destinations, draft.ports, np.arange(draft.destinations.compute_count))
    for _ in range(_RELIEF_ROUNDS):
        crossing = traffic.crossing_more_than(most_routes)
        if not (total := sum(map(len, crossing.values()))):
            return
        traffic.rebalance(_sampled(crossing, max(2, total // _MOVES_ON_SMALL_TABLES + 1)))


def _leaves(tree: Tree, destinations: Destinations) -> list[int]:
    """An entry above the leaves also carries others' traffic, which moving it would not account for."""
    sources = np.bincount(destinations.homes[: destinations.compute_count]).nonzero()[0].tolist()
    return [source for source in sources if not tree.children[source]]


def _affordable(displaced: dict[int, _Indices], table_entries: int) -> dict[int, _Indices]:
    """All are spread already, but blindly. If there are more than there is time for, an even sample is moved."""
    small = table_entries < _SMALL_TABLE_ENTRIES
    moves = _MOVES_ON_SMALL_TABLES if small else table_entries // _TABLE_ENTRIES_PER_MOVE
    return _sampled(displaced, sum(map(len, displaced.values())) // moves + 1)


def _sampled(displaced: dict[int, _Indices], step: int) -> dict[int, _Indices]:
    return {source: some for source, columns in displaced.items() if len(some := columns[source % step :: step])}


def _cables_in(costs: NDArray[np.uint16]) -> NDArray[np.uint16]:
    return (costs - HOP // 2) // HOP


class _Traffic:
    """The routes between compute hosts on each channel, and the displaced ones in each step of the shift pattern.

    A channel is `switch * width + port`. Channel 0 is no cable: it pads paths, and its load stays 0.
    """

    def __init__(self, draft: Draft, everyone: Destinations, ports: ByteArray, columns: _Indices) -> None:
        """The draft may hold only some of `everyone`. Those columns of `ports` have the routes to all compute hosts."""
        self._draft, self._destinations = draft, everyone
        topology = draft.tree.topology
        self._width = max(switch.port_count for switch in topology.switches) + 1
        self._peers = topology.peers[:, : self._width].astype(np.intp).ravel()
        self._hosts = np.bincount(everyone.homes[: len(columns)], minlength=len(topology))
        self._loads = np.zeros(len(self._peers), np.int64)
        sources, step = self._hosts.nonzero()[0], _ROUTES_AT_ONCE // len(columns) + 1
        for start in range(0, len(sources), step):
            some = sources[start : start + step]
            self._count(ports, some.repeat(len(columns)), np.tile(columns, len(some)), 1)
        # On a large tree the steps share cells, which errs on the side of caution.
        steps = min(len(self._destinations.slots), _MOST_SHIFT_CELLS // len(self._loads) + 1)
        self._in_step = np.zeros((len(self._loads), steps), np.uint8)

    @property
    def routes(self) -> NDArray[np.int64]:
        return self._loads.reshape(-1, self._width)

    def _count(self, ports: ByteArray, switches: _Indices, columns: _Indices, sign: int) -> None:
        """Add or take away the routes from the hosts of these switches."""
        weights = self._hosts[switches] * sign
        while len(switches):
            channels = switches * self._width + ports.take(switches * ports.shape[1] + columns)
            switches = self._peers.take(channels)
            if switches.min() < 0:
                moving = switches >= 0
                switches, columns, channels, weights = (
                    switches[moving],
                    columns[moving],
                    channels[moving],
                    weights[moving],
                )
            np.add.at(self._loads, channels, weights)

    def _follow(self, switches: _Indices, columns: _Indices) -> list[_Indices]:
        """The channels of many paths, hop by hop."""
        ports = self._draft.ports
        hops: list[_Indices] = []
        while True:
            channels = switches * self._width + ports.take(switches * ports.shape[1] + columns)
            peers = self._peers.take(channels)
            moving = peers >= 0
            if not moving.any():
                return hops
            hops.append(channels * moving)
            switches = np.where(moving, peers, switches)

    def crossing_more_than(self, routes: float) -> dict[int, _Indices]:
        """For each leaf, the columns whose paths cross a channel with that many routes."""
        crowded, columns, crossing = self._loads > routes, np.arange(self._destinations.compute_count), {}
        for source in np.flatnonzero(self._hosts).tolist() if crowded.any() else ():
            if not self._draft.tree.children[source] and (hops := self._follow(np.full_like(columns, source), columns)):
                crossing[source] = np.flatnonzero(crowded.take(hops).any(axis=0))
        return crossing

    def rebalance(self, displaced: dict[int, _Indices]) -> None:
        for source, columns in displaced.items():
            self._count(self._draft.ports, np.full(len(columns), source), columns, -1)
        self._steady = self._loads.copy()
        for source, columns in displaced.items():
            self._place(source, columns)

    def _place(self, source: int, columns: _Indices) -> None:
        """Give each entry the exit whose path has the least squares of load, overall and in the steps that it is in."""
        draft, destinations = self._draft, self._destinations
        groups = draft.tree.topology.groups[source]
        exits = np.array([port for peer in draft.tree.neighbours[source] for port in groups[peer]])
        channels = source * self._width + exits
        peers = self._peers[channels]
        costs = draft.costs[peers, columns[:, None]]
        entries, choices = np.nonzero(self._allowed(source, peers, columns, costs))
        paths = np.stack([channels[choices], *self._follow(peers[choices], columns[entries])], axis=1)
        unit = destinations.compute_count  # the load of a channel that carries one flow in every step
        off_main = costs[entries, choices].astype(np.int64) * (unit * unit // 2)
        weight, step_count = int(self._hosts[source]), self._in_step.shape[1]
        senders = destinations.places[destinations.columns_at[source][:weight]]
        steps = (draft.destinations.places[columns, None] - senders) % len(destinations.slots) % step_count
        bounds = np.searchsorted(entries, np.arange(len(columns) + 1)).tolist()
        # By the flows met in one step. A channel on which none is met, or that only pads, is never the worst.
        penalties = np.append(_NEVER_WORST, np.arange(1, 256) * unit)
        steady, first_cells = np.where(paths, self._steady.take(paths), _NEVER_WORST), paths * step_count
        loads, in_step, chosen = self._loads, self._in_step.reshape(-1), []
        for own_steps, start, end in zip(steps[:, :, None, None], bounds, bounds[1:], strict=False):
            cells = own_steps + first_cells[start:end]
            crowding = penalties.take(np.maximum.reduce(in_step.take(cells)))
            crowding += steady[start:end]
            worst = np.maximum.reduce(crowding, axis=1, initial=0)
            load = loads.take(paths[start:end])
            best = int((np.vecdot(load, load) + worst * worst + off_main[start:end]).argmin())
            np.add.at(loads, paths[start + best], weight)
            loads[0] = 0
            taken = cells[:, best].ravel()
            in_step[taken] = in_step.take(taken) + 1
            chosen.append(start + best)
        draft.ports[source, columns] = exits[choices[chosen]]

    def _allowed(self, source: int, peers: _Indices, columns: _Indices, costs: NDArray[np.uint16]) -> NDArray[np.bool_]:
        """By [column, exit]: the present exit, and any that is as short, if no other route depends on the entry."""
        draft, ranks = self._draft, self._draft.ranks
        ahead = self._peers[peers * self._width + draft.ports[peers, columns[:, None]]]
        present = self._peers[source * self._width + draft.ports[source, columns].astype(np.intp), None]
        as_short = _cables_in(costs) + 1 == _cables_in(draft.costs[source, columns, None])
        turn_allowed = (ranks[peers] < ranks[source]) | (ahead < 0) | (ranks[ahead] > ranks[peers])
        from_earlier = ((ahead == source) & (ranks[peers] < ranks[source])).any(axis=1, keepdims=True)
        allowed: NDArray[np.bool_] = as_short & turn_allowed & ~(from_earlier & (ranks[peers] < ranks[source]))
        allowed |= peers == present
        return allowed
