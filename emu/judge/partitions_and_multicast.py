"""Reading P_Key tables and multicast tables out of the devices, for the checker."""

import functools
from collections.abc import Callable, Collection
from typing import Protocol

import attrs

from emu.fabric.groups import MulticastTables
from emu.fabric.model import End, Fabric
from emu.fabric.partitions import Partitions
from emu.network.datapath.filtering import held_pkeys, multicast_table
from emu.network.devices.switch import Switch
from emu.network.network import Network
from emu.network.snapshot import Snapshot, lane_maps
from emu.verify.access import Access, PortKeys, check_access, share_a_partition
from emu.wire.port_info import FILTERS_INBOUND, FILTERS_OUTBOUND

_FILTERS = (FILTERS_INBOUND, FILTERS_OUTBOUND)


class Memberships(Protocol):
    """The hosts' own record of their multicast groups. Only the hosts know for sure which groups they are in."""

    def joins(self, subnet: Fabric) -> MulticastTables: ...

    async def until_answered(self, subnet: Fabric) -> bool:
        """Wait for the hosts' pending joins and leaves to be answered. Return False if none was pending."""


def with_multicast(network: Network, memberships: Memberships | None, truth: Snapshot) -> Snapshot:
    switches = [switch for switch in network.switches() if switch.node.guid in truth.tables.rows]
    ports = {switch.node.guid: table for switch in switches if (table := multicast_table(switch))}
    joins = memberships.joins(truth.fabric) if memberships else MulticastTables({})
    if not (ports or joins.members or joins.outsiders or joins.misfits):
        return truth
    tables = attrs.evolve(truth.tables, multicast=attrs.evolve(joins, ports=ports))
    if any(group.service_level for group in joins.members.values()):
        tables.sl_to_vl = {switch.node.guid: lane_maps(switch) for switch in switches}
    return attrs.evolve(truth, tables=tables)


def access_in(network: Network, file: Partitions | None, truth: Snapshot, has_groups: bool) -> Access | None:
    """Check who may talk to whom. Return None without a partitions file, if all ports hold just the default key."""
    subnet = truth.fabric
    assert subnet.origin is not None

    @functools.cache
    def held(end: End) -> PortKeys:
        port = network.devices[end.guid].ports[end.port]
        filters = (isinstance(port.device, Switch) and bool(each.read(port.info)) for each in _FILTERS)
        return PortKeys(held_pkeys(port), *filters)

    ends = (End(guid, port) for guid, node in subnet.nodes.items() for port in node.links)
    if file is None and all(held(end).keys == PortKeys().keys for end in ends):
        return None
    tables = attrs.evolve(truth.tables, multicast=MulticastTables({}) if has_groups else None)
    return check_access(subnet, tables, held, file, subnet.origin)


def pair_rule(network: Network, file: Partitions | None, manager: End) -> Callable[[End, End], bool]:
    @functools.cache
    def keys_of(end: End) -> Collection[int]:
        port = network.devices[end.guid].ports[end.port]
        node = port.device.node
        if file is None:
            return held_pkeys(port)
        return file.keys_of(node.kind, node.address(end.port).guid, network.port(manager).guid)

    return lambda source, destination: share_a_partition(keys_of(source), keys_of(destination))
