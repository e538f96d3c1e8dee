import attrs
import pytest
import trio

import emu
from emu.mad.port import _response
from emu.wire import administration
from emu.wire.path_records import PathRecord
from emu.wire.records import with_record

TREE = "fattree:radix=4,levels=2"
LEAF = (0, 1)


async def test_records_are_read_by_path_and_by_lid(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        port, leaf = await net.port("host-0"), net.fabric.node("leaf-0")
        info = await port.get("NodeInfo", path=LEAF)
        assert (info.node_guid, info.node_type, info.port_count, info.local_port) == (leaf.guid, 2, 4, 1)
        own = await port.get("PortInfo", path=LEAF)
        assert (own.lid, own.sm_lid) == (net.tables().lids[leaf.guid], port.lid)
        assert (await port.get("NodeDescription", lid=own.lid)).text == "leaf-0"
        block = await port.get("LinearForwardingTable", lid=own.lid)
        assert block.ports[port.lid] == 1
        assert (await port.get("PKeyTable", path=(0,))).data[:2] == b"\xff\xff"
        assert (await port.get("SMInfo", path=(0,))).state == 3
        assert (await port.path_record(own.lid)).destination_guid == leaf.guid


async def test_a_set_takes_a_record_or_bytes_and_changes_only_what_was_changed(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.stop_manager()
        port = await net.port("host-0")
        before = await port.get("PortInfo", path=(0,))
        after = await port.set("PortInfo", attrs.evolve(before, sm_lid=77), path=(0,))
        assert after == attrs.evolve(before, sm_lid=77)
        assert (after.state, port.sm_lid) == (4, 77)
        await port.set("LinearForwardingTable", bytes([255]) * 64, path=LEAF, modifier=0)
        assert not net.check().sound


async def test_a_refusal_and_a_timeout_say_what_was_asked(emulator):
    async with emulator.run(TREE, manager=False) as net:
        port = await net.port("host-0", timeout_s=0.01, retries=2)
        with pytest.raises(emu.RequestError, match=r"PortInfo of port 9 at directed path 0,1 was refused") as refusal:
            await port.get("PortInfo", path=LEAF, modifier=9)
        assert refusal.value.status == 0x1C
        await net.cut("leaf-0:3")
        started_s = trio.current_time()
        with pytest.raises(emu.RequestError, match="no answer to Get NodeInfo at directed path 0,1,3") as silence:
            await port.get("NodeInfo", path=(0, 1, 3))
        assert silence.value.status is None
        assert trio.current_time() - started_s == pytest.approx(0.03)
        async with net.faults(busy=1):
            with pytest.raises(emu.RequestError, match="only busy replies"):
                await port.get("NodeInfo", path=LEAF)


@pytest.mark.parametrize("window", [1, 3])
async def test_tasks_share_the_window(emulator, window):
    async with emulator.run(TREE, manager=False) as net, net.hold(method="Get") as held:
        port, answers = await net.port("host-0", window=window), []

        async def ask():
            answers.append(await port.get("NodeInfo", path=LEAF))

        async with trio.open_nursery() as nursery:
            for _ in range(6):
                nursery.start_soon(ask)
            for _ in range(6 // window):
                await trio.sleep(0.01)
                assert len(held.packets) == window
                await held.release()
        assert len(answers) == 6


async def test_two_ports_on_one_adapter_get_their_own_replies(emulator):
    async with emulator.run(TREE) as net:
        names = {}

        async def ask(path):
            names[path] = (await (await net.port("host-0")).get("NodeDescription", path=path)).text

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, LEAF)
            nursery.start_soon(ask, (0, 1, 3))
        assert names == {LEAF: "leaf-0", (0, 1, 3): "spine-0"}
        await net.settle()
        net.assert_healed()


async def test_a_trap_arrives_and_is_repeated_until_it_is_repressed(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.stop_manager()
        port = await net.port("host-0")
        await net.cut("host-1")
        first, second = await port.receive(), await port.receive()
        assert (first.method, first.record.trap_number) == ("Trap", 128)
        assert first.source_lid == second.source_lid == net.tables().lids[net.fabric.node("leaf-0").guid]
        await port.reply(second)
        with trio.move_on_after(5) as silence:
            await port.receive()
        assert silence.cancelled_caught


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda port: port.get("Nodeinfo", path=LEAF), "one of Notice, NodeDescription"),
        (lambda port: port.get("NodeInfo"), "either a path"),
        (lambda port: port.get("NodeInfo", path=LEAF, lid=1), "either a path"),
        (lambda port: port.get("NodeInfo", path=(1,)), "a path is 0 and then"),
        (lambda port: port.get("NodeInfo", path="0,1"), "a path is 0 and then"),
        (lambda port: port.get("NodeInfo", path=(0,) * 65), "up to 63"),
        (lambda port: port.get("NodeInfo", lid=0), "lid is a whole number from 1"),
        (lambda port: port.get("PortInfo", path=LEAF, modifier=-1), "modifier is a whole number"),
        (lambda port: port.set("LinearForwardingTable", b"\1", path=LEAF), "is 64 bytes, not 1"),
        (lambda port: port.set("PortInfo", 5, path=LEAF), "its own record or 64 bytes"),
    ],
)
async def test_misuse_is_refused_before_anything_is_sent(emulator, call, message):
    async with emulator.run(TREE, manager=False) as net:
        port, digest = await net.port("host-0"), emulator.trace_digest
        with pytest.raises(emu.UsageError, match=message):
            await call(port)
        assert emulator.trace_digest == digest


async def test_a_field_that_does_not_fit_is_named_and_a_closed_port_says_so(emulator):
    async with emulator.run(TREE, manager=False) as net:
        port = await net.port("host-0")
        info = await port.get("PortInfo", path=(0,))
        with pytest.raises(emu.UsageError, match="lid is from 0 to 65535, not 70000"):
            await port.set("PortInfo", attrs.evolve(info, lid=70_000), path=(0,))
    with pytest.raises(emu.UsageError, match="closed"):
        await port.get("NodeInfo", path=(0,))


@pytest.mark.parametrize("field", [{"mtu": 4096}, {"destination_lid": 1 << 16}, {"partition_key": None}])
def test_a_path_record_whose_field_does_not_fit_is_refused_in_words(field):
    query = administration.path_query(1, PathRecord())
    for build in (with_record, lambda *given: _response(*given, 0, 0)):
        with pytest.raises(emu.UsageError, match=f"{next(iter(field))} is a whole number"):
            build(query, PathRecord(**field))
