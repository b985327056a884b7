"""Balanced sampling of pairs: the rows are ordered on a ring, and each is compared with its neighbours on both sides.

Every row is in the same number of pairs, so the sensitivity of a count is certain. Proof: docs/proofs/radius.md.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.median.papers.table import Array, MarkedRows

_TILE = 128  # slots ahead that are compared in one lap, few enough to stay in the cache
_QUADRUPLE = 53  # multiplying a float by 4 adds 2**53 to its bits


@dataclass(frozen=True)
class Ring:
    """`count` slots, each paired with the `half_width` slots on either side, or with all others if there are fewer."""

    count: int
    half_width: int

    @property
    def partner_count(self) -> int:
        return min(2 * self.half_width, self.count - 1)

    @property
    def pair_count(self) -> int:
        return self.count * self.partner_count // 2

    def count_close_pairs(
        self, table: MarkedRows, order: NDArray[np.int64], shortest: float, levels: int, *, by_slot: bool
    ) -> NDArray[np.int64]:
        """Column t counts the partners within shortest * 2**t, and a last column counts the usable ones.

        Row `order[s]` has slot s. The result has a row for each slot, or one row with their sum.
        """
        tally = np.zeros((self.count if by_slot else 1, levels + 1), np.int64)
        _count_pairs(table.rows, table.usable, order, min(self.half_width, self.count // 2), shortest * shortest, tally)
        return np.cumsum(tally, axis=1, out=tally)


@compile_loop(fastmath={"reassoc", "contract"})
def _count_pairs(
    rows: Array,
    usable: NDArray[np.bool_],
    order: NDArray[np.int64],
    half_width: int,
    minimum: float,
    tally: NDArray[np.int64],
) -> None:
    count, width = rows.shape
    last_line, last_level = tally.shape[0] - 1, tally.shape[1] - 1
    minimum_bits = np.float64(minimum).view(np.int64)
    for first in range(1, half_width + 1, _TILE):
        for slot in range(count):
            row = order[slot]
            if not usable[row]:
                continue
            for shift in range(first, min(first + _TILE, half_width + 1)):
                other_slot = slot + shift if slot + shift < count else slot + shift - count
                other = order[other_slot]
                if not usable[other] or (2 * shift == count and other_slot < slot):  # opposite slots meet only once
                    continue
                square = 0.0
                for column in range(width):
                    square += (rows[row, column] - rows[other, column]) ** 2
                level = -((minimum_bits - np.float64(square).view(np.int64)) >> _QUADRUPLE)
                level = min(max(level, 0), last_level)
                tally[min(slot, last_line), level] += 1
                tally[min(other_slot, last_line), level] += 1
