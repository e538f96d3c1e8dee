"""The multicast drivers of all hosts. They run inline; `GroupMember` is their async face."""

from collections.abc import Callable, Iterator

import attrs
import trio

from emu.base.enums import NodeKind
from emu.base.limits import DEFAULT_PARTITION
from emu.fabric.groups import Group, Members, Misfit, MulticastTables, gid_text, is_broadcast
from emu.fabric.model import End, Fabric
from emu.host.groups import GroupClient, Wish
from emu.kernel.core import Waiter
from emu.network.datapath.filtering import own_key, partition_keys
from emu.network.devices.hardware import Device, DevicePort, Wire
from emu.network.network import Network
from emu.wire import port_info
from emu.wire.datagram import MULTICAST_QUEUE_PAIR, Datagram, GlobalRoute
from emu.wire.multicast import JoinState
from emu.wire.path_records import Capacity

_LONGEST_WAIT_FOR_JOINS_S = 30
_MOST_FAILURES_AWAITED = 4


@attrs.define(eq=False)
class Driver:
    """Of one port, until its node loses power."""

    port: DevicePort
    client: GroupClient
    broadcasts: dict[int, Wish] = attrs.Factory(dict)
    """By GID, the groups that it has joined by itself."""
    listeners: dict[int, Callable[[Datagram], None]] = attrs.Factory(dict)
    """By GID."""

    @property
    def partitions(self) -> set[int]:
        return {key & DEFAULT_PARTITION for key in partition_keys(self.port)}

    def shortfall(self, wish: Wish) -> str | None:
        """What the port lacks for a group that it has been refused, if that is rate or MTU."""
        if wish.refusal is None or wish.refusal.group is None:
            return None
        own = Capacity.of_port(self.port.info)
        needed = wish.refusal.group.capacity
        if own.is_slower_than(needed.rate):
            return f"runs at {own.rate_gbps:g} Gbit/s and cannot join a group of {needed.rate_gbps:g} Gbit/s"
        if own.mtu < needed.mtu:
            return f"has an MTU of {own.mtu_bytes:,} bytes and cannot join a group of {needed.mtu_bytes:,} bytes"
        return None


