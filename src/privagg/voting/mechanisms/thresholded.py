"""GNMax for free text, which answers only above a threshold. Proof: docs/proofs/votes.md, section 2."""

import math
from dataclasses import dataclass, replace

import numpy as np

from privagg.errors import Arg, InvalidInput
from privagg.privacy.composition import HEADROOM, Cost
from privagg.privacy.filters import GDP
from privagg.privacy.gaussian import compute_gaussian_delta, compute_gaussian_mu
from privagg.privacy.noise import Noise
from privagg.voting import draws
from privagg.voting.curves import get_margins, normal_tail
from privagg.voting.darrm.cases import Floats
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import SparseTally, Tally
from privagg.voting.mechanisms.base import ABSTAINED, Calibrated, Method, require_delta, require_query_count
from privagg.voting.mechanisms.gnmax import ROUND_UP, GaussianMax
from privagg.voting.request import Request

_THRESHOLD_SHARE = 0.5  # of delta. The noise and its multiple in the threshold depend on their shares alike
_NOISE_GRID = np.linspace(-8, 8, 161)  # in standard deviations, for the expected error


@dataclass(frozen=True)
class ThresholdedMax(GaussianMax):
    """The top answer after Gaussian noise on the counts of the answers given, if it is above a threshold.

    Each query is `mu`-GDP, unless an answer that depends on one record passes, with probability at most `delta`.
    """

    delta: float

    kind = "thresholded-max"
    free_text = True

    def fits_request(self, request: Request) -> bool:
        cost, (epsilon, delta) = self.gaussian_cost(request), request.budget
        return (compute_gaussian_delta(cost.mu, epsilon) + cost.key_delta) * ROUND_UP <= delta

    def gaussian_cost(self, request: Request) -> GDP:
        return replace(super().gaussian_cost(request), key_delta=request.query_count * self.delta * ROUND_UP)

    def compute_threshold(self, request: Request) -> float:
        """In units of the overlap, a new answer has a count of 1 at most, and the noise of half of mu squared."""
        overlap = request.teachers.overlap
        return overlap * GDP(self.mu, self.delta / overlap).get_threshold(0.5)

    def error_probabilities(self, request: Request) -> Floats:
        """No answer counts as a wrong one."""
        size, deviation = request.teachers.count, self.get_noise_std(request)
        needed = (self.compute_threshold(request) - (size + get_margins(size)) / 2) / deviation
        tails = normal_tail(_NOISE_GRID)
        edges = np.maximum(_NOISE_GRID, needed[:, None])  # the leader's noise, where it passes
        probs = -np.diff(np.interp(edges, _NOISE_GRID, tails))
        leads = (edges[:, 1:] + edges[:, :-1]) / 2 + get_margins(size)[:, None] / deviation
        overtaken = np.sum(probs * np.interp(leads, _NOISE_GRID, tails), axis=1)
        overtaken[0] = 0  # a unanimous answer has no rival
        return np.asarray(np.minimum(normal_tail(-needed) + overtaken, 1))

    def describe_method(self, request: Request) -> str:
        return (
            f"the top answer after Gaussian noise of deviation {self.get_noise_std(request):.4g} on each count, "
            f"if its noisy count is above {self.compute_threshold(request):.4g}, and otherwise none"
        )

    def _decide_block(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        assert isinstance(tally, SparseTally)
        # Every column gets noise, as their number is public, and the number of answers isn't.
        noisy = noise.add_gaussian(tally.counts, math.sqrt(2) * request.teachers.overlap * ROUND_UP, self.mu)
        passed = (tally.counts > 0) & (noisy > self.compute_threshold(request))
        winners = tally.code_at(draws.draw_plurality(np.where(passed, noisy, -np.inf), noise))
        return np.where(passed.any(axis=1), winners, ABSTAINED)


def _thresholded_gnmax(request: Request, _: Noise) -> Calibrated:
    epsilon, delta = request.budget
    if request.series_budget is None:
        total = GDP(compute_gaussian_mu(epsilon, delta * (1 - _THRESHOLD_SHARE)), delta * _THRESHOLD_SHARE)
    else:
        total, delta = request.series_budget, delta + request.series_budget.key_delta
    mu, key_delta = total.mu / math.sqrt(request.query_count), total.key_delta / request.query_count
    return ThresholdedMax(mu * HEADROOM, key_delta * HEADROOM), Cost(epsilon, delta)


def _require_same_neighbors(request: Request) -> None:
    if request.series_budget is not None and not request.series_budget.key_delta:
        raise InvalidInput(t"a series pays for a threshold only if the teachers have its own {Arg('neighbors')}")


METHODS = {
    "thresholded-gnmax": Method(
        _thresholded_gnmax, (require_delta, require_query_count, _require_same_neighbors), gaussian=True, free_text=True
    )
}
