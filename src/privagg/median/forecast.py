"""What accuracy to expect, and how much data is enough, from public numbers alone."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from privagg.aggregation.driver import PER_HINT
from privagg.display import Report
from privagg.errors import Arg, NotEnoughData
from privagg.privacy.costs import BoundedRange, Gaussian
from privagg.privacy.gaussian import bisect_maximum
from privagg.privacy.guarantee import Neighbors, Unit
from privagg.privacy.parameters import validate_integer
from privagg.privacy.release import Release
lazy from privagg.quantiles import estimate, requirements
lazy from privagg.quantiles.median import get_rank_noise

_USEFUL_SHARE = 0.75  # of the budget; the rest goes to counting, the coarse search and the error bar
_MIN_ROWS_TIMES_MU, _ROWS_TIMES_MU_PER_ROOT_COLUMN = 25, 6  # above which nearly every search succeeds
_MAX_EPSILON = 1e12


@dataclass(frozen=True, repr=False)
class Forecast(Report):
    """The default method's typical accuracy on one round cloud of rows.

    Attributes:
        excess: By what part the answer's mean distance to the rows exceeds the least possible.
        relative_error: The distance from the answer to the median, over a typical row's distance from the median.
        enough: Whether the rows are enough without `center` and `radius`. If not, the figures are a best case.
        rows_needed: The fewest rows that are.
    """

    excess: float
    relative_error: float
    enough: bool
    rows_needed: int

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return asdict(self)

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        return "Forecast for a private geometric median", [
            ("excess", f"{self.excess:.2g}"),
            ("error", f"{self.relative_error:.2g} times a typical row's distance from the median"),
            ("enough rows", f"{'yes' if self.enough else 'no'}; {self.rows_needed:,} do without center and radius"),
        ]


def forecast_median(n: int, d: int, *, epsilon: float, delta: float, neighbors: Neighbors = "replace") -> Forecast:
    """The accuracy to expect from `geometric_median` on n rows of d columns. It reads no data and spends nothing.

    Examples:
        >>> pa.forecast_median(5000, 2, epsilon=1.0, delta=1e-6).enough
        True
    """
    n, d = validate_integer("n", n), validate_integer("d", d)
    per_key = Release.from_arguments(epsilon=epsilon, delta=delta, neighbors=neighbors).get_key_budget(get_cost(d))
    # In one column, passing a row reverses its unit vector, so the gradient changes by 2.
    gradient_noise = (
        2 * get_rank_noise(per_key, n) if d == 1 else math.sqrt(d) * per_key.get_noise_std(_USEFUL_SHARE)
    ) / n
    # For a Gaussian cloud, the Hessian times the mean distance is mean(distance)² / d, from 2 / pi up to 1.
    curvature = 2 * math.exp(2 * (math.lgamma((d + 1) / 2) - math.lgamma(d / 2))) / d
    error, needed = gradient_noise / curvature, math.ceil(get_min_rows(per_key, d))
    return Forecast(math.hypot(1, error * math.sqrt(curvature)) - 1, error, n >= needed, needed)


def get_cost(column_count: int) -> Gaussian | BoundedRange:
    return estimate.get_cost(1, 1) if column_count == 1 else Gaussian()


def get_min_rows(per_key: Any, column_count: int) -> float:
    """The rows from which a search of all space is reliable, given one key's budget for `get_cost`."""
    if column_count == 1:
        return requirements.get_min_rows((0.5,), per_key)
    return float((_MIN_ROWS_TIMES_MU + _ROWS_TIMES_MU_PER_ROOT_COLUMN * math.sqrt(column_count)) / per_key.mu)


def check_min_rows(row_count: int, column_count: int, unit: Unit, release: Release) -> None:
    """Refuse an unbounded search with too few rows for the budget. The message isn't private."""

    def get_required_rows(epsilon: float) -> float:
        return get_min_rows(replace(release, epsilon=epsilon).get_key_budget(get_cost(column_count)), column_count)

    if row_count >= (required := get_required_rows(release.epsilon)):
        return
    alternative = t""
    if release.series is None:
        min_epsilon = bisect_maximum(lambda x: get_required_rows(x) > row_count, release.epsilon, _MAX_EPSILON)
        alternative = t"raise {Arg('epsilon', bare=True)} to {1.01 * min_epsilon:.3g}, "
    raise NotEnoughData(
        t"{row_count:,} {unit}s of {column_count:,} columns are too few for this budget: "
        t"provide {math.ceil(required):,} {unit}s, {alternative}or set a {Arg('center')} and {Arg('radius')} "
        t"that you know to contain the median{PER_HINT if unit == 'group' else ''}"
    )
