"""What the devices hold of partitions and multicast, for the checker. A subnet with neither does not load this."""

import functools
from collections.abc import Callable, Collection, Iterator

import attrs

from emu.fabric.groups import MulticastTables
from emu.fabric.model import End, Fabric
from emu.network.datapath.filtering import partition_keys
from emu.network.datapath.replication import multicast_table
from emu.network.snapshot import Snapshot, lane_maps
from emu.network.switch import Switch
from emu.scenario.emulation import Emulation
from emu.scenario.managers import Station
from emu.verify.access import Access, PortKeys, check_access, share_a_partition
from emu.verify.verdict import Verdict
from emu.wire.partition_keys import FILTERS_INBOUND, FILTERS_OUTBOUND

_FILTERS = (FILTERS_INBOUND, FILTERS_OUTBOUND)


def with_multicast(emulation: Emulation, truth: Snapshot) -> Snapshot:
    switches = [switch for switch in emulation.network.switches() if switch.node.guid in truth.tables.rows]
    ports = {switch.node.guid: table for switch in switches if (table := multicast_table(switch))}
    main = emulation.managers.main
    has_quit = (
        main is not None and main.hardware is not None and not main.running
    )  # as `opensm -o` does, before any join
    joins = emulation.groups.joins(truth.fabric) if emulation.groups and not has_quit else MulticastTables({})
    if not (ports or joins.members or joins.outsiders or joins.misfits):
        return truth
    tables = attrs.evolve(truth.tables, multicast=attrs.evolve(joins, ports=ports))
    if any(group.service_level for group in joins.members.values()):
        tables.sl_to_vl = {switch.node.guid: lane_maps(switch) for switch in switches}
    return attrs.evolve(truth, tables=tables)


def access_in(emulation: Emulation, subnet: Fabric, manager: End) -> Access | None:
    """None if there is no partitions file, and every port has just the key that it starts with."""
    devices, file = emulation.network.devices, emulation.setup.settings.partitions

    @functools.cache
    def held(end: End) -> PortKeys:
        port = devices[end.guid].ports[end.port]
        filters = (isinstance(port.device, Switch) and bool(each.read(port.info)) for each in _FILTERS)
        return PortKeys(partition_keys(port), *filters)

    ends = (End(guid, port) for guid, node in subnet.nodes.items() for port in node.links)
    if file is None and all(held(end).keys == PortKeys().keys for end in ends):
        return None
    return check_access(subnet, held, file, manager)


def pair_rule(emulation: Emulation) -> Callable[[End, End], bool]:
    network, file, manager = emulation.network, emulation.setup.settings.partitions, emulation.manager_at

    @functools.cache
    def keys_of(end: End) -> Collection[int]:
        port = network.devices[end.guid].ports[end.port]
        node = port.device.node
        if file is None:
            return partition_keys(port)
        return file.keys_of(node.kind, node.address(end.port).guid, network.port(manager).guid)

    return lambda source, destination: share_a_partition(keys_of(source), keys_of(destination))


def breaches(master: Station, truth: Snapshot, verdict: Verdict) -> Iterator[str]:
    """What is not as it should be after healing, though the verdict may be sound."""
    if verdict.access is not None and verdict.access.wrong_tables:
        yield f"the P_Keys of {truth.fabric.label(verdict.access.wrong_tables[0])} are not those of the partitions file"
    if master.own is not None and (services := master.own.known.services) is not None:
        installed = truth.tables.multicast.ports if truth.tables.multicast else {}
        for switch in truth.fabric.switches:
            if installed.get(switch.guid, {}) != services.trees.tables.get(switch.guid, {}):
                yield f"the multicast table of {switch.label} is not the intended one"
                break
