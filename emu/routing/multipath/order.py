"""The order of the channels that the paths to further LIDs must keep to.

It rises along the engine's own paths, and along as many as can be of the paths that are to stay after a change.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from emu.base.limits import SERVICE_LEVELS
from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.topology import HostPort
from emu.routing.contract import Routing
from emu.routing.lanes.acyclic import AcyclicGraph
from emu.routing.lanes.channels import Channels, Counts
from emu.routing.lanes.mapped import whole_map
from emu.routing.lanes.orders import ranks_of, topological_ranks, up_down_ranks
from emu.routing.lanes.turns import Flags, Indices
from emu.routing.multipath.base_paths import BasePaths, in_batches
from emu.routing.updates.turns import ranks_near


class ChannelOrder(NamedTuple):
    ranks: dict[int, Indices]
    """For each SL in use, by channel. There are none if the engine's paths hold a credit loop already."""
    escapes: dict[int, Flags]
    """By SL, the turns that put it on another lane than usual. Only the engine's own paths may take them."""


def channel_order(
    channels: Channels, routing: Routing, routed: Sequence[HostPort], held: Tables | None, further: Sequence[HostPort]
) -> ChannelOrder | None:
    """For the paths to the `routed` LIDs, and the `held` ones to the `further` LIDs.

    Of such orders, it is one near to "first up, then down", which on a tree leaves every shortest path open.
    None if the SL-to-VL maps leave no order that is known to be safe.
    """
    tables = routing.tables
    required = _turns_by_level(channels, tables, routed)
    if not required:
        return ChannelOrder({}, {})
    lanes = _Lanes(channels, tables, list(required))
    if not lanes.hosts_agree:
        return None
    escapes = {level: flags for level in required if (flags := lanes.escapes(level)).any()}
    edges = lanes.edges({level: counts * ~escapes.get(level, np.False_) for level, counts in required.items()})
    wished = [np.empty((2, 0), np.intp)]
    if escapes:
        edges = np.hstack([edges, *lanes.escape_edges(routed)])
        # A repair takes the escapes away before the paths have moved.
        wished.append(lanes.edges({level: required[level] * flags for level, flags in escapes.items()}))
    if held is not None:
        wished.append(lanes.edges(_turns_by_level(channels, held, further)))
    near = ranks_of(np.tile(up_down_ranks(channels, _depths(channels, routing)), lanes.count))
    if (ranks := _ranks_along(edges, np.hstack(wished), near)) is None:
        return None if escapes else ChannelOrder({}, {})
    return ChannelOrder({level: ranks.take(lanes.vertices(level)) for level in required}, escapes)


def _ranks_along(edges: Indices, wished: Indices, near: Indices) -> Indices | None:
    """Ranks that rise along all `edges`, and along each `wished` one in turn unless it closes a cycle."""
    tails, heads = np.hstack([edges, wished])
    if (near.take(tails) < near.take(heads)).all():
        return near
    if topological_ranks(len(near), tails, heads) is None:
        if (start := topological_ranks(len(near), *edges)) is None:
            return None
        graph = AcyclicGraph(start.tolist())
        accepted = [graph.add(tail, head) for tail, head in zip(tails.tolist(), heads.tolist(), strict=True)]
        tails, heads = tails[accepted], heads[accepted]
    return ranks_near(tails, heads, near)


def _turning(channels: Channels, tables: Tables, hosts: Sequence[HostPort]) -> Iterator[tuple[BasePaths, int, Indices]]:
    """Batches of trees, each with an SL in use and the entries after which hosts' packets of that SL turn."""
    for paths in in_batches(channels, tables, hosts):
        used = int(np.bitwise_or.reduce(paths.levels[paths.hops > 0]))
        for level in range(SERVICE_LEVELS):
            if used >> level & 1:
                yield paths, level, np.flatnonzero((paths.hops > 1) & (paths.levels & 1 << level != 0))


def _turns_by_level(channels: Channels, tables: Tables, hosts: Sequence[HostPort]) -> dict[int, Counts]:
    """For each SL in use, how many of the trees to these LIDs take each turn."""
    counts: dict[int, Counts] = {}
    for paths, level, entries in _turning(channels, tables, hosts):
        np.add.at(counts.setdefault(level, channels.no_demand()), paths.turns_after(entries), 1)
    return dict(sorted(counts.items()))


