import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom

import privagg as pa
from privagg.voting.mechanisms import METHODS
from tests.voting import brute
from tests.voting.strategies import declarations, deltas, epsilons

PAPER = pa.Teachers(11, 0.1, 1e-5)
ONE_QUERY = {"classes": [0, 1], "epsilon": 0.3, "delta": 3e-5, "queries": 1}


def make_plan(teachers=PAPER, **changes):
    return pa.plan_majority(teachers, **ONE_QUERY | changes)


def test_disjoint_private_teachers_answer_everything_for_the_price_of_one():
    table = np.loadtxt(Path(__file__).parents[2] / "examples/data/fashion_votes.csv", str, delimiter=",", skiprows=1)
    teachers = pa.Teachers(11, 0.0852, 1e-4, overlap=1)
    for epsilon in (0.0852, 5.0):
        result = pa.majority(table[:, :11], teachers, classes=["sandal", "bag"], epsilon=epsilon, delta=1e-4)
        assert np.mean(result.value == table[:, 11]) == 0.9225
        assert result.guarantee == pa.Guarantee(0.0852, 1e-4, None)


@settings(max_examples=60)
@given(declarations(("fixed", "fresh", "shared")), epsilons, deltas)
def test_every_method_keeps_its_guarantee_and_auto_takes_the_best_that_adds_up(teachers, epsilon, delta):
    comparison = pa.compare_majority(teachers, classes=[0, 1], epsilon=epsilon, delta=delta, queries=1)
    plans = [option.plan for option in comparison.options if option.plan and option.plan.curve is not None]
    for each in plans:
        spent = each.guarantee
        assert spent.epsilon <= epsilon
        assert spent.delta <= delta
        shared = teachers.noise == "shared"
        seen_as = teachers.without_noise() if shared and not spent.one_off else teachers
        assert brute.worst_delta(each.curve, seen_as, spent.epsilon) <= spent.delta + (1e-9 if shared else 1e-14)
        assert each.expected_error == pytest.approx(
            brute.compute_error(each.curve, np.ones(teachers.count + 1)), abs=1e-12
        )
    assert not comparison.best.guarantee.one_off
    assert comparison.best.expected_error <= min(p.expected_error for p in plans if not p.guarantee.one_off) + 3e-6


@given(declarations(("fresh",)), epsilons, deltas, st.sampled_from(["darrm", "gnmax", "lnmax", "randomized-response"]))
def test_three_composed_queries_keep_the_guarantee(teachers, epsilon, delta, method):
    made = make_plan(teachers, epsilon=epsilon, delta=delta or 1e-9, queries=3, method=method)
    here, there = (pmfs @ made.curve for pmfs in brute.compute_count_pmfs(teachers))
    ones = np.arange(4)[:, None]
    joint = [np.array([1, 3, 3, 1])[:, None] * yes**ones * (1 - yes) ** (3 - ones) for yes in (here, there)]
    worst = np.maximum(joint[0] - math.exp(made.guarantee.epsilon) * joint[1], 0).sum(axis=0).max()
    assert worst <= made.guarantee.delta + 1e-12


def loss_on_two_queries(curve, leaning, constant_ones):
    """The log ratio of answering 1 twice, when trained teachers at the corner (a, b) repeat their vote."""
    lean = 1 / (1 + math.exp(-0.1))
    combined = np.prod([curve[ones : ones + leaning + 1] for ones in constant_ones], axis=0)
    return math.log(
        (brute.compute_pmf([lean] * leaning) @ combined) / (brute.compute_pmf([1 - lean] * leaning) @ combined)
    )


