"""A diagnostic of a batch of queries for the data holder, before any charge."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from privagg.display import Report
from privagg.integrations.sklearn.teacher import Ballot, collect_failures
from privagg.voting.inputs.labels import MISSING

_MAX_LISTED = 8


@dataclass(frozen=True, repr=False, eq=False)
class QueryCheck(Report):
    """How many teachers vote on each query. It depends on the private records, so it is NOT private.

    Attributes:
        voters: For each query, the number of teachers that vote on it.
        spoiled: The indices of the queries on which fewer than half do. Their answers would be close to random.
        failures: For each teacher that misses a query, its first error.
    """

    voters: NDArray[np.int64]
    spoiled: NDArray[np.int64]
    failures: dict[int, str]

    @classmethod
    def from_ballots(cls, ballots: list[Ballot]) -> Self:
        voters = np.sum([ballot.votes != MISSING for ballot in ballots], axis=0)
        return cls(voters, np.flatnonzero(2 * voters < len(ballots)), collect_failures(ballots))

    def build_summary(self) -> tuple[str, list[tuple[str, str]]]:
        first = ", ".join(map(str, self.spoiled[:_MAX_LISTED])) + (", ..." if len(self.spoiled) > _MAX_LISTED else "")
        return f"Check of {len(self.voters):,} queries (NOT private)", [
            ("voters", f"from {self.voters.min():,} to {self.voters.max():,} a query"),
            ("spoiled rows", f"{len(self.spoiled):,}, at positions {first}" if first else "none"),
            ("first error", next(iter(self.failures.values()), "none")),
        ]
