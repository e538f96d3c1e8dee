"""Dimension order on a torus, on two lanes, as in OpenSM's torus-2QoS but from the cabling alone.

A path's SL has one bit for each dimension, set if the path crosses that dimension's dateline. Each output port maps its
own dimension's bit to the lane. Paths on lane 0 never cross the dateline, and those on lane 1 never get half way round
from it, so neither lane closes a ring. The SLs are those of the whole torus, so damage changes none of them:

- A ring that lacks a cable or a switch is travelled the other way. It can hold no cycle, whatever the lanes.
- A path that would turn at a missing switch turns one hop early, and then turns back into the earlier dimension. The
  switch knows that turn by its two ports, and adds 2 to the lane for one hop.

Damage that this cannot cover within the lanes is left to `nue`.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from emu.base.errors import RoutingError
from emu.base.limits import SERVICE_LEVELS
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray
from emu.routing.changes import entries_to_keep
from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
from emu.routing.lanes.datelines import MOST_RINGS, Torus
from emu.routing.lanes.maps import LaneMaps
from emu.routing.paths import all_turns, forests, lanes_of
from emu.routing.registry import run_engine
from emu.routing.shapes.mesh import find_mesh
from emu.routing.topology import Indices, IntArray, Topology

_NOWHERE = -1
_DOWN, _UP = 0, 1

_TURNED_BACK = 2
"""What is added to the lane for the hop after a turn into an earlier dimension."""
_MOST_ORDERS = 24
"""The most orders of the dimensions that are compared with old tables: all those of four dimensions."""


class DamageError(RoutingError):
    """The torus lacks too much for datelines."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    try:
        return by_datelines(fabric, options, previous)
    except DamageError as error:
        routing = run_engine("nue", fabric, options, previous)
        routing.warnings.insert(0, f"dateline left the routing to nue: {error}")
        return routing


