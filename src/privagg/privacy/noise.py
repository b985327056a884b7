"""The only source of randomness in privagg. Proof: docs/proofs/noise.md."""

import hashlib
import math
import secrets
from typing import Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from randomgen import ChaCha

from privagg.privacy.parameters import validate_integer

Strength = float | NDArray[np.float64]
"""One mu or epsilon for a whole statistic, or one for each entry of its first axis, which is a release of its own."""

Distribution = Literal["gaussian", "laplace"]

COIN_BITS = 53
"""A Bernoulli probability is an integer multiple of 2**-53, so float64 represents it and its complement exactly."""

FLOAT_MARGIN = 1 + 2.0**-40
"""Covers the rounding of the few operations that give a noise scale."""

_ROUNDING_SHARE = 2.0**-10  # the maximum fraction that rounding to the grid adds to a sensitivity
_DITHER_MIN_STEPS, _MAX_STEPS = 2.0**22, 2.0**47  # grid points in one scale of the noise
_DITHER_WIDTH = 2.0**-12  # of a scale: the half-width of the uniform noise that smooths a fine grid
_TAIL_PROBABILITY = 2.0**-4
_NORMAL_BATCH_PAIRS = 512
_CHUNK_BITS = 1 << 20  # random bits held at a time
_MIN_MASK_FRACTION = 1 / 50  # for a larger subset, NumPy would allocate and shuffle an array of all indexes


