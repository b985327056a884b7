"""A fixed prior over the float64 values. Proof: docs/proofs/quantiles.md.

Values are named by their ordinals, which number them in order with 0 for zero. Privacy needs only one thing of
`get_fixed_mass`: that it never decreases, rounding included. Its shape is a matter of accuracy.
"""

import math

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_inner, compile_private

INFINITY = 0x7FF << 52
"""The ordinal of infinity."""

_POSITIVE, _NEGATIVE, _ZERO = 0.56, 0.43, 0.0003  # the total is just below 1

# The density of log10 |x| is flat over the usual decades, with Cauchy's tails. Small magnitudes get little, since all
# their mass lies at one rank in a column that straddles zero, and draws its answers there.
_USUAL_DECADES, _TAIL_DECADES = (-1.3, 5.0), 5.0
_SMALL_POWER, _SMALL_TAIL = 0.9, 0.0015

_DIGIT_WEIGHTS = (2, 4, 10, 28, 60, 64, 48, 16, 10, 6, 4, 2, 2)  # of decimals with 1, 2, ... significant digits
_ALL_WEIGHTS = sum(_DIGIT_WEIGHTS)  # a power of two, so that dividing by it is exact
_DIGITS = len(_DIGIT_WEIGHTS)
_DECIMAL, _INTEGER, _FLOAT32, _ANY_FLOAT = 0.79, 0.08, 0.08, 0.05
_FLOAT32_STEP = 1 << 29  # in ordinals

_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_FIRST_DECADE = _DIGITS - len(_EXACT_POWERS)
_DECADES = np.array([float(f"1e{power}") for power in range(_FIRST_DECADE, _DIGITS + len(_EXACT_POWERS) - 1)])


def _compute_binade_masses() -> NDArray[np.float64]:
    decades = (np.arange(2048) - 1022.5) * math.log10(2)
    inside = np.clip(decades, *_USUAL_DECADES)
    tails = 1 / (1 + ((decades - inside) / _TAIL_DECADES) ** 2)
    density = tails * np.maximum(10 ** (_SMALL_POWER * np.minimum(decades - inside, 0)), _SMALL_TAIL)
    return np.asarray(density / density.sum())


def _build_digit_table() -> NDArray[np.int64]:
    """The weighted sum of the roundings up of n + 1 is additive in the digits of n, here in groups of 3, 3, 3 and 4."""
    steps, weights = 10 ** np.arange(_DIGITS - 1, -1, -1), np.array(_DIGIT_WEIGHTS)
    groups = np.concatenate([np.arange(1000 if index < 3 else 10_000) * 1000**index for index in range(4)])
    table = groups[:, None] // steps * steps @ weights
    table[:1000] += steps @ weights
    return np.asarray(table)


_DIGIT_TABLE, _THOUSAND, _MILLION = _build_digit_table(), np.uint64(1000), np.uint64(10**6)
_IN_BINADE = _compute_binade_masses()
_BELOW_BINADE = np.append(0, np.cumsum(_IN_BINADE))


@compile_inner
def to_ordinal(value: float) -> int:
    size = np.float64(abs(value)).view(np.int64)
    return -size if value < 0 else size  # type: ignore[return-value]


@compile_inner
def from_ordinal(ordinal: int) -> float:
    size = np.int64(abs(ordinal)).view(np.float64)
    return -size if ordinal < 0 else size


@compile_inner
def get_fixed_mass(ordinal: int) -> float:
    """The mass below a value, minus a constant."""
    if ordinal > 0:
        return _ZERO + _POSITIVE * _get_magnitude_cdf(min(ordinal, INFINITY))
    return -_NEGATIVE * _get_magnitude_cdf(min(1 - ordinal, INFINITY))


@compile_private
def find_short_decimal(first: int, last: int) -> int:
    """An ordinal strictly between two others that is probably a short decimal, or `first` if none is found."""
    low, high = from_ordinal(first), from_ordinal(min(last, INFINITY))
    if 0 < abs(low) < _DECADES[-1] and abs(high) < 2 * abs(low) < 4 * abs(high):
        coarsest = _estimate_decade(high - low) + 1
        for power in range(coarsest, coarsest - 2, -1):
            if abs(power) < len(_EXACT_POWERS):
                multiple = np.rint(_scale_by_power_of_ten(low / 2 + high / 2, -power))
                ordinal = to_ordinal(_scale_by_power_of_ten(multiple, power))
                if first < ordinal < last:
                    return ordinal
    return first


@compile_private
def _get_magnitude_cdf(ordinal: int) -> float:
    """A smooth distribution of the magnitude, applied to a staircase whose steps are the short decimals."""
    # The decimals from here on are those whose nearest float32 is not below the value.
    float32_edge = ((ordinal + _FLOAT32_STEP - 1) & -_FLOAT32_STEP) - _FLOAT32_STEP // 2
    value = from_ordinal(ordinal)
    stair = (
        _ANY_FLOAT * value
        + _DECIMAL * _apply_staircase(value)
        + _FLOAT32 * _apply_staircase(from_ordinal(float32_edge))
    )
    stair += _INTEGER * (np.ceil(value) if value > 1 else value)
    binade, fraction = to_ordinal(stair) >> 52, (to_ordinal(stair) & ((1 << 52) - 1)) * 2.0**-52
    return _BELOW_BINADE[binade] + _IN_BINADE[binade] * fraction  # type: ignore[no-any-return]


@compile_private
def _apply_staircase(value: float) -> float:
    """A weighted mean of the value's roundings up to each number of digits."""
    if not _DECADES[0] <= value < _DECADES[-1]:
        return value
    decade = max(0, _estimate_decade(value) - _FIRST_DECADE - 1)
    while value >= _DECADES[decade + 1]:
        decade += 1
    power = decade + _FIRST_DECADE + 1 - _DIGITS
    # The smallest integer of _DIGITS digits that isn't below the value, in units of 10**power.
    units = int(_scale_by_power_of_ten(value, -power) + 0.5)
    units += _scale_by_power_of_ten(units, power) < value
    high, low = np.uint64(units - 1) // _MILLION, np.uint64(units - 1) % _MILLION
    total = _DIGIT_TABLE[low % _THOUSAND] + _DIGIT_TABLE[_THOUSAND + low // _THOUSAND]
    total += _DIGIT_TABLE[np.uint64(2000) + high % _THOUSAND] + _DIGIT_TABLE[np.uint64(3000) + high // _THOUSAND]
    return _scale_by_power_of_ten(total, power) / _ALL_WEIGHTS


@compile_private
def _estimate_decade(value: float) -> int:
    """The base-10 logarithm of a positive value, rounded down, within 1."""
    return ((to_ordinal(value) >> 52) - 1023) * 1233 >> 12  # 1233 / 4096 is just below log10(2)


@compile_private
def _scale_by_power_of_ten(number: float, power: int) -> float:
    """Rounded once, so an integer gives the float64 that its decimal is read as."""
    return number * _EXACT_POWERS[power] if power >= 0 else number / _EXACT_POWERS[-power]  # type: ignore[no-any-return]
