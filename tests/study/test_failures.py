import csv
import json
import os
import re
import shlex

import psutil
import pytest

import emu
from emu.base.errors import RoutingError, UsageError
from emu.routing.contract import TooManyLanesError
from emu.study.failures import study_failures


def by_name(study):
    return {row.name: row for row in study.rows}


@pytest.fixture(scope="module")
def tree():
    return study_failures("fattree:radix=4,levels=2", jobs=1)


def test_each_switch_and_each_cable_is_tried(tree):
    assert len(tree.rows) == 6 + 16 and tree.sound
    kinds = [(row.kind, row.hosts_cut_off) for row in tree.ranking]
    assert kinds == [("switch", 2)] * 4 + [("host-cable", 1)] * 8 + [("switch", 0)] * 2 + [("switch-cable", 0)] * 8
    assert [record["rank"] for record in tree.records()] == list(range(1, 23))


@pytest.mark.parametrize("name", ["spine-1", "leaf-0"])
def test_the_figures_are_those_of_the_replay(tree, cli, name):
    row = by_name(tree)[name]
    again = cli(*shlex.split(tree.replay(row))[1:], "--json").json
    recovery = again["what_if"]["recovery"]
    assert (row.routes_digest, row.blocks_rewritten) == (again["routes_digest"], recovery["blocks_sent"])
    assert (row.recovery_ns, row.standby) == (recovery["duration_ns"], again["what_if"]["standby"])
    assert 0.2 < row.bandwidth_lost < 0.5


def test_the_managers_place_has_no_say_in_the_ranking():
    here, there = (study_failures("mesh:5", manager_at=at, jobs=1) for at in ("host-0", "sw-3"))
    assert [by_name(here)[f"sw-{at}"].hosts_cut_off for at in range(5)] == [1, 2, 3, 2, 1]
    for a, b in zip(here.rows, there.rows, strict=True):
        assert (a.hosts_cut_off, a.sound) == (b.hosts_cut_off, True)
        if a.name != "sw-2":  # there the halves tie, and each manager keeps its own
            assert a.bandwidth_lost == b.bandwidth_lost
    assert {name for name, row in by_name(there).items() if row.standby} == {"sw-3", "sw-2:1 <-> sw-3:2"}


def test_a_replay_names_the_hosts_that_a_standby_has_lost(tree, cli):
    row = by_name(tree)["leaf-0"]
    assert row.standby == "host-2:1"
    assert cli(*shlex.split(tree.replay(row))[1:], "--json").json["what_if"]["hosts_cut_off"] == ["host-0", "host-1"]


def test_a_host_with_two_ports_survives_the_loss_of_one():
    fabric = emu.Fabric()
    fabric.add(emu.Node(0x10, emu.NodeKind.HOST, "twin", 2))
    fabric.add(emu.Node(0x20, emu.NodeKind.HOST, "single", 1))
    fabric.add(emu.Node(0x30, emu.NodeKind.HOST, "Aggregation Node", 1))
    fabric.add(emu.Node(0x40, emu.NodeKind.SWITCH, "switch", 4))
    for port, end in enumerate(["twin:1", "twin:2", "single:1", "Aggregation Node:1"], 1):
        fabric.connect(end, ("switch", port))
    found = {name.split()[0]: row for name, row in by_name(study_failures(fabric, jobs=1)).items()}
    losses = {name: (row.hosts_cut_off, row.host_ports_lost) for name, row in found.items()}
    assert losses == {"switch": (2, 3), "twin:1": (0, 1), "twin:2": (0, 1), "single:1": (1, 1)}
    assert found["switch"].bandwidth_lost == 1


def test_a_failure_that_needs_too_many_lanes_says_how_many():
    def greedy(fabric, options, previous):
        routing = emu.route(fabric, "updn")
        if previous:
            routing.lanes = 9
            raise TooManyLanesError("too many", routing)
        return routing

    [row] = study_failures("mesh:2x2", engine=greedy, parts=["switch-cable"], samples=1, jobs=1).rows
    assert (row.exceeds_lanes, row.lanes, row.sound) == (True, 9, False)
    assert row.unreachable_pairs > 0 and row.bandwidth_lost > 0


