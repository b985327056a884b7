"""The ledger's accounting rules."""

import copy
import math
import pickle
import shutil
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg import BudgetExceeded, Guarantee, InvalidInput, Ledger, LedgerError, Plan, Teachers, plan_majority
from privagg.privacy.costs import Planned
from privagg.voting.admission import Use, admit_plan


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "budget.db", epsilon=3.0, delta=1e-5)


def charge_cost(ledger, epsilon, delta=0.0, neighbors="replace", **options):
    ledger.charge(Guarantee(epsilon, delta, neighbors, **options), purpose="test")


def make_plan_cost(plan_id, use, *, epsilon=0.5, queries=10, name="models", **declaration):
    teachers = Teachers(**{"count": 11, "epsilon": 0.1, "neighbors": "replace", "name": name} | declaration)
    use = Use(teachers=teachers, **use)
    guarantee = Guarantee(epsilon, 1e-6, "replace", one_off=use.one_off)
    admission = partial(admit_plan, use)
    return Planned(
        plan_id=plan_id, guarantee=guarantee, queries=queries, requested_queries=0, teachers=name, admit=admission
    )


def make_noisy_cost(plan_id, **options):
    """A plan that treats its teachers as not private."""
    return make_plan_cost(plan_id, {"needs_teacher_noise": False}, **options)


def make_committee_cost(plan_id, *, of_all=False, members=(0, 1, 2), **options):
    members = tuple(range(11)) if of_all else members
    return make_plan_cost(
        plan_id,
        {"needs_teacher_noise": True, "paid_teachers": len(members), "members": members},
        queries=None,
        **options,
    )


def make_one_off_cost(plan_id, **options):
    return make_plan_cost(plan_id, {"needs_teacher_noise": True}, queries=1, **options)


def charge_queries(ledger, plan, queries):
    ledger.charge_plan(replace(plan, requested_queries=queries), "test")


def make_plan(method, name="models", *, epsilon=0.3, queries=1, seed=None, **declaration):
    teachers = Teachers(5, epsilon=0.1, neighbors="replace", name=name, **declaration)
    arguments = {"classes": [0, 1], "epsilon": epsilon, "delta": 1e-6, "queries": queries}
    return plan_majority(teachers, method=method, seed=seed, **arguments)


def answer_queries(ledger, plan, queries=1):
    return plan.answer([[0, 1, 1, 1, 1]] * queries, ledger=ledger)


def test_decimal_charges_sum_exactly(tmp_path):
    ledger = Ledger(tmp_path / "b.db", epsilon=0.3, delta=3e-6)
    for _ in range(3):
        charge_cost(ledger, 0.1, 1e-6)
    assert (ledger.spent.epsilon, ledger.spent.delta) == (0.3, 3e-6)
    assert (ledger.remaining.epsilon, ledger.remaining.delta) == (0, 0)
    for cost in [(0.1, 0.0), (5e-324, 0.0), (0.0, 5e-324)]:
        with pytest.raises(BudgetExceeded, match="the ledger has"):
            charge_cost(ledger, *cost)
    assert len(ledger.charges) == 3


@given(st.lists(st.floats(1e-20, 2), max_size=4))
def test_sums_are_exact_and_remainder_is_spendable(tmp_path_factory, costs):
    ledger = Ledger(tmp_path_factory.mktemp("sums") / "b.db", epsilon=3, delta=0)
    with mpmath.workdps(80):
        total = mpmath.mpf(0)
        for cost in costs:
            if total + mpmath.mpf(repr(cost)) > 3 + mpmath.mpf("3e-15"):
                with pytest.raises(BudgetExceeded, match="the ledger has"):
                    charge_cost(ledger, cost)
            elif total + mpmath.mpf(repr(cost)) <= 3 + mpmath.mpf("1e-60"):
                charge_cost(ledger, cost)
                total += mpmath.mpf(repr(cost))
    assert ledger.spent.epsilon == pytest.approx(float(total), rel=1e-15)
    remaining = ledger.remaining.epsilon
    with pytest.raises(BudgetExceeded, match="the ledger has"):
        charge_cost(ledger, remaining + 1e-14)
    charge_cost(ledger, remaining)
    assert Decimal(repr(ledger.spent.epsilon)) <= 3


@pytest.mark.parametrize("parts", range(2, 13))
@pytest.mark.parametrize(("epsilon", "delta"), [(3.0, 1e-5), (0.7, 1 / 60_000)])
def test_even_splits_exhaust_budget(tmp_path, parts, epsilon, delta):
    ledger = Ledger(tmp_path / "b.db", epsilon=epsilon, delta=delta)
    for _ in range(parts):
        charge_cost(ledger, epsilon / parts, delta / parts)
    assert ledger.spent.epsilon <= epsilon
    assert ledger.spent.delta <= delta
    for cost in [(1e-14 * epsilon, 0.0), (0.0, 1e-14 * delta)]:
        with pytest.raises(BudgetExceeded, match="the ledger has"):
            charge_cost(ledger, *cost)


