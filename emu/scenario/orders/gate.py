"""Which reply lands next: a gate holds replies at the manager's port, and a chooser lets them through one by one."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

from emu.base.attachment import Alarm
from emu.kernel.core import NS_PER_S
from emu.network.devices.hardware import DevicePort
from emu.network.rules import Packet, Rule
from emu.scenario.emulation import Emulation
from emu.wire import mad
from emu.wire.attributes import NodeInfo

_LEAST_CALM_NS = 40_000
"""Longer than a program takes to be given its mail."""
_MOST_CALM_NS = 20_000_000
_LOST_AFTER_NS = 10_000_000
_LOST_AFTER_JITTERS = 1000


class Mark(NamedTuple):
    """What tells a reply from others on the wire."""

    sender_guid: int
    attribute: int
    port: int
    """The one that it is about, or that a NodeInfo was asked through."""


class Chooser(abc.ABC):
    needs_calm = False
    """Whether it chooses only when the manager has fallen silent, and so among all the replies that there can be."""

    @property
    @abc.abstractmethod
    def is_done(self) -> bool: ...

    @abc.abstractmethod
    def holds(self, reply: Mark) -> bool:
        """Whether this reply must wait to be chosen."""

    @abc.abstractmethod
    def choose(self, held: Sequence[Mark]) -> Mark | None:
        """The one that lands now, or None to wait for more."""


class Gate:
    """It acts on the first discovery of a run, and then opens for good. The manager knows nothing of it.

    A held reply stands for the others being quick, so the port's timeout of its request does not run meanwhile.
    """

    def __init__(self, emulation: Emulation, chooser: Chooser, on_end: Callable[[list[Mark]], None]) -> None:
        """`on_end` takes what was still held when the chooser was done, or could get no further."""
        setup = emulation.setup
        self._network = emulation.network
        self._kernel = emulation.kernel
        self._port = self._network.port(setup.manager_at)
        self._chooser = chooser
        self._on_end = on_end
        self._resends_ns = setup.settings.timeout_ns * (setup.settings.retries + 1)
        self._lost_after_ns = _LOST_AFTER_NS + _LOST_AFTER_JITTERS * setup.jitter_ns
        self._calm_ns = _LEAST_CALM_NS
        self._landed_ns: int | None = None
        self._sent_ns: dict[int, int] = {}
        """By TID, for the requests whose replies have yet to reach the gate, the latest last."""
        self._held_tids: set[int] = set()
        self._let_through: set[int] = set()
        """TIDs. A request that was sent again has several replies."""
        self._turn = Alarm(self._kernel, self._take_turn)
        self._patience = Alarm(self._kernel, self.open)
        self._rule = Rule(hold=True, matches=self._must_wait)
        self._network.add_rule(self._rule)
        self._network.transit.taps.append(self._note_send)
        self._port.held_tids = self._held_tids

    def open(self) -> None:
        if self._rule not in self._network.rules.at_arrival:
            return
        held = self._held_marks()
        self._turn.cancel()
        self._patience.cancel()
        self._held_tids.clear()
        self._network.transit.taps.remove(self._note_send)
        self._rule.packets_hit = 0  # this was no fault, so the manager need not look again
        self._network.remove_rule(self._rule)
        self._on_end(held)

    def _note_send(self, now_ns: int, smp: bytes, source_lid: int, destination_lid: int, port: DevicePort) -> None:
        if port is not self._port or mad.is_response(smp) or not _explores(smp):
            return
        tid = mad.read_header(smp).tid
        is_resent = self._sent_ns.pop(tid, None) is not None
        if not is_resent and self._landed_ns is not None:  # a manager that pauses before it asks needs a longer calm
            self._calm_ns = min(max(self._calm_ns, 2 * (now_ns - self._landed_ns)), _MOST_CALM_NS)
        self._sent_ns[tid] = now_ns
        self._set_alarms()

    def _must_wait(self, packet: Packet) -> bool:
        is_ours = packet.destination is not None and packet.destination.guid == self._port.end.guid
        if not (is_ours and packet.kind == "smp" and mad.is_response(packet.data) and _explores(packet.data)):
            return False
        tid = mad.read_header(packet.data).tid
        self._sent_ns.pop(tid, None)
        waits = tid not in self._let_through and not mad.status_of(packet.data) and self._chooser.holds(_mark(packet))
        if not waits:
            self._landed_ns = self._kernel.now_ns
        else:
            self._held_tids.add(tid)
            if not self._chooser.needs_calm:
                self._turn.ring_at(self._kernel.now_ns)
        self._set_alarms()
        return waits

    def _set_alarms(self) -> None:
        now_ns = self._kernel.now_ns
        self._patience.ring_at(now_ns + NS_PER_S + self._resends_ns * bool(self._sent_ns))
        if self._chooser.needs_calm:
            all_in_ns = next(reversed(self._sent_ns.values())) + self._lost_after_ns if self._sent_ns else now_ns
            self._turn.ring_at(max(now_ns + self._calm_ns, all_in_ns))

    def _take_turn(self) -> None:
        chooser = self._chooser
        while not chooser.is_done and (held := self._held_marks()) and (chosen := chooser.choose(held)):
            self._release({chosen})
            if chooser.needs_calm:
                break
        if chooser.is_done:
            self.open()
        else:
            self._release({mark for mark in self._held_marks() if not chooser.holds(mark)})

    def _held_marks(self) -> list[Mark]:
        return list(dict.fromkeys(_mark(packet) for packet, _ in self._rule.held))

    def _release(self, marks: set[Mark]) -> None:
        held = self._rule.held
        for packet, send_on in [each for each in held if _mark(each[0]) in marks]:
            held[:] = [each for each in held if each[0] is not packet]
            tid = mad.read_header(packet.data).tid
            self._held_tids.discard(tid)
            self._let_through.add(tid)
            self._landed_ns = self._kernel.now_ns
            self._set_alarms()
            send_on()


def _explores(smp: bytes) -> bool:
    return smp[mad.CLASS_AT] == mad.CLASS_DIRECTED and mad.attribute_of(smp) != mad.SM_INFO


def _mark(packet: Packet) -> Mark:
    header = mad.read_header(packet.data)
    if header.attribute == mad.NODE_INFO:
        return Mark(packet.source.guid, header.attribute, NodeInfo.unpack(packet.data[mad.SMP_DATA]).local_port)
    return Mark(packet.source.guid, header.attribute, header.modifier)
