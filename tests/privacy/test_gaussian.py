import mpmath
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from privagg import InvalidInput
from privagg.privacy.gaussian import compute_gaussian_mu


def compute_exact_delta(mu, epsilon):
    with mpmath.workdps(120):
        mu, epsilon = mpmath.mpf(mu), mpmath.mpf(epsilon)
        return mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


@given(st.floats(-4, 4), st.floats(-30, -0.1))
@example(-4, -15)
@example(1.7, -15)
@example(0, -290)
def test_calibration_is_sound_and_tight(log_epsilon, log_delta):
    epsilon, delta = 10.0**log_epsilon, 10.0**log_delta
    mu = compute_gaussian_mu(epsilon, delta)
    assert compute_exact_delta(mu, epsilon) <= delta < compute_exact_delta(mu * (1 + 1e-6), epsilon)


@pytest.mark.parametrize("epsilon", [1e-300, 1e-12, 1e9, 1e300])
@pytest.mark.parametrize("delta", [1e-40, 0.5])
def test_calibration_is_sound_at_extreme_budgets(epsilon, delta):
    assert compute_exact_delta(compute_gaussian_mu(epsilon, delta), min(epsilon, 1e15)) <= delta


def test_calibration_rejects_zero_delta():
    with pytest.raises(InvalidInput, match="delta above 0"):
        compute_gaussian_mu(1.0, 0.0)
