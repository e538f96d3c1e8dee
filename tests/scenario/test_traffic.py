import pytest
import trio

import emu
from emu.scenario.traffic.jobs import TrafficPlan
from emu.scenario.traffic.runner import Ledger

TREE = "fattree:radix=4,levels=2"


@pytest.mark.parametrize(("pattern", "pairs"), [("shift", 56), ("permutation", 8), ("all-to-all", 56), ("incast", 7)])
@pytest.mark.parametrize("message_bytes", [0, 10_000])
async def test_without_faults_all_arrives_and_nothing_is_resent(emulator, pattern, pairs, message_bytes):
    async with emulator.run(TREE) as net:
        result = await net.traffic(pattern, message_bytes=message_bytes, messages=3)
    result.assert_sound()
    assert (result.pairs, result.sent, result.delivered) == (pairs, 3 * pairs, 3 * pairs)
    assert result.retransmits == result.discards == 0


@pytest.mark.parametrize(("message_bytes", "messages"), [(65_536, 4), (1 << 20, 1)])
async def test_shift_in_ftrees_order_nears_the_link_rate(emulator, message_bytes, messages):
    async with emulator.run(TREE, engine="ftree") as net:
        result = await net.traffic("shift", message_bytes=message_bytes, messages=messages)
    assert 0.9 < result.link_rate_share < 1
    assert result.throughput_gbps == pytest.approx(8 * 100 * result.link_rate_share)


@pytest.mark.parametrize(("speed", "levels"), [("SDR", 2), ("EDR", 4), ("NDR", 3), ("XDR", 2)])
async def test_the_default_shift_nears_the_link_rate_at_any_speed_and_depth(emulator, speed, levels):
    async with emulator.run(f"fattree:radix=4,levels={levels},speed={speed}", engine="ftree") as net:
        result = await net.traffic("shift", shifts=1)
    assert 0.9 < result.link_rate_share < 1


@pytest.mark.parametrize("engine", ["ftree", "minhop"])
async def test_every_host_takes_part_once_whatever_the_engine(emulator, engine):
    fabric = emu.load_fabric(TREE)
    second_port = fabric.disconnect("host-7:1")
    fabric.node("host-0").port_count = 2
    fabric.connect("host-0:2", second_port.b)
    fabric.node("spine-0").port_count = 5
    fabric.connect("host-7:1", "spine-0:5")
    async with emulator.run(fabric, engine=engine) as net:
        result = await net.traffic("all-to-all", message_bytes=1, messages=1)
    assert (result.hosts, result.delivered) == (8, 56)


def test_a_shift_that_meets_only_empty_places_closes_the_gaps():
    a, b = emu.End(1, 1), emu.End(2, 1)
    assert TrafficPlan(shifts=1).stages([a, None, b, None], [], 0) == [[(a, b), (b, a)]]


async def test_incast_fills_the_one_link(emulator):
    async with emulator.run(TREE) as net:
        result = await net.traffic("incast", hosts=["host-5", "host-0", "host-1", "host-2"])
    assert result.busiest_links[0].link.endswith("-> host-5:1")
    assert 0.9 < result.link_rate_share < result.busiest_links[0].utilization <= 1
    assert 0 < result.latency_ns["p50"] < result.latency_ns["p99"] <= result.latency_ns["max"] < result.time_ns


@pytest.mark.emu_seeds(6)
@pytest.mark.parametrize(("spec", "engine"), [(TREE, "ftree"), ("torus:3x3", "lash")])
async def test_all_arrives_through_loss_and_a_cut(emulator, spec, engine):
    async with emulator.run(spec, engine=engine) as net, trio.open_nursery() as nursery:
        await net.settle()
        cable = net.path("host-0", "host-7").cables[1]

        async def cut_under_a_message():
            await net.until_packet(cable=cable, where=lambda packet: len(packet.data) > 4000)
            await net.cut(cable)

        nursery.start_soon(cut_under_a_message)
        async with net.faults(loss=0.1, duplicate=0.05, corrupt=0.02):
            result = await net.traffic("all-to-all", message_bytes=10_000, messages=3)
        await net.settle()
        assert cable not in net.path("host-0", "host-7").cables
    result.assert_sound()
    assert result.delivered == result.sent == 3 * result.pairs
    assert result.retransmits


