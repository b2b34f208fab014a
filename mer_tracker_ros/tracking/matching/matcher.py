"""The one patch matcher: frames and event slices, in 2D and 3D."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import (
    LANES,
    Lanes,
    counting,
    if_greater,
    interpolate,
    largest,
    load,
    multiply_add,
    root,
    spread,
    store,
    total,
)

PATCH_RADIUS = 4
PATCH = 2 * PATCH_RADIUS + 1
MAX_SEARCH_PX = 12
_AREA = PATCH * PATCH
_PATCH_V, _PATCH_U = np.array(np.divmod(np.arange(_AREA), PATCH), np.float32) - PATCH_RADIUS
_IS_INNER = np.float32(np.maximum(abs(_PATCH_U), abs(_PATCH_V)) < PATCH_RADIUS)
RUNS_AT_ONCE = 7  # of lanes; with fewer, each multiplication would wait for the one before
_STRIDE, _ROWS = 3 * LANES, 4 * RUNS_AT_ONCE + PATCH  # of the scratch arrays
_INDEPENDENT_PIXELS = 8.0  # neighbours in a patch share their noise
_FIRST_SEARCH_PX = RUNS_AT_ONCE // 2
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


# Its rows: the key's patch, the found patch, the searched window, the scores, and two sums down the window's columns.
Scratch = np.ndarray


@kernel
def new_scratch() -> Scratch:
    return np.zeros((6, _ROWS * _STRIDE), np.float32)


@inlined
def warped(warp: Warp, u: float, v: float) -> Pixel:
    return warp[0] * u + warp[1] * v, warp[2] * u + warp[3] * v


@inlined
def missing_blur(wanted: Pixel, present: Pixel) -> Pixel:
    """The smear that a key which is already smeared along `present` still needs."""
    length2 = wanted[0] ** 2 + wanted[1] ** 2 + 1e-9
    share = math.sqrt(max(1 - ((wanted[0] * present[0] + wanted[1] * present[1]) / length2) ** 2, 0.0))
    return wanted[0] * share, wanted[1] * share


@lean
def bilinear(image: np.ndarray, u: float, v: float) -> np.float32:
    column, row, one = int(u), int(v), np.uint64(1)
    right, down = np.float32(u - column), np.float32(v - row)
    x, y = np.uint64(column), np.uint64(row)
    a, b = np.float32(image[y, x]), np.float32(image[y, x + one])
    c, d = np.float32(image[y + one, x]), np.float32(image[y + one, x + one])
    top = a + right * (b - a)
    return top + down * (c + right * (d - c) - top)


@inlined
def sample_lanes(
    image: np.ndarray, shape: tuple[int, int], centre: Pixel, warp: Warp, right: Lanes, down: Lanes
) -> Lanes:
    """Anywhere, also at NaN: the border of the image's first `shape` rows and columns repeats. It needs two of each."""
    u = multiply_add(right, warp[0], multiply_add(down, warp[1], centre[0]))
    v = multiply_add(right, warp[2], multiply_add(down, warp[3], centre[1]))
    last_u, last_v = shape[1] - 1.001, shape[0] - 1.001
    u, v = if_greater(u, last_u, last_u, if_greater(u, 0, u, 0)), if_greater(v, last_v, last_v, if_greater(v, 0, v, 0))
    return interpolate(image, u, v)


