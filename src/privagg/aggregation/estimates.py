"""What every estimator returns. Every field is public, or a function of noisy releases."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from privagg.data.rows import Rows
from privagg.privacy.selection import NoisyCounts


class Status(StrEnum):
    """Whether an entry of a result's `value` is reliable, and if not, why.

    Attributes:
        OK: The entry is reliable.
        TOO_FEW_ROWS: The budget requires more rows with a finite value.
        LEVEL_TOO_EXTREME: The budget requires more rows beyond this quantile. A more central one has a value.
        UNUSABLE_ROWS: Most rows have a missing, infinite or huge entry.
        NOT_CONVERGED: The search ended before it could verify the value.
        TOO_NOISY: The error bar is too wide for the rows' spread, so the value may lie far from most rows.
        AT_BOUNDARY: The value is at the edge of the given ball, so the median may lie outside it.
    """

    OK = auto()
    TOO_FEW_ROWS = auto()
    LEVEL_TOO_EXTREME = auto()
    UNUSABLE_ROWS = auto()
    NOT_CONVERGED = auto()
    TOO_NOISY = auto()
    AT_BOUNDARY = auto()


class Step(NamedTuple):
    """One step of a search: the share of the budget spent so far, the rows' distance, and the gradient's norm."""

    spent: float
    distance: float
    pull: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimates:
    """A statistic's values. Every array has a leading axis for the key.

    Attributes:
        value: Of shape (keys, columns), or (keys, quantiles, columns).
        noise: The typical privacy error of each entry of `value`, in its column's units.
        rows: Each key's noisy row count.
        rows_noise: The standard deviation of those counts.
        failures: For each status but OK, a mask over the keys or over the entries of `value`. The first match applies.
        rank_error: For each key, the maximum number of rows by which a value misses its rank, with 95% confidence.
        rank_noise: For each key and quantile, the typical error in rows.
        lower, upper: For quantiles, the confidence interval of each entry of `value`.
        counts, counts_noise: For each key and column, the noisy count of the rows with a value, and its deviation.
        levels: For each quantile, the level that was estimated, in every key.
        excess_bound, trace: Those of `MedianResult`, for the first key.
    """

    value: NDArray[np.float64]
    noise: NDArray[np.float64]
    rows: NDArray[np.float64]
    rows_noise: float = math.nan
    failures: Mapping[Status, NDArray[np.bool_]] = frozendict()
    notes: tuple[str, ...] = ()
    rank_error: NDArray[np.float64] | None = None
    rank_noise: NDArray[np.float64] | None = None
    lower: NDArray[np.float64] | None = None
    upper: NDArray[np.float64] | None = None
    counts: NDArray[np.float64] | None = None
    counts_noise: float = math.nan
    levels: NDArray[np.float64] | None = None
    excess_bound: float = math.inf
    trace: tuple[Step, ...] = ()

    def take_levels(self, indices: NDArray[np.intp] | int) -> Self:
        """Index the quantile axis of each per-entry array. An integer removes that axis."""
        failures = {status: mask if mask.ndim == 1 else mask[:, indices] for status, mask in self.failures.items()}
        arrays = {name: getattr(self, name) for name in ("value", "noise", "lower", "upper")}
        arrays = {name: array[:, indices] for name, array in arrays.items() if array is not None}
        return replace(self, **arrays, failures=failures)

    @property
    def status(self) -> NDArray[np.object_]:
        """The `Status` of each entry of `value`."""
        status = np.empty(self.value.shape, object)
        status.fill(Status.OK)
        for failure, mask in reversed(list(self.failures.items())):
            status[mask] = failure
        return status

    @property
    def reliable(self) -> NDArray[np.bool_]:
        """For each key, whether all its entries are OK."""
        return np.asarray(np.all(self.status == Status.OK, axis=tuple(range(1, self.value.ndim))))


type Estimator = Callable[[Rows, Any, NoisyCounts | None], Estimates]


def concatenate_estimates(parts: Sequence[Estimates]) -> Estimates:
    """The keys of all `parts`, in order, for a table. Fields without a key axis are those of the first."""
    names = ("value", "noise", "rows", "rank_error", "lower", "upper", "counts")
    columns = {name: [getattr(part, name) for part in parts] for name in names}
    arrays: dict[str, Any] = {name: np.concatenate(column) for name, column in columns.items() if column[0] is not None}
    status = np.concatenate([part.status for part in parts])
    failures = {failure: status == failure for part in parts for failure in part.failures}
    return replace(parts[0], **arrays, failures=failures, rank_noise=None)
