"""Eight 16-bit words as one value in a kernel. A choice among them is a number with one bit for each."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from mer_tracker_ros.lanes import everywhere, intrinsic, load_padded

RUN = 8
_WORD, _INT = ir.IntType(16), ir.IntType(32)
_WORDS, _BYTES = ir.VectorType(_WORD, RUN), ir.VectorType(ir.IntType(8), 2 * RUN)


class _RunType(types.Type):
    pass


_RUN = _RunType("WordRun")


@register_model(_RunType)
class _RunModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _RunType) -> None:
        super().__init__(manager, kind, _WORDS)


@intrinsic
def load_run(_: Any, array: Any, at: Any) -> Any:
    """From uint16; those past the array's end are zero."""
    return _RUN(array, at), partial(load_padded, _WORDS)


@intrinsic
def store_run(_: Any, array: Any, at: Any, run: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(values[2], builder.bitcast(builder.gep(data, [values[1]]), _WORDS.as_pointer()), align=1)

    return types.none(array, types.intp, _RUN), code


@intrinsic
def repeated(_: Any, word: Any) -> Any:
    return _RUN(types.uint16), lambda context, builder, signature, values: everywhere(builder, values[0], RUN)


@intrinsic
def last_word(_: Any, run: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.extract_element(values[0], _INT(RUN - 1)), ir.IntType(64))

    return types.int64(_RUN), code


@intrinsic
def within(_: Any, run: Any, first: Any, count: Any) -> Any:
    """Chooses the words that have one of `count` values from `first` on."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        beyond = builder.sub(values[0], everywhere(builder, values[1], RUN))
        chosen = builder.icmp_unsigned("<", beyond, everywhere(builder, values[2], RUN))
        return builder.zext(builder.bitcast(chosen, ir.IntType(RUN)), ir.IntType(64))

    return types.int64(_RUN, types.uint16, types.uint16), code


@intrinsic
def packed(_: Any, run: Any, chosen: Any) -> Any:
    """The chosen words, moved to the front."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _picked(builder, values[0], _row(builder, "packed", values[1], lambda lanes, n: (lanes + [0] * RUN)[n]))

    return _RUN(_RUN, types.int64), code


@intrinsic
def filled(_: Any, run: Any, chosen: Any, before: Any) -> Any:
    """In each place the latest chosen word, or else the last word of `before`."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row = _row(builder, "filled", values[1], lambda lanes, n: max((k for k in lanes if k <= n), default=RUN))
        is_first = builder.icmp_signed(">", builder.bitcast(row, _WORDS), _WORDS([RUN * 0x202] * RUN))
        carried = builder.shuffle_vector(values[2], values[2], ir.VectorType(_INT, RUN)([RUN - 1] * RUN))
        return builder.select(is_first, carried, _picked(builder, values[0], builder.and_(row, _BYTES([15] * 2 * RUN))))

    return _RUN(_RUN, types.int64, _RUN), code


def _row(builder: Any, name: str, chosen: Any, source: Callable[[list[int], int], int]) -> Any:
    """Of a table by choice: the byte that each byte comes from. `source` gives a word's, from the chosen places."""
    if name not in builder.module.globals:
        choices = [[k for k in range(RUN) if choice >> k & 1] for choice in range(1 << RUN)]
        table = bytearray(2 * source(lanes, at // 2) + at % 2 for lanes in choices for at in range(2 * RUN))
        cgutils.global_constant(builder, name, cgutils.make_bytearray(table))
    rows = builder.bitcast(builder.module.globals[name], _BYTES.as_pointer())
    return builder.load(builder.gep(rows, [chosen]), align=1)


def _picked(builder: Any, run: Any, row: Any) -> Any:
    """LLVM turns this into one instruction where the processor can shuffle bytes."""
    source, picked = builder.bitcast(run, _BYTES), _BYTES(ir.Undefined)
    for at in map(_INT, range(2 * RUN)):
        picked = builder.insert_element(picked, builder.extract_element(source, builder.extract_element(row, at)), at)
    return builder.bitcast(picked, _WORDS)
