"""Finding surface points that nobody asked for: support around lone queries, and points to track."""

import functools

import cv2
import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.corners import find_corners
from mer_tracker_ros.tracking.lifting import Lifted, Snapshot, eye_of, pixels_of, rays_of
from mer_tracker_ros.tune import T

_SUPPORT_RADIUS = T("p_radius", 0.07)  # of the distance from the camera
_SUPPORT_RAYS = T("p_rays", 32)  # per camera
_LINK = T("p_link", 0.03)
_MOVING_GREY_LEVELS = 5


def _sunflower(count: int) -> np.ndarray:
    """Points spread evenly over the unit disc."""
    turn, radius = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt((np.arange(count) + 0.5) / count)
    return np.column_stack([radius * np.cos(turn), radius * np.sin(turn)])


def find_support(snapshot: Snapshot, xyz: np.ndarray) -> Lifted:
    """Points on the surface that these lie on."""
    centre, bundles, range_m = xyz.mean(axis=0), [], 0.0
    for camera, view in (snapshot.depths or snapshot.frames).items():
        centre_uv, range_m = (
            pixels_of(view.viewpoint, centre[None]),
            float(np.linalg.norm(centre - eye_of(view.viewpoint))),
        )
        reach = max(_SUPPORT_RADIUS, np.linalg.norm(xyz - centre, axis=1).max() / range_m)
        rays = rays_of(camera, view.viewpoint, centre_uv + _sunflower(_SUPPORT_RAYS) * reach * view.viewpoint.lens[0])
        rays.near_m[:], rays.far_m[:] = range_m * (1 - 2 * reach), range_m * (1 + 2 * reach)
        bundles.append(rays)
    lifted = snapshot.lift(functools.reduce(joined, bundles), 1)
    lifted = picked(lifted, np.isfinite(lifted.sigma_m))
    # Only what can be reached from the given points in short steps is the same object.
    reached, frontier = np.zeros(len(lifted.xyz), np.bool_), xyz
    while len(frontier) and not reached.all():
        new = ~reached & (KDTree(frontier).query(lifted.xyz)[0] < _LINK * range_m)
        reached, frontier = reached | new, lifted.xyz[new]
    return picked(lifted, reached)


def find_moving(before: Snapshot, after: Snapshot, taken_xyz: np.ndarray, count: int) -> Lifted:
    """Corners in the earlier frames, on things that have moved since and away from the points already taken."""
    moving = {}
    for camera, view in before.frames.items():
        change = cv2.absdiff(view.pyramid[1], after.frames[camera].pyramid[1])
        if (changed := cv2.blur(change, (5, 5)) > _MOVING_GREY_LEVELS).any():
            moving[camera] = cv2.resize(
                changed.view(np.uint8), view.pyramid[0].shape[::-1], interpolation=cv2.INTER_NEAREST
            )
    lifted = find_anywhere(before, taken_xyz, count, moving)
    # What moved shows in every view, while the background that it passed shows in one.
    looked, agreed = np.zeros((2, len(lifted.xyz)))
    for camera, view in before.frames.items():
        uv = pixels_of(view.viewpoint, lifted.xyz)
        inside = np.isfinite(uv[:, 0])
        looked += inside
        if camera in moving:
            agreed[inside] += moving[camera][tuple(uv[inside].round().astype(int).T[::-1])]
    return picked(lifted, agreed >= 0.7 * looked)


def find_anywhere(
    snapshot: Snapshot, taken_xyz: np.ndarray, count: int, allowed: dict[int, np.ndarray] | None = None
) -> Lifted:
    """Tries `count` corners, in the cameras and pixels that are allowed."""
    views = [view for view in snapshot.frames.values() if allowed is None or view.camera in allowed]
    views = [view for view in views if view.camera in snapshot.depths] or views
    if not views:
        return Lifted(np.zeros((0, 3)), np.zeros(0))
    bundles = []
    for view in views:
        mask, taken_uv = None if allowed is None else allowed[view.camera], pixels_of(view.viewpoint, taken_xyz)
        bundles.append(
            rays_of(view.camera, view.viewpoint, find_corners(view.pyramid[0], taken_uv, -(-count // len(views)), mask))
        )
    lifted = snapshot.lift(functools.reduce(joined, bundles), 2)
    return picked(lifted, np.isfinite(lifted.sigma_m))
