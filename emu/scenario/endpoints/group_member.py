"""A port's place in a multicast group, as async calls."""

from collections import deque
from typing import Any

import trio

from emu.base.errors import RequestError, UsageError
from emu.base.limits import DEFAULT_PARTITION
from emu.fabric import groups
from emu.fabric.model import End, EndRef
from emu.host.groups import Wish
from emu.host.rxd.context import EndpointClosedError
from emu.kernel.core import Waiter
from emu.scenario.emulation import Emulation
from emu.scenario.endpoints.groups import Driver
from emu.scenario.endpoints.message import Message, as_bytes
from emu.wire.datagram import Datagram
from emu.wire.multicast import JoinState
from emu.wire.path_records import Capacity

_MOST_UNREAD = 4096
_PATIENCE_S = 5


class GroupMember:
    """A host's membership of a multicast group, made by `Subnet.join`.

    Datagrams are unreliable: a lost one is not sent again, and none returns to its sender."""

    def __init__(self, emulation: Emulation, driver: Driver, wish: Wish) -> None:
        self._emulation, self._driver, self._wish = emulation, driver, wish
        self._groups = emulation.start_groups()
        self._unread: deque[Message] = deque()
        self._most_bytes = 0
        driver.listeners[wish.group.gid] = self._listener = self._hear

    def __repr__(self) -> str:
        return f"<GroupMember {self._driver.port.device.node.label}:{self.address.port} in {self.group}>"

    @property
    def address(self) -> End:
        return self._driver.port.end

    @property
    def group(self) -> str:
        """Its GID."""
        return groups.gid_text(self._wish.group.gid)

    @property
    def lid(self) -> int:
        """The group's multicast LID, which a new manager may change. 0 while the port is not in the group."""
        return self._wish.record.lid if self._wish.record and not self.closed else 0

    @property
    def closed(self) -> bool:
        """Whether it has left, or its host has lost power."""
        gid, driver = self._wish.group.gid, self._driver
        return driver.listeners.get(gid) is not self._listener or driver.client.wishes.get(gid) is not self._wish

    @property
    def unread(self) -> int:
        """How many datagrams wait. Past 4,096, new ones are dropped."""
        return len(self._unread)

    async def send(self, payload: Any) -> None:
        """Send one datagram, of at most the group's MTU. Returns when it has left the host."""
        copy = as_bytes(payload)
        await self._emulation.gate()
        self._require_open()
        if len(copy) > self._most_bytes:
            raise UsageError(f"a datagram to {self.group} has at most {self._most_bytes:,} bytes, not {len(copy):,}")
        kernel = self._emulation.kernel
        waiter = Waiter(kernel, f"room to send to {self.group}")
        self._groups.send(
            self._driver.port, self._wish, copy, lambda time_ns: kernel.call_at(time_ns, Waiter.wake, waiter)
        )
        await waiter.wait()

    async def receive(self) -> bytes:
        """The oldest datagram."""
        return (await self.receive_message()).payload

    async def receive_message(self) -> Message:
        """Like `receive`, with the sender."""
        await self._emulation.gate()
        while not self._unread:
            self._require_open()
            await self._groups.until(lambda: bool(self._unread) or self.closed, f"a datagram to {self.group}")
        return self._unread.popleft()

    async def leave(self) -> None:
        """The port hears nothing more from now on, and tells the manager. A host keeps its own broadcast groups."""
        await self._emulation.gate()
        self.close()

    def close(self) -> None:
        if not self.closed:
            del self._driver.listeners[gid := self._wish.group.gid]
            if gid not in self._driver.broadcasts:
                self._driver.client.leave(self._wish)
            self._groups.wake()

    def _hear(self, datagram: Datagram) -> None:
        if datagram.route is not None and len(self._unread) < _MOST_UNREAD:
            self._unread.append(Message(datagram.payload, self._groups.ends[datagram.route.source_guid]))
            self._groups.wake()

    def _require_open(self) -> None:
        if self.closed:
            raise EndpointClosedError(f"{self._driver.port.device.node.label} is no longer in {self.group}")

    async def _until_let_in(self) -> None:
        wish, label = self._wish, self._driver.port.device.node.label
        try:
            with trio.move_on_after(_PATIENCE_S):
                await self._groups.until(
                    lambda: bool(wish.record or wish.refusal or self.closed), f"{label} to be let into {self.group}"
                )
            await self._emulation.gate()
            self._require_open()
            if wish.refusal is not None:
                cause = wish.refusal.cause(
                    wish.group, self._driver.partitions, Capacity.of_port(self._driver.port.info)
                )
                raise RequestError(f"{label} cannot join {self.group}: {cause}", wish.refusal.status)
            if wish.record is None:
                cause = (
                    "the subnet administrator does not answer" if self._driver.port.active else "its port is not Active"
                )
                raise RequestError(f"{label} cannot join {self.group}: {cause}")
            self._most_bytes = wish.record.capacity.mtu_bytes
        finally:
            if not self._most_bytes:
                self.close()


async def join(emulation: Emulation, host: EndRef, name: str, partition: int | None, send_only: bool) -> GroupMember:
    await emulation.gate()
    group, port = _group_called(name, partition), emulation.network.port(host)
    label = port.device.node.label
    if port.device.is_switch:
        raise UsageError(f"{label} is a switch; the members of a group are hosts")
    if not port.device.powered:
        raise EndpointClosedError(f"{label} has no power")
    driver = emulation.start_groups().driver(port)
    if group.gid in driver.listeners:
        raise UsageError(f"{label} has joined {groups.gid_text(group.gid)} already")
    state = JoinState.SEND_ONLY_FULL if send_only else JoinState.FULL
    member = GroupMember(emulation, driver, driver.broadcasts.get(group.gid) or driver.client.join(group, state))
    await member._until_let_in()
    return member


def _group_called(name: str, partition: int | None) -> groups.Group:
    if partition is not None and not (isinstance(partition, int) and 0 < partition <= 0xFFFF and partition != 0x8000):
        raise UsageError(f"a partition is given by its P_Key, such as 0x7fff, not {partition!r}")
    chosen = (partition or DEFAULT_PARTITION) & DEFAULT_PARTITION
    gid = groups.broadcast_gid(chosen) if name == "broadcast" else groups.multicast_gid(str(name))
    if gid is None:
        raise UsageError(f'a group is "broadcast" or a multicast GID such as "ff12::1", not {name!r}')
    if (named := groups.partition_in(gid)) is None:
        return groups.Group(gid, chosen)
    if partition is not None and named not in (0, chosen):
        raise UsageError(f"{name} names P_Key {named:#06x}, not {chosen:#06x}")
    return groups.Group(groups.with_partition(gid, named or chosen), named or chosen, groups.IP_QUEUE_KEY)
