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

import numpy as np

from emu.base.errors import RoutingError
from emu.base.limits import SERVICE_LEVELS
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray
from emu.routing.analysis.mesh.analysis import find_mesh
from emu.routing.analysis.previous import entries_to_keep
from emu.routing.analysis.topology import IntArray, Topology
from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
from emu.routing.engines.dateline.paths import Ways, entries
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.datelines import MOST_RINGS, Frame
from emu.routing.lanes.forest import forests, lanes_of
from emu.routing.lanes.mapped import MappedLanes
from emu.routing.lanes.orders import all_turns
from emu.routing.lanes.turns import Indices
from emu.routing.registry import run_engine

_TURNED_BACK = 2
"""What is added to the lane for the hop after a turn into an earlier dimension."""
_MOST_ORDERS = 24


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
    topology = Topology.in_guid_order(fabric)
    if len(topology) == 1:
        return Routing(fabric, topology.local_tables())
    channels, old_ports = Channels(topology), entries_to_keep(topology, previous)
    frame = (previous and old_ports is not None and Frame.kept(topology, previous)) or Frame.found(topology)
    if frame is None and previous:
        raise DamageError("the switches no longer form a mesh or a torus")
    if frame is None:
        raise RoutingError("dateline needs a mesh or a torus, and the switches form neither; try nue")
    if len(frame.rings) > MOST_RINGS:
        raise RoutingError(
            f"the SL has bits for {MOST_RINGS} datelines, and this torus needs {len(frame.rings)}; try nue"
        )
    ways = Ways(channels, frame)
    axes = _order_of_dimensions(channels, frame, ways, old_ports)
    routing = Routing(fabric, topology.local_tables(), engine="dateline")
    routing.tables.ports = entries(channels, ways.next_switches(axes), old_ports)
    frame.record_in(routing, topology)
    if mesh := find_mesh(fabric, previous):
        routing.missing_cables = list(mesh.missing_cables)
        routing.notes.append(f"Mesh analysis found the {mesh.shape}{mesh.damage and ', with '}{mesh.damage}.")
    _set_lanes(routing, channels, frame, axes, options.max_lanes)
    return routing


def _order_of_dimensions(channels: Channels, frame: Frame, ways: Ways, old_ports: ByteArray | None) -> tuple[int, ...]:
    """Longest first, or else the order that agrees most with the old tables."""
    orders = itertools.islice(itertools.permutations(range(len(frame.dims))), _MOST_ORDERS)
    if old_ports is None:
        return next(orders)
    old = np.take_along_axis(channels.topology.peers, old_ports[:, channels.topology.switch_lids], axis=1).T
    return max(orders, key=lambda axes: np.count_nonzero(ways.next_switches(axes) == old))


def _set_lanes(routing: Routing, channels: Channels, frame: Frame, axes: tuple[int, ...], max_lanes: int) -> None:
    tables, topology = routing.tables, channels.topology
    trees, to_switches = channels.trees(tables.ports), channels.trees_to_switches(tables.ports)
    if not lanes_of(channels, to_switches, all_turns(channels)).all():
        raise DamageError("the damage leaves some switches no path in dimension order")
    if not topology.hosts:
        return
    along = abs(frame.steps(channels))
    bits = {axis: bit for bit, axis in enumerate(frame.rings)}
    levels = frame.levels(channels.homes, bits)
    turning_back = _turning_back(channels, trees, along @ np.argsort(axes))
    if bits or len(turning_back):
        bit_masks = np.array([1 << bits[axis] if axis in bits else 0 for axis in range(len(axes))])
        tables.sl_to_vl = _lane_maps(channels, along @ bit_masks, turning_back, _TURNED_BACK if bits else 1)
        tables.service_levels = frame.service_levels(channels, bits, levels, tables)
        routing.lanes = 2
    if len(turning_back):
        if (lanes := MappedLanes(channels, tables.sl_to_vl).lanes_if_safe(trees, levels, 2 * _TURNED_BACK)) is None:
            raise DamageError("the ways around the damage would hold a credit loop")
        if lanes > max_lanes:
            raise DamageError(f"the ways around the damage need {lanes} lanes, and the limit is {max_lanes}")
        routing.lanes = lanes
    if routing.lanes > max_lanes:
        raise TooManyLanesError("dateline needs 2 lanes here, and the limit is 1; try nue", routing)
    if bits:
        routing.notes.append(f"Its rings have datelines in {counted(len(bits), 'dimension')}.")


def _turning_back(channels: Channels, trees: IntArray, ranks: Indices) -> Indices:
    """The turns into an earlier dimension that paths between hosts take. `ranks` has that of each channel's own."""
    demand = channels.no_demand()
    for hosts, forest in forests(channels, trees):
        forest.add_demand(demand, np.broadcast_to(channels.has_hosts.astype(np.int64), trees[hosts].shape))
    turns = np.flatnonzero(demand)
    first, second = channels.ends_of(turns)
    return turns[ranks[first] > ranks[second]]


def _lane_maps(channels: Channels, bit_masks: Indices, turning_back: Indices, added: int) -> dict[int, ByteArray]:
    """`bit_masks` has the bit of the SL that each channel reads, if any. Ports to hosts use lane 0."""
    topology, lanes = channels.topology, (np.arange(SERVICE_LEVELS) & bit_masks[:, None] != 0).astype(np.uint8)
    sides = [switch.port_count + 1 for switch in topology.switches]
    maps = [
        lanes[numbers[:side]][None].repeat(side, axis=0) for numbers, side in zip(channels.numbers, sides, strict=True)
    ]
    for first, second in zip(*channels.ends_of(turning_back), strict=True):
        maps[channels.senders[second]][channels.ports[channels.reverse[first]], channels.ports[second]] += added
    return dict(zip(topology.index, maps, strict=True))
