"""Public rows of any kind as one matrix of numbers, in which similar rows lie close together.

These rows get no protection, so unlike private ones they are encoded with statistics of the whole table.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import numpy as np
from scipy import sparse

from privagg.data.grouping.factors import Factors, factorize
from privagg.data.loading import is_outside_memory, load_rows
from privagg.data.predicates import is_missing
from privagg.data.sources.arrays import NUMBER_KINDS, is_sparse, to_array
from privagg.data.sources.frames import as_frame
from privagg.errors import Arg, InvalidInput

Matrix = Any
"""A row for each query, as a NumPy array or a CSR array. A missing number is NaN."""

_WORD = re.compile(r"\w+")


def as_features(features: Any, rows: int) -> Matrix:
    """Numbers stay as they are. A category becomes an indicator, and free text becomes weighted counts of words.

    Args:
        features: An array, a list, a frame, a sparse matrix, or files of numbers.
        rows: How many rows it must have.
    """
    if is_sparse(features):
        blocks = [sparse.csr_array(features, dtype=np.float64)]
    else:
        blocks = [load_rows(features).to_dense()] if is_outside_memory(features) else list(_iterate_blocks(features))
    if not blocks or blocks[0].shape[0] != rows:
        actual = f"{blocks[0].shape[0]:,} rows" if blocks else "no columns"
        raise InvalidInput(t"{Arg('features')} has {actual} for {rows:,} queries: give one row for each, in order")
    if len(blocks) == 1:
        return blocks[0]
    if any(map(is_sparse, blocks)):
        return sparse.hstack([sparse.csr_array(block, dtype=np.float32) for block in blocks], format="csr")
    return np.vstack([block.T for block in blocks]).T


def _iterate_blocks(features: Any) -> Iterator[Matrix]:
    if frame := as_frame(features):
        if (cells := frame.get_matrix(frame.data_columns)) is not None:
            yield cells
            return
        for column in frame.data_columns:
            numbers = frame.get_numeric_column(column)
            yield _encode_column(frame.factorize_column(column)) if numbers is None else numbers[:, None]
        return
    cells = to_array(features, "features")
    cells = cells.reshape(len(cells), -1) if cells.size else np.empty((len(cells), 0))
    if cells.dtype.kind in NUMBER_KINDS and cells.size:
        yield np.ma.filled(cells.astype(float), np.nan) if np.ma.isMaskedArray(cells) else cells
    else:
        yield from (_encode_column(factorize(column)) for column in cells.T)


def _encode_column(column: Factors) -> Matrix:
    """A column that mostly holds numbers is read as numbers, and a mark such as "?" among them as missing."""
    numbers = np.array([*map(_parse_number, column.values), np.nan])[column.indices]
    if 2 * np.count_nonzero(~np.isnan(numbers)) > np.count_nonzero(column.indices >= 0):
        return numbers[:, None]
    positions, values = column.map_values(str)
    is_free_text = 2 * len(values) > len(positions)
    terms = [set(_WORD.findall(value.casefold())) if is_free_text else {value} for value in values]
    return _term_weights(terms, is_free_text)[positions]


def _term_weights(terms: list[set[str]], is_free_text: bool) -> Matrix:
    """A row of length 1 for each set. Words are weighted by rarity, and one that no other text has is left out."""
    frequencies = Counter(term for each in terms for term in each)
    shared = sorted(term for term, count in frequencies.items() if count > 1 or not is_free_text)
    columns = {term: column for column, term in enumerate(shared)}
    pairs = [(row, columns[term]) for row, each in enumerate(terms) for term in each if term in columns]
    owners, indices = np.array(pairs, np.int64).reshape(-1, 2).T
    weights = 1 + np.log(len(terms) / np.array([frequencies[term] for term in shared], float))[indices]
    weights /= np.sqrt(np.bincount(owners, weights**2))[owners]
    return sparse.csr_array((weights, (owners, indices)), shape=(len(terms), max(1, len(shared))))


def _parse_number(cell: Any) -> float:
    if isinstance(cell, date | timedelta) and not is_missing(cell):
        return cell.toordinal() if isinstance(cell, date) else cell.total_seconds()
    with suppress(TypeError, ValueError, OverflowError):
        return float(cell)
    return np.nan
