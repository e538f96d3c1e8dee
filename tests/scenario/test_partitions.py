import itertools

import attrs
import pytest
import trio

import emu
from emu.network.datapath import filtering
from emu.wire import port_info
from emu.wire.attributes import pack_pkeys
from emu.wire.datagram import Datagram
from tests import peers
from tests.serve.clients import output_of, served

TREE = "fattree:radix=4,levels=2"
FABRIC = emu.load_fabric(TREE)
HOSTS = [f"host-{number}" for number in range(8)]
AT = {"manager_at": "host-7"}


def guids(*numbers, membership="full"):
    return ", ".join(f"{FABRIC.node(HOSTS[number]).address(1).guid:#x}={membership}" for number in numbers)


def among(*numbers):
    return set(itertools.permutations(numbers, 2))


def between(ones, others):
    return {pair for one in ones for other in others for pair in among(one, other) if one != other}


WITH_MANAGER = between([7], range(7))
FILES = {
    "full": (["Default=0x7fff, ipoib : ALL=full ;"], among(*range(8))),
    "limited": (["Default=0x7fff : ALL=limited, SELF=full ;"], WITH_MANAGER),
    "both": (
        ["Default=0x7fff : ALL, SELF=full ;", f"io=0x10 : ALL_CAS=limited, {guids(0, membership='both')} ;"],
        WITH_MANAGER | between([0], range(8)),
    ),
    "overlapping": (
        [
            "Default=0x7fff : ALL, SELF=full ;",
            f"a=0x10, ipoib : {guids(0, 2, 4)} ;",
            f"b=0x20, indx0 : {guids(4, 5)} ;",
        ],
        WITH_MANAGER | among(0, 2, 4) | among(4, 5),
    ),
    "127 keys": (  # with one more, OpenSM turns off the filter in front of the host
        [
            "Default=0x7fff : ALL, SELF=full ;",
            *(f"p={key} : ALL ;" for key in range(0x100, 0x17D)),
            f"last=0x20 : {guids(1, 2)} ;",
        ],
        WITH_MANAGER | among(1, 2),
    ),
    "no default": (
        [f"a : {guids(1)}, {guids(2, 3, membership='limited')} ;"],
        WITH_MANAGER | between([1], [2, 3]),
    ),
}
TENANTS = FILES["overlapping"][0]


def allowed(net, verdict):
    return {(a, b) for a, b in among(*range(8)) if verdict.access.may_talk(*(net.fabric.end(HOSTS[n]) for n in (a, b)))}


def key_tables(net):
    ports = (port for device in net._emulation.network.devices.values() for port in device.ports.values())
    return {port.end: (filtering.held_pkeys(port), port_info.FILTERS_INBOUND.read(port.info)) for port in ports}


async def delivered_with_any_key(net):
    """Each host sends to each other with every key that there is, whether it holds that key or not."""
    network, arrived = net._emulation.network, set()
    ports = [network.port(name) for name in HOSTS]
    for number, port in enumerate(ports):
        network.datapath.receivers[port] = lambda datagram, _, to=number: arrived.add((datagram.payload[0], to))
    for (a, b), key in itertools.product(among(*range(8)), (1, 0x10, 0x20, 0x7FFF)):
        for form in (key, key | 0x8000):
            network.datapath.send(ports[a], Datagram(bytes([a]), ports[a].lid, ports[b].lid, 0, 1, 1, form))
    await trio.sleep(0.01)
    return arrived


@pytest.mark.parametrize("name", FILES)
async def test_packets_path_records_and_the_verdict_all_give_the_files_access(emulator, name):
    lines, expected = FILES[name]
    async with emulator.run(TREE, partitions=lines, **AT) as net:
        await net.settle()
        net.assert_healed()
        assert allowed(net, net.check()) == expected and net.check().access.allowed_pairs == len(expected)
        assert await delivered_with_any_key(net) == expected
        port, lids = await net.port("host-1"), [net.tables().lids[FABRIC.node(host).address(1).guid] for host in HOSTS]
        for a, b in among(*range(8)) - expected:
            with pytest.raises(emu.RequestError):
                await port.path_record(lids[b], source_lid=lids[a])


@pytest.mark.parametrize("name", FILES)
async def test_opensm_writes_the_same_keys(emulator, tmp_path, name):
    peers.require("opensm", "ibsim-run")
    (file := tmp_path / "partitions.conf").write_text("\n".join(FILES[name][0]) + "\n")
    async with emulator.run(TREE, partitions=file, **AT) as net:
        await net.settle()
        ours = key_tables(net)
    async with served(emulator, options={"partitions": file, **AT}, at="host-7") as (net, server):
        await output_of(server, "opensm", "-o", "-f", "osm.log", "-P", file)
        judgement = await server.check()
        assert judgement.sound and allowed(net, judgement.verdict) == FILES[name][1]
        assert key_tables(net) == ours
        assert await delivered_with_any_key(net) == FILES[name][1]


