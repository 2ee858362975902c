"""Packs: 64 bytes of floats that kernels treat as one number.

Numba's own vectoriser gives up on loops that keep several sums in registers, and has no vector
``pow`` or ``exp``. A pack is an LLVM vector, which LLVM maps to whatever the processor has: one
AVX-512 register, two of AVX2 or four of NEON. Packs support ``+ - * /`` with packs and scalars.
An array of int8 is read as packs of float32. The operations on packs can be called only from a
kernel, and no access is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from evdist.compiled.jit import Array, inlined

PACK_BYTES = 64
# Four wide packs take eight registers: enough to keep the multipliers busy, and few enough to stay
# out of memory. Numba keeps its cache apart for each set of processor features.
FEATURES = frozenset(
    (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
)
WIDE_PACKS = 2 if "+avx512f" in FEATURES else 1


class PackType(types.Type):
    def __init__(self, dtype: Any, n_packs: int = 1) -> None:
        self.dtype = dtype = types.float32 if dtype == types.int8 else dtype
        self.lanes = 8 * PACK_BYTES * n_packs // dtype.bitwidth
        super().__init__(f"Pack({dtype} x {self.lanes})")


@register_model(PackType)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: PackType) -> None:
        element = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(element, pack.lanes))


def _as_pack(context: Any, builder: Any, value: Any, source: Any, pack: PackType) -> Any:
    if source == pack:
        return value
    vector = context.get_value_type(pack)
    scalar = context.cast(builder, value, source, pack.dtype)
    first = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), pack.lanes)(None))


def address_in(context: Any, builder: Any, signature: Any, arguments: Any, to: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), to.as_pointer())


def pick_lanes(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    """Take lanes from the two vectors laid end to end."""
    picks = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second, picks)


@intrinsic
def lanes(typer: Any, array: Any) -> Any:
    """The number of the array's elements in one pack, as a compile-time constant."""
    count = PackType(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


def _loader(n_packs: int) -> Any:
    @intrinsic
    def read(typer: Any, array: Any, position: Any) -> Any:
        pack = PackType(array.dtype, n_packs)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            held = ir.VectorType(context.get_value_type(array.dtype), pack.lanes)
            found = builder.load(address_in(context, builder, signature, arguments, held), align=1)
            same = array.dtype == pack.dtype
            return found if same else builder.sitofp(found, context.get_value_type(pack))

        return pack(array, types.intp), emit

    return read


# Read the pack, or the wide pack, that starts at a flat position of a C-ordered array.
load, load_wide = _loader(1), _loader(WIDE_PACKS)


@intrinsic
def load_columns(typer: Any, array: Any, position: Any, stride: Any) -> Any:
    """Read four adjacent columns of a pack's worth of rows, ``stride`` apart, as four packs."""
    pack = PackType(array.dtype)
    result = types.UniTuple(pack, 4)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, at, step = arguments
        quad = ir.VectorType(context.get_value_type(array.dtype), 4)
        parts = []
        for _ in range(pack.lanes):
            address = address_in(context, builder, signature, (source, at), quad)
            parts.append(builder.load(address, align=1))
            at = builder.add(at, step)
        while len(parts) > 2:
            both = range(2 * parts[0].type.count)
            parts = [
                pick_lanes(builder, parts[k], parts[k + 1], both) for k in range(0, len(parts), 2)
            ]
        columns = [
            pick_lanes(builder, parts[0], parts[1], range(k, 4 * pack.lanes, 4)) for k in range(4)
        ]
        return context.make_tuple(builder, result, columns)

    return result(array, types.intp, types.intp), emit


@intrinsic
def prefetch(typer: Any, array: Any, position: Any) -> Any:
    """Start fetching a flat position into the cache. It may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_in(context, builder, signature, arguments, ir.IntType(8))
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])  # to read, level 2, data

    return types.void(array, types.intp), emit


@intrinsic
def store(typer: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a pack, or a scalar to all its lanes, at a flat position of a C-ordered array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = value if isinstance(value, PackType) else PackType(array.dtype)
        pack = _as_pack(context, builder, arguments[2], value, kind)
        builder.store(pack, address_in(context, builder, signature, arguments, pack.type), align=1)

    return types.void(array, types.intp, value), emit


@intrinsic
def splat(typer: Any, like: Any, value: Any) -> Any:
    """A pack that repeats a scalar, like the pack or with the dtype of the array ``like``."""
    pack = like if isinstance(like, PackType) else PackType(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_pack(context, builder, arguments[1], value, pack)

    return pack(like, value), emit


def _across_lanes(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def fold(typer: Any, pack: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value, width = arguments[0], pack.lanes
            while width > 1:
                width //= 2
                low = pick_lanes(builder, value, value, range(width))
                high = pick_lanes(builder, value, value, range(width, 2 * width))
                value = instruction(builder, low, high)
            return builder.extract_element(value, ir.IntType(32)(0))

        return pack.dtype(pack), emit

    return fold


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


# The sum, and the largest, of a pack's lanes.
lane_sum, lane_max = _across_lanes(ir.IRBuilder.fadd), _across_lanes(_larger)


def _lanewise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(typer: Any, left: Any, right: Any) -> Any:
        pack = left if isinstance(left, PackType) else right

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = _as_pack(context, builder, arguments[0], left, pack)
            second = _as_pack(context, builder, arguments[1], right, pack)
            return instruction(builder, first, second)

        return pack(left, right), emit

    return apply


def _define_operator(name: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, PackType) or isinstance(right, PackType):
            return lambda left, right: apply(left, right)
        return None

    for function in operators:
        overload(function, strict=False, jit_options={"forceinline": True})(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)

# Both give their second operand where the first is NaN.
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(_larger)


@intrinsic
def where_less(typer: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(left < right, then, otherwise)`` for four packs."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return left(left, right, then, otherwise), emit


@intrinsic
def lanes_not_above(typer: Any, left: Any, right: Any) -> Any:
    """An integer whose bit k says whether lane k of ``left`` is at most that of ``right``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", *arguments), ir.IntType(left.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, right), emit


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, in an integer other than 0."""
    return bits(bits), lambda _, builder, __, given: builder.cttz(given[0], ir.IntType(1)(1))


@intrinsic
def count_bits(typer: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, given: builder.ctpop(given[0])


class _Arithmetic:
    """The IR builder's steps for polynomials and float bit patterns, on one kind of pack."""

    def __init__(self, context: Any, builder: Any, pack: PackType) -> None:
        self.builder = builder
        self.single = pack.dtype.bitwidth == 32
        self.mantissa = 23 if self.single else 52
        self.floats = context.get_value_type(pack)
        self.integers = ir.VectorType(ir.IntType(pack.dtype.bitwidth), pack.lanes)
        self.suffix = f"v{pack.lanes}f{pack.dtype.bitwidth}"
        # Added to a small number, this leaves the nearest integer in the sum's lowest bits.
        self.rounder = self.floats(1.5 * 2.0**self.mantissa)

    def bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, self.integers)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        signature = ir.FunctionType(self.floats, [self.floats] * 3)
        name = f"llvm.fmuladd.{self.suffix}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [a, b, c])

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        """Estrin's scheme, whose chain of dependent steps is much shorter than Horner's."""
        terms = [self.floats(coefficient) for coefficient in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            odd_one = terms[-1:] if len(terms) % 2 else []
            terms = [self.multiply_add(high, x, low) for low, high in pairs] + odd_one
            x = self.builder.fmul(x, x)
        return terms[0]


@intrinsic
def log2(typer: Any, pack: Any) -> Any:
    """The base-2 logarithm of positive, normal numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        on = _Arithmetic(context, builder, pack)
        # x = 2^exponent · m with m in [√½, √2), and log m = 2 atanh((m − 1) / (m + 1)).
        bits, shift = on.bits(arguments[0]), on.integers(on.mantissa)
        exponent = builder.ashr(builder.sub(bits, on.bits(on.floats(math.sqrt(0.5)))), shift)
        m = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), on.floats)
        s = builder.fdiv(builder.fsub(m, on.floats(1.0)), builder.fadd(m, on.floats(1.0)))
        series = [2 / math.log(2) / (2 * k + 1) for k in range(4 if on.single else 9)]
        whole = builder.bitcast(builder.add(exponent, on.bits(on.rounder)), on.floats)
        whole = builder.fsub(whole, on.rounder)
        return on.multiply_add(s, on.polynomial(builder.fmul(s, s), series), whole)

    return pack(pack), emit


@intrinsic
def exp2(typer: Any, pack: Any) -> Any:
    """Two to a power. The caller keeps it within ±125 for float32 and ±1020 for float64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        on = _Arithmetic(context, builder, pack)
        shifted = builder.fadd(arguments[0], on.rounder)
        fraction = builder.fsub(arguments[0], builder.fsub(shifted, on.rounder))
        series = [math.log(2) ** k / math.factorial(k) for k in range(7 if on.single else 13)]
        exponent = builder.shl(on.bits(shifted), on.integers(on.mantissa))
        return builder.bitcast(
            builder.add(on.bits(on.polynomial(fraction, series)), exponent), on.floats
        )

    return pack(pack), emit


@inlined
def aligned_zeros(size: int, like: Array) -> Array:
    """A flat array with the dtype of ``like``, whose packs never straddle two cache lines."""
    padded = np.zeros(size + lanes(like), like.dtype)
    start = (PACK_BYTES - np.intp(padded.ctypes.data % PACK_BYTES)) // like.itemsize
    return padded[start : start + size]


def on_cache_lines(shape: tuple[int, ...], dtype: Any) -> Array:
    """``aligned_zeros`` outside kernels. Rows that start on a cache line are read twice as fast."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(n_bytes + PACK_BYTES, np.uint8)
    return room[-room.ctypes.data % PACK_BYTES :][:n_bytes].view(dtype).reshape(shape)
