"""Which new points are likely to move together."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mer_tracker_ros.tracking.model.points import to_part_frame
from mer_tracker_ros.tracking.model.surface import Surface, heights_above

_REACH = 0.7  # of a part's radius; a hull of few points misses much of its body
_USUAL_GAPS = 1.5
# In the distance to the cameras.
_MIN_LINK, _MAX_LINK = 0.06, 0.11
_MAX_LENGTH, _MAX_SPARSE_LENGTH = 0.27, 0.4
_SPARSE_POINTS = 24


def nearest_parts(xyz: np.ndarray, surfaces: Sequence[Surface], means: np.ndarray) -> np.ndarray:
    """For each point the part whose surface it lies on, or -1."""
    part_of, gap_m = np.full(len(xyz), -1), np.full(len(xyz), np.inf)
    for part, surface in enumerate(surfaces):
        local, reach_m = to_part_frame(means[part], xyz), _REACH * surface.radius_m
        near = np.flatnonzero(np.linalg.norm(local, axis=1) < surface.radius_m + reach_m)
        off_m = np.abs(heights_above(surface, local[near]))
        closer = off_m < np.minimum(gap_m[near], reach_m)
        part_of[near[closer]], gap_m[near[closer]] = part, off_m[closer]
    return part_of


def group_points(xyz: np.ndarray, range_m: np.ndarray) -> list[np.ndarray]:
    """Indices of each group. `range_m` is each point's distance from the cameras, which sets the size of a part."""
    if len(xyz) < 2:
        return [np.array([index]) for index in range(len(xyz))]
    scale_m = float(np.median(range_m))
    # Neighbours are linked if they are close, or no further apart than is usual around both.
    gap_m, neighbour = KDTree(xyz).query(xyz, range(1, min(len(xyz), 9) + 1))
    spacing_m = gap_m[:, min(len(xyz) - 1, 3)]
    usual_m = _USUAL_GAPS * np.minimum(spacing_m[:, None], spacing_m[neighbour])
    rows, nth = np.nonzero(gap_m < np.clip(usual_m, _MIN_LINK * scale_m, _MAX_LINK * scale_m))
    links = coo_array((np.ones(len(rows)), (rows, neighbour[rows, nth])), (len(xyz), len(xyz)))
    labels = connected_components(links, directed=False)[1]
    return cut_to_length(xyz, [np.flatnonzero(labels == label) for label in np.unique(labels)], scale_m)


def cut_to_length(xyz: np.ndarray, bodies: Sequence[np.ndarray], scale_m: float) -> list[np.ndarray]:
    """Halves these sets of indices until each is short enough for a part at this distance from the cameras."""
    waiting, groups = [members for members in bodies if len(members)], []
    while waiting:
        members = waiting.pop()
        length_m, far_side = _halve(xyz[members])
        if length_m > (_MAX_LENGTH if len(members) > _SPARSE_POINTS else _MAX_SPARSE_LENGTH) * scale_m:
            waiting += [members[far_side], members[~far_side]]
        else:
            groups.append(members)
    return groups


def _halve(xyz: np.ndarray) -> tuple[float, np.ndarray]:
    """The points' length along their main axis, and which lie past the cut that leaves both sides tightest."""
    centred = xyz - xyz.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    ordered, below = np.sort(along), np.arange(1, len(xyz) + 1)
    separation = np.cumsum(ordered) ** 2 / (below * np.maximum(len(xyz) - below, 1))
    return float(np.ptp(along)), along > ordered[np.argmax(separation)]
