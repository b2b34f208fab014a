"""Where a ray meets a surface, from two frames that may be a right angle apart."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import (
    Affine,
    Vector,
    affine_of,
    along,
    cross,
    dot,
    inverted,
    row_of,
    scaled,
    tangents,
    unit,
)
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, load, multiply_add, spread, total
from mer_tracker_ros.sync.measurements import FrameView
from mer_tracker_ros.tracking.matching.matcher import (
    NO_BLUR,
    PATCH,
    PATCH_RADIUS,
    RUNS_AT_ONCE,
    bilinear,
    correlate,
    normalize_patch,
    sample_patch,
)
from mer_tracker_ros.tracking.model.views import pixel_of

# How one view's patch may be stretched and sheared along the epipolar line in the other.
_STRETCHES = (0.45, 0.67, 1.0, 1.5, 2.2)
_SHEARS = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5)
_MIN_ANGLE, _MAX_ANGLE = 0.015, 2.1  # radians between the two rays
_MAX_RANGE_RATIO = 2.5
_MIN_FACING = 0.2
_SCAN_SPACING_PX, _FINE_SPACING_PX = 1.6, 1.6
_BRIGHTNESS_WEIGHT = 0.4  # cameras may expose differently, so brightness only settles close calls
_AREA = PATCH * PATCH
_MAX_COLUMNS, _PADDING = 1104, RUNS_AT_ONCE * LANES + PATCH
_PROMISING = 0.5  # a candidate under this is not worth a closer look


class Eye(NamedTuple):
    """A frame, or a level of one."""

    image: np.ndarray
    scale: float  # its pixels per raw pixel
    lens: np.ndarray
    camera_from_world: np.ndarray

    @classmethod
    def of(cls, view: FrameView, level: int) -> "Eye":
        return cls(view.pyramid[level], 0.5**level, view.viewpoint.lens, view.viewpoint.camera_from_world)


# A candidate is a row: the distance along the ray, the normal, and its score.
SCORE, CANDIDATE = 4, 5


@inlined
def _look(brightness: float, contrast: float) -> tuple[float, float]:
    return math.log(brightness + 20), math.log(contrast + 3)


@lean
def _sample(
    eye: Eye, pose: Affine, point: Vector, first: Vector, second: Vector, patch: np.ndarray
) -> tuple[float, float]:
    """The normalized patch on the plane through `point`; returns the logarithms of its brightness and contrast."""
    u, v = pixel_of(eye.lens, pose, point)
    u1, v1 = pixel_of(eye.lens, pose, along(point, first, 1.0))
    u2, v2 = pixel_of(eye.lens, pose, along(point, second, 1.0))
    warp = (u1 - u) * eye.scale, (u2 - u) * eye.scale, (v1 - v) * eye.scale, (v2 - v) * eye.scale
    if not sample_patch(eye.image, (u * eye.scale, v * eye.scale), warp, NO_BLUR, patch):
        return math.nan, math.nan
    sums = spread(0)
    for at in range(1, _AREA, LANES):
        sums = sums + load(patch, at)
    return _look(float(patch[0] + total(sums)) / _AREA, normalize_patch(patch))


@inlined
def _unlike(a: tuple[float, float], b: tuple[float, float]) -> float:
    return _BRIGHTNESS_WEIGHT * (2 * abs(a[0] - b[0]) + abs(a[1] - b[1]))


@lean
def agreement(a: Eye, b: Eye, point: Vector, normal: Vector, spacing_m: float, patches: np.ndarray) -> float:
    """The two views' correlation on a plane."""
    first, second = tangents(normal)
    first, second = scaled(first, spacing_m), scaled(second, spacing_m)
    look_a = _sample(a, affine_of(a.camera_from_world), point, first, second, patches[0])
    look_b = _sample(b, affine_of(b.camera_from_world), point, first, second, patches[1])
    if not look_a[0] + look_b[0] < math.inf:
        return -1.0
    products = spread(0)
    for at in range(1, _AREA, LANES):
        products = multiply_add(load(patches, at), load(patches, _AREA + at), products)
    return float(patches[0, 0] * patches[1, 0] + total(products)) - _unlike(look_a, look_b)


@inlined
def centre_of(eye: Eye) -> Vector:
    return inverted(affine_of(eye.camera_from_world))[3]


