"""The algorithms with no fabric beneath them, over a transport that delivers in any order."""

import heapq
import itertools

import pytest
from hypothesis import given, strategies as st

from emu.base.randomness import Stream
from emu.collectives.buffers import lay_out
from emu.collectives.names import COMPONENTS, HAN_ALGORITHMS
from emu.collectives.plan import Placement, Selection, plan_call, rank_programs
from emu.collectives.ranks import HostModel, Run, segment_elements
from tests.collectives.cases import COMPOSE, SUM, Case, cases, rules_for


class Scrambler:
    """Timers, and a transport with a random delay for each message."""

    def __init__(self, most_delay_ns):
        self.now_ns, self.heap, self.serial = 0, [], itertools.count()
        self.stream, self.most_delay_ns = Stream(0, "delays"), most_delay_ns

    def call_at(self, time_ns, callback, argument=None):
        heapq.heappush(self.heap, (time_ns, next(self.serial), callback, argument))

    def carry(self, source, destination, payload, sent, arrived):
        assert source != destination
        self.call_at(self.now_ns + self.stream.between(1000, self.most_delay_ns), lambda _: sent())
        self.call_at(self.now_ns + self.stream.between(1000, self.most_delay_ns), arrived, payload)


def execute(case, component=None, most_delay_ns=50_000, late_rank=None):
    world, placement = Scrambler(most_delay_ns), Placement(case.hosts)
    buffers = lay_out(case.collective, case.data, placement.size, case.root, case.operation)
    plan = plan_call(buffers.call, placement, Selection(case.rules, component, case.segment_bytes))
    run = Run(world, world, placement.node_of, HostModel(), finished=lambda: None)
    run.start(rank_programs(plan, placement, buffers.inputs), {late_rank: 10**8})
    while world.heap:
        world.now_ns, _, callback, argument = heapq.heappop(world.heap)
        callback(argument)
    assert run.error is None
    case.assert_right(buffers.values(run.outputs))
    return plan, run


def simple_case(collective, hosts, count=1, root=0, operation=SUM, segment_bytes=65536, algorithm=None, **levels):
    return Case(collective, hosts, root, count, operation, rules_for(collective, algorithm, **levels), segment_bytes)


@pytest.mark.parametrize("collective", HAN_ALGORITHMS)
@given(data=st.data())
def test_han_equals_numpy_with_any_components_below_it(collective, data):
    execute(data.draw(cases(collective, 7, st.integers(0, 40) | st.sampled_from([2049, 30_001]))))


@pytest.mark.parametrize("collective", HAN_ALGORITHMS)
@pytest.mark.parametrize("component", ["basic", "libnbc", "tuned", "adapt"])
def test_flat_components_keep_rank_order_at_every_size_and_root(collective, component):
    for ranks in range(1, 13):
        for root in range(ranks) if collective in ("bcast", "reduce", "gather", "scatter") else [0]:
            execute(simple_case(collective, list(range(ranks)), 3, root, COMPOSE), component)


@pytest.mark.parametrize(
    ("collective", "count", "operation", "family"),
    [
        ("bcast", 100, SUM, "binomial tree"),
        ("bcast", 30_001, SUM, "segmented chain"),
        ("reduce", 30_001, COMPOSE, "segmented chain"),
        ("allreduce", 100, SUM, "recursive doubling"),
        ("allreduce", 30_001, SUM, "ring"),
        ("allreduce", 30_001, COMPOSE, "recursive doubling"),
        ("allgather", 2049, SUM, "ring"),
        ("gather", 2049, SUM, "linear"),
        ("scatter", 100, SUM, "binomial tree"),
    ],
)
def test_tuned_chooses_its_family_by_size(collective, count, operation, family):
    plan, _ = execute(
        simple_case(collective, [0, 1, 2, 3, 4], count, 3 * ("all" not in collective), operation), "tuned"
    )
    assert plan.choices[0].algorithm == family


@pytest.mark.parametrize("component", COMPONENTS)
@pytest.mark.parametrize("hosts", [[0, 0, 1, 1, 2, 2], [0, 1, 0, 2, 0], [0, 0, 0]])
def test_no_rank_leaves_a_barrier_before_the_last_has_come(component, hosts):
    for late_rank in range(len(hosts)):
        _, run = execute(simple_case("barrier", hosts), component, late_rank=late_rank)
        assert min(run.finish_ns) > 10**8


def test_han_sends_each_segment_between_nodes_once_each_way():
    _, run = execute(simple_case("allreduce", [0, 0, 0, 1, 1, 1, 2, 2, 2], count=1000, segment_bytes=1000))
    assert (run.fabric_messages, run.fabric_bytes) == (4 * 2 * 2, 4000 * 2 * 2)


def test_the_pipeline_overlaps_the_levels():
    def time_ns(algorithm):
        case = simple_case("reduce", [0] * 2 + [1] * 2, 1 << 18, algorithm=algorithm, global_communicator="han")
        return max(execute(case, most_delay_ns=1000)[1].finish_ns)

    assert time_ns("intra") < time_ns("simple")


def test_shared_memory_costs_a_copy_in_and_a_copy_out():
    _, run = execute(simple_case("bcast", [0, 0], count=5000))
    assert run.finish_ns == [100 + 1000, 100 + 1000 + 200 + 100 + 1000]


def test_a_long_pipeline_does_not_deepen_the_stack():
    plan, _ = execute(simple_case("bcast", [0, 0, 1, 1], count=1500, segment_bytes=4))
    assert plan.han.algorithm == "pipeline of 1,500"


@pytest.mark.parametrize(
    ("count", "element_bytes", "segment_bytes", "length"),
    [(100, 8, 80, 10), (100, 8, 84, 10), (100, 8, 85, 11), (100, 8, 7, 100), (100, 8, 800, 100)],
)
def test_segments_are_cut_as_han_cuts_them(count, element_bytes, segment_bytes, length):
    assert segment_elements(count, element_bytes, segment_bytes) == length
