"""Bare datagrams, on fabrics that the manager has programmed."""

import attrs
import pytest
import trio

import emu
from emu.network.devices.hardware import HOP_LATENCY_NS
from emu.wire import port_info
from emu.wire.datagram import Datagram, decode

FULL = bytes(4096)
FULL_FRAME_NS = 331  # 4,130 bytes at 100 Gbit/s


class Probe:
    def __init__(self, net):
        self.network, self.arrivals = net._emulation.network, []
        for host in net.fabric.hosts:
            self.network.datapath.receivers[self.network.port(host)] = self._arrive

    def _arrive(self, datagram, adapted):
        self.arrivals.append((self.network.kernel.now_ns, datagram))

    def send(self, source, destination, payload=FULL, count=1, level=0):
        port, lid = self.network.port(source), self.network.port(destination).lid
        for _ in range(count):
            self.network.datapath.send(port, Datagram(payload, port.lid, lid, level, 1, 1), lambda time_ns: None)

    async def run(self, for_s=1e-3):
        """The delays of what arrives."""
        start_ns, self.arrivals = self.network.kernel.now_ns, []
        await trio.sleep(for_s)
        return [time_ns - start_ns for time_ns, _ in self.arrivals]

    def set(self, ref, field, value):
        port = self.network.port(ref)
        port.info = port_info.with_fields(port.info, {field: value})

    def send_round_the_ring(self, level_of_first=0):
        for number in range(5):
            self.send(f"host-{number}", f"host-{(number + 2) % 5}", count=40, level=0 if number else level_of_first)


async def probe_of(net):
    await net.settle()
    return Probe(net)


async def test_switches_cut_through_and_a_stream_runs_at_the_link_rate(emulator):
    async with emulator.run("mesh:3") as net:
        probe = await probe_of(net)
        probe.send("host-0", "host-2", count=50)
        assert await probe.run() == [4 * HOP_LATENCY_NS + FULL_FRAME_NS * n for n in range(1, 51)]
        sent, received = net.counters("host-0"), net.counters("host-2")
        assert (sent.packets_sent, sent.bytes_sent, sent.wait_ns) == (50, 50 * 4130, 0)
        assert (received.packets_received, received.bytes_received) == (50, 50 * 4130)


async def test_a_slow_link_sets_the_pace_and_its_credits_hold_the_sender_back(emulator):
    async with emulator.run("mesh:3") as net:
        await net.settle()
        await net.degrade(net.path("host-0", "host-2").cables[1], width=1)
        probe = await probe_of(net)
        probe.send("host-0", "host-2", count=50)
        delays = await probe.run()
        assert delays[0] > 4 * FULL_FRAME_NS
        assert (delays[-1] - delays[0]) / 49 == pytest.approx(4 * FULL_FRAME_NS, rel=0.01)
        assert net.counters("host-0").wait_ns > 100 * FULL_FRAME_NS


async def test_two_senders_share_a_link_evenly_and_lose_nothing(emulator):
    async with emulator.run("mesh:3") as net:
        probe = await probe_of(net)
        for source in ("host-0", "host-2"):
            probe.send(source, "host-1", count=50)
        delays = await probe.run()
        assert (len(delays), delays[-1]) == (100, pytest.approx(100 * FULL_FRAME_NS, rel=0.02))
        assert len({datagram.source_lid for _, datagram in probe.arrivals[-4:]}) == 2


async def test_a_switch_forwards_by_the_table_that_it_holds_when_the_packet_comes(emulator):
    async with emulator.run("mesh:3") as net:
        probe, cable = await probe_of(net), net.path("host-0", "host-2").cables[1]
        probe.send("host-0", "host-2")
        await trio.sleep(1.5 * HOP_LATENCY_NS / 1e9)
        probe.network.device(cable.b.guid).lft[probe.network.port("host-2").lid] = 255
        assert await probe.run() == []
        assert net.counters(cable.b).relay_errors == 1


