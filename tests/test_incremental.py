"""Whatever is worked out only for what changed equals what is worked out from scratch."""

import attrs
import numpy as np
import pytest
import trio

import emu
from emu.base.randomness import Stream
from emu.network.snapshot import take_snapshot
from emu.routing.engines.ftree import healing
from emu.routing.topology import Topology
from emu.routing.updates.memory import TurnMemory
from emu.routing.updates.rounds import rounds
from emu.routing.updates.turns import Turns
from emu.scenario import lowlevel
from emu.verify.checker import Checker, check
from emu.verify.recheck import recheck
from emu.verify.transition import History, Write, rules_out_loops, transient_loops
from emu.verify.wiring import Wiring

TREES = ["fattree:radix=6,levels=3,shuffle=all", "fattree:radix=8,levels=2,cut=2", "fattree:radix=4,levels=3,cut=1"]


def after_a_loss(stream, fabric):
    left = fabric.copy()
    for _ in range(stream.between(1, 2)):
        if stream.chance(0.15):
            left.remove(stream.choice(left.switches))
        else:
            left.disconnect(stream.choice(list(left.cables())))
    return max((left.subnet(emu.End(switch.guid, 0)) for switch in left.switches[:3]), key=lambda f: len(f.nodes))


def losses(spec, engine, count):
    """Pairs of routings, up to three losses deep."""
    stream, first = Stream(0, spec), emu.route(emu.load_fabric(spec), engine)
    for number in range(count):
        before = first if number % 3 == 0 else after  # noqa: F821
        after = emu.route(after_a_loss(stream, before.fabric), engine, previous=before)
        yield stream, before, after


@pytest.mark.parametrize("spec", TREES)
def test_healing_only_the_broken_routes_of_a_tree(spec):
    real, used = healing.broken_columns, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(healing, "broken_columns", lambda *given: used.append(real(*given)) or used[-1])
        pairs = list(losses(spec, "ftree", 24))
        patch.setattr(healing, "broken_columns", lambda *given: None)
        for _, before, after in pairs:
            assert np.array_equal(emu.route(after.fabric, "ftree", previous=before).tables.ports, after.tables.ports)
    assert sum(columns is not None for columns in used) > 8


def described(verdict):
    return (
        attrs.evolve(verdict, path_service=None, causes=[]).to_json(),
        verdict.channel_routes,
        verdict.problems,
        verdict.warnings,
    )


@pytest.mark.parametrize(
    ("spec", "engine"), [(TREES[0], "ftree"), (TREES[1], "minhop"), ("irregular:14,hosts=3", "updn")]
)
def test_checking_only_the_affected_destinations(spec, engine, monkeypatch):
    monkeypatch.setattr("emu.verify.recheck._MOST_AFFECTED", 1)
    rechecked = 0
    for stream, before, after in losses(spec, engine, 30):
        tables = [attrs.evolve(each.tables, ports=each.tables.ports.copy()) for each in (before, after)]
        for ports in (each.ports for each in tables if stream.chance(0.4)):
            ports[stream.below(len(ports)), stream.below(ports.shape[1])] = stream.choice([0, 1, 2, 5, 255])
        inactive = [cable.a for cable in after.fabric.cables() if stream.chance(0.003)]
        earlier = Checker(Wiring(before.fabric), tables[0])
        earlier.run()
        if now := recheck(earlier, Wiring(after.fabric, inactive), tables[1]):
            rechecked += 1
            whole = Checker(now.wiring, tables[1])
            whole.run()
            turns = [set(zip(*each.flows.dependencies.edges(), strict=True)) for each in (whole, now)]
            assert turns[0] <= turns[1]
            assert described(now.verdict) == described(check(after.fabric, tables[1], inactive=inactive))
            assert recheck(now, earlier.wiring, tables[0]) is None or len(after.fabric.nodes) < len(before.fabric.nodes)
    assert rechecked > 3


def held_under(tables, like):
    ports, width = np.full_like(like.ports, 255), min(tables.ports.shape[1], like.ports.shape[1])
    for guid, row in like.rows.items():
        ports[row, :width] = tables.ports[tables.rows[guid], :width]
    return ports