class Groups:
    def __init__(self, network: Network, permanent: tuple[Group, ...]) -> None:
        self._network = network
        self._broadcasts = [group for group in permanent if is_broadcast(group.gid)]
        self._drivers: dict[DevicePort, Driver] = {}
        self._waiters: list[tuple[Callable[[], bool], Waiter]] = []
        self.ends: dict[int, End] = {}
        """By GUID, the ports that have sent something."""
        network.on_power_change.append(self._power_changed)
        network.on_link_change.append(self._link_changed)
        network.agent.on_host_port_set = self._port_was_set
        network.datapath.group_receiver = self._receive
        for device in network.devices.values():
            self._power_changed(device)

    def driver(self, port: DevicePort) -> Driver:
        if port not in self._drivers:
            network = self._network
            client = GroupClient(network.attach(port.end), network.kernel, lambda: port.active, self.wake)
            self._drivers[port] = Driver(port, client)
        return self._drivers[port]

    def send(self, port: DevicePort, wish: Wish, payload: bytes, departed: Callable[[int], None]) -> None:
        record = wish.record
        if record is None or (key := own_key(port, record.partition_key)) is None:
            departed(self._network.kernel.now_ns)
            return
        self.ends[port.guid] = port.end
        route = GlobalRoute(port.guid, record.gid, port_info.GID_PREFIX.read(port.info))
        level = record.service_level
        datagram = Datagram(payload, port.lid, record.lid, level, MULTICAST_QUEUE_PAIR, record.queue_key, key, route)
        self._network.datapath.send(port, datagram, departed)

    async def until(self, is_met: Callable[[], bool], what: str) -> None:
        """It is looked at whenever a driver has news."""
        if not is_met():
            self._waiters.append(entry := (is_met, Waiter(self._network.kernel, what)))
            try:
                await entry[1].wait()
            finally:
                self._waiters.remove(entry)

    def wake(self) -> None:
        for is_met, waiter in self._waiters:
            if not waiter.woken and is_met():
                waiter.wake()

    async def until_answered(self, subnet: Fabric) -> bool:
        """Give the ports of a subnet time for the joins and leaves that they owe. False if they owe none."""
        drivers = self._drivers_in(subnet)
        owed = [(driver, wish, wish.failures) for driver in drivers for wish in driver.client.unsettled.values()]

        def all_tried() -> bool:
            while owed and (_is_over(*owed[-1][:2]) or owed[-1][1].failures >= owed[-1][2] + _MOST_FAILURES_AWAITED):
                owed.pop()
            return not owed

        if all_tried():
            return False
        give_up_s = trio.current_time() + _LONGEST_WAIT_FOR_JOINS_S
        while not all_tried() and trio.current_time() < give_up_s:
            with trio.move_on_after(1):  # a port that goes down meanwhile has no news
                await self.until(all_tried, "the hosts' joins to be answered")
            await self._network.kernel.gate()
        return True

    def joins(self, subnet: Fabric) -> MulticastTables:
        """Which ports take themselves for members, and which are left out. It holds no switch's table."""
        joined: dict[int, dict[int, list[tuple[End, Wish]]]] = {}
        outsiders = []
        misfits = []
        for driver, wish in ((each, wish) for each in self._drivers_in(subnet) for wish in each.client.wishes.values()):
            if (cause := driver.shortfall(wish)) is not None:
                misfits.append(Misfit(driver.port.end, gid_text(wish.group.gid), cause))
            elif wish.wanted and wish.record is None:
                outsiders.append((driver.port.end, gid_text(wish.group.gid)))
            elif wish.record is not None:
                joined.setdefault(wish.group.gid, {}).setdefault(wish.record.lid, []).append((driver.port.end, wish))
        found: dict[int, Members] = {}
        for gid, by_lid in joined.items():
            lid = max(by_lid, key=lambda each: (each not in found, len(by_lid[each])))
            ports = by_lid.pop(lid) if lid not in found else []
            outsiders += [(end, gid_text(gid)) for others in by_lid.values() for end, _ in others]
            if ports and (record := ports[0][1].record):
                receivers = frozenset(end for end, wish in ports if wish.state & JoinState.FULL)
                found[lid] = Members(gid_text(gid), record.service_level, frozenset(dict(ports)), receivers)
        return MulticastTables({}, found, tuple(sorted(outsiders)), tuple(sorted(misfits)))

    def _drivers_in(self, subnet: Fabric) -> Iterator[Driver]:
        for port, driver in self._drivers.items():
            node = subnet.nodes.get(port.device.node.guid)
            if node is not None and port.number in node.links:
                yield driver

    def _receive(self, port: DevicePort, datagram: Datagram) -> None:
        driver, route = self._drivers.get(port), datagram.route
        if driver and route and (wish := driver.client.wishes.get(route.group_gid)) and (record := wish.record):
            is_for_it = (record.lid, record.queue_key) == (datagram.destination_lid, datagram.queue_key)
            in_partition = not (record.partition_key ^ datagram.partition_key) & DEFAULT_PARTITION
            if is_for_it and in_partition and wish.state & JoinState.FULL and route.group_gid in driver.listeners:
                driver.listeners[route.group_gid](datagram)

    def _port_was_set(self, port: DevicePort, must_join_again: bool) -> None:
        node = port.device.node
        if self._broadcasts and port.active and node.kind is NodeKind.HOST and not node.is_aggregation_node:
            driver = self.driver(port)
            partitions = driver.partitions
            for group in self._broadcasts:
                if group.partition in partitions and group.gid not in driver.broadcasts:
                    driver.broadcasts[group.gid] = _wanted(driver, group) or driver.client.join(group, JoinState.FULL)
                elif group.partition not in partitions:
                    wish = driver.broadcasts.pop(group.gid, None)
                    if wish is not None and group.gid not in driver.listeners:
                        driver.client.leave(wish)
        if must_join_again and port in self._drivers:
            self._drivers[port].client.join_again()

    def _power_changed(self, device: Device) -> None:
        for port in () if device.is_switch else device.ports.values():
            if not device.powered and (driver := self._drivers.pop(port, None)):
                driver.client.close()
                self.wake()
            _announce_driver(port)

    def _link_changed(self, wire: Wire) -> None:
        for port in (wire.a, wire.b):
            if not port.device.is_switch:  # it may be new
                _announce_driver(port)


def _announce_driver(port: DevicePort) -> None:
    port.info = port_info.with_fields(port.info, {port_info.CAN_REREGISTER: 1})


def _wanted(driver: Driver, group: Group) -> Wish | None:
    wish = driver.client.wishes.get(group.gid)
    return wish if wish is not None and wish.wanted else None


def _is_over(driver: Driver, wish: Wish) -> bool:
    is_owed = driver.client.unsettled.get(wish.group.gid) is wish
    can_ask = driver.port.active and driver.port.device.awake
    return not (is_owed and can_ask) or driver.shortfall(wish) is not None
