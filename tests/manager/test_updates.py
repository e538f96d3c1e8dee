"""Tables that are in use are rewritten without a loop."""

import collections
import itertools
import os

import networkx
import pytest
import trio

import emu
from emu.base.randomness import Stream
from emu.manager.sa import SubnetAdministrator

DOUBLE_FAULTS = int(os.environ.get("EMU_DOUBLE_FAULTS", "5"))


def trunks(fabric):
    return [cable for cable in fabric.cables() if all(fabric.nodes[end.guid].is_switch for end in (cable.a, cable.b))]


async def break_and_mend(net, parts):
    for cut, crash in ((net.cut, net.crash), (net.restore, net.revive)):
        for part in parts:
            await (cut if isinstance(part, emu.Cable) else crash)(part)
        await net.settle()


@pytest.mark.parametrize(
    ("spec", "engine"),
    [
        ("fattree:radix=4,levels=3", "ftree"),
        ("torus:4x4", "updn"),
        ("torus:4x4", "auto"),
        ("irregular:12", "updn"),
        ("irregular:12", "auto"),
    ],
)
def test_no_cut_repair_or_double_fault_passes_through_a_loop(spec, engine):
    async def scenario(emulator):
        async with emulator.run(spec, engine=engine) as net:
            await net.settle()
            first, cables, stream = net.result().routes_digest, trunks(net.fabric), Stream(0, "double faults")
            parts = cables + [node for node in net.fabric.switches if node.guid != net.fabric.cable("host-0").b.guid]
            faults = [[cable] for cable in cables] + [stream.sample(parts, 2) for _ in range(DOUBLE_FAULTS)]
            for fault in faults:
                await break_and_mend(net, fault)
            assert net.result().routes_digest == first and len(net.recoveries) == 2 * len(faults)
            return net.recoveries

    recoveries = emu.Emulator(time_limit_s=None).execute(scenario)
    kinds = collections.Counter(loop.kind for recovery in recoveries for loop in recovery.loops)
    assert kinds["forwarding"] == 0 and (engine == "auto" or kinds["credit"] == 0)
    assert not any(recovery.loops for recovery in recoveries[: -2 * DOUBLE_FAULTS])
    assert max(recovery.rounds for recovery in recoveries) > 1


@pytest.mark.emu_seeds(3)
async def test_the_order_holds_under_loss_and_duplicates(emulator):
    async with emulator.run("torus:4x4", engine="updn") as net:
        await net.settle()
        async with net.faults(loss=0.15, duplicate=0.2):
            for cable in trunks(net.fabric)[:5]:
                await break_and_mend(net, [cable])
        net.assert_healed()
        assert net.statistics().smps_retried > 50 and not any(recovery.loops for recovery in net.recoveries)


@pytest.mark.parametrize("spare_lanes", [0, 1, 2])
def test_moved_pairs_take_spare_lanes_for_the_change_or_else_the_loop_is_reported(spare_lanes):
    result = emu.run("torus:5x5", engine="lash", drain=["sw-1-1:1"], max_lanes=2 + spare_lanes)
    recovery = result.what_if.recovery
    assert result.sound and not recovery.forwarding_loop and recovery.credit_loop == (spare_lanes < 2)
    # One spare lane is enough while the tables change, but not for the way back to the final SLs.
    assert any(loop.lid for loop in recovery.loops) == (spare_lanes == 0)
    assert all(emu.check(result.fabric, step).sound for step in result.what_if.steps) == (spare_lanes > 0)


@pytest.mark.parametrize("deaf", [False, True])
async def test_interim_sls_count_only_if_every_host_that_asked_for_a_path_was_told(emulator, deaf):
    async with emulator.run("torus:5x5", engine="lash") as net:
        await net.settle()
        await net.traffic("shift", shifts=1, message_bytes=64)
        if deaf:
            await net.hang("host-9")
        await net.drain("sw-1-1:1")
        assert {event.details["all_told"] for event in net.events if event.kind == "interim_paths"} == {not deaf}
        assert net.recoveries[-1].credit_loop == deaf


