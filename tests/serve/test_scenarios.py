"""A scenario's own calls under the real OpenSM, and OpenSM beside other managers."""

import pytest

import emu
from tests import peers
from tests.serve.clients import lid_of, output_of, served

OPENSM = ("opensm", "-f", "osm.log")
QUICK_POLLS = "sminfo_polling_timeout 100\npolling_retry_number 2\n"


@pytest.fixture(autouse=True)
def _programs():
    peers.require("opensm", "ibsim-run", "sminfo")


async def assert_master_is(net, server, host):
    report = await output_of(server, "sminfo", at="host-3")
    assert f"sm lid {lid_of(net, host)} " in report and "SMINFO_MASTER" in report
    net.assert_healed()


async def test_settle_check_result_and_recoveries_work_under_opensm(emulator):
    async with served(emulator) as (net, server), server.start(*OPENSM):
        await net.settle()
        net.assert_healed()
        result = net.result()
        assert net.check().sound and (result.sound, result.engine, len(result.fabric.hosts)) == (True, "opensm", 8)
        assert net.recoveries == ()
        cable = net.path("host-2", "host-7").cables[1]
        await net.cut(cable)
        with pytest.raises(emu.UnsoundError):
            net.assert_healed()
        await net.settle()
        net.assert_healed()
        [recovery] = net.recoveries
        assert recovery.blocks_sent and recovery.entries_changed and recovery.smps and recovery.time_ns > 0
        assert cable not in net.path("host-2", "host-7").cables and net.result().routes_digest != result.routes_digest


@pytest.mark.parametrize(("flags", "sound"), [(("-R", "lash", "-Q"), True), ((), False)])
async def test_settle_asks_opensm_for_its_sls(emulator, flags, sound):
    async with served(emulator, "torus:6") as (net, server), server.start(*OPENSM, *flags):
        await net.settle()
        assert (net.check().sound, net.result().sound, net.check().lanes > 1) == (sound, sound, sound)


async def test_emu_hands_over_to_opensm_and_takes_over_again(emulator):
    async with served(emulator, manager=True, options={"priority": 1, "sweep_interval_s": 0.2}) as (net, server):
        lids = net.tables().lids
        async with server.start(*OPENSM, "-p", 9, at="host-7"):
            await net.settle()
            assert [manager.state for manager in net.managers] == ["standby"]
            await assert_master_is(net, server, "host-7")
            await net.cut("leaf-1:3")
            await net.settle()
            net.assert_healed()
        await net.settle()
        assert [manager.state for manager in net.managers] == ["master"] and net.tables().lids == lids
        await assert_master_is(net, server, "host-0")


async def test_opensm_hands_over_to_emu_and_takes_over_again(emulator):
    async with served(emulator) as (net, server):
        (server.folder / "quick.conf").write_text(QUICK_POLLS)
        async with server.start(*OPENSM, "-F", "quick.conf", "-p", 1):
            await net.settle()
            lids = net.tables().lids
            await net.start_manager("host-7", priority=9)
            await net.settle()
            assert [manager.state for manager in net.managers] == ["master"] and net.tables().lids == lids
            await assert_master_is(net, server, "host-7")
            assert "SMINFO_STANDBY" in await output_of(server, "sminfo", lid_of(net, "host-0"))
            await net.stop_manager()
            await net.settle()
            await assert_master_is(net, server, "host-0")


async def test_of_two_opensms_the_master_is_the_one_that_is_judged(emulator):
    async with served(emulator) as (net, server):
        (server.folder / "quick.conf").write_text(QUICK_POLLS)
        async with server.start(*OPENSM, "-p", 9) as first:
            await net.settle()
            async with server.start("opensm", "-f", "second.log", "-F", "quick.conf", at="host-7"):
                await net.settle()
                await assert_master_is(net, server, "host-0")
                first.kill()
                await first.wait()
                await net.settle()
                await assert_master_is(net, server, "host-7")
