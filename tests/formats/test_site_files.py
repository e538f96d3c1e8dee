"""The files of ibdiagnet and iblinkinfo, cabling lists, and folders of dumps."""

import gzip
import re
import subprocess

import pytest

import emu
from emu.base.files import write_file
from emu.fabric.lids import lids_of
from emu.formats.fabrics import ibnetdiscover
from emu.formats.fabrics.load import parse_fabric
from tests import peers
from tests.formats.samples import CABLING_LIST, DB_CSV, LINK_INFO, NET_DUMP, SITE

FORMS = pytest.mark.parametrize("text", [DB_CSV, NET_DUMP, LINK_INFO], ids=["db_csv", "net_dump", "iblinkinfo"])


def essence(fabric):
    """What every form tells."""
    nodes = {guid: (node.kind, node.name, node.links) for guid, node in fabric.nodes.items()}
    return nodes, lids_of(fabric), fabric.warnings


@FORMS
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-16"), mtime=0),
        lambda text: ("[me@head ~]$ cat it\n" + text.replace("\n", " \n\n  ") + "[me@head ~]$ ").encode(),
    ],
    ids=["plain", "windows", "pasted"],
)
def test_each_form_gives_the_fabric_that_ibnetdiscover_does(tmp_path, text, save):
    (tmp_path / "f").write_bytes(save(text))
    assert essence(emu.load_fabric(tmp_path / "f")) == essence(parse_fabric(SITE))


def test_db_csv_keeps_everything_and_knows_the_master():
    fabric = parse_fabric(DB_CSV)
    assert fabric == parse_fabric(SITE) and fabric.origin == fabric.end("old")


@pytest.mark.parametrize(
    "text",
    [
        DB_CSV.replace(",3,0,2,2048,0,4,", ",3,0,2,2048,0,2,"),
        NET_DUMP.replace("3   : ACT", "3   : INI"),
        LINK_INFO.replace("Active/  LinkUp) (", "Initialize/  LinkUp) ("),
    ],
    ids=["db_csv", "net_dump", "iblinkinfo"],
)
def test_a_cable_that_is_not_active_is_noted(text):
    fabric = parse_fabric(text)
    assert (fabric.inactive, fabric.warnings) == ({fabric.end("leaf-1:3")}, ["1 cable up but not Active (leaf-1:3)"])


def test_iblinkinfo_before_a_manager_has_run_is_joined_by_names():
    text = re.sub(r" \d(  \d\[)", r" 65535\1", LINK_INFO)
    assert not emu.diff(parse_fabric(text), parse_fabric(SITE)) and not lids_of(parse_fabric(text))
    twins = "".join(
        f'Switch: 0x{n}00 sw:\n 0 1[ ] ==( 4X 5.0 Gbps Initialize/ LinkUp)==> 0 1[ ] "h" ( )\n'
        f'CA: h:\n 0x{n}11 0 1[ ] ==( 4X 5.0 Gbps Initialize/ LinkUp)==> 0 1[ ] "sw" ( )\n'
        for n in (1, 2)
    )
    with pytest.raises(emu.InputError, match=r'text:2: 2 nodes are named "h".*iblinkinfo -l'):
        parse_fabric(twins)


def test_ibdiagnets_iblinkinfo_has_labels_for_ports():
    text = LINK_INFO.replace(" 3  1[", " 3  B94D0F1/1/1[")
    for port, label in enumerate(["1/1/1", "1/1/2", "1/2/1", "1/2/2"], 1):
        text = text.replace(f" 1  {port}[", f" 1  {label}[")
    fabric = parse_fabric(text)
    assert essence(fabric) == essence(parse_fabric(SITE)) and fabric.end("leaf-1:1/2/1").port == 3


def test_iblinkinfo_of_the_switches_alone_and_of_a_silent_port():
    text = LINK_INFO[: LINK_INFO.index("CA:")].replace('5  2[  ] "old HCA-1" ( )', '"Port not available"')
    fabric = parse_fabric(text)
    assert fabric.label(fabric.cable("gpu-01 mlx5_1").b) == "leaf-1:2" and fabric.node("4").name == "gpu-01 mlx5_1"
    assert "2 nodes without a record" in fabric.warnings[0] and "nothing answered beyond 1 port" in fabric.warnings[1]


@pytest.mark.parametrize("spec", ["fattree:radix=4,shuffle=all,speed=FDR", "dragonfly:3,switches=2,width=1,speed=DDR"])
def test_the_real_iblinkinfo_agrees_with_the_real_ibnetdiscover(tmp_path, spec):
    peers.require("iblinkinfo", "ibnetdiscover")
    write_file(tmp_path / "net", ibnetdiscover.write(emu.load_fabric(spec)))
    with peers.ibsim(tmp_path / "net", tmp_path) as environment:
        peers.opensm_once(environment, tmp_path)
        found = [
            subprocess.run(["ibsim-run", *tool], env=environment, cwd=tmp_path, capture_output=True, check=True).stdout
            for tool in (["ibnetdiscover"], ["iblinkinfo"], ["iblinkinfo", "-l"], ["iblinkinfo", "-p"])
        ]
    reference, *others = (essence(parse_fabric(text.decode())) for text in found)
    assert others == [reference] * 3 and essence(emu.load_fabric(tmp_path)) == reference


