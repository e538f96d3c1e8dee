"""The SL that each source uses, the VL that an SL takes at each port, and whether the port sends on that VL.

Host ports whose packets fare alike form a source group: they are on one switch, have the same SL to every LID, and get
the same VLs on their first hop. The checker follows the paths of a group once, for all its members.
"""

import functools
from collections.abc import Mapping

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.model import End
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.verify.paths import DROP_LANE, Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring


def on_one_level(tables: Tables, sl: int | None) -> Tables:
    """The tables with every path on this SL. If `sl` is None they are returned unchanged."""
    if sl is None:
        return tables
    levels = np.full((1, tables.ports.shape[1]), sl, np.uint8)
    return attrs.evolve(tables, service_levels=ServiceLevels(dict.fromkeys(tables.lids, 0), levels))


def host_lanes(wiring: Wiring, tables: Tables) -> ByteArray:
    """The VL on which a host's own port sends, by [host, SL]."""
    maps = tables.settings.host_sl_to_vl
    lane_0 = bytes(SERVICE_LEVELS)
    joined = b"".join([maps.get(end, lane_0) for end in wiring.hosts])
    return np.frombuffer(joined, np.uint8).reshape(-1, SERVICE_LEVELS)


class Lanes:
    group_of: Indices
    """The source group of each host, or NOWHERE for one that does not send. The other arrays are by group."""
    home: Indices
    in_port: Indices
    """The port of its switch by which its first member's packets come in."""
    size: Indices
    """The number of its members."""
    compute_size: Indices
    """The number of its members that are compute ports."""

    def __init__(self, wiring: Wiring, tables: Tables, senders: Flags | None = None) -> None:
        """`senders` flags the hosts that send, if not all do."""
        self._wiring = wiring
        self._settings = settings = tables.settings
        service = tables.service_levels
        self.level_count = 1 + min(int(service.levels.max(initial=0)), SERVICE_LEVELS - 1) if service else 1
        self._service = service if self.level_count > 1 else None
        self._maps, self._map_of = _sl_to_vl_maps(wiring, tables, self.level_count)
        self.remapped = self._maps is not None
        """Whether some switch maps an SL that is in use to a VL with another number."""
        self.lane_count = self.level_count if self._maps is None else int(self._maps.max()) + 1
        self._host_refusals = self._refusals_of_hosts(tables)
        lacks_lanes = self.lane_count > min([settings.usual_data_lanes, *settings.data_lanes.values()])
        lacks_weight = any(lanes % (1 << self.lane_count) for lanes in settings.unweighted_lanes.values())
        self.drops = lacks_lanes or lacks_weight or bool(settings.small_mtus or self._host_refusals.any())
        """Whether some port may refuse a packet that has a route."""
        self.plain = self.level_count == 1 and not (self.remapped or self.drops)
        """Whether everything travels on SL 0 and VL0, and every port sends it on."""
        self._group_sources(np.flatnonzero((wiring.home != NOWHERE) & (True if senders is None else senders)))

    def _refusals_of_hosts(self, tables: Tables) -> ByteArray:
        """By [host, SL]: the outcome of a packet that the host's own port does not send, and else 0."""
        hosts = self._wiring.hosts
        settings = self._settings
        if not (settings.host_sl_to_vl or settings.small_mtus or settings.unweighted_lanes):
            return np.zeros((len(hosts), self.level_count), np.uint8)
        lanes = host_lanes(self._wiring, tables)[:, : self.level_count]
        operational_lanes = np.array([settings.lanes_at(end) for end in hosts], np.uint8)
        has_small_mtu = np.array([end in settings.small_mtus for end in hosts], bool)
        unweighted = np.array([settings.unweighted_lanes.get(end, 0) for end in hosts], np.intp)
        return _refusals(lanes, operational_lanes[:, None], has_small_mtu[:, None], unweighted[:, None])

    def _group_sources(self, members: Indices) -> None:
        wiring = self._wiring
        key = wiring.home[members]
        level_rows = np.zeros(len(wiring.hosts), np.intp)
        if self._service is not None:
            level_rows[:] = [self._service.rows.get(guid, NOWHERE) for guid in wiring.host_guids]
            key = key * (len(self._service.levels) + 1) + level_rows[members] + 1
        if self._maps is not None:
            seen: dict[bytes, int] = {}
            first_hops = self._maps[self._map_of[wiring.home[members]], wiring.home_port[members]]
            key = key * len(members) + np.array([seen.setdefault(m.tobytes(), len(seen)) for m in first_hops], np.intp)
        if self._host_refusals.any():
            kinds = np.unique(self._host_refusals[members], axis=0, return_inverse=True)[1]
            key = np.unique(key, return_inverse=True)[1] * len(members) + kinds.ravel()
        _, first, group = np.unique(key, return_index=True, return_inverse=True)
        self.group_of = np.full(len(wiring.hosts), NOWHERE, np.intp)
        self.group_of[members] = group
        self.home = wiring.home[members[first]]
        self.in_port = wiring.home_port[members[first]]
        self.size = np.bincount(group, minlength=len(first))
        self.compute_size = np.bincount(group[wiring.compute[members]], minlength=len(first))
        self._level_rows = level_rows[members[first]]
        self._group_refusals = self._host_refusals[members[first]]

    def member(self, group: int, besides: int) -> int:
        """The first host of a source group, other than `besides`."""
        return next(host for host in np.flatnonzero(self.group_of == group).tolist() if host != besides)

    def senders_to(self, hosts: Indices) -> Indices:
        """By [source group, index in `hosts`]: how many members send to that host. No host sends to itself."""
        senders: Indices = self.size[:, None] - (np.arange(len(self.home))[:, None] == self.group_of[hosts])
        return senders

    def first_entries(self, width: int) -> Indices:
        """The entry at which flow `group * width + column` starts, in a batch of `width` destinations."""
        return ((self.home * width)[:, None] + np.arange(width)).ravel()

    def levels(self, lids: Indices) -> ByteArray:
        """The SL by [source group, destination]."""
        if self._service is None:
            return np.zeros((len(self.home), len(lids)), np.uint8)
        return np.minimum(self._by_group(self._service.levels, lids), SERVICE_LEVELS - 1)

    def has_path_record(self, lids: Indices) -> Flags | bool:
        """By [source group, destination], or just True if all have one. Without a PathRecord a host sends no data."""
        if self._service is None or self._service.pathless is None:
            return True
        return ~self._by_group(self._service.pathless.view(np.uint8), lids).view(bool)

    def _by_group(self, table: ByteArray, lids: Indices) -> ByteArray:
        found: ByteArray = table.take(lids, axis=1, mode="clip").take(self._level_rows, axis=0)
        found[:, lids >= table.shape[1]] = 0
        found[self._level_rows == NOWHERE] = 0
        return found

    def lanes_at_switches(self, in_port: Indices, slot: Indices, level: ByteArray) -> ByteArray:
        """The VL of each packet that enters a switch by `in_port`, and is to leave by the port of a slot."""
        if self._maps is None:
            return level
        switch, out_port = np.divmod(slot, SLOTS_PER_SWITCH)
        lane: ByteArray = self._maps[self._map_of[switch], in_port, out_port.clip(max=self._maps.shape[2] - 1), level]
        return lane

    def first_lane(self, group: Indices, channel: Indices, level: ByteArray) -> ByteArray:
        """The VL on a channel that leaves a source group's own switch."""
        return self._lane_on(channel, level, self.in_port, group)

    def next_lane(self, previous: Indices, channel: Indices, level: ByteArray) -> ByteArray:
        """The VL on a channel, for packets that came over the channel `previous`."""
        return self._lane_on(channel, level, self._wiring.channel_peer_port, previous)

    def _lane_on(self, channel: Indices, level: ByteArray, in_ports: Indices, place: Indices) -> ByteArray:
        if self._maps is None:
            return level
        table = self._map_of[self._wiring.channel_switch[channel]]
        lane: ByteArray = self._maps[table, in_ports[place], self._wiring.channel_port[channel], level]
        return lane

    def map_towards(self, slot: int) -> bytes:
        """The SL-to-VL maps from all inputs to the port of a slot, in a form that can be compared."""
        switch, port = divmod(slot, SLOTS_PER_SWITCH)
        return b"" if self._maps is None else self._maps[self._map_of[switch], :, port].tobytes()

    def input_kinds(self) -> Indices | None:
        """By slot: a number that tells apart the SL-to-VL maps that the next switch applies to packets from the slot.

        It is None if every switch maps each SL to the VL of the same number.
        """
        if self._maps is None:
            return None
        wiring = self._wiring
        by_map = np.array([np.unique(table, axis=0, return_inverse=True)[1].ravel() for table in self._maps])
        kinds = np.zeros(wiring.slot_count, np.intp)
        kinds[wiring.channel_slot] = by_map[self._map_of[wiring.channel_peer], wiring.channel_peer_port]
        return kinds

    def refusals_at_hosts(self, group: Indices, level: ByteArray) -> ByteArray:
        """The outcome of each packet that its source's port does not send, and else 0."""
        refusals: ByteArray = self._group_refusals[group, level]
        return refusals

    def refusals_at_switches(self, in_port: Indices, slot: Indices, level: ByteArray) -> ByteArray:
        """The outcome of each packet that the port of a slot does not send, and else 0."""
        operational_lanes, has_small_mtu, unweighted = (by_slot.take(slot) for by_slot in self._switch_port_settings)
        return _refusals(self.lanes_at_switches(in_port, slot, level), operational_lanes, has_small_mtu, unweighted)

    @functools.cached_property
    def _switch_port_settings(self) -> list[NDArray[np.uint16]]:
        """By slot: the number of operational VLs, whether NeighborMTU is too small, and the VLs without a weight."""

        def by_slot(by_end: Mapping[End, int], usual: int = 0) -> NDArray[np.uint16]:
            values = np.full(self._wiring.slot_count, usual, np.uint16)
            for value in set(by_end.values()):
                values[self._wiring.slots_of(end for end, own in by_end.items() if own == value)] = value
            return values

        settings = self._settings
        operational_lanes = by_slot(settings.data_lanes, settings.usual_data_lanes)
        return [operational_lanes, by_slot(dict.fromkeys(settings.small_mtus, 1)), by_slot(settings.unweighted_lanes)]


