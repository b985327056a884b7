"""Draws follow the distribution in the proof, whether the rows are sorted in memory or fetched in windows."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from privagg.data.local import create_rows
from privagg.data.rows import Rows
from privagg.privacy.filters import KeyedFilter, PureDP
from privagg.privacy.noise import Noise
from privagg.quantiles import mechanism, windows
from privagg.quantiles.fixed_prior import INFINITY, to_ordinal
from privagg.quantiles.mechanism import DrawGroup, RadiusPlan, draw_quantiles, get_usable_epsilon
from privagg.quantiles.prior import Prior, TablePrior, build_segments
from privagg.quantiles.radius import ABOVE, BELOW, plan_radius
from privagg.quantiles.sampler import MAX_PENALTY, Column, Range, Target, get_ranks, get_score, sample_bernoulli
from privagg.quantiles.tree import build_tree
from tests.quantiles.helpers import FIXED_PRIOR, assert_frequencies_match, create_keyed_rows, get_mass

SPLITS = (np.arange(200) + 0.5) / 200
UNBOUNDED = -np.inf, np.inf
SEGMENTS = build_segments([[(np.array([1.0, 2.0, 6.0]), np.array([0, 0.7, 0.9]))]])[0]


def repeat_draws(column, levels, epsilon, runs, *, weights=None, prior=FIXED_PRIOR, bounds=UNBOUNDED, **options):
    """Independent draws in which every node has `epsilon`."""
    budget, unknown = KeyedFilter(PureDP(16 * epsilon), Noise(options.get("seed", 0)), runs), np.full(1, np.nan)
    budget.replaces_in_one_key = options.get("replaces", False)
    fields = prior.segments[None], np.full(runs, prior.fixed_weight), prior.infinite_mass, np.array([prior.is_integer])
    group = DrawGroup(np.arange(runs), np.array(levels), np.full(len(levels), 1 / 16), options.get("radius"))
    rows = create_keyed_rows([column] * runs, weights)
    return draw_quantiles(rows, budget, [group], TablePrior(*fields, *bounds, unknown, unknown), 1)[0]


def compute_probabilities(column, weights, level, rate, cuts, prior=FIXED_PRIOR, bounds=UNBOUNDED, bonus=64):
    """The proof's formula, for each class and split. A class is a cut, or the values between two; rows lie on cuts."""
    target, column, masses = level * weights.sum(), np.clip(column, *bounds), np.zeros((2 * len(cuts) - 1, len(SPLITS)))
    for index, cut in enumerate(cuts):
        if bounds[0] <= cut <= bounds[1]:
            below, through, ordinal = weights[column < cut].sum(), weights[column <= cut].sum(), to_ordinal(cut)
            miss = np.abs(below + SPLITS * (through - below) - target)
            score = np.minimum(rate * min(target - below, through - target), bonus - rate * miss)
            mass = prior.infinite_mass if abs(ordinal) == INFINITY else get_mass(ordinal, ordinal + 1, prior)
            masses[2 * index] = mass * np.exp(score)
            if cut < bounds[1]:
                mass = get_mass(ordinal + 1, to_ordinal(cuts[index + 1]), prior)
                masses[2 * index + 1] = mass * np.exp(-rate * abs(through - target))
    return masses / masses.sum()


def classify_values(values, cuts):
    return np.searchsorted(cuts, values, "left") + np.searchsorted(cuts, values, "right") - 1


