"""A guided search through the orders that some timing can give.

It goes in rounds, whose runs can be made side by side. The first rounds try orders drawn at random, which lie far from
any that seeds reach. Later ones vary the best orders so far: they move a few switches, or draw a stretch afresh.

Lanes are whole numbers, and give no slope to follow. But where the order changes only the SLs, first fit over the known
paths tells without a run how many of them an order pushes into the last lanes. Most runs then go to the orders that a
climb on that estimate has led to.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from emu.base.randomness import Stream
from emu.routing.lanes.blame import FirstFit
from emu.scenario.orders.races import Race
from emu.scenario.orders.timings import OutOfWorkError, nearest_order, timing_of

Fit: TypeAlias = Callable[[Race, Sequence[int]], list[int] | None]
"""It turns a wish into an order that is worth a run, if it can."""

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
    """An order near `wish` that can be forced. None if no timing for it is found quickly."""
    order = nearest_order(race, connected(race, wish))
    try:
        return order if timing_of(race, order, _WORK_PER_SWITCH * len(order)) is not None else None
    except OutOfWorkError:
        return None


def proposals(
    race: Race, fit: Fit, ranked: Sequence[Sequence[int]], count: int, stream: Stream,
    *, explore: bool, climb: Iterator[Sequence[int]] | None,
) -> list[list[int]]:  # fmt: skip
    """Up to `count` orders that are not among `ranked`, which has the most promising first."""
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
    """After each few steps of a climb toward the goal, the most promising order that it has met and not yet given."""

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
            if (order := tuple(nearest_order(race, connected(race, _varied(current, stream))))) not in met:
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
    """Each switch is put off until one of its neighbours has been found."""
    places = {switch: at for at, switch in enumerate(dict.fromkeys([*wish, *race.reachable]))}
    within_reach, order = [(0, first) for first in race.reachable[:1]], []
    met = set(race.reachable[:1])
    while within_reach:
        order.append(heapq.heappop(within_reach)[1])
        for peer in race.neighbours[order[-1]]:
            if peer not in met:
                met.add(peer)
                heapq.heappush(within_reach, (places[peer], peer))
    return order
