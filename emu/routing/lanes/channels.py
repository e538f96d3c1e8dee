"""The channels of a fabric and the turns between them, numbered for numpy."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray, ServiceLevels
from emu.routing.analysis.topology import IntArray, Topology
from emu.routing.lanes.turns import Flags, Indices

Counts: TypeAlias = NDArray[np.int64]


class Channels:
    """A channel is one direction of a cable between two switches. They are numbered by switch, then by port.

    Two more numbers follow the real ones: `arrived` is what a destination's own switch takes, and `missing` stands
    for an entry that leads nowhere. Arrays by channel have room for both.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.lids: Indices = np.array([host.lid for host in topology.hosts], np.intp)
        self.homes: Indices = np.array([host.switch for host in topology.hosts], np.intp)
        """The switch of each host."""
        self.has_hosts: Flags = np.bincount(self.homes, minlength=len(topology)) > 0
        senders, ports = np.nonzero(topology.peers >= 0)
        self.count = self.arrived = len(senders)
        self.missing = self.count + 1
        self.senders: Indices = np.append(senders, [0, 0])
        self.receivers: Indices = np.append(topology.peers[senders, ports], [0, 0]).astype(np.intp)
        self.ports: ByteArray = np.append(ports, [NO_ROUTE, NO_ROUTE]).astype(np.uint8)
        self.numbers: IntArray = np.full(topology.peers.shape, self.missing, np.int32)
        """By [switch, port]. Any table entry can index it."""
        self.numbers[senders, ports] = np.arange(self.count)
        ends = zip(senders.tolist(), ports.tolist(), strict=True)
        entry_ports = np.array([topology.switches[switch].links[port].peer_port for switch, port in ends], np.intp)
        self.reverse: Indices = self.numbers[self.receivers[: self.count], entry_ports].astype(np.intp)
        exit_slots = np.arange(self.count) - np.searchsorted(senders, senders)
        self.slots: Indices = np.append(exit_slots[self.reverse], [0, 0])
        """The place of each channel among those that enter its receiver."""
        self.width = int(exit_slots.max(initial=0)) + 1
        self.entering: Indices = np.full((len(topology), self.width), self.missing, np.intp)
        """By [switch, slot]."""
        self.entering[senders, exit_slots] = self.reverse

    def turns(self, first: Indices, second: Indices) -> Indices:
        """A turn is a channel and the next one. Its number is its place in an array by [second, slot of first]."""
        turns: Indices = second * self.width + self.slots.take(first)
        return turns

    def no_demand(self) -> Counts:
        """Zeros by turn."""
        return np.zeros((self.missing + 1) * self.width, np.int64)

    def ends_of(self, turns: Indices) -> tuple[Indices, Indices]:
        second, slot = np.divmod(turns, self.width)
        return self.entering[self.senders[second], slot], second

    def trees(self, ports: ByteArray) -> IntArray:
        """From entries by [switch, LID], the channel that is taken by [host, switch]."""
        return self._trees(ports[:, self.lids], self.homes)

    def trees_to_switches(self, ports: ByteArray) -> IntArray:
        return self._trees(ports[:, self.topology.switch_lids], np.arange(len(self.topology)))

    def _trees(self, columns: ByteArray, homes: Indices) -> IntArray:
        trees = np.ascontiguousarray(self.numbers[np.arange(len(self.topology)), columns.T])
        trees[np.arange(len(trees)), homes] = self.arrived
        return trees

    def write(self, trees: IntArray, ports: ByteArray) -> None:
        """The reverse of `trees`. The last step, from a host's own switch, is left as it is."""
        ports[:, self.lids] = np.where(trees == self.arrived, ports[:, self.lids].T, self.ports.take(trees)).T

    def service_levels(self, levels: ByteArray, lid_count: int) -> ServiceLevels:
        """From the SL by [host, source switch]."""
        by_lid = np.zeros((len(self.topology), lid_count), np.uint8)
        by_lid[:, self.lids] = levels.T
        return self.topology.service_levels(by_lid)
