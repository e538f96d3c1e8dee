"""Multicast trees that close no credit loop with the unicast routes.

A multicast packet may enter a switch by any cable of its tree and leave by any other, and holds its buffer until every
copy has left. So a tree adds all those turns to the ones that the unicast routes take, and a tree that is chosen with
no regard for them often closes a cycle, even under up/down routing.

One tree spans the switches that have hosts, and each group takes the part that joins its members. The tree grows
breadth first from a root. A cable is added only if its turns keep the graph of all turns free of cycles. If that
strands a switch, other roots are tried, and then other SLs, as an SL's lane may hold fewer turns or none.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from emu.base.limits import MAX_DATA_LANES, MAX_DIRECTED_HOPS, SERVICE_LEVELS
from emu.fabric.model import End
from emu.fabric.tables import ByteArray, PortGroups
from emu.routing.contract import Routing
from emu.routing.lanes.orders import AcyclicGraph, topological_ranks
from emu.routing.topology import PORT_VALUES, Indices, Topology

_MOST_ROOTS = 48
_MOST_VISITS = 5_000_000
"""When the search for cycles has visited this many channels, no further root is tried on an SL."""
_MOST_VISITS_WITH_A_SPARE_LANE = 200_000
"""The smaller limit that applies if the tree could move to an unused lane."""
_FLOWS_AT_ONCE = 1 << 20
_FEWEST_PORT_LANES = 8
"""The data VLs that ports are taken to have, unless `max_lanes` is higher. Higher SLs wrap around."""


class MulticastTree(NamedTuple):
    service_level: int
    upward: dict[int, tuple[End, End]]
    """For each switch but the root, by GUID: its own end of the cable towards the root, and the other end."""
    is_safe: bool = True
    """It is False if the tree's turns may close a credit loop."""

    def ports_joining(self, attachments: Iterable[End]) -> dict[int, set[int]]:
        """By switch GUID, the ports of the least part of the tree that joins these switch ports."""
        ports: dict[int, set[int]] = {}
        for guid, port in attachments:
            is_new = guid not in ports
            ports.setdefault(guid, set()).add(port)
            while is_new and guid in self.upward:
                own, above = self.upward[guid]
                ports[guid].add(own.port)
                guid = above.guid
                is_new = above.guid not in ports
                ports.setdefault(guid, set()).add(above.port)
        below = {self.upward[guid][1]: self.upward[guid][0] for guid in ports if guid in self.upward}
        top = next((guid for guid in ports if guid not in self.upward), None)
        while top is not None and len(ports[top]) == 1:  # the stem above the highest fork leads to nobody
            if (child := below.get(End(top, ports.pop(top).pop()))) is not None:
                ports[child.guid].remove(child.port)
            top = None if child is None else child.guid
        return ports


