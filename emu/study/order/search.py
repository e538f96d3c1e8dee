"""The steps of a guided search for the worst or the best discovery order. `plan` puts them together.

The search goes in rounds, whose runs can be made side by side. The first rounds try orders drawn at random, which lie
far from any that seeds reach. Later ones vary the best orders so far: they move a few switches, or shuffle a stretch.
Such an order is only a *wish*, which must still be turned into a nearby order that some timing of replies can give.

Lanes are whole numbers, and give no slope to follow. But where the order changes only the SLs, first fit over the known
paths tells without a run how many of them an order pushes into the last lanes. Most runs then go to the orders that a
hill climb on that estimate has led to.

Last, the order that was found is *shrunk*: switches go back to their places in the plain order, many at a time and then
fewer, as long as the result is no less notable. What remains shows which switches matter.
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
_SHARE_AT_RANDOM = 0.1
_SHARE_CLIMBED = 0.8
_DRAWS_PER_ORDER = 20
_WORK_PER_SWITCH = 20_000
_MOST_ESTIMATES_PER_RUN = 20
_PATHS_ESTIMATED_PER_RUN = 20_000
"""The climb runs in one process, so a large fabric gets fewer estimates."""
_WEIGHT_OF_A_LANE = 3
"""How many paths in one lane weigh as much as one in the next."""
_SLACK_PERCENT = 5
"""The climb may go so far below its best, to get off a small peak."""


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
    """Up to `count` new orders for one round. `ranked` has those that were run, with the most promising first."""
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

    The switches that `start` leaves out follow in breadth-first order.
    """

    def promise_of(order: Sequence[int]) -> int:
        counts = lanes.paths_by_lane([race.switches[at].guid for at in order])
        strain: int = sum(count * _WEIGHT_OF_A_LANE**lane for lane, count in enumerate(counts))
        return strain if goal == "worst" else -strain

    steps = min(_MOST_ESTIMATES_PER_RUN, _PATHS_ESTIMATED_PER_RUN // lanes.path_count) if lanes.path_count else 0
    current = tuple(start)
    best = promise_of(current)
    met = {current}
    waiting: list[tuple[int, tuple[int, ...]]] = []
    while True:
        for _ in range(steps):
            order = tuple(nearest_order(race, connected(race, _varied(current, stream))))
            if order not in met:
                met.add(order)
                promise = promise_of(order)
                heapq.heappush(waiting, (-promise, order))
                best = max(best, promise)
                if 100 * (best - promise) <= _SLACK_PERCENT * abs(best):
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
    """The order nearest to `wish` that the cabling allows: each switch waits until a neighbour has been found."""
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

    `attempt` takes a wish. It returns an order like it that is at less `distance` and is as notable, or else None.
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
    """Put each of `group` before the first switch that is not `moved` and comes after it in the plain order."""
    place = {switch: at for at, switch in enumerate(plain)}
    still_moved = set(moved).difference(group)
    result = [switch for switch in order if switch not in group]
    for switch in group:
        in_place = (at for at, other in enumerate(result) if other not in still_moved and other in place)
        result.insert(next((at for at in in_place if place[result[at]] > place[switch]), len(result)), switch)
    return result
