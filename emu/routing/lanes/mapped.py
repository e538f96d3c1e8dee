"""The lanes that paths take when switches map SLs to lanes by their input and output ports."""

from collections.abc import Iterator, Mapping

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import IntArray
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.forest import forests
from emu.routing.lanes.orders import topological_ranks
from emu.routing.lanes.turns import Flags, Indices


def whole_map(lane_map: ByteArray | None, port_count: int) -> ByteArray:
    """By [input port, output port, SL]. What is not given puts SL n on lane n."""
    whole = np.tile(np.arange(SERVICE_LEVELS, dtype=np.uint8), (port_count + 1, port_count + 1, 1))
    if lane_map is not None:
        whole[: lane_map.shape[0], : lane_map.shape[1]] = lane_map[: port_count + 1, : port_count + 1]
    return whole


class MappedLanes:
    def __init__(self, channels: Channels, maps: Mapping[int, ByteArray]) -> None:
        self._channels, topology = channels, channels.topology
        self._by_turn = np.zeros((channels.count, channels.width, SERVICE_LEVELS), np.uint8)
        """The lane on a turn's second channel, by [channel, slot of the one before, SL]."""
        self._from_hosts = np.zeros((channels.count, SERVICE_LEVELS), np.uint8)
        self._to_hosts = np.zeros(SERVICE_LEVELS, np.uint8)
        self._hosts_agree = True
        for at, switch in enumerate(topology.switches):
            lane_map = whole_map(maps.get(switch.guid), switch.port_count)
            exits = np.flatnonzero(topology.peers[at] >= 0)
            leaving = channels.numbers[at, exits]
            self._by_turn[leaving, : len(exits)] = lane_map[np.ix_(exits, exits)].swapaxes(0, 1)
            if hosts := [port for port, link in switch.links.items() if link.peer_guid not in topology.index]:
                first_hops = lane_map[np.ix_(hosts, exits.tolist())]
                self._from_hosts[leaving] = first_hops[0]
                self._hosts_agree &= bool((first_hops == first_hops[0]).all())
                cabled = list(switch.links)
                last_hops = lane_map[np.ix_(cabled, hosts)][np.not_equal.outer(cabled, hosts)]
                self._to_hosts = np.maximum(self._to_hosts, last_hops.max(axis=0, initial=0))

    def bit_read(self, chosen: Flags) -> int | None:
        """The lowest bit of the SL that decides between an even and an odd lane on most turns into these channels."""
        channels = self._channels
        before = channels.entering[channels.senders[: channels.count]]
        real = (before != channels.missing) & (before != channels.reverse[:, None])
        lanes = self._by_turn[real & chosen[: channels.count, None]] & 1
        bits = range((SERVICE_LEVELS - 1).bit_length())
        return next((bit for bit in bits if 2 * np.count_nonzero(lanes[:, 1 << bit] != lanes[:, 0]) > len(lanes)), None)

    def lanes_if_safe(self, trees: IntArray, levels: ByteArray, max_lanes: int) -> int | None:
        """The lanes that the paths take on these SLs, which are by [host, switch] like the trees. All must arrive.

        None if that is more than `max_lanes`, or if they hold a credit loop.
        """
        channels = self._channels
        top = int(self._to_hosts[np.unique(levels[:, channels.has_hosts])].max())
        taken = np.zeros((channels.count * channels.width, max_lanes, max_lanes), np.bool_)
        for lanes, came_by in self._hops(trees, levels):
            if (top := max(top, int(lanes.max(initial=0)))) >= max_lanes:
                return None
            if came_by is not None:
                taken[(*came_by, lanes)] = True
        turns, first_lanes, second_lanes = np.nonzero(taken)
        first, second = channels.ends_of(turns)
        vertices = first * max_lanes + first_lanes, second * max_lanes + second_lanes
        is_safe = self._hosts_agree and topological_ranks(channels.count * max_lanes, *vertices) is not None
        return top + 1 if is_safe else None

    def _hops(self, trees: IntArray, levels: ByteArray) -> Iterator[tuple[ByteArray, tuple[Indices, ByteArray] | None]]:
        """For each hop of the paths: the lanes, and after the first hop also the turns and the lanes before them."""
        channels = self._channels
        for hosts, forest in forests(channels, trees):
            entries = np.flatnonzero((trees[hosts] < channels.count) & channels.has_hosts)
            level = levels[hosts].take(entries)
            lanes = self._from_hosts[forest.taken[entries], level]
            yield lanes, None
            while len(entries):
                moving = forest.taken[forest.onward[entries]] < channels.count
                entries, level, before = entries[moving], level[moving], lanes[moving]
                turns, entries = forest.turns[entries], forest.onward[entries]
                lanes = self._by_turn.take(turns * SERVICE_LEVELS + level)
                yield lanes, (turns, before)
