"""The first stage: noisy counts, from which the others plan, and a sample for them to read."""

import math
from typing import NamedTuple

import numpy as np

from privagg.median.adaptive import tuning
from privagg.median.adaptive.arrays import (
    clip_values,
    fill_keys,
    has_any,
    select_values,
    take_maximum,
)
from privagg.median.adaptive.source import Source, move_keys_first, move_keys_last
from privagg.median.kernel import Floats
from privagg.median.oracle import Mask, Oracle
from privagg.privacy.selection import NoisyCounts


class Counts(NamedTuple):
    total: Floats
    deviation: float  # of the total, at most
    usable: Floats
    has_rows: Mask  # whether the usable rows show above the noise


def count_rows(oracle: Oracle, center: Floats, paid_counts: NoisyCounts | None) -> tuple[Counts, Source, Source]:
    """The counts, all the rows, and a sample of them, which is all of them unless they are many."""
    if paid_counts is None:
        share = np.full(oracle.key_count, tuning.COUNT_SHARE)
        paid_counts = NoisyCounts(oracle.release_row_counts(share), 1 / (oracle.mu * math.sqrt(tuning.COUNT_SHARE)))
    paid, paid_total = move_keys_last(paid_counts.value), paid_counts.value.sum()
    maximum = paid_total + tuning.MISSING_DEVIATIONS * paid_counts.deviation * math.sqrt(oracle.key_count)
    oracle, minimum = oracle.load_into_memory(maximum), tuning.MIN_STRENGTH / oracle.mu
    usable, variance = paid, fill_keys(paid, paid_counts.deviation**2)
    is_queried, has_unusable = fill_keys(paid, True), fill_keys(paid, False)
    centers = move_keys_first(center, oracle.key_count)
    for _ in range(tuning.COUNT_ROUNDS):
        assumed = take_maximum(usable, minimum)
        sample = oracle.sample_rows(_choose_sampling_rate(oracle, assumed.min(), paid_total))
        strength = sample.rate * oracle.mu
        share = clip_values((assumed * strength * tuning.COUNT_NOISE) ** -2, *tuning.USABLE_SHARES)
        shares = move_keys_first(select_values(is_queried, share, 0), oracle.key_count)
        present, absent = move_keys_last(sample.release_usable_counts(centers, shares)) / sample.rate
        noise = 1 / (strength**2 * share) + assumed * (1 / sample.rate - 1)

        # The total is a second measurement of the usable rows, unless some are clearly unusable.
        has_unusable |= absent > tuning.MISSING_DEVIATIONS * np.sqrt(noise)
        gain = select_values(has_unusable, 1, variance / (variance + noise))
        usable, variance = (
            usable + is_queried * gain * (present - usable),
            select_values(is_queried, gain * noise, variance),
        )
        is_queried = has_unusable & (take_maximum(usable, minimum) < assumed / 2)
        if not has_any(is_queried):
            break

    count = take_maximum(usable, minimum)
    has_rows = usable > tuning.PRESENT_DEVIATIONS * np.sqrt(variance)
    total = select_values(has_unusable, take_maximum(paid, usable), usable)
    counts = Counts(total, paid_counts.deviation, usable, has_rows)
    return counts, Source(oracle, count), Source(sample, count * sample.rate)


def _choose_sampling_rate(oracle: Oracle, min_count: float, total: float) -> float:
    """Low enough to be fast, and high enough that the smallest key converges on a small share."""
    target = max(tuning.SAMPLE_STRENGTH * math.sqrt(oracle.width + tuning.SAMPLE_WIDTH) / oracle.mu, tuning.SAMPLE_ROWS)
    needed, fitting = target / min_count, oracle.sample_limit / max(total, 1)
    if needed > min(tuning.SAMPLE_RATES.maximum, fitting) or total * oracle.width < tuning.MIN_SAMPLED_CELLS:
        return 1.0
    return min(max(needed, tuning.SAMPLE_RATES.minimum), fitting)
