"""The networks' inputs. A patch lies about a pixel, on axes that a 2x2 warp gives in image pixels per patch pixel."""

import math

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import SLICES_PER_S, SUM_LAGS

BINS = len(SUM_LAGS) - 1  # of 1, 1, 2, 4 and 8 slices, the newest first
SPACINGS_PX = (0.5, 1.0, 2.0, 4.0)  # of the samples at each level of the image module's pyramid
_MAX_CROP = 160


def turned_axes(angle_rad: np.ndarray) -> np.ndarray:
    """Warps [N, 2, 2] that turn by these angles."""
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    return np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2)


@kernel
def resample(image: np.ndarray, u: float, v: float, warp: tuple[float, float, float, float], out: np.ndarray) -> None:
    """Bilinear; the border repeats."""
    side, half, one = len(out), (len(out) - 1) / 2, np.uint64(1)
    last_u, last_v, zero = np.float32(image.shape[1] - 1.001), np.float32(image.shape[0] - 1.001), np.float32(0)
    step_u, step_v = np.float32(warp[0]), np.float32(warp[2])
    for i in range(side):
        row_u = np.float32(u + (i - half) * warp[1] - half * warp[0])
        row_v = np.float32(v + (i - half) * warp[3] - half * warp[2])
        for j in range(side):
            at_u, at_v = row_u + np.float32(j) * step_u, row_v + np.float32(j) * step_v
            at_u, at_v = min(at_u if at_u > zero else zero, last_u), min(at_v if at_v > zero else zero, last_v)
            column, row = np.int32(at_u), np.int32(at_v)
            right, down = at_u - np.float32(column), at_v - np.float32(row)
            x, y = np.uint64(column), np.uint64(row)
            a, b = np.float32(image[y, x]), np.float32(image[y, x + one])
            c, d = np.float32(image[y + one, x]), np.float32(image[y + one, x + one])
            top = a + right * (b - a)
            out[i, j] = top + down * (c + right * (d - c) - top)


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
    out = np.empty((len(uv), len(spacings_px), side, side), np.float32)
    for n in range(len(uv)):
        for k in range(len(spacings_px)):
            level = max(int(math.log2(spacings_px[k])), 0)
            scale = 0.5**level
            step, warp = spacings_px[k] * scale, warps[n]
            axes = step * warp[0, 0], step * warp[0, 1], step * warp[1, 0], step * warp[1, 1]
            resample(pyramid[level][frame[n]], uv[n, 0] * scale, uv[n, 1] * scale, axes, out[n, k])
    return out


@kernel
def _crop_bin(
    sums: np.ndarray, lags: np.ndarray, bin_: int, left: int, top: int, polarity: int, out: np.ndarray
) -> None:
    """With polarity 0, signed counts; otherwise how late in the bin a pixel last fired that way, from 0 to 1."""
    out[:] = 0
    first_x, first_y = max(-left, 0), max(-top, 0)
    width = np.uint64(max(min(len(out), sums.shape[2] - left) - first_x, 0))
    newest, oldest = SUM_LAGS[bin_], SUM_LAGS[bin_ + 1]
    source, target = np.uint64(left + first_x), np.uint64(first_x)
    for lag in range(oldest if polarity else newest + 1, newest, -1):
        newer, older = sums[lags[lag - 1]], sums[lags[lag if polarity else oldest]]
        lateness = np.float32((oldest + 1 - lag) / (oldest - newest))
        for y in range(first_y, min(len(out), sums.shape[1] - top)):
            row, line = np.uint64(top + y), np.uint64(y)
            for x in range(width):
                count = np.float32(np.int8(newer[row, source + x] - older[row, source + x]))
                if polarity == 0:
                    out[line, target + x] = min(max(count, np.float32(-6)), np.float32(6))
                elif count * polarity > 0:
                    out[line, target + x] = lateness


@kernel
def event_patches(
    sums: np.ndarray, lags: np.ndarray, uv: np.ndarray, warps: np.ndarray, rates: np.ndarray, planes: int, side: int
) -> np.ndarray:
    """[N, planes, side, side]: signed counts for BINS planes, or SBT-Max for twice as many.

    `lags[n, k]` picks the running sum of k slices ago from `sums`. Each bin is cut where the patch was at the time, by
    `rates` (pixels and radians per second), so the bins line up when those are right.
    """
    out, room = np.zeros((len(uv), planes, side, side), np.float32), np.empty(_MAX_CROP**2, np.float32)
    for n, plane in np.ndindex(len(uv), planes):
        bin_, warp = plane % BINS, warps[n]
        ago_s = (SUM_LAGS[bin_] + SUM_LAGS[bin_ + 1]) / (2 * SLICES_PER_S)
        u, v = uv[n, 0] - rates[n, 0] * ago_s, uv[n, 1] - rates[n, 1] * ago_s
        cos, sin = math.cos(rates[n, 2] * ago_s), math.sin(rates[n, 2] * ago_s)
        a, b = cos * warp[0, 0] + sin * warp[1, 0], cos * warp[0, 1] + sin * warp[1, 1]
        c, d = cos * warp[1, 0] - sin * warp[0, 0], cos * warp[1, 1] - sin * warp[0, 1]
        reach = max(abs(a) + abs(b), abs(c) + abs(d)) * (side - 1) / 2
        if not (
            2 * reach + 3 < _MAX_CROP and -reach < u < sums.shape[2] + reach and -reach < v < sums.shape[1] + reach
        ):
            continue
        left, top, size = math.floor(u - reach), math.floor(v - reach), int(2 * reach) + 3
        crop = room[: size * size].reshape(size, size)
        _crop_bin(sums, lags[n], bin_, left, top, 0 if planes == BINS else 1 - 2 * (plane // BINS), crop)
        resample(crop, u - left, v - top, (a, b, c, d), out[n, plane])
    return out
