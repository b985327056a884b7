"""The order in which several quantiles are drawn: each one divides the rows for those after it."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.privacy.filters import Floats

_LEAF_BONUS, _BRANCH_BONUS = 64.0, 3.0


class Tree(NamedTuple):
    """A balanced binary search tree over increasing levels. Nodes are numbered from 1, between two outer ends.

    Attributes:
        order: The nodes, each after those that enclose it.
        lower, upper: For each node, the nearest ancestor on that side, or an end.
        depths: Each node's number of ancestors.
        shares: An even division of the budget. Along any path from the root they add up to at most 1.
        tie_bonuses: The maximum score of a tied value. The split of the ties may be off by this many scales of the
            error, so it is small where later draws depend on the split.
    """

    order: NDArray[np.int64]
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    depths: NDArray[np.int64]
    shares: Floats
    tie_bonuses: Floats

    def get_fractions(self, levels: Floats) -> Floats:
        """Each level among the rows that its two ancestors enclose."""
        padded = np.concatenate([[0], levels, [1]])
        return np.asarray((levels - padded[self.lower]) / (padded[self.upper] - padded[self.lower]))

    def get_path_share(self, shares: Floats) -> float:
        """The maximum total of `shares` along a path from the root, which is what the tree costs."""
        gaps = np.arange(len(shares) + 1)[:, None]
        return float((((self.lower <= gaps) & (gaps < self.upper)) @ shares).max())


@cache
def build_tree(node_count: int) -> Tree:
    order: list[int] = []
    (lower, upper, depths), shares = np.empty((3, node_count), np.int64), np.empty(node_count)

    def add_subtree(low: int, high: int, depth: int, remaining: float) -> None:
        if size := high - low - 1:
            node = (low + high + (low + high < node_count + 1)) // 2  # the larger half lies outward, with fewer rows
            share = remaining / size.bit_length()
            order.append(node)
            lower[node - 1], upper[node - 1], depths[node - 1], shares[node - 1] = low, high, depth, share
            add_subtree(low, node, depth + 1, remaining - share)
            add_subtree(node, high, depth + 1, remaining - share)

    add_subtree(0, node_count + 1, 0, 1.0)
    bonuses = np.where(upper - lower == 2, _LEAF_BONUS, _BRANCH_BONUS)
    return Tree(np.array(order, np.int64), lower, upper, depths, shares, bonuses)
