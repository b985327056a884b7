"""Using the ensemble, and spending its budget."""

import copy
import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib.externals.loky import get_reusable_executor
from scipy import sparse
from scipy.stats import norm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import privagg as pa
from privagg.integrations.sklearn import PrivateEnsembleClassifier
from privagg.privacy.gaussian import compute_gaussian_mu

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(3, size=600)
X = 6 * np.eye(3)[Y] + RANDOM.uniform(size=(600, 3))
PUBLIC = X + 0.01


def create_ensemble(estimator=None, **settings):
    defaults = {"n_teachers": 15, "classes": range(3), "epsilon": 200.0, "delta": 1e-6, "queries": 30}
    return PrivateEnsembleClassifier(GaussianNB() if estimator is None else estimator, **defaults | settings)


@pytest.fixture
def ledger(tmp_path):
    return pa.Ledger(tmp_path / "budget.db", epsilon=1000, delta=1e-4)


@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, sparse.coo_matrix, sparse.csr_array, pd.DataFrame, pl.DataFrame]
)
def test_fit_accepts_every_table_type(form):
    model = create_ensemble(MultinomialNB()).fit(form(X), Y)
    assert np.array_equal(model.predict(form(X[:30])), Y[:30])


@pytest.mark.parametrize("classes", [("c", "b", "a"), (5, -1, 3), (2.0, 0.0, 1.0)])
def test_labels_keep_their_type_and_declared_order(classes):
    labels = [classes[code] for code in Y]
    model = create_ensemble(classes=classes).fit(X, labels)
    assert model.classes_.tolist() == list(classes)
    assert model.predict(X[:30]).tolist() == labels[:30]


def test_ensemble_works_inside_and_around_pipelines():
    frame = pd.DataFrame({"colour": pd.Categorical(np.array(["red", "green", "blue"])[Y]), "size": X[:, 0]})
    frame.loc[::9, "size"] = np.nan
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["colour"]), (SimpleImputer(), ["size"]))
    model = make_pipeline(FunctionTransformer(), create_ensemble(make_pipeline(columns, RidgeClassifier())))
    assert model.fit(frame, Y).score(frame[:30], Y[:30]) == 1


def test_records_may_be_texts():
    texts = [("red sky", "green leaf", "blue sea")[code] for code in Y]
    model = create_ensemble(make_pipeline(CountVectorizer(), MultinomialNB())).fit(texts, Y)
    assert model.fit_student(texts[:30]).predict(["blue", "red"]).tolist() == [2, 0]


def test_answers_carry_the_noise_of_one_changed_vote():
    model = create_ensemble(n_teachers=9, classes=[0, 1], epsilon=100.0, queries=20_000, method="gnmax", seed=0)
    flipped = model.fit(X, np.zeros(600, int)).predict(np.zeros((20_000, 3))).mean()
    margin_deviation = 2 * np.sqrt(20_000) / compute_gaussian_mu(100.0, 1e-6)
    assert flipped == pytest.approx(norm.sf(9 / margin_deviation), abs=0.012)


def test_the_student_holds_only_public_rows_and_private_labels():
    public = X[:30].round(1)
    student = create_ensemble(KNeighborsClassifier(1)).fit(X, Y).fit_student(public)
    assert vars(student).pop("guarantee_").epsilon == 200
    assert pickle.dumps(student) == pickle.dumps(KNeighborsClassifier(1).fit(public, Y[:30]))


def test_a_student_starts_unfitted_and_skips_abstentions():
    model = create_ensemble(method="confident-gnmax", threshold=8, max_answers=20).fit(X, Y)
    student = model.fit_student(PUBLIC[:30], KNeighborsClassifier(1).fit(X, Y))
    assert sum(label is None for label in model.student_labels_) == 10
    assert all(label in (truth, None) for label, truth in zip(model.student_labels_, Y, strict=False))
    assert student.n_samples_fit_ == 20


def test_refit_keeps_remaining_query_count():
    model = create_ensemble().fit(X, Y)
    model.predict(X[:20])
    with pytest.raises(pa.BudgetExceeded, match=r"plan has \d+ of"):
        model.fit(X, Y).predict(X[:11])
    assert len(model.predict(X[:10])) == 10


@pytest.mark.parametrize("duplicate", [clone, copy.deepcopy, lambda model: clone(make_pipeline(clone(model)))])
def test_a_clone_shares_the_queries_even_if_made_before_any_fit(duplicate):
    model = create_ensemble()
    other = duplicate(model)
    model.fit(X, Y).predict(X[:20])
    with pytest.raises(pa.BudgetExceeded, match=r"plan has \d+ of"):
        other.fit(X, Y).predict(X[:11])
    other.predict(X[:10])
    with pytest.raises(pa.BudgetExceeded, match=r"plan has \d+ of"):
        model.predict(X[:1])


