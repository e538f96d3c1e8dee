"""Conversion of fabrics to and from networkx graphs."""

import itertools
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, NodeKind
from emu.base.errors import UsageError, require_loaded
from emu.fabric.blueprint import generated_node, link_rate, require_at_least, require_within_limits, serial_guid
from emu.fabric.model import Address, End, Fabric, Node, mark_namesakes

if TYPE_CHECKING:
    import networkx

_PLAIN_FIELDS = ("name", "port_count", "system_guid", "vendor_id", "device_id", "enhanced_port0")


def to_networkx(fabric: Fabric) -> "networkx.MultiGraph[int]":
    """Make a networkx MultiGraph from a fabric.

    Nodes are GUIDs, with the fields of `Node`. An edge has `width`, `speed`, and `ports`: each end's port by GUID.

    The edge of a switch that is cabled to itself has both its ports, as a pair, under that one GUID.
    """
    import networkx  # noqa: PLC0415 - importing it takes 130 ms

    require_loaded(Fabric, fabric=fabric)
    graph: networkx.MultiGraph[int] = networkx.MultiGraph(origin=fabric.origin)
    for guid, node in fabric.nodes.items():
        fields = {name: getattr(node, name) for name in _PLAIN_FIELDS}
        graph.add_node(guid, guid=guid, kind=node.kind.name.lower(), addresses=dict(node.addresses), **fields)
    for cable in fabric.cables():
        a, b = cable.a, cable.b
        ports = {a.guid: (a.port, b.port)} if a.guid == b.guid else dict((a, b))
        graph.add_edge(a.guid, b.guid, ports=ports, width=cable.width, speed=cable.speed.name)
    return graph


def from_networkx(graph: "networkx.Graph[Any]", hosts: int | None = None) -> Fabric:
    """Make a fabric from a networkx graph.

    Whatever the graph does not say is filled in: a node is a switch, and an edge takes the lowest free ports.

    Each switch gets `hosts` new hosts: by default one if no node has a `kind`, and otherwise none.
    """
    import networkx  # noqa: PLC0415 - importing it takes 130 ms

    if not isinstance(graph, networkx.Graph):
        raise UsageError(f"graph must be a networkx graph, not a {type(graph).__name__}")
    if graph.is_directed():
        raise UsageError("cables have no direction: pass graph.to_undirected()")
    if hosts is None:
        hosts = 0 if any("kind" in data for _, data in graph.nodes(data=True)) else 1
    require_at_least(0, hosts=hosts)
    nodes = {key: _node(key, data, serial) for serial, (key, data) in enumerate(graph.nodes(data=True))}
    switches = [node for node in nodes.values() if node.is_switch]
    require_within_limits(len(switches), len(nodes) - len(switches) + hosts * len(switches), hosts)
    taken = {node.name for node in nodes.values()}
    names = (name for number in itertools.count() if (name := f"host-{number}") not in taken)
    homes = [switch for switch in switches for _ in range(hosts)]
    guids = (serial_guid(NodeKind.HOST, len(nodes) + at) for at in range(len(homes)))
    added = [generated_node(NodeKind.HOST, guid, next(names), 1) for guid in guids]

    cables = [(nodes[a], nodes[b], _stated_ports(a, b, data), data) for a, b, data in graph.edges(data=True)]
    cables += [(host, home, [None, None], {}) for host, home in zip(added, homes, strict=True)]
    _fill_in_ports(cables)
    fabric = Fabric()
    for node in (*added[:1], *nodes.values(), *added[1:]):
        fabric.add(node)
    for a, b, ports, data in cables:
        rate = link_rate(data.get("width", DEFAULT_WIDTH), data.get("speed", DEFAULT_SPEED))
        fabric.connect((a, ports[0]), (b, ports[1]), *rate)
    origin = graph.graph.get("origin")
    if isinstance(origin, End) and origin.guid in fabric.nodes:
        fabric.origin = origin
    mark_namesakes(fabric.nodes.values())
    return fabric


def _node(key: Hashable, data: Mapping[str, Any], serial: int) -> Node:
    kind = data.get("kind", "switch")
    kind = kind if isinstance(kind, NodeKind) else NodeKind.__members__.get(str(kind).upper())
    if kind is None:
        raise UsageError(f"the kind of node {key!r} must be switch, host or router, not {data['kind']!r}")
    parts = key if isinstance(key, tuple) else (key,)
    prefix = "sw" if kind is NodeKind.SWITCH else kind.name.lower()
    name = key if isinstance(key, str) else "-".join(map(str, (prefix, *parts)))
    node = generated_node(kind, serial_guid(kind, serial), name, 1)
    if "guid" in data:
        require_at_least(1, guid=data["guid"])
        node.guid = node.system_guid = data["guid"]
        node.addresses = {}
    for name in _PLAIN_FIELDS:
        if name in data:
            setattr(node, name, type(getattr(node, name))(data[name]))
    node.addresses |= {port: Address(*address) for port, address in data.get("addresses", {}).items()}
    return node


def _stated_ports(a: Hashable, b: Hashable, data: Mapping[str, Any]) -> list[Any]:
    ports = data.get("ports", {})
    return list(ports.get(a, (None, None))) if a == b else [ports.get(a), ports.get(b)]


def _fill_in_ports(cables: list[tuple[Node, Node, list[Any], Any]]) -> None:
    """Give the lowest free port to each end that has none, and raise each node's port count to its highest port."""
    ends = [(node, ports, side) for a, b, ports, _ in cables for side, node in enumerate((a, b))]
    used = {(node.guid, ports[side]) for node, ports, side in ends}
    counters = {node.guid: itertools.count(1) for node, _, _ in ends}
    for node, ports, side in ends:
        if ports[side] is None:
            ports[side] = next(port for port in counters[node.guid] if (node.guid, port) not in used)
        require_at_least(1, port=ports[side])
        node.port_count = max(node.port_count, ports[side])