def _sl_to_vl_maps(wiring: Wiring, tables: Tables, level_count: int) -> tuple[ByteArray | None, Indices]:
    """The distinct SL-to-VL tables, by [table, input port, output port, SL], and the table of each switch.

    Table 0 maps each SL to the VL of the same number. If every switch does so for the SLs in use, the tables are None.
    """
    identity = np.arange(level_count, dtype=np.uint8)
    numbers: dict[tuple[tuple[int, ...], bytes], int] = {}
    others: list[ByteArray] = []
    map_of = np.zeros(wiring.switch_count, np.intp)
    for switch, guid in enumerate(wiring.switch_guids):
        if (table := tables.sl_to_vl.get(guid)) is None:
            continue
        key = table.shape, table.tobytes()
        if key not in numbers:
            numbers[key] = 0
            if (table[1:, 1:, :level_count] != identity).any():
                others.append(table[:, :, :level_count])
                numbers[key] = len(others)
        map_of[switch] = numbers[key]
    if not others:
        return None, map_of
    side = 1 + max(switch.port_count for switch in wiring.fabric.switches)
    maps = np.tile(identity, (1 + len(others), side, side, 1))
    for padded, table in zip(maps[1:], others, strict=True):
        padded[: table.shape[0], : table.shape[1]] = np.minimum(table[:side, :side], DROP_LANE)
    return maps, map_of


def _refusals(
    lane: ByteArray,
    operational_lanes: NDArray[np.integer],
    has_small_mtu: NDArray[np.integer] | Flags,
    unweighted: NDArray[np.integer],
) -> ByteArray:
    """The outcome of each packet that its port does not send, and else 0. Of several causes, the first counts."""
    causes = {
        Outcome.DROPPED: lane >= DROP_LANE,
        Outcome.LANE_OFF: lane >= operational_lanes,
        Outcome.TOO_LARGE: has_small_mtu > 0,
        Outcome.NO_WEIGHT: unweighted >> lane & 1 > 0,
    }
    return np.select(list(causes.values()), list(causes)).astype(np.uint8)
