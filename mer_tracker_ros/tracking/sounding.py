"""Where a line of sight meets a part, by stereo between two of the part's own pictures.

Once a part has turned a little, one camera has seen it from two sides, which match far more easily than two cameras do.
"""

import math

import numpy as np

from mer_tracker_ros.tracking.keyframes import Album, Keyframe
from mer_tracker_ros.tracking.scene import camera_from_part
from mer_tracker_ros.tracking.stereo import SCORE, Eye, candidates_along, centre_of, level_of

_MIN_ANGLE, _BEST_ANGLE, _MAX_ANGLE = np.radians([14.0, 28.0, 55.0])
_MIN_SCORE, _MIN_LEAD, _MIN_FACING = 0.75, 0.04, 0.25
_REACH = 0.7  # of the part's radius


def sound(album: Album, local: np.ndarray, sight: np.ndarray, radius_m: float) -> tuple[np.ndarray, np.ndarray]:
    """How far along its sight each point should move, or NaN; and whether the album had the pictures to try."""
    shift_m, tried = np.full(len(local), np.nan), np.zeros(len(local), np.bool_)
    pictures, eye = [*album.keyframes, *album.latest.values()], local - sight
    if not album.keyframes:
        return shift_m, tried
    directions = np.array([picture.direction for picture in pictures])
    hosts = (eye @ directions[: len(album.keyframes)].T).argmax(axis=1)
    for host in np.unique(hosts).tolist():
        angle = np.arccos(np.clip(directions @ directions[host], -1, 1))
        partner = int(np.abs(angle - _BEST_ANGLE).argmin())
        if not _MIN_ANGLE < angle[partner] < _MAX_ANGLE:
            continue
        own, a = np.flatnonzero(hosts == host), _eye(pictures[host])
        rays = local[own] - centre_of(a)
        distance_m = np.linalg.norm(rays, axis=1)
        rays /= distance_m[:, None]
        reach_m = _REACH * radius_m
        best, second = candidates_along(
            a, _eye(pictures[partner]), rays, distance_m - reach_m, distance_m + reach_m, 2
        ).swapaxes(0, 1)
        best, second = (
            np.where((best[:, SCORE] >= second[:, SCORE])[:, None], *pair) for pair in ((best, second), (second, best))
        )
        is_clear = (best[:, SCORE] > second[:, SCORE] + _MIN_LEAD) | (
            np.abs(best[:, 0] - second[:, 0]) < 0.1 * radius_m
        )
        # The picture may not have been taken from the very place that the point was asked for in.
        normal, along = best[:, 1:4], sight[own] / np.linalg.norm(sight[own], axis=1, keepdims=True)
        facing = -(normal * along).sum(axis=1)
        found_m = (distance_m - best[:, 0]) * (normal * rays).sum(axis=1) / np.maximum(facing, _MIN_FACING)
        is_found = (best[:, SCORE] > _MIN_SCORE) & is_clear & (facing > _MIN_FACING)
        shift_m[own], tried[own] = np.where(is_found, found_m, math.nan), True
    return shift_m, tried


def _eye(picture: Keyframe) -> Eye:
    """With the part's frame for the world."""
    pose, lens, level = np.eye(4), picture.viewpoint.lens.copy(), level_of(picture.viewpoint.lens)
    pose[:3] = np.transpose(camera_from_part(picture.viewpoint, picture.mean, picture.dt_s))
    lens[2:4] -= picture.left, picture.top
    return Eye(picture.pyramid[level], 0.5**level, lens, pose)
