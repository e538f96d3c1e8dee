"""The steps of a guided search for the worst or the best discovery order. `plan` puts them together.

The search goes in rounds, whose runs can be made in parallel. The first rounds try orders drawn at random, which lie
far from any that seeds reach. Later ones vary the best orders so far: they move a few switches, or shuffle a stretch.
Such an order is only a *wish*, which must still be turned into a nearby order that some timing of replies can give.

Most orders need the same number of lanes, so that number does not tell which of them is nearer to the goal. But if the
order changes only the SLs and not the paths, there is a finer score that needs no run: assign the known paths to lanes
by first fit, and count the paths in each lane, with the higher lanes weighing more. A hill climb on that score then
proposes most of the orders that are run.

Last, the order that was found is *shrunk*: switches go back to their places in the plain order, many at a time and then
fewer, as long as the result stays as bad (or as good). What remains shows which switches matter.
"""

import bisect
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from emu.base.randomness import Stream
from emu.routing.lanes.blame import FirstFit
from emu.scenario.orders.races import OutOfWorkError, Race, nearest_order, timing_of
from emu.study.statistics import pairs_swapped

Fit: TypeAlias = Callable[[Race, Sequence[int]], list[int] | None]
"""Turns a wish into an order that is worth a run, if it can."""

_PARENTS = 3
"""How many of the most promising orders are varied to get new ones."""
_SHARE_AT_RANDOM = 0.1
_SHARE_CLIMBED = 0.8
_DRAWS_PER_ORDER = 20
"""How many wishes a round may draw for each order that it needs, as some are repeats or cannot be forced."""
_WORK_PER_SWITCH = 20_000
"""The budget for finding the timing of one order, in the units of work of `races.timing_of`."""
_MOST_ESTIMATES_PER_RUN = 20
_PATHS_ESTIMATED_PER_RUN = 20_000
"""The most paths that the climb fits for each order that it proposes. It runs in one process, and must keep up."""
_WEIGHT_OF_A_LANE = 3
"""In the climb's score, a path weighs this many times as much as a path in the lane below."""
_SLACK_PERCENT = 5
"""The climb may move to an order that scores this much less than its best, to get off a small peak."""


def attainable(race: Race, wish: Sequence[int]) -> list[int] | None:
    """An order near `wish` that can be forced on emu's manager. None if no timing for it is found quickly."""
    order = nearest_order(race, connected(race, wish))
    try:
        return order if timing_of(race, order, _WORK_PER_SWITCH * len(order)) is not None else None
    except OutOfWorkError:
        return None


def proposals(
    race: Race, fit: Fit, ranked: Sequence[Sequence[int]], count: int, stream: Stream,
    *, explore: bool, climb: Iterator[Sequence[int]] | None,
) -> list[list[int]]:  # fmt: skip
    """Up to `count` new orders for one round. `ranked` has the orders that were run, with the most promising first."""
    tried = set(map(tuple, ranked))
    found: list[list[int]] = []
    for _ in range(_DRAWS_PER_ORDER * count):
        wish = next(climb, None) if climb and stream.chance(_SHARE_CLIMBED) else None
        if wish is None and (explore or not ranked or stream.chance(_SHARE_AT_RANDOM)):
            wish = stream.shuffled(race.reachable)
        elif wish is None:
            parents = min(_PARENTS, len(ranked))
            wish = _varied(ranked[min(stream.below(parents), stream.below(parents))], stream)
        if (order := fit(race, wish)) and tuple(order) not in tried:
            tried.add(tuple(order))
            found.append(order)
            if len(found) == count:
                break
    return found


