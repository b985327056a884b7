"""DaRRM and its baselines: for two classes, a coin whose probability depends on the count of votes.

A curve must pass the certificate as it is calibrated, and again when it is read. Proof: docs/proofs/majority-curves.md.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from privagg.errors import InvalidInput
from privagg.privacy.composition import Cost, compute_total_cost, find_step_budget, fits_budget
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer
from privagg.voting import draws
from privagg.voting.curves import subsample_curve
from privagg.voting.darrm import certificate
from privagg.voting.darrm.cases import Floats
from privagg.voting.darrm.certificate import CERTAIN, Probabilities, certify_curve, select_scanner
from privagg.voting.darrm.program import optimize_curve
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import Tally, get_counts
from privagg.voting.mechanisms.base import (
    Calibrated,
    Mechanism,
    Method,
    require_private_teachers,
    require_query_count,
    require_single_use,
)
from privagg.voting.mechanisms.plurality import calibrate_plurality_sample, find_max_size
from privagg.voting.request import Request, validate_cost
from privagg.voting.teachers import Teachers

type CertifiedCurve = tuple[Probabilities, Cost]
type CurveFactory = Callable[[Cost], CertifiedCurve | None]

_DELTA_SHARES = (0.0, 0.5, 1.0)  # of the total delta, for the queries' own deltas; composition uses the rest
_MAX_COIN_SHARE = 1e-6  # a named curve passes if rounding needs no more of a fair coin than this


@dataclass(frozen=True)
class Curve(Mechanism):
    """A coin for each query, whose probability, in parts of 2**-53, depends on the count. Each query costs `step`."""

    chances: Probabilities
    step: Cost
    uses_teacher_noise: bool

    kind = "curve"

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        probs = tuple(validate_integer("a probability", value, 0) for value in saved["chances"])
        return cls(probs, validate_cost(*saved["step"]), bool(saved["uses_teacher_noise"]))

    @property
    def needs_teacher_noise(self) -> bool:
        return self.uses_teacher_noise

    @cached_property
    def _probability_table(self) -> Integers:
        return np.array(self.chances, np.int64)

    def fits_request(self, request: Request) -> bool:
        teachers = request.teachers
        return (
            len(request.classes) == 2
            and len(self.chances) == teachers.count + 1
            and all(low + high == CERTAIN for low, high in zip(self.chances, reversed(self.chances), strict=True))
            and (
                not self.uses_teacher_noise
                or (teachers.private and (teachers.noise == "fresh" or request.queries == 1))
            )
            and fits_budget(request.query_count, self.step, request.budget)
        )

    def check_loaded(self, request: Request) -> None:
        teachers = request.teachers if self.needs_teacher_noise else request.teachers.without_noise()
        if not certificate.compute_excess(self.chances, teachers, self.step) <= 0:
            raise InvalidInput("its curve fails the certificate")

    def error_probabilities(self, request: Request) -> Floats:
        return self._probability_table[: len(self.chances) // 2] / CERTAIN

    def describe_method(self, request: Request) -> str:
        each = f", at ({self.step.epsilon:.4g}, {self.step.delta:.4g}) a query" if request.query_count > 1 else ""
        reliance = "relies on" if self.uses_teacher_noise else "needs none of"
        return f"a certified curve that {reliance} the teachers' own noise{each}"

    def _decide_block(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        return draws.sample_from_curve(self._probability_table, get_counts(tally), noise)


def _require_two_classes(request: Request) -> None:
    if len(request.classes) > 2:
        raise InvalidInput("it is for two classes only")


def _require_reused_noise(request: Request) -> None:
    if not request.teachers.private or request.teachers.noise == "fresh":
        raise InvalidInput("darrm itself can be reused with these teachers, and is at least as accurate")
    select_scanner(request.teachers.without_noise(), request.monotone)


def _calibrate_curve(request: Request, teachers: Teachers, make_curve: CurveFactory) -> Calibrated:
    """The best curve from `make_curve` for one query's budget, over a few ways to split the total among queries."""
    curves = []
    for share in _DELTA_SHARES if request.query_count > 1 and request.budget.delta > 0 else (1.0,):
        step = find_step_budget(request.query_count, request.budget, share)
        if certificate.votes_fit(teachers, step):
            step = compute_total_cost(teachers.overlap, teachers.cost, step)
            curves.append(Curve(*_noisy_majority(teachers, step), uses_teacher_noise=True))
        elif shaped := make_curve(step):
            curves.append(Curve(*shaped, uses_teacher_noise=teachers.private))
    if not curves:
        raise InvalidInput("the certificate doesn't confirm its curve for these teachers and this budget")
    best = min(curves, key=lambda curve: curve.expected_error(request))
    return best, compute_total_cost(request.query_count, best.step, request.budget)


