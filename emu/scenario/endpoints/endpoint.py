"""What a script sends and receives with: an `Endpoint` for reliable messages, a `GroupMember` for multicast."""

import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
import trio
from numpy.typing import ArrayLike, NDArray

from emu.base.errors import RequestError, UsageError
from emu.base.limits import DEFAULT_PARTITION, PARTITION_BITS
from emu.fabric import groups
from emu.fabric.model import End, EndRef
from emu.host.groups import Membership
from emu.host.rxd.atomics import AtomicName
from emu.host.rxd.context import EndpointClosedError, PeerUnreachableError, QueueFullError, RxdStatistics, TransferError
from emu.host.rxd.inbound import Arrival, Receive
from emu.host.rxd.protocol import OnDone, Ticket
from emu.kernel import Waiter
from emu.scenario.emulation import Emulation
from emu.scenario.endpoints.groups import MulticastDriver
from emu.scenario.endpoints.hosts import Host
from emu.wire.datagram import Datagram
from emu.wire.multicast import JoinState
from emu.wire.path_records import Capacity
from emu.wire.rxd import Span

T = TypeVar("T")
Handle = TypeVar("Handle")
PeerRef: TypeAlias = "EndRef | Endpoint"

_MAX_UNREAD_DATAGRAMS = 4096
_JOIN_TIMEOUT_S = 5  # of virtual time, for the SA to answer a join


@attrs.frozen
class Message:
    """A received message, with its `payload`, `source`, `tag` and `data`."""

    payload: bytes = attrs.field(repr=lambda payload: f"<{len(payload):,} bytes>")
    source: End
    tag: int | None = None
    data: int | None = None


@attrs.frozen
class Region:
    """What a peer needs in order to reach registered memory."""

    owner: End
    key: int
    length: int
    dtype: np.dtype[Any] | None = None
    """The dtype of the memory, if that is a numpy array."""


