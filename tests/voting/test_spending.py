"""A plan pays for nothing twice, and for nothing that is useless."""

import pickle

import numpy as np
import pytest

import privagg as pa

PRIVATE = pa.Teachers(11, 0.1, 1e-7, neighbors="replace", name="private")
SHARDS = pa.Teachers(101, overlap=1, neighbors="replace", name="shards")
TWO = {"classes": [0, 1], "delta": 2e-6}


@pytest.fixture
def ledger(tmp_path):
    return pa.Ledger(tmp_path / "budget.db", epsilon=3, delta=1e-4)


def make_votes(teachers, queries=50):
    return np.ones((queries, teachers.count), int)


@pytest.mark.parametrize("classes", [2, 10])
def test_auto_rejects_a_near_random_plan_with_a_hint(ledger, classes):
    forgot = pa.Teachers(250, neighbors="replace", name="shards")
    arguments = {"classes": range(classes), "epsilon": 1, "delta": 1e-6, "ledger": ledger}
    with pytest.raises(pa.NotEnoughData, match=r"overlap=1, which brings that to \d+\.\d%.*name method="):
        pa.majority(make_votes(forgot), forgot, **arguments)
    loaded = pa.Plan.from_dict(pa.plan_majority(forgot, queries=50, **arguments).to_dict(), ledger=ledger)
    with pytest.raises(pa.NotEnoughData, match="nearly be guesses") as refusal:
        loaded.answer(make_votes(forgot))
    assert refusal.value.parameter == "overlap"
    assert (ledger.charges, loaded.remaining) == ((), 50)
    assert pa.majority(make_votes(forgot), forgot, method="gnmax", **arguments).expected_error > 0.45


def test_batches_reuse_a_paid_committee(ledger):
    split = np.random.default_rng(0).integers(2, size=(200, 11))
    answers = {pa.majority(split, PRIVATE, epsilon=0.3, ledger=ledger, **TWO).codes.tobytes() for _ in range(5)}
    assert (len(answers), ledger.spent.epsilon) == (1, 0.3)


@pytest.mark.parametrize("epsilon", [0.01, 0.3])
def test_all_teachers_vote_once_all_are_paid_for_and_the_guarantee_reports_it(ledger, epsilon):
    padded = pa.majority(make_votes(PRIVATE), PRIVATE, epsilon=1.1, ledger=ledger, **TWO).guarantee
    later = pa.majority(make_votes(PRIVATE), PRIVATE, epsilon=epsilon, ledger=ledger, **TWO)
    assert (later.expected_error, later.guarantee, ledger.spent.epsilon) == (0, padded, 1.1)


def test_a_paid_committee_outlives_a_plan_that_exposes_the_rest(ledger):
    first = pa.plan_majority(PRIVATE, epsilon=0.3, queries=None, ledger=ledger, **TWO)
    first.answer(make_votes(PRIVATE))
    pa.majority(make_votes(PRIVATE), PRIVATE, epsilon=0.2, method="gnmax", ledger=ledger, **TWO)
    later = pa.plan_majority(PRIVATE, epsilon=2, queries=50, ledger=ledger, **TWO)
    later.answer(make_votes(PRIVATE))
    assert (later.members, ledger.spent.epsilon) == (first.members, 0.5)


def test_a_free_committee_pays_for_nobody_else(ledger):
    teachers = pa.Teachers(30, 0.1, overlap=2, neighbors="replace", name="private shards")
    arguments = {"classes": range(3), "epsilon": 0.1, "delta": 0, "queries": None}
    for seed in (0, 1):
        pa.plan_majority(teachers, seed=seed, **arguments).answer(make_votes(teachers), ledger=ledger)
    for _ in range(2):
        reused = pa.plan_majority(teachers, ledger=ledger, **arguments)
        reused.answer(make_votes(teachers))
        assert (len(reused.members), ledger.spent.epsilon) == (2, 0.2)


def test_auto_offers_no_committee_that_the_ledger_would_refuse(ledger):
    teachers = pa.Teachers(101, 0.1, overlap=1, neighbors="replace", name="private shards")
    pa.majority(make_votes(teachers), teachers, epsilon=0.5, method="gnmax", ledger=ledger, **TWO)
    assert pa.majority(make_votes(teachers), teachers, epsilon=1, ledger=ledger, **TWO).method == "gnmax"


@pytest.mark.parametrize(
    ("classes", "epsilon", "size", "spent"), [(2, 0.4, 3, 0.3), (3, 0.4, 4, 0.4), (2, 0.2, 1, 0.1), (2, 1.0, 10, 1.0)]
)
def test_two_classes_pay_for_no_even_member_below_the_ensemble_size(classes, epsilon, size, spent):
    made = pa.plan_majority(pa.Teachers(10, 0.1), classes=range(classes), epsilon=epsilon, delta=0, queries=None)
    assert (len(made.members), made.guarantee.epsilon) == (size, spent)


