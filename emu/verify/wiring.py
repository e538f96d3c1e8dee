"""A fabric's cabling as arrays, in the numbering that the whole checker uses.

- Switches are numbered in the fabric's order, and so are hosts, which here means cabled host ports.
- A host's home is the switch that its cable leads to, or NOWHERE if the cable is inactive or leads to another host.
- A channel is one direction of an active cable between switches. Channels are in order of sending switch and port.
- A slot is one value that an LFT entry of one switch can have: `switch * SLOTS_PER_SWITCH + port`.
"""

import functools
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.model import End, Fabric
from emu.fabric.parts import lost_ports
from emu.fabric.tables import Tables
from emu.verify.paths import Outcome

Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Amounts: TypeAlias = NDArray[np.float64]

UNKNOWN_PORT = NO_ROUTE + 1
"""Stands in an LFT for an entry that a damaged dump leaves in doubt."""
SLOTS_PER_SWITCH = UNKNOWN_PORT + 1
NOWHERE = -1
_MOST_FLAGS_FOR_A_VALUE = 64
"""If `numbered` has more possible values than this for each given one, sorting is quicker than an array of flags."""


class Targets(NamedTuple):
    """LIDs that packets are sent to. A packet arrives when the switch `home` sends it out of `home_port`."""

    lid: Indices
    home: Indices
    home_port: Indices

    def select(self, which: Indices | Flags | slice) -> "Targets":
        return Targets(self.lid[which], self.home[which], self.home_port[which])


