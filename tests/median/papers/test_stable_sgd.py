import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg.median.ball import Ball
from privagg.median.papers.run import SearchLog
from privagg.median.papers.stable_sgd import Schedule, run_walk, stable_sgd
from privagg.median.papers.table import MarkedRows
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import Noise
from tests.median.papers.neighbours import draw_neighbours

every_order = pytest.mark.parametrize("fixed_order", [False, True])


def walk_on(rows, step, length, fixed_order):
    origin = np.zeros(rows.shape[1])
    picks = Schedule(*rows.shape, fixed_order, 0).sample_indexes(length, Noise(0))
    return run_walk(MarkedRows.from_rows(origin, rows), origin, step, length, picks)


@every_order
@given(pair=draw_neighbours(), step=st.sampled_from([1e-100, 1e-3, 0.3, 1.0, 7.0, 1e100]), length=st.integers(2, 300))
def test_mean_iterate_respects_its_sensitivity(fixed_order, pair, step, length):
    (one, sensitivity), (two, same) = (walk_on(rows, step, length, fixed_order) for rows in pair)
    assert np.linalg.norm(one - two) <= sensitivity == same


@every_order
@pytest.mark.parametrize("length", [3, 50, 70_000])
def test_the_sensitivity_is_attained(fixed_order, length):
    def measure_change(row):
        rows = np.full((7, 1), np.nan)
        rows[row] = 1e9
        (one, sensitivity), (two, _) = (walk_on(side * rows, 1.0, length, fixed_order) for side in (1, -1))
        return (one - two).item() / sensitivity

    assert 0.999 < max(map(measure_change, range(7))) <= 1


def test_two_walks_are_equal_until_after_the_changed_row_is_first_picked():
    rows, origin = np.random.default_rng(0).normal(size=(5, 2)), np.zeros(2)
    other = np.vstack([[1e9, -1e9], rows[1:]])
    picks = np.array([1, 2, 3, 4] * 10 + [0, 1])

    def measure_change(length):
        one, two = (
            run_walk(MarkedRows.from_rows(origin, table), origin, 0.1, length, [picks[:length]])[0]
            for table in (rows, other)
        )
        return np.linalg.norm(one - two)

    assert measure_change(41) == 0 < measure_change(42) <= 2 * 0.1 / 42


@pytest.mark.parametrize("length", [5, 1000, 70_001])
def test_fixed_order_uses_the_rows_evenly(length):
    picks = np.concatenate(list(Schedule(300, 1, True, 0).sample_indexes(length, Noise(0))))
    assert len(picks) == length
    assert np.ptp(np.bincount(picks, minlength=300)) == 1


@every_order
def test_the_expected_error_is_within_the_theorems_bound(fixed_order):
    """On identical rows, any distance from them is extra mean distance."""
    rows, schedule, mu = np.full((200, 4), 0.5), Schedule(200, 4, fixed_order, 0), 3.0
    start, table = Ball(np.zeros(4), 1.0), MarkedRows.from_rows(np.zeros(4), rows)
    budgets = [KeyedFilter(GDP(mu), Noise(seed)) for seed in range(5)]
    values = [stable_sgd(table, start, 1, schedule, budget, SearchLog())[0] for budget in budgets]
    assert np.linalg.norm(np.array(values) - 0.5, axis=1).mean() <= schedule.get_error_bound(mu) < 0.5
