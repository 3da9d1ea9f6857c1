"""Two numba intrinsics that add rows of a table, chosen by a list of events, with one row held in registers.

numba's own loops keep that row in memory and check for overlap at every event, which costs more than the
additions themselves. A row has 8, 16, 32 or 64 float32 lanes; LLVM fits those to the processor's vectors.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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
