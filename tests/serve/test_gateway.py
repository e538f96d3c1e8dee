import os
import socket
import struct

import pytest
import trio
from hypothesis import given, strategies as st

import emu
from emu.base.errors import PacketError
from emu.base.randomness import Stream
from emu.serve.protocol import Control
from emu.wire import mad
from emu.wire.attributes import NodeInfo, unpack_description
from tests.serve.clients import (
    CONNECT,
    DISCONNECT,
    NODE_INFO,
    PORT_INFO,
    SET_MANAGER,
    TREE,
    RawClient,
    attached,
    directed_get,
    lid_of,
    served,
    until,
)


def description(packet):
    return unpack_description(packet[mad.SMP_DATA])


def tid(packet):
    return mad.read_header(packet).tid


async def test_clients_attach_where_they_say_and_hear_only_their_own_replies(emulator):
    async with served(emulator) as (_, server), attached(server) as first, attached(server, "host-7") as other:
        async with attached(server, "host-0") as second:
            await first.send(directed_get(mad.NODE_DESCRIPTION, [0], tid=0xABCD << 48 | 5))
            assert description((await second.get(mad.NODE_DESCRIPTION, [0, 1], tid=5))[1]) == "leaf-0"
            assert description((await other.get(mad.NODE_DESCRIPTION, [0, 1], tid=5))[1]) == "leaf-3"
        status, source_lid, packet = await first.receive()
        assert (status, source_lid, description(packet), tid(packet)) == (0, 0xFFFF, "host-0", 0xABCD << 48 | 5)


async def test_a_node_is_named_by_description_id_port_or_a_long_name_cut_short(emulator):
    fabric = emu.load_fabric(TREE)
    fabric.node("host-3").name = long_name = "a host whose description is longer than the field"
    async with served(emulator, fabric) as (_, server):
        for name, expected in [
            (f"S-{fabric.node('spine-1').guid:016x}", "spine-1"),
            ("host-2:1", "host-2"),
            (long_name, long_name),
        ]:
            async with attached(server, name) as client:
                assert description((await client.get(mad.NODE_DESCRIPTION, [0]))[1]) == expected
        async with RawClient(server) as client:
            assert await client.attach("nobody") is None
        assert server.statistics().refused == 1


async def test_the_library_can_work_out_the_true_port_guid(emulator):
    fabric = emu.load_fabric(TREE)
    host = fabric.node("host-0")
    host.addresses[1] = host.address(1)._replace(guid=host.guid)
    async with served(emulator, fabric) as (_, server), attached(server) as client:
        node_guid = NodeInfo.unpack(await client.ask(NODE_INFO)).node_guid
        assert node_guid + (await client.ask(PORT_INFO))[28] == host.guid
        assert NodeInfo.unpack((await client.get(mad.NODE_INFO, [0]))[1][mad.SMP_DATA]).node_guid == host.guid


@pytest.mark.parametrize("retries", [0, 3])
async def test_a_lost_request_is_resent_and_then_returned_with_status_110(emulator, retries):
    async with served(emulator, retries=retries) as (net, server), attached(server) as client:
        await net.cut("leaf-0:3")
        assert await client.get(mad.NODE_INFO, [0, 1, 3]) == (110, directed_get(mad.NODE_INFO, [0, 1, 3]))
        counts = server.statistics()
        assert (counts.smps_sent, counts.resent, counts.timed_out) == (retries + 1, retries, 1)


async def test_resends_hide_losses_and_duplicates_from_the_client(emulator):
    async with served(emulator, retries=40) as (net, server), attached(server) as client:
        async with net.faults(loss=0.3, duplicate=0.5):
            for number in range(40):
                status, packet = await client.get(mad.NODE_INFO, [0, 1], tid=number)
                assert (status, tid(packet)) == (0, number)
        assert server.statistics().resent > 10


def test_one_request_at_a_time_meets_the_same_losses_on_every_run():
    async def scenario(emulator):
        async with served(emulator, retries=0, options={"loss": 0.2}) as (_, server), attached(server) as client:
            return [(await client.get(mad.NODE_INFO, [0, 1], tid=number))[0] for number in range(30)]

    statuses = emu.Emulator(5).execute(scenario)
    assert set(statuses) == {0, 110} and emu.Emulator(5).execute(scenario) == statuses