class Endpoint:
    """A host port's RxD endpoint, made by `Subnet.endpoint`.

    Calls wait while their queue is full, and raise a `TransferError` if they fail.

    A cancelled receive loses no message. Any other cancelled call is withdrawn if none of its packets has been sent.
    Otherwise the transfer goes on, and its outcome is not reported.
    """

    def __init__(self, emulation: Emulation, host: Host) -> None:
        self._emulation = emulation
        self._host = host
        self._rxd = host.rxd
        self._node = host.port.device.node
        self._waiting_for_room: dict[str, deque[Waiter]] = {}
        """The calls that wait for a place in each of RxD's queues: `send`, `receive` and `RMA`."""
        host.on_close.append(self._wake_all)

    def __repr__(self) -> str:
        return f"<Endpoint on {self._node.label}:{self.address.port}>"

    @property
    def address(self) -> End:
        """The host's port. It stays the same across reboots and changes of LID."""
        return self._host.end

    @property
    def closed(self) -> bool:
        return self._rxd.closed

    def statistics(self) -> RxdStatistics:
        return self._rxd.statistics()

    async def aclose(self) -> None:
        """Fail all that is pending. To its peers this is a reboot."""
        await self._emulation.gate()
        self._host.close()

    async def choose_lid(self, to: PeerRef, offset: int) -> None:
        """With an LMC above 0, send to this LID of the peer, counted from its base, unless that path goes silent."""
        await self._emulation.gate()
        self._rxd.require_open()
        if not (isinstance(offset, int | np.integer) and 0 <= offset < self._host.lid_count):
            raise UsageError(
                f"with this subnet's LMC, an offset is from 0 to {self._host.lid_count - 1}, not {offset!r}"
            )
        self._host.choose_lid(self._emulation.hosts.name_of(_port_of(to)), int(offset))

    async def send(self, to: PeerRef, payload: Any, *, tag: int | None = None, data: int | None = None) -> None:
        """Send bytes, or a copy of any buffer. Returns when the peer has all of it, even if it has not asked for it."""
        copy = _as_bytes(payload)
        await self._transfer("send", to, lambda peer, done: self._rxd.send(peer, copy, done, tag=tag, data=data))

    async def receive(
        self, *, source: "PeerRef | None" = None, tag: int | None = None, ignore: int = 0, max_bytes: int | None = None
    ) -> bytes:
        """The oldest untagged message; or, with `tag`, the oldest whose tag equals it outside the bits of `ignore`."""
        return (await self.receive_message(source=source, tag=tag, ignore=ignore, max_bytes=max_bytes)).payload

    async def receive_message(
        self, *, source: "PeerRef | None" = None, tag: int | None = None, ignore: int = 0, max_bytes: int | None = None
    ) -> Message:
        """Like `receive`, with the sender, the tag and the data."""
        if max_bytes is not None and max_bytes < 0:
            raise UsageError(f"max_bytes is from 0, not {max_bytes}")
        return await self._receive(self._matching(source, tag, ignore, max_bytes), "a message", notice=False)

    async def peek(
        self, *, source: "PeerRef | None" = None, tag: int | None = None, ignore: int = 0, claim: bool = False
    ) -> Message | None:
        """The message that `receive` would return at once, if any. With `claim` it is taken."""
        await self._emulation.gate()
        arrival = self._rxd.peek(self._matching(source, tag, ignore), claim=claim)
        return None if arrival is None else self._message(arrival)

    async def join(self, group: str, *, partition: int | None = None, send_only: bool = False) -> "GroupMember":
        """Like `Subnet.join`, for this endpoint's port. It leaves the group when the endpoint is closed."""
        self._rxd.require_open()
        member = await join(self._emulation, self.address, group, partition, send_only)
        self._host.on_close.append(member.close)
        return member

    async def register(self, buffer: Any, *, readable: bool = True, writable: bool = True) -> Region:
        """Open a bytearray, a numpy array or any other contiguous buffer to peers."""
        await self._emulation.gate()
        self._rxd.require_open()
        key = self._rxd.memory.register(buffer, readable=readable, writable=writable)
        dtype = buffer.dtype if isinstance(buffer, np.ndarray) else None
        return Region(self.address, key, memoryview(buffer).nbytes, dtype)

    async def deregister(self, region: Region) -> None:
        await self._emulation.gate()
        if region.owner != self.address:
            raise UsageError("only its owner can deregister a region")
        self._rxd.memory.deregister(region.key)

    async def write(self, region: Region, payload: Any, *, offset: int = 0, data: int | None = None) -> None:
        """Write into a peer's region. With `data`, its owner can hear of the write through `written`."""
        copy = _as_bytes(payload)
        spans = [Span(offset, len(copy), region.key)]
        await self._transfer(
            "RMA", region.owner, lambda peer, done: self._rxd.write(peer, spans, copy, done, data=data)
        )

    async def written(self, *, source: "PeerRef | None" = None) -> Message:
        """The next write to this endpoint's memory that carried `data`."""
        return await self._receive(self._matching(source, None, 0), "a write", notice=True)

    async def read(self, region: Region, length: int | None = None, *, offset: int = 0) -> bytes:
        """Read from a peer's region, by default to its end."""
        spans = [Span(offset, max(region.length - offset, 0) if length is None else length, region.key)]
        return await self._transfer("RMA", region.owner, lambda peer, done: self._rxd.read(peer, spans, done))

    async def atomic(
        self,
        region: Region,
        operation: AtomicName,
        operands: ArrayLike,
        *,
        offset: int = 0,
        compare: ArrayLike | None = None,
    ) -> NDArray[Any]:
        """Apply an operation exactly once, and return the values from before.

        Plain numbers take the dtype of the registered array. Numpy operands say how the memory is to be read.
        """
        values = _as_numbers(operands, region.dtype)
        against = None if compare is None else _as_numbers(compare, values.dtype)
        spans = [Span(offset, values.nbytes, region.key)]

        def start(peer: int, done: OnDone) -> Ticket:
            return self._rxd.atomic(peer, spans, operation, values, done, compare=against, fetch=True)

        old = await self._transfer("RMA", region.owner, start)
        return np.frombuffer(old, values.dtype.newbyteorder("<")).reshape(values.shape).copy()

    def _matching(
        self, source: "PeerRef | None", tag: int | None, ignore: int, max_bytes: int | None = None
    ) -> Receive:
        if tag is not None and not (isinstance(tag, int | np.integer) and 0 <= tag < 1 << 64):
            raise UsageError(f"a tag is a whole number from 0 to 2**64 - 1, not {tag!r}")
        name = None if source is None else self._emulation.hosts.name_of(_port_of(source))
        wanted = None if tag is None and not ignore else int(tag or 0)
        return Receive(lambda outcome: None, name, wanted, operator.index(ignore), max_bytes)

    def _message(self, arrival: Arrival) -> Message:
        return Message(arrival.payload, self._emulation.hosts.end_of(arrival.source), arrival.tag, arrival.data)

    async def _receive(self, receive: Receive, what: str, *, notice: bool) -> Message:
        def start(done: Callable[[Arrival | TransferError], None]) -> Receive:
            receive.on_done = done
            self._rxd.post(receive, notice=notice)
            return receive

        await self._emulation.gate()
        reason = what if receive.tag is None else f"{what} with tag {receive.tag}"
        return self._message(await self._perform("receive", reason, start, self._rxd.cancel))

    async def _transfer(self, queue: str, to: PeerRef, start: Callable[[int, OnDone], Ticket]) -> bytes:
        await self._emulation.gate()
        hosts = self._emulation.hosts
        name = hosts.name_of(_port_of(to))
        peer = self._rxd.addresses.insert(name)
        try:
            return await self._perform(queue, f"its {queue}", functools.partial(start, peer), self._rxd.withdraw)
        except PeerUnreachableError as error:
            if not hosts.is_open(name):
                raise PeerUnreachableError(f"{error}: it has no endpoint open") from None
            if not self._emulation.judge.allowed_pairs()(self.address, hosts.end_of(name)):
                raise PeerUnreachableError(f"{error}: no partition lets the two talk") from None
            raise

    async def _perform(
        self,
        queue: str,
        what: str,
        start: Callable[[Callable[[T | TransferError], None]], Handle],
        take_back: Callable[[Handle], bool],
    ) -> T:
        """Start an RxD operation, and wait for its call-back. If the caller is cancelled, withdraw the operation."""
        waiter = Waiter(self._emulation.kernel, f"{what} on {self._node.label}")
        outcomes: list[T | TransferError] = []

        def done(outcome: T | TransferError) -> None:
            outcomes.append(outcome)
            waiter.wake()
            self._wake_next_in_line(queue)

        handle = await self._when_there_is_room(queue, lambda: start(done))
        try:
            if not outcomes:
                await waiter.wait()
        finally:
            if not outcomes:
                take_back(handle)
                self._wake_next_in_line(queue)
        if isinstance(outcomes[0], TransferError):
            raise outcomes[0]
        return outcomes[0]

    async def _when_there_is_room(self, queue: str, start: Callable[[], Handle]) -> Handle:
        """Call `start`, and again whenever the queue may have room. A call that finds it still full stays first."""
        has_waited = False
        while True:
            try:
                return start()
            except QueueFullError:
                waiter = Waiter(self._emulation.kernel, f"room in the {queue} queue of {self._node.label}")
            except UsageError:
                self._wake_next_in_line(queue)  # if this call was woken for a free place, the next call gets that place
                raise
            line = self._waiting_for_room.setdefault(queue, deque())
            line.insert(0 if has_waited else len(line), waiter)
            has_waited = True
            try:
                await waiter.wait()
            finally:
                if not waiter.woken:
                    line.remove(waiter)

    def _wake_next_in_line(self, queue: str) -> None:
        if line := self._waiting_for_room.get(queue):
            line.popleft().wake()

    def _wake_all(self) -> None:
        for line in self._waiting_for_room.values():
            while line:
                line.popleft().wake()


