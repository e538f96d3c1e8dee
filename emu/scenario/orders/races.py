"""Discovery as a race between replies, with everything left out that cannot change the order of the switches.

A timing is a choice, again and again, of which awaited reply lands next. Any reply may be late by any time short of
the manager giving it up. Switches are numbered as in the fabric, and a set of them is a bit mask.
"""

import abc
import bisect
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import End, Fabric
from emu.manager.discovery.walks import Walk

GET_SWITCH_INFO, SET_SWITCH_INFO, PORT_INFO, PROBE = range(4)
NOBODY = -1


class Reply(NamedTuple):
    stage: int
    beyond: int
    """The switch behind the port; NOBODY for a host. If the reply is about a whole switch, that switch."""
    hops: int
    """To the switch that is being read or left. It stays 0 where no path can be too long."""
    switch: int
    port: int


class State(NamedTuple):
    found: int
    awaited: tuple[Reply, ...]
    queued: tuple[Reply, ...]
    """Those whose requests have yet to be sent, the next one first."""


Urgency: TypeAlias = Callable[[Reply], tuple[int, int]]
"""The lowest is the most urgent."""


class Race(abc.ABC):
    def __init__(self, fabric: Fabric, manager_at: End, walk: Walk) -> None:
        self.fabric, self.manager_at, self.walk = fabric, manager_at, walk
        self.switches = fabric.switches
        self.numbers = {switch.guid: at for at, switch in enumerate(self.switches)}
        self.peers = [
            {port: self.numbers.get(link.peer_guid, NOBODY) for port, link in sorted(switch.links.items())}
            for switch in self.switches
        ]
        self.neighbours = [sorted(set(peers.values()) - {NOBODY, at}) for at, peers in enumerate(self.peers)]
        hops = fabric.hops_from(manager_at)
        self.reachable = [self.numbers[guid] for guid in hops if guid in self.numbers]
        """Nearest first. The first of them is always found first."""
        self._step = int(len(self.reachable) >= MAX_DIRECTED_HOPS)
        self.start = State(0, (), ())
        if self.reachable:
            first, link = self.reachable[0], fabric.nodes[manager_at.guid].links.get(manager_at.port)
            self.start = self._started(first, self._step * (link is not None), link.peer_port if link else 0)

    def finds(self, state: State, reply: Reply) -> int:
        """The switch that is discovered if this reply lands now, or NOBODY."""
        is_new = reply.stage == PROBE and reply.beyond != NOBODY and not state.found >> reply.beyond & 1
        return reply.beyond if is_new else NOBODY

    @abc.abstractmethod
    def after(self, state: State, reply: Reply) -> State:
        """When that reply has landed, and the window has been filled again."""

    @abc.abstractmethod
    def essence(self, state: State) -> Hashable:
        """Of two states with the same switches found, it is equal only if the same orders can follow."""

    @abc.abstractmethod
    def urgency(self, order: Sequence[int], second_guess: bool = False) -> Urgency:
        """A guess at which replies should land first, to get this order. It only guides a search."""

    def dead_end_test(self, order: Sequence[int]) -> Callable[[State, Reply], bool]:
        """Tells, from a state and the reply that led to it, that this order is lost already. It may miss some."""
        return lambda state, reply: False

    @abc.abstractmethod
    def _started(self, first: int, hops: int, way_in: int) -> State: ...

    def _places(self, order: Sequence[int]) -> list[int]:
        places = [len(order)] * (len(self.switches) + 1)  # the spare entry serves NOBODY
        for place, switch in enumerate(order):
            places[switch] = place
        return places

    def _filled(self, found: int, replies: tuple[Reply, ...]) -> State:
        return State(found, replies[: self.walk.window], replies[self.walk.window :])


