import pytest

from emu.wire import mad

BLOCK = bytes(range(1, 65))


def ask(net, node, method, attribute, modifier, data=b""):
    network = net._emulation.network
    request = mad.lid_routed_request(method, attribute, modifier, data, 1)
    reply = network.agent.answer(network.port(node), request, bytes(64))
    return mad.read_header(reply).status, reply[mad.SMP_DATA]


@pytest.mark.parametrize(
    ("node", "attribute", "modifier", "neighbour"),
    [
        ("sw-0", mad.PKEY_TABLE, 2 << 16, 1 << 16),
        ("sw-0", mad.MULTICAST_FORWARDING_TABLE, 31, 30),
        ("host-0", mad.GUID_INFO, 1, 2),
    ],
)
async def test_a_block_is_kept_apart_from_its_neighbour_until_a_reboot(emulator, node, attribute, modifier, neighbour):
    async with emulator.run("torus:3", manager=False) as net:
        before = [ask(net, node, mad.GET, attribute, each) for each in (modifier, neighbour)]
        assert ask(net, node, mad.SET, attribute, modifier, BLOCK) == (0, BLOCK)
        assert [ask(net, node, mad.GET, attribute, each) for each in (modifier, neighbour)] == [(0, BLOCK), before[1]]
        await net.reboot(node)
        assert ask(net, node, mad.GET, attribute, modifier) == before[0]


@pytest.mark.parametrize(("max_lanes", "entries"), [(8, 8), (15, 15)])
async def test_an_arbitration_table_holds_an_entry_for_each_lane_until_a_reboot(emulator, max_lanes, entries):
    async with emulator.run("torus:3", manager=False, max_lanes=max_lanes) as net:
        low, high, written = 1 << 16 | 2, 3 << 16 | 2, bytes([1, 200]) * 32
        even = b"".join(bytes([lane, 1]) for lane in range(entries)).ljust(64, b"\0")
        held = written[: 2 * entries].ljust(64, b"\0")
        assert ask(net, "sw-0", mad.SET, mad.VL_ARBITRATION_TABLE, high, written) == (0, held)
        assert ask(net, "sw-0", mad.GET, mad.VL_ARBITRATION_TABLE, low) == (0, even)
        await net.reboot("sw-0")
        assert ask(net, "sw-0", mad.GET, mad.VL_ARBITRATION_TABLE, high) == (0, bytes(64))


async def test_a_port_starts_in_the_default_partition_and_keeps_its_first_guid(emulator):
    async with emulator.run("torus:3", manager=False) as net:
        assert ask(net, "host-0", mad.GET, mad.PKEY_TABLE, 0) == (0, b"\xff\xff" + bytes(62))
        guid = net.fabric.node("host-0").address(1).guid
        assert ask(net, "host-0", mad.SET, mad.GUID_INFO, 0, BLOCK) == (0, guid.to_bytes(8) + BLOCK[8:])


@pytest.mark.parametrize(
    ("node", "attribute", "modifier", "status"),
    [
        ("host-0", mad.PKEY_TABLE, 4, mad.STATUS_BAD_VALUE),
        ("sw-0", mad.PKEY_TABLE, 99 << 16, mad.STATUS_BAD_VALUE),
        ("host-0", mad.GUID_INFO, 4, mad.STATUS_BAD_VALUE),
        ("sw-0", mad.VL_ARBITRATION_TABLE, 2 << 16 | 1, mad.STATUS_BAD_VALUE),
        ("sw-0", mad.MULTICAST_FORWARDING_TABLE, 32, mad.STATUS_BAD_VALUE),
        ("sw-0", mad.MULTICAST_FORWARDING_TABLE, 1 << 28, mad.STATUS_BAD_VALUE),
        ("host-0", mad.MULTICAST_FORWARDING_TABLE, 0, mad.STATUS_BAD_ATTRIBUTE),
    ],
)
async def test_what_a_node_does_not_have_is_refused(emulator, node, attribute, modifier, status):
    async with emulator.run("torus:3", manager=False) as net:
        assert [ask(net, node, method, attribute, modifier)[0] for method in (mad.GET, mad.SET)] == [status, status]
