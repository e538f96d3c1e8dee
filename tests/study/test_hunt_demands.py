"""What the hunt asks of any manager: requests that fail for good, what others left behind, delivery, and invariants."""

from pathlib import Path

import pytest
import trio

import emu
from emu.scenario.faults.kinds import KINDS
from emu.study.hunt import helpers

SOURCE = (Path(__file__).parents[2] / "scenarios" / "complete_manager.py").read_text()
WRITE = "        reply = await self.port.set(attribute, record, path=self.paths[end], modifier=modifier)\n"
LINE = "mesh:2"
INVARIANTS = """
async def whole(net):
    assert len(net.result().fabric.hosts) == 2, "a host is gone"
"""


def manager_with(tmp_path, old, new):
    assert old in SOURCE
    (tmp_path / "mine.py").write_text(SOURCE.replace(old, new))
    return f"{tmp_path / 'mine.py'}:manage"


def first_failure(seeds, **keywords):
    found = (emu.hunt(LINE, seed=seed, seeds=1, jobs=1, max_shrunk=0, **keywords).failures for seed in seeds)
    return next(filter(None, found), [None])[0]


def execute(fabric, steps, **options):
    async def scenario(emulator):
        async with emulator.run(fabric, **options) as net:
            await steps(net)

    emu.Emulator().execute(scenario)


@pytest.mark.parametrize("overlooked", ["error.status is None", "error.status"])
@pytest.mark.parametrize("attribute", ["LinearForwardingTable", "PortInfo", "SLtoVLMappingTable", "SwitchInfo"])
def test_a_manager_that_ignores_one_failed_set_is_caught(tmp_path, attribute, overlooked):
    careless = (
        f"        try:\n    {WRITE}        except emu.RequestError as error:\n"
        f"            if attribute == {attribute!r} and {overlooked}:\n                return record\n"
        "            raise\n"
    )
    first_seed = 2 + 3 * ["LinearForwardingTable", "PortInfo", "SLtoVLMappingTable", "SwitchInfo"].index(attribute)
    failure = first_failure(range(first_seed, 100, 12), manager=manager_with(tmp_path, WRITE, careless))
    assert f"attribute={attribute!r}" in failure.faults[0]


def test_the_complete_manager_survives(tmp_path):
    result = emu.hunt(LINE, seeds=6, jobs=1, manager=manager_with(tmp_path, WRITE, WRITE), require="stable-lids")
    assert result.failures == []


@pytest.mark.parametrize("kind", ["edge-lid", "add-rack"])
def test_a_top_lid_at_the_edge_of_a_block_is_tried(tmp_path, kind):
    manager = manager_with(tmp_path, "range(0, len(entries), BLOCK)", "range(0, len(entries) - 1, BLOCK)")
    assert "no entry" in first_failure(range(20), manager=manager, kinds=[kind], faults=1, traffic=False).reason


def test_each_kind_names_a_call_that_a_script_can_make():
    for name in (name for kind in KINDS.values() for name in (kind.call, kind.inverse) if name):
        assert callable(getattr(emu.Subnet if name.startswith("net.") else helpers, name.removeprefix("net.")))


def test_a_refused_request_is_not_carried_out():
    async def steps(net):
        await net.settle()
        port = await net.port("host-0")
        async with net.faults(refuse=1.0, method="Set"):
            with pytest.raises(emu.RequestError, match="0x001c"):
                await port.set("LinearForwardingTable", bytes(64), path=(0, 1))
        assert net.check().sound

    execute(LINE, steps)


def test_delivery_fails_where_only_data_is_lost_and_forgives_a_reboot():
    async def steps(net):
        await net.settle()
        await net.assert_delivery()
        await net.reboot("host-1")
        await net.settle()
        await net.assert_delivery()
        async with net.faults(loss=1.0, kind="data", where=lambda packet: len(packet.data) > 4000):
            net.assert_healed()
            with pytest.raises(emu.UnsoundError, match="2 of 2 sends failed"):
                await net.assert_delivery()

    execute(LINE, steps)


