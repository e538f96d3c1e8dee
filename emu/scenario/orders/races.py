"""A model of the discovery of emu's manager as a race between replies, and two searches of that model.

The model leaves out whatever cannot change the order in which the switches are found. The manager has a *window* of
requests whose replies it awaits, and a queue of requests that wait for a place in the window. Any reply may be late by
any time short of the timeout, so any awaited reply may *land* (reach the manager) next. When a reply lands, the manager
queues the requests that follow from it, and fills the window again. `Race.after` is that step, from one `State` to the
next. A *probe* is the NodeInfo request through a port; a switch is found when the first probe to reach it is answered.
Switches are numbered by their index in `Fabric.switches`, and a set of switches is a bit mask.

A *timing* is a sequence of replies, in the order in which they land. `timing_of` searches for a timing that gives a
certain order of switches, and `every_order` for all the orders that some timing gives. Far more timings exist than
orders, so both searches extend the order one switch at a time, and keep a `_Level` for each prefix of the order. A
level holds the states in which just the switches of that prefix have been found. Replies that find no switch lead to
other states of the same level, and states with the same signature are followed only once. A reply that finds a switch
is an *exit* from the level, and an *entry* to the next level.

Levels are explored depth first, the most urgent reply first, and only as far as the question needs. When the last level
runs out of states, the level before it is explored further, until that gives another exit. So one path through the
levels shows that a switch can come next, and only ruling a switch out takes every path.

A budget of *work* bounds each search. One unit of work is the cost of copying one reply from a state to the next.
"""

import abc
import bisect
import contextlib
import functools
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import End, Fabric
from emu.manager.discovery.walks import Walk

GET_SWITCH_INFO, SET_SWITCH_INFO, PORT_INFO, PROBE = _STAGES = range(4)
"""The round trips from finding a switch to finding its neighbour, in their order."""
NOBODY = -1
"""In place of a switch's number: no switch, as behind the port of a host."""

_WORK_PER_STATE = 20
"""The work of making a state, beyond that of copying its replies."""
_MAX_STATES = 400_000
"""A search gives up when it holds this many states, which take some 300 MB."""
_STEPS_IN_A_GLANCE = 24
"""How far each level is explored under `at_a_glance`, provided that it has shown an exit by then."""


class OutOfWorkError(Exception):
    """The search has not found a timing, and has not ruled one out."""


class Reply(NamedTuple):
    stage: int
    leads_to: int
    """The switch behind `port`, or NOBODY for a host. In a reply about a whole switch, it is that switch."""
    hops: int
    """The length of the directed route to `switch`. It stays 0 in a fabric where no route can be too long."""
    switch: int
    port: int


class State(NamedTuple):
    found: int
    """The switches that have been found, as a bit mask."""
    awaited: tuple[Reply, ...]
    queued: tuple[Reply, ...]
    """The replies whose requests have yet to be sent, the next one first."""


Urgency: TypeAlias = Callable[[Reply], tuple[int, int]]
"""A sort key under which the reply that should land first is the lowest."""


