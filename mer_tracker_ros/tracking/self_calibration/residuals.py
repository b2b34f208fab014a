"""What the relocalizer's matches say about each camera's own errors.

A camera's error is a small turn about its own axes and a time by which its stamps are late. It enters a match twice:
through the frame, and through the stored picture that the patch came from.
"""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import block
from mer_tracker_ros.geometry.rigid import (
    Affine,
    Vector,
    along,
    cross,
    dot,
    inverted,
    map_direction,
    map_point,
    map_transposed,
    row_of,
    scaled,
)
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.tracking.matching.keyframes import Keyframe, Picture
from mer_tracker_ros.tracking.matching.pose_search import Pairing, Sighting
from mer_tracker_ros.tracking.model.motion import PART_DOF, pose_offset, world_from_part
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import camera_from_part

ERROR_SIZE, LATE = 4, 3  # radians about x, y and z, then seconds
# A row is the gradient by the part's pose, by the frame's camera and by the picture's camera, and then the residual.
FRAME, PICTURE, RESIDUAL = PART_DOF, PART_DOF + ERROR_SIZE, PART_DOF + 2 * ERROR_SIZE
_STEP_S = 1e-3
_MATCHES_PER_VIEW = 24


class Residuals(NamedTuple):
    """Of one part in one set of frames."""

    rows: np.ndarray  # [n, 2, RESIDUAL + 1], scaled to unit noise
    cameras: np.ndarray  # [n, 2]: of the frame, and of the picture
    change: np.ndarray  # [12], the pose that the relocalizer found, from where the matches were made
    prior_offset: np.ndarray  # [12], the predicted pose, likewise
    prior_cov: np.ndarray
    votes: np.ndarray  # [views, 3]: a camera, its patches that were tried, and those that agree


@kernel
def residuals_of(
    scene: Scene, part: int, pairings: list[Pairing], found: Sighting, prior_mean: np.ndarray, state_cov: np.ndarray
) -> Residuals:
    """Only old pictures count: the frame before shares nearly all of this frame's error."""
    rows, first_surfel = np.empty((_MATCHES_PER_VIEW * len(pairings), 2, RESIDUAL + 1)), scene.first_surfel[part]
    cameras, votes, count, views = np.empty((len(rows), 2), np.int64), np.empty((len(pairings), 3), np.int64), 0, 0
    for n, (frame, _, key, _, is_anchor) in enumerate(pairings):
        if is_anchor:
            votes[views, 0], votes[views, 1], votes[views, 2] = frame.camera, found.spans[n, 2], found.spans[n, 3]
            first, end = found.spans[n, 0], min(found.spans[n, 1], found.spans[n, 0] + _MATCHES_PER_VIEW)
            surface = scene.xyz[first_surfel:], scene.normal[first_surfel:], found.matches.surfel[first:end]
            _fill(found.matches.rows[first:end], surface, frame, found.around, key, rows[count:])
            for _ in range(first, end):
                cameras[count, 0], cameras[count, 1], count = frame.camera, key.picture.camera, count + 1
            views += 1
    offset, prior_cov = pose_offset(prior_mean, found.around), block(state_cov, 0, 0, PART_DOF, PART_DOF)
    return Residuals(rows[:count], cameras[:count], found.fit.change, offset, prior_cov, votes[:views])


@inlined
def _by_error(pose: Affine, later: Affine, point: Vector, gradient_part: Vector, out: np.ndarray, at: int) -> None:
    """From the gradient by a shift of the point in the part's axes."""
    seen, gradient = map_point(pose, point), map_direction(pose, gradient_part)
    out[at], out[at + 1], out[at + 2] = cross(seen, gradient)
    out[at + LATE] = dot(along(seen, map_point(later, point), -1.0), gradient) / _STEP_S


@lean
def _fill(
    matched: np.ndarray,
    surface: tuple[np.ndarray, np.ndarray, np.ndarray],
    frame: Picture,
    mean: np.ndarray,
    key: Keyframe,
    rows: np.ndarray,
) -> None:
    """`surface` is the part's surfels and their normals, and which of them were matched."""
    (xyz, normals, surfels), viewpoint, dt_s = surface, frame.viewpoint, frame.dt_s
    key_viewpoint, key_mean, key_dt_s = key.picture.viewpoint, key.mean, key.picture.dt_s
    pose, later = camera_from_part(viewpoint, mean, dt_s), camera_from_part(viewpoint, mean, dt_s + _STEP_S)
    key_pose, key_later = (
        camera_from_part(key_viewpoint, key_mean, key_dt_s),
        camera_from_part(key_viewpoint, key_mean, key_dt_s + _STEP_S),
    )
    key_eye, in_world = inverted(key_pose)[3], world_from_part(mean, dt_s)
    for n in range(len(surfels)):
        point, normal = row_of(xyz, surfels[n]), row_of(normals, surfels[n])
        ray = along(point, key_eye, -1.0)
        for axis in range(2):
            row = rows[n, axis]
            for i in range(PART_DOF):
                row[i] = matched[n, axis, i]
            row[RESIDUAL] = matched[n, axis, PART_DOF]
            gradient = map_transposed(in_world, (row[0], row[1], row[2]))
            _by_error(pose, later, point, gradient, row, FRAME)
            # An error in the picture makes its patch show another point, further along the surface.
            slid = along(scaled(gradient, -1.0), normal, dot(gradient, ray) / dot(normal, ray))
            _by_error(key_pose, key_later, point, slid, row, PICTURE)
