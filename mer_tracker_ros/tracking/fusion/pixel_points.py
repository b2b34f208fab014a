"""Points that were asked for as pixels keep moving along their lines of sight until their depth is sure."""

import math

import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, row_of, unit
from mer_tracker_ros.jit import brief
from mer_tracker_ros.tracking.fusion.parts import PartTable, Points
from mer_tracker_ros.tracking.model.scene import Scene

_MATCHED_PX = 1.4  # a depth that stereo has matched is surer than this
_MIN_SIGMA_PX, _REACH_PX = 1.5, 6.0  # of one that is read off the surfels around


def follow_surfaces(table: PartTable, changed: np.ndarray) -> None:
    """Puts the unsure points of the changed parts back on their surfels."""
    _follow(table.scene, table.points, changed, table.parts.pixel_m)


@brief
def _follow(scene: Scene, points: Points, changed: np.ndarray, pixels_m: np.ndarray) -> None:
    """Moves each along its sight to the surfels around that line. Sets its uncertainty and nearest surfel."""
    xyz, normal = scene.xyz, scene.normal
    for n in range(len(points.part)):
        point, sight, part = row_of(points.local, n), row_of(points.sight, n), points.part[n]
        if not (changed[part] and dot(sight, sight) > 0 and points.sigma_m[n] > _MATCHED_PX * pixels_m[part]):
            continue
        ray = unit(sight)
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
            gap_m = shift / total
            points.local[n, 0], points.local[n, 1], points.local[n, 2] = along(point, ray, gap_m)
            points.sight[n, 0], points.sight[n, 1], points.sight[n, 2] = along(sight, ray, gap_m)
            points.sigma_m[n] = max(0.6 * math.sqrt(squares / total - gap_m**2), _MIN_SIGMA_PX * pixel_m)
