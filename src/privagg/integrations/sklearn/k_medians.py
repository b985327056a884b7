"""`k_medians` as a scikit-learn clusterer. Proof: docs/proofs/clustering.md."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from privagg.clustering.api import k_medians
from privagg.data.sources.memory import check_aligned
from privagg.integrations.sklearn.fit_guard import FitGuard, ReleasingEstimator
from privagg.integrations.sklearn.leaks import check_preceding_steps
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.series import Series


class PrivateKMedians(ClusterMixin, ReleasingEstimator):  # type: ignore[misc]
    """Private k-medians, in place of `KMeans`. The parameters after `n_clusters` are those of `k_medians`.

    Each `fit` is a release. Without a ledger or a series, an estimator and its clones can be fitted once in all.

    Attributes:
        cluster_centers_: Of shape (n_clusters, features). NaN for the clusters beyond those that the rows support.
        result_: The `ClusterResult`, with the noisy sizes and which centres are reliable.
        guarantee_: What the fit cost.
        labels_: Each training row's cluster. It is NOT private, so pickles and copies leave it out.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        neighbors: Neighbors | None = None,
        scale: ArrayLike | None = None,
        ledger: Ledger | None = None,
        budget: Series | None = None,
        purpose: str | None = None,
        seed: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.epsilon = epsilon
        self.delta = delta
        self.neighbors = neighbors
        self.scale = scale
        self.ledger = ledger
        self.budget = budget
        self.purpose = purpose
        self.seed = seed
        self._guard = FitGuard()

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Release the centres. With `groups`, one key for each row, the guarantee is for a whole group."""
        check_preceding_steps(owner=type(self).__name__)
        check_aligned(X, groups)
        rows = self._validate_rows(X, reset=True)
        self.result_ = self._run_release(k_medians, rows, self.n_clusters, groups=groups)
        self.cluster_centers_, self.guarantee_ = self.result_.value, self.result_.guarantee
        self.labels_ = self.result_.predict(rows)
        return self

    def predict(self, X: Any) -> NDArray[np.int64]:
        """The index of each row's nearest centre, or -1 for a row with a missing entry. It spends nothing."""
        check_is_fitted(self, "result_")
        return self.result_.predict(self._validate_rows(X, reset=False))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "labels_"}
