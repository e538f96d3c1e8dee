"""A real program as the manager of commands and scripts."""

import json
import re

import pytest
import trio

import emu
from tests import peers

pytest_plugins = ["pytester"]

TREE = "fattree:radix=4,levels=2"
OPENSM = ["opensm"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_opensm(tmp_path, monkeypatch):
    peers.require("cc", "opensm")
    monkeypatch.chdir(tmp_path)


def states(net):
    return {net.fabric.label(manager.at): manager.state for manager in net.managers}


async def heal(net):
    await net.settle()
    net.assert_healed()


def test_run_names_the_program_and_repeats_itself(cli):
    first, again, other = (
        cli("run", TREE, "--seed", seed, "--json", "--", "opensm", "-R", "ftree").json for seed in (1, 1, 2)
    )
    assert (first["manager"], first["engine"], first["sound"]) == ("opensm", "ftree", True)
    assert first == again and first["trace_digest"] != other["trace_digest"]
    assert emu.run(TREE, seed=1, command=["opensm", "-R", "ftree"]).to_json() == first


def test_a_what_if_with_every_output(cli, tmp_path):
    outputs = ["--out", "out", "--report", "report.html", "--timeline", "timeline.json", "--events", "events.jsonl"]
    outcome = cli("run", TREE, "--fail", "spine-1", *outputs, "--", "opensm")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    recovery = summary["what_if"]["recovery"]
    assert outcome.status == 0 and summary["switches"] == 5
    assert recovery["smps"] > 0 and recovery["entries_changed"] > 0 and summary["what_if"]["moved_pair_count"] > 0
    assert cli("check", "out/fabric.net", "--tables", "out").status == 0
    assert "opensm" in (tmp_path / "report.html").read_text()
    assert "crash" in (tmp_path / "events.jsonl").read_text()
    assert "crash" in json.dumps(json.loads((tmp_path / "timeline.json").read_text()))


def test_the_dumps_of_an_engine_with_lanes_hold_its_sls(cli):
    assert cli("run", "torus:5", "--out", "out", "--", "opensm", "-R", "lash", "-Q").status == 0
    checked = cli("check", "out/fabric.net", "--tables", "out", "--json").json
    assert checked["sound"] and checked["lanes"] == 2


def test_traffic_and_a_collective_before_and_after_a_failure(cli):
    flags = ["--fail", "spine-0", "--json", "--", "opensm", "-R", "updn"]
    traffic = cli("traffic", TREE, "--pattern", "ring", "--messages", 1, *flags).json
    assert traffic["sound"] and traffic["delivered"] == 8
    assert cli("collective", TREE, "allreduce", *flags).json["correct"]


async def test_faults_heal_and_each_has_its_recovery(emulator):
    async with emulator.run(TREE, command=OPENSM) as net:
        await heal(net)
        cable = net.path("host-0", "host-7").cables[1]
        await net.cut(cable)
        assert not net.check().sound
        await heal(net)
        assert cable not in net.path("host-0", "host-7").cables
        await net.reboot("leaf-3")
        await heal(net)
        assert len(net.recoveries) == 2 and all(recovery.smps for recovery in net.recoveries)


async def test_it_dies_with_its_host_and_starts_again_with_it(emulator):
    async with emulator.run(TREE, command=OPENSM) as net:
        await heal(net)
        await net.crash("host-0")
        sent = net.statistics().smps_sent
        await trio.sleep(30)
        assert net.statistics().smps_sent == sent and not net.managers
        await net.revive("host-0")
        await heal(net)
        await net.reboot("host-0")
        await heal(net)
        assert states(net) == {"host-0:1": "master"}


async def test_a_restart_elsewhere_keeps_the_lids(emulator):
    async with emulator.run(TREE, command=OPENSM) as net:
        await heal(net)
        lids = net.tables().lids
        await net.restart_manager("host-5")
        await heal(net)
        assert states(net) == {"host-5:1": "master"} and net.tables().lids == lids


@pytest.mark.parametrize(("first", "second"), [("opensm", "opensm"), ("opensm", "emu"), ("emu", "opensm")])
async def test_a_handover_and_then_a_takeover(emulator, first, second):
    kinds = {"opensm": {"command": OPENSM}, "emu": {"manager": "emu"}}
    async with emulator.run(TREE, manager=False) as net:
        await net.start_manager("host-0", priority=1, **kinds[first])
        await heal(net)
        await net.start_manager("host-7", priority=9, **kinds[second])
        await heal(net)
        assert states(net) == {"host-0:1": "standby", "host-7:1": "master"} and net.result().manager == second
        await net.crash("host-7")
        await heal(net)
        assert states(net) == {"host-0:1": "master"} and net.result().manager == first


async def test_programs_get_whole_sa_tables(emulator):
    peers.require("saquery", "sminfo")
    async with emulator.run("fattree:radix=6,levels=2", command=OPENSM) as net:
        await net.settle()
        nodes = await net.run_program("saquery", "NodeRecord", at="host-9")
        assert nodes.returncode == 0 and nodes.stdout.count("NodeRecord dump") == len(net.fabric.nodes) == 27
        assert "SMINFO_MASTER" in (await net.run_program("sminfo", at="host-3")).stdout


def test_a_crash_is_status_1_and_a_wrong_flag_status_2(cli):
    crashed = cli("run", TREE, "--", "sh", "-c", "opensm & sleep 0.001; kill -SEGV $!; wait")
    assert crashed.status == 1 and re.match(r"emu: opensm crashed with SIGSEGV", crashed.err)
    for flag in ("--no-such-flag", "--lmc=9"):
        wrong = cli("run", TREE, "--", "opensm", flag)
        assert wrong.status == 2 and re.search("no-such-flag|LMC must be", wrong.err) and not wrong.out
    assert cli("run", TREE, "-R", "updn", "--", "opensm").status == 2


def test_a_test_of_ones_own_under_pytest(pytester):
    pytester.makepyfile(f"""
        import pytest

        @pytest.mark.emu_seeds(2)
        async def test_ring(emulator):
            async with emulator.run("torus:5", command={OPENSM}) as net:
                await net.settle()
                net.assert_healed()
    """)
    result = pytester.runpytest_inprocess("-p", "no:cacheprovider")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*a credit loop runs through*"])


def test_a_crash_with_packets_on_their_way_gives_one_digest():
    """OpenSM sweeps at the very instant at which its wrapper dies."""

    async def scenario(emulator):
        async with emulator.run("mesh:2", command=["sh", "-c", "opensm & sleep 10 && kill -SEGV $$"]):
            await trio.sleep(11)

    digests = set()
    for _ in range(8):
        emulator = emu.Emulator(0)
        with pytest.raises(emu.ProgramError, match="SIGSEGV"):
            emulator.execute(scenario)
        digests.add(emulator.trace_digest)
    assert len(digests) == 1
