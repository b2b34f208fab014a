"""Looks out for moving things that no part covers yet, whether or not anybody has asked for a point on them."""

import itertools
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import FrameView
from mer_tracker_ros.tracking.finding.carving import MIN_VIEWS, Balls, carve
from mer_tracker_ros.tracking.finding.lifting import Lifted, Snapshot, pixel_size_m
from mer_tracker_ros.tracking.finding.prospecting import find_along, rays_within
from mer_tracker_ros.tracking.finding.recent_images import RecentImages
from mer_tracker_ros.tracking.finding.silhouettes import Silhouette, silhouette_of, without_trail
from mer_tracker_ros.tracking.finding.survey import BURIED, Body, Survey
from mer_tracker_ros.tracking.fusion.grouping import group_points
from mer_tracker_ros.tracking.fusion.parts import PartTable
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.motion import Motion
from mer_tracker_ros.tracking.model.points import to_part_frame
from mer_tracker_ros.tracking.model.surface import heights_above
from mer_tracker_ros.tracking.model.views import eye_of, pixels_of, rig_width_m

_MIN_WAIT_NS, _MAX_WAIT_NS = NS_PER_S // 40, NS_PER_S // 2
_MIN_STIR_PX2 = 8  # at a glance, which has half a silhouette's resolution
_MIN_FURTHER_PX2 = {False: 120, True: 40}  # by whether the bodies are wanted for seeds
_STARTED = 3.0  # this many times the last change is a new motion
_COVER = 1.35  # of a part's radius
_TOUCH = 0.8  # of a ball's radius
_SCRAP = 0.6  # of the radius of a body's covered balls
_MAX_FOLLOWED = 16  # parts without tracks
_MIN_BODY_PX, _MIN_CLOUD_POINTS, _POINT_RADIUS_PX = 9.0, 12, 5.0
_SKIN_POINTS, _SKIN_NOISE_PX = 60, 5.0
_GROW_PX = -1.0


class Lead(NamedTuple):
    before: Snapshot
    after: Snapshot
    near_m: float  # the still world is no nearer
    has_started: bool  # the motion is new


class Scout:
    def __init__(self, is_seeding: bool) -> None:
        """Stereo is slow, so it stands in for missing silhouettes only when seeding."""
        self._is_seeding = is_seeding
        self._next_ns, self._wait_ns = 0, _MIN_WAIT_NS
        self._stir_px2: float | None = None
        self._surveyed_px2 = 0.0

    def glance(self, before: Snapshot, after: Snapshot, table: PartTable, then: Motion, now: Motion) -> Lead | None:
        """Whether anything stirs between the earlier frames and the later ones that is worth a survey."""
        whole = np.flatnonzero(table.whole_parts() & ~table.parts.resting)
        if len(whole) and after.t_ns < self._next_ns:
            self._stir_px2 = None
            return None
        near_m = rig_width_m(view.viewpoint for view in before.frames.values()) / 4
        covered = Balls(np.vstack([then.mean[whole, :3], now.mean[whole, :3]]), np.tile(table.scene.radius_m[whole], 2))
        # One camera alone may be seeing something that is no concern of the rig's.
        glances = (_stir(view, after.frames[camera], covered, near_m) for camera, view in before.frames.items())
        least_px2 = _MIN_FURTHER_PX2[self._is_seeding] if len(whole) else _MIN_STIR_PX2
        stirs = sorted(itertools.islice(glances, 2))
        if not len(whole) or stirs[-1] > least_px2 / 2:
            stirs = sorted([*stirs, *glances])
        last_px2, self._stir_px2 = self._stir_px2, float(np.mean(stirs[:-1] or stirs))
        # Beside tracked bodies there is always some change: their corners, blur and shadows.
        if last_px2 is None or self._stir_px2 < least_px2:
            return None
        if has_started := self._stir_px2 > _STARTED * last_px2 + _MIN_STIR_PX2:
            self._wait_ns = _MIN_WAIT_NS
        if before.t_ns < self._next_ns and not (has_started and self._stir_px2 > _STARTED * self._surveyed_px2):
            return None
        self._surveyed_px2 = self._stir_px2
        self._next_ns, self._wait_ns = before.t_ns + self._wait_ns, min(2 * self._wait_ns, _MAX_WAIT_NS)
        return Lead(before, after, near_m, has_started) if _room(table) > 0 else None

    def survey(
        self, lead: Lead, images: RecentImages, table: PartTable, motion_then: Callable[[], Motion]
    ) -> Generator[None, None, Survey]:
        """Of the earlier frames. The table may change wherever this yields."""
        of_frames, of_events = _silhouettes(images, lead)
        survey, silhouettes = Survey(lead.before, of_frames, []), [*of_frames.values(), *of_events]
        yield
        bodies: list[Body] = []
        if len(silhouettes) >= MIN_VIEWS:
            things = carve(silhouettes)
            yield
            bodies = _carved_bodies(survey, things, table, motion_then())
        elif lead.before.depths or self._is_seeding:
            bodies = _cloud_bodies(_surface_points(survey), lead.before, table, motion_then())
        return replace(survey, bodies=bodies[: max(_room(table), 0)])


def _room(table: PartTable) -> int:
    return _MAX_FOLLOWED - int((table.count_by_part(table.points.is_track) == 0).sum())


