"""What users see of adaptive routing, and what becomes of the groups that they give."""

import itertools

import attrs
import numpy as np
import pytest

import emu
from emu.scenario.capture import summary_of
from emu.study.hunt.draw import draw_plan
from emu.verify.changes import entries_differing, moved_pairs

TREE = "fattree:radix=6,levels=2"


@pytest.fixture(scope="module")
def adaptive():
    return emu.run(TREE, engine="ar_ftree")


def static(result):
    return attrs.evolve(result.tables, groups=None)


def test_trace_and_the_summaries_show_the_choices(cli, tmp_path):
    assert "4,5,6" in cli("trace", TREE, "host-0", "host-17", "-R", "ar_updn").out
    assert "Choice" not in cli("trace", TREE, "host-0", "host-17", "-R", "updn").out
    outcome = cli("run", TREE, "-R", "ar_updn", "--report", tmp_path / "run.html", "--out", tmp_path / "out")
    for text in (outcome.out, (tmp_path / "run.html").read_text(), cli("check", tmp_path / "out").out):
        assert "6 switches adapt; every choice is judged, and loads count an even spread" in text


def test_a_comparison_and_an_explanation_count_groups(adaptive):
    rows = emu.compare(adaptive.fabric, dumps={"adaptive": adaptive.tables, "static": static(adaptive)}).rows
    assert [row.entries_differing for row in rows] == [0, 6 * 15]
    assert [row.to_json()["adaptive_switches"] for row in rows] == [6, 0]
    explanation = emu.explain(adaptive, emu.run(TREE, engine="ar_ftree", ar_sl_mask=1))
    assert explanation.entries_differing == 6 * 15
    assert "and a choice of ports 4,5,6 (SL mask 0x0001) in the second" in str(explanation)


def ways(fabric, tables, source, destination):
    """The ports that a packet may leave by."""
    lid, found = tables.lids[destination.address(1).guid], set()
    reached = [source.links[1].peer_guid]
    for guid in reached:
        for port in tables.output_ports(guid, lid):
            found.add((guid, port))
            reached.append(fabric.nodes[guid].links[port].peer_guid)
    return found


@pytest.mark.parametrize("spec", ["fattree:radix=4,levels=3", "torus:3x3,parallel=2"])
def test_moved_pairs_are_those_that_may_take_other_cables(spec):
    before = emu.run(spec, engine="ar_updn")
    old = before.verdict.fabric
    trunk = [cable for cable in old.cables() if all(old.nodes[end.guid].is_switch for end in (cable.a, cable.b))][-1]
    after = emu.run(spec, engine="ar_updn", cut=[trunk])
    for first, second in ((before.tables, after.tables), (static(before), after.tables)):
        pairs = itertools.permutations(old.hosts, 2)
        expected = sum(ways(old, first, *pair) != ways(old, second, *pair) for pair in pairs)
        assert moved_pairs(old, first, after.verdict.fabric, second).count == expected
    assert 0 < after.what_if.moved_pair_count < before.verdict.pairs


