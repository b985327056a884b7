"""What the samplers really do. Each check is seeded, and allows five standard errors."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binom, laplace, multivariate_hypergeom, norm

import privagg as pa
from privagg.voting.mechanisms import METHODS

DRAWS = 20_000


def draw_answers(plan, row, draws=DRAWS):
    return plan.answer(np.tile(row, (draws, 1)), seed=1).codes


def assert_share(hits, prob):
    assert abs(np.mean(hits) - prob) <= 5 * math.sqrt(prob * (1 - prob) / len(hits)) + 1e-9


def exact_mu(epsilon, delta):
    def compute_excess(mu):
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon + norm.logcdf(-mu / 2 - epsilon / mu)) - delta

    return brentq(compute_excess, 1e-3, 1e3)


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"committee", "confident-gnmax", "thresholded-gnmax"}))
def test_answers_follow_the_curve_with_a_missing_vote_as_a_fair_coin(method):
    teachers = pa.Teachers(6, 0.4, noise="fixed" if method == "darrm-reusable" else "fresh")
    queries = 9 * DRAWS
    plan = pa.plan_majority(teachers, classes=[0, 1], epsilon=0.4 * queries, delta=1e-9, queries=queries, method=method)
    assert 0.01 < plan.expected_error < 0.45
    for yes, missing in [*((yes, 0) for yes in range(7)), (1, 3), (0, 6)]:
        row = [1] * yes + [np.nan] * missing + [0] * (6 - yes - missing)
        prob = binom.pmf(range(missing + 1), missing, 0.5) @ plan.curve[yes : yes + missing + 1]
        assert_share(draw_answers(plan, row), prob)


def test_many_missing_votes_are_each_a_coin():
    plan = pa.plan_majority(pa.Teachers(45, 0.1, overlap=1), classes=[0, 1], epsilon=1, delta=0, queries=None)
    assert_share(draw_answers(plan, [1] * 5 + [np.nan] * 40), binom.sf(17, 40, 0.5))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_committee_reads_only_its_members(classes):
    plan = pa.plan_majority(pa.Teachers(11, 0.1), classes=range(classes), epsilon=0.3, delta=0, queries=None)
    votes = np.random.default_rng(0).integers(2, size=(500, 11))
    assert len(plan.members) == 3
    assert np.array_equal(plan.answer(votes).value, votes[:, plan.members].sum(axis=1) >= 2)


def test_a_seed_repeats_the_committee_and_no_seed_draws_a_new_one():
    def members(seed):
        budget = {"epsilon": 3, "delta": 0, "queries": None}
        return pa.plan_majority(pa.Teachers(200, 0.1), classes=[0, 1], seed=seed, **budget).members

    assert members(1) == members(1)
    assert members(None) != members(None)


@pytest.mark.parametrize(
    ("row", "shares"),
    [([0, 0, 1, 1], [0.5, 0.5]), ([3, 1, 0, np.nan], [1 / 3, 1 / 3, 0, 1 / 3]), ([np.nan] * 4, [1 / 3] * 3)],
)
def test_a_tie_is_a_fair_draw(row, shares):
    plan = pa.plan_majority(pa.Teachers(4, 0.1), classes=range(len(shares)), epsilon=1, delta=0, queries=None)
    codes = draw_answers(plan, row)
    for code, share in enumerate(shares):
        assert_share(codes == code, share)


@pytest.mark.parametrize("classes", [255, 256, 257])
def test_every_one_of_many_tied_classes_can_win(classes):
    plan = pa.plan_majority(pa.Teachers(1, 0.1), classes=range(classes), epsilon=1, delta=0, queries=None)
    assert set(draw_answers(plan, [np.nan], 5000).tolist()) == set(range(classes))


@pytest.mark.parametrize("size", [2, 5])
def test_a_subsample_is_drawn_without_replacement_from_all_teachers(size):
    budget = {"epsilon": size * DRAWS, "delta": 0, "queries": DRAWS}
    plan = pa.plan_majority(pa.Teachers(7, 1.0, noise="fresh"), classes=range(3), method="subsample", **budget)
    tallies = np.array([tally for tally in np.ndindex(4, 3, 2, 2) if sum(tally) == size])
    leading = tallies[:, :3] == tallies[:, :3].max(axis=1, keepdims=True)
    shares = multivariate_hypergeom.pmf(tallies, [3, 2, 1, 1], size) @ (leading / leading.sum(axis=1, keepdims=True))
    codes = draw_answers(plan, [0, 0, 0, 1, 1, 2, np.nan])
    for code, share in enumerate(shares):
        assert_share(codes == code, share)


@pytest.mark.parametrize(("epsilon", "queries"), [(0.3, 1), (4.0, 400), (50.0, 1)])
def test_two_class_gnmax_spends_exactly_its_budget(epsilon, queries):
    budget = {"epsilon": epsilon, "delta": 1e-6, "queries": queries}
    curve = pa.plan_majority(pa.Teachers(301, overlap=2), classes=[0, 1], method="gnmax", **budget).curve
    quantiles = norm.ppf(curve)
    mu = np.abs(quantiles[2:] - quantiles[:-2]).max() * math.sqrt(queries)
    assert exact_mu(epsilon, 1e-6) * (1 - 1e-4) < mu <= exact_mu(epsilon, 1e-6)


@pytest.mark.parametrize("method", ["gnmax", "lnmax"])
def test_noise_on_many_counts_has_the_calibrated_scale(method):
    delta = 1e-6 if method == "gnmax" else 0
    epsilon = 4000.0 if method == "gnmax" else 0.4 * DRAWS
    noise = norm(scale=2 * math.sqrt(2 * DRAWS) / exact_mu(epsilon, delta)) if delta else laplace(scale=2 * 2 / 0.4)
    options = {"epsilon": epsilon, "delta": delta, "queries": DRAWS, "method": method, "prior": np.eye(13)[9]}
    plan = pa.plan_majority(pa.Teachers(12, overlap=2), classes=range(3), **options)
    grid = np.linspace(-200, 200, 40_001)
    errors = 1 - np.sum(noise.pdf(grid) * noise.cdf(grid + 6) * noise.cdf(grid + 9)) / 100
    assert_share(draw_answers(plan, [0] * 9 + [1] * 3) != 0, errors)
    assert plan.expected_error == pytest.approx(errors, abs=1e-3)


def make_confident_plan(**options):
    budget = {"epsilon": 3000.0, "delta": 1e-6, "queries": DRAWS, "method": "confident-gnmax"}
    return pa.plan_majority(pa.Teachers(100, overlap=2), classes=range(3), **budget | options)


def test_confident_gnmax_pays_for_every_test_and_abstains_below_its_threshold():
    plan = make_confident_plan(threshold=60, max_answers=DRAWS // 2)
    saved = plan.to_dict()["mechanism"]
    spent = math.sqrt(DRAWS * saved["test_mu"] ** 2 + DRAWS // 2 * saved["mu"] ** 2)
    assert spent == pytest.approx(exact_mu(3000.0, 1e-6), rel=1e-6)
    result = plan.answer(np.tile([0] * 50 + [1] * 50, (DRAWS, 1)), seed=1)
    assert_share(result.codes >= 0, norm.sf(10 * saved["test_mu"] / 2))
    assert {*result.value} == {*result.to_dict()["value"]} == {0, 1, None}


def test_confident_gnmax_keeps_its_cap_over_many_calls():
    plan = make_confident_plan(queries=100, max_answers=10, epsilon=50)
    with pytest.raises(pa.InvalidInput, match="at least 10"):
        draw_answers(plan, [2] * 100, 9)
    assert [np.sum(draw_answers(plan, [2] * 100, draws) == 2) for draws in (35, 15, 50)] == [3, 1, 5]


@pytest.mark.parametrize("method", ["committee", "darrm-reusable", "gnmax", "lnmax", "confident-gnmax"])
@pytest.mark.parametrize("dtype", ["u1", "?", ">i4", "f2"])
def test_hundreds_of_agreeing_votes_in_any_layout(method, dtype):
    votes = np.asfortranarray(np.tile([[1], [0]], 600).astype(dtype))[:, ::2]
    votes.flags.writeable = False
    options = {"max_answers": 2} if method == "confident-gnmax" else {}
    teachers = pa.Teachers(300, 0.1, overlap=1)
    result = pa.majority(votes, teachers, classes=[0, 1], epsilon=50, delta=1e-15, method=method, seed=0, **options)
    assert result.value.tolist() == [1, 0]