@pytest.mark.parametrize("each", [1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9])
@pytest.mark.parametrize("size", [1, 3, 5, 7])
def test_a_delta_typed_as_the_papers_formula_covers_its_teachers(tmp_path, each, size):
    teachers = pa.Teachers(11, 0.1, each, neighbors="replace", name="models")
    budget = {"epsilon": size / 10, "delta": 1 - (1 - each) ** size}
    made = pa.plan_majority(teachers, classes=[0, 1], queries=None, **budget)
    assert len(made.members) == size
    assert made.guarantee.delta >= -np.expm1(size * np.log1p(-each)) * (1 - 1e-15)
    short = budget | {"delta": budget["delta"] * (1 - 1e-5)}
    if size > 1:
        assert len(pa.plan_majority(teachers, classes=[0, 1], queries=None, **short).members) < size
        ledger = pa.Ledger(tmp_path / "budget.db", **budget)
        pa.majority(make_votes(teachers), teachers, classes=[0, 1], ledger=ledger, **budget)
        assert ledger.spent.delta <= budget["delta"]


@pytest.mark.parametrize(
    "teachers",
    [SHARDS, PRIVATE, pa.Teachers(101, 0.9, overlap=2, neighbors="replace", name="weak")],
    ids=["shards", "committee", "exposed by the plan itself"],
)
def test_a_named_plan_resumes_after_a_restart(ledger, teachers):
    def load_plan():
        reopened = pa.Ledger(ledger.path)
        return pa.plan_majority(teachers, epsilon=0.95, queries=3, name="service", ledger=reopened, **TWO)

    for left in (3, 2, 1):
        assert load_plan().remaining == left
        load_plan().answer(make_votes(teachers, 1))
    with pytest.raises(pa.BudgetExceeded, match="the plan has 0"):
        load_plan().answer(make_votes(teachers, 1))
    assert len(ledger.charges) == 1


def test_an_old_file_or_pickle_learns_its_count_from_the_ledger(ledger, tmp_path):
    made = pa.plan_majority(SHARDS, epsilon=1, queries=100, **TWO)
    made.save(tmp_path / "plan.json")
    made.answer(make_votes(SHARDS, 30), ledger=ledger)
    frozen = pickle.dumps(made)
    loaded = pa.Plan.load(tmp_path / "plan.json")
    loaded.answer(make_votes(SHARDS, 10), ledger=ledger)
    copies = made, loaded, pickle.loads(frozen), pa.Plan.load(tmp_path / "plan.json", ledger=ledger)
    assert [each.remaining for each in copies] == [60] * 4


def test_a_charge_names_its_purpose_or_else_its_method_and_classes(ledger):
    pa.majority(make_votes(SHARDS), SHARDS, epsilon=1, ledger=ledger, **TWO)
    pa.majority(make_votes(SHARDS), SHARDS, epsilon=1, ledger=ledger, purpose="Figure 2", **TWO)
    assert [charge.purpose for charge in ledger.charges] == ["majority (gnmax) of 0, 1", "Figure 2"]


def test_monthly_plans_in_a_series_are_as_accurate_as_one_plan(ledger):
    year = ledger.series("monthly", epsilon=1, delta=1e-6, releases=12)
    one = pa.plan_majority(SHARDS, classes=[0, 1], epsilon=1, delta=1e-6, queries=120, method="gnmax")
    for _ in range(12):
        month = pa.majority(make_votes(SHARDS, 10), SHARDS, classes=[0, 1], budget=year)
    assert one.expected_error < month.expected_error < 1.01 * one.expected_error
    assert (month.guarantee, year.remaining, ledger.spent.epsilon) == (year.total, 0, 1)
    with pytest.raises(pa.BudgetExceeded, match="of the series"):
        pa.majority(make_votes(SHARDS, 10), SHARDS, classes=[0, 1], budget=year)


def test_a_saved_plan_stays_in_its_series(ledger, tmp_path):
    year = ledger.series("monthly", epsilon=1, delta=1e-6, releases=12)
    content = pa.plan_majority(SHARDS, classes=[0, 1], queries=10, budget=year.weighted(3)).to_dict()
    assert year.remaining == 12
    with pytest.raises(pa.InvalidInput, match="series 'monthly'"):
        pa.Plan.from_dict(content).answer(make_votes(SHARDS, 1))
    for _ in range(2):
        pa.Plan.from_dict(content).answer(make_votes(SHARDS, 5), ledger=ledger)
    assert (year.remaining, pa.Plan.from_dict(content, ledger=ledger).remaining) == (9, 0)

    poorer = pa.Ledger(tmp_path / "other.db", epsilon=1, delta=1e-6)
    poorer.series("monthly", epsilon=0.9, delta=1e-6, releases=12)
    with pytest.raises(pa.BudgetExceeded, match="costs more"):
        pa.plan_majority(SHARDS, classes=[0, 1], budget=year).answer(make_votes(SHARDS, 1), ledger=poorer)


def test_teachers_for_adding_or_removing_get_half_the_mu_of_a_series_for_replacing(ledger, tmp_path):
    def mu(ledger, neighbors):
        series = ledger.series("s", epsilon=1, delta=1e-6, releases=2)
        made = pa.plan_majority(pa.Teachers(9, overlap=1, neighbors=neighbors, name="t"), classes=[0, 1], budget=series)
        return made.to_dict()["mechanism"]["mu"]

    assert mu(ledger, "add-remove") == pytest.approx(mu(ledger, "replace") / 2)
    with pytest.raises(pa.LedgerError, match="neighbors='add-remove'"):
        mu(pa.Ledger(tmp_path / "other.db", epsilon=1, delta=1e-6, neighbors="add-remove"), "replace")
