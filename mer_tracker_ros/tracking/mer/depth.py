"""What lies in front of a point, as depth images and the other tracks tell it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_point, unproject_pixels
from mer_tracker_ros.geometry.rigid import Vector, affine_of, dot, map_point, row_of, scaled
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, Lanes, if_greater, load, root, spread, total
from mer_tracker_ros.sync.measurements import Viewpoint

_SOURCE_STRIDE, _REPROJECTED_STRIDE = 5, 6
_MOST_OCCLUDERS = 24 * LANES
_CROWD_RADII_PX = 5.0, 10.0, 20.0
_FAR_PX = 1e9


class DepthImage(NamedTuple):
    t_ns: int
    viewpoint: Viewpoint
    depth_m: np.ndarray  # along z; not finite where unknown
    stride: int  # its pixel i lies on the camera's pixel i * stride

    def gaps_m(self, xyz: np.ndarray) -> np.ndarray:
        """How much further the surface is than each point, along the point's ray; NaN where that is unknown."""
        return _gaps_m(self.viewpoint, self.depth_m, self.stride, xyz)


def reprojected(sources: Sequence[DepthImage], viewpoint: Viewpoint) -> DepthImage:
    """The nearest of the sources' surfaces in each cell of another camera's image."""
    stride = _REPROJECTED_STRIDE
    nearest_m = np.full((viewpoint.height // stride + 1, viewpoint.width // stride + 1), np.inf, np.float32)
    for source in sources:
        rays = _rays_at_unit_depth(source.viewpoint.lens.tobytes(), *source.depth_m.shape)
        from_source = viewpoint.camera_from_world @ np.linalg.inv(source.viewpoint.camera_from_world)
        _splat(source.depth_m, rays, from_source, viewpoint.lens, nearest_m)
    return DepthImage(sources[0].t_ns, viewpoint, nearest_m, stride)


@inlined
def _cell(lens: np.ndarray, in_camera: Vector, stride: int, image: np.ndarray) -> tuple[int, int]:
    """Its row and column; -1 if there is none."""
    u, v = project_point(lens, *in_camera)
    column, row = u / stride + 0.5, v / stride + 0.5
    is_inside = 0 <= column < image.shape[1] and 0 <= row < image.shape[0] and in_camera[2] > 0
    return (int(row), int(column)) if is_inside else (-1, -1)


@kernel
def _gaps_m(viewpoint: Viewpoint, depth_m: np.ndarray, stride: int, xyz: np.ndarray) -> np.ndarray:
    gaps_m, pose = np.full(len(xyz), np.nan), affine_of(viewpoint.camera_from_world)
    for n in range(len(xyz)):
        at = map_point(pose, row_of(xyz, n))
        cell = _cell(viewpoint.lens, at, stride, depth_m)
        if cell[0] >= 0 and math.isfinite(depth_m[cell]):
            gaps_m[n] = (depth_m[cell] / at[2] - 1) * math.sqrt(dot(at, at))
    return gaps_m


@lean
def _splat(depth_m: np.ndarray, rays: np.ndarray, pose: np.ndarray, lens: np.ndarray, nearest_m: np.ndarray) -> None:
    from_source = affine_of(pose)
    for j in range(rays.shape[0]):
        for i in range(rays.shape[1]):
            at = map_point(from_source, scaled(row_of(rays[j], i), depth_m[j * _SOURCE_STRIDE, i * _SOURCE_STRIDE]))
            cell = _cell(lens, at, _REPROJECTED_STRIDE, nearest_m)
            if cell[0] >= 0:
                nearest_m[cell] = min(nearest_m[cell], at[2])


@lru_cache(32)
def _rays_at_unit_depth(lens: bytes, height: int, width: int) -> np.ndarray:
    uv = np.mgrid[:height:_SOURCE_STRIDE, :width:_SOURCE_STRIDE][::-1].transpose(1, 2, 0).astype(float, order="C")
    rays = unproject_pixels(np.frombuffer(lens).copy(), uv.reshape(-1, 2))
    return (rays / np.where(rays[:, 2:] > 0.05, rays[:, 2:], np.nan)).reshape(*uv.shape[:2], 3)


@kernel
def crowding(viewpoint: Viewpoint, xyz: np.ndarray) -> np.ndarray:
    """[N, 6]: at three radii, how many other tracks are in front of each and behind it. It sees what hulls do not."""
    places, pose = np.empty((len(xyz), 4), np.float32), affine_of(viewpoint.camera_from_world)
    others, stride = np.full((4, _MOST_OCCLUDERS), _FAR_PX, np.float32), -(-len(xyz) // _MOST_OCCLUDERS)
    for n in range(len(xyz)):  # in pixels: a direction, and the logarithm of the range
        at = map_point(pose, row_of(xyz, n))
        range_m = max(math.sqrt(dot(at, at)), 1e-6)
        for k, value in enumerate((*scaled(at, 1 / range_m), math.log(range_m))):
            places[n, k] = value * viewpoint.lens[0]
            if n % stride == 0:
                others[k, n // stride] = places[n, k]
    counts = np.empty((len(xyz), 2 * len(_CROWD_RADII_PX)), np.float32)
    for n in range(len(xyz)):
        _count_near(places[n], others, -(-len(xyz) // stride), counts[n])
    return counts


@inlined
def _count_near(place: np.ndarray, others: np.ndarray, count: int, out: np.ndarray) -> None:
    front_a = back_a = front_b = back_b = front_c = back_c = spread(0)
    for at in range(0, count, LANES):
        x, y, z = load(others[0], at) - place[0], load(others[1], at) - place[1], load(others[2], at) - place[2]
        apart2, ahead_px = x * x + y * y + z * z, place[3] - load(others[3], at)
        steepness = ahead_px / (6 + 2 * root(apart2))
        steepness = if_greater(steepness * steepness, 1, 1, steepness * steepness)
        front, back = if_greater(0, ahead_px, 0, steepness), if_greater(0, ahead_px, steepness, 0)
        a, b, c = _nearness(apart2, 0), _nearness(apart2, 1), _nearness(apart2, 2)
        front_a, front_b, front_c = front_a + front * a, front_b + front * b, front_c + front * c
        back_a, back_b, back_c = back_a + back * a, back_b + back * b, back_c + back * c
    for k, sums in enumerate((front_a, back_a, front_b, back_b, front_c, back_c)):
        out[k] = math.log(np.float32(1 + total(sums)))


@inlined
def _nearness(apart2: Lanes, ring: int) -> Lanes:
    return if_greater(_CROWD_RADII_PX[ring] ** 2, apart2, 1 - apart2 * (1 / _CROWD_RADII_PX[ring] ** 2), 0)