@pytest.mark.parametrize(
    ("field", "value"), [(port_info.STATE, 3), (port_info.NEIGHBOUR_MTU, 4), (port_info.OPERATIONAL_VLS, 1)]
)
async def test_a_port_discards_what_it_cannot_send(emulator, field, value):
    async with emulator.run("mesh:3") as net:
        probe, output = await probe_of(net), net.path("host-0", "host-2").cables[1].a
        probe.network.port(output).lanes = bytes([1] * 16)
        probe.send("host-0", "host-2")
        assert len(await probe.run()) == 1
        probe.set(output, field, value)
        probe.send("host-0", "host-2", count=20)
        assert await probe.run() == []
        assert net.counters(output).discards == 20


async def test_a_switch_ignores_the_entries_above_its_top(emulator):
    async with emulator.run("mesh:3", manager_at="sw-1") as net:
        probe = await probe_of(net)
        port = await net.port("sw-1")
        low, high = sorted(("host-0", "host-2"), key=lambda host: probe.network.port(host).lid)
        top = probe.network.port(low).lid
        info = await port.get("SwitchInfo", path=(0,))
        await port.set("SwitchInfo", attrs.evolve(info, linear_top=top), path=(0,))
        probe.send("host-1", low)
        probe.send("host-1", high)
        await probe.run()
        assert [datagram.destination_lid for _, datagram in probe.arrivals] == [top]
        assert (await port.get("NodeInfo", lid=top)).node_guid == net.fabric.node(low).guid
        with pytest.raises(emu.RequestError, match="no answer"):
            await port.get("NodeInfo", lid=probe.network.port(high).lid)


@pytest.mark.parametrize("partitions", [False, True])
async def test_the_lane_depends_on_the_port_that_a_packet_came_in_by(emulator, partitions):
    async with emulator.run("mesh:3", manager_at="sw-1") as net:
        probe = await probe_of(net)
        port = await net.port("sw-1")
        _, into, out, _ = net.path("host-0", "host-2").cables
        if partitions:  # a switch that holds P_Keys forwards by other code
            await port.set("PKeyTable", b"\xff\xff".ljust(64, b"\0"), path=(0,))
        sl_1_on_lane_15 = b"\x0f".ljust(64, b"\0")
        await port.set("SLtoVLMappingTable", sl_1_on_lane_15, path=(0,), modifier=into.b.port << 8 | out.a.port)
        for source, level in [("host-0", 0), ("host-0", 1), ("host-1", 1)]:
            probe.send(source, "host-2", f"{source} on SL {level}".encode(), level=level)
        await probe.run()
        assert {datagram.payload for _, datagram in probe.arrivals} == {b"host-0 on SL 0", b"host-1 on SL 1"}
        assert net.counters(out.a).discards == 1


async def test_a_forwarding_loop_ends_its_packets(emulator):
    async with emulator.run("torus:3", engine="minhop") as net:
        probe = await probe_of(net)
        for number in range(3):
            output = net.path(f"host-{number}", f"host-{(number + 1) % 3}").cables[1].a
            probe.network.device(output.guid).lft[probe.network.port("host-2").lid] = output.port
        probe.send("host-0", "host-2")
        assert await probe.run() == []
        assert sum(counters.relay_errors for counters in probe.network.datapath.counters.values()) == 1


async def test_a_cut_loses_what_is_on_the_cable_and_no_credits(emulator):
    async with emulator.run("mesh:3") as net:
        probe, cable = await probe_of(net), net.path("host-0", "host-2").cables[1]
        probe.send("host-0", "host-2", count=50)
        assert 0 < len(await probe.run(5e-6)) < 20
        await net.cut(cable)
        assert len(await probe.run()) <= 2
        await net.restore(cable)
        await net.settle()
        probe.send("host-0", "host-2", count=50)
        assert (await probe.run())[-1] == 4 * HOP_LATENCY_NS + 50 * FULL_FRAME_NS


