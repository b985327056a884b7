"""A table of votes, with a row for each query and a column for each teacher, checked against the declared classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.sources.arrays import NUMBER_KINDS, check_shape, to_array
from privagg.data.sources.frames import Frame, as_frame
from privagg.data.threads import map_in_threads
from privagg.errors import Arg, InvalidInput
from privagg.voting.inputs.labels import FEW_CLASSES, MISSING, UNDECLARED, Answers, Classes
from privagg.voting.inputs.tallies import Counts, SparseTally, Tally, count_type

Members = Sequence[int] | NDArray[np.integer[Any]]
Locate = Callable[[int, int], str]
"""Formats the location of a cell, from its row and column."""
TeacherProbabilities = Sequence[NDArray[np.float16]]
"""For each teacher, its (queries, classes) probabilities, with NaN where it casts no vote."""

_ABSTAIN = Arg("undeclared", "abstain")
_SUM_TOLERANCE = 0.01  # covers probabilities in bfloat16
_BLOCK_BYTES = 1 << 21
_FEW_BYTES = 64  # FEW_CLASSES, for votes that fit in a byte
_MIN_TRANSPOSED_CLASSES = 4  # with this many classes, summing whole columns repays a copy


class Published(NamedTuple):
    value: Any
    codes: NDArray[np.int64]
    classes: tuple[Any, ...]


class Votes(ABC):
    """The shape is public; the votes aren't. Reading may leave the check of the labels to `tally`."""

    queries: int
    teachers: int
    classes: Classes
    wrap_answers: Callable[[NDArray[Any]], Any] | None = None
    """Turns an array of answers into the kind of column that the caller's frame has."""
    load_probabilities: Callable[[], TeacherProbabilities] | None = None
    """Set if the teachers have probabilities, which are slow to compute and not always used."""

    @abstractmethod
    def count_votes(self, members: Members | None = None) -> Tally:
        """The counts over these teachers, or all: a column for each class, unless the tally `is_sparse`.

        Missing votes aren't counted. An undeclared label is refused, whichever teacher cast it.
        """

    @property
    def is_sparse(self) -> bool:
        """Whether most classes have no vote on a query. It follows from public numbers."""
        return isinstance(self.classes, Answers) or len(self.classes.labels) > max(self.teachers, FEW_CLASSES)

    def publish_answers(self, codes: NDArray[np.int64]) -> Published:
        """What a result shows of the answers with these codes, where -1 is no answer."""
        if isinstance(self.classes, Answers):
            result = _renumber_published(list(self.classes.answer_codes), codes, uniform=self.wrap_answers is not None)
        else:
            result = Published(self.classes.decode_labels(codes), codes, self.classes.labels)
        return result._replace(value=self.wrap_answers(result.value)) if self.wrap_answers else result


def _renumber_published(answers: list[Any], codes: NDArray[np.int64], uniform: bool) -> Published:
    """Renumbers the published answers, in sorted order, so that no code reveals the other answers.

    A `uniform` column is text if any answer is.
    """
    used = sorted(set(codes.tolist()) - {MISSING}, key=lambda code: (isinstance(answers[code], str), answers[code]))
    labels = tuple(answers[code] for code in used)
    renumbered = np.full(len(answers) + 1, MISSING, np.int64)
    renumbered[used] = range(len(used))
    cells = map(str, labels) if uniform and labels and isinstance(labels[-1], str) else labels
    return Published(np.fromiter((*cells, None), object).take(renumbered[codes]), renumbered[codes], labels)


