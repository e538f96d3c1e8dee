"""How far an order is from the plain one, and how to bring it nearer."""

import bisect
from collections.abc import Callable, Iterator, Sequence

from emu.study.statistics import pairs_swapped


def departures(plain: Sequence[int], order: Sequence[int]) -> list[int]:
    """The fewest switches that must be moved to turn one order into the other, as they come in `order`."""
    place = {switch: at for at, switch in enumerate(plain)}
    places = [place[switch] for switch in order if switch in place]
    ends: list[int] = []  # by length: the lowest place that ends a rising sequence
    before: dict[int, int | None] = {}
    for at in places:
        length = bisect.bisect(ends, at)
        before[at] = ends[length - 1] if length else None
        ends[length : length + 1] = [at]
    staying, last = set(), ends[-1] if ends else None
    while last is not None:
        staying.add(last)
        last = before[last]
    return [plain[at] for at in places if at not in staying]


def distance(plain: Sequence[int], order: Sequence[int]) -> tuple[int, float]:
    """The departures, and then how far they go."""
    return len(departures(plain, order)), pairs_swapped(plain, order)


def shrunk(plain: Sequence[int], order: list[int], attempt: Callable[[list[int]], list[int] | None]) -> list[int]:
    """Put switches back until not even one can be.

    `attempt` takes a wish. It returns an order like it that is at less `distance` and will do, or None.
    """
    while better := next(filter(None, map(attempt, _wishes(plain, order))), None):
        order = better
    return order


def _wishes(plain: Sequence[int], order: list[int]) -> Iterator[list[int]]:
    """Many departures at once, then fewer. Last, any switch: of two that passed each other, either may go back."""
    size = len(moved := departures(plain, order))
    while size:
        yield from (_put_back(plain, order, moved, moved[start : start + size]) for start in range(0, len(moved), size))
        size //= 2
    for switch in order if moved else ():
        if switch in plain and (wish := _put_back(plain, order, [], [switch])) != order:
            yield wish


def _put_back(plain: Sequence[int], order: list[int], moved: list[int], group: list[int]) -> list[int]:
    """Each goes before the first switch that is not moved and comes after it in the plain order."""
    place, still_moved = {switch: at for at, switch in enumerate(plain)}, set(moved).difference(group)
    result = [switch for switch in order if switch not in group]
    for switch in group:
        in_place = (at for at, other in enumerate(result) if other not in still_moved and other in place)
        result.insert(next((at for at in in_place if place[result[at]] > place[switch]), len(result)), switch)
    return result
