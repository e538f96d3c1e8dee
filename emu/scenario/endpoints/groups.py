"""The multicast drivers of the hosts. They run as call-backs, and `GroupMember` gives a script async calls on them.

As IPoIB does, when a port becomes Active its driver joins the broadcast group of each of the port's partitions. The
driver joins all its groups again when a manager sets ClientReregister. The judge asks this module which ports believe
that they are members.
"""

from collections.abc import Callable, Iterator

import attrs
import trio

from emu.base.enums import NodeKind
from emu.base.limits import PARTITION_BITS
from emu.fabric.groups import Group, Members, MulticastTables, UnfitPort, gid_text, is_broadcast
from emu.fabric.model import End, Fabric
from emu.host.groups import GroupClient, Membership
from emu.kernel import Waiter
from emu.network.datapath.filtering import held_pkeys, own_pkey
from emu.network.devices.hardware import Device, DevicePort, Wire
from emu.network.network import Network
from emu.wire import port_info
from emu.wire.datagram import MULTICAST_QUEUE_PAIR, Datagram, GlobalRoute
from emu.wire.multicast import JoinState
from emu.wire.path_records import Capacity

_LONGEST_WAIT_FOR_JOINS_S = 30
_MAX_FAILURES_AWAITED = 4
"""`until_answered` stops waiting for a join or a leave once it has failed this many more times."""


@attrs.define(eq=False)
class MulticastDriver:
    """The driver of one port. It lasts until the node loses power."""

    port: DevicePort
    client: GroupClient
    broadcasts: dict[int, Membership] = attrs.Factory(dict)
    """The broadcast groups that the driver has joined unasked, by MGID."""
    listeners: dict[int, Callable[[Datagram], None]] = attrs.Factory(dict)
    """The call-back for the datagrams of each group that a script has joined, by MGID."""

    @property
    def partitions(self) -> set[int]:
        return {key & PARTITION_BITS for key in held_pkeys(self.port)}

    def shortfall(self, membership: Membership) -> str | None:
        """If the port was refused a group for too low a rate or MTU, a phrase that says so."""
        if membership.refusal is None or membership.refusal.group is None:
            return None
        own = Capacity.of_port(self.port.info)
        needed = membership.refusal.group.capacity
        if own.is_slower_than(needed.rate):
            return f"runs at {own.rate_gbps:g} Gbit/s and cannot join a group of {needed.rate_gbps:g} Gbit/s"
        if own.mtu < needed.mtu:
            return f"has an MTU of {own.mtu_bytes:,} bytes and cannot join a group of {needed.mtu_bytes:,} bytes"
        return None


