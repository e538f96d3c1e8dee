import re
import shutil
from pathlib import Path

import pytest
import trio

import emu
from tests import peers
from tests.study.test_placement import dask_cluster

TREE = "fattree:radix=4,levels=2"
ROOT = Path(__file__).parents[2]
CRASH = "opensm crashed with SIGSEGV"
FINDS = {
    "both_pkeys": "refuses with status 0x0200",
    "busy_reply": "spine-0 has no entry",
    "cut_on_a_small_torus": "a credit loop runs through",
    "dfsssp_manager_without_lid": CRASH,
    "dfsssp_port_without_lid": CRASH,
    "dnup_cut_uplink": "1 route to a switch unreachable",
    "group_closes_a_loop": "a credit loop, which multicast closes",
    "lash_switch_without_links": CRASH,
    "link_up_in_first_sweep": "not every port is Active",
    "lost_lane_weights": "a lane has no arbitration weight",
    "nue_after_giving_up": CRASH,
    "nue_host_without_link": CRASH,
    "nue_port_without_lid": CRASH,
    "nue_switch_without_route": CRASH,
    "refused_port_info": "NeighborMTU of 256 bytes",
    "scribbled_table": "spine-0 has no entry",
    "sssp_member_without_link": CRASH,
    "torus_unplaced_switch": "sw-1-1 has no entry",
    "two_start_together": "2 masters",
}


@pytest.fixture(autouse=True)
def _programs():
    peers.require("opensm", "cc")


def test_the_manual_lists_every_script_of_a_find():
    listed = re.findall(r"scenarios/opensm/(\w+)\.py", (ROOT / "docs/programs.md").read_text())
    assert sorted(listed) == sorted(FINDS) == sorted(path.stem for path in ROOT.glob("scenarios/opensm/*.py"))


@pytest.mark.parametrize("name", FINDS)
def test_a_find_that_the_manual_lists_is_still_there(cli, name):
    assert FINDS[name] in cli("scenario", ROOT / f"scenarios/opensm/{name}.py", "--json").json["failure"]


def test_the_default_mix_has_loss_enough_to_crash_lash():
    result = emu.hunt("torus:5", command=["opensm", "-R", "lash", "-Q"], seed=4, seeds=1, jobs=1, max_shrunk=0)
    assert [failure.reason for failure in result.failures] == [CRASH]


def test_opensm_heals_from_a_reboot_on_the_wall_clock(cli, tmp_path):
    peers.require("ibsim-run")
    arguments = ("--seeds", 1, "--seed", 2, "--faults", 1, "--kinds", "reboot", "--wall-clock", "--out", tmp_path)
    outcome = cli("hunt", "mesh:2", *arguments, "--json", "--", "opensm", "-f", "osm.log")
    assert (outcome.status, outcome.json["faults_injected"], outcome.json["paths_not_reached"]) == (0, 1, [])


def test_two_jobs_find_what_one_does():
    keywords = {"command": ["opensm"], "seeds": 3, "max_shrunk": 0}
    alone = emu.hunt("mesh:2", jobs=1, **keywords)
    assert alone.failures and alone == emu.hunt("mesh:2", jobs=2, **keywords)


def test_a_crash_is_a_find_that_replays_from_any_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("patience").write_text("30")
    Path("fragile").write_text('#!/bin/sh\ntimeout "$(cat "$1")" opensm -d2\nkill -SEGV $$\n')
    Path("fragile").chmod(0o755)
    arguments = ("--seeds", 1, "--faults", 1, "--kinds", "cut", "-j", 1, "--json")
    [failure] = cli("hunt", "mesh:2", *arguments, "--", "./fragile", "patience").json["failures"]
    assert "SIGSEGV" in failure["reason"] and failure["faults"] == []
    monkeypatch.chdir("emu-hunt/seed_0")
    assert "SUBNET UP" in Path("manager.log").read_text()
    assert Path("backtrace.txt").exists() or not shutil.which("gdb")
    for script in ("scenario.py", "../seed_0.py"):
        replay = cli("scenario", script, "--json").json
        assert replay["trace_digest"] == failure["trace_digest"] and "SIGSEGV" in replay["failure"]


def test_a_find_under_a_sites_configuration_replays(cli, tmp_path):
    (tmp_path / "opensm.conf").write_text("routing_engine updn\n")
    keywords = {"seed": 2, "seeds": 1, "jobs": 1, "out": tmp_path / "finds"}
    [failure] = emu.hunt("mesh:2", config=tmp_path / "opensm.conf", **keywords).failures
    assert "LinearForwardingTable" in failure.faults[0]
    assert cli("scenario", failure.scenario, "--json").json["trace_digest"] == failure.trace_digest


def test_a_program_that_manages_nothing_is_refused_and_not_blamed():
    with pytest.raises(emu.UsageError, match="true does not bring the fabric up even without faults"):
        emu.hunt(TREE, command=["true"])


def test_a_dask_cluster_finds_what_one_job_does_from_another_folder(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    (tmp_path / "mine.conf").write_text("routing_engine updn\n")
    keywords = {"command": ["opensm", "-F", "mine.conf"], "seed": 2, "seeds": 1, "max_shrunk": 1}
    with dask_cluster(tmp_path) as (address, _, _):
        monkeypatch.chdir(tmp_path)
        on_the_cluster = emu.hunt("mesh:2", scheduler=address, **keywords)
    assert on_the_cluster.failures and on_the_cluster == emu.hunt("mesh:2", jobs=1, **keywords)


def test_a_manager_whose_port_is_down_need_not_be_master():
    async def scenario(emulator):
        async with emulator.run("mesh:2", command=["opensm"]) as net:
            await net.settle()
            await net.cut("host-0:1")
            await trio.sleep(15)
            await net.settle()
            assert [manager.state for manager in net.managers] == ["discovering"]
            net.assert_healed()

    emu.Emulator().execute(scenario)


@pytest.mark.parametrize(("flags", "adds_racks"), [([], True), (["-R", "dor"], False)])
def test_an_engine_that_the_command_names_keeps_the_shape_of_its_fabric(flags, adds_racks):
    result = emu.hunt("mesh:2", command=["opensm", *flags], seed=2, seeds=1, jobs=1, max_shrunk=0, traffic=False)
    assert ("add-rack" in result.kinds_not_reached) == adds_racks


def test_a_named_engine_keeps_the_shape_of_its_fabric_on_the_wall_clock_too(tmp_path):
    peers.require("ibsim-run")
    command = ["opensm", "-R", "dor", "-f", tmp_path / "osm.log"]
    result = emu.hunt("mesh:2", command=command, wall_clock=True, seed=2, seeds=1, faults=1, jobs=1, max_shrunk=0)
    assert "flap" in result.kinds_not_reached and "add-rack" not in result.kinds_not_reached


async def test_an_old_multicast_entry_for_a_host_that_is_no_member_does_no_harm(emulator):
    async with emulator.run("fattree:down=2x2,up=2", command=["opensm"]) as net:
        await net.settle()
        members = [await net.join(host, "ff12::3") for host in ("host-1", "host-2", "host-3")]
        await net.settle()
        await net.stop_manager("host-0:1")
        await net.reboot("host-1", down_s=0)
        await net.start_manager("spine-1:0")
        await net.settle()
        assert (
            net.fabric.node("host-1").links[1].peer_port
            in net.tables().multicast.ports[net.fabric.node("leaf-0").guid][members[1].lid]
        )
        net.assert_healed()
        await members[1].send(b"hello")
        assert await members[2].receive() == b"hello"
