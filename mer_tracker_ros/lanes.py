"""Sixteen float32 numbers, or 64 bytes, as one value, for kernels whose loops are too short to be vectorized.

LLVM maps them onto whatever vector registers the processor has. Arrays must be contiguous, and are indexed flat.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES, BYTES = 16, 64
Lanes = Any

# Each function below is run by the compiler on its arguments' types, and callers leave out its first argument.
intrinsic: Callable[..., Any] = extending.intrinsic

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)
_PAIRS = ir.VectorType(ir.IntType(16), LANES)  # of neighbouring pixels, the left one in the low byte


class _LanesType(types.Type):
    pass


_LANES, _BYTES = _LanesType("Lanes"), _LanesType("Bytes")
_OCTETS = ir.VectorType(ir.IntType(8), BYTES)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _LANES else _OCTETS)


def _call(builder: Any, name: str, returned: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returned, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def everywhere(builder: Any, value: Any, count: int = LANES) -> Any:
    blank, firsts = ir.Constant(ir.VectorType(value.type, count), ir.Undefined), ir.VectorType(_INT, count)(None)
    return builder.shuffle_vector(builder.insert_element(blank, value, _INT(0)), blank, firsts)


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return value if kind == _LANES else everywhere(builder, context.cast(builder, value, kind, types.float32))


def _lanewise(build: Callable[..., Any]) -> Callable[..., Any]:
    """The code for an operation on lanes, where a plain number stands for itself in every lane."""
    return lambda context, builder, signature, values: build(
        builder, *(_as_lanes(context, builder, *typed) for typed in zip(signature.args, values, strict=True))
    )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Of the lanes in the first argument that begin at the second."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    first = builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(signature.args[0].dtype), LANES).as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """From float32 or uint8."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature, values), align=1)
        return loaded if array.dtype == types.float32 else builder.uitofp(loaded, _FLOATS)

    return (_LANES(array, at), code) if array.layout == "C" and array.dtype in (types.float32, types.uint8) else None


