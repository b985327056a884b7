"""An upper bound on how far a point is from optimal, from noisy sums. Proof: docs/proofs/adaptive-median.md."""

import math

import numpy as np

from privagg.median.kernel import UNIT, Floats
from privagg.median.oracle import NORM_SLACK, Probe
from privagg.median.stencil import Measurement

# The bound fails with a probability of 3.5% for the gradient, and 0.5% for each of three numbers.
_GRADIENT_DEVIATIONS, _DEVIATIONS = 1.82, 2.58
_MARGIN = 1.01  # covers what rounding and the noise's grid add to a deviation


def bound_excess(point: Floats, probe: Probe, measured: Measurement, usable: float, usable_deviation: float) -> float:
    """A number that the point's excess is below, with 95% confidence. For one key.

    The point may depend on the measurement, but the probes and the noise's variance must not. The stated variances
    may be above the true ones.

    Args:
        usable: A noisy count of the usable rows, divided by the same number as the measured sums.
    """
    count, probes = usable - _DEVIATIONS * _MARGIN * usable_deviation, probe.points[0]
    if not (count > 0 and np.isfinite(point).all()):
        return math.inf
    rounding = math.sqrt(len(point) + 1) / UNIT + 2 * (NORM_SLACK - 1)
    deviation = _MARGIN * math.sqrt(measured.variance)
    slope = (math.hypot(*measured.gradient.tolist()) + _GRADIENT_DEVIATIONS * deviation) / count + rounding
    weight = max(float(measured.weight) + _DEVIATIONS * deviation, 0) / count + rounding

    # Lengths are in units of the smoothing over the weight, which the smoothed mean distance is at least.
    unit, half = probe.smoothing[0] / weight, (probes[1] - probes[0]) / 2
    half_width = math.hypot(*half.tolist())
    rise = max(measured.difference @ half + _DEVIATIONS * deviation * half_width, 0) / count + rounding * half_width
    step = (math.hypot(*(point - (probes[0] + half)).tolist()) + math.hypot(*np.spacing(point).tolist())) / unit
    minimum = 1 - slope - weight**2 - rise / unit - rounding
    return (1 + slope) * (1 + slope * step + step**2 / 2) / minimum - 1 if minimum > 0 else math.inf
