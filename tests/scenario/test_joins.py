"""Who may join what. Where a test takes `manager`, emu's own and the real OpenSM must both pass it."""

import contextlib
import ipaddress
import random

import pytest
import trio

import emu
from emu.routing.multicast import MulticastTree
from emu.wire import administration, mad, multicast, path_records, port_info
from emu.wire.datagram import Datagram, GlobalRoute, decode, encode
from emu.wire.multicast import MemberRecord
from tests import peers
from tests.scenario.test_multicast import GROUP, IPOIB, assert_each_hears_each_once, joined
from tests.serve.clients import TREE

PREFIX = 0xFEC0_0000_0000_0042
BOTH_MANAGERS = pytest.mark.parametrize("manager", ["emu", "opensm"])


def mixed_fabric():
    """Its hosts run at 40 Gbit/s, but for host-2 at 2.5 and host-3 at 10."""
    fabric = emu.load_fabric("mesh:2x1,hosts=3")
    for host in fabric.hosts:
        width, speed = {"host-2": (1, emu.Speed.SDR), "host-3": (4, emu.Speed.SDR)}.get(host.name, (4, emu.Speed.QDR))
        cable = fabric.disconnect(emu.End(host.guid, 1))
        fabric.connect(cable.a, cable.b, width, speed)
    return fabric


@contextlib.asynccontextmanager
async def managed(emulator, manager, folder, settings="", partitions=None, small_mtu_at=None):
    config = folder / "opensm.conf"
    config.write_text(f"sweep_interval 10\n{settings}\n")
    if partitions is not None:
        (folder / "p.conf").write_text("\n".join(partitions) + "\n")
        config.write_text(config.read_text() + f"partition_config_file {folder / 'p.conf'}\n")
    async with contextlib.AsyncExitStack() as stack:
        net = await stack.enter_async_context(emulator.run(mixed_fabric(), config=config, manager=manager == "emu"))
        if small_mtu_at is not None:
            port = net._emulation.network.port(small_mtu_at)
            port.info = port_info.with_fields(port.info, {port_info.MTU_CAPACITY: 3})
        if manager == "opensm":
            peers.require("opensm", "ibsim-run")
            server = await stack.enter_async_context(emu.serving(net))
            await stack.enter_async_context(server.start("opensm", "-f", "osm.log", "-F", config))
        await net.settle()
        yield net


async def ask(net, host, method, attribute, fields, record):
    """The status, and the record in the answer."""
    port = net._emulation.network.attach(host)
    heard = []

    def hear(packet, lid):
        heard.append(packet)

    port.listen(hear)
    port.send_mad(administration.change_request(method, port.reserve_tids(), attribute, fields, record), port.sm_lid)
    with trio.fail_after(30):
        while not heard:
            await trio.sleep(0.001)
    port.stop_listening(hear)
    return mad.status_of(heard[0]), administration.read_query(heard[0])[1]


async def cause_of_refusal(net, host, group, **keywords):
    with pytest.raises(emu.RequestError) as refusal:
        await net.join(host, group, **keywords)
    return str(refusal.value).partition(": ")[2]


@BOTH_MANAGERS
async def test_without_a_file_there_is_a_broadcast_group_and_a_new_group_is_like_its_maker(emulator, manager, tmp_path):
    async with managed(emulator, manager, tmp_path) as net:
        status, found = await ask(net, "host-1", mad.GET, mad.MULTICAST_MEMBER_RECORD, 0, bytes(56))
        assert (status, MemberRecord.unpack(found).capacity) == (0, (4, 3))
        first, second = await joined(net, ["host-1", "host-3"], "broadcast")
        fast, other = await joined(net, ["host-1", "host-4"])
        assert (first.lid, fast.lid) == (0xC000, 0xC001)
        await fast.send(bytes(4096))
        assert await other.receive() == bytes(4096)
        await assert_each_hears_each_once([first, second])
        ip_member = await net.join("host-1", "ff12:601b::1")
        await net.join("host-3", "ff12:601b::1")
        with pytest.raises(emu.UsageError, match="at most 2,048 bytes"):
            await ip_member.send(bytes(2049))
        for host, group, cause in (
            ("host-2", "broadcast", "its rate is 2.5 Gbit/s, and the group's is 10 Gbit/s"),
            ("host-3", GROUP, "its rate is 10 Gbit/s, and the group's is 40 Gbit/s"),
            ("host-2", "ff12:401b::5", "its rate is 2.5 Gbit/s, and the group's is 10 Gbit/s"),
            ("host-1", "ff32::1", "that GID has a reserved flag set"),
            ("host-1", "ff12:a01b::1", "only the subnet administrator gives out"),
            ("host-1", "ff15:401b::1", "an IP group needs the broadcast group"),
        ):
            assert cause in await cause_of_refusal(net, host, group)


