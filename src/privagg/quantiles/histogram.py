"""Quantiles and their intervals from noisy weights in bins. Proof: docs/proofs/histogram.md.

A row is in one bin, so the number of levels costs nothing. Histograms with equal edges add up: the sum of their
weights, with the sum of their variances, is the histogram of all their rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.rows import WEIGHT_QUANTUM, Rows
from privagg.privacy.filters import GDP, Floats, KeyedFilter, PureDP
from privagg.quantiles.bins import sum_bins
from privagg.quantiles.sorting import SortedCells

_BINS_PER_ROOT_ROW, _MIN_BINS, _MAX_BINS = 1.25, 6, 4096  # at a noise of 1. More bins add noise, and fewer add bias
_OUTER_EDGE_RATIOS = np.array([0.2, 0.02])  # of the outermost regular edge's tail, for tails heavier than expected
_LINEAR_PART = 0.3  # of the edges' spacing. It saves bins in the tails, whose noise reaches the center too
_TAIL_REFINEMENT = 3  # beyond the knots, where edges are a guess and the rows may end abruptly
_INTERVAL_OFFSETS = np.array([1.7, 2.5, 3.6, 6, 14, 50, 250])  # of edges from a level, in deviations of its rank
_INTERVAL_BINS = 4  # about how many of those lie on each side of a level
_TAIL_GROWTH, _TAIL_MARGIN = (-1.0, 0.4), -0.1  # of the log slope of the quantiles, per unit of log odds
_HEAVY_TAIL = 0.02  # times the cubed distance in log odds
_FALLBACK_SCALE = 0.1  # of the value, if all knots are equal
_NON_INTEGER_SIGNIFICANCE = 7.0  # in an integer column
_SIGNIFICANCE = 2.5  # the deviations from which a noisy weight is taken to be above 0
_MIN_TAIL_DEVIATIONS = 3.0  # of a bin's noise. A level with less weight beyond it can't be told from the extreme
_EMPTY_DEVIATIONS = 1.0  # outer bins with less weight than this on average are taken to be empty
_UNEVEN_RATIO, _UNEVEN_DEVIATIONS = 4.0, 2.0  # by which such a bin's density exceeds its neighbour's
_MIN_TIE_FRACTION = 0.075  # of the weight, in such a bin and on each side of it
_RANK_FAILURE = 0.05


class HistogramGroup(NamedTuple):
    """Cells with the same number of edges and the same share of the budget. Each has a row of sorted `edges`."""

    cells: NDArray[np.int64]
    edges: Floats
    share: float


class HistogramQuantiles(NamedTuple):
    """Arrays of shape (cells, levels).

    Attributes:
        is_supported: Significant weight lies on both sides of the value, inside the edges.
        bin_weights: The weight that was interpolated over, which is 0 in a bin that can hold only one value.
        is_uneven: That bin is far denser than a neighbour, so its rows are probably tied or clustered.
    """

    values: Floats
    is_supported: NDArray[np.bool_]
    bin_weights: Floats
    is_uneven: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Histograms:
    """Noisy weights, with a row for each cell. Bin i has the values above edge i - 1, up to and including edge i.

    Attributes:
        edges: Sorted and finite. The first and the last bin are unbounded.
        variances: Of each weight. A bin between equal edges has the weight 0 and the variance 0.
    """

    edges: Floats
    weights: Floats
    variances: Floats

    @np.errstate(all="ignore")
    def estimate_quantiles(self, levels: Floats, is_integer: NDArray[np.bool_]) -> HistogramQuantiles:
        """Interpolates the cumulative weights, after dropping the bins that hold only noise."""
        deviations = np.sqrt(self.variances)
        integers = self._count_integers()
        is_noise = self._find_tie_bins() & (self.weights < _SIGNIFICANCE * deviations)
        is_noise |= is_integer[:, None] & (integers == 0) & (self.weights < _NON_INTEGER_SIGNIFICANCE * deviations)
        # The rows end where further bins no longer add more than their noise would.
        gains = np.where(is_noise, 0, self.weights - _EMPTY_DEVIATIONS * deviations).cumsum(axis=1)
        first, last = np.pad(gains, ((0, 0), (1, 0))).argmin(axis=1), gains.argmax(axis=1)
        is_noise |= (np.arange(gains.shape[1]) < first[:, None]) | (np.arange(gains.shape[1]) > last[:, None])
        weights, variances = np.where(is_noise, 0, self.weights), np.where(is_noise, 0, self.variances)
        cdf = _fit_cdf(weights)
        bins = _count_less(cdf, levels)
        below, above = (
            _take_entries(np.pad(cdf, ((0, 0), (1, 0))), bins),
            _take_entries(np.pad(cdf, ((0, 0), (0, 1)), constant_values=1), bins),
        )
        low, high = _take_entries(self.edges, bins - 1), _take_entries(self.edges, bins)
        # A heavy bin that is far denser than a neighbour, unless the rows just end there, holds a tie. Rows usually
        # tie at round numbers.
        is_uneven = _take_entries(self._find_uneven_bins(), bins)
        is_tied = is_uneven & (np.minimum(above - below, np.minimum(below, 1 - above)) >= _MIN_TIE_FRACTION)
        # On the arcsine scale, the density in a bin falls toward the nearer tail, as it usually does.
        below, above, angles = (np.arcsin(np.sqrt(fraction)) for fraction in (below, above, levels))
        part = np.nan_to_num(np.clip((angles - below) / (above - below), 0, 1))
        values = np.clip((1 - part) * low + part * high, np.nextafter(low, np.inf), high)
        values[is_tied] = _find_round_numbers(low[is_tied], high[is_tied])
        rounded = np.clip(np.rint(values), np.floor(low) + 1, np.floor(high))
        is_rounded = is_integer[:, None] & (_take_entries(integers, bins) > 0) & (low < high)
        values = np.maximum.accumulate(np.where(is_rounded, rounded, values), axis=1)

        is_supported = (bins > 0) & (bins < self.edges.shape[1])
        tails = np.minimum(levels, 1 - levels) * weights.sum(axis=1, keepdims=True)
        is_supported &= tails >= _MIN_TAIL_DEVIATIONS * np.sqrt(self.variances.max(axis=1, keepdims=True))
        for step in (1, -1):
            totals, noise = (array[:, ::step].cumsum(axis=1)[:, ::step] for array in (weights, variances))
            is_supported &= _take_entries(totals > _SIGNIFICANCE * np.sqrt(noise), bins)
        bin_weights = _take_entries(self.get_spread_weights(is_integer), bins)
        return HistogramQuantiles(values, is_supported, bin_weights, is_uneven)

    @np.errstate(all="ignore")
    def compute_intervals(self, levels: Floats, confidence: float) -> tuple[Floats, Floats]:
        """Ends that cover the rows' exact quantile, widened for sampling."""
        lowest, highest = self._compute_band((1 - confidence) / 2)
        # The outermost edge that could be on the wrong side decides, so only one edge's noise can cause a miss.
        lower = _count_less(np.maximum.accumulate(highest, axis=1), levels)
        upper = _count_less(np.minimum.accumulate(lowest[:, ::-1], axis=1)[:, ::-1], np.nextafter(levels, 1))
        edges = np.pad(self.edges, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        return np.where(lower > 0, np.nextafter(_take_entries(edges, lower), np.inf), -np.inf), _take_entries(
            edges, upper + 1
        )

    @np.errstate(all="ignore")
    def get_spread_weights(self, is_integer: NDArray[np.bool_]) -> Floats:
        """The weights, with 0 for each bin that can hold only one value and so needs no interpolation."""
        return np.where(self._find_tie_bins() | (is_integer[:, None] & (self._count_integers() == 1)), 0, self.weights)

    def bound_rank_errors(self, levels: Floats, values: Floats) -> Floats:
        """The weight by which each value misses its level, at most, with 95% confidence."""
        ranks = np.pad(self.weights.cumsum(axis=1), ((0, 0), (1, 0)))
        first, last = (
            _count_less(self.edges, x) for x in (np.nextafter(values, -np.inf), np.nextafter(values, np.inf))
        )
        targets = levels * ranks[:, -1:]
        misses = np.maximum(
            np.maximum(_take_entries(ranks, first + 1) - targets, targets - _take_entries(ranks, last)), 0
        )
        deviations = _get_noise_deviations(_RANK_FAILURE / 2 / self.edges.shape[1])
        return np.asarray(misses + deviations * np.sqrt(self.variances.sum(axis=1, keepdims=True)))

    def _compute_band(self, failure: float) -> tuple[Floats, Floats]:
        """At each edge, the levels that noise and sampling error can explain, as in Wilson's interval."""
        total = self.weights.sum(axis=1, keepdims=True)
        below = np.clip(self.weights.cumsum(axis=1)[:, :-1], 0, total)
        noise = _get_noise_deviations(failure) ** 2 * self.variances.cumsum(axis=1)
        noise_below, noise_total, sampling = noise[:, :-1], noise[:, -1:], NormalDist().inv_cdf(failure) ** 2 * total
        # Solves (below - f total)² = (1 - f)² noise_below + f² noise_above + f (1 - f) sampling, for the level f.
        square, half_linear = total**2 - noise_total + sampling, below * total - noise_below + sampling / 2
        root = np.sqrt(np.maximum(half_linear**2 - square * (below**2 - noise_below), 0))
        is_known = (total > 0) & (total**2 > noise_total)
        return np.where(is_known, (half_linear - root) / square, 0), np.where(
            is_known, (half_linear + root) / square, 1
        )

    def _find_uneven_bins(self) -> NDArray[np.bool_]:
        is_regular, is_uneven = (self.variances > 0) & ~self._find_tie_bins(), np.zeros(self.weights.shape, bool)
        widths = np.diff(self.edges, prepend=-np.inf, append=np.inf)
        margins = _UNEVEN_DEVIATIONS * np.sqrt(self.variances + np.abs(self.weights))
        lowest, highest = (self.weights - margins) / widths, (np.maximum(self.weights, 0) + margins) / widths
        highest[:, [0, -1]] = np.inf  # an unbounded bin has no density to compare with
        for step in (1, -1):
            previous = np.maximum.accumulate(is_regular[:, ::step] * np.arange(is_regular.shape[1]), axis=1)
            neighbors = _take_entries(highest[:, ::step], previous[:, :-1])
            is_uneven[:, ::step][:, 1:] |= lowest[:, ::step][:, 1:] > _UNEVEN_RATIO * neighbors
        return is_uneven

    def _count_integers(self) -> Floats:
        return np.pad(np.diff(np.floor(self.edges)), ((0, 0), (1, 1)), constant_values=np.inf)

    def _find_tie_bins(self) -> NDArray[np.bool_]:
        """The bins that can hold only one value."""
        return np.pad(np.nextafter(self.edges[:, :-1], np.inf) == self.edges[:, 1:], ((0, 0), (1, 1)))


def release_histograms(
    rows: Rows | SortedCells, budget: KeyedFilter[GDP | PureDP], groups: Sequence[HistogramGroup]
) -> list[Histograms]:
    """The histograms of each group, paid from a filter whose keys are the cells."""
    histograms = []
    for group, exact in zip(groups, sum_bins(rows, [(group.cells, group.edges) for group in groups]), strict=True):
        weights = budget.release_weights(exact, WEIGHT_QUANTUM, group.share, group.cells)
        is_open = np.pad(group.edges[:, :-1] < group.edges[:, 1:], ((0, 0), (1, 1)), constant_values=True)
        variance = budget.per_key.get_noise_std(group.share) ** 2
        histograms.append(Histograms(group.edges, is_open * weights, np.where(is_open, variance, 0.0)))
    return histograms


@np.errstate(all="ignore")
def build_edges(knots: Floats, knot_levels: Floats, edge_levels: Floats, is_integer: NDArray[np.bool_]) -> Floats:
    """For each row of `knots`: edges near `edge_levels`, and at each knot a bin for the values tied there."""
    edges = interpolate_knots(knots, knot_levels, edge_levels)
    edges = np.hstack([np.where(is_integer[:, None], np.floor(edges), edges), knots, np.nextafter(knots, -np.inf)])
    edges = np.where(np.isfinite(edges), edges, np.nan)
    return np.sort(np.where(np.isnan(edges), np.nan_to_num(np.fmax.reduce(edges, axis=1, keepdims=True)), edges))


@np.errstate(all="ignore")
def interpolate_knots(knots: Floats, knot_levels: Floats, levels: Floats) -> Floats:
    """A guess at other quantiles, for each row of two or more `knots`, whose NaN are at its ends."""
    positions, targets = (np.log(x / (1 - x)) for x in (knot_levels, levels))
    is_finite = np.isfinite(knots)
    first, last = is_finite.argmax(axis=1)[:, None], len(positions) - 1 - is_finite[:, ::-1].argmax(axis=1)[:, None]
    inside = np.clip(targets, positions[first], positions[last])

    def get_slopes(low: NDArray[np.intp], high: NDArray[np.intp]) -> Floats:
        low, high = np.clip(low, first, last), np.clip(high, first, last)
        return np.asarray((_take_entries(knots, high) - _take_entries(knots, low)) / (positions[high] - positions[low]))

    index = np.clip(np.searchsorted(positions, targets, "right") - 1, first, last)
    values = _take_entries(knots, index) + np.nan_to_num(get_slopes(index, index + 1)) * (inside - positions[index])
    is_below, distances = targets < inside, np.abs(targets - inside)
    scales = np.where(is_below, get_slopes(first, first + 1), get_slopes(last - 1, last))
    inner_scales = np.where(is_below, get_slopes(first + 1, first + 2), get_slopes(last - 2, last - 1))
    growth = np.clip(np.nan_to_num(np.log(scales / inner_scales), nan=np.inf) + _TAIL_MARGIN, *_TAIL_GROWTH)
    for fallback in (get_slopes(first, last), _FALLBACK_SCALE * np.abs(values), 1.0):
        scales = np.where(scales > 0, scales, fallback)
    # The tail continues the knots' curvature, and far from them it turns heavy, so as to enclose any usual tail.
    steps = np.exp(growth * (distances + 1) / 2) * distances + _HEAVY_TAIL * distances**3
    return np.asarray(values + np.where(distances > 0, np.where(is_below, -scales, scales) * steps, 0))


def choose_estimation_edges(count: float, noise_std: float, fine_tails: tuple[float, float] = (0.0, 0.0)) -> Floats:
    """Levels for edges, about evenly spaced on the arcsine scale, where the sampling error is constant.

    Args:
        fine_tails: The lowest and the highest fraction of the rows that get finer bins.
    """
    bin_count = int(np.clip(_BINS_PER_ROOT_ROW * math.sqrt(count) / noise_std, _MIN_BINS, _MAX_BINS))
    steps = np.arange(1, bin_count) / bin_count
    levels = (1 - _LINEAR_PART) * np.sin(steps * np.pi / 2) ** 2 + _LINEAR_PART * steps
    extra = np.linspace(levels[:-1], levels[1:], _TAIL_REFINEMENT, endpoint=False)
    levels = np.union1d(levels, extra[(extra < fine_tails[0]) | (extra > 1 - fine_tails[1])])
    return np.asarray(np.union1d(levels, [levels[0] * _OUTER_EDGE_RATIOS, 1 - levels[0] * _OUTER_EDGE_RATIOS]))


def choose_interval_edges(levels: Floats, count: float, noise_std: float) -> Floats:
    """Levels for edges near the ends of each level's interval, and sparser away from them."""
    deviation = math.sqrt(count + 2 * _INTERVAL_BINS * len(levels) * noise_std**2) / (2 * count)
    angles = np.arcsin(np.sqrt(levels))
    limits = np.concatenate([[0], (angles[:-1] + angles[1:]) / 2, [np.pi / 2]])
    edges = angles[:, None] + deviation * np.append(-_INTERVAL_OFFSETS, _INTERVAL_OFFSETS)
    edges = np.sin(edges[(limits[:-1, None] < edges) & (edges < limits[1:, None])]) ** 2
    outer = np.append(levels[0] * _OUTER_EDGE_RATIOS, 1 - (1 - levels[-1]) * _OUTER_EDGE_RATIOS)
    edges = np.union1d(edges, outer)
    return np.asarray(edges[(edges > 0) & (edges < 1)])


def predict_rank_noise(levels: Floats, edge_levels: Floats, count: float, noise_std: float) -> Floats:
    """The typical error in rows: the noise of the bins on both sides, and the scatter of the rows inside one."""
    bins = np.searchsorted(edge_levels, levels)
    noise = (1 - levels) ** 2 * (bins + 0.5) + levels**2 * (len(edge_levels) - bins + 0.5)
    return np.asarray(np.sqrt(noise_std**2 * noise + count * np.diff(edge_levels, prepend=0, append=1)[bins] / 6))


def _get_noise_deviations(failure: float) -> float:
    """The deviations that any weighted sum of Laplace or Gaussian noise exceeds with probability at most `failure`."""
    return (0.2 - math.log(2 * min(failure, 0.025))) / math.sqrt(2)


def _find_round_numbers(low: Floats, high: Floats) -> Floats:
    """The roundest number above `low` and up to `high`: the fewest decimal digits, and then a last digit of 5."""
    result = high
    for offset in range(-1, 2):
        powers = np.floor(np.log10(high - low)) + offset
        multiplier, divisor = 10 ** np.maximum(powers, 0), 10 ** np.maximum(-powers, 0)
        for step in (1, 5):
            candidates = step * np.rint((low / 2 + high / 2) * divisor / multiplier / step) * multiplier / divisor
            result = np.where((low < candidates) & (candidates <= high), candidates, result)
    return result


def _fit_cdf(weights: Floats) -> Floats:
    """A fraction from 0 to 1 at each edge that never decreases: midway between the two monotone envelopes."""
    ranks = weights.cumsum(axis=1)
    cdf = np.nan_to_num(np.clip(ranks[:, :-1] / ranks[:, -1:], 0, 1))
    return np.asarray((np.maximum.accumulate(cdf, axis=1) + np.minimum.accumulate(cdf[:, ::-1], axis=1)[:, ::-1]) / 2)


def _count_less(table: Floats, queries: Floats) -> NDArray[np.intp]:
    """`np.searchsorted` for each sorted row of `table`, with one row of queries for all or one for each."""
    starts, size = np.arange(0, table.size, table.shape[1])[:, None], table.shape[1]
    entries, positions = table.ravel(), starts.repeat(queries.shape[-1], axis=1)
    while size > 1:
        positions += (size >> 1) * (entries[(size >> 1) - 1 :].take(positions) < queries)
        size -= size >> 1
    return np.asarray(positions - starts + (entries.take(positions) < queries))


def _take_entries[T: np.generic](table: NDArray[T], indices: NDArray[np.intp]) -> NDArray[T]:
    """Each row's entries at its row of indices, which are clipped to the row."""
    starts = np.arange(0, table.size, table.shape[1])[:, None]
    return np.asarray(table.take(starts + np.minimum(np.maximum(indices, 0), table.shape[1] - 1)))
