"""Synthetic rows, and the exact geometric median to score private answers against. Nothing here is private."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def gaussian_cluster(count: int, width: int, rng: np.random.Generator) -> Array:
    """Nine rows in ten have deviation 0.1 around a point of norm 50. The rest are uniform in a ball of radius 100."""
    outliers = count // 10
    rows = rng.normal(size=(count, width))
    lengths = 100 * rng.random(outliers) ** (1 / width)
    rows[:outliers] *= (lengths / np.linalg.norm(rows[:outliers], axis=1))[:, None]
    direction = rng.normal(size=width)
    rows[outliers:] *= 0.1
    rows[outliers:] += direction * (50 / np.linalg.norm(direction))
    return rows


def heavy_tailed(count: int, width: int, rng: np.random.Generator, freedom: float = 2.5) -> Array:
    """Multivariate Student t rows around a point of norm 50, so that staying at the origin is no answer."""
    stretch = np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
    return 50 / np.sqrt(width) + stretch * rng.normal(size=(count, width))


def compute_distances(rows: Array, point: Array) -> Array:
    return np.linalg.norm(rows - point, axis=1)


def exact_median(rows: Array) -> Array:
    """Weiszfeld's iteration, with Vardi and Zhang's shorter step where the iterate sits on rows."""
    point = np.median(rows, axis=0)
    for _ in range(2000):
        lengths = compute_distances(rows, point)
        weights = 1 / np.where(lengths > 0, lengths, np.inf)
        gradient = weights @ (rows - point)
        strength, tie_count = np.linalg.norm(gradient), np.count_nonzero(lengths == 0)
        if strength <= tie_count + 1e-8 * len(rows):
            break
        moved = point + (1 - tie_count / strength) * gradient / weights.sum()
        if np.array_equal(moved, point):
            break
        point = moved
    return point


def compute_excess(rows: Array, point: Array, median: Array) -> float:
    """The mean distance to `point` over the mean distance to the median, minus 1."""
    return float(compute_distances(rows, point).mean() / compute_distances(rows, median).mean() - 1)
