"""The rough shape of moving things: the few balls that fit inside every silhouette and together fill them.

Silhouettes alone allow phantoms, wherever the outlines of different things cross. A phantom fills nothing that the real
things leave empty, so it is not chosen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from mer_tracker_ros.geometry.lens import project_point
from mer_tracker_ros.geometry.rigid import Vector, affine_of, along, dot, map_point, row_of
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.tracking.finding.lifting import rays_of
from mer_tracker_ros.tracking.finding.silhouettes import Silhouette, some_pixels
from mer_tracker_ros.tracking.model.views import eye_of, rig_width_m

MIN_VIEWS = 3
_RAYS, _SAMPLES = 100, 400  # per camera
_NEAR, _FAR = 0.1, 4.0  # in the rig's width
_MIN_RADIUS_PX = 2.5  # of a silhouette
_MAX_CANDIDATES = 300
_APART = 0.35  # of a larger candidate's radius
_FILL = 1.15  # a ball fills this much of its radius, since corners are cut
_MIN_NEW = 0.08  # the share of a ball's area that it alone must fill
_MAX_GAP, _WAIST, _SLACK_PX, _ALIKE = 2.0, 0.88, 1.2, 0.6
_BESIDE, _MIN_SHARE = 2.5, 0.45


class Balls(NamedTuple):
    centre: np.ndarray
    radius_m: np.ndarray


class _Views(NamedTuple):
    inside_px: np.ndarray  # [C, H, W]: the distance to the outline, negative outside it
    size: np.ndarray  # [C, 2], the width and height that are used
    scale: np.ndarray
    lens: np.ndarray
    camera_from_world: np.ndarray


def carve(silhouettes: Sequence[Silhouette]) -> list[Balls]:
    """One set of balls for each thing."""
    if sum(bool(silhouette.mask.any()) for silhouette in silhouettes) < MIN_VIEWS:
        return []
    views = _stacked(silhouettes)
    eyes = np.array([eye_of(silhouette.viewpoint) for silhouette in silhouettes])
    width_m = rig_width_m(silhouette.viewpoint for silhouette in silhouettes)
    found = [np.zeros((0, 4))]
    for inside_px, (mask, scale, viewpoint) in zip(views.inside_px, silhouettes, strict=True):
        inside_px = inside_px[: mask.shape[0], : mask.shape[1]]
        ridge = (inside_px >= cv2.dilate(inside_px, np.ones((3, 3), np.uint8)) - 0.6) & (inside_px > _MIN_RADIUS_PX)
        rays = rays_of(0, viewpoint, some_pixels(ridge.view(np.uint8), _RAYS)[0] / scale)
        step = 1 / (scale * viewpoint.lens[0])
        found.append(_widest_along(views, eye_of(viewpoint), rays.direction, step, _NEAR * width_m, _FAR * width_m))
    candidates = np.concatenate(found)
    candidates = _distinct(candidates[np.argsort(-candidates[:, 3], kind="stable")])
    if not len(candidates):
        return []
    fills = []
    for camera, silhouette in enumerate(silhouettes):
        uv, area_px2 = some_pixels(silhouette.mask, _SAMPLES)
        fills.append(_fills(views, camera, candidates, uv) * np.float32(area_px2))
    pixel_m = float(np.median(cdist(candidates[:, :3], eyes) / (views.scale * views.lens[:, 0])))
    return _bodies(views, candidates[sorted(_fewest(np.hstack(fills)))], pixel_m)


def _stacked(silhouettes: Sequence[Silhouette]) -> _Views:
    shapes = np.array([silhouette.mask.shape for silhouette in silhouettes])
    inside_px = np.empty((len(shapes), *shapes.max(axis=0)), np.float32)
    for camera, (mask, _, _) in enumerate(silhouettes):
        inner, outer = (cv2.distanceTransform(side, cv2.DIST_L2, 3) for side in (mask, 1 - mask))
        inside_px[camera, : mask.shape[0], : mask.shape[1]] = inner - outer
    return _Views(
        inside_px,
        np.ascontiguousarray(shapes[:, ::-1]),
        np.array([silhouette.scale for silhouette in silhouettes]),
        np.array([silhouette.viewpoint.lens for silhouette in silhouettes]),
        np.array([silhouette.viewpoint.camera_from_world for silhouette in silhouettes]),
    )


@inlined
def _look(views: _Views, camera: int, point: Vector) -> tuple[float, float, float]:
    """The point's pixel in the silhouette, and what a pixel covers there."""
    x, y, z = map_point(affine_of(views.camera_from_world[camera]), point)
    lens, scale = views.lens[camera], views.scale[camera]
    u, v = project_point(lens, x, y, z)
    range_m = math.sqrt(x * x + y * y + z * z)
    # Around its axis, a lens magnifies by the pixel's distance from the centre over the sine of the ray's angle.
    off_axis_px = math.sqrt((u - lens[2]) ** 2 + (v - lens[3]) ** 2)
    px_per_rad = (off_axis_px + 1) / (math.sqrt(x * x + y * y) / range_m + 1 / lens[0])
    return u * scale, v * scale, range_m / (px_per_rad * scale)


@lean
def _room(views: _Views, point: Vector) -> float:
    """The radius of the largest ball here. Outside a silhouette it is minus the distance to that."""
    radius_m, seen = math.inf, 0
    for camera in range(len(views.scale)):
        u, v, pixel_m = _look(views, camera, point)
        if 0 <= u < views.size[camera, 0] - 1 and 0 <= v < views.size[camera, 1] - 1:
            radius_m, seen = min(radius_m, views.inside_px[camera, int(v + 0.5), int(u + 0.5)] * pixel_m), seen + 1
            if radius_m < 0:
                return radius_m
    return radius_m if seen >= MIN_VIEWS else math.nan


