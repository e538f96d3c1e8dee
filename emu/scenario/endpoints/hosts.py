"""RxD on the ports of hosts: each packet gets its path from the SA, and is sent as a UD datagram.

RxD is the reliable-datagram protocol in `emu/host/rxd`. Everything here runs as call-backs, with no task of its own.
`Endpoint` gives a script async calls on a `Host`. An endpoint's *name* is its port's GUID, as little-endian bytes.
"""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from emu.base.errors import UsageError
from emu.base.limits import DEFAULT_PKEY
from emu.fabric.model import End, EndRef
from emu.host.paths import Backlog, PathCache
from emu.host.rxd.context import Departure, EndpointClosedError, RxdSettings
from emu.host.rxd.protocol import Rxd
from emu.judge.journal import Journal
from emu.network.datapath.filtering import own_pkey
from emu.network.devices.hardware import Device, DevicePort
from emu.network.network import Network
from emu.wire.datagram import Datagram
from emu.wire.path_records import PathRecord
from emu.wire.port_info import LMC
from emu.wire.rxd import KIND_AT, Kind

# The tag of a message that emu sends itself has 16 bits of ones, then the number of its run, then its serial number.
_RESERVED_TAGS = 0xFFFF << 48
_RUN_BITS = 16
_SERIAL_BITS = 32
SERIAL_MASK = (1 << _SERIAL_BITS) - 1

_FIRST_JOB_QUEUE_PAIR = 0x100
_JOB_QUEUE_PAIRS = 1 << 23  # so that every number fits the 24 bits of a QPN
_QUEUE_KEYS = 0x7FFFFFFF
"""A port's Q_Key is its GUID modulo this, so that a packet for a LID that has changed hands is refused."""
_HANDSHAKE = (int(Kind.RTS), int(Kind.CTS))


class QueuePair(NamedTuple):
    """A job uses the same queue pair number on all its hosts, so that the endpoints of two jobs never meet."""

    number: int
    sl: int | None = None
    """If this is given, it takes the place of the SL in each path record."""


USUAL_QUEUE_PAIR = QueuePair(0x48)
"""The queue pair of the endpoints that a script opens."""


class Host:
    """An endpoint on one port, from when it is opened until it is closed or the node loses power."""

    def __init__(
        self,
        network: Network,
        port: DevicePort,
        name: bytes,
        settings: RxdSettings | None,
        boot: int,
        pair: QueuePair,
        on_port: "dict[int, Host]",
        leave_port: Callable[[], None],
    ) -> None:
        self.port = port
        self.end = port.end
        self.name = name
        self.rxd = Rxd(name, network.kernel, self._transmit, settings, boot)
        self.on_close: list[Callable[[], None]] = []
        self._kernel = network.kernel
        self._datapath = network.datapath
        self._paths = PathCache(network.attach(port.end), network.kernel, self._backlog_now)
        self._queue_pair, self._sl = pair
        self._on_port = on_port
        self._leave_port = leave_port
        self._send_queue = collections.deque[tuple[Datagram, Departure]]()
        self._dequeued = 0
        self.queue_key = int.from_bytes(name, "little") % _QUEUE_KEYS
        self._last_handshakes: dict[tuple[int, int], tuple[bytes, int]] = {}
        """By peer GUID and kind of packet: the last RTS or CTS, and the offset of the LID to which it went."""

    def close(self) -> None:
        if not self.rxd.closed:
            self._leave_port()
            self._paths.close()
            self.rxd.close()
            for observer in self.on_close:
                observer()

    def knows_path(self, name: bytes) -> bool:
        return int.from_bytes(name, "little") in self._paths.current

    def look_up_path(self, name: bytes) -> None:
        self._paths.resolve(int.from_bytes(name, "little"), lambda _: None)

    @property
    def lid_count(self) -> int:
        """How many LIDs this port has. Every host port of a subnet has the same LMC."""
        return 1 << LMC.read(self.port.info)

    def choose_lid(self, name: bytes, offset: int) -> None:
        self._paths.choose(int.from_bytes(name, "little"), offset)

    def _transmit(self, name: bytes, packet: bytes, departed: Departure | None) -> None:
        guid = int.from_bytes(name, "little")
        if packet[KIND_AT] in _HANDSHAKE and self.lid_count > 1:
            self._move_on_if_repeated(guid, packet)
        path = self._paths.current.get(guid)
        if path is None:
            self._paths.resolve(guid, functools.partial(self._send, packet, departed))
            return
        if packet[KIND_AT] in _HANDSHAKE:  # a handshake on a known path means that packets are not getting through
            self._paths.doubt(guid)
        self._send(packet, departed, path)

    def _move_on_if_repeated(self, guid: int, handshake: bytes) -> None:
        """Go on to the peer's next LID if RxD repeats a handshake, which it does after silence.

        Neither host knows which direction is broken, so both move on. An RTS and a CTS are each tried once on a new
        path before moving on again. Otherwise two hosts could keep pushing each other off paths that work.
        """
        key = guid, handshake[KIND_AT]
        if self._last_handshakes.get(key) == (handshake, self._paths.offset_of(guid)) and guid in self._paths.current:
            self._paths.move_on(guid, self.lid_count)
        self._last_handshakes[key] = handshake, self._paths.offset_of(guid)

    def _send(self, packet: bytes, departed: Departure | None, path: PathRecord | None) -> None:
        pkey = None if path is None else path.partition_key
        if pkey and (pkey != DEFAULT_PKEY or self.port.device.stored_blocks):
            pkey = own_pkey(self.port, pkey)
        if path is None or not pkey:  # the packet is dropped, and RxD will send it again
            if departed is not None:
                departed(self._kernel.now_ns)
            return
        qkey = path.destination_guid % _QUEUE_KEYS
        sl = path.service_level if self._sl is None else self._sl
        fields = (packet, self.port.lid, path.destination_lid, sl, self._queue_pair, qkey, pkey, None)
        datagram = tuple.__new__(Datagram, fields)  # the constructor takes three times as long
        if departed is None or self._queue_pair == USUAL_QUEUE_PAIR.number:
            self._datapath.send(self.port, datagram, departed)
        else:
            self._send_queue.append((datagram, departed))
            if len(self._send_queue) == 1:
                self._offer_first()

    def _backlog_now(self) -> Backlog:
        """This covers all endpoints of the port, since the SA hears only the first that answers."""
        frames = self._datapath.last_queued(self.port)
        goals = {host: host._dequeued + len(host._send_queue) for host in self._on_port.values()}

        def is_waiting() -> bool:
            in_jobs = any(host._dequeued < goal and not host.rxd.closed for host, goal in goals.items())
            return in_jobs or any(frame.departed for frame in frames)

        return is_waiting

    def _offer_first(self) -> None:
        """A job gives its port one packet at a time, so that jobs which share a host and a VL alternate."""
        datagram, departed = self._send_queue[0]

        def on_departure(time_ns: int) -> None:
            departed(time_ns)
            self._kernel.call_at(self._kernel.now_ns, self._offer_next)

        self._datapath.send(self.port, datagram, on_departure)

    def _offer_next(self, _: object) -> None:
        self._send_queue.popleft()
        self._dequeued += 1
        if self._send_queue and not self.rxd.closed:
            self._offer_first()