@pytest.mark.parametrize(("spec", "engine"), [(TREES[2], "ftree"), ("torus:4x5", "updn"), ("irregular:14", "updn")])
def test_rounds_are_safe_in_any_order_and_the_same_from_remembered_turns(spec, engine, monkeypatch):
    monkeypatch.setattr("emu.routing.updates.memory._MOST_CHANGED_SHARE", 1)
    for stream, before, after in losses(spec, engine, 12):
        fabric = after.fabric
        if stream.chance(0.5):  # far from the old tables
            after = emu.route(fabric, "updn", emu.RoutingOptions(roots=(stream.choice(fabric.switches).guid,)))
        state = attrs.evolve(after.tables, ports=held_under(before.tables, after.tables))
        start, guids, writes = attrs.evolve(state, ports=state.ports.copy()), list(after.tables.rows), []
        memories = TurnMemory(), TurnMemory.of(before.fabric, before.tables)
        plans = [list(rounds(fabric, state.ports, after.tables, None, memory)) for memory in memories]
        for this, same in zip(*plans, strict=True):
            assert np.array_equal(this.ports, same.ports)
            for row, column in stream.shuffled(np.argwhere(state.ports[:, this.lids] != this.ports).tolist()):
                lid, port = int(this.lids[column]), int(this.ports[row, column])
                writes.append(Write(len(writes), guids[row], lid, bytes([port]), bytes([state.ports[row, lid]])))
                state.ports[row, lid] = port
        assert np.array_equal(state.ports, after.tables.ports) and transient_loops(fabric, start, writes) == []
        final = Checker(Wiring(fabric), after.tables)
        final.run()
        unordered = [
            write._replace(time_ns=at) for at, write in enumerate(sorted(writes, key=lambda write: write.guid))
        ]
        assert transient_loops(fabric, start, unordered, final=final) == transient_loops(fabric, start, unordered)


def scattered(stream, fabric, tables):
    """The tables with a few entries sent to other switches, or nowhere."""
    ports = tables.ports.copy()
    for _ in range(stream.between(1, 4)):
        switch = stream.choice(fabric.switches)
        ports[tables.rows[switch.guid], stream.choice(list(tables.lids.values()))] = stream.choice([*switch.links, 255])
    return attrs.evolve(tables, ports=ports)


SMALL = [("fattree:radix=4,levels=3", "ftree"), ("torus:3x4", "updn"), ("irregular:9", "updn")]


@pytest.mark.parametrize(("spec", "engine"), SMALL)
def test_an_order_of_the_channels_admits_no_mixture_with_a_credit_loop(spec, engine):
    stream, routing, seen = Stream(0, spec), emu.route(emu.load_fabric(spec), engine), set()
    fabric, now = routing.fabric, routing.tables.ports
    turns, lids = Turns(Topology.in_row_order(fabric, routing.tables), [None], now.shape[1]), np.arange(now.shape[1])
    order = TurnMemory.of(fabric, routing.tables).order_for(turns, now)
    for _ in range(200):
        then = scattered(stream, fabric, routing.tables).ports
        seen.add((order.admits(turns, lids, now, then), len(turns.on_cycles(turns.taken(lids, now, then))) > 0))
    assert {(True, False), (False, True)} <= seen and (True, True) not in seen


@pytest.mark.parametrize(("spec", "engine"), SMALL)
def test_retracing_the_writes_rules_out_no_loop_that_a_whole_search_finds(spec, engine, monkeypatch):
    monkeypatch.setattr("emu.verify.transition._MOST_CHANGED_SHARE", 1)
    stream, routing, seen = Stream(0, spec), emu.route(emu.load_fabric(spec), engine), set()
    fabric, tables, guids = routing.fabric, routing.tables, list(routing.tables.rows)
    final = Checker(Wiring(fabric), tables)
    final.run()
    for _ in range(120):
        start, writes = scattered(stream, fabric, tables), []
        held = start.ports.copy()
        for goal in (scattered(stream, fabric, start).ports, tables.ports)[stream.below(2) :]:
            for row, lid in stream.shuffled(np.argwhere(held != goal).tolist()):
                writes.append(Write(len(writes), guids[row], lid, bytes([goal[row, lid]]), bytes([held[row, lid]])))
                held[row, lid] = goal[row, lid]
        if writes:
            loops = transient_loops(fabric, start, writes)
            assert transient_loops(fabric, start, writes, final=final) == loops
            seen.add((rules_out_loops(final, History(final.wiring, start, writes)), bool(loops)))
    assert {(True, False), (False, True)} <= seen and (True, True) not in seen