class MulticastDrivers:
    def __init__(self, network: Network, permanent: tuple[Group, ...]) -> None:
        self._network = network
        self._broadcasts = [group for group in permanent if is_broadcast(group.gid)]
        self._drivers: dict[DevicePort, MulticastDriver] = {}
        self._waiters: list[tuple[Callable[[], bool], Waiter]] = []
        self.ends: dict[int, End] = {}
        """The ports that have sent a datagram, by GUID."""
        network.on_power_change.append(self._power_changed)
        network.on_link_change.append(self._link_changed)
        network.agent.on_host_port_set = self._port_was_set
        network.datapath.group_receiver = self._receive
        for device in network.devices.values():
            self._power_changed(device)

    def driver(self, port: DevicePort) -> MulticastDriver:
        if port not in self._drivers:
            network = self._network
            client = GroupClient(network.attach(port.end), network.kernel, lambda: port.active, self.wake)
            self._drivers[port] = MulticastDriver(port, client)
        return self._drivers[port]

    def send(self, port: DevicePort, membership: Membership, payload: bytes, departed: Callable[[int], None]) -> None:
        record = membership.record
        if record is None or (key := own_pkey(port, record.partition_key)) is None:
            departed(self._network.kernel.now_ns)
            return
        self.ends[port.guid] = port.end
        route = GlobalRoute(port.guid, record.gid, port_info.GID_PREFIX.read(port.info))
        sl = record.service_level
        datagram = Datagram(payload, port.lid, record.lid, sl, MULTICAST_QUEUE_PAIR, record.queue_key, key, route)
        self._network.datapath.send(port, datagram, departed)

    async def until(self, is_met: Callable[[], bool], what: str) -> None:
        """Wait for a condition. It is tested again at each `wake`: when a membership changes or a datagram comes."""
        if not is_met():
            waiter = Waiter(self._network.kernel, what)
            self._waiters.append((is_met, waiter))
            try:
                await waiter.wait()
            finally:
                self._waiters.remove((is_met, waiter))

    def wake(self) -> None:
        for is_met, waiter in self._waiters:
            if not waiter.woken and is_met():
                waiter.wake()

    async def until_answered(self, subnet: Fabric) -> bool:
        """Give the ports of a subnet time for their pending joins and leaves. Returns whether there were any."""
        drivers = self._drivers_in(subnet)
        pending = [
            (driver, membership, membership.failures)
            for driver in drivers
            for membership in driver.client.unsettled.values()
        ]

        def all_tried() -> bool:
            while pending and not _is_worth_awaiting(*pending[-1]):
                pending.pop()
            return not pending

        if all_tried():
            return False
        give_up_s = trio.current_time() + _LONGEST_WAIT_FOR_JOINS_S
        while not all_tried() and trio.current_time() < give_up_s:
            with trio.move_on_after(1):  # look again each second, since a port that goes down calls no `wake`
                await self.until(all_tried, "the hosts' joins to be answered")
            await self._network.kernel.gate()
        return True

    def joins(self, subnet: Fabric) -> MulticastTables:
        """Which ports believe that they are members, and which failed to join. The result holds no switch's table.

        If the ports of a group were told different MLIDs, the group's MLID is the commonest of them that no other group
        has. The ports with another MLID count as having failed to join.
        """
        joined: dict[int, dict[int, list[tuple[End, Membership]]]] = {}  # by MGID and MLID
        outsiders = []
        misfits = []
        for driver, membership in (
            (each, membership) for each in self._drivers_in(subnet) for membership in each.client.memberships.values()
        ):
            if (cause := driver.shortfall(membership)) is not None:
                misfits.append(UnfitPort(driver.port.end, gid_text(membership.group.gid), cause))
            elif membership.wanted and membership.record is None:
                outsiders.append((driver.port.end, gid_text(membership.group.gid)))
            elif membership.record is not None:
                joined.setdefault(membership.group.gid, {}).setdefault(membership.record.lid, []).append(
                    (driver.port.end, membership)
                )
        found: dict[int, Members] = {}
        for gid, by_lid in joined.items():
            lid = max(by_lid, key=lambda each: (each not in found, len(by_lid[each])))
            ports = by_lid.pop(lid) if lid not in found else []
            outsiders += [(end, gid_text(gid)) for others in by_lid.values() for end, _ in others]
            if ports and (record := ports[0][1].record):
                receivers = frozenset(end for end, membership in ports if membership.state & JoinState.FULL)
                found[lid] = Members(gid_text(gid), record.service_level, frozenset(dict(ports)), receivers)
        return MulticastTables({}, found, tuple(sorted(outsiders)), tuple(sorted(misfits)), are_members_known=True)

    def _drivers_in(self, subnet: Fabric) -> Iterator[MulticastDriver]:
        for port, driver in self._drivers.items():
            node = subnet.nodes.get(port.device.node.guid)
            if node is not None and port.number in node.links:
                yield driver

    def _receive(self, port: DevicePort, datagram: Datagram) -> None:
        driver = self._drivers.get(port)
        route = datagram.route
        if (
            driver
            and route
            and (membership := driver.client.memberships.get(route.group_gid))
            and (record := membership.record)
        ):
            is_for_it = (record.lid, record.queue_key) == (datagram.destination_lid, datagram.queue_key)
            in_partition = not (record.partition_key ^ datagram.partition_key) & PARTITION_BITS
            if is_for_it and in_partition and membership.state & JoinState.FULL and route.group_gid in driver.listeners:
                driver.listeners[route.group_gid](datagram)

    def _port_was_set(self, port: DevicePort, must_join_again: bool) -> None:
        node = port.device.node
        if self._broadcasts and port.active and node.kind is NodeKind.HOST and not node.is_aggregation_node:
            driver = self.driver(port)
            partitions = driver.partitions
            for group in self._broadcasts:
                if group.partition in partitions and group.gid not in driver.broadcasts:
                    driver.broadcasts[group.gid] = _join_unless_joined(driver, group)
                elif group.partition not in partitions:
                    membership = driver.broadcasts.pop(group.gid, None)
                    if membership is not None and group.gid not in driver.listeners:
                        driver.client.leave(membership)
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
            if not port.device.is_switch:  # the host may just have been added
                _announce_driver(port)


def _announce_driver(port: DevicePort) -> None:
    """Set IsClientReregistrationSupported, as a host's driver does when it loads."""
    port.info = port_info.with_fields(port.info, {port_info.CAN_REREGISTER: 1})


def _join_unless_joined(driver: MulticastDriver, group: Group) -> Membership:
    membership = driver.client.memberships.get(group.gid)
    return membership if membership is not None and membership.wanted else driver.client.join(group, JoinState.FULL)


def _is_worth_awaiting(driver: MulticastDriver, membership: Membership, failures_before: int) -> bool:
    """Whether a join or a leave is still pending, can be sent, and has some hope of success."""
    is_pending = driver.client.unsettled.get(membership.group.gid) is membership
    can_ask = driver.port.active and driver.port.device.awake
    is_hopeless = (
        driver.shortfall(membership) is not None or membership.failures >= failures_before + _MAX_FAILURES_AWAITED
    )
    return is_pending and can_ask and not is_hopeless
