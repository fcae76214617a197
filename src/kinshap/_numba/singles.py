"""Vectors of 16 float32, which also take +, -, * and /.

A vector is one register with AVX-512, and two with AVX2, with the same values. An index counts
whole vectors from the start of a contiguous array.
"""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir
from numba import types

from kinshap._numba.compiling import (
    ADDRESS,
    DATA,
    INT32,
    INT64,
    Vector,
    fold,
    instruction,
    read,
    repeat,
    shuffle,
    write,
)
from kinshap._numba.floats import call

WIDTH = 16
_SINGLES = Vector(types.float32, WIDTH)
_WORDS = ir.VectorType(INT32, WIDTH)


def _pointer(builder: Any, array: Any, index: Any) -> Any:
    return builder.gep(array, [builder.mul(index, INT64(WIDTH))])


@instruction(_SINGLES, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return repeat(builder, value, WIDTH)


@instruction(_SINGLES, DATA, types.int64)
def load(builder: Any, array: Any, index: Any) -> Any:
    return read(builder, _pointer(builder, array, index), WIDTH)


@instruction(types.none, DATA, types.int64, _SINGLES)
def store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    write(builder, _pointer(builder, array, index), vector)


@instruction(_SINGLES, DATA, types.int64, types.int64)
def load_lane(builder: Any, array: Any, index: Any, lane: Any) -> Any:
    """One lane of a vector, in all lanes."""
    place = builder.gep(_pointer(builder, array, index), [lane])
    return repeat(builder, builder.load(place), WIDTH)


@instruction(_SINGLES, _SINGLES, _SINGLES, _SINGLES, _SINGLES)
def where_less(builder: Any, first: Any, second: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), if_less, otherwise)


@instruction(_SINGLES, _SINGLES, _SINGLES)
def larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


@instruction(_SINGLES, _SINGLES, _SINGLES)
def smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


@instruction(_SINGLES, _SINGLES)
def sqrt(builder: Any, vector: Any) -> Any:
    return call(builder, "sqrt", vector)


def _polynomial(builder: Any, x: Any, *coefficients: float) -> Any:
    """From the highest power down."""
    total = x.type([coefficients[0]] * WIDTH)
    for coefficient in coefficients[1:]:
        total = call(builder, "fmuladd", total, x, x.type([coefficient] * WIDTH))
    return total


@instruction(_SINGLES, _SINGLES)
def log(builder: Any, x: Any) -> Any:
    """To five decimals, for positive normal floats."""
    bits, one = builder.bitcast(x, _WORDS), x.type([1.0] * WIDTH)
    exponent = builder.sitofp(builder.lshr(bits, _WORDS([23] * WIDTH)), x.type)
    fraction = builder.and_(bits, _WORDS([2**23 - 1] * WIDTH))
    mantissa = builder.bitcast(builder.or_(fraction, builder.bitcast(one, _WORDS)), x.type)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    series = _polynomial(builder, builder.fmul(ratio, ratio), 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2)
    whole = _polynomial(builder, exponent, math.log(2), -127 * math.log(2))
    return call(builder, "fmuladd", ratio, series, whole)


@instruction(_SINGLES, _SINGLES)
def exp(builder: Any, x: Any) -> Any:
    """To five decimals for x from −30 to 0, as the 64th power of a series."""
    terms = (1 / 64**k / math.factorial(k) for k in range(5, -1, -1))
    power = _polynomial(builder, x, *terms)
    for _ in range(6):
        power = builder.fmul(power, power)
    return power


@instruction(types.int64, ADDRESS, types.int64, types.float32)
def count_reached(builder: Any, pointer: Any, count: Any, value: Any) -> Any:
    """How many of up to `WIDTH` floats are at most the value. It reads `WIDTH` of them."""
    reached = builder.fcmp_ordered(
        "<=", read(builder, pointer, WIDTH), repeat(builder, value, WIDTH)
    )
    bits = builder.zext(builder.bitcast(reached, ir.IntType(WIDTH)), INT64)
    return builder.ctpop(builder.and_(bits, builder.sub(builder.shl(INT64(1), count), INT64(1))))


@instruction(_SINGLES, _SINGLES)
def running_sums(builder: Any, vector: Any) -> Any:
    for step in (1, 2, 4, 8):
        earlier = shuffle(builder, vector.type(None), vector, range(WIDTH - step, 2 * WIDTH - step))
        vector = builder.fadd(vector, earlier)
    return vector


@instruction(types.float32, _SINGLES)
def lane_sum(builder: Any, vector: Any) -> Any:
    return fold(builder, vector, builder.fadd)


@instruction(types.float32, _SINGLES)
def lane_max(builder: Any, vector: Any) -> Any:
    return fold(builder, vector, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
