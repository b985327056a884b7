"""A classifier from each class's private geometric median. Proof: docs/proofs/clustering.md."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from privagg.data.sources.memory import check_aligned
from privagg.errors import Arg, InvalidInput, Message
from privagg.integrations.sklearn.fit_guard import FitGuard, ReleasingEstimator
from privagg.integrations.sklearn.inputs import read_labels
from privagg.integrations.sklearn.leaks import check_preceding_steps
from privagg.median.api import geometric_median
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.series import Series
from privagg.voting.inputs.labels import Classes
from privagg.voting.request import check_classes


class PrivateNearestCentroid(ClassifierMixin, ReleasingEstimator):  # type: ignore[misc]
    """Predicts the class whose private geometric median is nearest. It needs no bounds and no public rows.

    The fitted classifier is safe to publish, and its predictions are free. Each `fit` is a release. Without a ledger or
    a series, an estimator and its clones can be fitted once in all. The other parameters are `geometric_median`'s.

    Args:
        classes: Every possible label. They are declared because the labels that occur are private.

    Attributes:
        centroids_: Of shape (classes, features). NaN for a class with too few rows, which is never predicted.
        result_: The `TableResult`, with each class's noisy size and whether its centroid is reliable.
        guarantee_: What the fit cost.
    """

    def __init__(
        self,
        *,
        classes: Iterable[Any],
        epsilon: float | None = None,
        delta: float | None = None,
        neighbors: Neighbors | None = None,
        scale: ArrayLike | None = None,
        ledger: Ledger | None = None,
        budget: Series | None = None,
        purpose: str | None = None,
        seed: int | None = None,
    ) -> None:
        self.classes = classes
        self.epsilon = epsilon
        self.delta = delta
        self.neighbors = neighbors
        self.scale = scale
        self.ledger = ledger
        self.budget = budget
        self.purpose = purpose
        self.seed = seed
        self._guard = FitGuard()

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Release the centroids. With `groups`, one key for each row, the guarantee is for a whole group."""
        check_preceding_steps(owner=type(self).__name__)
        if self.classes is None:
            raise InvalidInput(t"{Arg('classes', bare=True)} must list every possible label: those in y are private")
        classes = Classes(check_classes(self.classes))
        check_aligned(X, groups)
        rows, keys = self._validate_rows(X, reset=True), np.arange(len(classes.labels))
        codes = read_labels(y, classes, len(rows))
        self.result_ = self._run_release(geometric_median, rows, per=codes, keys=keys, groups=groups)
        self.centroids_, self.guarantee_ = self.result_.value, self.result_.guarantee
        self.classes_ = classes.decode_labels(keys)
        self._divisors = np.array(1.0 if self.scale is None else self.scale, np.float64)
        if (is_blank := np.isnan(self.centroids_).any(axis=1)).any():
            labels, epsilon = self.classes_[is_blank].tolist(), Arg("epsilon", bare=True)
            warnings.warn(
                Message(t"classes {labels} have too few rows for this {epsilon}, and get no centroid"), stacklevel=2
            )
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row's nearest centroid, in the columns where that row has a finite value."""
        check_is_fitted(self, "result_")
        rows = self._validate_rows(X, reset=False)
        is_present = np.isfinite(rows)
        with np.errstate(all="ignore"):
            squares = [np.sum(((rows - point) / self._divisors) ** 2, 1, where=is_present) for point in self.centroids_]
        is_blank = np.isnan(self.centroids_).any(axis=1, keepdims=True)
        return np.asarray(self.classes_[np.argsort(np.where(is_blank, np.nan, squares), axis=0, stable=True)[0]])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags
