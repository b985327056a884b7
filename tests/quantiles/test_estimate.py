"""Every cell estimates its labelled level or is NaN, its interval is true, and the budget adds up."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privagg.data.local import create_rows
from privagg.data.rows import Rows
from privagg.privacy.filters import GDP, KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.quantiles import estimate, mechanism, pooling, windows
from privagg.quantiles.estimate import estimate_quantiles
from privagg.quantiles.plan import CellBudget, Request, plan_cell, replan_cell
from privagg.quantiles.tree import build_tree
from tests.quantiles.helpers import estimate_samples, get_rank_errors

RANDOM = np.random.default_rng(0)
QUARTILES, DECILES, PERCENTILES = [0.25, 0.5, 0.75], np.arange(1, 10) / 10, np.arange(1, 100) / 100
POPULATIONS = {
    "smooth": RANDOM.lognormal(3, 1, 20_000),
    "gap": RANDOM.normal(0, 1, 20_000) + np.repeat([0, 100], [9900, 10_100]),
    "two heaps": np.repeat([9.99, 49.99], [10_100, 9900]),
    "integers": RANDOM.poisson(12, 20_000),
    "mostly zeros": RANDOM.lognormal(5, 2, 20_000) * (RANDOM.random(20_000) > 0.74),
}


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize(("levels", "count"), [([0.5], 400), ([0.9], 2000), (QUARTILES, 800), (DECILES, 1500)], ids=str)
def test_intervals_cover_the_exact_and_the_population_quantile(name, levels, count):
    samples = np.random.default_rng(1).choice(POPULATIONS[name], (150, count))
    result = estimate_samples(samples, levels)
    value, lower, upper, noise = (array[..., 0] for array in (result.value, result.lower, result.upper, result.noise))
    is_answered = np.isfinite(value)
    assert is_answered.mean() > (0.85 if name == "gap" and len(levels) == 9 else 0.97)  # unresolved bins are blank
    assert np.isfinite(upper - lower).mean() > 0.7
    assert not ((lower > value) | (upper < value) | (1.96 * noise < np.maximum(upper - value, value - lower))).any()
    for source, axis in ((samples, 1), (POPULATIONS[name], 0)):
        expected = np.quantile(source, levels, axis=axis, method="inverted_cdf").T
        assert ((expected < lower) | (expected > upper)).mean(axis=0).max() < 0.07


@pytest.mark.parametrize(
    ("levels", "count"), [([0.5], 3000), ([0.99], 1500), (QUARTILES, 3000), (PERCENTILES, 3000)], ids=str
)
def test_reported_rank_errors_match_measured_ones(levels, count):
    samples = np.random.default_rng(1).lognormal(3, 1, (100, count))
    result = estimate_samples(samples, levels)
    errors = np.array([get_rank_errors(*pair, levels) for pair in zip(samples, result.value[..., 0], strict=True)])
    errors[np.isnan(result.value[..., 0])] = np.nan
    assert np.sqrt(np.nanmean(errors**2)) == pytest.approx(
        np.sqrt(np.mean(result.rank_noise[~np.isnan(errors)] ** 2)), rel=0.4
    )
    assert not (errors > result.rank_error[:, None]).any()


@pytest.mark.parametrize("distribution", ["exponential", "random", "normal"])
@pytest.mark.parametrize("epsilon", [0.7, 1.0])
def test_outer_level_is_centered_on_its_label(distribution, epsilon):
    samples = getattr(np.random.default_rng(2), distribution)(size=(200, 1500))
    above = (samples > estimate_samples(samples, [0.99], epsilon).value[:, 0]).sum(axis=1)
    assert np.median(above) == pytest.approx(15, abs=3)


@pytest.mark.parametrize("count", [0, 30, 300, 700, 1500])
@pytest.mark.parametrize("levels", [[0.99], [0.5, 0.9, 0.999]], ids=str)
def test_outer_level_is_never_far_outside_the_rows(count, levels):
    """Each key has a scale of its own, so the pooled prior misleads most."""
    scales = np.geomspace(1, 1e4, 300)[:, None]
    values = estimate_samples(scales * np.random.default_rng(3).lognormal(0, 0.5, (300, count)), levels).value
    assert not (values[:, -1] > 20 * scales).any()


def test_percentiles_find_round_ties_between_knots():
    values = estimate_samples([UNEVEN_COLUMNS["half stars"][0]] * 20, PERCENTILES, 0.5).value
    assert np.mean(values % 0.5 == 0) > 0.45


def test_gap_far_from_an_outer_level_does_not_blank_it():
    samples = np.random.default_rng(6).choice(POPULATIONS["gap"], (100, 1500))
    assert np.isfinite(estimate_samples(samples, [0.99]).value).mean() > 0.9


def test_outer_level_and_sparse_column_blank_only_themselves():
    table = np.c_[RANDOM.normal(500, 50, 3000), np.where(np.arange(3000) < 5, 1.0, np.nan)]
    budget, request = KeyedFilter(PureDP(1.0), Noise(0)), Request(np.array([0.5, 0.9999, 0.99999]), 0.95)
    result = estimate_quantiles(create_rows(table), budget, None, request)
    assert result.status[0].T.tolist() == [["ok", "level_too_extreme", "level_too_extreme"], ["too_few_rows"] * 3]
    assert result.rank_noise[0, 0] < 5
    assert result.counts[0] == pytest.approx([3000, 5], abs=4 * result.counts_noise)


@pytest.mark.parametrize("levels", [[0, 0.5, 1], [0.5, 0.99], [0.5, 0.9999]], ids=str)
@pytest.mark.parametrize("count", [400, 3000, 6000, 20_000])
def test_outer_level_leaves_the_median_its_interval(levels, count):
    result = estimate_samples([POPULATIONS["smooth"][:count]], levels)
    assert np.isfinite((result.upper - result.lower)[0, levels.index(0.5), 0])


@pytest.mark.parametrize("levels", [[0.5], QUARTILES, [0.1, 0.25, 0.5, 0.75, 0.9], [0.01, 0.5], DECILES], ids=str)
def test_every_larger_cell_has_intervals(levels):
    for count in np.geomspace(240, 1e5, 40):
        plan = plan_cell(count, Request(np.array(levels), 0.95), CellBudget(PureDP(1.0), 1.0))
        assert plan.histogram_share or len(plan.radius.sides) == 2


UNEVEN_COLUMNS = {
    "timestamps": (1.7e9 + 86_400 * RANDOM.random(2000), 0.95),
    "narrow": (RANDOM.normal(51.5, 0.02, 1000), 0.85),
    "integers and fractions": (np.r_[RANDOM.random(3600) / 10, RANDOM.integers(1, 60, 26_400)], 0.95),
    "distant clusters": (RANDOM.normal(size=2000) + 1e6 * (RANDOM.random(2000) > 0.37), 0.6),
    "half stars": (RANDOM.integers(1, 11, 2000) / 2, 0.9),
}


@pytest.mark.parametrize("name", UNEVEN_COLUMNS)
def test_percentiles_of_uneven_columns_are_near_their_ranks_or_blank(name):
    column, min_answered = UNEVEN_COLUMNS[name]
    results = [estimate_samples([column], PERCENTILES, 0.5, seed=seed) for seed in range(12)]
    values, bounds = np.array([result.value.ravel() for result in results]), [result.rank_error for result in results]
    errors = np.where(np.isnan(values), 0, get_rank_errors(column, values, PERCENTILES))
    assert np.isfinite(values).mean() >= min_answered
    assert not (errors > bounds).any()
    assert np.mean(errors > 5 * np.array([result.rank_noise[0] for result in results])) < 0.1
    assert np.quantile(errors, 0.95) < 0.12 * len(column)


@pytest.mark.parametrize("levels", [[0.5, 0.99], DECILES], ids=len)
def test_outlying_key_gets_values_near_its_ranks(levels):
    random = np.random.default_rng(5)
    for others, key in (
        (random.normal(50, 5, (20, 1000)), random.normal(1e6, 10, 2000)),
        (random.integers(1, 90, (40, 5000)), random.random(3000) / 10),
        (1.7e9 + 86_400 * random.random((5, 2000)), 1.7e9 + 86_400 * random.random(2000)),
    ):
        values = estimate_samples([*others, key], levels, 0.5).value[-1, :, 0]
        assert np.isfinite(values[list(levels).index(0.5)])
        assert (get_rank_errors(key, values, levels)[np.isfinite(values)] < 0.08 * len(key)).all()


def test_pooled_prior_answers_small_keys_and_finds_distant_ones():
    samples = [*RANDOM.lognormal(6, 0.5, (300, 30)), *[[]] * 600, *RANDOM.normal(-1e7, 1e5, (20, 100))]
    values = estimate_samples(samples, [0.5]).value.ravel()
    assert np.isfinite(values[:300]).mean() > 0.95
    assert np.isfinite(values[300:900]).mean() < 0.015
    assert np.abs(values[900:] + 1e7).max() < 1e5


@pytest.mark.parametrize("levels", [[0.5], [0.001, 0.5, 0.9], PERCENTILES], ids=len)
def test_bounds_give_every_cell_a_number(levels):
    result = estimate_samples(
        [[], [5.0], RANDOM.normal(20, 3, 12), RANDOM.normal(90, 1, 3000)], levels, bounds=(0, 60.5)
    )
    assert ((result.value >= 0) & (result.value <= 60.5)).all()
    assert result.reliable.all()
    assert (result.value[3, len(levels) // 2] == 60.5).all()
    assert (result.upper[3, len(levels) // 2] > 89).all()


@pytest.mark.parametrize("levels", [[0.5], QUARTILES, PERCENTILES], ids=len)
def test_integer_columns_give_integers(levels):
    result = estimate_samples(RANDOM.poisson(RANDOM.uniform(4, 400, (60, 1)), (60, 500)), levels)
    for array in (result.value, result.lower, result.upper):
        assert np.isfinite(array).mean() > 0.6
        assert not (array != np.floor(array))[np.isfinite(array)].any()


def test_non_integer_heap_in_an_integer_column_keeps_its_value():
    column = np.r_[np.arange(1, 5001), [2500.5] * 300]
    assert estimate_samples([column], [0.5]).value[0, 0, 0] == 2500.5


@pytest.mark.parametrize("levels", [[0.5], QUARTILES, PERCENTILES], ids=len)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_weights_give_weighted_quantiles(levels, is_streamed, monkeypatch):
    if is_streamed:
        monkeypatch.setattr(Rows, "sample_limit", 0)
        monkeypatch.setattr(windows, "MAX_FETCHED", 2000)
    column = np.random.default_rng(4).random(30_000)
    result = estimate_samples([column], levels, weights=np.floor(column * 2**16) / 2**16)
    assert result.value[0, :, 0] == pytest.approx(np.sqrt(levels), abs=0.02)
    assert result.rows[0] == pytest.approx(15_000, rel=0.02)


def test_no_confidence_spends_nothing_on_intervals():
    plain, full = (estimate_samples([POPULATIONS["smooth"][:1000]], [0.5], confidence=x) for x in (None, 0.95))
    assert (plain.lower[0, 0, 0], plain.upper[0, 0, 0]) == (-np.inf, np.inf)
    assert np.isnan(plain.noise).all()
    assert plain.rank_noise[0, 0] == pytest.approx(0.7 * full.rank_noise[0, 0], rel=0.03)


@pytest.mark.parametrize("per_key", [PureDP(1.0), GDP(0.3)], ids=str)
@pytest.mark.parametrize("levels", [[0.5], [0.95], QUARTILES, DECILES, PERCENTILES], ids=len)
@pytest.mark.parametrize("column_count", [1, 3])
def test_releases_add_up_to_the_budget(per_key, levels, column_count):
    """Recomputed from the strength of each noise and each draw that one row affects."""
    values, spent = RANDOM.normal(size=(8000, column_count)), []

    def record_noise(budget, statistics, sensitivity, share, noise):
        spent.append((np.array(statistics) / sensitivity, share))
        return np.zeros(statistics.shape) + np.round(statistics, -7)  # the same for both neighbours

    def record_draws(rows, budget, groups, prior, key_count):
        for group in groups:
            share = build_tree(len(group.levels)).get_path_share(group.shares)
            if group.radius:
                rate = group.radius.target.shortfall_rate + group.radius.target.excess_rate
                assert rate * max(levels[0], 1 - levels[0]) <= per_key.get_draw_epsilon(group.radius.share)
                share += len(group.radius.sides) * group.radius.share
            spent.append((None, share * np.count_nonzero(group.cells < column_count)))
        cell_keys = len(budget.remaining_share) // column_count
        return mechanism.draw_quantiles(create_rows(values[:0], np.empty(0), cell_keys), budget, groups, prior, 2)

    for count in (7999, 8000):
        with (
            patch.object(type(per_key), "add_noise", record_noise),
            patch.object(estimate, "draw_quantiles", record_draws),
            patch.object(pooling, "draw_quantiles", record_draws),
        ):
            rows, budget = create_rows(values[:count], np.zeros(count), 2), KeyedFilter(per_key, Noise(0), 2)
            estimate_quantiles(rows, budget, None, Request(np.array(levels), 0.95))
    pairs = zip(spent[: len(spent) // 2], spent[len(spent) // 2 :], strict=True)
    total = sum(share * (1 if old is None else np.abs(new - old).sum()) for (old, share), (new, _) in pairs)
    assert 0.99 < total <= 1 - 0.9 * mechanism.ROUNDING_SHARE


@pytest.mark.parametrize("level_count", [1, 2, 7, 15, 16])
def test_rounding_share_covers_the_shares_of_all_draws(level_count):
    """The proof's sum over all nodes, with 1 for the radii."""
    request = Request(np.linspace(0, 1, level_count + 2)[1:-1], 0.95)
    budget = CellBudget(PureDP(1.0), 1.0)
    for count in np.geomspace(1, 1e7, 30):
        first = plan_cell(count, request, budget)
        second = None if first.selection else replan_cell(count, request, budget, first, False)
        total = first.shares.sum() + (second.shares.sum() if second else 0) + 1
        pooled = pooling.plan_pooling(count, 0, CellBudget(PureDP(1.0), 1.0, key_count=2))
        assert (total + (pooled[1].sum() if pooled else 0)) * 2.0**-12 <= 0.9 * mechanism.ROUNDING_SHARE