class GroupMember:
    """A host's membership of a multicast group, made by `Subnet.join`.

    Datagrams are unreliable: a lost one is not sent again, and none returns to its sender."""

    def __init__(self, emulation: Emulation, driver: MulticastDriver, membership: Membership) -> None:
        self._emulation = emulation
        self._driver = driver
        self._membership = membership
        self._node = driver.port.device.node
        self._drivers = emulation.multicast_drivers()
        self._unread: deque[Message] = deque()
        self._mtu_bytes = 0
        driver.listeners[membership.group.gid] = self._hear

    def __repr__(self) -> str:
        return f"<GroupMember {self._node.label}:{self.address.port} in {self.group}>"

    @property
    def address(self) -> End:
        return self._driver.port.end

    @property
    def group(self) -> str:
        """The group's MGID."""
        return groups.gid_text(self._membership.group.gid)

    @property
    def lid(self) -> int:
        """The group's multicast LID, which a new manager may change. It is 0 while the port is not in the group."""
        return self._membership.record.lid if self._membership.record and not self.closed else 0

    @property
    def closed(self) -> bool:
        """Whether it has left, or its host has lost power."""
        gid = self._membership.group.gid
        return (
            self._driver.listeners.get(gid) != self._hear
            or self._driver.client.memberships.get(gid) is not self._membership
        )

    @property
    def unread(self) -> int:
        """How many datagrams wait. Past 4,096, new ones are dropped."""
        return len(self._unread)

    async def send(self, payload: Any) -> None:
        """Send one datagram, of at most the group's MTU. Returns when it has left the host."""
        copy = _as_bytes(payload)
        await self._emulation.gate()
        self._require_open()
        if len(copy) > self._mtu_bytes:
            raise UsageError(f"a datagram to {self.group} has at most {self._mtu_bytes:,} bytes, not {len(copy):,}")
        kernel = self._emulation.kernel
        waiter = Waiter(kernel, f"room to send to {self.group}")
        self._drivers.send(
            self._driver.port, self._membership, copy, lambda time_ns: kernel.call_at(time_ns, Waiter.wake, waiter)
        )
        await waiter.wait()

    async def receive(self) -> bytes:
        """Wait for a datagram, and return the oldest."""
        return (await self.receive_message()).payload

    async def receive_message(self) -> Message:
        """Like `receive`, with the sender."""
        await self._emulation.gate()
        while not self._unread:
            self._require_open()
            await self._drivers.until(lambda: bool(self._unread) or self.closed, f"a datagram to {self.group}")
        return self._unread.popleft()

    async def leave(self) -> None:
        """The port hears nothing more from now on, and tells the manager. A host keeps its own broadcast groups."""
        await self._emulation.gate()
        self.close()

    def close(self) -> None:
        """Like `leave`, for code that cannot await."""
        if not self.closed:
            del self._driver.listeners[gid := self._membership.group.gid]
            if gid not in self._driver.broadcasts:
                self._driver.client.leave(self._membership)
            self._drivers.wake()

    def _hear(self, datagram: Datagram) -> None:
        if datagram.route is not None and len(self._unread) < _MAX_UNREAD_DATAGRAMS:
            self._unread.append(Message(datagram.payload, self._drivers.ends[datagram.route.source_guid]))
            self._drivers.wake()

    def _require_open(self) -> None:
        if self.closed:
            raise EndpointClosedError(f"{self._node.label} is no longer in {self.group}")

    async def _until_joined(self) -> None:
        """Wait for the SA's answer to the join, and raise if the port is not let in."""
        membership = self._membership
        port = self._driver.port
        try:
            with trio.move_on_after(_JOIN_TIMEOUT_S):
                what = f"{self._node.label} to be let into {self.group}"
                await self._drivers.until(lambda: bool(membership.record or membership.refusal or self.closed), what)
            await self._emulation.gate()
            self._require_open()
            if membership.refusal is not None:
                cause = membership.refusal.cause(membership.group, self._driver.partitions, Capacity.of_port(port.info))
                raise RequestError(f"{self._node.label} cannot join {self.group}: {cause}", membership.refusal.status)
            if membership.record is None:
                cause = "the subnet administrator does not answer" if port.active else "its port is not Active"
                raise RequestError(f"{self._node.label} cannot join {self.group}: {cause}")
        except BaseException:
            self.close()
            raise
        self._mtu_bytes = membership.record.capacity.mtu_bytes


