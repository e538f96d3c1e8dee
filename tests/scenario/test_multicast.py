import signal

import attrs
import pytest
import trio

import emu
from emu.routing.multicast import TreeFinder
from emu.wire.multicast import flip_port
from tests import peers
from tests.scenario.test_partitions import AT, HOSTS, TENANTS, TREE
from tests.serve.clients import output_of, served, until

IPOIB = ["Default=0x7fff, ipoib : ALL=full ;"]
GROUP = "ff12::1"


async def joined(net, hosts, group=GROUP, **keywords):
    members = [await net.join(host, group, **keywords) for host in hosts]
    await net.settle()
    return members


async def assert_each_hears_each_once(members):
    for member in members:
        await member.send(repr(member.address).encode())
    await trio.sleep(0.01)
    for member in members:
        heard = [await member.receive_message() for _ in range(member.unread)]
        assert sorted(message.source for message in heard) == sorted(m.address for m in members if m is not member)
        assert all(message.payload == repr(message.source).encode() for message in heard)


def flooding(switch):
    """The first block of a table that copies the packets of the first group that is made to every port."""
    blocks = {}
    for port in switch.links:
        flip_port(blocks, 0xC001, port)
    return bytes(blocks[0])


def tree_cable(net):
    ports = net.tables().multicast.ports
    ends = ((guid, port) for guid, table in ports.items() for port in sorted(next(iter(table.values()))))
    return next(end for end in ends if net.fabric.cable(end).b.guid in ports)


@pytest.mark.parametrize("spec", [TREE, "torus:3,hosts=15", "torus:3x4", "irregular:switches=12"])
async def test_a_broadcast_reaches_each_member_once_before_and_after_a_cut(emulator, spec):
    async with emulator.run(spec, partitions=IPOIB) as net:
        await net.settle()
        assert [len(group.members) for group in net.check().multicast.groups] == [len(net.fabric.hosts)]
        members = await joined(net, net.fabric.hosts, "broadcast")
        await assert_each_hears_each_once(members)
        await net.cut(tree_cable(net))
        assert net.check().multicast.groups[0].missed_pairs
        await net.settle()
        net.assert_healed()
        await assert_each_hears_each_once(members)


