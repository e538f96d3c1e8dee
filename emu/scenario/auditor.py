"""Judging one subnet again and again, with no work done twice. It pays where a verdict follows each recovery."""

import itertools
import operator

import attrs
import numpy as np

from emu.fabric.model import End, Fabric
from emu.fabric.parts import are_joined, cabled_ports, without_cables
from emu.network.hardware import DevicePort
from emu.network.network import Network
from emu.network.snapshot import Snapshot, held_tables, take_snapshot
from emu.verify.checker import Checker
from emu.verify.recheck import recheck
from emu.verify.wiring import Wiring

_INFO_AND_WIRE = operator.attrgetter("info"), operator.attrgetter("wire")


class Auditor:
    def __init__(self, network: Network) -> None:
        self._network, self._device_count = network, len(network.devices)
        self._ports = [port for device in network.devices.values() for port in device.ports.values()]
        self._snapshot: Snapshot | None = None
        self._seen: list[list[object]] = []
        """Each port's PortInfo, and each port's wire, at that snapshot."""
        self._last: Checker | None = None

    def snapshot(self, start: End) -> Snapshot:
        """If links have at most gone down since the last, it shares the nodes that have lost nothing."""
        network, last, before = self._network, self._snapshot, self._seen
        self._seen = [list(map(read, self._ports)) for read in _INFO_AND_WIRE]
        left = None
        if last and last.fabric.origin == start and not last.inactive and len(network.devices) == self._device_count:
            changed = itertools.compress(self._ports, map(operator.ne, before[0], self._seen[0]))
            left = _what_is_left(last, start, list(changed)) if before[1] == self._seen[1] else None
        self._snapshot = (
            Snapshot(left[0], held_tables(network, *left), frozenset()) if left else take_snapshot(network, start)
        )
        return self._snapshot

    def check(self, truth: Snapshot) -> Checker:
        """It has run."""
        last = self._last
        if last is None or last.wiring.fabric is not truth.fabric:
            wiring = Wiring(truth.fabric, truth.inactive, like=last.wiring if last else None)
        elif last.lanes.plain and _are_plain_and_same(last, truth):
            return last
        else:
            wiring = last.wiring
        tables = attrs.evolve(truth.tables, ports=truth.tables.ports.copy())  # the caller's own may be changed
        if last is None or (checker := recheck(last, wiring, tables)) is None:
            checker = Checker(wiring, tables)
            checker.run()
        self._last = checker
        return checker


def _what_is_left(last: Snapshot, start: End, changed: list[DevicePort]) -> tuple[Fabric, dict[int, int]] | None:
    """The subnet and its LIDs, if the ports have only lost their links, and nothing but single nodes is cut off."""
    fabric, lids = last.fabric, last.tables.lids.copy()
    if not changed:
        return fabric, lids
    if any(port.peer or (port.device.powered and not port.number) for port in changed):
        return None
    ends = cabled_ports(fabric, [port.end for port in changed])
    left = without_cables(fabric, ends)
    for guid, port in ends:
        if not fabric.nodes[guid].is_switch or not left.nodes[guid].links:
            lids.pop(fabric.nodes[guid].address(port).guid, None)
    gone = {guid for guid, _ in ends if not left.nodes[guid].links}
    scarred = {guid for guid, _ in ends if guid not in gone and left.nodes[guid].is_switch}
    if start in ends or start.guid in gone or not scarred or not are_joined(left, scarred):
        return None
    for guid in gone:
        del left.nodes[guid]
    return left, lids


def _are_plain_and_same(last: Checker, truth: Snapshot) -> bool:
    tables = truth.tables
    return tables.service_levels is None and not tables.sl_to_vl and np.array_equal(tables.ports, last.tables.ports)
