"""Every prefix of a sample of each fabric format is refused, draws a warning, or shows no sign of the cut."""

import pytest

import emu
from emu.formats.fabrics import subnet_list
from emu.formats.fabrics.load import parse_fabric
from tests.formats.samples import CABLING_LIST, DB_CSV, DUMP, IBSIM, LINK_INFO, NET_DUMP, PORT_LIST, SITE

BOTH_ENDS = "".join(subnet_list.write(parse_fabric(SITE), {}))
# In these the start is a whole subnet, so that no missing far end gives a later cut away.
HOST_FIRST = """\
caguid=0xb0
Ca 1 "H-00000000000000b0" # "a"
[1](b1) "S-00000000000000a0"[1] # lid 2 lmc 0 "s" lid 1 4xHDR s=0 w=2 v=4

switchguid=0xa0(a0)
Switch 4 "S-00000000000000a0" # "s" base port 0 lid 1 lmc 0
[1] "H-00000000000000b0"[1](b1) # "a" lid 2 4xHDR s=0 w=2 v=4

vendid=0x2c9
caguid=0xc0
Ca 1 "H-00000000000000c0" # "b"
[1](c1) "S-00000000000000a0"[2] # lid 3 lmc 0 "s" lid 1 4xHDR s=0 w=2 v=4
"""
LINE_BY_LINE = """\
0x00000000000000b1 "  a"  2  1[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 0x00000000000000a0  1  3[  ] "s" ( )
0x00000000000000a0 "  s"  1  3[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 0x00000000000000b1  2  1[  ] "a" ( )
0x00000000000000a0 "  s"  1  4[  ] ==(             Down/ Polling)==>    [  ] "" ( )
0x00000000000000a0 "  s"  1  5[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 0x00000000000000c1  3  1[  ] "b" ( )
0x00000000000000c1 "  b"  3  1[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 0x00000000000000a0  1  5[  ] "s" ( )
"""
TWO_SUBNETS = "".join(
    f'CA: h{n}:\n  0x{n}0000011 {n}2 1[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==> {n}1 1[  ] "s{n}" ( )\n'
    f'Switch: 0x{n}0000000 s{n}:\n  {n}1 1[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==> {n}2 1[  ] "h{n}" ( )\n'
    for n in (1, 2)
)
ONE_END = "".join(line for line in BOTH_ENDS.splitlines(keepends=True) if "{gpu-01 mlx5_0}" in line[170:])
ONE_END += ONE_END.replace("0010", "0030").replace("PN:01", "PN:02", 1)

SAMPLES = {
    "ibnetdiscover": DUMP,
    "ibnetdiscover without settings": SITE,
    "ibnetdiscover -f": HOST_FIRST,
    "ibnetdiscover -p": PORT_LIST + "SW     7  9 0x00000000000000a0 4x ???   'edge'\n",
    "ibsim": IBSIM + '\nhcaguids=0x9000\nHca 1 "c"\n[1] "s"[3]\n',
    "OpenSM's lst": BOTH_ENDS,
    "ibdiagnet's lst": ONE_END,
    "db_csv": DB_CSV,
    "net_dump": NET_DUMP,
    "net_dump with numbers": NET_DUMP.replace('"a: "b", c"', '"SwitchX -  Mellanox Technologies"').replace("2/2", "2"),
    "iblinkinfo": LINK_INFO,
    "iblinkinfo of two subnets": TWO_SUBNETS,
    "iblinkinfo -l": LINE_BY_LINE,
    "cabling list": CABLING_LIST,
    "cabling list with rates": "from,from port,to,to port,speed\nh,1,leaf,3,2x HDR\ng,1,leaf,4,4x NDR\n",
}


def could_be_whole(name, prefix, text):
    """Whether someone could have written just this much."""
    *earlier, last = prefix.split("\n")
    if last.strip() in ("", text.split("\n")[len(earlier)].strip()):
        return True
    if name.startswith("cabling list"):  # nothing ends the last cell, and only other cables show what belongs in it
        is_first_cable = len(earlier) == 1
        return last.count(",") == text.split("\n")[len(earlier)].count(",") and (is_first_cable or "rates" not in name)
    if name.endswith("lst"):  # only other lines show that speeds are given
        return not earlier and last.rstrip().endswith("LOG=ACT")
    return False


@pytest.mark.parametrize("name", SAMPLES)
def test_no_prefix_is_misread_in_silence(name):
    text = SAMPLES[name]
    whole = parse_fabric(text)
    for length in range(len(text)):
        try:
            part = parse_fabric(text[:length])
        except emu.InputError:
            continue
        is_same = (part, part.origin, part.states_rates) == (whole, whole.origin, whole.states_rates)
        if is_same or set(part.warnings) - set(whole.warnings):
            continue
        assert could_be_whole(name, text[:length], text), text[:length]
        kinds = {node.name: node.kind for node in whole.nodes.values()}
        assert all(node.kind is kinds[node.name] for node in part.nodes.values()), text[:length]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("ending", ["", "\n[me@head ~]$ ", "\nsw-admin@head:~$ "])
def test_a_whole_file_needs_no_last_newline(name, ending):
    whole = parse_fabric(SAMPLES[name])
    if not (ending and name.startswith("cabling list")):
        fabric = parse_fabric(SAMPLES[name].rstrip() + ending)
        assert (fabric, fabric.warnings) == (whole, whole.warnings)


@pytest.mark.parametrize("label", ["1/2/1", "2/2", "sw3p1", "7"])
def test_a_switch_whose_block_is_lost_does_not_become_a_host(label):
    first_block = NET_DUMP[: NET_DUMP.index('\n"a: ')].replace(": 2/2 ", f": {label} ")
    with pytest.raises(emu.InputError, match=f"text:7: .*no row for port {label} .* cut short"):
        parse_fabric(first_block)


def test_two_ports_with_one_lid_are_a_switchs():
    first_block = NET_DUMP[: NET_DUMP.index("  1/2/2")].replace(": 2/2 ", ": 1 ")
    with pytest.raises(emu.InputError, match="cut short"):
        parse_fabric(first_block + '  1/2/2 : 4 : ACT : 4x : 100 : 0xa088c20300000200 : 2 : 2 : "a: "b", c"\n')


def test_a_list_that_has_some_cables_from_both_ends_should_have_all():
    fabric = parse_fabric("".join(BOTH_ENDS.splitlines(keepends=True)[:-1]))
    assert len(fabric.warnings) == 1 and "1 cable listed at one end only" in fabric.warnings[0]
    assert not parse_fabric(ONE_END).warnings
