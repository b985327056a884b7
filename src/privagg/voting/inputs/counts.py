"""Votes that were counted already."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.loading import load_rows
from privagg.data.predicates import is_instance
from privagg.data.rows import Batch
from privagg.data.sources.arrays import check_numeric, check_shape, is_sparse, objects_to_floats
from privagg.data.sources.frames import as_frame
from privagg.errors import Arg, InvalidInput
from privagg.voting.inputs.labels import MISSING, UNDECLARED, Answers, Classes
from privagg.voting.inputs.tallies import Counts, SparseTally, Tally, count_type
from privagg.voting.inputs.votes import Members, Votes, unmatched_error
lazy from privagg.data.files.reading import Files


@dataclass(frozen=True, repr=False, eq=False)
class VoteCounts:
    """How many teachers voted for each class, to pass in place of the votes themselves.

    The guarantee rests on each teacher being counted at most once for a query. A query with more votes than teachers
    is refused, and with fewer, the rest have abstained. A committee of some of the teachers can't answer from counts.

    Args:
        counts: A row for each query. An array or a sparse matrix has a column for each class, in their order. The
            columns of a frame or a file are matched to the classes by name. A list of dicts, such as
            `collections.Counter`, maps labels to counts. A missing count is 0.

    Examples:
        >>> counts = pa.VoteCounts([[180, 20], [35, 165]])
        >>> pa.majority(counts, pa.Teachers(200, overlap=1), classes=["no", "yes"], epsilon=1.0, delta=1e-6).value
        array(['no', 'yes'], dtype='<U3')
    """

    counts: Any


class _Entries(NamedTuple):
    """The counts that aren't 0, in order of their queries. `labels` names the columns, if anything does."""

    shape: tuple[int, int]
    rows: NDArray[np.integer[Any]]
    columns: NDArray[np.integer[Any]]
    amounts: NDArray[Any]
    labels: Sequence[object] | None = None


class CountedVotes(Votes):
    """Counts, checked against the classes and the number of teachers."""

    def __init__(self, source: VoteCounts, classes: Classes, teachers: int) -> None:
        entries = _read_entries(source.counts)
        check_shape((entries.shape[0], 1), "counts")
        self.queries, self.teachers, self.classes = entries.shape[0], teachers, classes
        if not is_instance(source.counts, "pandas", "Series") and (frame := as_frame(source.counts)) is not None:
            self.wrap_answers = frame.wrap_answers
        amounts = _validate_amounts(entries, teachers)
        codes = _column_codes(entries, classes)[entries.columns]
        cast = codes != MISSING
        self._rows, self._codes, self._amounts = entries.rows[cast], codes[cast], amounts[cast]

    def count_votes(self, members: Members | None = None) -> Tally:
        if members is not None and len(members) < self.teachers:
            raise InvalidInput(
                t"this plan counts a committee of {len(members):,} teachers, and counts don't say who voted: "
                t"pass the votes themselves, or plan another method, such as {Arg('method', 'gnmax')}"
            )
        if self.is_sparse:
            votes = np.full((self.queries, self.teachers), MISSING, self.classes.code_type)
            totals = np.bincount(self._rows, self._amounts, self.queries)
            votes[np.arange(self.teachers) < totals[:, None]] = np.repeat(self._codes, self._amounts)
            return SparseTally.from_codes(votes)
        counts: Counts = np.zeros((self.queries, len(self.classes.labels)), count_type(self.teachers))
        np.add.at(counts.ravel(), self._rows * counts.shape[1] + self._codes, self._amounts.astype(counts.dtype))
        return counts


