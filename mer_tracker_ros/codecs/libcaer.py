"""The two encodings of libcaer_driver. Both count microseconds from the packet's time base.

Their state starts afresh when the time base changes, so pieces of one packet decode like the whole.
"""

import numpy as np

from mer_tracker_ros.jit import kernel

_TIME_HIGH, _TIME_LOW, _X, _EVENT, _VECTOR_BASE, _VECTOR_8 = range(6)


@kernel
def decode(
    words: np.ndarray,
    state: np.ndarray,
    time_base_ns: int,
    width: int,
    height: int,
    t_ns: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    polarity: np.ndarray,
    triggers: np.ndarray,
) -> tuple[int, int, int]:
    if state[1] != time_base_ns:
        state[1], state[2], state[3] = time_base_ns, 0, 0
    wraps, previous_us = state[2], state[3]
    n, emitted = 0, 0
    for word in words:
        if word & 1:
            time_us = word >> 32 & 0x7FFFFFFF
            wraps += time_us < previous_us - (1 << 30)
            previous_us = time_us
            column, row = word >> 17 & 0x7FFF, word >> 2 & 0x7FFF
            t_ns[n], x[n], y[n] = time_base_ns + 1000 * (time_us + (wraps << 31)), column, row
            polarity[n] = word >> 1 & 1
            emitted += 1
            n += (column < width) & (row < height)
    state[2], state[3] = wraps, previous_us
    return n, 0, emitted - n


@kernel
def count_compressed(words: np.ndarray) -> tuple[int, int]:
    events = 0
    for i in range(len(words)):
        kind = words[i] >> 12
        events += (kind == _EVENT) + 8 * (kind == _VECTOR_8)
    return events, 0


@kernel
def decode_compressed(
    words: np.ndarray,
    state: np.ndarray,
    time_base_ns: int,
    width: int,
    height: int,
    t_ns: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    polarity: np.ndarray,
    triggers: np.ndarray,
) -> tuple[int, int, int]:
    if state[1] != time_base_ns:
        state[1], state[2] = time_base_ns, 0
    time_us, column, base, vector_polarity, knows_column = state[2], state[3], state[4], state[5], state[6]
    n, emitted = 0, 0
    for word in words:
        kind, payload = word >> 12, word & 0xFFF
        bits, row, sign = 0, payload & 0x7FF, payload >> 11
        if kind == _TIME_HIGH:
            time_us = payload << 12 | time_us & 0xFFF
        elif kind == _TIME_LOW:
            time_us = time_us & ~0xFFF | payload
        elif kind == _X:
            column, knows_column = payload & 0x7FF, 1
        elif kind == _EVENT:
            bits = 1
        elif kind == _VECTOR_BASE:
            base, vector_polarity = row, sign
        elif kind == _VECTOR_8:
            bits, row, sign = payload & 0xFF, base, vector_polarity
            base += 8
        while bits and knows_column:
            t_ns[n], x[n], y[n], polarity[n] = time_base_ns + 1000 * time_us, column, row, sign
            emitted += bits & 1
            n += bits & (column < width) & (row < height)
            bits, row = bits >> 1, row + 1
    state[2], state[3], state[4], state[5], state[6] = time_us, column, base, vector_polarity, knows_column
    return n, 0, emitted - n
