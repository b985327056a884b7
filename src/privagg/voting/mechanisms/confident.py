"""Confident-GNMax, which abstains where the teachers disagree. Proof: docs/proofs/majority.md, section 4."""

import math
from dataclasses import dataclass

import numpy as np

from privagg.errors import Arg, InvalidInput
from privagg.privacy.composition import HEADROOM
from privagg.privacy.filters import GDP
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer, validate_positive
from privagg.voting.curves import get_margins, normal_tail
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import Tally, get_counts
from privagg.voting.mechanisms.base import ABSTAINED, Calibrated, Method, require_delta, require_query_count
from privagg.voting.mechanisms.gnmax import ROUND_UP, GaussianMax
from privagg.voting.request import Request
from privagg.voting.teachers import Teachers

_TEST_NOISE = 3.0  # against the noise of an answer: a test is paid for more often and matters less
_THRESHOLD = 0.7  # of the teachers


@dataclass(frozen=True)
class ConfidentMax(GaussianMax):
    """Tests each query's top count at `test_mu`, and answers those that pass, up to `max_answers`, highest first."""

    test_mu: float
    threshold: float
    max_answers: int

    kind = "confident-max"

    def gaussian_cost(self, request: Request) -> GDP:
        tests, answers = math.sqrt(request.query_count) * self.test_mu, math.sqrt(self.max_answers) * self.mu
        return GDP(math.hypot(tests, answers) * ROUND_UP)

    def _get_answer_limit(self, request: Request, queries: int) -> int:
        """A call's share of the answers. Shares never sum past the cap, so no count of answers need be kept."""
        return queries * self.max_answers // request.query_count

    def check_batch(self, request: Request, queries: int) -> None:
        if not self._get_answer_limit(request, queries):
            minimum = -(-request.query_count // self.max_answers)
            raise InvalidInput(f"this plan answers at most 1 query in {minimum}: ask at least {minimum} at a time")

    def get_curve(self, request: Request) -> None:
        return None

    def expected_error(self, request: Request) -> float:
        """Among the queries that pass the test."""
        tops = (request.teachers.count + get_margins(request.teachers.count)) / 2
        passing = normal_tail((self.threshold - tops) * self.test_mu / request.teachers.overlap) + 1e-100
        with np.errstate(under="ignore"):
            return request.expected_error(passing * self.error_probabilities(request)) / request.expected_error(passing)

    def describe_method(self, request: Request) -> str:
        passing = f"at most {self.max_answers:,} queries whose noisy top count reaches {self.threshold:.4g}"
        return f"{super().describe_method(request)}, for {passing}"

    def decide_answers(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        tops = noise.add_gaussian(get_counts(tally).max(axis=1), request.teachers.overlap, self.test_mu)
        ranked = np.argsort(-tops, kind="stable")[: self._get_answer_limit(request, len(tally))]
        chosen = ranked[tops[ranked] >= self.threshold]
        codes = np.full(len(tally), ABSTAINED)
        codes[chosen] = super().decide_answers(tally[chosen], request, noise)
        return codes


def _confident_gnmax(request: Request, _: Noise) -> Calibrated:
    answers = min(request.query_count, request.options.get("max_answers", math.ceil(request.query_count / 2)))
    test_ratio = 1 / (_TEST_NOISE * math.sqrt(2))
    mu = compute_gaussian_mu(*request.budget) * HEADROOM / math.sqrt(answers + request.query_count * test_ratio**2)
    threshold = request.options.get("threshold", _THRESHOLD * request.teachers.count)
    return ConfidentMax(mu, mu * test_ratio, threshold, answers), request.budget


def _validate_threshold(value: object, teachers: Teachers) -> float:
    if (threshold := validate_positive("threshold", value)) > (size := teachers.count):
        raise InvalidInput(t"threshold is a number of votes, so use at most {Arg('threshold', size)}")
    return threshold


_OPTIONS = {"threshold": _validate_threshold, "max_answers": lambda value, _: validate_integer("max_answers", value)}

METHODS = {"confident-gnmax": Method(_confident_gnmax, (require_delta, require_query_count), _OPTIONS, gaussian=True)}