@BOTH_MANAGERS
async def test_a_slow_port_is_left_out_of_ipoib_with_a_warning(emulator, manager, tmp_path):
    guid = mixed_fabric().node("host-1").address(1).guid
    lines = ["Default=0x7fff, ipoib, Q_Key=0x77, TClass=4 : ALL=full ;", f"a=0x10 : {guid:#x}=full ;"]
    async with managed(emulator, manager, tmp_path, partitions=lines) as net:
        verdict = net.check()
        assert verdict.sound and [len(group.members) for group in verdict.multicast.groups] == [5]
        assert "host-2:1 runs at 2.5 Gbit/s and cannot join a group of 10 Gbit/s" in str(net.result().warnings)
        assert len(verdict.multicast.to_json()["not_joined"]) == 1
        await assert_each_hears_each_once(await joined(net, ["host-1", "host-3"], "ff12:401b::5"))
        await net.join("host-1", GROUP, partition=0x10)
        assert "partition" in await cause_of_refusal(net, "host-4", GROUP)
        assert await cause_of_refusal(net, "host-4", "ff12::2", partition=0x10) == (
            "it is not in the group's partition, 0x0010"
        )


@BOTH_MANAGERS
async def test_a_port_with_a_small_mtu_is_refused(emulator, manager, tmp_path):
    async with managed(emulator, manager, tmp_path, partitions=IPOIB, small_mtu_at="host-4") as net:
        assert "host-4:1 has an MTU of 1,024 bytes and cannot join a group of 2,048" in str(net.check().warnings)
        assert await cause_of_refusal(net, "host-4", "broadcast") == "its MTU is 1,024 bytes, and the group's is 2,048"
        await net.join("host-4", GROUP)
        member = await net.join("host-1", GROUP)
        with pytest.raises(emu.UsageError, match="at most 1,024 bytes"):
            await member.send(bytes(1025))


@BOTH_MANAGERS
async def test_gids_have_the_prefix_and_records_answer_for_every_lid_of_a_port(emulator, manager, tmp_path):
    async with managed(emulator, manager, tmp_path, f"subnet_prefix {PREFIX:#x}\nlmc 2") as net:
        for node in ("host-1", net.fabric.switches[1]):
            assert (await (await net.port(node)).get("PortInfo", path=(0,))).subnet_prefix == PREFIX
        await assert_each_hears_each_once(await joined(net, ["host-1", "host-4"]))
        await (await net.endpoint("host-1")).send((await net.endpoint("host-4")).address, b"x")
        source, target = (net._emulation.network.port(host) for host in ("host-1", "host-4"))
        fields, query = path_records.pack_query(path_records.PathRecord(source.guid, target.guid))
        for prefix, expected in ((PREFIX, 0), (0xFE80 << 48, 0), (PREFIX + 1, administration.STATUS_NO_RECORDS)):
            record = path_records.with_subnet_prefix(query, prefix)
            status, path = await ask(net, "host-1", mad.GET, mad.PATH_RECORD, fields, record)
            assert status == expected
            assert status or path[8:16] == PREFIX.to_bytes(8)
        for attribute, at, field in (
            (administration.NODE_RECORD, 0, 0),
            (administration.PORT_INFO_RECORD, 0, 0),
            (administration.LINK_RECORD, 0, 0),
            (administration.LINK_RECORD, 4, 3),
        ):
            query = bytes(at) + (target.lid + 3).to_bytes(2)
            status, record = await ask(net, "host-1", mad.GET, attribute, 1 << field, query.ljust(112, b"\0"))
            assert (status, int.from_bytes(record[at : at + 2])) == (0, target.lid)


