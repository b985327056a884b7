"""One charge for many releases."""

import copy
import math
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import privagg as pa
from privagg.privacy.costs import BoundedRange, Gaussian, Keys
from privagg.privacy.gaussian import compute_gaussian_delta
from privagg.privacy.release import Release
from privagg.privacy.series import MIN_WEIGHT

SERIES_ARGUMENTS = {"epsilon": 1.0, "delta": 1e-6, "releases": 12}


@pytest.fixture
def ledger(tmp_path):
    return pa.Ledger(tmp_path / "budget.db", epsilon=3.0, delta=1e-5)


def run_release(series, unit="row", **arguments):
    release = Release.from_arguments(budget=series, **arguments)
    return release.run_mechanism(Gaussian(), lambda budget: budget.per_key, unit=unit, subject="a statistic")


def test_series_is_charged_once_and_persists_after_reopening(ledger):
    for month in range(12):
        series = pa.Ledger(ledger.path).series("monthly", **SERIES_ARGUMENTS)
        assert series.remaining == 12 - month
        _, guarantee = run_release(series, purpose=f"month {month}")
    assert guarantee == series.total == pa.Guarantee(1.0, 1e-6, "replace", series="monthly")
    assert "whole series 'monthly'" in str(guarantee)
    with pytest.raises(pa.BudgetExceeded, match="0 left"):
        run_release(ledger.series("monthly"))
    assert (ledger.spent.epsilon, ledger.spent.delta, len(ledger.charges)) == (1, 1e-6, 1)
    assert [entry.purpose for entry in series.history] == [f"month {month}" for month in range(12)]


@settings(max_examples=10)
@given(st.lists(st.floats(0.01, 8), max_size=5), st.sampled_from([("replace", 2), ("add-remove", 1)]))
@example(weights=[1.0, 1.0, 2.0898073041437906, 8.0], relation=("replace", 2))  # leaves a remainder of 4e-16
def test_weighted_releases_compose_to_series_budget(tmp_path_factory, weights, relation):
    neighbors, steps = relation
    ledger = pa.Ledger(tmp_path_factory.mktemp("series") / "b.db", epsilon=1, delta=1e-6, neighbors=neighbors)
    series, squares, failure = ledger.series("monthly", **SERIES_ARGUMENTS), 0.0, 0.0
    for weight in [*weights, 12]:
        if (weight := min(weight, series.remaining)) >= MIN_WEIGHT:  # a smaller rounding remainder is unusable
            release = Release.from_arguments(budget=series.weighted(weight))
            keys = Keys(max_keys=3, private=True)
            per_key, _ = release.run_mechanism(
                BoundedRange(1), lambda budget: budget.per_key, unit="row", subject="", keys=keys
            )
            squares, failure = squares + 3 * (steps * per_key.mu) ** 2, failure + 3 * per_key.key_delta
    assert compute_gaussian_delta(math.sqrt(squares), 1) + failure == pytest.approx(1e-6, rel=1e-8)


def test_series_of_fifty_has_under_a_fifth_of_basic_composition_noise(ledger):
    series_budget, _ = run_release(ledger.series("fifty", epsilon=1.0, delta=1e-6, releases=50))
    separate_budget = Release.from_arguments(epsilon=1 / 50, delta=1e-6 / 50).get_key_budget(Gaussian())
    assert series_budget.get_noise_std(1) < separate_budget.get_noise_std(1) / 5


@pytest.mark.parametrize("parts", [3, 7, 9, 11])
def test_equal_weights_fit_despite_rounding(ledger, parts):
    part = ledger.series("s", epsilon=1.0, delta=1e-6, releases=10).weighted(10 / parts)
    for _ in range(parts):
        run_release(part)
    assert part.remaining < 1e-14


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_share_remaining_count(ledger, duplicate):
    series = ledger.series("monthly", **SERIES_ARGUMENTS)
    clone = duplicate(series.weighted(7))
    run_release(series.weighted(7))
    with pytest.raises(pa.BudgetExceeded, match="has 5 left"):
        run_release(clone)
    assert clone.remaining == 5


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("monthly", SERIES_ARGUMENTS | {"releases": 13}, pa.LedgerError, "can't be changed"),
        ("monthly", SERIES_ARGUMENTS | {"epsilon": 1.1}, pa.LedgerError, "can't be changed"),
        ("montly", {}, pa.LedgerError, "no series 'montly'"),
        ("other", SERIES_ARGUMENTS | {"epsilon": 2.5}, pa.BudgetExceeded, "the ledger has epsilon 2.0"),
        ("other", SERIES_ARGUMENTS | {"delta": 0}, pa.InvalidInput, "delta above 0"),
        ("other", SERIES_ARGUMENTS | {"releases": 0}, pa.InvalidInput, "releases must be an integer"),
        ("other", SERIES_ARGUMENTS | {"releases": 10**400}, pa.InvalidInput, "releases must be at most"),
        ("other", {"epsilon": 1.0, "delta": 1e-6}, pa.InvalidInput, "releases must be an integer"),
        (None, SERIES_ARGUMENTS, pa.InvalidInput, "name must be text"),
    ],
)
def test_rejected_series_leaves_file_unchanged(ledger, name, arguments, error, message):
    ledger.series("monthly", **SERIES_ARGUMENTS)
    before = ledger.path.read_bytes()
    with pytest.raises(error, match=message):
        ledger.series(name, **arguments)
    assert ledger.path.read_bytes() == before


@pytest.mark.parametrize("extra", [{"epsilon": 1.0}, {"delta": 1e-6}, {"neighbors": "add-remove"}])
def test_series_rejects_conflicting_budget_arguments(ledger, extra):
    with pytest.raises(pa.InvalidInput, match="leave out"):
        run_release(ledger.series("monthly", **SERIES_ARGUMENTS), **extra)


def test_series_is_rejected_as_ledger_argument(ledger):
    with pytest.raises(pa.InvalidInput, match="budget="):
        Release.from_arguments(epsilon=1.0, delta=1e-6, ledger=ledger.series("monthly", **SERIES_ARGUMENTS))


def test_first_release_sets_unit_and_seed_clears_private(ledger):
    series = ledger.series("monthly", **SERIES_ARGUMENTS)
    assert not run_release(series, unit="group", seed=1)[1].private
    with pytest.raises(pa.LedgerError, match="protects one group"):
        run_release(series)
    assert (series.remaining, ledger.spent.private, series.history[0].private) == (11, False, False)


def test_stored_series_and_committee_are_readable(tmp_path):
    """The fixture stands for users' files. Never regenerate it."""
    ledger = pa.Ledger(shutil.copy(Path(__file__).parent / "fixtures" / "ledger-v1-series.sqlite", tmp_path))
    series = ledger.series("monthly", **SERIES_ARGUMENTS)
    assert (series.remaining, [entry.weight for entry in series.history]) == (8.5, [1, 2.5])
    run_release(series.weighted(8.5))
    teachers = pa.Teachers(11, 0.1, neighbors="replace", name="models")
    pa.majority([1] * 11, teachers, classes=[0, 1], epsilon=0.3, delta=0, ledger=ledger)
    assert (series.remaining, ledger.spent.epsilon) == (0, 1.3)


@pytest.mark.parametrize("weight", [0, -1, 1e-320, math.nan, math.inf])
def test_invalid_weight_is_rejected(ledger, weight):
    with pytest.raises(pa.InvalidInput, match="weight must be"):
        ledger.series("monthly", **SERIES_ARGUMENTS).weighted(weight)
