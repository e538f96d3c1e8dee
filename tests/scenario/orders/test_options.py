import statistics
import subprocess
import sys

import networkx as nx
import pytest

import emu
from emu.network.devices.hardware import AgentTiming
from emu.network.devices.switch import with_jitter

SNAKE = ["sw-0-0", "sw-0-1", "sw-0-2", "sw-1-2", "sw-1-1", "sw-1-0"]


def names(result, guids=None):
    return [result.fabric.nodes[guid].name for guid in guids or result.discovery_order]


def test_with_a_window_of_one_the_depth_first_walk_is_the_textbooks():
    fabric = emu.load_fabric("torus:4x5,shuffle=ports")
    order = emu.run(fabric, discovery="dfs", max_smps=1).discovery_order
    by_port = {s.guid: [link.peer_guid for _, link in sorted(s.links.items())] for s in fabric.switches}
    assert order == [guid for guid in nx.dfs_preorder_nodes(nx.DiGraph(by_port), order[0]) if guid in by_port]


@pytest.mark.parametrize("walk", ["dfs", "random"])
@pytest.mark.parametrize("spec", ["torus:9x9", "fattree:radix=4,levels=3"])
def test_every_walk_finds_the_whole_fabric_under_loss_and_heals(spec, walk):
    async def scenario(emulator):
        async with emulator.run(spec, discovery=walk, loss=0.05, smp_retries=0, engine="updn") as net:
            await net.settle()
            net.assert_healed()
            await net.reboot(net.fabric.switches[-1], down_s=1)
            await net.settle()
            net.assert_healed()
            assert net.result().fabric.cable_count == net.fabric.cable_count

    emu.Emulator(3).execute(scenario)


def test_a_silent_switch_does_not_end_a_depth_first_walk():
    async def scenario(emulator):
        async with emulator.run("mesh:3x3", discovery="dfs", max_smps=1, engine="updn") as net:
            await net.hang("sw-1-1")
            await net.settle()
            assert len(net.result().discovery_order) == 8

    emu.Emulator().execute(scenario)


def test_the_random_walk_and_the_random_list_follow_the_seed():
    walks = [emu.run("mesh:3x3", discovery="random", max_smps=1, seed=seed).discovery_order for seed in (0, 0, 1)]
    lists = [names(r := emu.run("mesh:3x3", switch_order="random", seed=seed), r.fabric.nodes) for seed in (0, 0, 1)]
    assert walks[0] == walks[1] != walks[2] and lists[0] == lists[1] != lists[2]


def test_jitter_is_uneven_and_heavy_tailed_around_its_mean():
    paces = [with_jitter(AgentTiming(lambda: 0), 10_000, 0, guid) for guid in range(200)]
    times = [[pace.service_ns() for _ in range(200)] for pace in paces]
    medians, everything = sorted(map(statistics.median, times)), sorted(t for each in times for t in each)
    assert 8_000 < statistics.fmean(everything) < 12_000
    assert medians[-1] > 10 * medians[0] and everything[-40] > 100 * statistics.median(everything)


def test_jitter_lets_a_switch_be_found_before_a_nearer_one():
    def overtakes(**options):
        result = emu.run("torus:6x6", engine="updn", **options)
        hops = [result.fabric.hops_from(result.fabric.origin)[guid] for guid in result.discovery_order]
        return hops != sorted(hops)

    assert not overtakes() and any(overtakes(jitter=1e-4, seed=seed) for seed in range(5))


@pytest.mark.parametrize("faults", [{}, {"jitter": 1e-3}, {"duplicate": 0.3}, {"loss": 0.05}, {"smp_timeout_s": 1e-4}])
def test_a_forced_order_holds_whatever_else_the_replies_meet(faults):
    result = emu.run("mesh:2x3", discovery_order=SNAKE, seed=2, **faults)
    assert (names(result), result.sound, result.warnings) == (SNAKE, True, [])


@pytest.mark.parametrize("spec", ["fattree:radix=12,levels=2,shuffle=all", "torus:6x6,shuffle=ports"])
def test_the_order_of_a_plain_run_can_be_forced_on_another(spec):
    order = emu.run(spec, engine="minhop", jitter=1e-5).discovery_order
    assert emu.run(spec, engine="minhop", discovery_order=order, seed=1).discovery_order == order


def test_a_forced_order_that_did_not_come_about_is_reported():
    async def scenario(emulator):
        async with emulator.run("mesh:2x3", discovery_order=SNAKE) as net:
            await net.cut(next(c for c in net.fabric.cables() if {c.a.guid, c.b.guid} == first_two(net.fabric)))
            await net.settle()
            net.assert_healed()
            return net.result()

    def first_two(fabric):
        return {fabric.node(name).guid for name in SNAKE[:2]}

    assert any("not found in the order" in text for text in emu.Emulator().execute(scenario).warnings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    fabric = emu.load_fabric("mesh:2x3")
    fabric.node("sw-0-2").name = "rack #2, top"
    lines = ["# mine", "sw-0-0", "", f" {fabric.node('sw-0-1').guid:#x}\t# a GUID", "rack #2, top # odd", *SNAKE[3:]]
    (tmp_path / "order").write_bytes("\r\n".join(lines).encode(encoding))
    result = emu.run(fabric, discovery_order=tmp_path / "order")
    assert names(result) == [*SNAKE[:2], "rack #2, top", *SNAKE[3:]]


def test_a_switch_list_is_the_engines_and_may_stop_early():
    result = emu.run("mesh:2x3", switch_order="sw-1-1,sw-0-2")
    assert [switch.name for switch in result.fabric.switches][:2] == ["sw-1-1", "sw-0-2"]
    assert result.warnings == ["switch_order lists 2 of the 6 switches; the rest follow in GUID order"]


@pytest.mark.parametrize(
    ("lines", "window", "message"),
    [
        (["sw-0-1", "sw-0-0"], 4, "always finds sw-0-0 first"),
        (["sw-0-0", "sw-1-1"], 4, "finds sw-1-1 in place 2: a switch is found through a neighbour"),
        (SNAKE[:3], 1, "window of 1 find sw-0-"),
        (["sw-0-0", "sw-0-0"], 4, "order:2: sw-0-0 is listed twice"),
        (["host-0"], 4, "order:1: host-0 is not a switch"),
        (["sw-0-0", "sw-9"], 4, 'order:2: no node is named "sw-9"'),
        (["# nothing"], 4, "no switch is listed"),
    ],
)
def test_an_order_that_cannot_be_had_is_explained(cli, tmp_path, lines, window, message):
    (tmp_path / "order").write_text("\n".join(lines))
    done = cli("run", "mesh:2x3", "--discovery-order", tmp_path / "order", "--max-smps", window)
    assert done.status == 2 and message in done.err


def test_a_plain_run_loads_none_of_this():
    code = "import sys, emu; emu.run('mesh:2x2'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not [
        name
        for name in loaded
        if name.endswith(("scenario.orders", ".walks", ".jitter", "scenario.capture", "config.user_code"))
    ]
