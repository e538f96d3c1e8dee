import collections
import json

import networkx as nx
import numpy as np
import pytest

import emu
from emu.base.enums import NodeKind
from emu.base.errors import RoutingError
from emu.base.randomness import Stream
from emu.fabric.generators import fat_tree, irregular, mesh, torus
from emu.fabric.lids import assign_lids
from emu.fabric.model import Fabric, Node
from emu.formats.fabrics.load import load_fabric
from emu.routing.contract import RoutingOptions
from emu.routing.departures import cabling_notes
from emu.routing.engines.ftree.engine import route
from emu.routing.shapes.levels import tree_reason
from emu.verify.checker import check
from emu.verify.permutations import permutation_bandwidth, shift_congestion


def subnet(fabric):
    part = fabric.subnet(fabric.default_manager_port())
    assign_lids(part)
    return part


def ftree(fabric, previous=None, **options):
    return route(fabric, RoutingOptions(**options), previous)


def trunks(fabric):
    return [c for c in fabric.cables() if fabric.nodes[c.a.guid].is_switch and fabric.nodes[c.b.guid].is_switch]


def new_port(fabric, ref):
    node = fabric.node(ref)
    node.port_count += 1
    return node, node.port_count


def cable(fabric, one, other):
    fabric.connect(new_port(fabric, one), new_port(fabric, other))


def add_host(fabric, switch, name="extra"):
    host = fabric.add(Node(max(fabric.nodes) + 16, NodeKind.HOST, name, 1))
    fabric.connect((host, 1), new_port(fabric, switch))
    return host


def add_aggregation_nodes(fabric):
    for switch in fabric.switches:
        add_host(fabric, switch, "Aggregation Node")


def cut(fabric, one, other):
    near, far = fabric.node(one), fabric.node(other)
    fabric.disconnect((near, next(port for port, link in near.links.items() if link.peer_guid == far.guid)))


def assert_sound(routing):
    verdict = check(routing.fabric, routing.tables)
    verdict.assert_sound()
    assert verdict.lanes == 1
    assert (routing.tables.ports[:, list(routing.tables.lids.values())] != 255).all()
    return verdict


def shift(routing):
    return shift_congestion(routing.fabric, routing.tables, routing.host_order)


def assert_levels_match_names(routing):
    levels = {routing.fabric.nodes[guid].name: level for guid, level in routing.levels.items()}
    assert levels == {name: ["leaf", "spine", "core"].index(name.split("-")[0]) for name in levels}


@pytest.mark.parametrize(
    "shape",
    [
        {"radix": 8, "levels": 2},
        {"radix": 6, "levels": 3},
        {"radix": 4, "levels": 4},
        {"radix": 8, "levels": 2, "parallel": 2},
        {"radix": 8, "levels": 3, "parallel": (2, 1)},
        {"radix": 8, "levels": 3, "parallel": (1, 2)},
    ],
)
def test_no_two_flows_of_a_shift_share_a_link_however_the_ports_are_numbered(shape):
    routing = ftree(subnet(fat_tree(**shape, shuffle="all")))
    assert_sound(routing)
    assert sorted(routing.host_order) == sorted(host.address(1).guid for host in routing.fabric.hosts)
    assert shift(routing) == 1
    assert routing.missing_cables == routing.notes == routing.warnings == []


def test_padding_keeps_the_pattern_on_leaves_that_are_not_full():
    fabric = fat_tree(8, 2)
    for name in ("host-5", "host-6", "host-19"):
        fabric.remove(name)
    routing = ftree(subnet(fabric))
    assert routing.host_order.count(None) == 3
    assert shift(routing) == 1


@pytest.mark.parametrize(
    ("shape", "ends"),
    [
        ({"radix": 16, "levels": 2}, ("leaf-3", "spine-2")),
        ({"radix": 16, "levels": 2, "parallel": 2}, ("leaf-3", "spine-2")),
        ({"radix": 10, "levels": 3}, ("leaf-0", "spine-2")),
        ({"radix": 10, "levels": 3}, ("spine-0", "core-1")),
    ],
)
def test_a_missing_cable_is_named_and_its_routes_are_spread(shape, ends):
    fabric = fat_tree(**shape)
    intact = assert_sound(ftree(subnet(fabric))).max_channel_routes
    cut(fabric, *ends)
    routing = ftree(subnet(fabric))
    assert assert_sound(routing).max_channel_routes < 1.6 * intact
    assert shift(routing) == 2
    assert routing.missing_cables == [tuple(fabric.node(end).guid for end in ends)]
    assert cabling_notes(routing) == [f"1 cable seems to be missing: {ends[0]} to {ends[1]}."]


