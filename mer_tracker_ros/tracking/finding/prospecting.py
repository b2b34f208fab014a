"""Finding surface that nobody gave: around pixel queries and lone points, and where there are no queries."""

import functools

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.tracking.finding.corners import find_corners
from mer_tracker_ros.tracking.finding.ground import onto_ground
from mer_tracker_ros.tracking.finding.lifting import (
    NO_RAYS,
    NOTHING_LIFTED,
    Lifted,
    Rays,
    Snapshot,
    pixel_size_m,
    rays_of,
)
from mer_tracker_ros.tracking.finding.silhouettes import Silhouette, some_pixels
from mer_tracker_ros.tracking.fusion.parts import GUESS_PX
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.points import first_hits, spaced_out
from mer_tracker_ros.tracking.model.scene import Outlook
from mer_tracker_ros.tracking.model.views import eye_of, pixels_of

_SUPPORT_RADIUS = 0.07  # of the distance from the camera
_SUPPORT_RAYS = 12  # per camera
_LINK = 0.04
_SPACING_PX = 7.0
_QUERY_REACH_PX, _MOVING_REACH_PX, _STILL_REACH_PX = 21.0, 28.0, 14.0
_STEREO_RAYS, _CORNERS_FOR_EVENTS, _DEPTH_RAYS = 50, 400, 500
_HULL_MARGIN_PX, _PASSING_PX = 6.0, 6.0


def _sunflower(count: int) -> np.ndarray:
    """Points spread evenly over the unit disc."""
    turn, radius = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt((np.arange(count) + 0.5) / count)
    return np.column_stack([radius * np.cos(turn), radius * np.sin(turn)])


def _thinned(cloud: Lifted, snapshot: Snapshot, taken_xyz: np.ndarray) -> Lifted:
    """Without strays, and with no two points close together or close to those taken."""
    if not len(cloud.xyz):
        return cloud
    spacing_m = _SPACING_PX * pixel_size_m(snapshot, cloud.xyz)[0]
    cloud = picked(cloud, KDTree(cloud.xyz).query(cloud.xyz, 3)[0][:, 2] < 2 * spacing_m)
    return picked(cloud, spaced_out(cloud.xyz, taken_xyz, spacing_m))


def lift_queries(rays: Rays, snapshot: Snapshot, outlook: Outlook) -> Lifted:
    scene, means, moving = outlook.scene, outlook.motion.mean, np.append(~outlook.resting, False)
    hit_m, hit_part = first_hits(
        scene, means, rays.origin, rays.direction, _HULL_MARGIN_PX * float(rays.pixel_rad.mean())
    )
    lifted = rays.lifted(hit_m, GUESS_PX)
    # On a moving part, the surface at the query's own time is better than images of another time.
    asked = np.flatnonzero(~moving[hit_part])
    if not (len(asked) and snapshot.can_lift):
        return lifted
    rays = picked(rays, asked)
    found, cloud = snapshot.lift(rays, _QUERY_REACH_PX)
    found = onto_ground(snapshot, rays, found)
    if not np.isin(rays.camera, [*snapshot.frames, *snapshot.depths]).all():
        # An event camera has no picture to match, so its rays meet what the other cameras find.
        cloud = joined(cloud, find_anywhere(snapshot, np.zeros((0, 3)), _CORNERS_FOR_EVENTS))
    if len(cloud.xyz) and (unsure := np.isnan(found.sigma_m)).any():
        found.xyz[unsure], found.sigma_m[unsure] = _passing(picked(rays, unsure), cloud.xyz)
    better = np.isfinite(found.sigma_m) & ~(found.sigma_m >= lifted.sigma_m[asked])
    lifted.xyz[asked[better]], lifted.sigma_m[asked[better]] = picked(found, better)
    return lifted


