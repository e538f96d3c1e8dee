import runpy
import sys
from pathlib import Path

import attrs
import pytest
import trio

import emu
from emu.manager import sa

EXAMPLE = Path(__file__).parents[2] / "scenarios/own_manager.py"
COMPLETE = EXAMPLE.with_name("complete_manager.py")
OWN = runpy.run_path(str(EXAMPLE))
TREE = "fattree:radix=4,levels=2"


def test_the_example_is_short_and_uses_only_public_names():
    text = EXAMPLE.read_text()
    assert len(text.splitlines()) < 100
    assert "from emu." not in text


@pytest.mark.parametrize(
    ("spec", "at"), [(TREE, None), ("torus:3x4,shuffle=all", "sw-1-1"), ("irregular:switches=7", None)]
)
def test_a_users_manager_is_judged_sound(cli, spec, at):
    outcome = cli("run", spec, "--manager", f"{EXAMPLE}:manage", "--json", *(("--manager-at", at) if at else ()))
    assert (outcome.status, outcome.json["sound"], outcome.json["engine"]) == (0, True, "manage")
    assert outcome.json["smps_sent"] > 100
    assert (outcome.json["sweeps"], outcome.json["manager"]) == (0, "manage")


def test_the_last_line_says_that_a_manager_has_ended(cli):
    outcome = cli("run", TREE, "--manager", f"{EXAMPLE}:manage")
    assert (outcome.status, outcome.out.splitlines()[-1].endswith("hosts cannot look up paths.")) == (0, True)


def test_a_what_if_and_its_files_work_under_a_users_manager(cli, tmp_path):
    arguments = ("--cut", "leaf-1:3", "--out", tmp_path / "out", "--report", tmp_path / "report.html")
    outcome = cli("run", TREE, "--manager", f"{COMPLETE}:manage", *arguments)
    assert outcome.status == 0
    assert "Recovery" in outcome.out
    assert cli("check", tmp_path / "out/fabric.net", "--tables", tmp_path / "out").status == 0


async def test_a_manager_that_does_nothing_is_not_sound_and_emus_own_does_not_step_in(emulator):
    async def lazy(port):
        await trio.sleep_forever()

    async with emulator.run(TREE, manager=lazy) as net:
        await net.settle()
        assert not net.result().sound
        assert net.statistics().smps_sent == 0
        for call in (net.sweep, lambda: net.until_phase("routing")):
            with pytest.raises(emu.UsageError, match="only emu's own manager"):
                await call()


async def test_a_manager_that_returns_has_settled_and_heals_nothing(emulator):
    async with emulator.run(TREE, manager=OWN["manage"]) as net:
        await net.settle()
        assert (net.check().sound, net.managers, trio.current_time() < 0.1) == (True, (), True)
        with pytest.raises(emu.UnsoundError, match="hosts cannot look up paths"):
            net.assert_healed()
        await net.cut("leaf-1:3")
        await net.settle()
        assert not net.check().sound


async def test_settle_waits_for_a_manager_that_only_sweeps_now_and_then(emulator):
    async def periodic(port):
        while True:
            await OWN["manage"](port)
            await trio.sleep(10)

    async with emulator.run(TREE, manager=periodic) as net:
        await net.settle()
        await net.cut("leaf-1:3")
        await net.settle()
        assert not net.check().failures
        (recovery,) = net.recoveries
        assert recovery.blocks_sent and recovery.entries_changed


def test_an_error_in_a_managers_file_ends_with_its_line(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "async def manage(port):\n    await port.get('NodeInfo', path=(0, 1, 9))\ndef plain(port): pass\n"
    )
    outcome = cli("run", TREE, "--manager", f"{tmp_path / 'mine.py'}:manage")
    assert outcome.status == 1
    assert "mine.py:2: no answer to Get NodeInfo at directed path 0,1,9" in outcome.err
    assert "async def" in cli("run", TREE, "--manager", f"{tmp_path / 'mine.py'}:plain").err
    assert "name the manager's function" in cli("run", TREE, "--manager", "mine.py").err


async def test_a_wrong_sm_lid_is_a_breach(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        port = await net.port("host-5")
        await port.set("PortInfo", attrs.evolve(await port.get("PortInfo", path=(0,)), sm_lid=9), path=(0,))
        with pytest.raises(emu.UnsoundError, match="host-5:1 holds SM LID 9, and the master has LID 1"):
            net.assert_healed()


async def test_path_records_that_all_say_sl_0_fail_the_verdict(emulator, monkeypatch):
    honest = sa.pack_path

    def on_level_zero(found, *more):
        return honest(attrs.evolve(found, service_level=0), *more)

    async with emulator.run("torus:6", engine="lash") as net:
        await net.settle()
        assert (net.check().sound, net.check().lanes) == (True, 2)
        monkeypatch.setattr(sa, "pack_path", on_level_zero)
        assert net.check().credit_loop is not None
        assert not net.result().sound
        with pytest.raises(emu.UnsoundError, match="credit loop"):
            net.assert_healed()


def test_every_line_of_the_manager_runs_in_the_managers_task():
    """But for what the script itself reads."""
    tasks, folder = {}, str(Path(emu.__file__).parent / "manager")

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(folder) and trio.lowlevel.in_trio_task():
            tasks.setdefault(trio.lowlevel.current_task().name, set()).add(frame.f_code.co_name)

    async def scenario(emulator):
        async with emulator.run("torus:3x3", loss=0.02) as net:
            sys.setprofile(note)
            try:
                await net.settle()
                await net.traffic(message_bytes=10, shifts=1)
                await net.reboot("sw-1-1")
                await trio.sleep(60)
            finally:
                sys.setprofile(None)

    emu.Emulator().execute(scenario)
    elsewhere = set().union(*(names for task, names in tasks.items() if task == "kernel" or task.startswith("switch")))
    assert elsewhere == set()
    assert {"_on_node_info", "_on_port_info", "_answer", "_answer_path_query", "choose_routing"} <= tasks["manager"]


def test_the_summary_says_why_a_managers_fabric_is_unsound(cli, tmp_path):
    (tmp_path / "idle.py").write_text("async def manage(port):\n    pass\n")
    outcome = cli("run", TREE, "--manager", f"{tmp_path / 'idle.py'}:manage")
    assert outcome.status == 1
    assert "56 host pairs unreachable" in outcome.out
