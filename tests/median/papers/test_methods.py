"""One contract for every published method, through the public functions."""

import json
import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import privagg as pa
from examples.papers.median_data import compute_excess, exact_median, gaussian_cluster
from privagg.median.papers import METHODS
from tests.median.papers.marks import parametrize_method

RADIUS_METHODS = ("fast", "all-pairs")
FUNCTIONS = (*METHODS, *RADIUS_METHODS, "center")
every_method, every_function = parametrize_method(METHODS), parametrize_method(FUNCTIONS)
TARGET = np.array([3.0, -2.0, 5.0])


def run_method(method, rows, delta=1e-6, **options):
    options = {"epsilon": 4.0, "radius": 20.0, "min_radius": 0.01, "seed": 0} | options
    if method in RADIUS_METHODS:
        return pa.private_radius(rows, method=method, **options)
    if method == "center":
        return pa.private_center(rows, delta=delta, **options)
    return pa.geometric_median(rows, method=method, delta=delta, **options)


def is_accurate(method, result, unit=1.0):
    """For rows like those of `create_cloud`: the median is TARGET, and 78% of pairs are within about 3."""
    if method in RADIUS_METHODS:
        return 2 <= result.value / unit <= 11
    return np.linalg.norm(result.value / unit - TARGET) < 0.5


def create_cloud(count=1000):
    return TARGET + np.random.default_rng(0).normal(size=(count, 3))


@pytest.mark.parametrize(
    ("method", "maximum"), [("nearly-linear", 5e-3), ("nearly-linear-fixed-order", 2e-3), ("localized", 1e-4)]
)
def test_the_excess_is_small_however_loose_the_ball(method, maximum):
    rows = gaussian_cluster(5000, 10, np.random.default_rng(0))
    result = run_method(method, rows, epsilon=1.0, radius=1e9)
    median = exact_median(rows)
    assert compute_excess(rows, result.value, median) < maximum
    assert 1 / 3 < np.sqrt(np.mean(((result.value - median) / result.noise) ** 2)) < 3
    assert result.reliable
    assert not result.notes


@every_function
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e308, -1e308, 1e154, 1e120, 1e6])
def test_extreme_rows_have_small_effect(method, bad):
    rows = create_cloud()
    rows[:15], rows[15:30, 1] = bad, bad
    assert is_accurate(method, run_method(method, rows))


@every_function
def test_empty_cells_and_signalling_nans_have_small_effect(method):
    cells, narrow = create_cloud().astype(object), create_cloud().astype(np.float32)
    cells[:30, 1], narrow.view(np.uint32)[:30, 1] = None, 0x7F800001
    assert is_accurate(method, run_method(method, cells.tolist()))
    assert is_accurate(method, run_method(method, narrow))


@every_method
@pytest.mark.parametrize(("usable", "reliable"), [(0, False), (100, False), (700, False), (1300, True)])
def test_mostly_unusable_rows_are_unreliable_with_note(method, usable, reliable):
    rows = create_cloud(2000)
    rows[usable:] = np.nan
    result = run_method(method, rows)
    assert result.reliable == reliable
    assert any("Most rows are unusable" in note for note in result.notes) != reliable


def test_noise_alone_does_not_call_a_few_rows_unusable():
    assert all(run_method("dpgd", create_cloud(20), epsilon=0.5, seed=seed).reliable for seed in range(30))


@pytest.mark.parametrize("method", ["nearly-linear", "nearly-linear-fixed-order", "localized"])
def test_half_of_the_rows_may_be_unusable(method):
    rows = create_cloud(6000)
    rows[::2] = np.nan
    assert is_accurate(method, run_method(method, rows, radius=1e6))


@every_function
@pytest.mark.parametrize("unit", [1e-90, 1e-30, 1e30, 1e90])
def test_the_unit_of_length_does_not_matter(method, unit):
    assert is_accurate(
        method, run_method(method, create_cloud() * unit, radius=20 * unit, min_radius=0.01 * unit), unit
    )


@every_method
def test_a_far_ball_works_like_one_at_the_origin(method):
    result = run_method(method, create_cloud() + 1e12, center=np.full(3, 1e12))
    assert np.linalg.norm(result.value - 1e12 - TARGET) < 0.5


