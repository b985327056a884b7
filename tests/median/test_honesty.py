"""A reliable median is within five times its noise of the exact one, on rows that are made to deceive a search."""

import numpy as np
import pytest

import privagg as pa
from examples.papers.median_data import exact_median

RUNS = 60


def create_coordinates(count, share, rng):
    return rng.normal([-33.9, 151.2], 0.03, (count, 2)) * (np.arange(count) >= share * count)[:, None]


def create_valley(count, width, rng):
    """Two equal clusters, on a line that has nothing to do with the way to them."""
    line = rng.normal(size=width)
    return 100 * rng.normal(size=width) + rng.normal(size=(count, width)) + 20 * (np.arange(count) % 2)[:, None] * line


def table_of_copies(rows, **options):
    """One run for each key, which is much quicker than a call for each."""
    per = np.repeat(np.arange(RUNS), len(rows))
    result = pa.geometric_median(
        np.tile(rows, (RUNS, 1)), per=per, keys=range(RUNS), epsilon=1, delta=1e-6, seed=0, **options
    )
    median = exact_median(rows)
    spread = np.median(np.linalg.norm(rows - median, axis=1))
    return np.abs(result.value - median) / spread, result.noise / spread, result.reliable


HARD = {
    "a fill value": lambda rng: create_coordinates(500, 0.4, rng),
    "nearly half of a fill value": lambda rng: create_coordinates(1000, 0.45, rng),
    "a valley": lambda rng: create_valley(1000, 2, rng),
    "a valley in many columns": lambda rng: create_valley(2000, 12, rng),
    "a heap that barely holds the median": lambda rng: np.r_[np.zeros((440, 3)), rng.normal(1.5, 1, (560, 3))],
    "zero-inflated counts": lambda rng: rng.poisson(4.0, (400, 3)) * (rng.random((400, 3)) < 0.45),
    "rounded incomes and ages": lambda rng: np.round(rng.lognormal([2.5, 3.6], [0.7, 0.3], (400, 2))) * [2500, 1],
    "far too few rows": lambda rng: rng.normal(5, 1, (40, 4)),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_rows_rarely_mislead(case):
    errors, noise, reliable = table_of_copies(HARD[case](np.random.default_rng(0)).astype(float))
    assert np.mean(reliable & np.any(errors > 5 * noise + 1e-4, axis=1)) <= 0.05


ORDINARY = {
    "places": lambda rng: create_coordinates(700, 0, rng),
    "a fill value": lambda rng: create_coordinates(2000, 0.3, rng),
    "skewed": lambda rng: rng.lognormal(3, 0.5, (1000, 5)),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_rows_get_a_bar_that_is_not_much_too_wide(case):
    errors, noise, reliable = table_of_copies(ORDINARY[case](np.random.default_rng(1)))
    assert np.mean(reliable & np.all(np.maximum(errors, noise) < 0.2, axis=1)) >= 0.95
    assert 1 < np.median(np.linalg.norm(noise, axis=1)) / np.sqrt(np.mean(np.sum(errors**2, axis=1))) < 3


def test_search_converges_despite_fill_value_at_500_rows():
    rows = create_coordinates(500, 0.4, np.random.default_rng(2))
    result = np.array([pa.geometric_median(rows, epsilon=1, delta=1e-6, seed=seed).value for seed in range(20)])
    assert np.median(np.linalg.norm(result - exact_median(rows), axis=1)) < 0.1


def test_adding_or_removing_has_half_the_error():
    rows = np.random.default_rng(3).normal(5, 1, (2000, 8))
    errors_by_relation = (table_of_copies(rows, neighbors=neighbors)[0] for neighbors in ("replace", "add-remove"))
    replace, add_remove = (np.sqrt(np.mean(errors**2)) for errors in errors_by_relation)
    assert 1.8 < replace / add_remove < 2.4


def test_small_majority_beats_fill_value_at_2000_rows():
    errors, _, reliable = table_of_copies(create_coordinates(2000, 0.45, np.random.default_rng(4)))
    assert np.mean(reliable & np.all(errors < 0.5, axis=1)) > 0.85


def test_search_that_is_still_closing_in_is_too_noisy():
    rows = np.random.default_rng(5).normal(size=(300, 640)) + np.repeat([1e6, 2e6], [240, 60])[:, None]
    results = [pa.geometric_median(rows, epsilon=6, delta=1e-6, seed=seed) for seed in range(12)]
    errors = np.linalg.norm([result.value for result in results] - exact_median(rows), axis=1) / 640**0.5
    assert not any(result.reliable for result, error in zip(results, errors, strict=True) if error > 2)
    noisy = [result for result in results if result.status[0] == pa.Status.TOO_NOISY]
    assert noisy
    assert all("too wide for the rows' spread" in result.notes[0] for result in noisy)


def test_answer_between_a_majority_and_a_fill_value_is_rarely_reliable():
    errors, _, reliable = table_of_copies(create_coordinates(1000, 0.45, np.random.default_rng(6)))
    is_far = errors.max(axis=1) > 3
    assert is_far.mean() > 0.2
    assert np.mean(reliable & is_far) <= 0.05
