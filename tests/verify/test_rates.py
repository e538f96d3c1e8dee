"""The flow model's rates, against plain working-out."""

import collections
import itertools
import random

import attrs
import numpy as np
import pytest

import emu
from emu.fabric.model import End
from emu.fabric.tables import ArbitrationTables
from emu.verify.paths import trace_path
from emu.verify.rates import FlowGraph, FlowModel, LaneShares
from emu.verify.wiring import Wiring


def routed(spec, engine):
    result = emu.run(spec, engine=engine)
    return result.verdict.fabric, result.tables


@pytest.mark.parametrize("seed", range(3))
def test_each_flow_has_a_full_link_on_which_none_is_faster(seed):
    fabric, tables = routed(f"fattree:radix=6,levels=3,cut={3 * seed}", "updn")
    wiring, draw = Wiring(fabric), random.Random(seed)
    pairs = [tuple(draw.sample(wiring.hosts, 2)) for _ in range(80)]
    [rates] = FlowModel(wiring, tables).rates_gbps([pairs])
    paths = [trace_path(fabric, tables, *pair).cables for pair in pairs]
    on_cable = collections.defaultdict(list)
    for path, rate in zip(paths, rates, strict=True):
        for cable in path:
            on_cable[cable].append(rate)
    use = {cable: 1e3 * sum(own) / (cable.width * cable.speed) for cable, own in on_cable.items()}
    assert max(use.values()) < 1 + 1e-9
    for path, rate in zip(paths, rates, strict=True):
        assert any(use[cable] > 0.998 and rate == max(on_cable[cable]) for cable in path)


@pytest.mark.parametrize(
    ("spec", "engine"),
    [
        ("fattree:radix=6,levels=2,cut=2", "ftree"),
        ("fattree:radix=4,levels=3,cut=1", "ar_updn"),
        ("torus:5x3", "lash"),
        ("torus:5x4", "dateline"),
    ],
)
@pytest.mark.parametrize("most_hosts_pooled_exactly", [0, 128])
def test_bundles_of_all_to_all_fare_as_their_pairs_do(monkeypatch, spec, engine, most_hosts_pooled_exactly):
    monkeypatch.setattr("emu.verify.rates._MOST_HOSTS_POOLED_EXACTLY", most_hosts_pooled_exactly)
    fabric, tables = routed(spec, engine)
    wiring = Wiring(fabric)
    jobs = [wiring.hosts[:11], wiring.hosts[6:]]
    one_by_one, pooled = FlowModel(wiring, tables), FlowModel(wiring, tables)
    single = FlowGraph(one_by_one, [one_by_one.pairs(list(itertools.permutations(job, 2)), None) for job in jobs])
    bundled = FlowGraph(pooled, pooled.all_to_all(jobs, [None, None], [0] * len(wiring.hosts)))
    assert bundled.count.sum() == single.count.sum()
    assert bundled.port_loads(bundled.count).max() == pytest.approx(single.port_loads(single.count).max())
    totals = [
        [own.sum() for own in ways.by_job(ways.fair_rates(ways.count) * ways.count)] for ways in (single, bundled)
    ]
    assert totals[1] == pytest.approx(totals[0], rel=0.01)


def test_a_host_cannot_borrow_the_spare_rate_of_its_neighbour():
    fabric = emu.load_fabric("fattree:down=3x3,up=2")
    cable = fabric.disconnect("leaf-1:4")
    fabric.connect(cable.a, cable.b, width=1)
    fabric, tables = routed(fabric, "minhop")
    wiring = Wiring(fabric)
    [rates] = FlowModel(wiring, tables).rates_gbps([list(itertools.permutations(wiring.hosts, 2))])
    model = FlowModel(wiring, tables)
    graph = FlowGraph(model, model.all_to_all([wiring.hosts], [None]))
    pooled = graph.fair_rates(graph.count).repeat(graph.count.astype(int))
    assert np.sort(pooled) == pytest.approx(np.sort(rates), rel=0.005)


def test_adaptive_switches_leave_a_crowded_member():
    """Leaf 1 has lost spine 0. An even spread would put the flows to it and half of the others on spine 1."""
    fabric = emu.load_fabric("fattree:radix=4,levels=2")
    leaf, spine = fabric.node("leaf-1"), fabric.node("spine-0")
    [port] = [port for port, link in leaf.links.items() if link.peer_guid == spine.guid]
    result = emu.run(fabric, engine="ar_updn", cut=[End(leaf.guid, port)])
    pairs = [(fabric.end("host-0"), fabric.end("host-2")), (fabric.end("host-1"), fabric.end("host-4"))]
    [rates] = FlowModel(Wiring(result.verdict.fabric), result.tables).rates_gbps([pairs])
    assert rates == pytest.approx([100, 100], rel=0.04)  # an even spread gives 67


@pytest.mark.parametrize("entry", [255, 0, 3])
def test_a_flow_that_does_not_arrive_gets_nothing_and_takes_nothing(entry):
    """At the last switch the flow is dropped, goes astray, or is sent back up and round in a loop."""
    fabric, tables = routed("fattree:radix=4,levels=2", "ftree")
    ports = tables.ports.copy()
    ports[tables.rows[fabric.node("leaf-1").guid], fabric.node("host-2").address(1).lid] = entry
    pairs = [(fabric.end("host-0"), fabric.end(other)) for other in ("host-2", "host-3")]
    [rates] = FlowModel(Wiring(fabric), attrs.evolve(tables, ports=ports)).rates_gbps([pairs])
    assert rates.tolist() == [0, 100]


@pytest.mark.parametrize(
    ("tables", "demands", "allowed"),
    [
        (None, [1, 1, 1], [1 / 3] * 3),
        (ArbitrationTables(((0, 64), (1, 128), (2, 192)), (), 0), [1, 1, 1], [1 / 6, 2 / 6, 3 / 6]),
        (ArbitrationTables(((0, 1), (1, 4), (2, 64)), (), 0), [1, 1, 1], [1 / 3] * 3),
        (ArbitrationTables(((1, 4), (2, 4)), ((0, 4),), 0), [1, 1, 1], [1 / 2, 1 / 4, 1 / 4]),
        (ArbitrationTables(((1, 4), (2, 4)), ((0, 4),), 0), [1, 0.1, 1], [1 / 2, 1 / 4, 0.4]),
        (ArbitrationTables(((1, 4), (2, 4)), ((0, 4),), 3), [1, 1, 1], [3 / 4, 1 / 8, 1 / 8]),
        (ArbitrationTables(((1, 4), (2, 4)), ((0, 4),), 255), [0.6, 1, 1], [1, 0.2, 0.2]),
    ],
)
def test_lanes_divide_a_port_by_its_tables(tables, demands, allowed):
    asked = np.pad(np.array([demands], float), ((0, 0), (0, 13)))
    assert LaneShares([tables], 4096).allowances(asked)[0, :3] == pytest.approx(allowed)
