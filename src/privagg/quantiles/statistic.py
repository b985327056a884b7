"""Validates the options of `quantile`, and defines its statistic for the driver."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from privagg.aggregation.driver import MAX_VALUES, PER_HINT
from privagg.aggregation.estimates import Estimates, Status
from privagg.aggregation.statistic import Statistic
from privagg.aggregation.totals import MarginTask
from privagg.data.rows import Rows
from privagg.data.value_types import SECONDS_PER_DAY, convert_to_seconds
from privagg.errors import Arg, InvalidInput, Message, NotEnoughData
from privagg.privacy.filters import KeyedFilter
from privagg.privacy.release import Release
from privagg.privacy.selection import NoisyCounts
from privagg.quantiles.estimate import compute_noise, estimate_quantiles, get_cost, warm_up
from privagg.quantiles.margins import estimate_margins
from privagg.quantiles.plan import Request
from privagg.quantiles.requirements import get_min_rows
from privagg.quantiles.result import QuantileResult, get_statistic_name

MAX_QUANTILES = 1001

_MIN_EPSILON = 1e-6  # below this, the sampler returns NaN
_MAX_NAMES = 5
_TIME_TYPES = date | timedelta | np.datetime64 | np.timedelta64


@dataclass(frozen=True)
class QuantileOptions:
    """The validated `q`, in the requested order, `confidence` and `bounds`."""

    levels: tuple[float, ...]
    is_list: bool
    confidence: float | None
    bounds: tuple[float, float] | None


def validate_options(q: ArrayLike, confidence: float | None, bounds: object, release: Release) -> QuantileOptions:
    if release.epsilon < _MIN_EPSILON:
        raise InvalidInput(t"{Arg('epsilon', bare=True)} must be at least {_MIN_EPSILON:g} for quantiles")
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 <= float(confidence) <= 0.999999):
        raise InvalidInput(t"{Arg('confidence', bare=True)} must be from 0.5 to 0.999999, not {confidence!r}")
    levels, confidence = _validate_levels(q), None if confidence is None else float(confidence)
    return QuantileOptions(levels, np.ndim(q) == 1, confidence, None if bounds is None else _validate_bounds(bounds))


def _validate_bounds(bounds: object) -> tuple[float, float]:
    if isinstance(bounds, tuple | list) and all(isinstance(bound, _TIME_TYPES) for bound in bounds):
        numbers = _convert_numbers(list(map(_convert_time, bounds)))
    else:
        numbers = _convert_numbers(bounds)
    if numbers.shape != (2,) or not -math.inf < numbers[0] < numbers[1] < math.inf:
        raise InvalidInput(
            t"{Arg('bounds', bare=True)} must be two finite numbers or times, the lower first, not {bounds!r}"
        )
    return float(numbers[0]), float(numbers[1])


def _convert_time(time: Any) -> float:
    """In seconds, as the estimator sees a column of times."""
    if isinstance(time, datetime) and time.tzinfo:
        return time.timestamp()
    return float(
        convert_to_seconds(np.array(time, "m8[us]" if isinstance(time, timedelta | np.timedelta64) else "M8[us]"))
    )


def _convert_numbers(value: object) -> NDArray[np.float64]:
    """An empty array if `value` isn't numeric."""
    try:
        numbers = np.asarray(value)
    except ValueError:  # lists of unequal lengths
        return np.empty(0)
    return numbers.astype(np.float64) + 0.0 if numbers.dtype.kind in "fiu" else np.empty(0)  # clears a zero's sign


def _validate_levels(q: ArrayLike) -> tuple[float, ...]:
    numbers = _convert_numbers(q)
    if numbers.ndim > 1 or not 0 < numbers.size <= MAX_QUANTILES:
        raise InvalidInput(
            t"{Arg('q', bare=True)} must be a number from 0 to 1, or a list of 1 to {MAX_QUANTILES:,} such numbers"
        )
    levels = np.ravel(numbers)
    if (invalid := levels[~((levels >= 0) & (levels <= 1))]).size:
        hint = f": for that percentile, write {invalid[0] / 100:g}" if 1 < invalid[0] <= 100 else ""
        raise InvalidInput(t"{Arg('q', bare=True)} must be from 0 to 1, not {invalid[0]:g}{hint}")
    return tuple(levels.tolist())


def get_central_level(levels: NDArray[np.float64]) -> float:
    """The level that decides whether a key is worth publishing, since the others are blank by themselves."""
    return float(levels[np.abs(levels - 0.5).argmin()])


