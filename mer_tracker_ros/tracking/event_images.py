"""Pictures made of events, only where a patch needs them."""

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS

_CLIP = 4  # events per pixel; keeps hot pixels and silhouettes from drowning the texture
_PROBE_RADIUS = 3


@kernel
def slice_picture(newer: np.ndarray, older: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    """The smoothed, signed events between two running sums, about grey 128. The box needs 2 pixels of border."""
    stride = np.uint64(width + 4)
    size = stride * np.uint64(height + 4)
    counts, rows = np.zeros(size + np.uint64(4), np.int16), np.empty(size, np.int16)
    x0, y0 = np.uint64(left - 2), np.uint64(top - 2)
    for y in range(np.uint64(height + 4)):
        for x in range(stride):
            count = np.int8(newer[y0 + y, x0 + x] - older[y0 + y, x0 + x])
            counts[y * stride + x] = min(max(count, np.int8(-_CLIP)), np.int8(_CLIP))
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for k in range(size):
        rows[k] = counts[k + one] + 2 * counts[k + two] + counts[k + three] + 0 * (counts[k] + counts[k + four])
    picture = np.empty((height, width), np.uint8)
    for y in range(np.uint64(height)):
        for x in range(np.uint64(width)):
            k = y * stride + x
            total = rows[k + stride] + 2 * rows[k + two * stride] + rows[k + three * stride]
            picture[y, x] = 128 + total
    return picture


@kernel
def activity(sums: tuple[np.ndarray, ...], width_index: int, u: float, v: float) -> float:
    """The share of pixels around (u, v) that changed in the newest slice of this width."""
    newer, older = sums[0], sums[width_index + 1]
    side = 2 * _PROBE_RADIUS + 1
    if not (
        _PROBE_RADIUS <= u < newer.shape[1] - _PROBE_RADIUS and _PROBE_RADIUS <= v < newer.shape[0] - _PROBE_RADIUS
    ):
        return 0.0
    left, top, changed = np.uint64(int(u) - _PROBE_RADIUS), np.uint64(int(v) - _PROBE_RADIUS), 0
    for i in range(np.uint64(side)):
        for j in range(np.uint64(side)):
            changed += newer[top + i, left + j] != older[top + i, left + j]
    return changed / side**2


@kernel
def choose_width(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    pixels: np.ndarray,
    px_per_slice: float,
    enough: float,
    most_px: float,
) -> tuple[int, float]:
    """The narrowest of SLICE_WIDTHS that shows a pattern at these pixels, as an index, and its activity."""
    index, mean = 0, 0.0
    for index in range(len(SLICE_WIDTHS)):
        mean = 0.0
        for n in range(len(pixels)):
            mean += activity(sums, index, pixels[n, 0], pixels[n, 1]) / len(pixels)
        wider = 2 * SLICE_WIDTHS[index]
        if mean >= enough or 2 * wider > intact_slices or wider * px_per_slice > most_px:
            break
    return index, mean
