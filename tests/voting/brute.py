"""Worst cases and best curves by plain enumeration. It shares no code with privagg."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.optimize import linprog


def list_corners(epsilon, delta):
    if epsilon is None:
        return [(0, 0), (1, 1), (1, 0), (0, 1)]
    low = (1 - delta) / (np.exp(epsilon) + 1)
    half = {(0, 0), (1, 1), (1 - low, low), (delta, 0), (1, 1 - delta)}
    return sorted(half | {(there, here) for here, there in half})


def compute_pmf(probs):
    result = np.ones(1)
    for prob in probs:
        result = np.convolve(result, [1 - prob, prob])
    return result


def compute_count_pmfs(teachers):
    """The distributions of the count on two neighbours, a row for each way to put independent teachers on corners."""
    rest = teachers.count - teachers.overlap
    ways = combinations_with_replacement(list_corners(teachers.epsilon, teachers.delta), teachers.overlap)
    pmfs = np.array([[compute_pmf(side) for side in zip(*way, strict=True)] for way in ways])
    shifted = np.vstack([np.pad(pmfs, ((0, 0), (0, 0), (shift, rest - shift))) for shift in range(rest + 1)])
    return shifted[:, 0], shifted[:, 1]


def worst_delta(curve, teachers, epsilon):
    curve = np.asarray(curve, float)
    if teachers.noise == "shared" and teachers.epsilon:
        return max(_shared_excess(answer, teachers, epsilon) for answer in (curve, 1 - curve))
    here, there = compute_count_pmfs(teachers)
    return max(((here - np.exp(epsilon) * there) @ answer).max() for answer in (curve, 1 - curve))


def _shared_excess(curve, teachers, epsilon):
    """The variables are any two distributions of the count, and a mixture of corners that has their means."""
    size, points = teachers.count, np.array(list_corners(teachers.epsilon, teachers.delta), float)
    counts, none, ones, unused = np.arange(size + 1), np.zeros(size + 1), np.ones(size + 1), np.zeros(len(points))
    equal = [
        np.r_[ones, none, unused],
        np.r_[none, ones, unused],
        np.r_[none, none, unused + 1],
        np.r_[counts, none, -size * points[:, 0]],
        np.r_[none, counts, -size * points[:, 1]],
    ]
    gain = np.r_[curve, -np.exp(epsilon) * curve, unused]
    return -linprog(-gain, A_eq=equal, b_eq=[1, 1, 1, 0, 0], options=_TIGHT).fun


def compute_error(curve, weights):
    margin = 2 * np.arange(len(curve)) - (len(curve) - 1)
    return np.average(np.where(margin > 0, 1 - curve, curve)[margin != 0], weights=weights[margin != 0])


def compute_min_error(teachers, epsilon, delta, weights, monotone):
    here, there = compute_count_pmfs(teachers)
    eye = np.eye(teachers.count + 1)
    side = np.sign(2 * np.arange(len(eye)) - teachers.count)
    rising = (eye[:-1] - eye[1:]) * monotone
    rows = np.vstack([(here - np.exp(epsilon) * there) / np.expm1(epsilon), rising])
    limits = np.r_[np.full(len(here), delta / np.expm1(epsilon)), np.zeros(len(rising))]
    bounds = [(0.5, 1) if sign > 0 else (0, 0.5) for sign in side]
    best = linprog(-side * weights, rows, limits, eye + eye[::-1], np.ones(len(eye)), bounds=bounds, options=_TIGHT)
    return compute_error(best.x, weights)


_TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
