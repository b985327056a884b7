"""Which margins a table has, and which keys belong to each. Proof: docs/proofs/totals.md.

The margins and the remainders depend only on the published keys, so their number and order are public.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.margin import ALL
from privagg.data.dataset import Dataset
from privagg.data.grouping.factors import factorize_pairs
from privagg.data.grouping.keys import canonicalize, fold_key, sort_keys
from privagg.errors import Arg, InvalidInput

type Codes = NDArray[np.int32]
type GroupingSet = tuple[int, ...]
"""The indices of the key columns that a margin keeps, in increasing order. The others are `ALL`."""

MAX_GROUPING_SETS = 64
_MAX_REMAINDERS = 100_000


class Cells(NamedTuple):
    """The keys to publish, and their secret indices among the dataset's keys."""

    keys: list[Any]
    indices: NDArray[np.intp]


def parse_totals(totals: object, names: Sequence[str]) -> list[GroupingSet]:
    """The distinct grouping sets of `totals=` other than the cells', from the finest to the grand total."""
    if totals is None or isinstance(totals, bool | np.bool_):
        sizes = range(len(names)) if totals else ()
        if (2 ** len(sizes) - 1) > MAX_GROUPING_SETS:
            raise InvalidInput(
                t"{Arg('totals')} allows at most {MAX_GROUPING_SETS} subsets of the key columns: list those to publish"
            )
        subsets = {subset for size in sizes for subset in combinations(range(len(names)), size)}
    elif isinstance(totals, list | tuple) and len(totals) <= MAX_GROUPING_SETS:
        subsets = {_parse_subset(subset, names) for subset in totals} - {tuple(range(len(names)))}
    else:
        raise InvalidInput(
            t"{Arg('totals')} must be True, or a list of up to {MAX_GROUPING_SETS} lists of key columns, "
            t"such as [[{names[0]!r}], []]"
        )
    return sorted(subsets, key=lambda subset: (-len(subset), subset))


def drop_margins(keys: object) -> object:
    """`keys=` may be the keys of an earlier table, whose margins `totals=` determines anew."""
    if not isinstance(keys, list):
        return keys
    return [key for key in keys if not any(value is ALL for value in (key if isinstance(key, tuple) else [key]))]


def _parse_subset(subset: object, names: Sequence[str]) -> GroupingSet:
    listed = list(map(str, subset if isinstance(subset, list | tuple | set | frozenset) else [subset]))
    if unknown := [name for name in listed if name not in names]:
        raise InvalidInput(
            t"{Arg('totals')} names {unknown[0]!r}, which isn't one of the columns in {Arg('per')}: {', '.join(names)}"
        )
    return tuple(sorted(set(map(names.index, listed))))


@dataclass(frozen=True, eq=False, repr=False)
class Margins:
    """The margins of one grouping set. Each array maps to an index into `keys`, or to -1 for none.

    Attributes:
        of_candidates: For each of the dataset's keys. It is secret.
        of_parts: For each published cell, and then each remainder.
    """

    keys: list[Any]
    of_candidates: Codes
    of_parts: Codes

    def sum_parts(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """From an entry or a row for each part, one for each margin."""
        sums = np.zeros((len(self.keys) + 1, *counts.shape[1:]))
        np.add.at(sums, self.of_parts, counts)
        return sums[:-1]


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    """The published cells, then remainders, divide the dataset's keys into parts.

    A remainder holds the unpublished keys that agree in every published value. There are none with public keys.

    Attributes:
        parts: For each of the dataset's keys, the index of its part. They are secret.
        is_gap: For each remainder, whether it is a combination of published values, which a reader sees to be missing.
    """

    cells: Cells
    parts: Codes
    is_gap: NDArray[np.bool_]
    all_margins: list[Margins]

    @property
    def keys(self) -> list[Any]:
        return [*self.cells.keys, *(key for margins in self.all_margins for key in margins.keys)]

    def append_margins(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """From an entry or a row for each part, one for each of `keys`."""
        sums = (margins.sum_parts(counts) for margins in self.all_margins)
        return np.concatenate([counts[: len(self.cells.keys)], *sums])


def build_layout(dataset: Dataset, cells: Cells, grouping_sets: list[GroupingSet]) -> Layout:
    """A margin is published if one of its cells is."""
    values, cell_codes, candidates = _encode_keys(dataset, cells.keys)
    others = np.array(list(map(len, values)), np.int32)
    remainders, parts = cell_codes[:0], np.arange(len(candidates), dtype=np.int32)
    if not dataset.public:
        sizes = others + 1
        while math.prod(sizes.tolist()) > _MAX_REMAINDERS:
            sizes[sizes.argmax()] = 1  # this column's values all count as unpublished ones
        remainders = (others - np.indices(sizes.tolist()).reshape(len(sizes), -1).T).astype(np.int32)
        remainders = remainders[_find_rows(remainders, cell_codes) < 0]
        parts = _find_rows(candidates, cell_codes)
        parts[parts < 0] = len(cell_codes) + _find_rows(np.where(sizes > 1, candidates, others)[parts < 0], remainders)

    def build_margins(columns: GroupingSet) -> Margins:
        margins = np.unique(cell_codes[:, columns], axis=0) if columns else np.empty((1, 0), np.int32)
        kept = [dict(zip(columns, codes, strict=True)) for codes in margins.tolist()]
        keys = [tuple(each[codes[i]] if i in codes else ALL for i, each in enumerate(values)) for codes in kept]
        indices = (
            _find_rows(codes[:, columns], margins) for codes in (candidates, np.vstack([cell_codes, remainders]))
        )
        return Margins(keys if len(values) > 1 else [ALL], *indices)

    return Layout(cells, parts, (remainders < others).all(axis=1), list(map(build_margins, grouping_sets)))


def _encode_keys(dataset: Dataset, published: Sequence[Any]) -> tuple[list[list[Any]], Codes, Codes]:
    """Each column's published values, and a row of codes for each published key and each of the dataset's.

    A code is an index into the column's published values, or their number for any other value.
    """
    identify: Callable[[Any], Any] = canonicalize if dataset.key_classes is None else cache(fold_key)
    values, cells, candidates = [], [], []
    for column, all_column in zip(
        _split_columns(published, dataset), _split_columns(dataset.keys, dataset), strict=True
    ):
        distinct = list({identify(value): value for value in column}.values())
        values.append(distinct if dataset.public else [value for (value,) in sort_keys(list(zip(distinct)))])
        codes = {identify(value): code for code, value in enumerate(values[-1])}
        cells.append([codes[identify(value)] for value in column])
        candidates.append([codes.get(identify(value), len(codes)) for value in all_column])
    return values, np.array(cells, np.int32).T, np.array(candidates, np.int32).T


def _split_columns(keys: Sequence[Any], dataset: Dataset) -> Iterable[Sequence[Any]]:
    return zip(*keys, strict=True) if len(dataset.names) > 1 else [keys]


def _find_rows(rows: Codes, table: Codes) -> Codes:
    """The index of each of `rows` in `table`, or -1."""
    ids = np.zeros(len(table) + len(rows), np.int32)
    for column in np.vstack([table, rows]).T:
        ids = factorize_pairs(ids, column)[0]
    indices = np.full(len(ids), -1, np.int32)
    indices[ids[: len(table)]] = np.arange(len(table))
    return indices[ids[len(table) :]]
