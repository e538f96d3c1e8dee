"""The unmodified OpenSM against emulated switches."""

import gzip
import re
import signal

import pytest
import trio

import emu
from emu.base.files import write_file
from emu.formats.fabrics import ibnetdiscover
from emu.formats.tables.load import load_tables
from emu.verify.paths import trace_paths
from tests import peers
from tests.serve.clients import TREE, fields_of, lid_of, output_of, served, until

LASH = ("-R", "lash", "-Q", "--do_mesh_analysis")


@pytest.fixture(autouse=True)
def _programs():
    peers.require("opensm", "ibsim-run", "sminfo", "perfquery")


async def sweep(server, *flags):
    with trio.fail_after(240):
        await output_of(server, "opensm", "-o", "-f", "osm.log", *flags)
    return (server.folder / "osm.log").read_text(errors="replace")


def errors(log):
    return set(re.findall(r"ERR \w{4}", log))


def log_has(server, name, text):
    return lambda: (server.folder / name).exists() and text in (server.folder / name).read_text(errors="replace")


def opensm(log="osm.log"):
    """-d2 flushes the log at each line."""
    return "opensm", "-d2", "-f", log


@pytest.mark.parametrize(
    ("spec", "flags"),
    [
        (TREE, ("-R", "minhop")),
        (TREE, ("-R", "updn")),
        ("fattree:radix=4,levels=3", ("-R", "ftree")),
        ("torus:3x5", LASH),
    ],
)
async def test_each_engine_reaches_subnet_up_with_no_error_that_ibsim_does_not_cause(emulator, tmp_path, spec, flags):
    write_file(tmp_path / "fabric.net", ibnetdiscover.write(emu.load_fabric(spec)))
    with peers.ibsim(tmp_path / "fabric.net", tmp_path) as environment:
        on_ibsim = peers.opensm_once(environment, tmp_path, *flags)
    async with served(emulator, spec) as (_, server):
        log = await sweep(server, *flags)
        assert (await server.check()).up
    assert "SUBNET UP" in log
    assert re.findall(r"(\w+) tables configured", log) == re.findall(r"(\w+) tables configured", on_ibsim) == [flags[1]]
    assert errors(log) <= errors(on_ibsim)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["irregular", "ring", "torus", "tree"])
async def test_minhop_tables_equal_those_recorded_on_ibsim(emulator, corpus, name, weighted):
    folder = corpus.resolve() / "minhop" / name
    recorded = folder / ("weighted" if weighted else "plain") / "opensm-lfts.dump.gz"
    async with served(emulator, folder / "fabric.net") as (net, server):
        await sweep(server, "-D", "0x43", *(["-w", folder / "hop-weights"] if weighted else []))
        assert (server.folder / "opensm-lfts.dump").read_bytes() == gzip.decompress(recorded.read_bytes())
        assert net.tables().digest(net.fabric) == load_tables(recorded, net.fabric).digest(net.fabric)


@pytest.mark.parametrize("name", ["ndr-pod", "selene-storage"])
async def test_production_fabrics_come_up(emulator, corpus, name):
    async with served(emulator, corpus / "real" / f"{name}.net.gz") as (_, server):
        log = await sweep(server)
        judgement = await server.check()
    assert "SUBNET UP" in log and not errors(log)
    assert (judgement.ports_not_active, judgement.hosts_not_reached, judgement.verdict.unreachable_pairs) == ([], [], 0)


async def test_a_tree_of_36_switches_comes_up_under_5_percent_loss(emulator):
    async with served(emulator, "fattree:radix=24,levels=2", options={"loss": 0.05}) as (net, server):
        assert len(net.fabric.switches) == 36
        async with server.start(*opensm(), "-s", 1) as manager:
            await until(log_has(server, "osm.log", "SUBNET UP"), timeout_s=200)
            # A request that is lost four times takes another sweep, and that sweep may lose one in its turn.
            with trio.fail_after(200):
                while not net.check().sound:
                    manager.send_signal(signal.SIGHUP)
                    await trio.sleep(1)
        assert server.statistics().resent > 200


async def test_with_more_resends_one_sweep_is_enough_under_5_percent_loss(emulator):
    async with served(emulator, "fattree:radix=24,levels=2", options={"loss": 0.05}, retries=9) as (_, server):
        assert "SUBNET UP" in await sweep(server)
        (await server.check()).assert_sound()


async def test_unlink_raises_a_trap_and_opensm_routes_round_it(emulator):
    async with served(emulator) as (net, server), server.start(*opensm(), "-s", 0):
        await until(log_has(server, "osm.log", "SUBNET UP"))
        cable = net.path("host-2", "host-7").cables[1]
        await server.command(f'Unlink "leaf-1"[{cable.a.port}]')
        assert not (await server.check()).up
        await server.until_up()
        assert cable not in net.path("host-2", "host-7").cables
        assert log_has(server, "osm.log", "num:128 (Link state change)")()