def test_budget_error_reports_cost_and_remaining(ledger):
    charge_cost(ledger, 2.25, 4e-6)
    with pytest.raises(BudgetExceeded, match=r"epsilon 1\.0, delta 1e-06, .* epsilon 0\.75, delta 6e-06 left"):
        charge_cost(ledger, 1.0, 1e-6)


@pytest.mark.parametrize("cost", [(-1.0, 0.0), (math.nan, 0.0), (math.inf, 0.0), (0.1, -1e-6), (0.1, math.nan)])
def test_negative_or_non_finite_cost_is_rejected(ledger, cost):
    with pytest.raises(InvalidInput, match=r"(epsilon|delta) must be"):
        charge_cost(ledger, *cost)


@pytest.mark.parametrize("neighbors", ["replace", "add-remove"])
@pytest.mark.parametrize(
    "guarantee",
    [Guarantee(0.1, 0.0, "Replace"), Guarantee(0.1, 0.0, "add-remove", "user"), Guarantee("1", 0.0, "add-remove"), 0.1],
    ids=["neighbors", "unit", "epsilon", "type"],
)
def test_malformed_guarantee_is_rejected(tmp_path, neighbors, guarantee):
    ledger = Ledger(tmp_path / "b.db", epsilon=3, delta=0, neighbors=neighbors)
    before = ledger.path.read_bytes()
    with pytest.raises(InvalidInput, match=r"(neighbors|unit|epsilon|guarantee) must be"):
        ledger.charge(guarantee, purpose="test")
    assert ledger.path.read_bytes() == before


