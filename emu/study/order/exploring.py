"""The orders of a manager that emu cannot foresee, found by running its discovery with other choices of replies."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from emu.base.events import Progress
from emu.fabric.model import Fabric
from emu.launch.launcher import NotStartedError
from emu.scenario import lowlevel
from emu.scenario.emulator import Emulator
from emu.scenario.options import Options
from emu.scenario.orders.choosers import Guided, Replaying, Steering
from emu.scenario.orders.races import NOBODY, Race
from emu.study.order.search import connected

Order: TypeAlias = tuple[int, ...]

_FEWEST_BARREN_RUNS = 500
_ORDERS_PER_BARREN_RUN = 5


class Timing(NamedTuple):
    order: Order
    choices: tuple[int, ...]
    """With these, a `Replaying` chooser gives the order again."""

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
    """Up to `most` orders, and whether the exploration finished. `run` rehearses with a chooser.

    It has finished when no choice is left to try, or none that could give an order which the cabling allows and which
    has not been seen. It gives up after many runs that show no new order.
    """
    space = _Space(race)
    barren_runs_left = max(_FEWEST_BARREN_RUNS, most // _ORDERS_PER_BARREN_RUN)
    timings: dict[Order, Timing] = {}
    for chooser in space.choosers():
        progress("listing the orders", len(timings), 0)
        run(chooser)
        timing = Timing.of(chooser)
        barren_runs_left -= timing.order in timings
        if not barren_runs_left or (len(timings) == most and timing.order not in timings):
            return list(timings.values()), False
        timings.setdefault(timing.order, timing)
        space.note_order(timing.order)
    return list(timings.values()), True


class _Branch(NamedTuple):
    start: Order
    """Every order that it can give begins so."""
    earlier: Sequence[int]
    """The choices of the run that it leaves."""
    turn: int
    choice: int


class _Space:
    """Aiming at an unseen start finds most orders in one run each. Only trying every choice rules the others out."""

    def __init__(self, race: Race) -> None:
        self._race = race
        self._aims: collections.deque[tuple[Order, int]] = collections.deque()
        """Each is a start that has been seen, and a switch that the cabling lets come next."""
        self._branches: list[_Branch] = []
        self._states: set[int] = set()
        self._starts: set[Order] = set()
        self._exhausted: set[Order] = set()
        """The starts of which every completion that the cabling allows has been seen."""

    def choosers(self) -> Iterator[Steering]:
        """Run each, and note its order, before taking the next."""
        yield from self._branching([])
        while self._branches:
            if self._aims:
                start, switch = self._aims.popleft()
                if (aim := (*start, switch)) not in self._starts:
                    yield Guided(self._race, connected(self._race, aim), may_stray=True)
            elif (branch := self._branches.pop()).start not in self._exhausted:
                yield from self._branching([*branch.earlier[: branch.turn], branch.choice])

    def note_order(self, order: Order) -> None:
        is_exhausted = True
        for start in (order[:length] for length in range(len(order), 0, -1)):
            within_reach = {peer for switch in start for peer in self._race.neighbours[switch]}.difference(start)
            if start not in self._starts:
                self._starts.add(start)
                self._aims += ((start, switch) for switch in sorted(within_reach))
            elif not is_exhausted:
                break
            is_exhausted = is_exhausted and all((*start, switch) in self._exhausted for switch in within_reach)
            if is_exhausted:
                self._exhausted.add(start)

    def _branching(self, given: Sequence[int]) -> Iterator[Steering]:
        yield (chooser := Replaying(self._race, given))
        order = tuple(chooser.found)
        choices = [turn.choice for turn in chooser.turns]
        for number, turn in enumerate(chooser.turns[len(given) :], len(given)):
            if turn.state in self._states:
                return
            self._states.add(turn.state)
            start = order[: turn.switches_found]
            for choice, switch in enumerate(turn.finds[1:], 1):
                self._branches.append(_Branch(start if switch == NOBODY else (*start, switch), choices, number, choice))
