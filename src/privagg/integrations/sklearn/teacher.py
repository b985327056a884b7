"""A scikit-learn teacher whose shard affects only its votes. Proof: docs/proofs/shards.md."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from privagg.integrations.sklearn.categories import Categories, recode_categories
from privagg.integrations.sklearn.inputs import Indices, count_rows, find_complete_rows, get_discrete_columns, take_rows
from privagg.integrations.sklearn.isolation import isolate_side_effects
from privagg.privacy.noise import Noise
from privagg.voting.inputs.labels import MISSING, Classes
from privagg.voting.inputs.votes import is_probability_vector
from privagg.voting.smoothing.simplex import project_to_simplex

_PROBE_COUNT = 8  # a set of suspect queries is skipped if this many of them fail individually


@dataclass(frozen=True, repr=False)
class Ballot:
    """One teacher's class index, or MISSING, for each query, and its first error if it missed any."""

    votes: NDArray[np.signedinteger[Any]]
    failure: str | None = None


@dataclass(frozen=True, repr=False)
class IsolatedTeacher:
    """The result of training on one shard: a model, the shard's only class, or a failure.

    Attributes:
        categories: How the shard's categorical columns were numbered, so that queries are numbered alike.
        shard_values: The values in each of the shard's discrete columns. A query with another is the likeliest to fail.
    """

    model: Any = None
    only_class: int = MISSING
    failure: str | None = None
    categories: Categories = field(default_factory=dict)
    shard_values: dict[int, list[Any]] = field(default_factory=dict)

    def cast_ballot(self, queries: Any, classes: Classes, seed: int) -> Ballot:
        """A query that the model fails on gets no vote, and the others get theirs. Never raises."""
        votes = np.full(count_rows(queries), self.only_class, classes.code_type)
        if self.model is None:
            return Ballot(votes, self.failure)
        errors: list[str] = []

        def try_predict(rows: Indices) -> bool:
            try:
                # A step with copy=False would write what it has learned into the next teacher's queries.
                batch = copy.deepcopy(queries if len(rows) == len(votes) else take_rows(queries, rows))
                labels = self.model.predict(recode_categories(batch, self.categories)[0])
                votes[rows] = np.maximum(classes.encode_votes(np.ravel(labels)), MISSING).reshape(len(rows))
            except Exception as error:
                errors.append(describe_error(error))
                return False
            return True

        with isolate_side_effects(seed), contextlib.suppress(Exception):
            if not try_predict(np.arange(len(votes))):
                _bisect_queries(
                    try_predict, _drop_failing(try_predict, len(votes), self._find_suspects(queries), Noise(seed))
                )
        if (votes != MISSING).all():
            return Ballot(votes)
        return Ballot(votes, errors[0] if errors else "it predicted a label outside classes")

    def estimate_probabilities(self, queries: Any, ballot: Ballot, classes: Classes, seed: int) -> NDArray[np.float16]:
        """(queries, classes) probabilities, with NaN where `ballot` has no vote. Never raises.

        If the model has no valid probabilities or scores, its vote has probability 1.
        """
        voted = np.flatnonzero(ballot.votes != MISSING)
        probabilities = np.full((len(ballot.votes), len(classes.labels)), np.nan, np.float16)
        probabilities[voted] = ballot.votes[voted, None] == np.arange(len(classes.labels))
        with isolate_side_effects(seed), contextlib.suppress(Exception):
            batch = recode_categories(copy.deepcopy(take_rows(queries, voted)), self.categories)[0]
            estimates = np.zeros((len(voted), len(classes.labels)))
            codes = classes.encode_votes(np.asarray(self.model.classes_))
            estimates[:, codes] = _predict_probabilities(self.model, batch)
            is_valid = is_probability_vector(estimates)
            probabilities[voted[is_valid]] = estimates[is_valid]
        return probabilities

    def _find_suspects(self, queries: Any) -> Iterator[Indices]:
        """Sets of queries that are likely to fail for one reason."""
        all_rows = np.arange(count_rows(queries))
        yield np.setdiff1d(all_rows, find_complete_rows(queries))
        for index, column in get_discrete_columns(queries).items():
            if shard_values := set(self.shard_values.get(index, ())):
                yield np.flatnonzero([cell not in shard_values for cell in column])
        yield all_rows


def train_isolated(estimator: Any, rows: Any, codes: NDArray[np.int64], classes: Classes, seed: int) -> IsolatedTeacher:
    """Fit a copy of the estimator on one shard, whose labels are given as indices into `classes`. Never raises."""
    with isolate_side_effects(seed):
        try:
            return _fit_teacher(estimator, rows, codes, classes)
        except Exception as error:
            failure = describe_error(error)
        # Most estimators refuse NaN, and one such record in every shard shouldn't make every teacher fail.
        with contextlib.suppress(Exception):
            usable = find_complete_rows(rows)
            if 0 < len(usable) < len(codes):
                return _fit_teacher(estimator, take_rows(rows, usable), codes[usable], classes)
        return IsolatedTeacher(failure=failure)


def collect_failures(outcomes: Sequence[Ballot | IsolatedTeacher]) -> dict[int, str]:
    return {index: outcome.failure for index, outcome in enumerate(outcomes) if outcome.failure}


def describe_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _predict_probabilities(model: Any, rows: Any) -> NDArray[np.float64]:
    """A column for each of the model's classes. Scores are read as estimates of 2p - 1, as least squares gives."""
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(rows), float)
    scores = np.asarray(model.decision_function(rows), float)
    return project_to_simplex((np.column_stack([-scores, scores]) if scores.ndim == 1 else scores) / 2)


def _fit_teacher(estimator: Any, rows: Any, codes: NDArray[np.int64], classes: Classes) -> IsolatedTeacher:
    if not len(codes):
        return IsolatedTeacher()
    if (codes == codes[0]).all():
        return IsolatedTeacher(only_class=int(codes[0]))
    rows, categories = recode_categories(rows, {})
    shard_values = {index: list(dict.fromkeys(column)) for index, column in get_discrete_columns(rows).items()}
    model = clone(estimator)
    model.fit(rows, classes.decode_labels(codes))
    return IsolatedTeacher(model, categories=categories, shard_values=shard_values)


def _drop_failing(
    try_predict: Callable[[Indices], bool], count: int, suspects: Iterator[Indices], noise: Noise
) -> Indices:
    """The query indices that remain after dropping each set of `suspects` whose random probes all fail.

    Bisection alone would call the model for every query with a rare category, in every teacher whose shard lacks it.
    """
    remaining = np.arange(count)
    for group in suspects:
        group = np.intersect1d(group, remaining)
        probes = group[noise.sample_permutation(len(group))[:_PROBE_COUNT]]
        if not any(map(try_predict, probes[:, None])):
            remaining = np.setdiff1d(remaining, group)
    return remaining


def _bisect_queries(try_predict: Callable[[Indices], bool], rows: Indices) -> None:
    if len(rows) and not try_predict(rows) and len(rows) > 1:
        for half in np.array_split(rows, 2):
            _bisect_queries(try_predict, half)
