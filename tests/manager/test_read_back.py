import pytest
import trio

import emu
from emu.study.hunt.helpers import forgets, misreports

TREE = "fattree:radix=4,levels=2"
EVERY_PAIR = 3 << 16


@pytest.mark.parametrize("quiet_s", [0, 95])
@pytest.mark.parametrize(
    ("at", "attribute", "modifier", "fields"),
    [
        ("host-5", "PortInfo", 0, {"lid": 2}),
        ("host-0", "PortInfo", 0, {"lid": 40}),
        ("sw-2-2", "PortInfo", 0, {"sm_lid": 7}),
        ("sw-2-2", "LinearForwardingTable", 0, {"ports": bytes([1]) * 64}),
        ("sw-2-2", "SwitchInfo", 0, {"linear_top": 3}),
        ("sw-2-2", "SLtoVLMappingTable", EVERY_PAIR, {"lanes": bytes([15]) * 16}),
    ],
)
async def test_whatever_is_scribbled_is_mended_in_time(emulator, quiet_s, at, attribute, modifier, fields):
    async with emulator.run("torus:3x6", engine="lash") as net:
        await net.settle()
        before = net.tables()
        await trio.sleep(quiet_s)
        await net.scribble(at, attribute, modifier, **fields)
        with pytest.raises(emu.UnsoundError):
            net.assert_healed()
        await trio.sleep(240)
        net.assert_healed()
        assert net.tables().lids == before.lids


async def test_a_bounce_is_mended_even_if_its_trap_is_lost_and_its_flag_is_cleared(emulator):
    async with emulator.run(TREE, sweep_interval_s=10_000) as net:
        await net.settle()
        async with net.faults(loss=1, method="Trap"):
            await net.flap("host-5")
            await net.scribble("leaf-2", "SwitchInfo", port_state_change=True)
        await trio.sleep(240)
        net.assert_healed()


async def test_reading_back_is_spread_evenly_and_writes_no_table(emulator):
    async with emulator.run("fattree:radix=6,levels=3") as net:
        await net.settle()
        brought_up, counts = net.statistics(), []
        await trio.sleep(5)
        for _ in range(24):
            before = net.statistics().smps_sent
            await trio.sleep(10)
            counts.append(net.statistics().smps_sent - before)
        assert max(counts) < sum(counts) / 10
        assert (net.statistics().sweeps, net.statistics().blocks_sent) == (1, brought_up.blocks_sent)


@pytest.mark.parametrize(
    "firmware",
    [
        forgets("LinearForwardingTable"),
        forgets("SwitchInfo"),
        forgets("PortInfo"),
        forgets("SLtoVLMappingTable"),
        misreports("LinearForwardingTable", ports=bytes(64)),
    ],
)
async def test_a_switch_that_keeps_lying_is_named_until_it_stops(emulator, firmware):
    def named():
        return [warning.split()[0] for warning in net.result().warnings if "keeps acknowledging" in warning]

    async with emulator.run("torus:3x6", engine="lash") as net:
        async with net.firmware("sw-1-3", firmware):
            await trio.sleep(240)
            assert named() == ["sw-1-3"]
        await trio.sleep(60)
        assert named() == []
        net.assert_healed()


@pytest.mark.parametrize(("spec", "loss"), [("torus:4x4", 0.5), ("fattree:radix=4,levels=3", 0.3)])
@pytest.mark.parametrize("seed", range(3))
def test_heavy_loss_slows_the_manager_and_leaves_no_trace_in_the_routes(spec, loss, seed):
    lossy = emu.run(spec, loss=loss, seed=seed)
    assert (lossy.sound, lossy.partial) == (True, False)
    assert lossy.routes_digest == emu.run(spec).routes_digest


async def test_after_silence_only_what_is_missing_is_asked_for(emulator):
    async with emulator.run("fattree:radix=6,levels=3") as net:
        async with net.faults(loss=1, destination="host-20", attribute="PortInfo"):
            await net.settle()
            first = net.statistics()
        await net.settle()
        net.assert_healed()
        asked = [event.details["smps"] for event in net.events if event.kind == "sweep_finished"]
        assert asked[1] < asked[0] / 10
        assert first.sweeps == 2


async def test_a_busy_switch_is_called_busy(emulator):
    async with emulator.run(TREE) as net, net.faults(busy=1, destination="spine-1"):
        await net.settle()
        assert any("only busy replies to Get NodeInfo" in warning for warning in net.result().warnings)
        assert not any("no answer" in warning for warning in net.result().warnings)