def test_the_routes_of_a_missing_spine_are_spread():
    fabric = fat_tree(16, 2)
    intact = assert_sound(ftree(subnet(fabric))).max_channel_routes
    fabric.remove("spine-3")
    assert assert_sound(ftree(subnet(fabric))).max_channel_routes < 1.3 * intact


def remove_hosts(fabric, numbers):
    for number in numbers:
        fabric.remove(f"host-{number}")


ODDITIES = {
    "aggregation nodes": add_aggregation_nodes,
    "a host on each spine": lambda fabric: [add_host(fabric, f"spine-{n}") for n in range(18)],
    "a host on each core": lambda fabric: [add_host(fabric, f"core-{n}") for n in range(9)],
    "a host on two leaves": lambda fabric: cable(fabric, "host-0", "leaf-9"),
    "a switch cabled to itself": lambda fabric: cable(fabric, "leaf-2", "leaf-2"),
    "a cable between leaves": lambda fabric: cable(fabric, "leaf-2", "leaf-11"),
    "a cable between spines": lambda fabric: cable(fabric, "spine-0", "spine-7"),
    "one wider group": lambda fabric: cable(fabric, "leaf-0", "spine-1"),
    "an empty leaf": lambda fabric: remove_hosts(fabric, range(3, 6)),
    "an empty pod": lambda fabric: remove_hosts(fabric, range(9, 18)),
    "one pod with hosts": lambda fabric: remove_hosts(fabric, range(9, 54)),
    "a missing core": lambda fabric: fabric.remove("core-4"),
    "a missing spine": lambda fabric: fabric.remove("spine-4"),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_impure_tree_is_read_right_and_routed(oddity):
    fabric = fat_tree(6, 3)
    ODDITIES[oddity](fabric)
    routing = ftree(subnet(fabric))
    assert_sound(routing)
    assert_levels_match_names(routing)
    assert tree_reason(routing.fabric).startswith("The switches form a fat-tree of 3 levels")
    compute = [node.address(port).guid for node in fabric.hosts if not node.is_aggregation_node for port in node.links]
    assert sorted(routing.compute_nodes) == sorted(filter(None, routing.host_order)) == sorted(compute)


@pytest.mark.parametrize("seed", range(6))
def test_heavy_damage_is_routed_from_scratch(seed):
    fabric = fat_tree(8, 3, cut=50, drop=2, shuffle="all", seed=seed)
    add_aggregation_nodes(fabric)
    assert_sound(ftree(subnet(fabric)))


def test_the_tables_depend_on_no_order_no_lid_and_no_manager():
    fabric = fat_tree(6, 3, cut=9, shuffle="all")
    digests = set()
    for seed in range(3):
        stream = Stream(seed, "order")
        other = Fabric({node.guid: node.copy() for node in stream.shuffled(list(fabric.nodes.values()))})
        for node in other.nodes.values():
            node.links = dict(stream.shuffled(list(node.links.items())))
        other = subnet(other)
        digests.add(ftree(other).tables.digest(other))
    assert len(digests) == 1


def test_the_group_rule_uses_every_spine_where_the_port_rule_fills_the_first():
    fabric = subnet(fat_tree(down=(2, 6), up=2, parallel=2))

    def spines_used(climb):
        tables, leaf = ftree(fabric, climb=climb).tables, fabric.node("leaf-0")
        ports = (tables.port(leaf.guid, fabric.node(f"host-{n}").address(1).lid) for n in range(2, 12))
        return sorted(collections.Counter(leaf.links[port].peer_guid for port in ports).values())

    assert spines_used("group") == [5, 5]
    assert spines_used("port") == [10]


def test_given_roots_and_compute_nodes_are_followed():
    fabric = subnet(fat_tree(4, 3))
    roots = tuple(switch.guid for switch in fabric.switches if switch.name.startswith("core"))
    one, other = fabric.node("host-1"), fabric.node("host-9")
    routing = ftree(fabric, roots=(*roots, 77), compute_nodes=(one.guid, other.address(1).guid))
    assert_sound(routing)
    assert sorted(routing.roots) == sorted(roots)
    assert sorted(routing.compute_nodes) == sorted([one.address(1).guid, other.address(1).guid])
    assert routing.warnings == ["ftree found no switch for 1 root given, such as 0x000000000000004d"]


@pytest.mark.parametrize("option", ["roots", "compute_nodes"])
def test_a_list_that_names_nothing_in_the_subnet_is_refused(option):
    with pytest.raises(RoutingError, match="any of the GUIDs"):
        ftree(subnet(fat_tree(4, 2)), **{option: (77,)})


NO_TREES = [
    torus((6, 6)),
    torus((3, 3, 3)),
    torus((4, 4), hosts=0),
    mesh((2, 2)),
    mesh((3, 3)),
    mesh((5,)),
    *(irregular(switches, seed=switches) for switches in (6, 9, 20, 60)),
]


@pytest.mark.parametrize("fabric", NO_TREES)
def test_what_is_no_tree_is_refused_unless_roots_are_given(fabric):
    fabric = subnet(fabric)
    assert tree_reason(fabric) is None
    with pytest.raises(RoutingError, match=r"needs a fat-tree, and this fabric is none: it (lacks|has no)"):
        ftree(fabric)
    assert_sound(ftree(fabric, roots=(fabric.switches[0].guid, fabric.switches[-1].guid)))


@pytest.mark.parametrize("fabric", [fat_tree(4, 1), fat_tree(down=(3, 5), up=1), mesh((2,)), mesh((1,), hosts=0)])
def test_a_single_switch_and_a_star_are_trees(fabric):
    fabric = subnet(fabric)
    assert "fat-tree" in tree_reason(fabric)
    assert_sound(ftree(fabric))


def test_the_reference_trees_beat_opensm(corpus):
    recorded, ratios = json.loads((corpus / "opensm.json").read_text()), collections.defaultdict(list)
    for name, engines in recorded.items():
        if ("30links" in name or name.startswith("real")) and "selene-compute" not in name:
            routing = ftree(subnet(load_fabric(corpus / name)))
            busiest = assert_sound(routing).max_channel_routes
            best = max(row["permutation_bandwidth"] for row in engines.values())
            assert permutation_bandwidth(routing.fabric, routing.tables) >= 0.99 * best, name
            ratios[name.split("/")[0]].append(busiest / engines["ftree+roots"]["max_channel_routes"])
    assert [np.exp(np.log(ratios[kind]).mean()) < 0.9 for kind in ("trees", "real")] == [True, True]


@pytest.mark.parametrize("name", ["plafrim.ports", "plafrim2.ports"])
def test_small_production_fabrics_are_trees(corpus, name):
    assert_sound(ftree(subnet(load_fabric(corpus / "real" / name))))


def test_switches_that_hang_below_the_leaves_make_a_lower_level():
    fabric = fat_tree(down=(3, 4), up=2, parallel=3)
    for name, above in (("a", ["leaf-0"]), ("b", ["leaf-1", "leaf-2"]), ("c", ["b"])):
        fabric.add(Node(max(fabric.nodes) + 16, NodeKind.SWITCH, name, 1))
        for switch in above:
            cable(fabric, name, switch)
        for _ in range(1 if name == "b" else 5):
            add_host(fabric, name)
    routing = ftree(subnet(fabric))
    assert_sound(routing)
    assert [fabric.nodes[guid].name for guid in sorted(routing.roots)] == ["spine-0", "spine-1"]


@pytest.mark.parametrize("seed", range(4))
def test_hosts_on_a_spine_do_not_disturb_the_traffic_that_passes_it(seed):
    fabric = fat_tree(down=(24, 6), up=2, parallel=4, shuffle="all", seed=seed)
    remove_hosts(fabric, (30, 31))
    for _ in range(3):
        add_host(fabric, "spine-1")
    # Three hosts come down each cable, and one more at most for the traffic of the spine's own hosts.
    assert assert_sound(ftree(subnet(fabric))).max_channel_routes < 4 * 121


@pytest.mark.parametrize("missing", [0, 1])
@pytest.mark.parametrize(
    "holders", ["leaf-0 leaf-1 spine-0", "leaf-3 spine-1", "leaf-2 spine-0 spine-2", "leaf-0 leaf-4 spine-0 spine-0"]
)
def test_a_nearly_empty_tree_with_hosts_on_its_spines(holders, missing):
    fabric = load_fabric("fattree:down=1x6,up=3")
    kept = [add_host(fabric, switch, f"kept-{at}") for at, switch in enumerate(holders.split())]
    for host in [host for host in fabric.hosts if host not in kept]:
        fabric.remove(host)
    if missing:
        cut(fabric, "leaf-1", "spine-0")
    routing = ftree(subnet(fabric))
    assert_sound(routing)
    assert sorted(fabric.nodes[root].name for root in routing.roots) == ["spine-0", "spine-1", "spine-2"]
    assert len(routing.missing_cables) == missing


def test_a_switch_that_shares_its_parents_with_those_below_it_is_not_its_own_parent():
    graph = nx.Graph(map(tuple, ["ab", "cd", "cb", "ce", "fe", "fg", "fc", "dh", "db", "id", "rf"]))
    for number, switch in enumerate("abcdeghi" + "r" * 46):
        graph.add_node(f"host-{number}", kind="host")
        graph.add_edge(f"host-{number}", switch)
    routing = emu.route(emu.from_networkx(graph))
    assert emu.check(routing.fabric, routing.tables).sound
