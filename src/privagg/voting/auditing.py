"""The exact worst-case privacy of one answer from any curve. Proof: docs/proofs/majority-curves.md."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from privagg.display import Report
from privagg.errors import Arg, InvalidInput
from privagg.privacy.parameters import validate_positive, validate_probability
from privagg.voting.curves import is_monotone
from privagg.voting.darrm.cases import Case, Floats
from privagg.voting.darrm.certificate import MAX_CORNER_CASES, select_scanner
from privagg.voting.darrm.corners import count_cases
from privagg.voting.priors import to_floats
from privagg.voting.teachers import Teachers, check_teachers

_MAX_EPSILON = 600.0  # its exponential, times a probability, stays far from overflow
_MIN_DELTA = 1e-300
_STEP = 1e-10  # each round of the search for epsilon passes the last case by this, so that rounding can't find it again


@dataclass(frozen=True, repr=False)
class Audit(Report):
    """The curve is (epsilon, delta)-DP for one query, and no better, since `worst_teachers` attain it.

    Attributes:
        answer: The answer that leaks most, as a position among the two classes.
        chances: Its probability on a data set and on the neighbour.
        worst_teachers: (count, probability of voting for the second class on the data set, and on the neighbour).
    """

    epsilon: float
    delta: float
    answer: int
    chances: tuple[float, float]
    worst_teachers: tuple[tuple[int, float, float], ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "epsilon": self.epsilon if self.epsilon < math.inf else None,
            "delta": self.delta,
            "answer": self.answer,
            "chances": list(self.chances),
            "worst_teachers": [
                {"count": count, "chance": here, "neighbor_chance": there} for count, here, there in self.worst_teachers
            ],
        }

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        here, there = self.chances
        lines = [
            ("epsilon", f"{self.epsilon:.6g}"),
            ("delta", f"{self.delta:.6g}"),
            ("answer", f"class {self.answer}, with probability {here:.6g}, and {there:.6g} on the neighbour"),
        ]
        for count, here, there in self.worst_teachers:
            behaviour = f"vote for class 1 with probability {here:.6g}, and {there:.6g} on the neighbour"
            lines.append((f"{count} of the teachers", behaviour))
        return "Worst case of one answer from this curve", lines


def audit(curve: ArrayLike, teachers: Teachers, *, epsilon: float | None = None, delta: float | None = None) -> Audit:
    """The least delta at `epsilon`, or the least epsilon at `delta`, over all that the teachers' declaration allows.

    `curve[l]` is the probability of answering the second class given l votes for it. It may have any shape.
    The result is for one query: on fixed or shared noise, it doesn't add up over several.
    """
    probs = _remove_rounding_dips(_validate_curve(curve, check_teachers(teachers).count), teachers)
    if (epsilon is None) == (delta is None):
        raise InvalidInput(t"pass exactly one of {Arg('epsilon')} and {Arg('delta')}: the audit computes the other")
    # With shared noise, the bound that leans on it ignores the overlap, so the one that doesn't lean can be better.
    shared = teachers.private and teachers.noise == "shared" and teachers.overlap < teachers.count
    views = [teachers, teachers.without_noise()] if shared else [teachers]
    with np.errstate(under="ignore"):
        if delta is not None:
            audits = [_find_min_epsilon(probs, view, validate_probability("delta", delta)) for view in views]
        else:
            epsilon = 0.0 if epsilon == 0 and epsilon is not False else validate_positive("epsilon", epsilon)
            audits = [_find_min_delta(probs, view, epsilon) for view in views]
    return min(audits, key=lambda results: (results.epsilon, results.delta))


def _validate_curve(curve: ArrayLike, size: int) -> Floats:
    probs = to_floats(curve)
    if probs.shape != (size + 1,) or not np.all((probs >= 0) & (probs <= 1)):
        raise InvalidInput(f"curve must be {size + 1} probabilities in [0, 1], for 0..{size} votes")
    return probs


def _remove_rounding_dips(curve: Floats, teachers: Teachers) -> Floats:
    """A rising curve that was computed in floats can dip in its last digit, which mustn't put it past a limit."""
    level = np.maximum.accumulate(curve)
    return level if np.max(level - curve) <= 2.0**-48 and count_cases(teachers) > MAX_CORNER_CASES else curve


def _find_min_delta(curve: Floats, teachers: Teachers, epsilon: float) -> Audit:
    growth = math.exp(min(epsilon, _MAX_EPSILON))
    results = []
    for answer, probs in ((1, curve), (0, 1 - curve)):
        mirrored = not is_monotone(probs)  # counting the votes against makes a falling curve rise
        oriented = probs[::-1].copy() if mirrored else probs
        scan = select_scanner(teachers, is_monotone(oriented))(oriented, teachers, growth, -math.inf, 1)
        report = _make_audit(epsilon, max(scan.excess, 0.0), answer, oriented, scan.cases[0], mirrored)
        results.append((scan.excess, report))
    return max(results, key=lambda pair: pair[0])[1]


def _find_min_epsilon(curve: Floats, teachers: Teachers, delta: float) -> Audit:
    """Each worst case gives a lower bound on epsilon. Raise it until no case is left over delta."""
    worst, epsilon = _find_min_delta(curve, teachers, 0.0), 0.0
    reached = worst
    while worst.delta > max(delta, _MIN_DELTA) and epsilon < math.inf:
        reached, (here, there) = worst, worst.chances
        bound = math.log(max(here - delta, there)) - math.log(there) if there > 0 else math.inf
        epsilon = max(bound, worst.epsilon) if worst.epsilon < _MAX_EPSILON else math.inf
        worst = _find_min_delta(curve, teachers, epsilon + _STEP * (1 + epsilon))
    return Audit(epsilon, delta, reached.answer, reached.chances, reached.worst_teachers)


def _make_audit(epsilon: float, delta: float, answer: int, oriented: Floats, case: Case, mirrored: bool) -> Audit:
    groups = tuple((count, a.no, b.no) if mirrored else (count, a.yes, b.yes) for count, a, b in case.groups)
    return Audit(epsilon, delta, answer, (float(case.here @ oriented), float(case.there @ oriented)), groups)
