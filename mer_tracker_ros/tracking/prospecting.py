"""Finding surface that nobody gave: around pixel queries and lone points, and where there are no queries."""

import functools

import cv2
import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.corners import find_corners
from mer_tracker_ros.tracking.grouping import group_points
from mer_tracker_ros.tracking.lifting import NOTHING_LIFTED, Lifted, Rays, Snapshot, eye_of, pixels_of, rays_of
from mer_tracker_ros.tracking.motion import PART_DOF
from mer_tracker_ros.tracking.points import first_hits
from mer_tracker_ros.tracking.scene import Scene, build_scene
from mer_tracker_ros.tracking.surface import hull_surface

_SUPPORT_RADIUS = 0.07  # of the distance from the camera
_SUPPORT_RAYS = 12  # per camera
_LINK = 0.04
_SPACING_PX = 7.0
_QUERY_REACH_PX, _MOVING_REACH_PX, _STILL_REACH_PX = 21.0, 28.0, 14.0
_MOVING_VIEWS = 0.7
_MIN_RAYS, _MAX_COMPANY = 150, 12  # few pixel queries get company, which gives the surface more places to start
_HULL_NOISE_PX, _HULL_MARGIN_PX = 8.0, 6.0
_MOVING_GREY_LEVELS = 5


def _sunflower(count: int) -> np.ndarray:
    """Points spread evenly over the unit disc."""
    turn, radius = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt((np.arange(count) + 0.5) / count)
    return np.column_stack([radius * np.cos(turn), radius * np.sin(turn)])


def thinned(cloud: Lifted, pixel_m: float, taken_xyz: np.ndarray) -> Lifted:
    """Without strays, and with no two points close together or close to those taken."""
    if not len(cloud.xyz):
        return cloud
    xyz = np.concatenate([taken_xyz, cloud.xyz])
    pairs = KDTree(xyz).query_pairs(_SPACING_PX * pixel_m, output_type="ndarray")
    keep = np.bincount(pairs.ravel(), minlength=len(xyz)) > 0
    for first, second in pairs[np.lexsort(pairs.T[::-1])].tolist():
        if keep[first]:
            keep[second] = second < len(taken_xyz)
    return picked(cloud, keep[len(taken_xyz) :])


def _pixel_m(snapshot: Snapshot, xyz: np.ndarray) -> tuple[float, float]:
    """What a pixel covers at these points, and their distance from the cameras."""
    viewpoints = [view.viewpoint for view in (snapshot.frames or snapshot.depths).values()]
    range_m = np.linalg.norm(xyz[:, None] - [eye_of(viewpoint) for viewpoint in viewpoints], axis=-1)
    return float(np.median(range_m / [viewpoint.lens[0] for viewpoint in viewpoints])), float(np.median(range_m))


