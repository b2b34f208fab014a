"""The networks' inputs. A patch lies about a pixel, on axes that a 2x2 warp gives in image pixels per patch pixel."""

import math

import numpy as np

from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.lanes import LANES, load, spread, store
from mer_tracker_ros.sync.measurements import SLICES_PER_S, SUM_LAGS
from mer_tracker_ros.tracking.matching.matcher import Pixel, Warp, sample_lanes

BINS = len(SUM_LAGS) - 1  # of 1, 1, 2, 4 and 8 slices, the newest first
SPACINGS_PX = (0.5, 1.0, 2.0, 4.0)  # of the samples at each level of the image module's pyramid
_MAX_CROP = 160
_ZERO = _MOST_EVENTS = 6  # of a pixel in a bin


def turned_axes(angle_rad: np.ndarray) -> np.ndarray:
    """Warps [N, 2, 2] that turn by these angles."""
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    return np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2)


@lean
def _resample(image: np.ndarray, centre: Pixel, warp: Warp, grid: np.ndarray, out: np.ndarray, first: int) -> None:
    """Bilinear, into `out` from `first` on, and up to LANES further. The border repeats."""
    is_usable = min(image.shape) > 1
    for at in range(0, grid.shape[1] - LANES, LANES):
        right, down = load(grid[0], at), load(grid[1], at)
        store(out, first + at, sample_lanes(image, image.shape, centre, warp, right, down) if is_usable else spread(0))


@kernel
def _new_grid(side: int) -> np.ndarray:
    """Across and down from the middle of a patch whose rows lie end to end, with LANES to spare."""
    grid = np.empty((2, side * side + LANES), np.float32)
    for k in range(grid.shape[1]):
        grid[0, k], grid[1, k] = k % side - (side - 1) / 2, k // side - (side - 1) / 2
    return grid


@kernel
def grey_patches(
    pyramid: tuple[np.ndarray, ...],
    frame: np.ndarray,
    uv: np.ndarray,
    warps: np.ndarray,
    spacings_px: tuple[float, ...],
    side: int,
) -> np.ndarray:
    """[N, spacings, side, side]. Each level of `pyramid` is a stack of images, and `frame` picks one per patch."""
    out, grid = np.empty(len(uv) * len(spacings_px) * side**2 + LANES, np.float32), _new_grid(side)
    for n in range(len(uv)):
        for k in range(len(spacings_px)):
            level = max(int(math.log2(spacings_px[k])), 0)
            scale = 0.5**level
            step, warp = spacings_px[k] * scale, warps[n]
            axes = step * warp[0, 0], step * warp[0, 1], step * warp[1, 0], step * warp[1, 1]
            centre, first = (uv[n, 0] * scale, uv[n, 1] * scale), (n * len(spacings_px) + k) * side**2
            _resample(pyramid[level][frame[n]], centre, axes, grid, out, first)
    return out[:-LANES].reshape(len(uv), len(spacings_px), side, side)


@lean
def _crop_bin(
    sums: np.ndarray, lags: np.ndarray, bin_: int, left: int, top: int, polarity: int, out: np.ndarray
) -> None:
    """With polarity 0, signed counts; otherwise in which slice of the bin a pixel last fired that way. Plus _ZERO."""
    out.fill(_ZERO)
    first_x, first_y = max(-left, 0), max(-top, 0)
    width = np.uint64(max(min(len(out), sums.shape[2] - left) - first_x, 0))
    newest, oldest = SUM_LAGS[bin_], SUM_LAGS[bin_ + 1]
    source, target = np.uint64(left + first_x), np.uint64(first_x)
    for lag in range(oldest if polarity else newest + 1, newest, -1):
        newer, older = sums[lags[lag - 1]], sums[lags[lag if polarity else oldest]]
        for y in range(first_y, min(len(out), sums.shape[1] - top)):
            row, line = np.uint64(top + y), np.uint64(y)
            for x in range(width):
                count = int(np.int8(newer[row, source + x] - older[row, source + x]))
                if polarity == 0:
                    out[line, target + x] = _ZERO + min(max(count, -_MOST_EVENTS), _MOST_EVENTS)
                elif count * polarity > 0:
                    out[line, target + x] = _ZERO + oldest + 1 - lag


@kernel
def event_patches(
    sums: np.ndarray, lags: np.ndarray, uv: np.ndarray, warps: np.ndarray, rates: np.ndarray, planes: int, side: int
) -> np.ndarray:
    """[N, planes, side, side]: signed counts for BINS planes, or SBT-Max for twice as many.

    `lags[n, k]` picks the running sum of k slices ago from `sums`. Each bin is cut where the patch was at the time, by
    `rates` (pixels and radians per second), so the bins line up when those are right.
    """
    out, room = np.empty(len(uv) * planes * side**2 + LANES, np.float32), np.empty(_MAX_CROP**2, np.uint8)
    grid = _new_grid(side)
    for n, plane in np.ndindex(len(uv), planes):
        bin_, warp, first = plane % BINS, warps[n], (n * planes + plane) * side**2
        ago_s = (SUM_LAGS[bin_] + SUM_LAGS[bin_ + 1]) / (2 * SLICES_PER_S)
        u, v = uv[n, 0] - rates[n, 0] * ago_s, uv[n, 1] - rates[n, 1] * ago_s
        cos, sin = math.cos(rates[n, 2] * ago_s), math.sin(rates[n, 2] * ago_s)
        a, b = cos * warp[0, 0] + sin * warp[1, 0], cos * warp[0, 1] + sin * warp[1, 1]
        c, d = cos * warp[1, 0] - sin * warp[0, 0], cos * warp[1, 1] - sin * warp[0, 1]
        reach = max(abs(a) + abs(b), abs(c) + abs(d)) * (side - 1) / 2
        if not (
            2 * reach + 3 < _MAX_CROP and -reach < u < sums.shape[2] + reach and -reach < v < sums.shape[1] + reach
        ):
            out[first : first + side**2] = 0
            continue
        left, top, size = math.floor(u - reach), math.floor(v - reach), int(2 * reach) + 3
        crop = room[: size * size].reshape(size, size)
        _crop_bin(sums, lags[n], bin_, left, top, 0 if planes == BINS else 1 - 2 * (plane // BINS), crop)
        _resample(crop, (u - left, v - top), (a, b, c, d), grid, out, first)
        gain = 1.0 if planes == BINS else 1 / (SUM_LAGS[bin_ + 1] - SUM_LAGS[bin_])
        for at in range(first, first + side**2, LANES):
            store(out, at, (load(out, at) - _ZERO) * gain)
    return out[:-LANES].reshape(len(uv), planes, side, side)
