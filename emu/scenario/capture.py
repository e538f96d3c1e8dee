"""Recording the packets of a run: in a pcap file, in a timeline for Perfetto, or in words.

In a timeline each node has a group of rows, with a span for each request that is sent to the node. The span ends when
the reply arrives. Requests that overlap take further rows. Each of emu's managers has a row of sweeps and phases, and
faults are marked.
"""

import abc
import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import attrs

from emu.base.events import Event
from emu.base.files import PathLike, failure_to_write, whole_file
from emu.base.text import printable
from emu.fabric.model import End, Fabric, Node
from emu.formats import pcap, trace_events
from emu.formats.trace_events import EVENTS, Track
from emu.judge.managers import RunningManager
from emu.network.datapath.forwarding import TRACED
from emu.network.devices.hardware import DevicePort
from emu.network.rules import Packet
from emu.scenario.emulation import Emulation
from emu.wire import mad

_LAST_PACKETS = 8
_MAX_UNANSWERED = 4096
"""How many unanswered requests a timeline remembers, in order to recognise their retries and late replies."""
_SHOWN_AS_SPANS = ("sweep_started", "phase", "sweep_finished")


@attrs.define(repr=False)
class SeenPacket(Packet):
    """A packet that `Subnet.watch` saw. It is a copy, so changing it changes nothing on the wire."""

    time_ns: int

    def __str__(self) -> str:
        what = f"{len(self.data)} bytes of data" if self.kind == "data" else summary_of(self.data)
        to = f" to {self.destination.label}" if self.destination else ""
        return _line(self.time_ns, f"{what} from {self.source.label}{to}")


def summary_of(packet: bytes) -> str:
    """A MAD in a few words, such as `Get PortInfo of port 3`."""
    header = mad.read_header(packet)
    text = f"{mad.method_name(packet)} {mad.attribute_name(packet)}"
    if mad.is_smp(packet) and header.attribute in mad.MODIFIER_NAMES:
        text += f" of {mad.MODIFIER_NAMES[header.attribute]} {header.modifier}"
    return text + (f", {mad.status_text(status)}," if (status := mad.status_of(packet)) else "")


def last_packets(emulation: Emulation) -> Iterator[str]:
    """A line for each of the last packets that were sent. The fabric may have stopped.

    They come from the trace, which every run keeps anyway. The trace does not say who sent a packet, so the node at the
    end of a directed route is named only if just one port can have sent SMPs.
    """
    fabric = emulation.network.fabric
    port_guids = {node.address(port).guid for node, port in fabric.end_ports()}
    opened = {driver.attachment.guid for driver in emulation.drivers} & port_guids
    senders = emulation.managers.places | {fabric.end(guid) for guid in opened}
    sent = [(time_ns, data) for time_ns, data in emulation.network.trace.latest() if time_ns <= emulation.kernel.now_ns]
    for time_ns, data in sorted(sent, key=lambda each: each[0])[-_LAST_PACKETS:]:
        if len(data) != mad.MAD_BYTES:
            source_lid, lid, sl, size, _ = TRACED.unpack(data)
            yield _line(time_ns, f"{size} bytes of data from LID {source_lid} to LID {lid} on SL {sl}")
        elif data[mad.CLASS_AT] != mad.CLASS_DIRECTED:
            yield _line(time_ns, f"{summary_of(data)} by LID")
        else:
            path = mad.directed_path(data)
            node = _node_along(fabric, min(senders), path) if len(senders) == 1 else None
            way = "from" if data[mad.METHOD_AT] & mad.RESPONSE_BIT else "to"
            yield _line(time_ns, f"{summary_of(data)} {way} {f'{node.label} at ' if node else ''}{mad.path_text(path)}")


def _line(time_ns: int, text: str) -> str:
    return printable(f"{time_ns / 1e9:.9f} s  {text}")


def _node_along(fabric: Fabric, start: End, path: bytes) -> Node | None:
    """Where a directed route leads over the cables that are plugged in, working or not."""
    node = fabric.nodes.get(start.guid)
    for hop, port in enumerate(path[1:]):
        if node is None or port not in node.links or not (node.is_switch or (hop, port) == (0, start.port)):
            return None
        node = fabric.nodes[node.links[port].peer_guid]
    return node


