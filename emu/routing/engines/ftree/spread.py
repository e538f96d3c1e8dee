"""Spreading the *displaced* routes: those that a missing cable keeps from their main path.

Only the leaves' entries move. Each takes, among the equally short paths, the one where it meets the least other
traffic, both overall and in its steps of the shift pattern. (In step n, each host sends to the host n places further on
in the host order.) Routes that share neither their first
switch nor their last seldom meet, so such routes are placed together, in one *wave*.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray
from emu.routing.engines.ftree.descent import HOP, Costs, Draft
from emu.routing.engines.ftree.layout import Destinations
from emu.routing.paths import count_routes, follow
from emu.routing.shapes.tree import Tree
from emu.routing.topology import Counts, Flags, Indices

_MOST_SHIFT_CELLS = 1 << 23
"""The most bytes for counting flows by [channel, step of the shift pattern]."""
_SMALL_TABLE_ENTRIES = 1 << 20
"""Tables with fewer entries get a fixed number of moves. Larger tables get moves in proportion to their size."""
_MOVES_ON_SMALL_TABLES = 12_000
_TABLE_ENTRIES_PER_MOVE = 1_000
_RELIEF_ROUNDS = 3
_MOVES_AT_ONCE = 2_048
_FEWEST_WAVES = 800
"""The routes are spread over at least about this many waves, if there are that many routes."""
_NEVER_WORST = -1 << 60
"""A load so low that its channel is never the worst of a path."""
_BARRED = 1 << 62
"""The cost of a path that is not allowed."""


def spread(draft: Draft, is_hopeless: Callable[[Counts], bool]) -> Counts | None:
    """Rebalance the leaves' entries that miss their main path. If any do, return the routes on each channel.

    Nothing is moved if `is_hopeless` says so of the routes as they are.
    """
    count = draft.destinations.compute_count
    displaced = {}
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


def relieve(draft: Draft, most_routes: int) -> None:
    """Move the leaves' entries whose paths cross a link of more than `most_routes`, within a bound on the work."""
    traffic = _Traffic(draft, draft.destinations, draft.ports, np.arange(draft.destinations.compute_count))
    for _ in range(_RELIEF_ROUNDS):
        crossing = traffic.crossing_more_than(most_routes)
        if not (total := sum(map(len, crossing.values()))):
            return
        traffic.rebalance(_sampled(crossing, max(2, total // _MOVES_ON_SMALL_TABLES + 1)))


def _leaves(tree: Tree, destinations: Destinations) -> list[int]:
    """The switches with hosts and no children. An entry above them carries others' traffic too, and so never moves."""
    sources = np.bincount(destinations.homes[: destinations.compute_count]).nonzero()[0].tolist()
    return [source for source in sources if not tree.children[source]]


def _affordable(displaced: dict[int, Indices], table_entries: int) -> dict[int, Indices]:
    """Take an even sample of the entries if moving all would be too much work.

    The rest stay as `descent.py` has dealt them out.
    """
    small = table_entries < _SMALL_TABLE_ENTRIES
    moves = _MOVES_ON_SMALL_TABLES if small else table_entries // _TABLE_ENTRIES_PER_MOVE
    return _sampled(displaced, sum(map(len, displaced.values())) // moves + 1)


def _sampled(displaced: dict[int, Indices], step: int) -> dict[int, Indices]:
    return {source: some for source, columns in displaced.items() if len(some := columns[source % step :: step])}


def _cables_in(costs: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """The cables between switches on routes of these costs."""
    return (costs - HOP // 2) // HOP


class _Traffic:
    """The routes between compute hosts on each channel, and the displaced ones in each step of the shift pattern."""

    def __init__(self, draft: Draft, everyone: Destinations, ports: ByteArray, columns: Indices) -> None:
        """The draft may hold only some of `everyone`. These columns of `ports` have the routes to all compute hosts."""
        self._draft = draft
        self._destinations = everyone
        self._topology = topology = draft.tree.topology
        self._hosts = np.bincount(everyone.homes[: len(columns)], minlength=len(topology))
        self.routes = count_routes(topology, ports, self._hosts, columns)
        # On a large tree several steps share one counter, which errs on the side of caution.
        steps = min(len(everyone.host_order), _MOST_SHIFT_CELLS // len(self.routes) + 1)
        self._in_step = np.zeros((len(self.routes), steps), np.uint8)
        leaves = _leaves(draft.tree, everyone)
        self._is_leaf = np.isin(np.arange(len(topology)), leaves)
        width = max((sum(map(len, topology.ports_to[leaf].values())) for leaf in leaves), default=0)
        self._uplinks = draft.tree.channels[:, :width]

    def _paths(self, switches: Indices, columns: Indices) -> Indices:
        """The channels of many paths, by [hop, path], padded with `missing`."""
        hops = list(follow(self._topology, self._draft.ports, switches, columns))
        paths = np.full((len(hops), len(switches)), self._topology.missing)
        for path, (flows, channels) in zip(paths, hops, strict=True):
            path[flows] = channels
        return paths

    def crossing_more_than(self, routes: int) -> dict[int, Indices]:
        """For each leaf, the columns whose paths cross a channel with more than that many routes."""
        crowded = self.routes > routes
        columns = np.arange(self._destinations.compute_count)
        return {
            leaf: np.flatnonzero(crowded.take(self._paths(np.full_like(columns, leaf), columns)).any(axis=0))
            for leaf in (np.flatnonzero(self._is_leaf).tolist() if crowded.any() else ())
        }

    def rebalance(self, displaced: dict[int, Indices]) -> None:
        """Take these entries' routes out, and put each back on the path where it meets the least."""
        leaves = np.repeat(list(displaced), [len(columns) for columns in displaced.values()]).astype(np.intp)
        columns = np.concatenate([leaves[:0], *displaced.values()])
        for flows, channels in follow(self._topology, self._draft.ports, leaves, columns):
            np.subtract.at(self.routes, channels, self._hosts.take(leaves.take(flows)))
        steady = self.routes.copy()
        steady[self._topology.missing] = _NEVER_WORST
        waves = _waves(leaves, self._draft.destinations.homes.take(columns))
        order = np.argsort(waves, kind="stable")
        for some in np.split(order, range(_MOVES_AT_ONCE, len(order), _MOVES_AT_ONCE)) if len(order) else ():
            self._place(leaves[some], columns[some], waves[some], steady)

    def _place(self, leaves: Indices, columns: Indices, waves: Indices, steady: Counts) -> None:
        """Give each entry the path with the least squares of load, overall and in the steps of the shift that it is in.

        `steady` has the routes that are not displaced, which load a channel alike in every step.
        """
        paths, fixed_costs = self._options(leaves, columns)
        unit = self._destinations.compute_count  # This many routes load a channel as much as one flow in each step.
        # The penalty by the number of displaced flows met in one step. A channel with none is never the worst.
        penalties = np.append(_NEVER_WORST, np.arange(1, 256) * unit)
        steps = self._steps(leaves, columns)
        weights = self._hosts.take(leaves)
        in_step = self._in_step.reshape(-1)
        chosen = np.zeros(len(leaves), np.intp)
        bounds = [0, *(np.flatnonzero(np.diff(waves)) + 1).tolist(), len(waves)]
        for wave in itertools.starmap(slice, itertools.pairwise(bounds)):
            offered = paths[:, wave]
            met = np.maximum.reduce(in_step.take(steps[:, None, wave, None] + offered * self._in_step.shape[1]))
            worst = np.maximum.reduce(penalties.take(met) + steady.take(offered), initial=0)
            loads = self.routes.take(offered)
            chosen[wave] = ((loads * loads).sum(axis=0) + worst * worst + fixed_costs[wave]).argmin(axis=1)
            taken = offered[:, np.arange(offered.shape[1]), chosen[wave]]
            np.add.at(self.routes, taken.T.ravel(), weights[wave].repeat(len(taken)))  # `at` broadcasts wrongly.
            self.routes[self._topology.missing] = 0
            in_step[steps[:, None, wave] + taken * self._in_step.shape[1]] += 1
        self._draft.ports[leaves, columns] = self._topology.ports[paths[0, np.arange(len(leaves)), chosen]]

    def _options(self, leaves: Indices, columns: Indices) -> tuple[Indices, Counts]:
        """The paths that each entry may take, by [hop, entry, option], and what leaving the main path costs on each."""
        draft = self._draft
        topology = self._topology
        channels = self._uplinks[leaves]
        peers = topology.receivers.take(channels)
        costs = draft.costs[peers, columns[:, None]]
        is_allowed = self._allowed(leaves[:, None], channels, columns[:, None], costs)
        entries, options = np.nonzero(is_allowed)
        onward = self._paths(peers[entries, options], columns[entries])
        paths = np.full((1 + len(onward), *channels.shape), topology.missing)
        paths[0] = channels
        paths[1:, entries, options] = onward
        unit = self._destinations.compute_count
        return paths, np.where(is_allowed, costs.astype(np.int64) * (unit * unit // 2), _BARRED)

    def _allowed(self, leaves: Indices, channels: Indices, columns: Indices, costs: Costs) -> Flags:
        """By [entry, option], whether it leads to the present neighbour, or is as short and obeys the turn rule."""
        draft = self._draft
        topology = self._topology
        peers = topology.receivers.take(channels)
        is_real = channels != topology.missing
        ahead = topology.peers[peers, draft.ports[peers, columns]]
        is_earlier = draft.ranks[peers] < draft.ranks[leaves]
        # A leaf to which an earlier switch sends must go on to a later one.
        must_go_on = (is_real & is_earlier & (ahead == leaves)).any(axis=1, keepdims=True)
        may_turn = np.where(is_earlier, ~must_go_on, (ahead < 0) | (draft.ranks[ahead] > draft.ranks[peers]))
        is_as_short = _cables_in(costs) + 1 == _cables_in(draft.costs[leaves, columns])
        is_present = peers == topology.peers[leaves, draft.ports[leaves, columns]]
        # Another leaf's entry may be about to move too, so no route is newly led to one.
        allowed: Flags = is_real & (is_present | (is_as_short & may_turn & ~self._is_leaf[peers]))
        return allowed

    def _steps(self, leaves: Indices, columns: Indices) -> Indices:
        """By [host of the leaf, entry], the step of the shift pattern in which that host sends to the destination."""
        everyone = self._destinations
        by_leaf = np.argsort(everyone.homes[: everyone.compute_count], kind="stable")
        firsts = self._hosts.cumsum() - self._hosts
        hosts = self._hosts.take(leaves)
        senders = by_leaf.take(firsts.take(leaves) + np.arange(hosts.max())[:, None] % hosts)
        shifts = self._draft.destinations.places.take(columns) - everyone.places.take(senders)
        steps: Indices = shifts % len(everyone.host_order) % self._in_step.shape[1]
        return steps


def _waves(sources: Indices, goals: Indices) -> Indices:
    """Give each route the first wave after those of the earlier routes that leave its switch or reach its goal.

    Routes of one wave do not see each other's load, so small waves balance better, but cost more. To make waves
    smaller, several sources share a queue and count as one switch, so that there are about _FEWEST_WAVES waves or more.
    """
    queues = np.unique(sources, return_inverse=True)[1] % max(1, len(sources) // _FEWEST_WAVES)
    last_of_queue = [0] * len(sources)
    last_to_goal = [0] * (1 + goals.max(initial=0))
    waves = []
    for queue, goal in zip(queues.tolist(), goals.tolist(), strict=True):
        last_of_queue[queue] = last_to_goal[goal] = wave = 1 + max(last_of_queue[queue], last_to_goal[goal])
        waves.append(wave)
    return np.array(waves, np.intp)
