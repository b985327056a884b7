"""What every published method does before and after its search. Proof: docs/proofs/noisy-descent.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from privagg.aggregation.estimates import Estimates, Status, Step
from privagg.median.ball import Ball
from privagg.median.papers.table import Array, MarkedRows
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.noise import Noise

type Budget = KeyedFilter[GDP]
"""A filter with one key. Its sensitivities, and so its mu, are for replacing a row."""
type Run = Callable[[Array, Array, Noise], Estimates]
"""Maps the rows and the public centre to the estimate."""
type Search = Callable[[MarkedRows, Ball, Budget, SearchLog], tuple[Array, float]]
"""Spends the remaining budget in the public ball, and returns a point and the typical error of each entry."""

COUNT_SHARE = 0.005
"""The part of the Gaussian budget that counts the unusable rows."""

_UNUSABLE = "Most rows are unusable (missing, infinite or huge entries), so the value may be far from the others."


@dataclass
class SearchLog:
    """What the stages report. Any warning makes the estimate unreliable."""

    trace: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def record_step(self, budget: Budget, distance: float) -> None:
        self.trace.append(Step(1 - budget.remaining_share.item(), distance, math.nan))


def create_run(search: Search, radius: float, mu: float, notes: tuple[str, ...]) -> Run:
    """Give the search its budget, project its point onto the public ball, and report mostly unusable rows."""

    @np.errstate(all="ignore")  # a warning would reveal an unusable row
    def run_search(rows: Array, center: Array, noise: Noise) -> Estimates:
        table, public_ball, log = MarkedRows.from_rows(center, rows), Ball(center, radius), SearchLog()
        budget = KeyedFilter(GDP(mu), noise)
        unusable_count = float(budget.release_pooled((~table.usable).sum(), 1, COUNT_SHARE))
        # The second threshold is four standard deviations, so that noise alone rarely exceeds it.
        is_unusable = unusable_count > max(len(rows) / 2, 4 / (mu * math.sqrt(COUNT_SHARE)))
        point, error = search(table, public_ball, budget, log)
        return Estimates(
            value=public_ball.project_points(point)[None],
            noise=np.full((1, len(point)), error),
            rows=np.full(1, float(len(rows))),
            failures={
                Status.UNUSABLE_ROWS: np.full(1, is_unusable),
                Status.NOT_CONVERGED: np.full(1, bool(log.warnings)),
            },
            notes=(*[_UNUSABLE] * is_unusable, *log.warnings, *log.notes, *notes),
            trace=tuple(log.trace),
        )

    return run_search