class Capture(abc.ABC):
    """One file for all the fabrics that run inside the outermost `writing()` block. The first fabric opens the file."""

    HEADER = b""
    TRAILER = b""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._file = contextlib.ExitStack()
        self._stream: BinaryIO | None = None
        self._depth = 0
        self._failure: Exception | None = None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Finish the file at the end of the block, even if the run fails. An interrupted run leaves no file."""
        self._depth += 1
        try:
            yield
        except BaseException as error:
            if self._depth == 1 and not isinstance(error, Exception):
                self._stream = None
                self._file.__exit__(type(error), error, None)
            raise
        finally:
            self._depth -= 1
            if not self._depth and self._stream is not None:
                self._finish()

    def listen_to(self, emulation: Emulation) -> Callable[[], None]:
        """Record an emulation from now on. Returns what to call when it ends."""
        if self._stream is None:
            self._stream = self._file.enter_context(whole_file(self.path))
            self._write(self.HEADER)
        return self._tap(emulation)

    @abc.abstractmethod
    def _tap(self, emulation: Emulation) -> Callable[[], None]: ...

    def _write(self, data: bytes) -> None:
        """Only the first failed write raises. The run goes on writing as it shuts down, which must not fail too."""
        if self._stream is None or self._failure is not None:
            return
        try:
            self._stream.write(data)
        except OSError as error:
            self._failure = failure_to_write(self.path, error)
            raise self._failure from None

    def _finish(self) -> None:
        """Close the file. The error of a failed write is raised again, in case the task that met it caught it."""
        with self._file:
            try:
                self._write(self.TRAILER)
            finally:
                self._stream = None
            if self._failure is not None:
                raise self._failure


class Pcap(Capture):
    HEADER = pcap.FILE_HEADER

    def _tap(self, emulation: Emulation) -> Callable[[], None]:
        emulation.network.transit.taps.append(lambda *seen: self._write(pcap.mad_record(*seen[:4])))
        emulation.network.datapath.taps.append(lambda *seen: self._write(pcap.record(*seen)))
        return lambda: None


class Timeline(Capture):
    HEADER = trace_events.OPENING
    TRAILER = trace_events.CLOSING

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self._row_numbers = itertools.count(EVENTS.row + 1)

    def _tap(self, emulation: Emulation) -> Callable[[], None]:
        return _SpanWriter(emulation, self._write, self._row_numbers).finish


class _Request(NamedTuple):
    target: Node | None
    row: Track
    name: str
    sent_ns: int
    details: dict[str, Any]


class _SpanWriter:
    """Writes one emulation's part of a timeline. It pairs requests with replies, and writes each span when it ends."""

    def __init__(self, emulation: Emulation, write: Callable[[bytes], None], row_numbers: Iterator[int]) -> None:
        self._emulation = emulation
        self._write = write
        self._row_numbers = row_numbers
        self._timeout_ns = emulation.setup.settings.timeout_ns
        self._rows: dict[int | None, list[Track]] = {}
        """By node GUID. None is for the requests that lead to no node."""
        self._busy_rows: set[Track] = set()
        self._awaited: dict[bytes, dict[DevicePort, _Request]] = {}
        """The requests that await a reply, by TID and sender, oldest first."""
        self._unanswered: dict[tuple[bytes, DevicePort], _Request] = {}
        """The latest requests that timed out or were answered as busy, to recognise retries and late replies."""
        self._ports_by_lid: dict[int, DevicePort] = {}
        self._manager_rows = weakref.WeakKeyDictionary[RunningManager, Track]()
        self._under_way: dict[tuple[RunningManager, str], tuple[str, int, dict[str, Any]]] = {}
        """The name, the start and the details of each manager's present `sweep` and `phase`."""
        write(trace_events.row_name(EVENTS, "faults and events"))
        emulation.network.transit.taps.append(self._on_mad)
        emulation.journal.observers.append(self._on_event)
        emulation.managers.observers.append(self._on_manager_event)

    def finish(self) -> None:
        now_ns = self._emulation.kernel.now_ns
        self._expire(now_ns)
        for tid, senders in list(self._awaited.items()):
            for sender in list(senders):
                self._end_request(tid, sender, now_ns, None)
        for manager, kind in reversed(list(self._under_way)):
            self._end_manager_span(manager, kind, {})

    def _on_mad(self, time_ns: int, packet: bytes, source_lid: int, destination_lid: int, port: DevicePort) -> None:
        self._expire(time_ns)
        method = packet[mad.METHOD_AT]
        if method & mad.RESPONSE_BIT:
            self._on_reply(time_ns, packet, port)
        elif method in (mad.TRAP, mad.TRAP_REPRESS):
            node = self._node_with(source_lid if method == mad.TRAP else destination_lid)
            self._write(trace_events.instant(self._free_row(node), "trap", summary_of(packet), time_ns, {}))
        else:
            self._on_request(time_ns, packet, destination_lid, port)

    def _on_request(self, time_ns: int, packet: bytes, lid: int, sender: DevicePort) -> None:
        tid = packet[mad.TID]
        if sender in self._awaited.get(tid, ()):
            self._end_request(tid, sender, time_ns, None)
        details: dict[str, Any] = {"from": sender.device.node.label, "tid": f"0x{tid.hex()}"}
        if packet[mad.CLASS_AT] == mad.CLASS_DIRECTED and lid == mad.PERMISSIVE_LID:
            path = mad.directed_path(packet)
            target = _node_along(self._emulation.network.fabric, sender.end, path)
            details["path"] = mad.path_text(path)
        else:
            target = self._node_with(lid)
            details["lid"] = lid
        earlier = self._unanswered.pop((tid, sender), None)
        retries = earlier.details["attempt"] if earlier else 0
        details |= {"modifier": mad.read_header(packet).modifier, "attempt": retries + 1}
        name = f"{mad.method_name(packet)} {mad.attribute_name(packet)}" + (f", retry {retries}" if retries else "")
        row = self._free_row(target)
        self._busy_rows.add(row)
        self._awaited.setdefault(tid, {})[sender] = _Request(target, row, name, time_ns, details)

    def _on_reply(self, time_ns: int, packet: bytes, port: DevicePort) -> None:
        """`port` is the requester's port or, if a program sent the reply, the port from which the reply leaves."""
        tid = packet[mad.TID]
        awaited = self._awaited.get(tid, {})
        answered_here = (sender for sender, request in awaited.items() if request.target is port.device.node)
        if (sender := port if port in awaited else next(answered_here, None)) is not None:
            self._end_request(tid, sender, time_ns, mad.status_of(packet))
        elif late := self._unanswered.get((tid, port)):
            self._write(trace_events.instant(self._free_row(late.target), "smp", "late reply", time_ns, late.details))

    def _end_request(self, tid: bytes, sender: DevicePort, time_ns: int, status: int | None) -> None:
        """`status` is that of the reply, or None if there was none."""
        request = self._awaited[tid].pop(sender)
        if not self._awaited[tid]:
            del self._awaited[tid]
        self._busy_rows.remove(request.row)
        if status is None or status & mad.STATUS_BUSY:
            self._unanswered[tid, sender] = request
            if len(self._unanswered) > _MAX_UNANSWERED:
                del self._unanswered[next(iter(self._unanswered))]
        outcome = "no reply" if status is None else mad.status_text(status) if status else "answered"
        name = request.name if status == 0 else f"{request.name}: {outcome}"
        details = request.details | {"outcome": outcome}
        self._write(trace_events.span(request.row, "smp", name, request.sent_ns, time_ns, details))

    def _expire(self, now_ns: int) -> None:
        while self._awaited:
            tid, requests = next(iter(self._awaited.items()))
            sender, oldest = next(iter(requests.items()))
            if oldest.sent_ns + self._timeout_ns > now_ns:
                return
            self._end_request(tid, sender, oldest.sent_ns + self._timeout_ns, None)

    def _free_row(self, node: Node | None) -> Track:
        rows = self._rows.setdefault(node.guid if node else None, [])
        if free := next((row for row in rows if row not in self._busy_rows), None):
            return free
        number = next(self._row_numbers)
        name = node.label if node else "no node"
        rows.append(Track(rows[0].group if rows else number, number))
        if len(rows) == 1:
            self._write(trace_events.group_name(rows[0], name))
        self._write(trace_events.row_name(rows[-1], name))
        return rows[-1]

    def _node_with(self, lid: int) -> Node | None:
        if lid not in self._ports_by_lid or self._ports_by_lid[lid].lid != lid:
            network = self._emulation.network
            ports = (network.devices[node.guid].ports[number] for node, number in network.fabric.end_ports())
            self._ports_by_lid = {port.lid: port for port in ports if port.lid}
        return self._ports_by_lid[lid].device.node if lid in self._ports_by_lid else None

    def _on_event(self, event: Event) -> None:
        if event.kind not in _SHOWN_AS_SPANS:
            name = event.details["action"] if event.kind == "fault" else event.kind
            self._write(trace_events.instant(EVENTS, event.kind, name, event.time_ns, dict(event.details)))

    def _on_manager_event(self, manager: RunningManager, kind: str, details: dict[str, Any]) -> None:
        now_ns = self._emulation.kernel.now_ns
        if kind in _SHOWN_AS_SPANS:
            self._end_manager_span(manager, "phase", {})
        if kind == "sweep_started":
            self._under_way[manager, "sweep"] = f"sweep {details['sweep']}", now_ns, details
        elif kind == "phase":
            self._under_way[manager, "phase"] = details["phase"], now_ns, details
        elif kind == "sweep_finished":
            self._end_manager_span(manager, "sweep", details)

    def _end_manager_span(self, manager: RunningManager, kind: str, outcome: dict[str, Any]) -> None:
        if (manager, kind) not in self._under_way:
            return
        if manager not in self._manager_rows:
            row = self._manager_rows[manager] = Track(EVENTS.group, next(self._row_numbers))
            host = self._emulation.setup.fabric.nodes.get(manager.at.guid)
            self._write(trace_events.row_name(row, f"manager on {host.label if host else hex(manager.at.guid)}"))
        name, start_ns, details = self._under_way.pop((manager, kind))
        now_ns = self._emulation.kernel.now_ns
        self._write(trace_events.span(self._manager_rows[manager], kind, name, start_ns, now_ns, details | outcome))
