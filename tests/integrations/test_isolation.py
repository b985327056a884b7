"""One record reaches one teacher, and affects only that teacher's votes."""

import logging
import os
import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from privagg import BudgetExceeded, InvalidInput
from privagg.integrations.sklearn import PrivateEnsembleClassifier
from privagg.integrations.sklearn.categories import recode_categories
from privagg.integrations.sklearn.inputs import take_rows

Y = np.arange(300) % 2
X = np.column_stack([4.0 * Y, np.zeros(300)]) + np.random.default_rng(0).uniform(size=(300, 2))
MARK = 77.0


def create_ensemble(estimator, **changes):
    defaults = {"n_teachers": 15, "classes": [0, 1, 2], "epsilon": 200.0, "delta": 1e-6, "queries": 20, "seed": 0}
    return PrivateEnsembleClassifier(estimator, **defaults | changes)


def draw_globally():
    return np.random.random(), random.random()  # noqa: NPY002


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    """Records its inputs, and draws a number of random values that depends on its shard."""

    def fit(self, X, y):
        self.seen_ = (
            X.to_dict(),
            [list(X["kind"].cat.categories), X["kind"].cat.codes.tolist()],
            y.tolist(),
            y.dtype.str,
        )
        self.draws_ = [draw_globally() for _ in range(1 + int(X["size"].max()))]
        return self

    def predict(self, X):
        return [draw_globally() for _ in self.draws_]


class FaultyClassifier(GaussianNB):
    """Triggers `fault`, in `fit` or in `predict`, if its shard holds the marked record."""

    def __init__(self, stage="fit", fault="raise"):
        super().__init__()
        self.stage, self.fault = stage, fault

    def fit(self, X, y):
        self.marked_ = MARK in X
        self._trigger_fault("fit")
        return super().fit(X, y)

    def predict(self, X):
        self._trigger_fault("predict")
        invalid = {"shape": np.zeros((2, 2, 7)), "label": ["secret"] * len(X), "unhashable": [{}] * len(X)}
        return invalid[self.fault] if self.marked_ and self.fault in invalid else super().predict(X)

    def _trigger_fault(self, stage):
        if self.marked_ and stage == self.stage:
            print("secret")
            os.write(1, b"secret")
            os.write(2, b"secret")
            logging.getLogger("teacher").critical("secret")
            warnings.warn("secret", stacklevel=1)
            np.float64(1) / 0
            if self.fault == "raise":
                raise RuntimeError("secret")


@settings(max_examples=10)
@given(st.integers(0, 59), st.integers(0, 99))
def test_changing_one_record_changes_exactly_one_teacher(index, seed):
    def pickle_teachers(kind, size, label):
        kinds, sizes, labels = ["m", "n", "o"] * 20, [1.0] * 60, ["x", "y"] * 30
        kinds[index], sizes[index], labels[index] = kind, size, label
        frame = pd.DataFrame({"kind": pd.Categorical(kinds), "size": sizes}, index=np.arange(60) + size)
        model = create_ensemble(RecordingClassifier(), n_teachers=4, classes=["a long label", "x", "y"], seed=seed)
        return [pickle.dumps(teacher) for teacher in model.fit(frame, np.array(labels))._teachers]

    before, after = pickle_teachers("m", 1.0, "x"), pickle_teachers("a", 9.0, "a long label")
    assert sum(one != other for one, other in zip(before, after, strict=True)) == 1


@pytest.mark.parametrize("first", ["a", "b", "secret"])
def test_category_order_is_independent_of_other_shards(first):
    words, shard = [first, "a", "b", None], np.array([2, 1, 3])
    column = pd.Series(pd.Categorical(words, categories=list(dict.fromkeys(words[:3]))), name="kind")
    for seen in (
        recode_categories(take_rows(column, shard), {})[0],
        recode_categories(take_rows(column.to_frame(), shard), {})[0]["kind"],
    ):
        assert (list(seen.cat.categories), seen.cat.codes.tolist()) == (["a", "b"], [1, 0, -1])
    column = pl.Series("kind", words, pl.Categorical)
    for seen in (
        recode_categories(take_rows(column, shard), {})[0],
        recode_categories(take_rows(column.to_frame(), shard), {})[0]["kind"],
    ):
        assert (seen.dtype, seen.to_physical().to_list()) == (pl.Enum(["a", "b"]), [1, 0, None])


@pytest.mark.parametrize("form", [list, lambda rows: np.array(rows, object), lambda r: pd.DataFrame(r, dtype=object)])
@pytest.mark.parametrize("cell", [1.0, "text"])
def test_text_in_one_record_does_not_decide_whether_predict_refuses(form, cell):
    model = create_ensemble(GaussianNB()).fit(form([[cell, 0.0], *X[1:].tolist()]), Y)
    assert len(model.predict(form([["a", "b"]]))) == 1


