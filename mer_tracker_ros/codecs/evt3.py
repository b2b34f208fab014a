"""Prophesee's EVT 3.0: 16-bit words, each of which changes the state or emits events from it."""

import numpy as np

from mer_tracker_ros.jit import kernel

WRAP_NS = 1000 << 24

_Y, _EVENT, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW, _TIME_HIGH, _TRIGGER = 0, 2, 3, 4, 5, 6, 8, 10
# Bit k of `known` says that a word of type k has been seen since the last gap.
_KNOWS_TIME = 1 << _TIME_HIGH | 1 << _TIME_LOW
_KNOWS_ROW = _KNOWS_TIME | 1 << _Y
_KNOWS_VECTOR = _KNOWS_ROW | 1 << _VECTOR_BASE
_COMMON_TYPES = 1 << _Y | 1 << _EVENT | 1 << _TIME_LOW
# Time-high is kept unwrapped, plus this multiple of its period, so that 0 can mean "never seen".
_HIGH_BIAS = 1 << 40


@kernel
def count(words: np.ndarray) -> tuple[int, int]:
    events, triggers = 0, 0
    for i in range(len(words)):
        kind = words[i] >> 12
        events += (kind == _EVENT) + 12 * (kind == _VECTOR_12) + 8 * (kind == _VECTOR_8)
        triggers += kind == _TRIGGER
    return events, triggers


@kernel
def _is_bit_error(words: np.ndarray, at: int, high: int) -> bool:
    """Whether the next time-high word carries on from `high` as if the one at `at` had not been there."""
    for i in range(at + 1, len(words)):
        if words[i] >> 12 == _TIME_HIGH:
            return (words[i] - high) & 0xFFF <= 1
    return False


@kernel
def decode(
    words: np.ndarray,
    state: np.ndarray,
    time_base_ns: int,  # drivers leave it meaningless
    width: int,
    height: int,
    t_ns: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    polarity: np.ndarray,
    triggers: np.ndarray,
) -> tuple[int, int, int]:
    high, low, row, base, vector_polarity, known = state[0], state[1], state[2], state[3], state[4], state[5]
    high_ns = (high - _HIGH_BIAS) * 4_096_000
    n, trigger_count, emitted = 0, 0, 0
    for i in range(len(words)):
        kind, payload = words[i] >> 12, words[i] & 0xFFF
        if _COMMON_TYPES >> kind & 1:
            # These three come in no predictable order, so masks take the place of branches.
            row ^= (row ^ payload & 0x7FF) & ((kind - 1) >> 63)
            low ^= (low ^ payload) & -(kind >> 2)
            known |= 1 << kind
            column, slot = payload & 0x7FF, np.uint64(n)
            t_ns[slot], x[slot], y[slot], polarity[slot] = high_ns + 1000 * low, column, row, payload >> 11
            is_event = (kind == _EVENT) & (known & _KNOWS_ROW == _KNOWS_ROW)
            emitted += is_event
            n += is_event & (column < width) & (row < height)
        elif kind == _VECTOR_BASE:
            base, vector_polarity = payload & 0x7FF, payload >> 11
            known |= 1 << _VECTOR_BASE
        elif kind in (_VECTOR_12, _VECTOR_8):
            length = 12 if kind == _VECTOR_12 else 8
            bits = payload & ((1 << length) - 1) if known & _KNOWS_VECTOR == _KNOWS_VECTOR else 0
            column = base
            while bits:
                slot = np.uint64(n)
                t_ns[slot], x[slot], y[slot], polarity[slot] = high_ns + 1000 * low, column, row, vector_polarity
                emitted += bits & 1
                n += bits & (column < width) & (row < height)
                bits, column = bits >> 1, column + 1
            base += length
        elif kind == _TIME_HIGH:
            # The shorter way round the clock: a wrap is a small step forward, and a glitch undoes itself.
            step = ((payload - high + 0x800) & 0xFFF) - 0x800
            if high == 0:
                high = _HIGH_BIAS + payload
            elif 0 <= step <= 1 or not _is_bit_error(words, i, high):
                high += step
            high_ns = (high - _HIGH_BIAS) * 4_096_000
            if not known >> _TIME_HIGH & 1:
                known = known & ~(1 << _TIME_LOW) | 1 << _TIME_HIGH
        elif kind == _TRIGGER and known & _KNOWS_TIME == _KNOWS_TIME:
            trigger = triggers[trigger_count]
            trigger[0], trigger[1], trigger[2] = high_ns + 1000 * low, payload & 1, payload >> 8
            trigger_count += 1
    state[0], state[1], state[2], state[3], state[4], state[5] = high, low, row, base, vector_polarity, known
    return n, trigger_count, emitted - n
