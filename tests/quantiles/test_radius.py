"""A radius is private in proportion to a unit's weight, and contains the quantile for any rows and any value."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import exponnorm

from privagg.privacy.noise import Noise
from privagg.quantiles.radius import (
    ABOVE,
    BELOW,
    MAX_RADII,
    SYMMETRIC,
    build_radii,
    compute_masses,
    plan_radius,
)
from privagg.quantiles.sampler import Column, sample_index
from tests.quantiles.helpers import assert_frequencies_match

VALUES = st.sampled_from([0.0, 1.0, 1.5, 4.0, -3.0, 1e-200, 1e12]) | st.floats(allow_nan=False)
ROWS = st.lists(st.tuples(VALUES, st.integers(1, 800).map(lambda quarters: quarters / 4)), max_size=8)
UNIT = st.lists(st.tuples(VALUES, st.sampled_from([0.0, 1 / 64, 0.25])), max_size=4)
CENTERS, LEVELS = st.sampled_from([0.0, 1.0, 4.0, -2.5, 1e12]), st.sampled_from([0.02, 0.3, 0.5, 0.6, 0.9])
SIDES, EPSILONS = st.sampled_from([BELOW, SYMMETRIC, ABOVE]), st.sampled_from([1e-3, 0.14, 1.0, 500.0])


def get_radii(low=-7.0, high=3.0, steps=100.0, is_integer=False):
    radii = np.empty(MAX_RADII)
    return radii[: build_radii(low, high, -np.inf, steps, is_integer, radii)]


def get_log_probabilities(rows, center, level, side, target):
    values, weights = np.reshape(sorted(rows), (-1, 2)).T.copy()
    radii, masses = get_radii(), np.empty(MAX_RADII)
    compute_masses(Column(values, weights.cumsum()), center, level * weights.sum(), side, target, radii, masses)
    return np.log(masses[: len(radii)] / masses[: len(radii)].sum())


@settings(max_examples=80)
@given(ROWS, UNIT, UNIT, CENTERS, LEVELS, SIDES, EPSILONS)
def test_privacy_loss_is_proportional_to_the_weight_of_a_unit(rows, unit, replacement, center, level, side, epsilon):
    def get_range(first, second, sensitivity):
        target = plan_radius(epsilon, sensitivity, 0.025, 3.0, 100.0, side == SYMMETRIC)
        logs = [get_log_probabilities(rows + extra, center, level, side, target) for extra in (first, second)]
        return np.ptp(logs[0] - logs[1]) - 1e-9

    totals = [sum(weight for _, weight in extra) for extra in (unit, replacement)]
    assert get_range(unit, [], max(level, 1 - level)) <= epsilon * totals[0]
    assert get_range(unit, replacement, 0.5) <= 2 * epsilon * max(totals)


@pytest.mark.parametrize("level", [0.5, 0.6, 0.9])
def test_worst_case_row_has_the_full_privacy_loss(level):
    rows, target = (
        [(-1.0, 1000 * level), (2.0, 90.0), (1e30, 910 - 1000 * level)],
        plan_radius(0.5, level, 0.025, 0.0, 0.0),
    )
    logs = [get_log_probabilities(rows + extra, 0.0, level, ABOVE, target) for extra in ([(1e30, 1.0)], [])]
    assert np.ptp(logs[0] - logs[1]) == pytest.approx(0.5)


@settings(max_examples=80)
@given(ROWS.filter(len), CENTERS, LEVELS, SIDES, EPSILONS, st.sampled_from([0.25, 0.025, 1e-6]))
def test_radius_contains_every_exact_quantile(rows, center, level, side, epsilon, failure):
    values, weights = np.transpose(sorted(rows))
    lowest, highest = (
        values[np.searchsorted(weights.cumsum(), level * weights.sum(), end)] for end in ("left", "right")
    )
    with np.errstate(invalid="ignore"):
        is_short = ((side != ABOVE) & (center - get_radii() > lowest)) | (
            (side != BELOW) & (center + get_radii() < highest)
        )
    target = plan_radius(epsilon, max(level, 1 - level), failure, 0.0, 100.0)
    assert np.exp(get_log_probabilities(rows, center, level, side, target))[is_short].sum() <= failure


@pytest.mark.parametrize("failure", [0.25, 0.1, 0.025, 1e-3, 5e-7])
def test_margin_covers_the_shortfall_plus_the_sampling_error(failure):
    for sampling_std in np.geomspace(0.03, 300, 40):
        margin = plan_radius(1.0, 0.5, failure, sampling_std, 0.0).margin - np.log(5)
        assert failure / 20 < exponnorm.sf(margin, 1 / sampling_std, scale=sampling_std) <= failure


@given(st.floats(-1100, 1030), st.floats(0, 1e12), st.booleans())
def test_radii_increase_from_zero_to_infinity(low, steps, is_integer):
    with np.errstate(all="ignore"):
        radii = get_radii(low, low + 12, steps, is_integer)
    assert (radii[0], radii[-1]) == (0, np.inf)
    assert (radii[1:] > radii[:-1]).all()
    assert len(radii) < MAX_RADII
    assert not is_integer or (radii == np.floor(radii)).all()


def test_index_is_sampled_by_mass():
    masses, random = np.array([1e-30, 3, 0.5, 8, 1, 1e-3, 2]), Noise(0).generator
    assert_frequencies_match([sample_index(masses, random) for _ in range(3000)], masses / masses.sum())
