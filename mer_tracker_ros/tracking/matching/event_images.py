"""Pictures made of events, only where a patch needs them."""

import numpy as np

from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import BYTES, Lanes, clip_bytes, counting, if_greater, load, load_bytes, spread, store, total
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS
from mer_tracker_ros.tracking.matching.matcher import Pixel

_CLIP = 4  # events per pixel; keeps hot pixels and silhouettes from drowning the texture
MAX_TRAVEL_PX = 6.0  # within one slice; more would smear its pattern
_PROBE_RADIUS, _MAX_PROBES = 3, 12


@inlined
def _counts(newer: np.ndarray, older: np.ndarray, at: int) -> Lanes:
    """With 8 added, which the sixteen weights of the smoothing turn into 128."""
    return clip_bytes(load_bytes(newer, at) - load_bytes(older, at), _CLIP, 8)


@inlined
def _smoothed_row(newer: np.ndarray, older: np.ndarray, at: int) -> Lanes:
    middle = _counts(newer, older, at)
    return _counts(newer, older, at - 1) + middle + middle + _counts(newer, older, at + 1)


@kernel
def slice_picture(newer: np.ndarray, older: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    """The smoothed, signed events between two running sums, about grey 128. The box needs a pixel of border."""
    picture = np.empty(height * width + BYTES, np.uint8)
    draw_slice(newer, older, left, top, width, height, picture)
    return picture[: height * width].reshape(height, width)


@lean
def draw_slice(
    newer: np.ndarray, older: np.ndarray, left: int, top: int, width: int, height: int, picture: np.ndarray
) -> None:
    """As `slice_picture`, into a flat array with BYTES to spare."""
    stride = newer.shape[1]
    # From the right, as the last run of each row spills over into the next row.
    for x in range((width - 1) // BYTES * BYTES if height else -1, -1, -BYTES):
        at = top * stride + left + x
        above, here = _smoothed_row(newer, older, at - stride), _smoothed_row(newer, older, at)
        for y in range(height):
            below = _smoothed_row(newer, older, at + (y + 1) * stride)
            store(picture, y * width + x, above + here + here + below)
            above, here = here, below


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


@lean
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


@lean
def _mean_activity(sums: tuple[np.ndarray, ...], width_index: int, pixels: np.ndarray) -> float:
    """The share of the pixels around these that changed in the newest slice of this width."""
    newer, older, changed = sums[0], sums[width_index + 1], spread(0)
    side, (height, width) = 2 * _PROBE_RADIUS + 1, newer.shape
    for n in range(min(len(pixels), _MAX_PROBES)):
        u, v = pixels[n, 0], pixels[n, 1]
        # Lanes read past the probe's right side, so two rows are kept below it.
        if _PROBE_RADIUS <= u < width - _PROBE_RADIUS and _PROBE_RADIUS <= v < height - _PROBE_RADIUS - 2:
            corner = (int(v) - _PROBE_RADIUS) * width + int(u) - _PROBE_RADIUS
            for at in range(corner, corner + side * width, width):
                change = load(newer, at) - load(older, at)
                changed = changed + if_greater(change * change, 0, 1, 0)
    return total(if_greater(side, counting(), changed, 0)) / (side**2 * max(min(len(pixels), _MAX_PROBES), 1))
