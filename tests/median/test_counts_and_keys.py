"""The median with a hidden count: both neighbour relations, series, and an answer for each key."""

import numpy as np
import pandas as pd
import pytest

import privagg as pa
from examples.papers.median_data import compute_excess, exact_median

ROWS = np.random.default_rng(0).normal([10, 20], 1, size=(2000, 2))
BUDGET = {"epsilon": 1.0, "delta": 1e-6}


def test_row_count_is_noisy_and_unbiased():
    counts = [pa.geometric_median(ROWS, **BUDGET, seed=seed).rows for seed in range(20)]
    assert np.mean(counts) == pytest.approx(2000, abs=50)
    assert 30 < np.std(counts) < 130


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("column_count", [1, 2])
def test_too_few_rows_under_add_remove_are_charged_and_unreliable(tmp_path, count, column_count):
    ledger = pa.Ledger(tmp_path / "budget.db", **BUDGET, neighbors="add-remove")
    result = pa.geometric_median(ROWS[:count, :column_count], **BUDGET, ledger=ledger, seed=0)
    assert (result.guarantee.neighbors, ledger.spent.epsilon) == ("add-remove", 1)
    assert not result.reliable
    assert result.notes


def test_fifty_medians_in_a_series_have_a_fifth_of_the_error_of_fifty_charges(tmp_path):
    rows = np.random.default_rng(1).normal(5, 1, size=(40_000, 2))
    series = pa.Ledger(tmp_path / "budget.db", **BUDGET).series("monthly", **BUDGET, releases=50)
    exact = pa.geometric_median(rows, epsilon=1e4, delta=1e-6, seed=0).value

    def measure_error(**budget):
        return np.sqrt(
            np.mean([(pa.geometric_median(rows, **budget, seed=seed).value - exact) ** 2 for seed in range(50)])
        )

    assert measure_error(budget=series) < measure_error(epsilon=1 / 50, delta=1e-6 / 50) / 5
    with pytest.raises(pa.BudgetExceeded, match="monthly"):
        pa.geometric_median(rows, budget=series)


@pytest.mark.parametrize("listed", [True, False], ids=["public keys", "selected keys"])
def test_table_medians_are_in_unscaled_units(listed):
    centers = {"north": (1.7e9, 60.0), "south": (1.6e9, -30.0), "west": (1.65e9, 5.0)}
    parts = [
        pd.DataFrame(center + (ROWS - [10, 20]) * [1e5, 1], columns=["time", "lat"]).assign(region=key)
        for key, center in centers.items()
    ]
    frame = pd.concat([*parts, parts[0][:1].assign(region="one person")], ignore_index=True)
    keys = [*centers, "nowhere"] if listed else None
    table = pa.geometric_median(frame, per="region", keys=keys, scale=[1e5, 1], **BUDGET, seed=0)
    assert list(table.keys) == (keys or list(centers))
    assert table.reliable.tolist() == [True] * 3 + [False] * listed
    assert np.all(np.abs(table.value[:3] - list(centers.values())) < [2e4, 0.2])
    assert np.all(table.noise[:3] < [1e4, 0.1])
    assert "column medians" in str(table)


def test_a_published_method_has_no_table():
    with pytest.raises(pa.InvalidInput, match="per="):
        pa.geometric_median(ROWS, per=np.zeros(2000), method="dpgd", radius=50, **BUDGET)


def test_scale_preserves_tied_value_of_one_column():
    result = pa.geometric_median(np.repeat([0.1, 0.7, 5.3], 700), epsilon=1, scale=3, center=1, radius=1, seed=0)
    assert (result.value[0], result.guarantee.delta, result.reliable) == (0.7, 0, True)


def test_weighted_median_matches_repeated_rows_within_its_noise():
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(6000, 3))
    weights = np.where(rows[:, 0] > 0, 4, 1)
    repeated = np.repeat(rows, weights, axis=0)
    median = exact_median(repeated)
    for seed in range(5):
        result = pa.geometric_median(rows, weights=weights, max_weight=4, **BUDGET, seed=seed)
        assert result.reliable
        assert np.all(np.abs(result.value - median) < 5 * result.noise)
        assert result.noise.max() < median[0] / 10
        assert compute_excess(repeated, result.value, median) <= result.excess_bound < 0.1


def test_published_method_refuses_weights():
    with pytest.raises(pa.InvalidInput, match=r"weights.*method"):
        pa.geometric_median(ROWS, weights=np.ones(2000), method="dpgd", radius=50, **BUDGET)


def test_narrow_column_of_many_small_keys_is_found_by_the_pilot():
    rows, per = np.random.default_rng(3).normal(40, [1e6, 1], size=(40 * 400, 2)), np.arange(40 * 400) % 40
    table = pa.geometric_median(rows, per=per, keys=range(40), **BUDGET, seed=0)
    assert np.median(np.abs(table.value[:, 1] - 40)) < 1000 < np.median(table.noise[:, 0]) / 10