@pytest.mark.parametrize(
    ("column", "level", "options"),
    [
        ([-2.5, 0.0, 0.0, 1 / 3, 3.0, 3.0, 3.0, 7.25, 40.0], 0.5, {}),
        ([1.0, 2.0, 2.0, 2.0, 5.5, 9.0, np.inf], 0.8, {}),
        ([1.0, 2.0, 2.0, 2.0, 5.5, 9.0, np.inf], 0.8, {"replaces": True}),
        ([9.0, 2.0, 1.0, 2.0, 5.5, 3.0, -1.0, 4.0], 0.4, {"weights": [1, 0.5, 0.25, 1, 0, 0.75, 1, 2**-16]}),
        ([-4.0, 1.0, 2.0, 2.0, 3.0, 50.0, 60.0], 0.3, {"bounds": (1.0, 5.0)}),
        ([1.0, 1.5, 2.0, 3.0, 4.0], 0.5, {"prior": Prior(SEGMENTS, 0.1, 0.1, False)}),
        ([1.0, 1.5, 2.0, 3.0, 4.0], 0.5, {"prior": Prior(SEGMENTS, 0.1, 0.1, True)}),
        ([], 0.5, {}),
    ],
)
def test_one_draw_has_the_exact_distribution(column, level, options):
    cuts = np.unique([-np.inf, -1e6, -1.0, 0.1, 1.0, 1.5, 2.0, 5.0, 1e6, np.inf, *column])
    values = repeat_draws(column, [level], 1.0, 10_000, **options).values[:, 0]
    rate, weights = (
        1 if "replaces" in options else 0.5 / max(level, 1 - level),
        options.get("weights", [1] * len(column)),
    )
    known = {name: options[name] for name in ("prior", "bounds") if name in options}
    expected = compute_probabilities(column, np.array(weights), level, rate, cuts, **known).sum(axis=1)
    expected[0], expected[-1] = expected[0] + expected[-1], 0  # both infinities come back as NaN
    assert_frequencies_match(classify_values(np.nan_to_num(values, nan=-np.inf), cuts), expected)


def test_child_sees_the_tied_weight_that_the_split_left():
    """The bounds enclose four floats, so that the joint distribution can be listed."""
    cuts = 1 / 3 + np.arange(4) * np.spacing(1 / 3)
    column, bounds = np.repeat(cuts, [3, 9, 4, 4]), (cuts[0], cuts[-1])
    weights = np.resize([1, 0.5], len(column))
    values = repeat_draws(column, [0.5, 0.75], 1.0, 10_000, weights=weights, bounds=bounds).values
    root = compute_probabilities(column, weights, 0.5, 1.0, cuts, bounds=bounds, bonus=3)
    joint = np.zeros((len(root), len(root)))
    for index, cut in enumerate(cuts):
        for split, probability in zip(SPLITS[2::5], root[2 * index].reshape(-1, 5).sum(axis=1), strict=True):
            enclosed = weights * ((column > cut) + (1 - split) * (column == cut))
            child = compute_probabilities(column, enclosed, 0.5, 1.0, cuts, bounds=(cut, cuts[-1]))
            joint[2 * index] += probability * child.sum(axis=1)
    assert_frequencies_match(classify_values(values, cuts) @ [len(root), 1], joint)


WEIGHTED_ROWS = st.lists(st.tuples(st.sampled_from([-np.inf, -1, 0, 2, 5, np.inf]), st.integers(0, 64)), max_size=8)


@settings(max_examples=60)
@given(WEIGHTED_ROWS, WEIGHTED_ROWS, WEIGHTED_ROWS, st.sampled_from([0.1, 0.5, 0.8]), st.sampled_from([3, 64]))
def test_privacy_loss_is_proportional_to_the_weight_of_a_unit(others, unit, replacement, level, bonus):
    def get_losses(first, second, rate):
        logs = []
        for rows in (first, second):
            values, weights = np.reshape([*[(value, 8 * weight) for value, weight in others], *rows], (-1, 2)).T
            cuts = np.array([-np.inf, -1, 0, 2, 5, np.inf])
            logs.append(np.log(compute_probabilities(values, weights / 512, level, rate, cuts, bonus=bonus)))
        return logs[0] - logs[1]

    totals = [sum(weight for _, weight in rows) / 512 for rows in (unit, replacement)]
    assert np.ptp(get_losses(unit, [], 4 / max(level, 1 - level))) <= 8 * totals[0] + 1e-9
    assert np.ptp(get_losses(unit, replacement, 8)) <= 2 * 8 * max(totals) + 1e-9


def test_nan_root_leaves_its_rows_to_the_inner_levels():
    values = repeat_draws(np.r_[np.arange(300.0), [np.inf] * 100], [0.5, 0.9, 0.95], 1.0, 50).values
    assert np.isnan(values[:, 1:]).all()
    assert np.abs(values[:, 0] - 200).max() < 15


