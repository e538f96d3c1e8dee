import pytest

import emu
from emu.base.files import write_files
from emu.formats.tables.dumps import dump_files
from tests.verify.builders import point, ring, shortest_tables


def test_engines_side_by_side(cli):
    outcome = cli("compare", "torus:5x5", "-R", "lash", "-R", "updn", "--json")
    lash, updn = outcome.json["routings"]
    assert outcome.status == 0
    assert lash["lanes"] > updn["lanes"] == 1 and updn["detours"] > lash["detours"] == 0
    assert lash["permutation_bandwidth"] > updn["permutation_bandwidth"]
    assert updn["entries_differing"] > lash["entries_differing"] == 0


def test_an_engine_that_fails_is_a_row_that_says_why(cli):
    arguments = "compare", "torus:5x5", "-R", "lash", "-R", "minhop", "--max-lanes", "1"
    outcome = cli(*arguments)
    assert outcome.status == 1 and "cannot route" in outcome.out and "a credit loop runs through" in outcome.out
    lash, minhop = cli(*arguments, "--json").json["routings"]
    assert "lanes" in lash["error"] and lash["error"] in outcome.out and minhop["error"] is None


def test_two_sets_of_tables(cli, tmp_path):
    fabric = ring(3)
    tables = shortest_tables(fabric)
    write_files(tmp_path / "old", dump_files(fabric, tables))
    point(fabric, tables, "s0", "h2", "s1")
    write_files(tmp_path / "new", dump_files(fabric, tables))
    outcome = cli(
        "compare", tmp_path / "old/fabric.net", "--tables", tmp_path / "old", "--tables", tmp_path / "new", "--json"
    )
    figures = [
        (row["entries_differing"], row["detours"], row["max_channel_routes"]) for row in outcome.json["routings"]
    ]
    assert figures == [(0, 0, 1), (1, 1, 2)]


def test_with_nothing_named_the_general_engines_are_compared(cli):
    rows = cli("compare", "fattree:radix=4,levels=2", "--json").json["routings"]
    assert [row["name"] for row in rows] == ["auto", "minhop", "updn", "dfsssp"]
    assert (rows[0]["engine"], rows[0]["shift_congestion"]) == ("ftree", 1)


def test_tables_that_cannot_be_a_row_are_refused():
    tables = shortest_tables(ring(3))
    with pytest.raises(emu.UsageError, match="for another fabric"):
        emu.compare("torus:3x3", dumps={"ring": tables})
    with pytest.raises(emu.UsageError, match="need a name"):
        emu.compare(ring(3), dumps=[tables])
