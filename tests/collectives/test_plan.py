import pytest

from emu.base.errors import LimitError, UsageError
from emu.collectives.plan import Call, Placement, Selection, plan_call
from emu.collectives.rules.file import parse_rules
from tests.collectives.cases import COMPOSE, SUM, rules_for

EVEN = [0, 0, 1, 1, 2, 2]
UNEVEN = [0, 0, 0, 1, 1]


def choices(collective, hosts=EVEN, size=8, operation=SUM, root=0, **selection):
    return plan_call(Call(collective, size, 1, root, operation), Placement(hosts), Selection(**selection)).choices


def outline(*arguments, **options):
    return [f"{each.level[:5]} {each.collective} {each.component}" for each in choices(*arguments, **options)]


def test_the_defaults_are_han_over_tuned():
    assert outline("allreduce") == [
        "globa allreduce han",
        "intra reduce tuned",
        "inter reduce tuned",
        "inter bcast tuned",
        "intra bcast tuned",
    ]


def test_rules_pick_each_level_and_the_algorithm():
    rules = rules_for("allreduce", "simple", global_communicator="han", intra_node="sm", inter_node="basic")
    assert outline("allreduce", rules=rules)[1:] == ["intra reduce sm", "inter allreduce basic", "intra bcast sm"]


def test_each_level_is_looked_up_by_its_own_number_of_ranks():
    rules = parse_rules("1 bcast 2  0 2 1 1 0 sm 3 1 0 adapt  1 3 1 1 0 tuned 3 1 0 basic 4 1 0 adapt").rules
    assert outline("bcast", rules=rules)[1:] == ["inter bcast basic", "intra bcast sm"]


def test_a_step_takes_the_rule_of_its_own_collective_and_size_where_the_call_has_none():
    rules = parse_rules("1 bcast 1 0 1 1 3 0 tuned 48 basic 49 tuned").rules
    assert outline("allgather", rules=rules)[1:] == ["intra gather tuned", "inter allgather tuned", "intra bcast basic"]


@pytest.mark.parametrize(
    ("collective", "options", "cause"),
    [
        ("barrier", {"hosts": [0, 0, 0]}, "one node"),
        ("bcast", {"hosts": [0, 1, 2]}, "every node has one rank"),
        ("reduce", {"operation": COMPOSE}, "not commutative"),
        ("allreduce", {"operation": COMPOSE}, "not commutative"),
        ("reduce", {"rules": rules_for("reduce", "reproducible", global_communicator="han")}, "reproducible"),
        *((name, {"hosts": UNEVEN}, "unequal") for name in ("bcast", "reduce", "gather", "scatter", "allgather")),
        ("gather", {"component": "adapt"}, "adapt has no gather"),
        ("bcast", {"component": "sm"}, "spans nodes"),
        ("bcast", {"rules": rules_for("bcast", global_communicator="libnbc")}, "no blocking"),
    ],
)
def test_tuned_takes_over_and_the_reason_is_given(collective, options, cause):
    (choice,) = choices(collective, **options)
    assert choice.component == "tuned"
    assert cause in choice.reason


@pytest.mark.parametrize("collective", ["allreduce", "barrier"])
def test_han_takes_unequal_nodes_where_the_real_one_does(collective):
    assert choices(collective, UNEVEN)[0].component == "han"


@pytest.mark.parametrize(
    ("hosts", "component", "served"), [([0], "han", "self"), ([0, 0], "sm", "sm"), (EVEN, "libnbc", "libnbc")]
)
def test_a_named_component_overrules_the_rules(hosts, component, served):
    rules = rules_for("bcast", global_communicator="basic")
    assert choices("bcast", hosts, rules=rules, component=component)[0].component == served


@pytest.mark.parametrize(
    ("collective", "options", "error"),
    [
        ("scan", {}, UsageError),
        ("bcast", {"root": 6}, UsageError),
        ("bcast", {"root": -1}, UsageError),
        ("bcast", {"component": "ucc"}, UsageError),
        ("bcast", {"segment_bytes": 0}, UsageError),
        ("bcast", {"hosts": []}, UsageError),
        ("bcast", {"size": 1 << 28}, LimitError),
        ("allgather", {"size": 1 << 25}, LimitError),
        ("bcast", {"size": 1 << 20, "segment_bytes": 1}, LimitError),
        ("bcast", {"hosts": [0] * 1025}, LimitError),
        ("bcast", {"hosts": range(65_537)}, LimitError),
    ],
)
def test_a_senseless_or_oversized_call_is_refused(collective, options, error):
    with pytest.raises(error):
        choices(collective, **options)
