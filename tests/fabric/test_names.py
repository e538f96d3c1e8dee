"""A site's own words: short names, LIDs, labels, name maps, machines and rails."""

import pytest

import emu
from emu.fabric.machines import as_hostlists
from emu.fabric.names import short_name
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics.load import parse_fabric
from tests.formats.samples import DUMP, NET_DUMP, SITE


def renamed(spec, **names):
    fabric = emu.load_fabric(spec)
    fabric.rename({fabric.node(old.replace("_", "-")).guid: new for old, new in names.items()})
    return fabric


def swap(fabric, a, b):
    first, second = fabric.disconnect(a), fabric.disconnect(b)
    fabric.connect(first.a, second.b)
    fabric.connect(second.a, first.b)


def test_short_names():
    names = ["MF0;sp-4:MQM9701/U1", "MF0;big:CS7500/L01/U1", "MF0;x:Q3400_RA/U2", "MF0;old:IS5030", "plain: a/U1"]
    assert list(map(short_name, names)) == ["sp-4", "big/L01/U1", "x/U2", "old", "plain: a/U1"]


def test_every_label_is_distinct_and_finds_its_node():
    fabric = renamed(
        "mesh:6", sw_0="MF0;a:M1/U1", sw_1="MF0;b:M1/U1", sw_2="MF0;b:M2/U1", sw_3="same", sw_4="same ", sw_5=""
    )
    labels = [switch.label for switch in fabric.switches]
    assert labels[:4] == ["a", "MF0;b:M1/U1", "MF0;b:M2/U1", "same (0x0200000200000400)"]
    assert [fabric.end(f"{label}:1").guid for label in labels] == [switch.guid for switch in fabric.switches]
    with pytest.raises(emu.UsageError, match='"b" stands for 2 nodes; give one of "MF0;b:M1/U1"'):
        fabric.node("b")


@pytest.mark.parametrize("text", ["12", "15", "0xc", "lid:12", "LID 12", "lid=12", "alpha"])
def test_a_lid_or_a_machine_names_a_port(text):
    assert parse_fabric(DUMP).end(text) == (0xB0, 2)


def test_ports_by_lid_and_label():
    fabric = parse_fabric(NET_DUMP)
    assert fabric.end("1:3") == fabric.end("leaf-1:1/2/1") == fabric.end("MF0;leaf-1:MQM9700/U1:1/2/1")
    assert parse_fabric(DUMP.replace("\n[3]\t", "\n[3](1/2/1) ")).end("7:1/2/1") == (0xA0, 3)
    for text, message in [
        ("leaf-1:1/9/1", "no port labelled 1/9/1: its labels are 1/1/1"),
        ("leaf-2:1/1/1", 'no node is named "leaf-2"; did you mean "leaf-1"'),
        ("77", "no port of the fabric holds LID 77"),
        ("gpu-01", 'stands for 2 nodes; give one of "gpu-01 mlx5_0"'),
    ]:
        with pytest.raises(emu.UsageError, match=message):
            fabric.end(text)


def test_a_trace_takes_the_lids_of_its_tables(cli):
    assert cli("trace", "mesh:2", "1", "lid:4").out.startswith("host-0:1 to host-1:1, LID 4")


def test_a_node_name_map(tmp_path, cli):
    net, names = tmp_path / "net", tmp_path / "names"
    net.write_text(SITE)
    names.write_text('# ours\n0xa088c20300000200 "spine 1" # top\n\n 0xa088c20300000200 later\n0x2c90300000020\tnfs\n')
    fabric = emu.load_fabric(net, node_name_map=names)
    assert fabric.label(fabric.cable("nfs").b) == "spine 1:1" and fabric.node("old HCA-1").name == "nfs"
    assert '# "spine 1" base port' in cli("generate", net, "--node-name-map", names).out
    assert "names no node" in emu.load_fabric(net, node_name_map={1: "x"}).warnings[0]
    names.write_text("\nspine 0x1\n")
    assert "names:2: a line is a GUID and a name" in cli("diff", net, net, "--node-name-map", names).err


