"""A port's further LIDs are as stable, as safe to update and as well counted as its base LID."""

import itertools

import attrs
import pytest

import emu
from emu.base.randomness import Stream
from emu.verify.changes import entries_differing, levels_differing
from emu.verify.paths import trace_paths
from tests.manager.test_updates import trunks
from tests.routing.test_multipath import are_apart, with_lmc

TREE = "fattree:radix=4,levels=3"
CASES = [
    *(("torus:5x5", engine) for engine in ("auto", "dateline", "updn", "nue", "dfsssp")),
    *(("irregular:12", engine) for engine in ("lash", "updn", "nue", "dfsssp")),
    *((TREE, engine) for engine in ("ftree", "minhop")),
]


def entries_changed(before, after):
    """Of the host ports and switches in both: for base LIDs, and for the others."""
    counts = [0, 0]
    for guid in before.lmcs.keys() & after.lmcs.keys():
        for offset, (old, new) in enumerate(zip(before.lids_at(guid), after.lids_at(guid), strict=True)):
            switches = before.rows.keys() & after.rows.keys()
            counts[offset > 0] += sum(before.port(switch, old) != after.port(switch, new) for switch in switches)
    return counts


def test_a_hosts_lost_cable_takes_away_only_its_own_entries(cli):
    run = cli("run", "torus:5x5", "--lmc", 2, "--cut", "host-4:1", "--json").json["what_if"]
    assert (run["recovery"]["entries_changed"], run["recovery"]["loops"]) == (4 * 25, [])


@pytest.mark.parametrize(("spec", "engine"), [*CASES, ("torus:5x5", "dor")])
async def test_hosts_come_and_go_without_moving_the_others(emulator, spec, engine):
    async with emulator.run(spec, engine=engine, lmc=2) as net:
        await net.settle()
        first = net.result().routes_digest
        for act, host in itertools.product((net.crash, net.revive), ("host-4", "host-7")):
            before = net.tables()
            await act(host)
            await net.settle()
            base, further = entries_changed(before, net.tables())
            assert base or not further
        net.assert_healed()
        assert net.result().routes_digest == first
        assert not any(recovery.loops for recovery in net.recoveries)


@pytest.mark.parametrize(("spec", "engine"), CASES)
async def test_cuts_and_failures_move_little_and_pass_through_no_loop(emulator, spec, engine):
    async with emulator.run(spec, engine=engine, lmc=1) as net:
        await net.settle()
        first, stream = net.result().routes_digest, Stream(0, "faults")
        faults = [(net.cut, net.restore, cable) for cable in stream.sample(trunks(net.fabric), 3)]
        faults.append((net.crash, net.revive, net.fabric.cable("host-7").b.guid))
        base = further = 0
        for strike, mend, part in faults:
            before = net.tables()
            await strike(part)
            await net.settle()
            net.assert_healed()
            changed = entries_changed(before, net.tables())
            base += changed[0]
            further += changed[1]
            await mend(part)
            await net.settle()
            assert net.result().routes_digest == first
        assert further <= (2.5 if engine == "dateline" else 1.5) * base
        # Around a lost switch, dateline changes its SL-to-VL maps too, and that is not done in rounds.
        assert not any(recovery.loops for recovery in net.recoveries[: -2 if engine == "dateline" else None])


@pytest.mark.parametrize("engine", ["ftree", "updn", "minhop"])
def test_on_a_tree_no_path_moves_that_is_still_whole(engine):
    first = emu.route(with_lmc(TREE), engine)
    for cable in trunks(first.fabric)[::7]:
        (damaged := first.fabric.copy()).disconnect(cable)
        healed = emu.route(damaged, engine, previous=first)
        for source, destination in itertools.product(damaged.hosts[::2], damaged.hosts[1::3]):
            old, new = (trace_paths(damaged, each.tables, source, destination)[1:] for each in (first, healed))
            assert all(was.cables == now.cables for was, now in zip(old, new, strict=True) if was.delivered)


async def test_a_cable_that_was_slow_for_a_while_is_left_and_used_again(emulator):
    async with emulator.run("fattree:radix=8,levels=2", lmc=2) as net:
        await net.settle()
        first, cable = net.result().routes_digest, net.fabric.cable("leaf-1:5")
        await net.degrade(cable, width=1)
        await net.settle()
        paths = trace_paths(net.fabric, net.tables(), "host-4", "host-20")
        assert cable.a not in [path.cables[1].a for path in paths]
        await net.restore(cable)
        await net.settle()
        assert net.result().routes_digest == first


def test_a_new_cable_is_used_by_the_further_lids_too():
    whole = with_lmc("fattree:radix=8,levels=2")
    (damaged := whole.copy()).disconnect("leaf-1:5")
    assert are_apart(emu.route(whole, previous=emu.route(damaged)), 4)


def test_a_pair_has_moved_if_the_path_to_any_of_its_lids_has():
    intact, healed = emu.run("torus:4x3", lmc=2), emu.run("torus:4x3", lmc=2, cut=["sw-1-1:1"])
    moved, moved_at_base = set(), set()
    for pair in itertools.permutations((host.guid for host in intact.fabric.hosts), 2):
        old, new = (trace_paths(each.verdict.fabric, each.tables, *pair) for each in (intact, healed))
        for offset, (was, now) in enumerate(zip(old, new, strict=True)):
            if was.cables != now.cables:
                (moved if offset else moved_at_base).add(pair)
    assert moved - moved_at_base
    assert {(a.guid, b.guid) for a, b in healed.what_if.moved_pairs} == moved | moved_at_base
    assert healed.what_if.moved_pair_count == len(moved | moved_at_base)


def test_tables_differ_if_only_further_lids_do():
    routing = emu.route(with_lmc("torus:5"), "lash")
    tables, service = routing.tables, routing.tables.service_levels
    levels = attrs.evolve(service, levels=service.levels.copy())
    other = attrs.evolve(tables, ports=tables.ports.copy(), service_levels=levels)
    further = tables.lids_at(routing.fabric.node("host-2").address(1).guid)[2:]
    other.ports[0, further] = 255
    levels.levels[:, further] += 1
    assert entries_differing(routing.fabric, tables, other) == 2
    assert levels_differing(routing.fabric, tables, other) == 4


async def test_a_lost_switchs_own_lid_does_not_keep_the_update_from_being_safe(emulator):
    async with emulator.run("torus:5x5", engine="lash") as net:
        await net.settle()
        await net.crash("sw-1-1")
        await net.settle()
        assert net.recoveries[-1].loops == ()
