"""GNMax: the top class after Gaussian noise on the counts. Proof: docs/proofs/majority.md, section 4."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from privagg.privacy.composition import HEADROOM
from privagg.privacy.filters import GDP
from privagg.privacy.gaussian import compute_gaussian_delta, compute_gaussian_mu
from privagg.privacy.noise import Noise
from privagg.voting import draws
from privagg.voting.curves import compute_upset_rates, get_margins, mirror_curve, normal_tail
from privagg.voting.darrm.cases import Floats
from privagg.voting.darrm.certificate import CERTAIN
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import SparseTally, Tally
from privagg.voting.mechanisms.base import Calibrated, Mechanism, Method, require_delta, require_query_count
from privagg.voting.request import Request

_MAX_DEVIATIONS = 6.0  # in deviations; past it, a probability is too small for a coin to hold its digits
ROUND_UP = 1 + 2.0**-48
MIN_QUERIES_TO_SMOOTH = 30
"""From this query count on, smoothing over features makes GNMax the better method."""


@dataclass(frozen=True)
class GaussianMax(Mechanism):
    """The top class after Gaussian noise on the counts. Each query is `mu`-GDP."""

    mu: float

    kind = "gaussian-max"
    needs_teacher_noise = False

    def fits_request(self, request: Request) -> bool:
        mu, (epsilon, delta) = self.gaussian_cost(request).mu, request.budget
        return delta > 0 and compute_gaussian_delta(mu, epsilon) <= delta

    def gaussian_cost(self, request: Request) -> GDP:
        return GDP(math.sqrt(request.query_count) * self.mu * ROUND_UP)

    def error_probabilities(self, request: Request) -> Floats:
        size, overlap = request.teachers.count, request.teachers.overlap
        if len(request.classes) == 2:
            return _normal_coins(size, overlap, self.mu)[: (size + 1) // 2] / CERTAIN
        return compute_upset_rates(size, len(request.classes), normal_tail, self.get_noise_std(request))

    def get_noise_std(self, request: Request) -> float:
        """The standard deviation of the noise on each count."""
        return math.sqrt(2) * request.teachers.overlap / self.mu

    def describe_method(self, request: Request) -> str:
        return f"the top class after Gaussian noise of deviation {self.get_noise_std(request):.4g} on each count"

    def _decide_block(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        size, overlap = request.teachers.count, request.teachers.overlap
        if isinstance(tally, SparseTally):
            return draws.draw_noisy_max(tally, len(request.classes), "gaussian", self.get_noise_std(request), noise)
        if tally.shape[1] == 2:
            return draws.sample_from_curve(_normal_coins(size, overlap, self.mu), tally, noise)
        return draws.draw_plurality(noise.add_gaussian(tally.T, math.sqrt(2) * overlap * ROUND_UP, self.mu).T, noise)


@lru_cache(maxsize=8)
def _normal_coins(size: int, overlap: int, mu: float) -> Integers:
    """With two classes, one coin has the distribution of the noisy top class, and is faster than a Gaussian draw."""
    farthest = min(_MAX_DEVIATIONS, size * mu / (2 * overlap))
    rounding = 2.0**-47 * math.exp(farthest**2 / 2)  # the most that rounding a probability moves its normal quantile
    deviations = np.minimum(get_margins(size) * max(0.0, mu - 2 * rounding) / (2 * overlap), _MAX_DEVIATIONS)
    return (mirror_curve(np.rint(normal_tail(deviations) * CERTAIN) / CERTAIN, size) * CERTAIN).astype(np.int64)


def _calibrate_gnmax(request: Request, _: Noise) -> Calibrated:
    return GaussianMax(compute_gaussian_mu(*request.budget) * HEADROOM / math.sqrt(request.query_count)), request.budget


METHODS = {"gnmax": Method(_calibrate_gnmax, (require_delta, require_query_count), gaussian=True)}