@kernel
def _strip(
    a: Eye, b: Eye, ray: Vector, near_m: float, far_m: float, spacing: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """What `b` shows along a ray from `a`, as PATCH rows; per column the angle between the rays; and their count."""
    strip, angles, count = np.zeros((PATCH, _MAX_COLUMNS), np.float32), np.empty(_MAX_COLUMNS), 0
    pose, origin, image = affine_of(b.camera_from_world), centre_of(a), b.image
    up, ahead_m, aside_m = _epipolar(a, b, ray)
    margin = (PATCH_RADIUS + 1) * spacing
    angle = max(math.atan2(aside_m, far_m - ahead_m) - margin, _MIN_ANGLE)
    last_angle = min(math.atan2(aside_m, near_m - ahead_m) + margin, _MAX_ANGLE)
    while angle < last_angle and count < _MAX_COLUMNS - _PADDING:
        sine = math.sin(angle)
        distance_m = ahead_m + aside_m * math.cos(angle) / sine
        range_ratio, point = distance_m * sine / aside_m, along(origin, ray, distance_m)
        u, v = pixel_of(b.lens, pose, point)
        u1, v1 = pixel_of(b.lens, pose, along(point, up, spacing * distance_m))
        u, v, du, dv = u * b.scale, v * b.scale, (u1 - u) * b.scale, (v1 - v) * b.scale
        reach = PATCH_RADIUS * max(abs(du), abs(dv))
        is_inside = reach <= u < image.shape[1] - 1 - reach and reach <= v < image.shape[0] - 1 - reach
        if is_inside and 1 / _MAX_RANGE_RATIO < range_ratio < _MAX_RANGE_RATIO:
            for i in range(PATCH):
                strip[i, count] = bilinear(image, u + (i - PATCH_RADIUS) * du, v + (i - PATCH_RADIUS) * dv) - 128
            angles[count], count = angle, count + 1
        elif count:
            break
        angle += spacing * max(range_ratio, 1 / _MAX_RANGE_RATIO)
    return strip, angles, count


@inlined
def _epipolar(a: Eye, b: Eye, ray: Vector) -> tuple[Vector, float, float]:
    """The normal of the plane through the ray and `b`, and how far `b` lies along the ray and beside it."""
    baseline = along(centre_of(b), centre_of(a), -1.0)
    up = unit(cross(baseline, ray))
    return up, dot(baseline, ray), dot(baseline, cross(ray, up))


@inlined
def _slant(index: int) -> tuple[float, float]:
    stretch = _STRETCHES[index // len(_SHEARS)]
    return stretch, _SHEARS[index % len(_SHEARS)] * math.sqrt(stretch)


@kernel
def _best_slants(a: Eye, ray: Vector, up: Vector, spacing: float, strip: np.ndarray, count: int) -> np.ndarray:
    """[2, count]: for the patch that begins at each column, the best score and the slant that gave it."""
    best, looks = np.full((2, count), -1.0, np.float32), np.empty((3, count), np.float32)
    sums = np.zeros((2, count + PATCH), np.float32)
    for i in range(PATCH):
        for k in range(count + PATCH - 1):
            sums[0, k], sums[1, k] = sums[0, k] + strip[i, k], sums[1, k] + strip[i, k] ** 2
    for k in range(count):
        grey, squares = 0.0, 0.0
        for j in range(PATCH):
            grey, squares = grey + sums[0, k + j], squares + sums[1, k + j]
        length = math.sqrt(max(squares - grey * grey / _AREA, 0.0) + 1)
        looks[0, k], looks[1, k] = _look(grey / _AREA + 128, length / PATCH)
        looks[2, k] = 1 / length
    pose, point, across = affine_of(a.camera_from_world), along(centre_of(a), ray, 1.0), cross(ray, up)
    patch, score = np.empty(_AREA, np.float32), np.empty(count + _PADDING, np.float32)
    for slant in range(len(_STRETCHES) * len(_SHEARS)):
        stretch, shear = _slant(slant)
        # The columns run towards `a`, against `across`.
        first, second = scaled(across, -spacing / stretch), scaled(along(up, across, -shear / stretch), spacing)
        look = _sample(a, pose, point, first, second, patch)
        if not look[0] < math.inf:
            continue
        for column in range(0, count, _PADDING - PATCH):
            correlate(patch, strip, _MAX_COLUMNS, column, LANES, score)
        for k in range(count):
            value = np.float32(score[k] * looks[2, k] - _unlike(look, (looks[0, k], looks[1, k])))
            best[1, k] = slant if value > best[0, k] else best[1, k]
            best[0, k] = max(value, best[0, k])
    return best


@kernel
def _scan(a: Eye, b: Eye, ray: Vector, near_m: float, far_m: float, wanted: int) -> np.ndarray:
    """The best candidates along a ray from `a`, between two distances; unused rows score -1."""
    found, spacing = np.full((wanted, CANDIDATE), -1.0), _SCAN_SPACING_PX / a.scale / a.lens[0]
    strip, angles, columns = _strip(a, b, ray, near_m, far_m, spacing)
    if columns < PATCH:
        return found
    up, ahead_m, aside_m = _epipolar(a, b, ray)
    best, count = _best_slants(a, ray, up, spacing, strip, columns + 1 - PATCH), 0
    while count < wanted:
        peak = int(np.argmax(best[0]))
        if not best[0, peak] > _PROMISING:
            break
        stretch, shear = _slant(int(best[1, peak]))
        angle = angles[peak + PATCH_RADIUS]
        normal = unit(along(along(scaled(ray, -math.sin(angle)), cross(ray, up), stretch - math.cos(angle)), up, shear))
        if -dot(normal, ray) > _MIN_FACING:
            found[count, 0], found[count, SCORE] = ahead_m + aside_m / math.tan(angle), best[0, peak]
            found[count, 1], found[count, 2], found[count, 3] = normal
            count += 1
        for k in range(max(peak - 3, 0), min(peak + 4, best.shape[1])):
            best[0, k] = -1
    return found


@lean
def climb(
    a: Eye, b: Eye, ray: Vector, distance_m: float, normal: Vector, rounds: int, patches: np.ndarray
) -> tuple[float, float, Vector]:
    """The best score, distance and normal near these, along a ray from `a`."""
    origin = centre_of(a)
    to_b = unit(along(centre_of(b), along(origin, ray, distance_m), -1.0))
    spacing_m = _FINE_SPACING_PX * distance_m / a.lens[0] / a.scale
    step_m = 0.5 * spacing_m / (math.sqrt(dot(cross(ray, to_b), cross(ray, to_b))) + 1e-3)
    best = agreement(a, b, along(origin, ray, distance_m), normal, spacing_m, patches)
    for attempt in range(rounds):
        axes, size = tangents(normal), 0.6**attempt
        for move in range(3):
            for sign in (size, -size):
                moved_m = distance_m + sign * step_m * (move == 0)
                tilted = unit(along(normal, axes[move // 2], 0.2 * sign * (move > 0)))
                if min(-dot(tilted, ray), dot(tilted, to_b)) > _MIN_FACING:
                    score = agreement(a, b, along(origin, ray, moved_m), tilted, spacing_m, patches)
                    if score > best:
                        best, distance_m, normal = score, moved_m, tilted
                        break
    return best if min(-dot(normal, ray), dot(normal, to_b)) > _MIN_FACING else -1.0, distance_m, normal


@kernel
def candidates_along(a: Eye, b: Eye, rays: np.ndarray, near_m: np.ndarray, far_m: np.ndarray, count: int) -> np.ndarray:
    """[rays, count, CANDIDATE] for directions from `a` in the world's axes. Unused rows score -1."""
    candidates, patches = np.empty((len(rays), count, CANDIDATE)), np.empty((2, _AREA), np.float32)
    for n in range(len(rays)):
        found = _scan(a, b, row_of(rays, n), near_m[n], far_m[n], count)
        for k in range(count):
            if found[k, SCORE] > _PROMISING:
                normal = found[k, 1], found[k, 2], found[k, 3]
                found[k, SCORE], found[k, 0], normal = climb(a, b, row_of(rays, n), found[k, 0], normal, 3, patches)
                found[k, 1], found[k, 2], found[k, 3] = normal
            else:
                found[k, 0] = found[k, SCORE] = -1
            for i in range(CANDIDATE):
                candidates[n, k, i] = found[k, i]
    return candidates
