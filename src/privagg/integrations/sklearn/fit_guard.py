"""Stops refits and clones from spending an estimator's budget again. Proof: docs/proofs/clustering.md."""

import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from privagg.errors import Arg, BudgetExceeded, InvalidInput, NotEnoughData
from privagg.voting.process_local import ProcessLocal

_RELEASE_PARAMETERS = ("epsilon", "delta", "neighbors", "scale", "ledger", "budget", "purpose", "seed")


class FitGuard:
    """Admits one release. Copies in one process share it, and a copy in another process admits none."""

    def __init__(self) -> None:
        self._lock = ProcessLocal(threading.Lock())

    def run_once[R](self, release: Callable[[], R]) -> R:
        if (lock := self._lock.get_value()) is None:
            raise InvalidInput(
                t"{Arg('ledger')} is required, because this estimator is a copy from another process, "
                t"where its budget may be spent too: give it a ledger, or fit it in the process that created it"
            )
        if not lock.acquire(blocking=False):
            raise BudgetExceeded(
                t"this estimator, or a clone, has spent its budget on an earlier fit: give it a {Arg('ledger')}, "
                t"which is charged for each fit, or create a new estimator, which spends more privacy"
            )
        try:
            return release()
        except InvalidInput, NotEnoughData:  # These precede the noise.
            lock.release()
            raise


class ReleasingEstimator(BaseEstimator):  # type: ignore[misc]
    """Base of the estimators whose `fit` is a release. A subclass's `__init__` sets `_guard`."""

    _guard: FitGuard

    def _run_release[R](self, function: Callable[..., R], *arguments: object, **options: object) -> R:
        def release() -> R:
            return function(*arguments, **options, **{name: getattr(self, name) for name in _RELEASE_PARAMETERS})

        is_counted = self.ledger is not None or self.budget is not None
        return release() if is_counted or self.seed is not None else self._guard.run_once(release)

    def _validate_rows(self, X: Any, *, reset: bool) -> NDArray[Any]:
        """One row's NaN must not make `fit` raise."""
        rows = validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False)
        return np.asarray(rows)

    def __sklearn_clone__(self) -> Self:
        cloned: Self = super().__sklearn_clone__()
        cloned._guard = self._guard
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seed is None
        return tags