async def test_a_held_request_times_out_and_its_late_reply_is_dropped(emulator):
    async with served(emulator, retries=1, timeout_s=0.03) as (net, server), attached(server) as client:
        async with net.hold(method="GetResp") as held:
            start = trio.current_time()
            assert (await client.get(mad.NODE_INFO, [0, 1], tid=1))[0] == 110
            assert trio.current_time() - start >= 0.06
            assert len(held.packets) == 2
        assert tid((await client.get(mad.NODE_INFO, [0, 1], tid=2))[1]) == 2


async def test_full_timeouts_wait_even_for_a_known_loss(emulator):
    async with served(emulator, timeout_s=0.02, full_timeouts=True) as (_, server), attached(server) as client:
        start = trio.current_time()
        assert (await client.get(mad.NODE_INFO, [0, 7]))[0] == 110
        assert trio.current_time() - start >= 0.08


def reply_order(seed):
    async def scenario(emulator):
        async with served(emulator) as (_, server), attached(server) as client:
            with socket.socket(fileno=os.dup(client.data.fileno())) as at_once:
                for number in range(12):
                    header = struct.pack(">H2xH2xIII4xQ", 0xFFFF, 0, 0, 0, 0, 256)
                    at_once.send(header + directed_get(mad.NODE_INFO, [0, 1], number))
            return [tid((await client.receive())[2]) for _ in range(12)]

    return emu.Emulator(seed).execute(scenario)


def test_replies_that_are_outstanding_together_return_in_an_order_that_the_seed_gives():
    first = reply_order(1)
    assert sorted(first) == list(range(12)) != first
    assert reply_order(1) == first != reply_order(2)


async def test_requests_pass_to_the_manager_client_and_its_responses_pass_back(emulator):
    async with served(emulator, manager=True, timeout_s=30) as (net, server), attached(server, "host-5") as tool:
        async with attached(server, "host-3", manager=True) as manager:
            await tool.send(mad.lid_routed_request(mad.GET, mad.SM_INFO, 0, b"", 77), lid_of(net, "host-3"))
            _, source_lid, request = await manager.receive()
            assert source_lid == lid_of(net, "host-5")
            await manager.send(mad.smp_response(request, 0, b"hello"), source_lid)
            status, source_lid, packet = await tool.receive()
            assert (status, source_lid, tid(packet), description(packet)) == (0, lid_of(net, "host-3"), 77, "hello")
        assert {"number": 144, "lid": lid_of(net, "host-3")} in [event.details for event in net.events]


async def test_a_client_that_dies_is_detached_and_its_port_is_no_manager_any_more(emulator):
    async with served(emulator) as (net, server):
        port = net._emulation.network.port("host-0")
        async with attached(server) as client:
            await client.ask(SET_MANAGER, b"\1\0\0\0")
            assert port.is_sm
            async with RawClient(server) as rival:
                assert await rival.attach(manager=True) is None
            await client.send(directed_get(mad.NODE_INFO, [0, 1]))
        await until(lambda: not port.is_sm)
        assert net.events[-1].details["reason"] == "it died"
        assert port.listeners == ()


async def test_many_clients_and_their_numbers_are_used_again(emulator):
    async with served(emulator) as (_, server):
        clients = [await RawClient(server).__aenter__() for _ in range(30)]
        for client in clients:
            await client.attach()
        assert [client.number for client in clients] == list(range(30))
        await clients[4].ask(DISCONNECT)
        assert await clients[4].ask(NODE_INFO) is None
        async with attached(server) as late:
            assert late.number == 4
        for client in clients:
            client.die()


async def test_a_client_cannot_speak_for_another(emulator):
    async with served(emulator) as (_, server), attached(server) as first, attached(server) as second:
        second.number = first.number
        assert await second.ask(DISCONNECT) is None
        with pytest.raises(PermissionError):
            await second.data.sendto(bytes(288), first.address(f"out{first.number}"))
        assert (await first.get(mad.NODE_INFO, [0]))[0] == 0


