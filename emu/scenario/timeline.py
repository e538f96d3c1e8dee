"""A run as a timeline for Perfetto.

Each node has a group of rows, with a span for each request that is sent to it, from the sending to the reply's landing.
Requests that overlap take further rows. Each of emu's managers has a row of sweeps and phases, and faults are marked.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.base.events import Event
from emu.base.files import PathLike
from emu.fabric.model import Node
from emu.formats import trace_events
from emu.formats.trace_events import EVENTS, Track
from emu.judge.managers import RunningManager
from emu.network.devices.hardware import DevicePort
from emu.scenario.capture import Capture
from emu.scenario.packets import node_along, summary_of
from emu.wire import mad

if TYPE_CHECKING:
    from emu.scenario.emulation import Emulation

_REMEMBERED_SILENCES = 4096
_SHOWN_AS_SPANS = ("sweep_started", "phase", "sweep_finished")


class Timeline(Capture):
    OPENING, CLOSING = trace_events.OPENING, trace_events.CLOSING

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self._numbers = itertools.count(EVENTS.row + 1)

    def _attach(self, emulation: "Emulation") -> Callable[[], None]:
        return _Scribe(emulation, self._write, self._numbers).finish


class _Asked(NamedTuple):
    asker: DevicePort
    target: Node | None
    track: Track
    name: str
    sent_ns: int
    details: dict[str, Any]


class _Scribe:
    """Writes one emulation's part. A span is written when it ends."""

    def __init__(self, emulation: "Emulation", write: Callable[[bytes], None], numbers: Iterator[int]) -> None:
        self._emulation, self._write, self._numbers = emulation, write, numbers
        self._timeout_ns = emulation.setup.settings.timeout_ns
        self._rows: dict[int | None, list[Track]] = {}
        """By GUID. None is for the requests that lead to no node."""
        self._busy: set[Track] = set()
        self._awaited: dict[bytes, dict[DevicePort, _Asked]] = {}
        """By TID and asker, oldest first."""
        self._silences: dict[tuple[bytes, DevicePort], _Asked] = {}
        self._by_lid: dict[int, DevicePort] = {}
        self._managers = weakref.WeakKeyDictionary[RunningManager, Track]()
        self._under_way: dict[tuple[RunningManager, str], tuple[str, int, dict[str, Any]]] = {}
        write(trace_events.row_name(EVENTS, "faults and events"))
        emulation.network.transit.taps.append(self._see)
        emulation.journal.observers.append(self._mark)
        emulation.managers.observers.append(self._follow)

    def _see(self, time_ns: int, packet: bytes, source_lid: int, destination_lid: int, port: DevicePort) -> None:
        self._expire(time_ns)
        method, tid = packet[mad.METHOD_AT], packet[mad.TID]
        if method & mad.RESPONSE_BIT:
            self._answered(time_ns, packet, port)
        elif method in (mad.TRAP, mad.TRAP_REPRESS):
            node = self._holder_of(source_lid if method == mad.TRAP else destination_lid)
            self._write(trace_events.instant(self._free_row(node), "trap", summary_of(packet), time_ns, {}))
        else:
            if port in self._awaited.get(tid, ()):
                self._end(tid, port, time_ns, None)
            self._asked(time_ns, packet, destination_lid, port)

    def _asked(self, time_ns: int, packet: bytes, lid: int, port: DevicePort) -> None:
        fabric, tid = self._emulation.network.fabric, packet[mad.TID]
        details: dict[str, Any] = {"from": port.device.node.label, "tid": f"0x{tid.hex()}"}
        if packet[mad.CLASS_AT] == mad.CLASS_DIRECTED and lid == mad.PERMISSIVE_LID:
            target = node_along(fabric, port.end, path := mad.directed_path(packet))
            details["path"] = mad.path_text(path)
        else:
            target, details["lid"] = self._holder_of(lid), lid
        name, track = f"{mad.method_name(packet)} {mad.attribute_name(packet)}", self._free_row(target)
        earlier = self._silences.pop((tid, port), None)
        details |= {"modifier": mad.read_header(packet).modifier, "attempt": 1}
        if earlier is not None:
            details["attempt"] += earlier.details["attempt"]
            name += f", retry {earlier.details['attempt']}"
        self._busy.add(track)
        self._awaited.setdefault(tid, {})[port] = _Asked(port, target, track, name, time_ns, details)

    def _answered(self, time_ns: int, packet: bytes, port: DevicePort) -> None:
        """A reply is seen where it lands, unless a program sent it. Then it is seen where it leaves."""
        tid, node = packet[mad.TID], port.device.node
        askers = self._awaited.get(tid, {})
        asker = port if port in askers else next((each.asker for each in askers.values() if each.target is node), None)
        if asker is not None:
            self._end(tid, asker, time_ns, mad.status_of(packet))
        elif late := self._silences.get((tid, port)):
            self._write(trace_events.instant(self._free_row(late.target), "smp", "late reply", time_ns, late.details))

    def _end(self, tid: bytes, asker: DevicePort, time_ns: int, status: int | None) -> None:
        asked = self._awaited[tid].pop(asker)
        if not self._awaited[tid]:
            del self._awaited[tid]
        self._busy.remove(asked.track)
        if status is None or status & mad.STATUS_BUSY:
            self._silences[tid, asker] = asked
            if len(self._silences) > _REMEMBERED_SILENCES:
                del self._silences[next(iter(self._silences))]
        outcome = "no reply" if status is None else mad.status_text(status) if status else "answered"
        name = asked.name if status == 0 else f"{asked.name}: {outcome}"
        details = asked.details | {"outcome": outcome}
        self._write(trace_events.span(asked.track, "smp", name, asked.sent_ns, time_ns, details))

    def _expire(self, now_ns: int) -> None:
        while self._awaited:
            tid, askers = next(iter(self._awaited.items()))
            oldest = next(iter(askers.values()))
            if oldest.sent_ns + self._timeout_ns > now_ns:
                return
            self._end(tid, oldest.asker, oldest.sent_ns + self._timeout_ns, None)

    def _free_row(self, node: Node | None) -> Track:
        rows = self._rows.setdefault(node.guid if node else None, [])
        if free := next((track for track in rows if track not in self._busy), None):
            return free
        number, name = next(self._numbers), node.label if node else "no node"
        rows.append(Track(rows[0].group if rows else number, number))
        if len(rows) == 1:
            self._write(trace_events.group_name(rows[0], name))
        self._write(trace_events.row_name(rows[-1], name))
        return rows[-1]

    def _holder_of(self, lid: int) -> Node | None:
        if lid not in self._by_lid or self._by_lid[lid].lid != lid:
            devices = self._emulation.network.devices
            ports = (devices[node.guid].ports[number] for node, number in self._emulation.network.fabric.end_ports())
            self._by_lid = {port.lid: port for port in ports if port.lid}
        return self._by_lid[lid].device.node if lid in self._by_lid else None

    def _mark(self, event: Event) -> None:
        if event.kind not in _SHOWN_AS_SPANS:
            name = event.details["action"] if event.kind == "fault" else event.kind
            self._write(trace_events.instant(EVENTS, event.kind, name, event.time_ns, dict(event.details)))

    def _follow(self, manager: RunningManager, kind: str, details: dict[str, Any]) -> None:
        now_ns = self._emulation.kernel.now_ns
        if kind in _SHOWN_AS_SPANS:
            self._close(manager, "phase", {})
        if kind == "sweep_started":
            self._under_way[manager, "sweep"] = f"sweep {details['sweep']}", now_ns, details
        elif kind == "phase":
            self._under_way[manager, "phase"] = details["phase"], now_ns, details
        elif kind == "sweep_finished":
            self._close(manager, "sweep", details)

    def _close(self, manager: RunningManager, kind: str, more: dict[str, Any]) -> None:
        if (manager, kind) in self._under_way:
            if manager not in self._managers:
                track = self._managers[manager] = Track(EVENTS.group, next(self._numbers))
                host = self._emulation.setup.fabric.nodes.get(manager.at.guid)
                self._write(trace_events.row_name(track, f"manager on {host.label if host else hex(manager.at.guid)}"))
            name, start_ns, details = self._under_way.pop((manager, kind))
            now_ns = self._emulation.kernel.now_ns
            self._write(trace_events.span(self._managers[manager], kind, name, start_ns, now_ns, details | more))

    def finish(self) -> None:
        self._expire(now_ns := self._emulation.kernel.now_ns)
        for tid, askers in list(self._awaited.items()):
            for asker in list(askers):
                self._end(tid, asker, now_ns, None)
        for manager, kind in reversed(list(self._under_way)):
            self._close(manager, kind, {})