def turns_by_lane(fabric, tables):
    """The CDG's edges, found by walking every path between hosts."""
    for source, destination in itertools.permutations(fabric.hosts, 2):
        if (lid := tables.lids.get(destination.address(1).guid)) and source.address(1).guid in tables.lids:
            lane, at, channels = tables.level(source.address(1).guid, lid), source.links[1].peer_guid, []
            while at != destination.guid:
                channels.append((at, tables.port(at, lid), lane))
                at = fabric.nodes[at].links[tables.port(at, lid)].peer_guid
            yield from itertools.pairwise(channels)


@pytest.mark.parametrize(("spec", "engine"), [("torus:5x5", "lash"), ("torus:5x5", "dfsssp"), ("irregular:24", "auto")])
async def test_hosts_may_mix_the_sls_of_one_step_and_the_next(emulator, monkeypatch, spec, engine):
    given_out = []
    publish = SubnetAdministrator.publish
    monkeypatch.setattr(SubnetAdministrator, "publish", lambda sa, new: (given_out.append(new), publish(sa, new)))

    def may_deadlock(*routings):
        edges = [edge for each in routings for edge in turns_by_lane(each.fabric, each.tables)]
        return not networkx.is_directed_acyclic_graph(networkx.DiGraph(edges))

    async with emulator.run(spec, engine=engine) as net:
        await net.settle()
        for part in (trunks(net.fabric)[3], net.fabric.node("host-7"), net.fabric.switches[5]):
            await break_and_mend(net, [part])
        assert not any(recovery.loops for recovery in net.recoveries)
    updates = [list(steps) for _, steps in itertools.groupby(given_out, lambda routing: id(routing.tables.ports))]
    assert not any(may_deadlock(*pair) for steps in updates for pair in itertools.pairwise(steps))
    assert any(may_deadlock(steps[0], steps[-1]) for steps in updates)


async def test_a_change_of_sls_in_one_step_is_reported(emulator, monkeypatch):
    monkeypatch.setattr("emu.manager.configure.updating.steps_to_final_levels", lambda *_: ())
    async with emulator.run("torus:5x5", engine="lash") as net:
        await net.settle()
        await net.drain("sw-1-1:1")
        assert [(loop.kind, loop.lid) for loop in net.recoveries[-1].loops] == [("credit", None)]
        net.assert_healed()


async def test_the_tables_wait_for_the_packets_that_hosts_have_queued_on_their_old_sls(emulator):
    async def mend():
        await net.until_packet(kind="data", where=lambda packet: len(packet.data) > 4000)
        await trio.sleep(50e-6)
        await net.restore("sw-0:1")

    async with emulator.run("torus:8", engine="dfsssp") as net:
        await net.settle()
        await net.cut("sw-0:1")
        await net.settle()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(mend)
            traffic = await net.traffic("all-to-all", messages=30)
        traffic.assert_sound()
        assert not traffic.deadlocks and not net.recoveries[-1].loops


async def test_hosts_that_had_their_paths_from_an_earlier_manager_learn_of_new_sls(emulator):
    async with emulator.run("torus:5x5", engine="lash") as net:
        await net.settle()
        await net.traffic("all-to-all", messages=1, message_bytes=8)
        await net.restart_manager()
        await net.settle()
        await net.cut("sw-4-2:3")
        await net.settle()
        assert not (await net.traffic("all-to-all", messages=1)).deadlocks


async def test_a_host_that_is_gone_is_not_waited_for(emulator):
    async with emulator.run("torus:5x5", engine="lash") as net:
        await net.settle()
        await net.traffic("shift", shifts=1, message_bytes=64)
        await net.crash("host-9")
        await net.settle()
        await net.drain("sw-1-1:1")
        assert {event.details["all_told"] for event in net.events if event.kind == "interim_paths"} == {True}


async def deaf_to_tables(switch):
    async for request in switch:
        if (request.method, request.attribute) != ("Set", "LinearForwardingTable"):
            await switch.answer(request)


