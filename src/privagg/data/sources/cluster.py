"""Dask arrays and frames. Workers compute exact summaries only, so a retried task adds no noise and spends nothing.

A recomputed partition may hold its rows in another order. So each task reads its partition again, with its keys or
its index, and nothing is matched by position with the result of an earlier task.

Constants reach a worker in closures, because Dask traverses task arguments and `partial` objects for collections.
A closure must not capture `self`, which holds the graphs of all partitions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, batched, pairwise
from operator import add
from typing import Any, cast

import numpy as np
from dask.base import compute, is_dask_collection, persist
from dask.delayed import delayed
from numpy.typing import NDArray
lazy import pandas as pd
lazy from dask.dataframe import from_delayed

from privagg.data.grouping.contributions import Contributions, LocalContributions
from privagg.data.grouping.factors import factorize
from privagg.data.grouping.keys import Codebook, Key, canonicalize
from privagg.data.grouping.privacy_ids import normalize_typed_id
from privagg.data.grouping.units import Units
from privagg.data.local import LocalRows, create_rows
from privagg.data.predicates import is_instance
from privagg.data.rows import Batch, BatchSummarizer, ProgressCallback, Rows, concatenate_batches
from privagg.data.sources.arrays import check_shape, locate_errors
from privagg.data.sources.base import Roles, Schema
from privagg.data.sources.library_errors import translate_errors
from privagg.data.sources.memory import check_key_length, read_memory_records
from privagg.data.sources.records import Records, group_rows
from privagg.data.value_types import ValueType
from privagg.errors import InvalidInput, PrivaggError
from privagg.privacy.guarantee import Unit
from privagg.privacy.noise import Noise

type _Arguments = tuple[Any, ...]
"""The arguments of the function that reads one partition on a worker. Dask computes those that are tasks."""

type _Shard = tuple[Batch, NDArray[np.int32] | None]
"""Rows that the cluster keeps in a reproducible order, with their privacy ids. No unit is split over two shards."""

_FAN_IN = 16
_SEED_BYTES = 32
UNSTABLE_PARTITIONS = (
    "the Dask collection's partitions differ in their columns or time types, or changed while being read; "
    "persist it first"
)


@contextmanager
def _translate_pass_errors() -> Iterator[None]:
    """A pass may follow the charge, so its error quotes no cell and isn't `InvalidInput`, which means no charge."""
    try:
        with translate_errors("a partition"):
            yield
    except InvalidInput as error:
        raise PrivaggError(t"a pass over the Dask collection failed after it was loaded: {error.message}") from None


@dataclass(eq=False, repr=False)
class ClusterRows(Rows):
    partitions: Sequence[_Arguments]
    read: Callable[..., LocalRows]
    sizes: Sequence[int]
    column_count: int
    columns: tuple[str, ...] | None
    key_count: int
    unit: Unit = "row"
    has_weights: bool = False
    in_memory: bool = False
    value_types: tuple[ValueType, ...] | None = None
    privacy_id_count: int | None = None
    is_distributed = True

    def __post_init__(self) -> None:
        self.row_count = sum(self.sizes)
        self.unit_count = self.row_count if self.privacy_id_count is None else self.privacy_id_count

    def sum_batches(self, summarise: BatchSummarizer, advance: ProgressCallback | None = None) -> NDArray[np.float64]:
        tasks = self._create_tasks(lambda rows: reduce(add, map(summarise, rows.iter_batches())))
        return np.asarray(self._run_pass([_create_sum_task(tasks)], advance)[0])

    def map_batches[T](self, extract: Callable[[Batch], T], advance: ProgressCallback | None = None) -> list[T]:
        tasks = self._create_tasks(lambda rows: list(map(extract, rows.iter_batches())))
        return [result for results in self._run_pass(tasks, advance) for result in results]

    @_translate_pass_errors()
    def sample_rows(self, rate: float, noise: Noise) -> Rows:
        def take_subset(partition: _Arguments, subset: NDArray[np.int64]) -> Any:
            # A partition that has shrunk must not raise an error after the charge.
            return _create_task(self.read, lambda rows: rows.take_batch(subset[subset < rows.row_count]), partition)

        indices, starts = noise.sample_poisson_subset(self.row_count, rate), np.cumsum([0, *self.sizes[:-1]])
        subsets = map(np.subtract, np.split(indices, np.searchsorted(indices, starts[1:])), starts, strict=True)
        tasks = list(map(take_subset, self.partitions, subsets, strict=True))
        if len(indices) > 2 * self.sample_limit:  # Too large for the client.
            batches, key_count = persist(*tasks), self.key_count
            sizes = compute(*map(delayed(lambda batch: len(batch.values)), batches))
            sample = replace(self, partitions=[(batch,) for batch in batches], sizes=sizes, in_memory=True)
            return replace(sample, read=lambda batch: _wrap_batch(batch, key_count))
        rows = _wrap_batch(concatenate_batches(compute(*tasks)), self.key_count)
        return replace(rows, columns=self.columns, unit=self.unit, value_types=self.value_types)

    def map_keys(self, new_codes: NDArray[np.integer], key_count: int) -> Rows:
        read = self.read
        return replace(self, read=lambda *items: read(*items).map_keys(new_codes, key_count), key_count=key_count)

    @_translate_pass_errors()
    def to_dense(self) -> NDArray[np.float64]:
        return np.concatenate(compute(*self._create_tasks(LocalRows.to_dense)))

    def _create_tasks(self, function: Callable[[LocalRows], object]) -> list[Any]:
        return [_create_task(self.read, function, partition) for partition in self.partitions]

    def _run_pass(self, tasks: list[Any], advance: ProgressCallback | None) -> Sequence[Any]:
        with _translate_pass_errors():
            results: Sequence[Any] = compute(*tasks)
        if advance:
            advance(self.row_count)
        return results


