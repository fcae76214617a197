"""Instructions on runs of float32 whose length is a multiple of `WIDTH`.

Each sums in one fixed order, so a result does not depend on the rows beside it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kinshap._numba.compiling import ADDRESS, INT64, instruction, read, repeat, shuffle, write

WIDTH = 16
TILE = 4
"""The rows of a product that `matmul` keeps in registers."""
_FLOOR = 1e-15
"""Keeps products of many likelihoods clear of zero, and of the slow subnormal numbers."""
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_SIZE, _FLOAT = types.int64, types.float32


@contextmanager
def _chunks(
    builder: Any, size: Any, *pointers: Any, start: int = 0, step: int = WIDTH
) -> Iterator[list[Any]]:
    """A loop that runs at least once, and is not unrolled: most runs are two or four vectors."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    offset = builder.phi(INT64)
    offset.add_incoming(INT64(start), before)
    yield [builder.gep(pointer, [offset]) for pointer in pointers]
    following, after = builder.add(offset, INT64(step)), builder.append_basic_block()
    offset.add_incoming(following, builder.block)
    loop = builder.cbranch(builder.icmp_signed("<", following, size), body, after)
    # LLVM wants a loop's properties in a node of its own that names itself first.
    properties = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    never = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    properties.operands = (properties, never)
    loop.set_metadata("llvm.loop", properties)
    builder.position_at_end(after)


def _shift(builder: Any, vector: Any, step: int) -> Any:
    return shuffle(builder, _FLOATS(None), vector, range(WIDTH - step, 2 * WIDTH - step))


def _below(builder: Any, vector: Any, bounds: Any) -> Any:
    """A bit for each lane."""
    flags = builder.fcmp_ordered("<", vector, bounds)
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), INT64)


def _product(builder: Any, first: Any, second: Any) -> Any:
    return builder.fmul(read(builder, first, WIDTH), read(builder, second, WIDTH))


@instruction(_FLOAT, ADDRESS, ADDRESS, ADDRESS, _FLOAT, _SIZE)
def multiply(builder: Any, out: Any, first: Any, second: Any, scale: Any, size: Any) -> Any:
    """out = first × second × scale, and 1 over its sum."""
    sums, floor = cgutils.alloca_once_value(builder, _FLOATS(None)), _FLOATS([_FLOOR] * WIDTH)
    with _chunks(builder, size, out, first, second) as (target, *factors):
        found = builder.fmul(_product(builder, *factors), repeat(builder, scale, WIDTH))
        found = builder.select(builder.fcmp_ordered(">", found, floor), found, floor)
        write(builder, target, found)
        builder.store(builder.fadd(builder.load(sums), found), sums)
    total = builder.load(sums)
    for half in (8, 4, 2, 1):
        halves = (shuffle(builder, total, total, range(k, k + half)) for k in (0, half))
        total = builder.fadd(*halves)
    return builder.fdiv(ir.FloatType()(1), builder.extract_element(total, INT64(0)))


@instruction(types.none, ADDRESS, ADDRESS, ADDRESS, _SIZE)
def divide(builder: Any, out: Any, first: Any, second: Any, size: Any) -> None:
    with _chunks(builder, size, out, first, second) as (target, *terms):
        write(builder, target, builder.fdiv(*(read(builder, term, WIDTH) for term in terms)))


@instruction(types.none, ADDRESS, ADDRESS, _SIZE)
def add(builder: Any, out: Any, addend: Any, size: Any) -> None:
    with _chunks(builder, size, out, addend) as terms:
        write(builder, terms[0], builder.fadd(*(read(builder, term, WIDTH) for term in terms)))


@instruction(types.none, ADDRESS, ADDRESS, _SIZE, _SIZE, ADDRESS, _SIZE, _SIZE)
def matmul(
    builder: Any, out: Any, left: Any, down: Any, across: Any, right: Any, depth: Any, size: Any
) -> None:
    """out = left @ right, of shapes (`TILE`, depth) and (depth, size). 2 × `WIDTH` divides size.

    `down` and `across` are the strides of `left`, so it can be read transposed.
    """
    width, fused = 2 * WIDTH, ("contract",)
    zeros = ir.VectorType(ir.FloatType(), width)(None)

    def line(pointer: Any, index: Any, stride: Any) -> Any:
        return builder.gep(pointer, [builder.mul(index, stride)])

    with _chunks(builder, size, out, right, step=width) as (target, source):
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in range(TILE)]
        with cgutils.for_range(builder, depth) as loop:
            terms = read(builder, line(source, loop.index, size), width)
            for k, total in enumerate(sums):
                weight = builder.load(line(line(left, loop.index, across), INT64(k), down))
                scaled = builder.fmul(terms, repeat(builder, weight, width), flags=fused)
                builder.store(builder.fadd(builder.load(total), scaled, flags=fused), total)
        for k, total in enumerate(sums):
            write(builder, line(target, INT64(k), size), builder.load(total))


@instruction(_SIZE, ADDRESS, ADDRESS, _FLOAT, _SIZE)
def pick(builder: Any, first: Any, second: Any, uniform: Any, size: Any) -> Any:
    """The index at the quantile `uniform` of the weights first × second.

    The order is 0, `WIDTH`, ..., 1, `WIDTH` + 1, ..., so that one running sum serves any size.
    """
    sums = cgutils.alloca_once_value(builder, _product(builder, first, second))
    with _chunks(builder, size, first, second, start=WIDTH) as factors:
        builder.store(builder.fadd(builder.load(sums), _product(builder, *factors)), sums)
    running = builder.load(sums)
    for step in (1, 2, 4, 8):
        running = builder.fadd(running, _shift(builder, running, step))
    total = shuffle(builder, running, running, [WIDTH - 1] * WIDTH)
    bound = builder.fmul(total, repeat(builder, uniform, WIDTH))
    lane = builder.ctpop(_below(builder, running, bound))
    index = cgutils.alloca_once_value(builder, lane)
    builder.store(_shift(builder, running, 1), sums)
    with _chunks(builder, builder.sub(size, INT64(WIDTH)), first, second) as factors:
        builder.store(builder.fadd(builder.load(sums), _product(builder, *factors)), sums)
        passed = builder.lshr(_below(builder, builder.load(sums), bound), lane)
        jump = builder.mul(builder.and_(passed, INT64(1)), INT64(WIDTH))
        builder.store(builder.add(builder.load(index), jump), index)
    return builder.load(index)


@instruction(_SIZE, ADDRESS, _FLOAT, _SIZE)
def count_below(builder: Any, values: Any, bound: Any, size: Any) -> Any:
    count = cgutils.alloca_once_value(builder, INT64(0))
    with _chunks(builder, size, values) as (source,):
        bits = _below(builder, read(builder, source, WIDTH), repeat(builder, bound, WIDTH))
        builder.store(builder.add(builder.load(count), builder.ctpop(bits)), count)
    return builder.load(count)
