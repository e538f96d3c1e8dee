import re

import pytest

from emu.base.enums import NodeKind
from emu.base.files import write_files
from emu.fabric.lids import assign_lids
from emu.fabric.model import Node
from emu.formats.tables.dumps import dump_files
from tests import peers
from tests.verify.builders import cabled, line, point, ring, shortest_tables


def audit(cli, folder, fabric, tables, *flags):
    write_files(folder, dump_files(fabric, tables))
    return cli("check", folder / "fabric.net", "--tables", folder, *flags)


def test_sound_tables(cli, tmp_path):
    fabric = line(3)
    outcome = audit(cli, tmp_path, fabric, shortest_tables(fabric), "--json")
    expected = {"unreachable_pairs": 0, "credit_loop": None, "lanes": 1, "max_channel_routes": 2, "warnings": []}
    assert outcome.status == 0 and expected.items() <= outcome.json.items()
    assert "The tables are sound." in audit(cli, tmp_path, fabric, shortest_tables(fabric)).out


def test_each_fault_is_named(cli, tmp_path):
    fabric = ring(5)
    tables = shortest_tables(fabric)
    point(fabric, tables, "s0", "s1", "s4")
    point(fabric, tables, "s0", "h3", "s1")
    outcome = audit(cli, tmp_path, fabric, tables)
    assert outcome.status == 1
    for words in (
        "2 routes to switches unreachable (a forwarding loop)",
        "5 links, each waiting",
        "Busiest links",
        "The tables are unsound.",
    ):
        assert words in outcome.out
    assert re.search(r"Detour from.*\nh0:1 +h3:1 +3 +2\n", outcome.out)
    assert "no path-sl.dump" in outcome.err


def test_names_cannot_steer_the_terminal(cli, tmp_path):
    fabric = line(2)
    write_files(tmp_path, dump_files(fabric, shortest_tables(fabric)))
    net = tmp_path / "fabric.net"
    net.write_text(net.read_text().replace('"s0"', '"[red]s\x1b[2J"'))
    assert r"[red]s\x1b[2J:2" in cli("check", net, "--tables", tmp_path).out


def test_the_tables_or_the_manager_choose_the_subnet(cli, tmp_path):
    both = cabled(3, [(1, 2)], [0, 1, 2])
    both.add(Node(0x99, NodeKind.HOST, "spare", 1))
    assign_lids(both)
    second = both.subnet(both.end("s1"))
    write_files(tmp_path / "both", dump_files(both, shortest_tables(both)))
    write_files(tmp_path / "second", dump_files(second, shortest_tables(second)))

    def check(tables, *flags):
        return cli("check", tmp_path / "both/fabric.net", "--tables", tmp_path / tables, "--json", *flags)

    assert check("both", "--manager-at", "h0").json["switches"] == 1
    assert check("both", "--manager-at", "h2").json["switches"] == 2
    found = check("second")
    assert (found.status, found.json["switches"]) == (0, 2) and "outside the subnet" in found.err
    assert check("second", "--manager-at", "h0").status == 2


def test_bad_input_is_status_2(cli, tmp_path):
    outcome = cli("check", "torus:3x3", "--tables", tmp_path)
    assert outcome.status == 2 and "no forwarding table was found" in outcome.err


def test_plafrims_production_tables_are_sound(cli, corpus):
    outcome = cli("check", corpus / "real/plafrim.ports", "--tables", corpus / "real/plafrim-routes", "--json")
    assert (outcome.status, outcome.json["unreachable_pairs"], outcome.json["host_ports"]) == (0, 0, 125)


def test_plafrim2_has_one_damaged_table(cli, corpus):
    outcome = cli("check", corpus / "real/plafrim2.ports", "--tables", corpus / "real/plafrim2-routes", "--json")
    assert (outcome.status, outcome.json["unreachable_pairs"]) == (1, 0) and outcome.json["unknown_pairs"] > 0
    [warning] = outcome.json["warnings"]
    assert "lid-60.txt" in warning and "damaged" in warning


@pytest.mark.parametrize(("spec", "sound"), [("fattree:radix=4,levels=2", True), ("torus:5x5", False)])
def test_ibdmchk_agrees_on_opensms_dumps(cli, tmp_path, spec, sound):
    net = tmp_path / "fabric.net"
    net.write_text(cli("generate", spec).out)
    with peers.ibsim(net, tmp_path) as environment:
        assert "SUBNET UP" in peers.opensm_once(environment, tmp_path, "-R", "minhop")
    theirs = peers.ibdmchk(tmp_path)
    assert ("no credit loops found" in theirs) == sound and ("Found credit loop" in theirs) != sound
    for tables in (tmp_path, tmp_path / "opensm.fdbs"):
        ours = cli("check", net, "--tables", tables, "--json")
        assert (ours.status == 0, ours.json["credit_loop"] is None, ours.json["unreachable_pairs"]) == (sound, sound, 0)
        hosts = ours.json["host_ports"]
        assert f"Scanned:{hosts * (hosts - 1)} CA to CA paths" in theirs