@kernel
def _widest_along(
    views: _Views, eye: np.ndarray, rays: np.ndarray, pixel_rad: float, near_m: float, far_m: float
) -> np.ndarray:
    """[n, 4]: the centre and radius of the largest ball in each stretch of each ray that is inside all silhouettes."""
    found, count = np.empty((8 * len(rays), 4)), 0
    origin = eye[0], eye[1], eye[2]
    for n in range(len(rays)):
        ray, distance_m, best_m, first_m, last_m = row_of(rays, n), near_m, 0.0, 0.0, 0.0
        while distance_m < far_m and count < len(found) and dot(ray, ray) > 0:
            radius_m, pixel_m = _room(views, along(origin, ray, distance_m)), pixel_rad * distance_m
            if radius_m > 1.02 * best_m:
                best_m, first_m = radius_m, distance_m
            if radius_m > 0.98 * best_m:
                last_m = distance_m
            elif not radius_m > 0.7 * best_m:
                if best_m > _MIN_RADIUS_PX * pixel_m:
                    centre = along(origin, ray, (first_m + last_m) / 2)
                    found[count, 0], found[count, 1], found[count, 2] = centre
                    found[count, 3], count = best_m, count + 1
                best_m = 0.0
            distance_m += max(-0.9 * radius_m, 0.2 * radius_m, 1.5 * pixel_m) if radius_m < math.inf else 12 * pixel_m
    return found[:count]


@kernel
def _distinct(balls: np.ndarray) -> np.ndarray:
    """Of balls from the largest down, those that are not nearly inside an earlier one."""
    kept, count = np.empty((_MAX_CANDIDATES, 4)), 0
    for n in range(len(balls)):
        is_new = count < len(kept)
        for k in range(count * is_new):
            apart = along(row_of(balls, n), row_of(kept, k), -1.0)
            if math.sqrt(dot(apart, apart)) + balls[n, 3] < (1 + _APART) * kept[k, 3]:
                is_new = False
                break
        if is_new:
            for i in range(4):
                kept[count, i] = balls[n, i]
            count += 1
    return kept[:count]


@kernel
def _fills(views: _Views, camera: int, balls: np.ndarray, uv: np.ndarray) -> np.ndarray:
    fills = np.zeros((len(balls), len(uv)), np.float32)
    for n in range(len(balls)):
        u, v, pixel_m = _look(views, camera, row_of(balls, n))
        for k in range(len(uv)):
            fills[n, k] = (uv[k, 0] - u) ** 2 + (uv[k, 1] - v) ** 2 < (_FILL * balls[n, 3] / pixel_m) ** 2
    return fills


def _fewest(fills: np.ndarray) -> list[int]:
    """`fills` is the area of each sample that each ball covers. Takes the best, then drops the needless."""
    area, covers, chosen = fills.sum(axis=1) + 1e-3, np.zeros(fills.shape[1], np.int64), []
    while True:
        new = np.einsum("bs,s->b", fills, (covers == 0).astype(np.float32))
        new[new < _MIN_NEW * area] = 0
        if not new.any():
            break
        chosen.append(int(new.argmax()))
        covers += fills[chosen[-1]] > 0
    while chosen and (own := fills[chosen][:, covers == 1].sum(axis=1) / area[chosen]).min() < _MIN_NEW:
        covers -= fills[chosen.pop(int(own.argmin()))] > 0
    return chosen


@kernel
def _links(views: _Views, balls: np.ndarray, slack_m: float) -> np.ndarray:
    """Of balls from the largest down, which are one thing: those that are near, with no waist between them.

    A small ball links to one other at most, so that it cannot bridge two things.
    """
    links = np.zeros((len(balls), len(balls)), np.bool_)
    for small in range(len(balls)):
        centre, radius_m, nearest, nearest_m = row_of(balls, small), balls[small, 3], -1, math.inf
        for large in range(small):
            apart = along(row_of(balls, large), centre, -1.0)
            gap_m = math.sqrt(dot(apart, apart)) - radius_m - balls[large, 3]
            if gap_m > _MAX_GAP * radius_m:
                continue
            waist_m = math.inf
            for step in range(1, 6):
                waist_m = min(waist_m, _room(views, along(centre, apart, step / 6)))
            if waist_m > _WAIST * radius_m - slack_m:
                links[small, large] = radius_m > _ALIKE * balls[large, 3]
                if gap_m < nearest_m:
                    nearest, nearest_m = large, gap_m
        if nearest >= 0:
            links[small, nearest] = True
    return links


def _bodies(views: _Views, balls: np.ndarray, pixel_m: float) -> list[Balls]:
    count, labels = connected_components(_links(views, balls, _SLACK_PX * pixel_m), directed=False)
    centre, radius_m = balls[:, :3], balls[:, 3]
    # A ball that is small beside its neighbours only fills a corner, and may be at the wrong depth.
    beside = cdist(centre, centre) < _BESIDE * radius_m
    is_main = radius_m > _MIN_SHARE * (beside * radius_m).max(axis=1)
    bodies = [(labels == label) & is_main for label in range(count)]
    return [Balls(centre[own], radius_m[own]) for own in bodies if own.any()]