class _Lanes:
    """A vertex is a channel on one lane. An SL's usual lane on a channel is the one for the switch's own hosts."""

    def __init__(self, channels: Channels, tables: Tables, levels: list[int]) -> None:
        self._channels, self._tables = channels, tables
        self._usual: dict[int, ByteArray] = {level: np.full(channels.count, level, np.uint8) for level in levels}
        self._by_turn: dict[int, ByteArray] = {}
        """Empty if no switch has a map."""
        self.hosts_agree = True
        if tables.sl_to_vl:
            self._read_maps(levels)
        self.count = 1 + max(int(lanes.max()) for lanes in (*self._usual.values(), *self._by_turn.values()))

    def _read_maps(self, levels: list[int]) -> None:
        channels, topology = self._channels, self._channels.topology
        usual = np.zeros((channels.count, len(levels)), np.uint8)
        by_turn = np.zeros((channels.missing + 1, channels.width, len(levels)), np.uint8)
        for at, switch in enumerate(topology.switches):
            lane_map = whole_map(self._tables.sl_to_vl.get(switch.guid), switch.port_count)[:, :, levels]
            trunks = np.flatnonzero(topology.peers[at] >= 0).tolist()
            hosts = [port for port, link in switch.links.items() if link.peer_guid not in topology.index]
            for slot, port in enumerate(trunks):
                channel = channels.numbers[at, port]
                first_hops = lane_map[hosts or [other for other in trunks if other != port] or [0], port]
                usual[channel] = by_turn[channel] = first_hops.min(axis=0)
                self.hosts_agree &= not hosts or bool((first_hops == usual[channel]).all())
                by_turn[channel, : len(trunks)] = lane_map[trunks, port]
                by_turn[channel, slot] = usual[channel]  # no packet goes straight back
        self._usual = dict(zip(levels, usual.T, strict=True))
        self._by_turn = dict(zip(levels, by_turn.reshape(-1, len(levels)).T, strict=True))

    def vertices(self, level: int) -> Indices:
        return self._usual[level].astype(np.intp) * self._channels.count + np.arange(self._channels.count)

    def escapes(self, level: int) -> Flags:
        """By turn."""
        flags = np.zeros(len(self._channels.no_demand()), np.bool_)
        if self._by_turn:
            usual = self._usual[level].repeat(self._channels.width)
            flags[: len(usual)] = self._by_turn[level][: len(usual)] != usual
        return flags

    def edges(self, turns: dict[int, Counts]) -> Indices:
        """On the usual lanes: two rows, the tails and the heads, with the most taken turns first."""
        edges, counts = [np.empty((2, 0), np.intp)], [np.empty(0, np.int64)]
        for level in sorted(turns.keys() & self._usual.keys()):
            taken = np.flatnonzero(turns[level])
            edges.append(self.vertices(level).take(np.array(self._channels.ends_of(taken))))
            counts.append(turns[level].take(taken))
        return np.hstack(edges).take(np.argsort(-np.concatenate(counts), kind="stable"), axis=1)

    def escape_edges(self, routed: Sequence[HostPort]) -> Iterator[Indices]:
        """Those by which the paths to these LIDs enter an escape's lane, and leave it again."""
        for paths, level, entries in _turning(self._channels, self._tables, routed):
            entries = entries[self.escapes(level).take(paths.turns_after(entries))]
            escaped = self._entered(level, paths.turns_after(entries))
            yield np.stack([self.vertices(level).take(paths.exits.take(entries)), escaped])
            going_on = paths.hops.take(entries) > 2
            next_turns = paths.turns_after(paths.onward.take(entries[going_on]))
            yield np.stack([escaped[going_on], self._entered(level, next_turns)])

    def _entered(self, level: int, turns: Indices) -> Indices:
        lanes = self._by_turn[level].take(turns).astype(np.intp)
        return lanes * self._channels.count + turns // self._channels.width


def _depths(channels: Channels, routing: Routing) -> Indices:
    """Least at the top of a tree. Among switches that all have hosts, least in the middle."""
    topology = channels.topology
    if routing.levels.keys() >= topology.index.keys():
        heights = np.array([routing.levels[guid] for guid in topology.index], np.intp)
    else:
        heights = topology.hops[:, channels.has_hosts].min(axis=1).astype(np.intp)
    depths: Indices = topology.hops[topology.hops.max(axis=1).argmin()] - heights * len(topology)
    return depths
