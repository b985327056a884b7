"""classes=None."""

import json
import math
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
from scipy.stats import norm

import privagg as pa
from privagg.data.files import FileOptions, read_votes

TEACHERS = pa.Teachers(100, overlap=1, neighbors="replace", name="prompts")
BUDGET = {"classes": None, "epsilon": 4.0, "delta": 1e-6}
SCATTERED = [f"secret {teacher}" for teacher in range(100)]
VOTES = [["Paris"] * 80 + SCATTERED[80:], SCATTERED, [None] * 100, SCATTERED[:10] + ["Bern"] * 90]
ANSWERS = ["Paris", None, None, "Bern"]


def answer(votes, **changes):
    return pa.majority(votes, TEACHERS, **BUDGET | changes)


@pytest.mark.parametrize(
    "container",
    [
        list,
        lambda votes: np.array(votes, object),
        lambda votes: np.array([[vote or "" for vote in row] for row in votes]),
        pd.DataFrame,
        lambda votes: pd.DataFrame(votes).astype("category"),
        lambda votes: pl.DataFrame(votes, orient="row"),
        lambda votes: pl.DataFrame(votes, orient="row").to_arrow(),
    ],
)
def test_only_common_answers_appear(container):
    result = answer(container(VOTES))
    value = result.value.to_pylist() if isinstance(result.value, pyarrow.Array) else list(result.value)
    assert [None if pd.isna(each) else each for each in value] == ANSWERS
    assert (result.classes, result.codes.tolist()) == (("Bern", "Paris"), [1, -1, -1, 0])
    assert (result.guarantee.epsilon, result.guarantee.delta) == (4.0, 1e-6)
    assert b"secret" not in pickle.dumps(result)


class Loud(str):
    __slots__ = ()


@pytest.mark.parametrize("frame", [list, lambda votes: pd.DataFrame(votes, dtype=object)])
@pytest.mark.parametrize(
    ("usual", "odd_ones"),
    [
        (1, [1.0, True, np.float32(1), np.True_, Decimal("1.00"), 1 + 0j, "1", 2.5, 10**30]),
        (0, [-0.0, False]),
        ("café", [" café\n", "cafe\u0301", "café".encode(), np.str_("café"), Loud("café"), "CAFÉ", "x" * 999, 7]),
    ],
)
def test_answer_format_is_independent_of_any_single_vote(usual, odd_ones, frame):
    def render_result(first):
        result = answer(frame([[first] + [usual] * 99]))
        return repr((result.value, type(result.value[0]), result.value.dtype, result.classes, result.to_dict()))

    assert {render_result(odd) for odd in odd_ones} == {render_result(usual)}


def test_equivalent_spellings_share_one_count():
    assert answer([["café", " café\n", "cafe\u0301", "café".encode()] * 25], epsilon=0.8).value.tolist() == ["café"]
    assert answer(np.tile(np.float32([0.1, 7]), (100, 1)).T).value.tolist() == [0.1, 7]
    assert answer([["None"] * 100, [" "] * 100]).value.tolist() == ["None", None]


@pytest.mark.parametrize("frame", [pl.DataFrame, lambda columns: pl.DataFrame(columns).to_arrow()])
def test_a_column_of_answers_holds_text_and_numbers(frame):
    columns = {f"t{teacher}": ["a", None] if teacher % 2 else [None, 7] for teacher in range(100)}
    assert pl.Series(answer(frame(columns)).value).to_list() == ["a", "7"]


@pytest.mark.parametrize("overlap", [1, 3])
def test_the_noise_and_the_threshold_are_the_proofs(overlap):
    teachers, draws = pa.Teachers(40, overlap=overlap), 20_000
    plan = pa.plan_majority(teachers, classes=None, epsilon=draws * overlap**2 / 20, delta=1e-6, queries=draws)
    saved = plan.to_dict()["mechanism"]
    deviation = overlap * math.sqrt(2) / saved["mu"]
    threshold = overlap + deviation * norm.isf(saved["delta"] / overlap)
    count = round(threshold - deviation)
    passed = plan.answer(np.tile([1] * count + [np.nan] * (40 - count), (draws, 1)), seed=0).codes == 0
    assert saved["delta"] * draws <= 1e-6 / 2
    assert passed.mean() == pytest.approx(norm.sf(threshold, count, deviation), abs=0.01)


@pytest.mark.parametrize("votes", [21, 24, 40])
def test_expected_error_matches_the_observed_rate(votes):
    arguments = {"epsilon": 1000 if votes < 40 else 450, "delta": 1e-6, "prior": np.eye(41)[votes]}
    table = np.tile([1] * votes + [2] * (40 - votes), (5000, 1))
    result = pa.majority(table, pa.Teachers(40, overlap=1), classes=None, seed=0, **arguments)
    assert np.mean(result.value != 1) == pytest.approx(result.expected_error, abs=0.02)


