"""From a caller's arguments to a charge and a filter."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from privagg import BudgetExceeded, Guarantee, InvalidInput, Ledger, PrivaggError
from privagg.privacy.costs import BoundedRange, Gaussian, Keys, PublicCount
from privagg.privacy.filters import ZCDP, PureDP
from privagg.privacy.gaussian import compute_gaussian_delta, compute_gaussian_mu, compute_zcdp_mu
from privagg.privacy.release import Release, describe_release

BUDGET = {"epsilon": 1.0, "delta": 1e-6}


def run_release(cost=None, mechanism=lambda budget: budget, **arguments):
    return Release.from_arguments(**arguments).run_mechanism(
        cost or Gaussian(), mechanism, unit="row", subject="a statistic"
    )


@given(
    st.floats(1e-3, 20),
    st.floats(1e-12, 0.9),
    st.sampled_from([("replace", 2), ("add-remove", 1)]),
    st.builds(Keys, max_keys=st.integers(1, 9), private=st.booleans()),
    st.sampled_from([Gaussian(), BoundedRange(1), BoundedRange(1000)]),
)
def test_unit_in_max_keys_spends_exactly_total_budget(epsilon, delta, relation, keys, cost):
    neighbors, steps = relation
    per_key = Release.from_arguments(epsilon=epsilon, delta=delta, neighbors=neighbors).get_key_budget(cost, keys)
    failure = per_key.key_delta * keys.max_keys
    assert (failure > 0) == keys.private
    if isinstance(per_key, PureDP):
        assert steps * keys.max_keys * per_key.epsilon == pytest.approx(epsilon, rel=1e-12)
        assert failure <= delta * (1 + 1e-15)
    elif isinstance(per_key, ZCDP):
        mu = steps * math.sqrt(keys.max_keys) * per_key.mu
        assert mu == pytest.approx(compute_zcdp_mu(epsilon, delta - failure), rel=1e-9)
    else:
        spent = compute_gaussian_delta(steps * math.sqrt(keys.max_keys) * per_key.mu, epsilon) + failure
        assert 0.9999 * delta <= spent <= delta * (1 + 1e-9)


@pytest.mark.parametrize(
    ("draws", "delta", "kind", "spent"), [(1, 1e-6, PureDP, 0), (50, 1e-6, ZCDP, 1e-6), (50, 0, PureDP, 0)]
)
def test_draws_use_delta_only_if_it_increases_epsilon(draws, delta, kind, spent):
    budget, guarantee = run_release(BoundedRange(draws), epsilon=1.0, delta=delta)
    assert (type(budget.per_key), guarantee) == (kind, Guarantee(1.0, spent, "replace"))


@pytest.mark.parametrize(
    ("kind", "requested", "expected", "halved", "charged"),
    [
        ("replace", None, "replace", True, 1),
        ("replace", "add-remove", "add-remove", False, 2),
        ("add-remove", None, "add-remove", False, 1),
        ("add-remove", "replace", "replace", True, 1),
    ],
)
def test_neighbors_default_to_ledger_relation(tmp_path, kind, requested, expected, halved, charged):
    ledger = Ledger(tmp_path / "b.db", epsilon=3, delta=1e-5, neighbors=kind)
    budget, guarantee = run_release(**BUDGET, neighbors=requested, ledger=ledger)
    assert (guarantee.neighbors, ledger.spent.epsilon) == (expected, charged)
    assert budget.per_key.mu == compute_gaussian_mu(1.0, 1e-6) / (2 if halved else 1)


def test_public_count_is_rejected_for_add_remove_and_series(tmp_path):
    ledger = Ledger(tmp_path / "b.db", epsilon=3, delta=1e-5, neighbors="add-remove")
    series = Ledger(tmp_path / "other.db", **BUDGET).series("s", **BUDGET, releases=2)
    for arguments in [{"ledger": ledger}, {"neighbors": "add-remove"}, {"ledger": ledger, "neighbors": "replace"}]:
        with pytest.raises(PrivaggError, match="adding or removing"):
            run_release(PublicCount(), **BUDGET, **arguments)
    with pytest.raises(InvalidInput, match="series"):
        run_release(PublicCount(), budget=series)
    assert (ledger.spent.epsilon, series.remaining) == (0, 2)


def test_mechanism_runs_only_after_successful_charge(tmp_path):
    ledger, observed = Ledger(tmp_path / "b.db", epsilon=1.5, delta=1e-5), []
    run_release(mechanism=lambda _: observed.append(ledger.spent.epsilon), **BUDGET, ledger=ledger)
    with pytest.raises(BudgetExceeded, match=r"the ledger has epsilon 0\.5"):
        run_release(mechanism=observed.append, **BUDGET, ledger=ledger)
    assert observed == [1]


def test_interrupted_release_says_that_it_was_charged(tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="charged, and spent epsilon 1, delta 1e-06"):
        run_release(mechanism=interrupt, **BUDGET, ledger=Ledger(tmp_path / "b.db", **BUDGET))


@pytest.mark.parametrize(("epsilon", "delta"), [(1e-3, 1e-9), (1.0, 1e-6), (1.0, 0.3), (20.0, 1e-12)])
@pytest.mark.parametrize("draws", [1, 7, 300])
def test_zcdp_draws_satisfy_exact_delta(epsilon, delta, draws):
    """Two-outcome draws are the worst case of a bounded range, for some offset of their privacy loss."""
    width = ZCDP(compute_zcdp_mu(epsilon, delta)).get_draw_epsilon(1.0, draws)
    high, counts = width * np.linspace(0.01, 0.99, 99)[:, None], np.arange(draws + 1)
    probabilities = binom.pmf(counts, draws, np.expm1(high - width) / np.expm1(-width))
    losses = draws * (high - width) + counts * width
    exact = (probabilities * -np.expm1(np.minimum(epsilon - losses, 0))).sum(axis=1).max()
    assert exact <= delta
    assert draws < 300 or exact > delta / 100


def test_charge_label_is_purpose_or_subject(tmp_path):
    ledger = Ledger(tmp_path / "b.db", epsilon=3, delta=1e-5)
    run_release(**BUDGET, ledger=ledger, purpose="Table 4")
    run_release(**BUDGET, ledger=ledger)
    assert [charge.purpose for charge in ledger.charges] == ["Table 4", "a statistic"]
    assert describe_release("quantiles", ["pay", "age"], ["region"]) == "quantiles of pay, age per region"
    assert describe_release("quantiles", [f"c{index}" for index in range(5000)]).endswith("c19 and 4,980 more")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "epsilon= and delta="),
        ({"epsilon": 1.0}, "epsilon= and delta="),
        (BUDGET | {"neighbors": "swap"}, "neighbors"),
        (BUDGET | {"purpose": " "}, "purpose"),
        (BUDGET | {"purpose": 4}, "purpose"),
        (BUDGET | {"ledger": "budget.db"}, "Ledger"),
        ({"budget": 1.0}, "must be a series"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        Release.from_arguments(**arguments)


def test_private_keys_require_positive_delta():
    with pytest.raises(InvalidInput, match="keys="):
        Release.from_arguments(epsilon=1.0, pure=True).get_key_budget(BoundedRange(1), Keys(private=True))