@every_function
@pytest.mark.parametrize("form", [np.float16, np.float32, np.uint8, bool, ">f8", "fortran", "strided", "read-only"])
def test_every_layout_gives_the_answer_of_float64(method, form):
    rows = (np.random.default_rng(0).random((400, 3)) < 0.8).astype(float)
    forms = {
        "fortran": np.asfortranarray(rows),
        "strided": np.repeat(rows, 2, axis=1)[:, ::2],
        "read-only": np.broadcast_to(rows, rows.shape),
    }
    changed = forms[form] if form in forms else rows.astype(form)
    options = {"epsilon": 0.5 if method == "dpgd" else 4.0, "radius": 4.0}
    np.testing.assert_equal(run_method(method, changed, **options).value, run_method(method, rows, **options).value)
    assert rows.flags.writeable


@every_function
@pytest.mark.parametrize(
    ("rows", "median", "spread"),
    [
        (np.zeros(1000), 0, 0.01),
        (np.full(1000, 3.0), 3, 0.01),
        (np.tile([-9.0, 0, 3, 3, 3], 200), 3, 20.48),
        (1e-170 * np.arange(1000.0), 0, 0.01),
    ],
    ids=["on the start", "equal", "duplicates", "tiny offsets"],
)
def test_rows_that_coincide(method, rows, median, spread):
    value = run_method(method, rows, epsilon=10.0).value
    if method in RADIUS_METHODS:
        assert spread / 8 < value <= spread
    else:
        assert abs(value.item() - (rows.mean() if method == "center" else median)) < 0.5


@every_function
def test_underflow_is_ignored_under_errstate_raise(method):
    rows = np.full((800, 2), 1e-310)
    with np.errstate(all="raise"):
        assert np.isfinite(run_method(method, rows, radius=1e100, min_radius=1e99).value).all()


@every_method
@pytest.mark.parametrize("center", [0.0, -1e100])
@pytest.mark.parametrize("fill", [np.nan, 0.0, 1e6, 1e120, 1.7e308, -1.7e308])
@pytest.mark.parametrize("count", [1, 2, 60])
def test_the_answer_is_always_in_the_ball(method, center, fill, count):
    result = run_method(
        method, np.full((count, 2), fill), center=[center, 0], epsilon=50.0 / count**0.5, min_radius=5.0
    )
    assert np.linalg.norm(result.value - [center, 0]) <= 20 * (1 + 1e-12)
    assert np.isfinite(result.noise).all()


@every_method
@pytest.mark.parametrize(("epsilon", "delta"), [(1e-5, 1e-15), (1e-4, 1e-6), (1e-4, 0.99), (1.0, 1e-250)])
def test_a_tiny_budget_still_gives_a_point_of_the_ball(method, epsilon, delta):
    assert np.linalg.norm(run_method(method, create_cloud(), epsilon=epsilon, delta=delta).value) <= 20 * (1 + 1e-12)


@pytest.mark.parametrize("method", RADIUS_METHODS)
@pytest.mark.parametrize("epsilon", [1e-5, 1e-4])
def test_a_tiny_budget_still_gives_a_radius_within_the_bounds(method, epsilon):
    assert 0.01 <= run_method(method, create_cloud(), epsilon=epsilon).value <= 40


@every_function
@pytest.mark.parametrize("epsilon", [50.0, 1e300])
def test_a_huge_epsilon_with_a_tiny_delta_gives_the_right_answer(method, epsilon):
    assert is_accurate(method, run_method(method, create_cloud(), epsilon=epsilon, delta=1e-15))


@pytest.mark.parametrize("method", ["nearly-linear", "localized"])
def test_failed_radius_search_falls_back_to_public_ball_with_note(method):
    rows = create_cloud(2000)
    rows[:400], rows[400:800] = 1e6, -1e6
    result = run_method(method, rows)
    assert is_accurate(method, result)
    assert "whole ball" in result.notes[0]
    assert not result.reliable


@pytest.mark.parametrize("method", ["nearly-linear", "localized"])
def test_search_is_unreliable_below_min_row_count(method):
    results = [run_method(method, create_cloud(count), epsilon=1.0, radius=1e8) for count in (150, 1500)]
    assert [result.reliable for result in results] == [False, True]
    assert [np.linalg.norm(result.value - TARGET) < 3 for result in results] == [False, True]


@every_function
def test_groups_are_the_unit_and_the_ledger_pays_once(method, tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=5, delta=1e-5, neighbors="replace", unit="group")
    rows, groups = np.repeat(create_cloud(), 2, axis=0), np.repeat(np.arange(1000), 2)
    result = run_method(method, rows, groups=groups, ledger=ledger, seed=None)
    assert (result.guarantee.unit, result.guarantee.private, ledger.spent.epsilon) == ("group", True, 4)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["guarantee"]["epsilon"] == 4
    with pytest.raises(pa.BudgetExceeded, match=r"epsilon|ε"):
        run_method(method, rows, groups=groups, ledger=ledger)


