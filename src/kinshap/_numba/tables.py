"""Looking bytes up in small tables, 32 rows at once. Unlike the rest, this needs AVX2."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen

from kinshap._numba.compiling import (
    ADDRESS,
    INT32,
    INT64,
    instruction,
    read,
    repeat,
    shuffle,
    write,
)

_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
HAS_BYTE_TABLES = "+avx2" in (codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN)
TABLE_ROWS = 32
PAGE = 16
"""The entries that one shuffle reads."""
DIGITS = 4
"""The bytes of an entry."""

_BYTES, _SUMS = ir.VectorType(ir.IntType(8), TABLE_ROWS), ir.VectorType(ir.IntType(16), PAGE)


@instruction(types.none, ADDRESS, ADDRESS, types.int64, types.int64, ADDRESS, types.int64)
def add_entries(
    builder: Any, sums: Any, pages: Any, n_pages: Any, n_tables: Any, indexes: Any, stride: Any
) -> None:
    """Add each row's entry of each table to its sums, digit by digit.

    `pages` is (tables, pages, DIGITS, PAGE) bytes, each page XORed with the one before it. A
    table's `indexes` are below 128, and `stride` after those of the last. `sums` is (DIGITS, 2,
    PAGE) uint16: the even rows' sum + 256 × the odd rows', and the odd rows'.
    """
    signature = ir.FunctionType(_BYTES, [_BYTES, _BYTES])
    look_up = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.pshuf.b")
    places = [builder.gep(sums, [INT64(k * PAGE)]) for k in range(2 * DIGITS)]
    totals = [cgutils.alloca_once_value(builder, read(builder, place, PAGE)) for place in places]
    page = cgutils.alloca_once_value(builder, pages)
    with cgutils.for_range(builder, n_tables) as table:
        first = read(builder, builder.gep(indexes, [builder.mul(table.index, stride)]), TABLE_ROWS)
        index = cgutils.alloca_once_value(builder, first)
        digits = [cgutils.alloca_once_value(builder, _BYTES(None)) for _ in range(DIGITS)]
        # A negative index gives 0, so the pages up to a row's own are XORed, which leaves its own.
        with cgutils.for_range(builder, n_pages):
            for k, digit in enumerate(digits):
                half = read(builder, builder.gep(builder.load(page), [INT32(k * PAGE)]), PAGE)
                both = shuffle(builder, half, half, range(TABLE_ROWS))
                found = builder.call(look_up, [both, builder.load(index)])
                builder.store(builder.xor(builder.load(digit), found), digit)
            lower = repeat(builder, _BYTES.element(PAGE), TABLE_ROWS)
            builder.store(builder.sub(builder.load(index), lower), index)
            builder.store(builder.gep(builder.load(page), [INT32(DIGITS * PAGE)]), page)
        for k, digit in enumerate(digits):
            pairs = builder.bitcast(builder.load(digit), _SUMS)
            odd = builder.lshr(pairs, _SUMS([8] * PAGE))
            for total, addend in zip(totals[2 * k :], (pairs, odd), strict=False):
                builder.store(builder.add(builder.load(total), addend), total)
    for place, total in zip(places, totals, strict=True):
        write(builder, place, builder.load(total))
