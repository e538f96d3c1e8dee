"""Making a manager discover the switches in a given order, by delaying the replies to its SMPs.

A manager keeps several requests outstanding. It finds a switch when the first NodeInfo reply from that switch *lands*
(reaches the manager), so its order of discovery follows from the order in which the replies land. To force an order,
a `_Barrier` holds replies at the manager's port, and a `Chooser` says which held reply lands next. No packet is changed
and the manager is told nothing, so slow switches could cause every forced order. There are two ways to choose:

- What emu's own manager will send is known. `races.py` models that manager, and searches the model for a *timing*: a
  sequence of replies that gives the order. A `Planned` chooser plays the timing back. If there is no timing, the run
  is refused before it starts, with the reason.
- Any other manager, such as OpenSM, is *steered*. The barrier waits until the manager has fallen silent, so that all
  the replies that could land next are held, releases one reply, and waits again. A `Guided` chooser picks the reply
  that seems to lead to the order, and a `Replaying` chooser repeats the choices of an earlier run. Steering can fail
  where some timing would have succeeded.
"""

import bisect
import functools
from collections.abc import Callable, Sequence

from emu.base.attachment import Alarm
from emu.base.errors import UsageError
from emu.base.events import Event
from emu.base.text import first_few
from emu.formats.settings.lists import ListedSwitches
from emu.judge.managers import RunningManager
from emu.kernel import NS_PER_S
from emu.manager.discovery.walks import Walk
from emu.network.devices.hardware import DevicePort
from emu.network.rules import Packet, Rule
from emu.scenario.config.setup import Setup
from emu.scenario.emulation import Emulation
from emu.scenario.orders.choosers import Chooser, Guided, Planned, Replaying, ReplyId, Steering
from emu.scenario.orders.races import NOBODY, OutOfWorkError, Race, Reply, race_of, timing_of
from emu.wire import mad
from emu.wire.attributes import NodeInfo

_MAX_SEARCH_WORK = 20_000_000
"""The budget for finding one timing, in the unit of work that `races.py` defines."""
_MIN_SILENCE_NS = 40_000
"""The least time without a request that counts as silence. Handing a reply to a real program takes less."""
_MAX_SILENCE_NS = 20_000_000
_LOST_AFTER_NS = 10_000_000
_LOST_AFTER_JITTERS = 1000
"""Steering takes a request for lost once it is unanswered for `_LOST_AFTER_NS` plus this many times the mean jitter."""
_NOT_AS_ASKED = (
    "the switches were not found in the order that was asked for: the fabric changed, a path grew too long,"
    " or the manager gave up on a reply that was lost"
)


def force_order(emulation: Emulation, guids: ListedSwitches) -> None:
    """Call this before the manager starts. If the order cannot be had, a UsageError comes now or from the run."""
    race = race_for(emulation.setup, emulation.seed)
    if emulation.setup.launcher.traits.takes_options:  # only emu's own manager does, and `races.py` models only that
        _force_by_plan(emulation, race, guids)
    else:
        _force_by_steering(emulation, race, guids)


def race_for(setup: Setup, seed: int) -> Race:
    return race_of(setup.fabric, setup.manager_at, Walk(setup.settings.discovery, setup.settings.max_smps, seed))


def connected_order(race: Race, guids: Sequence[int]) -> list[int]:
    """Turn GUIDs into the race's switch numbers. Raises a UsageError if the cabling rules the order out altogether."""
    order = [race.numbers[guid] for guid in guids]
    manager = race.fabric.label(race.manager_at)
    reachable = set(race.reachable)
    earlier: set[int] = set()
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
    return order


def timing_or_reason(race: Race, guids: Sequence[int]) -> list[Reply]:
    """A timing under which emu's manager finds this order. Raises a UsageError that says why there is none."""
    order = connected_order(race, guids)
    walk = f"the {race.walk.kind} walk with a window of {race.walk.window}"
    # If the window has room for a request on each cable between switches, no request has to wait for another.
    cables = sum(peer != NOBODY for switch in race.reachable for peer in race.peers[switch].values()) // 2
    remedy = f"a window of {cables + 1} gives this order"

    def timing_of_first(count: int) -> list[Reply] | None:
        return timing_of(race, order[:count], _MAX_SEARCH_WORK)

    try:
        if (replies := timing_of_first(len(order))) is not None:
            return replies
        # The length of the longest prefix of the order that has a timing.
        reached = bisect.bisect(range(1, len(order) + 1), False, key=lambda count: timing_of_first(count) is None)
        replies = timing_of_first(reached) or []
    except OutOfWorkError:
        raise UsageError(f"no timing was found for {walk}, though there were too many to try; {remedy}") from None
    if rivals := _switches_in_the_window(race, replies):
        before, missed = (race.switches[at].label for at in order[reached - 1 : reached + 1])
        raise UsageError(
            f"no timing lets {walk} find {missed} in place {reached + 1}, after {before}: the window is full of"
            f" probes that find other switches first ({first_few(rivals)}); {remedy}"
        )
    # The remaining switches are past the hop limit of a directed route. The manager will look for shorter routes to
    # them, which the model does not cover, so only the prefix is forced.
    return replies


