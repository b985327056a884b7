"""The default method is accurate, and honest about its accuracy."""

import re

import numpy as np
import pytest
from sklearn import datasets

import privagg as pa
from examples.papers.median_data import compute_excess, exact_median, gaussian_cluster, heavy_tailed


def run_seeds(rows, count=8, epsilon=1.0, **options):
    return [pa.geometric_median(rows, epsilon=epsilon, delta=1e-6, seed=seed, **options) for seed in range(count)]


def compute_excesses(rows, results):
    usable = rows[np.isfinite(rows).all(axis=1)]
    median = exact_median(usable)
    return np.array([compute_excess(usable, result.value, median) for result in results])


def mix_rows(majority, minority, share):
    return np.where(np.arange(len(majority))[:, None] < share * len(majority), minority, majority)


SMOOTH = {
    "cluster": lambda rng: gaussian_cluster(2000, 60, rng),
    "heavy tails": lambda rng: heavy_tailed(3000, 15, rng),
    "far from the origin": lambda rng: 1e10 + rng.normal(size=(4000, 12)),
    "tiny": lambda rng: 1e-30 * rng.normal(5, 1, size=(3000, 12)),
    "huge": lambda rng: 1e30 * rng.normal(5, 1, size=(3000, 12)),
    "enough rows to sample": lambda rng: rng.gamma(2, size=(60_000, 12)),
}


@pytest.mark.parametrize("case", SMOOTH)
def test_ordinary_rows_meet_their_forecast_and_their_stated_noise(case):
    rows = SMOOTH[case](np.random.default_rng(0))
    results, forecast = run_seeds(rows), pa.forecast_median(*rows.shape, epsilon=1.0, delta=1e-6)
    assert compute_excesses(rows, results).mean() < 2 * forecast.excess
    errors = np.array([result.value for result in results]) - exact_median(rows)
    assert 0.6 < np.sqrt(np.mean((errors / [result.noise for result in results]) ** 2)) < 1.7
    assert all(result.reliable and not result.notes for result in results)


def test_the_forecast_is_close_on_a_round_cloud():
    rows = np.random.default_rng(0).normal(size=(5000, 20))
    results, forecast = run_seeds(rows), pa.forecast_median(5000, 20, epsilon=1.0, delta=1e-6)
    errors = np.linalg.norm([result.value - exact_median(rows) for result in results], axis=1)
    assert errors.mean() / np.sqrt(20) == pytest.approx(forecast.relative_error, rel=0.3)
    assert compute_excesses(rows, results).mean() == pytest.approx(forecast.excess, rel=0.5)


def test_digits():
    rows = datasets.load_digits().data
    assert compute_excesses(rows, run_seeds(rows)).max() < 2e-3


KINKED = {
    "most rows equal": lambda rng: mix_rows(rng.normal(size=(4000, 6)), 3.0, 0.55),
    "a third of the rows equal": lambda rng: mix_rows(rng.normal(size=(4000, 5)), 0.2, 0.33),
    "counts": lambda rng: rng.poisson(3.0, size=(3000, 1)).astype(float),
    "sparse": lambda rng: 7.0 + (rng.random((5000, 20)) < 0.04),
    "two values": lambda rng: mix_rows(np.tile([1.0, 2.0], (5000, 1)), [5.0, 9.0], 0.45),
    "a line": lambda rng: rng.normal(size=(4000, 1)) * [1.0, -2.0, 5.0],
    "duplicates keep their weight": lambda rng: np.tile([-9.0, 0, 3, 3, 3], 600)[:, None],
}


@pytest.mark.parametrize("case", KINKED)
def test_rows_that_coincide(case):
    rows = KINKED[case](np.random.default_rng(1))
    results = run_seeds(rows)
    assert compute_excesses(rows, results).mean() < 1.5e-4
    assert all(result.reliable for result in results)


MISLEADING = {
    "a fill value of zero": lambda rng: mix_rows(rng.normal([-33.9, 151.2], 0.03, size=(2000, 2)), 0.0, 0.4),
    "a fill value far away": lambda rng: mix_rows(rng.normal(20, 1, size=(2000, 4)), -1e15, 0.35),
    "nearly half on one side": lambda rng: mix_rows(
        rng.normal(size=(10_000, 5)), rng.normal(500, 1, (10_000, 5)), 0.46
    ),
    "a timestamp": lambda rng: rng.normal([1.7e9, 5e8, 3, 40], [1e7, 1e7, 1, 10], size=(5000, 4)),
    "a ladder of scales": lambda rng: rng.normal(5, [1e9, 1e9, 1e5, 10, 1e-3], size=(10_000, 5)),
    "narrow columns in a sample": lambda rng: rng.normal(5, [1e8, 1e8, 1, 1e-2], size=(150_000, 4)),
}