@pytest.mark.parametrize(
    ("overlap", "epsilon", "options", "leaning", "constant_ones", "loss"),
    [(11, 0.2, {"monotone": False, "prior": "paper"}, 6, (0, 1), 0.5814), (3, 0.1, {}, 3, (3, 3), 0.2159)],
)
def test_adding_guarantees_fails_and_is_refused(tmp_path, overlap, epsilon, options, leaning, constant_ones, loss):
    teachers = pa.Teachers(11, 0.1, overlap=overlap, neighbors="replace", name="trained once")
    first, second = (make_plan(teachers, epsilon=epsilon, delta=0, method="darrm", **options) for _ in range(2))
    assert loss_on_two_queries(first.curve, leaning, constant_ones) == pytest.approx(loss, abs=1e-4)
    assert loss > 2 * epsilon

    assert "one-off" in str(first.guarantee)
    with pytest.raises(pa.InvalidInput, match=r"one query only.*committee"):
        make_plan(teachers, epsilon=2 * epsilon, delta=0, queries=2, method="darrm", **options)
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=10, delta=0)
    first.answer([1] * 11, ledger=ledger)
    with pytest.raises(pa.BudgetExceeded, match="0 of its 1"):
        first.answer([1] * 11)
    with pytest.raises(pa.LedgerError, match="one-off"):
        second.answer([1] * 11, ledger=ledger)
    sound = make_plan(teachers, epsilon=2 * epsilon, delta=0, queries=2)
    assert (sound.method, len(sound.members)) == ("committee", round(20 * epsilon) - 1)


@pytest.mark.parametrize(
    ("method", "multiplier", "sample"),
    [
        ("subsample", 1, 1),
        ("subsample", 3.5, 3),
        ("subsample", 4, 4),
        ("double-subsample", 3, 5),
        ("double-subsample", 6, 11),
    ],
)
def test_the_papers_baselines_are_hypergeometric(method, multiplier, sample):
    made = make_plan(pa.Teachers(11, 0.1), epsilon=multiplier * 0.1, delta=0, method=method)
    pmf = hypergeom(11, np.arange(12), sample)
    assert made.curve == pytest.approx((pmf.sf(sample // 2) + pmf.sf((sample - 1) // 2)) / 2, abs=1e-8)
    assert made.guarantee.epsilon == pytest.approx(int(multiplier) * 0.1)


def test_randomized_response_has_the_largest_private_constant():
    curve = make_plan(pa.Teachers(5, 0.3, 1e-3), method="randomized-response").curve
    assert len(set(curve)) == 2
    assert 3e-5 - 1e-6 < brute.worst_delta(curve, pa.Teachers(5, 0.3, 1e-3), 0.3) <= 3e-5


def test_more_classes_pay_for_every_teacher():
    teachers = pa.Teachers(4, 0.1)
    assert make_plan(teachers, epsilon=0.2, delta=0, method="darrm").expected_error < 1e-8
    for method in ("auto", "subsample"):
        assert (
            "2 of the 4"
            in make_plan(teachers, classes=["a", "b", "c", "d"], epsilon=0.2, delta=0, method=method).reason
        )


def test_a_plan_defaults_to_one_query():
    assert pa.plan_majority(PAPER, classes=[0, 1], epsilon=0.3, delta=3e-5).remaining == 1


def test_fresh_votes_are_paid_for_on_every_query():
    made = make_plan(pa.Teachers(11, 0.1, overlap=1, noise="fresh"), epsilon=5, delta=0, queries=20, method="committee")
    assert made.guarantee.epsilon == 2.0


@pytest.mark.parametrize(
    ("teachers", "changes", "message"),
    [
        (pa.Teachers(11), {"method": "committee"}, "aren't declared private; sound here are darrm, gnmax"),
        (pa.Teachers(11, 0.1, noise="shared"), {"method": "committee"}, "share noise"),
        (pa.Teachers(11, 0.1, noise="shared"), {"method": "double-subsample"}, "doesn't confirm"),
        (pa.Teachers(11, 0.1, 1e-3), {"method": "committee"}, "over the budget"),
        (PAPER, {"method": "subsample", "queries": 2}, "one query only"),
        (PAPER, {"method": "darrm", "classes": [0, 1, 2]}, "two classes"),
        (PAPER, {"method": "gnmax", "delta": 0}, "delta above 0"),
        (pa.Teachers(11), {"queries": None}, "queries="),
        (pa.Teachers(11, 0.1, noise="fresh"), {"queries": None}, "queries="),
        (PAPER, {"threshold": 5}, "confident-gnmax"),
        (PAPER, {"method": "best"}, "one of auto"),
        (11, {}, "Teachers"),
        *((PAPER, {"epsilon": bad}, "epsilon") for bad in (0, -1, math.nan, math.inf, "1", None, 1e300, 1e-300)),
        *((PAPER, {"delta": bad}, "delta") for bad in (-1e-9, 1, math.nan, None)),
        *((PAPER, {"queries": bad}, "queries") for bad in (0, 1.5, True, 10**30)),
        *((PAPER, {"classes": bad}, "class") for bad in ("ab", [1], [1, 1.0], {0, 1}, [0, None], [0, math.nan], 2)),
        *((PAPER, {"prior": bad}, "prior") for bad in ("flat", [1] * 5, [0] * 12, [-1] * 12, [2] * 11, None)),
    ],
)
def test_refusals_name_their_cause_in_one_line(teachers, changes, message):
    with pytest.raises(pa.InvalidInput, match=message) as caught:
        make_plan(teachers, **changes)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "changes",
    [
        {"count": 0},
        {"count": 10**6},
        {"epsilon": 0},
        {"epsilon": None},
        {"overlap": 12},
        {"noise": "new"},
        {"name": " "},
    ],
)
def test_a_bad_declaration_is_refused(changes):
    with pytest.raises(pa.InvalidInput, match="|".join(changes).replace("count", "teachers")):
        pa.Teachers(**{"count": 11, "epsilon": 0.1, "delta": 1e-5} | changes)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-4, 50, 1e12])