@pytest.mark.parametrize("length", [2, 7])
def test_the_length_of_the_first_record_does_not_decide_whether_predict_refuses(length):
    documents = [["even"] * length, *([("even", "odd")[label]] * 3 for label in Y[1:])]
    model = create_ensemble(make_pipeline(CountVectorizer(analyzer=list), MultinomialNB()))
    with pytest.raises(InvalidInput, match="differ in length"):
        model.fit(documents, Y)
    assert model.fit(pd.Series(documents), Y).predict(pd.Series([["odd", "odd"], ["even"]])).tolist() == [1, 0]
    assert not hasattr(model, "n_features_in_")


def test_retry_cannot_mutate_queries():
    def mutate_rows(rows):
        for row in rows:
            row[1] *= 2
        return rows

    queries = [[0.0, np.nan], [0.0, 1.0]]
    create_ensemble(make_pipeline(FunctionTransformer(mutate_rows), StandardScaler(), GaussianNB())).fit(X, Y).predict(
        queries
    )
    assert queries[1] == [0.0, 1.0]


def test_global_generators_and_logging_are_restored():
    def snapshot_state():
        return pickle.dumps((np.random.get_state(), random.getstate(), logging.root.manager.disable))  # noqa: NPY002

    frame, before = pd.DataFrame({"kind": pd.Categorical(Y), "size": X[:, 0]}), snapshot_state()
    model = create_ensemble(RecordingClassifier()).fit(frame, Y)
    model.predict(frame[:5])
    assert snapshot_state() == before
    assert len({teacher.model.draws_[0] for teacher in model._teachers}) == 15


@pytest.mark.parametrize(
    ("stage", "fault"),
    [("fit", "raise"), ("fit", "warn"), *(("predict", f) for f in ("raise", "warn", "shape", "label", "unhashable"))],
)
def test_teacher_output_and_errors_are_suppressed(stage, fault, capfd, caplog, recwarn):
    marked = X.copy()
    marked[0, 1] = MARK
    model = create_ensemble(FaultyClassifier(stage, fault)).fit(marked, Y)
    assert np.array_equal(model.predict(X[:20]), Y[:20])
    assert not recwarn.list
    assert not caplog.records
    assert capfd.readouterr() == ("", "")
    assert "secret" not in repr(model) + model._repr_html_()
    assert len(model.teacher_failures()) == (fault != "warn")


@pytest.mark.parametrize("estimator", [LogisticRegression(), KNeighborsClassifier()])
@pytest.mark.parametrize("records", [0, 1, 2, 20])
def test_empty_and_tiny_shards_still_give_declared_labels(estimator, records):
    answers = create_ensemble(estimator).fit(X[:records], Y[:records]).predict(X[:20])
    assert len(answers) == 20
    assert set(answers) <= {0, 1, 2}


def test_fit_succeeds_when_every_shard_fails():
    model = create_ensemble(FaultyClassifier()).fit(np.full_like(X, MARK), Y)
    assert len(model.teacher_failures()) == 15
    assert set(model.predict(X[:20])) == {0, 1, 2}


def test_a_teacher_cannot_write_into_the_rows_of_the_others_or_the_student():
    records, queries = X.copy(), X[:20] + 0.01
    model = create_ensemble(make_pipeline(StandardScaler(copy=False), GaussianNB())).fit(records, Y)
    student = model.fit_student(queries)
    assert np.array_equal(model.student_labels_, Y[:20])
    assert student[0].mean_ == pytest.approx(X[:20].mean(axis=0) + 0.01)
    assert np.array_equal(records, X)
    assert np.array_equal(queries, X[:20] + 0.01)


def test_a_shard_of_one_class_votes_for_it():
    assert set(create_ensemble(LogisticRegression()).fit(X, np.full(300, 2)).predict(X[:20])) == {2}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda rows: pd.DataFrame(rows).astype("Float64")])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonfinite_records_in_every_shard_fail_no_teacher(form, value):
    nonfinite = X.copy()
    nonfinite[::5, 1] = value
    model = create_ensemble(RidgeClassifier()).fit(form(nonfinite), Y)
    assert not model.teacher_failures()
    assert np.array_equal(model.predict(form(X[:20])), Y[:20])