def test_an_invariant_shrinks_and_stands_in_a_script_that_runs_anywhere(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(INVARIANTS)
    arguments = ("--kinds", "cut", "--seeds", 6, "-j", 1, "--max-shrunk", 1, "--json")
    failure = cli("hunt", LINE, "--invariant", "mine.py:whole", *arguments).json["failures"][0]
    assert "the invariant whole does not hold" in failure["reason"] and "mine.py:3" in failure["reason"]
    assert len(failure["faults"]) == 1
    monkeypatch.chdir(Path(failure["scenario"]).with_suffix(""))
    replay = cli("scenario", "scenario.py", "--json").json
    assert replay["trace_digest"] == failure["trace_digest"] and "a host is gone" in replay["failure"]
    assert Path("capture.pcap").stat().st_size > 1000 and Path("tables/opensm-lfts.dump").exists()


def test_an_invariant_may_be_any_function_and_may_return_false(cli, tmp_path):
    [failure] = emu.hunt(LINE, seeds=1, faults=1, jobs=1, invariant=lambda net: False, out=tmp_path).failures
    assert failure.faults == []
    assert "it returned False" in cli("scenario", failure.scenario, "--json").json["failure"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"invariant": "mine.py"}, "name the invariant's function"),
        ({"invariant": lambda: None}, "one argument"),
        ({"require": "stable-lids,speed"}, "not 'speed'"),
        ({"wall_clock": True}, "only a command"),
    ],
)
def test_bad_demands_are_refused_before_any_run(keywords, message):
    with pytest.raises(emu.UsageError, match=message):
        emu.hunt(LINE, progress=lambda *_: pytest.fail("the hunt began"), **keywords)


def test_a_manager_that_renumbers_passes_unless_stable_lids_are_required(tmp_path):
    renumbers = (
        "        self.lids, self.guids = {}, {}\n        addresses = [emu.Address(node.address(number).guid, 0) for"
    )
    manager = manager_with(tmp_path, "        addresses = [node.address(number) for", renumbers)
    keywords = {"manager": manager, "kinds": ["crash"], "faults": 1, "traffic": False, "seeds": 4, "jobs": 1}
    assert emu.hunt("mesh:3", **keywords).failures == []
    failure = emu.hunt("mesh:3", require=["stable-lids"], max_shrunk=1, out=tmp_path, **keywords).failures[0]
    assert failure.reason.startswith("LIDs are not stable")
    assert "net.require('stable-lids')" in Path(failure.scenario).read_text()


@pytest.mark.parametrize("is_careful", [True, False])
def test_a_transient_loop_counts_though_a_later_fault_takes_its_cables_away(tmp_path, is_careful):
    async def steps(net):
        net.require("no-transient-loops")
        await net.settle()
        await net.cut(net.path("host-1", "host-2").cables[1])
        await trio.sleep(6)
        await net.cut(net.path("host-0", "host-1").cables[1])
        await net.settle()
        if is_careful:
            net.assert_healed()
        else:
            with pytest.raises(emu.UnsoundError, match="a transient forwarding loop arose"):
                net.assert_healed()

    execute("torus:6", steps, max_lanes=1, manager=is_careful or manager_with(tmp_path, '"auto"', '"updn"'))


def test_a_credit_loop_of_the_engines_own_is_not_transient():
    async def steps(net):
        net.require("no-transient-loops")
        await net.settle()
        cable = net.path("host-0", "host-1").cables[1]
        await net.cut(cable)
        await net.settle()
        await net.restore(cable)
        await net.settle()
        assert net.check().credit_loop
        await net.cut(cable)
        await net.settle()
        net.assert_healed()

    execute("torus:6", steps, engine="minhop")


def test_the_first_join_may_come_while_a_sweep_has_dropped_a_host():
    async def steps(net):
        await net.settle()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(helpers.join_group, net, "ff12::3", ["host-3", "host-1", "host-4", "host-6"])
            nursery.start_soon(helpers.add_rack, net, "leaf-2:1", 49)
        await net.settle()
        net.assert_healed()

    execute("fattree:radix=4,levels=2", steps, seed=105)