@pytest.mark.parametrize("delta", [0, 1e-15, 0.999])
@pytest.mark.parametrize(
    "teachers",
    [pa.Teachers(6), pa.Teachers(6, 1e-9, 1e-300, noise="fresh"), pa.Teachers(1, 1e300, 0.9, noise="shared")],
    ids=["open", "tiny", "huge"],
)
def test_extreme_budgets_give_plans_that_answer_and_load(teachers, epsilon, delta):
    for classes in (2, 3):
        comparison = pa.compare_majority(teachers, classes=range(classes), epsilon=epsilon, delta=delta, queries=1)
        json.dumps(comparison.to_dict(), allow_nan=False)
        for made in (option.plan for option in comparison.options if option.plan):
            assert 0 <= made.expected_error <= 1 - 1 / classes + 1e-4
            assert pa.Plan.from_dict(made.to_dict()).answer([1] * teachers.count).value[0] in (None, *range(classes))
        assert epsilon < 50 or comparison.best.expected_error < 0.02


def test_a_comparison_lists_every_method():
    comparison = pa.compare_majority(PAPER, **ONE_QUERY | {"queries": 5})
    assert {option.method for option in comparison.options} == set(METHODS)
    assert all((option.plan is None) != (option.ruled_out is None) for option in comparison.options)
    assert comparison.best.method == "committee"
    assert "ruled out: it relies on noise" in repr(comparison)
    assert len(comparison.plot().axes[0].lines) == 4


@pytest.mark.parametrize(
    ("teachers", "changes"),
    [(PAPER, {"method": "darrm"}), (PAPER, {"queries": 9}), (pa.Teachers(99, overlap=1), {"classes": range(5)})],
)
def test_least_epsilon_reaches_the_error_and_a_little_less_does_not(teachers, changes):
    arguments = {"classes": [0, 1], "delta": 1e-4, "queries": 1} | changes
    epsilon = pa.least_epsilon(teachers, error=0.05, **arguments)
    reached, missed = (
        make_plan(teachers, epsilon=epsilon * factor, **arguments).expected_error for factor in (1, 0.999)
    )
    assert reached <= 0.05 < missed


def test_least_epsilon_rejects_an_unreachable_error():
    with pytest.raises(pa.InvalidInput, match="no epsilon"):
        pa.least_epsilon(PAPER, classes=[0, 1], error=0.01, delta=2e-5, queries=5, method="committee")