class TreeFinder:
    """Finds trees for one routing. All the trees that it gives are safe together."""

    def __init__(self, routing: Routing, max_lanes: int) -> None:
        self._routing = routing
        self._max_lanes = max_lanes
        self._topology = topology = Topology.in_guid_order(routing.fabric)
        self._receivers = topology.receivers.tolist()
        self._reverse = topology.reverse.tolist()
        self._leaving = [[each for each in slots if each != topology.missing] for slots in topology.leaving.tolist()]
        self._needed = set(topology.homes.tolist())
        self._pool_lane_maps()
        self._graph = _acyclic(self._unicast_turns(), SERVICE_LEVELS * topology.channel_count)

    @property
    def unicast_is_safe(self) -> bool:
        return self._graph is not None

    @property
    def central_switch(self) -> int:
        """The GUID of the first root that is tried."""
        return self._topology.switches[self._roots()[0]].guid

    def tree(self, wanted_level: int) -> MulticastTree:
        """Find a tree on the wanted SL if it can be safe there, and else on another whose lanes may be used."""
        roots = self._roots()
        levels = sorted(range(SERVICE_LEVELS), key=lambda level: (level != wanted_level, -level))
        tried = set()
        for level in levels if self._graph is not None else ():
            lanes = self._lanes_by_channel(level)
            top_lane = max((max(each) for each in lanes), default=0)
            allowed = top_lane < (MAX_DATA_LANES if level == wanted_level else self._max_lanes)
            if allowed and lanes not in tried and (level == wanted_level or level < self._port_lanes):
                tried.add(lanes)
                if (channels := self._grow_from_any(roots, lanes)) is not None:
                    return MulticastTree(level, self._cables(channels))
        return MulticastTree(wanted_level, self._cables(self._grow(roots[0], None) or []) if roots else {}, not roots)

    def _roots(self) -> list[int]:
        """The roots to try: the most central switch, the engine's own roots, and then other central ones."""
        if not self._needed:
            return []
        hops = self._topology.hops[:, sorted(self._needed)]
        central = np.lexsort((hops.sum(axis=1), hops.max(axis=1))).tolist()
        index = self._topology.index
        own = [index[guid] for guid in self._routing.roots if guid in index][: _MOST_ROOTS // 2]
        return list(dict.fromkeys([central[0], *own, *central]))[:_MOST_ROOTS]

    def _grow_from_any(self, roots: list[int], lanes: Sequence[tuple[int, ...]]) -> list[int] | None:
        assert self._graph is not None
        has_spare_lane = self._routing.lanes < self._max_lanes
        most_visits = self._graph.visits + (_MOST_VISITS_WITH_A_SPARE_LANE if has_spare_lane else _MOST_VISITS)
        for root in roots:
            if (channels := self._grow(root, lanes)) is not None or self._graph.visits > most_visits:
                return channels
        return None

    def _grow(self, root: int, lanes: Sequence[tuple[int, ...]] | None) -> list[int] | None:
        """List the channel from its parent to each switch but the root, if all are reached.

        Without `lanes`, any turn does.
        """
        cables: dict[int, list[int]] = {root: []}
        """The channels by which the tree leaves each of its switches."""
        reached = [root]
        missing = self._needed - {root}
        taken = []
        turns = list[tuple[int, int]]()
        for switch in reached:
            for channel in self._leaving[switch] if missing else ():
                child = self._receivers[channel]
                if child not in cables and (lanes is None or self._admit(channel, cables[switch], lanes, turns)):
                    cables[switch].append(channel)
                    cables[child] = [self._reverse[channel]]
                    reached.append(child)
                    taken.append(channel)
                    missing.discard(child)
        if missing and lanes is not None:
            self._take_back(turns, 0)
            return None
        return taken

    def _admit(
        self, channel: int, others: list[int], lanes: Sequence[tuple[int, ...]], turns: list[tuple[int, int]]
    ) -> bool:
        """Add the turns between a new cable of a switch and its others, or none of them."""
        assert self._graph is not None
        count = self._topology.channel_count
        before = len(turns)
        for other in others:
            for first, second in ((self._reverse[other], channel), (self._reverse[channel], other)):
                for lane_in, lane_out in itertools.product(lanes[first], lanes[second]):
                    turn = lane_in * count + first, lane_out * count + second
                    if not self._graph.add(*turn):
                        self._take_back(turns, before)
                        return False
                    turns.append(turn)
        return True

    def _take_back(self, turns: list[tuple[int, int]], keep: int) -> None:
        assert self._graph is not None
        while len(turns) > keep:
            self._graph.remove(*turns.pop())

    def _cables(self, channels: list[int]) -> dict[int, tuple[End, End]]:
        end_of = self._topology.end_of
        pairs = [(end_of(self._reverse[channel]), end_of(channel)) for channel in channels]
        return {own.guid: (own, above) for own, above in pairs}

    def _pool_lane_maps(self) -> None:
        """Store each distinct SL-to-VL table once. The first is that of a switch which has none."""
        switches = self._topology.switches
        given = self._routing.tables.sl_to_vl
        self._port_lanes = _FEWEST_PORT_LANES if self._max_lanes <= _FEWEST_PORT_LANES else MAX_DATA_LANES
        distinct = {(lanes.shape, lanes.tobytes()): lanes for lanes in given.values()}
        numbers = {key: number for number, key in enumerate(distinct, 1)}
        side = 1 + max((switch.port_count for switch in switches), default=0)
        usual = np.arange(SERVICE_LEVELS, dtype=np.uint8) % self._port_lanes
        self._maps: ByteArray = np.tile(usual, (1 + len(distinct), side, side, 1))
        for padded, lanes in zip(self._maps[1:], distinct.values(), strict=True):
            padded[: lanes.shape[0], : lanes.shape[1]] = lanes[:side, :side]
        own = (given.get(switch.guid) for switch in switches)
        self._map_of = np.array(
            [0 if lanes is None else numbers[lanes.shape, lanes.tobytes()] for lanes in own], np.intp
        )

    def _lanes_by_channel(self, level: int) -> tuple[tuple[int, ...], ...]:
        """The lanes that an SL may take on each channel, whichever cable it came in by."""
        found = []
        for at, switch in enumerate(self._topology.switches):
            lanes = self._maps[self._map_of[at], sorted(switch.links), :, level]
            for port in self._topology.ports[self._leaving[at]].tolist():
                found.append(tuple(sorted(set(lanes[np.array(sorted(switch.links)) != port, port].tolist())) or [0]))
        return tuple(found)

    def _unicast_turns(self) -> Iterator[Indices]:
        """Give the turns of the paths between hosts in batches, each as `vertex * vertices + next vertex`."""
        topology = self._topology
        tables = self._routing.tables
        service = tables.service_levels
        sources = {
            (host.switch, service.rows.get(host.guid, -1) if service else -1, host.switch_port * bool(tables.sl_to_vl))
            for host in topology.hosts
        }
        if not sources or not topology.channel_count:
            return
        homes, level_rows, entries = np.array(sorted(sources), np.intp).T
        if tables.groups is not None:
            yield from self._group_turns(tables.groups)
        rows = topology.rows_in(tables)
        all_lids = np.setdiff1d(np.arange(1, tables.ports.shape[1]), topology.switch_lids, assume_unique=True)
        for lids in np.array_split(all_lids, 1 + len(all_lids) * len(homes) // _FLOWS_AT_ONCE):
            levels = np.zeros((len(homes), len(lids)), np.intp)
            if service is not None:
                levels[level_rows >= 0] = service.levels.take(lids, axis=1, mode="clip")[level_rows[level_rows >= 0]]
            onward = topology.channel_at[np.arange(len(rows))[:, None], tables.ports[np.ix_(rows, lids)]]
            flows = np.arange(len(lids)) * SERVICE_LEVELS + levels
            yield from self._follow(onward, homes.repeat(len(lids)), entries.repeat(len(lids)), flows.ravel())

    def _group_turns(self, groups: PortGroups) -> Iterator[Indices]:
        """Give the turns that adaptive paths may take, on the lanes of the SLs in use.

        Each switch is taken to have packets for every host, and to map SLs to lanes alike for all its input ports.
        """
        topology = self._topology
        tables = self._routing.tables
        rows = topology.rows_in(tables)
        is_member = np.zeros((len(groups.members), PORT_VALUES), bool)
        for place, members in enumerate(groups.members):
            is_member[place, list(members)] = True
        lids = sorted({host.switch: host.lid for host in topology.hosts}.values())  # a leaf's hosts share their groups
        senders = rows[topology.senders[: topology.channel_count]]
        ports = topology.ports[: topology.channel_count, None]
        uses = is_member[groups.numbers[:, lids][senders], ports] | (tables.ports[:, lids][senders] == ports)
        vertices = SERVICE_LEVELS * topology.channel_count
        levels = np.unique(tables.service_levels.levels) if tables.service_levels else [0]
        lanes = self._maps[self._map_of[topology.senders[:-2], None], 0, ports, levels].astype(np.intp)
        vertex = lanes * topology.channel_count + np.arange(topology.channel_count)[:, None]  # by [channel, SL in use]
        for leaving in map(np.array, self._leaving):
            if len(leaving):
                entering = topology.reverse[leaving]
                first, second = np.nonzero(uses[entering] @ uses[leaving].T)
                yield (vertex[entering[first]] * vertices + vertex[leaving[second]]).ravel()

    def _follow(self, onward: Indices, switch: Indices, entry: Indices, flow: Indices) -> Iterator[Indices]:
        """Give the turns of some flows.

        A flow is an SL and a column of `onward`, the channel by [switch, destination].
        """
        topology = self._topology
        vertex = None
        vertices = SERVICE_LEVELS * topology.channel_count
        for _ in range(MAX_DIRECTED_HOPS):
            channel = onward[switch, flow // SERVICE_LEVELS].astype(np.intp)
            moving = np.flatnonzero(channel < topology.channel_count)
            if not len(moving):
                return
            channel, flow = channel[moving], flow[moving]
            lane = self._maps[
                self._map_of[switch[moving]], entry[moving], topology.ports[channel], flow % SERVICE_LEVELS
            ]
            reached = lane.astype(np.intp) * topology.channel_count + channel
            if vertex is not None:
                yield np.unique(vertex[moving] * vertices + reached)
            flow, vertex = np.divmod(np.unique(flow * vertices + reached), vertices)  # flows that meet go on as one
            channel = vertex % topology.channel_count
            switch = topology.receivers[channel]
            entry = topology.ports[topology.reverse[channel]].astype(np.intp)


def _acyclic(batches: Iterable[Indices], vertices: int) -> AcyclicGraph | None:
    """Make the graph of these turns, or return None if they hold a cycle already."""
    tails, heads = np.divmod(np.unique(np.concatenate([np.zeros(0, np.intp), *batches])), max(1, vertices))
    if (ranks := topological_ranks(vertices, tails, heads)) is None:
        return None
    graph = AcyclicGraph(ranks.tolist())
    for turn in zip(tails.tolist(), heads.tolist(), strict=True):
        graph.add(*turn)
    return graph
