"""Searching the states of a race: for a timing that gives a certain order, and for all the orders that there are.

A timing is a sequence of replies, in the order in which they land. Far more timings exist than orders, so both searches
go by the order, one switch at a time, and keep a `_Level` for each prefix of it. A level holds the states in which just
the switches of that prefix have been found. Replies that find nothing lead to other states of the same level, and
states with the same signature are followed only once. A reply that finds a switch is an exit to the next level.

Levels are explored depth first, the most urgent reply first, and only as far as the question needs. When the last level
runs out of states, the one before it is explored further, until it gives another exit. So showing that a switch can
come next takes one way through the levels, and only ruling it out takes them all. A budget of work bounds the effort.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from emu.scenario.orders.races import NOBODY, Race, Reply, State, Urgency

_WORK_PER_STATE = 20
"""Work is counted in replies that are copied from one state to the next. This is the rest of a step, in that unit."""
_MAX_STATES = 400_000
"""So many states take some 300 MB."""
_STEPS_IN_A_GLANCE = 24


class OutOfWorkError(Exception):
    """The search has not found a timing, and has not ruled one out."""


class _Step(NamedTuple):
    """A state, with the way by which it was reached."""

    state: State
    reply: Reply | None = None
    before: "_Step | None" = None


def timing_of(race: Race, order: Sequence[int], work: int) -> list[Reply] | None:
    """The replies in the order in which they must land, or None if no timing will do. Raises OutOfWorkError.

    `order` begins with the first switch of the race, and may stop early.
    """
    for second_guess, share in ((False, work // 8), (True, work // 4)):  # a bad guess gets lost; a good one is quick
        with contextlib.suppress(OutOfWorkError):
            return _timing_by(race.urgency(order, second_guess), race, order, share)
    return _timing_by(race.urgency(order), race, order, work)


def _timing_by(urgency: Urgency, race: Race, order: Sequence[int], work: int) -> list[Reply] | None:
    search = _Search(race, urgency, work, race.dead_end_test(order))
    entries = deque([_Step(race.start)])
    for switch in order[1:]:
        search.add_level(entries, [switch])
        entries = search.exits_to(switch)
        if not entries:
            return None
    replies = []
    step = entries[0]
    while step.reply is not None and step.before is not None:
        replies.append(step.reply)
        step = step.before
    return replies[::-1]


def nearest_order(race: Race, wish: Sequence[int]) -> list[int]:
    """An order that some timing gives. It leaves `wish` only where the window is full of probes of other switches."""
    urgency = race.urgency(wish)
    state = race.start
    order = race.reachable[:1]
    for wanted in wish:
        while state.awaited and not state.found >> wanted & 1:
            harmless = [reply for reply in state.awaited if race.finds(state, reply) in (NOBODY, wanted)]
            reply = min(harmless or state.awaited, key=urgency)
            if (switch := race.finds(state, reply)) != NOBODY:
                order.append(switch)
            state = race.after(state, reply)
    return order


def every_order(race: Race, work: int, *, at_a_glance: bool = False) -> Iterator[list[int]]:
    """Each order that some timing gives, once, and always in the same sequence. Raises OutOfWorkError.

    With `at_a_glance` it gives only some, and spends nothing on ruling others out.
    An order lacks the switches that its walk can reach only by too long a directed route.
    """
    search = _Search(race, lambda reply: (-reply.stage, 0), work)
    nearness = {switch: at for at, switch in enumerate(race.reachable)}
    order = race.reachable[:1]

    def add_level(entries: deque[_Step]) -> list[int]:
        unknown = {peer for switch in order for peer in race.neighbours[switch]}.difference(order)
        candidates = sorted(unknown, key=nearness.__getitem__, reverse=True)
        search.add_level(entries, candidates)
        return search.glance() if at_a_glance else candidates

    untried = [add_level(deque([_Step(race.start)]))]  # for each level, the switches that may yet come next
    was_extended = False
    while True:
        if not untried[-1]:
            if not was_extended:
                yield list(order)
            untried.pop()
            search.drop_level()
            if not untried:
                return
            order.pop()
            was_extended = True
        elif entries := search.exits_to(switch := untried[-1].pop()):
            order.append(switch)
            untried.append(add_level(entries))
            was_extended = False


class _Level:
    def __init__(self, entries: deque[_Step], candidates: Sequence[int]) -> None:
        self.entries = entries
        """The exits of the level before that have yet to be followed. That level adds to them as it is explored."""
        self.exits: dict[int, deque[_Step]] = {switch: deque() for switch in candidates}
        """By the switch that is found next."""
        self.seen: set[Hashable] = set()
        self.stack: list[tuple[_Step, list[Reply]]] = []
        """The states that are being explored, each with its untried replies, the most urgent last."""


class _Search:
    def __init__(
        self, race: Race, urgency: Urgency, work: int, is_dead_end: Callable[[State, Reply], bool] | None = None
    ) -> None:
        self._race = race
        self._urgency = urgency
        self._work_left = work
        self._is_dead_end = is_dead_end
        self._levels: list[_Level] = []
        self._state_count = 0

    def add_level(self, entries: deque[_Step], candidates: Sequence[int]) -> None:
        self._levels.append(_Level(entries, candidates))

    def drop_level(self) -> None:
        self._state_count -= len(self._levels.pop().seen)

    def exits_to(self, switch: int) -> deque[_Step]:
        """Explore until the last level has an exit that finds this switch. The result is empty if there is none."""
        exits = self._levels[-1].exits[switch]
        while not exits and any(map(self._advance, reversed(self._levels))):
            pass
        return exits

    def glance(self) -> list[int]:
        """Some switches that can come next: those that a few steps show, and at least one if the walk goes on."""
        level = self._levels[-1]
        steps = 0
        while level.exits and (steps < _STEPS_IN_A_GLANCE or not any(level.exits.values())) and self._advance(level):
            steps += 1
            if level.stack and not level.stack[-1][0].state.awaited:  # the walk has ended
                break
        return [switch for switch, exits in level.exits.items() if exits]

    def _advance(self, level: _Level) -> bool:
        """Take one more step in a level. Returns False if the level needs more entries first."""
        if not level.stack:
            if not level.entries:
                self._work_left -= 1
                return False
            self._enter(level, level.entries.popleft())
            return True
        step, untried = level.stack[-1]
        if not untried:
            level.stack.pop()
        elif (switch := self._race.finds(step.state, reply := untried.pop())) == NOBODY:
            self._enter(level, self._land(step, reply))
        elif switch in level.exits:
            level.exits[switch].append(self._land(step, reply))
        return True

    def _land(self, step: _Step, reply: Reply) -> _Step:
        self._work_left -= _WORK_PER_STATE + len(step.state.awaited) + len(step.state.queued)
        if self._work_left < 0 or self._state_count > _MAX_STATES:
            raise OutOfWorkError
        return _Step(self._race.after(step.state, reply), reply, step)

    def _enter(self, level: _Level, step: _Step) -> None:
        if (signature := self._race.signature(step.state)) not in level.seen:
            level.seen.add(signature)
            self._state_count += 1
            if not (step.reply and self._is_dead_end and self._is_dead_end(step.state, step.reply)):
                level.stack.append((step, sorted(step.state.awaited, key=self._urgency)[::-1]))
