"""A part's proxy surface: surfels to measure on, and a convex solid that hides what is behind it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tune import T

MAX_SURFELS = 256
FIRST_TRUST, MIN_TRUST = 0.6, T("t_min", 0.25)
_MIN_SURFELS = 16
_MAX_HULL_POINTS = 128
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
    trust: np.ndarray  # [S], how often its patches agreed lately
    planes: np.ndarray  # [H, 4], negative inside
    axes: np.ndarray  # [3, 3], rows from the longest
    radius_m: float
    has_shape: bool  # False if the points were too few to tell which way the surface faces
    is_solid: bool  # a sheet is not, and its points show on both sides


def hull_surface(points: np.ndarray, known_sigma_m: np.ndarray, pixel_m: float) -> Surface:
    """A smooth surface through points, given about their centre. `pixel_m` is what one pixel covers there."""
    if len(points) > _MAX_HULL_POINTS:
        spread = _spread_out(points, np.zeros_like(points), 0.0, _MAX_HULL_POINTS, 0)
        points, known_sigma_m = points[spread], known_sigma_m[spread]
    axes = np.linalg.svd(points.T @ points)[2]
    half_extent = np.ptp(points @ axes.T, axis=0) / 2
    min_half_width = _MIN_HALF_WIDTH_PX * pixel_m
    has_shape = len(points) > 3 and half_extent[1] > min_half_width
    is_solid = has_shape and half_extent[2] > max(pixel_m, 0.04 * half_extent[1])
    padding = np.maximum(min_half_width - half_extent, 0.1 * pixel_m)
    if has_shape:
        padding[2] = 0.1 * pixel_m
    known = points
    if not is_solid:
        points = (points[:, None] + (_CORNERS * math.sqrt(3) * padding) @ axes).reshape(-1, 3)
    hull = ConvexHull(points, qhull_options="QJ")
    count = int(np.clip(hull.area / pixel_m**2 / _SURFEL_AREA_PX2, _MIN_SURFELS, MAX_SURFELS))
    corners, facing = points[hull.simplices], hull.equations[:, :3]
    area = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    # Each corner of a facet takes the normal of the facets around it, except across a sharp fold.
    shares = (hull.simplices[:, :, None, None] == hull.simplices).any(axis=-1)
    weight = shares * (area ** T("npow", 0.5) * (facing @ facing.T > T("fold", 0.0)))[:, None]
    corner_normal = _normalized(weight @ facing)
    rng = np.random.default_rng(0)
    facet = rng.choice(len(area), count * _CANDIDATES_PER_SURFEL, p=area / area.sum())
    mix = rng.dirichlet((1, 1, 1), len(facet))
    flat = np.einsum("nc,ncd->nd", mix, corners[facet])
    bulge_m = np.einsum("nc,ncd,ncd->n", mix, corners[facet] - flat[:, None], corner_normal[facet]) / 2
    normal = _normalized(np.einsum("nc,ncd->nd", mix, corner_normal[facet]) + T("flatn", 0.5) * facing[facet])
    xyz = flat + T("bulge", 1.0) * bulge_m[:, None] * facing[facet]
    gap_m = np.linalg.norm(flat[:, None] - known, axis=-1).min(axis=1)
    radius_m = float(np.linalg.norm(points, axis=1).max())
    sigma_m = known_sigma_m.mean() + T("s0", 0.5) * pixel_m + T("s1", 0.5) * np.abs(bulge_m) + T("s2", 0.15) * gap_m
    lead = 0
    if not has_shape:
        sigma_m[:] = radius_m
    elif is_solid and T("lead", 1):
        lead = len(known)
        nearest = np.argsort(np.linalg.norm(known[:lead, None] - xyz, axis=-1), axis=1)[:, : T("nn", 6)]
        xyz, normal = np.vstack([known[:lead], xyz]), np.vstack([_normalized(normal[nearest].sum(axis=1)), normal])
        sigma_m = np.concatenate([known_sigma_m[:lead] + T("s0", 0.5) * pixel_m, sigma_m])
    order = _spread_out(xyz, normal, 4 * pixel_m, count, lead)
    xyz, normal = xyz[order], normal[order]
    planes = np.column_stack([facing, -np.maximum((xyz @ facing.T).max(axis=0), -hull.equations[:, 3])])
    return Surface(
        xyz,
        normal,
        sigma_m[order],
        np.full(count, FIRST_TRUST),
        planes,
        axes,
        max(radius_m, np.linalg.norm(xyz, axis=1).max()),
        has_shape,
        is_solid,
    )


def _normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-300)


def nearest_surfels(surface: Surface, points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None] - surface.xyz, axis=-1).argmin(axis=1)


@kernel
def _spread_out(xyz: np.ndarray, normal: np.ndarray, normal_weight_m: float, count: int, lead: int) -> np.ndarray:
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
            if gap[n] > widest and (n < lead or k + 1 >= lead):
                widest, order[k + 1] = gap[n], n
    return order
