"""What a depth image says of the parts' poses and surfaces."""

import math

import numpy as np

from mer_tracker_ros.geometry.rigid import dot, inverted, map_direction, map_point, map_transposed, row_of, unit
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.matching.solver import ROW
from mer_tracker_ros.tracking.model.motion import PART_DOF, pose_gradient, world_from_part
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import camera_from_part, pixel_of

DEPTH_NOISE_PX = 2.0  # of a depth sample, in the widths of a pixel at that distance
_MAX_GAP = 0.4  # of the part's radius; a sample further off is on something else


@lean
def depth_at(depth_m: np.ndarray, u: float, v: float) -> float:
    """The mean of the 3x3 samples that lie on the middle one's surface; NaN where there is none."""
    if not (1 <= u < depth_m.shape[1] - 2 and 1 <= v < depth_m.shape[0] - 2):
        return math.nan
    column, row = int(u + 0.5), int(v + 0.5)
    middle, total, count = depth_m[row, column], 0.0, 0
    for y in range(row - 1, row + 2):
        for x in range(column - 1, column + 2):
            if abs(depth_m[y, x] - middle) < 0.03 * middle:
                total, count = total + depth_m[y, x], count + 1
    return total / count if count else math.nan


@kernel
def depths_at(depth_m: np.ndarray, uv: np.ndarray) -> np.ndarray:
    found_m = np.empty(len(uv))
    for n in range(len(uv)):
        found_m[n] = depth_at(depth_m, uv[n, 0], uv[n, 1])
    return found_m


@kernel
def depth_rows(
    scene: Scene, part: int, surfels: np.ndarray, mean: np.ndarray, viewpoint: Viewpoint, depth_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Point-to-plane rows for the solver, their surfels, and each row's noise and its sample's, in metres."""
    rows, used, noise_m = (
        np.zeros((len(surfels), 2, ROW)),
        np.empty(len(surfels), np.int64),
        np.empty((len(surfels), 2)),
    )
    pose, world_pose = camera_from_part(viewpoint, mean, 0.0), world_from_part(mean, 0.0)
    part_from_world, count = inverted(world_pose), 0
    for k in range(len(surfels)):
        surfel = scene.first_surfel[part] + surfels[k]
        point, normal = row_of(scene.xyz, surfel), row_of(scene.normal, surfel)
        seen = map_point(pose, point)
        u, v = pixel_of(viewpoint.lens, pose, point)
        along_ray_m = (depth_at(depth_m, u, v) / seen[2] - 1) * math.sqrt(dot(seen, seen))
        sample_m = DEPTH_NOISE_PX * math.sqrt(dot(seen, seen)) / viewpoint.lens[0]
        if not abs(along_ray_m) < _MAX_GAP * scene.radius_m[part] + 5 * sample_m:
            continue
        total_m = math.sqrt(sample_m**2 + scene.sigma_m[surfel] ** 2)
        gradient = normal[0] / total_m, normal[1] / total_m, normal[2] / total_m
        pose_gradient(
            map_transposed(part_from_world, gradient), gradient, map_direction(world_pose, point), point, rows[count, 0]
        )
        rows[count, 0, PART_DOF] = along_ray_m * dot(unit(seen), map_direction(pose, gradient))
        used[count], noise_m[count, 0], noise_m[count, 1] = surfels[k], total_m, sample_m
        count += 1
    return rows[:count], used[:count], noise_m[:count]
