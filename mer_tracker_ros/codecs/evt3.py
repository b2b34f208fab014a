"""Prophesee's EVT 3.0: 16-bit words, each of which changes the state or emits events from it."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mer_tracker_ros.codecs.word_runs import RUN, filled, last_word, load_run, packed, repeated, store_run, within
from mer_tracker_ros.jit import brief, inlined, kernel, lean

WRAP_NS = 1000 << 24

_Y, _EVENT, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW, _TIME_HIGH, _TRIGGER = 0, 2, 3, 4, 5, 6, 8, 10
_PAYLOADS = 1 << 12
# An event is first noted as its three latest words: column, row and time-low.
# This bit says that one is not known, or for the column that it is too far out to write down.
_UNKNOWN = 1 << 15
_ONES = np.array([choice.bit_count() for choice in range(1 << RUN)], np.uint8)
# Time-high is kept unwrapped, plus this multiple of its period, so that 0 can mean "never seen".
_HIGH_BIAS = 1 << 40

_Columns = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # t_ns, x, y, polarity and time-low


@brief
def count(words: np.ndarray) -> tuple[int, int]:
    singles, fours, triggers = np.uint32(0), np.uint32(0), np.uint32(0)  # narrow, so that more fit in a vector
    for i in range(len(words)):
        kind = words[i] >> 12
        singles, triggers = np.uint32(singles + (kind == _EVENT)), np.uint32(triggers + (kind == _TRIGGER))
        fours = np.uint32(fours + 3 * (kind == _VECTOR_12) + 2 * (kind == _VECTOR_8))
    return int(singles) + 4 * int(fours), int(triggers)


@lean
def _is_bit_error(words: np.ndarray, at: int, high: int) -> bool:
    """Whether the next time-high word carries on from `high` as if the one at `at` had not been there."""
    for i in range(at + 1, len(words)):
        if words[i] >> 12 == _TIME_HIGH:
            return (words[i] - high) & 0xFFF <= 1
    return False


@inlined
def _is_inside(column: int, row: int, width: int, height: int) -> bool:
    return (column & (_UNKNOWN | 0x7FF) < width) & (row & 0x7FF < height)


@lean
def _unpack(first: int, end: int, high: int, size: tuple[int, int], out: _Columns) -> tuple[int, int]:
    """Turns the noted words into events. Returns their new end, and how many lay outside the sensor."""
    (width, height), (t_ns, x, y, polarity, lows), outside = size, out, 0
    widest = highest = unknown = np.uint16(0)
    for n in range(np.uint64(first), np.uint64(end)):
        widest, highest = max(widest, np.uint16(x[n] & (_UNKNOWN | 0x7FF))), max(highest, np.uint16(y[n] & 0x7FF))
        unknown = np.uint16(unknown | y[n] | lows[n])
    if unknown & _UNKNOWN or not _is_inside(int(widest), int(highest), width, height):
        noted_end, end = end, first
        for k in range(first, noted_end):
            is_known, is_inside = not (y[k] | lows[k]) & _UNKNOWN, _is_inside(x[k], y[k], width, height)
            x[end], y[end], lows[end] = x[k], y[k], lows[k]
            end, outside = end + (is_known & is_inside), outside + (is_known > is_inside)
    high_ns = (high - _HIGH_BIAS) * 4_096_000
    for n in range(np.uint64(first), np.uint64(end)):
        x[n], y[n], polarity[n] = x[n] & 0x7FF, y[n] & 0x7FF, x[n] >> 11 & 1
    for n in range(np.uint64(first), np.uint64(end)):
        t_ns[n] = high_ns + np.uint32(1000 * (lows[n] & 0xFFF))
    return end, outside


@inlined
def _note_common(
    words: np.ndarray, i: int, n: int, row: int, low: int, same_high: int, out: _Columns
) -> tuple[int, int, int, int]:
    """Up to the next vector, trigger or new time-high. Words come in no predictable order, so none has a branch."""
    rows, lows = repeated(row), repeated(low)
    while True:
        run, taken = load_run(words, i), (1 << RUN) - 1
        stops = within(run, _VECTOR_BASE << 12, 3 * _PAYLOADS) | within(run, _TRIGGER << 12, _PAYLOADS)
        stops |= within(run, _TIME_HIGH << 12, _PAYLOADS) & ~within(run, same_high, 1)
        if i + RUN > len(words):
            stops |= 1 << len(words) - i
        if stops:
            taken = (stops & -stops) - 1
        rows = filled(run, within(run, _Y << 12, _PAYLOADS) & taken, rows)
        lows = filled(run, within(run, _TIME_LOW << 12, _PAYLOADS) & taken, lows)
        events = within(run, _EVENT << 12, _PAYLOADS) & taken
        store_run(out[1], n, packed(run, events))
        store_run(out[2], n, packed(rows, events))
        store_run(out[4], n, packed(lows, events))
        n += _ONES[np.uint64(events)]
        if stops:
            return i + _ONES[np.uint64(taken)], n, last_word(rows), last_word(lows)
        i += RUN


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
    return _decode(words, state, (width, height), (t_ns, x, y, polarity, np.empty_like(x)), triggers)


@lean
def _decode(
    words: np.ndarray, state: np.ndarray, size: tuple[int, int], out: _Columns, triggers: np.ndarray
) -> tuple[int, int, int]:
    # All but the first are kept so that zero means unknown.
    high, knows_high, row, low = state[0], state[1], state[2] ^ _UNKNOWN, state[3] ^ _UNKNOWN
    base, vector_polarity, (_, x, y, _, lows) = state[4] - 1, state[5], out
    i, n, unpacked, outside, trigger_count = 0, 0, 0, 0, 0
    while True:
        if i < len(words) and not _VECTOR_BASE <= words[i] >> 12 <= _VECTOR_8:
            same_high = _TIME_HIGH << 12 | high & 0xFFF if knows_high else 0
            i, n, row, low = _note_common(words, i, n, row, low, same_high, out)
        # The end is handled like a new time-high.
        rare, payload = (words[i] >> 12, words[i] & 0xFFF) if i < len(words) else (_TIME_HIGH, -1)
        if rare == _VECTOR_BASE:
            base, vector_polarity = payload & 0x7FF, payload & 0x800
        elif rare in (_VECTOR_12, _VECTOR_8) and base >= 0:
            length = 12 if rare == _VECTOR_12 else 8
            bits = payload & ((1 << length) - 1)
            while bits:
                column, at = base + trailing_zeros(bits), np.uint64(n)  # type: ignore[call-arg]
                x[at], y[at], lows[at] = (column if column <= 0x7FF else _UNKNOWN) | vector_polarity, row, low
                bits, n = bits & bits - 1, n + 1
            base += length
        elif rare == _TRIGGER and knows_high and not low & _UNKNOWN:
            triggers[trigger_count, 0] = (high - _HIGH_BIAS) * 4_096_000 + 1000 * (low & 0xFFF)
            triggers[trigger_count, 1], triggers[trigger_count, 2] = payload & 1, payload >> 8
            trigger_count += 1
        elif rare == _TIME_HIGH:
            n, left_out = _unpack(unpacked, n if knows_high else unpacked, high, size, out)
            unpacked, outside = n, outside + left_out
            if i == len(words):
                break
            # The shorter way round the clock: a wrap is a small step forward, and a glitch undoes itself.
            step = ((payload - high + 0x800) & 0xFFF) - 0x800
            if high == 0:
                high = _HIGH_BIAS + payload
            elif 0 <= step <= 1 or not _is_bit_error(words, i, high):
                high += step
            low, knows_high = low if knows_high else low | _UNKNOWN, 1
        i += 1
    state[0], state[1], state[2], state[3] = high, knows_high, row ^ _UNKNOWN, low ^ _UNKNOWN
    state[4], state[5] = base + 1, vector_polarity
    return n, trigger_count, outside
