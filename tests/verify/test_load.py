import itertools

import pytest

from emu.base.errors import UsageError
from emu.fabric.model import Fabric
from emu.verify.permutations import permutation_bandwidth, shift_congestion
from tests.verify.builders import cabled, guid_of, point, shortest_tables


def dumbbell():
    fabric = cabled(2, [(0, 1)], [0, 0, 0, 1, 1, 1])
    return fabric, shortest_tables(fabric)


def test_bandwidth_is_near_the_mean_over_every_permutation():
    crossing = [sum(target >= 3 for target in order[:3]) for order in itertools.permutations(range(6))]
    exact = sum(6 - 2 * flows + 2 * bool(flows) for flows in crossing) / (6 * len(crossing))
    assert permutation_bandwidth(*dumbbell(), samples=3000) == pytest.approx(exact, abs=0.01)


def test_bandwidth_depends_on_the_seed_but_not_on_the_order_of_the_nodes():
    fabric, tables = dumbbell()
    backwards = Fabric(dict(reversed(fabric.nodes.items())))
    assert permutation_bandwidth(fabric, tables) == permutation_bandwidth(backwards, tables)
    assert len({permutation_bandwidth(fabric, tables, seed=seed) for seed in range(4)}) > 1


def test_aggregation_nodes_send_nothing():
    fabric, tables = dumbbell()
    for name in ("h3", "h4", "h5"):
        fabric.node(name).name = "Aggregation Node"
    assert permutation_bandwidth(fabric, tables) == 1


@pytest.mark.parametrize("towards", [255, "s1"])
def test_a_flow_that_is_lost_or_loops_gets_nothing(towards):
    fabric = cabled(3, [(0, 1), (1, 2)], [0, 2])
    tables = shortest_tables(fabric)
    point(fabric, tables, "s1", "h1", "s0")
    point(fabric, tables, "s1", "h0", "s2")
    point(fabric, tables, "s0", "h1", towards)
    assert permutation_bandwidth(fabric, tables, samples=2000) == pytest.approx(0.5, abs=0.04)


def test_samples_must_be_positive():
    with pytest.raises(UsageError, match="samples"):
        permutation_bandwidth(*dumbbell(), samples=0)


def test_shift_congestion_is_the_worst_over_every_shift():
    fabric = cabled(2, [(0, 1), (0, 1)], [0, 0, 1, 1])
    tables, order = shortest_tables(fabric), [guid_of(fabric, host) for host in fabric.hosts]
    assert shift_congestion(fabric, tables, order) == 2
    point(fabric, tables, "s0", "h3", 4)
    point(fabric, tables, "s1", "h1", 4)
    assert shift_congestion(fabric, tables, order) == 1


def test_an_empty_place_neither_sends_nor_receives():
    fabric, tables = dumbbell()
    order = [guid_of(fabric, host) for host in fabric.hosts]
    assert shift_congestion(fabric, tables, order) == 3
    assert shift_congestion(fabric, tables, [*order[:5], None]) == 2
    assert shift_congestion(fabric, tables, []) == 0