@pytest.mark.slow
def test_compiled_output_is_suppressed_and_caller_output_is_kept():
    program = """
import numpy as np
from sklearn.svm import SVC
from privagg.integrations.sklearn import PrivateEnsembleClassifier
print("before")
model = PrivateEnsembleClassifier(SVC(verbose=True), 2, classes=[0, 1], epsilon=1, delta=1e-6, queries=1)
model.fit(np.eye(40), np.arange(40) % 2)
print("after")
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("before\nafter\n", "")


def get_codes(frame):
    column = frame["kind"]
    return np.asarray(column.to_physical() if isinstance(frame, pl.DataFrame) else column.cat.codes)[:, None]


@pytest.mark.parametrize(
    "frame",
    [
        lambda words: pd.DataFrame({"kind": pd.Categorical(words, list(dict.fromkeys(words)))}),
        lambda words: pd.DataFrame({"kind": pd.Categorical(words, ["a", "secret", "z", "m"], ordered=True)}),
        lambda words: pl.DataFrame({"kind": pl.Series(words, dtype=pl.Categorical)}),
    ],
    ids=["pandas", "ordered", "polars"],
)
def test_category_codes_match_between_shard_and_queries(frame):
    words = ["secret", *(("m", "z")[label] for label in Y[1:])]
    model = create_ensemble(make_pipeline(FunctionTransformer(get_codes), KNeighborsClassifier(1))).fit(frame(words), Y)
    assert model.predict(frame(words)[1:5]).tolist() == [1, 0, 1, 0]
    assert model.predict(frame(["z", "z"])).tolist() == [1, 1]


def create_ordered_frame(words):
    return pd.DataFrame({"kind": pd.Categorical(words, ordered=True)})


def test_inferred_ordered_levels_affect_one_teacher_and_no_student():
    observed = []
    spy = FunctionTransformer(lambda frame: observed.append(list(frame["kind"].cat.categories)) or frame)
    frame = create_ordered_frame(["a secret", *(("m", "z")[label] for label in Y[1:])])
    model = create_ensemble(make_pipeline(spy, OneHotEncoder(sparse_output=False), GaussianNB())).fit(frame, Y)
    assert sum("a secret" in levels for levels in observed) == 1
    student = model.fit_student(frame[1:11])
    assert observed[-1] == ["m", "z"]
    assert student.predict(frame[1:5]).tolist() == [1, 0, 1, 0]


def test_level_missing_from_shard_keeps_its_order():
    model = create_ensemble(make_pipeline(FunctionTransformer(get_codes), KNeighborsClassifier(1)))
    model.fit(create_ordered_frame([("c", "m")[label] for label in Y]), Y)
    assert model.predict(create_ordered_frame(["a", "c", "d", "m", "z"])).tolist() == [0, 0, 0, 1, 1]
    assert model.predict(create_ordered_frame(["m"])).tolist() == [1]


def test_student_that_reads_nonpublic_levels_is_rejected_without_charge():
    frame = create_ordered_frame(["a secret", *(("m", "z")[label] for label in Y[1:])])
    model = create_ensemble(make_pipeline(FunctionTransformer(get_codes), KNeighborsClassifier(1))).fit(frame, Y)
    with pytest.raises(InvalidInput, match="levels of an ordered column"):
        model.fit_student(frame[1:11])
    assert model.plan_.remaining == 20


def test_changing_queries_does_not_reset_budget():
    model = create_ensemble(GaussianNB()).fit(X, Y)
    model.predict(X[:1])
    with pytest.raises(BudgetExceeded, match="new name"):
        model.set_params(queries=21).fit(X, Y).predict(X[:1])


def fit_mixed_ensemble():
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["size"]))
    frame = pd.DataFrame({"kind": np.array(["m", "z"])[Y], "size": X[:, 0]})
    return create_ensemble(make_pipeline(columns, GaussianNB()), n_teachers=3, epsilon=1e5).fit(frame, Y), frame[:12]


@pytest.mark.parametrize(("column", "cell"), [("kind", "unseen"), ("size", "?"), ("size", None)])
def test_invalid_query_fails_alone_and_check_queries_reports_it(column, cell):
    model, queries = fit_mixed_ensemble()
    queries = queries.astype(object)
    queries.loc[5, column] = cell
    check = model.check_queries(queries)
    assert (check.spoiled.tolist(), check.voters.tolist()) == ([5], [3] * 5 + [0] + [3] * 6)
    assert "at positions 5" in repr(check)
    assert model.plan_.remaining == 20
    assert np.array_equal(np.delete(model.predict(queries), 5), np.delete(Y[:12], 5))
    assert len(model.teacher_failures()) == 3


def test_many_queries_with_an_unseen_category_take_few_calls():
    calls = []
    counted = FunctionTransformer(lambda rows: calls.append(len(rows)) or rows)
    model = create_ensemble(make_pipeline(counted, OneHotEncoder(sparse_output=False), GaussianNB()), n_teachers=1)
    queries = np.resize(["m", "z", "unseen"], (900, 1))
    check = model.fit(np.array(["m", "z"])[Y, None], Y).check_queries(queries)
    assert np.array_equal(check.spoiled, np.arange(2, 900, 3))
    assert len(calls) < 20


def test_nonfinite_query_does_not_affect_other_queries():
    queries = X[:20].copy()
    queries[0, 1] = np.nan
    model = create_ensemble(make_pipeline(StandardScaler(), RidgeClassifier())).fit(X, Y)
    assert np.array_equal(model.predict(queries)[1:], Y[1:20])
