"""The paths that an engine chose to some LIDs, with each entry's distance and the SLs that pass it.

A *shell* is all the entries that are the same number of hops from their destination.
"""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from emu.fabric.tables import ByteArray, Tables
from emu.routing.paths import LaneSets
from emu.routing.topology import HostPort, Indices, Topology

_ELEMENTS_AT_ONCE = 1 << 20
_USUAL_HOPS = 16
"""The path length that is assumed in sizing a batch."""
_FAR = 1 << 30


class BasePaths:
    """The trees to some LIDs. Entry `host * switch_count + switch` is one switch's LFT entry for one host."""

    def __init__(self, topology: Topology, tables: Tables, hosts: Sequence[HostPort]) -> None:
        self.hosts = hosts
        self.switch_count = len(topology)
        self.rows: Indices = topology.rows_in(tables)
        self.lids: Indices = np.array([host.lid for host in hosts], np.intp)
        self._topology = topology
        self.exits = self.exits_by(tables.ports[np.ix_(self.rows, self.lids)])
        """The channel that each entry takes."""
        self._find_shells()
        self.sent = self._levels_sent(tables)
        """The SLs of the packets that start at each entry."""
        self.levels = self.sent.copy()
        """The SLs of the packets between hosts that pass each entry."""
        for shell in reversed(self.shells):
            np.bitwise_or.at(self.levels, self.onward.take(shell), self.levels.take(shell))

    def exits_by(self, ports: ByteArray) -> Indices:
        """Turn output ports by [switch, host] into the channel of each entry."""
        return self._topology.trees(ports, np.array([host.switch for host in self.hosts])).ravel().astype(np.intp)

    def along(self, exits: Indices) -> "BasePaths":
        """Make other trees to the same ports, from each entry's channel.

        `levels` and `sent` are not worked out again.
        """
        other = copy.copy(self)
        other.exits = exits
        other._find_shells()
        return other

    def next_entry(self, entries: Indices, taken: Indices) -> Indices:
        following: Indices = entries - entries % self.switch_count + self._topology.receivers.take(taken)
        return following

    def turns_after(self, entries: Indices) -> Indices:
        """The turn that each entry's packets take at the next switch."""
        return self._topology.turn(self.exits.take(entries), self.exits.take(self.onward.take(entries)))

    def shorten_idle_entries(self, leaving: Indices) -> None:
        """Put the entries that no path between hosts uses on shorter paths, where there are any.

        An engine may give such an entry a long path, which would hide a short path through its switch from the further
        LIDs. `leaving` has the channels that may be taken, by [switch, slot].
        """
        fewest = self._topology.hops[[host.switch for host in self.hosts]].ravel()
        entries = np.flatnonzero((self.levels == 0) & (self.hops != fewest))
        taken = leaving.take(entries % self.switch_count, axis=0)
        rows = np.arange(len(entries))
        onward = self.next_entry(entries[:, None], taken)
        while len(entries):
            hops = np.where(self.hops < 0, _FAR, self.hops)
            ahead = np.where(taken < self._topology.channel_count, hops.take(onward), _FAR)
            slots = ahead.argmin(axis=1)
            if not (shorter := ahead[rows, slots] + 1 < hops.take(entries)).any():
                return
            self.exits[entries[shorter]] = taken[rows, slots][shorter]
            self._find_shells()

    def _find_shells(self) -> None:
        entries = np.arange(len(self.exits))
        self.onward = np.where(self.exits < self._topology.channel_count, self.next_entry(entries, self.exits), entries)
        self.hops: Indices = np.where(self.exits == self._topology.arrived, 0, -1)
        """By entry, the hops to the destination's switch, or -1 if it does not lead there."""
        self.shells: list[Indices] = []
        """The entries that are 1 hop away, 2 hops, and so on."""
        while len(shell := np.flatnonzero((self.hops < 0) & (self.hops.take(self.onward) == len(self.shells)))):
            self.shells.append(shell)
            self.hops[shell] = len(self.shells)

    def _levels_sent(self, tables: Tables) -> LaneSets:
        service = tables.service_levels
        bits = np.zeros((self.switch_count, len(self.lids)), np.uint16)
        rows = service.rows if service else {}
        for switch, row in {(host.switch, rows.get(host.guid)) for host in self._topology.hosts}:
            bits[switch] |= np.uint16(1) << (service.levels[row].take(self.lids) if service and row is not None else 0)
        return bits.T.flatten()


def in_batches(topology: Topology, tables: Tables, hosts: Sequence[HostPort]) -> Iterator[BasePaths]:
    step = max(1, _ELEMENTS_AT_ONCE // (len(topology) * max(topology.width, _USUAL_HOPS)))
    return (BasePaths(topology, tables, hosts[start : start + step]) for start in range(0, len(hosts), step))
