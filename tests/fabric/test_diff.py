import pytest

from emu.base.enums import Speed
from emu.base.randomness import Stream
from emu.fabric.diff import diff
from emu.fabric.generators import fat_tree
from emu.fabric.lids import assign_lids
from emu.fabric.model import Fabric
from emu.formats.fabrics.load import load_fabric


def found(difference):
    return {name: count for name, count in difference.counts().items() if count}


def test_lids_and_order_do_not_count():
    after = Fabric(dict(reversed(fat_tree(4).nodes.items())))
    assign_lids(after)
    assert not diff(fat_tree(4), after)


def test_missing_and_new_are_mirror_images():
    before, after = fat_tree(4), fat_tree(4)
    after.remove("host-3")
    after.disconnect("leaf-0:3")
    assert found(diff(before, after)) == {"missing_nodes": 1, "missing_cables": 2}
    assert found(diff(after, before)) == {"new_nodes": 1, "new_cables": 2}


def test_swapped_hosts_have_each_moved():
    before, after = fat_tree(4), fat_tree(4)
    first, last = after.disconnect("host-0"), after.disconnect("host-7")
    after.connect(first.a, last.b)
    after.connect(last.a, first.b, width=1)
    difference = diff(before, after)
    assert found(difference) == {"moved_cables": 2, "narrower_cables": 1}
    assert all(old.a == new.a and old.b != new.b for old, new in difference.moved_cables)


def test_a_replaced_adapter_is_not_a_move():
    before, after = fat_tree(4), fat_tree(4)
    host = after.remove("host-1")
    host.guid = 0x77
    after.connect(after.add(host), "leaf-0:2")
    assert found(diff(before, after)) == {"missing_nodes": 1, "new_nodes": 1, "missing_cables": 1, "new_cables": 1}


def test_rates_and_names():
    before, after = fat_tree(4), fat_tree(4)
    cable = after.disconnect("leaf-1:4")
    after.connect(cable.a, cable.b, 8, Speed.SDR)
    after.node("host-2").name = "other"
    assert found(diff(before, after)) == {"slower_cables": 1, "wider_cables": 1, "renamed_nodes": 1}
    assert found(diff(after, before)) == {"faster_cables": 1, "narrower_cables": 1, "renamed_nodes": 1}


def unnamed(spec):
    """The floor of a site whose switches still have the factory's description."""
    floor = load_fabric(f"{spec},guids=stable")
    floor.states_guids = True
    floor.rename({switch.guid: "Quantum Mellanox Technologies" for switch in floor.switches})
    return floor


SITES = [
    "fattree:radix=4",
    "fattree:radix=4,levels=3",
    "fattree:radix=8,levels=3",
    "torus:4x4",
    "torus:5",
    "irregular:9",
]


@pytest.mark.parametrize("spec", SITES)
def test_a_correct_plan_of_switches_without_names_shows_no_difference(spec):
    assert not diff(load_fabric(spec), unnamed(spec))
    assert not diff(unnamed(spec), load_fabric(spec))


@pytest.mark.parametrize("spec", SITES)
def test_one_moved_plug_shows_as_one_among_switches_without_names(spec):
    plan, intact, stream = load_fabric(spec), unnamed(spec), Stream(0, "moves")
    for cable in stream.sample(list(intact.cables()), 8):
        floor = intact.copy()
        stays = cable.b if floor.nodes[cable.a.guid].is_switch else cable.a
        target = stream.sample([switch for switch in floor.switches if switch.guid != stays.guid], 1)[0]
        target.port_count += 1
        floor.disconnect(cable)
        floor.connect(stays, (target, target.port_count))
        assert found(diff(plan, floor)) == {"moved_cables": 1}


def test_swapped_hosts_do_not_swap_their_switches():
    floor = unnamed("torus:4x4")
    one, other = floor.disconnect("host-0"), floor.disconnect("host-9")
    floor.connect(one.a, other.b)
    floor.connect(other.a, one.b)
    assert found(diff(load_fabric("torus:4x4"), floor)) == {"moved_cables": 2}


def test_by_name_a_switch_may_be_renamed_and_a_host_unnamed_but_another_host_is_new():
    floor = unnamed("fattree:radix=4")
    names = {"host-1": "MT4123 ConnectX6 Mellanox Technologies", "host-2": "login"}
    floor.rename({floor.node(old).guid: new for old, new in names.items()} | {floor.switches[0].guid: "rack-1"})
    assert found(diff(load_fabric("fattree:radix=4"), floor)) == dict.fromkeys(
        ("missing_nodes", "new_nodes", "renamed_nodes", "missing_cables", "new_cables"), 1
    )


def test_a_plan_of_a_production_fabric_without_switch_names(corpus):
    floor = load_fabric(corpus / "real/ndr-pod.net.gz")
    plan = floor.copy()
    plan.states_guids = False
    floor.rename({switch.guid: "Quantum-2 Mellanox Technologies" for switch in floor.switches})
    assert not diff(plan, floor)
