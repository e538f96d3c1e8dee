"""Missing and misplaced cables, as the notes, the JSON, the terminal and the report give them."""

import pytest

import emu
from emu.fabric.generators import fat_tree
from emu.formats.fabrics.ibnetdiscover import write
from emu.routing.departures import departures
from emu.routing.registry import route
from tests.routing.subnets import ready, wired


def swapped(fabric, one, other):
    first, second = fabric.disconnect(one), fabric.disconnect(other)
    fabric.connect(first.a, second.b)
    fabric.connect(second.a, first.b)
    return fabric


def listed(fabric):
    found = departures(route(ready(fabric)))
    return tuple([(*each.labels, each.cables) for each in found[kind]] for kind in ("missing", "extra"))


def test_two_uplinks_to_one_spine_and_none_to_another():
    routing = route(ready(swapped(fat_tree(radix=8), "leaf-0:5", "leaf-1:6")))
    assert routing.notes[1:] == [
        "2 cables seem to be missing: leaf-0 to spine-0, leaf-1 to spine-1.",
        "2 cables seem to be plugged into the wrong switch: leaf-0 to spine-1, leaf-1 to spine-0.",
    ]


def test_a_swap_between_pods_names_those_two_cables_and_a_cut_beside_it():
    fabric = swapped(fat_tree(radix=8, levels=3), "leaf-0:5", "leaf-4:5")
    fabric.disconnect("leaf-1:6")
    assert listed(fabric) == (
        [("leaf-0", "spine-0", 1), ("leaf-1", "spine-1", 1), ("leaf-4", "spine-4", 1)],
        [("leaf-0", "spine-4", 1), ("leaf-4", "spine-0", 1)],
    )


def test_uplinks_that_do_not_divide_evenly_are_a_design():
    cables = [f"l{leaf} s{(leaf + at) % 4}" for leaf in range(8) for at in range(6)]
    assert listed(wired(*(f"h{at} l{at % 8}" for at in range(32)), *cables)) == ([], [])


@pytest.mark.parametrize("engine", ["auto", "ftree"])
def test_switches_that_share_a_description_are_told_apart(engine):
    fabric = wired(*(f"h{at} l{at % 4}" for at in range(8)), *[f"l{at % 4} s{at // 4}" for at in range(1, 8)], "l2 l3")
    names = {switch.name: f"Switch ({switch.guid:#018x})" for switch in fabric.switches}
    for switch in fabric.switches:
        switch.name = "Switch"
    notes = " ".join(route(fabric, engine).notes)
    assert f"missing: {names['l0']} to {names['s0']}." in notes and f"unused: {names['l2']} to {names['l3']}." in notes


def test_a_long_list_is_a_table_without_repeats_and_whole_in_the_json_and_the_report(cli, tmp_path):
    fabric = wired(
        *(f"h{at} l{at % 30}" for at in range(120)),
        *[f"l{leaf} s{spine}" for leaf in range(30) for spine in range(5) if leaf // 5 != spine] * 2,
    )
    (path := tmp_path / "fabric.net").write_text("".join(write(fabric)))
    missing = emu.run(fabric).to_json()["missing_cables"]
    assert sorted((each["from"]["node"], each["to"]["node"], each["cables"]) for each in missing) == sorted(
        (f"l{leaf}", f"s{leaf // 5}", 2) for leaf in range(25)
    )
    out = cli("run", path, "--report", tmp_path / "run.html").out
    assert "50 cables seem to be missing, between 25 pairs of switches." in out and "and 5 more" in out
    assert out.count("\nl0 ") == 1
    assert all(f"<td>l{leaf}</td>" in (tmp_path / "run.html").read_text() for leaf in range(25))
