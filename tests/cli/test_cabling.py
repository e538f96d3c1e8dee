"""`emu check` without tables."""

import pytest

import emu
from emu.formats.fabrics.ibnetdiscover import write
from emu.jobs.cabling import audit_cabling
from tests.routing.directors import deep_directors, flat_directors
from tests.routing.subnets import wired
from tests.routing.test_cabling import swapped

RAILS = "rails:machines=16,rails=4,group=8,spines=4"
TREE = "fattree:radix=8"
PODS = "fattree:radix=8,levels=3,shuffle=all"


def without(fabric, *names):
    """As a dump shows it: a leaf takes its hosts with it."""
    fabric = emu.load_fabric(fabric) if isinstance(fabric, str) else fabric
    for name in names:
        for link in list(fabric.node(name).links.values()):
            if not fabric.nodes[link.peer_guid].is_switch:
                fabric.remove(link.peer_guid)
        fabric.remove(name)
    return fabric


def texts(audit):
    return " ".join(finding.text for finding in audit.findings)


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        *(
            (spec, "tree")
            for spec in (TREE, PODS, RAILS, "rails:20,rails=4,group=8", "fattree:down=8x5,up=3", "mesh:1")
        ),
        *((spec, "mesh") for spec in ("torus:4x4,parallel=1x2", "mesh:3x3", "torus:3x3,hosts=0")),
        *(
            (spec, "irregular")
            for spec in ("dragonfly:8", "irregular:8,degree=3,seed=2", "irregular:7,degree=4,seed=6")
        ),
        ("dragonfly+:4,parallel=1", "dragonfly+"),
    ],
)
def test_an_intact_fabric_has_no_fault_and_is_never_called_sound(cli, spec, shape):
    text, summary = cli("check", spec), cli("check", spec, "--json")
    assert (text.status, summary.status, summary.json["shape"], summary.json["faults"]) == (0, 0, shape, {})
    assert "sound" not in (text.out + summary.out).lower()


@pytest.mark.parametrize("scattered", [False, True])
def test_any_line_chip_of_a_director_will_do(scattered):
    assert audit_cabling(flat_directors(12, 2, 14, uplinks=6, scattered=scattered)).faults == {}
    assert audit_cabling(deep_directors(12, 4, 23, scattered=scattered)).faults == {}


def test_a_leaf_under_a_director_is_short_of_an_uplink():
    fabric = flat_directors(12, 2, 14, uplinks=6, scattered=True)
    fabric.disconnect("leaf3:8")
    assert texts(audit_cabling(fabric)) == "leaf3 has 5 uplinks, where like switches have 6"


@pytest.mark.parametrize("spec", [TREE, PODS, RAILS, "torus:5x5", "torus:4x4,parallel=2"])
def test_the_cables_that_were_cut_are_missing(cli, spec):
    cut = emu.diff(emu.load_fabric(spec), emu.load_fabric(f"{spec},cut=2")).missing_cables
    done = cli("check", f"{spec},cut=2", "--json")
    found = [{int(each[end]["guid"], 16) for end in ("from", "to")} for each in done.json["missing_cables"]]
    assert (done.status, done.json["faults"]) == (1, {"missing_cable": 2})
    assert all({cable.a.guid, cable.b.guid} in found for cable in cut)


def test_a_leaf_that_has_lost_most_of_its_uplinks():
    fabric = emu.load_fabric(TREE)
    for port in (5, 6, 7):
        fabric.disconnect(("leaf-2", port))
    audit = audit_cabling(fabric)
    assert audit.faults == {"missing_cable": 3} and "split the fabric: leaf-2 to spine-3" in " ".join(audit.notes)
    assert (audit.tiers[0].worst_switch, audit.tiers[0].worst_oversubscription) == ("leaf-2", 4)


def leaves_and_spines(leaves, spines, parallel, *cut):
    trunks = [f"l{leaf} s{spine}" for leaf in range(leaves) for spine in range(spines)] * parallel
    for cable in cut:
        trunks.remove(cable)
    return wired(*(f"h{at} l{at % leaves}" for at in range(4 * leaves)), *trunks)


@pytest.mark.parametrize("parallel", [1, 4])
@pytest.mark.parametrize("short", [4, 5, 6])
def test_a_cable_that_most_leaves_lack_is_still_missing(parallel, short):
    fabric = leaves_and_spines(8, 4, parallel, *(f"l{leaf} s0" for leaf in range(short)))
    assert audit_cabling(fabric).faults == {"missing_cable": short}


def test_leaves_that_lack_different_cables_have_no_extra_one():
    assert audit_cabling(leaves_and_spines(4, 2, 2, "l0 s1", "l1 s1", "l2 s0")).faults == {"missing_cable": 3}


def test_double_cables_to_half_the_spines_are_a_design():
    usual = [f"l{leaf} s{spine}" for leaf in range(6) for spine in range(6)]
    halves = [f"l{6 + spine % 2} s{spine}" for spine in range(6)] * 2
    assert audit_cabling(wired(*(f"h{at} l{at % 8}" for at in range(32)), *usual, *halves)).faults == {}


