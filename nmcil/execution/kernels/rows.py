"""Numba intrinsics on rows of 16 float32 lanes, which LLVM fits to the processor's vectors.

numba's own loops keep a sum in memory and check for overlap at every term, which costs more than the additions
themselves. Arrays are contiguous, and are indexed as if flat. Nothing checks their bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from nmcil.execution.kernels.native import intrinsic

LANES = 16
GROUP = 4  # spikes that make one code, and codes in one word
CODES = 1 << GROUP
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# One instruction multiplies and adds two bfloat16 a lane. Older versions of LLVM declare it with other types.
HAS_PAIRS = "+avx512bf16" in _FEATURES and binding.llvm_version_info >= (16,)
HELD_ENTRIES, HELD_PRODUCTS = (8, 8) if "+avx512f" in _FEATURES else (4, 6)  # rows that the registers hold

_ROW, _WORDS, _HALVES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), *map(ir.IntType, (32, 16))))


class _Array:
    """Emits the loads and stores of one argument. A row of int16 is bfloat16, as in `halves`."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder, self.halves = builder, kind.dtype == types.int16
        self.data = context.make_array(kind)(context, builder, value).data

    def address(self, *offsets: Any) -> Any:
        pointer = self.data
        for offset in offsets:
            pointer = self.builder.gep(pointer, [offset])
        return pointer

    def item(self, *offsets: Any) -> Any:
        return self.builder.load(self.address(*offsets))

    def row(self, *offsets: Any) -> Any:
        builder, pointer = self.builder, self._row_address(offsets)
        if not self.halves:
            return builder.load(pointer, align=4)
        words = builder.zext(builder.load(pointer, align=2), _WORDS)
        return builder.bitcast(builder.shl(words, _WORDS(16)), _ROW)

    def put(self, row: Any, *offsets: Any) -> None:
        builder = self.builder
        if self.halves:
            bits = builder.bitcast(row, _WORDS)
            odd = builder.and_(builder.lshr(bits, _WORDS(16)), _WORDS(1))
            rounded = builder.add(builder.add(bits, _WORDS(0x7FFF)), odd)
            row = builder.trunc(builder.lshr(rounded, _WORDS(16)), _HALVES)
        builder.store(row, self._row_address(offsets), align=2)

    def _row_address(self, offsets: tuple[Any, ...]) -> Any:
        return self.builder.bitcast(self.address(*offsets), (_HALVES if self.halves else _ROW).as_pointer())


def _generator(emit: Callable[..., None], kinds: tuple[Any, ...]) -> tuple[Any, Any]:
    """What an intrinsic returns, for emit(builder, *arguments). Arrays arrive as `_Array`, and the rest as intp."""
    kinds = tuple(kind if isinstance(kind, types.Array) else types.intp for kind in kinds)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        pairs = zip(kinds, values, strict=True)
        emit(builder, *(v if kind == types.intp else _Array(context, builder, kind, v) for kind, v in pairs))

    return types.void(*kinds), generate


@intrinsic
def copy_row(_: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    """target[to:][:LANES] = source[at:][:LANES]"""

    def emit(_: Any, target: _Array, to: Any, source: _Array, at: Any) -> None:
        target.put(source.row(at), to)

    return _generator(emit, (target, to, source, at))


@intrinsic
def add_rows(_: Any, target: Any, to: Any, base: Any, source: Any, at: Any) -> Any:
    """target[to:][:LANES] = target[base:][:LANES] + source[at:][:LANES]"""

    def emit(builder: Any, target: _Array, to: Any, base: Any, source: _Array, at: Any) -> None:
        target.put(builder.fadd(target.row(base), source.row(at)), to)

    return _generator(emit, (target, to, base, source, at))


def _window_loop(held: int, share: int, term: Callable[..., Any]) -> Any:
    """loop(sums, first, values, origins, offsets, count, table) adds `count` terms to `held` rows from the `first`.

    Row r's term k comes from values[origins[r // share] + offsets[k]], its place r % share, and table[k].
    """

    def emit(builder: Any, sums: _Array, first: Any, values: _Array, *rest: Any) -> None:
        (origins, offsets, count, table), index = rest, first.type
        homes = [builder.mul(builder.add(first, index(row)), index(LANES)) for row in range(held)]
        starts = [origins.item(builder.udiv(first, index(share)), index(i)) for i in range(held // share)]
        registers = [cgutils.alloca_once_value(builder, sums.row(home)) for home in homes]
        with cgutils.for_range(builder, count) as loop:
            found = [values.item(start, offsets.item(loop.index)) for start in starts]
            for row, register in enumerate(registers):
                total = term(
                    builder, builder.load(register), found[row // share], row % share, table, loop.index
                )
                builder.store(total, register)
        for home, register in zip(homes, registers, strict=True):
            sums.put(builder.load(register), home)

    @intrinsic
    def loop(
        _: Any, sums: Any, first: Any, values: Any, origins: Any, offsets: Any, count: Any, table: Any
    ) -> Any:
        return _generator(emit, (sums, first, values, origins, offsets, count, table))

    return loop


def _add_entry(builder: Any, total: Any, word: Any, place: int, table: _Array, k: Any) -> Any:
    """The table is [terms, CODES, LANES]. Each byte of the word is a code times LANES, which saves a shift."""
    code = builder.trunc(builder.lshr(word, word.type(8 * place)), ir.IntType(8))
    return builder.fadd(total, table.row(builder.mul(k, k.type(CODES * LANES)), builder.zext(code, k.type)))


def _factors(builder: Any, value: Any, table: _Array, k: Any) -> tuple[Any, Any]:
    first = builder.insert_element(_ROW(None), value, _WORDS.element(0))
    return builder.shuffle_vector(first, first, _WORDS(0)), table.row(builder.mul(k, k.type(LANES)))


def _add_product(builder: Any, total: Any, value: Any, _: int, table: _Array, k: Any) -> Any:
    product = builder.fmul(*_factors(builder, value, table, k), flags=["contract"])
    return builder.fadd(total, product, flags=["contract"])


class _Bfloat(ir.HalfType):
    """llvmlite has no such type."""

    def __str__(self) -> str:
        return "bfloat"


def _add_two_products(builder: Any, total: Any, value: Any, _: int, table: _Array, k: Any) -> Any:
    """The value and each lane of the table hold the bits of two bfloat16."""
    pairs = ir.VectorType(_Bfloat(), 2 * LANES)
    kind, name = ir.FunctionType(_ROW, [_ROW, pairs, pairs]), "llvm.x86.avx512bf16.dpbf16ps.512"
    factors = (builder.bitcast(factor, pairs) for factor in _factors(builder, value, table, k))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [total, *factors])


add_entries = _window_loop(HELD_ENTRIES, GROUP, _add_entry)
add_products = _window_loop(HELD_PRODUCTS, 1, _add_product)
add_pair_products = _window_loop(HELD_PRODUCTS, 1, _add_two_products) if HAS_PAIRS else add_products
