import gzip

import pytest

from emu.base.errors import LimitError
from emu.collectives.names import MAX_RULES_FILE_BYTES
from emu.collectives.rules.file import parse_rules, read_rules
from emu.collectives.rules.model import RulesError
from tests.collectives.rules.samples import SITE, SITE_RULES, dumped, lines


@pytest.mark.parametrize(
    ("text", "dialect", "component", "in_v4", "in_v5"),
    [
        ("1 bcast 1 2 1 1 1 0 basic # not global_communicator", "4.1", "basic", "reads", "reads"),
        ("1 7 1 2 1 1 1 0 basic", "4.1", "basic", "reads", "reads"),
        ("1 bcast 1 global_communicator 1 1 1 0 basic", "5.x", "basic", "misreads", "reads"),
        ("1 bcast 1 2 1 1 1 0 han @simple", "5.x", "han", "misreads", "reads"),
        ("1 bcast 1 2 1 1 1 0 han @fast", "4.1", "han", "misreads", "rejects"),
        ("1 bcast 1 level 2 1 1 1 0 han", "4.1", "han", "reads", "rejects"),
        ("1 7 1 2 1 1 1 0 6 # han", "numeric", "adapt", "rejects", "rejects"),
        ("count 1 id 7 1 2 1 1 1 0 3", "numeric", "tuned", "rejects", "rejects"),
        ("1 bcast 1 2 1 1 1 0 6", "4.1", "han", "rejects", "rejects"),
        ("1 bcast 1 2 1 1 1 0 7", "4.1", "han", "rejects", "rejects"),
    ],
)
def test_the_dialect_is_detected_and_each_release_is_foretold(text, dialect, component, in_v4, in_v5):
    read = parse_rules(text)
    assert dumped(read.rules) == [("bcast", "global_communicator", 1, 0, component)]
    assert (read.dialect, read.releases) == (dialect, {"4.1": in_v4, "5.x": in_v5})


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("1 7 1 2 1 1 1 0 5", "5 is taken as shared; it is adapt in 4.1 and 5.x"),
        ("1 7 1 2 1 1 1 0 6", "6 is taken as adapt; it is han in 4.1 and 5.x"),
        ("1 bcast 1 2 1 1 1 0 6", "6 is taken as han; it is adapt in the numeric form"),
    ],
)
def test_a_number_with_two_meanings_is_explained(text, meaning):
    assert any(meaning in warning for warning in parse_rules(text).warnings)


@pytest.mark.parametrize("text", ["1 bcast 1 inter_node 1 1 1|0 tunde", "1 7 1 2 1 1 1|0 tunde"])
def test_an_error_is_not_hidden_by_a_dialect_that_would_misread_the_file(text):
    with pytest.raises(RulesError, match='rules:2: "tunde" is no component'):
        parse_rules(lines(text))


def test_a_named_dialect_gives_that_readers_misreading_and_says_so():
    read = parse_rules(lines("1|bcast|1|global_communicator|1|1|1|0 basic"), "4.1")
    assert dumped(read.rules) == []
    assert (
        "line 4: Open MPI 4.1 misreads the file in silence, and finds 0 rules instead of 1 [misread]" in read.warnings
    )


@pytest.mark.parametrize(
    ("entries", "outcome"),
    [("1 0 basic", "crashes"), ("1 0 han", "reads"), ("1 0 libnbc", "reads"), ("2 0 tuned 0 han", "reads")],
)
def test_only_a_usable_allreduce_rule_that_can_win_crashes_v4(entries, outcome):
    assert parse_rules(f"1 allreduce 1 2 1 1 {entries}").releases == {"4.1": outcome, "5.x": "reads"}


def test_rules_below_the_global_level_are_said_to_have_no_effect_in_v4():
    assert [each.kind for each in parse_rules("1 bcast 1 1 1 1 1 0 basic").findings] == ["no-effect"]


@pytest.mark.parametrize(
    ("saved", "readable"),
    [
        (SITE.replace("\n", "\r\n").encode(), True),
        (SITE.encode("utf-8-sig"), True),
        (SITE.replace("whole", "enti\u00e8re").encode("latin-1"), True),
        (SITE.replace("\n", "\r").encode(), False),
        (SITE.encode("utf-16"), False),
        (gzip.compress(SITE.encode(), mtime=0), False),
    ],
    ids=["crlf", "bom", "latin-1", "cr", "utf-16", "gzip"],
)
def test_any_saved_form_gives_the_rules_and_whether_open_mpi_could_read_it(tmp_path, saved, readable):
    (tmp_path / "site").write_bytes(saved)
    read = read_rules(tmp_path / "site")
    assert dumped(read.rules) == SITE_RULES
    assert {finding.kind for finding in read.findings} == (set() if readable else {"saved-form"})
    assert (read.releases["5.x"] == "reads") == readable


def test_a_flood_of_warnings_is_cut_short():
    warnings = parse_rules("1 bcast 1 2 1 1 100 " + "0 han\n" * 100).warnings
    assert (len(warnings), warnings[-1]) == (21, "and 79 more of this kind [never-wins]")


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(MAX_RULES_FILE_BYTES + 1)
    with pytest.raises(LimitError, match="4 MiB"):
        read_rules(tmp_path / "huge")


@pytest.mark.parametrize("level", ["global", "GLOBAL_COMMUNICATOR", "Intra_node", "inter-node", "intranode"])
def test_a_misspelt_level_is_named_as_the_cause(level):
    with pytest.raises(RulesError, match="is no level") as caught:
        parse_rules(f"1\nallreduce\n1\n{level}\n1\n1\n1\n0 tuned\n")
    assert caught.value.line == 4


def test_an_entry_beyond_its_count_points_to_the_count():
    with pytest.raises(RulesError, match=r"1024 is no collective.*a count before it"):
        parse_rules("2 allreduce 1 2 1 1 1  0 han  1024 tuned  bcast 1 2 1 1 1  0 han")


@pytest.mark.parametrize("dialect", [None, "5.x"])
@pytest.mark.parametrize(
    "text",
    [
        "1 # collectives\n2\n1\n1\n1\n0 3 0 0\n",
        "2\n7 2 1 2 0 1 0 0 1024 6 4 8192 64 1 0 2 0 0\n3 1 8 1 0 1 0 0\n",
        "1\n2\n1\n8\n2\n4 3 0 0\n0x10000 4 0 0\n",
        "1 2 1 8 1 4 3 0 0",
        "1\n2\n1\n8\n3 # one too many\n4 3 0 0\n64 4 0 0\n",
        "1\n3\n1\n1\n2\n0@singlenode 2 0 0\n0@disjoint 1 0 0\n",
        "# ours\nrule-file-version-2\n1\n2\n1\n16\n1\n0 3 0 0 0\n",
        '{\n "rule_file_version": 3,\n "module": "tuned", "collectives": {}}',
    ],
)
def test_a_file_for_coll_tuned_is_named_as_such(text, dialect):
    with pytest.raises(RulesError, match="this is a coll/tuned rules file, not a HAN one"):
        parse_rules(text, dialect)