def unseeded_releases(_=None):
    results = {method: run_method(method, create_cloud(), epsilon=20.0, seed=None) for method in FUNCTIONS}
    assert all(is_accurate(*pair) for pair in results.items())
    return [tuple(results[method].value) for method in (*METHODS, "center")]


def are_all_different(runs):
    return all(len(set(values)) == len(runs) for values in zip(*runs, strict=True))


def test_threads_get_right_answers_and_fresh_noise():
    with ThreadPoolExecutor(3) as pool:
        assert are_all_different(list(pool.map(unseeded_releases, range(3))))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_get_right_answers_and_fresh_noise_after_the_parent_has_run(start):
    runs = [unseeded_releases()]
    with multiprocessing.get_context(start).Pool(2) as pool:
        runs += pool.map_async(unseeded_releases, range(4), chunksize=1).get(240)
    assert are_all_different([*runs, unseeded_releases()])


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        *[(method, {"epsilon": bad}, "epsilon") for method in FUNCTIONS for bad in (0, -1, np.nan, np.inf)],
        *[(method, {"delta": bad}, "delta") for method in (*METHODS, "center") for bad in (-0.1, 0, 1, np.nan)],
        ("dpgd", {"radius": None}, "requires radius="),
        ("localized", {"min_radius": None}, "requires min_radius="),
        ("nearly-linear", {"min_radius": 30}, "above radius"),
        ("nearly-linear", {"min_radius": 1e-200}, "between"),
        ("nearly-linear", {"alpha": 0}, "alpha"),
        ("localized", {"alpha": 1e-300}, "alpha"),
        ("dpgd", {"alpha": 1e300}, "alpha"),
        ("dpgd", {"epsilon": 1e-300}, "too small"),
        ("fast", {"radius": np.inf}, "radius"),
        ("all-pairs", {"seed": -1}, "seed"),
        ("center", {"epsilon": 1e-4, "delta": 1e-15}, "would fail"),
    ],
)
def test_a_bad_request_is_refused_with_nothing_charged(method, options, cause, tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=5, delta=1e-5, neighbors="replace")
    with pytest.raises((pa.InvalidInput, pa.NotEnoughData), match=cause):
        run_method(method, create_cloud(), ledger=ledger, **options)
    assert ledger.spent.epsilon == 0


@pytest.mark.parametrize(
    ("method", "shape", "cause"),
    [
        ("localized", (10**6, 2), "or nearly-linear"),
        ("all-pairs", (10**6, 2), "method='fast'"),
        ("nearly-linear", (10**8, 2), "distances"),
        ("center", (10**8, 2), "distances"),
        ("dpgd", (10**8, 2), "distances"),
        ("fast", (10**6, 10**4), "in memory"),
    ],
)
def test_a_job_past_the_limits_is_refused_before_the_rows_are_copied(method, shape, cause):
    with pytest.raises(pa.InvalidInput, match=cause):
        run_method(method, np.broadcast_to(1.0, shape))


def get_required_rows(method, **options):
    (note,) = [note for note in run_method(method, create_cloud(100), **options).notes if "theorem" in note]
    return int(re.search(r"about ([\d,]+) rows", note)[1].replace(",", ""))


@pytest.mark.parametrize("method", ["nearly-linear", "localized", "dpgd"])
def test_required_rows_grow_as_one_over_alpha(method):
    assert 5 < get_required_rows(method, alpha=1e-3) / get_required_rows(method, alpha=1e-2) < 15


@pytest.mark.parametrize("method", ["nearly-linear", "nearly-linear-fixed-order", "localized"])
@pytest.mark.slow
def test_required_rows_cover_the_radius_search(method):
    """With so loose an alpha and delta, no later stage needs many."""
    for radius, levels in [(20.0, 13), (1e30, 109)]:
        required = get_required_rows(method, alpha=1e6, epsilon=0.01, delta=0.9, radius=radius)
        assert required == pytest.approx(1800 * np.log((levels + 1) / 0.03) / 0.01, abs=1)


@every_method
def test_theorem_applies_from_required_row_count(method):
    alpha = 0.05 if method == "dpgd" else 20
    required = get_required_rows(method, alpha=alpha)
    rows = create_cloud(required)
    assert "promises nothing" in run_method(method, rows[:-1], alpha=alpha).notes[-1]
    assert "it applies" in run_method(method, rows, alpha=alpha).notes[-1]


def test_a_theorem_that_needs_too_many_steps_promises_nothing():
    assert "too long" in run_method("dpgd", create_cloud(), epsilon=1e9, alpha=1e-5).notes[0]
