"""What the driver requires of a statistic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from privagg.aggregation.estimates import Estimates, Estimator
from privagg.aggregation.totals import MarginTask
from privagg.privacy.costs import BoundedRange, Gaussian, PublicCount


@dataclass(frozen=True)
class Statistic[R]:
    """A statistic whose options have been validated, so that it can no longer fail.

    Attributes:
        name: For titles and ledgers, such as "geometric median".
        estimate: Takes rows with one key or more, a filter with those keys (for `PublicCount`, the noise source), and
            their total weights if selection has released them. It may spend the filter's remaining budget.
        build_result: For a call without `per=`. Takes the estimates, and the fields of `Result` as keywords.
        min_row_count: From a key's budget, the row count that a useful value requires. It calibrates key selection
            and the cap.
        quantiles: The levels along the middle axis of the values, if they have one.
        table_notes: Added to the notes of a table.
        confidence: That of the intervals, if it estimates any.
        get_name: From the levels that were estimated, a table's name for them.
        estimate_margins: Returns the estimates of each grouping set. By default, `estimate` runs on each.
    """

    name: str
    cost: Gaussian | BoundedRange | PublicCount
    estimate: Estimator
    build_result: Callable[..., R]
    min_row_count: Callable[[Any], float] = lambda _: 0.0
    quantiles: tuple[float, ...] | None = None
    table_notes: tuple[str, ...] = ()
    confidence: float | None = None
    get_name: Callable[[tuple[float, ...]], str] | None = None
    estimate_margins: Callable[[MarginTask], list[Estimates]] | None = None

    def get_shape(self, column_count: int) -> tuple[int, ...]:
        """The shape of one key's values."""
        return (column_count,) if self.quantiles is None else (len(self.quantiles), column_count)
