"""Making a manager find the switches in a given order, by holding real replies back until their turn."""

import bisect
import functools
from collections import deque
from collections.abc import Sequence
from typing import TypeAlias

from emu.base.errors import UsageError
from emu.base.events import Event
from emu.base.text import first_few
from emu.manager.discovery.walks import Walk
from emu.network.network import Network
from emu.network.rules import Packet, Rule
from emu.scenario.emulation import Emulation
from emu.scenario.orders.races import NOBODY, PORT_INFO, PROBE, BreadthFirstRace, Race, Reply, race_of
from emu.scenario.orders.timings import OutOfWorkError, timing_of
from emu.scenario.setup import Setup
from emu.wire import mad
from emu.wire.attributes import NodeInfo

_Mark: TypeAlias = tuple[int, int, int]
"""What tells a reply from others on the wire: the node that sends it, the attribute, and the port that it is about."""

_MOST_WORK = 20_000_000
_NOT_AS_ASKED = (
    "the switches were not found in the order that was asked for: the fabric changed, a path grew too long,"
    " or the manager gave up on a reply that was held or lost (a longer smp_timeout_s prevents that)"
)


def force_order(emulation: Emulation, guids: Sequence[int]) -> None:
    """Call this before the manager starts. Raises a UsageError if no timing gives the order."""
    race = race_for(emulation.setup, emulation.seed)
    conductor = _Conductor(emulation.network, race, timing_or_reason(race, guids))

    def hear(event: Event) -> None:
        if event.kind == "sweep_finished" or event.details.get("phase") == "addressing":
            conductor.let_go()
        if event.kind == "sweep_finished":
            emulation.journal.observers.remove(hear)
            if list(emulation.main_manager.report().found_from)[: len(guids)] != list(guids):
                emulation.setup.warnings.append(_NOT_AS_ASKED)

    emulation.journal.observers.append(hear)


def race_for(setup: Setup, seed: int) -> Race:
    return race_of(setup.fabric, setup.manager_at, Walk(setup.settings.discovery, setup.settings.max_smps, seed))


def timing_or_reason(race: Race, guids: Sequence[int]) -> list[Reply]:
    """Raises a UsageError that says why no timing gives this order."""
    order = [race.numbers[guid] for guid in guids]
    _require_connected(race, order)
    walk = f"the {race.walk.kind} walk with a window of {race.walk.window}"
    remedy = f"a window of {_wide_enough(race)} gives this order"
    try:
        if (replies := timing_of(race, order, _MOST_WORK)) is not None:
            return replies
        lengths = range(1, len(order) + 1)
        reached = bisect.bisect(lengths, False, key=lambda count: timing_of(race, order[:count], _MOST_WORK) is None)
        replies = timing_of(race, order[:reached], _MOST_WORK) or []
    except OutOfWorkError:
        raise UsageError(f"no timing was found for {walk}, though there were too many to try; {remedy}") from None
    if in_the_way := _in_the_way(race, replies):
        before, missed = (race.switches[at].label for at in order[reached - 1 : reached + 1])
        raise UsageError(
            f"no timing lets {walk} find {missed} in place {reached + 1}, after {before}: the window is full of"
            f" probes that find other switches first ({first_few(in_the_way)}); {remedy}"
        )
    return replies


def _require_connected(race: Race, order: Sequence[int]) -> None:
    manager, earlier, reachable = race.fabric.label(race.manager_at), set[int](), set(race.reachable)
    for switch in order:
        why = None
        if switch not in reachable:
            why = f"no cables lead there from the manager at {manager}"
        elif not earlier and switch != race.reachable[0]:
            why = f"the manager at {manager} always finds {race.switches[race.reachable[0]].label} first"
        elif earlier and earlier.isdisjoint(race.neighbours[switch]):
            neighbours = first_few([race.switches[peer].label for peer in race.neighbours[switch]])
            why = f"a switch is found through a neighbour, and none of its own ({neighbours}) comes before it"
        if why:
            raise UsageError(f"no timing finds {race.switches[switch].label} in place {len(earlier) + 1}: {why}")
        earlier.add(switch)


