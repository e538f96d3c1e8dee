"""Counts and lists the discovery orders of a fabric.

The *cabling* allows every order in which each switch is a neighbour of an earlier one. Only some of those come about
under some *timing* of the replies. For emu's own manager, `listed_orders` works these out from a model of its walk.

There is no model of any other manager, so `explored_orders` *rehearses* it again and again: it runs only the discovery.
Replies are held back, and whenever the manager falls silent a *chooser* releases one (see
`emu.scenario.orders.choosers`). A depth-first search tries every such choice, except where it meets a known state, or
where every order that could follow has been seen. Before each step of that search, other rehearsals are steered towards
each prefix that the cabling allows and that has not been seen, which finds most orders in one rehearsal each.
"""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from emu.base.events import Progress
from emu.fabric.model import Fabric
from emu.launch.launcher import NotStartedError
from emu.scenario import lowlevel
from emu.scenario.config.options import Options
from emu.scenario.emulator import Emulator
from emu.scenario.orders.choosers import Guided, Replaying, Steering
from emu.scenario.orders.races import NOBODY, OutOfWorkError, Race, every_order
from emu.study.order.search import connected

Order: TypeAlias = tuple[int, ...]

_FEWEST_BARREN_RUNS = 500
_ORDERS_PER_BARREN_RUN = 5
_COUNTING_WORK = 600_000
"""Divided by the square of the number of switches, the most sets of one size that a count keeps."""
_MOST_SWITCHES = 1000


class Count(NamedTuple):
    """A number of orders, which may be an estimate."""

    value: int
    exact: bool

    @property
    def log10(self) -> float:
        return math.log10(self.value)

    def __str__(self) -> str:
        return f"{self.value:,}" if self.exact else f"about 10^{round(self.log10)}"


