"""Detects private training rows among rows that were passed as public. Proof: docs/proofs/shards.md.

The hashes are as secret as the rows. Only the fitted ensemble holds them.
"""

import math
import zlib
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from privagg.data.predicates import is_missing
from privagg.data.sources.arrays import NUMBER_KINDS
from privagg.errors import Arg, InvalidInput
from privagg.integrations.sklearn.inputs import count_rows, split_columns
from privagg.privacy.noise import Noise

type Hashes = NDArray[np.uint64]

_MIN_MATCHES = 10  # so that a few duplicated records cause no refusal
_MATCH_FACTOR, _MATCH_DEVIATIONS = 2.0, 6.0  # the tolerance on the matches that an independent sample would have
_MIN_EXPECTED_NEW_ROWS = 30
_NAN_BITS = 0x7FC00000


def hash_rows(table: Any) -> Hashes:
    """A hash of each row. It is the same in any container, and for float32 and float64."""
    if sparse.issparse(table):
        bits = sparse.csr_array((_get_float_bits(table.data), table.indices, table.indptr), shape=table.shape)
        return np.asarray(bits @ _draw_multipliers(table.shape[1]))
    columns, hashes = split_columns(table), np.zeros(count_rows(table), np.uint64)
    for column, multiplier in zip(columns, _draw_multipliers(len(columns)), strict=True):
        is_numeric = column.dtype.kind in NUMBER_KINDS
        hashes += multiplier * (_get_float_bits(column) if is_numeric else _hash_cells(column))
    return hashes


def check_disjoint(private: Hashes, public: Hashes) -> None:
    """Refuse public rows that match the private ones far more often than an independent sample would.

    Rows of a few categories match by chance. By Good and Turing's estimate, a new row equals a private row that occurs
    k times with probability (k + 1) * (the number of distinct rows that occur k + 1 times) / (the number of rows).
    """
    if min(len(private), len(public)) < _MIN_MATCHES:
        return
    distinct, indices = np.unique(np.concatenate([private, public]), return_inverse=True)
    private_counts, public_counts = (
        np.bincount(part, minlength=len(distinct)) for part in np.split(indices, [len(private)])
    )
    size_ratio = len(public) / len(private)
    matches = np.count_nonzero((private_counts == 1) & (public_counts == 1))
    # If one side was deduplicated, only the other shows how often rows coincide.
    private_pairs, public_pairs = np.count_nonzero(private_counts == 2), np.count_nonzero(public_counts == 2)
    expected = 2 * max(private_pairs * size_ratio, public_pairs / size_ratio)
    deviation = math.sqrt(expected * (1 + 2 * size_ratio))
    has_excess_matches = matches >= _MATCH_FACTOR * expected + _MATCH_DEVIATIONS * deviation + _MIN_MATCHES
    expects_new_rows = np.count_nonzero(private_counts == 1) * size_ratio >= _MIN_EXPECTED_NEW_ROWS
    is_subset = (public_counts <= private_counts).all() and (size_ratio == 1 or expects_new_rows)
    if has_excess_matches or is_subset:
        raise InvalidInput(
            t"{Arg('X', bare=True)} holds private rows that were passed to fit, and a student can reveal the rows that "
            t"it is fitted on: pass only public rows to fit_student"
        )


def _draw_multipliers(column_count: int) -> Hashes:
    return 2 * Noise(seed=0).sample_integers(2**63, column_count).astype(np.uint64) + 1


def _get_float_bits(numbers: NDArray[Any]) -> Hashes:
    with np.errstate(all="ignore"):
        singles = numbers.astype(np.float32) + np.float32(0)  # adding 0 clears the sign of a zero
    return np.where(np.isnan(singles), _NAN_BITS, singles.view(np.uint32)).astype(np.uint64)


def _hash_cells(column: NDArray[Any]) -> Hashes:
    """Python's own hash of text differs between processes."""
    cells = (column.astype("M8[us]") if column.dtype.kind == "M" else column).tolist()
    is_number = np.fromiter((isinstance(cell, Real | np.bool_) or is_missing(cell) for cell in cells), bool, len(cells))
    hashes = np.zeros(len(cells), np.uint64)
    hashes[is_number] = _get_float_bits(np.array([_to_float(cell) for cell in compress(cells, is_number)]))
    hashes[~is_number] = [zlib.crc32(str(cell).encode(errors="replace")) for cell in compress(cells, ~is_number)]
    return hashes


def _to_float(cell: Any) -> float:
    try:
        return math.nan if is_missing(cell) else float(cell)
    except OverflowError:
        return math.inf