class Noise:
    """A ChaCha20 stream, keyed by the operating system. Make one for each call, and never keep it."""

    def __init__(self, seed: int | None = None) -> None:
        self.private = seed is None
        if seed is None:
            key = secrets.token_bytes(32)
        else:
            key = hashlib.sha256(b"%d" % validate_integer("seed", seed, 0)).digest()
        # Compiled loops may call only its `random()`, which gives 53 uniform bits.
        self.generator = np.random.Generator(ChaCha(key=int.from_bytes(key), rounds=20))
        self._normal_buffer = np.empty(0)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a noise stream can't be copied or pickled, since the copy would repeat its noise")

    def spawn_generator(self) -> np.random.Generator:
        """An independent stream for one thread's compiled loop, keyed by 256 bits of this one."""
        return np.random.Generator(ChaCha(key=int.from_bytes(self.generator.bytes(32)), rounds=20))

    def add_gaussian(self, statistic: ArrayLike, sensitivity: float, mu: Strength) -> NDArray[np.float64]:
        """Release a finite statistic with the given L2 sensitivity under mu-Gaussian DP.

        The sensitivity must cover the floating-point error of the statistic itself. Each entry gets noise with
        deviation sensitivity / mu, and at most 0.1% more to pay for the grid.
        """
        statistic, max_mu = np.asarray(statistic), _get_maximum(mu)
        # Integers lie on a grid of at most 1, which needn't depend on their number, and so doesn't reveal it.
        if statistic.dtype.kind not in "iu" or (grid := _compute_grid(sensitivity, 1, max_mu)) > 1:
            ones_norm = math.sqrt(statistic.size / (mu.size if isinstance(mu, np.ndarray) else 1))
            grid = _compute_grid(sensitivity, ones_norm, max_mu)
            sensitivity += grid * ones_norm
        return self._add_on_grid(statistic, grid, sensitivity / mu, self._sample_normal(statistic.size))

    def add_laplace(self, statistic: ArrayLike, sensitivity: float, epsilon: Strength) -> NDArray[np.float64]:
        """Release integers with the given L1 sensitivity under epsilon-DP, on a grid that divides 1."""
        statistic = np.asarray(statistic).astype(np.int64, casting="safe", copy=False)
        grid = min(_compute_grid(sensitivity, 1, _get_maximum(epsilon)), 1.0)
        return self._add_on_grid(statistic, grid, sensitivity / epsilon, self._sample_laplace(statistic.size))

    def sample_noisy_max(
        self, counts: NDArray[np.integer], zeros: NDArray[np.intp], distribution: Distribution, scale: float
    ) -> NDArray[np.intp]:
        """Which count of each row is the largest after independent noise. The noisy counts are never released.

        A row's counts are its entries above 0, and `zeros` more counts of 0, of which there is at least one. Where one
        of those is the largest, the result is the number of columns.
        """
        scale, maxima, present = scale * FLOAT_MARGIN, counts.max(axis=1).astype(np.float64), np.nonzero(counts)
        size, scores = len(present[0]), np.full((len(counts), counts.shape[1] + 1), -np.inf)
        draws = self._sample_normal(size) if distribution == "gaussian" else self._sample_laplace(size)
        # Subtracting the maximum first keeps the full precision of the noise between equal counts.
        scores[present] = (counts[present] - maxima[present[0]]) / scale + draws
        scores[:, -1] = self._sample_maxima(distribution, zeros) - maxima / scale
        return np.asarray(scores.argmax(axis=1))

    def sample_softmax(self, log_weights: NDArray[np.float64]) -> int:
        """An index with probability proportional to the exponential of its entry, by adding Gumbel noise."""
        with np.errstate(under="ignore", divide="ignore"):
            exceeding = np.exp(-self._sample_exponential(len(log_weights)))  # uniform, with no gaps near 0
            return int(np.argmax(log_weights - np.log(-np.log1p(-exceeding))))

    def sample_bernoulli(self, numerators: NDArray[np.int64]) -> NDArray[np.bool_]:
        """True with probability exactly numerators / 2**COIN_BITS, for each entry."""
        # Compare a uniform number's leading bits first, and draw the rest only for the rare ties.
        low_bits = COIN_BITS - 16
        leading = self.generator.integers(1 << 16, size=numerators.shape, dtype=np.uint16)
        cutoff = numerators >> low_bits
        outcomes, tied = leading < cutoff, np.flatnonzero(leading == cutoff)
        outcomes.flat[tied] = self.sample_integers(1 << low_bits, tied.size) < numerators.flat[tied] % (1 << low_bits)
        return outcomes

    def sample_integers(self, bound: int | NDArray[np.int64], size: int | tuple[int, ...]) -> NDArray[np.int64]:
        """Exactly uniform on 0..bound - 1."""
        return self.generator.integers(bound, size=size)

    def sample_permutation(self, count: int) -> NDArray[np.int64]:
        return self.generator.permutation(count)

    def sample_subset(self, count: int, size: int) -> NDArray[np.int64]:
        """A uniformly random set of `size` indexes out of `count`, in increasing order."""
        if not _MIN_MASK_FRACTION * count < size <= count / 2:
            return np.sort(self.generator.choice(count, size, replace=False, shuffle=False))
        # Draw with replacement until `size` indexes are distinct. By symmetry, every set is equally likely.
        is_chosen = np.zeros(count, bool)
        while missing := size - int(np.count_nonzero(is_chosen)):
            is_chosen[self.sample_integers(count, missing)] = True
        return np.flatnonzero(is_chosen)

    def sample_poisson_subset(self, count: int, rate: float) -> NDArray[np.int64]:
        """Each of `count` indexes independently with probability exactly `rate`, in increasing order."""
        # Compare each index's uniform number with the rate, bit by bit. Only how many are still tied matters.
        size, tied = (count, 0) if rate >= 1 else (0, count)
        while tied and rate > 0:
            zeros = self._count_set_bits(tied)
            bit, rate = divmod(2 * rate, 1)
            size, tied = (size + zeros, tied - zeros) if bit else (size, zeros)
        return self.sample_subset(count, size)

    def _count_set_bits(self, bit_count: int) -> int:
        """The number of ones among `bit_count` random bits."""
        sizes = (min(_CHUNK_BITS, bit_count - start) for start in range(0, bit_count, _CHUNK_BITS))
        return sum((int.from_bytes(self.generator.bytes(-(-size // 8))) >> (-size % 8)).bit_count() for size in sizes)

    def _add_on_grid(
        self, statistic: NDArray[np.generic], grid: float, scale: Strength, draws: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        steps_per_scale = scale / grid * FLOAT_MARGIN
        if isinstance(steps_per_scale, np.ndarray):
            steps_per_scale = steps_per_scale.reshape(-1, *[1] * (statistic.ndim - 1))
        noise = np.rint(draws.reshape(statistic.shape) * steps_per_scale)
        max_steps = _get_maximum(steps_per_scale)
        if max_steps > _MAX_STEPS:  # the noise would skip grid points, and the statistic is negligible anyway
            statistic = np.where(steps_per_scale > _MAX_STEPS, 0, statistic)
        if max_steps > _DITHER_MIN_STEPS:  # a float draw favours some grid points over their neighbours
            half_width = (np.minimum(steps_per_scale, _MAX_STEPS) * _DITHER_WIDTH).astype(np.int64)
            noise += self.sample_integers(2 * half_width + 1, statistic.shape) - half_width
        with np.errstate(under="ignore"):
            steps = np.rint(np.divide(statistic, grid, dtype=np.float64))
        # Both terms are integers, and IEEE addition returns a function of their exact sum, at any size.
        return np.asarray((steps + noise + 0.0) * grid)  # adding 0.0 clears the sign of a zero

    def _sample_exponential(self, size: int) -> NDArray[np.float64]:
        # A float's logarithm is sparse and bounded in the tail. The distribution is memoryless, so the tail is redrawn.
        uniforms = 1 - self.generator.random(size)
        draws = -np.log(uniforms)
        tail = np.flatnonzero(uniforms <= _TAIL_PROBABILITY)
        if tail.size:
            draws[tail] = self._sample_exponential(tail.size) - math.log(_TAIL_PROBABILITY)
        return draws

    def _sample_laplace(self, size: int) -> NDArray[np.float64]:
        return (2 * self.sample_integers(2, size) - 1) * self._sample_exponential(size)

    def _sample_maxima(self, distribution: Distribution, sizes: NDArray[np.intp]) -> NDArray[np.float64]:
        """For each size, the largest of that many draws of scale 1, by inverting its distribution function."""
        from scipy.special import ndtri_exp

        with np.errstate(under="ignore", divide="ignore"):
            exceeding = np.exp(-self._sample_exponential(len(sizes)))  # uniform, with no gaps near 0
            log_below = np.log1p(-exceeding) / sizes
            if distribution == "gaussian":
                return np.asarray(ndtri_exp(log_below))
            return np.where(log_below < -math.log(2), log_below + math.log(2), -np.log(-2 * np.expm1(log_below)))

    def _sample_normal(self, size: int) -> NDArray[np.float64]:
        if self._normal_buffer.size < size:
            pairs = size // 2 + _NORMAL_BATCH_PAIRS
            radii, angles = np.sqrt(2 * self._sample_exponential(pairs)), 2 * np.pi * self.generator.random(pairs)
            self._normal_buffer = np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])
        draws, self._normal_buffer = self._normal_buffer[:size], self._normal_buffer[size:]
        return draws


def tail_bound(scale: float, scales: float) -> float:
    """The value that the noise on a count exceeds no more often than ideal noise exceeds `scales` times its scale."""
    return scale * (max(scales, 0.0) + _DITHER_WIDTH) * (1 + 2 * _ROUNDING_SHARE) + _ROUNDING_SHARE


def _get_maximum(values: Strength) -> float:
    return float(values.max()) if isinstance(values, np.ndarray) else values


def _compute_grid(sensitivity: float, ones_norm: float, strength: float) -> float:
    """A public power of two, far below both the noise and the sensitivity per entry."""
    return math.ldexp(0.5, math.frexp(_ROUNDING_SHARE * sensitivity / max(ones_norm, strength))[1])