class BreadthFirstRace(Race):
    """Requests leave in the order in which they were made, and each switch costs four round trips.

    A request that can lead to no new switch is left out. Answering it at once takes no choice away, since whatever is
    sent in its place can be kept waiting just as long.
    """

    def after(self, state: State, reply: Reply) -> State:
        stage, beyond, hops, switch, port = reply
        found, at = state.found, state.awaited.index(reply)
        rest = state.awaited[:at] + state.awaited[at + 1 :] + state.queued
        if stage == PROBE:
            found |= 1 << beyond
            hops += self._step
            rest += (Reply(GET_SWITCH_INFO, beyond, hops, beyond, 0),) * (hops < MAX_DIRECTED_HOPS)
            return self._filled(found, tuple(each for each in rest if self._leads_on(each, found)))
        if stage == SET_SWITCH_INFO:
            ports = ((port, peer) for port, peer in self.peers[switch].items() if peer != NOBODY)
            rest += tuple(Reply(PORT_INFO, peer, hops, switch, port) for port, peer in ports if not found >> peer & 1)
            return self._filled(found, rest)
        return self._filled(found, (*rest, Reply(stage + 1, beyond, hops, switch, port)))

    def essence(self, state: State) -> Hashable:
        return (*sorted([reply[:3] for reply in state.awaited]), *[reply[:3] for reply in state.queued])

    def urgency(self, order: Sequence[int], second_guess: bool = False) -> Urgency:
        """By the pass through the queue in which the reply is due, and within a pass by the order.

        A switch finds its new neighbours together, and about in the order of its ports. So the order is read as such
        broods, and each is put down to the switch whose ports fit it best. That tells when each switch must be read.
        The second guess puts each down to the earliest switch that it could be.
        """
        places, rounds = self._places(order), dict.fromkeys(order[:1], 0)
        due: dict[int, tuple[int, int]] = {}  # the round and twice the place of its brood; odd if it is only a rival
        latest = (0, 0)

        def brood_of(parent: int) -> list[int]:
            return [
                peer
                for peer in dict.fromkeys(self.peers[parent].values())
                if peer not in rounds and places[peer] < len(order)
            ]

        def misfit(parent: int, start: int) -> tuple[int, float, int]:
            shifts = [abs(places[peer] - at) for at, peer in enumerate(brood_of(parent), start)]
            return max(latest[0], rounds[parent] + 1), 0 if second_guess else sum(shifts) / len(shifts), places[parent]

        for start, switch in enumerate(order):
            parents = [] if switch in rounds else [peer for peer in self.neighbours[switch] if places[peer] < start]
            if parents:
                parent = min(parents, key=functools.partial(misfit, start=start))
                due[parent] = latest = (misfit(parent, start)[0], 2 * start)
                brood = brood_of(parent)
                rounds |= dict.fromkeys(brood, latest[0])
                for rival in {peer for each in brood for peer in self.neighbours[each]}:
                    if rival not in due or due[rival][1] % 2:
                        due[rival] = (latest[0], 2 * start + 1)
            rounds.setdefault(switch, latest[0])

        def urgency(reply: Reply) -> tuple[int, int]:
            if reply.stage >= PORT_INFO:
                return 4 * rounds.get(reply.beyond, len(order)) + reply.stage, places[reply.beyond]
            own = rounds.get(reply.switch, len(order)) + 1
            round_, place = max(due.get(reply.switch, (0, 0)), (own, 0))
            return 4 * round_ + reply.stage, place

        return urgency

    def _started(self, first: int, hops: int, way_in: int) -> State:
        return State(1 << first, (Reply(GET_SWITCH_INFO, first, hops, first, 0),) * bool(self.neighbours[first]), ())

    def _leads_on(self, reply: Reply, found: int) -> bool:
        return bool((1 << reply.beyond if reply.stage >= PORT_INFO else self._masks[reply.switch]) & ~found)

    @functools.cached_property
    def _masks(self) -> list[int]:
        return [sum(1 << peer for peer in peers) for peers in self.neighbours]


class ListedRace(Race):
    """The walks of `manager.walks`. An exploration awaits its probe, and then the last PortInfo of a new switch.

    Probes that find nothing stay in, because a late one frees its place in the window when the list has changed.
    """

    def after(self, state: State, reply: Reply) -> State:
        at = state.awaited.index(reply)
        others, listed = state.awaited[:at] + state.awaited[at + 1 :], state.queued
        if (new := self.finds(state, reply)) != NOBODY:
            way_in = self.switches[reply.switch].links[reply.port].peer_port
            reading = Reply(PORT_INFO, new, reply.hops + self._step, new, way_in)
            return State(state.found | 1 << new, (*others, reading), listed)
        if reply.stage == PORT_INFO and reply.hops < MAX_DIRECTED_HOPS:
            ports = ((port, peer) for port, peer in self.peers[reply.switch].items() if port != reply.port)
            listed = (*(Reply(PROBE, peer, reply.hops, reply.switch, port) for port, peer in ports), *listed)
            if self.walk.kind == "random":
                listed = tuple(sorted(listed, key=lambda probe: self._lots[probe.switch][probe.port]))
        return self._filled(state.found, others + listed)

    def essence(self, state: State) -> Hashable:
        def gist(reply: Reply) -> tuple[int, ...]:
            return reply if reply.stage == PORT_INFO else () if self.finds(state, reply) == NOBODY else reply[:3]

        listed = state.queued if self.walk.kind == "random" else map(gist, state.queued)
        return (*sorted(map(gist, state.awaited)), *listed)

    def urgency(self, order: Sequence[int], second_guess: bool = False) -> Urgency:
        """Readings go first, as they fill the list. In the second guess probes do, as they take less time."""
        places = self._places(order)
        rank = -1 if second_guess else 1
        return lambda reply: (rank, places[reply.beyond]) if reply.stage == PROBE else (0, places[reply.switch])

    def dead_end_test(self, order: Sequence[int]) -> Callable[[State, Reply], bool]:
        """A port that is buried in the list shows its harm long after, so without this a search would get lost.

        Before the first probe of a switch can be sent, those ahead of it must be. The ones that are meant to find
        later switches then still fill the window.
        """
        places = self._places(order)
        earlier = [
            sum(1 << peer for peer in peers if places[peer] < places[at]) for at, peers in enumerate(self.neighbours)
        ]

        def is_dead_end(state: State, reply: Reply) -> bool:
            if reply.stage != PORT_INFO:
                return False
            listed = state.found - sum(1 << each.switch for each in state.awaited if each.stage == PORT_INFO)
            ahead, met = list[int](), set[int]()
            for probe in state.awaited + state.queued:
                if (goal := self.finds(state, probe)) != NOBODY:
                    at = bisect.bisect(ahead, places[goal])
                    if len(ahead) - at >= self.walk.window and goal not in met and not earlier[goal] & ~listed:
                        return True
                    ahead.insert(at, places[goal])
                    met.add(goal)
            return False

        return is_dead_end

    def _started(self, first: int, hops: int, way_in: int) -> State:
        return State(1 << first, (Reply(PORT_INFO, first, hops, first, way_in),), ())

    @functools.cached_property
    def _lots(self) -> list[list[int]]:
        return [self.walk.lots(switch.guid, switch.port_count) for switch in self.switches]


def race_of(fabric: Fabric, manager_at: End, walk: Walk) -> Race:
    return (BreadthFirstRace if walk.kind == "bfs" else ListedRace)(fabric, manager_at, walk)