@pytest.mark.parametrize("case", MISLEADING)
def test_every_entry_is_within_its_column_range(case):
    rows = MISLEADING[case](np.random.default_rng(2))
    median = exact_median(rows)
    spread = np.median(np.abs(rows - median), axis=0)
    assert all(np.all(np.abs(result.value - median) < spread) for result in run_seeds(rows))


def test_a_column_of_rare_entries_is_not_flattened():
    rng = np.random.default_rng(3)
    rows = np.c_[rng.normal(size=(5000, 10)), 2.0 * (rng.random((5000, 40)) < 0.01)]
    assert (
        compute_excesses(rows, run_seeds(rows)).mean()
        < 2.5 * pa.forecast_median(5000, 50, epsilon=1.0, delta=1e-6).excess
    )


@pytest.mark.parametrize("value", [0.0, 3.0, -1e100])
def test_equal_rows_give_their_value(value):
    (result,) = run_seeds(np.full((3000, 3), value), 1)
    assert result.value == pytest.approx([value] * 3, rel=1e-14, abs=0)
    assert result.reliable


@pytest.mark.parametrize(("missing", "ceiling"), [(0.0, 0.1), (0.4, 0.25)])
def test_the_bound_holds_and_is_useful(missing, ceiling):
    rows = mix_rows(heavy_tailed(3000, 15, np.random.default_rng(4)), np.nan, missing)
    results = run_seeds(rows, 40)
    bounds = np.array([result.excess_bound for result in results])
    assert np.all(bounds >= compute_excesses(rows, results))
    assert np.median(bounds) < ceiling


def test_accurate_value_from_usable_minority_is_reliable_with_note():
    (result,) = run_seeds(mix_rows(np.random.default_rng(5).normal(9, 1, (8000, 3)), np.inf, 0.7), 1)
    assert result.reliable
    assert re.match(r"about (6[5-9]|7[0-5])% of the rows", result.notes[0])
    assert result.value == pytest.approx([9] * 3, abs=0.2)


def test_search_converges_on_small_usable_fraction():
    (result,) = run_seeds(mix_rows(np.random.default_rng(5).normal(9, 1, (300_000, 2)), np.nan, 0.985), 1)
    assert result.value == pytest.approx([9] * 2, abs=0.2)


def test_no_usable_row_gives_no_point():
    (result,) = run_seeds(np.full((2000, 3), np.nan), 1)
    assert np.isnan(result.value).all()
    assert (result.reliable, result.excess_bound) == (False, np.inf)
    assert result.to_dict()["value"] == [None] * 3


def test_unconverged_search_reports_its_error():
    rows = 1e14 + np.random.default_rng(6).normal(size=(750, 100))
    assert all(np.all(np.abs(result.value - 1e14) < 5 * result.noise) for result in run_seeds(rows, 4))


def test_ball_lowers_required_row_count():
    rows = datasets.load_iris().data
    assert np.median(compute_excesses(rows, run_seeds(rows, 20, center=[5, 3, 4, 1], radius=6))) < 0.04


def test_a_loose_ball_does_little_harm():
    rows = gaussian_cluster(100, 50, np.random.default_rng(100))
    assert np.quantile(compute_excesses(rows, run_seeds(rows, 40, epsilon=4.0, radius=1e4)), 0.9) < 0.1


def test_the_answer_stays_in_a_ball_that_misses_the_rows():
    for result in run_seeds(np.random.default_rng(7).normal(50, 1, (3000, 2)), 3, center=[1, 1], radius=2):
        assert np.linalg.norm(result.value - 1) <= 2
        assert result.value == pytest.approx([1 + 2**0.5] * 2, abs=0.2)
        assert "edge" in result.notes[0]
        assert "NOT RELIABLE" in str(result)


@pytest.mark.parametrize(("count", "epsilon"), [(10_000, 1.0), (300_000, 8.0)], ids=["all rows", "a sample"])
def test_narrow_column_is_fitted_separately_with_note(count, epsilon):
    rows = np.random.default_rng(0).normal(40, [1e7] * 6 + [1], size=(count, 7))
    results = run_seeds(rows, 5, epsilon)
    assert [result.value[-1] for result in results] == pytest.approx([40] * 5, abs=0.35)
    assert all("column 6" in result.notes[0] and "scale=" in result.notes[0] for result in results)