class Race(abc.ABC):
    """The model for one fabric, one place of the manager, and one walk. `race_of` picks the subclass for the walk."""

    def __init__(self, fabric: Fabric, manager_at: End, walk: Walk) -> None:
        self.fabric = fabric
        self.manager_at = manager_at
        self.walk = walk
        self.switches = fabric.switches
        self.numbers = {switch.guid: at for at, switch in enumerate(self.switches)}
        self.peers = [
            {port: self.numbers.get(link.peer_guid, NOBODY) for port, link in sorted(switch.links.items())}
            for switch in self.switches
        ]
        """For each switch, the switch behind each cabled port."""
        self.neighbours = [sorted(set(peers.values()) - {NOBODY, at}) for at, peers in enumerate(self.peers)]
        self.reachable = [self.numbers[guid] for guid in fabric.hops_from(manager_at) if guid in self.numbers]
        """The switches of the manager's subnet, nearest first. The first of them is always found first."""
        self._hops_per_cable = int(len(self.reachable) >= MAX_DIRECTED_HOPS)
        """What a cable adds to `Reply.hops`. Where hops cannot matter, not counting them makes more states equal."""
        self.start = State(0, (), ())
        if self.reachable:
            link = fabric.nodes[manager_at.guid].links.get(manager_at.port)
            hops, entry_port = (self._hops_per_cable, link.peer_port) if link else (0, 0)
            self.start = self._state_on_finding_first(self.reachable[0], hops, entry_port)

    def finds(self, state: State, reply: Reply) -> int:
        """The switch that is discovered if this reply lands now, or NOBODY."""
        is_new = reply.stage == PROBE and reply.leads_to != NOBODY and not state.found >> reply.leads_to & 1
        return reply.leads_to if is_new else NOBODY

    @abc.abstractmethod
    def after(self, state: State, reply: Reply) -> State:
        """The state in which this reply has landed, and the window has been filled again."""

    @abc.abstractmethod
    def signature(self, state: State) -> Hashable:
        """Two states with the same switches found and the same signature allow the same orders from there on."""

    @abc.abstractmethod
    def urgency(self, order: Sequence[int], second_guess: bool = False) -> Urgency:
        """A guess at which replies should land first to give this order. It only guides a search.

        `second_guess` asks for a different guess, to try when the first has led the search astray.
        """

    def dead_end_test(self, order: Sequence[int]) -> Callable[[State, Reply], bool]:
        """A test of a state, and of the reply that led to it, that is true only if this order can no longer be had."""
        return lambda state, reply: False

    @abc.abstractmethod
    def _state_on_finding_first(self, switch: int, hops: int, entry_port: int) -> State: ...

    def _places(self, order: Sequence[int]) -> list[int]:
        """Each switch's index in the order, or `len(order)` if it has none. An extra last item serves NOBODY, or -1."""
        places = [len(order)] * (len(self.switches) + 1)
        for place, switch in enumerate(order):
            places[switch] = place
        return places

    def _fill_window(self, found: int, replies: tuple[Reply, ...]) -> State:
        return State(found, replies[: self.walk.window], replies[self.walk.window :])


class BreadthFirstRace(Race):
    """The breadth-first walk: requests leave in the order in which they were made, and a switch takes four round trips.

    A request that can lead to no new switch is left out, as if it were answered at once. That loses no order, since the
    request that takes its place in the window can be kept waiting just as long.
    """

    def after(self, state: State, reply: Reply) -> State:
        stage, leads_to, hops, switch, port = reply
        found = state.found
        at = state.awaited.index(reply)
        rest = state.awaited[:at] + state.awaited[at + 1 :] + state.queued
        if stage == PROBE:
            found |= 1 << leads_to
            if hops + self._hops_per_cable < MAX_DIRECTED_HOPS:
                rest += (Reply(GET_SWITCH_INFO, leads_to, hops + self._hops_per_cable, leads_to, 0),)
            return self._fill_window(found, tuple(each for each in rest if self._leads_to_unknown(each, found)))
        if stage == SET_SWITCH_INFO:
            ports = ((port, peer) for port, peer in self.peers[switch].items() if peer != NOBODY)
            rest += tuple(Reply(PORT_INFO, peer, hops, switch, port) for port, peer in ports if not found >> peer & 1)
            return self._fill_window(found, rest)
        return self._fill_window(found, (*rest, Reply(stage + 1, leads_to, hops, switch, port)))

    def signature(self, state: State) -> Hashable:
        """It does not matter through which port a switch will be found, nor in which order the window was filled."""
        return (*sorted([reply[:3] for reply in state.awaited]), *[reply[:3] for reply in state.queued])

    def urgency(self, order: Sequence[int], second_guess: bool = False) -> Urgency:
        """Rank a reply by the round in which it is due, then by its stage, and then by the order.

        A *round* is the four stages that take the walk one hop further. The unknown neighbours of a switch, its
        *children*, are found together and roughly in the order of its ports. So the order is split into runs of
        children. Each run is attributed to the parent whose ports fit the run best or, in the second guess, to the
        earliest possible parent. That tells in which round the SwitchInfo of each parent is due. A parent's *rivals*,
        the other neighbours of its children, are due just after the parent, so that they do not find those children
        first.
        """
        places = self._places(order)
        found_in_round = dict.fromkeys(order[:1], 0)
        # When each switch's SwitchInfo is due: the round, and a rank within the round. A parent's rank is twice the
        # place of its first child, and the rank of its rivals is one more, so an odd rank marks a rival.
        read_at: dict[int, tuple[int, int]] = {}
        this_round = 0

        def children_of(parent: int) -> list[int]:
            peers = dict.fromkeys(self.peers[parent].values())
            return [peer for peer in peers if peer not in found_in_round and places[peer] < len(order)]

        def misfit(parent: int, start: int) -> tuple[int, float, int]:
            shifts = [abs(places[child] - at) for at, child in enumerate(children_of(parent), start)]
            mean_shift = 0 if second_guess else sum(shifts) / len(shifts)
            return max(this_round, found_in_round[parent] + 1), mean_shift, places[parent]

        for start, switch in enumerate(order):
            if switch in found_in_round:
                continue
            if parents := [peer for peer in self.neighbours[switch] if places[peer] < start]:
                parent = min(parents, key=functools.partial(misfit, start=start))
                this_round = max(this_round, found_in_round[parent] + 1)
                read_at[parent] = (this_round, 2 * start)
                children = children_of(parent)
                found_in_round |= dict.fromkeys(children, this_round)
                for rival in {peer for child in children for peer in self.neighbours[child]}:
                    if rival not in read_at or read_at[rival][1] % 2:
                        read_at[rival] = (this_round, 2 * start + 1)
            found_in_round.setdefault(switch, this_round)

        def urgency(reply: Reply) -> tuple[int, int]:
            if reply.stage >= PORT_INFO:
                due_round = found_in_round.get(reply.leads_to, len(order))
                place = places[reply.leads_to]
            else:
                earliest_round = found_in_round.get(reply.switch, len(order)) + 1
                due_round, place = max(read_at.get(reply.switch, (0, 0)), (earliest_round, 0))
            return len(_STAGES) * due_round + reply.stage, place

        return urgency

    def _state_on_finding_first(self, switch: int, hops: int, entry_port: int) -> State:
        awaited = (Reply(GET_SWITCH_INFO, switch, hops, switch, 0),) if self.neighbours[switch] else ()
        return State(1 << switch, awaited, ())

    def _leads_to_unknown(self, reply: Reply, found: int) -> bool:
        is_about_one_port = reply.stage >= PORT_INFO
        behind = 1 << reply.leads_to if is_about_one_port else self._neighbour_masks[reply.switch]
        return bool(behind & ~found)

    @functools.cached_property
    def _neighbour_masks(self) -> list[int]:
        return [sum(1 << peer for peer in peers) for peers in self.neighbours]


