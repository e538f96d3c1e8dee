"""A guided search through the orders that some timing can give.

It goes in rounds, whose runs can be made side by side. The first rounds try orders drawn at random, which lie far from
any that seeds reach. Later ones mostly vary the best orders so far: they move a few switches, or draw a stretch
afresh. Among equals the newest wins, so the search drifts across the wide plateaus that whole numbers of lanes make.
"""

import heapq
from collections.abc import Callable, Sequence

from emu.base.randomness import Stream
from emu.scenario.orders.races import Race
from emu.scenario.orders.timings import OutOfWorkError, nearest_order, timing_of

_PARENTS = 4
_SHARE_AT_RANDOM = 0.15
_DRAWS_PER_ORDER = 20
_WORK_PER_SWITCH = 20_000


def attainable(race: Race, wish: Sequence[int]) -> list[int] | None:
    """An order near `wish` that can be forced. None if no timing for it is found quickly."""
    order = nearest_order(race, connected(race, wish))
    try:
        return order if timing_of(race, order, _WORK_PER_SWITCH * len(order)) is not None else None
    except OutOfWorkError:
        return None


def proposals(
    race: Race,
    fit: Callable[[Race, Sequence[int]], list[int] | None],
    ranked: Sequence[Sequence[int]],
    count: int,
    stream: Stream,
    explore: bool,
) -> list[list[int]]:
    """Up to `count` orders that are not among `ranked`, which has the most promising first."""
    tried, found = set(map(tuple, ranked)), list[list[int]]()
    for _ in range(_DRAWS_PER_ORDER * count):
        if explore or not ranked or stream.chance(_SHARE_AT_RANDOM):
            wish = stream.shuffled(race.reachable)
        else:
            parents = min(_PARENTS, len(ranked))
            wish = _varied(ranked[min(stream.below(parents), stream.below(parents))], stream)
        if (order := fit(race, wish)) and tuple(order) not in tried:
            tried.add(tuple(order))
            found.append(order)
            if len(found) == count:
                break
    return found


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
