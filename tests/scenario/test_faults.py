import pytest
import trio

import emu
from tests.manager.test_healing import TREE, with_spare_ports


@pytest.mark.parametrize(
    ("fault", "inverse"),
    [
        (lambda n: n.cut("leaf-1:3"), lambda n: n.restore("leaf-1:3")),
        (lambda n: n.degrade("leaf-1:3", width=1, speed="fdr10"), lambda n: n.restore("leaf-1:3")),
        (lambda n: n.move("leaf-1:1", "leaf-2:5"), lambda n: n.move("leaf-2:5", "leaf-1:1")),
        (lambda n: n.swap("leaf-1:1", "leaf-2:1"), lambda n: n.swap("leaf-1:1", "leaf-2:1")),
        (lambda n: n.plug("leaf-1:5", "spine-0:5"), lambda n: n.unplug("leaf-1:5")),
        (lambda n: n.plug("leaf-1:5", "spine-0:5", speed="hdr"), lambda n: n.unplug("leaf-1:5")),
        (lambda n: n.crash("spine-1"), lambda n: n.revive("spine-1")),
        (lambda n: n.crash("host-3"), lambda n: n.revive("host-3")),
        (lambda n: n.add_host("new", at="leaf-1:5"), lambda n: n.remove("new")),
        (lambda n: n.add_switch("new", ports=4, cables={1: "leaf-0:5", 2: "leaf-1:5"}), lambda n: n.remove("new")),
    ],
)
async def test_the_manager_follows_a_fault_and_its_inverse(emulator, fault, inverse):
    async with emulator.run(with_spare_ports(TREE)) as net:
        await net.settle()
        before = net.result()
        await fault(net)
        await net.settle()
        net.assert_healed()
        assert net.result().fabric != before.fabric
        await inverse(net)
        await net.settle()
        net.assert_healed()
        assert net.result().fabric == before.fabric


async def test_a_reboot_loses_the_tables_and_a_hang_does_not(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.hang("spine-0")
        assert net.check().sound
        await net.reboot("spine-0")
        tables = net.tables()
        assert (tables.ports[tables.rows[net.fabric.node("spine-0").guid]] == 255).all()
        await net.settle()
        net.assert_healed()


async def test_a_flapping_cable_ends_up_active(emulator):
    async with emulator.run(TREE) as net:
        await net.flap("leaf-0:3", down_s=1e-4, up_s=2e-4, times=5)
        await net.settle()
        net.assert_healed()
        assert [event.details["action"] for event in net.events if event.kind == "fault"] == ["cut", "restore"] * 5


@pytest.mark.parametrize(("port", "method"), [("host-0:1", "Get"), ("leaf-0:1", "GetResp")])
async def test_a_one_way_rule_sees_one_direction(emulator, port, method):
    seen = set()
    async with emulator.run(TREE) as net:
        async with net.faults(cable=port, one_way=True, attribute="NodeInfo", where=lambda p: seen.add(p.method)):
            await net.settle()
        assert seen == {method}


async def test_triggers_return_at_the_exact_moment(emulator):
    async with emulator.run(TREE, max_smps=1) as net:
        await net.until_smp(17)
        assert net.statistics().smps_sent == 17
        await net.until_phase("programming")
        assert net.statistics().blocks_sent == 0
        packet = await net.until_packet(attribute="LinearForwardingTable", destination="spine-1")
        assert (packet.method, packet.modifier, packet.path) == ("Set", 0, (0, 1, 4))


async def test_a_dropped_packet_is_sent_again(emulator):
    async with emulator.run(TREE) as net:
        async with net.hold(attribute="SwitchInfo") as held:
            await held.wait()
            await held.drop()
        await net.settle()
        assert net.statistics().smps_retried == 1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda n: n.cut("leaf-0:9"), "no port 9"),
        (lambda n: n.move("leaf-0:1", "leaf-0:2"), "not a free port"),
        (lambda n: n.degrade("leaf-0:1", speed="warp"), "speed is one of"),
        (lambda n: n.degrade("leaf-0:1", speed=100), "speed is one of"),
        (lambda n: n.flap("leaf-0:1", up_s=float("nan"), times=2), "up_s is a time"),
        (lambda n: n.degrade("leaf-0:1", width=3), "lanes wide"),
        (lambda n: n.faults(loss=2).__aenter__(), "probability"),
        (lambda n: n.faults(delay_s=-1).__aenter__(), "time in seconds"),
        (lambda n: n.until_packet(attribute="Portinfo"), "attribute is one of"),
        (lambda n: n.until_phase("lunch"), "a phase is one of"),
        (lambda n: n.start_manager(), "running already"),
    ],
)
async def test_misuse_is_refused_and_changes_nothing(emulator, misuse, message):
    async with emulator.run(TREE) as net:
        with pytest.raises(emu.UsageError, match=message):
            await misuse(net)
        await net.settle()
        net.assert_healed()


def test_racing_fault_tasks_give_one_trace():
    async def scenario(emulator):
        async def racer(port):
            await trio.sleep(1e-4)
            async with net.faults(loss=0.1):
                await net.flap(port)

        async with emulator.run("torus:3x3") as net:
            async with trio.open_nursery() as nursery:
                for port in ("sw-0-0:1", "sw-1-1:1", "sw-2-2:1", "sw-0-1:3", "sw-2-1:3"):
                    nursery.start_soon(racer, port)
            await net.settle()
        return emulator.trace_digest

    assert len({emu.Emulator(5).execute(scenario) for _ in range(6)}) == 1


async def test_no_task_outlives_the_block_and_the_subnet_then_refuses(emulator):
    tasks = trio.lowlevel.current_statistics().tasks_living
    async with emulator.run(TREE) as net:
        assert trio.lowlevel.current_statistics().tasks_living == tasks + 6 + 2
    assert trio.lowlevel.current_statistics().tasks_living == tasks
    with pytest.raises(emu.UsageError, match="stopped"):
        await net.settle()


async def test_a_path_ends_at_a_cable_that_is_not_active(emulator):
    async with emulator.run(TREE) as net:
        await net.until_phase("activation")
        assert net.path("host-0", "host-7").outcome.key == "inactive_cable"
        await net.settle()
        assert net.path("host-0", "host-7").delivered