def test_low_bits_do_not_depend_on_a_row():
    """Scaling a uniform float into a gap would leave the values just above 0 on a coarse grid."""
    values = repeat_draws(np.repeat([0.0, 2.0**40], 30), [0.5], 2.0, 4000).values[:, 0]
    small = values[(values > 0) & (values < 1e4)]
    assert np.mean(small % 2.0**-13 > 0) > 0.5


@pytest.mark.parametrize("probability", [0.0, 2.0**-200, 0.3, 1.0])
def test_bernoulli_trial_is_exact(probability):
    class Digits:
        def __init__(self, number):
            self.number = number

        def random(self):
            digit, self.number = divmod(self.number * 2.0**53, 1)
            return digit / 2.0**53

    assert probability == 0 or sample_bernoulli.py_func(probability, Digits(np.nextafter(probability, 0)))
    assert probability == 1 or not sample_bernoulli.py_func(probability, Digits(probability))


@pytest.mark.parametrize("count", [*range(1, 16), 31, 63])
def test_path_share_is_that_of_the_costliest_path(count):
    tree, shares = build_tree(count), np.random.default_rng(count).random(count)
    totals = np.zeros(count + 2)
    for node in tree.order:
        totals[node] = shares[node - 1] + max(totals[tree.lower[node - 1]], totals[tree.upper[node - 1]])
    assert tree.get_path_share(shares) == pytest.approx(totals.max())
    assert tree.get_path_share(tree.shares) == pytest.approx(1)


