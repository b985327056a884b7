import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

import privagg as pa
from privagg.integrations import suggest_teachers
from privagg.integrations.sklearn import PrivateEnsembleClassifier


@given(st.integers(1, 10**12), st.integers(2, 1000), st.floats(1e-3, 100))
def test_suggestion_is_monotone_in_records_and_epsilon(records, classes, epsilon):
    count = suggest_teachers(records, classes, epsilon=epsilon, delta=1e-6)
    assert pa.Teachers(count).count <= records
    assert suggest_teachers(2 * records, classes, epsilon=epsilon, delta=1e-6) >= count
    assert suggest_teachers(records, classes, epsilon=epsilon / 2, delta=1e-6) >= count


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "epsilon"), [(2, 0.5), (5, 2.0)])
def test_suggestion_is_competitive_with_quarter_and_quadruple(classes, epsilon):
    # The rule was fitted to other data and other models.
    X, y = make_classification(14_000, 15, n_informative=8, n_classes=classes, n_clusters_per_class=1, random_state=1)
    budget = {"epsilon": epsilon, "delta": 1e-6}

    def measure_accuracy(teachers, seed):
        options = {"classes": range(classes), "method": "gnmax", "seed": seed}  # "auto" refuses too few teachers
        model = PrivateEnsembleClassifier(GaussianNB(), teachers, **options, **budget)
        return model.fit(X[:10_000], y[:10_000]).fit_student(X[10_000:12_000]).score(X[12_000:], y[12_000:])

    count = suggest_teachers(10_000, classes, **budget)
    fewer, suggested, more = (
        np.mean([measure_accuracy(each, 0), measure_accuracy(each, 1)]) for each in (count // 4, count, 4 * count)
    )
    assert suggested > max(fewer, more) - 0.01
    assert suggested > min(fewer, more) + 0.02