def by_datelines(fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> Routing:
    """Route as `route` does, but raise DamageError in place of leaving the routing to nue."""
    topology = Topology.in_guid_order(fabric)
    if len(topology) == 1:
        return Routing(fabric, topology.local_tables())
    old_ports = entries_to_keep(topology, previous)
    torus = (previous and old_ports is not None and Torus.kept(topology, previous)) or Torus.found(topology)
    if torus is None and previous:
        raise DamageError("the switches no longer form a mesh or a torus")
    if torus is None:
        raise RoutingError("dateline needs a mesh or a torus, and the switches form neither; try nue")
    if len(torus.rings) > MOST_RINGS:
        raise RoutingError(
            f"the SL has bits for {MOST_RINGS} datelines, and this torus needs {len(torus.rings)}; try nue"
        )
    order = _DimensionOrder(topology, torus)
    axes = _order_of_dimensions(topology, torus, order, old_ports)
    routing = Routing(fabric, topology.local_tables(), engine="dateline")
    routing.tables.ports = _entries(topology, order.next_switches(axes), old_ports)
    torus.record_in(routing, topology)
    if mesh := find_mesh(fabric, previous):
        routing.missing_cables = list(mesh.missing_cables)
        routing.notes.append(mesh.note)
    _set_lanes(routing, topology, torus, axes, options.max_lanes)
    return routing


class _DimensionOrder:
    """Paths in dimension order, which go the other way round a broken ring and step aside at a missing switch."""

    def __init__(self, topology: Topology, torus: Torus) -> None:
        self._torus = torus
        steps = torus.steps(topology)
        self._occupied = np.zeros(torus.dims, np.bool_)
        self._occupied[tuple(torus.cells.T)] = True
        self._next = []
        for axis in range(len(torus.dims)):
            beside = np.full((2, len(torus.cells)), _NOWHERE)
            along = np.flatnonzero(steps[:, axis])
            beside[(steps[along, axis] + 1) // 2, topology.senders[along]] = topology.receivers[along]
            self._next.append(self._next_along(axis, beside))

    def next_switches(self, axes: Sequence[int]) -> IntArray:
        """The next switch by [destination, switch]. A dimension in which the way is barred is left for later."""
        cells = self._torus.cells
        onward = np.full((len(cells), len(cells)), _NOWHERE, np.int32)
        for axis in axes:
            np.copyto(onward, self._next[axis][cells[:, axis]], where=onward == _NOWHERE)
        return onward

    def _next_along(self, axis: int, beside: Indices) -> IntArray:
        """The next switch by [place of the destination along `axis`, switch], if either way leads on to that place."""
        torus = self._torus
        size = self._torus.dims[axis]
        places = torus.cells[:, axis]
        ahead = (np.arange(size)[:, None] - places) % size
        can_go_down = (ahead > 0) & (size - ahead <= self._reach(axis, beside[_DOWN], -1))
        can_go_up = (ahead > 0) & (ahead <= self._reach(axis, beside[_UP], 1))
        upward = can_go_up & (torus.goes_up(axis)[:, places] | ~can_go_down)
        return np.where(upward, beside[_UP], np.where(can_go_down, beside[_DOWN], _NOWHERE)).astype(np.int32)

    def _reach(self, axis: int, beside: Indices, step: int) -> Indices:
        """How far each switch can go one way. A missing switch counts as reached: a path turns just before it."""
        torus = self._torus
        size = self._torus.dims[axis]
        cells = torus.cells.copy()
        cells[:, axis] += step
        inside = torus.wrapped[axis] | (cells[:, axis] % size == cells[:, axis])
        last: Indices = (inside & ~self._occupied[tuple((cells % torus.dims).T)]).astype(np.intp)
        reach = last
        for _ in range(size):
            reach = np.where(beside == _NOWHERE, last, 1 + reach[beside])
        return reach


def _entries(topology: Topology, onward: IntArray, old_ports: ByteArray | None) -> ByteArray:
    """Make the LFTs from the next switches. Destinations take parallel cables in turn, or the cable that they had."""
    ports = topology.local_tables().ports
    lids = np.append(topology.host_lids, topology.switch_lids)
    homes = np.append(topology.homes, np.arange(len(topology)))
    for switch, ports_to in enumerate(topology.ports_to):
        peers = onward[:, switch].take(homes)
        for peer, cables in ports_to.items():
            behind = lids[peers == peer]
            taken = np.take(cables, np.arange(len(behind)), mode="wrap")
            if old_ports is not None and len(cables) > 1:
                old = old_ports[switch, behind]
                kept = topology.peers[switch, old] == peer
                taken = np.where(kept, old, np.take(cables, np.cumsum(~kept), mode="wrap"))
            ports[switch, behind] = taken
    return ports


def _order_of_dimensions(
    topology: Topology, torus: Torus, order: _DimensionOrder, old_ports: ByteArray | None
) -> tuple[int, ...]:
    """Take the longest dimension first, or after a loss the order that agrees most with the old tables."""
    orders = itertools.islice(itertools.permutations(range(len(torus.dims))), _MOST_ORDERS)
    if old_ports is None:
        return next(orders)
    old = np.take_along_axis(topology.peers, old_ports[:, topology.switch_lids], axis=1).T
    return max(orders, key=lambda axes: np.count_nonzero(order.next_switches(axes) == old))


def _set_lanes(routing: Routing, topology: Topology, torus: Torus, axes: tuple[int, ...], max_lanes: int) -> None:
    tables = routing.tables
    trees = topology.trees_to_hosts(tables.ports)
    to_switches = topology.trees_to_switches(tables.ports)
    if not lanes_of(topology, to_switches, all_turns(topology)).all():
        raise DamageError("the damage leaves some switches no path in dimension order")
    if not topology.hosts:
        return
    along = abs(torus.steps(topology))
    bits = {axis: bit for bit, axis in enumerate(torus.rings)}
    levels = torus.levels(topology.homes, bits)
    turning_back = _turning_back(topology, trees, along @ np.argsort(axes))
    if bits or len(turning_back):
        bit_masks = np.array([1 << bits[axis] if axis in bits else 0 for axis in range(len(axes))])
        tables.sl_to_vl = _lane_maps(topology, along @ bit_masks, turning_back, _TURNED_BACK if bits else 1)
        tables.service_levels = torus.service_levels(topology, bits, levels, tables)
        routing.lanes = 2
    if len(turning_back):
        if (lanes := LaneMaps(topology, tables.sl_to_vl).lanes_if_safe(trees, levels, 2 * _TURNED_BACK)) is None:
            raise DamageError("the ways around the damage would hold a credit loop")
        if lanes > max_lanes:
            raise DamageError(f"the ways around the damage need {lanes} lanes, and the limit is {max_lanes}")
        routing.lanes = lanes
    if routing.lanes > max_lanes:
        raise TooManyLanesError("dateline needs 2 lanes here, and the limit is 1; try nue", routing)
    if bits:
        routing.notes.append(f"Its rings have datelines in {counted(len(bits), 'dimension')}.")


def _turning_back(topology: Topology, trees: IntArray, ranks: Indices) -> Indices:
    """The turns into an earlier dimension that hosts' paths take.

    `ranks` gives the place of each channel's dimension.
    """
    demand = topology.zeros_by_turn()
    for hosts, forest in forests(topology, trees):
        forest.add_demand(demand, np.broadcast_to(topology.has_hosts.astype(np.int64), trees[hosts].shape))
    turns = np.flatnonzero(demand)
    first, second = topology.turn_ends(turns)
    return turns[ranks[first] > ranks[second]]


def _lane_maps(topology: Topology, bit_masks: Indices, turning_back: Indices, added: int) -> dict[int, ByteArray]:
    """Make the SL-to-VL tables.

    `bit_masks` has the bit of the SL that each channel reads. Ports to hosts use lane 0.
    """
    lanes = (np.arange(SERVICE_LEVELS) & bit_masks[:, None] != 0).astype(np.uint8)
    sides = [switch.port_count + 1 for switch in topology.switches]
    maps = [
        lanes[numbers[:side]][None].repeat(side, axis=0)
        for numbers, side in zip(topology.channel_at, sides, strict=True)
    ]
    for first, second in zip(*topology.turn_ends(turning_back), strict=True):
        maps[topology.senders[second]][topology.ports[topology.reverse[first]], topology.ports[second]] += added
    return dict(zip(topology.index, maps, strict=True))