class Hosts:
    """The endpoints of one network."""

    def __init__(self, network: Network, journal: Journal) -> None:
        self._network = network
        self._runs = itertools.count()
        self._queue_pairs = itertools.count()
        self._open: dict[End, dict[int, Host]] = {}
        """The open endpoints by queue pair, for each port that has ever had one."""
        self._names: dict[End, bytes] = {}
        self._boots: dict[tuple[bytes, int], int] = {}
        self._ends: dict[bytes, End] = {}
        network.on_power_change.append(self._power_changed)
        network.datapath.on_deadlock.append(
            lambda deadlock: journal.record("deadlock", {"links": deadlock.to_json()["links"]})
        )

    def new_tag(self) -> int:
        """A tag for one run of traffic or one collective, which numbers its messages in the bits of SERIAL_MASK."""
        return _RESERVED_TAGS | next(self._runs) % (1 << _RUN_BITS) << _SERIAL_BITS

    def new_queue_pair(self, sl: int | None) -> QueuePair:
        """A queue pair for a job that opens endpoints of its own, and closes them when it ends."""
        return QueuePair(_FIRST_JOB_QUEUE_PAIR + next(self._queue_pairs) % _JOB_QUEUE_PAIRS, sl)

    def open(self, ref: EndRef, settings: RxdSettings | None = None, pair: QueuePair = USUAL_QUEUE_PAIR) -> Host:
        """The endpoint that is open on a port, or else a new one."""
        name = self.name_of(ref)
        port = self._network.port(ref)
        if (host := self._open.get(port.end, {}).get(pair.number)) is not None:
            if settings not in (None, host.rxd.settings):
                raise UsageError(
                    f"{port.device.node.label} already has an endpoint with other settings; close it first"
                )
            return host
        if not port.device.powered:
            raise EndpointClosedError(f"{port.device.node.label} has no power")
        boot = self._boots[name, pair.number] = self._boots.get((name, pair.number), -1) + 1
        self._ends[name] = port.end
        self._names[port.end] = name
        on_port = self._open.setdefault(port.end, {})
        leave_port = functools.partial(self._forget, port, pair.number)
        host = on_port[pair.number] = Host(self._network, port, name, settings, boot, pair, on_port, leave_port)
        self._network.datapath.receivers[port] = functools.partial(_receive, on_port)
        return host

    def name_of(self, ref: EndRef) -> bytes:
        if isinstance(ref, End) and ref in self._names:
            return self._names[ref]
        end = self._network.fabric.end(ref)
        node = self._network.fabric.nodes[end.guid]
        if node.is_switch:
            raise UsageError(f"{node.label} is a switch; endpoints are on hosts")
        return node.address(end.port).guid.to_bytes(8, "little").rstrip(b"\0")

    @property
    def used(self) -> list[End]:
        """The ports on which an endpoint has ever been opened."""
        return list(self._open)

    def is_open(self, name: bytes) -> bool:
        return name in self._ends and USUAL_QUEUE_PAIR.number in self._open[self._ends[name]]

    def end_of(self, name: bytes) -> End:
        """The port of an endpoint that has sent something."""
        return self._ends[name]

    def _power_changed(self, device: Device) -> None:
        for port in () if device.powered else device.ports.values():
            for host in list(self._open.get(port.end, {}).values()):
                host.close()

    def _forget(self, port: DevicePort, queue_pair: int) -> None:
        del self._open[port.end][queue_pair]
        if not self._open[port.end]:
            del self._network.datapath.receivers[port]


def _receive(on_port: dict[int, Host], datagram: Datagram, adapted: bool) -> None:
    host = on_port.get(datagram.queue_pair)
    if host is not None and datagram.queue_key == host.queue_key:
        host.rxd.handle(datagram.payload, adapted)
