"""The kernel's floating-point steps, pinned down so that each has one result on every machine and in every loop.

The compiler fuses products and vectorises sums only if it may choose how, and the rounding would then depend on the
layout of the rows. Each step is therefore an LLVM intrinsic, with a Python definition that specifies it, and that
runs in its place under NUMBA_DISABLE_JIT.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
"""Lane k adds up the terms k, k + LANES, k + 2 LANES and so on, and the last lanes take the terms that are left over.

The upper half of the lanes is then added to the lower half, until one is left.
"""

Indexes = tuple[int, ...]
"""An index into a flat array for each of a few rows."""
Prefetch = tuple[int, int]
"""A distance and a shift. At column j, the cell at start + distance + (j >> shift) is prefetched for every other row.

That is only a hint, so the cell needn't exist.
"""

_DOUBLE, _INT64 = ir.DoubleType(), ir.IntType(64)
_DOUBLES, _INT64S = ir.VectorType(_DOUBLE, LANES), ir.VectorType(_INT64, LANES)
_HALVES = LANES // 2, LANES // 4, LANES // 8
_ROUNDING_SHIFT = 1.5 * 2.0**52  # nearby floats are consecutive integers, and so are their bit patterns


def _emit_fma(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    name = "llvm.fma.f64" if first.type == _DOUBLE else f"llvm.fma.v{LANES}f64"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(first.type, [first.type] * 3), name)
    return builder.call(function, [first, second, addend])


def _emit_prefetch(builder: Any, address: Any) -> None:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    to_read_data_soon = flag(0), flag(2), flag(1)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *to_read_data_soon])


def _emit_rounded_product(builder: Any, first: Any, second: Any) -> Any:
    shift, integers = first.type(_ROUNDING_SHIFT), _INT64 if first.type == _DOUBLE else _INT64S
    return builder.sub(*(builder.bitcast(term, integers) for term in (_emit_fma(builder, first, second, shift), shift)))


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT64(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_lanes_address(builder: Any, first: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(first, [index]), ir.VectorType(first.type.pointee, LANES).as_pointer())


def _emit_column_loop(builder: Any, arguments: Any, emit_body: Callable[[list[Any], Any], None]) -> None:
    """Call `emit_body` with each row's offsets in LANES columns, and the first of those columns, across the width."""
    cells, starts, points, origins, width, prefetch = arguments
    starts, origins, (distance, shift) = (cgutils.unpack_tuple(builder, t) for t in (starts, origins, prefetch))

    def load_lanes(first: Any, start: Any, column: Any) -> Any:
        loaded = builder.load(_emit_lanes_address(builder, first, builder.add(start, column)), align=1)
        return loaded if loaded.type == _DOUBLES else builder.fpext(loaded, _DOUBLES)

    def load_offsets(column: Any) -> list[Any]:
        pairs = zip(starts, origins, strict=True)
        return [builder.fsub(load_lanes(cells, row, column), load_lanes(points, at, column)) for row, at in pairs]

    with cgutils.for_range(builder, builder.udiv(width, _INT64(LANES))) as loop:
        column = builder.mul(loop.index, _INT64(LANES))
        for start in starts[::2]:
            index = builder.add(builder.add(start, distance), builder.lshr(column, shift))
            _emit_prefetch(builder, builder.gep(cells, [index]))
        emit_body(load_offsets(column), column)

    # The last LANES cells overlap those of the loop, which are masked out. This is faster than a scalar loop.
    last, remainder = builder.sub(width, _INT64(LANES)), builder.urem(width, _INT64(LANES))
    is_new = builder.icmp_unsigned(">=", _emit_broadcast(builder, remainder), _INT64S(list(range(LANES, 0, -1))))
    emit_body([builder.select(is_new, offsets, _DOUBLES(0.0)) for offsets in load_offsets(last)], last)


def _get_loop_types(cells: Any, starts: Any, points: Any) -> tuple[Any, ...]:
    """Of the operands of `_emit_column_loop`."""
    indexes = types.UniTuple(types.intp, len(starts))
    return cells, indexes, points, indexes, types.intp, types.UniTuple(types.intp, 2)


def _get_operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array replaced by the address of its first entry."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _type_add_square(_: Any, total: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_fma(builder, arguments[1], arguments[1], arguments[0])

    return types.float64(types.float64, types.float64), generate_code