def _calibrate_darrm(request: Request, teachers: Teachers) -> Calibrated:
    return _calibrate_curve(
        request, teachers, lambda step: (optimize_curve(teachers, step, request.weights, request.monotone), step)
    )


def _noisy_majority(teachers: Teachers, step: Cost) -> CertifiedCurve:
    """The plain majority, with as little of a fair coin as the budget allows."""
    return certify_curve(subsample_curve(teachers.count, teachers.count), teachers, step)[0], step


def _randomized_response(request: Request, _: Noise) -> Calibrated:
    return _calibrate_curve(request, request.teachers, lambda step: _noisy_majority(request.teachers, step))


def _certify_subsample(teachers: Teachers, step: Cost, sample: int, multiplier: int) -> CertifiedCurve | None:
    """The curve of a sample, at `multiplier` times a teacher's epsilon or less, if the certificate confirms it."""
    step = Cost(min(step.epsilon, multiplier * teachers.cost.epsilon), step.delta)
    probs, coin_share = certify_curve(subsample_curve(teachers.count, sample), teachers, step)
    return (probs, step) if coin_share <= _MAX_COIN_SHARE else None


def _get_multiplier(teachers: Teachers, step: Cost) -> int:
    """The paper's m: how many teachers one query can pay for."""
    composed = find_max_size(teachers.count, lambda size: fits_budget(min(size, teachers.overlap), teachers.cost, step))
    return max(composed, int(min(step.epsilon / teachers.cost.epsilon * (1 + 1e-9), teachers.count)))


def _calibrate_subsample(request: Request, _: Noise) -> Calibrated:
    teachers = request.teachers
    if len(request.classes) > 2:
        return calibrate_plurality_sample(request)

    def make_curve(step: Cost) -> CertifiedCurve | None:
        size = _get_multiplier(teachers, step)
        if size and (at_multiplier := _certify_subsample(teachers, step, size, size)):
            return at_multiplier
        size = find_max_size(size - 1, lambda size: bool(_certify_subsample(teachers, step, size, teachers.count)))
        return _certify_subsample(teachers, step, size, teachers.count) if size else None

    return _calibrate_curve(request, teachers, make_curve)


def _double_subsample(request: Request, _: Noise) -> Calibrated:
    teachers = request.teachers

    def make_curve(step: Cost) -> CertifiedCurve | None:
        size = _get_multiplier(teachers, step)
        return _certify_subsample(teachers, step, min(2 * size - 1, teachers.count), size) if size else None

    return _calibrate_curve(request, teachers, make_curve)


_CURVE = (_require_two_classes, require_single_use, require_query_count)

METHODS = {
    "darrm": Method(
        lambda request, _: _calibrate_darrm(request, request.teachers),
        (*_CURVE, lambda request: select_scanner(request.teachers, request.monotone)),
    ),
    "darrm-reusable": Method(
        lambda request, _: _calibrate_darrm(request, request.teachers.without_noise()),
        (_require_two_classes, _require_reused_noise, require_query_count),
    ),
    "subsample": Method(_calibrate_subsample, (require_private_teachers, require_single_use, require_query_count)),
    "double-subsample": Method(_double_subsample, (require_private_teachers, *_CURVE)),
    "randomized-response": Method(_randomized_response, _CURVE),
}
