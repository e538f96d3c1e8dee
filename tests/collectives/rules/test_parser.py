import pickle
import tracemalloc

import pytest
from hypothesis import given, strategies as st

from emu.base.errors import EmuError, UsageError
from emu.collectives.rules.file import parse_rules
from emu.collectives.rules.model import RulesError
from tests.collectives.rules.samples import SITE, SITE_RULES, dumped, lines


def refusal(text, dialect):
    with pytest.raises(RulesError) as caught:
        parse_rules(lines(text), dialect)
    return caught.value


def findings(text, dialect):
    return [(finding.kind, finding.line) for finding in parse_rules(lines(text), dialect).findings]


@pytest.mark.parametrize("dialect", ["4.1", "5.x", "5.0", None])
def test_a_sound_file_gives_its_rules_and_no_warning(dialect):
    read = parse_rules(SITE, dialect)
    assert (dumped(read.rules), read.warnings) == (SITE_RULES, [])
    assert [rule.line for rule in read.rules] == [8, 11, 12, 13, 20]


def test_the_numeric_form_takes_c_literals_everywhere():
    read = parse_rules("1 0xb 1 2 1 1 3 0 1 0x400 3 010000 7", "numeric")
    assert [rule.dumped[3:] for rule in read.rules] == [(0, "basic"), (1024, "tuned"), (4096, "han")]
    assert {rule.collective for rule in read.rules} == {"reduce"}


@pytest.mark.parametrize(
    ("text", "kind", "line"),
    [
        ("", "bad-collective-count", None),
        ("# none|0", "bad-collective-count", 2),
        ("-2", "bad-collective-count", 1),
        ("1|22", "bad-collective", 2),
        ("1|-1", "bad-collective", 2),
        ("2|7 0", "bad-collective", None),
        ("1|7|-1", "bad-level-count", 3),
        ("1|7", "bad-level-count", None),
        ("1|7|1||3", "bad-level", 5),
        ("1|7|1", "bad-level", None),
        ("1|7|1|2|-4", "bad-config-count", 5),
        ("1|7|1|2", "bad-config-count", None),
        ("1|7|1|2|1|2", "bad-config-size", 6),
        ("1|7|1|2|2|1 1 0 3|0", "bad-config-size", 7),
        ("1|7|1|2|1", "bad-config-size", None),
        ("1|7|1|2|1|1|-1", "bad-size-count", 7),
        ("1|7|1|2|1|1", "bad-size-count", None),
        ("1 7 1 2 1 1 1|2 3", "bad-size", 2),
        ("1 7 1 2 1 1 2|0 3|-8 3", "bad-size", 3),
        ("1 7 1 2 1 1 2|0 3|2147483648 3", "bad-size", 3),
        ("1 7 1 2 1 1 2|0 3", "bad-size", None),
        ("1 7 1 2 1 1 1|0|8", "bad-component", 3),
        ("1 7 1 2 1 1 1|0 -1", "bad-component", 2),
        ("1 7 1 2 1 1 1|0", "missing-component", None),
        ("1 7 1 2 1 1 1|0 tuned", "missing-component", None),
    ],
)
def test_each_error_of_the_numeric_form(text, kind, line):
    error = refusal(text, "numeric")
    assert (error.kind, error.line) == (kind, line)


@pytest.mark.parametrize(
    ("text", "kind", "line"),
    [
        ("1|3 1 2 1 1 1 0 3", "unimplemented-collective", 2),
        ("1 7|0", "zero-levels", 2),
        ("1 7 1 2|0", "zero-configs", 2),
        ("1 7 1 2 1 1|0", "zero-sizes", 2),
        ("1 7 1 2 3|1 1 0 3|8 1 0 3|4 1 0 1", "unsorted-configs", 4),
        ("1 7 1 2 1 1 3|0 3|64 1|8 3", "unsorted-sizes", 4),
        ("1 7 1 1 1 1 1|0 7", "han-below-global", 2),
        ("1 7 1 2 1 1 1 0 3|# done|9", "trailing-data", 3),
        ("1 7 1 2 1 1 2|0 3|0 1", "never-wins", 2),
        ("1 7 1 2 1 1 1|0 2", "unusable-component", 2),
        ("1 7 1 2 1 1 1|0 6", "ambiguous-component", 2),
        ("1 7 1 2 2 1 0|010 0", "octal-number", 2),
        ("1|bcast: 7 0", "skipped-text", 2),
        ("1 7 1 2 1 1 2 0 3|4k 1", "shifted-fields", 2),
        ("1 7 1 2 1 1 1|0 3", "rejected", 2),
    ],
)
def test_each_warning_of_the_numeric_form(text, kind, line):
    assert (kind, line) in findings(text, "numeric")