async def test_given_tables_are_not_installed_on_a_fabric_that_has_changed(emulator):
    async with emulator.run(TREE, tables=emu.route(emu.load_fabric(TREE), "minhop").tables) as net:
        await net.settle()
        await net.stop_manager()
        await net.cut("leaf-1:3")
        await net.start_manager()
        await net.settle()
        net.assert_healed()


async def test_traffic_leaves_out_a_host_that_is_cut_off(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.cut("host-7")
        await net.settle()
        result = await net.traffic("all-to-all", message_bytes=10, messages=1)
        assert (result.sent, result.failed) == (7 * 6, 0)


async def test_a_late_lid_that_lands_on_another_switch_is_undone(emulator):
    async with emulator.run(TREE, max_smps=16) as net:
        await net.until_phase("addressing")
        async with net.faults(method="Set", attribute="PortInfo", delay_s=50):
            await net.swap("leaf-0:3", "leaf-0:4")
            await trio.sleep(1e-4)
        await trio.sleep(50 + 240)
        net.assert_healed()
        assert net.statistics().sweeps > 2


async def test_fast_flaps_leave_no_pile_of_timers(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.flap("leaf-1:3", down_s=1e-5, up_s=1e-5, times=600)
        assert len(net._emulation.kernel.events) < 50
        await net.settle()
        net.assert_healed()


@pytest.mark.parametrize(
    "fields", [{"port_count": 0}, {"port_count": 1}, {"node_type": 0}, {"node_type": 1}, {"local_port": 0}]
)
async def test_a_switch_that_misreports_itself_for_a_while_breaks_nothing_for_good(emulator, fields):
    async with emulator.run("torus:3x3") as net:
        async with net.firmware("sw-1-1", misreports("NodeInfo", **fields)):
            await net.settle()
            assert any("cannot be true" in warning for warning in net.result().warnings) or fields == {"port_count": 1}
        await trio.sleep(240)
        net.assert_healed()


async def test_after_a_long_calm_fewer_switches_are_asked_and_any_cut_is_still_seen(emulator):
    async with emulator.run("fattree:radix=4,levels=3") as net, net.faults(loss=1, method="Trap"):
        for cable in list(net.fabric.cables())[::7]:
            await trio.sleep(330)
            await net.cut(cable)
            await net.settle()
            net.assert_healed()
            await net.restore(cable)
        await trio.sleep(331)
        asked = set()
        async with net.faults(attribute="SwitchInfo", method="Get", where=lambda p: asked.add(p.destination.guid)):
            await trio.sleep(10)
        assert 12 <= len(asked) <= 14 < len(net.fabric.switches)


async def test_a_cable_that_was_misreported_for_longer_than_a_cycle_is_put_right(emulator):
    async with emulator.run("torus:5") as net:
        async with net.firmware("sw-1", misreports("NodeInfo", local_port=1)):
            await trio.sleep(250)
        await trio.sleep(240)
        net.assert_healed()


async def test_a_break_whose_trap_is_lost_does_not_hold_a_sweep_up_for_long(emulator):
    async with emulator.run("fattree:radix=8,levels=3") as net, net.faults(loss=1, method="Trap"):
        await net.until_phase("programming")
        for port in range(5, 8):
            await net.cut(("leaf-0", port))
        await net.settle()
        net.assert_healed()
        assert trio.current_time() < 30


async def test_reading_into_a_break_does_not_delay_the_light_sweep_that_would_find_it(emulator):
    async with emulator.run("fattree:radix=8,levels=2") as net:
        await net.until_phase("programming")
        await net.reboot("spine-1")  # the Sets that it misses put it in doubt, so it is read back first
        await net.settle()
        async with net.faults(loss=1, method="Trap"):
            await net.cut("leaf-0:6")
            await net.cut("leaf-1:5")
            await net.settle()
        assert net.recoveries[-1].time_ns < 11e9


async def test_read_back_survives_a_sweep_that_dropped_nodes_and_made_no_new_view(emulator):
    async with emulator.run("torus:3x3") as net:
        await net.settle()
        await net.reboot("host-8")
        await net.hang("host-8")  # the sweep waits for it, after it has dropped the crashed switch
        await net.crash("sw-1-1")
        await trio.sleep(0.5)
        await net.cut("sw-2-2:2")  # this trap ends that sweep
        await trio.sleep(50e-6)
        await net.hang("host-0")  # and the next finds nothing, not even the manager's own node
        await trio.sleep(240)
        await net.resume("host-0")
        await net.resume("host-8")
        await net.settle()
        net.assert_healed()
