"""The state of the data path: frames, the links that carry them, and the arbiters that choose a link's next VL.

A `Frame` is a data packet in transit. A `Channel` is one direction of a link. It has a `Lane` for each VL in use, which
queues frames and counts the credits for the buffer at the far end. `flow.py` moves frames through channels.

Rates are in Mbit/s, so sending takes `8000 * bytes / rate_mbps` nanoseconds.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from heapq import heappop
from typing import final

import attrs

from emu.network.devices.hardware import HOP_LATENCY_NS, Arbitration, Device, DevicePort
from emu.wire import port_info
from emu.wire.datagram import GRH_BYTES, MAX_PAYLOAD_BYTES, OVERHEAD_BYTES, Datagram, encode

CREDIT_BYTES = 64
NEVER_NS = 1 << 62

_MOST_VISITS = 4
"""How many copies of a multicast packet one switch forwards. Tables with a loop would multiply it without end."""

_FULL_FRAME_CREDITS = -(-(MAX_PAYLOAD_BYTES + OVERHEAD_BYTES) // CREDIT_BYTES)
_LEAST_BUFFER_FRAMES = 4
_LIFETIME_UNIT_NS = 4096  # the head-of-queue lifetime is this times 2 to the power of HOQLife
_LONGEST_LIFETIME_CODE = 19  # higher codes mean that there is no limit
_DEADLOCK_SEARCH_NS = 100_000  # how long a queue stands still before a search for a deadlock starts
_CREDITS_PER_HIGH_LIMIT = 64  # VLHighLimit counts in units of 4,096 bytes
_NO_HIGH_LIMIT = 255


@attrs.define
class PortCounters:
    """A port's counts of data packets, since its node was powered on."""

    packets_sent: int = 0
    bytes_sent: int = 0
    packets_received: int = 0
    bytes_received: int = 0
    discards: int = 0
    """Packets that timed out here, exceeded the MTU, found the port not Active, or had no operational, weighted VL."""
    expired: int = 0
    """The discards that the head-of-queue lifetime caused."""
    receive_errors: int = 0
    """Packets that were lost on the cable, or failed their checksum."""
    relay_errors: int = 0
    """Packets that came in here and had nowhere to go."""
    wait_ns: int = 0
    """The time for which a packet waited for credits while the link was idle."""
    filtered_in: int = 0
    """Packets that were dropped for their P_Key as they came in."""
    filtered_out: int = 0
    """Packets that were dropped for their P_Key as they were about to leave."""

    @property
    def dropped(self) -> int:
        """The packets that were dropped here, for any cause."""
        return self.discards + self.receive_errors + self.relay_errors + self.filtered_in + self.filtered_out

    def clear(self) -> None:
        for field in attrs.fields(PortCounters):
            setattr(self, field.name, 0)


