"""Exact random draws on tallies, which have a row for each query and a column for each class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.privacy.noise import Distribution, Noise
from privagg.voting.inputs.tallies import Counts, SparseTally

Integers = NDArray[np.int64]

_BITS = 16
_ONES = np.unpackbits(np.arange(1 << _BITS, dtype=np.uint16).view(np.uint8)).reshape(-1, _BITS).sum(axis=1, dtype=int)


def count_yes_votes(counts: Counts, voters: int, noise: Noise) -> Integers:
    """With two classes, the votes for the second, where each missing vote is a fair coin."""
    yes = counts[:, 1].astype(np.int64)
    missing = voters - yes - counts[:, 0]
    rows = np.flatnonzero(missing)
    missing = missing[rows]
    while rows.size:
        yes[rows] += _ONES[noise.sample_integers(1 << _BITS, rows.size) >> np.maximum(_BITS - missing, 0)]
        rows, missing = rows[missing > _BITS], missing[missing > _BITS] - _BITS
    return yes


def sample_from_curve(probs: Integers, counts: Counts, noise: Noise) -> Integers:
    """With two classes, the second with the probability that a curve, in parts of 2**-53, gives for each count."""
    return noise.sample_bernoulli(probs[count_yes_votes(counts, len(probs) - 1, noise)]).astype(np.int64)


def sign_winner(leads: NDArray[Any], noise: Noise) -> Integers:
    """The second class where it leads, the first where it trails, and a fair draw at a tie."""
    winners = (leads > 0).astype(np.int64)
    tied = np.flatnonzero(leads == 0)
    winners[tied] = noise.sample_integers(2, tied.size)
    return winners


def draw_plurality(scores: NDArray[Any], noise: Noise) -> Integers:
    """The column with each row's top score, and a fair draw among those that tie for it."""
    by_class = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis
    leading = (by_class == by_class.max(axis=0)).view(np.uint8)
    positions = np.arange(len(leading), dtype=np.min_scalar_type(len(leading)))
    winners: Integers = (leading * positions[:, None]).max(axis=0).astype(np.int64)
    leaders = leading.sum(axis=0, dtype=positions.dtype)
    tied = np.flatnonzero(leaders > 1)
    tickets = noise.sample_integers(leaders[tied].astype(np.int64), tied.size)
    winners[tied] = _find_ticket_row(tickets.astype(positions.dtype), leading.take(tied, axis=1))
    return winners


def draw_noisy_max(tally: SparseTally, classes: int, kind: Distribution, scale: float, noise: Noise) -> Integers:
    """The top class after noise on all the counts, in time that grows with the votes. Proof: docs/proofs/votes.md."""
    unvoted, width = classes - np.count_nonzero(tally.counts, axis=1), tally.counts.shape[1]
    columns = noise.sample_noisy_max(tally.counts, unvoted, kind, scale)
    winners, upset = tally.code_at(columns % width), np.flatnonzero(columns == width)
    winners[upset] = tally[upset].get_unvoted(noise.sample_integers(unvoted[upset], upset.size))
    return winners


def draw_subsample(counts: Counts, voters: int, size: int, noise: Noise) -> Integers:
    """The tally of `size` voters drawn without replacement for each query. A missing vote can be drawn too."""
    urn = np.column_stack([counts, voters - counts.sum(axis=1, dtype=np.int64)])
    rows = np.arange(len(urn))
    for drawn in range(min(size, voters - size)):
        urn[rows, _find_ticket_row(noise.sample_integers(voters - drawn, len(urn)), urn.T)] -= 1
    return counts - urn[:, :-1] if size <= voters - size else urn[:, :-1]


def _find_ticket_row(tickets: NDArray[Any], holdings: NDArray[Any]) -> NDArray[Any]:
    """For each column, the first row at which the cumulative sum of `holdings` exceeds its ticket."""
    return np.asarray((np.cumsum(holdings, axis=0, dtype=tickets.dtype) <= tickets).sum(axis=0, dtype=tickets.dtype))
