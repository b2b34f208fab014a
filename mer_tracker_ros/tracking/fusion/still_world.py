"""Whether a point still looks, where it rests, as it did when it came to rest there."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, inverted, map_point, row_of, tangents, unit
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, load, spread, total
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.matching.matcher import PATCH, sample_patch
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import camera_from_world, parts_from_camera, pixel_of
from mer_tracker_ros.tracking.model.visibility import find_occluders, is_hidden

LEVEL = 1  # half resolution halves the noise and forgives a little blur
CHANGED, UNKNOWN, BLANK, SAME = -2, 0, 1, 2  # votes; a blank patch that stays blank says little
_MARGIN = 0.4  # of an occluder's radius: its hull is too small, and its blur reaches further still
_TOLERANCE_PX = 0.4  # of that level
_FIRST_COMPARED = PATCH - 1  # so that four runs of lanes end with the last row but one
_HAS_NEIGHBOURS = np.float32(np.arange(PATCH * PATCH) % PATCH < PATCH - 1)
_COMPARED = (PATCH - 1) * (PATCH - 2)
_LEFT_EVERY = 4  # frames, between the looks at a place that its point has left
_RETAKE = math.cos(math.radians(1.5))  # a moving camera renews its patch before parallax changes it


class RestLooks(NamedTuple):
    """What C cameras remember of N points."""

    patch: np.ndarray  # float32 [N, C, PATCH * PATCH]
    direction: np.ndarray  # [N, C, 3], from the point to the camera when the patch was taken; zero before that
    vote: np.ndarray  # int8 [N, C], the latest

    def forget(self, points: np.ndarray | slice, cameras: int | slice = slice(None)) -> None:
        self.direction[points, cameras], self.vote[points, cameras] = 0, UNKNOWN


def new_looks(count: int, cameras: int) -> RestLooks:
    patches = np.zeros((count, cameras, PATCH * PATCH), np.float32)
    return RestLooks(patches, np.zeros((count, cameras, 3)), np.zeros((count, cameras), np.int8))


@kernel
def image_noise(image: np.ndarray) -> float:
    """Of one pixel, in grey levels, from the smoothest of a grid of blocks."""
    rows, columns = image.shape[0] // 24, image.shape[1] // 24
    histogram = np.zeros(256, np.int64)
    for row in range(rows):
        for column in range(columns):
            squares = 0.0
            for y in range(24 * row, 24 * row + 8, 2):
                for x in range(24 * column, 24 * column + 8, 2):
                    squares += (float(image[y, x]) - image[y, x + 1] - image[y + 1, x] + image[y + 1, x + 1]) ** 2
            histogram[min(int(8 * math.sqrt(squares / 64)), 255)] += 1
    below = 0
    for level in range(1, 256):  # clipped blocks have no noise at all
        below += histogram[level]
        if 4 * below >= rows * columns - histogram[0]:
            return level / 8
    return 0.0


@lean
def _compare(old: np.ndarray, new: np.ndarray, noise: float, tolerance_px: float) -> int:
    old_sum = new_sum = differences = slopes = spread(0)
    for at in range(1, PATCH * PATCH, LANES):
        old_sum, new_sum = old_sum + load(old, at), new_sum + load(new, at)
    gain = min(max(total(new_sum) / (total(old_sum) + 1), 0.85), 1.18)  # flicker and auto-exposure
    for at in range(_FIRST_COMPARED, PATCH * (PATCH - 1), LANES):
        grey, counts = load(old, at), load(_HAS_NEIGHBOURS, at)
        change, across, down = load(new, at) - grey * gain, load(old, at + 1) - grey, load(old, at + PATCH) - grey
        differences, slopes = differences + change * change * counts, slopes + (across * across + down * down) * counts
    difference, slope = total(differences) / _COMPARED, total(slopes) / _COMPARED / 2
    if difference > noise**2 + tolerance_px**2 * slope:
        return CHANGED
    return SAME if slope > 0.5 * noise**2 else BLANK


@kernel
def vote_on_stillness(
    looks: RestLooks,
    camera: int,
    image: np.ndarray,
    viewpoint: Viewpoint,
    scene: Scene,
    means: np.ndarray,
    part_of: np.ndarray,
    rest_xyz: np.ndarray,
    in_place: np.ndarray,
    frame: int,
) -> None:
    """Update `looks` from the LEVEL of a camera's frame of this number; with -1, only take first patches."""
    placement, noise = parts_from_camera(viewpoint, means), 1.2 + 2.0 * image_noise(image)
    room = np.empty(PATCH * PATCH, np.float32), np.empty(len(means), np.int64)
    _vote(looks, camera, (image, noise, frame), viewpoint, scene, placement, (part_of, rest_xyz, in_place), room)


@lean
def _vote(
    looks: RestLooks,
    camera: int,
    seen: tuple[np.ndarray, float, int],
    viewpoint: Viewpoint,
    scene: Scene,
    placement: np.ndarray,
    points: tuple[np.ndarray, np.ndarray, np.ndarray],
    room: tuple[np.ndarray, np.ndarray],
) -> None:
    (image, noise, frame), (part_of, rest_xyz, in_place), (patch, spare) = seen, points, room
    pose, later = camera_from_world(viewpoint, 0.0), camera_from_world(viewpoint, 0.01)
    eye, lens, scale = inverted(pose)[3], viewpoint.lens, 0.5**LEVEL
    count, occluders_of = 0, -1
    for n in range(len(part_of)):
        point, taken_from = row_of(rest_xyz, n), row_of(looks.direction[n], camera)
        is_first, has_left = dot(taken_from, taken_from) == 0, not in_place[n] and looks.vote[n, camera] == CHANGED
        is_due = frame >= 0 and not (has_left and (frame + part_of[n]) % _LEFT_EVERY > 0)
        if not (in_place[n] if is_first else is_due):
            continue
        looks.vote[n, camera] = UNKNOWN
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
            looks.vote[n, camera] = _compare(looks.patch[n, camera], patch, noise, _TOLERANCE_PX + min(smear_px, 0.4))
        if is_first or (looks.vote[n, camera] != CHANGED and dot(taken_from, unit(sight)) < _RETAKE):
            looks.direction[n, camera, 0], looks.direction[n, camera, 1], looks.direction[n, camera, 2] = unit(sight)
            for k in range(PATCH * PATCH):
                looks.patch[n, camera, k] = patch[k]


@inlined
def votes_for(votes: np.ndarray, n: int, kind: int) -> int:
    count = 0
    for camera in range(votes.shape[1]):
        count += votes[n, camera] == kind
    return count
