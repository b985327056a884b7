"""Rows with their privacy units, wherever they are stored, and the steps that bound each unit's influence."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.data.grouping.units import WEIGHT_BINS, Floats, Units
from privagg.data.local import LocalRows
from privagg.data.rows import Rows
from privagg.privacy.noise import Noise

__all__ = ["WEIGHT_BINS", "Contributions", "LocalContributions"]


class Contributions(ABC):
    """No method can fail on any data. Their results are exact, and so private."""

    @property
    @abstractmethod
    def rows(self) -> Rows:
        """The rows with their raw weights. An estimator may read them only if not `needs_cap`."""

    @property
    @abstractmethod
    def needs_cap(self) -> bool:
        """Whether the rows have weights, or a unit may have several rows. It depends only on the options."""

    def limit_keys(self, max_keys: int, noise: Noise) -> Contributions:
        """Each unit keeps its rows in `max_keys` of its keys, drawn uniformly and independently of other units."""
        if not self.needs_cap:
            return self
        return self._update_units(lambda units, noise: units.limit_keys(max_keys, noise), noise)

    def cap_weights(self, cap: float, noise: Noise) -> Rows:
        """Divides each unit's weights by `cap` or their total, whichever is larger, and quantises them."""
        return self._update_units(lambda units, noise: units.cap_weights(cap, noise), noise).rows

    def count_units_by_weight(self) -> NDArray[np.int64]:
        """Entry i counts the units whose total raw weight is at least `WEIGHT_BINS[i]` and below `WEIGHT_BINS[i + 1]`.

        The first and last entries include the tails. A unit with no weight isn't counted.
        """
        return self._sum_units(Units.count_by_weight)

    def count_units_by_key(self) -> Floats:
        """A unit with weight in k keys adds 1/k to each, rounded down to a multiple of `WEIGHT_QUANTUM`."""
        key_count = self.rows.key_count
        return self._sum_units(lambda units: units.count_by_key(key_count))

    @abstractmethod
    def _sum_units(self, summarise: Callable[[Units], NDArray[Any]]) -> NDArray[Any]:
        """The sum of `summarise` over disjoint sets that hold every unit."""

    @abstractmethod
    def _update_units(self, update: Callable[[Units, Noise], Units], noise: Noise) -> Contributions:
        """Replaces the codes and weights of each of those sets."""


@dataclass(frozen=True, eq=False, repr=False)
class LocalContributions(Contributions):
    local_rows: LocalRows
    privacy_ids: NDArray[np.int32] | None = None
    """None if each row is a unit."""

    @property
    def rows(self) -> LocalRows:
        return self.local_rows

    @property
    def needs_cap(self) -> bool:
        return self.privacy_ids is not None or self.rows.has_weights

    @cached_property
    def units(self) -> Units:
        return Units(self.rows.row_count, self.rows.codes, self.rows.weights, self.privacy_ids)

    def replace_units(self, units: Units) -> LocalContributions:
        return replace(self, local_rows=replace(self.rows, codes=units.codes, weights=units.weights))

    def _sum_units(self, summarise: Callable[[Units], NDArray[Any]]) -> NDArray[Any]:
        return summarise(self.units)

    def _update_units(self, update: Callable[[Units, Noise], Units], noise: Noise) -> Contributions:
        return self.replace_units(update(self.units, noise))
