from emu.base.enums import Speed
from emu.fabric.diff import diff
from emu.fabric.generators import fat_tree
from emu.fabric.lids import assign_lids
from emu.fabric.model import Fabric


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
