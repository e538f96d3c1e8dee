import struct

from emu.wire import mad

PORT_COUNTERS, EXTENDED = 0x12, 0x1D
XMIT_PACKETS_BIT = 1 << 14


def ask(net, node, attribute, port, method=mad.GET, select=0):
    header = mad.HEADER.pack(1, mad.CLASS_PERFORMANCE, 1, method, 0, 0, 1, attribute, 0)
    request = (header.ljust(64, b"\0") + struct.pack(">xBH", port, select)).ljust(256, b"\0")
    reply = net._emulation.network.performance.answer(net._emulation.network.port(node), request)
    return mad.read_header(reply).status, reply[64:]


def packets(net, node, port):
    """Sent and received."""
    return struct.unpack_from(">II", ask(net, node, PORT_COUNTERS, port)[1], 32)


async def test_every_smp_is_counted_at_both_ends_of_the_managers_cable(emulator):
    async with emulator.run("torus:3") as net:
        net._emulation.network.count_mads()
        on_cable = []
        net._emulation.network.transit.taps.append(lambda _, smp, *lids: on_cable.append(smp[7] > 0 and smp[3] < 3))
        await net.settle()
        far = net.fabric.cable("host-0").b
        assert packets(net, "host-0", 1) == packets(net, far.guid, far.port) == (sum(on_cable), sum(on_cable))
        assert packets(net, "host-0", 0) == packets(net, "host-0", 1)


async def test_a_set_clears_only_the_selected_counters_of_its_own_attribute(emulator):
    async with emulator.run("torus:3") as net:
        await net.traffic(message_bytes=100, messages=3)
        sent, received = packets(net, "host-1", 1)
        assert (sent, received) == (net.counters("host-1").packets_sent, net.counters("host-1").packets_received)
        ask(net, "host-1", PORT_COUNTERS, 1, mad.SET, XMIT_PACKETS_BIT)
        assert packets(net, "host-1", 1) == (0, received)
        assert struct.unpack_from(">QQ", ask(net, "host-1", EXTENDED, 1)[1], 24) == (sent, received)
        await net.crash("host-1")
        assert packets(net, "host-1", 1) == (0, 0)


async def test_a_counter_stops_at_its_largest_value(emulator):
    async with emulator.run("torus:3", manager=False) as net:
        network = net._emulation.network
        network.performance.preset(network.port("host-1"), "PortCounters", "LinkDownedCounter", 253)
        await net.flap("host-1", times=5)
        assert ask(net, "host-1", PORT_COUNTERS, 1)[1][6:9] == b"\0\xff\0"


async def test_bad_requests_get_a_status(emulator):
    async with emulator.run("torus:3", manager=False) as net:
        assert ask(net, "sw-0", PORT_COUNTERS, 77)[0] == mad.STATUS_BAD_VALUE
        assert ask(net, "sw-0", 0x99, 1)[0] == mad.STATUS_BAD_ATTRIBUTE
        assert ask(net, "sw-0", PORT_COUNTERS, 1, mad.GET_TABLE)[0] == mad.STATUS_BAD_METHOD
