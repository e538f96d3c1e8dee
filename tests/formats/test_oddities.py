"""What particular tools and people write into fabric files."""

import re

import pytest

import emu
from emu.base.enums import NodeKind, Speed
from emu.fabric.lids import assign_lids, lids_of
from emu.fabric.model import Address
from emu.formats.fabrics import ibnetdiscover, subnet_list
from emu.formats.fabrics.load import parse_fabric
from tests.formats.samples import DUMP, IBSIM


def as_text(fabric):
    return "".join(ibnetdiscover.write(fabric))


@pytest.mark.parametrize("indent", ["", "  "])
def test_a_directors_chips_may_state_the_system_guid_as_their_own(indent):
    fabric = emu.load_fabric("fattree:radix=4")
    for switch in fabric.switches:
        switch.system_guid = 0xC0
    text = re.sub(r"switchguid=\w+", "switchguid=0xc0", as_text(fabric)).replace("\n", "\n" + indent)
    assert parse_fabric(text) == parse_fabric(as_text(fabric))


def test_otherwise_the_stated_guid_counts_as_it_does_for_ibsim():
    assert parse_fabric(DUMP.replace("switchguid=0xa0", "switchguid=0xd0")).switches[0].guid == 0xD0


def test_a_guid_ends_at_its_last_hex_digit():
    fabric = parse_fabric(IBSIM.replace("0x7000", "0x70bmyb"))
    assert fabric.node("a").guid == 0x70B
    assert (
        len(fabric.warnings) == 1 and "the GUID ends at its last hex digit (0x70bmyb on line 6)" in fabric.warnings[0]
    )
    for no_guid in ("0xmy", "70bmyb"):
        with pytest.raises(emu.InputError, match="text:6: hcaguid takes a number"):
            parse_fabric(IBSIM.replace("0x7000", no_guid))


@pytest.mark.parametrize("rest", ["", "  # to be named", ' ""'])
def test_a_guid_without_a_name_is_passed_over(tmp_path, rest):
    (tmp_path / "net").write_text(IBSIM)
    (tmp_path / "map").write_text(f'0x5000 "top"\n0x7000{rest}\n0x7003{rest}\n0x7003 "late"\n')
    fabric = emu.load_fabric(tmp_path / "net", node_name_map=tmp_path / "map")
    assert [node.name for node in fabric.nodes.values()] == ["top", "a", "late"]
    assert len(fabric.warnings) == 1 and "without a name is passed over (line 2" in fabric.warnings[0]


def test_ufm_counts_a_servers_adapters_as_ib_ports():
    rows = [("box1 card1", 1), ("core-login", 7), ("box2", 1), ("box2", 4)]
    text = "".join(f"{name},IB Port {n},tor,Port {at}\n" for at, (name, n) in enumerate(rows, 1))
    plan = parse_fabric("StartDevice,StartPort,EndDevice,EndPort\n" + text)
    assert [switch.name for switch in plan.switches] == ["tor"]
    ends = [plan.label(plan.cable(("tor", port)).b) for port in range(1, 5)]
    assert ends == ["box1 card1:1", "core-login:1", "box2 HCA-1:1", "box2 HCA-4:1"]


def test_ib_ports_at_both_ends_are_plain_numbers():
    plan = parse_fabric("a,IB Port 1,tor,IB Port 3\nb,IB Port 1,tor,IB Port 4\n")
    assert (len(plan.switches), len(plan.hosts), sorted(plan.node("tor").links)) == (1, 2, [3, 4])


def planes(*, chips="MF0;box:Q3400_RA/U{}", one_guid=True, width=1):
    """An adapter with a port on each of four chips."""
    fabric = emu.Fabric()
    host = fabric.add(emu.Node(0x100, NodeKind.HOST, "n1 mlx5_0", 4))
    for plane in range(1, 5):
        chip = fabric.add(emu.Node(0x1000 * plane, NodeKind.SWITCH, chips.format(plane), 8))
        fabric.connect((host, plane), (chip, 1), width=width, speed=Speed.XDR)
    assign_lids(fabric)
    if one_guid:
        host.addresses = dict.fromkeys(host.links, Address(0x100, 9))
    return fabric


def as_list(fabric):
    return "".join(subnet_list.write(fabric, lids_of(fabric)))


def as_net_dump(fabric):
    titles = "# : IB# : Sta : LWA : LSA : Neighbor Guid : N# : NLID : Neighbor Description"
    row = 'sw1p1 : 1 : ACT : 1x : 200 : 0x100 : 1 : 9 : "n1 mlx5_0"'
    return "".join(f'"{chip.name}", NVIDIA, {chip.guid:#x}, LID 0\n{titles}\n{row}\n' for chip in fabric.switches)


def as_link_info(fabric):
    link = "==( 1X 212.5 Gbps Active/ LinkUp)==>"
    return "".join(
        f'0x0000000000000100 "n1 mlx5_0" 9 {port}[ ] {link} {chip.guid:#018x} {port} 1[ ] "{chip.name}" ( )\n'
        for port, chip in enumerate(fabric.switches, 1)
    )


@pytest.mark.parametrize("form", [as_text, as_list, as_net_dump, as_link_info])
@pytest.mark.parametrize("options", [{}, {"chips": "chip {}"}, {"one_guid": False}, {"width": 4}], ids=str)
def test_multi_plane_xdr_is_refused_by_name(form, options):
    with pytest.raises(emu.LimitError, match=r'text:\d+: this is a multi-plane XDR fabric.*"n1 mlx5_0"'):
        parse_fabric(form(planes(**options)))


@pytest.mark.parametrize("options", [{"width": 4}, {"chips": "MF0;box{}:Q3200_RA/U1"}], ids=str)
def test_xdr_ports_of_their_own_are_no_planes(options):
    assert parse_fabric(as_text(planes(one_guid=False, **options))).cable_count == 4


def test_a_name_in_a_cabling_list_is_the_same_however_a_spreadsheet_spells_it():
    plain = "caf\xe9 1,1,tor,3\ncaf\xe9 1,2,tor,4\n"
    for spelling in ("cafe\u0301 1", '"caf\xe9\n1"', "caf\xe9 1\0"):
        assert parse_fabric(plain.replace("caf\xe9 1", spelling, 1)) == parse_fabric(plain)
    with pytest.raises(emu.InputError, match="text:3: a cable has"):
        parse_fabric('"a\nb",1,tor,3\nc,top,tor,4\n')