def climbed(race: Race, lanes: FirstFit, start: Sequence[int], goal: str, stream: Stream) -> Iterator[Sequence[int]]:
    """Climb toward the goal on estimated lanes. After every few steps, yield the best order not yet yielded.

    An empty `start` has the plain run's score, and its only neighbour is the breadth-first order. If that order scores
    more than `_SLACK_PERCENT` less, the climb yields it and ends, and `proposals` goes on varying the best runs
    instead.
    """

    def score_of(order: Sequence[int]) -> int:
        counts = lanes.paths_by_lane([race.switches[at].guid for at in order])
        weight: int = sum(count * _WEIGHT_OF_A_LANE**lane for lane, count in enumerate(counts))
        return weight if goal == "worst" else -weight

    steps = min(_MOST_ESTIMATES_PER_RUN, _PATHS_ESTIMATED_PER_RUN // lanes.path_count) if lanes.path_count else 0
    current = tuple(start)
    best = score_of(current)
    met = {current}
    waiting: list[tuple[int, tuple[int, ...]]] = []
    while True:
        for _ in range(steps):
            order = tuple(nearest_order(race, connected(race, _varied(current, stream))))
            if order not in met:
                met.add(order)
                score = score_of(order)
                heapq.heappush(waiting, (-score, order))
                best = max(best, score)
                if 100 * (best - score) <= _SLACK_PERCENT * abs(best):
                    current = order
        if not waiting:
            return
        yield heapq.heappop(waiting)[1]


def _varied(parent: Sequence[int], stream: Stream) -> list[int]:
    order = list(parent)
    if order and stream.chance(0.3):
        start, stop = sorted(stream.below(len(order) + 1) for _ in range(2))
        order[start:stop] = stream.shuffled(order[start:stop])
    elif order:
        for _ in range(stream.between(1, 3)):
            switch = order.pop(stream.below(len(order)))
            order.insert(stream.below(len(order) + 1), switch)
    return order


def connected(race: Race, wish: Sequence[int]) -> list[int]:
    """The order nearest to `wish` that the cabling allows: each switch waits until a neighbour has been found.

    The switches that `wish` leaves out rank last, in breadth-first order.
    """
    places = {switch: at for at, switch in enumerate(dict.fromkeys([*wish, *race.reachable]))}
    within_reach = [(0, first) for first in race.reachable[:1]]
    order = []
    met = set(race.reachable[:1])
    while within_reach:
        order.append(heapq.heappop(within_reach)[1])
        for peer in race.neighbours[order[-1]]:
            if peer not in met:
                met.add(peer)
                heapq.heappush(within_reach, (places[peer], peer))
    return order


def departures(plain: Sequence[int], order: Sequence[int]) -> list[int]:
    """The fewest switches that must be moved to turn one order into the other, as they come in `order`.

    They are those outside a longest increasing subsequence of their places in `plain`.
    """
    place = {switch: at for at, switch in enumerate(plain)}
    places = [place[switch] for switch in order if switch in place]
    ends: list[int] = []  # by length: the lowest place that ends a rising sequence
    before: dict[int, int | None] = {}
    for at in places:
        length = bisect.bisect(ends, at)
        before[at] = ends[length - 1] if length else None
        ends[length : length + 1] = [at]
    staying = set()
    last = ends[-1] if ends else None
    while last is not None:
        staying.add(last)
        last = before[last]
    return [plain[at] for at in places if at not in staying]


def distance(plain: Sequence[int], order: Sequence[int]) -> tuple[int, float]:
    """How far an order is from the plain one: first by the number of departures, and then by how far they go."""
    return len(departures(plain, order)), pairs_swapped(plain, order)


def shrunk(plain: Sequence[int], order: list[int], attempt: Callable[[list[int]], list[int] | None]) -> list[int]:
    """Put switches back to their places in the plain order, until not even one can be.

    `attempt` takes a wish. It returns a similar order that is at less `distance` and is as bad (or as good), or None.
    """
    while better := next(filter(None, map(attempt, _wishes(plain, order))), None):
        order = better
    return order


def _wishes(plain: Sequence[int], order: list[int]) -> Iterator[list[int]]:
    """Put back many departures at once, then fewer, then any switch: of two that swapped, either may go back."""
    moved = departures(plain, order)
    size = len(moved)
    while size:
        yield from (_put_back(plain, order, moved, moved[start : start + size]) for start in range(0, len(moved), size))
        size //= 2
    for switch in order if moved else ():
        if switch in plain and (wish := _put_back(plain, order, [], [switch])) != order:
            yield wish


def _put_back(plain: Sequence[int], order: list[int], moved: list[int], group: list[int]) -> list[int]:
    """Move each switch of `group` to just before the first unmoved switch that follows it in the plain order."""
    place = {switch: at for at, switch in enumerate(plain)}
    still_moved = set(moved).difference(group)
    result = [switch for switch in order if switch not in group]
    for switch in group:
        in_place = (at for at, other in enumerate(result) if other not in still_moved and other in place)
        result.insert(next((at for at in in_place if place[result[at]] > place[switch]), len(result)), switch)
    return result
