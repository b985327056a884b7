"""`quantile`: the public function."""

from functools import partial
from typing import Any, Unpack, overload

from numpy.typing import ArrayLike

from privagg.aggregation.driver import release_statistic
from privagg.aggregation.options import DataOptions, KeyColumns, Options, Totals
from privagg.aggregation.result import TableResult
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.release import Release
from privagg.privacy.series import Series
from privagg.quantiles.result import QuantileResult
from privagg.quantiles.statistic import prepare_statistic, validate_options


class _Options(Options, total=False):
    bounds: tuple[Any, Any] | None
    confidence: float | None


@overload
def quantile(data: object, q: ArrayLike, *, per: None = None, **options: Unpack[_Options]) -> QuantileResult: ...
@overload
def quantile(data: object, q: ArrayLike, *, per: KeyColumns, **options: Unpack[_Options]) -> TableResult: ...
def quantile(
    data: object,
    q: ArrayLike,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    neighbors: Neighbors | None = None,
    columns: object = None,
    weights: object = None,
    groups: object = None,
    max_weight: float | None = None,
    per: KeyColumns | None = None,
    keys: object = None,
    max_keys: int | None = None,
    totals: Totals = False,
    bounds: tuple[Any, Any] | None = None,
    confidence: float | None = 0.95,
    ledger: Ledger | None = None,
    budget: Series | None = None,
    purpose: str | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> QuantileResult | TableResult:
    """Quantiles of each column, under (epsilon, delta)-DP in total, with no bounds on the values.

    Where many rows tie at a quantile, the answer is their exact value. Missing cells are skipped column by column, and
    an infinite cell counts as a very large or very small value. The number of rows stays private. With too few rows, a
    value is NaN, and its `status` says why. Guide: docs/quantiles.md. Proof: docs/proofs/quantiles.md.

    Args:
        data: Rows of numbers: an array, list, frame, tensor, file's path or Dask collection. It is never modified.
        q: A level from 0 to 1, or a list of up to 1,001 in any order. A level with too few rows beyond it is NaN.
            Only 0 and 1 move inward, and the result is labelled with the levels used.
        epsilon: The total for this call, over all columns, quantiles and keys.
        delta: 0 by default. A delta lowers the error for many columns and quantiles, and is spent only if it helps.
        neighbors: "replace" protects replacing, adding or removing a row. "add-remove" protects only the last two, with
            half the error. The default is the ledger's, or else "replace".
        columns: For a frame or a file, the names of the value columns. By default, all that have no other role.
        weights: A survey weight for each row, or the name of that column. A negative, missing or infinite one is 0.
        groups: The person that each row belongs to, or the name of that column. The person is what is protected, and
            the answer is still the quantile of the rows.
        max_weight: The cap on one person's total weight, over all rows and keys. A row weighs 1 without `weights`. By
            default it is chosen privately, with up to a tenth of the budget.
        per: The key columns' names, or a key for each row. The result is then a table, with answers for each key.
        keys: The public list of keys. Without it, keys are selected privately, which needs a delta above 0.
        max_keys: With `groups`, the most keys that one person counts in, drawn at random. By default, the cap decides.
        totals: True adds every margin of the table. A list adds those that keep each listed subset of `per`, and `[]`
            is the grand total. A margin's key has `ALL` in the other columns. The budget is divided automatically.
        bounds: Public limits (low, high) for all columns. Every cell then gets a number between them.
        confidence: Of the interval from `lower` to `upper`, from 0.5 to 0.999999. None spends nothing on intervals.
        ledger: Charged before any noise is drawn.
        budget: A series from `Ledger.series`, in place of `epsilon`, `delta` and `ledger`.
        purpose: The charge's label in the ledger.
        seed: Makes the result repeatable, and not private.
        progress: Whether to show a bar on standard error. By default, only for long jobs on a terminal.

    Raises:
        NotEnoughData: Only for "replace" without `per`. It is free and isn't private, so keep it to yourself.
        PrivaggError: For bad input or a ledger that can't pay. Nothing is charged.

    Examples:
        >>> pay = np.random.default_rng(0).lognormal(10, 0.5, size=5000)
        >>> pa.quantile(pay, [0.25, 0.5, 0.75], epsilon=1.0).value.shape
        (3, 1)
    """
    release = Release.from_arguments(
        epsilon=epsilon,
        delta=delta,
        neighbors=neighbors,
        ledger=ledger,
        budget=budget,
        purpose=purpose,
        seed=seed,
        pure=True,
    )
    options = validate_options(q, confidence, bounds, release)
    prepare = partial(prepare_statistic, options, release, per is not None)
    data_options = DataOptions(
        columns=columns,
        weights=weights,
        groups=groups,
        max_weight=max_weight,
        per=per,
        keys=keys,
        max_keys=max_keys,
        totals=totals,
    )
    return release_statistic(data, prepare, release, data_options, merge_groups=False, progress=progress)
