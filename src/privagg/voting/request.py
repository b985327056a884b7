"""The public inputs of a plan, checked."""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from privagg.errors import Arg, InvalidInput
from privagg.privacy.composition import MAX_STEPS, Cost
from privagg.privacy.filters import GDP
from privagg.privacy.parameters import validate_integer, validate_positive, validate_probability
from privagg.voting.admission import LedgerState
from privagg.voting.darrm.cases import Floats
from privagg.voting.priors import prior_weights
from privagg.voting.teachers import Teachers, check_teachers

Label = str | int | float | bool

MAX_CLASSES = 5_000_000
MIN_EPSILON, MAX_EPSILON = 1e-12, 1e12
_CLASSES_EXAMPLE = Arg("classes", ["no", "yes"])


class SeriesPart(NamedTuple):
    """The series that pays for a plan, and how many of its releases the plan counts as."""

    name: str
    weight: float


@dataclass(frozen=True, eq=False)
class Request:
    """What a plan is calibrated for.

    Attributes:
        classes: Empty for free text.
        queries: None for any number.
        weights: The prior, as the cost of a wrong answer at each count.
        options: The arguments given that belong to one method.
        series_budget: What the series lets the plan spend, while it is calibrated.
        counts_only: The votes will come as counts.
        with_features: The queries will come with public features.
    """

    teachers: Teachers
    classes: tuple[Label, ...]
    budget: Cost
    queries: int | None
    weights: Floats
    monotone: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)
    ledger_state: LedgerState = field(default_factory=LedgerState)
    series: SeriesPart | None = None
    with_features: bool = False
    series_budget: GDP | None = None
    counts_only: bool = False

    @property
    def free_text(self) -> bool:
        return not self.classes

    @property
    def query_count(self) -> int:
        """The number of queries, for a mechanism that pays for each."""
        if self.queries is None:
            raise InvalidInput(t"it pays for each query, so it needs their number ({Arg('queries')})")
        return self.queries

    def expected_error(self, errors: Floats) -> float:
        """From the probability of a wrong answer at each count below a tie, which is also that of its mirror image."""
        with np.errstate(under="ignore"):
            return float((self.weights + self.weights[::-1])[: len(errors)] @ errors)


def make_request(
    teachers: Teachers,
    classes: Iterable[Label] | None,
    epsilon: float,
    delta: float,
    queries: int | None,
    prior: str | ArrayLike = "uniform",
    monotone: bool = True,
) -> Request:
    size = check_teachers(teachers).count
    budget = validate_cost(epsilon, delta)
    if not MIN_EPSILON <= budget.epsilon <= MAX_EPSILON:
        raise InvalidInput(t"{Arg('epsilon', bare=True)} must be between {MIN_EPSILON:g} and {MAX_EPSILON:g}")
    if not isinstance(monotone, bool | np.bool_):
        raise InvalidInput(t"{Arg('monotone', bare=True)} must be True or False, not {monotone!r}")
    weights = prior_weights(prior, size)
    return Request(teachers, check_classes(classes), budget, check_queries(queries), weights, bool(monotone))


def validate_cost(epsilon: object, delta: object) -> Cost:
    return Cost(validate_positive("epsilon", epsilon), validate_probability("delta", delta))


def check_queries(queries: int | None) -> int | None:
    if queries is not None and (queries := validate_integer("queries", queries)) > MAX_STEPS:
        raise InvalidInput(t"{Arg('queries', queries)} is above a plan's limit of {MAX_STEPS:,}: plan for fewer")
    return queries


def check_classes(classes: Iterable[Label] | None) -> tuple[Label, ...]:
    """The labels as plain Python values, which a saved plan can hold. Free text has none."""
    if classes is None:
        return ()
    if isinstance(classes, str | bytes | Set | Mapping) or not np.iterable(classes):
        raise InvalidInput(t"classes must list the labels in order, as in {_CLASSES_EXAMPLE}, not {classes!r}")
    labels = tuple(islice(classes, MAX_CLASSES + 1))
    if len(labels) > MAX_CLASSES:
        raise InvalidInput(t"there are more than {MAX_CLASSES:,} classes, the limit: use {Arg('classes', None)}")
    if not set(map(type, labels)) <= {str, int}:
        labels = tuple(map(_validate_label, labels))
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise InvalidInput(t"classes must list at least two labels, each once, as in {_CLASSES_EXAMPLE}")
    return labels


def _validate_label(entry: Any) -> Label:
    label = entry.item() if getattr(entry, "ndim", None) == 0 and hasattr(entry, "item") else entry
    if not isinstance(label, Label) or (isinstance(label, float) and not math.isfinite(label)):
        raise InvalidInput(f"a class must be text, a finite number, True or False, not {entry!r}")
    return label
