"""Which new points are likely to move together."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from mer_tracker_ros.tracking.points import to_part_frame
from mer_tracker_ros.tracking.surface import Surface
from mer_tracker_ros.tune import T


def nearest_parts(xyz: np.ndarray, surfaces: Sequence[Surface], means: np.ndarray) -> np.ndarray:
    """For each point the part whose surface it lies on, or -1."""
    part_of, gap_m = np.full(len(xyz), -1), np.full(len(xyz), np.inf)
    for part, surface in enumerate(surfaces):
        local, reach_m = to_part_frame(means[part], xyz), T("reach", 0.7) * surface.radius_m
        near = np.flatnonzero(np.linalg.norm(local, axis=1) < surface.radius_m + reach_m)
        off_m = np.abs((local[near] @ surface.planes[:, :3].T + surface.planes[:, 3]).max(axis=1))
        closer = off_m < np.minimum(gap_m[near], reach_m)
        part_of[near[closer]], gap_m[near[closer]] = part, off_m[closer]
    return part_of


def group_points(xyz: np.ndarray, range_m: np.ndarray) -> list[np.ndarray]:
    """Indices of each group. `range_m` is each point's distance from the cameras, which sets the size of a part."""
    if len(xyz) < 2:
        return [np.array([index]) for index in range(len(xyz))]
    labels = fcluster(linkage(xyz, "complete"), T("diameter", 0.24) * np.median(range_m), "distance")
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