def test_clone_that_answers_during_another_call_takes_the_budget(monkeypatch):
    model = create_ensemble().fit(X, Y)
    other, collect_ballots = clone(model).set_params(n_teachers=14).fit(X, Y), model._collect_ballots

    def collect_after_other_answers(queries):
        other.predict(queries)
        return collect_ballots(queries)

    monkeypatch.setattr(model, "_collect_ballots", collect_after_other_answers)
    with pytest.raises(pa.BudgetExceeded, match="other settings"):
        model.predict(X[:20])


def test_other_groups_or_teachers_renew_nothing_and_a_new_name_does():
    model = create_ensemble().fit(X, Y).fit(X, Y, groups=np.arange(600))
    model.predict(X[:20])
    for other in (model.fit(X, Y), clone(model).set_params(n_teachers=14).fit(X, Y)):
        with pytest.raises(pa.BudgetExceeded, match="other settings"):
            other.predict(X[:1])
    assert model.fit(X, Y, groups=np.arange(600)).plan_.remaining == 10
    assert len(model.set_params(name="second").fit(X, Y).predict(X[:30])) == 30


@pytest.mark.parametrize(
    "renew",
    [
        lambda model, pickled: clone(model).fit(X, Y),
        lambda model, pickled: copy.deepcopy(model),
        lambda model, pickled: pickle.loads(pickled),
        lambda model, pickled: pickle.loads(pickled).fit(X[:300], Y[:300]),
        lambda model, pickled: create_ensemble(RidgeClassifier(), epsilon=200, ledger=pa.Ledger(model.ledger.path)).fit(
            X, Y
        ),
    ],
    ids=["clone", "copy", "pickle", "refit", "restart"],
)
def test_nothing_renews_a_ledgers_queries(ledger, renew):
    model = create_ensemble(ledger=ledger).fit(X, Y)
    pickled = pickle.dumps(model)
    assert ledger.spent.epsilon == 0
    model.predict(X[:20])
    other = renew(model, pickled)
    with pytest.raises(pa.BudgetExceeded, match=r"plan has \d+ of"):
        other.predict(X[:11])
    other.predict(X[:10])
    with pytest.raises(pa.BudgetExceeded, match=r"plan has \d+ of"):
        model.fit_student(PUBLIC[:1])
    assert ledger.spent.epsilon == pytest.approx(200)


def test_ensemble_resumes_plan_charged_without_features(ledger):
    teachers = pa.Teachers(15, overlap=1, neighbors="replace", name="mine")
    plan = pa.plan_majority(teachers, classes=range(3), epsilon=200.0, delta=1e-6, queries=30, name="mine")
    plan.answer(np.zeros((20, 15), int), ledger=ledger)
    assert create_ensemble(ledger=ledger, name="mine").fit(X, Y).plan_.remaining == 10


@pytest.mark.parametrize("change", [{"name": "second"}, {"queries": 31}, {"n_teachers": 14}])
def test_another_name_or_plan_is_another_charge(ledger, change):
    for settings in ({}, change):
        create_ensemble(ledger=ledger, **settings).fit(X, Y).predict(X[:30])
    assert ledger.spent.epsilon == pytest.approx(400)


@pytest.mark.parametrize("neighbors", ["replace", "add-remove"])
def test_either_kind_of_ledger_is_charged_without_conversion(tmp_path, neighbors):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=200, delta=1e-6, neighbors=neighbors)
    model = create_ensemble(ledger=ledger).fit(X, Y)
    model.predict(X[:1])
    assert model.plan_.guarantee.neighbors == neighbors
    assert ledger.spent.epsilon == pytest.approx(200)


def test_a_group_reaches_one_teacher_and_is_the_unit(ledger):
    model = create_ensemble(KNeighborsClassifier(1), ledger=ledger).fit(X, Y, groups=["one person"] * 600)
    assert [teacher.model.n_samples_fit_ for teacher in model._teachers if teacher.model] == [600]
    model.predict(X[:1])
    assert model.guarantee_.unit == ledger.spent.unit == "group"


def test_only_a_seed_repeats_answers_and_it_marks_them(ledger):
    def predict_labels(**settings):
        return create_ensemble(epsilon=1.0, queries=60, method="gnmax", **settings).fit(X, Y).predict(X[:60]).tolist()

    assert predict_labels() != predict_labels()
    assert predict_labels(seed=3) == predict_labels(seed=3, ledger=ledger)
    assert not ledger.spent.private
    assert not create_ensemble(seed=3).fit(X, Y).guarantee_.private


