"""Inner products of byte vectors, by the best instruction that the processor has.

A *tile* holds the bytes of ``TILE_ROWS`` rows: columns 0 to 3 of each row in turn, then columns 4
to 7, and so on. One instruction then multiplies four columns of many rows with those of one other
vector. Sums are taken modulo 2¹⁶, which spares AVX2 the step that widens them. They are exact
wherever the true sum fits in 16 bits, so every processor gives the same numbers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from evdist.compiled.packs import FEATURES, WIDE_PACKS, PackType, address_in, pick_lanes

TILE_ROWS = 16 * WIDE_PACKS
#: A tile meets this many other vectors at once. Their sums fill 8 to 16 registers.
AT_ONCE = 4

_BYTE, _SHORT, _INT = map(ir.IntType, (8, 16, 32))


class _Instruction(NamedTuple):
    """``add(builder, sums, tile_bytes, other_bytes)`` on registers of ``n_bytes``.

    A register of sums has ``sums_a_row`` numbers of the type ``number`` for each row. x86 takes
    the tile's bytes as unsigned, so those have ``offset`` added.
    """

    n_bytes: int
    number: Any
    sums_a_row: int
    offset: int
    add: Callable[[Any, Any, Any, Any], Any]


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _vnni(n_bytes: int) -> _Instruction:
    def add(builder: Any, sums: Any, *factors: Any) -> Any:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * n_bytes}"
        return _call(
            builder, name, sums.type, sums, *(builder.bitcast(f, sums.type) for f in factors)
        )

    return _Instruction(n_bytes, _INT, 1, 128, add)


def _by_pairs(n_bytes: int, name: str) -> _Instruction:
    def add(builder: Any, sums: Any, *factors: Any) -> Any:
        return builder.add(sums, _call(builder, name, sums.type, *factors))

    return _Instruction(n_bytes, _SHORT, 2, 128, add)


def _signed_dot(builder: Any, sums: Any, *factors: Any) -> Any:
    return _call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *factors)


def _widened(builder: Any, sums: Any, *factors: Any) -> Any:
    return builder.add(sums, builder.mul(*(builder.sext(own, sums.type) for own in factors)))


_BY_FEATURE = {
    "+avx512vnni": _vnni(64),
    "+avx512bw": _by_pairs(64, "llvm.x86.avx512.pmaddubs.w.512"),
    "+avxvnni": _vnni(32),
    "+avx2": _by_pairs(32, "llvm.x86.avx2.pmadd.ub.sw"),
    "+dotprod": _Instruction(16, _INT, 1, 0, _signed_dot),
}
_BEST = next(
    (instruction for feature, instruction in _BY_FEATURE.items() if feature in FEATURES),
    _Instruction(16, _SHORT, 4, 0, _widened),
)
#: What must be added to the signed values of a tile.
TILE_OFFSET = _BEST.offset
#: The other vectors' bytes stay within this, or a pair of products could pass 16 bits on AVX2.
LARGEST_FACTOR = 64


def _repeated(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _row_sums(builder: Any, registers: list[Any]) -> Any:
    """One 32-bit integer for each row of the tile, whose lower 16 bits are its sum."""
    while len(registers) > 1:
        both = range(2 * registers[0].type.count)
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [pick_lanes(builder, low, high, both) for low, high in pairs]
    [sums] = registers
    if _BEST.sums_a_row == 4:
        halves = (pick_lanes(builder, sums, sums, range(k, 4 * TILE_ROWS, 2)) for k in (0, 1))
        sums = builder.add(*halves)
    sums = builder.bitcast(sums, ir.VectorType(_INT, TILE_ROWS))
    return sums if _BEST.sums_a_row == 1 else builder.add(sums, builder.lshr(sums, sums.type(16)))


@intrinsic
def tile_products(
    typer: Any, tile: Any, n_quads: Any, others: Any, starts: Any, shifts: Any
) -> Any:
    """The products of a tile's rows with ``AT_ONCE`` other vectors, as a wide pack of floats each.

    Those have 4 · ``n_quads`` bytes, from the flat positions ``starts`` in ``others`` on. Each has
    an integer in ``shifts``, which is added to its sums before they are read as 16 signed bits.
    """
    result = types.UniTuple(PackType(types.float32, WIDE_PACKS), AT_ONCE)
    register, n_registers = ir.VectorType(_BYTE, _BEST.n_bytes), 4 * TILE_ROWS // _BEST.n_bytes
    zeros = ir.VectorType(_BEST.number, _BEST.n_bytes // 4 * _BEST.sums_a_row)(None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = address_in(context, builder, signature, (arguments[0], _INT(0)), register)
        data = context.make_array(others)(context, builder, arguments[2]).data
        vectors = [
            builder.bitcast(builder.gep(data, [start]), _INT.as_pointer())
            for start in cgutils.unpack_tuple(builder, arguments[3])
        ]
        sums = [
            [cgutils.alloca_once_value(builder, zeros) for _ in range(n_registers)] for _ in vectors
        ]
        with cgutils.for_range(builder, arguments[1]) as quad:
            first = builder.gep(rows, [builder.mul(quad.index, quad.index.type(n_registers))])
            parts = [
                builder.load(builder.gep(first, [_INT(k)]), align=1) for k in range(n_registers)
            ]
            for vector, own in zip(vectors, sums, strict=True):
                four = builder.load(builder.gep(vector, [quad.index]), align=1)
                factor = builder.bitcast(_repeated(builder, four, _BEST.n_bytes // 4), register)
                for part, total in zip(parts, own, strict=True):
                    builder.store(_BEST.add(builder, builder.load(total), part, factor), total)
        packs = []
        for own, shift in zip(sums, cgutils.unpack_tuple(builder, arguments[4]), strict=True):
            whole = _row_sums(builder, [builder.load(total) for total in own])
            whole = builder.add(whole, _repeated(builder, builder.trunc(shift, _INT), TILE_ROWS))
            whole = builder.ashr(builder.shl(whole, whole.type(16)), whole.type(16))
            packs.append(builder.sitofp(whole, context.get_value_type(result.dtype)))
        return context.make_tuple(builder, result, packs)

    integers = types.UniTuple(types.int64, AT_ONCE)
    return result(tile, types.intp, others, integers, integers), emit


@intrinsic
def store_bytes(typer: Any, array: Any, position: Any, pack: Any) -> Any:
    """Round a pack of float32, and write the lowest byte of each lane at a flat position."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # Added to a small number, this leaves the nearest integer in the sum's lowest bits.
        rounded = builder.fadd(arguments[2], arguments[2].type(1.5 * 2.0**23))
        whole = builder.bitcast(rounded, ir.VectorType(_INT, pack.lanes))
        low = builder.trunc(whole, ir.VectorType(_BYTE, pack.lanes))
        builder.store(low, address_in(context, builder, signature, arguments, low.type), align=1)

    return types.void(array, types.intp, pack), emit
