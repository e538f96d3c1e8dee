"""Two cables change places while tables in use are being written."""

import pytest
import trio

import emu
from emu.base.randomness import Stream
from tests.manager.test_updates import trunks

ON_THE_FIRST_CABLE_NS = 200
FABRICS = [("torus:3x4", "updn"), ("fattree:radix=4,levels=3", "ftree"), ("irregular:10", "auto")]


def node_at(fabric, path):
    node = fabric.node("host-0")
    for port in path[1:]:
        node = fabric.nodes[node.links[port].peer_guid]
    return node


async def swap_during_an_update(net, seed):
    """Returns the Sets that left the manager until it next swept, and whether a block reached another switch."""
    stream, before = Stream(seed, "swaps"), net.fabric.copy()
    broken, one, other = stream.sample(trunks(net.fabric), 3)
    await net.cut(broken)
    if seed % 2:
        await net.settle()
        await net.restore(broken)
    await net.until_phase("programming")
    async with (
        net.watch(method="Set", cable="host-0", one_way=True) as sent,
        net.watch(method="Set", attribute="LinearForwardingTable") as blocks,
    ):
        await trio.sleep(stream.below(15_000) * 1e-9)
        await net.swap(one.a, other.b)
        await net.until_event("sweep_finished")
    await net.settle()
    net.assert_healed()
    return sent, any(block.destination.guid != node_at(before, block.path).guid for block in blocks)


@pytest.mark.emu_seeds(8)
@pytest.mark.parametrize(("spec", "engine"), FABRICS)
async def test_nothing_is_set_after_the_trap_and_only_a_stray_block_makes_a_loop(emulator, spec, engine):
    async with emulator.run(spec, engine=engine) as net:
        await net.settle()
        sent, went_astray = await swap_during_an_update(net, emulator.seed)
        swap_ns = next(event.time_ns for event in net.events if event.details.get("action") == "swap")
        trap_ns = next(event.time_ns for event in net.events if event.kind == "trap" and event.time_ns > swap_ns)
        assert not [packet for packet in sent if packet.time_ns > trap_ns + ON_THE_FIRST_CABLE_NS]
        assert went_astray or not any(recovery.forwarding_loop for recovery in net.recoveries)
        assert net.recoveries[-1].finished_ns < swap_ns + 2_000_000


@pytest.mark.emu_seeds(2)
@pytest.mark.parametrize(("spec", "engine"), FABRICS)
async def test_without_traps_the_stray_blocks_are_still_mended(emulator, spec, engine):
    async with emulator.run(spec, engine=engine) as net:
        await net.settle()
        async with net.faults(method="Trap", loss=1):
            _, went_astray = await swap_during_an_update(net, emulator.seed)
        assert went_astray or not any(recovery.forwarding_loop for recovery in net.recoveries)


async def test_a_link_that_keeps_flapping_does_not_keep_a_cut_from_healing(emulator):
    async with emulator.run("torus:4x4", engine="updn") as net, trio.open_nursery() as nursery:
        await net.settle()
        cable = net.path("host-1", "host-10").cables[1]
        await net.cut(cable)
        await net.until_phase("programming")
        nursery.start_soon(lambda: net.flap("host-7", down_s=1e-5, up_s=1e-5, times=200))
        await trio.sleep(3e-3)
        assert not emu.check(net.fabric, net.tables()).looping_entries
        assert cable not in net.path("host-1", "host-10").cables
        assert net.path("host-1", "host-10").delivered
        nursery.cancel_scope.cancel()
