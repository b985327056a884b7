"""What accuracy to expect from `quantile`, and how many rows are enough, from public numbers alone."""

import math
from collections.abc import Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from privagg.aggregation.totals import MIN_CELL_SHARE
from privagg.display import Report, to_json_number
from privagg.privacy.costs import ONE_KEY, Keys
from privagg.privacy.guarantee import Neighbors
from privagg.privacy.ledger import Ledger
from privagg.privacy.parameters import validate_integer
from privagg.privacy.release import Release
from privagg.privacy.selection import compute_threshold, find_selection_share
from privagg.privacy.series import Series
from privagg.quantiles.estimate import get_cost
from privagg.quantiles.plan import Request, move_ends
from privagg.quantiles.requirements import get_min_rows, plan_release
from privagg.quantiles.statistic import get_central_level, validate_options

_UNIT_COUNT_SHARE, _CAP_SHARE = 0.03, 0.1  # at most, for counting the privacy units and for choosing their cap
_THRESHOLD_DEVIATIONS = 2.5  # above which a key is nearly always selected


@dataclass(frozen=True, repr=False)
class QuantileForecast(Report):
    """The typical accuracy of `quantile` in one key, for values that are evenly spread near each quantile.

    Attributes:
        rank_noise: The typical privacy error in rows, for the least accurate level that is attempted. NaN if none is.
        rows_needed: The rows in a key from which every level nearly always gets a number, without `bounds`.
        enough: Whether the given rows are that many.
        rows_for_intervals: The rows from which `lower` and `upper` are usually finite too. None without `confidence`.
    """

    rank_noise: float
    rows_needed: int
    enough: bool
    rows_for_intervals: int | None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return vars(self) | {"rank_noise": to_json_number(self.rank_noise)}

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        error = f"typically {float(f'{self.rank_noise:.2g}'):,.12g} rows from the exact rank"
        return "Forecast for private quantiles", [
            ("error", "no level gets a number" if math.isnan(self.rank_noise) else error),
            ("enough rows", f"{'yes' if self.enough else 'no'}; {self.rows_needed:,} answer every level"),
            ("intervals", f"finite from {self.rows_for_intervals:,} rows" if self.rows_for_intervals else "none"),
        ]


def forecast_quantile(
    rows: int,
    q: ArrayLike,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    neighbors: Neighbors | None = None,
    columns: int | Sized = 1,
    weights: object = None,
    groups: object = None,
    max_weight: float | None = None,
    per: object = None,
    keys: int | Sized | None = None,
    max_keys: int | None = None,
    totals: object = False,
    bounds: tuple[float, float] | None = None,
    confidence: float | None = 0.95,
    ledger: Ledger | None = None,
    budget: Series | None = None,
) -> QuantileForecast:
    """The accuracy to expect from `quantile` with the same options. It reads no data and spends nothing.

    Args:
        rows: The rows with a value, in each key. With `weights` or `groups`, their total weight over the cap, which
            is the number of people if all weigh the same.
        columns: The number of columns, or their names.
        weights: Only whether it is given matters.
        groups: Only whether it is given matters.
        max_weight: The cap. If it is given, no budget goes to choosing one.
        max_keys: It changes only the weight that `rows` stands for.
        per: If it is given without `keys`, the key must also pass the private selection.
        keys: The number of public keys, or the keys. Each is taken to have `rows` rows.
        totals: If it is true, the forecast is for the cells, with the minimum share that their margins leave them.

    Examples:
        >>> pa.forecast_quantile(4000, 0.9, epsilon=0.5).enough
        True
    """
    row_count, column_count = validate_integer("rows", rows), _count_items("columns", columns)
    release = Release.from_arguments(
        epsilon=epsilon, delta=delta, neighbors=neighbors, ledger=ledger, budget=budget, pure=True
    )
    options = validate_options(q, confidence, bounds, release)
    levels = np.unique(options.levels)
    layout = Keys(private=per is not None) if keys is None else Keys(_count_items("keys", keys))
    per_key = release.get_key_budget(get_cost(len(levels), column_count), layout)

    share, min_selected = 1.0, 0.0
    if layout.private:
        selection = replace(per_key, key_delta=per_key.key_delta / 2)
        spent = find_selection_share(selection, get_min_rows((get_central_level(levels),), per_key, column_count))
        min_selected = compute_threshold(selection, spent) + _THRESHOLD_DEVIATIONS * per_key.get_noise_std(spent)
        share -= spent
    if weights is not None or groups is not None:
        share -= _UNIT_COUNT_SHARE + _CAP_SHARE * (max_weight is None)
    if totals:
        share *= MIN_CELL_SHARE
    settings: dict[str, Any] = {
        "key_count": layout.count,
        "share": share,
        "replaces_in_one_key": release.neighbors == "replace" and layout == ONE_KEY,
    }
    get_rows = partial(get_min_rows, tuple(levels.tolist()), per_key, column_count, **settings)
    rows_needed = math.ceil(max(get_rows(), min_selected))
    for_intervals = None if confidence is None else math.ceil(max(get_rows(options.confidence), rows_needed))
    levels = np.unique(move_ends(levels, row_count / get_min_rows((0.5,), per_key, column_count, share=share)))
    plan = plan_release(
        row_count, Request(levels, options.confidence, options.bounds), per_key, column_count, **settings
    )
    rank_noise = float(np.fmax.reduce(plan.rank_noise))
    return QuantileForecast(rank_noise, rows_needed, row_count >= rows_needed, for_intervals)


def _count_items(name: str, value: int | Sized) -> int:
    """A string is one name."""
    return 1 if isinstance(value, str) else validate_integer(name, len(value) if isinstance(value, Sized) else value)
