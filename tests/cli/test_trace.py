from emu.base.files import write_files
from emu.formats.tables.dumps import dump_files
from tests.verify.builders import line, point, shortest_tables


def test_an_engines_path(cli):
    outcome = cli("trace", "mesh:3x3", "host-0", "host-8", "--engine", "minhop", "--json")
    path = outcome.json
    assert (outcome.status, path["engine"], path["hops"], len(path["cables"])) == (0, "minhop", 4, 6)
    assert (path["cables"][0]["from"]["node"], path["cables"][-1]["to"]["node"]) == ("host-0", "host-8")
    assert "Delivered after 4 hops" in cli("trace", "mesh:3x3", "host-0", "host-8").out


def test_a_path_that_given_tables_lose(cli, tmp_path):
    fabric = line(3)
    tables = shortest_tables(fabric)
    point(fabric, tables, "s1", "h2", 255)
    write_files(tmp_path, dump_files(fabric, tables))
    outcome = cli("trace", tmp_path / "fabric.net", "h0", "h2:1", "--tables", tmp_path)
    assert outcome.status == 1
    assert "s0:2  s1:2" in outcome.out and "Not delivered: s1 has no entry" in outcome.out
    assert cli("trace", tmp_path / "fabric.net", "h0", "h2", "--tables", tmp_path, "-R", "lash").status == 2


def test_an_unknown_name_is_status_2(cli):
    outcome = cli("trace", "mesh:3x3", "host-0", "hots-8")
    assert outcome.status == 2 and "did you mean" in outcome.err
