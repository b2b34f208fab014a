"""Kernels that cut small pictures around a point, warp a stored look onto them and correlate the two.

A patch is PATCH cells wide, in a square of LANES, so that each of its rows is one run of lanes.
"""

import math

import numpy as np

from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import (
    BYTES,
    LANES,
    counting,
    if_greater,
    largest,
    load,
    load_bytes,
    multiply_add,
    root,
    spread,
    store,
)
from mer_tracker_ros.tracking.matching import matcher
from mer_tracker_ros.tracking.matching.matcher import (
    Pixel,
    Warp,
    correlate,
    fit_peak,
    normalize_patch,
    sample_lanes,
    warped,
)

SPACINGS_PX = (1.25, 2.0, 3.25, 5.5)  # of the four scales' cells
SCALES = len(SPACINGS_PX)
LEVELS = (0, 1, 1, 2)  # of the pyramid that they are cut from
EVENT_SPACING_PX = 3
PATCH, TEMPLATE, SHIFTS = 15, matcher.PATCH, matcher.RUNS_AT_ONCE  # sides, in cells
PEAK_CUES = 9
TEMPLATE_LANES = 6 * LANES  # a template's rows lie end to end in these
_CELLS = TEMPLATE * TEMPLATE
_CELL_V, _CELL_U = np.array(np.divmod(np.arange(TEMPLATE_LANES), TEMPLATE), np.float32) - TEMPLATE // 2
_MOST_TAPS = 5
_NEAR_BIAS = 0.006  # of the score per squared cell, so that an edge's peak does not slide along it
_MIN_BEND, _MAX_SKEW = 0.01, 0.95

# Its rows: a patch, two templates, the scores, a node's peaks, and each window's sum and length about its mean.
Scratch = np.ndarray
CUT, WARPED, SPARE, SCORES, PEAKS, _SUMS, _LENGTHS = range(7)


def new_scratch() -> Scratch:
    return np.zeros((7, LANES * LANES), np.float32)


