"""Cells, which are the rows nearest to each of some centres, and the noisy step that moves those centres."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.clustering import tuning
from privagg.median.kernel import MAX_SCALE, MIN_SCALE, UNIT, Floats
from privagg.median.oracle import Mask, Oracle


class Cells(NamedTuple):
    """Each field has a leading axis for the cell, and is a function of noisy releases."""

    centers: Floats
    radii: Floats  # the typical distance from the centre to a row
    counts: Floats

    @property
    def size(self) -> int:
        return len(self.radii)

    def select(self, index: NDArray[np.intp] | Mask | slice) -> Cells:
        return Cells(*(field[index] for field in self))

    def concatenate(self, other: Cells) -> Cells:
        return Cells(*map(np.concatenate, zip(self, other, strict=True)))


class Step(NamedTuple):
    """The cells after a step, and the step's precision."""

    cells: Cells
    count_noise: float
    sum_noise: float  # of each entry of a cell's summed gradient
    errors: Floats  # of each entry of a cell's centre


def get_norms(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("...i,...i", vectors, vectors)))


def compute_distances(first: Floats, second: Floats) -> Floats:
    """Of shape (len(first), len(second)). Dot products would cancel far from the origin."""
    return np.stack([get_norms(first - point) for point in second], axis=1)


def create_cells(centers: Floats, radii: Floats, counts: Floats) -> Cells:
    """Clamps the fields so that no distance overflows, and no split is lost in the spacing of floats."""
    centers = np.clip(np.nan_to_num(centers), -MAX_SCALE, MAX_SCALE)
    min_radii = tuning.MIN_RADIUS_SPACINGS * np.maximum(np.spacing(np.abs(centers).max(axis=1)), MIN_SCALE)
    return Cells(centers, np.fmin(np.fmax(radii, min_radii), MAX_SCALE), counts)


def step_cells(oracle: Oracle, centers: Floats, radii: Floats, softness: Floats | float = tuning.MAX_SOFTNESS) -> Step:
    """One Weiszfeld step for each of the oracle's first keys, on its whole share, shrunk for the noise.

    Args:
        softness: The kernel's smoothing, in radii.
    """
    cell_count, column_count = centers.shape
    share, is_queried = oracle.remaining_share, np.arange(oracle.key_count) < cell_count
    count_part = float(np.clip(tuning.COUNT_PART / math.sqrt(column_count), *tuning.COUNT_PARTS))
    sum_noise, count_noise = (1 / (oracle.mu * math.sqrt(share[0] * part)) for part in (1 - count_part, count_part))
    smoothing = softness * radii
    points = np.resize(centers, (oracle.key_count, 1, column_count))
    probe = oracle.create_probe(points, np.resize(smoothing, oracle.key_count), is_queried)
    counts = probe.usable(count_part * share)[:cell_count]
    divisors = np.maximum(counts, 2 * count_noise)
    means = probe.signs(oracle.remaining_share)[:cell_count, 0] / divisors[:, None]
    gradients, noise = means[:, :-1], np.maximum(sum_noise / divisors, 1 / UNIT)

    # The last mean is that of smoothing / distance, which gives the harmonic distance.
    expected = softness / np.hypot(1, softness)
    closeness = expected + (means[:, -1] - expected) / (1 + (noise / (tuning.CLOSENESS_DEVIATION * expected)) ** 2)
    closeness = np.clip(closeness, np.minimum(tuning.MIN_CLOSENESS_DEVIATIONS * noise, expected / 2), 1)
    distances = smoothing / closeness

    # James and Stein's shrinkage needs three columns.
    squares, variance = get_norms(gradients) ** 2, noise**2
    gains = 1 - (column_count - 2) * variance / squares if column_count > 2 else squares / (squares + variance)
    gains = np.maximum(gains, 0)
    scatter = np.maximum(1 - closeness**2 - gains * squares, 0)  # 0 for duplicates, which Weiszfeld's step hits
    lengths = distances * (1 + tuning.OVERRELAXATION * scatter / max(column_count - 1, 1))
    moves = (gains * lengths)[:, None] * gradients
    radii = distances * np.sqrt(np.maximum(scatter, np.minimum(noise + column_count * variance, 0.5)))

    # What remains is of the order of a cell's own step, and of the others' steps, which move its borders.
    step_squares = (get_norms(moves) / distances) ** 2
    residuals = distances * np.sqrt((step_squares + np.average(step_squares, weights=divisors)) / (2 * column_count))
    biases = tuning.SMOOTHING_BIAS * softness * smoothing / column_count
    errors = np.hypot(lengths * noise, np.hypot(residuals, biases))
    return Step(create_cells(centers + moves, radii, counts), count_noise, sum_noise, errors)