def _in_the_way(race: Race, replies: Sequence[Reply]) -> list[str]:
    """Empty if the rest lies too many hops away. The manager then looks for shorter paths, which is not raced."""
    state = functools.reduce(race.after, replies, race.start)
    while harmless := [reply for reply in state.awaited if race.finds(state, reply) == NOBODY]:
        state = race.after(state, harmless[0])
    return list(dict.fromkeys(race.switches[reply.beyond].label for reply in state.awaited))


def _wide_enough(race: Race) -> int:
    """With room for a reply over each cable between switches, no request has to wait for another."""
    return sum(peer != NOBODY for switch in race.reachable for peer in race.peers[switch].values()) // 2 + 1


class _Conductor:
    """Acts on the first discovery of a run, and then lets go. The manager knows nothing of it."""

    def __init__(self, network: Network, race: Race, replies: Sequence[Reply]) -> None:
        self._network, self._race, self._replies = network, race, deque(replies)
        self._state, self._racing = race.start, set[_Mark]()
        self._let_through: set[bytes] = set()
        """TIDs. A request that was sent again has several replies."""
        self._rule = Rule(hold=True, matches=self._must_wait, on_match=self._look_soon)
        if self._replies:
            network.add_rule(self._rule)
            self._release_what_is_due(None)

    def let_go(self) -> None:
        self._replies.clear()
        if self._rule in self._network.rules.at_arrival:
            self._rule.packets_hit = 0  # this was no fault, so the manager need not look again
            self._network.remove_rule(self._rule)

    def _must_wait(self, packet: Packet) -> bool:
        return (
            packet.kind == "smp"
            and packet.data[mad.METHOD_AT] == mad.GET_RESPONSE
            and packet.destination is not None
            and packet.destination.guid == self._race.manager_at.guid
            and _mark_on(packet) in self._racing
            and packet.data[mad.TID] not in self._let_through
        )

    def _look_soon(self, _: Packet) -> None:
        self._network.kernel.call_at(self._network.kernel.now_ns, self._release_what_is_due)

    def _release_what_is_due(self, _: None) -> None:
        while self._replies and self._release({self._mark_of(self._replies[0])}):
            self._state = self._race.after(self._state, self._replies.popleft())
            self._racing.clear()
            if not self._replies:
                self.let_go()
        if self._replies and not self._racing:
            self._racing.update(map(self._mark_of, self._state.awaited + self._state.queued))
            self._release({_mark_on(packet) for packet, _ in self._rule.held} - self._racing)

    def _release(self, marks: set[_Mark]) -> bool:
        held = self._rule.held
        going = [each for each in held if _mark_on(each[0]) in marks]
        for packet, send_on in going:
            held[:] = [each for each in held if each[0] is not packet]
            self._let_through.add(packet.data[mad.TID])
            send_on()
        return bool(going)

    def _mark_of(self, reply: Reply) -> _Mark:
        switch = self._race.switches[reply.switch]
        if reply.stage == PROBE:
            link = switch.links[reply.port]
            return link.peer_guid, mad.NODE_INFO, link.peer_port
        if reply.stage == PORT_INFO:
            port = reply.port if isinstance(self._race, BreadthFirstRace) else switch.port_count
            return switch.guid, mad.PORT_INFO, port
        return switch.guid, mad.SWITCH_INFO, 0


def _mark_on(packet: Packet) -> _Mark:
    header = mad.read_header(packet.data)
    if header.attribute == mad.NODE_INFO:
        return packet.source.guid, header.attribute, NodeInfo.unpack(packet.data[mad.SMP_DATA]).local_port
    return packet.source.guid, header.attribute, header.modifier
