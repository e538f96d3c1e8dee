"""The ways to choose which held reply lands next. `forcing.py` uses them, and `races.py` defines the terms."""

import abc
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from emu.scenario.orders.races import GET_SWITCH_INFO, NOBODY, PORT_INFO, PROBE, BreadthFirstRace, Race, Reply
from emu.wire import mad


class ReplyId(NamedTuple):
    """What tells one reply of a discovery from the others on the wire."""

    sender_guid: int
    attribute: int
    port: int
    """The port that a PortInfo describes, or through which a NodeInfo was asked for."""


class Chooser(abc.ABC):
    waits_for_silence = False
    """Whether to choose only once the manager has fallen silent, so that every reply that could land next is held."""

    @property
    @abc.abstractmethod
    def is_done(self) -> bool: ...

    @abc.abstractmethod
    def holds(self, reply: ReplyId) -> bool:
        """Whether this reply must wait to be chosen."""

    @abc.abstractmethod
    def choose(self, held: Sequence[ReplyId]) -> ReplyId | None:
        """The reply that lands now, or None to wait for more."""


class Planned(Chooser):
    """Plays back a timing of emu's own manager. It steps the model alongside, to know which replies are in the race."""

    def __init__(self, race: Race, timing: Sequence[Reply]) -> None:
        self._race = race
        self._timing = deque(timing)
        self._state = race.start
        self._racing: set[ReplyId] | None = None

    @property
    def is_done(self) -> bool:
        return not self._timing

    def holds(self, reply: ReplyId) -> bool:
        if self._racing is None:
            self._racing = set(map(self._on_the_wire, self._state.awaited + self._state.queued))
        return reply in self._racing

    def choose(self, held: Sequence[ReplyId]) -> ReplyId | None:
        if (due := self._on_the_wire(self._timing[0])) not in held:
            return None
        self._state = self._race.after(self._state, self._timing.popleft())
        self._racing = None
        return due

    def _on_the_wire(self, reply: Reply) -> ReplyId:
        switch = self._race.switches[reply.switch]
        if reply.stage == PROBE:
            link = switch.links[reply.port]
            return ReplyId(link.peer_guid, mad.NODE_INFO, link.peer_port)
        if reply.stage == PORT_INFO:
            port = reply.port if isinstance(self._race, BreadthFirstRace) else switch.port_count
            return ReplyId(switch.guid, mad.PORT_INFO, port)
        return ReplyId(switch.guid, mad.SWITCH_INFO, 0)


class Turn(NamedTuple):
    """The record of one choice among held replies."""

    switches_found: int
    state: int
    """A hash of what the manager has been told. Two runs with the same hash are assumed to continue alike."""
    finds: tuple[int, ...]
    """For each held reply, the switch that it would make known, or NOBODY."""
    choice: int
    """The index of the held reply that was released."""


