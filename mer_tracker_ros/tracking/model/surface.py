"""A part's proxy surface: surfels to measure on, and a convex solid that hides what is behind it."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from mer_tracker_ros.geometry.rigid import Vector, along, cross, dot, row_of, scaled, unit
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, Lanes, counting, if_greater, largest, load, multiply_add, spread, store

MAX_SURFELS = 256
FIRST_TRUST, MIN_TRUST = 0.6, 0.25
_MIN_SURFELS = 16
_MAX_HULL_POINTS = 128
_SURFEL_AREA_PX2 = 30
_MIN_HALF_WIDTH_PX = 5.0  # a lone point or a row of points is widened to hold a patch
_CANDIDATES_PER_SURFEL, _NORMAL_SAMPLES = 4, 6
_BULGE = 1.15  # 1 is exact for a ball whose normals are known
_BOX = np.array(list(itertools.product((-1, 1), repeat=3)))
_DRAWS = np.random.default_rng(0).random(MAX_SURFELS * _CANDIDATES_PER_SURFEL)
_MIXES = np.random.default_rng(1).dirichlet((1, 1, 1), len(_DRAWS))


@dataclass(frozen=True)
class Surface:
    """In the part's own axes. Any leading run of the surfels is evenly spread."""

    xyz: np.ndarray  # [S, 3]
    normal: np.ndarray  # [S, 3]
    sigma_m: np.ndarray  # [S], uncertainty along the normal
    trust: np.ndarray  # [S], how often its patches agreed lately
    planes: np.ndarray  # float32 [runs, 4, LANES]: normals and offsets, negative inside
    axes: np.ndarray  # [3, 3], rows from the longest
    radius_m: float
    has_shape: bool  # False if the points were too few to tell which way the surface faces
    is_solid: bool  # a sheet is not, and its points show on both sides
    occludes: bool  # a hull of guessed points may span the room, so it must not until it is seen to move as one


