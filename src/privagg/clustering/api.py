"""`k_medians`: validates the options, and passes the search to the driver."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from privagg.aggregation.driver import release_statistic
from privagg.aggregation.estimates import Estimates
from privagg.aggregation.options import DataOptions
from privagg.aggregation.statistic import Statistic
from privagg.clustering import assignment
from privagg.clustering.result import ClusterResult
from privagg.clustering.search import search_clusters
from privagg.data.rows import Rows
from privagg.errors import Arg, InvalidInput
from privagg.median import kernel
from privagg.median.forecast import get_min_rows
from privagg.median.scaled import scale_rows
from privagg.median.statistic import validate_geometry
from privagg.privacy.costs import Gaussian
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer
from privagg.privacy.release import Release
from privagg.privacy.series import Series

MAX_CLUSTERS = 256
"""Merging the cells takes time that is cubic in k."""
MAX_VALUES = 1_000_000
"""Of k times the column count. Each block of a pass holds a dozen times as many sums."""

_K = Arg("k", bare=True)


def k_medians(
    data: object,
    k: int,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    neighbors: Neighbors | None = None,
    scale: ArrayLike | None = None,
    columns: object = None,
    weights: object = None,
    groups: object = None,
    max_weight: float | None = None,
    ledger: Ledger | None = None,
    budget: Series | None = None,
    purpose: str | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> ClusterResult:
    """k centres with a low mean distance from each row to the nearest, under (epsilon, delta)-DP, with no bounds.

    A row with a missing or infinite entry is left out, and so are small groups of very distant rows, such as fill
    values. The number of rows is private. Guide: docs/clustering.md. Proof: docs/proofs/clustering.md.

    Args:
        data: Rows of numbers: an array, list, frame, tensor, sparse matrix, file's path or Dask collection. It is never
            modified.
        k: The number of clusters, from 1 to 256. Times the number of columns, it must be at most 1,000,000.
        epsilon: The total for this call.
        delta: The total for this call. It must be above 0.
        neighbors: "replace" protects replacing, adding or removing a row. "add-remove" protects only the last two, with
            half the noise. The default is the ledger's, or else "replace".
        scale: A public divisor for each column. Distances are measured after dividing.
        columns: The names of the columns to cluster. By default, all that have no other role.
        weights: A weight for each row, or the name of that column.
        groups: The person that each row belongs to, or the name of that column. The person is then what is protected,
            and the clusters are still those of the rows.
        max_weight: The cap on one person's total weight, or number of rows. By default it is chosen privately.
        ledger: Charged before any noise is drawn.
        budget: A series from `Ledger.series`, in place of `epsilon`, `delta` and `ledger`.
        purpose: The charge's label in the ledger.
        seed: Makes the result repeatable, and not private.
        progress: Whether to show a bar on standard error. By default, only for long jobs on a terminal.

    Raises:
        PrivaggError: For bad input or a ledger that can't pay. Nothing is charged.

    Examples:
        >>> points = np.random.default_rng(0).normal(size=(9000, 2)) + np.repeat([[10, 20], [50, 20]], [6000, 3000], 0)
        >>> pa.k_medians(points, 2, epsilon=1.0, delta=1e-6).value.round().tolist()
        [[10.0, 20.0], [50.0, 20.0]]
    """
    if (k := validate_integer("k", k)) > MAX_CLUSTERS:
        raise InvalidInput(t"{_K} must be at most {MAX_CLUSTERS}, not {k:,}")
    release = Release.from_arguments(
        epsilon=epsilon, delta=delta, neighbors=neighbors, ledger=ledger, budget=budget, purpose=purpose, seed=seed
    )
    release.get_key_budget(Gaussian())  # Rejects delta=0 before the data is read.
    options = DataOptions(columns=columns, weights=weights, groups=groups, max_weight=max_weight)
    prepare = partial(_prepare_search, k, scale, int(release.noise.sample_integers(2**63, 1)[0]))
    return cast(
        ClusterResult, release_statistic(data, prepare, release, options, merge_groups=False, progress=progress)
    )


def _prepare_search(k: int, scale: ArrayLike | None, public_seed: int, rows: Rows) -> Statistic[ClusterResult]:
    if k * rows.column_count > MAX_VALUES:
        raise InvalidInput(t"{_K} times the {rows.column_count:,} columns must be at most {MAX_VALUES:,}: lower either")
    _, divisors = validate_geometry(None, None, scale, rows.column_count)
    kernel.load_loops(rows.column_count)
    assignment.load_loops()

    @np.errstate(all="ignore")
    def estimate_clusters(rows: Rows, budget: KeyedFilter[GDP], _: object) -> Estimates:
        oracle = assignment.PartitionOracle(scale_rows(rows, divisors), budget)
        estimates = search_clusters(oracle, k, Noise(public_seed).generator)
        if divisors is None:
            return estimates
        return replace(estimates, value=estimates.value * divisors, noise=estimates.noise * divisors)

    def build_result(_: Estimates, **fields: Any) -> ClusterResult:
        return ClusterResult(**fields, scale=divisors)

    def get_min_row_count(per_key: GDP) -> float:
        return k * get_min_rows(per_key, max(rows.column_count, 2))  # One column uses the same kernel as two.

    return Statistic(f"{k}-medians", Gaussian(), estimate_clusters, build_result, get_min_row_count)