def load_padded(vector: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The code that loads from an array at an index, with zeros for what lies past its end."""
    address = builder.bitcast(_address(context, builder, signature, values), vector.as_pointer())
    size = context.make_array(signature.args[0])(context, builder, values[0]).nitems
    left = builder.sub(size, context.cast(builder, values[1], signature.args[1], types.intp))
    spare, before = cgutils.alloca_once(builder, vector), builder.block
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", left, left.type(vector.count))):
        builder.store(vector(None), spare)
        cgutils.raw_memcpy(builder, spare, address, left, vector.element.width // 8)
        copied = builder.block
    source = builder.phi(address.type)
    source.add_incoming(address, before)
    source.add_incoming(spare, copied)
    return builder.load(source, align=1)


@intrinsic
def load_bytes(_: Any, array: Any, at: Any) -> Any:
    """From uint8; those past the array's end are zero. Sums and differences of bytes wrap."""
    is_usable = array.layout == "C" and array.dtype == types.uint8
    return (_BYTES(array, at), partial(load_padded, _OCTETS)) if is_usable else None


@intrinsic(prefer_literal=True)
def clip_bytes(_: Any, signed: Any, limit: Any, offset: Any) -> Any:
    """To within a constant limit of zero, plus a constant offset."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        most, least = _OCTETS([limit.literal_value] * BYTES), _OCTETS([-limit.literal_value] * BYTES)
        clipped = builder.select(builder.icmp_signed(">", values[0], most), most, values[0])
        clipped = builder.select(builder.icmp_signed("<", clipped, least), least, clipped)
        return builder.add(clipped, _OCTETS([offset.literal_value] * BYTES))

    return _BYTES(_BYTES, limit, offset), code


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Numbers into float32, or bytes into uint8."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), values[2].type.as_pointer())
        builder.store(values[2], address, align=1)

    is_usable = array.layout == "C" and (array.dtype, lanes) in ((types.float32, _LANES), (types.uint8, _BYTES))
    return (types.none(array, at, lanes), code) if is_usable else None


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _LANES(number), _lanewise(lambda builder, lanes: lanes)


@intrinsic
def counting(_: Any) -> Any:
    """0 to 15."""
    return _LANES(), _lanewise(lambda builder: _FLOATS([float(lane) for lane in range(LANES)]))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _LANES(a, b, c), _lanewise(lambda builder, *lanes: _call(builder, "llvm.fmuladd.v16f32", _FLOATS, *lanes))


@intrinsic
def root(_: Any, a: Any) -> Any:
    """Of the magnitude."""

    def build(builder: Any, a: Any) -> Any:
        return _call(builder, "llvm.sqrt.v16f32", _FLOATS, _call(builder, "llvm.fabs.v16f32", _FLOATS, a))

    return _LANES(a), _lanewise(build)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), _lanewise(build)


def _folded(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for half in (8, 4, 2, 1):
        lanes = combine(lanes, builder.shuffle_vector(lanes, lanes, _INTS([lane ^ half for lane in range(LANES)])))
    return builder.extract_element(lanes, _INT(0))


@intrinsic
def total(_: Any, a: Any) -> Any:
    return types.float32(a), _lanewise(lambda builder, a: _folded(builder, a, builder.fadd))


@intrinsic
def largest(_: Any, a: Any) -> Any:
    def build(builder: Any, a: Any) -> Any:
        return _folded(builder, a, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

    return types.float32(a), _lanewise(build)


@intrinsic
def interpolate(_: Any, image: Any, u: Any, v: Any) -> Any:
    """Bilinear, in a uint8 image at least two pixels wide. Each place and its neighbours must lie inside."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(image)(context, builder, values[0])
        width = builder.trunc(builder.extract_value(array.shape, 1), _INT)
        column, row = builder.fptosi(values[1], _INTS), builder.fptosi(values[2], _INTS)
        index = builder.add(builder.mul(row, everywhere(builder, width)), column)

        # Through memory, which is quicker than taking the vector apart.
        listed = cgutils.alloca_once(builder, _INTS)
        builder.store(index, listed)
        places = [builder.gep(builder.bitcast(listed, _INT.as_pointer()), [_INT(lane)]) for lane in range(LANES)]
        places = [builder.load_atomic(place, "monotonic", 4) for place in places]

        def pair(first: Any) -> list[Any]:
            words = _PAIRS(ir.Undefined)
            for lane, place in enumerate(places):
                address = builder.bitcast(builder.gep(first, [place]), _PAIRS.element.as_pointer())
                words = builder.insert_element(words, builder.load(address, align=1), _INT(lane))
            words = builder.zext(words, _INTS)
            both = builder.and_(words, _INTS([255] * LANES)), builder.lshr(words, _INTS([8] * LANES))
            return [builder.sitofp(grey, _FLOATS) for grey in both]

        def between(a: Any, b: Any, share: Any) -> Any:
            return _call(builder, "llvm.fmuladd.v16f32", _FLOATS, builder.fsub(b, a), share, a)

        right = builder.fsub(values[1], builder.sitofp(column, _FLOATS))
        down = builder.fsub(values[2], builder.sitofp(row, _FLOATS))
        upper, lower = pair(array.data), pair(builder.gep(array.data, [width]))
        return between(between(upper[0], upper[1], right), between(lower[0], lower[1], right), down)

    return (_LANES(image, _LANES, _LANES), code) if image.layout == "C" and image.dtype == types.uint8 else None


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        if a == b == _BYTES:
            return _BYTES(a, b), lambda context, builder, signature, values: getattr(builder, instruction)(*values)
        return _LANES(a, b), _lanewise(lambda builder, a, b: getattr(builder, f"f{instruction}")(a, b))

    @overload(operation, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if isinstance(a, _LanesType) or isinstance(b, _LanesType) else None


_define(operator.add, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
_define(operator.truediv, "div")
