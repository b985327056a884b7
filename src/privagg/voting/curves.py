"""Curves in closed form. A curve is the probability of answering the second class, for each number of votes for it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

Tail = Callable[[Floats], Floats]
"""The probability that a noise of scale 1 exceeds each number."""


def mirror_curve(lower: Floats, size: int) -> Floats:
    """The curve on 0..size with these probabilities below a tie."""
    return np.concatenate([lower, [0.5] * (1 - size % 2), 1 - lower[::-1]])


def is_monotone(curve: Floats) -> bool:
    return bool(np.all(curve[:-1] <= curve[1:]))


def get_margins(size: int) -> Floats:
    """The vote margin of the first class, at each count below a tie."""
    return np.arange(size, 0, -2, dtype=np.float64)


def subsample_curve(size: int, sample: int) -> Floats:
    """The majority of `sample` teachers drawn without replacement, with ties settled by a coin."""
    side = (sample - 1) // 2  # an even sample with its coin has the distribution of the odd sample below it
    log_factorials = np.array([math.lgamma(count + 1) for count in range(size)])
    ranks = np.arange(side, size - side)
    log_ways = log_factorials[ranks] - log_factorials[ranks - side]
    log_ways = log_ways + log_ways[::-1]
    middle = np.zeros(size + 1)  # the PMF of the sample's median teacher, with teachers sorted by vote
    with np.errstate(under="ignore"):
        middle[ranks + 1] = np.exp(log_ways - log_ways.max())
        return mirror_curve(np.cumsum(middle / middle.sum())[: (size + 1) // 2], size)


def normal_tail(points: Floats) -> Floats:
    return np.array([math.erfc(point / math.sqrt(2)) / 2 for point in points.tolist()])


def laplace_tail(points: Floats) -> Floats:
    half = np.exp(-np.minimum(np.abs(points), 700)) / 2
    return np.where(points > 0, half, 1 - half)


def compute_upset_rates(size: int, classes: int, tail: Tail, scale: float) -> Floats:
    """The probability that noise on every count changes the top class, at each margin, if two classes get all votes."""
    leads = np.unique(np.rint(np.geomspace(1, size, 300)))
    edges = np.linspace(-20, 20, 801)
    points, tails = (edges[1:] + edges[:-1]) / 2, tail(edges)

    def log_below(gaps: Floats) -> Floats:
        return np.interp(points + gaps[:, None] / scale, edges, np.log1p(-np.minimum(tails, 1 - 1e-16)))

    with np.errstate(under="ignore"):
        losing = -np.expm1(log_below(leads) + (classes - 2) * log_below((size + leads) / 2))
        return np.interp(get_margins(size), leads, losing @ -np.diff(tails))
