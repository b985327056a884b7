"""The passes over the rows. What they return is exact, and so secret. Proof: docs/proofs/adaptive-median.md.

Each row adds a vector of norm at most 1, rounded to integer multiples of 1 / UNIT. That vector comes from the same IEEE
operations in the same order, whatever the type and layout of the row's block. Sums of integers are exact, so they
don't depend on how the rows are split or ordered either. A weighted row adds those integers times its weight, exactly.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop
from privagg.data.rows import WEIGHT_QUANTUM, Batch, Block
from privagg.median.arithmetic import (
    Indexes,
    Prefetch,
    add_products_in_lanes,
    add_square,
    round_product,
    sum_squares_in_lanes,
)

Floats = NDArray[np.float64]
Positions = NDArray[np.int32]
Sums = NDArray[np.int64]
Tile = NDArray[np.int64]
"""Three lines, with an entry for each selected row: its index in the tile, its slot, and its weight in quanta or 1."""
Index = Any
"""An int or a np.uint64."""

UNIT = 2.0**19
"""The largest power of two that keeps sums over `rows.MAX_ROWS` rows below 2**53."""
MIN_SCALE = 2.0**-480
"""Its square dwarfs whatever the squares of tiny offsets lose to underflow."""
MAX_SCALE = 2.0**500
MAX_SQUARED_DISTANCE = 2.0**1020
ONE_KEY = np.array([0, -1], np.int32)
"""The slots of a pass with one key."""

_MAX_NARROW_COLUMNS = 15  # up to here, SIMD across rows beats SIMD along a row
_TILE_ROWS = 256
_ROW_TILE_CELLS = 1 << 12  # stay in a core's first-level cache
_COPIED_CELLS = 1 << 16  # stay in its second-level cache
_MIN_TRANSPOSED_ROWS = 32  # so that whole cache lines of each column are read
_QUANTA_PER_WEIGHT = round(1 / WEIGHT_QUANTUM)
_MAX_WEIGHTED_ROWS = 1 << 24  # in one call of a loop, so that sums in quanta fit in int64
_ABSENT = np.empty(0, np.int32)  # in place of codes or weights that are None
_ABSENT.flags.writeable = False
_FULL_TILE = np.array([range(_TILE_ROWS), [0] * _TILE_ROWS, [1] * _TILE_ROWS], np.int64)
_SHAPE_ERROR = "a query has the wrong shape, and the loops check no index"

# These loops allocate nothing, so they need no counting of references, which would take a third of their time.
# Their unsigned indices spare the check for wrapping around, which would stop SIMD.
_OPTIONS = frozendict(error_model="numpy", fastmath=False, _nrt=False)
_compile_pass = compile_loop(**_OPTIONS)
_compile_step = compile_loop(**_OPTIONS, no_cpython_wrapper=True)  # only for compiled callers, and quicker to compile


def row_sums(batch: Batch, slots: Positions, points: Floats, scales: Floats, cauchy: bool) -> Floats:
    """Sums for each query and each of its points, of shape (queries, points, columns + 2).

    For a row at offset v from the point, and the query's scale s, let L = |v|² + s². The row adds (v, s) / √L, its
    smoothed spatial sign. With `cauchy` it adds (2sv, s² - |v|²) / L, its score in a Cauchy fit. Both are in multiples
    of 1 / UNIT. The last entry counts the usable rows: those for which L is a number below MAX_SQUARED_DISTANCE.

    For a batch with weights the last axis is twice as long: see `join_parts`.

    Args:
        slots: For each key, the position of its query, or -1 to skip its rows. A last -1 serves the code -1.
    """
    return _sum_at_points(batch, slots, points, scales, cauchy, entry_count=points.shape[-1] + 2)


def count_usable(batch: Batch, slots: Positions, points: Floats) -> Floats:
    """The last entry of `row_sums` at each query's first point, in about half of its time. It merges by addition."""
    return join_parts(_sum_at_points(batch, slots, points, np.ones(len(points)), True, entry_count=2), 2)[:, 0, -1]