async def join(emulation: Emulation, host: EndRef, name: str, partition: int | None, send_only: bool) -> GroupMember:
    await emulation.gate()
    group = _group_called(name, partition)
    port = emulation.network.port(host)
    label = port.device.node.label
    if port.device.is_switch:
        raise UsageError(f"{label} is a switch; the members of a group are hosts")
    if not port.device.powered:
        raise EndpointClosedError(f"{label} has no power")
    driver = emulation.multicast_drivers().driver(port)
    if group.gid in driver.listeners:
        raise UsageError(f"{label} has joined {groups.gid_text(group.gid)} already")
    state = JoinState.SEND_ONLY_FULL if send_only else JoinState.FULL
    member = GroupMember(emulation, driver, driver.broadcasts.get(group.gid) or driver.client.join(group, state))
    await member._until_joined()
    return member


def _group_called(name: str, partition: int | None) -> groups.Group:
    if partition is not None and not (isinstance(partition, int) and 0 < partition <= 0xFFFF and partition != 0x8000):
        raise UsageError(f"a partition is given by its P_Key, such as 0x7fff, not {partition!r}")
    chosen = (partition or DEFAULT_PARTITION) & PARTITION_BITS
    gid = groups.broadcast_gid(chosen) if name == "broadcast" else groups.multicast_gid(str(name))
    if gid is None:
        raise UsageError(f'a group is "broadcast" or a multicast GID such as "ff12::1", not {name!r}')
    if (named := groups.partition_in(gid)) is None:
        return groups.Group(gid, chosen)
    if partition is not None and named not in (0, chosen):
        raise UsageError(f"{name} names P_Key {named:#06x}, not {chosen:#06x}")
    return groups.Group(groups.with_partition(gid, named or chosen), named or chosen, groups.IP_QUEUE_KEY)


def _port_of(peer: PeerRef) -> EndRef:
    return peer.address if isinstance(peer, Endpoint) else peer


def _as_numbers(operands: ArrayLike, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if isinstance(operands, np.ndarray | np.generic):
        return np.array(operands)
    try:
        values = np.array(operands, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise UsageError(f"these operands do not suit the memory: {error}") from None
    if values.dtype.kind in "iu" and values.tolist() != np.array(operands, object).tolist():
        raise UsageError(f"the memory holds {values.dtype}, so operands are whole numbers in its range")
    return values


def _as_bytes(payload: Any) -> bytes:
    try:
        return payload if isinstance(payload, bytes) else memoryview(payload).tobytes()
    except TypeError:
        raise UsageError(f"a payload is bytes or another buffer, not a {type(payload).__name__}") from None
