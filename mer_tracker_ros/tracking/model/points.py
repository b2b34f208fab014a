"""From the parts' motion to each point's position, uncertainty and visibility."""

import math

import numpy as np

from mer_tracker_ros.geometry.matrices import block, product
from mer_tracker_ros.geometry.rigid import (
    Affine,
    along,
    dot,
    inverted,
    map_direction,
    map_point,
    row_of,
    scaled,
    vector_at,
)
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion, point_jacobian, world_from_part
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import (
    Cameras,
    parts_from_camera,
    pixel_of,
    placed,
    viewpoint_at,
)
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


@kernel
def _carry(mean: np.ndarray, state_cov: np.ndarray, local: np.ndarray, velocity: np.ndarray, cov: np.ndarray) -> None:
    """A part's rate and the covariance of its pose, for these points on it.

    A point's Jacobian is a blend of those at the centre and at one unit along each axis, so only those are carried.
    """
    pose, jacobians = world_from_part(mean, 0.0), np.empty((4, 3, PART_DOF))
    for k in range(4):
        point_jacobian(pose, (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)), jacobians[k])
    stacked = jacobians.reshape(12, PART_DOF)
    rates = product(stacked, mean[PART_DOF:].copy().reshape(PART_DOF, 1))
    spreads = product(product(stacked, block(state_cov, 0, 0, PART_DOF, PART_DOF)), stacked.T.copy())
    _blend(rates, spreads, local, velocity, cov)


@lean
def _blend(rates: np.ndarray, spreads: np.ndarray, local: np.ndarray, velocity: np.ndarray, cov: np.ndarray) -> None:
    for n in range(len(local)):
        x, y, z = row_of(local, n)
        shares = x, y, z, 1 - x - y - z
        for axis in range(3):
            rate, row = 0.0, (0.0, 0.0, 0.0)
            for i in range(4):
                rate += shares[i] * rates[3 * i + axis, 0]
                for j in range(4):
                    row = along(row, vector_at(spreads[3 * i + axis], 3 * j), shares[i] * shares[j])
            velocity[n, axis] = rate
            for other in range(axis + 1):
                cov[n, axis, other] = cov[n, other, axis] = row[other]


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
    count, end = len(part_of), 0
    velocity, cov = np.zeros((count, 3), np.float32), np.zeros((count, 3, 3), np.float32)
    while end < count:
        part, first, end = part_of[end], end, run_end(part_of, end)
        if not is_still[part]:
            _carry(motion.mean[part], motion.cov[part], local[first:end], velocity[first:], cov[first:])
    for n in range(count):
        for axis in range(3):
            cov[n, axis, axis] += drift_m[part_of[n]] ** 2 + sigma_m[n] ** 2
    return place_points(motion.mean, part_of, local).astype(np.float32), velocity, cov


@inlined
def run_end(part_of: np.ndarray, first: int) -> int:
    """Of the points that follow this one on the same part."""
    end = first
    while end < len(part_of) and part_of[end] == part_of[first]:
        end += 1
    return end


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
        viewpoint, places = viewpoint_at(cameras, camera), (part_of, local, surfel, is_sided)
        _mark_visible(scene, parts_from_camera(viewpoint, means), viewpoint, places, min_facing, spare, visible)
    return visible


@lean
def _mark_visible(
    scene: Scene,
    placement: np.ndarray,
    viewpoint: Viewpoint,
    places: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    min_facing: float,
    spare: np.ndarray,
    visible: np.ndarray,
) -> None:
    (part_of, local, surfel, is_sided), n = places, 0
    while n < len(part_of):
        if visible[n]:
            n += 1
            continue
        part, first, n = part_of[n], n, run_end(part_of, n)
        part_from_camera = placed(placement, part)
        pose, eye = inverted(part_from_camera), part_from_camera[3]
        occluders = spare[: find_occluders(scene, placement, part, 0.0, spare)]
        for k in range(first, n):
            point, normal = row_of(local, k), row_of(scene.normal, scene.first_surfel[part] + surfel[k])
            if not visible[k] and faces(eye, point, scaled(normal, is_sided[k] & scene.is_solid[part]), min_facing):
                u, v = pixel_of(viewpoint.lens, pose, point)
                if -0.5 <= u < viewpoint.width - 0.5 and -0.5 <= v < viewpoint.height - 0.5:
                    visible[k] = not is_hidden(scene, placement, occluders, map_point(pose, point), 0.0)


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
