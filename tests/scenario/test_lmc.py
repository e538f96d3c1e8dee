import shlex
import subprocess
import sys

import pytest
import trio

import emu
from emu.fabric.model import Address
from emu.verify.paths import trace_paths

TREE = "fattree:down=2x3,up=4"


def uplinks(net, source, destination):
    return [path.cables[1] for path in trace_paths(net.fabric, net.tables(), source, destination)]


async def scribble_on_last_lid(net, switch, host):
    tables, port = net.tables(), await net.port(switch)
    block, at = divmod(tables.lids_at(net.fabric.node(host).address(1).guid)[-1], 64)
    entries = bytearray((await port.get("LinearForwardingTable", path=(0,), modifier=block)).ports)
    entries[at] = 255
    await port.set("LinearForwardingTable", bytes(entries), path=(0,), modifier=block)


def test_hosts_get_aligned_ranges_and_a_dump_keeps_them(tmp_path):
    result = emu.run(TREE, lmc=2)
    tables = result.tables
    assert result.sound
    assert tables.lids_at(result.verdict.fabric.node("host-0").address(1).guid) == [4, 5, 6, 7]
    assert tables.lmcs == {host.address(1).guid: 2 for host in result.verdict.fabric.hosts}
    result.write(tmp_path)
    again = emu.run(tmp_path / "fabric.net")
    assert (again.tables.lids, again.routes_digest, again.warnings) == (tables.lids, result.routes_digest, [])
    assert emu.run(tmp_path / "fabric.net", lmc=0).routes_digest == emu.run(TREE).routes_digest != result.routes_digest
    (tmp_path / "opensm.conf").write_text("lmc 1")
    assert set(emu.run(tmp_path / "fabric.net", config=tmp_path / "opensm.conf").tables.lmcs.values()) == {1}


def test_too_many_lids_are_refused_at_once():
    with pytest.raises(emu.LimitError, match="with LMC 7 the subnet needs"):
        emu.run("fattree:radix=32,levels=2", lmc=7)
    with pytest.raises(emu.UsageError, match="from 0 to 7"):
        emu.run(TREE, lmc=8)


def test_a_plain_run_loads_nothing_for_lmc_or_opensm_conf():
    code = f"import emu, sys; emu.run({TREE!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "emu.manager.sweep" in modules
    assert not any(word in modules for word in ("multipath", "lid_ranges", "opensm_conf"))


@pytest.mark.parametrize(
    "files",
    [
        ["opensm-lfts.dump"], ["opensm.fdbs", "guid2lid"], ["opensm.fdbs", "opensm-subnet.lst"],
    ],
)  # fmt: skip
def test_dumps_hold_every_lid(tmp_path, files):
    result = emu.run("torus:5x3", lmc=2)
    result.write(tmp_path)
    for path in tmp_path.iterdir():
        if path.name not in [*files, "path-sl.dump"]:
            path.unlink()
    fabric = emu.load_fabric("torus:5x3")
    tables = emu.load_tables(tmp_path, fabric)
    assert (tables.digest(fabric), tables.warnings) == (result.routes_digest, [])


def test_check_and_trace_find_a_hole_behind_a_base_lid(cli, tmp_path):
    emu.run(TREE, lmc=1).write(tmp_path)
    dump = tmp_path / "opensm-lfts.dump"
    dump.write_text("".join(line for line in dump.read_text().splitlines(True) if not line.startswith("0x0003")))
    verdict = cli("check", tmp_path, "--json").json
    assert (verdict["sound"], verdict["unreachable_pairs"]) == (False, 5)
    assert "no entry for LID 3" in verdict["problems"][0]
    traced = cli("trace", tmp_path, "host-5", "host-0", "--tables", tmp_path, "--json")
    assert traced.status == 1
    assert [(path["lid"], path["delivered"]) for path in (traced.json, *traced.json["other_paths"])] == [
        (2, True), (3, False),
    ]  # fmt: skip
    assert cli("trace", tmp_path, "host-5", "lid:2", "--tables", tmp_path).status == 0
    assert len(cli("trace", TREE, "host-5", "host-0", "--lmc", 3, "--json").json["other_paths"]) == 7


def test_the_reported_holes_are_found(cli, corpus):
    checked = cli("check", corpus / "reported/lmc2.net", "--tables", corpus / "reported/lmc2-holes.fdbs", "--json")
    assert checked.status == 1
    assert checked.json["unreachable_pairs"] > 0


def test_a_credit_loop_of_other_lids_alone_is_found():
    result = emu.run("torus:5", lmc=1, engine="updn")
    fabric, tables = result.verdict.fabric, result.tables
    shortest = emu.route(fabric, "minhop").tables
    for guid, row in tables.rows.items():
        others = [tables.lids[host] + 1 for host in tables.lmcs]
        tables.ports[row, others] = shortest.ports[shortest.rows[guid], others]
    assert emu.check(fabric, tables).credit_loop


