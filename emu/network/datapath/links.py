"""The state of the data path: frames, the lanes that queue them, and the counters of each port."""

from collections import Counter, deque
from collections.abc import Callable
from heapq import heappop

import attrs

from emu.network.datapath.arbitration import EvenArbiter, TableArbiter
from emu.network.devices.hardware import HOP_LATENCY_NS, Device, DevicePort
from emu.wire import port_info
from emu.wire.datagram import GLOBAL_ROUTE_BYTES, MAX_PAYLOAD_BYTES, OVERHEAD_BYTES, Datagram, encode

CREDIT_BYTES = 64
NEVER_NS = 1 << 62

_MOST_VISITS = 4
"""By copies of one packet to one switch. Tables with a loop would otherwise multiply it without end."""

_FULL_FRAME_CREDITS = -(-(MAX_PAYLOAD_BYTES + OVERHEAD_BYTES) // CREDIT_BYTES)
_LEAST_BUFFER_FRAMES = 4
_LIFE_UNIT_NS = 4096
_LONGEST_LIFE = 19
_SUSPICION_NS = 100_000


@attrs.define
class PortCounters:
    """Data packets only, since the node was powered on."""

    packets_sent: int = 0
    bytes_sent: int = 0
    packets_received: int = 0
    bytes_received: int = 0
    discards: int = 0
    """Meant to leave here, but the port was not Active, lacked the lane, its weight or the MTU, or timed them out."""
    expired: int = 0
    """The discards that the head-of-queue lifetime caused."""
    receive_errors: int = 0
    """Lost on the cable, or failed their checksum."""
    relay_errors: int = 0
    """Came in here with nowhere to go."""
    wait_ns: int = 0
    """Time for which a packet waited for credits while the link was idle."""
    filtered_in: int = 0
    """Came in here, and were dropped for their P_Key."""
    filtered_out: int = 0
    """Meant to leave here, and were dropped for their P_Key."""

    @property
    def dropped(self) -> int:
        """For any cause."""
        return self.discards + self.receive_errors + self.relay_errors + self.filtered_in + self.filtered_out

    def clear(self) -> None:
        for field in attrs.fields(PortCounters):
            setattr(self, field.name, 0)


class Frame:
    """A packet on its journey. Its bytes are put together only for a tap or a fault rule, which may damage them."""

    __slots__ = (
        "adapted", "channel", "credits", "damaged", "datagram", "departed", "fork", "held_in", "hops", "key", "level",
        "lid", "size", "source", "tail_ns",
    )  # fmt: skip
    channel: "Channel"
    """The cable that it last took."""

    def __init__(self, datagram: Datagram, source: DevicePort, departed: Callable[[int], None] | None) -> None:
        self.datagram, self.source, self.departed = datagram, source, departed
        payload, _, self.lid, self.level, _, _, self.key, route = datagram
        self.size = size = OVERHEAD_BYTES + (len(payload) + 3 & ~3) + (GLOBAL_ROUTE_BYTES if route else 0)
        self.credits = -(-size // CREDIT_BYTES)
        self.hops = self.tail_ns = 0
        self.adapted = False
        """Whether a switch has had a choice of ports for it, so that it may arrive out of order."""
        self.damaged: bytes | None = None
        self.held_in: Lane | None = None
        """The lane whose credits it has, until it leaves the buffer at that lane's far end."""
        self.fork: Fork | None = None
        """Where this copy of a multicast packet was made."""

    def to_bytes(self) -> bytes:
        return self.damaged or encode(self.datagram, self.source.lanes[self.level])

    def copy(self) -> "Frame":
        twin = Frame(self.datagram, self.source, None)
        for name in ("adapted", "channel", "damaged", "fork", "hops"):
            setattr(twin, name, getattr(self, name))
        return twin


class Channel:
    """One direction of a link, from when it comes up until it goes down."""

    __slots__ = (
        "arbiter", "arbitration", "backlog", "counters", "free_ns", "info", "lanes", "life_ns", "most_bytes",
        "patience_ns", "peer", "peer_counters", "port", "rate_mbps", "to_switch", "up", "usable", "wake_ns",
    )  # fmt: skip

    def __init__(self, port: DevicePort, peer: DevicePort, counters: PortCounters, peer_counters: PortCounters) -> None:
        assert port.wire is not None
        self.port, self.peer, self.counters, self.peer_counters = port, peer, counters, peer_counters
        self.rate_mbps = port.wire.width * port.wire.speed
        self.to_switch = peer.device.is_switch
        self.up = True
        self.free_ns = 0
        """When the last bit of the frame that it is sending leaves."""
        self.wake_ns = NEVER_NS
        """When it will next look for a frame to send."""
        self.backlog = 0
        """The size of all the frames that wait for it, in credits."""
        self.lanes: dict[int, Lane] = {}
        self.read_settings()

    def read_settings(self) -> None:
        info = self.info = self.port.info
        tables = self.arbitration = self.port.arbitration
        self.arbiter = EvenArbiter() if tables is None else TableArbiter(tables, port_info.VL_HIGH_LIMIT.read(info))
        self.usable: dict[int, Lane] = {}
        """The lanes that `open_lane` has allowed under these settings."""
        self.most_bytes = (128 << port_info.NEIGHBOUR_MTU.read(info)) + OVERHEAD_BYTES
        life = port_info.HEAD_OF_QUEUE_LIFE.read(info)
        self.life_ns = _LIFE_UNIT_NS << life if self.port.device.is_switch and life <= _LONGEST_LIFE else None
        self.patience_ns = min(_SUSPICION_NS, self.life_ns or _SUSPICION_NS)
        """A queue that has not moved for this long is searched for a deadlock."""

    def open_lane(self, number: int) -> "Lane | None":
        """None if the port would never send on that lane."""
        operational = port_info.DATA_LANES.get(port_info.OPERATIONAL_VLS.read(self.info), 1)
        if self.port.active and number < operational and self.arbiter.serves(number):
            self.usable[number] = self.lanes.setdefault(number, Lane(self, number))
        return self.usable.get(number)


class Lane:
    """The frames that wait for one lane of a channel, and the room in the buffer at its far end."""

    __slots__ = (
        "capacity", "channel", "credits", "deadlocked", "head_ns", "number", "queue", "returns", "urgent", "watch_ns",
    )  # fmt: skip

    def __init__(self, channel: Channel, number: int) -> None:
        self.channel, self.number = channel, number
        # Enough for a link of any speed to stay busy while its credits are on their way back.
        round_trip_credits = 2 * HOP_LATENCY_NS * channel.rate_mbps // (8000 * CREDIT_BYTES)
        self.capacity = max(_LEAST_BUFFER_FRAMES * _FULL_FRAME_CREDITS, round_trip_credits + 3 * _FULL_FRAME_CREDITS)
        self.credits = self.capacity
        self.returns: list[tuple[int, int]] = []
        """A heap of the credits that are on their way back, by arrival time."""
        self.queue: deque[Frame] = deque()
        self.urgent = 0
        """How many at the front of the queue have jumped it."""
        self.head_ns = 0
        """Since when its first frame has been the first."""
        self.deadlocked = False
        self.watch_ns = NEVER_NS
        """When its first frame will be checked for having waited too long."""

    def credits_at(self, now_ns: int) -> int:
        returns = self.returns
        while returns and returns[0][0] <= now_ns:
            self.credits += heappop(returns)[1]
        return self.credits


class Fork:
    """The copying of a multicast packet in a switch. It keeps its buffer there until the last copy has left."""

    def __init__(self, frame: Frame, release: Callable[[Frame, int], None]) -> None:
        self.frame, self._release = frame, release
        self._visits: Counter[Device] = frame.fork._visits if frame.fork else Counter()
        self._copies_left = self._last_departure_ns = 0

    def visit(self, switch: Device) -> bool:
        """False if the packet has been here too often."""
        self._visits[switch] += 1
        return self._visits[switch] <= _MOST_VISITS

    def copies(self, count: int) -> list[Frame]:
        self._copies_left = count
        twins = [self.frame.copy() for _ in range(count)]
        for twin in twins:
            twin.fork, twin.departed, twin.tail_ns = self, self._one_has_left, self.frame.tail_ns
        return twins

    def _one_has_left(self, time_ns: int) -> None:
        self._copies_left -= 1
        self._last_departure_ns = max(self._last_departure_ns, time_ns)
        if not self._copies_left:
            self._release(self.frame, self._last_departure_ns)