def _carved_bodies(survey: Survey, things: list[Balls], table: PartTable, motion: Motion) -> list[Body]:
    carved = []
    for balls in things:
        free = _uncovered(balls, table, motion)
        free &= balls.radius_m > _SCRAP * balls.radius_m[~free].max(initial=0)
        if free.any() and (body := _carved_body(picked(balls, free), survey.snapshot)):
            carved.append(body)
    if not carved:
        return []
    survey = replace(survey, bodies=carved)
    cloud = _surface_points(survey)
    body_of, gap = survey.locate(cloud.xyz)
    body_of[gap < -BURIED] = -1
    return [Body(balls, joined(picked(cloud, body_of == n), skin)) for n, (balls, skin) in enumerate(carved)]


def _silhouettes(images: RecentImages, lead: Lead) -> tuple[dict[int, Silhouette], list[Silhouette]]:
    """Those of the frames, by camera, and those of the other cameras' events."""
    before, after, near_m, has_started = lead
    # What already moved is outlined by the frames on both sides, and what has just started by the later one alone.
    others = [after] if has_started or not (earlier := images.preceding(before)).frames else [after, earlier]
    of_frames, of_events = {}, []
    for camera, view in before.frames.items():
        if silhouette := silhouette_of(view, [one.frames[camera] for one in others if camera in one.frames], near_m):
            of_frames[camera] = silhouette
    around = [images.events_near(one.t_ns) for one in others]
    for camera, events in images.events_near(before.t_ns).items():
        if camera in of_frames or not all(camera in views for views in around):
            continue
        if silhouette := silhouette_of(events, [views[camera] for views in around], near_m):
            since = images.events_between(camera, before.t_ns, after.t_ns)
            of_events.append(without_trail(silhouette, events, since) if has_started else silhouette)
    return of_frames, of_events


def _surface_points(survey: Survey) -> Lifted:
    """What depth or stereo finds inside the silhouettes, and near the survey's bodies if it has any."""
    rays = rays_within(survey.snapshot, survey.silhouettes)
    if survey.bodies:
        distance_m, _, is_met = survey.meet(rays.origin, rays.direction)
        reach_m = survey.size_m.max()
        rays = picked(rays._replace(near_m=distance_m - reach_m, far_m=distance_m + reach_m), is_met)
    cloud = find_along(survey.snapshot, rays)
    return picked(cloud, survey.outlines(cloud.xyz))


def _stir(view: FrameView, later: FrameView, covered: Balls, near_m: float) -> int:
    """How many pixels change away from these balls, at a glance."""
    if not (silhouette := silhouette_of(view, [later], near_m, coarser=1)):
        return 0
    mask, scale, viewpoint = silhouette
    uv = pixels_of(viewpoint, covered.centre, clip=False) * scale
    range_m = np.linalg.norm(covered.centre - eye_of(viewpoint), axis=1)
    circles = np.column_stack([uv, _COVER * scale * viewpoint.lens[0] * covered.radius_m / range_m + 2])
    for u, v, radius in circles[np.abs(circles).sum(axis=1) < 1e4].astype(int).tolist():
        cv2.circle(mask, (u, v), radius, (0,), cv2.FILLED)
    return cv2.countNonZero(mask)


def _uncovered(balls: Balls, table: PartTable, motion: Motion, touch: float = _TOUCH) -> np.ndarray:
    free, surfaces = np.ones(len(balls.radius_m), np.bool_), table.surfaces()
    for part in np.flatnonzero(table.whole_parts()):
        local = to_part_frame(motion.mean[part], balls.centre)
        outside_m = heights_above(surfaces[part], local)
        free &= np.maximum(outside_m, np.linalg.norm(local, axis=1) - surfaces[part].radius_m) > touch * balls.radius_m
    return free


def _sphere(count: int) -> np.ndarray:
    """Points spread evenly over the unit sphere."""
    height, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn), height])


def _carved_body(balls: Balls, snapshot: Snapshot) -> Body | None:
    pixel_m = pixel_size_m(snapshot, balls.centre)[0]
    if np.linalg.norm(balls.radius_m) < _MIN_BODY_PX * pixel_m:
        return None
    counts = np.clip(balls.radius_m / pixel_m * 2, 12, _SKIN_POINTS).astype(int)
    radius_m = balls.radius_m + _GROW_PX * pixel_m
    xyz = np.concatenate([at + r * _sphere(n) for at, r, n in zip(balls.centre, radius_m, counts, strict=True)])
    xyz = xyz[(cdist(xyz, balls.centre) > 0.999 * radius_m).all(axis=1)]
    return Body(balls, Lifted(xyz, np.full(len(xyz), _SKIN_NOISE_PX * pixel_m)))


def _cloud_bodies(cloud: Lifted, snapshot: Snapshot, table: PartTable, motion: Motion) -> list[Body]:
    """With too few views to carve, a body is a cluster of points, each a small ball."""
    if not len(cloud.xyz):
        return []
    pixel_m, range_m = pixel_size_m(snapshot, cloud.xyz)
    balls = Balls(cloud.xyz, np.full(len(cloud.xyz), _POINT_RADIUS_PX * pixel_m))
    free = np.flatnonzero(_uncovered(balls, table, motion, touch=3.0))
    groups = [free[group] for group in group_points(cloud.xyz[free], np.full(len(free), range_m))]
    groups.sort(key=len, reverse=True)
    return [Body(picked(balls, rows), picked(cloud, rows)) for rows in groups if len(rows) >= _MIN_CLOUD_POINTS]
