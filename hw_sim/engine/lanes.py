"""Vectors of eight float32 values for numba kernels.

The compiler's own vectoriser pays for alias checks and remainders on every short row of weights, and cannot
turn a comparison into a byte of spikes. These few operations are plain LLVM, so they compile on any processor.
Arrays are contiguous, and offsets count elements from their start.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hw_sim.graph.geometry import LANES

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)
_BYTE = ir.IntType(LANES)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, _FLOATS)


_vector = Vector()


def _arithmetic(symbol: Callable, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _vector if a == b == _vector else None)
    lower_builtin(symbol, Vector, Vector)(lambda _, builder, __, args: getattr(builder, instruction)(*args))


_arithmetic(operator.add, "fadd")
_arithmetic(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    return _vector(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, offset: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _vector), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _vector(types.float32), emit


def _comparison(relation: str) -> Any:
    def typer(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(builder.fcmp_ordered(relation, *args), _BYTE)

        return types.uint8(_vector, _vector), emit

    return intrinsic(typer)


# Each gives one bit a lane.
greater = _comparison(">")
equal = _comparison("==")


@intrinsic
def negative_zero(_: Any, values: Any) -> Any:
    """One bit for each lane that holds -0.0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pattern = builder.bitcast(args[0], _INTEGERS)
        return builder.bitcast(builder.icmp_signed("==", pattern, _INTEGERS([-(2**31)] * LANES)), _BYTE)

    return types.uint8(_vector), emit


@intrinsic
def where(_: Any, bits: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.bitcast(args[0], _FLAGS), args[1], args[2])

    return _vector(types.uint8, _vector, _vector), emit


@intrinsic
def truncate(_: Any, values: Any) -> Any:
    """Round towards zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.fptosi(args[0], _INTEGERS), _FLOATS)

    return _vector(_vector), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The index of the lowest bit that is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit
