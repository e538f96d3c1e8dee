"""A model of emu's discovery as a race between replies, without anything that cannot change the order of the switches.

The manager has a window of requests whose replies it awaits, and a queue of requests behind that. Any reply may be late
by any time short of the manager giving it up, so any awaited reply may land next. When one lands, the manager queues
the requests that follow from it, and fills the window again. `Race.after` is that step, from one `State` to the next.
A *probe* is the NodeInfo request through a port; a switch is found when the first probe of it is answered.

Switches are numbered as in the fabric, and a set of them is a bit mask.
"""

import abc
import bisect
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import End, Fabric
from emu.manager.discovery.walks import Walk

GET_SWITCH_INFO, SET_SWITCH_INFO, PORT_INFO, PROBE = _STAGES = range(4)
"""The round trips from finding a switch to finding its neighbour, in their order."""
NOBODY = -1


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
    awaited: tuple[Reply, ...]
    queued: tuple[Reply, ...]
    """The replies whose requests have yet to be sent, the next one first."""


Urgency: TypeAlias = Callable[[Reply], tuple[int, int]]
"""A sort key under which the reply that should land first is the lowest."""


class Race(abc.ABC):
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
        self._hop = int(len(self.reachable) >= MAX_DIRECTED_HOPS)
        """What a cable adds to `Reply.hops`. Where hops cannot matter, not counting them makes more states equal."""
        self.start = State(0, (), ())
        if self.reachable:
            link = fabric.nodes[manager_at.guid].links.get(manager_at.port)
            hops, entry_port = (self._hop, link.peer_port) if link else (0, 0)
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
        """A guess at which replies should land first to give this order. It only guides a search."""

    def dead_end_test(self, order: Sequence[int]) -> Callable[[State, Reply], bool]:
        """A test of a state, and of the reply that led to it, that is true only if this order can no longer be had."""
        return lambda state, reply: False

    @abc.abstractmethod
    def _state_on_finding_first(self, switch: int, hops: int, entry_port: int) -> State: ...

    def _places(self, order: Sequence[int]) -> list[int]:
        """Each switch's place in the order. One that the order lacks comes after all others, and so does NOBODY."""
        places = [len(order)] * (len(self.switches) + 1)
        for place, switch in enumerate(order):
            places[switch] = place
        return places

    def _fill_window(self, found: int, replies: tuple[Reply, ...]) -> State:
        return State(found, replies[: self.walk.window], replies[self.walk.window :])


class BreadthFirstRace(Race):
    """Requests leave in the order in which they were made, and each switch costs four round trips.

    A request that can lead to no new switch is left out. Answering it at once takes no choice away, since whatever is
    sent in its place can be kept waiting just as long.
    """

    def after(self, state: State, reply: Reply) -> State:
        stage, leads_to, hops, switch, port = reply
        found = state.found
        at = state.awaited.index(reply)
        rest = state.awaited[:at] + state.awaited[at + 1 :] + state.queued
        if stage == PROBE:
            found |= 1 << leads_to
            if hops + self._hop < MAX_DIRECTED_HOPS:
                rest += (Reply(GET_SWITCH_INFO, leads_to, hops + self._hop, leads_to, 0),)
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
        """Replies are ranked by the pass through the queue in which they are due, and within a pass by the order.

        A switch finds its unknown neighbours, its children, together and about in the order of its ports. So the order
        is read as runs of children, and each run is put down to the parent whose ports fit it best; in the second
        guess, to the earliest possible parent. That tells in which round, of four passes each, every switch must be
        read. A parent's rivals, the other neighbours of its children, are read just after it.
        """
        places = self._places(order)
        found_in_round = dict.fromkeys(order[:1], 0)
        read_at: dict[int, tuple[int, int]] = {}  # the round, and twice the place of the children, plus 1 for a rival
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
        return bool((1 << reply.leads_to if reply.stage >= PORT_INFO else self._neighbour_masks[reply.switch]) & ~found)

    @functools.cached_property
    def _neighbour_masks(self) -> list[int]:
        return [sum(1 << peer for peer in peers) for peers in self.neighbours]


class ListedRace(Race):
    """The depth-first and the random walk, which keep a list of ports to explore; `State.queued` is that list.

    An exploration holds its place in the window until its probe is answered and, if that finds a switch, until the last
    PortInfo of the switch is. Probes that find nothing stay in the model, because the list may have changed by the time
    that a late one frees its place.
    """

    def after(self, state: State, reply: Reply) -> State:
        at = state.awaited.index(reply)
        others = state.awaited[:at] + state.awaited[at + 1 :]
        listed = state.queued
        if (new := self.finds(state, reply)) != NOBODY:
            entry_port = self.switches[reply.switch].links[reply.port].peer_port
            last_port_info = Reply(PORT_INFO, new, reply.hops + self._hop, new, entry_port)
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
        """PortInfos go first, as they fill the list. In the second guess probes do, as they take less time."""
        places = self._places(order)
        rank = -1 if second_guess else 1
        return lambda reply: (rank, places[reply.leads_to]) if reply.stage == PROBE else (0, places[reply.switch])

    def dead_end_test(self, order: Sequence[int]) -> Callable[[State, Reply], bool]:
        """The order is lost if a whole window of probes for later switches is listed ahead of a switch's first probe.

        Those can neither land nor be passed. That holds once each earlier neighbour of the switch has listed its ports,
        so that no other probe of it can come in time. The harm shows only much later, and a search would get lost.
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