@dataclass(frozen=True, eq=False, repr=False)
class ClusterContributions(Contributions):
    cluster_rows: ClusterRows
    has_privacy_ids: bool = False
    """If so, each partition's only argument is a `_Shard`. Otherwise each row is a unit."""

    @property
    def rows(self) -> ClusterRows:
        return self.cluster_rows

    @property
    def needs_cap(self) -> bool:
        return self.has_privacy_ids or self.rows.has_weights

    def cap_weights(self, cap: float, noise: Noise) -> Rows:
        return replace(cast(ClusterRows, super().cap_weights(cap, noise)), has_weights=True)

    @_translate_pass_errors()
    def _sum_units(self, summarise: Callable[[Units], NDArray[Any]]) -> NDArray[Any]:
        read = _read_shard if self.has_privacy_ids else self._create_row_reader()
        tasks = [_create_task(read, lambda local: summarise(local.units), items) for items in self.rows.partitions]
        return np.asarray(_create_sum_task(tasks).compute())

    @_translate_pass_errors()
    def _update_units(self, update: Callable[[Units, Noise], Units], noise: Noise) -> Contributions:
        def apply_update(local: LocalContributions, seed: int) -> LocalContributions:
            return local.replace_units(update(local.units, Noise(seed)))

        if not self.has_privacy_ids:  # Then an update draws nothing, so it holds for any order of the rows.
            read = self._create_row_reader()
            return ClusterContributions(replace(self.rows, read=lambda *items: apply_update(read(*items), 0).rows))
        update_shard = delayed(lambda shard, seed: _create_shard(apply_update(_read_shard(shard), seed)))
        seeds = [int.from_bytes(noise.generator.bytes(_SEED_BYTES)) for _ in self.rows.partitions]
        shards = persist(*(update_shard(*items, seed) for items, seed in zip(self.rows.partitions, seeds, strict=True)))
        return replace(self, cluster_rows=replace(self.rows, partitions=[(shard,) for shard in shards]))

    def _create_row_reader(self) -> Callable[..., LocalContributions]:
        read = self.rows.read
        return lambda *arguments: LocalContributions(read(*arguments))


class ClusterSource:
    """Reads each partition as `Records`, on a worker."""

    def __init__(self, data: Any, roles: Roles, columns: list[str] | None) -> None:
        self._has_privacy_ids, self._has_weights = roles.groups is not None, roles.weights is not None
        if is_instance(data, "dask.array", "Array"):
            data = _resolve_chunk_sizes(data, axis=0) if any(value is not None for value in roles) else data
            chunks = [_split_keys(value, data.chunks[0], role) for role, value in roles._asdict().items()]
            arguments = list(zip(split_partitions(data), *chunks, strict=True))
        else:
            used = set(columns or ()).union(*roles.require_column_names("Dask frame").values())
            if columns and data.ndim == 2 and used <= set(map(str, data.columns)):  # Lets Dask skip reading the others.
                data = data[[name for name in data.columns if str(name) in used]]
            arguments = [(partition, *roles) for partition in split_partitions(data)]
        self._partitions = [(index, *items) for index, items in enumerate(arguments)]

        def read_records(index: int, partition: Any, *roles: Any) -> Records:
            with locate_errors(f"partition {index}"):
                return read_memory_records(partition, Roles(*roles), columns)

        self._read_records = read_records

    def scan_keys(self, public: bool) -> tuple[Schema, Sequence[Key], Sequence[set[str]]]:
        tasks = self._create_tasks(lambda records: (records.rows.row_count, *records.scan_keys(public)))
        self._sizes, schemas, keys, kinds = zip(*compute(*tasks), strict=True)
        if len(set(schemas)) > 1:
            raise InvalidInput(UNSTABLE_PARTITIONS)
        self._schema: Schema = schemas[0]
        return self._schema, list(set().union(*keys)), [set().union(*column) for column in zip(*kinds, strict=True)]

    def encode_rows(self, codebook: Codebook | None, merge_groups: bool) -> Contributions:
        read, key_count = self._read_records, codebook.key_count if codebook else 1
        rows = ClusterRows(
            self._partitions,
            lambda *arguments: read(*arguments).encode_keys(codebook),
            self._sizes,
            self._schema.column_count,
            self._schema.columns,
            key_count,
            has_weights=self._has_weights,
            value_types=self._schema.value_types,
        )
        if not self._has_privacy_ids:
            return ClusterContributions(rows)
        # The shuffle moves each privacy id's rows to one partition, where they stay.
        empty = create_rows(np.empty((0, rows.column_count)), weights=np.empty(0) if rows.has_weights else None)
        meta = _create_frame(Records(empty, privacy_ids=factorize(np.empty(0))), None)
        frames = from_delayed(self._create_tasks(lambda part: _create_frame(part, codebook)), meta, verify_meta=False)
        shuffled = frames.shuffle(on="privacy_id", ignore_index=True).to_delayed()
        shards = persist(*(delayed(_group_partition)(frame, codebook is not None, merge_groups) for frame in shuffled))
        sizes, unit_counts = zip(*compute(*map(delayed(_count_shard), shards)), strict=True)
        rows = replace(
            rows,
            partitions=[(shard,) for shard in shards],
            read=lambda shard: _wrap_batch(shard[0], key_count),
            sizes=sizes,
            privacy_id_count=sum(unit_counts),
            unit="group",
        )
        return ClusterContributions(rows, has_privacy_ids=codebook is not None or not merge_groups)

    def _create_tasks(self, function: Callable[[Records], object]) -> list[Any]:
        return [_create_task(self._read_records, function, partition) for partition in self._partitions]