def test_a_saved_plan_resumes_with_its_ledger(tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=5, delta=1e-5)
    plan = pa.plan_majority(TEACHERS, queries=6, ledger=ledger, **BUDGET)
    plan.save(tmp_path / "plan.json")
    assert plan.answer(VOTES).value.tolist() == ANSWERS
    loaded = pa.Plan.load(tmp_path / "plan.json", ledger=ledger)
    assert (loaded.classes, loaded.remaining, ledger.spent.epsilon) == (None, 2, 4)
    assert b"Paris" not in ledger.path.read_bytes()


def test_no_edit_lets_another_mechanism_answer_free_text():
    content = pa.plan_majority(TEACHERS, method="gnmax", **BUDGET | {"classes": [0, 1, 2]}).to_dict()
    with pytest.raises(pa.InvalidInput, match="isn't within"):
        pa.Plan.from_dict(content | {"classes": None})
    content = json.loads(json.dumps(pa.plan_majority(TEACHERS, **BUDGET).to_dict()))
    content["mechanism"]["delta"] *= 1.01
    with pytest.raises(pa.InvalidInput, match="isn't within"):
        pa.Plan.from_dict(content)


def test_a_series_pays_for_the_threshold_from_its_delta(tmp_path):
    series = pa.Ledger(tmp_path / "budget.db", epsilon=8, delta=1e-5).series("s", epsilon=8, delta=1e-6, releases=2)
    plan = pa.plan_majority(TEACHERS, classes=None, queries=4, budget=series)
    assert 4 * plan.to_dict()["mechanism"]["delta"] == pytest.approx(series.threshold_delta)
    assert (plan.answer(VOTES).value.tolist(), series.remaining) == (ANSWERS, 1)
    with pytest.raises(pa.InvalidInput, match="its own neighbors"):
        pa.plan_majority(pa.Teachers(100, overlap=1, neighbors="add-remove", name="b"), classes=None, budget=series)


@pytest.mark.parametrize(
    ("votes", "teachers", "changes", "message"),
    [
        (VOTES, TEACHERS, {"delta": 0}, "needs a delta above 0"),
        (VOTES, TEACHERS, {"method": "gnmax"}, "needs declared classes"),
        (VOTES, TEACHERS, {"epsilon": 0.1}, "nearly all be None"),
        (VOTES, pa.Teachers(100, neighbors="replace", name="all"), {}, "declare overlap=1"),
        ([[{"secret": 1}] + ["a"] * 99], TEACHERS, {}, "row 0, column 0 of the votes holds neither text nor a number"),
    ],
)
def test_refusals_charge_nothing(votes, teachers, changes, message, tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=5, delta=1e-5)
    with pytest.raises(pa.PrivaggError, match=message):
        pa.majority(votes, teachers, ledger=ledger, **BUDGET | changes)
    assert ledger.spent.epsilon == 0


def test_the_least_epsilon_reaches_its_error():
    arguments = {"classes": None, "delta": 1e-6, "queries": 20}
    epsilon = pa.least_epsilon(TEACHERS, error=0.1, **arguments)
    assert pa.compare_majority(TEACHERS, epsilon=epsilon, **arguments).best.expected_error == pytest.approx(
        0.1, abs=1e-3
    )


@pytest.mark.parametrize("row", ["x;x;x;x,a,a,a", "a,a,a,x\tx\tx\tx", "x,x,x,x;a;a;a", "x x x x"])
def test_one_vote_cannot_choose_the_separator(row, tmp_path):
    (path := tmp_path / "votes.csv").write_text(f"{row}\n{row}\n")
    with pytest.raises(pa.InvalidInput, match="give separator="):
        read_votes(path, None, FileOptions(header=False))


@pytest.mark.parametrize(("row", "options"), [('"x;x;x;x",a,a,a', {}), ("x;x;x;x,a,a,a", {"separator": ","})])
def test_quoting_or_an_explicit_separator_is_unambiguous(row, options, tmp_path):
    (path := tmp_path / "votes.csv").write_text(row)
    votes = read_votes(path, None, FileOptions(header=False, **options))
    result = pa.majority(votes, pa.Teachers(4, overlap=1), classes=None, epsilon=1e4, delta=1e-6)
    assert result.value.tolist() == ["a"]


def test_a_duration_is_not_a_number():
    with pytest.raises(pa.InvalidInput, match="neither text nor a number"):
        pa.majority([[np.timedelta64(1, "s"), "a"]], pa.Teachers(2), classes=None, epsilon=1e4, delta=1e-6)
