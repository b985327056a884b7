"""The stages' view of an oracle: noisy means, in the layout of `arrays`."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import take_minimum
from privagg.median.kernel import UNIT, Floats
from privagg.median.oracle import Mask, Oracle, Probe
from privagg.median.stencil import Measurement


def move_keys_last(array: NDArray[Any]) -> Floats:
    """From the oracle's layout, whose first axis is the key."""
    return array[0] if len(array) == 1 else np.ascontiguousarray(np.moveaxis(array, 0, -1))


def move_keys_first(array: NDArray[Any], key_count: int) -> NDArray[Any]:
    if key_count == 1:
        return np.asarray(array)[None]
    return array if array.ndim == 1 else np.moveaxis(array, -1, 0)


class Source:
    """An oracle, and about how much usable weight it has for each key. Its sums are divided by that `count`."""

    def __init__(self, oracle: Oracle, count: Floats | float) -> None:
        self.oracle, self.width, self.key_count = oracle, oracle.width, oracle.key_count
        self.count: Floats = np.asarray(count, float)[()]
        self.unit_variance: Floats = take_minimum(self.count * (oracle.mu / oracle.noise_factor), UNIT) ** -2
        """Of each entry of a mean at a share of 1. At a share s it is this over s. The kernel's rounding limits it."""
        self.pass_cost = take_minimum(self.count * self.width / tuning.SLOW_CELLS, 1)
        """From 0 to 1: the cost of a pass over a key's rows, relative to SLOW_CELLS."""

    @cached_property
    def error_tolerance(self) -> Floats:
        """How many times the usual error a step may start from, and still be the last."""
        return tuning.MAX_ERROR_TOLERANCE**self.pass_cost

    @property
    def remaining_share(self) -> Floats:
        return move_keys_last(self.oracle.remaining_share)

    def sample_to_strength(self, strength: float) -> Source:
        """A sample in which the smallest key has about this strength, if that is worth drawing."""
        if self.count.sum() * self.width < tuning.MIN_SAMPLED_CELLS:
            return self
        rate = strength / (self.count.min() * self.oracle.mu)
        return self if rate > tuning.SAMPLE_RATES.maximum else Source(self.oracle.sample_rows(rate), rate * self.count)

    def measure_cauchy_scores(self, center: Floats, scale: Floats, share: Floats) -> Floats:
        """The mean score, which has one more entry than `center`."""
        centers, scales, shares = (move_keys_first(array, self.key_count) for array in (center, scale, share))
        sums = self.oracle.release_cauchy_scores(centers[:, None], scales[:, None], shares)
        return move_keys_last(sums[:, 0]) / self.count

    def measure_column_scores(
        self, columns: NDArray[np.intp], centers: Floats, scales: Floats, share: Floats
    ) -> Floats:
        """The two entries of the mean score of each of `columns`, taken alone."""
        centers, scales, share = (move_keys_first(array, self.key_count) for array in (centers, scales, share))
        sums = self.oracle.release_column_scores(columns, centers[..., None], scales, share)
        return move_keys_last(sums.swapaxes(1, 2)) / self.count

    def create_probe(self, points: list[Floats], smoothing: Floats, is_queried: Mask) -> Probe:
        arrays = np.array(points), smoothing, is_queried
        return self.oracle.create_probe(*[move_keys_first(array, self.key_count) for array in arrays])

    def measure_gradient(self, probe: Probe, share: Floats) -> Measurement:
        signs = move_keys_last(probe.signs(move_keys_first(share, self.key_count)))
        return Measurement.from_signs(signs, self.count, self.unit_variance / share)