def steer(emulation: Emulation, chooser: Steering, on_end: Callable[[list[ReplyId]], None]) -> None:
    """Let the chooser time the first discovery. When steering ends, `on_end` gets the replies that were still held.

    That list is empty if the manager has ended, since the manager then waits for nothing.
    """
    manager_has_ended = False

    def on_manager_end(manager: RunningManager) -> None:
        nonlocal manager_has_ended
        if manager.at == emulation.setup.manager_at:
            manager_has_ended = True
            barrier.open()

    barrier = _Barrier(emulation, chooser, lambda held: on_end([] if manager_has_ended else held))
    emulation.managers.before_end.append(on_manager_end)


def _switches_in_the_window(race: Race, replies: Sequence[Reply]) -> list[str]:
    """The labels of the switches that can be found next, after these replies and every reply that finds no switch."""
    state = functools.reduce(race.after, replies, race.start)
    while harmless := [reply for reply in state.awaited if race.finds(state, reply) == NOBODY]:
        state = race.after(state, harmless[0])
    return list(dict.fromkeys(race.switches[reply.leads_to].label for reply in state.awaited))


def _force_by_plan(emulation: Emulation, race: Race, guids: Sequence[int]) -> None:
    chooser = Planned(race, timing_or_reason(race, guids))
    barrier = None if chooser.is_done else _Barrier(emulation, chooser, lambda held: None)

    def on_event(event: Event) -> None:
        if barrier and (event.kind == "sweep_finished" or event.details.get("phase") == "addressing"):
            barrier.open()
        if event.kind == "sweep_finished":
            emulation.journal.observers.remove(on_event)
            if list(emulation.main_manager.report().found_from)[: len(guids)] != list(guids):
                emulation.setup.warnings.append(_NOT_AS_ASKED)

    emulation.journal.observers.append(on_event)


def _force_by_steering(emulation: Emulation, race: Race, guids: ListedSwitches) -> None:
    setup = emulation.setup
    order = connected_order(race, guids)
    chooser = Replaying(race, guids.choices) if guids.choices else Guided(race, order)
    is_disturbed = bool(setup.impairments["loss"] or setup.impairments["corrupt"])

    def on_event(event: Event) -> None:
        nonlocal is_disturbed
        is_disturbed |= event.kind == "fault"

    def check_order(held: list[ReplyId]) -> None:
        found = list(chooser.found)
        if found[: len(order)] == order:
            return
        if is_disturbed or not (held or chooser.is_done):
            setup.warnings.append(_NOT_AS_ASKED)
            return
        place = next(at for at, switch in enumerate(order) if found[at : at + 1] != [switch])
        missed = f"{setup.launcher.name} did not find {race.switches[order[place]].label} in place {place + 1}"
        if guids.choices:
            why = "the order's `replies=` are those of another manager, seed or setting; try without them"
        else:
            senders = first_few(list(dict.fromkeys(race.fabric.nodes[reply.sender_guid].label for reply in held)))
            why = (
                f"it asked for nothing more until it had heard from {senders}; `emu study order --exhaustive`"
                " explores the orders that it can give"
            )
        emulation.kernel.raise_in(emulation.nursery, UsageError(f"{missed}: {why}"))

    emulation.journal.observers.append(on_event)
    steer(emulation, chooser, check_order)


