"""From the parts' motion to each point's position, uncertainty and visibility."""

import math

import numpy as np

from mer_tracker_ros.geometry.matrices import product
from mer_tracker_ros.geometry.rigid import (
    Affine,
    along,
    dot,
    inverted,
    map_direction,
    map_point,
    row_of,
    unit,
)
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.motion import PART_DOF, Motion, point_jacobian, world_from_part
from mer_tracker_ros.tracking.scene import (
    Scene,
    camera_from_part,
    entry_distance,
    find_occluders,
    is_hidden,
    parts_from_camera,
    pixel_of,
)


@kernel
def place_points(motion: Motion, part_of: np.ndarray, local: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """World positions, velocities and covariances. Quickest when each part's points are together."""
    count = len(part_of)
    xyz, velocity, cov = np.empty((count, 3)), np.empty((count, 3)), np.zeros((count, 3, 3))
    jacobian, n = np.empty((3, PART_DOF)), 0
    while n < count:
        part = part_of[n]
        mean, state_cov = motion.mean[part], motion.cov[part]
        pose = world_from_part(mean, 0.0)
        while n < count and part_of[n] == part:
            point = row_of(local, n)
            xyz[n, 0], xyz[n, 1], xyz[n, 2] = map_point(pose, point)
            point_jacobian(pose, point, jacobian)
            spread = product(jacobian, state_cov)
            for axis in range(3):
                velocity[n, axis] = 0
                for i in range(PART_DOF):
                    velocity[n, axis] += jacobian[axis, i] * mean[PART_DOF + i]
                    for other in range(3):
                        cov[n, axis, other] += spread[axis, i] * jacobian[other, i]
            n += 1
    return xyz, velocity, cov


@kernel
def _mapped(affine: Affine, points: np.ndarray) -> np.ndarray:
    out = np.empty((len(points), 3))
    for n in range(len(points)):
        out[n, 0], out[n, 1], out[n, 2] = map_point(affine, row_of(points, n))
    return out


@kernel
def to_part_frame(mean: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    return _mapped(inverted(world_from_part(mean, 0.0)), xyz)


@kernel
def to_world(mean: np.ndarray, local: np.ndarray) -> np.ndarray:
    return _mapped(world_from_part(mean, 0.0), local)


@kernel
def mark_visible(
    scene: Scene,
    means: np.ndarray,
    viewpoint: Viewpoint,
    part_of: np.ndarray,
    local: np.ndarray,
    normal: np.ndarray,
    min_facing: float,
    visible: np.ndarray,
) -> None:
    """Set `visible` for the points that this camera sees. A zero normal faces every way."""
    placement, n = parts_from_camera(viewpoint, means), 0
    while n < len(part_of):
        if visible[n]:
            n += 1
            continue
        part = part_of[n]
        pose, eye = camera_from_part(viewpoint, means[part], 0.0), row_of(placement[part], 3)
        occluders = find_occluders(scene, placement, part, 0.0)
        while n < len(part_of) and part_of[n] == part:
            point = row_of(local, n)
            if not visible[n] and dot(unit(along(eye, point, -1.0)), row_of(normal, n)) >= min_facing:
                u, v = pixel_of(viewpoint.lens, pose, point)
                if -0.5 <= u < viewpoint.width - 0.5 and -0.5 <= v < viewpoint.height - 0.5:
                    visible[n] = not is_hidden(scene, placement, occluders, map_point(pose, point), 0.0)
            n += 1


@kernel
def first_hits(
    scene: Scene, means: np.ndarray, origins: np.ndarray, directions: np.ndarray, margin_rad: float
) -> tuple[np.ndarray, np.ndarray]:
    """Per ray, the distance to the first part that it passes within `margin_rad` of, and that part; or NaN and -1."""
    distance_m, hit = np.full(len(origins), math.nan), np.full(len(origins), -1)
    for part in range(len(means)):
        part_from_world = inverted(world_from_part(means[part], 0.0))
        first, end = scene.first_plane[part], scene.first_plane[part + 1]
        for n in range(len(origins) * scene.has_shape[part]):
            origin, ray = (
                map_point(part_from_world, row_of(origins, n)),
                map_direction(part_from_world, row_of(directions, n)),
            )
            margin_m = margin_rad * math.sqrt(dot(origin, origin))
            for grown in range(3):
                entry_m = (
                    entry_distance(scene.planes, first, end, origin, ray, margin_m * grown / 2) + margin_m * grown / 2
                )
                if entry_m < math.inf:
                    if entry_m > 0 and not entry_m > distance_m[n]:
                        distance_m[n], hit[n] = entry_m, part
                    break
    return distance_m, hit


@kernel
def spaced_out(xyz: np.ndarray, taken: np.ndarray, spacing_m: float) -> np.ndarray:
    """Which points to keep, earlier ones first, so that none is close to another or to those taken."""
    keep = np.ones(len(xyz), np.bool_)
    for n in range(len(xyz)):
        for k in range(-len(taken), n):
            if k < 0 or keep[k]:
                gap = along(row_of(xyz, n), row_of(xyz, k) if k >= 0 else row_of(taken, -1 - k), -1.0)
                if dot(gap, gap) < spacing_m**2:
                    keep[n] = False
                    break
    return keep
