"""Trying methods on a request, and choosing among them."""

from dataclasses import dataclass, replace

import numpy as np

from privagg.errors import Arg, InvalidInput, Message
from privagg.privacy.noise import Noise
from privagg.voting.admission import LedgerState
from privagg.voting.mechanisms import METHODS, Mechanism
from privagg.voting.mechanisms.gnmax import MIN_QUERIES_TO_SMOOTH
from privagg.voting.request import Request
from privagg.voting.saved import PlanSpec

_ERROR_TOLERANCE = 1e-6  # the solver's tolerance, within which the simpler method wins
_MAX_ERROR_RATIO = 0.8  # of a random answer's error, so 40% with two classes


@dataclass(frozen=True)
class Candidate:
    """A calibrated method. Its request's budget is what it really spends."""

    method: str
    request: Request
    mechanism: Mechanism
    error: float

    def to_spec(self, rationale: str = "") -> PlanSpec:
        name = Noise().sample_integers(256, 16).astype("u1").tobytes().hex()
        reason = self.mechanism.describe_method(self.request) + rationale
        return PlanSpec(self.request, self.method, reason, self.mechanism, name)


Attempts = dict[str, Candidate | str]
"""For each method that was tried, its best setting or why it is ruled out."""


def list_auto_methods(request: Request) -> list[str]:
    """The methods whose guarantees add up, less those that another one always matches. The first wins a tie."""
    if request.free_text:
        return ["thresholded-gnmax"]
    has_features = request.with_features and (request.queries or 0) >= MIN_QUERIES_TO_SMOOTH
    smoothed = has_features and not find_exclusion(request, "gnmax")
    if smoothed and not (request.teachers.private and request.teachers.noise == "fresh"):
        return ["committee", "gnmax"]  # the others add noise of their own too, and can't smooth it away
    reusable = request.teachers.private and request.teachers.noise != "fresh"
    return ["committee", "darrm-reusable" if reusable else "darrm", "gnmax", "lnmax"]


def choose_plan(request: Request, method: str, noise: Noise) -> PlanSpec:
    """The named method's plan, or that of "auto"."""
    attempts: Attempts = {}
    for name in list_auto_methods(request) if method == "auto" else [method]:
        attempts[name] = outcome = try_method(request, name, noise)
        if isinstance(outcome, Candidate) and outcome.error == 0:
            break
    if method == "auto":
        return select_best(request, attempts)
    if isinstance(outcome, Candidate):
        return outcome.to_spec()
    sound = [other for other in (*list_auto_methods(request), "confident-gnmax") if not find_exclusion(request, other)]
    hint = f"sound here are {', '.join(sound)}" if sound else "no other method fits either"
    raise InvalidInput(t"{Arg('method', method)} is ruled out, as {outcome}; {hint}")


def find_exclusion(request: Request, method: str) -> str | None:
    """Why the method can't serve the request, by the checks that need no calibration."""
    if METHODS[method].free_text != request.free_text:
        return "it needs declared classes" if request.free_text else Message(t"it needs {Arg('classes', None)}")
    if request.series is not None and not METHODS[method].gaussian:
        return "a series pays only for methods that add Gaussian noise"
    try:
        for need in METHODS[method].needs:
            need(request)
    except InvalidInput as error:
        return error.message
    return None


def try_method(request: Request, method: str, noise: Noise) -> Candidate | str:
    if reason := find_exclusion(request, method):
        return reason
    try:
        mechanism, cost = METHODS[method].calibrate(request, noise)
    except InvalidInput as error:
        return error.message
    return Candidate(method, replace(request, budget=cost), mechanism, mechanism.expected_error(request))


def select_best(request: Request, attempts: Attempts) -> PlanSpec:
    """The choice of "auto"."""
    tried = [attempts[method] for method in list_auto_methods(request) if method in attempts]
    sound = [outcome for outcome in tried if isinstance(outcome, Candidate)]
    if not sound and request.free_text:
        raise InvalidInput(t"free text can't be answered, as {tried[0]}")
    if not sound:
        raise InvalidInput(
            t"only a committee of trained teachers answers any number of queries, and {attempts['committee']}: "
            t"give the number with {Arg('queries')}"
        )
    min_error = min(candidate.error for candidate in sound)
    best = next(candidate for candidate in sound if candidate.error <= min_error + _ERROR_TOLERANCE)
    if best.error == 0:
        rationale = ". No method is more accurate"
    elif others := ", ".join(f"{other.method} {other.error:.3g}" for other in sound if other is not best):
        rationale = f". It has the least expected error of the methods whose guarantees add up ({others})"
    else:
        rationale = ". No other method whose guarantee adds up fits"
    return replace(best.to_spec(rationale), objection=_make_objection(request, best))


def rebuild_objection(spec: PlanSpec) -> PlanSpec:
    """A file stores the objection as plain text. Building it again restores its `Arg`s."""
    if spec.objection is None:
        return spec
    chosen = Candidate(spec.method, spec.request, spec.mechanism, spec.mechanism.expected_error(spec.request))
    return replace(spec, objection=_make_objection(spec.request, chosen) or spec.objection)


def _make_objection(request: Request, best: Candidate) -> str | None:
    """If `best` is little better than a random answer, a message with the changes that would help."""
    teachers = request.teachers
    random_accuracy = 0 if request.free_text else 1 / len(request.classes)
    max_error = _MAX_ERROR_RATIO * request.expected_error(np.full((teachers.count + 1) // 2, 1 - random_accuracy))
    if best.error <= max_error:
        return None
    fewer, override = "" if request.queries == 1 else "ask fewer queries, ", Arg("method", best.method)
    hint = t"{fewer}use more teachers on disjoint data, spend more, or name {override} to answer anyway"
    if teachers.overlap > 1:
        disjoint = replace(request, teachers=replace(teachers, overlap=1), ledger_state=LedgerState())
        tried = (try_method(disjoint, name, Noise()) for name in list_auto_methods(request) if "darrm" not in name)
        error = min((outcome.error for outcome in tried if isinstance(outcome, Candidate)), default=best.error)
        gain = f"which brings that to {error:.1%}" if error <= max_error else "though that isn't enough"
        hint = t"if a record reaches only one teacher, declare {Arg('overlap', 1)}, {gain}; or {hint}"
    outcome = "nearly all be None" if request.free_text else "nearly be guesses"
    return Message(t"these answers would {outcome}, missing the majority {best.error:.0%} of the time: {hint}")
