import itertools

import attrs
import networkx
import numpy as np
import pytest

import emu
from emu.fabric.parts import cabled_ports, without_cables
from emu.verify import even_spread
from emu.verify.capacity import Capacities
from emu.verify.even_spread import EvenSpread
from emu.verify.wiring import Wiring


def capacities(fabric, engine="minhop"):
    routing = emu.route(fabric, engine)
    return Capacities(emu.check(routing.fabric, routing.tables), routing.tables)


def gbps(fabric):
    return capacities(fabric).total_gbps()


def without(fabric, part):
    left = without_cables(fabric, cabled_ports(fabric, [fabric.end(part)]))
    left.nodes = {guid: node for guid, node in left.nodes.items() if node.links}
    return left


def slowed(fabric, *ends):
    for end in ends:
        cable = fabric.cable(end)
        for guid, port in (cable.a, cable.b):
            fabric.nodes[guid].links[port] = fabric.nodes[guid].links[port]._replace(width=1)
    return fabric


def ports(fabric, *numbers):
    return [fabric.end(f"host-{number}") for number in numbers]


@pytest.mark.parametrize("spec", ["fattree:radix=8,levels=2", "fattree:radix=4,levels=3", "mesh:2x2", "mesh:2"])
def test_a_non_blocking_fabric_carries_every_ports_rate(spec):
    fabric = emu.load_fabric(spec)
    assert gbps(fabric) == pytest.approx(100 * len(fabric.hosts))


@pytest.mark.parametrize(
    ("spec", "part", "lost"),
    [
        ("fattree:radix=8,levels=2", "spine-1", 1 / 4 * 28 / 31),  # of the pairs that leave their leaf
        ("fattree:radix=8,levels=2", "leaf-1", 1 / 8),
        ("fattree:radix=8,levels=2", "leaf-1:5", 1 / 4 * (2 * 4 * 28) / (32 * 31)),
        ("fattree:radix=6,levels=3", "core-1", 1 / 9 * 45 / 53),
        ("rails:machines=16,rails=2,group=8", "spine-1", 1 / 8 * 24 / 31),
    ],
)
def test_a_part_costs_its_share_of_the_traffic_that_needs_it(spec, part, lost):
    fabric = emu.load_fabric(spec)
    assert 1 - gbps(without(fabric, part)) / gbps(fabric) == pytest.approx(lost)


def test_a_spare_spine_costs_nothing():
    fabric = emu.load_fabric("rails:machines=8,rails=2,group=4,spines=5")
    assert gbps(without(fabric, "spine-1")) == pytest.approx(gbps(fabric))


def test_a_slow_cable_costs_what_it_carries():
    fabric = slowed(emu.load_fabric("fattree:radix=8,levels=2"), "leaf-1:5")
    assert gbps(fabric) == pytest.approx(3200 * (1 - 3 / 16 * 224 / 992))
    assert gbps(without(fabric, "leaf-1:6")) < gbps(without(fabric, "leaf-1:5")) < gbps(fabric)


def test_a_pair_gets_the_rate_of_its_slower_port():
    fabric = slowed(emu.load_fabric("fattree:radix=4,levels=2"), "host-3")
    assert gbps(fabric) == pytest.approx((42 * 100 + 14 * 25) / 7)


@pytest.mark.parametrize("spec", ["fattree:radix=6,levels=3,cut=3", "rails:machines=12,rails=2,group=3,spines=2,cut=1"])
def test_the_short_cuts_change_nothing(spec, monkeypatch):
    found = capacities(emu.load_fabric(spec))
    quick = found.total_gbps()
    monkeypatch.setattr(even_spread, "_twins", lambda wiring, traits: np.arange(wiring.switch_count))
    monkeypatch.setattr(even_spread, "_MOST_STEPS_KEPT", 0)
    assert found.total_gbps() == pytest.approx(quick)


def test_one_narrow_channel_holds_back_the_paths_that_cross_it():
    wiring = Wiring(emu.load_fabric("torus:3x4"))
    ends = list(zip(wiring.channel_switch.tolist(), wiring.channel_peer.tolist(), strict=True))
    passing = np.where(np.arange(len(ends)) == 5, 0.25, 1)
    for goal, start in itertools.permutations(range(12), 2):
        ways = networkx.all_shortest_paths(networkx.DiGraph(ends), start, goal)
        shares = [0.25 if ends[5] in itertools.pairwise(way) else 1 for way in ways]
        one_pair = np.outer(np.arange(12) == goal, np.arange(12) == start).astype(float)
        spread = EvenSpread(wiring, np.arange(12)[:, None], one_pair.__getitem__)
        assert spread.arriving(passing) == pytest.approx(np.mean(shares))


def test_pairs_that_the_tables_do_not_deliver_get_nothing_and_split_a_job():
    result = emu.run("fattree:radix=4,levels=2")
    fabric = result.verdict.fabric
    tables = attrs.evolve(result.tables, ports=result.tables.ports.copy())
    tables.ports[tables.rows[fabric.node("leaf-0").guid], fabric.node("host-7").address(1).lid] = 255
    found = Capacities(emu.check(fabric, tables), tables)
    assert found.total_gbps() == pytest.approx(800 * 54 / 56)
    split, whole = found.slowest_pairs_gbps([ports(fabric, 0, 7), ports(fabric, 1, 2, 6)])
    assert split is None and whole == pytest.approx(50)


def test_jobs_share_the_links_and_ports_that_they_have_in_common():
    fabric = without(emu.load_fabric("fattree:radix=4,levels=2"), "spine-0")
    found = capacities(fabric)
    one, other, local = ports(fabric, 0, 2), ports(fabric, 1, 3), ports(fabric, 4, 5)
    assert found.slowest_pairs_gbps([one]) == [100]
    assert found.slowest_pairs_gbps([one, other, local]) == [50, 50, 100]
    assert found.slowest_pairs_gbps([local, local[::-1], one[:1]]) == [50, 50, 0]
