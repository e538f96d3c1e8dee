"""Searches through the timings of a race: for one that gives a certain order, and for all the orders that there are.

Both keep a `_Stage` for each start of an order. A stage holds the states in which just those switches have been found,
in just that order, so interleavings that come to the same thing are followed once. Stages are filled only as far as a
question needs: "yes" takes one way through, and only "no" takes them all.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from emu.scenario.orders.races import NOBODY, Race, Reply, State, Urgency

_WORK_PER_STATE = 20
"""Work is counted in replies that are copied from one state to the next. This is the rest of a step, in that unit."""
_MOST_STATES = 400_000
"""At once. They take some 300 MB."""
_STEPS_IN_A_GLANCE = 24


class _Step(NamedTuple):
    state: State
    reply: Reply | None = None
    before: "_Step | None" = None


class OutOfWorkError(Exception):
    """The search has not found a timing, and has not ruled one out."""


class _Stage:
    def __init__(self, entries: list[_Step], sought: Sequence[int]) -> None:
        self.entries, self.entries_taken = entries, 0
        """The stage before adds to them as it is filled."""
        self.exits: dict[int, list[_Step]] = {switch: [] for switch in sought}
        """By the switch that is found next."""
        self.seen: set[Hashable] = set()
        self.open: list[tuple[_Step, list[Reply]]] = []
        """States, each with the replies that have yet to be tried in it."""


class _Search:
    def __init__(self, race: Race, urgency: Urgency, work: int) -> None:
        self._race, self._urgency, self.work = race, urgency, work
        self.is_dead_end: Callable[[State, Reply], bool] = lambda state, reply: False
        self.stages: list[_Stage] = []
        self._states = 0

    def can_find(self, switch: int) -> bool:
        """Whether it can be the next after the last stage."""
        exits = self.stages[-1].exits[switch]
        while not exits:
            if not any(map(self._advance, reversed(self.stages))):
                return False
        return True

    def glance(self) -> list[int]:
        """Some switches that can be the next: those that a few steps show, and one at least if the walk goes on."""
        stage, steps = self.stages[-1], 0
        while stage.exits and (steps < _STEPS_IN_A_GLANCE or not any(stage.exits.values())) and self._advance(stage):
            steps += 1
            if stage.open and not stage.open[-1][0].state.awaited:  # the walk has ended
                break
        return [switch for switch, exits in stage.exits.items() if exits]

    def drop_last_stage(self) -> None:
        self._states -= len(self.stages.pop().seen)

    def _advance(self, stage: _Stage) -> bool:
        """Try one more reply. False if the stage needs more entries first."""
        race = self._race
        if not stage.open:
            if stage.entries_taken == len(stage.entries):
                self.work -= 1
                return False
            stage.entries_taken += 1
            self._enter(stage, stage.entries[stage.entries_taken - 1])
            return True
        step, untried = stage.open[-1]
        if not untried:
            stage.open.pop()
        elif (new := race.finds(step.state, reply := untried.pop())) == NOBODY:
            self._enter(stage, _Step(self._after(step.state, reply), reply, step))
        elif new in stage.exits:
            stage.exits[new].append(_Step(self._after(step.state, reply), reply, step))
        return True

    def _after(self, state: State, reply: Reply) -> State:
        self.work -= _WORK_PER_STATE + len(state.awaited) + len(state.queued)
        if self.work < 0 or self._states > _MOST_STATES:
            raise OutOfWorkError
        return self._race.after(state, reply)

    def _enter(self, stage: _Stage, step: _Step) -> None:
        if (essence := self._race.essence(step.state)) not in stage.seen:
            stage.seen.add(essence)
            self._states += 1
            if step.reply is None or not self.is_dead_end(step.state, step.reply):
                stage.open.append((step, sorted(step.state.awaited, key=self._urgency)[::-1]))


def timing_of(race: Race, order: Sequence[int], work: int) -> list[Reply] | None:
    """The replies in the order in which they must land, or None if no timing will do. Raises OutOfWorkError.

    `order` begins with the first switch of the race, and may stop early.
    """
    for second_guess, share in ((False, work // 8), (True, work // 4)):  # a bad guess gets lost; a good one is quick
        with contextlib.suppress(OutOfWorkError):
            return _timing_by(race.urgency(order, second_guess), race, order, share)
    return _timing_by(race.urgency(order), race, order, work)


def _timing_by(urgency: Urgency, race: Race, order: Sequence[int], work: int) -> list[Reply] | None:
    search, entries = _Search(race, urgency, work), [_Step(race.start)]
    search.is_dead_end = race.dead_end_test(order)
    for switch in order[1:]:
        search.stages.append(_Stage(entries, [switch]))
        if not search.can_find(switch):
            return None
        entries = search.stages[-1].exits[switch]
    replies, step = [], entries[0]
    while step.reply is not None and step.before is not None:
        replies.append(step.reply)
        step = step.before
    return replies[::-1]


def nearest_order(race: Race, wish: Sequence[int]) -> list[int]:
    """An order that some timing gives. It leaves `wish` only where the window is full of replies that come too soon."""
    urgency, state, order = race.urgency(wish), race.start, race.reachable[:1]
    for wanted in wish:
        while state.awaited and not state.found >> wanted & 1:
            harmless = [reply for reply in state.awaited if race.finds(state, reply) in (NOBODY, wanted)]
            reply = min(harmless or state.awaited, key=urgency)
            order += {race.finds(state, reply)} - {NOBODY}
            state = race.after(state, reply)
    return order


def every_order(race: Race, work: int, *, at_a_glance: bool = False) -> Iterator[list[int]]:
    """Each order that some timing gives, once, and always in the same sequence. Raises OutOfWorkError.

    With `at_a_glance` it gives only some, and spends nothing on ruling others out.
    An order lacks the switches that its walk can reach only by too long a directed route.
    """
    search, order = _Search(race, lambda reply: (-reply.stage, 0), work), race.reachable[:1]
    nearness = {switch: at for at, switch in enumerate(race.reachable)}
    untried: list[list[int]] = []
    entries, is_dead_end = [_Step(race.start)], True
    while True:
        if entries:
            candidates = {peer for switch in order for peer in race.neighbours[switch]}.difference(order)
            untried.append(sorted(candidates, key=nearness.__getitem__, reverse=True))
            search.stages.append(_Stage(entries, untried[-1]))
            untried[-1] = search.glance() if at_a_glance else untried[-1]
            entries, is_dead_end = [], True
        if not untried[-1]:
            if is_dead_end:
                yield list(order)
            untried.pop()
            search.drop_last_stage()
            if not untried:
                return
            order.pop()
            is_dead_end = False
        elif search.can_find(switch := untried[-1].pop()):
            order.append(switch)
            entries = search.stages[-1].exits[switch]
