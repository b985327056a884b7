"""scikit-learn's own checks. The exceptions are listed in docs/integrations.md too."""

import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from privagg.integrations.sklearn import PrivateEnsembleClassifier

EXCEPTIONS = {
    "check_classifiers_classes": "classes are declared, since reading them from y would reveal a rare label",
    "check_estimators_empty_data_messages": "no records is a neighbour of one record, so fit accepts it",
    "check_estimators_nan_inf": "one record's NaN must not make fit raise",
    "check_dtype_object": "one record's odd cell must not make fit raise",
    "check_methods_sample_order_invariance": "each answer draws its own noise",
    "check_methods_subset_invariance": "each answer draws its own noise",
}

# The checks' data sets are tiny, so the budget leaves next to no noise. Without a seed, several would be skipped.
MODEL = PrivateEnsembleClassifier(
    RidgeClassifier(), n_teachers=3, classes=(0, 1, 2, 3), epsilon=1e9, delta=1e-6, queries=10**6, seed=0
)


@parametrize_with_checks([MODEL], expected_failed_checks=lambda _: EXCEPTIONS)
@pytest.mark.slow
def test_estimator_check(estimator, check):
    check(estimator)