@pytest.mark.parametrize(
    ("text", "dialect", "kind", "line", "cause"),
    [
        ("1||Reduce", "4.1", "bad-collective", 3, 'write "reduce"'),
        ("1|alreduce", "4.1", "bad-collective", 2, 'did you mean "allreduce"'),
        ("1 bcast 1|global", "5.x", "bad-level", 2, "choose from intra_node"),
        ("1 bcast 1 2 1 1 1|0 3", "5.x", "bad-component", 2, "takes only names"),
        ("1 bcast 1 2 1 1 1|0 xhc", "5.x", "bad-component", 2, "neither 4.1 nor 5.0"),
        ("1 bcast 1 2 1 1 1|0 han#all", "4.1", "bad-component", 2, 'space before "#"'),
        ("1 bcast 1 2 1 1 1|0 tun\u0435d", "4.1", "bad-component", 2, "tun\\u0435d"),
        ("1 bcast 1 2 1 1 2|0 han|1,024 sm", "4.1", "bad-component", 3, '"1,024" is no message size'),
        ("1 bcast 1 2 1 1 2|0 han @1|16 sm", "4.1", "bad-component", 3, "went wrong at line 2"),
        ("1 barrier 1 2 1 1 1|0 han @intra", "5.x", "bad-algorithm", 2, "default, simple"),
        ("1 gather 1 2 1 1 1|0 han @3", "5.x", "bad-algorithm", 2, "0 to 2"),
        ("1 bcast 1 0 1 1 1|0 sm [ 64 x ]", "4.1", "bad-segment-list", None, "list at line 2"),
        ("1 bcast 1 2 1 1|3|0 sm|8 han", "4.1", "bad-size", None, "line 2 promises 3 message sizes, and has 2"),
    ],
)
def test_an_error_gives_the_true_line_and_the_cause(text, dialect, kind, line, cause):
    error = refusal(text, dialect)
    assert (error.kind, error.line) == (kind, line)
    assert cause in error.cause


@pytest.mark.parametrize(
    ("text", "kind", "line"),
    [
        ("1 bcast 1 2 1 1 1|0 han [ 8 ]", "segments-off-level-0", 2),
        ("1 bcast 1 0 1 1 1|0 sm [8 16]", "segments-ignored", 2),
        ("1 bcast 1 0 1 1 1|0 sm [ 8", "unclosed-segments", 2),
        ("1 bcast 1 2 1 1 2|0 han|-2 tuned", "wrapped-number", 3),
        ("1 bcast 1 2 2 1 0|4294967298 0", "wrapped-number", 2),
        ("1 bcast 1 2 1 1 2|0 han|3000000000 tuned", "dump-cuts-size", 3),
        ("1 barrier 1 2 1 1 1|1 tuned", "never-wins", 2),
        ("1 gather 1 2 1 1 1|0 adapt", "unusable-component", 2),
        ("1 bcast 1 2 1 1 1|0 basic @simple", "ignored-algorithm", 2),
        ("1 bcast 1 2 2|1 1|0 han|64 tuned|1|0 han", "shifted-fields", 4),
    ],
)
def test_each_warning_of_the_named_dialects(text, kind, line):
    assert (kind, line) in findings(text, "5.x")


def test_message_sizes_are_decimal_and_counts_are_c_literals():
    (rule,) = parse_rules("0x1 bcast 1 2 2 1 0 010 1 01 han", "4.1").rules
    assert (rule.ranks, rule.message_bytes) == (8, 1)


def test_lines_stay_true_after_a_long_stretch_of_prose():
    error = refusal("1 bcast|" + "a - b --c # 5|" * 1000 + "-3", "4.1")
    assert (error.kind, error.line) == ("bad-level-count", 1002)


def test_a_count_sizes_no_allocation():
    tracemalloc.start()
    error = refusal("2000000000 bcast 2000000000 2 2000000000 1 " + "9" * 5000 + " 0 han", "4.1")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert error.kind == "bad-size"
    assert peak_bytes < 1 << 20


def test_an_unknown_dialect_is_refused():
    with pytest.raises(UsageError, match=r"numeric, 4\.1, 5\.x"):
        parse_rules(SITE, "3.0")


def test_an_error_survives_a_trip_between_processes():
    error = pickle.loads(pickle.dumps(refusal("1|nothing", "4.1")))
    assert (error.kind, error.line) == ("bad-collective", 2)


_TOKENS = [*"012+-@[]#\n\r\0\u0663\u00b2", "-1", "0x", "08", "1e9", "@simple", "han", "sm", "bcast", "inter_node"]


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3), st.sampled_from(_TOKENS) | st.text(max_size=4))),
    st.sampled_from([None, "numeric", "4.1", "5.x"]),
)
def test_fuzz_rules_reader(edits, dialect):
    text = SITE
    for at, cut, insert in edits:
        text = text[:at] + insert + text[at + cut :]
    try:
        read = parse_rules(text, dialect)
    except EmuError as error:
        assert error.line is None or 1 <= error.line <= text.count("\n") + 1
    else:
        assert read.releases.get(read.dialect) != "rejects" or dialect is None


@pytest.mark.parametrize(
    "prose", ["", "word " * 3000, "#\n" * 3000, "a-" * 3000], ids=["none", "words", "lines", "run"]
)
def test_a_sign_that_touches_skipped_text_belongs_to_its_number(prose):
    with pytest.raises(RulesError, match="the collective count is -5"):
        parse_rules(prose + "count-5 bcast", "4.1")
