"""Vectors of float32 values for numba kernels.

The compiler's own vectoriser pays for alias checks and remainders on every short row of weights, and
cannot turn a comparison into a byte of spikes. These few operations are plain LLVM, so they compile for
any processor. Arrays are contiguous, and offsets count elements from their start.
"""

import operator
from typing import Any

import numba.extending
from llvmlite import ir
from numba import types
from numba.core.cgutils import int32_t, voidptr_t
from numba.extending import lower_builtin, models, register_model, type_callable

from hw_sim.graph.geometry import LANES

# Untyped, since their annotations describe the interpreter's view of a call and not a kernel's.
intrinsic: Any = numba.extending.intrinsic
unsigned: Any = numba.uintp  # an unsigned index spares the check for a negative one


class Vector(types.Type):
    """Values in one register or several. LLVM splits a width that is no power of two into scalars."""

    def __init__(self, width: int = LANES) -> None:
        self.width = width
        super().__init__(f"Vector{width}")

    @property
    def bits(self) -> Any:
        """The integer type that has a bit for each lane."""
        return getattr(types, f"uint{self.width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.width))


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def _arithmetic(symbol: Any, instruction: str) -> None:
    """Define `vector <symbol> vector` and `vector <symbol> float32`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if signature.args[1] == types.float32:
            right = _broadcast(builder, right, left.type.count)
        return getattr(builder, instruction)(left, right)

    def result_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, Vector) and right in (left, types.float32) else None

    type_callable(symbol)(lambda _: result_type)
    for other in (Vector, types.float32):
        lower_builtin(symbol, Vector, other)(emit)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(kind).as_pointer())


def _loader(kind: Vector) -> Any:
    def typer(_: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_address(context, builder, signature, args, kind), align=4)

        return kind(array, types.intp), emit

    return intrinsic(typer)


load = _loader(Vector())
load_two = _loader(Vector(2 * LANES))
load_four = _loader(Vector(4 * LANES))


@intrinsic
def load_apart(_: Any, array: Any, offset: Any, stride: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, values = (
            context.make_array(array)(context, builder, args[0]).data,
            context.get_value_type(Vector())(None),
        )
        for lane in range(LANES):
            at = builder.add(args[1], builder.mul(args[2], args[2].type(lane)))
            values = builder.insert_element(values, builder.load(builder.gep(data, [at])), int32_t(lane))
        return values

    return Vector()(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, values), align=4)

    return types.void(array, types.intp, values), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring a value into the second-level cache. The offset may lie beyond the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, Vector()), voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        function = builder.module.declare_intrinsic("llvm.prefetch", [voidptr_t], kind)
        builder.call(function, [address, int32_t(0), int32_t(2), int32_t(1)])  # to read, keep in L2, data

    return types.void(array, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], LANES)

    return Vector()(types.float32), emit


def _integers(values: Any) -> Any:
    return ir.VectorType(ir.IntType(32), values.type.count)


def _comparison(relation: str) -> Any:
    def typer(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = args[1] if right == left else _broadcast(builder, args[1], left.width)
            return builder.bitcast(builder.fcmp_ordered(relation, args[0], other), ir.IntType(left.width))

        return left.bits(left, right if right == left else types.float32), emit

    return intrinsic(typer)


# Each compares a vector with another or with a number, and gives one bit a lane.
greater = _comparison(">")
equal = _comparison("==")


@intrinsic
def negative_zero(_: Any, values: Any) -> Any:
    """One bit for each lane that holds -0.0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = _integers(args[0])
        flags = builder.icmp_signed("==", builder.bitcast(args[0], integers), integers(-(2**31)))
        return builder.bitcast(flags, ir.IntType(values.width))

    return values.bits(values), emit


@intrinsic
def where(_: Any, bits: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.bitcast(args[0], ir.VectorType(ir.IntType(1), chosen.width)), *args[1:])

    return chosen(chosen.bits, chosen, chosen), emit


@intrinsic
def truncate(_: Any, values: Any) -> Any:
    """Round towards zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.fptosi(args[0], _integers(args[0])), args[0].type)

    return values(values), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The index of the lowest bit that is set, or 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@intrinsic
def bit_count(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit
