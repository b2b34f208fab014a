"""From the parts' motion to each point's position, uncertainty and visibility."""

import math

import numpy as np

from mer_tracker_ros.geometry.rigid import Affine, along, dot, inverted, map_direction, map_point, row_of, scaled
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion, point_jacobian, world_from_part
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import Cameras, camera_from_part, parts_from_camera, pixel_of, viewpoint_at
from mer_tracker_ros.tracking.model.visibility import entry_distance, faces, find_occluders, is_hidden


@kernel
def place_points(means: np.ndarray, part_of: np.ndarray, local: np.ndarray) -> np.ndarray:
    """In the world. Like the other kernels here, it is quickest when each part's points are together."""
    xyz, n = np.empty((len(part_of), 3)), 0
    while n < len(part_of):
        part = part_of[n]
        pose = world_from_part(means[part], 0.0)
        while n < len(part_of) and part_of[n] == part:
            xyz[n, 0], xyz[n, 1], xyz[n, 2] = map_point(pose, row_of(local, n))
            n += 1
    return xyz


@lean
def _carry(
    mean: np.ndarray, state_cov: np.ndarray, jacobian: np.ndarray, velocity: np.ndarray, cov: np.ndarray
) -> None:
    """A part's rate and the covariance of its pose, for the point with this Jacobian."""
    for axis in range(3):
        rate, row = 0.0, (0.0, 0.0, 0.0)
        for i in range(PART_DOF):
            spread = 0.0
            for j in range(PART_DOF):
                spread += jacobian[axis, j] * state_cov[i, j]
            rate += jacobian[axis, i] * mean[PART_DOF + i]
            row = along(row, (jacobian[0, i], jacobian[1, i], jacobian[2, i]), spread)
        velocity[axis] = rate
        for other in range(axis + 1):
            cov[axis, other] = cov[other, axis] = row[other]


@kernel
def sample_points(
    motion: Motion,
    is_still: np.ndarray,
    drift_m: np.ndarray,
    part_of: np.ndarray,
    local: np.ndarray,
    sigma_m: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions, velocities and covariances, as float32. A part that `is_still` adds only its drift."""
    count, jacobian, n = len(part_of), np.empty((3, PART_DOF)), 0
    velocity, cov = np.zeros((count, 3), np.float32), np.zeros((count, 3, 3), np.float32)
    while n < count:
        part = part_of[n]
        mean, state_cov = motion.mean[part], motion.cov[part]
        pose = world_from_part(mean, 0.0)
        while n < count and part_of[n] == part:
            if not is_still[part]:
                point_jacobian(pose, row_of(local, n), jacobian)
                _carry(mean, state_cov, jacobian, velocity[n], cov[n])
            for axis in range(3):
                cov[n, axis, axis] += drift_m[part] ** 2 + sigma_m[n] ** 2
            n += 1
    return place_points(motion.mean, part_of, local).astype(np.float32), velocity, cov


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
def visible_points(
    scene: Scene,
    means: np.ndarray,
    cameras: Cameras,
    part_of: np.ndarray,
    local: np.ndarray,
    surfel: np.ndarray,
    is_sided: np.ndarray,
    min_facing: float,
) -> np.ndarray:
    """Which points some camera sees. A sided point on a solid part must face it, by the normal of its surfel."""
    visible, spare = np.zeros(len(part_of), np.bool_), np.empty(len(means), np.int64)
    for camera in range(len(cameras.lens)):
        viewpoint, n = viewpoint_at(cameras, camera), 0
        placement = parts_from_camera(viewpoint, means)
        while n < len(part_of):
            if visible[n]:
                n += 1
                continue
            part = part_of[n]
            pose, eye = camera_from_part(viewpoint, means[part], 0.0), row_of(placement[part], 3)
            occluders = spare[: find_occluders(scene, placement, part, 0.0, spare)]
            while n < len(part_of) and part_of[n] == part:
                point, normal = row_of(local, n), row_of(scene.normal, scene.first_surfel[part] + surfel[n])
                if not visible[n] and faces(eye, point, scaled(normal, is_sided[n] & scene.is_solid[part]), min_facing):
                    u, v = pixel_of(viewpoint.lens, pose, point)
                    if -0.5 <= u < viewpoint.width - 0.5 and -0.5 <= v < viewpoint.height - 0.5:
                        visible[n] = not is_hidden(scene, placement, occluders, map_point(pose, point), 0.0)
                n += 1
    return visible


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