class Wiring:
    hosts: list[End]
    host_guids: list[int]
    """The port GUID of each host."""
    home: Indices
    home_port: Indices
    compute: Flags
    """Whether each host is a compute port, that is, not a SHARP aggregation node's."""

    def __init__(self, fabric: Fabric, inactive: Collection[End] = (), earlier: "Wiring | None" = None) -> None:
        """A cable with an end in `inactive` carries nothing.

        `earlier` is the wiring of an earlier state of the fabric. If the fabric has only lost cables since, the earlier
        arrays are trimmed, which is much quicker than reading every node again.
        """
        self.fabric = fabric
        self.inactive = frozenset(inactive)
        self.switch_guids = [switch.guid for switch in fabric.switches]
        self.switch_count = len(self.switch_guids)
        self.slot_count = self.switch_count * SLOTS_PER_SWITCH
        self.switch_numbers = {guid: number for number, guid in enumerate(self.switch_guids)}
        if earlier is not None and self._can_trim(earlier) and (lost := lost_ports(earlier.fabric, fabric)) is not None:
            self._trim(earlier, lost)
        else:
            self._list_hosts()
            self._list_channels()
        self.home_slot: Indices = self.home * SLOTS_PER_SWITCH + self.home_port

    def _list_hosts(self) -> None:
        self.hosts = []
        self.host_guids = []
        columns: list[int] = []
        for node in self.fabric.hosts:
            is_compute = not node.is_aggregation_node
            for port, link in sorted(node.links.items()):
                end = End(node.guid, port)
                is_idle = self.inactive and (end in self.inactive or link[:2] in self.inactive)
                self.hosts.append(end)
                self.host_guids.append(node.address(port).guid)
                home = NOWHERE if is_idle else self.switch_numbers.get(link.peer_guid, NOWHERE)
                columns += home, link.peer_port, is_compute
        self.home, self.home_port, compute = np.array(columns, np.intp).reshape(-1, 3).T.copy()
        self.compute = compute.astype(bool)

    def _list_channels(self) -> None:
        by_switch = [self.fabric.nodes[guid].links for guid in self.switch_guids]
        switch = np.arange(self.switch_count).repeat([len(own) for own in by_switch])
        slots = switch * SLOTS_PER_SWITCH + np.array([port for own in by_switch for port in own], np.intp)
        links = [link for own in by_switch for link in own.values()]
        peer = np.array([self.switch_numbers.get(link.peer_guid, NOWHERE) for link in links], np.intp)
        peer_port = np.array([link.peer_port for link in links], np.intp)
        is_idle = np.zeros(len(links), bool)
        if self.inactive:
            is_idle[:] = [link[:2] in self.inactive for link in links]
            is_idle |= self.slots_of(self.inactive).take(slots)
        self._number_channels(np.stack([slots, peer, peer_port, is_idle]).take(slots.argsort(), axis=1))

    def _number_channels(self, cabled: Indices) -> None:
        """`cabled` has a column for each cabled port of a switch: its slot, far switch and port, and 1 if inactive."""
        self._cabled = cabled
        slot, peer, peer_port, is_idle = cabled
        is_channel = (peer != NOWHERE) & (is_idle == 0)
        self.channel_slot: Indices = slot[is_channel]
        self.channel_peer: Indices = peer[is_channel]
        self.channel_peer_port: Indices = peer_port[is_channel]
        self.channel_switch: Indices = self.channel_slot // SLOTS_PER_SWITCH
        self.channel_port: Indices = self.channel_slot % SLOTS_PER_SWITCH
        self.channel_count = len(self.channel_slot)

        self.slot_channel = np.full(self.slot_count, NOWHERE, np.intp)
        self.slot_channel[self.channel_slot] = np.arange(self.channel_count)
        self.slot_peer = np.arange(self.switch_count).repeat(SLOTS_PER_SWITCH)
        """The switch that each slot leads to, or the slot's own switch if it leads to no other."""
        self.slot_peer[self.channel_slot] = self.channel_peer
        self.slot_outcome = np.full(self.slot_count, Outcome.UNCABLED_PORT, np.uint8)
        """The outcome of an undelivered path whose last slot this is. A path that is still on a channel is a loop."""
        self.slot_outcome[::SLOTS_PER_SWITCH] = Outcome.WRONG_PORT
        self.slot_outcome[NO_ROUTE::SLOTS_PER_SWITCH] = Outcome.NO_ENTRY
        self.slot_outcome[UNKNOWN_PORT::SLOTS_PER_SWITCH] = Outcome.UNKNOWN
        self.slot_outcome[slot] = np.where(is_idle, Outcome.INACTIVE_CABLE, Outcome.WRONG_PORT)
        self.slot_outcome[self.channel_slot] = Outcome.LOOP

    def _can_trim(self, earlier: "Wiring") -> bool:
        if self.inactive or earlier.inactive or self.switch_guids != earlier.switch_guids or NOWHERE in earlier.home:
            return False
        return list(self.fabric.nodes) == list(filter(self.fabric.nodes.__contains__, earlier.fabric.nodes))

    def _trim(self, earlier: "Wiring", lost: list[End]) -> None:
        is_left = ~self.slots_of(lost)
        stays = is_left.take(earlier.home_slot)
        self.hosts = list(compress(earlier.hosts, stays.tolist()))
        self.host_guids = list(compress(earlier.host_guids, stays.tolist()))
        self.home = earlier.home[stays]
        self.home_port = earlier.home_port[stays]
        self.compute = earlier.compute[stays]
        self.host_rates = earlier.host_rates[stays]
        self.channel_rates = earlier.channel_rates[is_left.take(earlier.channel_slot)]
        if earlier.has_one_rate:
            self.has_one_rate = True
        self._number_channels(earlier._cabled.compress(is_left.take(earlier._cabled[0]), axis=1))

    @functools.cached_property
    def host_numbers(self) -> dict[End, int]:
        return {end: number for number, end in enumerate(self.hosts)}

    @functools.cached_property
    def compute_ports(self) -> Indices:
        """How many compute ports each switch has."""
        return np.bincount(self.home[self.compute & (self.home != NOWHERE)], minlength=self.switch_count)

    @functools.cached_property
    def first_channels(self) -> Indices:
        """The number of each switch's first channel, and lastly the number of channels."""
        return np.searchsorted(self.channel_switch, np.arange(self.switch_count + 1))

    @functools.cached_property
    def channel_back(self) -> Indices:
        """The other direction of each channel's cable."""
        back: Indices = self.slot_channel.take(self.channel_peer * SLOTS_PER_SWITCH + self.channel_peer_port)
        return back

    @functools.cached_property
    def has_one_rate(self) -> bool:
        """Whether the switches' cables are all of one width and speed."""
        return len({link[2:] for switch in self.fabric.switches for link in switch.links.values()}) < 2

    @functools.cached_property
    def channel_rates(self) -> Indices:
        """The rate of each channel, in Mbit/s."""
        links = [self.fabric.nodes[guid].links for guid in self.switch_guids]
        ends = zip(self.channel_switch.tolist(), self.channel_port.tolist(), strict=True)
        return np.array([(link := links[switch][port]).width * link.speed for switch, port in ends], np.intp)

    @functools.cached_property
    def host_rates(self) -> Indices:
        """The rate of each host's cable, in Mbit/s."""
        links = (self.fabric.nodes[guid].links[port] for guid, port in self.hosts)
        return np.array([link.width * link.speed for link in links], np.intp)

    @functools.cached_property
    def heights(self) -> Indices:
        """The hops from each switch to the nearest switch with compute ports; 0 if it can reach none."""
        heights = np.zeros(self.switch_count, np.intp)
        reached = self.compute_ports > 0
        while len(frontier := self.channel_peer[reached[self.channel_switch] & ~reached[self.channel_peer]]):
            heights[frontier] = heights.max() + 1
            reached[frontier] = True
        return heights

    def slots_of(self, ends: Iterable[End]) -> Flags:
        """A flag for each slot, set for those of `ends` that are on a switch."""
        flags = np.zeros((self.switch_count, SLOTS_PER_SWITCH), bool)
        for guid, port in ends:
            if guid in self.switch_numbers:
                flags[self.switch_numbers[guid], port] = True
        return flags.ravel()

    def channel_end(self, channel: int) -> End:
        """The port that a channel leaves by."""
        return End(self.switch_guids[self.channel_switch[channel]], int(self.channel_port[channel]))

    def end_port(self, number: int) -> End:
        """The end port with this number. The hosts' ports come first, and then port 0 of each switch."""
        return self.hosts[number] if number < len(self.hosts) else End(self.switch_guids[number - len(self.hosts)], 0)

    def host_targets(self, lids: Mapping[int, int]) -> Targets:
        return Targets(np.array([lids.get(guid, 0) for guid in self.host_guids], np.intp), self.home, self.home_port)

    def switch_targets(self, lids: Mapping[int, int]) -> Targets:
        own = [lids.get(self.fabric.nodes[guid].address(0).guid, 0) for guid in self.switch_guids]
        return Targets(np.array(own, np.intp), np.arange(self.switch_count), np.zeros(self.switch_count, np.intp))

    def all_lids(self, lids: Mapping[int, int]) -> Indices:
        """The base LID of each end port."""
        return np.concatenate([self.host_targets(lids).lid, self.switch_targets(lids).lid])

    def lid_counts(self, lmcs: Mapping[int, int]) -> Indices:
        """How many LIDs each end port has."""
        return 1 << self.all_lids(lmcs) if lmcs else np.ones(len(self.hosts) + self.switch_count, np.intp)

    def every_host_lid(self, tables: Tables) -> tuple[Indices, Targets]:
        """Every LID of every host, with those that its LMC adds: the host's number, and the LID as a target."""
        hosts, lids = every_lid(self.host_targets(tables.lids).lid, self.lid_counts(tables.lmcs)[: len(self.hosts)])
        return hosts, Targets(lids, self.home[hosts], self.home_port[hosts])