def orders_of_the_cabling(race: Race) -> Count | None:
    """Count the orders that the cabling allows. Returns None for a very large fabric.

    For each set of 1, 2, 3... switches, it counts the orders in which just that set can be found first. A set is a bit
    mask, paired with the mask of its neighbours. If the sets of one size are too many, a sample that is weighted by
    their counts stands for them all, and the result is an estimate.
    """
    if len(race.reachable) > _MOST_SWITCHES:
        return None
    masks = [sum(1 << peer for peer in peers) for peers in race.neighbours]
    most = max(2, _COUNTING_WORK // max(1, len(race.reachable)) ** 2)
    exact = True
    ways = {(1 << first, masks[first]): 1 for first in race.reachable[:1]} or {(0, 0): 1}
    for _ in race.reachable[1:]:
        larger: dict[tuple[int, int], int] = collections.defaultdict(int)
        for (found, border), count in ways.items():
            rest = border
            while rest:
                bit = rest & -rest
                rest ^= bit
                larger[found | bit, (border | masks[bit.bit_length() - 1]) & ~(found | bit)] += count
        exact &= len(larger) <= most
        ways = larger if len(larger) <= most else _sampled(larger, most)
    return Count(sum(ways.values()), exact)


def _sampled(ways: dict[tuple[int, int], int], size: int) -> dict[tuple[int, int], int]:
    """About `size` of the sets, with counts that add up to about the same total.

    The counts are laid end to end, and each set gets `step` for every `step`th unit that falls on it. They are laid in
    the order of the hashes, which mixes them, and which for whole numbers is the same in every process.
    """
    keys = sorted(ways, key=hash)
    step = max(1, sum(ways.values()) // size)
    marks = [(total + step // 2) // step for total in itertools.accumulate(map(ways.__getitem__, keys), initial=0)]
    return {
        key: step * (high - low) for key, (low, high) in zip(keys, itertools.pairwise(marks), strict=True) if high > low
    }


def listed_orders(race: Race, most: int, work: int) -> tuple[list[list[int]], bool]:
    """Up to `most` of the orders that some timing gives, and whether there are no others.

    To rule an order out is costly in a large fabric, and of no use if there are too many anyway. So a first pass takes
    only the orders whose timing is found at once.
    """
    seen: dict[tuple[int, ...], None] = {}
    for at_a_glance in (True, False):
        is_out_of_work = True
        with contextlib.suppress(OutOfWorkError):
            for order in every_order(race, work, at_a_glance=at_a_glance):
                if len(seen) == most and tuple(order) not in seen:
                    return list(map(list, seen)), False
                seen[tuple(order)] = None
            is_out_of_work = False
    # The model stops at switches that no directed route reaches. That does not matter with one SMP at a time.
    is_modelled = race.walk.window == 1 or all(len(order) == len(race.reachable) for order in seen)
    return list(map(list, seen)), is_modelled and not is_out_of_work


class Timing(NamedTuple):
    """An order, and the choices with which a `Replaying` chooser gives it again."""

    order: Order
    choices: tuple[int, ...]

    @classmethod
    def of(cls, chooser: Steering) -> "Timing":
        choices = [turn.choice for turn in chooser.turns]
        while choices and not choices[-1]:
            choices.pop()
        return cls(tuple(chooser.found), tuple(choices) or (0,))


def rehearse(fabric: Fabric, seed: int, options: Options, chooser: Steering) -> None:
    """Run only the discovery. If the manager fails in it, the full run with the same choices will say why."""

    async def scenario(emulator: Emulator) -> None:
        async with emulator.run(fabric, **options) as net:
            await lowlevel.steer_discovery(net, chooser)

    try:
        Emulator(seed, time_limit_s=None, history=False).execute(scenario)
    except NotStartedError:
        raise
    except (Exception, SystemExit):
        return


def explored_orders(
    race: Race, run: Callable[[Steering], None], most: int, progress: Progress
) -> tuple[list[Timing], bool]:
    """Up to `most` orders of any manager, and whether the exploration finished. `run` rehearses with a chooser.

    It has finished when no choice is left to try, or none that could give an order which the cabling allows and which
    has not been seen. It gives up after many *barren* runs: runs that show no new order.
    """
    exploration = _Exploration(race)
    barren_runs_left = max(_FEWEST_BARREN_RUNS, most // _ORDERS_PER_BARREN_RUN)
    timings: dict[Order, Timing] = {}
    for chooser in exploration.choosers():
        progress("listing the orders", len(timings), 0)
        run(chooser)
        timing = Timing.of(chooser)
        barren_runs_left -= timing.order in timings
        if not barren_runs_left or (len(timings) == most and timing.order not in timings):
            return list(timings.values()), False
        timings.setdefault(timing.order, timing)
        exploration.note_order(timing.order)
    return list(timings.values()), True


class _Branch(NamedTuple):
    """A choice still to be tried: follow the choices of an `earlier` run up to `turn`, and there take `choice`."""

    prefix: Order
    """Every order that this branch can give begins with these switches."""
    earlier: Sequence[int]
    turn: int
    choice: int


class _Exploration:
    """What `explored_orders` has seen, and what it has yet to try."""

    def __init__(self, race: Race) -> None:
        self._race = race
        self._aims: collections.deque[tuple[Order, int]] = collections.deque()
        """Each is a prefix that has been seen, and a switch that the cabling lets come next."""
        self._branches: list[_Branch] = []
        self._states: set[int] = set()
        self._prefixes: set[Order] = set()
        self._exhausted: set[Order] = set()
        """The prefixes of which every completion that the cabling allows has been seen."""

    def choosers(self) -> Iterator[Steering]:
        """The chooser for each run. Run it, and call `note_order`, before taking the next."""
        yield from self._branching([])
        while self._branches:
            if self._aims:
                prefix, switch = self._aims.popleft()
                if (aim := (*prefix, switch)) not in self._prefixes:
                    yield Guided(self._race, connected(self._race, aim), may_stray=True)
            elif (branch := self._branches.pop()).prefix not in self._exhausted:
                yield from self._branching([*branch.earlier[: branch.turn], branch.choice])

    def note_order(self, order: Order) -> None:
        is_exhausted = True
        for prefix in (order[:length] for length in range(len(order), 0, -1)):
            within_reach = {peer for switch in prefix for peer in self._race.neighbours[switch]}.difference(prefix)
            if prefix not in self._prefixes:
                self._prefixes.add(prefix)
                self._aims += ((prefix, switch) for switch in sorted(within_reach))
            elif not is_exhausted:
                break
            is_exhausted = is_exhausted and all((*prefix, switch) in self._exhausted for switch in within_reach)
            if is_exhausted:
                self._exhausted.add(prefix)

    def _branching(self, given: Sequence[int]) -> Iterator[Steering]:
        """Yield a chooser with these first choices. After its run, note a branch for each choice that it passed up."""
        chooser = Replaying(self._race, given)
        yield chooser
        order = tuple(chooser.found)
        choices = [turn.choice for turn in chooser.turns]
        for number, turn in enumerate(chooser.turns[len(given) :], len(given)):
            if turn.state in self._states:
                return
            self._states.add(turn.state)
            prefix = order[: turn.switches_found]
            for choice, switch in enumerate(turn.finds[1:], 1):
                self._branches.append(
                    _Branch(prefix if switch == NOBODY else (*prefix, switch), choices, number, choice)
                )
