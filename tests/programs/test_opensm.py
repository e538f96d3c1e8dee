"""The real OpenSM and its tools, in lock step."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from emu.wire import rmpp
from tests import peers
from tests.programs.running import bench_of, with_seed


@pytest.fixture(autouse=True)
def _programs():
    peers.require("opensm", "ibnetdiscover", "saquery")


async def test_opensm_brings_the_subnet_up_heals_it_and_stops(emulator):
    machines_log = Path("/var/log/opensm.log")
    before = machines_log.exists() and machines_log.stat().st_size
    async with bench_of(emulator) as bench:
        claims = []
        opensm = await bench.opensm(on_claim=claims.append)
        assert opensm.holds_issm and opensm.smps_sent > 200
        cable = bench.net.path("host-2", "host-7").cables[1]
        await bench.net.cut(cable)
        await trio.sleep(1)
        assert cable not in bench.net.path("host-2", "host-7").cables and bench.net.check().sound
        opensm.signal(signal.SIGTERM)
        await bench.until(lambda: opensm.ending)
        assert (opensm.ending.status, claims) == (0, [True, False])
        assert (opensm.folder / "opensm.log").read_text() == opensm.log and (opensm.folder / "guid2lid").exists()
    assert "Exiting SM" in opensm.log
    assert (machines_log.exists() and machines_log.stat().st_size) == before


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ibstat", "State: Active"),
        ("ibnetdiscover", '# "host-7"'),
        ("smpquery nodedesc 1", "host-0"),
        ("perfquery", "PortXmitData"),
        ("ibroute 2", "14 valid lids dumped"),
        ("sminfo", "state 3 SMINFO_MASTER"),
        ("ibhosts", '"host-5"'),
        ("ibdiagnet -o .", "14 nodes (6 Switches & 8 CA-s) discovered"),
    ],
)
async def test_a_tool_runs_on_the_managers_own_port(emulator, monkeypatch, tmp_path, command, expected):
    peers.require(command.split()[0])
    monkeypatch.chdir(tmp_path)
    async with bench_of(emulator) as bench:
        await bench.opensm()
        assert expected in await bench.output(*command.split())


async def test_tools_run_beside_emus_own_manager_and_on_a_switch(emulator):
    async with bench_of(emulator, manager=True) as bench:
        await bench.net.settle()
        for place in (bench.net.managers[0].at, "spine-1", "host-5"):
            assert "SMINFO_MASTER" in await bench.output("sminfo", at=place)
            assert (await bench.output("ibnetdiscover", "-l", at=place)).count("\n") == 14


@pytest.mark.parametrize("loss", [0, 0.05])
@pytest.mark.parametrize("own_manager", [False, True])
async def test_a_whole_table_crosses_the_fabric_in_segments(emulator, own_manager, loss):
    async with bench_of(emulator, manager=own_manager) as bench:
        await (bench.net.settle() if own_manager else bench.opensm())
        seen = []
        bench.network.transit.taps.append(lambda time_ns, mad, *_: seen.append(mad))
        async with bench.net.faults(loss=loss, duplicate=loss, where=lambda packet: rmpp.is_active(packet.data)):
            table = await bench.output("saquery", "-p", at="host-7")
            nodes = await bench.output("saquery")
        assert (table.count("PathRecord dump"), nodes.count("NodeRecord dump")) == (14 * 14, 14)
        assert {len(mad) for mad in seen} == {256} and len(seen) > 14 * 14 * 64 / 200


async def test_a_second_opensm_on_one_port_is_turned_away(emulator):
    async with bench_of(emulator) as bench:
        first = await bench.opensm()
        second = await bench.run("opensm")
        assert "Perhaps another instance of OpenSM is already running" in second.stdout
        assert first.holds_issm and bench.network.port("host-0").is_sm


async def test_relative_paths_are_the_users_and_the_log_can_be_private(emulator, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("parts.conf").write_text("Default=0x7fff : ALL=full;\nblue=0x12 : ALL=full;\n")
    Path("osm.log").write_text("an earlier run\n")
    async with bench_of(emulator) as bench:
        opensm = await bench.run("opensm", "-o", "-P", "parts.conf", "-f", "osm.log")
        assert "SUBNET UP" in opensm.log and "0x8012" in await bench.output("smpquery", "pkeys", 1)
        assert "SUBNET UP" in (await bench.run("opensm", "-o", "-e", "-f", "osm.log", private_log=True)).log
        assert Path("osm.log").read_text() == "an earlier run\n" + opensm.log


@pytest.mark.parametrize(
    "command",
    [
        ("sh", "-c", "exec opensm"),
        ("bash", "-c", "sleep 1; opensm 2>&1 | cat; echo over"),
        ("opensm", "-B"),
        ("opensm", "--console", "local"),
        ("ibsim-run", "opensm"),
    ],
)
async def test_opensm_hears_its_signals_however_it_was_started(emulator, command):
    async with bench_of(emulator) as bench:
        program = bench.start(*command)
        await bench.until(lambda: "SUBNET UP" in program.log)
        program.signal(signal.SIGHUP)
        await bench.until(lambda: program.log.count("tables configured") == 2, within_s=2)
        program.signal(signal.SIGTERM)
        await bench.until(lambda: program.ending)
        assert program.ending.status == 0 and "Exiting SM" in program.log


async def calm(bench):
    opensm = await bench.opensm("-V")
    await bench.net.cut(bench.net.path("host-2", "host-7").cables[1])
    await trio.sleep(11)
    return [opensm.log]


async def lossy(bench):
    async with bench.net.faults(loss=0.05):
        opensm = await bench.opensm()
        await trio.sleep(30)
    return [opensm.log]


async def takeover(bench):
    master = await bench.opensm("-p", 9)
    standby = await bench.opensm("-p", 1, at="host-7", says="Entering STANDBY state")
    master.kill()
    await bench.until(lambda: "SUBNET UP" in standby.log)
    assert "priority 1 state 3 SMINFO_MASTER" in await bench.output("sminfo", at="host-3")
    return [master.log, standby.log]


async def in_one_script(bench):
    script = "opensm & manager=$!; sleep 1; ibnetdiscover & saquery | wc -l; sleep 1; kill $manager"
    program = await bench.run("sh", "-c", script)
    assert "Exiting SM" in program.log
    return [program.log, program.stdout]


@contextlib.contextmanager
def busy_processor():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            yield
        finally:
            load.kill()


@pytest.mark.parametrize("story", [calm, lossy, takeover, in_one_script])
def test_ten_runs_of_a_seed_give_one_digest_and_one_log_and_other_seeds_differ(story):
    async def observed(bench):
        return (*await story(bench), bench.network.trace.digest())

    runs = [with_seed(1, observed) for _ in range(5)]
    with busy_processor():
        runs += [with_seed(1, observed) for _ in range(5)]
    assert len(set(runs)) == 1
    assert len({runs[0][-1], with_seed(2, observed)[-1], with_seed(3, observed)[-1]}) == 3
