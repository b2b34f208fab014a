"""Points that were asked for as pixels keep moving along their lines of sight until their depth is sure."""

import math

import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, row_of, unit
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.fusion.parts import PartTable, Points
from mer_tracker_ros.tracking.model.scene import Scene

_MATCHED_PX = 1.4  # a depth that stereo has matched is surer than this
_MIN_SIGMA_PX, _REACH_PX = 1.5, 6.0  # of one that is read off the surfels around


def follow_surfaces(table: PartTable, changed: np.ndarray) -> None:
    """Puts the unsure points of the changed parts back on their surfels."""
    points, pixel_m = table.points, table.parts.pixel_m
    is_unsure = points.sight.any(axis=1) & (points.sigma_m > _MATCHED_PX * pixel_m[points.part])
    rows = np.flatnonzero(is_unsure & changed[points.part])
    shares = _gaps(table.scene, points, rows, pixel_m) / np.linalg.norm(points.sight[rows], axis=1)
    points.local[rows] += points.sight[rows] * shares[:, None]
    points.sight[rows] *= 1 + shares[:, None]


@kernel
def _gaps(scene: Scene, points: Points, rows: np.ndarray, pixels_m: np.ndarray) -> np.ndarray:
    """From each point along its sight to the surfels around that line. Sets its uncertainty and nearest surfel."""
    gaps_m, xyz, normal = np.zeros(len(rows)), scene.xyz, scene.normal
    for k, n in enumerate(rows):
        point, ray, part = row_of(points.local, n), unit(row_of(points.sight, n)), points.part[n]
        total, shift, squares, best, pixel_m = 0.0, 0.0, 0.0, 0.0, pixels_m[part]
        for i in range(scene.first_surfel[part], scene.first_surfel[part + 1]):
            apart, facing = along(row_of(xyz, i), point, -1.0), -dot(row_of(normal, i), ray)
            if facing < 0.1:
                continue
            ahead_m, sigma_m = dot(apart, ray), scene.sigma_m[i]
            aside2 = (dot(apart, apart) - 0.9 * ahead_m**2) / (_REACH_PX * pixel_m) ** 2
            weight = scene.trust[i] * facing**2 / (sigma_m**2 + pixel_m**2) / (1 + aside2) ** 4
            # A surfel's plane is of little use where the line grazes it.
            gap_m = ahead_m + (-dot(apart, row_of(normal, i)) / facing - ahead_m) * min(facing / 0.4, 1.0)
            total, shift = total + weight, shift + weight * gap_m
            squares += weight * (gap_m**2 + (sigma_m / max(facing, 0.3)) ** 2)
            if weight > best:
                best, points.surfel[n] = weight, i - scene.first_surfel[part]
        if total > 0:
            gaps_m[k] = shift / total
            points.sigma_m[n] = max(0.6 * math.sqrt(squares / total - gaps_m[k] ** 2), _MIN_SIGMA_PX * pixel_m)
    return gaps_m
