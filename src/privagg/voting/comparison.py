"""Comparison of the voting methods, and the epsilon that a target error requires. Neither spends any budget."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from privagg import plots
from privagg.display import Report
from privagg.errors import InvalidInput, Message
from privagg.privacy.composition import Cost
from privagg.privacy.guarantee import format_cost
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_probability
from privagg.voting.choice import Candidate, choose_plan, list_auto_methods, select_best, try_method
from privagg.voting.mechanisms import METHODS
from privagg.voting.plan import Plan
from privagg.voting.planner import with_options
from privagg.voting.request import MAX_EPSILON, MIN_EPSILON, Label, make_request
from privagg.voting.teachers import Teachers

_PRECISION = 1e-4


@dataclass(frozen=True)
class Option:
    """A method's plan, or why it is ruled out."""

    method: str
    plan: Plan | None
    ruled_out: str | None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        plan = self.plan
        return {
            "method": self.method,
            "ruled_out": self.ruled_out,
            "expected_error": plan and plan.expected_error,
            "guarantee": plan and plan.guarantee.to_dict(),
            "reason": plan and plan.reason,
            "curve": None if plan is None or (curve := plan.curve) is None else curve.tolist(),
        }

    def __str__(self) -> str:
        if self.plan is None:
            return Message(t"ruled out: {self.ruled_out}")
        guarantee = self.plan.guarantee
        note = "; one-off" if guarantee.one_off else "; may abstain" if self.method == "confident-gnmax" else ""
        cost = f"({format_cost(guarantee.epsilon)}, {format_cost(guarantee.delta)})"
        return f"error {self.plan.expected_error:.4g}, spends {cost}{note}"


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """The voting methods within one budget.

    Attributes:
        options: Every method, most accurate first. Each has its `method`, and a `plan` or why it is `ruled_out`.
        best: The plan that method="auto" makes, if it can make one.
    """

    teachers: Teachers
    options: tuple[Option, ...]
    best: Plan | None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        options = [option.to_dict() for option in self.options]
        return {"teachers": self.teachers.to_dict(), "best": self.best and self.best.method, "options": options}

    def plot(self) -> Figure:
        """The curve of each method that has one."""
        plans = [option.plan for option in self.options if option.plan]
        curves = {plan.method: curve for plan in plans if (curve := plan.curve) is not None}
        if not curves:
            raise InvalidInput("there is no curve to plot: only two-class plans that never abstain have one")
        return plots.plot_curves(curves, f"Teachers: {self.teachers}")

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        lines = [(option.method, str(option)) for option in self.options]
        lines.append(("auto", f"{self.best.method}: {self.best.reason}" if self.best else "nothing fits"))
        if self.best and self.best.objection:
            lines.append(("won't answer", self.best.objection))
        return f"Teachers: {self.teachers}", lines


def compare_majority(
    teachers: Teachers,
    *,
    classes: Iterable[Label] | None,
    epsilon: float,
    delta: float,
    queries: int | None = 1,
    prior: str | ArrayLike = "uniform",
    monotone: bool = True,
    threshold: float | None = None,
    max_answers: int | None = None,
) -> Comparison:
    """Every method's expected error within one budget, or why it is ruled out. See `plan_majority`."""
    request = make_request(teachers, classes, epsilon, delta, queries, prior, monotone)
    request = with_options(request, None, threshold=threshold, max_answers=max_answers)
    attempts = {method: try_method(request, method, Noise()) for method in METHODS}
    sound = sorted((tried for tried in attempts.values() if isinstance(tried, Candidate)), key=attrgetter("error"))
    options = [Option(candidate.method, Plan(candidate.to_spec()), None) for candidate in sound]
    options += [Option(method, None, reason) for method, reason in attempts.items() if isinstance(reason, str)]
    choosable = any(candidate.method in list_auto_methods(request) for candidate in sound)
    return Comparison(teachers, tuple(options), Plan(select_best(request, attempts)) if choosable else None)


def least_epsilon(
    teachers: Teachers,
    *,
    classes: Iterable[Label] | None,
    error: float,
    delta: float,
    queries: int | None = 1,
    method: str = "auto",
    prior: str | ArrayLike = "uniform",
    monotone: bool = True,
) -> float:
    """The least total epsilon, to 0.01%, at which `plan_majority` has an expected error of at most `error`."""
    error = validate_probability("error", error)
    request = with_options(make_request(teachers, classes, MAX_EPSILON, delta, queries, prior, monotone), method)

    def get_spent_epsilon(name: str, epsilon: float) -> float | None:
        """What the method spends of this epsilon, if it reaches the error."""
        outcome = try_method(replace(request, budget=Cost(epsilon, request.budget.delta)), name, Noise())
        return outcome.request.budget.epsilon if isinstance(outcome, Candidate) and outcome.error <= error else None

    minimum, reached = MAX_EPSILON, False
    for name in sorted(list_auto_methods(request), key=lambda name: "darrm" in name) if method == "auto" else [method]:
        low, high = MIN_EPSILON, get_spent_epsilon(name, minimum)  # DaRRM is slowest, so it gets the least range
        while high is not None and high > low * (1 + _PRECISION):
            middle = max((low * high) ** 0.5, high / 100)
            lower = get_spent_epsilon(name, middle)
            low, high = (middle, high) if lower is None else (low, lower)
        if high is not None:
            minimum, reached = max(high, MIN_EPSILON), True
    if not reached:
        best = Plan(choose_plan(request, method, Noise())).expected_error
        raise InvalidInput(f"no epsilon brings the error below {best:.4g} at this delta: raise error or delta")
    return minimum
