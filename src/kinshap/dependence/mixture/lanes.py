"""A vector of float32 for kernels, with one lane a component.

A mixture's matrices are too small for Numba to vectorise loops over them, but all components do
the same arithmetic. Lanes never mix, so their rounding depends on nothing beside them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from kinshap.arrays import Floats

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_PICKS = ir.VectorType(_INDEX, LANES)

_compile: Any = partial(njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
_intrinsic: Any = intrinsic
kernel = _compile(cache=True)
"""Without reference counts a view costs nothing, but the caller has to allocate every array."""
routine = _compile(no_cpython_wrapper=True)
"""A large part of a kernel."""
step = _compile(no_cpython_wrapper=True, forceinline=True)
"""A small part of a kernel."""


class _ComponentLanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="ComponentLanes")


_lanes = _ComponentLanes()


@register_model(_ComponentLanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def to_lanes(array: Floats, filler: float | None = None) -> Floats:
    """(components, ...) as (groups, ..., lanes). Spare lanes hold `filler` or the last one."""
    spare = np.repeat(array[-1:], -len(array) % LANES, axis=0)
    padded = np.concatenate([array, spare if filler is None else np.full_like(spare, filler)])
    grouped = padded.reshape(len(padded) // LANES, LANES, *array.shape[1:])
    return np.ascontiguousarray(np.moveaxis(grouped, 1, -1), dtype=np.float32)


def from_lanes(array: Floats, n_components: int) -> Floats:
    return np.concatenate(np.moveaxis(array, -1, 1))[:n_components]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Vector number `index` of a contiguous float32 array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, index), build


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, vector), build


@_intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.cast(builder, arguments[0], number, types.float32)
        first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
        return builder.shuffle_vector(first, first, _PICKS(None))

    return _lanes(number), build


@_intrinsic
def store_transposed(_: Any, array: Any, index: Any, stride: Any, block: Any) -> Any:
    """Store lane k of a square block's vectors as vector number `index + k * stride`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(block)(context, builder, arguments[3]).data
        source = builder.bitcast(data, _VECTOR.as_pointer())
        rows = [builder.load(builder.gep(source, [_INDEX(k)]), align=4) for k in range(LANES)]
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):
            picks = [
                [j & ~bit | k & bit | LANES * bool(j & bit) for j in range(LANES)] for k in (0, bit)
            ]
            rows = [
                builder.shuffle_vector(rows[k & ~bit], rows[k | bit], _PICKS(picks[bool(k & bit)]))
                for k in range(LANES)
            ]
        target = _address(context, builder, signature, arguments)
        for row in rows:
            builder.store(row, target, align=4)
            target = builder.gep(target, [arguments[2]])

    return types.void(array, index, types.intp, block), build


def _unary(name: str) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, arguments)

    return intrinsic(lambda _, vector: (_lanes(_lanes), build))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    return intrinsic(lambda _, left, right: (_lanes(_lanes, _lanes), build))


def _define_operator(operation: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    @overload(operation)
    def _(left: Any, right: Any) -> Any:
        if left != _lanes or right != _lanes:
            return None

        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
sqrt, log = _unary("sqrt"), _unary("log")
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@step
def exp(x: Any) -> Any:
    """e^x for x up to 0, to five digits, as the 64th power of a series. It is at least e^−30."""
    y = larger(x, splat(-30.0)) * splat(1 / 64)
    power = splat(1 / 6) + y * (splat(1 / 24) + y * splat(1 / 120))
    power = splat(1.0) + y * (splat(1.0) + y * (splat(0.5) + y * power))
    for _ in range(6):
        power = power * power
    return power
