"""The optimiser, and the certificate behind it."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.stats import binom

import privagg as pa
from privagg.privacy.composition import Cost
from privagg.voting.darrm import corners, monotone, program
from privagg.voting.darrm.cases import Scan
from privagg.voting.darrm.certificate import CERTAIN, certify_curve, check_curve, compute_excess
from privagg.voting.darrm.screen import screen_cases
from privagg.voting.darrm.simplex import DenseProgram, SparseProgram
from tests.voting import brute
from tests.voting.strategies import declarations, deltas, epsilons

PAPER = pa.Teachers(11, 0.1, 1e-5)


def darrm(teachers, epsilon, delta, **options):
    return pa.plan_majority(
        teachers, classes=[0, 1], epsilon=epsilon, delta=delta, queries=1, method="darrm", **options
    )


def test_the_papers_optimum():
    plan = darrm(PAPER, 0.3, 1 - (1 - 1e-5) ** 3, prior="paper", monotone=False)
    assert 2 * plan.curve[6:] - 1 == pytest.approx([0.939, 0.542, 1, 1, 0.978, 1], abs=1e-3)
    assert plan.expected_error == pytest.approx(0.041269, abs=1e-6)
    assert darrm(PAPER, 0.3, 1 - (1 - 1e-5) ** 3, prior="paper").expected_error == pytest.approx(0.041430, abs=1e-6)


def test_shared_noise_costs_accuracy():
    assert darrm(PAPER, 0.3, 3e-5).expected_error == pytest.approx(0.047, abs=5e-4)
    for overlap in (1, 11):
        teachers = pa.Teachers(11, 0.1, 1e-5, overlap=overlap, noise="shared")
        assert darrm(teachers, 0.3, 3e-5).expected_error == pytest.approx(0.202, abs=5e-4)


@settings(max_examples=100)
@given(declarations(), epsilons, deltas, st.booleans(), st.integers(0, 9))
def test_darrm_is_private_and_optimal(teachers, epsilon, delta, rising, seed):
    weights = np.random.default_rng(seed).random(teachers.count + 1) ** 3
    plan = darrm(teachers, epsilon, delta, prior=weights, monotone=rising)
    assert brute.worst_delta(plan.curve, teachers, plan.guarantee.epsilon) <= plan.guarantee.delta + 1e-14
    assert plan.expected_error == pytest.approx(brute.compute_error(plan.curve, weights), abs=1e-12)
    assert plan.expected_error == pytest.approx(
        brute.compute_min_error(teachers, epsilon, delta, weights, rising), abs=3e-6
    )


def test_a_wide_overlap_reaches_the_optimum_of_a_program_with_fewer_constraints():
    size, lean = 403, 1 / (1 + np.exp(-0.1))
    leans, counts = np.ogrid[: size + 1, : size + 1]
    losses = binom.pmf(counts, leans, lean) - np.exp(0.3) * binom.pmf(counts, leans, 1 - lean)
    by_gamma, rises = (losses[:, ::-1] - losses)[:, :202] / 2, np.diff(np.eye(202), axis=0)
    limits = np.r_[np.full(size + 1, np.expm1(0.3) / 2), np.zeros(201)]
    gamma = linprog(-np.ones(202), np.vstack([by_gamma, rises]), limits, bounds=(0, 1)).x
    assert darrm(pa.Teachers(size, 0.1), 0.3, 0.0).expected_error == pytest.approx((1 - gamma.mean()) / 2, abs=1e-6)


@pytest.mark.parametrize(("delta", "prior"), [(0.02, "uniform"), (0.0, "paper")])
def test_a_flat_optimum_is_reached_within_the_gap(delta, prior, monkeypatch):
    teachers = pa.Teachers(81, 0.002, 0.02, overlap=54)
    exact = darrm(teachers, 0.004, delta, prior=prior)
    monkeypatch.setattr(program, "_MAX_EXACT_TEACHERS", 0)
    plan = darrm(teachers, 0.004, delta, prior=prior)
    assert exact.expected_error < plan.expected_error <= 1.001 * exact.expected_error
    assert pa.audit(plan.curve, teachers, epsilon=0.004).delta <= delta


def test_cases_that_the_screen_misses_come_from_the_certificate(monkeypatch):
    teachers = pa.Teachers(31, 0.01, 0.02, overlap=20)
    expected = darrm(teachers, 0.02, 0.02).expected_error
    monkeypatch.setattr(program, "screen_cases", lambda *_: Scan(-np.inf, []))
    assert darrm(teachers, 0.02, 0.02).expected_error == pytest.approx(expected, abs=1e-6)


def test_column_generation_finds_the_optimum_over_all_variables():
    random = np.random.default_rng(0)
    gains, rows = random.random(60), random.random((30, 60))
    few, every = DenseProgram(gains, np.array([0]), 1e-9), SparseProgram(gains)
    for batch in np.split(rows, 3):
        for solver in (few, every):
            solver.add_rows(batch, np.ones(10))
        assert few.find_optimum() == pytest.approx(every.find_optimum(), abs=1e-7)


@pytest.mark.parametrize("size", [11, 201, 501])
def test_counts_that_a_prior_ignores_still_get_sound_answers(size):
    unanimous = np.eye(size + 1)[size]
    teachers = pa.Teachers(size, 0.1, 1e-5)
    uniform = darrm(teachers, 1.0, 1e-4)
    assert uniform.curve[0] < 1e-6
    assert (
        brute.compute_error(darrm(teachers, 1.0, 1e-4, prior=unanimous).curve, np.ones(size + 1))
        < uniform.expected_error + 2e-3
    )


def test_a_probability_for_each_teacher_gives_the_count_distribution():
    probs = np.linspace(0.4, 0.9, 11)
    by_teacher, by_count = (darrm(PAPER, 0.2, 2e-5, prior=prior) for prior in (probs, brute.compute_pmf(probs)))
    assert by_teacher.expected_error == pytest.approx(by_count.expected_error)


@pytest.mark.parametrize(("size", "overlap", "delta"), [(40, 17, 0.02), (18, 18, 0.02), (70, 33, 0.0), (16, 15, 0.3)])
@pytest.mark.parametrize("search_cost", [0, 10**9], ids=["branch and bound", "every case"])
def test_three_corners_find_what_eight_do_for_a_rising_curve(size, overlap, delta, search_cost, monkeypatch):
    monkeypatch.setattr(monotone, "_SEARCH_COST", search_cost)
    monkeypatch.setattr(monotone, "_BLOCK_CASES", 100)
    teachers = pa.Teachers(size, 0.4, delta, overlap=overlap)
    for seed in range(3):
        curve = np.sort(np.random.default_rng(seed).beta(0.3, 0.3, size + 1))
        few, every = (search.scan_cases(curve, teachers, 1.5, -np.inf, 1) for search in (monotone, corners))
        assert few.excess == pytest.approx(every.excess, abs=1e-14)
        assert (few.cases[0].here - 1.5 * few.cases[0].there) @ curve == pytest.approx(few.excess, abs=1e-14)


def staircase_curves(size, jumps, seed):
    """A curve with a few jumps and flats, as the solver finds them."""
    random = np.random.default_rng(seed)
    rises = np.bincount(random.integers(size + 1, size=jumps), random.random(jumps) ** 4, size + 1)
    return np.cumsum(rises) / rises.sum() * random.uniform(0.5, 1)


@settings(max_examples=60)
@given(
    st.integers(1, 30),
    st.integers(0, 30),
    st.sampled_from([1e-3, 0.1, 2.0]),
    st.sampled_from([1e-9, 1e-3, 0.05, 0.6]),
    st.sampled_from([1.0, 1.01, 3.0, 1e6]),
    st.integers(1, 40),
    st.integers(0, 99),
)
def test_no_bound_rules_out_the_worst_case(overlap, unreached, epsilon, delta, growth, jumps, seed):
    curve, lean = staircase_curves(overlap + unreached, jumps, seed), (np.exp(epsilon) + delta) / (np.exp(epsilon) + 1)
    counts = np.arange(overlap + 1)
    pmfs = {prob: binom.pmf(counts, counts[:, None], prob) for prob in (lean, 1 - lean, delta, 1 - delta)}

    def excess(leans, noes):
        here = np.convolve(pmfs[lean][leans], pmfs[delta][overlap - leans - noes])[: overlap - noes + 1]
        there = np.convolve(pmfs[1 - lean][leans], pmfs[1 - delta][noes])[: overlap + 1]
        return np.max(np.correlate(curve[noes:], here) - growth * np.correlate(curve, there))

    worst = max(excess(leans, noes) for leans in counts for noes in range(overlap - leans + 1))
    teachers = pa.Teachers(overlap + unreached, epsilon, delta, overlap=overlap)
    assert monotone.scan_cases(curve, teachers, growth, np.inf, 0).excess == pytest.approx(worst, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("search", [screen_cases, monotone.scan_cases])
def test_search_returns_cases_with_the_reported_excess(search):
    teachers = pa.Teachers(60, 0.05, 0.02, overlap=25)
    for seed in range(10):
        curve = staircase_curves(60, 8, seed)
        result = search(curve, teachers, 1.01, 1e-3, 50)
        excesses = [(case.here - 1.01 * case.there) @ curve for case in result.cases]
        assert excesses[0] == pytest.approx(result.excess, abs=1e-12)
        assert np.all(np.diff([*excesses, 1e-3]) <= 1e-12)


@pytest.mark.parametrize("noise", ["fixed", "shared"])
def test_the_certificate_detects_one_ulp_at_delta_zero(noise):
    teachers, budget = pa.Teachers(41, 3.0, noise=noise), Cost(45.0, 0.0)
    perturbed = (1,) * 21 + (CERTAIN - 1,) * 21
    assert compute_excess(perturbed, teachers, budget) <= 0
    assert compute_excess((0,) * 21 + (CERTAIN,) * 21, teachers, budget) > 0
    assert compute_excess(perturbed, teachers, Cost(30.0, 0.0)) > 0


def test_a_curve_that_overspends_is_repaired():
    plain = np.repeat([0.0, 1.0], 3)
    teachers = pa.Teachers(5, 0.5, 1e-3)
    probs, coin_share = certify_curve(plain, teachers, Cost(0.6, 1e-12))
    assert 0.1 < coin_share < 1
    assert -1e-6 < brute.worst_delta(np.array(probs) / CERTAIN, teachers, 0.6) <= 1e-12


def test_too_small_a_coin_share_returns_the_violations():
    plain, teachers, budget = np.repeat([0.0, 1.0], 3), pa.Teachers(5, 0.5, 1e-3), Cost(0.6, 1e-12)
    probs, coin_share = certify_curve(plain, teachers, budget)
    assert check_curve(plain, teachers, budget, coin_share) == probs
    scan = check_curve(plain, teachers, budget, 0.999 * coin_share, case_limit=1)
    assert scan.excess > 0
    assert len(scan.cases) == 1


def test_a_faulty_solver_costs_accuracy_but_never_privacy(monkeypatch):
    monkeypatch.setattr(SparseProgram, "find_optimum", lambda self: np.ones(3))
    teachers = pa.Teachers(5, 0.5, 1e-3)
    assert brute.worst_delta(darrm(teachers, 0.6, 1e-3).curve, teachers, 0.6) <= 1e-3


@pytest.mark.parametrize(
    ("teachers", "options"),
    [
        (pa.Teachers(50_001, 0.1, 1e-5), {}),
        (pa.Teachers(10_001, 1e-3, 1e-2, overlap=6000), {}),
        (pa.Teachers(101, 0.1, 1e-5), {"monotone": False}),
    ],
)
def test_a_program_past_the_limits_is_refused(teachers, options):
    with pytest.raises(pa.InvalidInput, match="check"):
        darrm(teachers, 0.3, 3e-5, **options)


@pytest.mark.slow
def test_a_delta_far_above_epsilon_takes_one_complete_scan(monkeypatch):
    scan_cases = Mock(wraps=monotone.scan_cases)
    monkeypatch.setattr(monotone, "scan_cases", scan_cases)
    plan = darrm(pa.Teachers(1001, 0.001, 0.01, overlap=667), 0.001, 0.01)
    assert plan.expected_error == pytest.approx(0.168744, rel=1e-3)  # the optimum, from solving with no gap
    assert scan_cases.call_count == 1


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [1001, 400, 30])
def test_a_large_plan_is_tight(overlap):
    teachers = pa.Teachers(1001, 0.1, 1e-5, overlap=overlap)
    assert 0.99e-4 < pa.audit(darrm(teachers, 0.7, 1e-4).curve, teachers, epsilon=0.7).delta <= 1e-4