def test_usable_epsilon_allows_for_rounding():
    assert 0.999 < get_usable_epsilon(PureDP(1.0), 1.0) <= 1 / (1 + 2.0**-12)
    assert get_usable_epsilon(PureDP(1e-4), 1.0) > 0 == get_usable_epsilon(PureDP(1e-4), 1.0, key_count=10_000)


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_ranks_are_exact_inside_windows(seed, has_weights, monkeypatch):
    monkeypatch.setattr(windows, "MAX_FETCHED", 300)
    monkeypatch.setattr(windows, "_PIVOTS_PER_WINDOW", 2)
    random = np.random.default_rng(seed)
    table = np.c_[random.normal(size=4000), random.integers(4, size=4000), np.sort(random.normal(size=4000).round(2))]
    table.flat[random.choice(table.size, 900)] = random.choice([np.nan, np.inf, -np.inf, -0.0], 900)
    codes, levels = random.choice([-1, 0, 1, 3], 4000, p=[0.1, 0.7, 0.19, 0.01]), np.array([0.0, 0.3, 0.9])
    weights = random.choice([0, 2.0**-16, 0.5, 1], 4000) if has_weights else np.ones(4000)
    rows = create_rows(table, codes, 4, weights if has_weights else None)

    requested = windows.Windows(np.repeat(np.arange(12), 3), np.tile(levels, 12), np.full(36, 6.0))
    batches = list(windows.sort_windows(rows, requested, UNBOUNDED))
    assert len(batches) > 1
    assert sum(len(batch.starts) for batch in batches) == 12
    assert sum(len(batch.values) for batch in batches) < table.size / 3
    for batch in batches:
        for cell, (start, stop) in enumerate(zip(batch.starts, batch.stops, strict=True), batch.first):
            is_inside = (codes == cell // 3) & ~np.isnan(table[:, cell % 3])
            values, order = table[is_inside, cell % 3], np.argsort(table[is_inside, cell % 3])
            exact = Column(values[order], weights[is_inside][order].cumsum())
            fetched, total = Column(batch.values[start:stop], batch.ranks[start:stop]), weights[is_inside].sum()
            assert fetched.ranks[-1:].sum() == total
            for value in exact.values[(np.abs(exact.ranks[:, None] - levels * total) < 5).any(axis=1)]:
                span = Range(*UNBOUNDED, 0.0, total)
                assert get_ranks(fetched, span, value) == get_ranks(exact, span, value)


@pytest.mark.parametrize("bounds", [UNBOUNDED, (1.0, 2.0), (-2.0, -1.0), (-0.01, 1.0)])
def test_windows_give_every_point_its_score_in_memory(bounds, monkeypatch):
    """No frequency could show a wrong score near the minimum, which would still break pure DP."""
    column = np.sort(np.random.default_rng(0).normal(size=20_000))
    monkeypatch.setattr(Rows, "sample_limit", 0)
    monkeypatch.setattr(windows, "MAX_FETCHED", 1)
    with patch.object(mechanism, "sort_windows", wraps=windows.sort_windows) as fetch:
        repeat_draws(column, [0.9], 1.0, 1, bounds=bounds)
    (cells,) = windows.sort_windows(*fetch.call_args.args)
    assert len(cells.values) < len(column) / 2
    span, target = Range(*bounds, 0.0, 20_000.0), Target(18_000.0, 0.5, 64.0)

    def get_scores(column, value):
        below, through = get_ranks(column, span, value)
        return [get_score(target, below, through, rank, rank) for rank in below + SPLITS[::20] * (through - below)]

    for value in np.unique(np.clip([-np.inf, *column[::500], *column[17_750:18_250:3], np.inf], *bounds)):
        assert get_scores(Column(cells.values, cells.ranks), value) == get_scores(Column(column, np.empty(0)), value)


def test_windows_cover_the_radii_and_the_tolerance_of_branches(monkeypatch):
    monkeypatch.setattr(Rows, "sample_limit", 0)
    target = plan_radius(0.1, 0.9, 0.025, 10.0, 0.0)
    with patch.object(mechanism, "sort_windows", wraps=windows.sort_windows) as fetch:
        repeat_draws(np.arange(400.0), [0.9], 1.0, 1, radius=RadiusPlan((BELOW,), 0.01, target, (9.0,)))
        assert fetch.call_args.args[1].half_widths > target.margin + MAX_PENALTY / target.excess_rate
        repeat_draws(np.arange(400.0), [0.1, 0.5, 0.75], 1.0, 1)
        assert (fetch.call_args.args[1].half_widths > 2 * (MAX_PENALTY + mechanism._TOLERANCE)).all()


def test_branch_outside_the_tolerance_fetches_wider_windows(monkeypatch):
    monkeypatch.setattr(Rows, "sample_limit", 0)
    with patch.object(mechanism, "sort_windows", wraps=windows.sort_windows) as fetch:
        monkeypatch.setattr(mechanism, "_TOLERANCE", -3.0)
        values = repeat_draws(np.arange(400.0), [0.25, 0.5, 0.75], 0.5, 50).values
    assert fetch.call_count > 1
    assert np.isfinite(values).all()


@pytest.mark.parametrize(("levels", "tolerance"), [([0.2, 0.5, 0.8], 16.0), ([0.2, 0.5, 0.8], -3.0), ([0.7], 16.0)])
def test_windows_give_the_same_distribution(levels, tolerance, monkeypatch):
    random = np.random.default_rng(0)
    column, weights = random.integers(300, size=900).astype(float), random.choice([0.25, 1], 900)
    radius = (
        RadiusPlan((BELOW, ABOVE), 0.1, plan_radius(2.0, 0.7, 0.025, 5.0, 0.0), (50.0, 50.0))
        if len(levels) == 1
        else None
    )
    in_memory = repeat_draws(column, levels, 3.0, 400, weights=weights, radius=radius)
    monkeypatch.setattr(Rows, "sample_limit", 0)
    monkeypatch.setattr(mechanism, "_TOLERANCE", tolerance)
    monkeypatch.setattr(windows, "MAX_FETCHED", 100_000)
    streamed = repeat_draws(column, levels, 3.0, 400, weights=weights, radius=radius, seed=1)
    for first, second in zip(np.hstack(in_memory).T, np.hstack(streamed).T, strict=True):
        edges = np.unique(np.quantile([first, second], [0.05, 0.2, 0.4, 0.6, 0.8, 0.95], method="lower"))
        counts = np.array([np.bincount(np.searchsorted(edges, x), minlength=len(edges) + 1) for x in (first, second)])
        assert chi2_contingency(counts[:, counts.any(axis=0)]).pvalue > 1e-3