def _read_entries(counts: Any) -> _Entries:
    if isinstance(counts, Mapping) or is_instance(counts, "pandas", "Series"):
        return _mapped_entries([counts])
    if isinstance(counts, list | tuple) and counts and all(isinstance(row, Mapping) for row in counts):
        return _mapped_entries(counts)
    if is_sparse(counts):
        check_numeric(counts.dtype, "counts")
        matrix = counts.reshape(-1, counts.shape[-1]).tocsr().tocoo()
        return _Entries(matrix.shape, matrix.row.astype(np.intp), matrix.col, matrix.data)
    if is_instance(counts, "privagg.data.files", "Files") or isinstance(counts, str | PathLike):
        counts = _with_blank_rows(counts)
    is_vector = isinstance(counts, list | tuple) and not any(map(np.iterable, counts[:1]))
    table = load_rows([counts] if is_vector or getattr(counts, "ndim", 2) == 1 else counts)
    sizes, rows, columns, amounts = zip(*table.map_batches(_find_nonzero), strict=True)
    rows = tuple(within + start for within, start in zip(rows, np.cumsum([0, *sizes]), strict=False))
    triples = np.concatenate(rows), np.concatenate(columns), np.concatenate(amounts)
    return _Entries((sum(sizes), table.column_count), *triples, table.columns)


def _with_blank_rows(source: Any) -> Any:
    """A row of empty cells is a query with no votes. To skip it would move every later answer up a row."""
    files = source if isinstance(source, Files) else Files(source)
    return replace(files, options=replace(files.options, blank_rows=files.options.blank_rows or "keep"))


def _find_nonzero(batch: Batch) -> tuple[int, NDArray[np.intp], NDArray[np.intp], NDArray[Any]]:
    rows, columns = np.nonzero(batch.values)
    return len(batch.values), rows, columns, batch.values[rows, columns]


def _mapped_entries(queries: Sequence[Any]) -> _Entries:
    """Each count has a column of its own."""
    pairs: Iterable[tuple[object, object]] = [pair for query in queries for pair in query.items()]
    labels, rows = [label for label, _ in pairs], np.repeat(np.arange(len(queries)), [*map(len, queries)])
    cells = np.fromiter((count for _, count in pairs), object, len(labels))
    amounts = objects_to_floats(cells, lambda entry: f"a count in row {rows[entry]}")
    return _Entries((len(queries), len(labels)), rows, np.arange(len(labels)), amounts, labels)


def _validate_amounts(entries: _Entries, teachers: int) -> NDArray[np.intp]:
    amounts = entries.amounts.astype(np.float64)
    amounts[np.isnan(amounts)] = 0
    if (invalid := np.flatnonzero((amounts < 0) | (amounts != np.floor(amounts)))).size:
        raise InvalidInput(
            f"row {entries.rows[invalid[0]]} of the counts holds a negative number or a fraction; give numbers of "
            "teachers, and for their probabilities use geometric_median"
        )
    if (over := np.flatnonzero(np.bincount(entries.rows, amounts) > teachers)).size:
        raise InvalidInput(
            f"row {over[0]} of the counts has more votes than the {teachers:,} declared teachers; "
            "count each teacher once for a query, and give nothing but counts"
        )
    return amounts.astype(np.intp)


def _column_codes(entries: _Entries, classes: Classes) -> NDArray[np.intp]:
    labels, width = entries.labels, entries.shape[1]
    codes = np.fromiter(map(classes.get_code, labels or ()), np.intp)
    numbered = labels == tuple(map(str, range(len(codes)))) and codes.max(initial=MISSING) < 0  # as pandas does
    if labels is not None and not numbered:
        if (undeclared := np.flatnonzero(codes[entries.columns] == UNDECLARED)).size:
            raise unmatched_error(f"row {entries.rows[undeclared[0]]} of the counts", classes)
        return codes
    if isinstance(classes, Answers):
        raise InvalidInput("counts of free text need their answers: give a dict for each query, or name the columns")
    if width != len(classes.labels):
        raise InvalidInput(
            f"the counts have {width:,} columns, and there are {len(classes.labels):,} classes: "
            "give a row for each query, and a column for each class"
        )
    return np.arange(width)
