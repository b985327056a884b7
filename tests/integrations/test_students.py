"""What `fit_student` returns, and what it refuses before the charge."""

import multiprocessing
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import privagg as pa
from privagg.integrations import suggest_teachers
from privagg.integrations.sklearn import PrivateEnsembleClassifier
from privagg.integrations.sklearn.row_hashes import check_disjoint, hash_rows
from privagg.integrations.sklearn.student import train_student

RANDOM = np.random.default_rng(0)
X, PUBLIC = RANDOM.normal(size=(4000, 3)), RANDOM.normal(size=(600, 3))
Y = (RANDOM.random(4000) < expit(X[:, 2] - 3)).astype(int)  # 7% positive, and almost never the likelier class
RISKS = expit(PUBLIC[:, 2] - 3)


def create_ensemble(estimator=None, **settings):
    defaults = {"n_teachers": 20, "classes": [0, 1], "epsilon": 20.0, "delta": 1e-6, "seed": 0}
    return PrivateEnsembleClassifier(GaussianNB() if estimator is None else estimator, **defaults | settings)


def compute_skill(risks):
    return 1 - np.mean((risks - RISKS) ** 2) / RISKS.var()


@pytest.fixture
def ledger(tmp_path):
    return pa.Ledger(tmp_path / "budget.db", epsilon=100, delta=1e-4)


@pytest.mark.parametrize(("teacher", "min_skill"), [(GaussianNB(), 0.85), (RidgeClassifier(), 0.6)])
def test_rare_class_probabilities_are_estimated_from_probabilities_or_scores(teacher, min_skill):
    model = create_ensemble(teacher).fit(X, Y)
    student = model.fit_student(PUBLIC, LogisticRegression())
    assert compute_skill(model.student_probabilities_[:, 1]) > min_skill
    assert compute_skill(student.predict_proba(PUBLIC)[:, 1]) > min_skill
    assert student.guarantee_ == model.guarantee_


@pytest.mark.parametrize(
    "student",
    [
        make_pipeline(SelectKBest(k=1), LogisticRegression()),
        LinearDiscriminantAnalysis(),
        RandomForestClassifier(10, random_state=0),
    ],
    ids=["supervised preprocessing", "no sample weights", "bootstrap"],
)
def test_students_learn_a_class_that_is_never_the_top_one(student):
    risks = np.minimum(RISKS, 0.45)
    fitted = train_student(student, PUBLIC, np.column_stack([1 - risks, risks]), np.arange(2))
    assert compute_skill(fitted.predict_proba(PUBLIC)[:, 1]) > 0.7


@settings(max_examples=15)
@given(arrays(float, (12, 3), elements=st.floats(-1000, 1000)))
def test_a_student_can_be_fitted_on_any_probabilities(logits):
    probabilities = softmax(logits, axis=1)
    assert train_student(GaussianNB(), PUBLIC[:12], probabilities, np.arange(3)).classes_.tolist() == [0, 1, 2]
    assert len(train_student(RidgeClassifier(), PUBLIC[:12], probabilities, np.arange(3)).classes_) > 1


def test_a_student_that_cannot_be_fitted_is_refused_without_charge(ledger):
    with pytest.raises(pa.InvalidInput, match=r"student can't be fitted.*'C' parameter"):
        create_ensemble(ledger=ledger).fit(X, Y).fit_student(PUBLIC, LogisticRegression(C=-1))
    assert not ledger.charges


def test_abstention_on_every_row_gives_a_constant_student_and_a_warning():
    model = create_ensemble(n_teachers=40, method="confident-gnmax", threshold=40, epsilon=1e6).fit(X[:60], Y[:60])
    with pytest.warns(UserWarning, match="no row has a label"):
        assert isinstance(model.fit_student(PUBLIC[:10]), DummyClassifier)


class InvalidProbabilities(GaussianNB):
    def predict_proba(self, X):
        return np.resize([np.inf, np.nan, -3.0, 1e300], (len(X), 2))


def test_invalid_probabilities_are_replaced_by_votes():
    model = create_ensemble(InvalidProbabilities()).fit(X, X[:, 0] > 0)
    model.fit_student(PUBLIC, GaussianNB())
    assert np.mean(model.student_labels_ == (PUBLIC[:, 0] > 0)) > 0.95


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"classes": range(10), "n_teachers": 40}, r"about 201 teachers, or epsilon=6\.0"),
        ({"n_teachers": 300}, "2 rows"),
    ],
)
def test_a_student_near_chance_is_refused_without_charge(ledger, changes, cause):
    with pytest.raises(pa.NotEnoughData, match=cause):
        create_ensemble(epsilon=1.0, ledger=ledger, **changes).fit(X[:400], Y[:400]).fit_student(PUBLIC)
    assert not ledger.charges


