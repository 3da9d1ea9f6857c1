"""Numba intrinsics that list events, and add the rows of a table that they choose to one row in registers.

numba's own loops keep that row in memory and check for overlap at every event, which costs more than the
additions themselves. A row has 8, 16, 32 or 64 float32 lanes; LLVM fits those to the processor's vectors.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

intrinsic: Any = numba_intrinsic  # its stub does not know that callers leave the first argument out
LANES = (64, 32, 16, 8)


def _row_loop(gather: bool) -> Callable[..., None]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        single, at, table, first_row, events, start, stop, lanes = arguments
        single, table, events = (
            context.make_array(signature.args[position])(context, builder, array).data
            for position, array in ((0, single), (2, table), (4, events))
        )
        index = at.type
        for width in LANES:
            with builder.if_then(builder.icmp_signed("==", lanes, index(width))):
                vector = ir.VectorType(ir.FloatType(), width)
                home = builder.bitcast(builder.gep(single, [at]), vector.as_pointer())
                rows = builder.gep(builder.bitcast(table, vector.as_pointer()), [first_row])
                held = cgutils.alloca_once_value(builder, builder.load(home, align=4))
                with cgutils.for_range_slice(builder, start, stop, index(1)) as (position, _):
                    event = builder.zext(builder.load(builder.gep(events, [position])), index)
                    row = builder.gep(rows, [event])
                    total = builder.fadd(builder.load(held), builder.load(row, align=4))
                    builder.store(total, held if gather else row, align=4)
                if gather:
                    builder.store(builder.load(held), home, align=4)

    return generate


@intrinsic
def gather_rows(
    _: Any, single: Any, at: Any, table: Any, first_row: Any, events: Any, start: Any, stop: Any, lanes: Any
) -> Any:
    """single.flat[at : at + lanes] += the table's rows first_row + events[start:stop]."""
    index = types.intp
    return types.void(single, index, table, index, events, index, index, index), _row_loop(gather=True)


@intrinsic
def scatter_rows(
    _: Any, single: Any, at: Any, table: Any, first_row: Any, events: Any, start: Any, stop: Any, lanes: Any
) -> Any:
    """Each of the table's rows first_row + events[start:stop] += single.flat[at : at + lanes]."""
    index = types.intp
    return types.void(single, index, table, index, events, index, index, index), _row_loop(gather=False)


@intrinsic
def list_eight(_: Any, values: Any, at: Any, set_bits: Any, events: Any, count: Any) -> Any:
    """Appends the positions of the non-zeros in values[at : at + 8] to events[:count]; returns the new count.

    It writes eight entries whatever their number. Row m of `set_bits` lists the bits that are set in m.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at, count = arguments[1], arguments[4]
        eight = ir.VectorType(ir.IntType(32), 8)

        def vector_at(position: int, offset: Any) -> Any:
            array = context.make_array(signature.args[position])(context, builder, arguments[position])
            return builder.bitcast(builder.gep(array.data, [offset]), eight.as_pointer())

        active = builder.icmp_unsigned("!=", builder.load(vector_at(0, at), align=4), eight([0] * 8))
        mask = builder.zext(builder.bitcast(active, ir.IntType(8)), at.type)
        offsets = builder.load(vector_at(2, builder.mul(mask, at.type(8))), align=4)
        base = builder.insert_element(eight(None), builder.trunc(at, eight.element), eight.element(0))
        base = builder.shuffle_vector(base, base, eight([0] * 8))
        builder.store(builder.add(base, offsets), vector_at(3, count), align=4)
        return builder.add(count, builder.ctpop(mask))

    return types.intp(values, types.intp, set_bits, events, types.intp), generate