@lean
def cut_patch(level: np.ndarray, scale: int, pixel: Pixel, patch: np.ndarray) -> None:
    """From the pyramid's level for that scale, whose border is repeated."""
    shrink = 1 / (1 << LEVELS[scale])
    step = SPACINGS_PX[scale] * shrink
    centre, warp = (pixel[0] * shrink, pixel[1] * shrink), (step, 0.0, 0.0, step)
    for row in range(PATCH):
        grey = sample_lanes(level, level.shape, centre, warp, counting() - PATCH // 2, spread(row - PATCH // 2))
        store(patch, row * LANES, grey)


@kernel
def cut_voxels(sums: tuple[np.ndarray, ...], uv: np.ndarray, flow_px: np.ndarray) -> np.ndarray:
    """Summed polarity [n, bins, PATCH, PATCH], newest first. The grid moves back by `flow_px` with each bin."""
    voxels, side = np.empty((len(uv), len(sums) - 1, PATCH, PATCH), np.int16), PATCH * EVENT_SPACING_PX
    lines, zero = np.zeros((PATCH, 2 * BYTES), np.uint8), load_bytes(np.zeros(BYTES, np.uint8), 0)
    for age in range(len(sums) - 1):
        newer, older = sums[age], sums[age + 1]
        height, width = newer.shape
        for n in range(len(uv)):
            left = min(max(round(uv[n, 0] - age * flow_px[n, 0]) - side // 2, -side), width)
            top = round(uv[n, 1] - age * flow_px[n, 1]) - side // 2
            first, end = max(-left, 0), min(width - left, side)
            for j in range(PATCH):
                line = zero
                for y in range(max(top + j * EVENT_SPACING_PX, 0), min(top + (j + 1) * EVENT_SPACING_PX, height)):
                    at = y * width + left + first
                    line = line + load_bytes(newer, at) - load_bytes(older, at)
                store(lines, j * 2 * BYTES, zero)
                store(lines, j * 2 * BYTES + first, line)
                store(lines, j * 2 * BYTES + end, zero)
            for j in range(PATCH):
                for i in range(PATCH):
                    a, b, c = lines[j, 3 * i], lines[j, 3 * i + 1], lines[j, 3 * i + 2]
                    voxels[n, age, j, i] = np.int8(a) + np.int8(b) + np.int8(c)
    return voxels


@lean
def warp_look(look: np.ndarray, centre: Pixel, warp: Warp, blur: Pixel, spacing_px: float, out: np.ndarray) -> None:
    """A template from a look's patches [SCALES, LANES, LANES]. `blur` is in the template's pixels.

    Unlike the matcher's keys, a look is small, so its border is repeated where the template leaves it.
    """
    smear_u, smear_v = warped(warp, blur[0], blur[1])
    stretch = math.sqrt(max(warp[0] ** 2 + warp[1] ** 2, warp[2] ** 2 + warp[3] ** 2))
    reach_px = stretch * spacing_px * (TEMPLATE // 2) + 0.4 * math.sqrt(smear_u**2 + smear_v**2)
    scale = 0  # the finest that holds the whole template
    while scale + 1 < SCALES and SPACINGS_PX[scale] * (PATCH // 2) < reach_px:
        scale += 1
    taps = min(1 + int(math.sqrt(blur[0] ** 2 + blur[1] ** 2) / spacing_px / 1.5), _MOST_TAPS)
    patch, per_px, weight = look[scale], 1 / SPACINGS_PX[scale], 1 / taps
    for tap in range(taps):
        phase = (tap + 0.5) / taps - 0.5
        u, v = PATCH // 2 + (centre[0] + phase * smear_u) * per_px, PATCH // 2 + (centre[1] + phase * smear_v) * per_px
        for at in range(0, TEMPLATE_LANES, LANES):
            right, down = load(_CELL_U, at) * (spacing_px * per_px), load(_CELL_V, at) * (spacing_px * per_px)
            grey = sample_lanes(patch, (PATCH, PATCH), (u, v), warp, right, down)
            store(out, at, multiply_add(grey, weight, load(out, at)) if tap else grey * weight)


@lean
def measure_windows(scratch: Scratch, noise: float) -> None:
    """Readies the CUT patch for `score_shifts`."""
    patch, sums, lengths = scratch[CUT], scratch[_SUMS], scratch[_LENGTHS]
    level = patch[PATCH // 2 * (LANES + 1)]  # keeps the squares small enough for float32
    for at in range(0, PATCH * LANES, LANES):
        store(patch, at, load(patch, at) - level)
    for first in range(0, SHIFTS * LANES, LANES):
        plain = squares = spread(0)
        for at in range(first, first + TEMPLATE * LANES, LANES):
            plain, squares = plain + load(patch, at), multiply_add(load(patch, at), load(patch, at), squares)
        store(sums, first, plain)
        store(lengths, first, squares)
    for first in range(0, SHIFTS * LANES, LANES):
        plain = squares = spread(0)
        for at in range(first, first + TEMPLATE):
            plain, squares = plain + load(sums, at), squares + load(lengths, at)
        store(lengths, first, root(squares - plain * plain * (1 / _CELLS) + _CELLS * noise**2))


@lean
def score_shifts(scratch: Scratch, noise: float, cues: np.ndarray) -> tuple[float, float, float, float, float]:
    """Fills the SCORES with the normalized cross-correlation of the WARPED template and the CUT patch.

    Returns the peak's place in cells and its curvature (uu, uv, vv), and describes it in PEAK_CUES `cues`.
    """
    scores, lengths, middle = scratch[SCORES], scratch[_LENGTHS], SHIFTS // 2
    contrast = normalize_patch(scratch[WARPED])
    with_noise = math.sqrt(contrast**2 + noise**2)
    correlate(scratch[WARPED], scratch[CUT], LANES, 0, LANES, scores)
    best, best_at, du = spread(-2), spread(0), counting() - middle
    for row in range(SHIFTS):
        found = load(scores, row * LANES) * (contrast / with_noise) / load(lengths, row * LANES)
        found = if_greater(du, middle, -1, found)
        store(scores, row * LANES, found)
        merit = found - multiply_add(du, du, (row - middle) ** 2) * _NEAR_BIAS
        best_at = if_greater(merit, best, counting() + row * LANES, best_at)
        best = if_greater(merit, best, merit, best)
    row, column = divmod(int(largest(if_greater(largest(best), best, 0, best_at))), LANES)
    rivals, aside = spread(-1), (counting() - column) * (counting() - column)
    for other in range(SHIFTS):
        found = if_greater(aside + (other - row) ** 2, 3, load(scores, other * LANES), -1)
        rivals = if_greater(found, rivals, found, rivals)
    j, i = min(max(row, 1), SHIFTS - 2), min(max(column, 1), SHIFTS - 2)
    step_u, step_v, uu, uv, vv = fit_peak(scores, j * LANES + i, LANES, _MIN_BEND, _MAX_SKEW)
    u = min(max(i + step_u, column - 0.7), column + 0.7) - middle
    v = min(max(j + step_v, row - 0.7), row + 0.7) - middle
    peak, centre = scores[row * LANES + column], scores[middle * (LANES + 1)]
    cues[0], cues[1] = -_log(1.02 - min(peak, 1.0)) - 1, -_log(1.02 - min(centre, 1.0)) - 1
    cues[2], cues[3], cues[4] = 3 * (peak - largest(rivals)), math.sqrt(u * u + v * v) / 2, j != row or i != column
    cues[5], cues[6] = _log(uu + vv) / 2 + 1, 4 * (uu * vv - uv * uv) / (uu + vv) ** 2
    cues[7], cues[8] = _log(with_noise / noise) / 2, _log(lengths[middle * (LANES + 1)] / (TEMPLATE * with_noise))
    return u, v, uu, uv, vv


@inlined
def _log(value: float) -> float:
    return math.log(np.float32(value))
