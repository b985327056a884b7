"""The extreme ways that teachers can vote on two neighbouring data sets. Proof: docs/proofs/majority-curves.md."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.privacy.composition import compute_binomial_pmf
from privagg.voting.teachers import Teachers

Floats = NDArray[np.float64]

_ONE_THREAD = 1 << 18  # multiplications
_TILE_ROWS = 64


class Bernoulli(NamedTuple):
    """A vote for the second class, or against. Both are kept, since 1 - yes loses the digits of a tiny `no`."""

    yes: float
    no: float

    def swap_sides(self) -> Bernoulli:
        return Bernoulli(self.no, self.yes)


NEVER, ALWAYS = Bernoulli(0.0, 1.0), Bernoulli(1.0, 0.0)

Group = tuple[int, Bernoulli, Bernoulli]
"""A number of teachers, with their probability on a data set and on its neighbour."""


@dataclass(frozen=True)
class Case:
    """One behaviour of the ensemble, with the PMFs of its vote count on a data set (`here`) and on its neighbour."""

    groups: tuple[Group, ...]
    here: Floats
    there: Floats


@dataclass(frozen=True)
class Scan:
    """The largest Pr[answer 1 here] - growth * Pr[answer 1 there] of a curve, and the worst cases, worst first."""

    excess: float
    cases: list[Case]


def honest_vote(teachers: Teachers) -> Bernoulli:
    """How often randomized response at the teachers' epsilon tells the truth."""
    odds = math.exp(-teachers.cost.epsilon)
    return Bernoulli(1 / (1 + odds), odds / (1 + odds))


def leak_vote(teachers: Teachers) -> Bernoulli:
    return Bernoulli(teachers.delta, 1 - teachers.delta)


def lean_vote(teachers: Teachers) -> Bernoulli:
    """The highest probability that a teacher can have while its probability on the neighbour is one minus that."""
    honest, leak = honest_vote(teachers), leak_vote(teachers)
    return Bernoulli(honest.yes + honest.no * leak.yes, honest.no * leak.no)


def compute_count_pmf(groups: Iterable[tuple[int, Bernoulli]], size: int) -> Floats:
    """The probabilities of 0..size votes from independent teachers."""
    start, pmf = 0, np.ones(1)
    for count, prob in groups:
        offset, part = compute_binomial_pmf(count, *prob)
        start, pmf = start + offset, np.convolve(pmf, part)
    padded = np.zeros(size + 1)
    padded[start : start + pmf.size] = pmf
    return padded


def independent_case(groups: Iterable[Group], size: int) -> Case:
    """The teachers that `groups` leaves out never vote for the second class."""
    counts: Counter[tuple[Bernoulli, Bernoulli]] = Counter()
    for count, prob, neighbor in groups:
        counts[prob, neighbor] += count
    counts[NEVER, NEVER] += size - counts.total()
    kept = [(count, *probs) for probs, count in counts.items() if count]
    here = compute_count_pmf(((count, prob) for count, prob, _ in kept), size)
    return Case(tuple(kept), here, compute_count_pmf(((count, prob) for count, _, prob in kept), size))


def add_voter(probs: Floats, voter: Bernoulli) -> Floats:
    """Average Pr[answer 1], indexed along the first axis by the votes so far, over one more random vote."""
    return voter.no * probs[:-1] + voter.yes * probs[1:]


def multiply_tiled(left: Floats, right: Floats) -> Floats:
    """left @ right, in tiles too small for BLAS to start threads, which on a busy machine make it ten times slower."""
    result = np.empty((len(left), right.shape[1]))
    for top in range(0, len(left), _TILE_ROWS):
        rows, out = left[top : top + _TILE_ROWS], result[top : top + _TILE_ROWS]
        step = max(1, _ONE_THREAD // rows.size)
        for start in range(0, right.shape[1], step):
            np.matmul(rows, right[:, start : start + step], out=out[:, start : start + step])
    return result


def rounding_error(teachers: Teachers) -> float:
    """At least three times the relative error of each probability in a scan."""
    return 2.0**-47 * (teachers.overlap + 32)


def select_worst_cases(candidates: Iterable[tuple[float, list[Group]]], size: int, limit: int) -> list[Case]:
    return [independent_case(groups, size) for _, groups in heapq.nlargest(limit, candidates, key=itemgetter(0))]
