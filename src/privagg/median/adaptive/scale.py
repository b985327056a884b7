"""The second stage: roughly how far the rows are from the start."""

import math

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    fill_keys,
    has_any,
    select_values,
    take_minimum,
)
from privagg.median.adaptive.source import Source
from privagg.median.kernel import MAX_SCALE, MIN_SCALE, Floats


def find_scale(source: Source, center: Floats, radius: float, reserved: float, discount: float = 1.0) -> Floats:
    """A distance from the centre within which most rows lie, by exponential search and bisection on its logarithm.

    A finite radius is taken to be such a distance, and the search looks only for a smaller one.
    """
    source = source.sample_to_strength(tuning.SCALE_STRENGTH / math.sqrt(discount))
    unit_variance = source.unit_variance
    minimum, maximum = tuning.SCALE_SHARES
    share = clip_values(unit_variance / tuning.SCALE_NOISE**2, discount * minimum, maximum)
    threshold = take_minimum(tuning.SCALE_DEVIATIONS * np.sqrt(unit_variance / share), 0.5)
    log_max, stride = math.log(min(radius, MAX_SCALE)), tuning.FIRST_LOG_STRIDE
    log_scale = fill_keys(share, tuning.FIRST_LOG_SCALE if radius == math.inf else log_max - stride)
    low, high = fill_keys(share, math.log(MIN_SCALE)), fill_keys(share, log_max)
    for _ in range(tuning.SCALE_STEPS):
        is_queried = (high - low > tuning.LOG_SCALE_TOLERANCE) & (source.remaining_share - share > reserved)
        if not has_any(is_queried):
            break
        # The last Cauchy score is a soft count of the rows within the scale, less those beyond it.
        scores = source.measure_cauchy_scores(center, np.exp(log_scale), select_values(is_queried, share, 0))
        is_within = scores[-1] > threshold
        low, high = (
            select_values(is_queried & ~is_within, log_scale, low),
            select_values(is_queried & is_within, log_scale, high),
        )
        log_scale, stride = clip_values((low + high) / 2, log_scale - stride, log_scale + stride), 2 * stride
    scale: Floats = np.exp(log_scale)
    return scale