def hull_surface(points: np.ndarray, known_sigma_m: np.ndarray, pixel_m: float) -> Surface:
    """A smooth surface through points, given about their centre. `pixel_m` is what one pixel covers there."""
    if len(points) > _MAX_HULL_POINTS:
        spread = _spread_out(points, np.zeros_like(points), 0.0, _MAX_HULL_POINTS, 0)
        points, known_sigma_m = points[spread], known_sigma_m[spread]
    axes = np.linalg.svd(points.T @ points)[2]
    half_extent = np.ptp(points @ axes.T, axis=0) / 2
    min_half_width = _MIN_HALF_WIDTH_PX * pixel_m
    has_shape = len(points) > 3 and bool(half_extent[1] > min_half_width)
    is_solid = has_shape and bool(half_extent[2] > max(pixel_m, 0.04 * half_extent[1]))
    padding = np.maximum(min_half_width - half_extent, 0.1 * pixel_m)
    if has_shape:
        padding[2] = 0.1 * pixel_m
    corners = points if is_solid else (points[:, None] + (_BOX * padding) @ axes).reshape(-1, 3)
    hull = ConvexHull(corners, qhull_options="QJ")
    count = int(np.clip(hull.area / pixel_m**2 / _SURFEL_AREA_PX2, _MIN_SURFELS, MAX_SURFELS))
    simplices, facing = hull.simplices.astype(np.int64), np.ascontiguousarray(hull.equations[:, :3])
    xyz, normal, bulge_m = _sample_smooth(corners, simplices, facing, count * _CANDIDATES_PER_SURFEL)
    radius_m = math.sqrt(np.square(np.concatenate([corners, xyz])).sum(axis=1).max())
    sigma_m, point_normal = _around_points(xyz, normal, points, known_sigma_m)
    sigma_m += np.abs(bulge_m) / 2
    if not has_shape:
        sigma_m[:] = radius_m
    if is_solid:
        xyz, normal = np.concatenate([points, xyz]), np.concatenate([point_normal, normal])
        sigma_m = np.concatenate([known_sigma_m, sigma_m])
    order = _spread_out(xyz, normal, 4 * pixel_m, count, len(points) * is_solid)
    planes = np.column_stack([facing, -np.maximum((xyz[order] @ facing.T).max(axis=0), -hull.equations[:, 3])])
    runs = np.resize(planes, (-(-len(planes) // LANES), LANES, 4))  # repeats fill the last
    return Surface(
        xyz=xyz[order],
        normal=normal[order],
        sigma_m=sigma_m[order] + pixel_m / 2,
        trust=np.full(count, FIRST_TRUST),
        planes=np.ascontiguousarray(runs.transpose(0, 2, 1), np.float32),
        axes=axes,
        radius_m=radius_m,
        has_shape=has_shape,
        is_solid=is_solid,
        occludes=is_solid and not known_sigma_m.any(),
    )


@kernel
def _sample_smooth(
    points: np.ndarray, facets: np.ndarray, facing: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points and normals on the hull, and how far each was raised: a curved surface lies outside its points' hull."""
    area, corner_normal = np.empty(len(facets)), np.empty((len(facets), 3, 3))
    for f in range(len(facets)):
        a, b, c = row_of(points, facets[f, 0]), row_of(points, facets[f, 1]), row_of(points, facets[f, 2])
        across = cross(along(b, a, -1.0), along(c, a, -1.0))
        area[f] = math.sqrt(dot(across, across))
    # Each corner of a facet takes the normal of the facets around it, except across a sharp fold.
    for f in range(len(facets)):
        for k in range(3):
            corner, total = facets[f, k], (0.0, 0.0, 0.0)
            for g in range(len(facets)):
                touches = (facets[g, 0] == corner) | (facets[g, 1] == corner) | (facets[g, 2] == corner)
                if touches and dot(row_of(facing, f), row_of(facing, g)) > 0:
                    total = along(total, row_of(facing, g), math.sqrt(area[g]))
            corner_normal[f, k, 0], corner_normal[f, k, 1], corner_normal[f, k, 2] = unit(total)
    xyz, normal, bulge_m, up_to = np.empty((count, 3)), np.empty((count, 3)), np.zeros(count), np.cumsum(area)
    for n in range(count):
        f = min(np.searchsorted(up_to, _DRAWS[n] * up_to[-1]), len(facets) - 1)
        flat, mixed = (0.0, 0.0, 0.0), scaled(row_of(facing, f), 0.5)
        for k in range(3):
            flat = along(flat, row_of(points, facets[f, k]), _MIXES[n, k])
        for k in range(3):
            up = corner_normal[f, k, 0], corner_normal[f, k, 1], corner_normal[f, k, 2]
            bulge_m[n] += _MIXES[n, k] * dot(along(row_of(points, facets[f, k]), flat, -1.0), up) / 2
            mixed = along(mixed, up, _MIXES[n, k])
        xyz[n, 0], xyz[n, 1], xyz[n, 2] = along(flat, row_of(facing, f), _BULGE * bulge_m[n])
        normal[n, 0], normal[n, 1], normal[n, 2] = unit(mixed)
    return xyz, normal, bulge_m


@kernel
def _around_points(
    xyz: np.ndarray, normal: np.ndarray, points: np.ndarray, known_sigma_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How well each sample is known from the points near it, and each point's normal from the samples near it."""
    sigma_m, point_normal = np.full(len(xyz), math.inf), np.empty((len(points), 3))
    nearest, gaps = np.zeros(_NORMAL_SAMPLES, np.int64), np.empty(_NORMAL_SAMPLES)
    for i in range(len(points)):
        gaps.fill(math.inf)
        for n in range(len(xyz)):
            apart = along(row_of(xyz, n), row_of(points, i), -1.0)
            gap_m = math.sqrt(dot(apart, apart))
            sigma_m[n] = min(sigma_m[n], known_sigma_m[i] + gap_m / 4)
            keep_if_near(nearest, gaps, n, gap_m)
        total = 0.0, 0.0, 0.0
        for k in range(_NORMAL_SAMPLES):
            total = along(total, row_of(normal, nearest[k]), 1.0)
        point_normal[i, 0], point_normal[i, 1], point_normal[i, 2] = unit(total)
    return sigma_m, point_normal


@inlined
def keep_if_near(nearest: np.ndarray, gaps: np.ndarray, index: int, gap: float) -> None:
    """Into lists that are sorted by gap, from which the furthest drops out."""
    k = len(gaps) - 1
    if gap < gaps[k]:
        while k > 0 and gaps[k - 1] > gap:
            nearest[k], gaps[k], k = nearest[k - 1], gaps[k - 1], k - 1
        nearest[k], gaps[k] = index, gap


@inlined
def along_normals(planes: np.ndarray, run: int, vector: Vector) -> Lanes:
    at = 4 * LANES * run
    sideways = multiply_add(load(planes, at + LANES), vector[1], load(planes, at + 2 * LANES) * vector[2])
    return multiply_add(load(planes, at), vector[0], sideways)


@lean
def refit_planes(planes: np.ndarray, xyz: np.ndarray) -> None:
    """The solid follows the surfels as they are corrected, all but the outermost two, which may be strays."""
    for run in range(len(planes)):
        first = second = third = spread(-math.inf)
        for n in range(len(xyz)):
            height = along_normals(planes, run, row_of(xyz, n))
            third = if_greater(height, second, second, if_greater(height, third, height, third))
            second = if_greater(height, first, first, if_greater(height, second, height, second))
            first = if_greater(height, first, height, first)
        store(planes, (4 * run + 3) * LANES, 0 - third)


def heights_above(surface: Surface, points: np.ndarray) -> np.ndarray:
    """How far each lies outside the convex solid; negative inside."""
    return (points @ surface.planes[:, :3] + surface.planes[:, 3:]).max(axis=(0, 2))


def nearest_surfels(surface: Surface, points: np.ndarray) -> np.ndarray:
    return cdist(points, surface.xyz).argmin(axis=1)


@kernel
def _spread_out(xyz: np.ndarray, normal: np.ndarray, normal_weight_m: float, count: int, lead: int) -> np.ndarray:
    """Farthest-point order, the first `lead` points first. Normals count, so a sheet gets both its sides."""
    size = -(-len(xyz) // LANES) * LANES
    order, place, gap = np.zeros(count, np.int64), np.zeros((6, size), np.float32), np.full(size, -1, np.float32)
    for n in range(len(xyz)):
        gap[n] = math.inf
        for axis in range(3):
            place[axis, n], place[3 + axis, n] = xyz[n, axis], normal_weight_m * normal[n, axis]
    for k in range(count - 1):
        widest, widest_at, end = spread(-1), spread(0), lead if k + 1 < lead else size
        for at in range(0, size, LANES):
            distance, rows = spread(0), counting() + at
            for axis in range(6):
                apart = load(place, axis * size + at) - place[axis, order[k]]
                distance = multiply_add(apart, apart, distance)
            distance = if_greater(distance, load(gap, at), load(gap, at), distance)
            store(gap, at, distance)
            distance = if_greater(end, rows, distance, -1)
            widest_at, widest = (
                if_greater(distance, widest, rows, widest_at),
                if_greater(distance, widest, distance, widest),
            )
        order[k + 1] = int(largest(if_greater(largest(widest), widest, 0, widest_at)))
    return order