async def test_members_come_and_go(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        first, second, far = await joined(net, ["host-0", "host-1", "host-6"])
        speaker = await (await net.endpoint("host-3")).join(GROUP, send_only=True)
        await net.settle()
        await speaker.send(bytes(4096))
        assert [await member.receive() for member in (first, second, far)] == [bytes(4096)] * 3
        await assert_each_hears_each_once([first, second, far])
        assert speaker.unread == 0
        with pytest.raises(emu.UsageError, match="at most 4,096 bytes"):
            await speaker.send(bytes(4097))
        await (await net.endpoint("host-3")).aclose()
        await net.reboot("host-6")
        with pytest.raises(emu.EndpointClosedError):
            await far.receive()
        await net.settle()
        assert list(net.tables().multicast.ports) == [net.fabric.node("leaf-0").guid]
        await first.leave()
        await second.leave()
        await net.settle()
        assert net.tables().multicast is None
        net.assert_healed()


async def test_a_group_keeps_to_its_partition(emulator):
    async with emulator.run(TREE, partitions=TENANTS, **AT) as net:
        members = await joined(net, ["host-0", "host-2", "host-4"], "broadcast", partition=0x10)
        await assert_each_hears_each_once(members)
        with pytest.raises(emu.RequestError, match="is not in the group's partition"):
            await net.join("host-1", "broadcast", partition=0x10)
        with pytest.raises(emu.RequestError, match="there is no such group"):
            await net.join("host-1", "broadcast")
        limited, other, full = await joined(net, ["host-0", "host-1", "host-7"])
        await limited.send(b"x")
        assert await full.receive() == b"x" and other.unread == 0
        net.assert_healed()


@pytest.mark.parametrize("at", [None, "host-5"])
async def test_a_new_manager_learns_the_groups_from_the_hosts(emulator, at):
    async with emulator.run(TREE) as net:
        groups = [await joined(net, HOSTS[number::3], f"ff12::{number + 1}") for number in (2, 1, 0)]
        await net.stop_manager()
        await assert_each_hears_each_once(groups[0])
        await net.cut(tree_cable(net))
        await net.start_manager(at)
        await net.settle()
        net.assert_healed()
        for members in groups:
            await assert_each_hears_each_once(members)


async def test_a_table_with_a_loop_is_found_and_read_back_and_makes_no_endless_storm(emulator):
    async with emulator.run(TREE) as net:
        first, second = await joined(net, ["host-0", "host-7"])
        for switch in net.fabric.switches:
            flood = flooding(switch)
            await (await net.port(switch)).set("MulticastForwardingTable", flood, path=(0,))
        verdict = net.check()
        assert verdict.multicast.groups[0].repeated_pairs == 2 and verdict.multicast.closes_credit_loop
        await first.send(b"x")
        await trio.sleep(220)
        assert second.unread > 1
        net.assert_healed()


async def test_copies_wait_for_credits_and_none_is_lost(emulator):
    async with emulator.run(TREE) as net:
        members = await joined(net, HOSTS)

        async def flood(member):
            for _ in range(40):
                await member.send(bytes(2048))

        async with trio.open_nursery() as nursery:
            for member in members:
                nursery.start_soon(flood, member)
        await trio.sleep(0.01)
        assert [member.unread for member in members] == [7 * 40] * 8
        assert net.counters("host-0").wait_ns > 0


async def test_multicast_in_a_ring_of_tables_deadlocks_the_data_path(emulator):
    async with emulator.run("torus:5", read_back=False) as net:
        members = await joined(net, net.fabric.hosts)
        for switch in net.fabric.switches:
            await (await net.port(switch)).set("MulticastForwardingTable", flooding(switch), path=(0,))

        async def flood(member):
            for _ in range(30):
                await member.send(bytes(2048))

        async with trio.open_nursery() as nursery:
            for member in members:
                nursery.start_soon(flood, member)
            await trio.sleep(0.01)
            nursery.cancel_scope.cancel()
        assert len(net._emulation.network.datapath.deadlocks[0].links) == 5


@pytest.mark.parametrize(
    ("spec", "engine"),
    [("fattree:radix=4,levels=3", "ftree")]
    + [(f"irregular:switches=12,seed={seed}", engine) for seed in (1, 2) for engine in ("updn", "nue", "auto")],
)
def test_ibdmchk_accepts_the_dumps_of_one_lane(tmp_path, spec, engine):
    result = emu.run(spec, engine=engine, max_lanes=1, partitions=IPOIB)
    assert result.sound and "routed the fabric again" not in str(result.warnings)
    result.write(tmp_path)
    report = peers.ibdmchk(tmp_path, "-M")
    assert "-I- no credit loops found" in report and "-E-" not in report
    assert f"and:{len(result.fabric.hosts)} HCAs" in report.replace("and: ", "and:")
    fabric = emu.load_fabric(tmp_path / "fabric.net")
    assert emu.load_tables(tmp_path, fabric).multicast.ports == result.tables.multicast.ports


@pytest.mark.parametrize(("max_lanes", "is_routed_again"), [(8, False), (2, True)])
def test_a_tree_that_fits_no_lane_in_use_gets_one_of_its_own(tmp_path, max_lanes, is_routed_again):
    spec = "irregular:switches=24,seed=1"
    alone = emu.run(spec, max_lanes=max_lanes)
    result = emu.run(spec, max_lanes=max_lanes, partitions=IPOIB)
    [group] = result.verdict.multicast.groups
    assert result.sound and group.service_level < max_lanes
    assert (result.routes_digest != alone.routes_digest) == bool(result.warnings) == is_routed_again
    result.write(tmp_path)
    fabric = emu.load_fabric(tmp_path / "fabric.net")
    assert emu.check(fabric, emu.load_tables(tmp_path, fabric)).sound


def test_a_tree_avoids_the_turns_of_port_groups_on_the_lane_that_their_sl_is_mapped_to():
    result = emu.run("irregular:10,hosts=1,seed=1", engine="ar_updn", sl2vl="1", partitions=IPOIB)
    assert result.sound


def test_routes_that_hold_a_loop_by_themselves_still_get_a_tree():
    finder = TreeFinder(emu.route(emu.load_fabric("torus:6"), "minhop"), 8)
    assert not finder.unicast_is_safe and len(finder.tree(0).upward) == 5


async def test_hosts_join_opensms_groups_and_the_checker_agrees_with_ibdmchk_on_its_loop(emulator):
    peers.require("opensm", "ibsim-run")
    async with served(emulator, "irregular:switches=12,seed=1") as (net, server):
        async with server.start("opensm", "-f", "osm.log", "-R", "nue", "-D", "0x43") as opensm:
            await net.settle()
            await assert_each_hears_each_once(await joined(net, net.fabric.hosts, "broadcast"))
            own = await joined(net, net.fabric.hosts[:4])
            await own.pop().leave()
            await net.settle()
            await assert_each_hears_each_once(own)
            live, held = (await server.check()).verdict, net.tables().multicast.ports
            opensm.send_signal(signal.SIGHUP)  # it writes its dumps after a heavy sweep
            await until(lambda: "0xC001" in (server.folder / "opensm.mcfdbs").read_text())
        assert [len(group.members) for group in live.multicast.groups] == [12, 3]
        assert live.multicast.closes_credit_loop and not live.multicast.problems
        fabric = emu.load_fabric(server.folder)
        dumped = emu.load_tables(server.folder, fabric)
        assert dumped.multicast.ports == held and emu.check(fabric, dumped).multicast.closes_credit_loop
        assert emu.check(fabric, attrs.evolve(dumped, multicast=None)).sound
        assert "-I- no credit loops found" in peers.ibdmchk(server.folder)
        assert "-E- credit loops in routing" in peers.ibdmchk(server.folder, "-M")


async def test_members_learn_that_their_group_has_moved_to_another_sl(emulator):
    async with emulator.run("irregular:switches=24,seed=1") as net:
        members = await joined(net, net.fabric.hosts[::2])
        assert [group.service_level for group in net.check().multicast.groups] == [7]
        await assert_each_hears_each_once(members)


async def test_groups_past_the_first_block_come_and_go(emulator):
    async with emulator.run(TREE) as net:
        pairs = [[await net.join(host, f"ff12::{number}") for host in HOSTS[::7]] for number in range(1, 35)]
        await net.settle()
        assert pairs[-1][0].lid == 0xC022
        await assert_each_hears_each_once(pairs[-1])
        for member in (*pairs[-1], *pairs[-2]):
            await member.leave()
        await net.settle()
        assert len(net.check().multicast.groups) == 32
        net.assert_healed()


async def test_a_join_that_cannot_be_made_says_why(emulator):
    async with emulator.run(TREE) as net:
        await net.join("host-1", GROUP)
        for host, group, words in (
            ("host-1", GROUP, "already"),
            ("leaf-0", GROUP, "switch"),
            ("host-2", "fe80::1", "GID"),
        ):
            with pytest.raises(emu.UsageError, match=words):
                await net.join(host, group)
        await net.stop_manager()
        with pytest.raises(emu.RequestError, match="does not answer"):
            await net.join("host-2", GROUP)


async def test_saquery_lists_the_groups(emulator):
    peers.require("saquery", "ibsim-run")
    async with served(emulator, manager=True, options={"partitions": IPOIB}) as (_, server):
        assert "ff12:401b:ffff::ffff:ffff" in await output_of(server, "saquery", "-g")
