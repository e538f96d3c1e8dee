import attrs
import pytest
import trio
from hypothesis import given, strategies as st

import emu
from emu.base.enums import PortState
from emu.wire import attributes, mad, port_info
from emu.wire.attributes import SwitchInfo
from emu.wire.port_info import with_fields

LINE = "mesh:3"
HOST, FIRST = b"\0", b"\0\1"


class Probe:
    """Software on host-0 that sends one SMP at a time."""

    def __init__(self, net):
        self.port, self.heard = net._emulation.network.attach("host-0"), []
        self.port.listen(lambda packet, lid: self.heard.append(packet))

    async def raw(self, packet, lid=None):
        self.heard.clear()
        self.port.send_directed(packet) if lid is None else self.port.send_mad(packet, lid)
        await trio.sleep(1e-3)
        replies = [reply for reply in self.heard if reply[3] == mad.GET_RESPONSE]
        return (mad.read_header(replies[0]).status & 0x7FFF, replies[0][mad.SMP_DATA]) if replies else None

    async def ask(self, path, attribute, modifier=0, data=None):
        return await self.raw(
            mad.directed_request(mad.SET if data else mad.GET, attribute, modifier, data or b"", path, 7)
        )

    async def set_port(self, path, port, changes):
        _, info = await self.ask(path, mad.PORT_INFO, port)
        data = with_fields(info, {port_info.STATE: 0, port_info.PHYSICAL_STATE: 0} | changes)
        status, info = await self.ask(path, mad.PORT_INFO, port, data)
        return status, port_info.STATE.read(info)


