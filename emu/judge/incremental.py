"""Snapshots of a subnet and checks of its tables, each of which can build on the one before.

A port's PortInfo is an immutable `bytes`, so comparing it with its value at the last snapshot shows cheaply which ports
have changed. If those ports have only lost their links, the new snapshot shares all other nodes with the last snapshot.
The checker then follows only the routes that differ (`emu.verify.recheck`). After any other change, the snapshot and
the check are made from scratch.

This costs memory and bookkeeping, so it begins only at `expect_faults`. It pays where a verdict follows each recovery.
"""

import copy
import itertools
import operator
from typing import NamedTuple

import attrs
import numpy as np

from emu.fabric.model import End, Fabric
from emu.fabric.parts import are_joined, cabled_ports, without_cables
from emu.fabric.tables import PortGroups
from emu.network.devices.hardware import DevicePort, Wire
from emu.network.network import Network
from emu.network.snapshot import Snapshot, held_tables, take_snapshot
from emu.verify.checker import Checker, check
from emu.verify.verdict import Verdict
from emu.verify.wiring import Wiring
from emu.wire.port_info import SM_LID_AT

_INFO = operator.attrgetter("info")
_SM_LID = operator.itemgetter(slice(SM_LID_AT, SM_LID_AT + 2))


class IncrementalChecker:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.is_enabled = False
        self._device_count = 0
        self._ports: list[DevicePort] = []
        self._snapshot: Snapshot | None = None
        """The last snapshot, unless a link has come up since."""
        self._port_infos: list[bytes] = []
        """Each port's PortInfo at that snapshot."""
        self._sl_to_vl_writes = 0
        self._end_ports: list[DevicePort] = []
        """The end ports of the last snapshot that was made from scratch. Those that build on it only lose ports."""
        self._checker: Checker | None = None

    def expect_faults(self) -> None:
        network = self._network
        self.is_enabled = True
        self._device_count = len(network.devices)
        self._ports = [port for device in network.devices.values() for port in device.ports.values()]
        network.on_link_change.append(self._note_link_change)

    def _note_link_change(self, wire: Wire) -> None:
        if wire.up:
            self._snapshot = None

    def snapshot(self, start: End) -> Snapshot:
        """What the devices hold in the subnet of the port `start`."""
        network = self._network
        if not self.is_enabled:
            return take_snapshot(network, start)
        last = self._snapshot
        has_new_devices = len(network.devices) != self._device_count
        has_new_maps = network.agent.sl_to_vl_writes != self._sl_to_vl_writes
        self._sl_to_vl_writes = network.agent.sl_to_vl_writes
        infos = list(map(_INFO, self._ports))
        self._snapshot = None
        if last and last.fabric.origin == start and not last.inactive and not has_new_devices and not has_new_maps:
            changed = list(itertools.compress(self._ports, map(operator.ne, self._port_infos, infos)))
            if left := _what_is_left(last, start, changed):
                tables = held_tables(network, left.fabric, left.lids, left.lmcs, last.tables.settings)
                tables.sl_to_vl = {guid: each for guid, each in last.tables.sl_to_vl.items() if guid in tables.rows}
                self._snapshot = Snapshot(left.fabric, tables, frozenset(), left.host_guids)
        self._port_infos = infos
        if self._snapshot is None:
            self._snapshot = take_snapshot(network, start)
            ends = self._snapshot.fabric.end_ports()
            self._end_ports = [network.devices[node.guid].ports[number] for node, number in ends]
        return self._snapshot

    def all_hold_sm_lid(self, subnet: Fabric, lid: int) -> bool:
        """A quick test for the subnet of the last snapshot. False means only that the ports need a closer look."""
        if self._snapshot is None or self._snapshot.fabric is not subnet:
            return False
        return set(map(_SM_LID, map(_INFO, self._end_ports))) == {lid.to_bytes(2)}

    def prepare_for_losses(self) -> None:
        """Work out now what the next check would reuse, so that forked copies of this process share the work."""
        if self._checker is not None and self._checker.lanes.plain:
            self._checker.flows.dependencies.depths()

    def verdict(self, truth: Snapshot) -> Verdict:
        if self.is_enabled and truth.tables.multicast is None:
            return self.check(truth).verdict
        return check(truth.fabric, truth.tables, inactive=truth.inactive)

    def check(self, truth: Snapshot) -> Checker:
        """Return a checker that has run, and keep it for the next check."""
        from emu.verify.recheck import recheck  # noqa: PLC0415 - importing it takes 0.3 ms

        last = self._checker
        if last is None or last.wiring.fabric is not truth.fabric:
            wiring = Wiring(truth.fabric, truth.inactive, earlier=last.wiring if last else None)
        elif last.lanes.plain and _are_plain_and_same(last, truth):
            return last
        else:
            wiring = last.wiring
        groups = copy.deepcopy(truth.tables.groups)  # the caller's own tables may be changed
        tables = attrs.evolve(truth.tables, ports=truth.tables.ports.copy(), groups=groups)
        if last is None or (checker := recheck(last, wiring, tables)) is None:
            checker = Checker(wiring, tables)
            checker.run()
        self._checker = checker
        return checker


class _Remainder(NamedTuple):
    fabric: Fabric
    lids: dict[int, int]
    lmcs: dict[int, int]
    host_guids: dict[End, int]


def _what_is_left(last: Snapshot, start: End, changed: list[DevicePort]) -> _Remainder | None:
    """The last snapshot's subnet and addresses, less the links that the `changed` ports have lost.

    Return None if a port has changed in another way, or if nodes that are still cabled to each other have been cut off.
    """
    fabric = last.fabric
    lids = last.tables.lids.copy()
    if not changed:
        return _Remainder(fabric, lids, last.tables.lmcs.copy(), last.host_guids)
    if any(port.peer or (port.device.powered and not port.number) for port in changed):
        return None
    ends = cabled_ports(fabric, [port.end for port in changed])
    left = without_cables(fabric, ends)
    for guid, port in ends:
        if not fabric.nodes[guid].is_switch or not left.nodes[guid].links:
            lids.pop(fabric.nodes[guid].address(port).guid, None)
    gone = {guid for guid, _ in ends if not left.nodes[guid].links}
    damaged = {guid for guid, _ in ends if guid not in gone and left.nodes[guid].is_switch}
    if start in ends or start.guid in gone or not damaged or not are_joined(left, damaged):
        return None
    for guid in gone:
        del left.nodes[guid]
    host_guids = last.host_guids
    if not host_guids.keys().isdisjoint(ends):
        host_guids = host_guids.copy()
        for end in ends:
            host_guids.pop(end, None)
    return _Remainder(left, lids, {guid: lmc for guid, lmc in last.tables.lmcs.items() if guid in lids}, host_guids)


def _are_same_groups(one: PortGroups | None, other: PortGroups | None) -> bool:
    if one is None or other is None:
        return one is other
    is_alike = (one.members, one.sl_masks, one.unknown) == (other.members, other.sl_masks, other.unknown)
    return is_alike and np.array_equal(one.numbers, other.numbers)


def _are_plain_and_same(last: Checker, truth: Snapshot) -> bool:
    """Whether a snapshot has no SLs or SL-to-VL maps, and has the same tables as the last check."""
    tables = truth.tables
    is_plain = (
        tables.service_levels is None and not tables.sl_to_vl and _are_same_groups(tables.groups, last.tables.groups)
    )
    return is_plain and tables.settings == last.tables.settings and np.array_equal(tables.ports, last.tables.ports)
