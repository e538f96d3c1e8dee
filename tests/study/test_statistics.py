import itertools

import pytest
from hypothesis import given, strategies as st

from emu.study.statistics import Share, Spread, correlation, pairs_swapped, tally


@pytest.mark.parametrize(
    ("count", "runs", "interval"), [(0, 20, (0, 0.1611)), (81, 263, (0.2553, 0.3662)), (29, 29, (0.8830, 1))]
)
def test_the_interval_is_wilsons(count, runs, interval):
    assert Share(count, runs).interval == pytest.approx(interval, abs=1e-4)


@given(st.permutations(range(7)), st.permutations(range(7)))
def test_pairs_swapped_counts_each_pair(first, second):
    pairs = itertools.combinations(first, 2)
    assert pairs_swapped(first, second) == round(sum(second.index(a) > second.index(b) for a, b in pairs) / 21, 6)


def test_pairs_swapped_keeps_to_what_both_orders_have():
    assert pairs_swapped([1, 2, 3], [9, 3, 1]) == 1
    assert pairs_swapped([], [1]) == 0


def test_unknown_values_are_left_out():
    assert Spread.of([4, None, 1, 1]) == Spread(1, 1, 2, 4)
    assert Spread.of([None]) is None
    assert list(tally([3, None, 2, 3]).items()) == [(2, 1), (3, 2)]


def test_a_constant_has_no_correlation():
    assert correlation([1, 2, 3], [5, 5, 5]) is None
    assert correlation([1, 2, 3], [6, 4, 2]) == -1