def test_a_lid_within_another_ports_range_is_shared():
    result = emu.run(TREE, lmc=2)
    fabric, tables = result.verdict.fabric, result.tables
    tables.lids[fabric.node("spine-0").address(0).guid] = 6
    assert list(emu.check(fabric, tables).shared_lids) == [6]


def test_a_dump_with_overlapping_ranges_is_renumbered():
    fabric = emu.load_fabric(TREE)
    for number, host in enumerate(fabric.hosts):
        host.addresses[1] = Address(host.address(1).guid, 8 + number, 2)
    assert emu.run(fabric).sound


@pytest.mark.parametrize("lmc", [1, 2])
@pytest.mark.parametrize("both_send", [False, True])
@pytest.mark.parametrize(("leaf", "port"), [(leaf, port) for leaf in ("leaf-0", "leaf-2") for port in range(3, 7)])
async def test_a_message_crosses_any_cut_with_the_manager_stopped(emulator, lmc, both_send, leaf, port):
    async with emulator.run(TREE, lmc=lmc) as net:
        await net.settle()
        a, b = await net.endpoint("host-0"), await net.endpoint("host-5")
        await a.send(b, b"before")
        await net.stop_manager()
        await net.cut(f"{leaf}:{port}")
        with trio.fail_after(0.2):
            async with trio.open_nursery() as nursery:
                for sender, receiver in [(a, b), (b, a)][: 1 + both_send]:
                    nursery.start_soon(sender.send, receiver, bytes(20_000))
        assert [await b.receive(), await b.receive()] == [b"before", bytes(20_000)]


async def test_an_endpoint_uses_the_lid_that_it_is_told_to_also_after_new_routes(emulator):
    async with emulator.run(TREE, lmc=2) as net:
        await net.settle()
        a, b = await net.endpoint("host-0"), await net.endpoint("host-5")

        async def uplinks_taken():
            cables = uplinks(net, "host-0", "host-5")
            before = [net.counters(cable.a).packets_sent for cable in cables]
            await a.send(b, bytes(400_000))
            return [
                net.counters(cable.a).packets_sent - count > 90 for cable, count in zip(cables, before, strict=True)
            ]

        assert await uplinks_taken() == [True, False, False, False]
        await a.choose_lid(b, 2)
        assert await uplinks_taken() == [False, False, True, False]
        await net.cut("leaf-1:3")
        await net.settle()
        assert await uplinks_taken() == [False, False, True, False]
        with pytest.raises(emu.UsageError, match="from 0 to 3"):
            await a.choose_lid(b, 4)


async def test_read_back_mends_the_entry_of_a_last_lid(emulator):
    async with emulator.run(TREE, lmc=3) as net:
        await net.settle()
        await scribble_on_last_lid(net, "leaf-0", "host-5")
        with pytest.raises(emu.UnsoundError):
            net.assert_healed()
        await trio.sleep(240)
        net.assert_healed()


@pytest.mark.parametrize("spec", [TREE, "torus:5x3"])
@pytest.mark.parametrize("scribbled", [False, True])
async def test_a_new_manager_keeps_the_tables_only_if_they_route_every_lid(emulator, spec, scribbled):
    async with emulator.run(spec, lmc=2) as net:
        await net.settle()
        await net.cut(net.path("host-0", "host-5").cables[1])
        await net.settle()
        await net.stop_manager()
        before = net.tables()
        if scribbled:
            await scribble_on_last_lid(net, net.fabric.cable("host-0").b.guid, "host-5")
        await net.start_manager(at="host-4")
        await net.settle()
        net.assert_healed()
        assert net.tables().lids == before.lids
        assert scribbled or (net.tables().ports == before.ports).all()


@pytest.mark.parametrize("better", ["host-0", "host-4"])
async def test_when_two_subnets_merge_the_larger_keeps_its_ranges(emulator, better):
    async with emulator.run("mesh:5", manager=False, lmc=2) as net:
        bridge = emu.trace_path(net.fabric, emu.route(net.fabric).tables, "host-1", "host-2").cables[1]
        await net.cut(bridge)
        for host in ("host-0", "host-4"):
            await net.start_manager(at=host, priority=9 if host == better else 1)
        await net.settle()
        larger = net.tables().lids
        await net.restore(bridge)
        await net.settle()
        net.assert_healed()
        assert len(larger) == 6
        assert larger.items() < net.tables().lids.items()


async def test_a_host_that_comes_back_gets_its_range_again(emulator):
    async with emulator.run(TREE, lmc=2) as net:
        await net.settle()
        before = net.tables().lids
        await net.crash("host-3")
        await net.settle()
        await net.revive("host-3")
        await net.settle()
        assert before.items() <= net.tables().lids.items()


def test_a_study_of_failures_replays_with_its_lmc(cli):
    study = cli(
        "study", "failures", TREE, "--lmc", 1, "--parts", "switch-cable", "--samples", 2, "-j", 1, "--json"
    ).json
    again = cli(*shlex.split(study["worst"]["replay"])[1:], "--json").json
    assert "--lmc 1" in study["worst"]["replay"]
    assert (again["sound"], again["routes_digest"]) == (True, study["worst"]["routes_digest"])
