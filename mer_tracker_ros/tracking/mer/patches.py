"""Kernels that cut small pictures around the points, warp a stored look onto them and correlate the two."""

import math

import numpy as np

from mer_tracker_ros.jit import kernel

SPACINGS_PX = np.array([1.25, 2.0, 3.25, 5.5])  # of the four scales' cells
_LEVELS = np.array([0, 1, 1, 2])  # of the pyramid that they are cut from
EVENT_SPACING_PX = 3
PATCH, TEMPLATE, SHIFTS = 15, 9, 7  # sides, in cells
PEAK_CUES = 9
_MOST_TAPS = 5
_NEAR_BIAS = 0.006  # of the score per squared cell, so that an edge's peak does not slide along it


@kernel
def cut_patches(levels: tuple[np.ndarray, ...], uv: np.ndarray) -> np.ndarray:
    """Grey [n, scales, PATCH, PATCH] around the pixels, from a pyramid's first three levels."""
    patches = np.empty((len(uv), len(SPACINGS_PX), PATCH, PATCH), np.float32)
    left, right, across = np.empty(PATCH, np.uint64), np.empty(PATCH, np.uint64), np.empty(PATCH, np.float32)
    for scale in range(len(SPACINGS_PX)):
        image, shrink = levels[_LEVELS[scale]], 0.5 ** _LEVELS[scale]
        height, width = image.shape
        for n in range(len(uv)):
            for i in range(PATCH):
                x = min(max((uv[n, 0] + (i - PATCH // 2) * SPACINGS_PX[scale]) * shrink, 0.0), width - 1.0)
                left[i], right[i], across[i] = int(x), min(int(x) + 1, width - 1), x - int(x)
            for j in range(PATCH):
                y = min(max((uv[n, 1] + (j - PATCH // 2) * SPACINGS_PX[scale]) * shrink, 0.0), height - 1.0)
                top, bottom, down = np.uint64(y), np.uint64(min(int(y) + 1, height - 1)), np.float32(y - int(y))
                for i in range(PATCH):
                    a, b = np.float32(image[top, left[i]]), np.float32(image[top, right[i]])
                    c, d = np.float32(image[bottom, left[i]]), np.float32(image[bottom, right[i]])
                    upper = a + across[i] * (b - a)
                    patches[n, scale, j, i] = upper + down * (c + across[i] * (d - c) - upper)
    return patches


@kernel
def cut_voxels(sums: tuple[np.ndarray, ...], uv: np.ndarray, flow_px: np.ndarray) -> np.ndarray:
    """Summed polarity [n, bins, PATCH, PATCH], newest first. The grid moves back by `flow_px` with each bin."""
    voxels, side = np.zeros((len(uv), len(sums) - 1, PATCH, PATCH), np.float32), PATCH * EVENT_SPACING_PX
    line = np.empty(side, np.int16)
    for age in range(len(sums) - 1):
        newer, older = sums[age], sums[age + 1]
        height, width = newer.shape
        for n in range(len(uv)):
            left, top = (
                round(uv[n, 0] - age * flow_px[n, 0]) - side // 2,
                round(uv[n, 1] - age * flow_px[n, 1]) - side // 2,
            )
            first, end = max(-left, 0), min(width - left, side)
            for j in range(PATCH):
                line[:] = 0
                for y in range(max(top + j * EVENT_SPACING_PX, 0), min(top + (j + 1) * EVENT_SPACING_PX, height)):
                    after, before, out = newer[y, left + first :], older[y, left + first :], line[first:]
                    for x in range(end - first):
                        out[x] += np.int8(after[x] - before[x])
                for i in range(PATCH):
                    for x in range(EVENT_SPACING_PX):
                        voxels[n, age, j, i] += line[i * EVENT_SPACING_PX + x]
    return voxels


@kernel
def warp_looks(
    looks: np.ndarray, rows: np.ndarray, affine: np.ndarray, blur_px: np.ndarray, spacings_px: np.ndarray
) -> np.ndarray:
    """Templates [n, spacings, TEMPLATE, TEMPLATE] from stored patches, smeared over `blur_px`.

    `affine` [n, 2, 3] takes an offset in the template's pixels to one in the stored patch's.
    """
    cells = TEMPLATE * TEMPLATE
    templates, flat = np.zeros((len(rows), len(spacings_px), cells), np.float32), looks.reshape(-1)
    grid_x = (np.arange(cells) % TEMPLATE - TEMPLATE // 2).astype(np.float32)
    grid_y = (np.arange(cells) // TEMPLATE - TEMPLATE // 2).astype(np.float32)
    corner, across, down = np.empty(cells, np.int32), np.empty(cells, np.float32), np.empty(cells, np.float32)
    for n in range(len(rows)):
        a, length_px = affine[n], math.hypot(blur_px[n, 0], blur_px[n, 1])
        blur_x, blur_y = (
            a[0, 0] * blur_px[n, 0] + a[0, 1] * blur_px[n, 1],
            a[1, 0] * blur_px[n, 0] + a[1, 1] * blur_px[n, 1],
        )
        stretch = max(math.hypot(a[0, 0], a[0, 1]), math.hypot(a[1, 0], a[1, 1]))
        for s, spacing_px in enumerate(spacings_px):
            reach_px = stretch * spacing_px * (TEMPLATE // 2) + 0.4 * math.hypot(blur_x, blur_y)
            scale = 0  # the finest that holds the whole template
            while scale + 1 < len(SPACINGS_PX) and SPACINGS_PX[scale] * (PATCH // 2) < reach_px:
                scale += 1
            taps, per_px = min(1 + int(length_px / spacing_px / 1.5), _MOST_TAPS), 1 / SPACINGS_PX[scale]
            first, step = (rows[n] * len(SPACINGS_PX) + scale) * PATCH * PATCH, spacing_px * per_px
            xx, xy = np.float32(a[0, 0] * step), np.float32(a[0, 1] * step)
            yx, yy = np.float32(a[1, 0] * step), np.float32(a[1, 1] * step)
            for tap in range(taps):
                along = (tap + 0.5) / taps - 0.5
                x0 = np.float32(PATCH // 2 + (a[0, 2] + along * blur_x) * per_px)
                y0 = np.float32(PATCH // 2 + (a[1, 2] + along * blur_y) * per_px)
                for k in range(cells):
                    x, y = _inside(x0 + xx * grid_x[k] + xy * grid_y[k]), _inside(y0 + yx * grid_x[k] + yy * grid_y[k])
                    corner[k] = np.int32(y) * PATCH + np.int32(x)
                    across[k], down[k] = x - np.floor(x), y - np.floor(y)
                for k in range(cells):
                    at = first + corner[k]
                    p, q = np.float32(flat[np.uint64(at)]), np.float32(flat[np.uint64(at + 1)])
                    r, t = np.float32(flat[np.uint64(at + PATCH)]), np.float32(flat[np.uint64(at + PATCH + 1)])
                    upper = p + across[k] * (q - p)
                    templates[n, s, k] += (upper + down[k] * (r + across[k] * (t - r) - upper)) * np.float32(1 / taps)
    return templates.reshape(len(rows), len(spacings_px), TEMPLATE, TEMPLATE)


@kernel
def _inside(cell: np.float32) -> np.float32:
    """Also for NaN."""
    return min(cell, np.float32(PATCH - 1.001)) if cell > 0 else np.float32(0)


@kernel
def correlate(patches: np.ndarray, templates: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalized cross-correlation of [n, PATCH, PATCH] with [n, k, TEMPLATE, TEMPLATE].

    Gives maps [n, k, SHIFTS, SHIFTS], and per map its peak's x and y in cells, curvature (xx, xy, yy) and PEAK_CUES.
    """
    count, looks, cells = len(patches), templates.shape[1], TEMPLATE * TEMPLATE
    maps, peaks = (
        np.empty((count, looks, SHIFTS, SHIFTS), np.float32),
        np.empty((count, looks, 5 + PEAK_CUES), np.float32),
    )
    # Rows lie end to end, so that every sum over the shifts is one long loop, which is vectorized.
    span, rows_span = 112, 112 + (TEMPLATE - 1) * PATCH
    patch, products = np.zeros(256, np.float32), np.empty(span, np.float32)
    row_sums, sums = np.empty((2, rows_span), np.float32), np.empty((2, span), np.float32)
    for n in range(count):
        for j in range(PATCH):
            for i in range(PATCH):
                patch[j * PATCH + i] = patches[n, j, i] - patches[n, PATCH // 2, PATCH // 2]
        row_sums[:], sums[:] = 0, 0
        for i in range(TEMPLATE):
            for at in range(rows_span):
                value = patch[np.uint64(at + i)]
                row_sums[0, at] += value
                row_sums[1, at] += value * value
        for j in range(TEMPLATE):
            for at in range(span):
                sums[0, at] += row_sums[0, np.uint64(at + j * PATCH)]
                sums[1, at] += row_sums[1, np.uint64(at + j * PATCH)]
        for at in range(span):
            spread = max(sums[1, at] - sums[0, at] ** 2 / np.float32(cells), np.float32(0))
            sums[1, at] = np.sqrt(spread + np.float32(cells * noise**2))
        for look in range(looks):
            mean, spread = np.float32(templates[n, look].mean()), np.float32(cells * noise**2)
            products[:] = 0
            for j in range(TEMPLATE):
                for i in range(TEMPLATE):
                    weight = templates[n, look, j, i] - mean
                    spread += weight * weight
                    for at in range(span):
                        products[at] += weight * patch[np.uint64(at + j * PATCH + i)]
            spread = np.sqrt(spread)
            for j in range(SHIFTS):
                for i in range(SHIFTS):
                    maps[n, look, j, i] = products[j * PATCH + i] / (sums[1, j * PATCH + i] * spread)
            _describe_peak(maps[n, look], peaks[n, look])
            peaks[n, look, -2] = math.log(spread / (noise * TEMPLATE)) / 2
            peaks[n, look, -1] = math.log(sums[1, SHIFTS // 2 * (PATCH + 1)] / spread)
    return maps, peaks


@kernel
def _describe_peak(scores: np.ndarray, out: np.ndarray) -> None:
    middle, best, row, column = SHIFTS // 2, -2.0, 0, 0
    for j in range(SHIFTS):
        for i in range(SHIFTS):
            score = scores[j, i] - _NEAR_BIAS * ((j - middle) ** 2 + (i - middle) ** 2)
            if score > best:
                best, row, column = score, j, i
    rival = -1.0
    for j in range(SHIFTS):
        for i in range(SHIFTS):
            if abs(j - row) > 1 or abs(i - column) > 1:
                rival = max(rival, scores[j, i])
    j, i = min(max(row, 1), SHIFTS - 2), min(max(column, 1), SHIFTS - 2)
    xx = max(2 * scores[j, i] - scores[j, i - 1] - scores[j, i + 1], 0.0) + 0.01
    yy = max(2 * scores[j, i] - scores[j - 1, i] - scores[j + 1, i], 0.0) + 0.01
    xy = (scores[j - 1, i + 1] + scores[j + 1, i - 1] - scores[j - 1, i - 1] - scores[j + 1, i + 1]) / 4
    xy = min(max(xy, -0.95 * math.sqrt(xx * yy)), 0.95 * math.sqrt(xx * yy))
    slope_x, slope_y = (scores[j, i + 1] - scores[j, i - 1]) / 2, (scores[j + 1, i] - scores[j - 1, i]) / 2
    determinant = xx * yy - xy * xy
    x = min(max(i + (yy * slope_x - xy * slope_y) / determinant, column - 0.7), column + 0.7) - middle
    y = min(max(j + (xx * slope_y - xy * slope_x) / determinant, row - 0.7), row + 0.7) - middle
    peak, centre = scores[row, column], scores[middle, middle]
    out[0], out[1], out[2], out[3], out[4] = x, y, xx, xy, yy
    out[5], out[6], out[7] = (
        -math.log(1.02 - min(peak, 1.0)) - 1,
        -math.log(1.02 - min(centre, 1.0)) - 1,
        3 * (peak - rival),
    )
    out[8], out[9] = math.hypot(x, y) / 2, j != row or i != column
    out[10], out[11] = math.log(xx + yy) / 2 + 1, 4 * determinant / (xx + yy) ** 2
