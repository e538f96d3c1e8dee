"""Every manager is settled and judged in one way, and the short cut for emu's own changes no answer."""

import gc
import re
import weakref
from pathlib import Path

import attrs
import pytest
import trio

import emu
from emu.judge import path_queries
from emu.launch import tasks
from emu.manager import sa
from emu.wire.attributes import SMInfo

TREE = "fattree:radix=4,levels=2"
MASTER, STANDBY = 3, 2


def serving_paths(tables, edit=lambda asked, record: record, state=MASTER):
    """A manager that writes nothing, and answers from the tables of the one before it."""
    guids = {lid: guid for guid in tables.lids for lid in tables.lids_at(guid)}

    async def stand_in(port):
        async for query in port:
            if query.attribute == "SMInfo" and state is not None:
                await port.reply(query, SMInfo(port.guid, port.priority, state))
            elif query.attribute == "PathRecord":
                asked = query.record
                source_lid = asked.source_lid or tables.lids[asked.source_guid]
                lid = asked.destination_lid or tables.lids[asked.destination_guid]
                level = tables.level(guids[source_lid], lid)
                right = attrs.evolve(asked, source_lid=source_lid, destination_lid=lid, service_level=level)
                if (record := edit(asked, right)) != "silence":
                    await port.reply(query, record)

    return stand_in


async def replace_manager(net, **keywords):
    await net.settle()
    tables = net.tables()
    await net.stop_manager()
    await net.start_manager(manager=serving_paths(tables, **keywords))
    await net.settle()


async def test_a_true_path_service_is_sound_and_carries_traffic(emulator):
    async with emulator.run("torus:6", engine="lash", lmc=1) as net:
        await replace_manager(net)
        net.assert_healed()
        assert (net.check().lanes, net.check().path_service.pairs_asked) == (2, 30)
        assert (await net.traffic("all-to-all", message_bytes=100)).sound


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda asked, right: "silence", "gives no answer"),
        (lambda asked, right: None, "gives no path"),
        (lambda asked, right: None if asked.destination_guid else right, "gives no path to 30 queries, .* by GUID"),
        (lambda asked, right: right if asked.destination_guid else None, "gives no path to 30 queries, .* by LID"),
        (lambda asked, right: attrs.evolve(right, destination_lid=1), "wrong destination LID .* the record has 1"),
        (lambda asked, right: attrs.evolve(right, source_lid=0), "wrong source LID"),
        (lambda asked, right: attrs.evolve(right, partition_key=0x8001), "P_Key that does not get through"),
        (lambda asked, right: attrs.evolve(right, mtu=6), "MTU that no port has"),
        (lambda asked, right: attrs.evolve(right, service_level=0) if asked.source_guid else right, "credit loop"),
        (lambda asked, right: right if asked.source_guid else attrs.evolve(right, service_level=0), "credit loop"),
    ],
)
async def test_a_false_path_service_is_unsound(emulator, edit, words):
    async with emulator.run("torus:6", engine="lash") as net:
        await replace_manager(net, edit=edit)
        assert not net.result().sound
        with pytest.raises(emu.UnsoundError, match=words):
            net.assert_healed()


@pytest.mark.parametrize(("state", "shown"), [(STANDBY, "standby"), (None, "silent")])
async def test_a_manager_that_does_not_answer_as_master_is_none(emulator, state, shown):
    async with emulator.run(TREE) as net:
        await replace_manager(net, state=state)
        assert [manager.state for manager in net.managers] == [shown]
        with pytest.raises(emu.UnsoundError, match="0 masters"):
            net.assert_healed()


async def test_a_second_manager_that_stays_master_is_counted(emulator):
    async with emulator.run(TREE) as net:
        await replace_manager(net)
        await net.start_manager("host-7", manager=serving_paths(net.tables()), priority=3)
        await net.settle()
        assert [(manager.state, manager.priority) for manager in net.managers] == [("master", 15), ("master", 3)]
        with pytest.raises(emu.UnsoundError, match="2 masters"):
            net.assert_healed()


