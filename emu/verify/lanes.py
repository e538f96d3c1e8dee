"""The SL that each source uses, and the lane that an SL takes on each channel."""

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, Tables
from emu.verify.outcome import DROP_LANE
from emu.verify.wiring import NOWHERE, Flags, Indices, Wiring


class Lanes:
    """Host ports fall into groups whose packets fare alike: same switch, same SLs, same lanes on the first hop."""

    def __init__(self, wiring: Wiring, tables: Tables, sending: Flags | None = None) -> None:
        self._wiring = wiring
        service = tables.service_levels
        self.level_count = 1 + min(int(service.levels.max(initial=0)), SERVICE_LEVELS - 1) if service else 1
        self._service = service if self.level_count > 1 else None
        self._pool_maps(tables)
        top_lane = self.level_count - 1 if self._maps is None else int(self._maps.max())
        self.drops = top_lane >= DROP_LANE
        self.lane_count = top_lane + 1
        self.remapped = self._maps is not None
        self.plain = self.level_count == 1 and not self.remapped
        """Whether everything travels on SL 0 and lane 0."""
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
        _, first, group = np.unique(key, return_index=True, return_inverse=True)
        self.group_of = np.full(len(wiring.hosts), NOWHERE, np.intp)
        self.group_of[members] = group
        self.home: Indices = wiring.home[members[first]]
        self.in_port: Indices = wiring.home_port[members[first]]
        self.size: Indices = np.bincount(group, minlength=len(first))
        self.compute_size: Indices = np.bincount(group[wiring.compute[members]], minlength=len(first))
        self._level_rows = level_rows[members[first]]

    def first_entries(self, width: int) -> Indices:
        """The entry at which flow `group * width + column` starts, in a batch of `width` destinations."""
        return ((self.home * width)[:, None] + np.arange(width)).ravel()

    def levels(self, lids: Indices) -> ByteArray:
        """The SL by [group, destination]."""
        if self._service is None:
            return np.zeros((len(self.home), len(lids)), np.uint8)
        table = self._service.levels
        levels: ByteArray = table.take(lids, axis=1, mode="clip").take(self._level_rows, axis=0)
        levels[:, lids >= table.shape[1]] = 0
        levels[self._level_rows == NOWHERE] = 0
        return np.minimum(levels, SERVICE_LEVELS - 1)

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
