"""Small subnets that are ready to route, and ways to disturb them."""

import numpy as np
from hypothesis import strategies as st

from emu.base.enums import NodeKind
from emu.base.randomness import Stream
from emu.fabric.lids import assign_lids
from emu.fabric.model import Address, Fabric, Node, guid_order
from emu.formats.fabrics.load import load_fabric
from emu.routing.changes import aligned_ports
from emu.routing.topology import Topology
from emu.verify.checker import check


def ready(source):
    """The manager's subnet of a fabric, a spec or a file, with LIDs."""
    fabric = source if isinstance(source, Fabric) else load_fabric(source)
    part = fabric.subnet(fabric.default_manager_port())
    assign_lids(part)
    return part


def wired(*cables):
    """From pairs such as "a b". Names that start with h are hosts, and ports are taken in turn from 1."""
    fabric = Fabric()
    for cable in cables:
        ends = []
        for name in cable.split():
            if all(node.name != name for node in fabric.nodes.values()):
                kind = NodeKind.HOST if name.startswith("h") else NodeKind.SWITCH
                fabric.add(Node((len(fabric.nodes) + 1) << 8, kind, name, 64))
            ends.append((name, len(fabric.node(name).links) + 1 + sum(end[0] == name for end in ends)))
        fabric.connect(*ends)
    return ready(fabric)


@st.composite
def tangles(draw):
    """Connected fabrics with self-cabled switches, parallel cables, hostless switches and multi-port hosts."""
    stream = Stream(draw(st.integers(0, 1 << 32)), "tangle")
    count = stream.between(1, 14)
    cables = [f"s{at} s{stream.below(at)}" for at in range(1, count)]
    cables += [f"s{stream.below(count)} s{stream.below(count)}" for _ in range(stream.below(count + 3))]
    cables += stream.sample(cables, stream.below(len(cables) // 3 + 1))
    hosts = stream.between(1, 2 * count + 1)
    cables += [f"h{stream.below(hosts)} s{stream.below(count)}" for _ in range(hosts + 1)]
    return wired(*stream.shuffled(cables))


def relisted(fabric, seed=1):
    """The same cabling, discovered in another order and with other LIDs."""
    stream = Stream(seed, "relisted")
    other = Fabric({node.guid: node.copy() for node in stream.shuffled(list(fabric.nodes.values()))}, fabric.origin)
    ends = stream.shuffled(list(other.end_ports()))
    for at, (node, port) in enumerate(ends):
        node.addresses[port] = Address(node.address(port).guid, 3 * at + 2)
    return other


def in_guid_order(fabric):
    return Fabric({guid: fabric.nodes[guid] for guid in sorted(fabric.nodes, key=guid_order)}, fabric.origin)


def trunks(fabric):
    return [cable for cable in fabric.cables() if all(fabric.nodes[end.guid].is_switch for end in (cable.a, cable.b))]


def without(fabric, cable):
    """What the manager still reaches once a cable is cut."""
    rest = fabric.copy()
    rest.disconnect(cable)
    return rest.subnet(rest.default_manager_port())


def changed_entries(before, after):
    """Over the switches and ports of `after`."""
    topology = Topology.in_guid_order(after.fabric)
    return np.count_nonzero(aligned_ports(topology, before.tables) != aligned_ports(topology, after.tables))


def sound(routing):
    """Asserts that it is, and gives the verdict."""
    verdict = check(routing.fabric, routing.tables)
    verdict.assert_sound()
    assert verdict.lanes <= routing.lanes
    return verdict


def exit_toward(routing, switch, destination):
    fabric = routing.fabric
    guid, port = fabric.end(destination)
    return routing.tables.port(fabric.node(switch).guid, fabric.nodes[guid].address(port).lid)