def _passing(rays: Rays, xyz: np.ndarray) -> Lifted:
    """A guess: where each ray first passes close to one of the points."""
    distance_m = np.full(len(rays.uv), np.nan)
    for n, (origin, direction, pixel_rad) in enumerate(zip(rays.origin, rays.direction, rays.pixel_rad, strict=True)):
        ahead_m = (xyz - origin) @ direction
        aside_m2 = ((xyz - origin) ** 2).sum(axis=1) - ahead_m**2
        if len(close_m := ahead_m[(aside_m2 < (_PASSING_PX * pixel_rad * ahead_m) ** 2) & (ahead_m > 0)]):
            distance_m[n] = close_m[close_m < close_m.min() * (1 + 4 * _PASSING_PX * pixel_rad)].mean()
    return rays.lifted(distance_m, GUESS_PX)


def find_support(snapshot: Snapshot, xyz: np.ndarray) -> Lifted:
    """Points on the object that these lie on."""
    centre, (pixel_m, range_m) = xyz.mean(axis=0), pixel_size_m(snapshot, xyz)
    radius_m, bundles = _SUPPORT_RADIUS * range_m, []
    for camera, view in (snapshot.depths or snapshot.frames).items():
        rays = rays_of(
            camera,
            view.viewpoint,
            pixels_of(view.viewpoint, centre[None]) + _sunflower(_SUPPORT_RAYS) * radius_m / pixel_m,
        )
        distance_m = np.linalg.norm(centre - eye_of(view.viewpoint))
        rays.near_m[:], rays.far_m[:] = distance_m - 2 * radius_m, distance_m + 2 * radius_m
        bundles.append(rays)
    cloud = snapshot.lift(functools.reduce(joined, bundles), 0.8 * radius_m / pixel_m)[1]
    cloud = _thinned(picked(cloud, np.linalg.norm(cloud.xyz - centre, axis=1) < 2.0 * radius_m), snapshot, xyz)
    # Only what can be reached from the given points in short steps is the same object.
    reached, frontier = np.zeros(len(cloud.xyz), np.bool_), xyz
    while len(frontier) and not reached.all():
        new = ~reached & (KDTree(frontier).query(cloud.xyz)[0] < _LINK * range_m)
        reached, frontier = reached | new, cloud.xyz[new]
    return picked(cloud, reached)


def rays_within(snapshot: Snapshot, silhouettes: dict[int, Silhouette]) -> Rays:
    """For `find_along`: many in the cameras that have depth, or else a few in each."""
    cameras = [camera for camera in silhouettes if camera in snapshot.depths or not snapshot.depths]
    bundles, count = [NO_RAYS], _DEPTH_RAYS if snapshot.depths else _STEREO_RAYS
    for camera in cameras:
        mask, scale, viewpoint = silhouettes[camera]
        bundles.append(rays_of(camera, viewpoint, some_pixels(mask, count)[0] / scale))
    return functools.reduce(joined, bundles)


def find_along(snapshot: Snapshot, rays: Rays) -> Lifted:
    found, cloud = snapshot.lift(rays, 0.0 if snapshot.depths else _MOVING_REACH_PX)
    return _thinned(picked(found, np.isfinite(found.sigma_m)) if snapshot.depths else cloud, snapshot, np.zeros((0, 3)))


def find_anywhere(snapshot: Snapshot, taken_xyz: np.ndarray, corners: int) -> Lifted:
    """The surface around the best corners."""
    views = [view for view in snapshot.frames.values() if view.camera in snapshot.depths or not snapshot.depths]
    bundles = []
    for view in views:
        uv = find_corners(view.pyramid[0], pixels_of(view.viewpoint, taken_xyz), -(-corners // len(views)))
        bundles.append(rays_of(view.camera, view.viewpoint, uv))
    if not bundles:
        return NOTHING_LIFTED
    return _thinned(snapshot.lift(functools.reduce(joined, bundles), _STILL_REACH_PX)[1], snapshot, taken_xyz)
