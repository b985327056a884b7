"""How many teachers gave each answer to each query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from privagg.voting.inputs.labels import MISSING

Counts = NDArray[np.signedinteger[Any]]
"""A row for each query and a column for each class, in a type that is only wide enough."""

_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class SparseTally:
    """The counts of the classes that have votes, in the space of the votes: a column for each teacher.

    Attributes:
        codes: Each query's votes, in increasing order.
        counts: At a class's last vote in its row, how many it has. Elsewhere 0.
    """

    codes: Counts
    counts: Counts

    @classmethod
    def from_codes(cls, votes: Counts) -> Self:
        """From each vote's code, which may be MISSING."""
        codes = np.array(votes, order="C")
        counts = np.zeros(codes.shape, count_type(codes.shape[1]))
        step = 1 + _BLOCK_CELLS // codes.shape[1]
        for start in range(0, len(codes), step):
            block = codes[start : start + step]
            block.sort(axis=1)
            is_last = np.ones(block.shape, bool)
            is_last[:, :-1] = block[:, :-1] != block[:, 1:]
            ends = np.flatnonzero(is_last)
            counts[start : start + step].flat[ends] = np.diff(ends, prepend=-1) * (block.flat[ends] != MISSING)
        return cls(codes, counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, queries: slice | NDArray[np.intp]) -> SparseTally:
        return SparseTally(self.codes[queries], self.counts[queries])

    def code_at(self, columns: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
        """The class in one column of each row."""
        return np.asarray(self.codes[np.arange(len(self)), columns], np.int64)

    def get_unvoted(self, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each query, the class with this rank among those that have no vote."""
        voted = self.counts > 0
        unvoted_below = self.codes - (np.cumsum(voted, axis=1) - 1)
        return np.asarray(ranks + np.count_nonzero(voted & (unvoted_below <= ranks[:, None]), axis=1))


Tally = Counts | SparseTally


def count_type(teachers: int) -> np.dtype[Any]:
    return np.min_scalar_type(-teachers - 1)


def get_counts(tally: Tally) -> Counts:
    """Each query's counts, for a use that needn't know whose they are."""
    return tally.counts if isinstance(tally, SparseTally) else tally


def to_dense(tally: Tally, classes: int) -> Counts:
    if not isinstance(tally, SparseTally):
        return tally
    counts, voted = np.zeros((len(tally), classes), tally.counts.dtype), np.nonzero(tally.counts)
    counts[voted[0], tally.codes[voted]] = tally.counts[voted]
    return counts


def concatenate_tallies(tallies: Sequence[Tally]) -> Tally:
    """One tally's queries after another's. All are of one kind."""
    counts = np.concatenate([get_counts(tally) for tally in tallies])
    codes = [tally.codes for tally in tallies if isinstance(tally, SparseTally)]
    return SparseTally(np.concatenate(codes), counts) if codes else counts