async def test_a_directed_smp_reaches_the_node_and_records_its_way_back(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        status, data = await probe.ask(FIRST + b"\1", mad.NODE_INFO)
        info = attributes.NodeInfo.unpack(data)
        assert (status, info.node_guid, info.local_port) == (0, net.fabric.node("sw-1").guid, 2)
        assert probe.heard[0][mad.RETURN_PATH_AT :][:3] == bytes((0, 3, 2))
        assert probe.heard[0][4] & 0x80


async def test_a_set_changes_a_hosts_addresses_and_not_its_capabilities(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        before = (await probe.ask(HOST, mad.PORT_INFO, 1))[1]
        writable = {port_info.GID_PREFIX: 5, port_info.LID: 6, port_info.SM_LID: 7, port_info.M_KEY_LEASE: 8}
        assert (await probe.set_port(HOST, 1, writable | {port_info.CAPABILITIES: 0}))[0] == 0
        assert (await probe.ask(HOST, mad.PORT_INFO, 1))[1] == with_fields(before, writable)


async def test_a_node_without_power_does_not_resume(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        await net.crash("host-0")
        await net.resume("host-0")
        assert await probe.ask(HOST, mad.NODE_INFO) is None


@pytest.mark.parametrize("path", [b"\0\2", b"\0\1\2", b"\0\1\x09", b"\0\1\3\1", b"\0\1\0"])
async def test_a_path_that_leads_nowhere_or_through_a_host_gets_no_answer(emulator, path):
    async with emulator.run(LINE, manager=False) as net:
        assert await Probe(net).ask(path, mad.NODE_INFO) is None


@pytest.mark.parametrize(
    ("path", "method", "attribute", "modifier", "status"),
    [
        (FIRST, mad.GET, 0x0077, 0, mad.STATUS_BAD_ATTRIBUTE),
        (FIRST, mad.SET, mad.NODE_INFO, 0, mad.STATUS_BAD_ATTRIBUTE),
        (FIRST, 0x12, mad.NODE_INFO, 0, mad.STATUS_BAD_METHOD),
        (FIRST, mad.GET, mad.PORT_INFO, 4, mad.STATUS_BAD_VALUE),
        (FIRST, mad.SET, mad.LINEAR_FORWARDING_TABLE, 768, mad.STATUS_BAD_VALUE),
        (FIRST, mad.GET, mad.SL_TO_VL_TABLE, 0x0901, mad.STATUS_BAD_VALUE),
        (HOST, mad.GET, mad.SWITCH_INFO, 0, mad.STATUS_BAD_ATTRIBUTE),
        (HOST, mad.SET, mad.LINEAR_FORWARDING_TABLE, 0, mad.STATUS_BAD_ATTRIBUTE),
    ],
)
async def test_a_bad_request_gets_its_status(emulator, path, method, attribute, modifier, status):
    async with emulator.run(LINE, manager=False) as net:
        assert (await Probe(net).raw(mad.directed_request(method, attribute, modifier, b"", path, 1)))[0] == status


async def test_an_unknown_class_version_is_refused(emulator):
    async with emulator.run(LINE, manager=False) as net:
        request = mad.directed_request(mad.GET, mad.NODE_INFO, 0, b"", FIRST, 1)
        assert (await Probe(net).raw(request[:2] + b"\2" + request[3:]))[0] == mad.STATUS_BAD_VERSION


async def test_a_port_goes_through_its_states_in_order(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe, bad = Probe(net), mad.STATUS_BAD_VALUE
        steps = [
            (1, PortState.ACTIVE, (bad, PortState.INIT)),
            (1, PortState.INIT, (bad, PortState.INIT)),
            (1, PortState.ARMED, (0, PortState.ARMED)),
            (1, PortState.ACTIVE, (0, PortState.ACTIVE)),
            (1, PortState.ARMED, (bad, PortState.ACTIVE)),
            (1, PortState.DOWN, (0, PortState.INIT)),
            (2, PortState.ARMED, (bad, PortState.DOWN)),
        ]
        for port, wanted, expected in steps:
            assert await probe.set_port(FIRST, port, {port_info.STATE: wanted}) == expected


async def test_a_disabled_port_stays_down_until_it_polls_again(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        assert await probe.set_port(FIRST, 1, {port_info.PHYSICAL_STATE: 3}) == (0, PortState.DOWN)
        assert await probe.ask(FIRST + b"\1", mad.NODE_INFO) is None
        assert await probe.set_port(FIRST, 1, {port_info.PHYSICAL_STATE: 2}) == (0, PortState.INIT)


async def test_a_multicast_lid_or_a_top_past_the_table_is_refused(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        assert (await probe.set_port(HOST, 1, {port_info.LID: 0xC000}))[0] == mad.STATUS_BAD_VALUE
        info = SwitchInfo.unpack((await probe.ask(FIRST, mad.SWITCH_INFO))[1])
        status, _ = await probe.ask(FIRST, mad.SWITCH_INFO, 0, attrs.evolve(info, linear_top=0xC000).pack())
        assert status == mad.STATUS_BAD_VALUE


async def test_an_m_key_keeps_others_from_setting(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        await probe.set_port(FIRST, 0, {port_info.M_KEY: 99})
        assert await probe.ask(FIRST, mad.LINEAR_FORWARDING_TABLE, 0, bytes(64)) is None
        assert port_info.M_KEY_VIOLATIONS.read((await probe.ask(FIRST, mad.PORT_INFO))[1]) == 1


async def test_tables_read_back_as_written(emulator):
    async with emulator.run(LINE, manager=False) as net:
        probe, lanes = Probe(net), attributes.pack_sl_to_vl(bytes(range(8)) * 2)
        await probe.ask(FIRST, mad.LINEAR_FORWARDING_TABLE, 2, bytes(range(64)))
        await probe.ask(FIRST, mad.SL_TO_VL_TABLE, 0x0301, lanes)
        assert await probe.ask(FIRST, mad.LINEAR_FORWARDING_TABLE, 2) == (0, bytes(range(64)))
        assert await probe.ask(FIRST, mad.LINEAR_FORWARDING_TABLE, 1) == (0, b"\xff" * 64)
        assert await probe.ask(FIRST, mad.SL_TO_VL_TABLE, 0x0301) == (0, lanes)
        assert await probe.ask(FIRST, mad.SL_TO_VL_TABLE, 0x0201) == (0, bytes(64))


async def test_a_lid_routed_smp_follows_the_installed_tables(emulator):
    async with emulator.run(LINE) as net:
        await net.settle()
        await net.stop_manager()
        probe, lid = Probe(net), net.tables().lids[net.fabric.node("host-2").address(1).guid]
        request = mad.lid_routed_request(mad.GET, mad.NODE_DESCRIPTION, 0, b"", 1)
        assert await probe.raw(request, lid) == (0, attributes.pack_description("host-2"))
        await probe.ask(FIRST, mad.LINEAR_FORWARDING_TABLE, 0, b"\xff" * 64)
        assert await probe.raw(request, lid) is None


async def test_each_smp_is_handled_in_the_task_of_its_switch(emulator):
    async with emulator.run("torus:3x3") as net:
        agent, seen = net._emulation.network.agent, set()
        for handlers in (agent.getters, agent.setters):
            for attribute, handler in list(handlers.items()):

                def watched(entry, modifier, data, handler=handler):
                    if entry.device.is_switch:
                        seen.add((f"switch {entry.device.node.name}", trio.lowlevel.current_task().name))
                    return handler(entry, modifier, data)

                handlers[attribute] = watched
        await net.settle()
        async with net.faults(duplicate=0.5, delay_s=1e-6):
            await net.cut("sw-1-1:1")
            await net.settle()
        assert len(seen) == 9
        assert all(expected == actual for expected, actual in seen)


@pytest.mark.parametrize(("cut_at_s", "mended_at_s", "answered"), [(50e-9, 1, False), (10e-9, 20e-9, True)])
async def test_a_packet_in_flight_meets_the_cable_as_it_is_when_it_gets_there(
    emulator, cut_at_s, mended_at_s, answered
):
    async with emulator.run(LINE, manager=False) as net:
        probe = Probe(net)
        probe.port.send_directed(mad.directed_request(mad.GET, mad.NODE_INFO, 0, b"", b"\0\1\1\1", 1))
        await trio.sleep_until(cut_at_s)
        await net.cut("sw-1:1")
        await trio.sleep_until(mended_at_s)
        await net.restore("sw-1:1")
        await trio.sleep(1)
        assert bool(probe.heard) == answered


def test_a_rule_that_does_nothing_leaves_the_trace_of_a_lone_smp_at_a_time_unchanged():
    """Crossing the cables one by one takes the same time as the shortcut."""

    async def scenario(emulator, slow):
        async with emulator.run("torus:3x3", max_smps=1) as net, net.faults(**({"cable": "host-0"} if slow else {})):
            await net.settle()
        return emulator.trace_digest

    assert len({emu.Emulator().execute(lambda e, slow=slow: scenario(e, slow)) for slow in (False, True)}) == 1


_FIELDS = st.tuples(
    st.sampled_from([0x01, 0x81, 0x81, 0x03, 0x04]) | st.integers(0, 255),
    st.sampled_from([1, 2, 2, 5, 7, 0x81, 0x86]) | st.integers(0, 255),
    st.sampled_from(sorted(mad.ATTRIBUTE_NAMES)),
    st.integers(0, 4) | st.integers(0, 2**32 - 1),
    st.binary(max_size=64),
    st.lists(st.integers(0, 4), max_size=4),
    st.integers(0, 7),
    st.dictionaries(st.integers(0, 255), st.integers(0, 255), max_size=3),
)


@given(st.lists(_FIELDS, min_size=5, max_size=20))
def test_fuzz_no_mad_breaks_an_agent_or_the_manager(mads):
    async def scenario(emulator):
        async with emulator.run(LINE) as net:
            await net.settle()
            port = net._emulation.network.attach("host-1")
            for kind, method, attribute, modifier, data, path, lid, damage in mads:
                packet = bytearray(mad.directed_request(method, attribute, modifier, data, bytes([0, *path]), 1))
                packet[1] = kind
                for at, value in damage.items():
                    packet[at] = value
                port.send_mad(bytes(packet), lid) if lid else port.send_directed(bytes(packet))
            await trio.sleep(11)
            return net.result().statistics.smps_sent

    assert emu.Emulator().execute(scenario) > 0


@pytest.mark.parametrize(("level", "without_key"), [(0, 99), (1, 0), (2, None)])
async def test_what_a_get_without_the_m_key_reads_depends_on_the_protection_level(emulator, level, without_key):
    async with emulator.run(LINE, manager=False) as net:
        probe, request = Probe(net), mad.directed_request(mad.GET, mad.PORT_INFO, 0, b"", FIRST, 1)
        await probe.set_port(FIRST, 0, {port_info.M_KEY: 99, port_info.M_KEY_PROTECTION: level})
        reply = await probe.raw(request)
        assert (reply and port_info.M_KEY.read(reply[1])) == without_key
        keyed = request[: mad.M_KEY.start] + (99).to_bytes(8) + request[mad.M_KEY.stop :]
        assert port_info.M_KEY.read((await probe.raw(keyed))[1]) == 99


@pytest.mark.parametrize(
    ("speed", "changes", "rate"),
    [
        ("XDR", {}, (4, "XDR")),
        ("XDR", {port_info.EXTENDED2_ENABLED: 6}, (4, "NDR")),
        ("XDR", {port_info.EXTENDED_ENABLED: 7}, (4, "HDR")),
        ("NDR", {port_info.EXTENDED2_ENABLED: 1}, (4, "NDR")),
        ("SDR", {port_info.SPEED_ENABLED: 7, port_info.EXTENDED_ENABLED: 15, port_info.WIDTH_ENABLED: 31}, (4, "SDR")),
        ("EDR", {port_info.EXTENDED_ENABLED: 5, port_info.WIDTH_ENABLED: 9}, (1, "FDR")),
        ("EDR", {port_info.SPEED_ENABLED: 9}, None),
        ("EDR", {port_info.WIDTH_ENABLED: 0x40}, None),
    ],
)
async def test_a_link_trains_at_the_best_enabled_rate_and_only_reserved_codes_are_refused(
    emulator, speed, changes, rate
):
    async with emulator.run(f"{LINE},speed={speed}", manager=False) as net:
        probe = Probe(net)
        status, _ = await probe.set_port(FIRST, 1, changes | {port_info.STATE: PortState.DOWN})
        width, active = port_info.active_rate((await probe.ask(FIRST, mad.PORT_INFO, 1))[1])
        assert (status, (width, active.name)) == ((0, rate) if rate else (mad.STATUS_BAD_VALUE, (4, speed)))


async def test_xdr_is_code_1_and_can_be_turned_on_again(emulator):
    """The offsets and the code are those of libibmad since rdma-core 50."""
    async with emulator.run(f"{LINE},speed=XDR", manager=False) as net:
        probe, found = Probe(net), []
        for enabled in (0, 6, 1):
            await probe.set_port(FIRST, 1, {port_info.EXTENDED2_ENABLED: enabled, port_info.STATE: PortState.DOWN})
            found.append((await probe.ask(FIRST, mad.PORT_INFO, 1))[1][56])
        assert found == [0b0_01_01_001, 0b0_00_01_000, 0b0_01_01_001]
