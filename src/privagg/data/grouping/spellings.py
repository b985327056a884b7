"""Selected keys of a file, whose spellings of one key form an equivalence class. Proof: docs/proofs/files.md.

Exact spellings are selected, so no row determines a published one. Every row in its class then counts toward it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privagg.data.grouping.factors import Indices, factorize_pairs
from privagg.data.grouping.keys import Key, fold_key, sort_keys
from privagg.data.grouping.ordering import sort_values


class MergedKeys(NamedTuple):
    keys: list[Any]
    """The keys to publish, in natural order."""
    indices: NDArray[np.intp]
    """For each, one selected candidate in its class. Secret, like any candidate's index."""
    noisy_counts: NDArray[np.float64]
    """For each, the sum over the selected candidates in its class."""


def merge_spellings(
    candidates: Sequence[Any],
    key_classes: Indices | None,
    selected: NDArray[np.intp],
    noisy_counts: NDArray[np.float64],
) -> MergedKeys:
    """Post-processes a selection into one key per class. Each column takes its spelling with the largest noisy count.

    Args:
        candidates: Tuples unless there is one key column.
        key_classes: `Codebook.key_classes`. With None, the selection is only sorted.
    """
    keys = _intern_keys([candidates[index] for index in selected])
    if key_classes is None or not keys:
        key_positions = {key: position for position, key in enumerate(keys)}
        has_columns = set(map(type, keys)) == {tuple} and len(set(map(len, keys))) == 1  # The same order, but faster.
        order = [key_positions[key] for key in (sort_keys if has_columns else sort_values)(keys)]
        return MergedKeys([keys[position] for position in order], selected[order], noisy_counts[order])
    has_tuples = isinstance(keys[0], tuple)
    columns = zip(*keys, strict=True) if has_tuples else [keys]
    respelled = zip(*(_choose_spellings(column, noisy_counts) for column in columns), strict=True)
    positions: dict[Key, list[int]] = {}
    for position, key in enumerate(respelled):
        positions.setdefault(key, []).append(position)
    merged = sort_keys(positions)
    return MergedKeys(
        merged if has_tuples else [key for (key,) in merged],
        selected[[positions[key][0] for key in merged]],
        np.array([noisy_counts[positions[key]].sum() for key in merged]),
    )


def unify_spellings(codes: Indices, key_classes: Indices, privacy_ids: Indices) -> NDArray[np.int32]:
    """Gives each privacy id's rows in a class their smallest code, so that a class is one of that id's keys."""
    groups, ids, _ = factorize_pairs(privacy_ids, key_classes[codes])
    smallest = np.full(len(ids), len(key_classes), np.int32)
    np.minimum.at(smallest, groups, codes)
    return smallest[groups]


def _intern_keys(keys: list[Any]) -> list[Any]:
    """Makes equal values one object. A pickle records identity, which depends on where a key first occurs."""

    @cache
    def intern_value(value: Any) -> Any:
        return tuple(map(intern_value, value)) if isinstance(value, tuple) else value

    return list(map(intern_value, keys))


def _choose_spellings(column: Sequence[Any], noisy_counts: NDArray[np.float64]) -> list[Any]:
    totals = Counter[Any]()
    for value, count in zip(column, noisy_counts.tolist(), strict=True):
        totals[value] += count
    spellings = {fold_key(value): value for value, _ in reversed(totals.most_common())}
    return [spellings[fold_key(value)] for value in column]
