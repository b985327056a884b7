"""PrivateKMedians and PrivateNearestCentroid."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import privagg as pa
from privagg.integrations.sklearn import PrivateKMedians, PrivateNearestCentroid

BUDGET = {"epsilon": 2.0, "delta": 1e-6}
LABELS = np.repeat(["cat", "dog"], [600, 400])
ROWS = np.random.default_rng(0).normal(size=(1000, 3)) + np.where(LABELS == "dog", 20, 0)[:, None]

parametrize_estimator = pytest.mark.parametrize(
    "create",
    [partial(PrivateKMedians, 2, **BUDGET), partial(PrivateNearestCentroid, classes=["cat", "dog"], **BUDGET)],
    ids=["k-medians", "nearest centroid"],
)

# The checks' data sets are tiny, so the budget leaves next to no noise. The exception is in docs/clustering.md too.
CHECKED = {"epsilon": 1e6, "delta": 1e-6, "seed": 0}
EXCEPTIONS = {"check_classifiers_classes": "classes are declared, since reading them from y would reveal a rare label"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:classes .* get no centroid")
@parametrize_with_checks(
    [PrivateKMedians(3, **CHECKED), PrivateNearestCentroid(classes=(0, 1, 2, 3), **CHECKED)],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_estimator_check(estimator, check):
    check(estimator)


def test_pickle_omits_training_labels():
    model = PrivateKMedians(2, **BUDGET).fit(ROWS)
    np.testing.assert_array_equal(model.labels_, LABELS == "dog")
    published = pickle.loads(pickle.dumps(model))
    assert not hasattr(published, "labels_")
    np.testing.assert_array_equal(published.predict(ROWS), model.labels_)


def test_class_without_rows_is_never_predicted():
    with pytest.warns(UserWarning, match=r"\['bird'\] have too few rows"):
        model = PrivateNearestCentroid(classes=["bird", "cat", "dog"], seed=0, **BUDGET).fit(ROWS, LABELS)
    assert model.score(ROWS, LABELS) == 1
    assert model.predict([[np.nan, 19, np.inf], [np.nan] * 3]).tolist() == ["dog", "cat"]


def test_scale_applies_to_predictions():
    rows = ROWS * [1, 1, 0] + np.random.default_rng(1).normal(size=ROWS.shape) * [0, 0, 1e6]
    model = PrivateNearestCentroid(classes=["cat", "dog"], scale=[1, 1, 1e6], seed=0, **BUDGET).fit(rows, LABELS)
    assert model.score(rows, LABELS) == 1


@parametrize_estimator
def test_copies_share_one_fit_without_ledger(create):
    model = create()
    copies = [model, clone(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    with pytest.raises(pa.InvalidInput, match="scale"):
        clone(model).set_params(scale=-1).fit(ROWS, LABELS)
    model.fit(ROWS, LABELS)
    for each in [*copies, clone(model).set_params(epsilon=3.0)]:
        with pytest.raises(pa.BudgetExceeded, match="earlier fit"):
            each.fit(ROWS, LABELS)


@parametrize_estimator
def test_ledger_is_charged_for_each_fit(create, tmp_path):
    model = create(ledger=pa.Ledger(tmp_path / "ledger", epsilon=4.0, delta=1e-5))
    clone(model).fit(ROWS, LABELS).fit(ROWS, LABELS)
    with pytest.raises(pa.BudgetExceeded, match="ledger"):
        model.fit(ROWS, LABELS)


@pytest.mark.slow
def test_parallel_jobs_require_ledger(tmp_path):
    model = PrivateNearestCentroid(classes=["cat", "dog"], **BUDGET)
    with pytest.raises(pa.InvalidInput, match="another process"):
        cross_val_score(model, ROWS, LABELS, cv=2, n_jobs=2, error_score="raise")
    ledger = pa.Ledger(tmp_path / "ledger", epsilon=10.0, delta=1e-5)
    cross_val_score(model.set_params(ledger=ledger), ROWS, LABELS, cv=2, n_jobs=2, error_score="raise")
    assert ledger.spent.epsilon == pytest.approx(4.0)


@parametrize_estimator
def test_pipeline_step_must_not_learn_from_rows(create):
    model = create()
    with pytest.raises(pa.InvalidInput, match=f"StandardScaler, before {type(model).__name__}"):
        make_pipeline(StandardScaler(), model).fit(ROWS, LABELS)
    pipeline = make_pipeline(FrozenEstimator(StandardScaler().fit([[0, 0, 0], [2, 2, 2]])), model).fit(ROWS, LABELS)
    assert len(set(pipeline.predict(ROWS))) == 2