@pytest.mark.parametrize("on_cable", [False, True])
@pytest.mark.parametrize(
    ("fault", "arrived"), [({"loss": 1}, 0), ({"corrupt": 1}, 0), ({"duplicate": 1}, 40), ({"delay_s": 1e-4}, 20)]
)
async def test_fault_rules(emulator, fault, arrived, on_cable):
    async with emulator.run("mesh:3") as net:
        probe = await probe_of(net)
        where = {"cable": net.path("host-0", "host-2").cables[1]} if on_cable else {}
        async with net.faults(kind="data", **fault, **where):
            probe.send("host-0", "host-2", count=20)
            delays = await probe.run()
        assert len(delays) == arrived
        assert all(delay > fault.get("delay_s", 0) * 1e9 for delay in delays)
        errors = sum(counters.receive_errors for counters in probe.network.datapath.counters.values())
        assert errors == (0 if arrived else 20)


async def test_held_packets_go_on_in_the_order_of_their_release(emulator):
    async with emulator.run("mesh:3") as net:
        probe = await probe_of(net)
        async with net.hold(kind="data") as held:
            probe.send("host-0", "host-2", b"first")
            probe.send("host-0", "host-2", b"second")
            first, second = await held.wait(2)
            await held.release(second, first)
            await probe.run()
        assert decode(first.data).payload == b"first"
        assert [datagram.payload for _, datagram in probe.arrivals] == [b"second", b"first"]


async def test_a_credit_loop_deadlocks_until_the_lifetime_drops_a_packet(emulator):
    async with emulator.run("torus:5", engine="minhop") as net:
        probe = await probe_of(net)
        ring = [net.path(f"host-{number}", f"host-{(number + 1) % 5}").cables[1] for number in range(5)]
        probe.send_round_the_ring()
        arrived = len(await probe.run())
        [deadlock] = probe.network.datapath.deadlocks
        links = [(link.sender, link.receiver) for link in deadlock.links]
        first = links.index((ring[0].a, ring[0].b))
        assert links[first:] + links[:first] == [(cable.a, cable.b) for cable in ring]
        assert await probe.run(1.0) == []
        arrived += len(await probe.run(200.0))
        expired = sum(net.counters(cable.a).expired for cable in ring)
        assert 0 < expired == 200 - arrived


async def test_a_lane_that_waits_for_itself_over_a_loopback_cable_is_a_deadlock(emulator):
    fabric = emu.fat_tree(radix=8, levels=2)
    near, far = (fabric.disconnect(f"leaf-0:{number}").a for number in (7, 8))
    fabric.connect(near, far)
    async with emulator.run(fabric) as net:
        probe = await probe_of(net)
        probe.network.device("leaf-0").lft[probe.network.port("host-1").lid] = near.port
        probe.send("host-0", "host-1", count=20)
        assert await probe.run() == []
        [deadlock] = probe.network.datapath.deadlocks
        assert [(link.sender, link.receiver) for link in deadlock.links] == [(near, far)]


async def test_a_second_lane_breaks_the_loop(emulator):
    async with emulator.run("torus:5", engine="minhop") as net:
        probe = await probe_of(net)
        for device in probe.network.devices.values():
            for port in device.ports.values():
                port.lanes = bytes(range(16))
        probe.send_round_the_ring(level_of_first=1)
        assert len(await probe.run()) == 200


async def test_long_congestion_is_no_deadlock(emulator):
    async with emulator.run(emu.fat_tree(radix=8, levels=2)) as net:
        await net.degrade("host-31", width=1, speed="SDR")
        probe = await probe_of(net)
        for number in range(31):
            probe.send(f"host-{number}", "host-31", count=10)
        assert len(await probe.run(0.1)) == 310
        assert probe.network.datapath.deadlocks == []


def table(*entries):
    return b"".join(map(bytes, entries)).ljust(64, b"\0")


