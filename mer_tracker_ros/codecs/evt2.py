"""Prophesee's EVT 2.0: 32-bit words, each an event, a trigger or the upper bits of the time."""

import numpy as np

from mer_tracker_ros.jit import kernel

_TIME_HIGH, _TRIGGER = 8, 10
_HIGH_PERIOD = 1 << 28  # in units of 64 us: 4.8 hours


def count(words: np.ndarray) -> tuple[int, int]:
    return len(words), int(np.count_nonzero(words >> 28 == _TRIGGER))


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
    high, knows_time = state[0], state[1]  # the first is unwrapped
    n, trigger_count, emitted = 0, 0, 0
    for i in range(len(words)):
        word = np.int64(words[i])
        kind, at_ns = word >> 28, 1000 * (high << 6 | word >> 22 & 0x3F)
        if kind == _TIME_HIGH:
            step = word % _HIGH_PERIOD - high % _HIGH_PERIOD
            high, knows_time = high + step + _HIGH_PERIOD * (step < -_HIGH_PERIOD // 2), 1
        elif kind <= 1 and knows_time:
            column, row = word >> 11 & 0x7FF, word & 0x7FF
            t_ns[n], x[n], y[n], polarity[n] = at_ns, column, row, kind
            emitted += 1
            n += int(column < width and row < height)
        elif kind == _TRIGGER and knows_time:
            trigger = triggers[trigger_count]
            trigger[0], trigger[1], trigger[2] = at_ns, word & 1, word >> 8 & 0x1F
            trigger_count += 1
    state[0], state[1] = high, knows_time
    return n, trigger_count, emitted - n
