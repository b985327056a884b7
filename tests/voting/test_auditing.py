import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privagg as pa
from tests.voting import brute
from tests.voting.strategies import declarations, epsilons

probabilities = st.one_of(st.sampled_from([0.0, 1.0]), st.integers(1, 99).map(lambda percent: percent / 100))


@st.composite
def random_curves(draw, size):
    curve = draw(st.lists(probabilities, min_size=size + 1, max_size=size + 1))
    return np.array(draw(st.sampled_from([curve, sorted(curve), sorted(curve, reverse=True)])))


@settings(max_examples=80)
@given(declarations(), epsilons, st.data())
def test_delta_is_attained_by_the_worst_teachers(teachers, epsilon, data):
    curve = data.draw(random_curves(teachers.count))
    result = pa.audit(curve, teachers, epsilon=epsilon)
    assert result.delta == pytest.approx(max(0, brute.worst_delta(curve, teachers, epsilon)), abs=1e-12)
    voters = [(here, there) for count, here, there in result.worst_teachers for _ in range(count)]
    here, there = (
        brute.compute_pmf(side) @ (curve if result.answer else 1 - curve) for side in zip(*voters, strict=True)
    )
    assert result.chances == pytest.approx((here, there), abs=1e-12)
    assert max(0, here - math.exp(epsilon) * there) == pytest.approx(result.delta, abs=1e-12)


@given(st.integers(1, 9), st.sampled_from([0.1, 2.0]), st.sampled_from([0.0, 0.03]), epsilons, st.data())
def test_shared_noise_against_a_program_over_all_distributions(size, teacher_epsilon, teacher_delta, epsilon, data):
    teachers, curve = pa.Teachers(size, teacher_epsilon, teacher_delta, noise="shared"), data.draw(random_curves(size))
    expected = max(0, brute.worst_delta(curve, teachers, epsilon))
    assert pa.audit(curve, teachers, epsilon=epsilon).delta == pytest.approx(expected, abs=1e-8)


@given(declarations(), st.sampled_from([0.0, 1e-6, 0.1]), st.data())
def test_epsilon_is_the_least_that_holds(teachers, delta, data):
    curve = np.clip(data.draw(random_curves(teachers.count)), 0.01, 0.99)
    epsilon = pa.audit(curve, teachers, delta=delta).epsilon
    assert brute.worst_delta(curve, teachers, epsilon + 1e-8) <= delta + 1e-14
    assert epsilon < 1e-6 or brute.worst_delta(curve, teachers, epsilon - 1e-6) > delta


def test_each_answer_is_audited():
    result = pa.audit([0, 1, 1, 1], pa.Teachers(3, 0.1), delta=0)
    assert (result.epsilon, result.answer) == (pytest.approx(0.3), 0)


def test_tiny_probabilities_count_at_delta_zero():
    assert pa.audit(np.repeat([0, 1], 151), pa.Teachers(301, 0.1), delta=0).epsilon == pytest.approx(15.1)


def test_a_dip_in_the_last_digit_does_not_make_a_large_curve_too_large():
    teachers, curve = pa.Teachers(101, 0.1, 1e-5), np.repeat([0.0, 1.0], 51)
    expected = pa.audit(curve, teachers, epsilon=1).delta
    curve[90] -= 2e-16
    assert pa.audit(curve, teachers, epsilon=1).delta == pytest.approx(expected)
    curve[90] -= 1e-9
    with pytest.raises(pa.InvalidInput, match="may fall"):
        pa.audit(curve, teachers, epsilon=1)


def test_a_plain_vote_of_teachers_that_are_not_private_has_no_epsilon():
    result = pa.audit([0, 0, 1, 1], pa.Teachers(3), delta=0.5)
    assert result.epsilon == math.inf
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["epsilon"] is None
    assert "inf" in repr(result)


@pytest.mark.parametrize("curve", [[0, 1], [0, 0, 1, 2], [0, np.nan, 1, 1], "0011", None, [[0, 0], [1, 1]]])
def test_a_bad_curve_is_refused(curve):
    with pytest.raises(pa.InvalidInput, match="4 probabilities"):
        pa.audit(curve, pa.Teachers(3), epsilon=1)


@pytest.mark.parametrize("arguments", [{}, {"epsilon": 1, "delta": 0}, {"epsilon": -1}, {"delta": 1}])
def test_exactly_one_valid_parameter_is_required(arguments):
    with pytest.raises(pa.InvalidInput, match=r"exactly one|(epsilon|delta) must be"):
        pa.audit([0, 0, 1, 1], pa.Teachers(3), **arguments)
