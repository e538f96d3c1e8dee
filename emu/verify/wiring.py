"""A fabric's cabling as arrays. Switches are numbered in the fabric's order."""

import functools
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.model import End, Fabric
from emu.fabric.parts import lost_ports
from emu.verify.outcome import Outcome

Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

UNKNOWN_PORT = NO_ROUTE + 1
"""Stands in a table for an entry that is in doubt."""
SLOTS_PER_SWITCH = UNKNOWN_PORT + 1
NOWHERE = -1
_MOST_FLAGS_FOR_A_VALUE = 64
"""With more, sorting the values is quicker than a flag for each that is possible."""


class Targets(NamedTuple):
    """Ports that packets are sent to. A packet arrives when switch `home` sends it out of `home_port`."""

    lid: Indices
    home: Indices
    home_port: Indices

    def select(self, which: Indices | slice) -> "Targets":
        return Targets(self.lid[which], self.home[which], self.home_port[which])


class Wiring:
    """A channel is one direction of an active cable between switches; a slot is one value of a switch's entry."""

    def __init__(self, fabric: Fabric, inactive: Collection[End] = (), like: "Wiring | None" = None) -> None:
        """`like` saves work if its fabric shares most of its nodes with this one, which has only lost cables."""
        self.fabric = fabric
        self.inactive = frozenset(inactive)
        self.switch_guids = [switch.guid for switch in fabric.switches]
        self.switch_count = len(self.switch_guids)
        self._number = {guid: number for number, guid in enumerate(self.switch_guids)}
        if like is not None and self._can_take_over(like) and (lost := lost_ports(like.fabric, fabric)) is not None:
            self._take_over(like, lost)
        else:
            self._list_hosts()
            self._list_channels()

    def _list_hosts(self) -> None:
        self.hosts: list[End] = []
        """Every cabled host port."""
        self.host_guids: list[int] = []
        places: list[int] = []
        for node in self.fabric.hosts:
            compute = not node.is_aggregation_node
            for port, link in sorted(node.links.items()):
                end = End(node.guid, port)
                active = end not in self.inactive and link[:2] not in self.inactive
                self.hosts.append(end)
                self.host_guids.append(node.address(port).guid)
                places += self._number.get(link.peer_guid, NOWHERE) if active else NOWHERE, link.peer_port, compute
        self.home, self.home_port, compute_flags = np.array(places, np.intp).reshape(-1, 3).T.copy()
        self.compute: Flags = compute_flags.astype(bool)

    def _list_channels(self) -> None:
        links = [sorted(self.fabric.nodes[guid].links.items()) for guid in self.switch_guids]
        switch = np.arange(self.switch_count).repeat([len(own) for own in links])
        cabled, number_of = [each for own in links for each in own], self._number.get
        port_number = np.array([port for port, _ in cabled], np.intp)
        peer = np.array([number_of(link.peer_guid, NOWHERE) for _, link in cabled], np.intp)
        peer_port = np.array([link.peer_port for _, link in cabled], np.intp)
        idle = np.zeros(len(cabled), bool)
        if inactive := self.inactive:
            ends = ((self.switch_guids[at], port, link) for at, (port, link) in zip(switch, cabled, strict=True))
            idle[:] = [(guid, port) in inactive or link[:2] in inactive for guid, port, link in ends]
        self._number_channels(np.stack([switch, port_number, peer, peer_port, idle]))

    def _number_channels(self, cabled: Indices) -> None:
        """It has a column for each cabled port of a switch."""
        self._cabled, (switch, port_number, peer, peer_port), idle = cabled, cabled[:4], cabled[4] > 0
        slot, onward = switch * SLOTS_PER_SWITCH + port_number, (peer != NOWHERE) & ~idle
        self.channel_switch, self.channel_port = switch[onward], port_number[onward]
        self.channel_peer, self.channel_peer_port = peer[onward], peer_port[onward]
        self.channel_count = len(self.channel_switch)

        self.slot_channel = np.full(self.switch_count * SLOTS_PER_SWITCH, NOWHERE, np.intp)
        self.slot_channel[slot[onward]] = np.arange(self.channel_count)
        self.slot_peer = np.arange(self.switch_count).repeat(SLOTS_PER_SWITCH)
        """The next switch, or the same one where the packet goes no further."""
        self.slot_peer[slot[onward]] = self.channel_peer
        self.slot_outcome = np.full(self.switch_count * SLOTS_PER_SWITCH, Outcome.UNCABLED_PORT, np.uint8)
        """What becomes of a packet that is last seen here without arriving. One that is still moving is in a loop."""
        self.slot_outcome[::SLOTS_PER_SWITCH] = Outcome.WRONG_PORT
        self.slot_outcome[NO_ROUTE::SLOTS_PER_SWITCH] = Outcome.NO_ENTRY
        self.slot_outcome[UNKNOWN_PORT::SLOTS_PER_SWITCH] = Outcome.UNKNOWN
        self.slot_outcome[slot] = np.where(idle, Outcome.INACTIVE_CABLE, Outcome.WRONG_PORT)
        self.slot_outcome[slot[onward]] = Outcome.LOOP

    def _can_take_over(self, like: "Wiring") -> bool:
        if self.inactive or like.inactive or self.switch_guids != like.switch_guids or (like.home == NOWHERE).any():
            return False
        return list(self.fabric.nodes) == list(filter(self.fabric.nodes.__contains__, like.fabric.nodes))

    def _take_over(self, like: "Wiring", lost: list[End]) -> None:
        is_lost = self.slots_of(lost)
        stays = ~is_lost.take(like.home * SLOTS_PER_SWITCH + like.home_port)
        self.hosts = list(compress(like.hosts, stays.tolist()))
        self.host_guids = list(compress(like.host_guids, stays.tolist()))
        self.home, self.home_port, self.compute = like.home[stays], like.home_port[stays], like.compute[stays]
        self.host_rates, self.switch_ends = like.host_rates[stays], like.switch_ends
        if like.has_one_rate:
            self.has_one_rate = True
        self.channel_rates = like.channel_rates[
            ~is_lost.take(like.channel_switch * SLOTS_PER_SWITCH + like.channel_port)
        ]
        self._number_channels(like._cabled[:, ~is_lost.take(like._cabled[0] * SLOTS_PER_SWITCH + like._cabled[1])])

    @functools.cached_property
    def switch_ends(self) -> list[End]:
        return [End(guid, 0) for guid in self.switch_guids]

    @functools.cached_property
    def has_one_rate(self) -> bool:
        """Whether the switches' cables are all of one width and speed."""
        return len({link[2:] for switch in self.fabric.switches for link in switch.links.values()}) < 2

    @functools.cached_property
    def channel_back(self) -> Indices:
        """The other direction of each channel's cable."""
        back: Indices = self.slot_channel.take(self.channel_peer * SLOTS_PER_SWITCH + self.channel_peer_port)
        return back

    @functools.cached_property
    def channel_rates(self) -> Indices:
        """In Mbit/s."""
        links = [self.fabric.nodes[guid].links for guid in self.switch_guids]
        ends = zip(self.channel_switch.tolist(), self.channel_port.tolist(), strict=True)
        return np.array([(link := links[switch][port]).width * link.speed for switch, port in ends], np.intp)

    @functools.cached_property
    def host_rates(self) -> Indices:
        """In Mbit/s."""
        links = (self.fabric.nodes[guid].links[port] for guid, port in self.hosts)
        return np.array([link.width * link.speed for link in links], np.intp)

    @functools.cached_property
    def heights(self) -> Indices:
        """The cables from each switch to the nearest that has compute hosts; 0 if there is no way."""
        heights, reached = np.zeros(self.switch_count, np.intp), np.zeros(self.switch_count, bool)
        ring, height = self.home[self.compute & (self.home != NOWHERE)], 0
        while len(ring):
            heights[ring], reached[ring] = height, True
            ring, height = self.channel_peer[reached[self.channel_switch] & ~reached[self.channel_peer]], height + 1
        return heights

    def slots_of(self, ends: Iterable[End]) -> Flags:
        """A flag for each slot, set for those of `ends` that are on a switch."""
        flags = np.zeros((self.switch_count, SLOTS_PER_SWITCH), bool)
        for guid, port in ends:
            if guid in self._number:
                flags[self._number[guid], port] = True
        return flags.ravel()

    def channel_end(self, channel: int) -> End:
        """The port that a channel leaves by."""
        return End(self.switch_guids[self.channel_switch[channel]], int(self.channel_port[channel]))

    def host_targets(self, lids: Mapping[int, int]) -> Targets:
        return Targets(np.array([lids.get(guid, 0) for guid in self.host_guids], np.intp), self.home, self.home_port)

    def switch_targets(self, lids: Mapping[int, int]) -> Targets:
        own = [lids.get(self.fabric.nodes[guid].address(0).guid, 0) for guid in self.switch_guids]
        return Targets(np.array(own, np.intp), np.arange(self.switch_count), np.zeros(self.switch_count, np.intp))

    def all_lids(self, lids: Mapping[int, int]) -> Indices:
        """The LID of each host port, then of each switch."""
        return np.concatenate([self.host_targets(lids).lid, self.switch_targets(lids).lid])

    def lid_counts(self, lmcs: Mapping[int, int]) -> Indices:
        """How many LIDs each host port has, then each switch."""
        return 1 << self.all_lids(lmcs) if lmcs else np.ones(len(self.hosts) + self.switch_count, np.intp)


def every_lid(base_lids: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """Two arrays with an element for each LID of some ports: the number of its port, and the LID."""
    owners, offsets = ragged(np.zeros_like(counts), counts)
    return owners, base_lids[owners] ^ offsets


def distinct(values: Indices) -> Indices:
    """In order. Without the counts, `np.unique` imports `numpy.ma`, which takes longer than a small check."""
    return np.unique(values, return_counts=True)[0]


def numbered(values: Indices, limit: int) -> tuple[Indices, Indices]:
    """The distinct values in order, and the place of each value among them. All are less than `limit`."""
    if limit > _MOST_FLAGS_FOR_A_VALUE * len(values):
        return np.unique(values, return_inverse=True)
    is_there = np.zeros(limit, bool)
    is_there[values] = True
    found = np.flatnonzero(is_there)
    places = np.empty(limit, np.intp)
    places[found] = np.arange(len(found))
    return found, places.take(values)


def ragged(starts: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """For each number in each of some ranges: the place of its range, and the number."""
    place = np.arange(len(sizes)).repeat(sizes)
    return place, np.arange(len(place)) + (starts - sizes.cumsum() + sizes).take(place)
