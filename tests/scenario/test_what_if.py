import attrs
import numpy as np
import pytest

import emu

TREE = "fattree:radix=4,levels=2"


@pytest.mark.parametrize(("lost", "cut_off"), [("--fail=leaf-0", 2), ("--fail=host-0", 0), ("--cut=host-0:1", 1)])
def test_a_standby_takes_over_from_a_manager_that_would_be_lost(cli, lost, cut_off):
    summary = cli("run", TREE, lost, "--json").json
    what_if = summary["what_if"]
    assert summary["hosts"] == 8 - max(1, cut_off) and len(what_if["hosts_cut_off"]) == cut_off
    assert summary["sound"] == (not cut_off) and summary["unreachable_pairs"] == 0
    assert f"a standby at {what_if['standby']} took over" in cli("run", TREE, lost).out


def test_something_must_be_left_to_manage_from():
    with pytest.raises(emu.UsageError, match="nothing would be left"):
        emu.run("mesh:2", fail=["sw-0", "sw-1", "host-0", "host-1"])


def test_hosts_of_one_description_are_told_apart(cli, tmp_path):
    fabric = emu.load_fabric(TREE)
    twins = [fabric.node(name).guid for name in ("host-6", "host-7")]
    fabric.rename(dict.fromkeys(twins, "localhost HCA-1"))
    emu.run(fabric).write(tmp_path)
    labels = [f"localhost HCA-1 ({guid:#018x})" for guid in twins]
    command = ("run", tmp_path / "fabric.net", "--fail", "leaf-3")
    assert sorted(cli(*command, "--json").json["what_if"]["hosts_cut_off"]) == sorted(labels)
    assert all(label in " ".join(cli(*command).out.split()) for label in labels)


def test_a_failed_switchs_aggregation_node_is_no_host_cut_off():
    fabric = emu.load_fabric(TREE)
    fabric.node("spine-1").port_count = 5
    fabric.connect(fabric.add(emu.Node(0x99, emu.NodeKind.HOST, "Aggregation Node", 1)), "spine-1:5")
    result = emu.run(fabric, fail=["spine-1"])
    assert (result.sound, result.what_if.hosts_cut_off, result.warnings) == (True, [], [])


def test_every_output_names_what_failed(cli, tmp_path):
    command = ("run", "fattree:radix=6,levels=2", "--fail", "spine-2", "--cut", "leaf-1:4")
    what_if, text = cli(*command, "--json").json["what_if"], cli(*command, "--report", tmp_path / "run.html").out
    assert (what_if["failed"], what_if["cut"], what_if["steps"]) == (["spine-2"], ["leaf-1:4 <-> spine-0:2"], None)
    assert "Failed spine-2" in " ".join(text.split()) and "leaf-1:4 <-> spine-0:2" in text
    assert "with spine-2 failed, and leaf-1:4 &lt;-&gt; spine-0:2 cut" in (tmp_path / "run.html").read_text()


def test_a_credit_loop_on_the_way_is_named(cli):
    command = ("run", "torus:6x6", "--engine", "minhop", "--cut", "sw-0-0:1")
    [loop] = cli(*command, "--json").json["what_if"]["recovery"]["loops"]
    assert loop["kind"] == "credit" and len(loop["switches"]) >= 4 and loop["duration_ns"] > 0
    assert f"a credit loop through {loop['switches'][0]}, " in cli(*command).out


def replaced(fabric, name):
    fabric = fabric.copy()
    cables = [fabric.cable((name, port)) for port in fabric.node(name).links]
    new = fabric.add(attrs.evolve(fabric.remove(name), guid=0xABC00, system_guid=0xABC00, addresses={}, links={}))
    for cable in cables:
        fabric.connect((new, cable.a.port), cable.b)
    return fabric


def entries(result, guids):
    tables = result.tables
    return {(switch, guid): tables.port(switch, tables.lids[guid]) for switch in tables.rows for guid in guids}


@pytest.mark.parametrize("name", ["leaf-2", "spine-1"])
@pytest.mark.parametrize("engine", ["auto", "ftree", "updn", "file"])
def test_filling_gaps_routes_only_a_replaced_switch(name, engine):
    old = emu.run("fattree:radix=6,levels=2,shuffle=guids", engine="minhop", switch_order="guid")
    fabric = replaced(old.fabric, name)
    assert not emu.run(fabric, tables=old.tables).sound
    new = emu.run(fabric, tables=old.tables, engine=engine, fill_gaps=True)
    common = old.tables.lids.keys() & new.tables.lids.keys()
    before, after = entries(old, common), entries(new, common)
    assert new.sound and new.verdict.lanes == 1 and not new.warnings
    assert all(after[key] == port for key, port in before.items() if key in after)


@pytest.mark.parametrize("spec", ["torus:4x4", "irregular:10", "fattree:radix=4,levels=3"])
def test_filling_gaps_keeps_every_entry_that_delivers(spec):
    old = emu.run(spec)
    damaged, random = attrs.evolve(old.tables, ports=old.tables.ports.copy()), np.random.default_rng(0)
    holes = random.random(damaged.ports.shape) < 0.03
    damaged.ports[holes] = random.choice([255, 200, 0], holes.sum())
    new = emu.run(old.fabric, tables=damaged, fill_gaps=True)
    assert new.sound
    for switch in old.fabric.switches:
        for node, port in old.fabric.end_ports():
            if emu.trace_path(old.fabric, damaged, emu.End(switch.guid, 0), emu.End(node.guid, port)).delivered:
                lid = node.address(port).lid
                assert new.tables.port(switch.guid, lid) == damaged.port(switch.guid, lid)


def test_tables_without_a_gap_stay_as_they_are():
    old = emu.run("torus:4x4", engine="lash")
    assert emu.run(old.fabric, tables=old.tables, fill_gaps=True).routes_digest == old.routes_digest


def test_the_reported_files(cli, corpus, tmp_path):
    folder = corpus / "reported"
    cli("run", folder / "good.net", "--out", tmp_path)
    assert cli("run", folder / "replaced.net", "--tables", tmp_path, "--engine", "ftree", "--fill-gaps").status == 0
    summary = cli("run", folder / "dupnames.net", "--manager-at", "host-31", "--fail", "leaf-0", "--json").json
    assert len(set(summary["what_if"]["hosts_cut_off"])) == 4