@pytest.mark.parametrize(
    ("cost", "expected"), [(0.1234561, "0.123457"), (3 * 0.1, "0.3"), (1.0000004e-6, "1.00001e-06"), (0.0, "0")]
)
def test_formatted_guarantee_is_rounded_up(cost, expected):
    assert str(Guarantee(cost, cost, "replace")).startswith(f"({expected}, {expected})-DP")


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 1.0},
        {"delta": 1e-6},
        {"epsilon": 0, "delta": 0},
        {"epsilon": math.inf, "delta": 0},
        {"epsilon": 1, "delta": 1},
        {"epsilon": 1, "delta": 0, "neighbors": "swap"},
        {"epsilon": 1, "delta": 0, "unit": "person"},
    ],
)
def test_invalid_settings_create_no_file(tmp_path, settings):
    with pytest.raises(InvalidInput, match=r"(epsilon|delta|neighbors|unit) must be"):
        Ledger(tmp_path / "b.db", **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("other", [{"epsilon": 4.0}, {"epsilon": 2.0}, {"delta": 1e-4}, {"neighbors": "add-remove"}])
def test_opening_with_different_settings_raises(ledger, other):
    with pytest.raises(LedgerError, match="can't be changed"):
        Ledger(ledger.path, **{"epsilon": 3.0, "delta": 1e-5} | other)


def test_path_only_opens_without_creating(ledger, tmp_path):
    charge_cost(ledger, 1.0)
    assert Ledger(str(ledger.path)).spent == Ledger(ledger.path, epsilon=3, delta=1e-5).spent == ledger.spent
    with pytest.raises(LedgerError, match="no ledger at"):
        Ledger(tmp_path / "typo.db")
    assert list(tmp_path.iterdir()) == [ledger.path]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_share_budget(ledger, duplicate):
    clone = duplicate(ledger)
    charge_cost(ledger, 2.0)
    with pytest.raises(BudgetExceeded, match="the ledger has"):
        charge_cost(clone, 2.0)


@pytest.mark.parametrize("name", ["b.db", ":memory:", "file:b?mode=memory", "a #b %41 é.db"])
def test_relative_path_survives_chdir(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    ledger = Ledger(name, epsilon=1, delta=0)
    monkeypatch.chdir(tmp_path.parent)
    charge_cost(ledger, 0.25)
    assert Ledger(tmp_path / name).spent.epsilon == 0.25


@pytest.mark.parametrize("epsilon", [1e-4, 0.0852, 0.7, 1.4])
def test_add_remove_cost_is_converted_and_rounded_up(ledger, epsilon):
    charge_cost(ledger, epsilon, 1e-6, "add-remove")
    with mpmath.workdps(50):
        exact = (1 + mpmath.exp(epsilon)) * mpmath.mpf(1e-6)
        assert exact <= ledger.spent.delta <= exact * (1 + 1e-9)
    assert ledger.spent.epsilon == 2 * epsilon


def test_conversion_preserves_zero_delta_without_overflow(tmp_path):
    ledger = Ledger(tmp_path / "b.db", epsilon=1e4, delta=0.5)
    charge_cost(ledger, 800.0, 0.0, "add-remove")
    with pytest.raises(BudgetExceeded, match="the ledger has"):
        charge_cost(ledger, 800.0, 1e-320, "add-remove")
    assert (ledger.spent.epsilon, ledger.spent.delta) == (1600, 0)


def test_add_remove_ledger_rejects_other_neighbors(tmp_path):
    ledger = Ledger(tmp_path / "b.db", epsilon=1, delta=1e-5, neighbors="add-remove")
    charge_cost(ledger, 0.25, 1e-6, "add-remove")
    for neighbors in ["replace", None]:
        with pytest.raises(LedgerError, match="neighbors="):
            charge_cost(ledger, 0.25, 0.0, neighbors)
    assert ledger.spent == Guarantee(0.25, 1e-6, "add-remove")


def test_first_accepted_charge_sets_unit(ledger):
    with pytest.raises(BudgetExceeded, match="the ledger has"):
        charge_cost(ledger, 9.0, unit="row")
    charge_cost(ledger, 0.5, unit="group")
    with pytest.raises(LedgerError, match="protects one group"):
        charge_cost(ledger, 0.5, unit="row")
    with pytest.raises(LedgerError, match="unit group"):
        Ledger(ledger.path, unit="row")
    assert ledger.spent == Guarantee(0.5, 0, "replace", "group")


def test_unit_argument_sets_unit(ledger):
    Ledger(ledger.path, unit="group")
    with pytest.raises(LedgerError, match="protects one group"):
        charge_cost(ledger, 0.5)


def test_seeded_release_is_charged_and_clears_private(ledger):
    charge_cost(ledger, 0.5, private=False)
    charge_cost(ledger, 0.5)
    assert (ledger.spent.epsilon, ledger.spent.private) == (1, False)
    assert [entry.private for entry in ledger.charges] == [False, True]
    assert "NOT PRIVATE" in repr(ledger)


def test_later_seeded_answer_clears_private_on_plan_charge(ledger):
    terms = make_noisy_cost("a")
    charge_queries(ledger, terms, 1)
    assert ledger.spent.private
    charge_queries(ledger, replace(terms, guarantee=replace(terms.guarantee, private=False)), 1)
    assert (ledger.spent.epsilon, ledger.spent.private, ledger.charges[0].private) == (0.5, False, False)


def test_plan_is_charged_once_and_query_count_persists(ledger):
    charge_queries(ledger, make_noisy_cost("a"), 4)
    charge_queries(Ledger(ledger.path), make_noisy_cost("a"), 4)
    with pytest.raises(BudgetExceeded, match=r"3 answers, .* 2 of its 10"):
        charge_queries(ledger, make_noisy_cost("a"), 3)
    assert [(entry.epsilon, entry.teachers, entry.queries_left) for entry in ledger.charges] == [(0.5, "models", 2)]


@pytest.mark.parametrize(
    ("terms", "queries"),
    [(make_noisy_cost("a"), 11), (make_one_off_cost("a"), 2), (make_noisy_cost("a", epsilon=4.0), 1)],
)
def test_rejected_plan_leaves_file_unchanged(ledger, terms, queries):
    before = ledger.path.read_bytes()
    with pytest.raises(BudgetExceeded, match=r"the (ledger|plan) has"):
        charge_queries(ledger, terms, queries)
    assert ledger.path.read_bytes() == before


def test_plan_copies_share_queries_and_new_plan_is_charged(ledger, monkeypatch):
    first = make_plan("gnmax", queries=3)
    pickled, saved = pickle.dumps(first), first.to_dict()
    answer_queries(ledger, first, 3)
    monkeypatch.setattr("privagg.voting.process_local._process_id", "another process")  # so only the ledger counts
    for duplicate in (pickle.loads(pickled), Plan.from_dict(saved)):
        with pytest.raises(BudgetExceeded, match="in the ledger"):
            answer_queries(Ledger(ledger.path), duplicate)
    answer_queries(ledger, make_plan("gnmax", queries=3))
    assert ledger.spent.epsilon == 0.6


PLANS = {
    "one-off": {"method": "darrm"},
    "some": {"method": "committee", "epsilon": 0.1},
    "all": {"method": "committee", "epsilon": 0.2},
    "noisy": {"method": "darrm-reusable"},
}


@pytest.mark.parametrize(
    ("first", "costs"),
    [
        ("one-off", {}),
        ("some", {"some": 0.1, "all": 0.2, "noisy": 0.3}),
        ("all", {"some": 0, "all": 0, "noisy": 0}),
        ("noisy", {"noisy": 0.3}),
    ],
)
@pytest.mark.parametrize("second", PLANS)
def test_plan_sequences_match_documented_costs(ledger, first, costs, second):
    answer_queries(ledger, make_plan(**PLANS[first], overlap=2, seed=0))
    later = make_plan(**PLANS[second], overlap=2, seed=1)
    if second in costs:
        answer_queries(ledger, later)
        assert ledger.charges[1].epsilon == costs[second]
    else:
        with pytest.raises(LedgerError, match=r"one-off|training noise"):
            answer_queries(ledger, later)


def test_teacher_name_is_required_and_fixes_declaration(ledger):
    with pytest.raises(LedgerError, match="name="):
        charge_queries(ledger, make_noisy_cost("a", name=None), 1)
    charge_queries(ledger, make_noisy_cost("a"), 1)
    with pytest.raises(LedgerError, match=r"another declaration \(count 11, overlap 11\)"):
        charge_queries(ledger, make_noisy_cost("b", count=12), 1)


@pytest.mark.parametrize(
    "other",
    [make_noisy_cost("b"), make_committee_cost("b"), make_committee_cost("b", of_all=True), make_one_off_cost("b")],
)
@pytest.mark.parametrize("order", [1, -1])
def test_one_off_plan_excludes_other_plans(ledger, other, order):
    first, second = [make_one_off_cost("a"), other][::order]
    charge_queries(ledger, first, 1)
    with pytest.raises(LedgerError, match="one-off"):
        charge_queries(ledger, second, 1)
    charge_queries(ledger, make_one_off_cost("c", name="other teachers"), 1)
    assert ledger.spent.epsilon == 1


def test_one_off_guarantee_cannot_be_charged_directly(ledger):
    with pytest.raises(LedgerError, match="one-off"):
        charge_cost(ledger, 0.1, one_off=True)


def test_plans_are_free_only_after_full_committee_is_charged(ledger):
    charge_queries(ledger, make_committee_cost("some"), 5)
    charge_queries(ledger, make_committee_cost("all", of_all=True, epsilon=1.25), 5)
    charge_queries(ledger, make_noisy_cost("free", epsilon=9.0), 5)
    charge_queries(ledger, make_committee_cost("free too", of_all=True), 5)
    charge_queries(ledger, make_noisy_cost("paid", name="other teachers"), 5)
    assert [entry.epsilon for entry in ledger.charges] == [0.5, 1.25, 0, 0, 0.5]


def test_fresh_noise_plans_are_always_charged(ledger):
    fresh = {"noise": "fresh"}
    for terms in [
        make_noisy_cost("a", **fresh),
        make_committee_cost("b", of_all=True, **fresh),
        make_committee_cost("c", **fresh),
    ]:
        charge_queries(ledger, terms, 1)
    assert ledger.spent.epsilon == 1.5


@pytest.mark.parametrize("of_all", [False, True])
def test_committee_is_rejected_after_training_noise_is_exposed(ledger, of_all):
    charge_queries(ledger, make_committee_cost("a"), 1)
    charge_queries(ledger, make_noisy_cost("b"), 1)
    with pytest.raises(LedgerError, match="training noise"):
        charge_queries(ledger, make_committee_cost("c", of_all=of_all, members=(2, 3)), 1)
    charge_queries(ledger, make_committee_cost("a"), 1)
    charge_queries(ledger, make_committee_cost("part of a", members=(1,)), 1)
    charge_queries(ledger, make_noisy_cost("d"), 1)
    assert ledger.spent.epsilon == 1.5


def test_version_1_ledger_is_readable_with_full_history(tmp_path):
    """The fixture stands for users' files. Never regenerate it: a new schema gets a fixture of its own."""
    path = shutil.copy(Path(__file__).parent / "fixtures" / "ledger-v1.sqlite", tmp_path)
    ledger = Ledger(path, epsilon=3.0, delta=1e-5, neighbors="replace", unit="row")
    assert ledger.spent == Guarantee(1.3, 3e-6, "replace")
    assert [entry.queries_left for entry in ledger.charges] == [None, 3, 0, 0, 0]
    charge_queries(ledger, make_noisy_cost("ten queries"), 3)
    with pytest.raises(BudgetExceeded, match="has 0 of its 10"):
        charge_queries(ledger, make_noisy_cost("ten queries"), 1)
    answer_queries(ledger, make_plan("gnmax", "covered", overlap=2))
    for name, reason in [("exposed", "training noise"), ("used once", "one-off")]:
        with pytest.raises(LedgerError, match=reason):
            answer_queries(ledger, make_plan("committee", name, overlap=2))
    charge_cost(ledger, 1.7)
    assert ledger.remaining.epsilon == 0
