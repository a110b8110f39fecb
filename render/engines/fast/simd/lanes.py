"""SIMD types for Numba: values of eight lanes, used as in a shading language.

`Floats`, `Ints` and `Mask` have the usual operators. A plain number is broadcast to every lane. The types are LLVM's
portable vectors, which become AVX, SSE or NEON instructions. They exist only inside compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 8

Floats: TypeAlias = Any
Ints: TypeAlias = Any
Mask: TypeAlias = Any

primitive: Callable[[Callable[..., Any]], Any] = extending.intrinsic
"""Defines a function by its Numba signature and the LLVM code that it emits."""

INT32 = ir.IntType(32)


class LanesType(types.Type):
    """The Numba type of a SIMD vector of eight `element`s."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"{element}x{LANES}")

    @property
    def llvm(self) -> Any:
        elements = {types.float32: ir.FloatType(), types.int32: INT32, types.boolean: ir.IntType(1)}
        return ir.VectorType(elements[self.element], LANES)


FLOATS, INTS, MASK = (LanesType(types.float32), LanesType(types.int32), LanesType(types.boolean))
extending.register_model(LanesType)(lambda manager, kind: extending.models.PrimitiveModel(manager, kind, kind.llvm))


def convert(context: Any, builder: Any, value: Any, source: Any, target: LanesType) -> Any:
    """Emit the conversion of a number, or of other lanes, to `target`."""
    if source == target:
        return value
    if source == INTS:
        return builder.sitofp(value, target.llvm)
    if source == FLOATS:
        return builder.fptosi(value, target.llvm)
    single = builder.insert_element(target.llvm(None), context.cast(builder, value, source, target.element), INT32(0))
    return builder.shuffle_vector(single, single, INTS.llvm(None))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def _common(*kinds: Any) -> LanesType:
    if any(kind == FLOATS or isinstance(kind, types.Float) for kind in kinds):
        return FLOATS
    return MASK if MASK in kinds else INTS


def _unified(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [convert(context, builder, value, kind, _common(*kinds)) for kind, value in zip(kinds, values, strict=True)]


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == FLOATS.llvm else builder.icmp_signed)(symbol, a, b)


def _define_operator(function: Any, emit: Callable[..., Any], result: LanesType | None = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        return (result or _common(a, b)) if isinstance(a, LanesType) or isinstance(b, LanesType) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_unified(context, builder, signature.args, values))

    extending.type_callable(function)(lambda context: typer)
    for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        extending.lower_builtin(function, *kinds)(lower)


