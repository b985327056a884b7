"""`geometric_median`: validates the options, and passes the chosen method to the driver."""

from typing import Unpack, overload

from numpy.typing import ArrayLike

from privagg.aggregation.driver import release_statistic
from privagg.aggregation.options import DataOptions, KeyColumns, Options, Totals
from privagg.aggregation.result import TableResult
from privagg.aggregation.statistic import Statistic
from privagg.data.rows import Rows
from privagg.errors import Arg, InvalidInput
from privagg.median import papers
from privagg.median.result import MedianResult
from privagg.median.statistic import prepare_adaptive, prepare_published, validate_geometry
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.parameters import validate_choice
from privagg.privacy.release import Release
from privagg.privacy.series import Series

METHODS = ("adaptive", *papers.METHODS)

_MIN_BUDGET = 1e-30


class MedianOptions(Options, total=False):
    method: str
    center: ArrayLike | None
    radius: float | None
    min_radius: float | None
    alpha: float | None
    scale: ArrayLike | None


@overload
def geometric_median(data: object, *, per: None = None, **options: Unpack[MedianOptions]) -> MedianResult: ...
@overload
def geometric_median(data: object, *, per: KeyColumns, **options: Unpack[MedianOptions]) -> TableResult: ...
def geometric_median(
    data: object,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    neighbors: Neighbors | None = None,
    method: str = "adaptive",
    center: ArrayLike | None = None,
    radius: float | None = None,
    min_radius: float | None = None,
    alpha: float | None = None,
    scale: ArrayLike | None = None,
    columns: object = None,
    weights: object = None,
    groups: object = None,
    max_weight: float | None = None,
    per: KeyColumns | None = None,
    keys: object = None,
    max_keys: int | None = None,
    totals: Totals = False,
    ledger: Ledger | None = None,
    budget: Series | None = None,
    purpose: str | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> MedianResult | TableResult:
    """The point with the least mean distance to the rows, under (epsilon, delta)-DP, with no bounds on the values.

    That is one central point, and not a list of each column's median, for which there is `quantile`. A row with a
    missing or infinite entry is left out. The default method keeps the number of rows private, and marks an answer
    that it couldn't check as unreliable. Guide: docs/median.md. Proof: docs/proofs/adaptive-median.md.

    Args:
        data: Rows of numbers: an array, list, frame, tensor, sparse matrix, file's path or Dask collection. It is never
            modified.
        epsilon: The total for this call, over all keys.
        delta: The total for this call. It must be above 0 for several columns. One column needs none, and spends none.
        neighbors: "replace" protects replacing, adding or removing a row. "add-remove" protects only the last two, with
            half the noise. The default is the ledger's, or else "replace".
        method: "adaptive" needs no bounds. The published methods, in docs/median-methods.md, reveal the number of rows.
        center: A public guess at the median; the origin by default.
        radius: Confines the answer to this distance from `center`, which lets far fewer rows do.
        min_radius: For the published methods, the least spread that the rows may have.
        alpha: For the published methods, the excess to aim for.
        scale: A public divisor for each column. Distances, and so both radii, are measured after dividing.
        columns: For a frame or a file, the names of the value columns. By default, all that have no other role.
        weights: A survey weight for each row, or the name of that column. A negative, missing or infinite one is 0.
        groups: The person that each row belongs to, or the name of that column. The person is what is protected, and
            their rows in one key become one row, of each column's median.
        max_weight: The cap on one person's total weight, over all rows and keys. A row weighs 1 without `weights`. By
            default it is chosen privately, with up to a tenth of the budget.
        per: The key columns' names, or a key for each row. The result is then a table, with an answer for each key.
        keys: The public list of keys. Without it, keys are selected privately.
        max_keys: With `groups`, the most keys that one person counts in, drawn at random. By default, the cap decides.
        totals: True adds every margin of the table. A list adds those that keep each listed subset of `per`, and `[]`
            is the grand total. A margin's key has `ALL` in the other columns. The budget is divided automatically.
        ledger: Charged before any noise is drawn.
        budget: A series from `Ledger.series`, in place of `epsilon`, `delta` and `ledger`.
        purpose: The charge's label in the ledger.
        seed: Makes the result repeatable, and not private.
        progress: Whether to show a bar on standard error. By default, only for long jobs on a terminal.

    Raises:
        NotEnoughData: Only for "replace" without `per` or `radius`. It is free, so keep its message to yourself.
        PrivaggError: For bad input or a ledger that can't pay. Nothing is charged.

    Examples:
        >>> points = np.random.default_rng(0).normal([48.85, 2.35], 0.03, size=(5000, 2))
        >>> pa.geometric_median(points, epsilon=1.0, delta=1e-6).value.round().tolist()
        [49.0, 2.0]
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
    if max(release.epsilon, release.delta) < _MIN_BUDGET:
        raise InvalidInput(t"{Arg('epsilon', bare=True)} or {Arg('delta', bare=True)} must be at least {_MIN_BUDGET:g}")
    if validate_choice("method", method, METHODS) != "adaptive":
        release.check_public_count()
        if per is not None:
            raise InvalidInput(t"{Arg('per')} requires the default method: the published ones reveal the row count")
        if weights is not None or max_weight is not None:
            raise InvalidInput(t"{Arg('weights')} and {Arg('max_weight')} require the default {Arg('method')}")
        progress = False  # they read the rows once, before the charge
    elif min_radius is not None or alpha is not None:
        raise InvalidInput(t"{Arg('min_radius')} and {Arg('alpha')} require a published {Arg('method')}: omit them")

    def prepare_method(rows: Rows) -> Statistic[MedianResult]:
        ball, divisors = validate_geometry(center, radius, scale, rows.column_count)
        if method == "adaptive":
            return prepare_adaptive(rows, ball, divisors, release, is_table=per is not None)
        return prepare_published(
            rows, ball, divisors, release, method, radius=radius, min_radius=min_radius, alpha=alpha
        )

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
    return release_statistic(data, prepare_method, release, data_options, merge_groups=True, progress=progress)
