"""Small fabrics and tables, made without the generators and the engines, and a naive reading of them."""

import collections
import itertools

import attrs
import networkx as nx
import numpy as np

from emu.base.enums import NodeKind
from emu.base.randomness import Stream
from emu.fabric.lids import assign_lids
from emu.fabric.model import Fabric, Node
from emu.fabric.tables import ServiceLevels, Tables


def cabled(switches, cables, homes, ports=12):
    """Switches s0, s1, ... joined by `cables`, and host hN on switch `homes[N]`. Ports fill from 1, hosts first."""
    fabric, used = Fabric(), collections.Counter()

    def free_port(switch):
        used[switch] += 1
        return f"s{switch}", used[switch]

    for number in range(switches):
        fabric.add(Node(0x1000 + number, NodeKind.SWITCH, f"s{number}", ports))
    for number, home in enumerate(homes):
        fabric.connect(fabric.add(Node(0x100000 + 16 * number, NodeKind.HOST, f"h{number}", 2)), free_port(home))
    for a, b in cables:
        fabric.connect(free_port(a), free_port(b))
    assign_lids(fabric)
    return fabric


def line(count):
    return cabled(count, itertools.pairwise(range(count)), range(count))


def ring(count):
    return cabled(count, [(at, (at + 1) % count) for at in range(count)], range(count))


def shortest_tables(fabric, choose=min):
    tables = Tables.empty(fabric)
    for node, port in fabric.end_ports():
        home, home_port = (node.guid, 0) if node.is_switch else node.links[port][:2]
        hops, lid = fabric.hops_from(fabric.end(home)), node.address(port).lid
        for switch in fabric.switches:
            if switch.guid == home:
                tables.ports[tables.rows[home], lid] = home_port
            elif switch.guid in hops:
                links = [(out, peer) for out, (peer, *_) in sorted(switch.links.items()) if peer in tables.rows]
                nearer = [out for out, peer in links if hops[peer] < hops[switch.guid]]
                tables.ports[tables.rows[switch.guid], lid] = choose(nearer)
    return tables


def guid_of(fabric, ref):
    end = fabric.end(ref)
    return fabric.nodes[end.guid].address(end.port).guid


def cell(fabric, tables, switch, destination):
    """The index of an entry in `tables.ports`."""
    return tables.rows[fabric.node(switch).guid], tables.lids[guid_of(fabric, destination)]


def point(fabric, tables, switch, destination, towards):
    """Set an entry to a port number, or to the port that leads to a named node."""
    if isinstance(towards, str):
        links = fabric.node(switch).links
        towards = min(port for port, link in links.items() if link.peer_guid == fabric.node(towards).guid)
    tables.ports[cell(fabric, tables, switch, destination)] = towards


def copied(tables):
    return attrs.evolve(tables, ports=tables.ports.copy(), lids=dict(tables.lids))


def random_fabric(stream):
    """Connected, with parallel and self cables, bare switches, two-port hosts and aggregation nodes."""
    count = stream.between(1, 7)
    cables = [(stream.below(at), at) for at in range(1, count)]
    cables += [(stream.below(count), stream.below(count)) for _ in range(stream.below(6))]
    fabric = cabled(count, cables, [stream.below(count) for _ in range(stream.between(1, 9))], ports=40)
    for number, host in enumerate(fabric.hosts):
        if stream.chance(0.15):
            host.name += " Aggregation Node"
        if stream.chance(0.15):
            fabric.connect((host, 2), (stream.choice(fabric.switches), 40 - number))
    assign_lids(fabric)
    return fabric


def random_levels(stream, fabric, tables):
    generator = np.random.default_rng(stream.bits(32))
    rows = {guid: stream.below(3) for guid in tables.lids if stream.chance(0.9)}
    levels = generator.choice([0, 1, 2, 15 * stream.chance(0.2)], (3, tables.ports.shape[1]))
    tables.service_levels = ServiceLevels(rows, levels.astype(np.uint8))
    if stream.chance(0.5):
        lanes = [0, 0, 0, 1, 1, 15 * stream.chance(0.3)]
        for switch in fabric.switches[stream.below(2) :]:
            side = switch.port_count + 1
            tables.sl_to_vl[switch.guid] = generator.choice(lanes, (side, side, 16)).astype(np.uint8)


def random_tables(stream, fabric):
    """Shortest paths, then some entries spoiled."""
    tables = shortest_tables(fabric, stream.choice)
    for _ in range(stream.choice([0, 2, 10, 40])):
        switch = stream.choice(fabric.switches)
        port = stream.choice([0, 30, 200, 255] if stream.chance(0.2) else sorted(switch.links))
        tables.ports[tables.rows[switch.guid], stream.choice(list(tables.lids.values()))] = port
    if stream.chance(0.6):
        random_levels(stream, fabric, tables)
    return tables


def random_case(seed):
    stream = Stream(seed, "case")
    fabric = random_fabric(stream) if stream.chance(0.7) else ring(stream.between(4, 7))
    return stream, fabric, random_tables(stream, fabric)


def host_ports(fabric):
    return [fabric.end((node, port)) for node, port in fabric.end_ports() if not node.is_switch]


def dependency_graph(paths):
    graph = nx.DiGraph()
    for path in paths:
        steps = zip(path.cables, path.lanes, strict=True)
        if path.delivered:
            nx.add_path(graph, [(cable.a, lane) for cable, lane in steps if lane is not None])
    return graph
