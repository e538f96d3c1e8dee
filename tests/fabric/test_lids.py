from emu.fabric.generators import mesh
from emu.fabric.lids import assign_lids
from emu.formats.fabrics.load import parse_fabric
from tests.formats.samples import DUMP


def test_the_manager_is_first_and_the_rest_follow_in_guid_order():
    fabric = mesh((2,))
    assign_lids(fabric)
    assert [fabric.node(name).address(1).lid for name in ("host-0", "sw-0", "sw-1", "host-1")] == [1, 2, 3, 4]


def test_valid_lids_stay_and_a_clash_is_settled():
    assert assign_lids(parse_fabric(DUMP)) == {0xA0: 7, 0xB9: 12, 0xC0: 20}
    assert assign_lids(parse_fabric(DUMP.replace("lid 20", "lid 12")), lmc=0) == {0xA0: 7, 0xB9: 12, 0xC0: 1}


def test_remembered_lids_win_and_those_of_absent_ports_are_spared():
    assert assign_lids(parse_fabric(DUMP), {0xC0: 7, 0xDEAD: 1}, lmc=0) == {0xA0: 2, 0xB9: 12, 0xC0: 7}


def test_ports_that_hold_their_remembered_lids_but_no_lmc_get_it_back():
    fabric = mesh((2,))
    remembered = assign_lids(fabric, lmc=1)
    assert assign_lids(fabric, remembered, lmc=0) == remembered
    assert assign_lids(fabric, remembered, lmc=1) == remembered
    assert [host.address(1).lmc for host in fabric.hosts] == [1, 1]
