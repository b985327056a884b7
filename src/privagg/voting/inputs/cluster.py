"""Votes in a Dask collection."""

from functools import partial
from itertools import starmap
from typing import Any

from dask.base import compute
from dask.delayed import delayed
lazy import pandas as pd

from privagg.data.predicates import is_instance
from privagg.data.sources.arrays import check_shape, locate_errors
from privagg.data.sources.cluster import UNSTABLE_PARTITIONS, split_partitions
from privagg.data.sources.library_errors import translate_errors
from privagg.errors import InvalidInput
from privagg.voting.inputs.labels import Answers, Classes
from privagg.voting.inputs.tallies import Tally, concatenate_tallies
from privagg.voting.inputs.votes import Members, Votes, load_memory_votes


class ClusterVotes(Votes):
    """The votes stay on the workers, and each query's counts come to the client."""

    def __init__(self, votes: Any, classes: Classes) -> None:
        if isinstance(classes, Answers):
            raise InvalidInput("free text is matched on one machine: pass votes.compute()")
        self.classes = classes
        is_vector = is_instance(votes, "dask.array", "Array") and votes.ndim == 1
        self._partitions = split_partitions(votes[None, :] if is_vector else votes)
        self._full_tally = self._count_votes(None)
        counts, self.teachers, self.wrap_answers = self._full_tally
        self.queries = len(counts)

    def count_votes(self, members: Members | None = None) -> Tally:
        # The answers use the index that was read in the same task as the counts.
        counts, teachers, self.wrap_answers = self._full_tally if members is None else self._count_votes(members)
        if (len(counts), teachers) != (self.queries, self.teachers):
            raise InvalidInput(UNSTABLE_PARTITIONS)
        return counts

    @translate_errors("the votes")
    def _count_votes(self, members: Members | None) -> tuple[Tally, int, Any]:
        classes = self.classes  # The closure must not capture `self`, which holds all partitions.

        def tally_partition(index: int, partition: Any) -> tuple[Tally, int, Any] | None:
            if not partition.shape[0]:
                return None
            with locate_errors(f"partition {index}"):
                votes = load_memory_votes(partition, classes)
                return votes.count_votes(members), votes.teachers, getattr(partition, "index", None)

        results = [*filter(None, compute(*starmap(delayed(tally_partition), enumerate(self._partitions))))]
        check_shape((len(results), 1), "votes")
        counts, teachers, (index, *indexes) = zip(*results, strict=True)
        if len(set(teachers)) > 1:
            raise InvalidInput(UNSTABLE_PARTITIONS)
        wrap_answers = None if index is None else partial(pd.Series, index=index.append(indexes), name="answer")
        return concatenate_tallies(counts), teachers[0], wrap_answers
