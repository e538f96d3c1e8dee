import numpy as np
import pytest
from hypothesis import given, strategies as st

from emu.fabric.generators import fat_tree
from emu.fabric.model import Fabric
from emu.routing.changes import Change, aligned_ports, change_between
from emu.routing.contract import Routing
from emu.routing.registry import route
from emu.routing.topology import Topology
from emu.verify.checker import check
from emu.verify.forwarding import Forwarding, TableView
from emu.verify.wiring import Wiring
from tests.routing.subnets import changed_entries, ready, relisted, sound, tangles, trunks, wired, without

HEALING_ENGINES = ["minhop", "updn", "dfsssp"]


def entries_using(fabric, tables, cable):
    """The entries from which the path crosses a cable, in either direction."""
    wiring = Wiring(fabric)
    step = Forwarding(wiring, TableView(wiring, tables).entries(wiring.all_lids(tables.lids)))
    return np.count_nonzero(step.meets(wiring.slots_of((cable.a, cable.b)).take(step.slot)))


def test_changes_are_told_apart():
    fabric = wired("h1 a", "a b", "a b", "h2 b")
    fewer_cables, fewer_nodes, moved = without(fabric, "a:2"), without(fabric, "h2:1"), without(fabric, "a:2")
    moved.connect("a:2", "b:9")
    assert change_between(fabric, relisted(fabric)) is Change.NONE
    assert change_between(fabric, fewer_cables) is change_between(fabric, fewer_nodes) is Change.LOSS
    assert change_between(fewer_cables, fabric) is change_between(fewer_nodes, fabric) is Change.GAIN
    assert change_between(fabric, moved) is change_between(Fabric(), fabric) is Change.GAIN


def test_entries_in_doubt_or_past_the_end_are_not_carried_over():
    fabric = wired("h1 a", "a b", "h2 b")
    tables = route(fabric, "minhop").tables
    expected = tables.ports.copy()
    tables.ports = tables.ports[:, :-1]
    tables.unknown = np.zeros(tables.ports.shape, np.bool_)
    tables.unknown[0, 1] = True
    expected[0, 1] = expected[:, -1] = 255
    assert np.array_equal(aligned_ports(Topology.in_list_order(fabric), tables), expected)


@pytest.mark.parametrize("engine", HEALING_ENGINES)
@pytest.mark.parametrize("lower", ["leaf-3", "spine-5"])
def test_a_cut_changes_little_and_a_repair_brings_the_tables_back(engine, lower):
    fabric = ready(fat_tree(radix=8, levels=3))
    cable = fabric.cable((lower, 6))
    before = route(fabric, engine)
    healed = route(without(fabric, cable), engine, previous=before)
    sound(healed)
    assert 0 < changed_entries(before, healed) <= entries_using(fabric, before.tables, cable)
    assert changed_entries(before, route(fabric, engine, previous=healed)) == 0


@pytest.mark.parametrize("engine", HEALING_ENGINES)
def test_legal_entries_of_foreign_tables_are_kept(engine):
    fabric = ready(fat_tree(radix=6, levels=2, shuffle="all"))
    elsewhere = relisted(fabric)
    foreign = Routing(elsewhere, route(elsewhere, "updn" if engine == "minhop" else "minhop").tables)
    lids = [host.lid for host in Topology.in_guid_order(fabric).hosts]

    def host_entries(routing):
        return aligned_ports(Topology.in_guid_order(fabric), routing.tables)[:, lids].tolist()

    assert host_entries(route(fabric, engine, previous=foreign)) == host_entries(foreign)
    assert host_entries(route(fabric, engine)) != host_entries(foreign)


@pytest.mark.parametrize("engine", [*HEALING_ENGINES, "auto"])
@given(tangles(), st.data())
def test_healing_stays_sound_and_then_stays_put(engine, fabric, data):
    routing = route(fabric, engine)
    for _ in range(2):
        if cables := trunks(fabric):
            fabric = without(fabric, data.draw(st.sampled_from(cables)))
            routing = route(fabric, engine, previous=routing)
    verdict = check(fabric, routing.tables)
    assert verdict.unreachable_pairs == verdict.unreachable_switches == 0
    assert verdict.sound or engine == "minhop"
    assert changed_entries(routing, route(relisted(fabric), engine, previous=routing)) == 0
