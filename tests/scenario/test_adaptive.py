"""Adaptive routing from end to end: the switches, emu's manager, and RxD."""

import numpy as np
import pytest
import trio

import emu
from emu.wire.adaptive import ENTRY, FREE, STATIC, ARInfo, pack_groups

TREE = "fattree:radix=8,levels=2"
SMALL = "fattree:radix=4,levels=3"


def uplinks(net, name):
    node = net.fabric.node(name)
    return [port for port, link in sorted(node.links.items()) if net.fabric.nodes[link.peer_guid].is_switch]


def group(net, switch="leaf-0", host="host-31"):
    return net.tables().output_ports(net.fabric.node(switch).guid, lid_of(net, host))


def lid_of(net, host):
    return net.tables().lids[net.fabric.node(host).address(1).guid]


async def stream(net, size=1 << 18):
    """The packets that each uplink of leaf-0 carries for one message from host-0 to host-31."""
    a, b = await net.endpoint("host-0"), await net.endpoint("host-31")
    before = [net.counters(("leaf-0", port)).packets_sent for port in uplinks(net, "leaf-0")]
    await a.send(b.address, bytes(size))
    assert await b.receive() == bytes(size)
    return [
        net.counters(("leaf-0", port)).packets_sent - old
        for port, old in zip(uplinks(net, "leaf-0"), before, strict=True)
    ]


async def test_a_permutation_gets_most_of_the_link_rate_with_no_resend(emulator):
    async with emulator.run("fattree:radix=8,levels=3", engine="ar_ftree") as net:
        result = await net.traffic("permutation")
        assert (result.sound, result.retransmits) == (True, 0)
        assert result.link_rate_share > 0.75


@pytest.mark.parametrize(("options", "used"), [({}, 4), ({"ar_sl_mask": 0xFFFE}, 1), ({"ar_mode": 0}, 1)])
async def test_one_flow_takes_every_uplink_if_its_sl_adapts(emulator, options, used):
    async with emulator.run(TREE, engine="ar_updn", **options) as net:
        await net.settle()
        counts = [count for count in await stream(net) if count]
        assert (len(counts), len(group(net))) == (used, used)
        assert max(counts) - min(counts) <= 2


async def test_a_switch_goes_round_its_own_dead_uplink_with_no_manager(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        await stream(net, 1)
        await net.stop_manager()
        await net.cut(("leaf-0", uplinks(net, "leaf-0")[0]))
        async with net.watch(kind="data", destination="host-31") as arrived:
            counts = await stream(net)
        assert counts[0] == 0
        assert len(arrived) == sum(counts)


async def test_a_slow_member_gets_less(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.degrade(("leaf-0", uplinks(net, "leaf-0")[0]), width=1, speed="SDR")
        await net.settle()
        slow, *others = await stream(net)
        assert 3 * slow < min(others)


async def test_management_packets_keep_the_static_port(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        port, lid = await net.port("host-0"), lid_of(net, "host-31")
        static = net.tables().port(net.fabric.node("leaf-0").guid, lid)
        async with net.watch(cable=("leaf-0", static), one_way=True, attribute="NodeInfo") as crossed:
            for _ in range(8):
                await port.get("NodeInfo", lid=lid)
        assert len(crossed) == 8


@pytest.mark.parametrize("fault", [{"loss": 0.03}, {"duplicate": 0.05, "jitter_s": 5e-6}, {"corrupt": 0.03}])
async def test_delivery_stays_exactly_once_and_in_order(emulator, fault):
    async with emulator.run(SMALL, engine="ar_updn") as net:
        await net.settle()
        async with net.faults(kind="data", **fault):
            result = await net.traffic("permutation", message_bytes=20_000, messages=6)
        assert (result.sound, result.delivered) == (True, 16 * 6)


@pytest.mark.parametrize("engine", ["ar_updn", "ar_ftree"])
@pytest.mark.parametrize("lmc", [0, 1])
async def test_groups_follow_a_loss_and_a_repair_and_return_after_a_reboot(emulator, engine, lmc):
    async with emulator.run(TREE, engine=engine, lmc=lmc) as net:
        await net.settle()
        whole = group(net)
        for fault, count in ((net.crash, 3), (net.revive, 4)):
            await fault("spine-1")
            await net.settle()
            net.assert_healed()
            assert len(group(net)) == count
        await net.crash("leaf-1")
        await net.revive("leaf-1")
        assert net.fabric.node("leaf-1").guid not in net.tables().groups.sl_masks
        await net.settle()
        net.assert_healed()
        assert (group(net), len(group(net, "leaf-1"))) == (whole, 4)


@pytest.mark.parametrize("engine", ["ar_updn", "ar_ftree"])
async def test_a_drain_loses_no_packet_and_leaves_the_spine_idle(emulator, engine):
    async with emulator.run(TREE, engine=engine) as net:
        await net.settle()
        async with trio.open_nursery() as nursery:

            async def drain():
                await trio.sleep(2e-4)
                await net.drain("spine-1")

            nursery.start_soon(drain)
            result = await net.traffic("ring", hosts=["host-0", "host-31"], message_bytes=1 << 20, messages=30)
        await net.settle()
        assert (result.sound, result.retransmits, result.discards) == (True, 0, 0)
        assert sorted(await stream(net))[0] == 0


SCRIBBLES = {
    "ARInfo": ARInfo(enabled=True, sl_mask=2).pack(),
    "ARGroupTable": pack_groups([[1, 2]]),
    "ARLinearForwardingTable": np.array([(FREE, 1, 7), (STATIC, 1, 0)] * 8, ENTRY).tobytes(),
}


@pytest.mark.parametrize("attribute", SCRIBBLES)
async def test_the_manager_mends_what_someone_else_wrote(emulator, attribute):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        digest = net.tables().digest(net.fabric)
        await (await net.port("leaf-1")).set(attribute, SCRIBBLES[attribute], path=(0,))
        assert net.tables().digest(net.fabric) != digest
        await trio.sleep(220)
        assert net.tables().digest(net.fabric) == digest


async def test_a_manager_of_fixed_paths_turns_adaptation_off(emulator):
    async with emulator.run(TREE, engine="ftree") as net:
        await net.settle()
        await (await net.port("leaf-1")).set("ARInfo", ARInfo(enabled=True).pack(), path=(0,))
        assert net.tables().groups is not None
        await net.restart_manager()
        await net.settle()
        assert net.tables().groups is None


async def test_a_new_manager_leaves_the_right_groups_in_use(emulator):
    async with emulator.run(SMALL, engine="ar_ftree") as net:
        await net.settle()
        async with net.watch(method="Set", where=lambda packet: packet.attribute.startswith("AR")) as writes:
            await net.restart_manager()
            await net.settle()
        net.assert_healed()
        assert not writes


async def test_given_static_tables_get_the_groups_of_an_adaptive_engine(emulator):
    tables = emu.route(emu.load_fabric(TREE), "ftree").tables
    async with emulator.run(TREE, engine="ar_updn", tables=tables) as net:
        await net.settle()
        assert len(group(net)) == 4


@pytest.mark.parametrize("spec", [SMALL + ",cut=2", "torus:4x4,parallel=2"])
async def test_multicast_trees_close_no_loop_with_any_choice(emulator, spec):
    async with emulator.run(spec, engine="ar_updn", partitions=["Default=0x7fff, ipoib: ALL=full;"]) as net:
        await net.settle()
        verdict = net.check()
        assert verdict.sound and verdict.multicast is not None and verdict.adaptive_switches
