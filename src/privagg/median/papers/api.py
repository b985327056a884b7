"""The first two stages of the nearly-linear method, as functions of their own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from privagg.data.loading import load_rows
from privagg.display import Report
from privagg.errors import Arg, NotEnoughData
from privagg.median.ball import Ball
from privagg.median.papers.center import NO_CENTER_NOTE, CenterSearch
from privagg.median.papers.job import create_job
from privagg.median.papers.radius import NO_RADIUS_NOTE, RadiusSearch
from privagg.median.papers.table import Array, MarkedRows
from privagg.privacy.costs import PublicCount
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.guarantee import Guarantee
from privagg.privacy.ledger import Ledger
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_choice
from privagg.privacy.release import Release, describe_release


@dataclass(frozen=True, eq=False, repr=False)
class RadiusResult(Report):
    """A private distance within which most pairs of rows lie.

    Attributes:
        value: `min_radius` times a power of two, or twice `radius` if that is less or none was found.
        found: Whether some distance held most pairs.
    """

    value: float
    found: bool
    guarantee: Guarantee

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {"value": self.value, "found": self.found, "guarantee": self.guarantee.to_dict()}

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        lines = [("value", f"{self.value:.6g}"), ("guarantee", str(self.guarantee))]
        return "Private radius", lines if self.found else [*lines, ("note", NO_RADIUS_NOTE)]


@dataclass(frozen=True, eq=False, repr=False)
class CenterResult(Report):
    """A private mean of the rows that lie together.

    Attributes:
        value: An entry for each column, all NaN if none was found.
        radius: The geometric median is very likely within this distance of `value`. Infinite if none was found.
        columns: The entries' names, if the input had any.
    """

    value: Array
    radius: float
    columns: tuple[str, ...] | None
    guarantee: Guarantee

    @property
    def found(self) -> bool:
        """Whether enough rows lay together to give a value."""
        return math.isfinite(self.radius)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "value": self.value.tolist() if self.found else None,
            "radius": self.radius if self.found else None,
            "found": self.found,
            "columns": None if self.columns is None else list(self.columns),
            "guarantee": self.guarantee.to_dict(),
        }

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        value = np.array2string(self.value, max_line_width=200, precision=6, threshold=8)
        lines = (
            [("value", value), ("median within", f"{self.radius:.3g}")] if self.found else [("note", NO_CENTER_NOTE)]
        )
        return "Private centre", [*lines, ("guarantee", str(self.guarantee))]


def private_radius(
    data: object,
    *,
    epsilon: float,
    radius: float,
    min_radius: float,
    method: str = "fast",
    groups: object = None,
    ledger: Ledger | None = None,
    purpose: str | None = None,
    seed: int | None = None,
) -> RadiusResult:
    """The spread of most rows, under (epsilon, 0)-DP for replacing one. Proof: docs/proofs/radius.md.

    Args:
        data: Rows of numbers, as for `geometric_median`.
        radius: The radius of a ball, anywhere, that holds the rows. Privacy doesn't depend on it being right.
        min_radius: The smallest answer to consider.
        method: "fast" is FastRadius. "all-pairs" is RadiusFinder, whose time grows with the square of the rows.
        groups: A label for each row. Rows with one label become one row, which is then the unit of privacy.
        ledger: Charged before any noise is drawn.
        purpose: The label of the charge in the ledger.
        seed: Makes the answer repeatable, and so not private.
    """
    release = Release.from_arguments(epsilon=epsilon, ledger=ledger, purpose=purpose, seed=seed, pure=True)
    release.check_public_count()
    all_pairs = validate_choice("method", method, ("fast", "all-pairs")) == "all-pairs"
    rows = load_rows(data, groups=groups)
    job = create_job("private_radius", rows.row_count, rows.column_count, release.epsilon, 0.0, radius, min_radius)
    search = RadiusSearch(job, all_pairs)
    job.limit_work(search.pair_ring.pair_count, Arg("method", "fast"))
    table = MarkedRows.from_rows(np.zeros(rows.column_count), rows.to_dense())
    spread, guarantee = release.run_mechanism(
        PublicCount(),
        lambda noise: search.release_radius(table, job.epsilon, noise),
        unit=rows.unit,
        subject=describe_release("private radius", rows.columns),
    )
    return RadiusResult(spread.radius, spread.is_valid, guarantee)


def private_center(
    data: object,
    *,
    epsilon: float,
    delta: float,
    radius: float,
    min_radius: float,
    groups: object = None,
    ledger: Ledger | None = None,
    purpose: str | None = None,
    seed: int | None = None,
) -> CenterResult:
    """A point among most rows, by FastRadius and FastCenter, under (epsilon, delta)-DP for replacing one row.

    The arguments are those of `private_radius`. Proof: docs/proofs/center.md.
    """
    release = Release.from_arguments(epsilon=epsilon, delta=delta, ledger=ledger, purpose=purpose, seed=seed)
    release.check_public_count()
    rows = load_rows(data, groups=groups)
    job = create_job(
        "private_center", rows.row_count, rows.column_count, release.epsilon, release.delta, radius, min_radius
    )
    radius_search, center_search = RadiusSearch(job, all_pairs=False), CenterSearch(job, share=1.0)
    radius_epsilon, rest = radius_search.split_budget(job.count)
    mu = center_search.compute_mu(rest)
    if job.count < (min_count := center_search.get_min_row_count(mu)):
        raise NotEnoughData(
            t"private_center would fail on {job.count:,} rows at {Arg('epsilon', epsilon)}: "
            t"pass about {math.ceil(2 * min_count):,} rows or a larger epsilon, or use geometric_median"
        )
    job.limit_work(center_search.pair_ring.pair_count, "geometric_median")
    table = MarkedRows.from_rows(np.zeros(rows.column_count), rows.to_dense())

    @np.errstate(under="ignore")
    def search_center(noise: Noise) -> Ball | None:
        spread = radius_search.release_radius(table, radius_epsilon, noise)
        return (
            center_search.release_center(table, spread.radius, KeyedFilter(GDP(mu), noise)) if spread.is_valid else None
        )

    subject = describe_release("private centre", rows.columns)
    ball, guarantee = release.run_mechanism(PublicCount(), search_center, unit=rows.unit, subject=subject)
    center, distance = ball or Ball(np.full(rows.column_count, math.nan))
    return CenterResult(center, distance, rows.columns, guarantee)
