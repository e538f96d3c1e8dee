import itertools

import pytest
from hypothesis import given

from emu.base.errors import UsageError
from emu.collectives.names import GLOBAL, INTER_NODE, LEVELS
from emu.collectives.rules.advice import live_rules
from emu.collectives.rules.file import format_rules, parse_rules
from emu.collectives.rules.lookup import look_up
from tests.collectives.rules.samples import SITE, lines, valid_rules


@pytest.mark.parametrize(
    ("ranks", "size", "line"), [(31, 1 << 30, 8), (32, 2047, 11), (32, 2048, 12), (900, 1 << 20, 13)]
)
def test_sizes_are_lower_bounds(ranks, size, line):
    assert look_up(parse_rules(SITE).rules, "reduce", GLOBAL, ranks, size).rule.line == line


def test_the_explanation_names_the_winner_and_the_losers():
    assert look_up(parse_rules(SITE).rules, "reduce", GLOBAL, 64, 4096).steps == (
        "line 2 is the only block for reduce",
        "line 4 is the only block for global_communicator in it",
        "line 9 is the last configuration that starts at 64 ranks or fewer, so it wins over line 6",
        "line 12 is the last entry that starts at 4,096 bytes or fewer, so it wins over line 11",
    )


def test_the_last_match_wins_though_an_earlier_one_is_closer():
    rules = parse_rules("1 bcast 1 2 1 1 3 0 basic 1000 han 10 tuned").rules
    assert look_up(rules, "bcast", GLOBAL, 4, 2000).component == "tuned"


@pytest.mark.parametrize(
    "text",
    [
        "2 bcast 1 1 1 1 1 0 basic|bcast 1 0 1 1 1 0 basic",
        "1 bcast 2 1 1 1 1 0 basic|1 0",
        "1 bcast 1 1 2 1 1 0 basic|4 0",
        "1 bcast 1 1 2 1 1 0 basic|4 1 1 basic",
        "1 reduce 1 1 1 1 1 0 basic",
    ],
)
def test_a_step_that_finds_nothing_gives_the_default_without_going_back(text):
    found = look_up(parse_rules(lines(text)).rules, "bcast", INTER_NODE, 4, 0)
    assert (found.rule, found.component) == (None, "tuned")


@pytest.mark.parametrize("component", ["self", "libnbc", "sm", "adapt"])
def test_a_component_that_cannot_serve_gives_way_to_tuned_and_not_to_the_default(component):
    found = look_up(parse_rules(f"1 gather 1 2 1 1 1 0 {component}").rules, "gather", GLOBAL, 4, 8)
    assert (found.rule.component, found.component) == (component, "tuned")


@pytest.mark.parametrize("call", [("cast", GLOBAL, 1, 0), ("bcast", "rack", 1, 0), ("bcast", GLOBAL, 0, 0)])
def test_a_senseless_call_is_refused(call):
    with pytest.raises(UsageError):
        look_up(parse_rules(SITE).rules, *call)


@given(valid_rules(most_bytes=4, most_ranks=4, collectives=("bcast", "reduce")))
def test_the_rules_called_live_are_exactly_those_that_some_call_selects(rules):
    rules = parse_rules(format_rules(rules, "5.x")).rules
    calls = itertools.product(("bcast", "reduce"), LEVELS, range(1, 5), range(5))
    assert {look_up(rules, *call).rule for call in calls} - {None} == set(live_rules(rules, []))