@lean
def sample_patch(image: np.ndarray, centre: Pixel, warp: Warp, blur: Pixel, patch: np.ndarray) -> bool:
    """Fill `patch` from around `centre`, smeared along `blur` (in this image's pixels). False if it does not fit."""
    reach_u = PATCH_RADIUS * (abs(warp[0]) + abs(warp[1])) + abs(blur[0]) / 2 + 0.01
    reach_v = PATCH_RADIUS * (abs(warp[2]) + abs(warp[3])) + abs(blur[1]) / 2 + 0.01
    if not (
        reach_u <= centre[0] < image.shape[1] - 1 - reach_u and reach_v <= centre[1] < image.shape[0] - 1 - reach_v
    ):
        return False
    taps = min(1 + int(math.sqrt(blur[0] ** 2 + blur[1] ** 2) / 2.0), 6)
    # The area is one more than five runs of lanes, so the first pixel is sampled alone.
    first, weight = np.float32(0), np.float32(1 / taps)
    for tap in range(taps):
        phase = (tap + 0.5) / taps - 0.5
        u, v = centre[0] + phase * blur[0], centre[1] + phase * blur[1]
        first += bilinear(image, u - PATCH_RADIUS * (warp[0] + warp[1]), v - PATCH_RADIUS * (warp[2] + warp[3]))
        for at in range(1, _AREA, LANES):
            right, down = load(_PATCH_U, at), load(_PATCH_V, at)
            grey = interpolate(
                image,
                multiply_add(right, warp[0], multiply_add(down, warp[1], u)),
                multiply_add(right, warp[2], multiply_add(down, warp[3], v)),
            )
            store(patch, at, multiply_add(grey, weight, load(patch, at)) if tap else grey * weight)
    patch[0] = first * weight
    return True


@lean
def normalize_patch(patch: np.ndarray) -> float:
    """Scale to zero mean and unit length; returns the standard deviation that it had."""
    level, sums, squares = patch[0], spread(0), spread(0)
    for at in range(1, _AREA, LANES):
        values = load(patch, at) - level
        sums, squares = sums + values, multiply_add(values, values, squares)
    mean = total(sums) * np.float32(1 / _AREA)
    length = math.sqrt(max(float(total(squares) - _AREA * mean * mean), 0.0) + 1e-6)
    for at in range(1, _AREA, LANES):
        store(patch, at, (load(patch, at) - level - mean) * (1 / length))
    patch[0] = -mean / length
    return length / PATCH


@inlined
def correlate(patch: np.ndarray, window: np.ndarray, stride: int, first: int, step: int, score: np.ndarray) -> None:
    """The patch's product with a window whose rows are `stride` long, for seven runs of lanes that are `step` apart."""
    a = b = c = d = e = f = g = spread(0)
    for j in range(PATCH):
        for i in range(PATCH):
            tap, at = patch[i * PATCH + j], first + i * stride + j
            a = multiply_add(load(window, at), tap, a)
            b = multiply_add(load(window, at + step), tap, b)
            c = multiply_add(load(window, at + 2 * step), tap, c)
            d = multiply_add(load(window, at + 3 * step), tap, d)
            e = multiply_add(load(window, at + 4 * step), tap, e)
            f = multiply_add(load(window, at + 5 * step), tap, f)
            g = multiply_add(load(window, at + 6 * step), tap, g)
    for run, sums in enumerate((a, b, c, d, e, f, g)):
        store(score, first + run * step, sums)


@inlined
def _sum_along(values: np.ndarray, first: int) -> Lanes:
    sums = load(values, first)
    for j in range(1, PATCH):
        sums = sums + load(values, first + j)
    return sums