@pytest.mark.parametrize(
    ("spec", "names", "words"),
    [
        (TREE, ["leaf-3"], "1 leaf missing from spine-0, spine-1, spine-2, spine-3: the names skip leaf-3"),
        (TREE, ["leaf-0"], "skip its ports"),
        (TREE, ["spine-3"], "full bandwidth"),
        (PODS, ["leaf-0"], "the group has 3, where like groups have 4"),
        (PODS, ["spine-5"], "1 switch of tier 2"),
        (RAILS, ["leaf-0-2", "leaf-1-2"], "2 leaves"),
        ("torus:5x5", ["sw-2-2"], "a hole, beside"),
    ],
)
def test_an_absent_switch(spec, names, words):
    audit = audit_cabling(without(spec, *names))
    assert audit.faults == {"absent_switch": 1} and words in texts(audit)


@pytest.mark.parametrize(("spec", "last"), [(TREE, "leaf-7"), (PODS, "leaf-31")])
def test_room_after_the_last_leaf_is_only_noted(spec, last):
    audit = audit_cabling(without(spec, last))
    assert audit.faults == {} and "would take 1 leaf" in audit.notes[0]


def test_rails_that_are_absent_or_swapped():
    fabric = swapped(without(RAILS, "leaf-1-4"), "node-5 HCA-1", "node-5 HCA-3")
    audit = audit_cabling(fabric)
    assert "node-5 is on other rails" in texts(audit)
    fabric = without(RAILS, "leaf-1-4")
    assert "has HCA-4, so a leaf seems absent: node-[8-15]" in texts(audit_cabling(fabric))
    assert audit.faults == {"swapped_rail": 1, "absent_rail": 1}


@pytest.mark.parametrize("machines", [2, 3, 4])
def test_rails_that_many_machines_of_a_group_have_swapped(machines):
    fabric = emu.load_fabric(RAILS)
    for machine in range(8 - machines, 8):
        swapped(fabric, f"node-{machine} HCA-1", f"node-{machine} HCA-2")
    audit = audit_cabling(fabric)
    assert audit.faults == {"swapped_rail": machines} and "node-0 " not in texts(audit)


def test_adapters_that_are_on_their_rail_in_another_group():
    audit = audit_cabling(swapped(emu.load_fabric(RAILS), "node-2 HCA-1", "node-12 HCA-1"))
    assert audit.faults == {"swapped_rail": 2} and "HCA-1 is on leaf-1-1:5, and belongs on leaf-0-1" in texts(audit)


def test_machines_that_alternate_their_leaves_everywhere_are_a_design():
    fabric = emu.load_fabric("rails:machines=16,rails=2,group=8,spines=4")
    for machine in range(0, 16, 2):
        swapped(fabric, f"node-{machine} HCA-1", f"node-{machine} HCA-2")
    assert audit_cabling(fabric).faults == {}


def test_one_machine_lacks_an_adapter():
    fabric = emu.load_fabric(RAILS)
    fabric.remove("node-3 HCA-2")
    assert texts(audit_cabling(fabric)) == "node-3 lacks HCA-2, which machines like it have"


def test_oversubscription_follows_the_rates(cli, tmp_path):
    fabric = emu.load_fabric("fattree:down=4x4x2,up=2x1")
    assert [tier.oversubscription for tier in audit_cabling(fabric).tiers] == [2, 4, None]
    cable = fabric.disconnect("leaf-1:5")
    fabric.connect(cable.a, cable.b, width=1)
    (tmp_path / "fabric.net").write_text("".join(write(fabric)))
    done = cli("check", tmp_path)
    assert done.status == 1 and "3.20:1 on leaf-1" in done.out and "1 slow cable." in done.out
    assert "holds no forwarding tables" in done.err
    (tmp_path / "opensm-lfts.dump").write_text("")
    assert cli("check", tmp_path).status == 2


def test_the_bisection_of_a_torus(cli):
    assert "8 cables with 800 Gbit/s: an oversubscription of 2.00:1" in cli("check", "torus:4x4,hosts=2").out


def test_a_piece_without_a_cable_to_the_rest():
    fabric = emu.load_fabric(TREE)
    for port in range(5, 9):
        fabric.disconnect(("leaf-7", port))
    assert audit_cabling(fabric).faults == {"detached_piece": 1}


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("lab-self-cabled.net", {}),
        ("two-level-fdr10.net.gz", {"missing_cable": 1}),
        ("plafrim2.ports", {"missing_cable": 1}),
        ("selene-storage.net.gz", {"missing_cable": 9}),
        ("selene-compute.net.gz", {"missing_cable": 29}),
        ("ndr-pod.net.gz", {"missing_cable": 26, "absent_switch": 1, "swapped_rail": 1, "absent_rail": 1}),
    ],
)
def test_production_fabrics(cli, corpus, name, faults):
    assert cli("check", corpus / "real" / name, "--json").json["faults"] == faults