@pytest.mark.emu_seeds(2)
@pytest.mark.parametrize("fault", ["reboot", "crash", "hang", "remove"])
@pytest.mark.parametrize("victim", ["host-5", "leaf-2"])
async def test_whatever_fails_every_send_ends_and_the_promise_holds(emulator, fault, victim):
    async with emulator.run(TREE) as net, trio.open_nursery() as nursery:
        await net.settle()

        async def strike():
            await net.until_packet(source="host-5", where=lambda packet: len(packet.data) > 4000)
            await getattr(net, fault)(victim)

        nursery.start_soon(strike)
        async with net.faults(loss=0.05, duplicate=0.05, jitter_s=1e-5, kind="data"):
            settings = emu.RxdSettings(max_retries=12, queue_size=8)
            result = await net.traffic("all-to-all", message_bytes=9000, messages=2, settings=settings)
    assert (result.breaches, result.sent) == ([], 112)
    assert result.delivered + result.failed >= 112
    assert bool(result.failed) == (victim == "host-5" or fault in ("crash", "remove"))


async def test_runs_can_overlap_and_leave_other_messages_alone(emulator):
    async with emulator.run(TREE) as net:
        a, b, results = await net.endpoint("host-0"), await net.endpoint("host-1"), []
        await a.send(b.address, b"mine", tag=0)

        async def run(pattern):
            results.append(await net.traffic(pattern, message_bytes=100, messages=600, hosts=["host-0", "host-1"]))

        async with trio.open_nursery() as nursery:
            for pattern in ("shift", "incast", "all-to-all"):
                nursery.start_soon(run, pattern)
        assert sorted(result.delivered for result in results if result.sound) == [600, 1200, 1200]
        assert await b.receive(tag=0) == b"mine"


def test_the_ledger_catches_each_breach():
    ledger = Ledger(seed=0, message_bytes=100, flows=2, messages=3)
    payloads = [bytes(ledger.send(serial)) for serial in range(6)]
    for serial in range(5):
        ledger.complete(serial, succeeded=True)
    ledger.complete(5, succeeded=False)
    for serial in (1, 0, 0, 3):
        ledger.arrive(serial, payloads[serial])
    for wrong in (payloads[4][:-1], payloads[2], payloads[4][::-1]):
        ledger.arrive(4, wrong)
    ledger.arrive(4, payloads[4], right_ends=False)
    counts = (ledger.delivered, ledger.out_of_order, ledger.delivered_twice, ledger.damaged, ledger.lost, ledger.failed)
    assert counts == (3, 1, 1, 4, 2, 1)


async def test_links_between_switches_of_one_name_are_told_apart(emulator):
    fabric = emu.load_fabric("torus:6")
    for switch in fabric.switches:
        switch.name = "SwitchX"
    async with emulator.run(fabric, engine="minhop") as net:
        result = await net.traffic(shifts=3, messages=1, message_bytes=200_000)
    assert all(f"SwitchX ({link.sender.guid:#018x})" in link.label for link in result.deadlocks[0].links)
    assert all("SwitchX (0x" in load.link for load in result.busiest_links)


@pytest.mark.parametrize("engine", ["ftree", "minhop"])
async def test_routers_and_aggregation_nodes_take_no_part(emulator, engine):
    fabric = emu.load_fabric(TREE)
    fabric.node("host-3").kind = emu.NodeKind.ROUTER
    fabric.node("host-6").name = "Aggregation Node"
    async with emulator.run(fabric, engine=engine) as net:
        result = await net.traffic("shift", message_bytes=100, messages=1)
        assert (result.hosts, result.delivered, net.counters("host-3").packets_sent) == (6, 30, 0)


def test_adapters_that_are_alone_on_their_rails_make_a_ring_together():
    a, b, c, d = (emu.End(guid, 1) for guid in range(1, 5))
    [stage] = TrafficPlan("ring").stages([a, b, c, d], [[a, c], [b], [d]], 0)
    assert stage == [(a, c), (c, a), (b, d), (d, b)]