@lean
def _score_shifts(
    image: np.ndarray, column: int, row: int, search: int, penalty: float, scratch: Scratch
) -> tuple[int, int]:
    """Fills the scores, and returns the best shift."""
    patch, window, score, column_sum, column_squares = scratch[0], scratch[2], scratch[3], scratch[4], scratch[5]
    shifts, width = 2 * search + 1, image.shape[1]
    level = np.float32(image[row, column])  # keeps the squares small enough for float32
    corner = (row - search - PATCH_RADIUS) * width + column - search - PATCH_RADIUS
    for x in range(0, shifts + PATCH - 1, LANES):
        sums, squares = spread(0), spread(0)
        for y in range(shifts + PATCH - 1):
            at, grey = y * _STRIDE + x, load(image, corner + y * width + x) - level
            store(window, at, grey)
            sums, squares = sums + grey, multiply_add(grey, grey, squares)
            if y >= PATCH - 1:
                top = at - (PATCH - 1) * _STRIDE
                store(column_sum, top, sums)
                store(column_squares, top, squares)
                leaving = load(window, top)
                sums, squares = sums - leaving, squares - leaving * leaving
    best, best_at = spread(-2), spread(0)
    for x in range(0, shifts, LANES):
        for y in range(0, shifts, RUNS_AT_ONCE):
            correlate(patch, window, _STRIDE, y * _STRIDE + x, _STRIDE, score)
        du = counting() + (x - search)
        handicap = if_greater(du, search, math.inf, du * du * penalty)
        for y in range(shifts):
            at = y * _STRIDE + x
            sums = _sum_along(column_sum, at)
            scores = load(score, at) / root(_sum_along(column_squares, at) - sums * sums * (1 / _AREA) + 4)
            store(score, at, scores)
            merit = scores - handicap - penalty * (y - search) ** 2
            best, best_at = if_greater(merit, best, merit, best), if_greater(merit, best, counting() + at, best_at)
    at = int(largest(if_greater(largest(best), best, 0, best_at)))
    return at % _STRIDE - search, at // _STRIDE - search


@inlined
def fit_peak(score: np.ndarray, k: int, stride: int, min_bend: float, max_skew: float) -> tuple[float, ...]:
    """The step (u, v) from `k` to the top of a quadric through the scores around it, and its bend (uu, uv, vv)."""
    slope_u, slope_v = (score[k + 1] - score[k - 1]) / 2, (score[k + stride] - score[k - stride]) / 2
    bend_uu = max(2 * score[k] - score[k + 1] - score[k - 1], 0) + min_bend
    bend_vv = max(2 * score[k] - score[k + stride] - score[k - stride], 0) + min_bend
    bend_uv = (score[k + stride - 1] + score[k - stride + 1] - score[k + stride + 1] - score[k - stride - 1]) / 4
    limit = max_skew * math.sqrt(bend_uu * bend_vv)
    bend_uv = min(max(bend_uv, -limit), limit)
    determinant = bend_uu * bend_vv - bend_uv**2
    du, dv = bend_vv * slope_u - bend_uv * slope_v, bend_uu * slope_v - bend_uv * slope_u
    return du / determinant, dv / determinant, bend_uu, bend_uv, bend_vv


