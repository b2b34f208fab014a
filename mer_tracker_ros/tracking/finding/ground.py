"""Floors and tables are often blank or tiled, which defeats single patches. One plane through many settles them."""

import numpy as np

from mer_tracker_ros.geometry.rigid import row_of, vector_at
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.finding.lifting import Lifted, Rays, Snapshot
from mer_tracker_ros.tracking.finding.stereo import Eye, agreement
from mer_tracker_ros.tracking.matching.matcher import PATCH

_DRAWS, _MIN_POINTS, _ON_PLANE_PX = 300, 8, 2.0
_MIN_SPREAD_PX = 25.0  # in both directions, so that the face of a small body is no floor
_WIDE_PX, _WIDE_LEVEL, _WIDE_SCORE = 4.5, 1, 0.6  # between the samples of a patch
_FINE_PX, _FINE_SCORE = 1.6, 0.6
_NOISE_PX = 3.5


def onto_ground(snapshot: Snapshot, rays: Rays, found: Lifted) -> Lifted:
    """The rays' points, with those that look as if they lay on the largest plane among them put there."""
    is_found = np.isfinite(found.sigma_m)
    pixel_m = np.linalg.norm(found.xyz - rays.origin, axis=1) * rays.pixel_rad
    if not (plane := _largest_plane(found.xyz[is_found], pixel_m[is_found])):
        return found
    centre, normal = plane
    with np.errstate(divide="ignore"):
        distance_m = (centre - rays.origin) @ normal / (rays.direction @ normal)
    placed = rays.lifted(np.where((distance_m > 0) & (distance_m < np.inf), distance_m, np.nan), _NOISE_PX)
    is_off = ~(np.abs((found.xyz - centre) @ normal) < 2 * _ON_PLANE_PX * pixel_m) & np.isfinite(placed.sigma_m)
    wide, fine = np.full((2, len(distance_m)), -1.0)
    for camera, view in snapshot.frames.items():
        own = np.flatnonzero(is_off & (rays.camera == camera))
        for other in (other for other in snapshot.frames.values() if other is not view):
            for best, level, spacing_px in ((wide, _WIDE_LEVEL, _WIDE_PX), (fine, 0, _FINE_PX)):
                a, b = (Eye.of(one, level) for one in (view, other))
                spacing_m = spacing_px * rays.pixel_rad[own] * distance_m[own]
                best[own] = np.maximum(best[own], plane_scores(a, b, placed.xyz[own], normal, spacing_m))
    moves = (wide > _WIDE_SCORE) & (~is_found | (fine > _FINE_SCORE))
    return Lifted(np.where(moves[:, None], placed.xyz, found.xyz), np.where(moves, placed.sigma_m, found.sigma_m))


def _largest_plane(xyz: np.ndarray, pixel_m: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A point on it and its normal."""
    if len(xyz) < _MIN_POINTS:
        return None
    a, b, c = xyz[np.random.default_rng(0).integers(len(xyz), size=(3, _DRAWS))]
    normals = np.cross(b - a, c - a)
    heights = np.abs(normals @ xyz.T - (normals * a).sum(axis=1, keepdims=True))
    inliers = heights < _ON_PLANE_PX * pixel_m * np.linalg.norm(normals, axis=1, keepdims=True)
    # Points count by the area that they span, as those on a body are close together.
    cells = np.unique((xyz / (_MIN_SPREAD_PX * np.median(pixel_m))).round(), axis=0, return_inverse=True)[1].ravel()
    best = inliers[(inliers / np.bincount(cells)[cells]).sum(axis=1).argmax()]
    if best.sum() < _MIN_POINTS:
        return None
    _, spread, axes = np.linalg.svd(xyz[best] - xyz[best].mean(axis=0), full_matrices=False)
    is_wide = spread[1] / np.sqrt(best.sum()) > _MIN_SPREAD_PX * np.median(pixel_m)
    return (xyz[best].mean(axis=0), axes[2].copy()) if is_wide else None


@kernel
def plane_scores(a: Eye, b: Eye, xyz: np.ndarray, normal: np.ndarray, spacing_m: np.ndarray) -> np.ndarray:
    scores, patches = np.empty(len(xyz)), np.empty((2, PATCH * PATCH), np.float32)
    for n in range(len(xyz)):
        scores[n] = agreement(a, b, row_of(xyz, n), vector_at(normal, 0), spacing_m[n], patches)
    return scores
