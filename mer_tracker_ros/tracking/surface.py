"""A part's proxy surface: surfels to measure on, and a convex solid that hides what is behind it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tune import T

MAX_SURFELS = 256
_MIN_SURFELS = 16
_SURFEL_AREA_PX2 = 30
_MIN_HALF_WIDTH_PX = 5.0  # a lone point or a row of points is widened to hold a patch
_CANDIDATES_PER_SURFEL = 4
_CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) / math.sqrt(3)


@dataclass(frozen=True)
class Surface:
    """In the part's own axes. Any leading run of the surfels is evenly spread."""

    xyz: np.ndarray  # [S, 3]
    normal: np.ndarray  # [S, 3]
    sigma_m: np.ndarray  # [S], uncertainty along the normal
    planes: np.ndarray  # [H, 4], negative inside
    radius_m: float
    has_shape: bool  # False if the points were too few to tell which way the surface faces


def hull_surface(points: np.ndarray, pixel_m: float) -> Surface:
    """The padded convex hull of points about their centre. `pixel_m` is what one pixel covers there."""
    axes = np.linalg.svd(points.T @ points)[2]
    half_extent = np.ptp(points @ axes.T, axis=0) / 2
    min_half_width = _MIN_HALF_WIDTH_PX * pixel_m
    has_shape = len(points) > 3 and half_extent[1] > min_half_width
    padding = np.maximum(min_half_width - half_extent, 0.1 * pixel_m)
    if has_shape:
        padding[2] = 0.1 * pixel_m
    if not (has_shape and half_extent[2] > pixel_m):
        points = (points[:, None] + (_CORNERS * math.sqrt(3) * padding) @ axes).reshape(-1, 3)
    hull = ConvexHull(points, qhull_options="QJ")
    count = int(np.clip(hull.area / pixel_m**2 / _SURFEL_AREA_PX2, _MIN_SURFELS, MAX_SURFELS))
    corners = points[hull.simplices]
    area = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    rng = np.random.default_rng(0)
    facet = rng.choice(len(area), count * _CANDIDATES_PER_SURFEL, p=area / area.sum())
    candidates = np.einsum("nc,ncd->nd", rng.dirichlet((1, 1, 1), len(facet)), corners[facet])
    order = _spread_out(candidates, hull.equations[facet, :3].copy(), 4 * pixel_m, count)
    xyz, normal = candidates[order], hull.equations[facet[order], :3]
    radius_m = float(np.linalg.norm(points, axis=1).max())
    # A hull of points on a surface always lies inside it.
    margin_m = T("margin", 0.05) * half_extent[2]
    planes = hull.equations - [0, 0, 0, margin_m]
    sigma_m = T("sigma", 0.1) * radius_m if has_shape else radius_m
    return Surface(xyz + margin_m * normal, normal, np.full(count, sigma_m), planes, radius_m + margin_m, has_shape)


def normals_near(surface: Surface, points: np.ndarray) -> np.ndarray:
    """The mean normal of the nearest surfels, which is short where they face different ways."""
    nearest = np.argsort(np.linalg.norm(points[:, None] - surface.xyz, axis=-1), axis=1)[:, :4]
    return surface.normal[nearest].mean(axis=1) * surface.has_shape


@kernel
def _spread_out(xyz: np.ndarray, normal: np.ndarray, normal_weight_m: float, count: int) -> np.ndarray:
    """Farthest-point order. Normals count too, so both sides of a thin part get their share."""
    order, gap = np.zeros(count, np.int64), np.empty(len(xyz))
    gap.fill(math.inf)
    for k in range(count - 1):
        widest = -1.0
        for n in range(len(xyz)):
            distance = 0.0
            for axis in range(3):
                distance += (xyz[n, axis] - xyz[order[k], axis]) ** 2
                distance += (normal_weight_m * (normal[n, axis] - normal[order[k], axis])) ** 2
            gap[n] = min(gap[n], distance)
            if gap[n] > widest:
                widest, order[k + 1] = gap[n], n
    return order
