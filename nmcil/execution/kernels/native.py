"""Numba intrinsics with which compiled code hands work to other threads, without the interpreter or its lock."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

intrinsic: Any = numba_intrinsic  # its stub does not know that callers leave the first argument out
_WORD = ir.IntType(64)
_ENTRY = ir.FunctionType(_WORD, [_WORD] * 3)  # failed = entry(address of the arguments, part, parts)


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """array[index], and with it all that the thread which set it had written before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "acquire", 8)

    return types.int64(array, types.int64), generate


def _change(operation: str) -> Any:
    @intrinsic
    def change(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(
                operation, _cell(context, builder, signature, values), values[2], "acq_rel"
            )

        return types.int64(array, types.int64, types.int64), generate

    return change


add, write = _change("add"), _change("xchg")  # each is indivisible, and returns the value before


@intrinsic
def pause(_: Any) -> Any:
    """Leaves the core to its other hardware thread for a moment."""

    def generate(_: Any, builder: Any, *unused: Any) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])

    return types.void(), generate


@intrinsic
def call(_: Any, entry: Any, arguments: Any, part: Any, parts: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _ENTRY.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 4), generate


@intrinsic
def pack(_: Any, kernel: Any, arguments: Any) -> Any:
    """The two addresses with which `call` runs kernel(*arguments, part, parts), until our caller returns.

    `kernel` is the address of a function that numba has compiled for exactly those types.
    """
    kinds = *arguments, types.int64, types.int64

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        job = cgutils.make_anonymous_struct(builder, [values[0], _uncounted(builder, arguments, values[1])])
        stored = cgutils.alloca_once_value(builder, job)
        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage, inner = "internal", ir.IRBuilder(entry.append_basic_block())
        address, given = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(entry.args[0], stored.type)))
        function = inner.inttoptr(
            address, context.call_conv.get_function_type(types.void, kinds).as_pointer()
        )
        passed = *cgutils.unpack_tuple(inner, given), *entry.args[1:]
        status, _ = context.call_conv.call_function(inner, function, types.void, kinds, passed)
        inner.ret(inner.zext(status.is_error, _WORD))
        return cgutils.pack_array(builder, [builder.ptrtoint(each, _WORD) for each in (entry, stored)])

    return types.UniTuple(types.int64, 2)(types.int64, arguments), generate


def _uncounted(builder: Any, kind: Any, value: Any) -> Any:
    """The value with its arrays' reference counts left out, since threads would fight over them at every slice."""
    if isinstance(kind, types.Array):
        return builder.insert_value(value, value.type.elements[0](None), 0)
    members: Any = kind if isinstance(kind, types.BaseTuple) else ()
    for index, member in enumerate(members):
        value = builder.insert_value(
            value, _uncounted(builder, member, builder.extract_value(value, index)), index
        )
    return value
