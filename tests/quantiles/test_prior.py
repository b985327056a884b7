"""The prior is a measure that gives every value some mass, and short decimals much more."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg.quantiles.fixed_prior import INFINITY, from_ordinal, to_ordinal
from privagg.quantiles.prior import Prior, build_segments, get_cumulative_mass
from tests.quantiles.helpers import FIXED_PRIOR, get_mass


def create_prior(breakpoints, is_integer=False):
    cdf = np.array(breakpoints, float), np.linspace(0, 0.9, len(breakpoints))
    return Prior(build_segments([[cdf], [(np.arange(9.0), np.zeros(9))]])[0], 0.1, 1.0, is_integer)


def get_value_mass(value, prior=FIXED_PRIOR):
    return get_mass(to_ordinal(float(value)), to_ordinal(float(value)) + 1, prior)


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_ordinals_number_the_values_in_order(first, second):
    assert from_ordinal(to_ordinal(first)) == first
    assert (to_ordinal(first) < to_ordinal(second)) == (first < second)


@pytest.mark.parametrize(
    ("breakpoints", "is_integer"),
    [
        ([-2.5, 0, 5e-324, 1 / 3, 7, np.nextafter(7, 8)], False),
        ([-2.5, 0, 7, 2.0**53], True),
        ([1.7e9, 1.7e9 + 1e-3], False),
        ([-1.7e308, 1e-300, 1.7e308], False),
    ],
)
def test_cumulative_mass_never_decreases(breakpoints, is_integer):
    """At breakpoints, powers of two and ten, decimals, their float32s and the midpoints of those."""
    random, prior = np.random.default_rng(0), create_prior(breakpoints, is_integer)
    digits = zip(random.integers(1, 10 ** random.integers(1, 15, 500)), random.integers(-25, 30, 500), strict=True)
    decimals = [float(f"{integer}e{power}") for integer, power in digits] + [float(f"1e{e}") for e in range(-40, 40)]
    bits = np.abs([*decimals, *breakpoints, *range(9)]).view(np.int64)
    nearby = (
        np.array([*bits, *(bits >> 28 << 28), *(np.arange(2048) << 52)[::5], INFINITY])[:, None] + range(-2, 3)
    ).ravel()
    ordinals = np.unique(np.clip([*nearby, *-nearby], -INFINITY, INFINITY + 1))
    masses = np.array([get_cumulative_mass(ordinal, prior) for ordinal in ordinals.tolist()])
    assert (np.diff(masses) >= 0).all()
    assert 0.95 < get_mass(-INFINITY, INFINITY, prior) <= 1


@pytest.mark.parametrize("value", [0, 7, -3, 0.1, 522.32, 16604.5, 1_700_000_000, 2.5e-7, float(np.float32(19.99))])
def test_short_decimal_outweighs_adjacent_floats(value):
    assert get_value_mass(value) > 100 * max(get_value_mass(np.nextafter(value, side)) for side in (-np.inf, np.inf))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_value_has_mass(value):
    assert get_value_mass(value) >= 2.0**-76


def test_segments_get_their_mass():
    low, high = to_ordinal(1.7e9 - 10), to_ordinal(1.7e9 + 10)
    assert get_mass(low, high, create_prior([1.7e9 - 10, 1.7e9 + 10])) == pytest.approx(0.9, rel=1e-4)


def test_integer_prior_moves_mass_to_integers():
    prior = create_prior([-0.5, 9.5], is_integer=True)
    assert sum(get_value_mass(value, prior) for value in range(10)) > 0.9
    assert 1e-12 < get_value_mass(3.5, prior) < get_mass(to_ordinal(3.0) + 1, to_ordinal(4.0), prior) < 1e-6