async def test_a_recovery_counts_groups(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        before = net.tables()
        async with net.watch(method="Set", where=lambda packet: packet.attribute.endswith("Table")) as writes:
            await net.cut("leaf-1:4")
            await net.settle()
        [recovery] = net.recoveries
        assert recovery.blocks_sent == len(writes)
        assert recovery.entries_changed == entries_differing(net.fabric, before, net.tables())
        assert "Set ARGroupTable of block 0" in [summary_of(packet.data) for packet in writes]


async def test_history_and_causes_know_of_groups(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        tables, leaf = net.tables(), net.fabric.node("leaf-1").guid
        lid = tables.lids[net.fabric.node("host-17").address(1).guid]
        [write] = net.history("leaf-1", lid=lid)
        assert (write.attribute, write.value, write.group) == ("ARLinearForwardingTable", tables.port(leaf, lid), 0)
        await net.scribble("leaf-1", "ARGroupTable", groups=[(1, 4, 5, 6), ()])
        assert [write.value for write in net.history("leaf-1", group=0)] == [(4, 5, 6), (1, 4, 5, 6)]
        assert "Cause: port group 0 of leaf-1 is ports 1,4,5,6" in net.check().causes


async def test_a_sound_group_that_is_not_the_intended_one_is_not_healed(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        await net.scribble("leaf-1", "ARGroupTable", groups=[(4, 5), ()])
        assert net.check().sound
        with pytest.raises(emu.UnsoundError, match="leaf-1 has a choice of ports 4,5 for LID"):
            net.assert_healed()


async def test_a_lane_without_weight_is_traced_to_its_table(emulator):
    async with emulator.run(TREE, engine="ar_ftree") as net:
        await net.settle()
        await net.scribble("leaf-1", "VLArbitrationTable", 1 << 16 | 5, data=bytes([1, 64]).ljust(64, b"\0"))
        causes = net.check().causes
        assert "Cause: the low-priority VLArbitrationTable of leaf-1:5 is 1:64" in causes
        assert any("set it to 1:64" in line for line in causes)


@pytest.mark.parametrize(
    ("options", "adapts"), [({}, True), ({"engine": "ar_ftree"}, True), ({"engine": "ftree"}, False)]
)
def test_given_groups_are_installed_and_outlive_a_fault_unless_the_engine_is_static(adaptive, options, adapts):
    assert emu.run(TREE, tables=adaptive.tables, **options).routes_digest == adaptive.routes_digest
    result = emu.run(TREE, tables=adaptive.tables, fail=["spine-1"], **options)
    assert (result.sound, bool(result.verdict.adaptive_switches)) == (True, adapts)
    assert any("route adaptively" in warning for warning in result.warnings) != adapts


def test_ar_mode_and_the_sl_mask_apply_to_given_groups(adaptive):
    assert emu.run(TREE, tables=adaptive.tables, ar_mode=0).tables.groups is None
    masked = emu.run(TREE, tables=adaptive.tables, ar_sl_mask=5).tables
    assert set(emu.run(TREE, tables=masked, fail=["spine-1"]).tables.groups.sl_masks.values()) == {5}


@pytest.mark.parametrize("engine", ["auto", "file", "ar_ftree"])
def test_gaps_are_filled_without_losing_the_groups(adaptive, engine):
    tables = attrs.evolve(adaptive.tables, ports=adaptive.tables.ports.copy())
    tables.ports[0] = 255
    result = emu.run(TREE, tables=tables, fill_gaps=True, engine=engine)
    assert (result.sound, result.verdict.adaptive_switches) == (True, 6)


@pytest.mark.parametrize("fill_gaps", [False, True])
def test_only_an_adaptive_engine_makes_up_for_unknown_groups(adaptive, fill_gaps):
    unknown = emu.PortGroups([()], np.zeros_like(adaptive.tables.ports), {}, frozenset(adaptive.tables.rows))
    tables = attrs.evolve(adaptive.tables, groups=unknown)
    assert emu.run(TREE, tables=tables, fill_gaps=fill_gaps).verdict.adaptive_switches == 6
    assert "lack the port groups" in str(emu.run(TREE, tables=tables, fill_gaps=fill_gaps, engine="updn").routing_error)


def test_the_steps_of_a_drain_say_that_they_hold_no_groups(tmp_path):
    result = emu.run(TREE, engine="ar_updn", drain=["spine-1"])
    result.write(tmp_path)
    assert "drain nothing while a switch still adapts" in (tmp_path / "steps/README.txt").read_text()
    assert any("only static ports" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("spec", "settings", "engine", "masks"),
    [
        (TREE, "ar_ftree,ar_updn\nar_mode 1\nar_sl_mask 0x00ff", "ar_ftree", {0xFF}),
        ("torus:3x3,parallel=2", "ar_ftree,ar_updn", "ar_updn", {0xFFFF}),
        (TREE, "ar_updn\nar_mode 0", "ar_updn", None),
    ],
)
def test_an_opensm_conf_is_followed(tmp_path, spec, settings, engine, masks):
    (tmp_path / "opensm.conf").write_text(f"routing_engine {settings}\n")
    result = emu.run(spec, config=tmp_path / "opensm.conf")
    assert (result.sound, result.engine) == (True, engine)
    assert (result.tables.groups and set(result.tables.groups.sl_masks.values())) == masks
    assert not any("model" in warning for warning in result.warnings)


def own_engine(**changes):
    def engine(fabric, options, previous):
        tables = emu.route(fabric, "updn").tables
        leaf = fabric.node("leaf-0").guid
        numbers = np.zeros_like(tables.ports)
        numbers[tables.rows[leaf], fabric.node("host-17").address(1).lid] = 1
        tables.groups = attrs.evolve(emu.PortGroups([(), (4, 5, 6)], numbers, {leaf: 0xFFFF}), **changes)
        return emu.Routing(fabric, tables)

    return engine


@pytest.mark.parametrize("lmc", [0, 1])
def test_your_own_engine_may_give_groups(lmc):
    result = emu.run(TREE, engine=own_engine(), lmc=lmc)
    assert (result.sound, result.verdict.adaptive_switches) == (True, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"members": [(4, 5)]}, "starts with"),
        ({"members": [()]}, "ends at 0"),
        ({"members": [(), [4, 5]]}, "tuple of int"),
        ({"members": [(), (4, 7)]}, "its ports are 1 to 6"),
        ({"numbers": np.zeros((1, 1), np.uint8)}, "shaped like"),
        ({"sl_masks": {1: 1}}, "from switch GUID"),
    ],
)
def test_malformed_groups_are_refused(changes, message):
    with pytest.raises(emu.RoutingError, match=message):
        emu.route(emu.load_fabric(TREE), own_engine(**changes))


def test_the_hunt_strikes_each_adaptive_attribute(monkeypatch):
    all_rules = []
    monkeypatch.setattr("emu.study.hunt.search.draw_plan", lambda *both: all_rules.append(both[0]) or draw_plan(*both))
    assert not emu.hunt("fattree:radix=4,levels=2", engine="ar_updn", seeds=2, jobs=1).failures
    faults = [fault for seed in range(600) for fault in draw_plan(all_rules[0], seed).faults]
    for kind in ("scribble", "lie", "refused-request", "lost-request"):
        calls = " ".join(str(fault.begin) for fault in faults if fault.kind == kind)
        assert all(name in calls for name in ("ARInfo", "ARGroupTable", "ARLinearForwardingTable")), kind
