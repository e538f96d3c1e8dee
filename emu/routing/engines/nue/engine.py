"""Routes that fit any number of lanes, and pay for it with a few detours.

As in Nue (Domke, Hoefler and Matsuoka, 2016), credit loops are avoided while the paths are searched for, and a spanning
tree keeps a way open. Here each lane has an order of the channels, and a path may take any lane on which its channels
come in that order. So the SL depends on the source as well as on the destination.

1. The *wished* paths are those that would be best with lanes to spare: in dimension order on a mesh, and balanced
   shortest paths elsewhere. After a loss they are the old paths, mended where they broke.
2. Each lane's order is sifted to suit the wished paths that fit no other lane (`layering`).
3. The paths are searched for among the turns that those orders leave open (`search`).

Steps 2 and 3 are repeated within a bound on the work, and the least crowded result is kept (`fitting`).
"""

import numpy as np

from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.mesh.analysis import Mesh, find_mesh
from emu.routing.analysis.previous import entries_to_keep
from emu.routing.analysis.topology import IntArray, Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.dfsssp import shortest_paths
from emu.routing.engines.lash_plans import plans
from emu.routing.engines.nue.fitting import fit_afresh, fit_around
from emu.routing.engines.nue.layering import NO_LANE, choose_levels
from emu.routing.engines.nue.traffic import Traffic
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.forest import forests, lanes_of
from emu.routing.lanes.orders import all_turns
from emu.routing.lanes.service_levels import unmoved_levels


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology, mesh = Topology.in_guid_order(fabric), find_mesh(fabric, previous)
    channels, old_ports = Channels(topology), entries_to_keep(topology, previous)
    routing = Routing(fabric, _plain_tables(channels, mesh, old_ports))
    if mesh:
        routing.mesh_dims, routing.coordinates = mesh.dims, dict(mesh.coordinates)
        routing.missing_cables = list(mesh.missing_cables)
        routing.notes.append(f"Mesh analysis found the {mesh.shape}{mesh.damage and ', with '}{mesh.damage}.")
    if not channels.count or not topology.hosts:
        return routing
    traffic, tables, old_lanes = Traffic(channels), routing.tables, None
    if previous and old_ports is not None:
        old_trees = channels.trees(old_ports)
        old_levels = unmoved_levels(topology, previous.tables, previous.tables)
        old_lanes = np.where(old_levels < 0, NO_LANE, old_levels).astype(np.uint8)
        wishes = traffic.nearest(all_turns(channels), None, old_trees)
        fit = fit_around(traffic, wishes, old_lanes, options.max_lanes)
        fit = fit or fit_afresh(traffic, wishes, options.max_lanes, keep=True)
    elif mesh:
        fit = fit_afresh(traffic, channels.trees(tables.ports), options.max_lanes, keep=True)
    else:
        wishes = channels.trees(shortest_paths(topology).ports)
        fit = fit_afresh(traffic, wishes, options.max_lanes, keep=False)
    channels.write(fit.trees, tables.ports)
    levels = choose_levels(lanes_of(channels, *fit) * channels.has_hosts, old_lanes)
    routing.lanes = int(levels.max()) + 1
    if routing.lanes > 1:
        tables.service_levels = channels.service_levels(levels, tables.ports.shape[1])
    routing.notes.append(f"On {counted(routing.lanes, 'lane')}, {_detours(traffic, fit.trees)}.")
    return routing


def _plain_tables(channels: Channels, mesh: Mesh | None, old_ports: ByteArray | None) -> Tables:
    """Shortest paths, in dimension order on a mesh. Those to switches stay so, on SL 0, as under dfsssp."""
    topology = channels.topology
    tables = plans(topology, mesh, RoutingOptions(), None)[0].routes.tables()
    if old_ports is not None:
        old, switches = old_ports[:, topology.switch_lids], np.arange(len(topology))
        peers = np.take_along_axis(topology.peers, old, axis=1)
        kept = (peers >= 0) & (topology.hops[peers, switches] < topology.hops)
        kept |= lanes_of(channels, channels.trees_to_switches(old_ports), all_turns(channels)).T != 0
        np.fill_diagonal(kept, False)
        tables.ports[:, topology.switch_lids] = np.where(kept, old, tables.ports[:, topology.switch_lids])
    return tables


def _detours(traffic: Traffic, trees: IntArray) -> str:
    channels, longer, routes = traffic.channels, 0, 0
    for hosts, forest in forests(channels, trees):
        starting, hops = traffic.starting(hosts), forest.hops()
        longer += int(starting[hops > channels.topology.hops[channels.homes[hosts]]].sum())
        routes += int(starting.sum()) - int(starting.any(axis=1).sum())
    return f"{longer:,} of the {routes:,} paths between hosts take a detour" if longer else "no path takes a detour"