class ListedRace(Race):
    """The depth-first and the random walk, which keep a list of ports to explore; `State.queued` is that list.

    Exploring a port takes one place in the window until the port's probe is answered. If the probe finds a switch, the
    place stays taken until the last PortInfo of that switch is answered. Probes that find no switch stay in the model,
    because the list may have changed by the time that such a probe, if it is late, frees its place.
    """

    def after(self, state: State, reply: Reply) -> State:
        at = state.awaited.index(reply)
        others = state.awaited[:at] + state.awaited[at + 1 :]
        listed = state.queued
        if (new := self.finds(state, reply)) != NOBODY:
            entry_port = self.switches[reply.switch].links[reply.port].peer_port
            last_port_info = Reply(PORT_INFO, new, reply.hops + self._hops_per_cable, new, entry_port)
            return State(state.found | 1 << new, (*others, last_port_info), listed)
        if reply.stage == PORT_INFO and reply.hops < MAX_DIRECTED_HOPS:
            ports = ((port, peer) for port, peer in self.peers[reply.switch].items() if port != reply.port)
            listed = (*(Reply(PROBE, peer, reply.hops, reply.switch, port) for port, peer in ports), *listed)
            if self.walk.kind == "random":
                listed = tuple(sorted(listed, key=lambda probe: self._random_ranks[probe.switch][probe.port]))
        return self._fill_window(state.found, others + listed)

    def signature(self, state: State) -> Hashable:
        def effect(reply: Reply) -> tuple[int, ...]:
            if reply.stage == PORT_INFO:
                return reply
            return () if self.finds(state, reply) == NOBODY else reply[:3]

        listed = state.queued if self.walk.kind == "random" else map(effect, state.queued)
        return (*sorted(map(effect, state.awaited)), *listed)

    def urgency(self, order: Sequence[int], second_guess: bool = False) -> Urgency:
        """PortInfos go first, since they add ports to the list. In the second guess probes go first, being quicker."""
        places = self._places(order)
        rank = -1 if second_guess else 1
        return lambda reply: (rank, places[reply.leads_to]) if reply.stage == PROBE else (0, places[reply.switch])

    def dead_end_test(self, order: Sequence[int]) -> Callable[[State, Reply], bool]:
        """The order is lost if a switch's first probe is listed behind a whole window of probes for later switches.

        The probes for later switches must not land yet, and they leave no place in the window for the probe that must.
        That is final once every neighbour that precedes the switch in the order has listed its ports, since no other
        probe of the switch can then come in time. Without this test the search would meet the blockage only many levels
        later, and would spend its budget on the states in between.
        """
        places = self._places(order)
        earlier_neighbours = [
            sum(1 << peer for peer in peers if places[peer] < places[at]) for at, peers in enumerate(self.neighbours)
        ]

        def is_dead_end(state: State, reply: Reply) -> bool:
            if reply.stage != PORT_INFO:
                return False
            with_ports_listed = state.found - sum(1 << each.switch for each in state.awaited if each.stage == PORT_INFO)
            places_ahead: list[int] = []
            probed: set[int] = set()
            for probe in state.awaited + state.queued:
                if (switch := self.finds(state, probe)) == NOBODY:
                    continue
                at = bisect.bisect(places_ahead, places[switch])
                is_blocked = len(places_ahead) - at >= self.walk.window
                if is_blocked and switch not in probed and not earlier_neighbours[switch] & ~with_ports_listed:
                    return True
                places_ahead.insert(at, places[switch])
                probed.add(switch)
            return False

        return is_dead_end

    def _state_on_finding_first(self, switch: int, hops: int, entry_port: int) -> State:
        return State(1 << switch, (Reply(PORT_INFO, switch, hops, switch, entry_port),), ())

    @functools.cached_property
    def _random_ranks(self) -> list[list[int]]:
        return [self.walk.lots(switch.guid, switch.port_count) for switch in self.switches]


def race_of(fabric: Fabric, manager_at: End, walk: Walk) -> Race:
    return (BreadthFirstRace if walk.kind == "bfs" else ListedRace)(fabric, manager_at, walk)


def timing_of(race: Race, order: Sequence[int], work: int) -> list[Reply] | None:
    """The replies in the order in which they must land, or None if no timing will do. Raises OutOfWorkError.

    `order` begins with the first switch of the race, and may stop early.
    """
    # A good guess needs little work and a bad guess very much, so try both on a small budget before the full one.
    for second_guess, share in ((False, work // 8), (True, work // 4)):
        with contextlib.suppress(OutOfWorkError):
            return _timing_by(race.urgency(order, second_guess), race, order, share)
    return _timing_by(race.urgency(order), race, order, work)


def nearest_order(race: Race, wish: Sequence[int]) -> list[int]:
    """An order that some timing gives. It departs from `wish` only where probes of other switches fill the window."""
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

    With `at_a_glance` it gives only the orders that a short search shows, and spends no work on ruling others out.
    An order lacks any switch that the walk, under that timing, reaches only by a directed route past the hop limit.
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


class _Step(NamedTuple):
    """A state, with the reply that led to it and the step before, from which the timing is read back."""

    state: State
    reply: Reply | None = None
    before: "_Step | None" = None


class _Level:
    def __init__(self, entries: deque[_Step], candidates: Sequence[int]) -> None:
        self.entries = entries
        """The unexplored exits of the previous level. That level appends to this very deque as it is explored."""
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
        """Take one more step in a level. Returns False if the level is exhausted until it gets another entry."""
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
