"""The source for a table that this process reads: an array, a frame, files, or one partition of a Dask collection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privagg.data.grouping.contributions import LocalContributions
from privagg.data.grouping.factors import Factors, Indices, factorize_pairs
from privagg.data.grouping.groups import compute_group_medians, compute_sparse_group_medians
from privagg.data.grouping.keys import Codebook, Key, factorize_keys, get_key_kinds
from privagg.data.grouping.spellings import unify_spellings
from privagg.data.local import LocalRows, create_rows
from privagg.data.sources.arrays import wrap_array
from privagg.data.sources.base import Schema


@dataclass(repr=False)
class Records:
    """A table's values and weights, and its columns of keys and privacy ids."""

    rows: LocalRows
    key_names: tuple[str, ...] = ()
    key_columns: Sequence[Factors] = ()
    privacy_ids: Factors | None = None
    library: str | None = None
    untyped: bool = False
    sparse_matrix: Any = None
    _row_keys: Factors | None = None

    def scan_keys(self, public: bool) -> tuple[Schema, Sequence[Key], Sequence[set[str]]]:
        rows = self.rows
        schema = Schema(rows.column_count, rows.columns, self.key_names, self.library, self.untyped, rows.value_types)
        keys = self._get_row_keys(limited=not public).values if self.key_names else []
        return (schema, (), get_key_kinds(keys, len(self.key_names), self.untyped)) if public else (schema, keys, ())

    def encode_rows(self, codebook: Codebook | None, merge_groups: bool) -> LocalContributions:
        rows = self.encode_keys(codebook)
        if self.privacy_ids is None:
            return LocalContributions(rows.materialize_if_small())
        return group_rows(rows, self.privacy_ids.indices, merge_groups, self.sparse_matrix)

    def encode_keys(self, codebook: Codebook | None) -> LocalRows:
        if codebook is None:
            return self.rows
        codes = codebook.encode_keys(self._get_row_keys())
        if self.privacy_ids and codebook.key_classes is not None:
            codes = unify_spellings(codes, codebook.key_classes, self.privacy_ids.indices)
        return replace(self.rows, codes=codes, key_count=codebook.key_count)

    def _get_row_keys(self, limited: bool = False) -> Factors:
        self._row_keys = self._row_keys or factorize_keys(self.key_columns, self.untyped, limited)
        return self._row_keys


def group_rows(rows: LocalRows, privacy_ids: Indices, merge: bool, sparse_matrix: Any = None) -> LocalContributions:
    """Makes the privacy id the unit. If `merge`, its rows in each key become one row of medians, weight included."""
    rows = replace(rows, unit="group", privacy_id_count=int(privacy_ids.max(initial=-1)) + 1)
    if not merge:
        return LocalContributions(rows.materialize_if_small(), privacy_ids.astype(np.int32, copy=False))
    is_active = LocalContributions(rows).units.find_active_rows()
    codes = np.zeros(rows.row_count, np.int32) if rows.codes is None else rows.codes
    groups = np.full(rows.row_count, -1, np.int32)
    groups[is_active], ids, codes = factorize_pairs(privacy_ids[is_active], codes[is_active])
    if sparse_matrix is None:
        medians = compute_group_medians(rows, groups, len(ids))
    else:
        medians = compute_sparse_group_medians(sparse_matrix, groups, len(ids))
    weights = rows.weights
    if weights is not None:
        weights = compute_group_medians(create_rows(weights[:, None]), groups, len(ids))[:, 0]
    merged = replace(rows, parts=wrap_array(medians).parts, weights=weights, in_memory=True)
    return LocalContributions(merged) if rows.codes is None else LocalContributions(replace(merged, codes=codes), ids)
