"""Pictures made of events, only where a patch needs them."""

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS
from mer_tracker_ros.tracking.matcher import Pixel

_CLIP = 4  # events per pixel; keeps hot pixels and silhouettes from drowning the texture
MAX_TRAVEL_PX = 6.0  # within one slice; more would smear its pattern
_PROBE_RADIUS = 3


@kernel
def slice_picture(newer: np.ndarray, older: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    """The smoothed, signed events between two running sums, about grey 128. The box needs a pixel of border."""
    one, two = np.uint64(1), np.uint64(2)
    stride, x0, y0 = np.uint64(width + 2), np.uint64(left - 1), np.uint64(top - 1)
    size = stride * np.uint64(height + 2)
    counts, rows = np.zeros(size + two, np.int16), np.empty(size, np.int16)
    for y in range(np.uint64(height + 2)):
        for x in range(stride):
            count = np.int8(newer[y0 + y, x0 + x] - older[y0 + y, x0 + x])
            counts[y * stride + x] = min(max(count, np.int8(-_CLIP)), np.int8(_CLIP))
    for k in range(size):
        rows[k] = counts[k] + 2 * counts[k + one] + counts[k + two]
    picture = np.empty((height, width), np.uint8)
    for y in range(np.uint64(height)):
        for x in range(np.uint64(width)):
            at = y * stride + x
            picture[y, x] = 128 + rows[at] + 2 * rows[at + stride] + rows[at + two * stride]
    return picture


@kernel
def slice_pair(
    sums: tuple[np.ndarray, ...], width_index: int, low: Pixel, high: Pixel, border_px: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """The last two slices of this width around a box inside the image, the earlier first, and their left and top."""
    height, width = sums[0].shape
    left, top = max(int(low[0]) - border_px, 1), max(int(low[1]) - border_px, 1)
    across, down = (
        max(min(int(high[0]) + border_px, width - 1) - left, 0),
        max(min(int(high[1]) + border_px, height - 1) - top, 0),
    )
    earlier = slice_picture(sums[width_index + 1], sums[width_index + 2], left, top, across, down)
    return earlier, slice_picture(sums[0], sums[width_index + 1], left, top, across, down), left, top


@kernel
def choose_width(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    pixels: np.ndarray,
    px_per_slice: float,
    enough: float,
) -> tuple[int, float]:
    """The narrowest of SLICE_WIDTHS that shows a pattern at these pixels, as an index, and its activity."""
    widest = 0
    while widest + 1 < len(SLICE_WIDTHS):
        wider = SLICE_WIDTHS[widest + 1]
        if 2 * wider > intact_slices or wider * px_per_slice > MAX_TRAVEL_PX:
            break
        widest += 1
    # What stands still is mostly quiet, and then only the widest needs a look.
    if px_per_slice == 0:
        mean = _mean_activity(sums, widest, pixels)
        if mean < enough:
            return widest, mean
    for index in range(widest):
        mean = _mean_activity(sums, index, pixels)
        if mean >= enough:
            return index, mean
    return widest, _mean_activity(sums, widest, pixels)


@kernel
def _mean_activity(sums: tuple[np.ndarray, ...], width_index: int, pixels: np.ndarray) -> float:
    """The share of the pixels around these that changed in the newest slice of this width."""
    newer, older, changed = sums[0], sums[width_index + 1], 0
    side, (height, width) = 2 * _PROBE_RADIUS + 1, newer.shape
    for n in range(len(pixels)):
        u, v = pixels[n, 0], pixels[n, 1]
        if _PROBE_RADIUS <= u < width - _PROBE_RADIUS and _PROBE_RADIUS <= v < height - _PROBE_RADIUS:
            left, top = np.uint64(int(u) - _PROBE_RADIUS), np.uint64(int(v) - _PROBE_RADIUS)
            for i in range(np.uint64(side)):
                for j in range(np.uint64(side)):
                    changed += newer[top + i, left + j] != older[top + i, left + j]
    return changed / (side**2 * max(len(pixels), 1))