def _type_round_product(_: Any, first: Any, second: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_rounded_product(builder, *arguments)

    return types.int64(types.float64, types.float64), generate_code


def _type_sum_squares(_: Any, cells: Any, starts: Any, points: Any, origins: Any, width: Any, prefetch: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = [cgutils.alloca_once_value(builder, _DOUBLES(0.0)) for _ in starts]

        def add_squares(rows: list[Any], column: Any) -> None:
            for offsets, lanes in zip(rows, sums, strict=True):
                builder.store(_emit_fma(builder, offsets, offsets, builder.load(lanes)), lanes)

        def sum_lanes(lanes: Any) -> Any:
            for half in _HALVES:
                upper = ir.VectorType(ir.IntType(32), LANES)([(lane + half) % LANES for lane in range(LANES)])
                lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, upper))
            return builder.extract_element(lanes, _INT64(0))

        _emit_column_loop(builder, _get_operands(context, builder, signature, arguments), add_squares)
        return context.make_tuple(builder, signature.return_type, [sum_lanes(builder.load(lanes)) for lanes in sums])

    return types.UniTuple(types.float64, len(starts))(*_get_loop_types(cells, starts, points)), generate_code


def _type_add_products(
    _: Any,
    cells: Any,
    starts: Any,
    points: Any,
    origins: Any,
    width: Any,
    prefetch: Any,
    factors: Any,
    multiple: Any,
    sums: Any,
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *operands, factors, multiple, sums = _get_operands(context, builder, signature, arguments)
        factors = [_emit_broadcast(builder, factor) for factor in cgutils.unpack_tuple(builder, factors)]

        def add_products(rows: list[Any], column: Any) -> None:
            address = _emit_lanes_address(builder, sums, column)
            total = reduce(builder.add, map(partial(_emit_rounded_product, builder), rows, factors, strict=True))
            total = builder.mul(total, _emit_broadcast(builder, multiple))
            builder.store(builder.add(builder.load(address, align=1), total), address, align=1)

        _emit_column_loop(builder, operands, add_products)

    return types.void(*_get_loop_types(cells, starts, points), factors, types.int64, sums), generate_code


def _compile_as[Function: Callable[..., Any]](typer: Callable[..., Any]) -> Callable[[Function], Function]:
    """Replace a definition by its intrinsic, which only compiled loops can call."""
    return lambda definition: definition if config.DISABLE_JIT else intrinsic(typer)  # type: ignore[attr-defined, return-value]


def _multiply_add(first: float, second: float, addend: float) -> float:
    try:
        return math.fma(first, second, addend)
    except OverflowError, ValueError:  # IEEE arithmetic gives an infinity or NaN here
        return float(first) * float(second) + float(addend)


@_compile_as(_type_add_square)
def add_square(total: float, offset: float) -> float:
    """total + offset², rounded once."""
    return _multiply_add(offset, offset, total)


@_compile_as(_type_round_product)
def round_product(first: float, second: float) -> int:
    """The integer that is nearest to the exact product, which must be below 2**51."""
    return int(_multiply_add(first, second, _ROUNDING_SHIFT) - _ROUNDING_SHIFT)


@_compile_as(_type_sum_squares)
def sum_squares_in_lanes(
    cells: Any, starts: Indexes, points: Any, origins: Indexes, width: int, prefetch: Prefetch
) -> tuple[float, ...]:
    """For each start and origin, the sum of (cells[start + j] - points.flat[origin + j])² over j < width.

    The arrays are contiguous, and `width` is at least LANES. Sums side by side hide the latency of each addition.
    """

    def sum_squares(start: int, origin: int) -> float:
        offsets, full = list(cells[start:][:width] - points.ravel()[origin:][:width]), width - width % LANES
        offsets[full:full] = [0.0] * (full + LANES - width)
        lanes = [reduce(add_square, offsets[lane::LANES], 0.0) for lane in range(LANES)]
        for half in _HALVES:
            lanes = [lanes[lane] + lanes[lane + half] for lane in range(half)]
        return lanes[0]

    return tuple(map(sum_squares, starts, origins, strict=True))


@_compile_as(_type_add_products)
def add_products_in_lanes(
    cells: Any,
    starts: Indexes,
    points: Any,
    origins: Indexes,
    width: int,
    prefetch: Prefetch,
    factors: tuple[float, ...],
    multiple: int,
    sums: Any,
) -> None:
    """Add the same offsets to sums[:width], each times its row's finite factor, rounded, and times `multiple`."""
    for start, origin, factor in zip(starts, origins, factors, strict=True):
        offsets = cells[start:][:width] - points.ravel()[origin:][:width]
        sums[:width] += [multiple * round_product(offset, factor) for offset in offsets]
