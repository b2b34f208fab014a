"""The stateless `mono` and `trigger` encodings: 64 bits each, with nanoseconds from the packet's time base."""

import numpy as np

from mer_tracker_ros.jit import kernel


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
    n = 0
    for word in words:
        column, row = word >> 32 & 0xFFFF, word >> 48 & 0x7FFF
        t_ns[n], x[n], y[n], polarity[n] = time_base_ns + (word & 0xFFFFFFFF), column, row, word < 0
        n += (column < width) & (row < height)
    return n, 0, len(words) - n


def decode_triggers(
    words: np.ndarray, state: np.ndarray, time_base_ns: int, *outputs: np.ndarray
) -> tuple[int, int, int]:
    outputs[-1][:] = np.column_stack([time_base_ns + (words & 0xFFFFFFFF), words < 0, words >> 48 & 0x7FFF])
    return 0, len(words), 0
