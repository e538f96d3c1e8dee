"""The SL that each source uses, the lane that an SL takes at each port, and whether the port sends on that lane."""

import functools

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, DeviceSettings, Tables
from emu.verify.outcome import DROP_LANE, Outcome
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring


class Lanes:
    """Host ports fall into groups whose packets fare alike: same switch, same SLs, same lanes on the first hop."""

    def __init__(self, wiring: Wiring, tables: Tables, sending: Flags | None = None) -> None:
        self._wiring = wiring
        service = tables.service_levels
        self.level_count = 1 + min(int(service.levels.max(initial=0)), SERVICE_LEVELS - 1) if service else 1
        self._service = service if self.level_count > 1 else None
        self._pool_maps(tables)
        top_lane = self.level_count - 1 if self._maps is None else int(self._maps.max())
        settings = self._settings = tables.settings
        self._host_refusals = self._refusals_of_hosts(settings)
        fewest_lanes = min([settings.usual_data_lanes, *settings.data_lanes.values()])
        lacks_weight = any(lanes % (2 << top_lane) for lanes in settings.unweighted_lanes.values())
        self.drops = top_lane >= fewest_lanes or lacks_weight or bool(settings.small_mtus or self._host_refusals.any())
        """Whether some port may refuse a packet that has a route."""
        self.lane_count = top_lane + 1
        self.remapped = self._maps is not None
        self.plain = self.level_count == 1 and not (self.remapped or self.drops)
        """Whether everything travels on SL 0 and lane 0, and every port sends it on."""
        self._group_sources((wiring.home != NOWHERE) & (True if sending is None else sending))

    def _pool_maps(self, tables: Tables) -> None:
        """Keep each distinct SL-to-VL table once, and none at all if they leave the SLs in use as they are."""
        identity = np.arange(self.level_count, dtype=np.uint8)
        numbers: dict[tuple[tuple[int, ...], bytes], int] = {}
        distinct: list[ByteArray] = []
        self._map_of = np.zeros(self._wiring.switch_count, np.intp)
        for switch, guid in enumerate(self._wiring.switch_guids):
            if (table := tables.sl_to_vl.get(guid)) is None:
                continue
            key = table.shape, table.tobytes()
            if key not in numbers:
                numbers[key] = 0
                if (table[1:, 1:, : self.level_count] != identity).any():
                    distinct.append(table[:, :, : self.level_count])
                    numbers[key] = len(distinct)
            self._map_of[switch] = numbers[key]
        self._maps: ByteArray | None = None
        if distinct:
            side = 1 + max(switch.port_count for switch in self._wiring.fabric.switches)
            self._maps = np.tile(identity, (1 + len(distinct), side, side, 1))
            for padded, table in zip(self._maps[1:], distinct, strict=True):
                padded[: table.shape[0], : table.shape[1]] = np.minimum(table[:side, :side], DROP_LANE)

    def _refusals_of_hosts(self, settings: DeviceSettings) -> ByteArray:
        """By [host port, SL]: the outcome of a packet that the host's own port does not send, and else 0."""
        hosts = self._wiring.hosts
        if not (settings.host_sl_to_vl or settings.small_mtus or settings.unweighted_lanes):
            return np.zeros((len(hosts), self.level_count), np.uint8)
        maps = b"".join(settings.host_sl_to_vl.get(end, bytes(SERVICE_LEVELS)) for end in hosts)
        lanes = np.frombuffer(maps, np.uint8).reshape(-1, SERVICE_LEVELS)[:, : self.level_count]
        lanes_on = np.array([settings.lanes_at(end) for end in hosts], np.uint8)
        has_small_mtu = np.array([end in settings.small_mtus for end in hosts], bool)
        unweighted = np.array([settings.unweighted_lanes.get(end, 0) for end in hosts], np.intp)
        return _refusals(lanes, lanes_on[:, None], has_small_mtu[:, None], unweighted[:, None])

    def _group_sources(self, sending: Flags) -> None:
        wiring, members = self._wiring, np.flatnonzero(sending)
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
        self.home: Indices = wiring.home[members[first]]
        self.in_port: Indices = wiring.home_port[members[first]]
        self.size: Indices = np.bincount(group, minlength=len(first))
        self.compute_size: Indices = np.bincount(group[wiring.compute[members]], minlength=len(first))
        self._level_rows = level_rows[members[first]]
        self._group_refusals = self._host_refusals[members[first]]

    def first_entries(self, width: int) -> Indices:
        """The entry at which flow `group * width + column` starts, in a batch of `width` destinations."""
        return ((self.home * width)[:, None] + np.arange(width)).ravel()

    def levels(self, lids: Indices) -> ByteArray:
        """The SL by [group, destination]."""
        if self._service is None:
            return np.zeros((len(self.home), len(lids)), np.uint8)
        return np.minimum(self._by_group(self._service.levels, lids), SERVICE_LEVELS - 1)

    def pathless(self, lids: Indices) -> Flags | None:
        """By [group, destination]: whether no data is sent, for want of a path record. None if all have one."""
        if self._service is None or self._service.pathless is None:
            return None
        return self._by_group(self._service.pathless.view(np.uint8), lids).view(bool)

    def _by_group(self, table: ByteArray, lids: Indices) -> ByteArray:
        found: ByteArray = table.take(lids, axis=1, mode="clip").take(self._level_rows, axis=0)
        found[:, lids >= table.shape[1]] = 0
        found[self._level_rows == NOWHERE] = 0
        return found

    def refusals_at_hosts(self, group: Indices, level: ByteArray) -> ByteArray:
        """The outcome of each packet that its source's port does not send, and else 0."""
        refusals: ByteArray = self._group_refusals[group, level]
        return refusals

    def refusals_at_switches(self, in_port: Indices, slot: Indices, level: ByteArray) -> ByteArray:
        """The same for packets that are to leave a switch by the port of a slot."""
        lane = self.lanes_at_switches(in_port, slot, level)
        return _refusals(lane, self._lanes_on.take(slot), self._has_small_mtu.take(slot), self._unweighted.take(slot))

    def lanes_at_switches(self, in_port: Indices, slot: Indices, level: ByteArray) -> ByteArray:
        if self._maps is None:
            return level
        switch, out_port = np.divmod(slot, SLOTS_PER_SWITCH)
        lane: ByteArray = self._maps[self._map_of[switch], in_port, out_port.clip(max=self._maps.shape[2] - 1), level]
        return lane

    def map_towards(self, slot: int) -> bytes:
        """The same for slots of a switch that give each packet the same lane."""
        switch, port = divmod(slot, SLOTS_PER_SWITCH)
        return b"" if self._maps is None else self._maps[self._map_of[switch], :, port].tobytes()

    def input_kinds(self) -> Indices | None:
        """By slot: the same number where the next switch maps the packets' SLs alike. None if that is everywhere."""
        if self._maps is None:
            return None
        wiring = self._wiring
        by_map = np.array([np.unique(table, axis=0, return_inverse=True)[1].ravel() for table in self._maps])
        kinds = np.zeros(wiring.switch_count * SLOTS_PER_SWITCH, np.intp)
        slots = wiring.channel_switch * SLOTS_PER_SWITCH + wiring.channel_port
        kinds[slots] = by_map[self._map_of[wiring.channel_peer], wiring.channel_peer_port]
        return kinds

    @functools.cached_property
    def _lanes_on(self) -> ByteArray:
        """By slot."""
        settings = self._settings
        lanes = np.full(self._wiring.switch_count * SLOTS_PER_SWITCH, settings.usual_data_lanes, np.uint8)
        for count in set(settings.data_lanes.values()):
            lanes[self._wiring.slots_of(end for end, own in settings.data_lanes.items() if own == count)] = count
        return lanes

    @functools.cached_property
    def _has_small_mtu(self) -> Flags:
        """By slot."""
        return self._wiring.slots_of(self._settings.small_mtus)

    @functools.cached_property
    def _unweighted(self) -> Indices:
        """By slot."""
        by_end = self._settings.unweighted_lanes
        masks = np.zeros(self._wiring.switch_count * SLOTS_PER_SWITCH, np.intp)
        for mask in set(by_end.values()):
            masks[self._wiring.slots_of(end for end, own in by_end.items() if own == mask)] = mask
        return masks

    def first_lane(self, group: Indices, channel: Indices, level: ByteArray) -> ByteArray:
        """The lane on the channel that leaves a group's own switch."""
        return level if self._maps is None else self._look_up(self._maps, self.in_port[group], channel, level)

    def next_lane(self, previous: Indices, channel: Indices, level: ByteArray) -> ByteArray:
        """The lane on a channel, for packets that came over the channel `previous`."""
        if self._maps is None:
            return level
        return self._look_up(self._maps, self._wiring.channel_peer_port[previous], channel, level)

    def _look_up(self, maps: ByteArray, in_port: Indices, channel: Indices, level: ByteArray) -> ByteArray:
        table = self._map_of[self._wiring.channel_switch[channel]]
        lane: ByteArray = maps[table, in_port, self._wiring.channel_port[channel], level]
        return lane


def _refusals(lane: ByteArray, lanes_on: ByteArray, has_small_mtu: Flags, unweighted: Indices) -> ByteArray:
    causes = {
        Outcome.DROPPED: lane >= DROP_LANE,
        Outcome.LANE_OFF: lane >= lanes_on,
        Outcome.TOO_LARGE: has_small_mtu,
        Outcome.NO_WEIGHT: unweighted >> lane & 1 > 0,
    }
    return np.select(list(causes.values()), list(causes)).astype(np.uint8)