async def disturb(net, stream):
    fabric = net.fabric
    own = {fabric.node("host-0").guid, fabric.cable("host-0").b.guid}
    cables = [cable for cable in fabric.cables() if fabric.node("host-0").guid not in (cable.a.guid, cable.b.guid)]
    node, (cable, other) = stream.choice(sorted(fabric.nodes.keys() - own)), stream.sample(cables, 2)
    faults = [
        lambda: net.cut(cable),
        lambda: net.restore(cable),
        lambda: net.flap(cable, down_s=1e-5),
        lambda: net.degrade(cable, width=1),
        lambda: net.swap(cable.a, other.a),
        lambda: net.reboot(node, down_s=stream.choice([0, 1e-3])),
        lambda: net.crash(node),
        lambda: net.revive(node),
    ]
    await stream.choice(faults)()


@pytest.mark.emu_seeds(3)
@pytest.mark.parametrize("spec", [TREES[2], "torus:3x4"])
async def test_asking_only_what_changed_finds_what_a_whole_discovery_does(emulator, spec):
    def knowledge():
        db = net._emulation.main_manager.inner.db
        seen = {
            guid: (node.name, node.links, node.port_guids, node.port_infos.keys())
            for guid, node in db.discovered.discovery.nodes.items()
        }
        return db.discovered.view, seen, net.result().routes_digest

    stream, smps = Stream(emulator.seed, "revisit"), [0, 0]
    async with emulator.run(spec, engine="updn") as net:
        await net.settle()
        for _ in range(6):
            sent = net.statistics().smps_sent
            for _ in range(stream.between(1, 3)):
                await disturb(net, stream)
                await trio.sleep(stream.choice([0, 0, 2e-4]))
            await net.settle()
            revisited, between = knowledge(), net.statistics().smps_sent
            await net.sweep()
            await net.settle()
            assert knowledge() == revisited
            smps = [min(smps[0] or between, between - sent), max(smps[1], net.statistics().smps_sent - between)]
    assert smps[0] < smps[1]


@pytest.mark.emu_seeds(3)
@pytest.mark.parametrize("spec", [TREES[2], "fattree:radix=6,levels=2"])
async def test_a_run_that_expects_faults_sees_routes_and_judges_as_one_that_does_not(emulator, spec):
    fabric, stream = emu.load_fabric(spec), Stream(emulator.seed, "losses")
    twin = fabric.add(emu.Node(0x99, emu.NodeKind.HOST, "twin", 2))
    for port, name in enumerate(("leaf-1", "leaf-2"), 1):
        fabric.node(name).port_count += 1
        fabric.connect((twin, port), (name, fabric.node(name).port_count))
    async with emulator.run(fabric, engine="ftree") as net:
        await net.settle()
        lowlevel.expect_faults(net, many=True)
        for turn in range(8):
            before = net.result().routing
            if turn % 4 == 3:
                await disturb(net, stream)
            else:
                await net.cut(
                    stream.choice([cable for cable in fabric.cables() if "host-0" not in fabric.label(cable.a)])
                )
            for _ in ("broken", "healed"):
                truth = take_snapshot(lowlevel.network_of(net), lowlevel.manager_port(net))
                verdict, tables = net.check(), net.tables()
                assert described(verdict) == described(check(truth.fabric, truth.tables, inactive=truth.inactive))
                assert (tables.lids, list(verdict.fabric.cables())) == (truth.tables.lids, list(truth.fabric.cables()))
                await net.settle()
            net.assert_healed()
            after, unshared = net.result().routing, attrs.evolve(before, fabric=before.fabric.copy())
            assert np.array_equal(
                emu.route(after.fabric.copy(), "ftree", previous=unshared).tables.ports, after.tables.ports
            )


def test_a_wrong_sm_lid_is_seen_when_verdicts_build_on_each_other():
    async def scenario(emulator):
        async with emulator.run("fattree:radix=4,levels=2") as net:
            await net.settle()
            lowlevel.expect_faults(net, many=True)
            await net.cut("host-7:1")
            await net.settle()
            assert net.check().sound
            await net.scribble("host-5", "PortInfo", 1, sm_lid=9)
            assert "host-5:1 holds SM LID 9" in net.check().problems[0]

    emu.Emulator().execute(scenario)
