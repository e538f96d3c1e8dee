"""Reliable messages, RMA and atomics between hosts, as async calls."""

import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu.base.errors import UsageError
from emu.fabric.model import End, EndRef
from emu.host.rxd.atomics import AtomicName
from emu.host.rxd.context import PeerUnreachableError, QueueFullError, RxdStatistics, TransferError
from emu.host.rxd.matching import Arrival, Receive
from emu.host.rxd.protocol import OnDone, Ticket
from emu.kernel.core import Waiter
from emu.scenario.emulation import Emulation
from emu.scenario.endpoints.group_member import GroupMember, join
from emu.scenario.endpoints.hosts import Host
from emu.scenario.endpoints.message import Message, as_bytes
from emu.wire.rxd import Span

T = TypeVar("T")
Handle = TypeVar("Handle")
PeerRef: TypeAlias = "EndRef | Endpoint"


@attrs.frozen
class Region:
    """What a peer needs in order to reach registered memory."""

    owner: End
    key: int
    length: int
    dtype: np.dtype[Any] | None = None
    """That of the memory, if it is a numpy array."""


class Endpoint:
    """A host port's RxD endpoint, made by `Subnet.endpoint`.

    Calls wait while their queue is full, and raise a `TransferError` if they fail.

    A cancelled receive loses no message. Any other cancelled call is taken back if none of it has been sent,
    and else goes on unwatched.
    """

    def __init__(self, emulation: Emulation, host: Host) -> None:
        self._emulation, self._host, self._rxd = emulation, host, host.rxd
        self._waiting_for_room: dict[str, deque[Waiter]] = {}
        host.on_close.append(self._wake_all)

    def __repr__(self) -> str:
        return f"<Endpoint on {self._host.port.device.node.label}:{self.address.port}>"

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
        copy = as_bytes(payload)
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
        return await self._receive(self._wish(source, tag, ignore, max_bytes), "a message", notice=False)

    async def peek(
        self, *, source: "PeerRef | None" = None, tag: int | None = None, ignore: int = 0, claim: bool = False
    ) -> Message | None:
        """The message that `receive` would return at once, if any. With `claim` it is taken."""
        await self._emulation.gate()
        arrival = self._rxd.peek(self._wish(source, tag, ignore), claim=claim)
        return None if arrival is None else self._message(arrival)

    async def join(self, group: str, *, partition: int | None = None, send_only: bool = False) -> GroupMember:
        """As `Subnet.join`, for this endpoint's port. It leaves the group when the endpoint is closed."""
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
        """With `data`, the owner can hear of it through `written`."""
        copy = as_bytes(payload)
        spans = [Span(offset, len(copy), region.key)]
        await self._transfer(
            "RMA", region.owner, lambda peer, done: self._rxd.write(peer, spans, copy, done, data=data)
        )

    async def written(self, *, source: "PeerRef | None" = None) -> Message:
        """The next write to this endpoint's memory that carried `data`."""
        return await self._receive(self._wish(source, None, 0), "a write", notice=True)

    async def read(self, region: Region, length: int | None = None, *, offset: int = 0) -> bytes:
        """By default, to the end of the region."""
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

    def _wish(self, source: "PeerRef | None", tag: int | None, ignore: int, max_bytes: int | None = None) -> Receive:
        if tag is not None and not (isinstance(tag, int | np.integer) and 0 <= tag < 1 << 64):
            raise UsageError(f"a tag is a whole number from 0 to 2**64 - 1, not {tag!r}")
        name = None if source is None else self._emulation.hosts.name_of(_port_of(source))
        wanted = None if tag is None and not ignore else int(tag or 0)
        return Receive(lambda outcome: None, name, wanted, operator.index(ignore), max_bytes)

    def _message(self, arrival: Arrival) -> Message:
        return Message(arrival.payload, self._emulation.hosts.end_of(arrival.source), arrival.tag, arrival.data)

    async def _receive(self, wish: Receive, what: str, *, notice: bool) -> Message:
        def start(done: Callable[[Arrival | TransferError], None]) -> Receive:
            wish.on_done = done
            self._rxd.post(wish, notice=notice)
            return wish

        await self._emulation.gate()
        reason = what if wish.tag is None else f"{what} with tag {wish.tag}"
        return self._message(await self._perform("receive", reason, start, self._rxd.cancel))

    async def _transfer(self, queue: str, to: PeerRef, start: Callable[[int, OnDone], Ticket]) -> bytes:
        await self._emulation.gate()
        hosts = self._emulation.hosts
        name = hosts.name_of(_port_of(to))
        peer = self._rxd.addresses.insert(name)
        try:
            return await self._perform(queue, f"its {queue}", functools.partial(start, peer), self._rxd.withdraw)
        except PeerUnreachableError as error:
            if hosts.is_open(name) and not self._emulation.judge.allowed_pairs()(self.address, hosts.end_of(name)):
                raise PeerUnreachableError(f"{error}: no partition lets the two talk") from None
            if hosts.is_open(name):
                raise
            raise PeerUnreachableError(f"{error}: it has no endpoint open") from None

    async def _perform(
        self,
        queue: str,
        what: str,
        start: Callable[[Callable[[T | TransferError], None]], Handle],
        take_back: Callable[[Handle], bool],
    ) -> T:
        waiter = Waiter(self._emulation.kernel, f"{what} on {self._host.port.device.node.label}")
        outcomes: list[T | TransferError] = []

        def done(outcome: T | TransferError) -> None:
            outcomes.append(outcome)
            waiter.wake()
            self._make_room(queue)

        handle = await self._when_there_is_room(queue, lambda: start(done))
        try:
            if not outcomes:
                await waiter.wait()
        finally:
            if not outcomes:
                take_back(handle)
                self._make_room(queue)
        if isinstance(outcomes[0], TransferError):
            raise outcomes[0]
        return outcomes[0]

    async def _when_there_is_room(self, queue: str, start: Callable[[], Handle]) -> Handle:
        join = deque[Waiter].append
        while True:
            try:
                return start()
            except QueueFullError:
                waiter = Waiter(
                    self._emulation.kernel, f"room in the {queue} queue of {self._host.port.device.node.label}"
                )
            except UsageError:
                self._make_room(queue)  # it may have been woken for a place that it leaves free
                raise
            line = self._waiting_for_room.setdefault(queue, deque())
            join(line, waiter)
            join = deque[Waiter].appendleft
            try:
                await waiter.wait()
            finally:
                if not waiter.woken:
                    line.remove(waiter)

    def _make_room(self, queue: str) -> None:
        if line := self._waiting_for_room.get(queue):
            line.popleft().wake()

    def _wake_all(self) -> None:
        for line in self._waiting_for_room.values():
            while line:
                line.popleft().wake()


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
