"""Whether a point still looks, where it rests, as it did when it came to rest there."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, inverted, map_point, row_of, tangents, unit
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.matching.matcher import PATCH, sample_patch
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import camera_from_world, parts_from_camera, pixel_of
from mer_tracker_ros.tracking.model.visibility import find_occluders, is_hidden

LEVEL = 1  # half resolution halves the noise and forgives a little blur
CHANGED, UNKNOWN, BLANK, SAME = -2, 0, 1, 2  # votes; a blank patch that stays blank says little
_MARGIN = 0.4  # of an occluder's radius: its hull is too small, and its blur reaches further still
_TOLERANCE_PX = 0.4  # of that level
_RETAKE = math.cos(math.radians(1.5))  # a moving camera renews its patch before parallax changes it


class RestLooks(NamedTuple):
    """One camera's memory of N points."""

    patch: np.ndarray  # float32 [N, PATCH * PATCH]
    direction: np.ndarray  # [N, 3], from the point to the camera when the patch was taken; zero before that
    vote: np.ndarray  # int8 [N], the latest


def new_looks(count: int) -> RestLooks:
    return RestLooks(np.zeros((count, PATCH * PATCH), np.float32), np.zeros((count, 3)), np.zeros(count, np.int8))


@kernel
def image_noise(image: np.ndarray) -> float:
    """Of one pixel, in grey levels, from the smoothest of a grid of blocks."""
    rows, columns = image.shape[0] // 24, image.shape[1] // 24
    histogram = np.zeros(256, np.int64)
    for row in range(rows):
        for column in range(columns):
            total = 0.0
            for y in range(24 * row, 24 * row + 8, 2):
                for x in range(24 * column, 24 * column + 8, 2):
                    total += (float(image[y, x]) - image[y, x + 1] - image[y + 1, x] + image[y + 1, x + 1]) ** 2
            histogram[min(int(8 * math.sqrt(total / 64)), 255)] += 1
    below = 0
    for level in range(1, 256):  # clipped blocks have no noise at all
        below += histogram[level]
        if 4 * below >= rows * columns - histogram[0]:
            return level / 8
    return 0.0


@lean
def _compare(old: np.ndarray, new: np.ndarray, noise: float, tolerance_px: float) -> int:
    old_mean, new_mean = 0.0, 0.0
    for k in range(PATCH * PATCH):
        old_mean, new_mean = old_mean + old[k], new_mean + new[k]
    gain = min(max(new_mean / (old_mean + 1), 0.85), 1.18)  # flicker and auto-exposure
    difference, slope = 0.0, 0.0
    for i in range(PATCH - 1):
        for k in range(i * PATCH, (i + 1) * PATCH - 1):
            difference += (new[k] - gain * old[k]) ** 2
            slope += (old[k + 1] - old[k]) ** 2 + (old[k + PATCH] - old[k]) ** 2
    difference, slope = difference / (PATCH - 1) ** 2, slope / (PATCH - 1) ** 2 / 2
    if difference > noise**2 + tolerance_px**2 * slope:
        return CHANGED
    return SAME if slope > 0.5 * noise**2 else BLANK


@kernel
def vote_on_stillness(
    looks: RestLooks,
    image: np.ndarray,
    viewpoint: Viewpoint,
    scene: Scene,
    means: np.ndarray,
    part_of: np.ndarray,
    rest_xyz: np.ndarray,
    may_take: np.ndarray,
) -> None:
    """Update `looks` from a frame's LEVEL. A point's first patch is taken only if `may_take` says it is in place."""
    pose, later = camera_from_world(viewpoint, 0.0), camera_from_world(viewpoint, 0.01)
    eye, lens, scale = inverted(pose)[3], viewpoint.lens, 0.5**LEVEL
    placement, noise = parts_from_camera(viewpoint, means), 1.2 + 2.0 * image_noise(image)
    patch = np.empty(PATCH * PATCH, np.float32)
    spare, count, occluders_of = np.empty(len(means), np.int64), 0, -1
    for n in range(len(part_of)):
        looks.vote[n] = UNKNOWN
        point, taken_from = row_of(rest_xyz, n), row_of(looks.direction, n)
        is_first = dot(taken_from, taken_from) == 0
        if is_first and not may_take[n]:
            continue
        if occluders_of != part_of[n]:
            count, occluders_of = find_occluders(scene, placement, part_of[n], _MARGIN, spare), part_of[n]
        if is_hidden(scene, placement, spare[:count], map_point(pose, point), _MARGIN):
            continue
        sight = along(eye, point, -1.0)
        step_m = math.sqrt(dot(sight, sight)) / lens[0] / scale
        # World-fixed axes, so that the patch does not turn with the camera.
        first, second = tangents(unit(sight) if is_first else taken_from)
        u, v = pixel_of(lens, pose, point)
        u1, v1 = pixel_of(lens, pose, along(point, first, step_m))
        u2, v2 = pixel_of(lens, pose, along(point, second, step_m))
        warp = (u1 - u) * scale, (u2 - u) * scale, (v1 - v) * scale, (v2 - v) * scale
        if not sample_patch(image, (u * scale, v * scale), warp, (0.0, 0.0), patch):
            continue
        if not is_first:
            next_u, next_v = pixel_of(lens, later, point)
            smear_px = 0.3 * scale * math.sqrt((next_u - u) ** 2 + (next_v - v) ** 2)
            looks.vote[n] = _compare(looks.patch[n], patch, noise, _TOLERANCE_PX + min(smear_px, 0.4))
        if is_first or (looks.vote[n] != CHANGED and dot(taken_from, unit(sight)) < _RETAKE):
            looks.direction[n, 0], looks.direction[n, 1], looks.direction[n, 2] = unit(sight)
            for k in range(PATCH * PATCH):
                looks.patch[n, k] = patch[k]
