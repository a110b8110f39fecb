"""Moving lanes to and from C-contiguous arrays of float32, int32 or uint16. NUMBA_BOUNDSCHECK=1 checks these too."""

import math
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from iebench.render.engines.fast.lanes import FLOATS, INT32, INTS, LANES, convert, primitive

FloatArray: TypeAlias = NDArray[np.float32]
IntArray: TypeAlias = NDArray[np.int32]

_INT64 = ir.IntType(64)
_CACHE_LINE = 64


def blocks_for(count: int) -> int:
    return -(-count // LANES)


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no load of eight lanes straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def for_kernels(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Numba would compile anew for an array that is strided or read-only, so such a one is copied."""
    return np.require(array, dtype, ["C", "A", "W"])


def _stored(context: Any, array: Any) -> Any:
    return ir.VectorType(context.get_data_type(array.dtype), LANES)


def _check(context: Any, builder: Any, array: Any, offset: Any) -> None:
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, offset, array.nitems)
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", offset, _INT64(0))):
            context.call_conv.return_user_exc(builder, IndexError, ("negative index",))


def _address(context: Any, builder: Any, kinds: Any, values: Any, vector: Any) -> Any:
    """A pointer to `vector` at array[index]; axes that the index leaves out start at 0."""
    assert kinds[0].layout == "C"
    array = context.make_array(kinds[0])(context, builder, values[0])
    many = isinstance(kinds[1], types.BaseTuple)
    index = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True) if many else [(values[1], kinds[1])]
    parts = [context.cast(builder, value, kind, types.int64) for value, kind in index]
    offset = parts[0]
    for axis, length in enumerate(cgutils.unpack_tuple(builder, array.shape)[1:], start=1):
        if axis == kinds[0].ndim - 1 and axis >= len(parts):
            length = _INT64(LANES)  # a last axis that is left out is the lanes: a constant saves a multiplication
        offset = builder.add(builder.mul(offset, length), parts[axis] if axis < len(parts) else _INT64(0))
    _check(context, builder, array, offset)
    _check(context, builder, array, builder.add(offset, _INT64(vector.count - 1)))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@primitive
def load(_: Any, array: Any, index: Any) -> Any:
    """Eight neighbouring numbers, from `array[index]` on."""
    kind = FLOATS if array.dtype == types.float32 else INTS

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values, _stored(context, array))
        return builder.zext(builder.load(address, align=2), kind.llvm)

    return kind(array, index), lower


@primitive
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    kind = FLOATS if array.dtype == types.float32 else INTS

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = builder.trunc(convert(context, builder, values[2], value, kind), _stored(context, array))
        builder.store(lanes, _address(context, builder, signature.args, values, lanes.type), align=2)

    return types.none(array, index, value), lower


def _store_bytes(array: Any, index: Any, count: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        every_byte = builder.bitcast(values[2], ir.VectorType(ir.IntType(8), 4 * LANES))
        picks = [4 * lane + byte for lane in range(LANES) for byte in range(count)]
        packed = builder.shuffle_vector(every_byte, every_byte, ir.VectorType(INT32, len(picks))(picks))
        builder.store(packed, _address(context, builder, signature.args, values, packed.type), align=1)

    return types.none(array, index, INTS), lower


@primitive
def store_grey(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the low byte of each lane to an array of bytes."""
    return _store_bytes(array, index, 1)


@primitive
def store_rgb(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the three low bytes of each lane to an array of bytes."""
    return _store_bytes(array, index, 3)


@primitive
def gather(_: Any, array: Any, offsets: Any) -> Any:
    """`array.flat[offsets]`, by eight plain loads: x86's gather instruction is slower on AMD and on patched Intel."""
    kind = FLOATS if array.dtype == types.float32 else INTS

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        pairs = builder.bitcast(values[1], ir.VectorType(_INT64, LANES // 2))  # halves the slow moves out of lanes
        result = _stored(context, array)(None)
        for i in range(LANES):
            pair = builder.extract_element(pairs, INT32(i // 2))
            offset = builder.lshr(pair, _INT64(32)) if i % 2 else builder.and_(pair, _INT64(0xFFFFFFFF))
            _check(context, builder, source, offset)
            result = builder.insert_element(result, builder.load(builder.gep(source.data, [offset])), INT32(i))
        return builder.zext(result, kind.llvm)

    return kind(array, INTS), lower
