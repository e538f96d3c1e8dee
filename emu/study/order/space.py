"""How many discovery orders there are."""

import collections
import contextlib
import itertools
import math
from typing import NamedTuple

from emu.scenario.orders.races import Race
from emu.scenario.orders.timings import OutOfWorkError, every_order

_COUNTING_WORK = 600_000
_MOST_SWITCHES = 1000


class Count(NamedTuple):
    value: int
    exact: bool

    @property
    def log10(self) -> float:
        return math.log10(self.value)

    def __str__(self) -> str:
        return f"{self.value:,}" if self.exact else f"about 10^{round(self.log10)}"


def orders_of_the_cabling(race: Race) -> Count | None:
    """Those in which each switch is a neighbour of an earlier one. None for a very large fabric.

    It counts the ways to each set of switches, one size after another. Where the sets are too many, a sample in
    proportion to their counts stands for them all.
    """
    if len(race.reachable) > _MOST_SWITCHES:
        return None
    masks = [sum(1 << peer for peer in peers) for peers in race.neighbours]
    most, exact = max(2, _COUNTING_WORK // max(1, len(race.reachable)) ** 2), True
    ways = {(1 << first, masks[first]): 1 for first in race.reachable[:1]} or {(0, 0): 1}
    for _ in race.reachable[1:]:
        grown: dict[tuple[int, int], int] = collections.defaultdict(int)
        for (found, border), count in ways.items():
            rest = border
            while rest:
                rest ^= (bit := rest & -rest)
                grown[found | bit, (border | masks[bit.bit_length() - 1]) & ~(found | bit)] += count
        exact &= len(grown) <= most
        ways = grown if len(grown) <= most else _sampled(grown, most)
    return Count(sum(ways.values()), exact)


def _sampled(ways: dict[tuple[int, int], int], size: int) -> dict[tuple[int, int], int]:
    """Evenly spaced through a fixed shuffle. Python's hash of whole numbers is the same in every process."""
    keys, step = sorted(ways, key=hash), max(1, sum(ways.values()) // size)
    marks = [(total + step // 2) // step for total in itertools.accumulate(map(ways.__getitem__, keys), initial=0)]
    return {
        key: step * (high - low) for key, (low, high) in zip(keys, itertools.pairwise(marks), strict=True) if high > low
    }


def listed_orders(race: Race, most: int, work: int) -> tuple[list[list[int]], bool]:
    """Up to `most` of the orders that some timing gives, and whether there are no others.

    Ruling an order out is dear in a large fabric, and of no use if there are too many anyway. So a glance comes first.
    """
    seen: dict[tuple[int, ...], None] = {}
    for at_a_glance in (True, False):
        spent = True
        with contextlib.suppress(OutOfWorkError):
            for order in every_order(race, work, at_a_glance=at_a_glance):
                if len(seen) == most and tuple(order) not in seen:
                    return list(map(list, seen)), False
                seen[tuple(order)] = None
            spent = False
    # Past a directed route's length the race says nothing, but a window of one leaves nothing to race.
    raced = race.walk.window == 1 or all(len(order) == len(race.reachable) for order in seen)
    return list(map(list, seen)), raced and not spent
