"""The function through which a plan takes its votes."""

from collections.abc import Iterable
from typing import Any

from privagg.data.loading import as_files, is_dask
from privagg.data.sources.library_errors import translate_errors
from privagg.errors import InvalidInput
from privagg.voting.inputs.labels import Classes
from privagg.voting.inputs.votes import Votes, load_memory_votes
lazy from privagg.voting.inputs.cluster import ClusterVotes
lazy from privagg.voting.inputs.files import load_file_votes


def load_votes(votes: Any, classes: Classes | Iterable[Any]) -> Votes:
    """Checks a table of votes against the declared classes. It takes the tables that `load_rows` does, if dense."""
    declared = classes if isinstance(classes, Classes) else Classes(classes)
    if isinstance(votes, Votes):
        if votes.classes.labels != declared.labels:
            raise InvalidInput("these votes were read with other classes; read them with the plan's, in its order")
        return votes
    if files := as_files(votes):
        return load_file_votes(files, declared)
    with translate_errors("the votes"):
        return ClusterVotes(votes, declared) if is_dask(votes) else load_memory_votes(votes, declared)
