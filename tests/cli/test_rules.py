import pytest

from tests.collectives.rules.samples import SITE, SITE_RULES


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "site.rules").write_text(text)
        return tmp_path / "site.rules"

    return save


def test_json_has_the_fixed_keys(cli, saved):
    outcome = cli("rules", saved(SITE), "--json")
    assert (outcome.status, outcome.err) == (0, "")
    assert (outcome.json["rules"], outcome.json["warnings"]) == ([list(rule) for rule in SITE_RULES], [])


def test_the_dump_shows_lines_and_what_each_release_does(cli, saved):
    outcome = cli("rules", saved("1 allreduce 1 2 1 1 2\n0 tuned\n4096 han @simple\n"))
    rows = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert "3 allreduce global_communicator 1 4,096 han @simple" in rows
    assert rows[-2:] == ["Open MPI 4.1 crashes on it", "Open MPI 5.x reads it"]
    assert outcome.status == 0
    assert "warning: line 2: Open MPI 4.1 crashes" in outcome.err


def test_a_file_that_cannot_be_read_gives_one_message(cli, saved):
    path = saved(SITE.replace("2048 han", "2048 \x1b[2Jhan"))
    outcome = cli("rules", path, "--json")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith(f"emu: {path}:12: ")
    assert "\x1b" not in outcome.err


def test_a_dialect_can_be_told(cli, saved):
    path = saved("1 7 1 2 1 1 1 0 3")
    assert [cli("rules", path, "--dialect", each).status for each in ("numeric", "4.1", "5.x")] == [0, 2, 2]


def test_a_lookup_is_explained(cli, saved):
    call = ("rules", saved(SITE), "--lookup", "reduce", "global_communicator", 64, 4096)
    assert "line 12 names han" in cli(*call).out
    assert cli(*call, "--json").json["lookup"]["rule"] == ["reduce", "global_communicator", 32, 2048, "han"]


def test_conversion_goes_to_standard_output_or_a_file(cli, saved, tmp_path):
    path = saved("1 bcast 1 global_communicator 1 1 1 0 han @simple")
    printed = cli("rules", path, "--to", "numeric")
    assert "cannot say @simple" in printed.err
    cli("rules", path, "--to", "numeric", "--out", tmp_path / "old")
    assert (tmp_path / "old").read_text() == printed.out
    assert cli("rules", tmp_path / "old", "--json").json["rules"] == [["bcast", "global_communicator", 1, 0, "han"]]


def test_what_a_conversion_drops_is_a_finding_like_any_other(cli, saved):
    path = saved("1 bcast 1 2 1 1 25\n" + "".join(f"{size} han @simple\n" for size in range(25)))
    result = cli("rules", path, "--to", "4.1", "--json").json
    dropped = [finding["text"] for finding in result["findings"] if finding["kind"] == "dropped-algorithm"]
    assert dropped == ["the 4.1 dialect cannot say @simple"] * 20 + ["and 5 more of this kind"]
    assert len(result["warnings"]) == len(result["findings"])


def test_a_conversion_that_fails_leaves_the_file_alone(cli, saved):
    path = saved("1 7 1 0 1 1 1 0 5")
    assert cli("rules", path, "--to", "5.x", "--out", path).status == 2
    assert path.read_text() == "1 7 1 0 1 1 1 0 5"


@pytest.mark.parametrize(
    "flags", [("--out", "x"), ("--to", "6"), ("--to", "4.1", "--lookup", "bcast", "inter_node", 1, 1)]
)
def test_senseless_flags_are_refused(cli, saved, flags):
    outcome = cli("rules", saved(SITE), *flags)
    assert (outcome.status, outcome.out) == (2, "")
