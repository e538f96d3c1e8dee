"""The paths that an engine chose, and the order of the channels that further paths must keep to."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.topology import HostPort
from emu.routing.contract import Routing
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.orders import ranks_of, topological_ranks, up_down_ranks
from emu.routing.lanes.turns import Indices
from emu.routing.updates.turns import ranks_near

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
        ports = tables.ports[np.ix_(self.rows, self.lids)].T
        exits = channels.numbers[np.arange(self.switch_count), ports].astype(np.intp)
        exits[np.arange(len(hosts)), [host.switch for host in hosts]] = channels.arrived
        self.exits: Indices = exits.ravel()
        """The channel that each entry takes."""
        self._channels = channels
        self._find_rings()
        self.levels = self._levels_sent(tables)
        """The SLs of the packets between hosts that pass each entry."""
        for ring in reversed(self.rings):
            np.bitwise_or.at(self.levels, self.onward.take(ring), self.levels.take(ring))

    def next_entry(self, entries: Indices, taken: Indices) -> Indices:
        following: Indices = entries - entries % self.switch_count + self._channels.receivers.take(taken)
        return following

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


def channel_ranks(channels: Channels, routing: Routing, routed: Sequence[HostPort]) -> dict[int, Indices] | None:
    """For each SL in use, ranks of the channels that rise along all the paths to the `routed` LIDs.

    Of such orders, it is one near to "first up, then down", which on a tree leaves every shortest path open.
    There are no ranks if the paths hold a credit loop already, and None if a turn can change the lane of an SL.
    """
    tables, count = routing.tables, channels.count
    turns = np.zeros(len(channels.no_demand()), np.uint16)
    used = 0
    for base in in_batches(channels, tables, routed):
        turning = np.flatnonzero((base.hops > 1) & (base.levels != 0))
        numbers = channels.turns(base.exits.take(turning), base.exits.take(base.onward.take(turning)))
        np.bitwise_or.at(turns, numbers, base.levels.take(turning))
        used |= int(np.bitwise_or.reduce(base.levels[base.hops > 0]))
    levels = [level for level in range(SERVICE_LEVELS) if used >> level & 1]
    if (lanes := _lanes(channels, tables, levels)) is None or not levels:
        return None if lanes is None else {}
    vertices = lanes.astype(np.intp) * count + np.arange(count)
    edges = [
        own.take(np.array(channels.ends_of(np.flatnonzero(turns >> level & 1))))
        for level, own in zip(levels, vertices, strict=True)
    ]
    tails, heads = np.hstack(edges)
    ranks = ranks_of(np.tile(up_down_ranks(channels, _depths(channels, routing)), int(lanes.max()) + 1))
    if (ranks.take(tails) > ranks.take(heads)).any():
        if topological_ranks(len(ranks), tails, heads) is None:
            return {}
        ranks = ranks_near(tails, heads, ranks)
    return {level: ranks.take(own) for level, own in zip(levels, vertices, strict=True)}


def _lanes(channels: Channels, tables: Tables, levels: list[int]) -> ByteArray | None:
    """By [place in `levels`, channel]. None if that depends on the port by which a packet came in."""
    lanes = np.array(levels, np.uint8)[:, None].repeat(channels.count, axis=1)
    for at, switch in enumerate(channels.topology.switches):
        if (lane_map := tables.sl_to_vl.get(switch.guid)) is None:
            continue
        if max(switch.links, default=0) >= min(lane_map.shape[:2]):
            return None
        for port in np.flatnonzero(channels.topology.peers[at] >= 0).tolist():
            by_input = lane_map[[other for other in switch.links if other != port] or [0], port][:, levels]
            if (by_input != by_input[0]).any():
                return None
            lanes[:, channels.numbers[at, port]] = by_input[0]
    return lanes


def _depths(channels: Channels, routing: Routing) -> Indices:
    """Least at the top of a tree. Among switches that all have hosts, least in the middle."""
    topology = channels.topology
    if routing.levels.keys() >= topology.index.keys():
        heights = np.array([routing.levels[guid] for guid in topology.index], np.intp)
    else:
        heights = topology.hops[:, channels.has_hosts].min(axis=1).astype(np.intp)
    depths: Indices = topology.hops[topology.hops.max(axis=1).argmin()] - heights * len(topology)
    return depths