async def shares_of_lanes(net, payloads, low=None, high=None, high_limit=0):
    """Host n saturates the link to host-0 on lane n. Gives each lane's share of its bytes."""
    probe, output = await probe_of(net), net.fabric.cable("host-0").b
    port = await net.port(output.guid)
    for block, entries in ((1, low), (3, high)):
        if entries is not None:
            await port.set("VLArbitrationTable", table(*entries), path=(0,), modifier=block << 16 | output.port)
    probe.set(output, port_info.VL_HIGH_LIMIT, high_limit)
    for lane, size in enumerate(payloads, 1):
        probe.network.port(f"host-{lane}").lanes = bytes(range(16))
        probe.send(f"host-{lane}", "host-0", bytes(size), count=(1 << 20) // size, level=lane)
    await probe.run(80e-6)
    sent = [
        sum(len(each.payload) + 34 for _, each in probe.arrivals if each.service_level == lane) for lane in (1, 2, 3)
    ]
    return [share / sum(sent) for share in sent[: len(payloads)]]


UNITS_64 = 4096 - 36


@pytest.mark.parametrize(
    ("payloads", "tables", "shares"),
    [
        ([4096, 476, 2012], {}, [1 / 3] * 3),
        ([UNITS_64] * 3, {"low": [(1, 64), (2, 128), (3, 192)]}, [1 / 6, 2 / 6, 3 / 6]),
        ([UNITS_64] * 3, {"low": [(1, 1), (2, 4), (3, 64)]}, [1 / 3] * 3),
        ([UNITS_64] * 2, {"low": [(1, 64), (2, 64), (1, 64)]}, [2 / 3, 1 / 3]),
        ([UNITS_64] * 3, {"high": [(1, 4)], "low": [(2, 4), (3, 4)]}, [1 / 2, 1 / 4, 1 / 4]),
        ([UNITS_64] * 2, {"high": [(1, 4)], "low": [(2, 255)], "high_limit": 3}, [3 / 4, 1 / 4]),
        ([UNITS_64] * 2, {"high": [(1, 4)], "low": [(2, 255)], "high_limit": 255}, [1, 0]),
        ([UNITS_64] * 2, {"low": [(1, 0), (2, 9)]}, [0, 1]),
    ],
)
async def test_saturated_lanes_share_a_link_as_its_tables_say(emulator, payloads, tables, shares):
    async with emulator.run("mesh:1,hosts=4") as net:
        assert await shares_of_lanes(net, payloads, **tables) == pytest.approx(shares, abs=0.015)


async def test_a_lane_that_lacks_credits_does_not_hold_up_another(emulator):
    async with emulator.run("mesh:2,hosts=2") as net:
        await net.degrade("host-2", width=1, speed="SDR")
        probe = await probe_of(net)
        probe.network.port("host-1").lanes = bytes(range(16))
        probe.send("host-0", "host-2", count=50)
        probe.send("host-1", "host-3", count=50, level=1)
        await probe.run(60 * FULL_FRAME_NS / 1e9)
        assert sum(datagram.service_level for _, datagram in probe.arrivals) == 50


@pytest.mark.parametrize(("joined", "share"), [(1, 1), (2, 1 / 2), (3, 1 / 4), (4, 1 / 6)])
async def test_a_victim_flow_slows_down_with_the_flows_that_share_its_trunk(emulator, joined, share):
    """The experiment of Gran and others (2010). The victim goes from host-0 to host-4, and all others to host-5."""
    async with emulator.run("mesh:2,hosts=4") as net:
        await net.settle()
        trunk = net.path("host-0", "host-4").cables[1]
        await net.degrade(trunk, width=8)
        probe = await probe_of(net)
        probe.send("host-0", "host-4", count=700)
        for source in ["host-1", "host-2", "host-6", "host-7"][:joined]:
            probe.send(source, "host-5", count=700)
        await probe.run(100 * FULL_FRAME_NS / 1e9)
        await probe.run(600 * FULL_FRAME_NS / 1e9)
        victim = probe.network.port("host-4").lid
        assert sum(each.destination_lid == victim for _, each in probe.arrivals) / 600 == pytest.approx(share, rel=0.05)
