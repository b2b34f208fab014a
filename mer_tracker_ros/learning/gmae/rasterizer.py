"""The renderer's kernels. A Gaussian's row holds its centre, its conic, its opacity and its colour.

Pictures are planes [n, 4, side, side + LANES], in pixels: lanes run on into the spare columns, which nothing reads.
"""

import math

import numpy as np

from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, Lanes, counting, if_greater, load, multiply_add, spread, store, total

REACH_SQUARED = 9.0  # in standard deviations
FLOOR = math.exp(-REACH_SQUARED / 2)  # taken off each Gaussian, so that it ends without a step
_LEAST_SHARE = 1e-12  # products of smaller ones would leave a float's normal range, and slow a CPU down
_SERIES = tuple(math.exp(-REACH_SQUARED / 16) / math.factorial(k) for k in reversed(range(8)))


@inlined
def _within(centre: float, variance: float, side: int) -> tuple[int, int]:
    reach = math.sqrt(REACH_SQUARED * variance)
    if not (centre + reach >= 0 and centre - reach <= side):  # also where either is NaN
        return 0, 0
    return math.ceil(max(centre - reach, 0.0)), int(min(centre + reach + 1, side))


@inlined
def _box(row: np.ndarray, side: int) -> tuple[int, int, int, int]:
    """The left, right, top and bottom of the pixels that a Gaussian may reach."""
    determinant = float(row[2]) * row[4] - float(row[3]) ** 2
    return *_within(row[0], row[4] / determinant, side), *_within(row[1], row[2] / determinant, side)


@inlined
def _height(row: np.ndarray, dx: Lanes, dy: Lanes) -> Lanes:
    """The Gaussian, or zero past its reach. It is the fourth power of a short series, as lanes have no exponential."""
    power = multiply_add(dx, multiply_add(dx, row[2], 2 * row[3] * dy), row[4] * dy * dy)
    x, series = multiply_add(power, -1 / 8, REACH_SQUARED / 16), spread(_SERIES[0])
    for k in range(1, len(_SERIES)):
        series = multiply_add(series, x, _SERIES[k])
    return if_greater(REACH_SQUARED, power, series * series * (series * series), 0)


@lean
def draw(rows: np.ndarray, order: np.ndarray, pictures: np.ndarray) -> None:
    side, stride = pictures.shape[2:]
    for n in range(len(rows)):
        picture, plane = pictures[n], side * stride
        for g in order[n]:
            row = rows[n, g]
            left, right, top, bottom = _box(row, side)
            for u in range(left, right, LANES):
                dx = counting() + (u - row[0])
                for v in range(top, bottom):
                    at, height = v * stride + u, _height(row, dx, v - row[1])
                    cover = load(picture, 3 * plane + at)
                    weight = if_greater(height, 0, (height - FLOOR) * row[5], 0) * (1 - cover)
                    store(picture, 3 * plane + at, cover + weight)
                    for k in range(3):
                        store(picture, k * plane + at, multiply_add(weight, row[6 + k], load(picture, k * plane + at)))


@kernel
def shares_at(rows: np.ndarray, order: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[G, N]: each Gaussian's share in the colour at the points [2, N], which are whole runs of lanes."""
    shares, light = np.empty((len(rows), points.shape[1]), np.float32), np.ones(points.shape[1], np.float32)
    x, y = points[0], points[1]
    for g in order:
        row, own = rows[g], shares[g]
        for at in range(0, len(light), LANES):
            height = _height(row, load(x, at) - row[0], load(y, at) - row[1])
            weight = if_greater(height, 0, (height - FLOOR) * row[5], 0) * load(light, at)
            store(own, at, if_greater(weight, _LEAST_SHARE, weight, 0))
            store(light, at, load(light, at) - weight)
    return shares


@kernel
def draw_backward(rows: np.ndarray, order: np.ndarray, by_picture: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Front to back again. `behind` is each pixel's gradient times the colour that is still to be drawn."""
    by_row = np.empty_like(rows)
    for n in range(len(rows)):
        light = np.ones_like(behind[n])
        for g in order[n]:
            _pull(rows[n, g], by_picture[n], light, behind[n], by_row[n, g])
    return by_row


@inlined
def _pull(row: np.ndarray, by_picture: np.ndarray, light: np.ndarray, behind: np.ndarray, by_row: np.ndarray) -> None:
    (side, stride), plane, opacity = light.shape, light.size, row[5]
    left, right, top, bottom = _box(row, side)
    on_x = on_y = on_xx = on_xy = on_yy = by_opacity = by_blue = by_green = by_red = spread(0)
    for u in range(left, right, LANES):
        dx = counting() + (u - row[0])
        for v in range(top, bottom):
            at, dy = v * stride + u, v - row[1]
            height, lit = _height(row, dx, dy), load(light, at)
            raised = if_greater(height, 0, height - FLOOR, 0)
            blue, green, red = load(by_picture, at), load(by_picture, plane + at), load(by_picture, 2 * plane + at)
            own = blue * row[6] + green * row[7] + red * row[8] + load(by_picture, 3 * plane + at)
            weight = raised * opacity * lit
            rest = load(behind, at) - weight * own
            by_alpha = lit * own - rest / (1 - raised * opacity)
            store(behind, at, rest)
            store(light, at, lit - weight)
            by_blue, by_green, by_red = by_blue + weight * blue, by_green + weight * green, by_red + weight * red
            by_opacity, by_power = by_opacity + by_alpha * raised, by_alpha * opacity * height
            on_x, on_y = on_x + by_power * dx, on_y + by_power * dy
            on_xx, on_xy, on_yy = on_xx + by_power * dx * dx, on_xy + by_power * dx * dy, on_yy + by_power * dy * dy
    by_row[0], by_row[1] = row[2] * total(on_x) + row[3] * total(on_y), row[3] * total(on_x) + row[4] * total(on_y)
    by_row[2], by_row[3], by_row[4] = -total(on_xx) / 2, -total(on_xy), -total(on_yy) / 2
    by_row[5], by_row[6], by_row[7], by_row[8] = total(by_opacity), total(by_blue), total(by_green), total(by_red)