@pytest.mark.slow
def test_worker_processes_train_the_same_teachers_and_collect_their_votes():
    serial, parallel = (
        create_ensemble(epsilon=20.0, seed=1, n_jobs=jobs).fit(X, Y).predict(X[:30]) for jobs in (None, 2)
    )
    caller = os.getpid()
    elsewhere = FunctionTransformer(lambda rows: rows if os.getpid() != caller else None)
    check = create_ensemble(make_pipeline(elsewhere, GaussianNB()), n_jobs=2).fit(X, Y).check_queries(X[:30])
    get_reusable_executor().shutdown()
    assert np.array_equal(serial, parallel)
    assert set(check.voters) == {15}


@pytest.mark.parametrize(
    ("model", "rows", "labels", "cause"),
    [
        (create_ensemble(LinearRegression()), X, Y, "is a regressor"),
        (create_ensemble(GaussianNB), X, Y, "must be a scikit-learn classifier"),
        (create_ensemble(SVC(kernel="precomputed")), X, Y, "precomputed"),
        (create_ensemble(LogisticRegression(C=-1)), X, Y, "synthetic rows.*'C' parameter"),
        (
            create_ensemble(make_pipeline(StandardScaler(), SVC())),
            pd.DataFrame({"a": "secret", "b": Y}),
            Y,
            "synthetic rows",
        ),
        (create_ensemble(), pd.DataFrame({"a": pd.date_range("2020", periods=600), "b": Y}), Y, "synthetic rows"),
        (create_ensemble(n_teachers=0), X, Y, "n_teachers"),
        (create_ensemble(queries=0), X, Y, "queries"),
        (create_ensemble(epsilon=0), X, Y, "epsilon"),
        (create_ensemble(classes=None), X, Y, "classes"),
        (create_ensemble(ledger="budget.db"), X, Y, "must be a Ledger"),
        (create_ensemble(), X, Y[1:], "one label for each of the 600 rows"),
        (create_ensemble(), X, [*Y[:-1], "secret"], "position 599 of y"),
        (create_ensemble(), "rows.csv", Y, "X must be an array"),
    ],
)
def test_bad_training_input_gets_one_line_that_quotes_no_value(model, rows, labels, cause):
    with pytest.raises(pa.InvalidInput, match=cause) as error:
        model.fit(rows, labels)
    assert "secret" not in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("queries", "cause"),
    [
        (X[:5, :2], "has 2 features"),
        (X[0], "Reshape"),
        (X[:0], "no rows"),
        (X[:5] * np.nan, "NaN"),
        ([["a", "b", "c"]], "holds text"),
    ],
)
def test_invalid_queries_charge_nothing(ledger, queries, cause):
    with pytest.raises(pa.InvalidInput, match=cause):
        create_ensemble(ledger=ledger).fit(X, Y).predict(queries)
    assert ledger.spent.epsilon == 0


def test_fit_student_spends_total_budget_without_queries():
    model = create_ensemble(n_teachers=60, epsilon=2.0, queries=None).fit(X, Y)
    with pytest.raises(pa.InvalidInput, match="queries="):
        model.predict(X[:1])
    assert model.fit_student(PUBLIC).score(X, Y) == 1
    assert np.mean(model.student_labels_ == Y) > 0.95  # one at a time, half would be wrong
    assert (model.guarantee_.epsilon, model.plan_.remaining) == (2.0, 0)
    for again, rows in ((model, PUBLIC), (clone(model).fit(X, Y), PUBLIC[:50])):
        with pytest.raises(pa.BudgetExceeded, match=r"plan has 0 of|other settings"):
            again.fit_student(rows)


def test_smoothing_uses_student_preprocessing():
    records = [{"colour": ("red", "green", "blue")[code]} for code in Y]
    model = create_ensemble(make_pipeline(DictVectorizer(), MultinomialNB()), n_teachers=30, epsilon=4.0, queries=600)
    model.fit(records, Y).fit_student(records[:599])
    assert np.mean(model.student_labels_ == Y[:599]) > 0.95


def test_a_student_whose_preprocessing_fails_costs_nothing_and_one_that_needs_labels_works():
    model = create_ensemble().fit(X, Y)
    with pytest.raises(pa.InvalidInput, match="student's preprocessing"):
        model.fit_student(PUBLIC[:30], make_pipeline(SelectKBest(k=-1), GaussianNB()))
    assert model.fit_student(PUBLIC[:30], make_pipeline(SelectKBest(k=2), GaussianNB())).score(X, Y) == 1