class Steering(Chooser):
    """Chooses for a manager of which there is no model, and records each choice.

    It holds every reply that leads towards an unknown switch. It also holds every NodeInfo, even that of a known node,
    since it can matter when such a reply frees its place in the window. Switches are numbered as in the `Race`.
    """

    waits_for_silence = True

    def __init__(self, race: Race) -> None:
        self._race = race
        self.found: dict[int, None] = {}
        """The switches that the manager has heard of, in order."""
        self.turns: list[Turn] = []
        self._landed: list[ReplyId] = []
        """The released replies that may have made the manager ask after a switch which is still unknown."""

    @property
    def is_done(self) -> bool:
        return len(self.found) >= len(self._race.reachable)

    def holds(self, reply: ReplyId) -> bool:
        return reply.attribute == mad.NODE_INFO or self._leads_to_unknown(reply)

    def choose(self, held: Sequence[ReplyId]) -> ReplyId | None:
        held = sorted(held, key=lambda reply: (not self._is_fruitless_probe(reply), reply))
        finds = tuple(map(self._finds, held))
        if (choice := self._pick(held, finds)) is None:
            return None
        self.turns.append(Turn(len(self.found), self._state(held), finds, choice))
        if not self._is_fruitless_probe(held[choice]):
            self._landed.append(held[choice])
        if finds[choice] != NOBODY:
            self.found[finds[choice]] = None
            self._landed = list(filter(self._leads_to_unknown, self._landed))
        return held[choice]

    @abc.abstractmethod
    def _pick(self, held: Sequence[ReplyId], finds: Sequence[int]) -> int | None:
        """The index of the reply that is to land, or None if none will do."""

    def _state(self, held: Sequence[ReplyId]) -> int:
        """The hash for `Turn.state`.

        The order in which two replies landed counts only until the requests that follow from them have been seen, since
        until then those requests may be waiting, in that order, in the manager's queue.
        """
        seen = {*self._landed, *held}
        with_ports_read = {reply.sender_guid for reply in seen if reply.attribute == mad.PORT_INFO}

        def was_followed_up(reply: ReplyId) -> bool:
            if reply.attribute == mad.PORT_INFO:
                link = self._race.fabric.nodes[reply.sender_guid].links[reply.port]
                return ReplyId(link.peer_guid, mad.NODE_INFO, link.peer_port) in seen
            was_read = reply.attribute == mad.NODE_INFO and ReplyId(reply.sender_guid, mad.SWITCH_INFO, 0) in seen
            return was_read or reply.sender_guid in with_ports_read

        queued = tuple(reply for reply in self._landed if not was_followed_up(reply))
        return hash((tuple(self.found), tuple(held), frozenset(self._landed), queued))

    def _leads_to_unknown(self, reply: ReplyId) -> bool:
        """Whether the reply tells of a port or a switch behind which an unknown switch lies."""
        if (switch := self._race.numbers.get(reply.sender_guid)) is None:
            return False
        if reply.attribute == mad.PORT_INFO:
            peer = self._race.peers[switch].get(reply.port, NOBODY)
            return peer != NOBODY and peer not in self.found
        is_about_switch = reply.attribute in (mad.NODE_INFO, mad.SWITCH_INFO, mad.NODE_DESCRIPTION)
        return is_about_switch and any(peer not in self.found for peer in self._race.neighbours[switch])

    def _finds(self, reply: ReplyId) -> int:
        switch = self._race.numbers.get(reply.sender_guid, NOBODY)
        return switch if reply.attribute == mad.NODE_INFO and switch not in self.found else NOBODY

    def _is_fruitless_probe(self, reply: ReplyId) -> bool:
        """Whether it is the NodeInfo of a host or of a known switch."""
        return reply.attribute == mad.NODE_INFO and self._finds(reply) == NOBODY


class Replaying(Steering):
    """Makes the given choices, and after them always takes the first reply."""

    def __init__(self, race: Race, choices: Sequence[int]) -> None:
        super().__init__(race)
        self._choices = choices

    def _pick(self, held: Sequence[ReplyId], finds: Sequence[int]) -> int | None:
        choice = self._choices[len(self.turns)] if len(self.turns) < len(self._choices) else 0
        return choice if choice < len(held) else None


class Guided(Steering):
    """Aims at an order, on the guess that the manager sends its requests first in, first out, as most do.

    With `may_stray`, it lets a switch be found too soon if no other reply is held.
    """

    def __init__(self, race: Race, order: Sequence[int], *, may_stray: bool = False) -> None:
        super().__init__(race)
        self._wanted = deque(order)
        self._may_stray = may_stray
        self._urgency = BreadthFirstRace(race.fabric, race.manager_at, race.walk).urgency(order)

    @property
    def is_done(self) -> bool:
        return self._next_wanted() is None

    def _pick(self, held: Sequence[ReplyId], finds: Sequence[int]) -> int | None:
        if self._is_fruitless_probe(held[0]):
            return 0
        allowed = [at for at, switch in enumerate(finds) if switch in (NOBODY, self._next_wanted())]
        if not allowed and self._may_stray:
            allowed = list(range(len(held)))
        return min(allowed, key=lambda at: self._urgency(self._in_the_model(held[at])), default=None)

    def _next_wanted(self) -> int | None:
        while self._wanted and self._wanted[0] in self.found:
            self._wanted.popleft()
        return self._wanted[0] if self._wanted else None

    def _in_the_model(self, reply: ReplyId) -> Reply:
        switch = self._race.numbers[reply.sender_guid]
        if reply.attribute == mad.PORT_INFO:
            return Reply(PORT_INFO, self._race.peers[switch][reply.port], 0, switch, reply.port)
        return Reply(PROBE if reply.attribute == mad.NODE_INFO else GET_SWITCH_INFO, switch, 0, switch, 0)
