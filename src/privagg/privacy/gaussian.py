"""Gaussian differential privacy: conversions between mu and (epsilon, delta). Proof: docs/proofs/noise.md."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from privagg.errors import Arg, InvalidInput
from privagg.privacy.noise import FLOAT_MARGIN

THRESHOLD_SHARE = 0.1
"""The fraction of delta reserved for a threshold under Gaussian noise. It increases that noise by about 0.5%."""

_ERROR_MARGIN = 2.0**-46  # well above the relative error of one libm call
_MAX_MU = 70.0  # for a bounded range. Its epsilon is over 1,000, and erfc would soon underflow


def _log_tail(z: float) -> float:
    """The logarithm of Pr[N(0, 1) > z]. SciPy's `log_ndtr` takes longer to import than a whole vote takes to run."""
    if z < 30:
        return math.log(math.erfc(z / math.sqrt(2)) / 2)
    fraction = z
    for depth in range(12, 0, -1):  # Laplace's continued fraction, where erfc would underflow
        fraction = z + depth / fraction
    return -z * z / 2 - math.log(fraction * math.sqrt(2 * math.pi))


def compute_gaussian_delta(mu: float, epsilon: float) -> float:
    """The minimum delta for which mu-GDP implies (epsilon, delta)-DP, rounded up."""
    near, far = _log_tail(epsilon / mu - mu / 2), _log_tail(epsilon / mu + mu / 2)
    error = _ERROR_MARGIN * (1 + abs(far) + epsilon)
    if not error < 1:
        return 0.0 if near < -1e6 else 1.0
    return min(1.0, math.exp(near + error) * -math.expm1(epsilon + far - near - 2 * error))


def bisect_maximum(is_allowed: Callable[[float], bool], low: float, high: float) -> float:
    """The maximum in (low, high) for a monotone predicate, rounded down; `low`, untested, if there is none."""
    while high > low * (1 + 1e-12):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if is_allowed(middle) else (low, middle)
    return low


@lru_cache(maxsize=256)
def compute_gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest mu for which mu-GDP implies (epsilon, delta)-DP, rounded down."""
    if delta < 1e-300:
        raise InvalidInput(t"Gaussian noise needs {Arg('delta', bare=True)} above 0: try {Arg('delta', 1e-6)}")
    # mu-GDP is (0, delta)-DP at mu = delta, so the lower end is allowed for every epsilon.
    return bisect_maximum(lambda mu: compute_gaussian_delta(mu, epsilon) <= delta, delta, 1e6)


@lru_cache(maxsize=256)
def compute_zcdp_mu(epsilon: float, delta: float) -> float:
    """A mu for which zCDP with rho = mu**2 / 2 implies (epsilon, delta)-DP, within 0.1% of the best Renyi order's."""
    excess = np.geomspace(1e-4, 1e12, 2000)  # each order, minus 1
    terms = np.array([np.log1p(1 / excess), np.log1p(excess) / excess, math.log(delta) / excess])
    divergence = epsilon + terms.sum(axis=0) - _ERROR_MARGIN * (epsilon + np.abs(terms).sum(axis=0))
    return math.sqrt(2 * max(0.0, float(np.max(divergence / (1 + excess))))) / FLOAT_MARGIN


def compute_gaussian_epsilon(mu: float, delta: float) -> float:
    """The inverse of `compute_gaussian_mu`, rounded down, so that calibrating to it gives at most mu."""
    return bisect_maximum(lambda epsilon: compute_gaussian_delta(mu, epsilon) > delta, 1e-300, 1e15)


def bounded_range_epsilon(mu: float) -> float:
    """The widest range of privacy loss that is mu-GDP, 2 logit Phi(mu / 2), rounded down."""
    point = min(mu, _MAX_MU) / math.sqrt(8)
    return 2 * math.log1p(2 * math.erf(point) / math.erfc(point)) / FLOAT_MARGIN
