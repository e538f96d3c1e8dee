import numpy as np
import pytest
import trio

import emu
from emu.wire import mad
from emu.wire.datagram import decode

TREE = "fattree:radix=4,levels=2"
BIG = bytes(range(251)) * 4000


async def two_ends(net, settings=None, far="host-7"):
    await net.settle()
    return await net.endpoint("host-0", settings), await net.endpoint(far, settings)


async def test_messages_carry_their_source_tag_and_data(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        c = await net.endpoint("host-3")
        await a.send(b.address, BIG, tag=7, data=9)
        await c.send("host-7", np.arange(3, dtype=np.uint8), tag=7)
        await a.send(b.address, b"plain")
        await b.send(b.address, b"to itself", tag=1)
        assert await b.receive(source="host-3", tag=7) == b"\0\1\2"
        assert await b.peek(tag=8) is None
        assert await b.receive() == b"plain"
        assert await b.peek(tag=7) == await b.receive_message(ignore=-1) == emu.Message(BIG, a.address, 7, 9)
        assert (await b.peek(tag=1, claim=True)).payload == b"to itself"
        assert (a.statistics().completed, a.statistics().retransmits) == (2, 0)
        assert await net.endpoint("host-0") is a


async def test_a_send_before_the_bring_up_waits_for_it(emulator):
    async with emulator.run(TREE) as net:
        a, b = await net.endpoint("host-0"), await net.endpoint("host-7")
        await a.send(b.address, b"early")
        assert await b.receive() == b"early"


async def test_the_slowest_link_causes_no_retransmission(emulator):
    async with emulator.run(TREE) as net:
        await net.degrade("host-7", width=1, speed="SDR")
        a, b = await two_ends(net)
        await a.send(b.address, BIG)
        assert a.statistics().retransmits == 0


async def test_truncation(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        await a.send(b.address, b"too long")
        with pytest.raises(emu.TruncatedError, match="8 bytes met a receive of 3") as caught:
            await b.receive(max_bytes=3)
        assert caught.value.received == b"too"


async def test_rma_and_atomics_under_faults(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        memory, counter = bytearray(20_000), np.zeros(1, np.int64)
        region, counter_region = await b.register(memory), await b.register(counter)
        async with net.faults(loss=0.2, duplicate=0.2, corrupt=0.05):
            await a.write(region, BIG[:19_000], offset=1000, data=5)
            assert (await b.written()).data == 5
            assert await a.read(region, offset=1000) == memory[1000:] == BIG[:19_000]
            assert [await a.atomic(counter_region, "sum", 1) for _ in range(20)] == list(range(20))
            assert await a.atomic(counter_region, "cswap", [-1], compare=[20]) == [20]
            await b.deregister(region)
            with pytest.raises(emu.AccessError):
                await a.read(region)
        assert counter[0] == -1


async def test_full_queues_make_callers_wait_their_turn(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net, emu.RxdSettings(queue_size=2))
        received = []

        async def receive():
            received.append(await b.receive())

        async with trio.open_nursery() as nursery:
            for number in range(20):
                nursery.start_soon(a.send, b.address, b"%d" % number)
                nursery.start_soon(receive)
        assert received == [b"%d" % number for number in range(20)]


async def test_cancelled_calls_lose_nothing_and_free_their_places(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net, emu.RxdSettings(queue_size=2))
        await a.send(b.address, b"", tag=0)
        with trio.move_on_after(1e-6):
            async with trio.open_nursery() as nursery:
                for payload in (BIG, b"queued", b"waits for room"):
                    nursery.start_soon(a.send, b.address, payload)
                    nursery.start_soon(b.receive)
        await a.send(b.address, b"last")
        assert [await b.receive(), await b.receive()] == [BIG, b"last"]


async def test_a_reboot_closes_the_endpoint_and_its_peer_notices(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        await a.send(b.address, b"before")
        await net.reboot("host-7")
        await net.settle()
        with pytest.raises(emu.EndpointClosedError):
            await b.receive()
        b = await net.endpoint("host-7")
        with pytest.raises(emu.PeerRestartedError):
            await a.send(b.address, b"for the old one")
        await a.send(b.address, b"after")
        assert await b.receive() == b"after"


async def test_a_pair_works_again_after_the_retries_ran_out(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        await a.send(b.address, b"one")
        await net.cut("host-7")
        start_s = trio.current_time()
        with pytest.raises(emu.PeerUnreachableError):
            await a.send(b.address, b"two")
        assert trio.current_time() - start_s == pytest.approx(160.1, abs=0.1)
        await net.restore("host-7")
        await a.send(b.address, b"three")
        assert [await b.receive(), await b.receive()] == [b"one", b"three"]


async def test_known_paths_work_without_a_manager(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        await a.send(b.address, b"", tag=0)
        await net.stop_manager()
        async with net.faults(loss=0.5):
            await a.send(b.address, BIG[:50_000])
        assert await b.receive() == BIG[:50_000]


async def test_hosts_use_the_managers_service_level_and_ask_again_after_a_reroute(emulator):
    async with emulator.run("torus:6", engine="lash") as net:
        await net.settle()
        ends, levels, queries = [await net.endpoint(host) for host in net.fabric.hosts], {}, []

        def note(time_ns, packet):
            datagram = decode(packet)
            levels[datagram.source_lid, datagram.destination_lid] = datagram.service_level

        network = net._emulation.network
        network.datapath.taps.append(note)
        network.transit.taps.append(lambda _, packet, *lids: queries.append(packet[1:4:2]))
        for round_number in (1, 2):
            for source in ends:
                for destination in ends:
                    await source.send(destination.address, b"")
            tables = net.result().routing.tables
            guids = {lid: guid for guid, lid in tables.lids.items()}
            assert levels == {(source, to): tables.level(guids[source], to) for source, to in levels}
            assert any(levels.values()) or round_number == 2
            assert queries.count(bytes([mad.CLASS_ADMINISTRATION, mad.GET])) == 36 * round_number
            await net.cut(net.path("host-0", "host-1").cables[1])
            await net.settle()
            await trio.sleep(1e-4)


async def test_a_receive_that_nothing_can_satisfy_is_named(emulator):
    with pytest.raises(emu.StuckError, match="a message with tag 4 on host-7"):
        async with emulator.run(TREE) as net:
            await (await two_ends(net))[1].receive(tag=4)


async def test_misuse(emulator):
    async with emulator.run(TREE) as net:
        a, b = await two_ends(net)
        for call, message in [
            (lambda: net.endpoint("leaf-0"), "is a switch"),
            (lambda: net.endpoint("host-0", emu.RxdSettings(window=1)), "other settings"),
            (lambda: a.send("host-99", b""), "no node is named"),
            (lambda: a.send(b.address, "text"), "not a str"),
            (lambda: a.receive(tag=-1), "a tag is"),
            (lambda: a.read(emu.Region(b.address, 1, 8), offset=-1), "whole numbers"),
        ]:
            with pytest.raises(emu.UsageError, match=message):
                await call()


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint64, np.float32, np.complex128])
async def test_plain_operands_take_the_dtype_of_the_registered_array(emulator, dtype):
    async with emulator.run("torus:3") as net:
        a, b, memory = await net.endpoint("host-0"), await net.endpoint("host-1"), np.full(3, 5, dtype)
        region = await b.register(memory)
        assert await a.atomic(region, "sum", 2) == 5
        assert (await a.atomic(region, "cswap", [1, 1], compare=[7, 6])).tolist() == [7, 5]
        assert memory.tolist() == [1, 5, 5]


@pytest.mark.parametrize("operands", [1.5, 300, -1, [1, [2]], "one"])
async def test_operands_that_the_memory_cannot_hold_are_refused(emulator, operands):
    async with emulator.run("torus:3") as net:
        a = await net.endpoint("host-0")
        region = await a.register(np.zeros(4, np.uint8))
        with pytest.raises(emu.UsageError, match="operands"):
            await a.atomic(region, "sum", operands)


async def test_a_peer_may_be_an_endpoint_and_a_tag_a_numpy_integer(emulator):
    async with emulator.run("torus:3") as net:
        a, b = await net.endpoint("host-0"), await net.endpoint("host-1")
        await a.send(b, b"high", tag=2**63 + 1)
        await a.send(b, b"low", tag=np.int64(1))
        assert await b.receive(source=a, tag=np.int64(1)) == b"low"
        assert await b.receive(tag=np.int64(1), ignore=np.int64(-1)) == b"high"


async def test_a_port_without_an_open_endpoint_says_so(emulator):
    async with emulator.run("torus:3") as net:
        a = await net.endpoint("host-0", emu.RxdSettings(max_retries=2))
        with pytest.raises(emu.PeerUnreachableError, match="no endpoint open"):
            await a.send("host-1", b"")
        await a.aclose()
        with pytest.raises(emu.EndpointClosedError):
            await a.register(bytearray(1))