def test_every_command_takes_a_node_name_map(tmp_path, cli):
    fabric = emu.load_fabric("fattree:radix=4")
    (tmp_path / "map").write_text(f'{fabric.node("spine-1").guid:#x} "top"\n{fabric.node("host-7").guid:#x} nfs\n')

    def out(command, *words):
        outcome = cli(*command.split(), "fattree:radix=4", *words, "--node-name-map", tmp_path / "map")
        assert outcome.status == 0, outcome.err
        return outcome.out

    assert "5 switches" in out("run", "--fail", "top", "--manager-at", "nfs")
    assert "nfs:1" in out("trace", "host-0", "nfs") and "updn" in out("compare", "--manager-at", "nfs")
    assert out("study order", "--seeds", "2", "--jobs", "1", "--manager-at", "nfs")
    named = emu.run(fabric, node_name_map={fabric.node("spine-1").guid: "top"}).verdict.fabric
    assert named.node("top").guid == fabric.node("spine-1").guid and fabric.node("spine-1").name == "spine-1"


def test_an_aggregation_node_stays_one_under_another_name():
    fabric = renamed("mesh:2", host_0="Mellanox Technologies Aggregation Node")
    inner, other = fabric.hosts
    fabric.rename({inner.guid: "sharp-0"})
    other.device_id = 0xCF09
    assert inner.is_aggregation_node and other.is_aggregation_node and not emu.machines(fabric)


def test_machines_and_hostlists():
    fabric = emu.load_fabric("rails:12,rails=10,group=4")
    fabric.rename({fabric.node("node-3 HCA-2").guid: "MT4129 ConnectX7   Mellanox Technologies"})
    fabric.rename({fabric.node("node-3 HCA-3").guid: "Login01.site.example mlx5_0"})
    assert as_hostlists(emu.machines(fabric)) == ["Login01.site.example", "node-[0-11]"]
    names = [host.name for host in emu.hosts_in(fabric, "node-[9-10], login01")]
    assert names == [*(f"node-{m} HCA-{r}" for m in (9, 10) for r in range(1, 11)), "Login01.site.example mlx5_0"]


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("n[01-120]", " ".join(f"n{number:02}" for number in range(1, 121))),
        ("n1[8-11]", "n18 n19 n110 n111"),
        ("n[8-011]", "n8 n9 n10 n11"),
        ("n[098-100,7]", "n098 n099 n100 n7"),
        ("n[3,1,2] b,,a\nn1", "n3 n1 n2 b a"),
        ("n[1-2][3-4]", "n13 n14 n23 n24"),
        ("r[1-2]n[1-2]c[1-2]", "r1n1c1 r1n1c2 r2n1c1 r2n1c2 r1n2c1 r1n2c2 r2n2c1 r2n2c2"),
        ("n[2,1]-ib", "n2-ib n1-ib"),
    ],
)
def test_hostlists_expand_as_in_slurm(hostlist, names):
    """The names are those of `scontrol show hostnames` of Slurm 22.05, which lacks only the last form."""
    fabric = emu.load_fabric(f"mesh:2,hosts={len(names.split())}")
    fabric.rename({host.guid: name for host, name in zip(fabric.hosts, sorted(names.split()), strict=False)})
    assert [host.name for host in emu.hosts_in(fabric, hostlist)] == names.split()


@pytest.mark.parametrize(
    ("hostlist", "message"),
    [
        ("host-[2-9]", r"lacks 6 machines of the hostlist \(host-\[4-9\]\); its machines are host-\[0-3\]"),
        ("host-[1-", "a hostlist is written like"),
        ("host-[3-1]", '"3-1" is neither a number nor a rising range'),
        ("host-[1,]", "a hostlist is written like"),
        ("host-[[1]]", "brackets do not pair up"),
        ("", "names no machine"),
        ("r[1-9999]n[1-9999]", "at most"),
        ("n[1-99999999999999]", "at most"),
    ],
)
def test_a_bad_hostlist(hostlist, message):
    with pytest.raises(emu.EmuError, match=message):
        emu.hosts_in(emu.load_fabric("mesh:4"), hostlist)