def _sum_at_points(
    batch: Batch, slots: Positions, points: Floats, scales: Floats, cauchy: bool, entry_count: int
) -> Floats:
    """`entry_count` is that of `row_sums`, or 2 for its last entries alone."""
    width = batch.values.shape[1]
    if points.shape[1:] not in ((1, width), (2, width)) or scales.shape != points.shape[:1]:
        raise RuntimeError(_SHAPE_ERROR)
    points = np.ascontiguousarray(points, np.float64)  # `_measure_rows` reads its memory directly
    return _sum_exactly(partial(_sum_rows, slots, points, scales, cauchy, entry_count), batch)


def _sum_rows(slots: Positions, points: Floats, scales: Floats, cauchy: bool, entry_count: int, batch: Batch) -> Sums:
    """The width alone chooses the loop. It is public, so a row's vector needn't be the same in both."""
    values, (count, width) = batch.values, batch.values.shape
    sums = np.zeros((*points.shape[:2], entry_count), np.int64)

    def get_query(chunk: Batch) -> tuple[Positions, Positions, Positions, Floats, Floats, bool, Sums]:
        return *_get_metadata(chunk), slots, points, scales, cauchy, sums

    if width <= _MAX_NARROW_COLUMNS:
        strides = (width, 1) if values.flags.c_contiguous else (1, count)
        cells = _view_read_only(values.ravel("C" if values.flags.c_contiguous else "F"))
        _run_narrow_pass(cells, count, strides, *get_query(batch), *_create_tile(_TILE_ROWS, width + 2))
        return sums
    tile = _create_tile(min(4 * max(_ROW_TILE_CELLS // width // 4, 1), _TILE_ROWS), 2)
    if values.flags.c_contiguous:
        _run_wide_pass(_view_read_only(values.ravel()), count, *get_query(batch), *tile)
        return sums
    step, columns = max(_COPIED_CELLS // width, _MIN_TRANSPOSED_ROWS), _view_read_only(values.T)
    rows = np.empty((min(step, count), width), values.dtype)
    for index, chunk in enumerate(_split_rows(batch, step)):
        _transpose_columns(columns, index * step, len(chunk.values), rows)
        _run_wide_pass(_view_read_only(rows.ravel()), len(chunk.values), *get_query(chunk), *tile)
    return sums


def _create_tile(row_count: int, line_count: int) -> tuple[Tile, Floats]:
    """Scratch space for a loop. The rows start as selected, in the first query, with a multiple of 1."""
    return _FULL_TILE.copy(), np.empty((line_count, row_count))


def _split_rows(batch: Batch, size: int) -> Iterator[Batch]:
    """At least one chunk, which may be empty."""
    return (batch.take_rows(slice(start, start + size)) for start in range(0, max(len(batch.values), 1), size))


def sign_sum(rows: Block, point: Floats) -> Floats:
    """The sum of the unit vectors from a point toward the rows."""
    sums = row_sums(Batch(rows, None), ONE_KEY, np.array(point, ndmin=3), np.array([MIN_SCALE]), cauchy=False)
    return sums[0, 0, :-2] / UNIT


def column_sums(batch: Batch, slots: Positions, columns: NDArray[np.intp], centers: Floats, scales: Floats) -> Floats:
    """The Cauchy scores of some columns, each on its own, of shape (queries, columns, 2). See `row_sums`."""
    if not centers.shape == scales.shape == (len(centers), len(columns)):
        raise RuntimeError(_SHAPE_ERROR)
    centers, scales = np.ascontiguousarray(centers), np.ascontiguousarray(scales)  # another layout would compile anew
    return _sum_exactly(partial(_sum_columns, slots, columns, centers, scales), batch)


def _sum_columns(slots: Positions, columns: NDArray[np.intp], centers: Floats, scales: Floats, batch: Batch) -> Sums:
    sums = np.zeros((len(centers), 2, len(columns)), np.int64)
    for chunk in _split_rows(batch, max(1, _COPIED_CELLS // len(columns))):
        cells = chunk.values if len(columns) == chunk.values.shape[1] else chunk.values.take(columns, axis=1)
        with np.errstate(all="ignore"):  # a signalling NaN is "invalid"
            cells = np.asarray(cells, np.float64)
        _add_column_scores(_view_read_only(cells), *_get_metadata(chunk), slots, centers, scales, sums)
    return sums.swapaxes(1, 2)


def _sum_exactly(sum_chunk: Callable[[Batch], Sums], batch: Batch) -> Floats:
    """Floats that merge exactly by addition. Sums in quanta could pass 2**53, so each is split into two parts."""
    if batch.weights is None:
        return sum_chunk(batch).astype(np.float64)
    chunks = map(sum_chunk, _split_rows(batch, _MAX_WEIGHTED_ROWS))
    return np.asarray(sum(np.concatenate(np.divmod(sums, _QUANTA_PER_WEIGHT), -1, dtype=float) for sums in chunks))


def join_parts(sums: Floats, entry_count: int) -> Floats:
    """The totals over all batches. Weighted sums come as `entry_count` integers, and then remainders in quanta."""
    if sums.shape[-1] == entry_count:
        return sums
    return sums[..., :entry_count] + sums[..., entry_count:] * WEIGHT_QUANTUM


def _get_metadata(batch: Batch) -> tuple[Positions, Positions]:
    """The rows' codes, and their weights in quanta."""
    codes = _ABSENT if batch.codes is None else _view_read_only(batch.codes)
    if batch.weights is None:
        return codes, _ABSENT
    return codes, _view_read_only((batch.weights * _QUANTA_PER_WEIGHT).astype(np.int32))


def load_loops(column_count: int) -> None:
    """Compile the loops for this many columns, or load them from the cache, so that no later pass has to."""
    _load_loops(1 if column_count <= _MAX_NARROW_COLUMNS else _MAX_NARROW_COLUMNS + 1)


@cache
def _load_loops(width: int) -> None:
    for float_type in np.float32, np.float64:
        sign_sum(np.ones((2, width), float_type, "F"), np.ones(width))
    column_sums(Batch(np.ones((1, 1))), ONE_KEY, np.zeros(1, np.intp), np.ones((1, 1)), np.ones((1, 1)))


def _view_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """One compiled signature then serves every array of this type."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


@_compile_pass
def _run_narrow_pass(
    cells: Block,
    count: int,
    strides: tuple[int, int],
    codes: Positions,
    quanta: Positions,
    slots: Positions,
    points: Floats,
    scales: Floats,
    cauchy: bool,
    sums: Sums,
    chosen: Tile,
    work: Floats,
) -> None:
    """A tile of rows at a time, with SIMD across the rows. `work` has a line for each entry of a row's vector."""
    tile, (query_count, probes, width) = work.shape[1], points.shape
    down, across, factors = np.uint64(strides[0]), np.uint64(strides[1]), work[width + 1]
    is_plain = query_count == 1 and not len(quanta)  # then a tile's terms are added up in registers
    for first in range(0, count, tile):
        size = np.uint64(_select_rows(codes, quanta, slots, first, min(tile, count - first), chosen))
        for probe in range(np.uint64(probes if size else 0)):
            for i in range(size):
                factors[i] = 0.0
            for j in range(np.uint64(width)):
                start = np.uint64(first) * down + j * across
                origin = points[0, probe, j]
                if query_count == 1 and down == 1 and not len(codes):  # consecutive cells, loaded as vectors
                    for i in range(size):
                        work[j, i] = cells[start + i] - origin
                elif query_count == 1:
                    for i in range(size):
                        work[j, i] = cells[start + np.uint64(chosen[0, i]) * down] - origin
                else:
                    for i in range(size):
                        origin = points[np.uint64(chosen[1, i]), probe, j]
                        work[j, i] = cells[start + np.uint64(chosen[0, i]) * down] - origin
                for i in range(size):
                    factors[i] = add_square(factors[i], work[j, i])
            _compute_factors(chosen, size, scales, cauchy, factors, work[width])
            _add_lasts(chosen, size, probe, factors, work[width], is_plain, sums)
            for j in range(np.uint64(sums.shape[2] - 2)):
                if is_plain:
                    total = 0
                    for i in range(size):
                        total += round_product(work[j, i], factors[i]) if factors[i] > 0 else 0
                    sums[0, probe, j] += total
                else:
                    for i in range(size):
                        term = round_product(work[j, i], factors[i]) if factors[i] > 0 else 0
                        sums[np.uint64(chosen[1, i]), probe, j] += chosen[2, i] * term


@_compile_pass
def _run_wide_pass(
    cells: Block,
    count: int,
    codes: Positions,
    quanta: Positions,
    slots: Positions,
    points: Floats,
    scales: Floats,
    cauchy: bool,
    sums: Sums,
    chosen: Tile,
    work: Floats,
) -> None:
    """A tile of C-ordered rows at a time, while it is in cache, with SIMD along each row."""
    tile, (query_count, probes, _), factors, lasts = work.shape[1], points.shape, work[0], work[1]
    is_plain = query_count == 1 and not len(quanta)
    for first in range(0, count, tile):
        size = np.uint64(_select_rows(codes, quanta, slots, first, min(tile, count - first), chosen))
        for probe in range(np.uint64(probes if size else 0)):
            _measure_rows(cells, first, chosen, np.int64(size), points, np.int64(probe), factors)
            _compute_factors(chosen, size, scales, cauchy, factors, lasts)
            _add_lasts(chosen, size, probe, factors, lasts, is_plain, sums)
            if sums.shape[2] > 2:
                _add_rows(cells, first, chosen, np.int64(size), points, np.int64(probe), factors, is_plain, sums)


@_compile_pass
def _transpose_columns(columns: Block, first: int, count: int, rows: Block) -> None:
    """Four columns at a time, which is several times faster than NumPy's copy. The last four may overlap."""
    for start in range(0, len(columns), 4):
        a = np.uint64(min(start, len(columns) - 4))
        b, c, d = a + np.uint64(1), a + np.uint64(2), a + np.uint64(3)
        for i in range(np.uint64(count)):
            at = np.uint64(first) + i
            rows[i, a], rows[i, b], rows[i, c], rows[i, d] = (
                columns[a, at],
                columns[b, at],
                columns[c, at],
                columns[d, at],
            )


@_compile_step
def _select_rows(codes: Positions, quanta: Positions, slots: Positions, first: int, size: int, chosen: Tile) -> int:
    """Write the queried rows of the tile to `chosen`, and return their number."""
    if not len(codes) and not len(quanta):  # `_create_tile` has written those
        return size if slots[0] >= 0 else 0
    kept = 0
    for i in range(np.uint64(size)):
        row, at = np.uint64(first) + i, np.uint64(kept)
        slot = slots[codes[row] if len(codes) else 0]
        chosen[0, at], chosen[1, at], chosen[2, at] = i, slot, quanta[row] if len(quanta) else 1
        kept += slot >= 0
    return kept


@_compile_step
def _get_offsets(line: NDArray[np.int64], i: int, size: int, stride: int, base: int) -> Indexes:
    """base + stride * entry, for four entries from `i` on. The last of the line's `size` entries repeats as needed."""
    a, b, c, d = line[i], line[min(i + 1, size - 1)], line[min(i + 2, size - 1)], line[min(i + 3, size - 1)]
    return base + stride * a, base + stride * b, base + stride * c, base + stride * d


@_compile_step
def _plan_prefetch(size: int, width: int, probes: int, sweep: int) -> Prefetch:
    """Each probe makes two sweeps over a tile. All fetch an equal part of the next tile, so that memory never idles."""
    return size * width + sweep * width // probes, probes - 1


@_compile_step
def _measure_rows(
    cells: Block, first: int, chosen: Tile, size: Index, points: Floats, probe: Index, squares: Floats
) -> None:
    """Four rows at a time. The length of `squares` is a multiple of four."""
    _, probes, width = points.shape
    prefetch = _plan_prefetch(size, width, probes, 2 * probe)
    for i in range(0, size, 4):
        starts = _get_offsets(chosen[0], i, size, width, first * width)
        origins = _get_offsets(chosen[1], i, size, probes * width, probe * width)
        for row, square in enumerate(sum_squares_in_lanes(cells, starts, points, origins, width, prefetch)):
            squares[i + row] = square


@_compile_step
def _compute_factors(chosen: Tile, size: Index, scales: Floats, cauchy: bool, squares: Floats, lasts: Floats) -> None:
    """Turn each squared distance into what multiplies the row's offset, or -1 for an unusable row."""
    for i in range(size):
        lasts[i] = scales[np.uint64(chosen[1, i])]
    for i in range(size):
        scale = lasts[i]
        lifted = squares[i] + scale * scale
        factor = UNIT * (2 * scale / lifted if cauchy else 1 / math.sqrt(lifted))
        is_usable = lifted < MAX_SQUARED_DISTANCE  # false for NaN too
        squares[i] = factor if is_usable else -1.0
        lasts[i] = factor * scale - (UNIT if cauchy else 0.0) if is_usable else 0.0


@_compile_step
def _add_lasts(
    chosen: Tile, size: Index, probe: Index, factors: Floats, lasts: Floats, is_plain: bool, sums: Sums
) -> None:
    last, usable = np.uint64(sums.shape[2] - 2), np.uint64(sums.shape[2] - 1)
    if is_plain:
        last_total = usable_total = 0
        for i in range(size):
            last_total += round_product(lasts[i], 1.0)
            usable_total += factors[i] >= 0
        sums[0, probe, last] += last_total
        sums[0, probe, usable] += usable_total
    else:
        for i in range(size):
            query, multiple = np.uint64(chosen[1, i]), chosen[2, i]
            sums[query, probe, last] += multiple * round_product(lasts[i], 1.0)
            sums[query, probe, usable] += multiple if factors[i] >= 0 else 0


@_compile_step
def _add_rows(
    cells: Block,
    first: int,
    chosen: Tile,
    size: Index,
    points: Floats,
    probe: Index,
    factors: Floats,
    is_plain: bool,
    sums: Sums,
) -> None:
    """Four rows at a time where they share a query, which spares three in four loads and stores of the sums."""
    (_, probes, width), i = points.shape, 0
    prefetch = _plan_prefetch(size, width, probes, 2 * probe + 1)
    while i < size:
        query, start = chosen[1, i], (first + chosen[0, i]) * width
        origin, totals = (query * probes + probe) * width, sums[query, probe]
        if is_plain and i + 4 <= size:
            quad = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
            if min(quad) > 0:
                starts = _get_offsets(chosen[0], i, size, width, first * width)
                origins = origin, origin, origin, origin
                add_products_in_lanes(cells, starts, points, origins, width, prefetch, quad, 1, totals)
                i += 4
                continue
        if factors[i] > 0:
            add_products_in_lanes(
                cells, (start,), points, (origin,), width, prefetch, (factors[i],), chosen[2, i], totals
            )
        i += 1


@_compile_pass
def _add_column_scores(
    cells: Floats, codes: Positions, quanta: Positions, slots: Positions, centers: Floats, scales: Floats, sums: Sums
) -> None:
    """`sums` has the shape (queries, 2, columns), for SIMD along a row."""
    for i in range(len(cells)):
        slot, multiple = slots[codes[i] if len(codes) else 0], np.int64(quanta[i] if len(quanta) else 1)
        if slot >= 0:
            row, query = np.uint64(i), np.uint64(slot)
            for j in range(np.uint64(cells.shape[1])):
                offset, scale = cells[row, j] - centers[query, j], scales[query, j]
                lifted = add_square(0.0, offset) + scale * scale
                factor, is_usable = UNIT * (2 * scale / lifted), lifted < MAX_SQUARED_DISTANCE
                first, last = (offset, factor * scale - UNIT) if is_usable else (0.0, 0.0)
                sums[query, 0, j] += multiple * round_product(factor if is_usable else 0.0, first)
                sums[query, 1, j] += multiple * round_product(last, 1.0)