def lift_queries(
    rays: Rays, snapshot: Snapshot, scene: Scene, means: np.ndarray, moving: np.ndarray
) -> tuple[Lifted, Lifted]:
    """The rays' points, and the surface around them. `moving` says which of the scene's parts move."""
    hit_m, hit_part = first_hits(scene, means, rays.origin, rays.direction, 0.0)
    lifted = rays.lifted(hit_m, _HULL_NOISE_PX)
    # On a moving part, the surface at the query's own time is better than images of another time.
    asked = np.flatnonzero(~np.append(moving, False)[hit_part])
    if not (len(asked) and snapshot.can_lift):
        return lifted, NOTHING_LIFTED
    everyone = rays = picked(rays, asked)
    offsets = _sunflower(min(_MIN_RAYS // len(asked), _MAX_COMPANY)) * _QUERY_REACH_PX
    for camera, view in snapshot.frames.items():
        everyone = joined(
            everyone, rays_of(camera, view.viewpoint, (rays.uv[rays.camera == camera, None] + offsets).reshape(-1, 2))
        )
    found, cloud = snapshot.lift(everyone, _QUERY_REACH_PX)
    found = picked(found, np.arange(len(asked)))
    if not np.isin(rays.camera, [*snapshot.frames, *snapshot.depths]).all():
        # An event camera has no picture to match, so its rays meet what the other cameras find.
        cloud = joined(cloud, find_anywhere(snapshot, np.zeros((0, 3)), 4 * _MIN_RAYS))
    if len(cloud.xyz):
        pixel_m, range_m = _pixel_m(snapshot, cloud.xyz)
        cloud = thinned(cloud, pixel_m, found.xyz[np.isfinite(found.sigma_m)])
        if (unsure := np.isnan(found.sigma_m)).any():
            hulls, centres = _hulls(joined(picked(found, ~unsure), cloud), pixel_m, range_m)
            hit_m, _ = first_hits(
                hulls, centres, rays.origin[unsure], rays.direction[unsure], _HULL_MARGIN_PX * pixel_m
            )
            found.xyz[unsure], found.sigma_m[unsure] = picked(rays, unsure).lifted(hit_m, _HULL_NOISE_PX)
    better = np.isfinite(found.sigma_m) & ~(found.sigma_m >= lifted.sigma_m[asked])
    lifted.xyz[asked[better]], lifted.sigma_m[asked[better]] = picked(found, better)
    return lifted, cloud


def _hulls(cloud: Lifted, pixel_m: float, range_m: float) -> tuple[Scene, np.ndarray]:
    """These span the places that only one camera sees."""
    groups = [rows for rows in group_points(cloud.xyz, np.full(len(cloud.xyz), range_m)) if len(rows) > 3]
    means = np.zeros((len(groups), 2 * PART_DOF))
    means[:, :3] = np.reshape([cloud.xyz[rows].mean(axis=0) for rows in groups], (-1, 3))
    surfaces = [
        hull_surface(cloud.xyz[rows] - mean[:3], cloud.sigma_m[rows], pixel_m)
        for rows, mean in zip(groups, means, strict=True)
    ]
    return build_scene(range(len(groups)), surfaces), means


def find_support(snapshot: Snapshot, xyz: np.ndarray) -> Lifted:
    """Points on the object that these lie on."""
    centre, (pixel_m, range_m) = xyz.mean(axis=0), _pixel_m(snapshot, xyz)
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
    cloud = thinned(picked(cloud, np.linalg.norm(cloud.xyz - centre, axis=1) < 2.0 * radius_m), pixel_m, xyz)
    # Only what can be reached from the given points in short steps is the same object.
    reached, frontier = np.zeros(len(cloud.xyz), np.bool_), xyz
    while len(frontier) and not reached.all():
        new = ~reached & (KDTree(frontier).query(cloud.xyz)[0] < _LINK * range_m)
        reached, frontier = reached | new, cloud.xyz[new]
    return picked(cloud, reached)


def moving_masks(before: Snapshot, after: Snapshot) -> dict[int, np.ndarray]:
    """By camera, where its picture changed, if anywhere."""
    masks = {}
    for camera, view in before.frames.items():
        change = cv2.absdiff(view.pyramid[1], after.frames[camera].pyramid[1])
        if (changed := cv2.blur(change, (5, 5)) > _MOVING_GREY_LEVELS).any():
            masks[camera] = cv2.resize(
                changed.view(np.uint8), view.pyramid[0].shape[::-1], interpolation=cv2.INTER_NEAREST
            )
    return masks


def find_moving(before: Snapshot, masks: dict[int, np.ndarray], taken_xyz: np.ndarray, corners: int) -> Lifted:
    cloud = find_anywhere(before, taken_xyz, corners, masks)
    # What moved shows in every view, while the background that it passed shows in one.
    looked, agreed = np.zeros((2, len(cloud.xyz)))
    for camera, view in before.frames.items():
        uv = pixels_of(view.viewpoint, cloud.xyz)
        inside = np.isfinite(uv[:, 0])
        looked += inside
        if camera in masks:
            agreed[inside] += masks[camera][tuple(uv[inside].round().astype(int).T[::-1])]
    return picked(cloud, agreed >= _MOVING_VIEWS * looked)


def find_anywhere(
    snapshot: Snapshot, taken_xyz: np.ndarray, corners: int, allowed: dict[int, np.ndarray] | None = None
) -> Lifted:
    """The surface around the best corners, in the cameras and pixels that are allowed."""
    views = [view for view in snapshot.frames.values() if allowed is None or view.camera in allowed]
    views = [view for view in views if view.camera in snapshot.depths] or views
    bundles = []
    for view in views:
        mask, taken_uv = None if allowed is None else allowed[view.camera], pixels_of(view.viewpoint, taken_xyz)
        bundles.append(
            rays_of(
                view.camera, view.viewpoint, find_corners(view.pyramid[0], taken_uv, -(-corners // len(views)), mask)
            )
        )
    cloud = (
        snapshot.lift(functools.reduce(joined, bundles), _MOVING_REACH_PX if allowed else _STILL_REACH_PX)[1]
        if bundles
        else NOTHING_LIFTED
    )
    return thinned(cloud, _pixel_m(snapshot, cloud.xyz)[0], taken_xyz) if len(cloud.xyz) else cloud
