"""A file's key column, factorized chunk by chunk."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray

from privagg.data.files.cells import encode_cells
from privagg.data.grouping.factors import Factors
from privagg.data.missing import MISSING_WORDS

_ROWS_PER_TEXT = 8  # Encoding takes a Python call for each distinct text, so with many it waits for more rows.
_MAX_ENUM_TEXTS = 1 << 14  # With more, a cast to Polars' Enum is slower than factorizing.


class KeyColumn:
    def __init__(self, missing_markers: Iterable[str]) -> None:
        self._numbering = defaultdict(count().__next__, dict.fromkeys(missing_markers, -1))
        self._positions = [np.empty(0, np.int32)]
        self._pending: list[pl.Series] = []
        self._known: tuple[pl.Enum, NDArray[np.int32]] | None = None

    def add_cells(self, cells: pl.Series) -> None:
        if self._pending and self._pending[0].dtype != cells.dtype:
            self._encode_pending()
        self._pending.append(cells)
        if sum(map(len, self._pending)) >= _ROWS_PER_TEXT * len(self._numbering):
            self._encode_pending()

    def _encode_pending(self) -> None:
        if not self._pending:
            return
        cells, self._pending = pl.concat(self._pending), []
        if self._known and cells.dtype == pl.String:  # Fast path: one lookup per cell instead of two.
            texts, positions = self._known
            if not (matched := cells.fill_null("").cast(texts, strict=False)).has_nulls():
                self._positions.append(positions.take(matched.to_physical().to_numpy()))
                return
        self._positions.append(encode_cells(cells, self._numbering.__getitem__, np.int32))
        is_small = len(numbering := self._numbering) <= _MAX_ENUM_TEXTS
        self._known = (pl.Enum(list(numbering)), np.fromiter(numbering.values(), np.int32)) if is_small else None

    def has_missing_word(self) -> bool:
        self._encode_pending()
        return any(self._numbering.get(text, -1) >= 0 for word in MISSING_WORDS for text in (word, word.upper()))

    def to_factors(self) -> Factors:
        self._encode_pending()
        return Factors(np.concatenate(self._positions), [text for text, code in self._numbering.items() if code >= 0])
