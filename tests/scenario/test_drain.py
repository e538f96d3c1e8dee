import json
import subprocess

import numpy as np
import pytest
import trio

import emu
from emu.formats.folder import write_run
from tests import peers

TREE = "fattree:radix=4,levels=2"


def routes_at(net, switch):
    guid = net.fabric.node(switch).guid
    return sum(count for end, count in net.check().channel_routes.items() if end.guid == guid)


def discards(net):
    counters = [net.counters((node, port)) for node in net.fabric.nodes.values() for port in node.links]
    return sum(each.relay_errors + each.receive_errors + each.discards for each in counters)


async def test_permutation_traffic_runs_through_a_drain_and_an_undrain_with_no_discard(emulator):
    slow = emu.load_fabric(TREE)
    for cable in list(slow.cables()):  # so that few packets fill the time
        slow.disconnect(cable)
        slow.connect(cable.a, cable.b, 1, emu.Speed.DDR)
    async with emulator.run(slow) as net:
        await net.settle()
        first, results = net.result().routes_digest, []

        async def send():
            results.append(await net.traffic("permutation", messages=24))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            await trio.sleep(3e-4)
            await net.drain("spine-1")
            assert routes_at(net, "spine-1") == 0 and net.path("host-7", "spine-1").delivered
            net.assert_healed()
            await net.undrain("spine-1")
            assert not results
        assert discards(net) == 0 and results[0].delivered == 8 * 24
        assert net.result().routes_digest == first and not any(recovery.loops for recovery in net.recoveries)


@pytest.mark.parametrize("engine", ["ftree", "updn", "minhop"])
def test_every_step_of_every_drain_is_sound(engine):
    fabric = emu.load_fabric("fattree:radix=4,levels=3" if engine != "minhop" else TREE)
    upper = [node for node in fabric.switches if not node.name.startswith("leaf")]
    for part in [*upper[::3], (upper[0], 1), (upper[-1], 2)]:
        result = emu.run(fabric, engine=engine, drain=[part])
        assert all(emu.check(result.fabric, tables).sound for tables in result.what_if.steps)
        assert np.array_equal(result.what_if.steps[-1].ports, result.tables.ports) and len(result.what_if.steps) > 1
        ends = [fabric.end(part)] if isinstance(part, tuple) else [emu.End(part.guid, port) for port in part.links]
        ends += [fabric.cable(end).b for end in ends]
        assert not any(result.verdict.channel_routes[end] for end in ends)
        assert not result.routing.missing_cables and not result.warnings


async def test_a_drained_switch_can_be_turned_off_and_no_path_moves(emulator):
    async with emulator.run("fattree:radix=6,levels=2") as net:
        await net.settle()
        await net.drain("spine-0")
        loads = {end: count for end, count in net.check().channel_routes.items() if count}
        await net.crash("spine-0")
        await net.settle()
        assert {end: count for end, count in net.check().channel_routes.items() if count} == loads
        await net.revive("spine-0")
        await net.restart_manager("host-9")
        await net.settle()
        net.assert_healed()
        assert routes_at(net, "spine-0") == 0


async def test_a_drained_part_is_used_again_when_hosts_have_no_other_way(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.drain("spine-0")
        await net.cut(next(c for c in net.path("host-7", "host-0").cables if net.fabric.label(c.a)[:4] == "leaf"))
        await net.settle()
        net.assert_healed()
        assert net.check().host_ports == 8 and "no other way" in net.result().warnings[0]


async def test_a_drain_that_would_cut_hosts_off_is_refused(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.drain("spine-0")
        digest = net.result().routes_digest
        for part, message in [("leaf-0", "2 hosts: host-0, host-1$"), ("host-5", "1 host: host-5$"), ("spine-1", "6")]:
            with pytest.raises(emu.UsageError, match=f"would cut off {message}"):
                await net.drain(part)
        with pytest.raises(emu.UsageError, match="spine-1 is not drained"):
            await net.undrain("spine-1")
        await net.sweep()
        await net.settle()
        assert net.result().routes_digest == digest


async def test_a_cable_is_the_same_from_either_end(emulator):
    async with emulator.run("torus:4x4") as net:
        await net.settle()
        first, cable = net.result().routes_digest, net.fabric.cable("sw-1-1:1")
        await net.drain(cable.a)
        assert net.check().channel_routes[cable.b] == 0 and net.check().sound
        await net.undrain(cable.b)
        assert net.result().routes_digest == first


async def test_a_drain_that_the_engine_cannot_route_changes_nothing(emulator):
    def fussy(fabric, options, previous):
        if fabric.cable_count < 16:
            raise emu.RoutingError("too few cables")
        return emu.route(fabric)

    async with emulator.run(TREE, engine=fussy) as net:
        await net.settle()
        with pytest.raises(emu.RoutingError, match="cannot drain spine-0: too few cables"):
            await net.drain("spine-0")
        net.assert_healed()


def test_an_aggregation_node_stays_reachable():
    fabric = emu.load_fabric(TREE)
    fabric.node("spine-1").port_count = 5
    fabric.connect(fabric.add(emu.Node(0x99, emu.NodeKind.HOST, "Aggregation Node", 1)), "spine-1:5")
    result = emu.run(fabric, drain=["spine-1"])
    assert result.sound and result.verdict.host_ports == 9


def test_the_steps_replace_those_of_an_earlier_run(cli, tmp_path):
    write_run(tmp_path, {"steps/17.dump": lambda: ["old"]}, {})
    (tmp_path / "steps" / "notes.txt").write_text("old")
    outcome = cli("run", TREE, "--drain", "spine-1", "--out", tmp_path)
    what_if = json.loads((tmp_path / "summary.json").read_text())["what_if"]
    assert outcome.status == 0 and what_if["drained"] == ["spine-1"] and "Drained" in outcome.out
    names = [f"{at:02}.dump" for at in range(what_if["steps"] + 1)]
    assert sorted(path.name for path in (tmp_path / "steps").iterdir()) == [
        *names,
        "README.txt",
        "notes.txt",
        "settings.conf",
    ]
    assert (tmp_path / "steps" / names[-1]).read_text() == (tmp_path / "opensm-lfts.dump").read_text()


def test_opensm_loads_the_steps_in_turn(cli, tmp_path):
    out = tmp_path / "out"
    cli("run", "fattree:radix=4,levels=3", "--drain", "spine-1", "--out", out)
    fabric, steps = emu.load_fabric(out / "fabric.net"), sorted((out / "steps").glob("*.dump"))
    with peers.ibsim(out / "fabric.net", tmp_path) as environment:
        for step in steps:
            assert "SUBNET UP" in peers.opensm_once(environment, tmp_path, "-R", "file", "-U", step)
            dump = subprocess.run(["ibsim-run", "dump_fts"], env=environment, capture_output=True, check=True)
            (tmp_path / "held.fts").write_bytes(dump.stdout)
            held = emu.load_tables(tmp_path / "held.fts", fabric)
            assert emu.check(fabric, held).sound and held.digest(fabric) == emu.load_tables(step, fabric).digest(fabric)
    assert len(steps) > 2