async def test_a_round_that_does_not_land_holds_up_the_next(emulator):
    async with emulator.run("torus:7", engine="updn", manager_at="sw-0") as net:
        await net.settle()
        before = net.tables()
        async with net.firmware("sw-2", deaf_to_tables):
            await net.cut("sw-0:1")
            assert (await net.until_event("sweep_finished")).details["outcome"] == "partial"
            assert (net.tables().ports != before.ports).any() and not net.check().looping_entries
        await net.settle()
        net.assert_healed()
        assert not any(recovery.loops for recovery in net.recoveries)


async def test_a_switch_that_never_takes_its_blocks_does_not_hold_up_the_rest_for_good(emulator):
    async with emulator.run("torus:7", engine="updn", manager_at="sw-0") as net:
        await net.settle()
        async with net.firmware("sw-2", deaf_to_tables):
            await net.cut("sw-0:1")
            await net.settle()
            result = net.result()
            held, meant = result.tables, result.routing.tables
            wrong = [
                guid for guid, row in meant.rows.items() if (meant.ports[row] != held.ports[held.rows[guid]]).any()
            ]
            assert wrong == [net.fabric.node("sw-2").guid] and result.partial


async def test_routes_are_cleared_where_the_two_routings_cannot_share_a_lane(emulator):
    def fickle(fabric, options, previous):
        root = fabric.node("sw-2-2" if previous else "sw-0-0").guid
        return emu.route(fabric, "updn", emu.RoutingOptions(roots=(root,)))

    async with emulator.run("torus:5x5", engine=fickle) as net:
        await net.settle()
        await net.crash("host-7")
        await net.settle()
        net.assert_healed()
        assert net.recoveries[-1].routes_cleared and not net.recoveries[-1].loops


async def test_a_loop_under_another_manager_is_named_and_timed(emulator):
    async def nothing(port):
        await trio.sleep_forever()

    async with emulator.run("torus:5", engine="updn", manager_at="sw-0") as net:
        await net.settle()
        lid = net.tables().lids[net.fabric.node("host-1").address(1).guid]
        await net.stop_manager()
        await net.start_manager(manager=nothing)
        await net.settle()
        port, cable = await net.port("sw-0"), net.path("sw-0", "host-1").cables[0]
        out, back = cable.a.port, cable.b.port
        right = (await port.get("LinearForwardingTable", path=(0, out))).ports
        await port.set("LinearForwardingTable", right[:lid] + bytes([back]) + right[lid + 1 :], path=(0, out))
        await trio.sleep(0.5)
        await port.set("LinearForwardingTable", right, path=(0, out))
        await net.settle()
        [loop] = net.recoveries[-1].loops
        assert (loop.kind, loop.lid, sorted(loop.switches)) == ("forwarding", lid, ["sw-0", "sw-1"])
        assert net.recoveries[-1].forwarding_loop and loop.duration_ns == pytest.approx(0.5e9, rel=0.001)


async def forgetful(switch):
    async for request in switch:
        await switch.answer(request, apply=(request.method, request.attribute) != ("Set", "LinearForwardingTable"))


@pytest.mark.parametrize(
    ("spec", "liar", "pairs_lost"), [("fattree:radix=4,levels=2", "spine-1", 0), ("torus:4x4", "sw-2-2", 2 * 15)]
)
async def test_a_liar_is_routed_around_until_it_stops(emulator, spec, liar, pairs_lost):
    async with emulator.run(spec) as net:
        async with net.firmware(liar, forgetful):
            await net.settle()
            meant = net.result().routing
            assert net.check().unreachable_pairs > pairs_lost
            await trio.sleep(240)
            for _ in range(6):  # it stays so
                await trio.sleep(11)
                assert net.check().unreachable_pairs == pairs_lost
        await trio.sleep(30)
        net.assert_healed()
        assert net.result().routes_digest == meant.tables.digest(meant.fabric)


async def test_a_lying_leaf_keeps_its_cables(emulator):
    async with emulator.run("fattree:radix=4,levels=2") as net, net.firmware("leaf-2", forgetful):
        await net.settle()
        meant = net.result().routing
        await trio.sleep(240)
        assert net.result().routing is meant and any("leaf-2 keeps" in text for text in net.result().warnings)