def every_lid(base_lids: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """Two arrays with an element for each LID of some ports: the index of its port, and the LID.

    A port ignores the low LMC bits of a LID, so XOR gives its LIDs even if the base LID is not aligned.
    """
    owners, offsets = ragged(np.zeros_like(counts), counts)
    return owners, base_lids[owners] ^ offsets


def distinct(values: Indices) -> Indices:
    """The distinct values in order. Without the counts, `np.unique` would import `numpy.ma`, which is slow."""
    return np.unique(values, return_counts=True)[0]


def numbered(values: Indices, limit: int) -> tuple[Indices, Indices]:
    """The distinct values in order, and the index of each value among them. All must be less than `limit`."""
    if limit > _MOST_FLAGS_FOR_A_VALUE * len(values):
        return np.unique(values, return_inverse=True)
    is_there = np.zeros(limit, bool)
    is_there[values] = True
    found = np.flatnonzero(is_there)
    places = np.empty(limit, np.intp)
    places[found] = np.arange(len(found))
    return found, places.take(values)


def ragged(starts: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Concatenate the ranges with these starts and sizes. Return each element's range, by index, and the element."""
    place = np.arange(len(sizes)).repeat(sizes)
    return place, np.arange(len(place)) + (starts - sizes.cumsum() + sizes).take(place)
