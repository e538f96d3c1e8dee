import pytest
import trio

import emu

TREE = "fattree:radix=4,levels=2"


def states(net):
    return {net.fabric.nodes[each.at.guid].name: each.state for each in net.managers}


@pytest.mark.emu_seeds(2)
@pytest.mark.parametrize(
    ("priorities", "winner"), [((3, 9, 5), "host-3"), ((0, 0, 0), "host-0"), ((1, 2, 2), "host-3")]
)
async def test_priority_wins_and_then_the_lower_guid(emulator, priorities, winner):
    async with emulator.run(TREE, manager=False) as net:
        for host, priority in zip(("host-0", "host-3", "host-7"), priorities, strict=True):
            await net.start_manager(at=host, priority=priority)
        assert set(states(net).values()) == {"discovering"}
        await net.settle()
        assert [host for host, state in states(net).items() if state != "standby"] == [winner]
        assert [each.priority for each in net.managers] == list(priorities)
        net.assert_healed()


async def test_a_better_newcomer_is_handed_the_subnet_and_changes_no_lid_and_no_route(emulator):
    async with emulator.run("torus:4x5", priority=1) as net:
        await net.settle()
        await net.cut("sw-1-1:1")
        await net.settle()
        before = net.tables()
        await net.start_manager(at="host-7", priority=2)
        await net.settle()
        assert states(net) == {"host-0": "standby", "host-7": "master"}
        assert net.tables().lids == before.lids
        assert (net.tables().ports == before.ports).all()
        net.assert_healed()
        assert (await net.traffic(message_bytes=100, shifts=1)).sound


@pytest.mark.parametrize("end", ["stop_manager", "crash", "hang"])
async def test_a_standby_writes_nothing_and_takes_over_when_the_master_ends(emulator, end):
    async with emulator.run(TREE) as net:
        await net.settle()
        async with net.hold(source="host-7", method="Set") as held:
            await net.start_manager(at="host-7", priority=0)
            await net.cut("leaf-1:3")
            await trio.sleep(60)
            assert (states(net)["host-7"], held.packets) == ("standby", [])
        await getattr(net, end)("host-0")
        await trio.sleep(20)
        assert states(net)["host-7"] == "master"
        if end != "stop_manager":
            await (net.revive if end == "crash" else net.resume)("host-0")
            await trio.sleep(20)
            assert states(net) == {"host-0": "master", "host-7": "standby"}
        await net.settle()
        net.assert_healed()


@pytest.mark.parametrize("priority", [0, 15])
def test_a_second_manager_that_starts_at_any_smp_of_the_first_sweep_leaves_one_master(priority):
    async def scenario(emulator):
        async with emulator.run(TREE, priority=7) as net:
            await net.until_smp(emulator.seed)
            await net.start_manager(at="host-5", priority=priority)
            await net.settle()
            assert sorted(states(net).values()) == ["master", "standby"]
            assert states(net)["host-5"] == ("master" if priority else "standby")
            net.assert_healed()

    smps = emu.run(TREE).statistics.smps_sent
    assert smps > 150
    for smp in range(smps + 1):
        emu.Emulator(smp).execute(scenario)


@pytest.mark.parametrize("better", ["host-0", "host-4"])
async def test_when_two_subnets_merge_the_larger_keeps_its_lids(emulator, better):
    async with emulator.run("mesh:5", manager=False) as net:
        bridge = next(
            c for c in net.fabric.cables() if {net.fabric.nodes[e.guid].name for e in (c.a, c.b)} == {"sw-1", "sw-2"}
        )
        await net.cut(bridge)
        for host in ("host-0", "host-4"):
            await net.start_manager(at=host, priority=9 if host == better else 1)
        await net.settle()
        assert set(states(net).values()) == {"master"}
        net.assert_healed()
        larger = net.tables().lids
        assert sorted(larger.values()) == [1, 2, 3, 4, 5, 6]  # and the other side holds 1 to 4
        await net.restore(bridge)
        await net.settle()
        assert [host for host, state in states(net).items() if state == "master"] == [better]
        assert larger.items() < net.tables().lids.items()
        net.assert_healed()


async def test_a_split_gives_each_side_a_master_and_both_sides_are_judged(emulator):
    async with emulator.run("mesh:4") as net:
        await net.start_manager(at="host-3", priority=0)
        await net.settle()
        await net.crash("sw-1")
        with pytest.raises(emu.UnsoundError, match="has 0 masters"):
            await net.start_manager(at="host-2", priority=0)
            net.assert_healed()
        await net.settle()
        assert sorted(states(net).values()) == ["master", "master", "standby"]
        net.assert_healed()
        await (await net.port("sw-3")).set("LinearForwardingTable", b"\xff" * 64, path=(0,))
        with pytest.raises(emu.UnsoundError, match="sw-3 sends LID"):
            net.assert_healed()


async def test_misuse(emulator):
    async with emulator.run(TREE) as net:
        with pytest.raises(emu.UsageError, match="running already at host-0:1"):
            await net.start_manager()
        with pytest.raises(emu.UsageError, match="priority is a whole number from 0 to 15"):
            await net.start_manager(at="host-1", priority=16)
        with pytest.raises(emu.UsageError, match="no manager is running at host-1:1"):
            await net.stop_manager(at="host-1")
