"""A forecast agrees with real releases."""

import json

import numpy as np
import pytest

import privagg as pa
from privagg.quantiles.forecast import forecast_quantile
from tests.quantiles.helpers import get_rank_errors

DECILES = np.arange(1, 10) / 10
CASES = [
    (0.5, {}),
    (0.9, {"neighbors": "add-remove"}),
    (0.99, {"epsilon": 2.0}),
    ([0.25, 0.5, 0.75], {}),
    (DECILES, {}),
]


def release_samples(row_count, q, options, runs=25):
    samples = np.random.default_rng(0).lognormal(5, 0.7, (runs, row_count))
    results = [pa.quantile(sample, q, seed=seed, **options) for seed, sample in enumerate(samples)]
    return samples, np.array([result.value.ravel() for result in results])


@pytest.mark.slow
@pytest.mark.parametrize(("q", "options"), CASES, ids=str)
def test_rank_noise_is_that_of_releases(q, options):
    options = {"epsilon": 1.0} | options
    samples, values = release_samples(4000, q, options, runs=20 if np.ndim(q) else 80)
    errors = np.array([get_rank_errors(sample, value, q) for sample, value in zip(samples, values, strict=True)])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(forecast_quantile(4000, q, **options).rank_noise, rel=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(("q", "options"), CASES, ids=str)
@pytest.mark.parametrize("key_count", [1, 30])
def test_rows_needed_is_enough_and_a_quarter_is_not(q, options, key_count):
    options = {"epsilon": 1.0, "keys": range(key_count)} | options
    needed = forecast_quantile(1, q, **options).rows_needed
    assert forecast_quantile(needed, q, **options).enough
    assert not forecast_quantile(needed - 1, q, **options).enough

    def measure_answered(count):
        codes, random = np.repeat(np.arange(key_count), count), np.random.default_rng(count)
        samples = random.lognormal(5, 0.7, (max(2, 30 // key_count), len(codes)))
        return np.mean([pa.quantile(x, q, per=codes, seed=seed, **options).reliable for seed, x in enumerate(samples)])

    assert measure_answered(needed) >= 0.85
    assert measure_answered(needed // 4) < 0.6


@pytest.mark.parametrize(("q", "options"), CASES, ids=str)
def test_rows_for_intervals_give_finite_ends(q, options):
    options = {"epsilon": 1.0, "keys": range(40)} | options
    codes = np.repeat(np.arange(40), forecast_quantile(1, q, **options).rows_for_intervals)
    table = pa.quantile(np.random.default_rng(0).lognormal(5, 0.7, len(codes)), q, per=codes, seed=0, **options)
    assert np.isfinite(table.upper - table.lower).mean() > 0.7


@pytest.mark.parametrize(("q", "max_rows"), [(0.99, 16_000), ([0.5, 0.99], 4000)], ids=str)
def test_intervals_stay_finite_above_rows_for_intervals(q, max_rows):
    """A histogram bounds a lone p99 from about 3,000 rows, but a draw replaces it before its radius can."""
    options = {"epsilon": 1.0, "neighbors": "add-remove"}
    row_count = forecast_quantile(1, q, **options).rows_for_intervals
    assert row_count < max_rows
    for factor in (2, 4):
        values = np.random.default_rng(0).lognormal(5, 0.7, factor * row_count)
        assert np.isfinite(pa.quantile(values, q, seed=0, **options).upper).all()


def test_selected_keys_must_pass_the_threshold():
    options = {"epsilon": 1.0, "delta": 1e-6}
    needed = forecast_quantile(1, 0.5, per="region", **options).rows_needed
    keys = np.repeat(np.arange(60), needed)
    assert (
        pa.quantile(np.random.default_rng(0).random(len(keys)), 0.5, per=keys, seed=0, **options).reliable.sum() >= 55
    )
    assert needed > forecast_quantile(1, 0.5, per="region", keys=60, **options).rows_needed


def test_options_that_share_the_budget_raise_the_noise():
    noises = [
        forecast_quantile(1000, 0.5, epsilon=1.0, **options).rank_noise
        for options in ({"confidence": None}, {}, {"groups": "person"}, {"totals": True}, {"columns": ["a", "b"]})
    ]
    assert noises == sorted(set(noises))


@pytest.mark.parametrize("q", [0.9999, [0, 1]])
def test_forecast_prints_and_converts(q):
    forecast = forecast_quantile(10, q, epsilon=1.0)
    assert json.loads(json.dumps(forecast.to_dict(), allow_nan=False))["enough"] is False
    assert "enough rows" in repr(forecast)


@pytest.mark.parametrize(("name", "value"), [("rows", 0), ("columns", []), ("keys", 0.5), ("q", 50)])
def test_bad_option_is_refused(name, value):
    with pytest.raises(pa.InvalidInput, match=f"{name} must"):
        forecast_quantile(**{"rows": 10, "q": 0.5, "epsilon": 1.0, name: value})
