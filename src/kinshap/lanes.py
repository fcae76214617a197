"""Vector instructions that Numba's loop vectoriser doesn't find by itself.

They are LLVM's portable vector operations, so they compile for every processor. Nothing here checks
bounds: an index is a tuple, and the array must hold the whole vector from there on.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
"""The floats in a vector."""
WORD = 32
"""The bits in a word: a bit set holds this many rows, and a pattern this many conditions."""
SCAN = 64
"""The words that `disjoint` tests at once."""

# Kernels allocate nothing. Without reference counts, threads don't contend for shared arrays.
kernel: Any = partial(njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
part_of_kernel: Any = partial(kernel, no_cpython_wrapper=True, forceinline=True)

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("KinshapLanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_LANES = _LanesType()


def _instruction(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *arguments)` callable in kernels.

    Arguments are cast to `kinds`. A kind of None takes an (array, index) pair and gives a pointer.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], strict=True)
            arguments = [
                context.cast(builder, *next(given), kind)
                if kind is not None
                else _address(context, builder, *next(given), *next(given))
                for kind in kinds
            ]
            made = emit(builder, *arguments)
            if isinstance(made, list):
                return context.make_tuple(builder, result, made)
            return context.get_dummy_value() if result is types.none else made

        def declare(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        declare.__name__ = emit.__name__
        return intrinsic(declare)

    return decorate


def _address(context: Any, builder: Any, array: Any, of: Any, index: Any, kinds: Any) -> Any:
    parts = zip(cgutils.unpack_tuple(builder, index), kinds, strict=True)
    position = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    view = context.make_array(of)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, of, view, position)


def _read(builder: Any, pointer: Any, element: Any, count: int) -> Any:
    vector = ir.VectorType(element, count)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4, typ=vector)


def _write(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(picks))(picks))


def _repeat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT32(0))
    return _shuffle(builder, single, single, [0] * count)


def _flags(builder: Any, bits: Any, count: int) -> Any:
    """The lowest `count` bits as a vector of booleans."""
    vector = ir.VectorType(bits.type, count)
    kept = builder.and_(_repeat(builder, bits, count), vector([1 << k for k in range(count)]))
    return builder.icmp_unsigned("!=", kept, vector(None))


@_instruction(_LANES, types.float64)
def splat(builder: Any, value: Any) -> Any:
    return _repeat(builder, value, LANES)


@_instruction(_LANES, None)
def load(builder: Any, pointer: Any) -> Any:
    return _read(builder, pointer, ir.DoubleType(), LANES)


@_instruction(types.none, None, _LANES)
def store(builder: Any, pointer: Any, vector: Any) -> None:
    _write(builder, pointer, vector)


@_instruction(_LANES, _LANES, _LANES)
def add(builder: Any, first: Any, second: Any) -> Any:
    return builder.fadd(first, second)


@_instruction(_LANES, _LANES, _LANES)
def multiply(builder: Any, first: Any, second: Any) -> Any:
    return builder.fmul(first, second)


@_instruction(_LANES, _LANES, types.float64, _LANES)
def add_scaled(builder: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale * vector"""
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f64")
    return builder.call(fused, [_repeat(builder, scale, LANES), vector, total])


@_instruction(types.float64, types.float64, types.float64, types.float64)
def add_one_scaled(builder: Any, total: Any, scale: Any, value: Any) -> Any:
    """`add_scaled` for single floats, with the same rounding."""
    kind = ir.FunctionType(total.type, [total.type] * 3)
    fused = cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.f64")
    return builder.call(fused, [scale, value, total])


@_instruction(_LANES, types.uint64, _LANES, _LANES)
def choose(builder: Any, bits: Any, if_set: Any, if_clear: Any) -> Any:
    return builder.select(_flags(builder, bits, LANES), if_set, if_clear)


@_instruction(types.UniTuple(_LANES, 2), None, types.int64, None)
def gather_pairs(builder: Any, table: Any, stride: Any, entries: Any) -> Any:
    """table[stride * entry] and the float after it, for a vector's worth of uint32 entries."""
    pieces = []
    for lane in range(LANES):
        entry = builder.zext(builder.load(builder.gep(entries, [_INT64(lane)])), _INT64)
        pair = builder.gep(table, [builder.mul(entry, stride)])
        pieces.append(_read(builder, pair, ir.DoubleType(), 2))
    halves = []
    for a, b, c, d in (pieces[0::2], pieces[1::2]):
        low, high = _shuffle(builder, a, b, range(4)), _shuffle(builder, c, d, range(4))
        halves.append(_shuffle(builder, low, high, range(8)))
    woven = [0, 8, 2, 10, 4, 12, 6, 14]
    return [_shuffle(builder, halves[0], halves[1], [k + side for k in woven]) for side in (0, 1)]


@_instruction(types.uint32, None, types.float64)
def above(builder: Any, pointer: Any, edge: Any) -> Any:
    """A bit for each of `WORD` floats, set if it is above the edge. NaN is not."""
    floats = _read(builder, pointer, ir.DoubleType(), WORD)
    return builder.bitcast(builder.fcmp_ordered(">", floats, _repeat(builder, edge, WORD)), _INT32)


@_instruction(types.none, None, None, types.uint32, types.uint32)
def copy_marked(builder: Any, target: Any, source: Any, bits: Any, mark: Any) -> None:
    """Copy `WORD` words, and set `mark` in those that `bits` picks."""
    words = _read(builder, source, _INT32, WORD)
    marks = builder.select(
        _flags(builder, bits, WORD), _repeat(builder, mark, WORD), words.type(None)
    )
    _write(builder, target, builder.or_(words, marks))


@_instruction(types.uint64, None, types.uint32)
def disjoint(builder: Any, pointer: Any, word: Any) -> Any:
    """A bit for each of `SCAN` words, set if it shares no bit with `word`."""
    shared = builder.and_(_read(builder, pointer, _INT32, SCAN), _repeat(builder, word, SCAN))
    return builder.bitcast(builder.icmp_unsigned("==", shared, shared.type(None)), _INT64)


@_instruction(types.int64, types.uint64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_instruction(types.int64, types.uint64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))
