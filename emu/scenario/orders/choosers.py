"""The ways to choose which reply lands next.

emu's own manager is foreseen by a `Race`, so its timing is planned in advance. Any other is steered as it goes.
"""

import abc
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from emu.scenario.orders.gate import Chooser, Mark
from emu.scenario.orders.races import GET_SWITCH_INFO, NOBODY, PORT_INFO, PROBE, BreadthFirstRace, Race, Reply
from emu.wire import mad


class Planned(Chooser):
    """It follows a timing of the race that the manager runs."""

    def __init__(self, race: Race, replies: Sequence[Reply]) -> None:
        self._race = race
        self._replies = deque(replies)
        self._state = race.start
        self._racing: set[Mark] | None = None

    @property
    def is_done(self) -> bool:
        return not self._replies

    def holds(self, reply: Mark) -> bool:
        if self._racing is None:
            self._racing = set(map(self._mark_of, self._state.awaited + self._state.queued))
        return reply in self._racing

    def choose(self, held: Sequence[Mark]) -> Mark | None:
        if (due := self._mark_of(self._replies[0])) not in held:
            return None
        self._state = self._race.after(self._state, self._replies.popleft())
        self._racing = None
        return due

    def _mark_of(self, reply: Reply) -> Mark:
        switch = self._race.switches[reply.switch]
        if reply.stage == PROBE:
            link = switch.links[reply.port]
            return Mark(link.peer_guid, mad.NODE_INFO, link.peer_port)
        if reply.stage == PORT_INFO:
            port = reply.port if isinstance(self._race, BreadthFirstRace) else switch.port_count
            return Mark(switch.guid, mad.PORT_INFO, port)
        return Mark(switch.guid, mad.SWITCH_INFO, 0)


class Turn(NamedTuple):
    """One choice among held replies."""

    switches_found: int
    state: int
    """Two runs count as one from where it is the same."""
    finds: tuple[int, ...]
    """For each reply, the switch that it would make known, or NOBODY."""
    choice: int


class Steering(Chooser):
    """It holds each NodeInfo, and each reply that leads to an unknown switch. Switches are numbered as in the race."""

    needs_calm = True

    def __init__(self, race: Race) -> None:
        self._race = race
        self.found: dict[int, None] = {}
        self.turns: list[Turn] = []
        self._landed: list[Mark] = []
        """Those that may have led to a request for an unknown switch."""

    @property
    def is_done(self) -> bool:
        return len(self.found) >= len(self._race.reachable)

    def holds(self, reply: Mark) -> bool:
        """A NodeInfo that finds nothing counts too, since the moment at which it frees the window can matter."""
        return reply.attribute == mad.NODE_INFO or self._leads_on(reply)

    def choose(self, held: Sequence[Mark]) -> Mark | None:
        held = sorted(held, key=lambda mark: (not self._is_idle(mark), mark))
        finds = tuple(map(self._finds, held))
        if (choice := self._pick(held, finds)) is None:
            return None
        self.turns.append(Turn(len(self.found), self._state(held), finds, choice))
        if not self._is_idle(held[choice]):
            self._landed.append(held[choice])
        if finds[choice] != NOBODY:
            self.found[finds[choice]] = None
            self._landed = list(filter(self._leads_on, self._landed))
        return held[choice]

    def _state(self, held: Sequence[Mark]) -> int:
        """The order in which replies landed counts only while what they led to may still be queued in the manager."""
        seen = {*self._landed, *held}
        with_ports_read = {mark.sender_guid for mark in seen if mark.attribute == mad.PORT_INFO}

        def has_shown_its_effect(reply: Mark) -> bool:
            if reply.attribute == mad.PORT_INFO:
                link = self._race.fabric.nodes[reply.sender_guid].links[reply.port]
                return Mark(link.peer_guid, mad.NODE_INFO, link.peer_port) in seen
            was_read = reply.attribute == mad.NODE_INFO and Mark(reply.sender_guid, mad.SWITCH_INFO, 0) in seen
            return was_read or reply.sender_guid in with_ports_read

        hidden = tuple(mark for mark in self._landed if not has_shown_its_effect(mark))
        return hash((tuple(self.found), tuple(held), frozenset(self._landed), hidden))

    def _leads_on(self, reply: Mark) -> bool:
        """Whether it tells of a port or a switch behind which an unknown switch lies."""
        if (switch := self._race.numbers.get(reply.sender_guid)) is None:
            return False
        if reply.attribute == mad.PORT_INFO:
            peer = self._race.peers[switch].get(reply.port, NOBODY)
            return peer != NOBODY and peer not in self.found
        is_about_switch = reply.attribute in (mad.NODE_INFO, mad.SWITCH_INFO, mad.NODE_DESCRIPTION)
        return is_about_switch and any(peer not in self.found for peer in self._race.neighbours[switch])

    def _finds(self, reply: Mark) -> int:
        switch = self._race.numbers.get(reply.sender_guid, NOBODY)
        return switch if reply.attribute == mad.NODE_INFO and switch not in self.found else NOBODY

    def _is_idle(self, reply: Mark) -> bool:
        return reply.attribute == mad.NODE_INFO and self._finds(reply) == NOBODY

    @abc.abstractmethod
    def _pick(self, held: Sequence[Mark], finds: Sequence[int]) -> int | None: ...


class Replaying(Steering):
    """It makes the given choices, and after them always takes the first reply."""

    def __init__(self, race: Race, choices: Sequence[int]) -> None:
        super().__init__(race)
        self._choices = choices

    def _pick(self, held: Sequence[Mark], finds: Sequence[int]) -> int | None:
        choice = self._choices[len(self.turns)] if len(self.turns) < len(self._choices) else 0
        return choice if choice < len(held) else None


class Guided(Steering):
    """It aims at an order, and guesses that the manager works through a queue, as most do."""

    def __init__(self, race: Race, order: Sequence[int], *, may_stray: bool = False) -> None:
        """With `may_stray`, it lets a switch come too soon if the manager sends nothing else."""
        super().__init__(race)
        self._wanted = deque(order)
        self._may_stray = may_stray
        self._urgency = BreadthFirstRace(race.fabric, race.manager_at, race.walk).urgency(order)

    @property
    def is_done(self) -> bool:
        return self._next_wanted() is None

    def _pick(self, held: Sequence[Mark], finds: Sequence[int]) -> int | None:
        if self._is_idle(held[0]):
            return 0
        fitting = [at for at, switch in enumerate(finds) if switch in (NOBODY, self._next_wanted())]
        allowed = fitting or range(len(held) * self._may_stray)
        return min(allowed, key=lambda at: self._urgency(self._as_reply(held[at])), default=None)

    def _next_wanted(self) -> int | None:
        while self._wanted and self._wanted[0] in self.found:
            self._wanted.popleft()
        return self._wanted[0] if self._wanted else None

    def _as_reply(self, mark: Mark) -> Reply:
        switch = self._race.numbers[mark.sender_guid]
        if mark.attribute == mad.PORT_INFO:
            return Reply(PORT_INFO, self._race.peers[switch][mark.port], 0, switch, mark.port)
        return Reply(PROBE if mark.attribute == mad.NODE_INFO else GET_SWITCH_INFO, switch, 0, switch, 0)
