"""What lies in front of a point, as depth images and the other tracks tell it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_points, unproject_pixels
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.model.views import to_camera

_SOURCE_STRIDE, _REPROJECTED_STRIDE = 5, 6
_MOST_OCCLUDERS = 384
_CROWD_RADII_PX = np.array([5.0, 10.0, 20.0])


class DepthImage(NamedTuple):
    t_ns: int
    viewpoint: Viewpoint
    depth_m: np.ndarray  # along z; not finite where unknown
    stride: int  # its pixel i lies on the camera's pixel i * stride

    def gaps_m(self, xyz: np.ndarray) -> np.ndarray:
        """How much further the surface is than each point, along the point's ray; NaN where that is unknown."""
        in_camera = to_camera(self.viewpoint.camera_from_world, xyz)
        inside, row, column = _cells(self.viewpoint, in_camera, self.stride, self.depth_m.shape)
        depth_m = np.full(len(xyz), np.nan)
        depth_m[inside] = self.depth_m[row, column]
        return (np.where(np.isfinite(depth_m), depth_m, np.nan) / in_camera[:, 2] - 1) * np.linalg.norm(
            in_camera, axis=1
        )


def reprojected(sources: Sequence[DepthImage], viewpoint: Viewpoint) -> DepthImage:
    """The nearest of the sources' surfaces in each cell of another camera's image."""
    stride = _REPROJECTED_STRIDE
    nearest_m = np.full((viewpoint.height // stride + 1, viewpoint.width // stride + 1), np.inf, np.float32)
    for source in sources:
        depth_m = source.depth_m[::_SOURCE_STRIDE, ::_SOURCE_STRIDE]
        xyz = _rays_at_unit_depth(source.viewpoint.lens.tobytes(), *depth_m.shape) * depth_m.reshape(-1, 1)
        xyz = to_camera(viewpoint.camera_from_world @ np.linalg.inv(source.viewpoint.camera_from_world), xyz)
        inside, row, column = _cells(viewpoint, xyz, stride, nearest_m.shape)
        np.minimum.at(nearest_m.ravel(), row * nearest_m.shape[1] + column, xyz[inside, 2].astype(np.float32))
    return DepthImage(sources[0].t_ns, viewpoint, nearest_m, stride)


def _cells(viewpoint: Viewpoint, in_camera: np.ndarray, stride: int, shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    column, row = np.rint(project_points(viewpoint.lens, in_camera).T / stride)
    inside = (column >= 0) & (column < shape[1]) & (row >= 0) & (row < shape[0]) & (in_camera[:, 2] > 0)
    return inside, row[inside].astype(np.int64), column[inside].astype(np.int64)


@lru_cache(32)
def _rays_at_unit_depth(lens: bytes, rows: int, columns: int) -> np.ndarray:
    uv = np.mgrid[:rows, :columns][::-1].reshape(2, -1).T * float(_SOURCE_STRIDE)
    rays = unproject_pixels(np.frombuffer(lens).copy(), np.ascontiguousarray(uv))
    return rays / np.where(rays[:, 2:] > 0.05, rays[:, 2:], np.nan)


def crowding(viewpoint: Viewpoint, xyz: np.ndarray) -> np.ndarray:
    """[N, 6]: at three radii, how many other tracks are in front of each and behind it. It sees what hulls do not."""
    in_camera = to_camera(viewpoint.camera_from_world, xyz)
    range_m = np.linalg.norm(in_camera, axis=1).clip(1e-6)
    in_px = np.column_stack([in_camera / range_m[:, None], np.log(range_m)]) * viewpoint.lens[0]
    return np.log1p(_count_near(in_px, math.ceil(len(xyz) / _MOST_OCCLUDERS) or 1))


@kernel
def _count_near(in_px: np.ndarray, stride: int) -> np.ndarray:
    counts = np.zeros((len(in_px), 2 * len(_CROWD_RADII_PX)), np.float32)
    for n in range(len(in_px)):
        for other in range(0, len(in_px), stride):
            apart2 = 0.0
            for axis in range(3):
                apart2 += (in_px[n, axis] - in_px[other, axis]) ** 2
            if apart2 < _CROWD_RADII_PX[-1] ** 2:
                ahead_px = in_px[n, 3] - in_px[other, 3]
                steepness = min(abs(ahead_px) / (6 + 2 * math.sqrt(apart2)), 1.0) ** 2
                for k, radius_px in enumerate(_CROWD_RADII_PX):
                    counts[n, 2 * k + (ahead_px < 0)] += steepness * max(1 - apart2 / radius_px**2, 0.0)
    return counts
