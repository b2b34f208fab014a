"""Where points and parts lie in a camera."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_point, project_points
from mer_tracker_ros.geometry.rigid import Affine, Vector, affine_of, along, composed, inverted, map_point, row_of
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.model.motion import world_from_part


class Cameras(NamedTuple):
    """Viewpoints as columns, so that one kernel can go through them all."""

    lens: np.ndarray
    camera_from_world: np.ndarray
    camera_from_world_per_s: np.ndarray
    width: np.ndarray
    height: np.ndarray


def cameras_of(viewpoints: Iterable[Viewpoint | None]) -> Cameras:
    if columns := list(zip(*filter(None, viewpoints), strict=True)):
        return Cameras(*map(np.array, columns))
    return Cameras(np.zeros((0, 1)), np.zeros((0, 4, 4)), np.zeros((0, 4, 4)), *np.zeros((2, 0), np.int64))


@kernel
def viewpoint_at(cameras: Cameras, n: int) -> Viewpoint:
    lens, pose, per_s, width, height = cameras
    return Viewpoint(lens[n], pose[n], per_s[n], width[n], height[n])


@inlined
def camera_from_world(viewpoint: Viewpoint, dt_s: float) -> Affine:
    now, rate = affine_of(viewpoint.camera_from_world), affine_of(viewpoint.camera_from_world_per_s)
    x, y, z = along(now[0], rate[0], dt_s), along(now[1], rate[1], dt_s), along(now[2], rate[2], dt_s)
    return x, y, z, along(now[3], rate[3], dt_s)


@lean
def camera_from_part(viewpoint: Viewpoint, mean: np.ndarray, dt_s: float) -> Affine:
    return composed(camera_from_world(viewpoint, dt_s), world_from_part(mean, dt_s))


@inlined
def pixel_of(lens: np.ndarray, camera_from_frame: Affine, point: Vector) -> tuple[float, float]:
    x, y, z = map_point(camera_from_frame, point)
    return project_point(lens, x, y, z)


@kernel
def parts_from_camera(viewpoint: Viewpoint, means: np.ndarray) -> np.ndarray:
    """[P, 5, 3]: each part's Affine from the camera's frame, then its centre in that frame."""
    table = np.empty((len(means), 5, 3))
    for part in range(len(means)):
        forward = camera_from_part(viewpoint, means[part], 0.0)
        backward = inverted(forward)
        for k in range(4):
            table[part, k, 0], table[part, k, 1], table[part, k, 2] = backward[k]
        table[part, 4, 0], table[part, 4, 1], table[part, 4, 2] = forward[3]
    return table


@inlined
def placed(placement: np.ndarray, part: int) -> Affine:
    """A part's Affine in that table."""
    rows = placement[part]
    return row_of(rows, 0), row_of(rows, 1), row_of(rows, 2), row_of(rows, 3)


def to_camera(camera_from_world: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    return xyz @ camera_from_world[:3, :3].T + camera_from_world[:3, 3]


def pixels_of(viewpoint: Viewpoint, xyz: np.ndarray, clip: bool = True) -> np.ndarray:
    """NaN outside the lens's view, or with `clip` outside the image."""
    uv = project_points(viewpoint.lens, to_camera(viewpoint.camera_from_world, xyz))
    uv[clip & ~((uv >= 0) & (uv <= (viewpoint.width - 1, viewpoint.height - 1))).all(axis=1)] = np.nan
    return uv


def eye_of(viewpoint: Viewpoint) -> np.ndarray:
    return -viewpoint.camera_from_world[:3, 3] @ viewpoint.camera_from_world[:3, :3]


def rig_width_m(viewpoints: Iterable[Viewpoint]) -> float:
    return float(np.linalg.norm(np.ptp([eye_of(viewpoint) for viewpoint in viewpoints], axis=0)))


def scales_at(xyz: np.ndarray, viewpoints: Sequence[Viewpoint]) -> tuple[np.ndarray, np.ndarray]:
    """What a pixel usually covers at each point, and its usual distance from the cameras."""
    range_m = np.linalg.norm(xyz[:, None] - [eye_of(viewpoint) for viewpoint in viewpoints], axis=-1).clip(1e-3)
    return np.median(range_m / [viewpoint.lens[0] for viewpoint in viewpoints], axis=1), np.median(range_m, axis=1)