async def test_the_standby_takes_over_when_the_master_is_killed(emulator):
    async with served(emulator) as (net, server):
        (server.folder / "quick.conf").write_text("sminfo_polling_timeout 200\npolling_retry_number 4\n")
        async with server.start(*opensm("first.log"), "-p", 9) as master:
            await until(log_has(server, "first.log", "SUBNET UP"))
            async with server.start(*opensm("second.log"), "-F", "quick.conf", "-p", 1, at="host-7"):
                await until(log_has(server, "second.log", "Entering STANDBY state"))
                assert "state 2 SMINFO_STANDBY" in await output_of(server, "sminfo", lid_of(net, "host-7"))
                assert "priority 9 state 3 SMINFO_MASTER" in await output_of(server, "sminfo", at="host-3")
                master.kill()
                await until(log_has(server, "second.log", "SUBNET UP"))
                report = await output_of(server, "sminfo", at="host-3")
                assert f"sm lid {lid_of(net, 'host-7')} " in report and "priority 1 state 3 SMINFO_MASTER" in report
                (await server.check()).assert_sound()


async def test_a_master_hands_over_to_a_newcomer_of_higher_priority(emulator):
    async with served(emulator) as (_, server), server.start(*opensm("first.log"), "-p", 1, "-s", 1):
        await until(log_has(server, "first.log", "SUBNET UP"))
        async with server.start(*opensm("second.log"), "-p", 9, at="host-7"):
            await until(log_has(server, "second.log", "SUBNET UP"))
            await until(log_has(server, "first.log", "Entering STANDBY state"))


async def test_opensm_stands_by_beside_emus_own_manager(emulator):
    async with served(emulator, manager=True) as (_, server), server.start(*opensm(), at="host-7"):
        await until(log_has(server, "osm.log", "Entering STANDBY state"))
        assert (await server.check()).sound


async def test_credit_loops_are_judged_with_the_sls_that_the_running_manager_gives(emulator):
    async with served(emulator, "torus:5x5") as (_, server):
        async with server.start(*opensm(), *LASH):
            await until(log_has(server, "osm.log", "SUBNET UP"))
            judgement = await server.check()
            assert judgement.sound and judgement.verdict.lanes > 1
        await until(lambda: not server.gateway.clients)
        assert (await server.check()).sound  # the devices are as they were when it was heard
        await sweep(server, "-R", "dfsssp", "-Q")
        judgement = await server.check()
        assert (judgement.up, judgement.sound) == (True, None)
        assert "not judged" in judgement.warnings[0]


async def test_minhop_on_a_torus_is_up_but_holds_a_credit_loop(emulator):
    async with served(emulator, "torus:6x6") as (_, server):
        await sweep(server)
        judgement = await server.check()
    assert (judgement.up, judgement.sound) == (True, False)
    assert "a credit loop runs through" in judgement.problems[0]


async def test_hosts_talk_over_opensms_routes_and_perfquery_shows_it(emulator):
    async with served(emulator) as (net, server), server.start(*opensm()):
        await until(log_has(server, "osm.log", "SUBNET UP"))
        sender, receiver = await net.endpoint("host-2"), await net.endpoint("host-7")
        await output_of(server, "perfquery", "-R", lid_of(net, "leaf-3"), 2)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sender.send, receiver.address, bytes(1_000_000))
            assert await receiver.receive() == bytes(1_000_000)
        counters = await fields_of(server, "perfquery", lid_of(net, "leaf-3"), 2)
        assert 1_000_000 < 4 * int(counters["PortXmitData"]) < 1_100_000


async def test_partitions_and_qos_reach_the_ports(emulator):
    async with served(emulator) as (net, server):
        (server.folder / "partitions").write_text("Default=0x7fff,ipoib: ALL=full;\nblue=0x12: ALL=full;\n")
        (server.folder / "qos").write_text("qos TRUE\nqos_vlarb_low 0:7,1:9\n")
        assert not errors(await sweep(server, "-F", "qos", "-P", "partitions"))
        assert "0xffff 0x8012" in await output_of(server, "smpquery", "pkeys", lid_of(net, "host-4"))
        assert "WEIGHT: |0x7 |0x9 " in await output_of(server, "smpquery", "vlarb", lid_of(net, "leaf-1"), 3)


@pytest.mark.parametrize("whole", [False, True])
async def test_the_verdict_covers_a_ports_second_lid(emulator, tmp_path, whole):
    async with emulator.run(TREE, lmc=1) as net:
        await net.settle()
        routed = net.result()
    routed.write(tmp_path)
    dump = tmp_path / "opensm-lfts.dump"
    if not whole:
        second = {f"{routed.tables.lids[guid] + 1:#06x}" for guid in routed.tables.lmcs}
        dump.write_text("".join(line for line in dump.read_text().splitlines(True) if line[:6] not in second))
    async with served(emulator, tmp_path / "fabric.net") as (_, server):
        await sweep(server, "-l", "1", "-R", "file", "-U", str(dump))
        judgement = await server.check()
        assert judgement.sound == whole
        assert not whole or judgement.tables.digest(judgement.verdict.fabric) == routed.routes_digest


async def test_hosts_use_the_other_lids_of_opensm_and_emu_takes_its_tables_over(emulator):
    async with emulator.run(TREE, manager=False, lmc=2) as net, emu.serving(net) as server:
        async with server.start(*opensm(), "-l", "2"):
            await until(log_has(server, "osm.log", "SUBNET UP"))
            a, b = await net.endpoint("host-0"), await net.endpoint("host-7")
            await a.choose_lid(b, 1)
            second = trace_paths(net.fabric, net.tables(), "host-0", "host-7")[1].cables[1].a
            await a.send(b, bytes(40_000))
            assert net.counters(second).packets_sent >= 10
        await until(lambda: not server.gateway.clients)
        before = net.tables()
        await net.start_manager()
        await net.settle()
        net.assert_healed()
        assert net.tables().digest(net.fabric) == before.digest(net.fabric)
