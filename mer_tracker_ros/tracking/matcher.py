"""The one patch matcher: frames and event slices, in 2D and 3D."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.jit import kernel

PATCH_RADIUS = 4
PATCH = 2 * PATCH_RADIUS + 1
MAX_SEARCH_PX = 12
_WINDOW = (PATCH + 2 * MAX_SEARCH_PX) ** 2 + 128  # room for whole vectors past the end
_INDEPENDENT_PIXELS = 8.0  # neighbours in a patch share their noise
_CENTRE_BONUS = 0.06  # settles ties along edges and in repeated texture

Pixel = tuple[float, float]
Warp = tuple[float, float, float, float]  # row-major: key pixels per pixel of the searched image
NO_WARP, NO_BLUR = (1.0, 0.0, 0.0, 1.0), (0.0, 0.0)


class Match(NamedTuple):
    score: float  # normalized cross-correlation; negative when nothing could be matched
    du: float
    dv: float
    cov_uu: float
    cov_uv: float
    cov_vv: float


class Scratch(NamedTuple):
    patch: np.ndarray
    found: np.ndarray
    window: np.ndarray
    score: np.ndarray
    column_sum: np.ndarray
    column_squares: np.ndarray


@kernel
def new_scratch() -> Scratch:
    return Scratch(
        np.zeros(PATCH * PATCH, np.float32),
        np.zeros(PATCH * PATCH, np.float32),
        np.zeros(_WINDOW, np.float32),
        np.zeros(_WINDOW, np.float32),
        np.zeros(_WINDOW, np.float32),
        np.zeros(_WINDOW, np.float32),
    )


@kernel
def warped(warp: Warp, u: float, v: float) -> Pixel:
    return warp[0] * u + warp[1] * v, warp[2] * u + warp[3] * v


@kernel
def missing_blur(wanted: Pixel, present: Pixel) -> Pixel:
    """The smear that a key which is already smeared along `present` still needs."""
    length2 = wanted[0] ** 2 + wanted[1] ** 2 + 1e-9
    share = math.sqrt(max(1 - ((wanted[0] * present[0] + wanted[1] * present[1]) / length2) ** 2, 0.0))
    return wanted[0] * share, wanted[1] * share


@kernel
def bilinear(image: np.ndarray, u: float, v: float) -> np.float32:
    column, row, one = int(u), int(v), np.uint64(1)
    right, down = np.float32(u - column), np.float32(v - row)
    x, y = np.uint64(column), np.uint64(row)
    a, b = np.float32(image[y, x]), np.float32(image[y, x + one])
    c, d = np.float32(image[y + one, x]), np.float32(image[y + one, x + one])
    top = a + right * (b - a)
    return top + down * (c + right * (d - c) - top)


@kernel
def sample_patch(image: np.ndarray, centre: Pixel, warp: Warp, blur: Pixel, patch: np.ndarray) -> bool:
    """Fill `patch` from around `centre`, smeared along `blur` (in this image's pixels). False if it does not fit."""
    reach_u = PATCH_RADIUS * (abs(warp[0]) + abs(warp[1])) + abs(blur[0]) / 2 + 0.01
    reach_v = PATCH_RADIUS * (abs(warp[2]) + abs(warp[3])) + abs(blur[1]) / 2 + 0.01
    if not (
        reach_u <= centre[0] < image.shape[1] - 1 - reach_u and reach_v <= centre[1] < image.shape[0] - 1 - reach_v
    ):
        return False
    taps = min(1 + int(math.sqrt(blur[0] ** 2 + blur[1] ** 2) / 2.0), 6)
    weight = np.float32(1 / taps)
    for k in range(PATCH * PATCH):
        patch[k] = 0
    for tap in range(taps):
        phase = (tap + 0.5) / taps - 0.5
        for i in range(PATCH):
            u = centre[0] + phase * blur[0] + (i - PATCH_RADIUS) * warp[1] - PATCH_RADIUS * warp[0]
            v = centre[1] + phase * blur[1] + (i - PATCH_RADIUS) * warp[3] - PATCH_RADIUS * warp[2]
            for j in range(PATCH):
                patch[i * PATCH + j] += weight * bilinear(image, u, v)
                u, v = u + warp[0], v + warp[2]
    return True


@kernel
def normalize_patch(patch: np.ndarray) -> float:
    """Scale to zero mean and unit length; returns the standard deviation that it had."""
    level, total, squares = patch[PATCH * PATCH // 2], np.float32(0), np.float32(0)
    for i in range(PATCH):  # by rows, so that the additions need not wait for each other
        row_total, row_squares = np.float32(0), np.float32(0)
        for j in range(PATCH):
            value = patch[i * PATCH + j] - level
            row_total, row_squares = row_total + value, row_squares + value * value
        total, squares = total + row_total, squares + row_squares
    mean = total / np.float32(PATCH * PATCH)
    length = math.sqrt(max(float(squares - total * mean), 0.0) + 1e-6)
    for k in range(PATCH * PATCH):
        patch[k] = (patch[k] - level - mean) * np.float32(1 / length)
    return length / PATCH


@kernel
def correlate_rows(patch: np.ndarray, window: np.ndarray, step: np.uint64, count: np.uint64, score: np.ndarray) -> None:
    """Adds the patch's product with the flat window, whose rows are `step` long, at its first `count` places."""
    for i in range(PATCH):
        at, first = i * PATCH, np.uint64(i) * step
        taps = (
            patch[at], patch[at + 1], patch[at + 2], patch[at + 3], patch[at + 4],
            patch[at + 5], patch[at + 6], patch[at + 7], patch[at + 8],
        )  # fmt: skip
        for k in range(count):
            total = score[k]
            for j in range(PATCH):
                total += taps[j] * window[first + k + np.uint64(j)]
            score[k] = total


@kernel
def _correlate(image: np.ndarray, column: int, row: int, search: int, scratch: Scratch) -> None:
    """Scores of all shifts. The window is one flat run, so that every loop is long enough to vectorize."""
    patch, _, window, score, column_sum, column_squares = scratch
    stride = PATCH + 2 * search
    level = np.float32(image[row, column])  # keeps the squares small enough for float32
    left, top = np.uint64(column - stride // 2), np.uint64(row - stride // 2)
    step = np.uint64(stride)
    for y in range(step):
        for x in range(step):
            window[y * step + x] = np.float32(image[top + y, left + x]) - level
    count = np.uint64(((2 * search + 1) * stride + 31) // 32 * 32)
    for k in range(count):
        total, squares = np.float32(0), np.float32(0)
        for i in range(PATCH):
            value = window[k + np.uint64(i) * step]
            total += value
            squares += value * value
        column_sum[k], column_squares[k], score[k] = total, squares, 0
    correlate_rows(patch, window, step, count, score)
    for k in range(count):
        total, squares = np.float32(0), np.float32(0)
        for j in range(PATCH):
            total += column_sum[k + np.uint64(j)]
            squares += column_squares[k + np.uint64(j)]
        score[k] /= np.sqrt(abs(squares - total * total * np.float32(1 / PATCH**2)) + np.float32(4))


@kernel
def _peak(score: np.ndarray, search: int) -> Match:
    stride = PATCH + 2 * search
    penalty = np.float32(_CENTRE_BONUS / search**2)
    best, best_u, best_v = np.float32(-2), 0, 0
    for dv in range(-search, search + 1):
        for du in range(-search, search + 1):
            value = score[np.uint64((dv + search) * stride + du + search)]
            if value > best:
                value -= penalty * np.float32(du * du + dv * dv)
                if value > best:
                    best, best_u, best_v = value, du, dv
    if max(abs(best_u), abs(best_v)) == search:
        return Match(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    k = (best_v + search) * stride + best_u + search
    slope_u, slope_v = (score[k + 1] - score[k - 1]) / 2, (score[k + stride] - score[k - stride]) / 2
    bend_uu = max(2 * score[k] - score[k + 1] - score[k - 1], 0) + 0.002
    bend_vv = max(2 * score[k] - score[k + stride] - score[k - stride], 0) + 0.002
    bend_uv = (score[k + stride - 1] + score[k - stride + 1] - score[k + stride + 1] - score[k - stride - 1]) / 4
    limit = 0.97 * math.sqrt(bend_uu * bend_vv)
    bend_uv = min(max(bend_uv, -limit), limit)
    determinant = bend_uu * bend_vv - bend_uv**2
    du, dv = (
        (bend_vv * slope_u - bend_uv * slope_v) / determinant,
        (bend_uu * slope_v - bend_uv * slope_u) / determinant,
    )
    shrink = 1 / max(abs(du), abs(dv), 1.0)
    du, dv = du * shrink, dv * shrink
    height = min(score[k] + (slope_u * du + slope_v * dv) / 2, 1.0)
    spread = (2 * (1 - height) + 0.03) / _INDEPENDENT_PIXELS / determinant
    return Match(height, best_u + du, best_v + dv, spread * bend_vv, -spread * bend_uv, spread * bend_uu)


@kernel
def match_patch(
    key: np.ndarray,
    key_pixel: Pixel,
    warp: Warp,
    blur: Pixel,
    image: np.ndarray,
    pixel: Pixel,
    search_px: int,
    min_contrast: float,
    scratch: Scratch,
) -> Match:
    """How far from `pixel` in `image` the patch at `key_pixel` in `key` lies. `blur` is in key pixels."""
    nothing = Match(-1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if not (0 <= pixel[0] < image.shape[1] and 0 <= pixel[1] < image.shape[0]):
        return nothing
    column, row = int(pixel[0] + 0.5), int(pixel[1] + 0.5)
    room = min(column, row, image.shape[1] - 1 - column, image.shape[0] - 1 - row) - PATCH_RADIUS
    search = min(search_px, room, MAX_SEARCH_PX)
    # The patch takes the sub-pixel part, so a right prediction peaks on a whole pixel, where the fit has no bias.
    off_u, off_v = column - pixel[0], row - pixel[1]
    centre = key_pixel[0] + warp[0] * off_u + warp[1] * off_v, key_pixel[1] + warp[2] * off_u + warp[3] * off_v
    if search < 2 or not sample_patch(key, centre, warp, blur, scratch.patch):
        return nothing
    if normalize_patch(scratch.patch) < min_contrast:
        return nothing
    _correlate(image, column, row, search, scratch)
    return _peak(scratch.score, search)


@kernel
def measure_shear(
    image: np.ndarray, pixel: Pixel, match: Match, direction: Pixel, scratch: Scratch
) -> tuple[float, float, float, float, float]:
    """Right after a match: how the shift along `direction`, in its lengths, varies across the patch.

    Returns the information (uu, uv, vv) and the pull (u, v) on that variation per pixel.
    """
    key, found = scratch.patch, scratch.found
    if not sample_patch(
        image, (int(pixel[0] + 0.5) + match.du, int(pixel[1] + 0.5) + match.dv), NO_WARP, NO_BLUR, found
    ):
        return 0.0, 0.0, 0.0, 0.0, 0.0
    normalize_patch(found)
    s, su, sv, suu, suv, svv, r, ru, rv, misfit = 1e-9, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for v in range(1 - PATCH_RADIUS, PATCH_RADIUS):
        for u in range(1 - PATCH_RADIUS, PATCH_RADIUS):
            k = (v + PATCH_RADIUS) * PATCH + u + PATCH_RADIUS
            slope = direction[0] * (key[k + 1] - key[k - 1] + found[k + 1] - found[k - 1]) / 4
            slope += direction[1] * (key[k + PATCH] - key[k - PATCH] + found[k + PATCH] - found[k - PATCH]) / 4
            weight, residual = slope * slope, key[k] - found[k]
            s, su, sv = s + weight, su + weight * u, sv + weight * v
            suu, suv, svv = suu + weight * u * u, suv + weight * u * v, svv + weight * v * v
            r, ru, rv = r + slope * residual, ru + slope * residual * u, rv + slope * residual * v
            misfit += residual * residual
    scale = _INDEPENDENT_PIXELS / (misfit + 0.02)
    # A shift of the whole patch is the match's own business, so it is taken out.
    return (
        scale * (suu - su * su / s),
        scale * (suv - su * sv / s),
        scale * (svv - sv * sv / s),
        scale * (ru - su * r / s),
        scale * (rv - sv * r / s),
    )