class _Barrier:
    """Holds the replies of a run's first discovery at the manager's port, until the chooser picks them.

    The barrier opens for good when the chooser is done, or when no SMP has been sent or answered for a second. It then
    calls `on_end` with the replies that it still held.

    A request does not time out while its reply is held. Only the order of the replies is being forced, and the same
    order would arise, within the timeout, if the other replies came sooner.
    """

    def __init__(self, emulation: Emulation, chooser: Chooser, on_end: Callable[[list[ReplyId]], None]) -> None:
        setup = emulation.setup
        self._network = emulation.network
        self._kernel = emulation.kernel
        self._port = self._network.port(setup.manager_at)
        self._chooser = chooser
        self._on_end = on_end
        self._all_retries_ns = setup.settings.timeout_ns * (setup.settings.retries + 1)
        self._lost_after_ns = _LOST_AFTER_NS + _LOST_AFTER_JITTERS * setup.jitter_ns
        self._silence_ns = _MIN_SILENCE_NS
        """A manager that sends nothing for this long is taken to be waiting for a reply."""
        self._last_landing_ns: int | None = None
        self._in_flight: dict[int, int] = {}
        """By TID, the send time of each request whose reply has yet to reach the barrier. The latest comes last."""
        self._held_tids: set[int] = set()
        self._released_tids: set[int] = set()
        """A request that was sent again has several replies, and only the first of them has to wait."""
        self._next_choice = Alarm(self._kernel, self._choose)
        self._give_up = Alarm(self._kernel, self.open)
        self._rule = Rule(hold=True, matches=self._must_wait)
        self._network.add_rule(self._rule)
        self._network.transit.taps.append(self._on_send)
        self._port.held_tids = self._held_tids

    def open(self) -> None:
        if self._rule not in self._network.rules.at_arrival:
            return
        held = self._held_replies()
        self._next_choice.cancel()
        self._give_up.cancel()
        self._held_tids.clear()
        self._network.transit.taps.remove(self._on_send)
        # Removing a rule that has hit packets counts as a change to the fabric, after which `settle` waits for another
        # sweep. Holding replies has harmed nothing, so it must not count.
        self._rule.packets_hit = 0
        self._network.remove_rule(self._rule)
        self._on_end(held)

    def _on_send(self, now_ns: int, smp: bytes, source_lid: int, destination_lid: int, port: DevicePort) -> None:
        if port is not self._port or mad.is_response(smp) or not _is_discovery_smp(smp):
            return
        tid = mad.read_header(smp).tid
        is_retry = self._in_flight.pop(tid, None) is not None
        if not is_retry and self._last_landing_ns is not None:  # some managers pause between a reply and a request
            pause_ns = now_ns - self._last_landing_ns
            self._silence_ns = min(max(self._silence_ns, 2 * pause_ns), _MAX_SILENCE_NS)
        self._in_flight[tid] = now_ns
        self._set_alarms()

    def _must_wait(self, packet: Packet) -> bool:
        smp = packet.data
        is_for_manager = packet.destination is not None and packet.destination.guid == self._port.end.guid
        if not (is_for_manager and packet.kind == "smp" and mad.is_response(smp) and _is_discovery_smp(smp)):
            return False
        tid = mad.read_header(smp).tid
        self._in_flight.pop(tid, None)
        waits = tid not in self._released_tids and not mad.status_of(smp) and self._chooser.holds(_id_of(packet))
        if waits:
            self._held_tids.add(tid)
            if not self._chooser.waits_for_silence:
                self._next_choice.ring_at(self._kernel.now_ns)
        else:
            self._last_landing_ns = self._kernel.now_ns
        self._set_alarms()
        return waits

    def _set_alarms(self) -> None:
        now_ns = self._kernel.now_ns
        self._give_up.ring_at(now_ns + NS_PER_S + (self._all_retries_ns if self._in_flight else 0))
        if self._chooser.waits_for_silence:
            answered_or_lost_ns = (
                next(reversed(self._in_flight.values())) + self._lost_after_ns if self._in_flight else now_ns
            )
            self._next_choice.ring_at(max(now_ns + self._silence_ns, answered_or_lost_ns))

    def _choose(self) -> None:
        chooser = self._chooser
        while not chooser.is_done and (held := self._held_replies()) and (chosen := chooser.choose(held)):
            self._release({chosen})
            if chooser.waits_for_silence:
                break
        if chooser.is_done:
            self.open()
        else:
            self._release({reply for reply in self._held_replies() if not chooser.holds(reply)})

    def _held_replies(self) -> list[ReplyId]:
        return list(dict.fromkeys(_id_of(packet) for packet, _ in self._rule.held))

    def _release(self, replies: set[ReplyId]) -> None:
        held = self._rule.held
        for packet, send_on in [each for each in held if _id_of(each[0]) in replies]:
            held[:] = [each for each in held if each[0] is not packet]
            tid = mad.read_header(packet.data).tid
            self._held_tids.discard(tid)
            self._released_tids.add(tid)
            self._last_landing_ns = self._kernel.now_ns
            self._set_alarms()
            send_on()


def _is_discovery_smp(smp: bytes) -> bool:
    """Whether the SMP may belong to discovery: it has a directed route, and is not a poll of another manager."""
    return smp[mad.CLASS_AT] == mad.CLASS_DIRECTED and mad.attribute_of(smp) != mad.SM_INFO


def _id_of(packet: Packet) -> ReplyId:
    header = mad.read_header(packet.data)
    is_node_info = header.attribute == mad.NODE_INFO
    port = NodeInfo.unpack(packet.data[mad.SMP_DATA]).local_port if is_node_info else header.modifier
    return ReplyId(packet.source.guid, header.attribute, port)