def test_switches_of_one_name_are_told_apart():
    fabric = emu.mesh([2])
    for switch in fabric.switches:
        switch.name = "Vendor Switch"
    study = study_failures(fabric, parts=["switch"], jobs=1)
    for row, switch in zip(study.rows, fabric.switches, strict=True):
        assert row.name == f"Vendor Switch ({switch.guid:#018x})"
        assert study.replay(row).endswith(f"--fail {switch.guid:#018x}")


def test_sets_are_sampled_by_the_seed():
    first, again, other = (study_failures("mesh:3x2", at_once=3, samples=5, seed=seed, jobs=1) for seed in (1, 1, 2))
    assert first.rows == again.rows and first.rows != other.rows
    assert len({row.parts for row in first.rows}) == 5 and first.possible == 969
    assert all(len(row.ends) == 3 and row.sound for row in first.rows + other.rows)


def test_few_sets_are_all_tried_even_if_nothing_is_left():
    study = study_failures("mesh:2", at_once=4, samples=50, jobs=1)
    assert [(row.hosts_cut_off, row.error) for row in study.rows] == [(2, None)] * 5


@pytest.mark.parametrize(
    "options", [{"at_once": 0}, {"at_once": 99}, {"samples": 0}, {"parts": "switch"}, {"parts": []}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        study_failures("mesh:2x2", **options)


def test_a_fabric_that_cannot_be_routed_is_not_studied():
    with pytest.raises(RoutingError, match="even with nothing failed"):
        study_failures("torus:6x6", engine="lash", max_lanes=1)


def test_a_host_that_is_left_alone_has_no_bandwidth():
    study = study_failures("mesh:2", jobs=1)
    assert {row.bandwidth_lost for row in study.rows} == {1.0}


def test_a_worker_brings_the_fabric_up_once(tmp_path):
    def counting(fabric, options, previous):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("healed\n" if previous else "first\n")
        return emu.route(fabric, "updn", options, previous)

    study = study_failures("torus:3x3", engine=counting, parts=["switch-cable"], jobs=1)
    calls = (tmp_path / "calls").read_text().split()
    assert (calls.count("first"), calls.count("healed")) == (2, len(study.rows))  # the other is for the intact figures
    assert not psutil.Process().children()


@pytest.mark.parametrize(("spec", "options"), [("fattree:radix=6,levels=3,cut=2", {}), ("torus:3x4", {"loss": 0.02})])
def test_each_row_is_that_of_a_script_that_starts_from_nothing(spec, options):
    study = study_failures(spec, samples=6, seed=3, jobs=1, **options)
    for row in [row for row in study.rows if not row.standby]:

        async def scenario(emulator, part=row.ends[0]):
            async with emulator.run(spec, **options) as net:
                await net.settle()
                await (net.cut(part) if part.port else net.crash(part.guid))
                await net.settle()
                return net.result(), net.recoveries[-1]

        result, recovery = emu.Emulator(3).execute(scenario)
        assert (row.routes_digest, row.max_channel_routes) == (result.routes_digest, result.verdict.max_channel_routes)
        assert (row.recovery_ns, row.blocks_rewritten) == (recovery.time_ns, recovery.blocks_sent)
        assert row.loop_while_healing == bool(recovery.loops)


def test_a_failure_that_raises_or_kills_its_copy_is_run_again_here():
    here = os.getpid()

    def frail(fabric, options, previous):
        if previous and len(fabric.switches) == 3:
            raise ValueError("a switch is gone")
        if previous and os.getpid() != here:
            os._exit(3)
        return emu.route(fabric, "updn")

    study = study_failures("mesh:2x2", engine=frail, parts=["switch", "switch-cable"], jobs=1)
    assert all(row.sound if row.kind == "switch-cable" else "a switch is gone" in row.error for row in study.rows)


@pytest.mark.parametrize(
    ("spec", "engine"),
    [
        ("fattree:radix=4,levels=3,shuffle=all", "minhop"),
        ("rails:machines=6,rails=2,group=3,spines=2", "auto"),
        ("rails:machines=4,rails=2,group=2", "ar_updn"),
    ],
)
def test_like_parts_get_the_same_loss(spec, engine):
    losses = {}
    for row in study_failures(spec, engine=engine, parts=["switch", "switch-cable"], samples=24, jobs=1).rows:
        tiers = frozenset(re.findall("leaf|spine|core", row.name))
        losses.setdefault(tiers, set()).add(row.bandwidth_lost)
    assert len(losses) >= 3 and all(len(found) == 1 and min(found) > 0 for found in losses.values())


def test_like_leaves_of_a_real_site_get_the_same_loss(corpus):
    study = study_failures(corpus / "real/ndr-pod.net.gz", parts=["switch"], samples=10, jobs=1)
    losses = {}
    for row in filter(lambda row: row.hosts_cut_off, study.rows):
        cables = len(study.subject.subnet.nodes[row.ends[0].guid].links)
        losses.setdefault((row.hosts_cut_off, cables), []).append(row.bandwidth_lost)
    assert max(map(len, losses.values())) > 1 and all(len(set(found)) == 1 for found in losses.values())


def test_no_one_of_several_like_parts_is_the_weak_spot(tree, tmp_path):
    emu.write_report(tree, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Losing any of 4 switches (such as leaf-" in page and "any of 8 cables" in page and "8 like host-" in page
    assert "all 21.4%" in page  # the legend of the cables, which have one colour
    assert [record["tied_with"] for record in tree.records()] == [3] * 4 + [7] * 8 + [1] * 2 + [7] * 8
    assert not any("job" in column for column in tree.records()[0])


def test_each_part_names_the_jobs_that_it_kills_and_slows(cli, tmp_path):
    wide, local = "host-[0-3]", "host-[4-5]"
    words = "study", "failures", "fattree:radix=4,levels=2", "--jobs", 1, "--out", tmp_path
    done = cli(*words, "--nodes", wide, "--nodes", local)
    study = emu.load_study(tmp_path)
    fates = {row.name: (row.jobs_killed, row.jobs_slowed, row.job_slowdowns) for row in study.rows}
    assert fates["leaf-0"] == fates["host-3:1 <-> leaf-1:2"] == ((wide,), (), ())
    assert fates["leaf-2"] == ((local,), (), ())
    assert fates["spine-0"] == fates["leaf-1:3 <-> spine-0:2"] == ((), (wide,), (0.25,))  # 4 flows on a link, for 3
    assert fates["leaf-3"] == fates["leaf-2:3 <-> spine-0:3"] == ((), (), ())
    assert done.status == 0 and f"{wide} is killed by 6 failures, and slowed by 6 failures, by up to 25%" in done.out
    assert f"{wide} by 25%" in done.out and f"{wide} by 25%" in (tmp_path / "report.html").read_text()
    table = {line["name"]: line for line in csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())}
    columns = "jobs_killed", "jobs_slowed", "job_1_speed_lost", "job_2_speed_lost"
    assert [table["spine-0"][column] for column in columns] == ["", wide, "0.25", "0.0"]
    assert [table["leaf-2"][column] for column in columns] == [local, "", "0.0", "1.0"]
    saved = json.loads((tmp_path / "study.json").read_text())
    assert saved == study.to_json() and saved["bandwidth_figure"] == "even-spread"
    assert saved["jobs"][1] == {"nodes": local, "killed_by": 3, "slowed_by": 0, "worst_slowdown": 0}
    assert "nodes was" in cli(*words, "--nodes", wide).err and "nodes was" in cli(*words).err


def test_a_job_on_both_sides_of_a_split_is_killed():
    rows = by_name(study_failures("mesh:4", nodes=["host-[0-1]", "host-0,host-3"], parts=["switch-cable"], jobs=1))
    assert rows["sw-2:1 <-> sw-3:2"].jobs_killed == ("host-0,host-3",)


@pytest.mark.parametrize("nodes", [["host-9"], ["host-[0-1]"] * 2, [["host-0"]], "host-[0"])
def test_bad_jobs_are_refused(nodes):
    with pytest.raises(UsageError):
        study_failures("mesh:2x2", nodes=nodes)


def test_a_slowdown_is_that_of_the_flow_model(cli):
    spec, job = "fattree:radix=8,levels=2", "host-[0-11]"
    row = study_failures(spec, nodes=job, parts=["switch"], jobs=1).ranking[-1]
    words = "--nodes", job, "--fail", row.name, "--model", "flow", "--pattern", "all-to-all", "--json"
    after = cli("traffic", spec, *words).json
    kept = after["flow_gbps"]["min"] / after["what_if"]["before"]["flow_gbps"]["min"]
    assert row.speed_lost(job) == pytest.approx(1 - kept, abs=0.002) and row.jobs_slowed == (job,)
