import pytest
import trio

import emu
from emu.base.errors import RoutingError
from emu.formats.fabrics.load import parse_fabric
from emu.wire.mad import SET

TREE = "fattree:radix=4,levels=2"


def sweeps(net):
    return [event.details for event in net.events if event.kind == "sweep_finished"]


def reasons(net):
    return [event.details["reason"] for event in net.events if event.kind == "sweep_started"]


def with_spare_ports(spec):
    fabric = emu.load_fabric(spec)
    for switch in fabric.switches:
        switch.port_count += 2
    return fabric


@pytest.mark.parametrize(("switch", "port", "switches_left"), [("sw-1", 1, 2), ("sw-1", 2, 1), ("sw-2", 3, 3)])
async def test_a_port_that_never_answers_leaves_a_partial_result_that_loads(
    emulator, tmp_path, switch, port, switches_left
):
    async with emulator.run("mesh:3") as net:
        async with net.faults(loss=1, destination=switch, attribute="PortInfo", where=lambda p: p.modifier == port):
            await net.settle()
            result = net.result()
        path = {"sw-1": "0,1,1", "sw-2": "0,1,1,1"}[switch]
        assert result.partial
        assert not result.sound
        assert (
            f"the result is partial: no answer to Get PortInfo of port {port} at directed path {path}"
            in result.warnings
        )
        result.write(tmp_path)
        assert len(emu.load_fabric(tmp_path / "fabric.net").switches) == switches_left
        await net.settle()
        net.assert_healed()


@pytest.mark.emu_seeds(12)
@pytest.mark.parametrize("max_smps", [4, 64])
async def test_parallel_cables_and_slow_replies_give_one_switch_info_query_per_switch(emulator, max_smps):
    asked = []
    async with (
        emulator.run("mesh:2,parallel=8", max_smps=max_smps) as net,
        net.faults(attribute="SwitchInfo", method="GetResp", delay_s=1e-3, jitter_s=1e-3),
        net.faults(attribute="NodeInfo", jitter_s=1e-4),
        net.faults(attribute="SwitchInfo", method="Get", where=lambda packet: asked.append(packet.destination.name)),
    ):
        await net.until_phase("addressing")
        assert sorted(asked) == ["sw-0", "sw-1"]
        await net.settle()
        net.assert_healed()


@pytest.mark.parametrize("smp", range(4, 150, 5))
async def test_a_host_that_moves_in_mid_sweep_is_no_duplicate(emulator, smp):
    async with emulator.run(with_spare_ports(TREE)) as net:
        await net.until_smp(smp)
        await net.move(net.fabric.cable("host-1").b, "leaf-3:5")
        await net.settle()
        net.assert_healed()
        assert not any("duplicate" in warning for sweep in sweeps(net) for warning in sweep["warnings"])
        assert len(sweeps(net)) > 1 or smp < 15


@pytest.mark.emu_seeds(3)
@pytest.mark.parametrize("from_power_on", [False, True])
async def test_two_hosts_with_one_guid_are_both_named_and_the_rest_is_routed(emulator, from_power_on):
    async with emulator.run(TREE) as net:
        if not from_power_on:
            await net.settle()
        await net.duplicate_guid("host-7", like="host-1")
        await net.settle()
        result = net.result()
        (warning,) = [warning for warning in result.warnings if "duplicate" in warning]
        assert f"{net.fabric.node('host-1').guid:#018x} at directed paths 0,1,2 and 0,1," in warning
        assert len(result.fabric.hosts) == 7
        assert emu.check(result.fabric, result.tables).sound
        await net.restore_guid("host-7")
        await net.settle()
        net.assert_healed()


@pytest.mark.emu_seeds(5)
async def test_two_switches_with_one_guid_are_named(emulator):
    async with emulator.run("torus:4x4") as net:
        await net.settle()
        await net.duplicate_guid("sw-2-2", like="sw-0-1")
        await net.settle()
        result = net.result()
        assert sum("duplicate" in warning for warning in result.warnings) == 1
        assert sorted(set(net.fabric.nodes) - set(result.fabric.nodes)) == sorted(
            net.fabric.node(name).guid for name in ("sw-2-2", "host-10")
        )
        assert emu.check(result.fabric, result.tables).sound


