import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privagg import InvalidInput
from privagg.privacy.noise import COIN_BITS, Noise


@pytest.mark.parametrize(("sensitivity", "mu"), [(2.0, 0.3), (1e-20, 40.0), (1e20, 1e-5)])
@pytest.mark.parametrize("dtype", [float, int])
def test_gaussian_noise_is_normally_distributed(sensitivity, mu, dtype):
    draws = Noise(1).add_gaussian(np.zeros(200_000, dtype), sensitivity, mu) / (sensitivity / mu)
    assert stats.kstest(draws, "norm").pvalue > 0.001
    assert draws.std() == pytest.approx(1, abs=0.006)


def test_laplace_noise_is_laplace_distributed():
    draws = Noise(2).add_laplace(np.zeros(200_000, int), 3, 0.4) / 7.5
    assert stats.kstest(draws, "laplace").pvalue > 0.001


@pytest.mark.parametrize("depth", [3, 6, 9])
def test_tail_probability_is_correct_after_redraws(depth):
    draws = np.abs(Noise(3).add_laplace(np.zeros(1_000_000, int), 1, 1))
    assert stats.binomtest(int((draws > depth).sum()), len(draws), math.exp(-depth)).pvalue > 0.001


def test_draws_are_uncorrelated_and_not_reused():
    noise = Noise(4)
    draws = np.concatenate([noise.add_gaussian(np.zeros(size), 1e6, 1e-3) for size in [1, 700, 3, 5000, 2] * 20])
    assert len(np.unique(draws)) > 0.99 * len(draws)
    for size in (np.positive, np.square):
        centred = stats.zscore(size(Noise(5).add_gaussian(np.zeros(100_000), 1, 1)))
        correlations = np.fft.irfft(np.abs(np.fft.rfft(centred)) ** 2)[1:] / len(centred)
        assert np.abs(correlations).max() < 0.025


@given(st.floats(-1e6, 1e6))
def test_grid_is_independent_of_secret(secret):
    released = Noise(6).add_gaussian(np.full(4, secret), 1.0, 1.0) * 2**12
    assert np.array_equal(released, np.rint(released))


@pytest.mark.parametrize("kind", ["gaussian", "laplace"])
@pytest.mark.parametrize("sensitivity", [2**8, 2**20, 2**46])
@pytest.mark.parametrize("strength", [1, 1e-2, 1e-6, 1e-16])
def test_low_bits_are_independent_of_secret(kind, sensitivity, strength):
    def compute_residue_frequencies(secret):
        released = getattr(Noise(secret), f"add_{kind}")(np.full(40_000, secret), sensitivity, strength)
        in_tail = np.abs(released) > np.quantile(np.abs(released), 0.5)
        return np.bincount((released[in_tail] % 4).astype(int), minlength=4) / in_tail.sum()

    assert compute_residue_frequencies(0) == pytest.approx(compute_residue_frequencies(1), abs=0.03)


def test_fine_grid_is_dithered():
    noise = Noise(6)
    noise._sample_exponential = lambda size: np.ones(size)  # the coarsest draw that there could be
    released = np.abs(noise.add_laplace(np.zeros(1000, int), 2**30, 1.0))
    assert len(np.unique(released)) > 990
    assert released == pytest.approx(2**30, rel=1e-3)


def test_noise_scale_covers_grid_rounding():
    integral, fractional = (Noise(7).add_gaussian(np.zeros(10_000, dtype), 1.0, 0.1) for dtype in (int, float))
    assert 1 + 2**-12 < fractional.std() / integral.std() < 1.001


def test_integer_noise_covers_rounding_on_grid_above_one():
    integral, fractional = (Noise(7).add_gaussian(np.zeros(100, dtype), 2.0**30, 0.1) for dtype in (int, float))
    assert np.array_equal(integral, fractional)


@pytest.mark.parametrize("sensitivity", [1, 400, 10**8])
@pytest.mark.parametrize("epsilon", [1e-5 / 9, 1e-4, 50, 1e3])
def test_laplace_noise_is_added_exactly_in_above_threshold_range(sensitivity, epsilon):
    secret = 10**7
    with np.errstate(all="raise"):
        low, high = (Noise(7).add_laplace(np.full(1000, value), sensitivity, epsilon) for value in (secret, secret + 1))
    assert (high - low == 1).all()


def test_sign_of_zero_is_cleared():
    released = Noise(8).add_gaussian(np.full(20_000, -1e-300), 1.0, 1e3)
    assert (released == 0).any()
    assert not np.signbit(released[released == 0]).any()


def test_bernoulli_probabilities_are_exact():
    noise, count = Noise(9), 2_000_000
    assert not noise.sample_bernoulli(np.zeros(count, np.int64)).any()
    assert noise.sample_bernoulli(np.full(count, 1 << COIN_BITS)).all()
    for probability in (0.3, 0.9 * 2**-16):  # the second is decided by the trailing bits alone
        successes = noise.sample_bernoulli(np.full((count // 2, 2), int(probability * 2**COIN_BITS))).sum()
        assert stats.binomtest(int(successes), count, probability).pvalue > 0.001


def test_subsets_are_uniform():
    noise = Noise(10)
    _, counts = np.unique([noise.sample_subset(5, 2) for _ in range(3000)], axis=0, return_counts=True)
    assert len(counts) == 10
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.real_keys
def test_noise_repeats_only_with_seed():
    def sample_pair(seed=None):
        np.random.seed(0)  # noqa: NPY002
        return tuple(Noise(seed).sample_integers(2**62, 2))

    assert sample_pair(5) == sample_pair(5) != sample_pair(6)
    assert sample_pair() != sample_pair()
    assert Noise().private
    assert not Noise(0).private


@pytest.mark.parametrize("clone", [pickle.dumps, copy.copy, copy.deepcopy])
def test_stream_cannot_be_cloned(clone):
    with pytest.raises(TypeError, match="repeat"):
        clone(Noise())


@pytest.mark.parametrize("seed", [-1, 1.5, "7", True])
def test_invalid_seed_is_rejected(seed):
    with pytest.raises(InvalidInput, match="seed"):
        Noise(seed)


@pytest.mark.parametrize("rate", [0.0, 0.3, 0.5, 0.9, 1.0])
def test_poisson_subset_includes_indexes_independently(rate):
    noise, trials = Noise(0), 2000
    observed = np.bincount([(1 << noise.sample_poisson_subset(3, rate)).sum() for _ in range(trials)], minlength=8)
    probabilities = np.array([rate ** bits.bit_count() * (1 - rate) ** (3 - bits.bit_count()) for bits in range(8)])
    assert (abs(observed - trials * probabilities) <= 4 * np.sqrt(trials * probabilities * (1 - probabilities))).all()
    assert abs(len(noise.sample_poisson_subset(3_000_001, rate / 100)) - 30_000 * rate) <= 4 * np.sqrt(30_000 * rate)