def split_partitions(data: Any) -> list[Any]:
    """Returns one task per partition, each with complete rows."""
    if not is_instance(data, "dask.array", "Array"):
        return list(data.to_delayed())
    if data.ndim != 1:
        check_shape((1, *data.shape[1:]))
        data = _resolve_chunk_sizes(data, axis=1).rechunk({1: -1})
    return list(data.to_delayed().ravel())


def _resolve_chunk_sizes(array: Any, axis: int) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[axis]) else array


def _split_keys(keys: Any, sizes: Sequence[int], role: str) -> list[Any]:
    """Splits one key per row into chunks of `sizes` rows."""
    if keys is None or isinstance(keys, str | int):
        return [keys] * len(sizes)
    if is_dask_collection(keys):
        keys = _resolve_chunk_sizes(keys.to_dask_array() if hasattr(keys, "to_dask_array") else keys, axis=0)
    check_key_length(len(keys) == sum(sizes), role)
    if is_dask_collection(keys):
        return split_partitions(keys.rechunk({0: sizes}))
    rows = getattr(keys, "iloc", keys)
    return [_create_constant(rows[start:stop]) for start, stop in pairwise([0, *accumulate(sizes)])]


def _create_task[T](read: Callable[..., T], function: Callable[[T], object], arguments: _Arguments) -> Any:
    def process_partition(*computed: object) -> object:
        return function(read(*computed))

    return delayed(process_partition)(*arguments)


def _create_constant(value: object) -> Any:
    return delayed(lambda: value)()


def _create_sum_task(tasks: list[Any]) -> Any:
    while len(tasks) > 1:
        tasks = [delayed(reduce)(add, list(children)) for children in batched(tasks, _FAN_IN, strict=False)]
    return tasks[0]


def _create_frame(records: Records, codebook: Codebook | None) -> Any:
    """Returns the input of the shuffle. Privacy ids become text, since Dask would hash 7 and 7.0 differently."""
    assert records.privacy_ids is not None
    rows = records.encode_keys(codebook)
    indices, ids = records.privacy_ids.map_values(lambda value: ascii(normalize_typed_id(canonicalize(value))))
    frame = pd.DataFrame(rows.to_dense(), columns=list(map(str, range(rows.column_count))))
    codes = np.zeros(rows.row_count, np.int32) if rows.codes is None else rows.codes
    frame = frame.assign(code=codes, privacy_id=pd.array(np.array(ids, object)[indices], "string[pyarrow]"))
    return frame.assign(weight=rows.weights) if rows.has_weights else frame


def _group_partition(frame: Any, has_keys: bool, merge: bool) -> _Shard:
    """Sorts a shuffled partition by its contents, so that a retry gives the same shard. Merging does so anyway."""
    ids = frame.pop("privacy_id").factorize(sort=True)[0]
    if not merge:
        order = np.lexsort((pd.util.hash_pandas_object(frame, index=False).to_numpy(), ids))
        frame, ids = frame.take(order), ids[order]
    codes, weights = frame.pop("code").to_numpy(), frame.pop("weight").to_numpy() if "weight" in frame else None
    rows = create_rows(frame.to_numpy(), codes if has_keys else None, weights=weights)
    return _create_shard(group_rows(rows, ids, merge))


def _create_shard(local: LocalContributions) -> _Shard:
    return Batch(local.rows.to_dense(), local.rows.codes, local.rows.weights), local.privacy_ids


def _count_shard(shard: _Shard) -> tuple[int, int]:
    """Returns its numbers of rows and of units."""
    batch, ids = shard
    return len(batch.values), len(batch.values) if ids is None else int(ids.max(initial=-1)) + 1


def _read_shard(shard: _Shard) -> LocalContributions:
    return LocalContributions(_wrap_batch(shard[0], 1), shard[1])


def _wrap_batch(batch: Batch, key_count: int) -> LocalRows:
    return create_rows(batch.values, batch.codes, key_count, batch.weights)
