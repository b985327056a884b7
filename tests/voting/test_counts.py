"""Counts in place of votes, and undeclared labels as abstentions."""

from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import privagg as pa

TEACHERS = pa.Teachers(5, overlap=1, neighbors="replace", name="models")
VOTES = [["a", "c", "c", None, "a"], ["b"] * 5, [None] * 5] * 30
COUNTS = np.array([[2, 0, 2], [0, 5, 0], [0, 0, 0]] * 30)


def answer(votes, classes=("a", "b", "c"), teachers=TEACHERS, **changes):
    return pa.majority(votes, teachers, classes=classes, seed=0, **{"epsilon": 50, "delta": 1e-6} | changes)


@pytest.mark.parametrize("unused", [0, 50])
@pytest.mark.parametrize(
    "form",
    [
        lambda counts: counts,
        lambda counts: counts.tolist(),
        lambda counts: counts.astype(np.float32),
        sparse.csc_array,
        pd.DataFrame,
        lambda _: pd.DataFrame(COUNTS[:, ::-1], columns=["C", "b", "a"]).replace(0, np.nan),
        lambda _: pl.DataFrame(COUNTS, ["a", "b", "c"], orient="row"),
        lambda _: [Counter(row) for row in VOTES],
    ],
)
def test_counts_give_the_answers_of_their_votes(form, unused):
    classes = ["a", "b", "c", *(f"unused {number}" for number in range(unused))]
    counts = pa.VoteCounts(form(np.pad(COUNTS, ((0, 0), (0, unused)))))
    expected = answer(VOTES, classes, method="gnmax").value.tolist()
    assert list(answer(counts, classes, method="gnmax").value) == expected


@pytest.mark.parametrize("counts", [[0, 5, 0], np.array([0, 5, 0]), {"b": 5}, pd.Series(["b"] * 5).value_counts()])
def test_one_query(counts):
    assert answer(pa.VoteCounts(counts)).value.tolist() == ["b"]


def test_counts_of_free_text():
    counts = pa.VoteCounts([{"yes": 60, " yes": 30, "secret": 1}, {}, {7: 100}])
    assert answer(counts, None, pa.Teachers(100, overlap=1), epsilon=4).value.tolist() == ["yes", None, 7]


@pytest.mark.parametrize(
    ("counts", "classes", "message"),
    [
        ([[1, 1, 1], [2, 2, 2]], "abc", "row 1 of the counts has more votes than the 5"),
        (np.array([[127, 127, 2]], np.int8), "abc", "more votes"),
        ([[np.inf, 0, 0]], "abc", "more votes"),
        ([{"a": 3, "A": 3}], "abc", "more votes"),
        ([[6, -1, 0]], "abc", "negative number or a fraction"),
        ([[0.2, 0.3, 0.5]], "abc", "negative number or a fraction"),
        ([[2, 3]], "abc", "2 columns, and there are 3 classes"),
        ([{"a": 1}, {"z": 1}], "abc", "row 1 of the counts holds a label that isn't"),
        ([{"a": "3"}], "abc", "isn't a number"),
        ([[2, 3]], None, "need their answers"),
        (np.zeros((0, 3)), "abc", "no rows"),
    ],
)
def test_bad_counts_are_refused_without_charge(counts, classes, message, tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=50, delta=1e-5)
    with pytest.raises(pa.InvalidInput, match=message):
        answer(pa.VoteCounts(counts), classes and list(classes), ledger=ledger)
    assert ledger.spent.epsilon == 0


def test_only_a_committee_of_all_answers_from_counts():
    teachers, counts = pa.Teachers(5, 1.0), pa.VoteCounts(COUNTS[:3])
    assert answer(counts, teachers=teachers, epsilon=5).method == "committee"
    many = pa.Teachers(200, 1.0, overlap=6)
    assert answer([["a"] * 200] * 300, teachers=many, epsilon=5).method == "committee"
    assert answer(pa.VoteCounts([[200, 0, 0]] * 300), teachers=many, epsilon=5).method == "gnmax"
    with pytest.raises(pa.InvalidInput, match="who voted"):
        answer(counts, teachers=teachers, epsilon=4, method="committee")
    plan = pa.plan_majority(teachers, classes=["a", "b", "c"], epsilon=4, delta=0, queries=3, method="committee")
    with pytest.raises(pa.InvalidInput, match="who voted"):
        plan.answer(counts)
    assert plan.remaining == 3


@pytest.mark.parametrize("classes", [2, 3, 40])
@pytest.mark.parametrize(
    "votes",
    [
        np.array([[1, 0, 77, 1, -5]] * 40),
        np.array([[1, 0, 0.5, 1, np.inf]] * 40),
        [[1, "0", "I don't know", 1, {"label": 1}]] * 40,
        pl.DataFrame([["1", "0", "?", "1", "both"]] * 40, orient="row"),
        pa.VoteCounts([{1: 2, 0: 1, "?": 2}] * 40),
    ],
)
def test_an_undeclared_label_can_be_an_abstention(votes, classes):
    arguments = {"classes": range(classes), "method": "lnmax"}
    expected = answer([[1, 0, None, 1, None]] * 40, **arguments).value.tolist()
    assert list(answer(votes, undeclared="abstain", **arguments).value) == expected
    with pytest.raises(pa.InvalidInput, match="undeclared='abstain'"):
        answer(votes, **arguments)
