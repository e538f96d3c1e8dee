"""The paths that an engine chose, as a tree for each LID."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.topology import HostPort
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.turns import Indices

LevelBits = NDArray[np.uint16]
"""Sets of SLs, with a bit for each."""

_ELEMENTS_AT_ONCE = 1 << 20
_USUAL_HOPS = 16
_FAR = 1 << 30


class BasePaths:
    """The trees to some LIDs. Entry `host * switches + switch` is one switch's part in one of them."""

    def __init__(self, channels: Channels, tables: Tables, hosts: Sequence[HostPort]) -> None:
        topology = channels.topology
        self.hosts, self.switch_count = hosts, len(topology)
        self.rows: Indices = np.array([tables.rows[guid] for guid in topology.index], np.intp)
        self.lids: Indices = np.array([host.lid for host in hosts], np.intp)
        self._channels = channels
        self.exits = self.exits_by(tables.ports[np.ix_(self.rows, self.lids)])
        """The channel that each entry takes."""
        self._find_rings()
        self.sent = self._levels_sent(tables)
        """The SLs of the packets that start at each entry."""
        self.levels = self.sent.copy()
        """The SLs of the packets between hosts that pass each entry."""
        for ring in reversed(self.rings):
            np.bitwise_or.at(self.levels, self.onward.take(ring), self.levels.take(ring))

    def exits_by(self, ports: ByteArray) -> Indices:
        """From output ports by [switch, host], the channel of each entry."""
        exits = self._channels.numbers[np.arange(self.switch_count), ports.T].astype(np.intp)
        exits[np.arange(len(self.hosts)), [host.switch for host in self.hosts]] = self._channels.arrived
        return exits.ravel()

    def along(self, exits: Indices) -> "BasePaths":
        """Other trees to the same ports. Their `levels` are still those of these."""
        other = copy.copy(self)
        other.exits = exits
        other._find_rings()
        return other

    def next_entry(self, entries: Indices, taken: Indices) -> Indices:
        following: Indices = entries - entries % self.switch_count + self._channels.receivers.take(taken)
        return following

    def turns_after(self, entries: Indices) -> Indices:
        """The turn that each entry's packets take at the next switch."""
        return self._channels.turns(self.exits.take(entries), self.exits.take(self.onward.take(entries)))

    def shorten_idle_entries(self, leaving: Indices) -> None:
        """An engine may give a long way to an entry that no host's path meets, which would hide a short one.

        `leaving` has the channels that may be taken, by [switch, slot].
        """
        fewest = self._channels.topology.hops[[host.switch for host in self.hosts]].ravel()
        entries = np.flatnonzero((self.levels == 0) & (self.hops != fewest))
        taken, rows = leaving.take(entries % self.switch_count, axis=0), np.arange(len(entries))
        onward = self.next_entry(entries[:, None], taken)
        while len(entries):
            hops = np.where(self.hops < 0, _FAR, self.hops)
            ahead = np.where(taken < self._channels.count, hops.take(onward), _FAR)
            slots = ahead.argmin(axis=1)
            if not (shorter := ahead[rows, slots] + 1 < hops.take(entries)).any():
                return
            self.exits[entries[shorter]] = taken[rows, slots][shorter]
            self._find_rings()

    def _find_rings(self) -> None:
        entries = np.arange(len(self.exits))
        self.onward = np.where(self.exits < self._channels.count, self.next_entry(entries, self.exits), entries)
        self.hops: Indices = np.where(self.exits == self._channels.arrived, 0, -1)
        """To the destination's switch; -1 for an entry that does not lead there."""
        self.rings: list[Indices] = []
        """The entries that are 1 hop away, 2 hops, and so on."""
        while len(ring := np.flatnonzero((self.hops < 0) & (self.hops.take(self.onward) == len(self.rings)))):
            self.rings.append(ring)
            self.hops[ring] = len(self.rings)

    def _levels_sent(self, tables: Tables) -> LevelBits:
        service, bits = tables.service_levels, np.zeros((self.switch_count, len(self.lids)), np.uint16)
        rows = service.rows if service else {}
        for switch, row in {(host.switch, rows.get(host.guid)) for host in self._channels.topology.hosts}:
            bits[switch] |= np.uint16(1) << (service.levels[row].take(self.lids) if service and row is not None else 0)
        return bits.T.flatten()


def in_batches(channels: Channels, tables: Tables, hosts: Sequence[HostPort]) -> Iterator[BasePaths]:
    step = max(1, _ELEMENTS_AT_ONCE // (len(channels.topology) * max(channels.width, _USUAL_HOPS)))
    return (BasePaths(channels, tables, hosts[start : start + step]) for start in range(0, len(hosts), step))
