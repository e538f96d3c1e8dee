"""Every field that the manager sets is put back, on every kind of port."""

import attrs
import pytest
import trio

import emu
from emu.network.devices.tables import multicast_blocks, pkey_table
from emu.network.snapshot import lane_maps
from emu.scenario.lowlevel import network_of

PROMISED_S = 220
ADDRESS_FIELDS = [{"lid": 77}, {"lmc": 1}, {"sm_lid": 3}, {"subnet_prefix": 5}, {"subnet_timeout": 2}]
LINK_FIELDS = [{"operational_vls": 1}, {"neighbour_mtu": 1}]
QUEUE_FIELDS = [{"head_of_queue_life": 3}, {"enforcement": 8}, {"enforcement": 4}, {"state": 1}]
NO_KEYS = {"data": bytes(64)}
ALL_ONES = {"data": b"\xff" * 64}
DROP_ALL = {"lanes": bytes([15]) * 16}

# Port 1 of a leaf faces a host, and port 3 faces port 2 of spine-0, whose port 0 is an enhanced one.
SCRIBBLES = [
    *((at, "PortInfo", 0, each) for at in ("host-0", "host-3", "leaf-1", "spine-0") for each in ADDRESS_FIELDS),
    *((at, "PortInfo", 0, each) for at in ("host-0", "host-3", "spine-0") for each in LINK_FIELDS),
    *(
        (at, "PortInfo", port, each)
        for at, port in (("leaf-1", 1), ("leaf-1", 3), ("spine-0", 2))
        for each in LINK_FIELDS + QUEUE_FIELDS
    ),
    *((at, "PKeyTable", 0, NO_KEYS) for at in ("host-0", "host-3", "leaf-1")),
    ("host-3", "PKeyTable", 3, ALL_ONES),
    ("host-3", "SLtoVLMappingTable", 0, DROP_ALL),
    ("leaf-1", "SLtoVLMappingTable", 1 << 8 | 3, DROP_ALL),
    ("leaf-1", "SwitchInfo", 0, {"linear_top": 3}),
    ("leaf-1", "MulticastForwardingTable", 0, ALL_ONES),
    ("leaf-1", "MulticastForwardingTable", 31, ALL_ONES),
]


@pytest.fixture
def tree():
    fabric = emu.load_fabric("fattree:radix=4,levels=2")
    fabric.node("spine-0").enhanced_port0 = True
    return fabric


def held(net):
    network = network_of(net)
    ports = [port for device in network.devices.values() for port in device.ports.values()]
    return (
        [(port.end, port.info, port.lanes[0], pkey_table(port)) for port in ports],
        [(switch.switch_info.linear_top, lane_maps(switch).tobytes()) for switch in network.switches()],
        [data for switch in network.switches() for data in multicast_blocks(switch).values() if any(data)],
    )


@pytest.mark.parametrize(("at", "attribute", "modifier", "fields"), SCRIBBLES, ids=str)
async def test_a_field_is_mended_after_a_long_calm_and_again(emulator, tree, at, attribute, modifier, fields):
    async with emulator.run(tree, sweep_interval_s=10_000) as net:
        await net.settle()
        before = held(net)
        await trio.sleep(PROMISED_S)
        for _ in range(2):
            await net.scribble(at, attribute, modifier, **fields)
            assert held(net) != before
            for _ in range(PROMISED_S // 20):
                if held(net) != before:
                    await trio.sleep(20)
            assert held(net) == before
        net.assert_healed()


@pytest.mark.parametrize("partitions", [None, "Default=0x7fff: ALL=full;\nred=1: ALL_CAS=full;\n"])
async def test_all_that_an_earlier_manager_left_is_mended_soon(emulator, tree, tmp_path, partitions):
    options = {}
    if partitions:
        options["partitions"] = tmp_path / "partitions.conf"
        options["partitions"].write_text(partitions)
    async with emulator.run(tree, **options) as net:
        await net.settle()
        before = held(net)
        await net.stop_manager()
        for at, attribute, modifier, fields in SCRIBBLES:
            if fields.keys().isdisjoint({"lid", "linear_top"}):  # a new manager keeps the LIDs that it finds
                await net.scribble(at, attribute, modifier, **fields)
        await net.start_manager()
        await trio.sleep(15)
        assert held(net) == before
        net.assert_healed()


async def test_a_sweep_does_not_take_an_overwritten_field_for_the_right_one(emulator, tree):
    async with emulator.run(tree, read_back=False) as net:
        await net.settle()
        before = held(net)
        await net.scribble("leaf-1", "PortInfo", 3, operational_vls=1, neighbour_mtu=2, enforcement=12)
        await net.flap("leaf-1:4")
        await net.settle()
        assert held(net) == before


async def test_a_port_that_answered_with_its_old_values_is_set_again(emulator, tree):
    async def keeps_one_lane(switch):
        async for request in switch:
            edit = (lambda info: attrs.evolve(info, operational_vls=1)) if request.attribute == "PortInfo" else None
            await switch.answer(request, edit=edit)

    async with emulator.run(tree) as net:
        async with net.firmware("leaf-1", keeps_one_lane):
            await trio.sleep(PROMISED_S)
            assert any(warning.startswith("leaf-1 keeps acknowledging") for warning in net.result().warnings)
        await trio.sleep(30)
        net.assert_healed()


@pytest.mark.parametrize("smp", range(2, 8))
async def test_the_manager_learns_the_rate_of_its_own_cable_whenever_that_changes(emulator, smp):
    async with emulator.run("fattree:radix=4,levels=2") as net:
        await net.until_smp(smp)
        await net.degrade("host-0", width=1)
        await net.settle()
        net.assert_healed()


async def test_a_host_that_has_not_taken_its_lid_is_not_activated(emulator):
    async with emulator.run("mesh:2") as net:
        async with net.faults(loss=1, method="Set", destination="host-1", where=lambda set_: not set_.record.state):
            await trio.sleep(5)
            assert net.tables().settings.states == {net.fabric.end("host-1"): emu.PortState.ARMED}
        await net.settle()
        net.assert_healed()
