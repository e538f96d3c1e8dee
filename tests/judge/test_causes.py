"""Each thing that stops a packet has its own words."""

import attrs
import pytest

import emu

TREE = "fattree:radix=4,levels=2"


async def change(net, node, attribute, modifier, **fields):
    port = await net.port(node)
    held = await port.get(attribute, path=(0,), modifier=modifier)
    await port.set(attribute, attrs.evolve(held, **fields), path=(0,), modifier=modifier)


@pytest.mark.parametrize(
    ("node", "attribute", "modifier", "fields", "words"),
    [
        ("leaf-1", "PortInfo", 3, {"neighbour_mtu": 1}, "leaf-1:3 has a NeighborMTU of 256 bytes"),
        ("leaf-1", "PortInfo", 1, {"neighbour_mtu": 4}, "leaf-1:1 has a NeighborMTU of 2,048 bytes"),
        ("host-3", "PortInfo", 1, {"neighbour_mtu": 2}, "host-3:1 has a NeighborMTU of 512 bytes"),
        ("host-3", "PortInfo", 1, {"state": 1}, "host-3:1 is in state Init"),
        ("host-3", "PortInfo", 1, {"lid": 0}, "host-3:1 has no LID"),
        ("host-3", "PortInfo", 1, {"lid": 1}, "delivered to host-0:1, which holds that LID too"),
        ("host-3", "PortInfo", 1, {"lid": 40, "lmc": 1}, "has no entry for LID 40"),
        ("host-3", "PortInfo", 1, {"sm_lid": 9}, "a host cannot look up paths: host-3:1 holds SM LID 9"),
        ("host-3", "SLtoVLMappingTable", 0, {"lanes": bytes([15]) * 16}, "host-3:1 maps SL 0 to VL15"),
        ("host-3", "SLtoVLMappingTable", 0, {"lanes": bytes([9]) * 16}, "VL9, and its OperationalVLs turn on only 8"),
        ("leaf-1", "SLtoVLMappingTable", 3 << 8 | 1, {"lanes": bytes([15]) * 16}, "leaf-1:1 maps SL 0 to VL15"),
        ("spine-0", "SwitchInfo", 0, {"linear_top": 5}, "spine-0 has LinearFDBTop 5, which is below LID"),
        ("host-3", "PKeyTable", 0, {"data": b"\x80\x01" * 32}, "14 host pairs may not talk, by their P_Keys"),
    ],
)
async def test_the_problem_names_the_device_and_the_field(emulator, node, attribute, modifier, fields, words):
    async with emulator.run(TREE) as net:
        await net.settle()
        await change(net, node, attribute, modifier, **fields)
        verdict = net.check()
        assert not verdict.sound
        assert words in "\n".join(verdict.problems)
        with pytest.raises(emu.UnsoundError):
            net.assert_healed()


async def test_one_operational_lane_is_unsound_only_under_routes_that_use_two(emulator):
    for engine, sound in (("updn", True), ("lash", False)):
        async with emulator.run("torus:6", engine=engine) as net:
            await net.settle()
            for switch in net.fabric.switches:
                for port in switch.links:
                    await change(net, switch, "PortInfo", port, operational_vls=1)
            verdict = net.check()
            assert verdict.sound is sound
            assert sound or "to VL1, and its OperationalVLs turn on only 1 lane" in verdict.problems[0]


async def test_a_filter_between_switches_counts_only_if_traffic_meets_it(emulator):
    async with emulator.run("mesh:2,parallel=2") as net:
        await net.settle()
        used = net.path("host-0", "host-1").cables[1].a
        spare = next(
            port
            for port, link in net.fabric.nodes[used.guid].links.items()
            if port != used.port and link.peer_guid != net.fabric.node("host-0").guid
        )
        for port, sound in ((spare, True), (used.port, False)):
            await change(net, used.guid, "PKeyTable", port << 16, data=bytes(64))
            await change(net, used.guid, "PortInfo", port, enforcement=4)
            assert net.check().sound is sound


async def test_the_sls_of_an_earlier_manager_do_not_stand_in_for_unknown_ones(emulator, monkeypatch):
    monkeypatch.setattr("emu.judge.path_queries._MOST_PAIRS_ASKED", 0)  # as on a fabric too large to ask for every SL
    async with emulator.run("torus:6", engine="lash") as net:
        await net.settle()
        await net.restart_manager()
        await net.settle()
        net._emulation.judge.managers.main.short_cut = None
        await net.settle()
        verdict = net.check()
        assert not verdict.sound and "credit loops are not judged" in verdict.problems[0]