async def test_another_users_process_is_refused(emulator, monkeypatch):
    async with served(emulator) as (_, server), RawClient(server) as client:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert await client.attach() is None
        assert (server.statistics().clients, server.statistics().refused) == (0, 1)


async def test_malformed_datagrams_are_counted_and_dropped(emulator):
    async with served(emulator) as (_, server), attached(server) as client:
        for junk in (b"", b"x" * 79, bytes(80), client.control_message(CONNECT) + b"x"):
            await client.control.send(junk)
        for junk in (b"", bytes(287), bytes(289), bytes(5000)):
            await client.data.send(junk)
        assert await client.ask(99) is None
        assert (await client.get(mad.NODE_INFO, [0]))[0] == 0
        assert server.statistics().malformed == 8


async def test_a_client_that_stops_reading_stalls_nobody(emulator):
    async with served(emulator) as (_, server), attached(server) as slow, attached(server) as other:
        for number in range(5000):
            await slow.send(directed_get(mad.NODE_INFO, [0], number))
        for _ in range(600):
            await slow.control.send(slow.control_message(NODE_INFO))
        assert (await other.get(mad.NODE_INFO, [0]))[0] == 0
        async with attached(server) as newcomer:
            assert await newcomer.ask(NODE_INFO)
        dropped = server.statistics().overflowed
        assert 0 < dropped < 1000
        assert len({tid((await slow.receive())[2]) for _ in range(5000 - dropped)}) == 5000 - dropped


def test_a_name_in_use_is_a_clear_error():
    name = f"taken{os.getpid()}"

    async def scenario(emulator):
        async with served(emulator, name=name):
            pass

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as holder:
        holder.bind(f"\0{name}:ctl\0")
        with pytest.raises(emu.UsageError, match=f'"{name}" is in use.*IBSIM_SOCKNAME'):
            emu.Emulator().execute(scenario)
    emu.Emulator().execute(scenario)
    emu.Emulator().execute(scenario)


@pytest.mark.parametrize("keywords", [{"name": "x" * 91}, {"retries": -1}, {"timeout_s": 0}, {"at": "nobody"}])
async def test_bad_settings_are_refused(emulator, keywords):
    with pytest.raises(emu.UsageError):
        async with served(emulator, **keywords):
            pass


async def test_until_up_says_what_is_missing(emulator):
    async with served(emulator) as (_, server):
        with pytest.raises(emu.UnsoundError, match="32 ports not Active"):
            await server.until_up(timeout_s=0.01)


@given(st.binary(max_size=100) | st.binary(min_size=76, max_size=76).map(struct.pack("=I", 0xDEADBEEF).__add__))
def test_fuzz_control_messages(datagram):
    try:
        assert Control.unpack(datagram).pack() == datagram
    except PacketError:
        assert len(datagram) != 80 or datagram[:4] != struct.pack("=I", 0xDEADBEEF)


def test_fuzz_mads_and_control_requests_leave_the_server_serving():
    random = Stream(0, "fuzz")

    def noise(count):
        return bytes(random.choice([0, 0, 0, 1, 2, 255, random.bits(8)]) for _ in range(count))

    def any_mad():
        start = (1, random.choice([1, 3, 4, 0x81, 9]), random.choice([1, 2]), random.choice([1, 2, 5, 7, 0x12, 0x81]))
        attribute = random.choice([1, 2, *range(0x10, 0x21), 0x35, 0x38, 0xFF90])
        return bytes(start) + noise(12) + attribute.to_bytes(2) + noise(238)

    async def scenario(emulator):
        async with served(emulator, manager=True, retries=0) as (_, server):
            async with attached(server, "leaf-1", manager=True) as wild:
                for _ in range(1500):
                    await wild.send(any_mad(), random.choice([0, 1, 1, 2, 3, 9, 0xC001, 0xFFFF]))
                for _ in range(20):
                    await wild.ask(random.between(3, 12), noise(64))
                await until(lambda: server.statistics().mads_received == 1500)
            await server.command("Reboot host-7")
            await server.command("Dump")
            await server.check()
            async with attached(server, "host-7") as calm:
                return (await calm.get(mad.NODE_INFO, [0]))[0]

    assert emu.Emulator().execute(scenario) == 0