async def test_a_manager_that_was_never_heard_is_not_sound_until_it_has_been(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        tables = net.tables()
        await net.stop_manager()
        await net.start_manager(manager=serving_paths(tables))
        assert "`await net.settle()` asks it" in net.check().problems[0]
        await trio.sleep(0.1)
        net.assert_healed()


async def test_a_sample_is_named_and_differs_with_the_seed(emulator, monkeypatch):
    asked, honest = [], sa.pack_path

    def noting(found, *more):
        asked[-1].add((found.source_guid, found.destination_guid))
        return honest(found, *more)

    monkeypatch.setattr(sa, "pack_path", noting)
    for seed in (1, 2):
        asked.append(set())
        async with emulator.run("fattree:radix=8,levels=2", seed=seed) as net:
            await net.settle()
            summary = net.check().path_service.summary
            assert summary == f"asked for 64 of 992 host pairs: by GUID and by LID a sample drawn from seed {seed}"
    assert asked[0] != asked[1]
    assert len({source for source, _ in asked[0]}) == len({destination for _, destination in asked[0]}) == 32


async def test_on_a_large_subnet_a_host_speaks_for_its_switch_only_if_the_sample_agrees(emulator, monkeypatch):
    monkeypatch.setattr(path_queries, "_MOST_PAIRS_ASKED_SINGLY", 0)
    monkeypatch.setattr("emu.judge.judge._FEWEST_PAIRS_ASKED_OVER_THE_WIRE", 40)

    def by_source(asked, right):
        return attrs.evolve(right, service_level=right.service_level + 2 * (right.source_lid % 2))

    for keywords, method in (({}, "between one host of each switch"), ({"edit": by_source}, "from every host to one")):
        async with emulator.run("torus:6,hosts=2", engine="lash") as net:
            await replace_manager(net, **keywords)
            assert net.check().sound
            assert method in net.check().path_service.method


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (TREE, {"lmc": 1}),
        ("torus:6", {"engine": "lash"}),
        ("torus:6", {"engine": "minhop"}),
        ("torus:3x3", {"partitions": ["Default=0x7fff : ALL=limited, SELF=full ;"], "engine": "lash"}),
    ],
)
def test_the_short_cut_gives_the_answers_of_the_wire(monkeypatch, spec, options):
    async def scenario(emulator):
        seen = []
        async with emulator.run(spec, **options) as net:
            for fault in (
                net.settle,
                lambda: net.cut(net.path("host-1", "host-4").cables[1]),
                lambda: net.hang("host-0"),
            ):
                await fault()
                await net.settle()
                verdict = net.check()
                loop = verdict.credit_loop is not None
                seen.append((verdict.sound, loop, verdict.lanes, verdict.unreachable_pairs, net.managers))
                await net.resume("host-0")
            await net.start_manager("host-3", priority=1)
            await net.settle()
            return seen[:2], [each[0] for each in seen], net.managers

    quick = emu.Emulator().execute(scenario)
    build = tasks._EmuManager.__init__

    def without_short_cut(self, *arguments):
        build(self, *arguments)
        self.short_cut = None

    monkeypatch.setattr(tasks._EmuManager, "__init__", without_short_cut)
    assert emu.Emulator().execute(scenario) == quick


async def test_a_manager_that_has_stopped_is_let_go(emulator):
    async with emulator.run("torus:3x3") as net:
        earlier = []
        for _ in range(4):
            await net.settle()
            await net.traffic(message_bytes=1, shifts=1)
            earlier.append(weakref.ref(net._emulation.main_manager.inner))
            await net.restart_manager()
        await trio.sleep(30)
        gc.collect()
        assert [manager() for manager in earlier[:-1]] == [None] * 3
        assert net.statistics().sweeps >= 5


def test_no_module_outside_the_interface_asks_which_kind_of_manager_it_has():
    root = Path(emu.__file__).parent
    signs = re.compile(r"\.inner\b|manager\.manager import|isinstance\([^)]*\b(\w+Launcher|\w*Manager)\b")
    asking = [path.relative_to(root) for path in root.rglob("*.py") if signs.search(path.read_text())]
    assert {str(path) for path in asking if path.parts[0] not in ("launch", "manager")} <= {"scenario/config/setup.py"}