class LocalVotes(Votes):
    """Numbers in memory: codes if `coded`, and otherwise the votes themselves, with NaN for a missing one."""

    def __init__(self, cells: NDArray[Any], classes: Classes, coded: bool, locate_cell: Locate) -> None:
        self.queries, self.teachers = cells.shape
        self.classes = classes
        self._cells, self._coded, self._locate_cell = cells, coded, locate_cell

    def count_votes(self, members: Members | None = None) -> Tally:
        uses_all = members is None or np.array_equal(np.sort(members), np.arange(self.teachers))
        columns = None if uses_all else np.asarray(members, np.intp)
        if self.is_sparse:
            codes = self._encode_block(self._cells)
            self._refuse_undeclared(0, codes)
            return SparseTally.from_codes(codes if columns is None else codes[:, columns])
        # One pass both checks and counts, since fetching the votes from memory is most of the work.
        shape = self.queries, len(self.classes.labels)
        counts: Counts = np.zeros(shape, count_type(self.teachers), order="F")
        step = max(1, _BLOCK_BYTES // (self.teachers * min(self._cells.itemsize, 4)))

        def count_block(start: int) -> None:
            with np.errstate(all="ignore"):
                self._count_block(counts[start : start + step], start, columns)

        map_in_threads(count_block, range(0, self.queries, step))
        return counts

    def _count_block(self, counts: Counts, start: int, columns: NDArray[np.intp] | None) -> None:
        block = self._cells[start : start + len(counts)]
        marks = dict(enumerate(range(counts.shape[1]))) if self._coded else self.classes.numbers(block.dtype)
        if (largest := _largest_byte(block)) is not None:
            marks = {code: int(mark) for code, mark in marks.items() if 0 <= mark <= largest}
            if len(marks) == largest + 1:  # so every vote is a class
                _count_bytes(counts, block if columns is None else block[:, columns], marks)
                return
            block = block.astype(np.uint8)
        self._count_marks(counts, block, marks)
        self._check_block(start, len(block), block.size - int(counts.sum()))
        if columns is not None:
            self._count_marks(counts, block[:, columns], marks)

    def _count_marks(self, counts: Counts, block: NDArray[Any], marks: dict[int, Any]) -> None:
        if len(marks) <= (_FEW_BYTES if block.itemsize == 1 else FEW_CLASSES):
            for code, mark in marks.items():
                counts[:, code] = _row_sums(block == mark)
        else:
            slots = counts.shape[1] - UNDECLARED
            cells = self._encode_block(block) + (np.arange(len(block)) * slots - UNDECLARED)[:, None]
            counts[:] = np.bincount(cells.ravel(), minlength=len(block) * slots).reshape(-1, slots)[:, -UNDECLARED:]

    def _encode_block(self, block: NDArray[Any]) -> NDArray[Any]:
        return block if self._coded else self.classes.encode_votes(block)

    def _check_block(self, start: int, rows: int, uncounted: int) -> None:
        block = self._cells[start : start + rows]
        if uncounted and uncounted != np.count_nonzero(block == MISSING if self._coded else block != block):
            self._refuse_undeclared(start, self._encode_block(block))

    def _refuse_undeclared(self, start: int, codes: NDArray[Any]) -> None:
        if codes.min() == UNDECLARED:
            row, column = divmod(int(codes.argmin()), self.teachers)
            raise unmatched_error(self._locate_cell(start + row, column), self.classes)


def _largest_byte(block: NDArray[Any]) -> int | None:
    """The largest vote, if all are small integers, which compare several times faster as bytes."""
    if block.dtype.kind == "f" or not block.dtype.isnative:
        return None
    largest = int(block.view(f"u{block.itemsize}").max())  # a negative vote looks huge
    return largest if largest < _FEW_BYTES else None


def _count_bytes(counts: Counts, block: NDArray[Any], marks: dict[int, int]) -> None:
    """The marks are 0, 1 and so on, and each vote is one of them, so the zeros are what is left."""
    zero, *others = sorted(marks, key=marks.__getitem__)
    block = block.astype(np.uint8, copy=False)
    block = np.asfortranarray(block) if len(marks) >= _MIN_TRANSPOSED_CLASSES else block
    counts[:, zero] = block.shape[1]
    for code in others:
        counts[:, code] = _row_sums(block if len(others) == 1 else block == marks[code])
        counts[:, zero] -= counts[:, code]


def _row_sums(flags: NDArray[Any]) -> NDArray[Any]:
    """Bytes add fastest, and 255 zeros and ones can't wrap."""
    runs = [flags.view(np.uint8)[:, start : start + 255] for start in range(0, max(1, flags.shape[1]), 255)]
    sums = [run.sum(axis=1, dtype=np.uint8) if run.flags.f_contiguous else np.einsum("qt->q", run) for run in runs]
    return np.asarray(sums[0] if len(sums) == 1 else np.sum(sums, axis=0, dtype=np.int64))


def make_undeclared_error(location: str, options: str = "") -> InvalidInput:
    return InvalidInput(
        t"{location} holds a label that isn't among the declared classes; declare it, correct it, "
        t"pass {_ABSTAIN}, or leave the column out{options and ' with '}{options}"
    )


def unmatched_error(location: str, classes: Classes) -> InvalidInput:
    if isinstance(classes, Answers):
        return InvalidInput(t"{location} holds neither text nor a number; convert it, or pass {_ABSTAIN}")
    return make_undeclared_error(location)


def _locate_in_array(row: int, column: int) -> str:
    return f"row {row}, column {column} of the votes"


def create_votes(codes: NDArray[Any], classes: Classes, locate_cell: Locate = _locate_in_array) -> LocalVotes:
    check_shape(codes.shape, "votes")
    return LocalVotes(codes, classes, True, locate_cell)


def array_votes(votes: Any, classes: Classes, locate_cell: Locate = _locate_in_array) -> LocalVotes:
    """A vector is read as the votes on one query, and floats in three dimensions as class probabilities."""
    cells = to_array(votes, "votes")
    if cells.ndim == 3 and cells.dtype.kind == "f" and not isinstance(classes, Answers):
        return _read_probabilities(np.ma.filled(cells, np.nan), classes, locate_cell)
    cells = cells[None, :] if cells.ndim == 1 else cells
    check_shape(cells.shape, "votes")
    if type(cells) is np.ndarray and cells.dtype.kind in NUMBER_KINDS:
        return LocalVotes(cells, classes, False, locate_cell)
    return create_votes(classes.encode_votes(cells), classes, locate_cell)


def _read_probabilities(cells: NDArray[Any], classes: Classes, locate_cell: Locate) -> LocalVotes:
    """Each teacher votes for its likeliest class, and casts no vote where a probability is NaN."""
    if cells.shape[2] != len(classes.labels):
        raise InvalidInput(
            f"probabilities as votes need the shape (queries, teachers, {len(classes.labels)} classes), "
            f"not {cells.shape}"
        )
    check_shape(cells.shape[:2], "votes")
    with np.errstate(all="ignore"):
        is_missing = np.isnan(cells).any(axis=2)
        is_invalid = ~is_missing & ~is_probability_vector(cells)
    if is_invalid.any():
        raise InvalidInput(
            f"{locate_cell(*np.argwhere(is_invalid)[0])} doesn't hold probabilities that sum to 1: "
            "apply a softmax to logits, or pass each teacher's top class"
        )
    votes = create_votes(np.where(is_missing, MISSING, cells.argmax(axis=2)).astype(classes.code_type), classes)
    votes.load_probabilities = lambda: [
        np.where(is_missing[:, [teacher]], np.nan, cells[:, teacher]).astype(np.float16)
        for teacher in range(votes.teachers)
    ]
    return votes


def is_probability_vector(cells: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each vector along the last axis is non-negative and sums to 1."""
    return np.asarray((cells >= 0).all(axis=-1) & (abs(cells.sum(axis=-1, dtype=float) - 1) <= _SUM_TOLERANCE))


def load_memory_votes(votes: Any, classes: Classes) -> LocalVotes:
    if (frame := as_frame(votes)) is None:
        return array_votes(votes, classes)

    def locate_cell(row: int, column: int) -> str:
        return frame.format_location(row, frame.data_columns[column])

    cells = frame.get_matrix(frame.data_columns)
    if cells is None:
        read = create_votes(frame_codes(frame, classes), classes, locate_cell)
    else:
        read = array_votes(cells, classes, locate_cell)
    read.wrap_answers = frame.wrap_answers
    return read


def frame_codes(frame: Frame, classes: Classes) -> NDArray[Any]:
    codes = np.empty((frame.row_count, len(frame.data_columns)), classes.code_type, order="F")
    for teacher, column in enumerate(frame.data_columns):
        if (numbers := frame.get_numeric_column(column)) is not None:
            codes[:, teacher] = classes.encode_votes(numbers)
        else:
            positions, values = frame.factorize_column(column)
            codes[:, teacher] = np.array([*map(classes.get_code, values), MISSING], classes.code_type)[positions]
    return codes