EDGE_VALUES = st.sampled_from(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1.7976931348623157e308, -1.7e308, 1.0, 1 / 3]
)
LEVELS = st.lists(st.sampled_from([0, 1e-300, 0.1, 0.5, np.nextafter(0.5, 1), 1 - 2**-53, 1]), min_size=1, unique=True)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(st.tuples(EDGE_VALUES | st.floats(), EDGE_VALUES), max_size=30),
    LEVELS.map(sorted) | st.just(np.linspace(0, 1, 21)),
    st.sampled_from([PureDP(1e-7), PureDP(1.0), PureDP(200.0), PureDP(1e300), GDP(1e-7), GDP(30.0)]),
    st.sampled_from([None, (0.0, 1.0), (-1.7976931348623157e308, 1.7976931348623157e308), (0.0, 5e-324)]),
    st.sampled_from([1, 3]),
)
def test_any_values_give_ordered_results_without_errors(pairs, levels, per_key, bounds, key_count):
    rows = create_rows(
        np.tile(np.reshape(pairs, (-1, 2)), (key_count, 1)), np.repeat(range(key_count), len(pairs)), key_count
    )
    request = Request(np.array(levels, float), 0.95, bounds)
    with np.errstate(all="raise"):
        result = estimate_quantiles(rows, KeyedFilter(per_key, Noise(0), key_count), None, request)
    assert not np.isinf(result.value).any()
    assert not (np.fmax.accumulate(result.value, axis=1) > result.value).any()
    assert ((result.lower <= result.value) & (result.value <= result.upper) == (result.status == "ok")).all()
    assert bounds is None or result.reliable.all()
