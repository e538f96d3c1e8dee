from tests.formats.samples import DUMP


def test_equal_fabrics(cli):
    outcome = cli("diff", "torus:3x3", "torus:3x3")
    assert (outcome.status, outcome.out) == (0, "The same: 9 switches, 9 hosts, 27 cables.\n")


def test_a_slower_cable_is_named(cli, tmp_path):
    (tmp_path / "a").write_text(DUMP)
    (tmp_path / "b").write_text(DUMP.replace("4xHDR", "4xEDR"))
    outcome = cli("diff", tmp_path / "a", tmp_path / "b")
    assert outcome.status == 1
    assert "alpha HCA-1:2: was 4x HDR, now 4x EDR\nThey differ: 1 slower cable.\n" in outcome.out
    (change,) = cli("diff", tmp_path / "a", tmp_path / "b", "--json").json["slower_cables"]
    assert (change["after"]["speed"], change["after"]["b"]["port"]) == ("EDR", 2)


def test_long_lists_are_cut_unless_all_are_asked_for(cli):
    assert "and 7 more" in cli("diff", "torus:3x3", "torus:3x3,width=1").out
    assert cli("diff", "torus:3x3", "torus:3x3,width=1", "--all").out.count("now 1x") == 27