def prepare_statistic(
    options: QuantileOptions, release: Release, is_table: bool, rows: Rows
) -> Statistic[QuantileResult]:
    if rows.column_count * len(options.levels) > MAX_VALUES:
        raise InvalidInput(f"a result holds at most {MAX_VALUES:,} values: request fewer quantiles or columns")
    levels, indices = np.unique(options.levels, return_inverse=True)
    request, cost = Request(levels, options.confidence, options.bounds), get_cost(len(levels), rows.column_count)
    central = get_central_level(levels)
    get_key_rows = partial(get_min_rows, (central,), column_count=rows.column_count)
    if not is_table and release.neighbors == "replace" and options.bounds is None:
        min_rows = get_key_rows(release.get_key_budget(cost), replaces_in_one_key=True)
        if rows.unit_count < min_rows:
            raise NotEnoughData(
                t"{rows.unit_count:,} {rows.unit}s are too few: this budget requires at least {math.ceil(min_rows):,}, "
                t"so {_list_fixes(rows, central)}{PER_HINT if rows.unit == 'group' else ''}"
            )
    warm_up(rows, has_histogram=levels.tolist() != [0.5])
    is_date = np.array([value_type.kind == "date" for value_type in rows.value_types or ()])
    round_dates = partial(_round_dates, is_date, options.confidence)

    def estimate_requested(rows: Rows, budget: KeyedFilter[Any], counts: NoisyCounts | None) -> Estimates:
        estimates = round_dates(estimate_quantiles(rows, budget, counts, request))
        used = np.asarray(estimates.levels)
        notes = (*_describe_blanks(estimates, used, rows, is_table), *estimates.notes)
        if options.bounds and np.isin(estimates.value, options.bounds).any():
            notes += (Message(t"some values equal one of the {Arg('bounds')}, and their quantiles may lie outside"),)
        return replace(estimates, notes=notes, levels=used[indices]).take_levels(indices if options.is_list else 0)

    def estimate_totals(task: MarginTask) -> list[Estimates]:
        """Margins keep the cells' levels, of which 0 and 1 may have moved."""
        moved = replace(options, levels=tuple(np.asarray(task.cells.levels).tolist()))
        estimate_set = prepare_statistic(moved, release, is_table, rows).estimate
        return list(map(round_dates, estimate_margins(task, estimate_set, request)))

    def build_result(estimates: Any, **fields: Any) -> QuantileResult:
        return QuantileResult(
            **fields,
            rank_noise=float(np.fmax.reduce(estimates.rank_noise, axis=None)),
            rank_error=float(estimates.rank_error[0]),
            quantiles=options.levels,
            levels=tuple(estimates.levels.tolist()),
        )

    name, quantiles = get_statistic_name(options.levels), options.levels if options.is_list else None
    return Statistic(
        name,
        cost,
        estimate_requested,
        build_result,
        get_key_rows,
        quantiles,
        confidence=options.confidence,
        get_name=get_statistic_name,
        estimate_margins=estimate_totals,
    )


def _round_dates(is_date: NDArray[np.bool_], confidence: float | None, estimates: Estimates) -> Estimates:
    """To whole days. Rounding preserves order, so an interval still contains every date that it did."""
    if not is_date.any():
        return estimates
    value, lower, upper = (
        np.where(is_date, np.rint(np.asarray(seconds) / SECONDS_PER_DAY) * SECONDS_PER_DAY, np.asarray(seconds))
        for seconds in (estimates.value, estimates.lower, estimates.upper)
    )
    return replace(
        estimates, value=value, lower=lower, upper=upper, noise=compute_noise(value, lower, upper, confidence)
    )


def _list_fixes(rows: Rows, level: float) -> Message:
    fixes = [f"add {rows.unit}s", *["pass fewer columns"] * (rows.column_count > 1)]
    fixes += ["request more central quantiles"] * (level != 0.5)
    return Message(t"{', '.join(fixes)}, raise {Arg('epsilon', bare=True)} or set public {Arg('bounds')}")


def _describe_blanks(estimates: Estimates, levels: NDArray[np.float64], rows: Rows, is_table: bool) -> Iterator[str]:
    """A table's small keys need no note, since each shows its count."""
    is_extreme = estimates.failures[Status.LEVEL_TOO_EXTREME]
    if extreme := [f"{level:.12g}" for level in levels[is_extreme.any(axis=(0, 2))]]:
        extent = " in some cells" if is_table or rows.column_count > 1 else ""
        yield f"too few finite values lie beyond these quantiles{extent}, so they are blank: {_join_names(extreme)}"
    if not is_table and (failed := np.flatnonzero((np.isnan(estimates.value) & ~is_extreme).any(axis=(0, 1)))).size:
        names = _join_names([rows.columns[index] if rows.columns else f"column {index}" for index in failed])
        yield Message(t"too few rows have a finite value in {names}: {_list_fixes(rows, 0.5)}")


def _join_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES]) + (f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else "")