@final
class Frame:
    """A data packet in transit. Its bytes are built only if a tap or a fault rule needs to see them."""

    __slots__ = (
        "adapted", "channel", "credits", "damaged", "datagram", "departed", "dlid", "fork", "held_in", "hops", "pkey",
        "size", "sl", "source", "tail_ns",
    )  # fmt: skip
    channel: "Channel"
    """The channel that the frame was last sent on."""

    def __init__(self, datagram: Datagram, source: DevicePort, departed: Callable[[int], None] | None) -> None:
        self.datagram = datagram
        self.source = source
        self.departed = departed
        """Called with the time at which the frame left its host or, if it is a multicast copy, the copying switch."""
        payload, _, self.dlid, self.sl, _, _, self.pkey, grh = datagram
        self.size = OVERHEAD_BYTES + (len(payload) + 3 & ~3) + (GRH_BYTES if grh else 0)
        self.credits = -(-self.size // CREDIT_BYTES)
        self.hops = 0
        self.tail_ns = 0
        """When its last bit reaches the far end of `channel`."""
        self.adapted = False
        """Whether a switch has had a choice of ports for it, so that it may arrive out of order."""
        self.damaged: bytes | None = None
        """Its bytes, if a fault rule has changed them."""
        self.held_in: Lane | None = None
        """The lane whose credits the frame holds, until the frame leaves the buffer at that lane's far end."""
        self.fork: Fork | None = None
        """Where this copy of a multicast packet was made."""

    def to_bytes(self) -> bytes:
        return self.damaged or encode(self.datagram, self.source.lanes[self.sl])

    def copy(self) -> "Frame":
        twin = Frame(self.datagram, self.source, None)
        twin.adapted = self.adapted
        twin.channel = self.channel
        twin.damaged = self.damaged
        twin.fork = self.fork
        twin.hops = self.hops
        return twin


class Channel:
    """One direction of a link, from when it comes up until it goes down."""

    __slots__ = (
        "arbiter", "arbitration", "backlog", "counters", "free_ns", "info", "lanes", "life_ns", "max_frame_bytes",
        "peer", "peer_counters", "port", "rate_mbps", "stall_limit_ns", "to_switch", "up", "usable", "wake_ns",
    )  # fmt: skip

    def __init__(self, port: DevicePort, peer: DevicePort, counters: PortCounters, peer_counters: PortCounters) -> None:
        assert port.wire is not None
        self.port = port
        self.peer = peer
        self.counters = counters
        self.peer_counters = peer_counters
        self.rate_mbps = port.wire.width * port.wire.speed
        self.to_switch = peer.device.is_switch
        self.up = True
        self.free_ns = 0
        """When the last bit of the frame that it is sending leaves."""
        self.wake_ns = NEVER_NS
        """When the channel will next look for a frame to send."""
        self.backlog = 0
        """The total size of the frames in all its lanes' queues, in credits."""
        self.lanes: dict[int, Lane] = {}
        self.read_settings()

    def read_settings(self) -> None:
        """Read the port's PortInfo and arbitration tables. A Set replaces those objects, so `is` detects a change."""
        info = self.info = self.port.info
        tables = self.arbitration = self.port.arbitration
        self.arbiter = EvenArbiter() if tables is None else TableArbiter(tables, port_info.VL_HIGH_LIMIT.read(info))
        self.usable: dict[int, Lane] = {}
        """The lanes that `open_lane` has allowed since the settings last changed, by VL."""
        self.max_frame_bytes = (128 << port_info.NEIGHBOUR_MTU.read(info)) + OVERHEAD_BYTES
        life = port_info.HEAD_OF_QUEUE_LIFE.read(info)
        has_lifetime = self.port.device.is_switch and life <= _LONGEST_LIFETIME_CODE
        self.life_ns = _LIFETIME_UNIT_NS << life if has_lifetime else None
        """The head-of-queue lifetime, if there is one."""
        self.stall_limit_ns = min(_DEADLOCK_SEARCH_NS, self.life_ns or _DEADLOCK_SEARCH_NS)
        """A frame that has been first in its queue for this long has stalled, and starts a search for a deadlock."""

    def open_lane(self, number: int) -> "Lane | None":
        """Return the lane of this VL, or None if the port would never send on it."""
        operational = port_info.DATA_LANES.get(port_info.OPERATIONAL_VLS.read(self.info), 1)
        if self.port.active and number < operational and self.arbiter.serves(number):
            self.usable[number] = self.lanes.setdefault(number, Lane(self, number))
        return self.usable.get(number)


class Lane:
    """The frames that wait for one lane of a channel, and the room in the buffer at its far end."""

    __slots__ = (
        "capacity", "channel", "credits", "deadlocked", "head_check_ns", "head_since_ns", "number", "queue", "returns",
        "urgent",
    )  # fmt: skip

    def __init__(self, channel: Channel, number: int) -> None:
        self.channel = channel
        self.number = number
        # The buffer is large enough for a link of any speed to stay busy while its credits are on their way back.
        round_trip_credits = 2 * HOP_LATENCY_NS * channel.rate_mbps // (8000 * CREDIT_BYTES)
        self.capacity = max(_LEAST_BUFFER_FRAMES * _FULL_FRAME_CREDITS, round_trip_credits + 3 * _FULL_FRAME_CREDITS)
        self.credits = self.capacity
        self.returns: list[tuple[int, int]] = []
        """A heap of the credits that are on their way back, by arrival time."""
        self.queue: deque[Frame] = deque()
        self.urgent = 0
        """How many frames at the front of the queue are urgent ones (see `FlowControl.offer`)."""
        self.head_since_ns = 0
        """When the queue last moved, or stopped being empty."""
        self.deadlocked = False
        """Whether a search has found its first frame to be stuck for good."""
        self.head_check_ns = NEVER_NS
        """When the first frame will next be checked for a deadlock and for the end of its lifetime."""

    def credits_at(self, now_ns: int) -> int:
        returns = self.returns
        while returns and returns[0][0] <= now_ns:
            self.credits += heappop(returns)[1]
        return self.credits


class Fork:
    """The replication of a multicast packet in one switch.

    The original holds its buffer until the last copy has left.
    """

    def __init__(self, frame: Frame, release: Callable[[Frame, int], None]) -> None:
        self.frame = frame
        self._release = release
        self._visits: Counter[Device] = frame.fork._visits if frame.fork else Counter()
        self._copies_left = 0
        self._last_departure_ns = 0

    def visit(self, switch: Device) -> bool:
        """Count a visit of the packet, or of any copy of it, to a switch. Return False if there have been too many."""
        self._visits[switch] += 1
        return self._visits[switch] <= _MOST_VISITS

    def copies(self, count: int) -> list[Frame]:
        self._copies_left = count
        twins = [self.frame.copy() for _ in range(count)]
        for twin in twins:
            twin.fork = self
            twin.departed = self._one_has_left
            twin.tail_ns = self.frame.tail_ns
        return twins

    def _one_has_left(self, time_ns: int) -> None:
        self._copies_left -= 1
        self._last_departure_ns = max(self._last_departure_ns, time_ns)
        if not self._copies_left:
            self._release(self.frame, self._last_departure_ns)


class EvenArbiter:
    """The arbiter of a port whose tables were never written. It shares the bandwidth equally by fair queueing."""

    def __init__(self) -> None:
        self._clock = 0
        self._finishes: dict[int, int] = {}
        """The virtual finish time of each VL's last packet. Like `_clock`, it is measured in credits sent."""

    def serves(self, lane: int) -> bool:
        return True

    def choose(self, ready: Mapping[int, int]) -> int:
        """Pick a VL. `ready` maps each VL that can send now to the size of its first packet, in credits."""
        lane = min(ready, key=lambda each: self._finishes.get(each, 0))
        self._clock = max(self._clock, self._finishes.get(lane, 0))  # so that being idle earns a VL no extra share
        self._finishes[lane] = self._clock + ready[lane]
        return lane


class TableArbiter:
    """The high-priority table goes first. After VLHighLimit x 4,096 bytes, the low-priority table may send a packet."""

    def __init__(self, tables: Arbitration, high_limit: int) -> None:
        self._low = _WeightedRoundRobin(tables.low)
        self._high = _WeightedRoundRobin(tables.high)
        self._high_limit = high_limit
        self._high_credits = 0
        """How many credits the high-priority table has sent since the low-priority table last sent."""

    def serves(self, lane: int) -> bool:
        return lane in self._low.lanes or lane in self._high.lanes

    def choose(self, ready: Mapping[int, int]) -> int:
        allowed_credits = max(1, self._high_limit * _CREDITS_PER_HIGH_LIMIT)
        is_at_limit = self._high_limit != _NO_HIGH_LIMIT and self._high_credits >= allowed_credits
        if self._high.lanes.isdisjoint(ready) or (is_at_limit and not self._low.lanes.isdisjoint(ready)):
            self._high_credits = 0
            return self._low.choose(ready)
        lane = self._high.choose(ready)
        self._high_credits += ready[lane]
        return lane


class _WeightedRoundRobin:
    """Serves one arbitration table. An entry sends while it has weight left, and is not charged for any excess."""

    def __init__(self, entries: tuple[tuple[int, int], ...]) -> None:
        self._entries = [(lane, weight) for lane, weight in entries if weight]
        self.lanes = frozenset(lane for lane, _ in self._entries)
        self._place = -1
        self._weight_left = 0

    def choose(self, ready: Mapping[int, int]) -> int:
        """Pick a VL. At least one of the table's VLs must be in `ready`."""
        while self._weight_left <= 0 or self._entries[self._place][0] not in ready:
            self._place = (self._place + 1) % len(self._entries)
            self._weight_left = self._entries[self._place][1]
        lane = self._entries[self._place][0]
        self._weight_left -= ready[lane]
        return lane