@lean
def _peak(score: np.ndarray, search: int, best_u: int, best_v: int) -> Match:
    if max(abs(best_u), abs(best_v)) >= search:
        return Match(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    k = (best_v + search) * _STRIDE + best_u + search
    du, dv, bend_uu, bend_uv, bend_vv = fit_peak(score, k, _STRIDE, 0.002, 0.97)
    slope_u, slope_v = (score[k + 1] - score[k - 1]) / 2, (score[k + _STRIDE] - score[k - _STRIDE]) / 2
    determinant = bend_uu * bend_vv - bend_uv**2
    shrink = 1 / max(abs(du), abs(dv), 1.0)
    du, dv = du * shrink, dv * shrink
    height = min(score[k] + (slope_u * du + slope_v * dv) / 2, 1.0)
    spread = (2 * (1 - height) + 0.03) / _INDEPENDENT_PIXELS / determinant
    return Match(height, best_u + du, best_v + dv, spread * bend_vv, -spread * bend_uv, spread * bend_uu)


@lean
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
    sure_score: float = 1.0,
) -> Match:
    """How far from `pixel` in `image` the patch at `key_pixel` in `key` lies. `blur` is in key pixels.

    A peak over `sure_score` close to `pixel` ends the search.
    """
    nothing = Match(-1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if not (0 <= pixel[0] < image.shape[1] and 0 <= pixel[1] < image.shape[0]):
        return nothing
    column, row = int(pixel[0] + 0.5), int(pixel[1] + 0.5)
    # Lanes read a little past the window's right side, so the image's last row is left out.
    room = min(column, row, image.shape[1] - 1 - column, image.shape[0] - 2 - row) - PATCH_RADIUS
    search = min(search_px, room, MAX_SEARCH_PX)
    # The patch takes the sub-pixel part, so a right prediction peaks on a whole pixel, where the fit has no bias.
    off_u, off_v = column - pixel[0], row - pixel[1]
    centre = key_pixel[0] + warp[0] * off_u + warp[1] * off_v, key_pixel[1] + warp[2] * off_u + warp[3] * off_v
    if search < 2 or not sample_patch(key, centre, warp, blur, scratch[0]):
        return nothing
    if normalize_patch(scratch[0]) < min_contrast:
        return nothing
    penalty = _CENTRE_BONUS / search**2
    if sure_score < 1 and search > _FIRST_SEARCH_PX:
        best_u, best_v = _score_shifts(image, column, row, _FIRST_SEARCH_PX, penalty, scratch)
        match = _peak(scratch[3], _FIRST_SEARCH_PX, best_u, best_v)
        if match.score > sure_score:
            return match
    best_u, best_v = _score_shifts(image, column, row, search, penalty, scratch)
    return _peak(scratch[3], search, best_u, best_v)


@lean
def measure_shear(
    image: np.ndarray, pixel: Pixel, match: Match, direction: Pixel, scratch: Scratch
) -> tuple[float, float, float, float, float]:
    """Right after a match: how the shift along `direction`, in its lengths, varies across the patch.

    Returns the information (uu, uv, vv) and the pull (u, v) on that variation per pixel.
    """
    key, found = scratch[0], scratch[1]
    if not sample_patch(
        image, (int(pixel[0] + 0.5) + match.du, int(pixel[1] + 0.5) + match.dv), NO_WARP, NO_BLUR, found
    ):
        return 0.0, 0.0, 0.0, 0.0, 0.0
    normalize_patch(found)
    weight = weight_u = weight_v = weight_uu = weight_uv = weight_vv = pull = pull_u = pull_v = misfit = spread(0)
    for at in range(PATCH, _AREA - PATCH, LANES):
        across = load(key, at + 1) - load(key, at - 1) + load(found, at + 1) - load(found, at - 1)
        down = load(key, at + PATCH) - load(key, at - PATCH) + load(found, at + PATCH) - load(found, at - PATCH)
        u, v, is_inner = load(_PATCH_U, at), load(_PATCH_V, at), load(_IS_INNER, at)
        slope = (across * (direction[0] / 4) + down * (direction[1] / 4)) * is_inner
        residual = (load(key, at) - load(found, at)) * is_inner
        slope_u, slope_v = slope * u, slope * v
        weight, weight_u, weight_v = weight + slope * slope, weight_u + slope * slope_u, weight_v + slope * slope_v
        weight_uu, weight_uv = weight_uu + slope_u * slope_u, weight_uv + slope_u * slope_v
        weight_vv, misfit = weight_vv + slope_v * slope_v, misfit + residual * residual
        pull, pull_u, pull_v = pull + slope * residual, pull_u + slope_u * residual, pull_v + slope_v * residual
    s, su, sv, r = total(weight) + 1e-9, float(total(weight_u)), float(total(weight_v)), float(total(pull))
    suu, suv, svv, ru, rv = total(weight_uu), total(weight_uv), total(weight_vv), total(pull_u), total(pull_v)
    scale = _INDEPENDENT_PIXELS / (total(misfit) + 0.02)
    # A shift of the whole patch is the match's own business, so it is taken out.
    return (
        scale * (suu - su * su / s),
        scale * (suv - su * sv / s),
        scale * (svv - sv * sv / s),
        scale * (ru - su * r / s),
        scale * (rv - sv * r / s),
    )
