"""RxD on the ports of hosts. Everything here runs inline, by call-backs; `Endpoint` is its async face."""

import functools
import itertools
from collections.abc import Callable

from emu.base.errors import UsageError
from emu.base.limits import DEFAULT_PKEY
from emu.fabric.model import End, EndRef
from emu.host.paths import PathCache
from emu.host.rxd.context import Departure, RxdSettings
from emu.host.rxd.errors import EndpointClosedError
from emu.host.rxd.protocol import Rxd
from emu.judge.journal import Journal
from emu.network.datapath.filtering import own_key
from emu.network.hardware import Device, DevicePort
from emu.network.network import Network
from emu.wire.datagram import Datagram
from emu.wire.path_records import PathRecord
from emu.wire.port_info import LMC
from emu.wire.rxd import KIND_AT, Kind

_RESERVED_TAGS = 0xFFFF << 48
_RUN_BITS, _SERIAL_BITS = 16, 32
SERIAL_MASK = (1 << _SERIAL_BITS) - 1

_QUEUE_PAIR = 0x48
_QUEUE_KEYS = 0x7FFFFFFF
"""A port's Q_Key is its GUID modulo this, so that a packet for a LID that has changed hands is refused."""
_HANDSHAKE = (int(Kind.RTS), int(Kind.CTS))


class Host:
    """The endpoint on one port, from when it is opened until it is closed or the node loses power."""

    def __init__(self, network: Network, port: DevicePort, name: bytes, settings: RxdSettings | None, boot: int):
        self.port, self.end, self.name = port, port.end, name
        self.rxd = Rxd(name, network.kernel, self._transmit, settings, boot)
        self.on_close: list[Callable[[], None]] = []
        self._kernel, self._datapath = network.kernel, network.datapath
        self._paths = PathCache(network.attach(port.end), network.kernel)
        self._queue_key = int.from_bytes(name, "little") % _QUEUE_KEYS
        self._last_handshakes: dict[tuple[int, int], tuple[bytes, int]] = {}
        self._datapath.receivers[port] = self._receive

    def close(self) -> None:
        if not self.rxd.closed:
            del self._datapath.receivers[self.port]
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
        """Its own port's, and so that of every host port of the subnet."""
        return 1 << LMC.read(self.port.info)

    def choose_lid(self, name: bytes, offset: int) -> None:
        self._paths.choose(int.from_bytes(name, "little"), offset)

    def _receive(self, datagram: Datagram, adapted: bool) -> None:
        if datagram.queue_key == self._queue_key:
            self.rxd.handle(datagram.payload, adapted)

    def _transmit(self, name: bytes, packet: bytes, departed: Departure | None) -> None:
        guid = int.from_bytes(name, "little")
        if packet[KIND_AT] in _HANDSHAKE and self.lid_count > 1:
            self._move_on_if_repeated(guid, packet)
        path = self._paths.current.get(guid)
        if path is None:
            self._paths.resolve(guid, functools.partial(self._send, packet, departed))
            return
        if packet[KIND_AT] in _HANDSHAKE:  # on a known path, that means that packets are not getting through
            self._paths.doubt(guid)
        self._send(packet, departed, path)

    def _move_on_if_repeated(self, guid: int, handshake: bytes) -> None:
        """RxD repeats a handshake after silence. Neither side knows which direction is broken, so both move on.

        Each kind of handshake gets its try on a new path. Else two hosts could push each other off their good ones.
        """
        key = guid, handshake[KIND_AT]
        if self._last_handshakes.get(key) == (handshake, self._paths.offset_of(guid)) and guid in self._paths.current:
            self._paths.move_on(guid, self.lid_count)
        self._last_handshakes[key] = handshake, self._paths.offset_of(guid)

    def _send(self, packet: bytes, departed: Departure | None, path: PathRecord | None) -> None:
        key = None if path is None else path.partition_key
        if key and (key != DEFAULT_PKEY or self.port.device.stored_blocks):
            key = own_key(self.port, key)
        if path is not None and key:
            lid, queue_key = path.destination_lid, path.destination_guid % _QUEUE_KEYS
            fields = (packet, self.port.lid, lid, path.service_level, _QUEUE_PAIR, queue_key, key, None)
            datagram = tuple.__new__(Datagram, fields)  # the constructor takes three times as long
            self._datapath.send(self.port, datagram, departed)
        elif departed is not None:
            departed(self._kernel.now_ns)


class Hosts:
    """The endpoints of one network. An endpoint's name is its port's GUID."""

    def __init__(self, network: Network, journal: Journal) -> None:
        self._network = network
        self._runs = itertools.count()
        self._latest: dict[End, Host] = {}
        self._boots: dict[bytes, int] = {}
        self._ends: dict[bytes, End] = {}
        network.on_power_change.append(self._power_changed)
        network.datapath.on_deadlock.append(
            lambda deadlock: journal.record("deadlock", {"links": deadlock.to_json()["links"]})
        )

    def new_tag(self) -> int:
        """For a run of traffic or a collective, which numbers its messages in the bits of SERIAL_MASK."""
        return _RESERVED_TAGS | next(self._runs) % (1 << _RUN_BITS) << _SERIAL_BITS

    def open(self, ref: EndRef, settings: RxdSettings | None = None) -> Host:
        """The endpoint that is open on a port, or else a new one."""
        name, port = self.name_of(ref), self._network.port(ref)
        host = self._latest.get(port.end)
        if host is not None and not host.rxd.closed:
            if settings not in (None, host.rxd.settings):
                raise UsageError(
                    f"{port.device.node.label} already has an endpoint with other settings; close it first"
                )
            return host
        if not port.device.powered:
            raise EndpointClosedError(f"{port.device.node.label} has no power")
        self._boots[name], self._ends[name] = self._boots.get(name, -1) + 1, port.end
        host = self._latest[port.end] = Host(self._network, port, name, settings, self._boots[name])
        return host

    def name_of(self, ref: EndRef) -> bytes:
        if isinstance(ref, End) and ref in self._latest:
            return self._latest[ref].name
        end = self._network.fabric.end(ref)
        node = self._network.fabric.nodes[end.guid]
        if node.is_switch:
            raise UsageError(f"{node.label} is a switch; endpoints are on hosts")
        return node.address(end.port).guid.to_bytes(8, "little").rstrip(b"\0")

    @property
    def used(self) -> list[End]:
        """The ports on which an endpoint has ever been opened."""
        return list(self._latest)

    def is_open(self, name: bytes) -> bool:
        return name in self._ends and not self._latest[self._ends[name]].rxd.closed

    def end_of(self, name: bytes) -> End:
        """The port of an endpoint that has sent something."""
        return self._ends[name]

    def _power_changed(self, device: Device) -> None:
        for port in () if device.powered else device.ports.values():
            if port.end in self._latest:
                self._latest[port.end].close()