@pytest.mark.parametrize(
    "text",
    [
        CABLING_LIST,
        CABLING_LIST.replace(",", ";").replace('""; c', '"", c'),
        'gpu-01,mlx5_0,leaf-1,1\ngpu-01,mlx5_1,leaf-1,2\nleaf-1,3,"a: ""b"", c",4\nold,2,"a: ""b"", c",1\n',
        'gpu-01:mlx5_0\tleaf-1:1\ngpu-01 mlx5_1:1\tleaf-1:2\nleaf-1:3\ta: "b", c:4\nold:2\ta: "b", c:1\n',
    ],
    ids=["titles", "semicolons", "bare", "two columns"],
)
def test_a_cabling_list_matches_the_floor_by_name(text):
    plan = parse_fabric(text)
    assert (len(plan.switches), len(plan.hosts), plan.cable_count, plan.warnings) == (2, 3, 4, [])
    assert not emu.diff(plan, parse_fabric(SITE), by="name") and not emu.diff(plan, parse_fabric(NET_DUMP), by="name")


def test_ufms_cabling_list():
    titles = "#StartDevice,StartPort,EndDevice,EndPort,LinkType\n"
    plan = parse_fabric(titles + "N1,N1 ibp1s0,TOR,Port 3, Data\nTOR,Port 21,BIG,Blade 6_Port 2/20,Data\n")
    assert [plan.label(plan.cable(port).b) for port in ("TOR:3", "TOR:21")] == ["N1 ibp1s0:1", "BIG/L06/U2:20"]


@pytest.mark.parametrize("labels", [("1/0/1", "1/0/2"), ("0/1", "0/3"), ("sw0p2", "1/200/1")])
def test_a_label_that_fits_no_twin_cage_gets_a_free_port(labels):
    fabric = parse_fabric("".join(f"leaf,{label},node-{at},1\n" for at, label in enumerate(labels)))
    assert [fabric.end(f"leaf:{label}").port for label in labels] == [1, 2]


def test_a_cabling_list_may_state_rates():
    plan = parse_fabric("from,from_port,to,to_port,speed\nh,1,s,3,2x HDR\ng,1,s,4,NDR\n")
    assert [(cable.width, cable.speed.name) for cable in map(plan.cable, "hg")] == [(2, "HDR"), (4, "NDR")]
    assert plan.states_rates and not parse_fabric(CABLING_LIST).states_rates


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CABLING_LIST.replace("P1", "top"), "text:7: a cable has a name and a port at each end"),
        (CABLING_LIST.replace("P1", "4"), "text:7: port 4 of .* has two cables"),
        (DB_CSV.replace("0x0002c90300000020,2\n", "0x99,2\n"), "text:37: the table NODES has no node"),
        (DB_CSV.replace("PortNum2", "Other"), "text:34: there is no column PortNum2"),
        (NET_DUMP.replace(": 2/2 ", ": 9/9 "), "text:7: the file has no row for port 9/9"),
        ("SwitchName=s0 Nodes=n[1-4],m\n", "Slurm's topology.conf.*give the output of ibnetdiscover"),
        ("# plan\nMTS3600 sw1\n  P1 -4x-10G-> MT25408 h1 P1\n", "an ibdm topology file"),
        ("Ty : # : #IB : GUID : LID : Sta\n", "net_dump_ext; give the ibdiagnet2.db_csv"),
        ("Unicast lids [0x0-0x4] of switch Lid 1\n", "give it as --tables"),
        ("Dear all, the fabric is down.\nRegards, me\n", "no node was found"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(emu.InputError, match=message):
        parse_fabric(text)


def test_a_folder_gives_its_best_file_with_the_labels_of_the_net_dump(tmp_path):
    with pytest.raises(emu.InputError, match="holds no file that describes a fabric"):
        emu.load_fabric(tmp_path)
    (tmp_path / "ibdiagnet2.net_dump").write_text(NET_DUMP)
    (tmp_path / "ibdiagnet2.db_csv.gz").write_bytes(gzip.compress(DB_CSV.encode(), mtime=0))
    fabric = emu.load_fabric(tmp_path)
    assert fabric == parse_fabric(SITE) and fabric.end("leaf-1:1/2/1").port == 3


@pytest.mark.parametrize("form", ["db_csv", "net_dump", "iblinkinfo", "iblinkinfo-l"])
def test_the_reported_examples(corpus, form):
    ours, theirs = (emu.load_fabric(corpus / f"reported/small.{suffix}") for suffix in (form, "net"))
    assert lids_of(ours) == lids_of(theirs) and not ours.warnings
    assert {(cable.a, cable.b) for cable in ours.cables()} == {(cable.a, cable.b) for cable in theirs.cables()}
