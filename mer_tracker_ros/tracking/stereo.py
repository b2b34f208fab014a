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
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.matcher import NO_BLUR, PATCH, normalize_patch, sample_patch
from mer_tracker_ros.tracking.scene import pixel_of

# How one view's patch may be stretched and sheared along the epipolar line in the other.
_STRETCHES = (0.45, 0.67, 1.0, 1.5, 2.2)
_SHEARS = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5)
_MIN_ANGLE, _MAX_ANGLE = 0.015, 2.1  # radians between the two rays
_MAX_RANGE_RATIO = 2.5
_MIN_FACING = 0.2
_SCAN_SPACING_PX, _FINE_SPACING_PX = 1.6, 1.6
_BRIGHTNESS_WEIGHT = 0.4  # cameras may expose differently, so brightness only settles close calls
_AREA = PATCH * PATCH
_LANES = 64
_PROMISING = 0.5  # a candidate under this is not worth a closer look


class Eye(NamedTuple):
    """A frame, or a level of one."""

    image: np.ndarray
    scale: float  # its pixels per raw pixel
    lens: np.ndarray
    camera_from_world: np.ndarray


# A candidate is a row: the distance along the ray, the normal, and its score.
SCORE, CANDIDATE = 4, 5


@kernel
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
    total = np.float32(0)
    for k in range(_AREA):
        total += patch[k]
    return math.log(total / _AREA + 20), math.log(normalize_patch(patch) + 3)


@kernel
def _unlike(a: tuple[float, float], b: tuple[float, float]) -> float:
    return _BRIGHTNESS_WEIGHT * (2 * abs(a[0] - b[0]) + abs(a[1] - b[1]))


@kernel
def _agreement(a: Eye, b: Eye, point: Vector, normal: Vector, spacing_m: float, patches: np.ndarray) -> float:
    """The two views' correlation on a plane."""
    first, second = tangents(normal)
    first, second = scaled(first, spacing_m), scaled(second, spacing_m)
    look_a = _sample(a, affine_of(a.camera_from_world), point, first, second, patches[0])
    look_b = _sample(b, affine_of(b.camera_from_world), point, first, second, patches[1])
    if not look_a[0] + look_b[0] < math.inf:
        return -1.0
    correlation = np.float32(0)
    for k in range(_AREA):
        correlation += patches[0, k] * patches[1, k]
    return float(correlation) - _unlike(look_a, look_b)


@kernel
def centre_of(eye: Eye) -> Vector:
    return inverted(affine_of(eye.camera_from_world))[3]


@kernel
def _scan(a: Eye, b: Eye, ray: Vector, near_m: float, far_m: float, count: int) -> np.ndarray:
    """The best `count` candidates along a ray from `a`, between two distances; unused rows score -1."""
    found = np.zeros((count, CANDIDATE))
    for n in range(count):
        found[n, SCORE] = -1
    pose_a, pose_b, origin = affine_of(a.camera_from_world), affine_of(b.camera_from_world), centre_of(a)
    baseline = along(centre_of(b), origin, -1.0)
    up = unit(cross(baseline, ray))
    across = cross(ray, up)  # from the ray towards b
    ahead_m, aside_m = dot(baseline, ray), dot(baseline, across)
    spacing = _SCAN_SPACING_PX / a.scale / a.lens[0]
    templates, looks = (
        np.zeros((len(_STRETCHES) * len(_SHEARS), _AREA), np.float32),
        np.empty((len(_STRETCHES) * len(_SHEARS), 2)),
    )
    for h in range(len(templates)):
        stretch, shear = (
            _STRETCHES[h // len(_SHEARS)],
            _SHEARS[h % len(_SHEARS)] * math.sqrt(_STRETCHES[h // len(_SHEARS)]),
        )
        first, second = scaled(across, spacing / stretch), scaled(along(up, across, -shear / stretch), spacing)
        looks[h, 0], looks[h, 1] = _sample(a, pose_a, along(origin, ray, 1.0), first, second, templates[h])
    patch, step, last = np.empty(_AREA, np.float32), spacing * 0.8, 0
    # One column per template, padded to whole vectors, so that all are correlated at once.
    columns, correlations = np.zeros((_AREA, _LANES), np.float32), np.empty(_LANES, np.float32)
    for h in range(len(templates)):
        for k in range(_AREA):
            columns[k, h] = templates[h, k]
    # Equal steps in the angle between the rays are about equal steps along b's epipolar line.
    angle = max(math.atan2(aside_m, far_m - ahead_m), _MIN_ANGLE) - step
    last_angle = -1.0
    while angle < min(math.atan2(aside_m, near_m - ahead_m), _MAX_ANGLE):
        angle += step
        cosine, sine = math.cos(angle), math.sin(angle)
        distance_m = ahead_m + aside_m * cosine / sine
        if not 1 / _MAX_RANGE_RATIO < distance_m * sine / aside_m < _MAX_RANGE_RATIO:
            continue
        across_b = along(scaled(across, cosine), ray, sine)
        point = along(origin, ray, distance_m)
        look = _sample(
            b, pose_b, point, scaled(across_b, spacing * distance_m), scaled(up, spacing * distance_m), patch
        )
        if not look[0] < math.inf:
            continue
        correlations.fill(0)
        for k in range(_AREA):
            value = patch[k]
            for h in range(len(correlations)):
                correlations[h] += columns[k, h] * value
        # One candidate per peak: it replaces its neighbour on the line, or else the worst.
        slot = last
        if angle - last_angle > 3.5 * step:
            for n in range(count):
                slot = n if found[n, SCORE] < found[slot, SCORE] else slot
        for h in range(len(templates)):
            score = correlations[h] - _unlike(look, (looks[h, 0], looks[h, 1]))
            if score > found[slot, SCORE]:
                stretch = _STRETCHES[h // len(_SHEARS)]
                shear = _SHEARS[h % len(_SHEARS)] * math.sqrt(stretch)
                normal = unit(along(along(scaled(ray, -sine), across, stretch - cosine), up, shear))
                if -dot(normal, ray) > _MIN_FACING:
                    found[slot, 0], found[slot, SCORE], last, last_angle = distance_m, score, slot, angle
                    found[slot, 1], found[slot, 2], found[slot, 3] = normal
    return found


@kernel
def climb(
    a: Eye, b: Eye, ray: Vector, distance_m: float, normal: Vector, rounds: int, patches: np.ndarray
) -> tuple[float, float, Vector]:
    """The best score, distance and normal near these, along a ray from `a`."""
    origin = centre_of(a)
    to_b = unit(along(centre_of(b), along(origin, ray, distance_m), -1.0))
    spacing_m = _FINE_SPACING_PX * distance_m / a.lens[0] / a.scale
    step_m = 0.5 * spacing_m / (math.sqrt(dot(cross(ray, to_b), cross(ray, to_b))) + 1e-3)
    best = _agreement(a, b, along(origin, ray, distance_m), normal, spacing_m, patches)
    for attempt in range(rounds):
        axes, size = tangents(normal), 0.6**attempt
        for move in range(3):
            for sign in (size, -size):
                moved_m = distance_m + sign * step_m * (move == 0)
                tilted = unit(along(normal, axes[move // 2], 0.2 * sign * (move > 0)))
                if min(-dot(tilted, ray), dot(tilted, to_b)) > _MIN_FACING:
                    score = _agreement(a, b, along(origin, ray, moved_m), tilted, spacing_m, patches)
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
