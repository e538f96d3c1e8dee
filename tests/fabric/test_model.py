import pytest

from emu.base.enums import NodeKind
from emu.base.errors import UsageError
from emu.fabric.generators import mesh
from emu.fabric.model import End, Node, guid_order
from emu.formats.fabrics.load import parse_fabric
from tests.formats.samples import DUMP


@pytest.mark.parametrize(
    "ref", ["alpha HCA-1", "alpha HCA-1 ", "alpha HCA-1:2", 0xB0, 0xB9, "0xb9", "H-b0", ("0xb0", 2)]
)
def test_the_ways_to_name_a_port(ref):
    assert parse_fabric(DUMP).end(ref) == End(0xB0, 2)


def test_a_whole_name_goes_before_a_port_suffix():
    fabric = mesh((2,))
    fabric.node("sw-1").name = "sw-0:1"
    assert fabric.end("sw-0:1") == End(fabric.switches[1].guid, 0)


def test_wrong_names_get_help():
    fabric = mesh((2,))
    with pytest.raises(UsageError, match='did you mean "host-'):
        fabric.node("hots-1")
    with pytest.raises(UsageError, match="no port 9"):
        fabric.end("sw-0:9")
    a, b = fabric.switches
    b.name = a.name
    with pytest.raises(UsageError, match=f"{a.guid:#018x}, {b.guid:#018x}"):
        fabric.node("sw-0")


@pytest.mark.parametrize(("a", "b"), [("sw-0:1", "sw-1:1"), ("sw-0:2", "sw-0:2"), ("sw-0", "sw-1:1")])
def test_impossible_cables_change_nothing(a, b):
    fabric = mesh((2,))
    with pytest.raises(UsageError):
        fabric.connect(a, b)
    assert fabric == mesh((2,))


def test_a_guid_is_used_once():
    with pytest.raises(UsageError, match="share GUID"):
        parse_fabric(DUMP).add(Node(0xB0, NodeKind.HOST, "twin", 1))


def test_removing_a_node_takes_its_cables_and_spares_copies():
    fabric = parse_fabric(DUMP)
    copy = fabric.copy()
    fabric.remove("alpha HCA-1")
    assert (fabric.cable_count, fabric.origin, copy.cable_count) == (1, None, 2)


def test_hosts_do_not_forward():
    fabric = parse_fabric('Hca 2 "a"\n[1] "l"[1]\n[2] "r"[1]\nSwitch 1 "l"\n[1] "a"[1]\nSwitch 1 "r"\n[1] "a"[2]\n')
    part = fabric.subnet(fabric.end("a:2"))
    assert ([node.name for node in part.nodes.values()], list(part.node("a").links)) == (["a", "r"], [2])


def test_guid_order_reverses_the_bytes():
    assert sorted([0x0001, 0x0200, 0x0100], key=guid_order) == [0x0100, 0x0200, 0x0001]


@pytest.mark.parametrize("ref", [None, 1.5, b"host-0"])
def test_what_cannot_name_a_node_is_a_usage_error(ref):
    with pytest.raises(UsageError, match="by its name"):
        parse_fabric(DUMP).end(ref)