@pytest.mark.slow
def test_suggested_teachers_give_a_useful_student_on_small_data():
    labels = np.arange(7000) % 10
    random = np.random.default_rng(0)
    rows = random.normal(random.normal(0, 0.6, (10, 64))[labels])
    count = suggest_teachers(2000, 10, epsilon=1.0, delta=1e-6)
    model = create_ensemble(RidgeClassifier(), n_teachers=count, classes=range(10), epsilon=1.0)
    student = model.fit(rows[:2000], labels[:2000]).fit_student(rows[2000:6000])
    assert student.score(rows[6000:], labels[6000:]) > 0.8


def test_private_rows_are_refused_as_public_without_charge(ledger):
    model = create_ensemble(ledger=ledger).fit(X, Y)
    with pytest.raises(pa.InvalidInput, match="holds private rows"):
        model.fit_student(np.vstack([PUBLIC, X[:20]]))
    assert not ledger.charges
    published = pickle.dumps((model.fit_student(PUBLIC), model.plan_, model.guarantee_))
    assert not any(digest.tobytes() in published for digest in hash_rows(X))


@pytest.mark.parametrize(
    "form", [np.float32, np.ndarray.tolist, sparse.csr_array, pd.DataFrame, pl.DataFrame, lambda x: x.astype(object)]
)
def test_row_hashes_do_not_depend_on_the_container(form):
    rows = np.array([[0.1, 0.0, np.nan], [0.0, 0.1, np.nan], [1.0, -0.0, 3.0]])
    assert np.array_equal(hash_rows(form(rows)), hash_rows(rows))
    assert len(set(hash_rows(rows))) == 3


@settings(max_examples=30)
@given(st.integers(2, 10**6), st.floats(1, 4), st.sampled_from([50, 1000, 5000]), st.booleans())
def test_only_private_rows_are_refused_where_rows_coincide_by_chance(value_count, skew, public_count, deduplicate):
    values = (np.random.default_rng(value_count).random(2000 + public_count) ** skew * value_count).astype(np.uint64)
    private, public = values[:2000], values[2000:]
    check_disjoint(np.unique(private) if deduplicate and public_count > 50 else private, public)
    with pytest.raises(pa.InvalidInput, match="holds private rows"):
        check_disjoint(private, private[::-1])


def test_each_student_is_a_release_of_a_series(ledger):
    series = ledger.series("folds", epsilon=40.0, delta=1e-6, releases=2)
    model = create_ensemble(epsilon=None, delta=None, budget=series, seed=None)
    scores = cross_val_score(model, X, Y, cv=2, scoring=lambda fold, *test: fold.fit_student(PUBLIC).score(*test))
    assert (scores > 0.9).all()
    assert (series.remaining, ledger.spent.epsilon, model.fit(X, Y).guarantee_) == (0, 40, series.total)
    with pytest.raises(pa.BudgetExceeded, match="of the series"):
        model.fit_student(PUBLIC)


def test_a_second_ensemble_with_the_same_name_is_told_to_change_it(ledger):
    create_ensemble(ledger=ledger).fit(X, Y).fit_student(PUBLIC[:30])
    with pytest.raises(pa.BudgetExceeded, match="a new name="):
        create_ensemble(RidgeClassifier(), ledger=ledger).fit(X, Y).fit_student(PUBLIC[:30])


def fit_and_predict(model):
    try:
        return len(model.fit(X, Y).predict(PUBLIC[:6]))
    except pa.PrivaggError as error:
        return error.parameter


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.slow
def test_a_copy_in_another_process_answers_only_with_a_ledger(ledger):
    local, counted = (create_ensemble(n_teachers=5, queries=10, epsilon=100.0, ledger=each) for each in (None, ledger))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(fit_and_predict, [local, counted, counted]) == ["ledger", 6, "name"]
        fitted_elsewhere = pool.apply(local.fit, (X, Y))
    assert len(fitted_elsewhere.predict(PUBLIC[:6])) == 6
    assert fit_and_predict(pickle.loads(pickle.dumps(local))) == "name"