def drawn_requests(fabric, count):
    """Joins and leaves that are mostly valid, with each field now and then wrong or left out."""
    draw = random.Random(1)
    gids = ["ff12::1", "ff12::2", "ff05::3", "ff52::4", "ff12:a01b::5", "ff15:a01b::5", "fe80::1"]
    gids += ["ff12:401b:ffff::ffff:ffff", "ff12:601b:ffff::1", "ff72:401b:ffff::2", "ff12:401b:8001::1"]

    def usually(value, *others):
        return draw.choice(others) if draw.random() < 0.08 else value

    for _ in range(count):
        host = draw.choice(fabric.hosts[1:])
        gid = draw.choice(gids)
        fields = usually(multicast.TO_JOIN, multicast.BY_PORT | multicast.BY_STATE)
        fields |= draw.choice([0, multicast.TO_CREATE, multicast.TO_CREATE])
        fields |= draw.choice([0, 0, multicast.BY_MTU]) | draw.choice([0, 0, multicast.BY_RATE])
        record = MemberRecord(
            int(ipaddress.IPv6Address(gid)),
            host.address(1).guid,
            state=usually(1, 0, 2, 4, 8, 3),
            lid=usually(0, 0xC000, 0xC020, 7),
            queue_key=usually(0xB1B, 5),
            partition_key=usually(0xFFFF, 0, 0x8001),
            service_level=usually(0, 1),
            mtu=draw.randrange(4) << 6 | usually(draw.randint(1, 5), 0, 6),
            rate=draw.randrange(4) << 6 | usually(draw.choice([2, 3, 6, 7, 16]), 0, 40),
            traffic_class=usually(0, 1),
            flow_label=usually(0, 1),
            subnet_prefix=usually(0xFE80 << 48, PREFIX),
        )
        yield host, draw.choice([mad.SET, mad.SET, mad.DELETE]), fields, record


async def test_drawn_joins_and_leaves_get_the_answers_that_opensm_gives(emulator, tmp_path):
    requests = list(drawn_requests(mixed_fabric(), 300))
    answers = {"emu": [], "opensm": []}
    for manager, heard in answers.items():
        async with managed(emulator, manager, tmp_path) as net:
            for host, method, fields, record in requests:
                status, data = await ask(net, host.name, method, mad.MULTICAST_MEMBER_RECORD, fields, record.pack())
                answer = MemberRecord.unpack(data)
                is_join = method == mad.SET and not status
                heard.append((status, answer.gid, answer.capacity, answer.queue_key) if is_join else (status,))
    assert list(zip(requests, answers["emu"], strict=True)) == list(zip(requests, answers["opensm"], strict=True))
    assert {answer[0] for answer in answers["emu"]} == {0, 0x200, 0x500, 0x600}


async def test_a_group_keeps_its_rate_under_a_new_manager(emulator):
    async with emulator.run(mixed_fabric()) as net:
        members = await joined(net, ["host-3", "host-0", "host-1"])
        await net.restart_manager()
        await net.settle()
        net.assert_healed()
        await assert_each_hears_each_once(members)


async def test_a_member_whose_link_comes_up_slower_loses_its_place_until_it_is_mended(emulator):
    async with emulator.run(mixed_fabric(), partitions=IPOIB) as net:
        await net.settle()
        for width, members in ((1, 4), (4, 5)):
            await net.degrade("host-3:1", width=width)
            await net.settle()
            net.assert_healed()
            assert [len(group.members) for group in net.check().multicast.groups] == [members]


def test_a_datagram_carries_the_senders_prefix():
    datagram = Datagram(b"x", 1, 0xC000, 0, 1, 1, route=GlobalRoute(5, 0xFF << 120, PREFIX))
    assert decode(encode(datagram)) == datagram
    assert PREFIX.to_bytes(8) + (5).to_bytes(8) in encode(datagram)


def test_the_prefix_is_a_flag_too(cli):
    assert cli("run", "mesh:2x1", "--subnet-prefix", hex(PREFIX)).status == 0
    assert "not a number of 64 bits" in cli("run", "mesh:2x1", "--subnet-prefix", "fe80::").err


async def test_a_join_lays_out_only_its_own_group(emulator, monkeypatch):
    laid_out = []
    ports_joining = MulticastTree.ports_joining
    monkeypatch.setattr(
        MulticastTree, "ports_joining", lambda *arguments: laid_out.append(1) or ports_joining(*arguments)
    )
    async with emulator.run(TREE) as net:
        for number in range(1, 41):
            await joined(net, ["host-0", "host-7"], f"ff12::{number}")
        assert len(laid_out) == 40
        net.assert_healed()


async def test_a_join_that_arrives_while_a_sweep_drops_its_port_does_no_harm(emulator):
    async with emulator.run("torus:3x3") as net, trio.open_nursery() as nursery:
        await net.settle()
        await net.join("host-1", "broadcast")
        await net.settle()
        async with net.hold(attribute="MCMemberRecord", cable="host-0"):
            nursery.start_soon(net.join, "host-4", "broadcast")
            await trio.sleep(0.01)
            await net.reboot("host-8")
            await net.hang("host-8")  # the sweep waits for it, after it has dropped the port of host-4
            await net.cut("host-4")
            await trio.sleep(0.1)
        await trio.sleep(0.1)
        nursery.cancel_scope.cancel()