def test_swapped_rails_are_named():
    fabric = emu.load_fabric("rails:8,rails=4,group=4")
    swap(fabric, "node-1 HCA-2", "node-2 HCA-2")  # within a rail, which does no harm
    assert rail_warnings(fabric) == []
    swap(fabric, "node-5 HCA-1", "node-5 HCA-3")
    assert rail_warnings(fabric) == [
        "node-5 is on other rails than its neighbours: HCA-1 is on leaf-1-3:2, where they have HCA-3, and belongs on "
        "leaf-1-1; HCA-3 is on leaf-1-1:2, where they have HCA-1, and belongs on leaf-1-3"
    ]
    assert emu.run(fabric).warnings == rail_warnings(fabric)


@pytest.mark.parametrize("shuffle", [lambda n: n, lambda n: n * 7 % 32])
def test_a_fabric_without_rails_draws_no_warning(shuffle):
    fabric = emu.load_fabric("fattree:down=8x4")
    fabric.rename({host.guid: f"m{shuffle(n) // 4} HCA-{shuffle(n) % 4}" for n, host in enumerate(fabric.hosts)})
    assert rail_warnings(fabric) == []


def test_the_rails_of_production_fabrics(corpus):
    [warning] = rail_warnings(emu.load_fabric(corpus / "real/ndr-pod.net.gz"))
    assert warning.startswith("b08-p1-dgx-08-c01 is on other rails") and "HCA-6 is on B09-P1-IBLEAF-03-08:1" in warning
    assert rail_warnings(emu.load_fabric(corpus / "real/selene-storage.net.gz")) == []


def test_a_plan_against_the_floor():
    plan, floor = emu.load_fabric("fattree:radix=4"), emu.load_fabric("fattree:radix=4,guids=stable,speed=NDR")
    floor.rename({switch.guid: f"MF0;{switch.name.upper()}:MQM9700/U1" for switch in floor.switches})
    floor.rename({host.guid: f"{host.name} HCA-1" for host in floor.hosts})
    floor.node("LEAF-0").port_count = 5
    floor.connect("LEAF-0:5", floor.add(emu.Node(7, emu.NodeKind.HOST, "Aggregation Node", 1)))
    assert repr(emu.diff(plan, floor, by="name")) == "<Difference: faster_cables=16>"
    swap(floor, "host-0", "host-7")
    floor.remove("host-3")
    found = emu.diff(plan, floor, by="name")
    assert found.missing_nodes == [plan.node("host-3")] and found.missing_cables == [plan.cable("host-3")]
    assert [[floor.label(end) for end in plug] for plug in found.plugs] == [
        ["LEAF-3:2", "LEAF-0:1", "host-0 HCA-1:1"],
        ["LEAF-0:1", "LEAF-3:2", "host-7 HCA-1:1"],
    ]


def test_nodes_that_share_a_name_are_matched_by_their_neighbours():
    plan, floor = emu.load_fabric("fattree:radix=4"), emu.load_fabric("fattree:radix=4,guids=stable")
    for fabric in (plan, floor):
        fabric.rename({switch.guid: "Generic Switch" for switch in fabric.switches})
    assert not emu.diff(plan, floor, by="name")


def test_diff_says_which_plug_belongs_where(cli, tmp_path):
    (tmp_path / "floor").write_text(NET_DUMP)
    (tmp_path / "plan").write_text('gpu-01,mlx5_0,leaf-1,1/2/2\ngpu-01,mlx5_1,leaf-1,2\nleaf-1,3,"a: ""b"", c",2/2\n')
    outcome = cli("diff", tmp_path / "plan", tmp_path / "floor", "--by", "name")
    assert "the plug in leaf-1:1 [1/1/1] (from gpu-01 mlx5_0:1) belongs in leaf-1:4 [1/2/2]" in outcome.out
    assert outcome.status == 1 and "1 new node, 1 new cable, 1 moved cable" in outcome.out
    assert cli("diff", tmp_path / "plan", tmp_path / "floor") == outcome
