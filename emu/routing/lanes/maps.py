"""The lanes that paths take when switches map SLs to lanes by their input and output ports (the SL-to-VL tables).

An SL's *usual* lane on a channel is the lane that packets from the sending switch's own hosts get there. A turn that is
mapped to another lane is an *escape*, by which an engine breaks a cycle.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray
from emu.routing.lanes.orders import topological_ranks
from emu.routing.paths import forests
from emu.routing.topology import Flags, Indices, IntArray, Topology


class LaneMaps:
    def __init__(self, topology: Topology, maps: Mapping[int, ByteArray]) -> None:
        """`maps` is by switch GUID. Where it gives nothing, each SL has the lane of its own number."""
        self._topology = topology
        self.usual = np.tile(np.arange(SERVICE_LEVELS, dtype=np.uint8), (topology.missing + 1, 1))
        """The lane by [channel, SL]."""
        by_turn = self.usual[:, None].repeat(topology.width, axis=1)
        self.by_turn = by_turn.reshape(-1, SERVICE_LEVELS)
        """The lane on a turn's second channel, by [turn, SL]."""
        self.hosts_agree = np.ones(SERVICE_LEVELS, np.bool_)
        """By SL, whether the hosts of each switch all get the same lane."""
        self._highest_to_hosts = np.zeros(SERVICE_LEVELS, np.uint8)
        """By SL, the highest lane on any last hop to a host."""
        for at, switch in enumerate(topology.switches) if maps else ():
            lane_map = _whole_map(maps.get(switch.guid), switch.port_count)
            leaving = topology.leaving[at][topology.leaving[at] != topology.missing]
            trunks = topology.ports[leaving]
            passing = lane_map[np.ix_(trunks, trunks)].swapaxes(0, 1)
            goes_back = np.eye(len(trunks), dtype=np.bool_)[:, :, None]
            if len(hosts := np.flatnonzero(topology.delivers[at])[1:]):
                first_hops = lane_map[np.ix_(hosts, trunks)]
                usual = first_hops.min(axis=0)
                self.hosts_agree &= (first_hops == usual).all(axis=(0, 1))
                cabled = np.array(list(switch.links))
                last_hops = lane_map[np.ix_(cabled, hosts)][np.not_equal.outer(cabled, hosts)]
                self._highest_to_hosts = np.maximum(self._highest_to_hosts, last_hops.max(axis=0, initial=0))
            else:
                usual = passing.min(axis=1, where=~goes_back, initial=0xFF) if len(trunks) > 1 else lane_map[0, trunks]
            self.usual[leaving] = usual
            by_turn[leaving] = usual[:, None]
            by_turn[leaving, : len(trunks)] = np.where(goes_back, usual[:, None], passing)

    def vertices(self, level: int) -> Indices:
        """By channel, the vertex of the CDG that an SL usually takes: `lane * channel_count + channel`."""
        count = self._topology.channel_count
        return self.usual[:count, level].astype(np.intp) * count + np.arange(count)

    def vertices_entered(self, level: int, turns: Indices) -> Indices:
        """The vertex that an SL enters by each of these turns."""
        lanes: Indices = self.by_turn[turns, level].astype(np.intp)
        return lanes * self._topology.channel_count + turns // self._topology.width

    def escapes(self, level: int) -> Flags:
        """By turn, whether it is an escape for this SL."""
        escapes: Flags = self.by_turn[:, level] != self.usual[:, level].repeat(self._topology.width)
        return escapes

    def bit_read(self, chosen: Flags) -> int | None:
        """The lowest bit of the SL that decides between an even and an odd lane on most turns into these channels."""
        topology = self._topology
        before = topology.entering[topology.senders]
        is_real = (before != topology.missing) & (before != topology.reverse[:, None])
        lanes = self.by_turn[(is_real & chosen[:, None]).ravel()] & 1
        bits = range((SERVICE_LEVELS - 1).bit_length())
        return next((bit for bit in bits if 2 * np.count_nonzero(lanes[:, 1 << bit] != lanes[:, 0]) > len(lanes)), None)

    def lanes_if_safe(self, trees: IntArray, levels: ByteArray, max_lanes: int) -> int | None:
        """Count the lanes that paths take, or return None if they take more than `max_lanes` or hold a credit loop.

        The trees and their SLs are by [host, switch]. Every path must arrive.
        """
        topology = self._topology
        top = int(self._highest_to_hosts[np.unique(levels[:, topology.has_hosts])].max())
        taken = np.zeros((topology.turn_count, max_lanes, max_lanes), np.bool_)
        for lanes, came_by in self._hops(trees, levels):
            if (top := max(top, int(lanes.max(initial=0)))) >= max_lanes:
                return None
            if came_by is not None:
                taken[(*came_by, lanes)] = True
        turns, first_lanes, second_lanes = np.nonzero(taken)
        first, second = topology.turn_ends(turns)
        vertices = first * max_lanes + first_lanes, second * max_lanes + second_lanes
        is_acyclic = topological_ranks(topology.channel_count * max_lanes, *vertices) is not None
        return top + 1 if is_acyclic and self.hosts_agree.all() else None

    def _hops(self, trees: IntArray, levels: ByteArray) -> Iterator[tuple[ByteArray, tuple[Indices, ByteArray] | None]]:
        """For each hop, yield the paths' lanes, and from the second hop on the turns and the lanes before them."""
        topology = self._topology
        for hosts, forest in forests(topology, trees):
            entries = np.flatnonzero((trees[hosts] < topology.channel_count) & topology.has_hosts)
            level = levels[hosts].take(entries)
            lanes = self.usual[forest.taken[entries], level]
            yield lanes, None
            while len(entries):
                moving = forest.taken[forest.onward[entries]] < topology.channel_count
                entries = entries[moving]
                level = level[moving]
                before = lanes[moving]
                turns = forest.turns[entries]
                entries = forest.onward[entries]
                lanes = self.by_turn.take(turns * SERVICE_LEVELS + level)
                yield lanes, (turns, before)


def _whole_map(lane_map: ByteArray | None, port_count: int) -> ByteArray:
    """Fill out a switch's map, which is by [input port, output port, SL], to all its ports."""
    whole = np.tile(np.arange(SERVICE_LEVELS, dtype=np.uint8), (port_count + 1, port_count + 1, 1))
    if lane_map is not None:
        whole[: lane_map.shape[0], : lane_map.shape[1]] = lane_map[: port_count + 1, : port_count + 1]
    return whole