async def test_the_managers_own_switch_is_silent_for_one_sweep(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        before = net.result()
        await net.hang("leaf-0")
        await net.sweep()
        assert (await net.until_event("sweep_finished")).details["outcome"] == "partial"
        await net.resume("leaf-0")
        assert (await net.until_event("sweep_finished")).details["outcome"] == "complete"
        net.assert_healed()
        assert net.tables().lids == before.tables.lids
        assert net.result().routes_digest == before.routes_digest


@pytest.mark.parametrize("engine", ["ftree", "minhop", "updn", "auto"])
async def test_a_leaf_that_was_absent_at_first_is_routed_when_it_returns(emulator, engine):
    async with emulator.run(TREE, engine=engine) as net:
        await net.crash("leaf-2")
        await net.settle()
        assert net.check().host_ports == 6
        await net.revive("leaf-2")
        await net.settle()
        assert net.check().host_ports == 8
        net.assert_healed()


@pytest.mark.parametrize("fault", ["cable", "switch"])
@pytest.mark.parametrize("share", range(2))
def test_thirteen_switches_under_lash_survive_a_loss_at_each_point_of_a_sweep(fault, share):
    fabric = emu.irregular(13, degree=3, seed=1)
    trunks = [c for c in fabric.cables() if all(fabric.nodes[end.guid].is_switch for end in (c.a, c.b))]

    async def scenario(emulator):
        async with emulator.run(fabric, engine="lash") as net:
            await net.until_smp(emulator.seed)
            if fault == "cable":
                await net.cut(trunks[emulator.seed % len(trunks)])
            else:
                await net.crash(fabric.switches[1 + emulator.seed % 12])
            await net.settle()
            net.assert_healed()

    points = emu.run(fabric, engine="lash").statistics.smps_sent
    assert points > 300
    for smp in range(1 + share, points + 1, 2):
        emu.Emulator(smp).execute(scenario)


async def test_a_trap_is_repressed_and_starts_one_sweep(emulator):
    traps = []
    async with emulator.run(TREE) as net:
        await net.settle()
        async with net.faults(attribute="Notice", where=lambda packet: traps.append(packet.method)):
            await net.cut("leaf-0:3")
            await trio.sleep(5)
        assert traps == ["Trap", "TrapRepress"]
        assert reasons(net) == ["start", "trap"]
        assert net.recoveries[0].time_ns < 1e6


async def test_a_quiet_fabric_gets_only_light_sweeps(emulator):
    async with emulator.run(TREE, read_back=False) as net:
        await net.settle()
        sent = net.statistics().smps_sent
        await trio.sleep(35)
        assert (net.statistics().sweeps, net.statistics().smps_sent - sent) == (1, 3 * 7)


async def test_only_changed_blocks_are_sent_and_lids_stay(emulator):
    async with emulator.run("fattree:radix=8,levels=3", engine="ftree") as net:
        await net.settle()
        before = net.tables()
        await net.cut("leaf-3:5")
        await net.settle()
        after, recovery = net.tables(), net.recoveries[-1]
        changed = [(row, lid) for row, lid in zip(*(before.ports != after.ports).nonzero(), strict=True)]
        assert after.lids == before.lids
        assert recovery.entries_changed == len(changed) > 0
        blocks = len({(row, lid // 64) for row, lid in changed})
        assert blocks <= recovery.blocks_sent <= 1.1 * blocks  # a few have entries in two rounds


@pytest.mark.parametrize(("spec", "engine"), [("torus:4x5", "lash"), (TREE, "ftree"), (TREE, "minhop")])
async def test_a_restarted_manager_changes_nothing_even_after_a_repair(emulator, spec, engine):
    async with emulator.run(spec, engine=engine) as net:
        await net.settle()
        await net.cut(net.path("host-0", "host-7").cables[1])
        await net.settle()
        before = net.tables()
        await net.restart_manager(at="host-5")
        await trio.sleep(15)
        assert net.tables().lids == before.lids
        assert (net.tables().ports == before.ports).all()
        assert sum(sweep["blocks_sent"] for sweep in sweeps(net)[2:]) == 0
        net.assert_healed()


async def test_the_old_tables_stay_when_the_engine_cannot_route(emulator):
    def once(fabric, options, previous):
        if previous is not None:
            raise RoutingError("it needs every cable")
        return emu.route(fabric, "minhop")

    async with emulator.run(TREE, engine=once) as net:
        await net.settle()
        before = net.tables()
        await net.cut("leaf-1:3")
        await net.settle()
        assert (net.tables().ports == before.ports).all()
        assert "it needs every cable" in net.recoveries[-1].routing_error
        assert any("the old tables stay" in warning for warning in net.result().warnings)
        await net.restore("leaf-1:3")
        await net.settle()
        net.assert_healed()


async def test_a_set_that_lands_long_after_its_retry_is_undone(emulator):
    async with emulator.run(TREE, engine="minhop") as net:
        caught = []
        first_set = {"attribute": "LinearForwardingTable", "method": "Set", "destination": "leaf-1"}
        async with net.hold(**first_set, where=lambda packet: not caught and not caught.append(packet)):
            await net.settle()
            await net.cut("leaf-1:3")
            await trio.sleep(5)
        assert caught[0].data[3] == SET
        await trio.sleep(1e-3)
        assert not net.check().sound
        await net.settle()
        net.assert_healed()


async def test_busy_replies_are_asked_again(emulator):
    async with emulator.run(TREE) as net, net.faults(busy=0.2):
        await net.settle()
        net.assert_healed()
        assert net.statistics().smps_retried > 20


@pytest.mark.emu_seeds(3)
async def test_a_twin_switch_is_found_even_where_it_hides_behind_a_hosts_port(emulator):
    """The twin answers on port 2, where the true switch has a host, before that port has been asked."""
    fabric = parse_fabric(
        'Hca 1 "h"\n[1] "top"[1]\n\nSwitch 3 "top"\n[1] "h"[1]\n[2] "true"[1]\n[3] "twin"[2]\n\n'
        'Switch 2 "true"\n[1] "top"[2]\n[2] "hidden"[1]\n\nSwitch 2 "twin"\n[2] "top"[3]\n\n'
        'Hca 1 "hidden"\n[1] "true"[2]\n'
    )
    async with emulator.run(fabric, max_smps=1) as net:
        await net.duplicate_guid("twin", like="true")
        await net.settle()
        result = net.result()
        assert sorted(host.name for host in result.fabric.hosts) == ["h", "hidden"]
        assert any("directed paths 0,1,2 and 0,1,3" in warning for warning in result.warnings)
