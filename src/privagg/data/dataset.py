"""Rows with their candidate keys. A statistic without `per=` has the single public key `()`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from math import prod
from typing import Any

import numpy as np

from privagg.data.grouping.contributions import Contributions
from privagg.data.grouping.factors import Indices, to_python_value
from privagg.data.grouping.keys import MAX_KEYS, Codebook, Key, are_canonical, canonicalize, check_key_count, sort_keys
from privagg.data.sources.base import Schema
from privagg.data.sources.frames import as_frame
from privagg.data.value_types import NUMBER, ValueType
from privagg.errors import Arg, InvalidInput
from privagg.privacy.guarantee import Unit


@dataclass(frozen=True, repr=False)
class Dataset:
    keys: tuple[Any, ...]
    """The caller's keys if `public`, or else the data's: private and canonical. Tuples unless in one column."""
    public: bool
    names: tuple[str, ...]
    column_count: int
    columns: tuple[str, ...] | None
    unit: Unit
    library: str | None
    """The library of the caller's frame: "pandas", "polars" or "pyarrow"."""
    contributions: Contributions
    """The codes of its rows are indices into `keys`."""
    key_classes: Indices | None
    """For the candidate keys of a file, which are spellings of one key. See `merge_spellings`."""

    @property
    def value_types(self) -> tuple[ValueType, ...]:
        return self.contributions.rows.value_types or (NUMBER,) * self.column_count


def parse_public_keys(keys: Any) -> list[Key]:
    """Parses `keys=`: a list, an array, a series, a frame of key columns, or a dict of each key column's values."""
    if isinstance(keys, Mapping):
        factors = [[key[0] if len(key) == 1 else key for key in parse_public_keys(values)] for values in keys.values()]
        check_key_count(prod(map(len, factors)))
        return list(product(*factors))
    if frame := as_frame(keys):
        check_key_count(frame.row_count)
        columns = map(frame.factorize_column, frame.data_columns)
        cells = [[None if index < 0 else values[index] for index in indices] for indices, values in columns]
        keys = cells[0] if len(cells) == 1 else zip(*cells, strict=True)
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InvalidInput(t"{Arg('keys')} must be a list of the keys to publish")
    keys = list(islice(keys, MAX_KEYS + 1))
    check_key_count(len(keys))
    if not keys:
        raise InvalidInput(t"{Arg('keys')} is empty; list at least one key, or omit it to select the keys privately")
    if are_canonical(keys):
        return list(zip(keys))
    keys = (tuple(map(to_python_value, k)) if isinstance(k, list | np.ndarray) else to_python_value(k) for k in keys)
    return [key if isinstance(key, tuple) else (key,) for key in keys]


def align_key_columns(keys: list[Key], listed_names: Iterable[object], key_names: Sequence[str]) -> list[Key]:
    """Reorders each key's values from the order of a dict's `listed_names` to that of `per`."""
    if sorted(listed := list(map(str, listed_names))) != sorted(key_names):
        expected = ", ".join(map(repr, key_names))
        raise InvalidInput(t"{Arg('keys')} is a dict, so it must have one entry for each key column: {expected}")
    order = list(map(listed.index, key_names))
    return [tuple(key[index] for index in order) for key in keys]


def create_codebook(
    public_keys: list[Key] | None, schema: Schema, data_keys: Sequence[Key], kinds: Sequence[set[str]]
) -> tuple[list[Key], Codebook]:
    """Returns the candidate keys as the caller will see them, and their codebook. See `Source.scan_keys`."""
    if public_keys is None:
        check_key_count(len(data_keys))
        # `merge_spellings` gives the selected keys their natural order.
        return (keys := sort_keys(data_keys, natural=False)), Codebook(keys, schema.untyped, public=False)
    if set(map(len, public_keys)) != {len(schema.key_names)}:
        names = ", ".join(schema.key_names)
        raise InvalidInput(t"each entry of {Arg('keys')} must have one value for each key column: {names}")
    is_canonical = are_canonical(chain.from_iterable(public_keys))
    canonical_keys = public_keys if is_canonical else [tuple(map(canonicalize, key)) for key in public_keys]
    codebook = Codebook(canonical_keys, schema.untyped)
    codebook.check_types(kinds, schema.key_names)
    return public_keys, codebook
