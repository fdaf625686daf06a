"""Explicit SIMD: vectors with NumPy's operators, which LLVM maps onto whatever the CPU has.

A scalar beside a vector is cast to its element type and broadcast. No operation is reordered, so
a lane's result depends neither on its neighbours nor on where the code was inlined.
"""

import operator
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from automl_algorithms._numba.intrinsics import call_llvm, instruction
from automl_algorithms._numba.pointers import access

LANES = 16
_INDEX = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `count` lanes of `dtype`, held in registers."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"automl.Vector({dtype}, {count})")


FloatVector = Annotated[Any, Vector(types.float32, LANES)]
IntVector = Annotated[Any, Vector(types.int32, LANES)]


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(picks))(picks))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = context.get_value_type(kind)(ir.Undefined)
    single = builder.insert_element(
        empty, context.cast(builder, value, given, kind.dtype), _INDEX(0)
    )
    return _shuffle(builder, single, empty, [0] * kind.count)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    kind = _common(*kinds)
    return [_broadcast(context, builder, *pair, kind) for pair in zip(values, kinds, strict=True)]


def _common(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _suffix(vector: Any) -> str:
    return f"v{vector.type.count}{vector.type.element.intrinsic_name}"


def _define_operator(function: Any, on_floats: str, on_integers: str) -> None:
    compares = not on_integers[0].isalpha()

    class Template(templates.AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if (kind := _common(*args)) is None:
                return None
            return (Vector(types.boolean, kind.count) if compares else kind)(*args)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = _common(*signature.args).dtype
        operands = _operands(context, builder, signature.args, args)
        is_float = isinstance(dtype, types.Float)
        if not compares:
            return getattr(builder, on_floats if is_float else on_integers)(*operands)
        if is_float:
            return builder.fcmp_ordered(on_floats, *operands)
        compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return compare(on_integers, *operands)

    templates.infer_global(function)(Template)
    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *pair)(emit)


for _operator in (
    (operator.add, "fadd", "add"),
    (operator.iadd, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", "sdiv"),
    (operator.and_, "", "and_"),
    (operator.or_, "", "or_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "lshr"),
    (operator.lt, "<", "<"),
    (operator.gt, ">", ">"),
    (operator.ge, ">=", ">="),
    (operator.eq, "==", "=="),
):
    _define_operator(*_operator)


@instruction
def load(_: Any, pointer: Any, count: Any) -> Any:
    """`count` consecutive elements. Buffers are padded so that a last, partial vector fits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(access(context, builder, args[0], kind=kind), align=1)

    return Vector(pointer.dtype, count.literal_value)(pointer, count), emit


@instruction
def store(_: Any, pointer: Any, vector: Any) -> Any:
    """Write a vector to consecutive elements of its own dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], access(context, builder, args[0], kind=args[1].type), align=1)

    return (types.void(pointer, vector), emit) if pointer.dtype == vector.dtype else None


@instruction
def full(_: Any, count: Any, value: Any, dtype: Any) -> Any:
    """A vector of `count` lanes of `dtype`, each equal to `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(context, builder, args[1], value, signature.return_type)

    return Vector(dtype.instance_type, count.literal_value)(count, value, dtype), emit


@instruction
def positions(_: Any) -> Any:
    """The lane indices 0, 1, ... 15, as int32."""
    kind = Vector(types.int32, LANES)
    return kind(), lambda context, *_: context.get_value_type(kind)(list(range(LANES)))


@instruction
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Each lane from `chosen` where the mask is true, and otherwise from `other`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, (chosen, other), args[1:]))

    return _common(chosen, other)(mask, chosen, other), emit


def _extreme(comparison: str) -> Any:
    def extreme(_: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = _operands(context, builder, signature.args, args)
            is_float = isinstance(signature.return_type.dtype, types.Float)
            compare = builder.fcmp_ordered if is_float else builder.icmp_signed
            return builder.select(compare(comparison, *operands), *operands)

        return _common(first, second)(first, second), emit

    return instruction(extreme)


maximum, minimum = _extreme(">"), _extreme("<")


@instruction
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend`, fused where the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _operands(context, builder, signature.args, args)
        name = f"llvm.fmuladd.{_suffix(operands[0])}"
        return call_llvm(builder, name, operands[0].type, *operands)

    return _common(first, second, addend)(first, second, addend), emit


@instruction
def square_root(_: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.sqrt.{_suffix(args[0])}", args[0].type, *args)

    return vector(vector), emit


@instruction
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Signed integers to floats, floats to the nearest integer, or bytes to wider integers."""
    kind = Vector(dtype.instance_type, vector.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, target = args[0], context.get_value_type(kind)
        if isinstance(kind.dtype, types.Float):
            return builder.sitofp(value, target)
        if isinstance(vector.dtype, types.Integer):
            return builder.zext(value, target)
        rounded = call_llvm(builder, f"llvm.rint.{_suffix(value)}", value.type, value)
        return builder.fptosi(rounded, target)

    return kind(vector, dtype), emit


@instruction
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits, as lanes of another dtype."""
    element = dtype.instance_type
    kind = Vector(element, vector.count * vector.dtype.bitwidth // element.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(vector, dtype), emit


def _rearrangement(pattern: Any) -> Any:
    """Pick `pattern(count)` from the lanes of two vectors, laid end to end."""

    def rearrange(_: Any, first: Any, second: Any) -> Any:
        picks = list(pattern(first.count))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _shuffle(builder, args[0], args[1], picks)

        return Vector(first.dtype, len(picks))(first, second), emit

    return instruction(rearrange)


evens = _rearrangement(lambda count: range(0, 2 * count, 2))
odds = _rearrangement(lambda count: range(1, 2 * count, 2))
interleave = _rearrangement(lambda count: (i // 2 + i % 2 * count for i in range(2 * count)))


@instruction
def prefix_sum(_: Any, vector: Any) -> Any:
    """Each integer lane plus all lanes before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, count, shift = args[0], vector.count, 1
        while shift < count:
            picks = range(count - shift, 2 * count - shift)
            sums = builder.add(sums, _shuffle(builder, sums.type(None), sums, picks))
            shift *= 2
        return sums

    return vector(vector), emit


@instruction
def last(_: Any, vector: Any) -> Any:
    """The last lane, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], args[0], [vector.count - 1] * vector.count)

    return vector(vector), emit


def _reduction(combine: Any) -> Any:
    def reduce(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, half = args[0], vector.count // 2
            while half:
                low, high = (_shuffle(builder, value, value, range(i, i + half)) for i in (0, half))
                value = combine(builder, isinstance(vector.dtype, types.Float), low, high)
                half //= 2
            return builder.extract_element(value, _INDEX(0))

        return vector.dtype(vector), emit

    return instruction(reduce)


total = _reduction(lambda b, floats, x, y: (b.fadd if floats else b.add)(x, y))
largest = _reduction(
    lambda b, floats, x, y: b.select((b.fcmp_ordered if floats else b.icmp_signed)(">", x, y), x, y)
)


def _mask_word(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@instruction
def bits(_: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as the low bits of an integer."""
    return types.int64(mask), lambda _, builder, __, args: _mask_word(builder, args[0])


@instruction
def count_true(_: Any, mask: Any) -> Any:
    """The number of true lanes in a mask."""
    return types.int64(mask), lambda _, builder, __, args: builder.ctpop(_mask_word(builder, *args))


@instruction
def gather(_: Any, pointer: Any, indices: Any) -> Any:
    """The elements at 16 indices, which are read from memory."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in map(_INDEX, range(LANES)):
            index = builder.load(access(context, builder, args[1], lane))
            value = builder.load(access(context, builder, args[0], index))
            found = builder.insert_element(found, value, lane)
        return found

    return Vector(pointer.dtype, LANES)(pointer, indices), emit


def _has_feature(context: Any, name: str) -> bool:
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")


def _compress_eight(builder: Any, words: Any, mask: Any) -> Any:
    """AVX2 has no instruction to compress, so a table holds the permutation for each mask."""
    picks = ir.VectorType(ir.IntType(8), 8)
    orders = [sorted(range(8), key=lambda lane: ~word >> lane & 1) for word in range(256)]
    table = ir.ArrayType(picks, 256)(list(map(picks, orders)))
    stored = builder.module.globals.get("automl.permutations") or cgutils.global_constant(
        builder, "automl.permutations", table
    )
    order = builder.load(builder.gep(stored, [_INDEX(0), _mask_word(builder, mask)]))
    order = builder.zext(order, words.type)
    return call_llvm(builder, "llvm.x86.avx2.permd", words.type, words, order)


@instruction
def store_selected(_: Any, pointer: Any, vector: Any, mask: Any) -> Any:
    """Write the 32-bit lanes that the mask picks, in order. The rest of the 16 are arbitrary."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes, written = builder.bitcast(args[1], ir.VectorType(_INDEX, LANES)), ir.IntType(64)(0)
        step = (
            LANES if _has_feature(context, "avx512f") else 8 if _has_feature(context, "avx2") else 1
        )
        for first in range(0, LANES, step):
            words, picked = (
                _shuffle(builder, each, each, range(first, first + step))
                for each in (lanes, args[2])
            )
            if step == LANES:
                name = f"llvm.experimental.vector.compress.{_suffix(words)}"
                words = call_llvm(builder, name, words.type, words, picked, words.type(None))
            elif step == 8:
                words = _compress_eight(builder, words, picked)
            builder.store(words, access(context, builder, args[0], written, words.type), align=1)
            written = builder.add(written, builder.ctpop(_mask_word(builder, picked)))

    return (types.void(pointer, vector, mask), emit) if pointer.dtype == vector.dtype else None


@instruction
def has_avx512(_: Any) -> Any:
    """Whether the CPU that is compiled for has 32 vector registers of 512 bits."""

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.boolean, _has_feature(context, "avx512f"))

    return types.boolean(), emit


@instruction
def look_up(_: Any, table: Any, indices: Any) -> Any:
    """`table[indices]`, written so that LLVM recognises a permutation of one register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in map(_INDEX, range(indices.count)):
            value = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            found = builder.insert_element(found, value, lane)
        return found

    return Vector(table.dtype, indices.count)(table, indices), emit