def _define_arithmetic(name: str, on_floats: str, on_ints: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, on_floats if a.type == FLOATS.llvm else on_ints)(a, b)

    _define_operator(getattr(operator, f"__{name}__"), emit)
    _define_operator(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(name: str, symbol: str) -> None:
    _define_operator(getattr(operator, name), lambda builder, a, b: _compare(builder, symbol, a, b), MASK)


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    extending.type_callable(function)(lambda context: lambda value: FLOATS if value == FLOATS else None)
    extending.lower_builtin(function, FLOATS)(lambda context, builder, signature, values: emit(builder, values[0]))


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_arithmetic("truediv", "fdiv", "")
_define_arithmetic("and", "", "and_")
_define_arithmetic("or", "", "or_")
_define_arithmetic("lshift", "", "shl")
_define_arithmetic("rshift", "", "lshr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_comparison(_name, _symbol)
_define_unary(operator.neg, lambda builder, x: builder.fneg(x))
_define_unary(abs, lambda builder, x: call_llvm(builder, "fabs.v8f32", x.type, x))


def _emit(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, _, values: emit(builder, *values)


@primitive
def floats(_: Any, value: Any) -> Any:
    return FLOATS(value), lambda context, builder, _, values: convert(context, builder, values[0], value, FLOATS)


@primitive
def ints(_: Any, value: Any) -> Any:
    """Convert to integers, rounding towards zero. Floats must be in range, so clamp them first."""
    return INTS(value), lambda context, builder, _, values: convert(context, builder, values[0], value, INTS)


@primitive
def nearest(_: Any, value: Any) -> Any:
    """Round to the nearest integer. NaN and values beyond four million give an arbitrary integer, without a trap."""

    def emit(builder: Any, x: Any) -> Any:
        shift = FLOATS.llvm([1.5 * 2**23] * LANES)  # adding it pushes the fraction out of the mantissa
        return builder.sub(*(builder.bitcast(each, INTS.llvm) for each in (builder.fadd(x, shift), shift)))

    return _emit(INTS(FLOATS), emit)


@primitive
def lane_numbers(_: Any) -> Any:
    return _emit(INTS(), lambda builder: INTS.llvm(list(range(LANES))))


@primitive
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_unified(context, builder, (a, b), values[1:]))

    return _common(a, b)(MASK, a, b), lower


def _choose(symbol: str, a: Any, b: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = _unified(context, builder, (a, b), values)
        return builder.select(_compare(builder, symbol, first, second), first, second)

    return _common(a, b)(a, b), lower


@primitive
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return _choose("<", a, b)


@primitive
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return _choose(">", a, b)


def _greater_halves(builder: Any, *values: Any) -> Any:
    halves = [builder.bitcast(value, ir.VectorType(ir.IntType(16), 2 * LANES)) for value in values]
    return builder.bitcast(builder.select(builder.icmp_unsigned(">", *halves), *halves), INTS.llvm)


@primitive
def maximum_of_halves(_: Any, a: Any, b: Any) -> Any:
    """The maximum of the low 16 bits and, separately, of the high 16 bits."""
    return _emit(INTS(INTS, INTS), _greater_halves)


@primitive
def sqrt(_: Any, value: Any) -> Any:
    return _emit(FLOATS(FLOATS), lambda builder, x: call_llvm(builder, "sqrt.v8f32", x.type, x))


@primitive
def exponent(_: Any, value: Any) -> Any:
    """The whole part of the base 2 logarithm of positive numbers."""

    def emit(builder: Any, x: Any) -> Any:
        biased = builder.lshr(builder.bitcast(x, INTS.llvm), INTS.llvm([23] * LANES))
        return builder.sub(biased, INTS.llvm([127] * LANES))

    return _emit(INTS(FLOATS), emit)


@primitive
def floor(_: Any, value: Any) -> Any:
    return _emit(FLOATS(FLOATS), lambda builder, x: call_llvm(builder, "floor.v8f32", x.type, x))


@primitive
def ceil(_: Any, value: Any) -> Any:
    return _emit(FLOATS(FLOATS), lambda builder, x: call_llvm(builder, "ceil.v8f32", x.type, x))


def _reduce(kind: LanesType, combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        for distance in (4, 2, 1):
            partners = builder.shuffle_vector(value, value, INTS.llvm([lane ^ distance for lane in range(LANES)]))
            value = combine(builder, value, partners)
        return builder.extract_element(value, INT32(0))

    return _emit(kind.element(kind), emit)


@primitive
def total(_: Any, value: Any) -> Any:
    return _reduce(FLOATS, lambda builder, a, b: builder.fadd(a, b))


def _reduce_eight(kind: LanesType, combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, given: Any) -> Any:
        values = cgutils.unpack_tuple(builder, given)
        neighbours, halves = [0, 2, 8, 10, 4, 6, 12, 14], [0, 1, 2, 3, 8, 9, 10, 11]
        for picks, partner in ((neighbours, 1), (neighbours, 1), (halves, 4)):
            sides = [INTS.llvm([pick + step for pick in picks]) for step in (0, partner)]
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [combine(builder, *(builder.shuffle_vector(a, b, side) for side in sides)) for a, b in pairs]
        return values[0]

    return _emit(kind(types.UniTuple(kind, LANES)), emit)


@primitive
def totals(_: Any, eight: Any) -> Any:
    """Lane i is the total of `eight[i]`."""
    return _reduce_eight(FLOATS, lambda builder, a, b: builder.fadd(a, b))


@primitive
def smallest(_: Any, value: Any) -> Any:
    return _reduce(value, lambda builder, a, b: builder.select(_compare(builder, "<", a, b), a, b))


@primitive
def largest(_: Any, value: Any) -> Any:
    return _reduce(value, lambda builder, a, b: builder.select(_compare(builder, ">", a, b), a, b))


@primitive
def largest_of_halves(_: Any, eight: Any) -> Any:
    """Lane i is the `maximum_of_halves` over `eight[i]`."""
    return _reduce_eight(INTS, _greater_halves)


@primitive
def lane(_: Any, value: Any, number: Any) -> Any:
    return _emit(value.element(value, types.int64), lambda builder, x, i: builder.extract_element(x, i))


@primitive
def permute(_: Any, value: Any, numbers: Any) -> Any:
    """Lane i of the result is lane `numbers[i]` of `value`."""

    def emit(builder: Any, source: Any, picks: Any) -> Any:
        result = source
        for i in map(INT32, range(LANES)):
            picked = builder.extract_element(source, builder.extract_element(picks, i))
            result = builder.insert_element(result, picked, i)
        return result

    return _emit(value(value, INTS), emit)


@primitive
def bits(_: Any, mask: Any) -> Any:
    """The mask as an integer whose bit i is lane i. It is non-zero if any lane is set."""
    return _emit(types.int64(MASK), lambda builder, x: builder.zext(builder.bitcast(x, ir.IntType(8)), ir.IntType(64)))


@primitive
def from_bits(_: Any, number: Any) -> Any:
    """The inverse of `bits`. It reads the lowest eight bits."""
    return _emit(MASK(number), lambda builder, x: builder.bitcast(builder.trunc(x, ir.IntType(LANES)), MASK.llvm))


@primitive
def lowest_bit(_: Any, number: Any) -> Any:
    zero_is_undefined = ir.IntType(1)(1)
    signature = types.int64(types.int64)
    return _emit(signature, lambda builder, x: call_llvm(builder, "cttz.i64", x.type, x, zero_is_undefined))
