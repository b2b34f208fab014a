"""Prophesee's EVT 3.0: 16-bit words, each of which changes the state or emits events from it."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mer_tracker_ros.jit import inlined, lean

WRAP_NS = 1000 << 24

_Y, _EVENT, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW, _TIME_HIGH, _TRIGGER = 0, 2, 3, 4, 5, 6, 8, 10
_COMMON_TYPES = 1 << _Y | 1 << _EVENT | 1 << _TIME_LOW
# An event is first noted as its three latest words in one number: time-low, row and column, from high to low.
# The top bit of each says that it is not known, or for the column that it is too far out to write down.
_NO_TIME, _NO_ROW, _FAR = 1 << 47, 1 << 31, 1 << 15
_UNKNOWN = _NO_TIME | _NO_ROW
_PLACE = np.array([{_Y: 1 << 16, _EVENT: 1, _TIME_LOW: 1 << 32}.get(kind, 0) for kind in range(16)])
_OTHER_PLACES = ~(0xFFFF * _PLACE)
# Time-high is kept unwrapped, plus this multiple of its period, so that 0 can mean "never seen".
_HIGH_BIAS = 1 << 40


@lean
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
def _is_inside(noted: int, width: int, height: int) -> bool:
    return (noted & (_FAR | 0x7FF) < width) & (noted >> 16 & 0x7FF < height)


@lean
def _unpack(
    first: int, end: int, high: int, size: tuple[int, int], out: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
) -> tuple[int, int]:
    """Turns the noted events in `out[0]` into events. Returns their new end, and how many lay outside the sensor."""
    (width, height), (t_ns, x, y, polarity), faults, outside = size, out, 0, 0
    for n in range(np.uint64(first), np.uint64(end)):
        faults |= t_ns[n] & _UNKNOWN | (not _is_inside(t_ns[n], width, height))
    if faults:
        noted_end, end = end, first
        for k in range(first, noted_end):
            is_known, is_inside = not t_ns[k] & _UNKNOWN, _is_inside(t_ns[k], width, height)
            t_ns[end] = t_ns[k]
            end, outside = end + (is_known & is_inside), outside + (is_known > is_inside)
    high_ns = (high - _HIGH_BIAS) * 4_096_000
    for n in range(np.uint64(first), np.uint64(end)):
        noted = t_ns[n]
        x[n], y[n], polarity[n] = noted & 0x7FF, noted >> 16 & 0x7FF, noted >> 11 & 1
        t_ns[n] = high_ns + 1000 * (noted >> 32 & 0xFFF)
    return end, outside


@lean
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
    # All but the first are kept so that zero means unknown.
    high, knows_high, latest, base, vector_polarity = state[0], state[1], state[2] ^ _UNKNOWN, state[3] - 1, state[4]
    size, out = (width, height), (t_ns, x, y, polarity)
    i, n, unpacked, outside, trigger_count = 0, 0, 0, 0, 0
    while True:
        while i < len(words) and _COMMON_TYPES >> (words[np.uint64(i)] >> 12) & 1:
            # These three come in no predictable order, so tables take the place of branches.
            word = np.int64(words[np.uint64(i)])
            kind = np.uint64(word >> 12)
            t_ns[np.uint64(n)] = latest = latest & _OTHER_PLACES[kind] | word * _PLACE[kind]
            i, n = i + 1, n + (word >> 12 == _EVENT)
        # The end is handled like a new time-high.
        rare, payload = (words[i] >> 12, words[i] & 0xFFF) if i < len(words) else (_TIME_HIGH, -1)
        if rare == _VECTOR_BASE:
            base, vector_polarity = payload & 0x7FF, payload & 0x800
        elif rare in (_VECTOR_12, _VECTOR_8) and base >= 0:
            length = 12 if rare == _VECTOR_12 else 8
            bits = payload & ((1 << length) - 1)
            while bits:
                column = base + trailing_zeros(bits)  # type: ignore[call-arg]
                t_ns[np.uint64(n)] = latest & ~0xFFFF | (column if column <= 0x7FF else _FAR) | vector_polarity
                bits, n = bits & bits - 1, n + 1
            base += length
        elif rare == _TRIGGER and knows_high and not latest & _NO_TIME:
            triggers[trigger_count, 0] = (high - _HIGH_BIAS) * 4_096_000 + 1000 * (latest >> 32 & 0xFFF)
            triggers[trigger_count, 1], triggers[trigger_count, 2] = payload & 1, payload >> 8
            trigger_count += 1
        elif rare == _TIME_HIGH and (payload != high & 0xFFF or not knows_high):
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
            latest, knows_high = latest if knows_high else latest | _NO_TIME, 1
        i += 1
    state[0], state[1], state[2], state[3], state[4] = high, knows_high, latest ^ _UNKNOWN, base + 1, vector_polarity
    return n, trigger_count, outside