@pytest.mark.parametrize(
    ("theirs", "ours", "sound", "words"),
    [
        (["Default=0x7fff : ALL=limited ;"], None, False, "the P_Keys let no host talk with another;"),
        (FILES["limited"][0], None, False, "no host talk with another but with the manager's"),
        (TENANTS, None, None, "22 of 56 host pairs may talk. Without --partitions, that access is not judged"),
        (["a=0x10 : nonsense ;"], TENANTS, False, "34 host pairs may talk, though the partitions file forbids it"),
        (FILES["limited"][0], TENANTS, False, "8 host pairs may not talk, though the partitions file allows it"),
    ],
)
async def test_a_fabric_that_opensm_has_closed_or_opened_is_not_called_sound(
    emulator, tmp_path, theirs, ours, sound, words
):
    peers.require("opensm", "ibsim-run")
    (tmp_path / "p.conf").write_text("\n".join(theirs) + "\n")
    async with served(emulator, options={"partitions": ours, **AT}, at="host-7") as (_, server):
        await output_of(server, "opensm", "-o", "-f", "osm.log", "-P", tmp_path / "p.conf")
        judgement = await server.check()
    assert judgement.up and judgement.sound is sound
    assert words in repr(judgement)


async def test_traffic_leaves_out_the_pairs_that_may_not_talk(emulator):
    async with emulator.run(TREE, partitions=TENANTS, **AT) as net:
        result = await net.traffic("all-to-all", message_bytes=100, messages=1)
        assert (result.pairs, result.pairs_left_out, result.delivered, result.discards) == (22, 34, 22, 0)
        result = await net.traffic("shift", hosts=["host-0", "host-1"])
        assert (result.pairs, result.pairs_left_out, result.sent) == (0, 2, 0)
        with pytest.raises(emu.PeerUnreachableError, match="no partition lets the two talk"):
            await (await net.endpoint("host-0")).send("host-1", b"x")


async def test_ports_count_what_they_refuse_and_the_manager_takes_no_notice(emulator):
    async with emulator.run(TREE, partitions=TENANTS, **AT) as net:
        await net.settle()
        network, facing = net._emulation.network, net.fabric.cable("host-1").b
        source, target = network.port("host-0"), network.port("host-1")

        async def send(key):
            network.datapath.send(source, Datagram(b"", source.lid, target.lid, 0, 1, 1, key))
            await trio.sleep(0.001)

        await send(0xFFFF)
        await send(0x8010)
        assert net.counters(net.fabric.cable("host-0").b).filtered_in == net.counters(facing).filtered_out == 1
        switch = await net.port(facing.guid)
        info = await switch.get("PortInfo", path=(0,), modifier=facing.port)
        await switch.set("PortInfo", attrs.evolve(info, enforcement=0), path=(0,), modifier=facing.port)
        await send(0x8010)
        await switch.set("PortInfo", info, path=(0,), modifier=facing.port)
        assert (await (await net.port("host-1")).get("PortInfo", path=(0,))).p_key_violations == 1
        sweeps = net.statistics().sweeps
        await trio.sleep(220)
        assert net.statistics().sweeps == sweeps


async def test_keys_follow_hosts_and_are_read_back(emulator):
    async with emulator.run(TREE, partitions=TENANTS, **AT) as net:
        await net.settle()
        await net.swap(net.fabric.cable("host-1").b, ("leaf-0", max(net.fabric.node("leaf-0").links)))
        await net.reboot("host-4")
        await net.settle()
        net.assert_healed()
        await (await net.port("host-2")).set("PKeyTable", pack_pkeys([0x7FFF]), path=(0,))
        assert net.check().access.barriers.pairs == 4 and not net.check().sound
        await trio.sleep(220)
        net.assert_healed()


def test_the_option_warns_of_strangers_and_refuses_too_many_keys():
    result = emu.run(TREE, partitions=[f"a=1 : {FABRIC.node('host-0').guid:#x}, 0x12345 ;"])
    assert any("names 2 ports not in the fabric" in text and "a node's GUID" in text for text in result.warnings)
    with pytest.raises(emu.LimitError, match=r"^partitions:128: .* is in 129 partitions, and a port holds 128"):
        emu.run(TREE, partitions=[f"p={key} : ALL ;" for key in range(1, 129)])
    assert "may be cut short" in str(emu.run(TREE, partitions=["Default=0x7fff : ALL=f"]).warnings)


async def test_keys_that_another_manager_left_in_a_later_block_are_cleared(emulator):
    async with emulator.run(TREE, partitions=TENANTS, **AT) as net:
        await net.settle()
        await net.stop_manager()
        await (await net.port("host-1")).set("PKeyTable", pack_pkeys([0x8010]), path=(0,), modifier=3)
        assert net.check().access.wrong_tables
        await net.start_manager("host-7")
        await net.settle()
        net.assert_healed()
