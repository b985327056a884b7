"""The entry point through which every mechanism loads its data."""

from collections.abc import Mapping
from contextlib import nullcontext
from os import PathLike
from typing import Any, cast

from privagg.data.dataset import Dataset, align_key_columns, create_codebook, parse_public_keys
from privagg.data.forks import is_forked
from privagg.data.grouping.contributions import Contributions, LocalContributions
from privagg.data.grouping.keys import Key
from privagg.data.grouping.units import compile_unit_loops
from privagg.data.local import LocalRows
from privagg.data.predicates import is_instance
from privagg.data.rows import Rows
from privagg.data.sources.arrays import check_shape
from privagg.data.sources.base import Roles, Schema, Source, parse_value_columns
from privagg.data.sources.frames import is_arrow_stream
from privagg.data.sources.library_errors import translate_errors
from privagg.data.sources.memory import read_memory_records
from privagg.errors import Arg, InvalidInput
lazy from privagg.data.file_records import read_file_records
lazy from privagg.data.files.reading import Files
lazy from privagg.data.sources.cluster import ClusterSource
lazy from privagg.data.stream_records import read_stream_records


def load_dataset(
    data: Any,
    *,
    per: Any = None,
    keys: Any = None,
    groups: Any = None,
    weights: Any = None,
    columns: Any = None,
    merge_groups: bool = True,
    allow_empty: bool = False,
) -> Dataset:
    """Validates a numeric table and encodes each row's key. It doesn't copy the table, and draws no noise.

    Args:
        data: An array, a list, a frame, a CPU tensor, a sparse matrix, a Dask collection, files, or `Rows`.
        per: The name of the key column, a list of such names, or one key per row. A missing key is the key None.
        keys: The public keys of `per`, or a dict of each key column's values. Rows with other keys are skipped.
        groups: The name of the privacy id column, or one id per row.
        weights: The name of the weight column, or one number per row. A negative, missing or infinite one is 0.
        columns: The names of the value columns. By default, all that have no other role.
        merge_groups: Whether a privacy id's rows in one key become one row.
        allow_empty: Whether to accept zero rows, where an error would leak that fact. Implied by `per`.
    """
    public_keys = None if keys is None or per is None else parse_public_keys(keys)
    roles, columns = Roles(per, groups, weights), parse_value_columns(columns)
    schema, codebook = Schema(0, None), None
    candidates: list[Key] = [()]
    if isinstance(data, Rows):
        _reject_roles(roles, columns)
        contributions: Contributions = LocalContributions(cast(LocalRows, data))
    else:
        with nullcontext() if as_files(data) else translate_errors():  # The file readers name their own causes.
            source = open_source(data, roles, columns)
            schema, data_keys, kinds = source.scan_keys(public=keys is not None)
            if public_keys and isinstance(keys, Mapping):
                public_keys = align_key_columns(public_keys, keys, schema.key_names)
            if per is not None:
                candidates, codebook = create_codebook(public_keys, schema, data_keys, kinds)
            contributions = source.encode_rows(codebook, merge_groups)
    rows, names, public = contributions.rows, schema.key_names, per is None or keys is not None
    check_shape((max(rows.row_count, allow_empty, per is not None), rows.column_count))
    keys = tuple((key for (key,) in candidates) if len(names) == 1 else candidates)
    if groups is not None and contributions.needs_cap:
        compile_unit_loops()
    key_classes = codebook.key_classes if codebook else None
    return Dataset(
        keys, public, names, rows.column_count, rows.columns, rows.unit, schema.library, contributions, key_classes
    )


def load_rows(data: Any, *, groups: Any = None, allow_empty: bool = False) -> Rows:
    """Returns one row for each privacy unit, with no keys or weights."""
    return load_dataset(data, groups=groups, allow_empty=allow_empty).contributions.rows


def open_source(data: Any, roles: Roles, columns: list[str] | None) -> Source:
    if is_dask(data):
        return ClusterSource(data, roles, columns)
    if files := as_files(data):
        return read_file_records(files, roles, columns)
    if is_arrow_stream(data) or (is_instance(data, "polars", "LazyFrame") and not is_forked()):
        return read_stream_records(data, roles, columns)
    return read_memory_records(data, roles, columns)


def _reject_roles(roles: Roles, columns: list[str] | None) -> None:
    for name, value in (roles._asdict() | {"columns": columns}).items():
        if value is not None:
            raise InvalidInput(t"{Arg(name)} can't apply to rows that were already read; pass the file's path instead")


def as_files(data: Any) -> Any:
    if isinstance(data, str | PathLike):
        return Files(data)
    return data if is_instance(data, "privagg.data.files", "Files") else None


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def is_outside_memory(data: Any) -> bool:
    return as_files(data) is not None or is_dask(data)
