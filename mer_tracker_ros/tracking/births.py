"""Turns queries, and the tracker's own choices, into points in the world."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.messages import NS_PER_S, Query
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.lifting import Lifted, Rays, Snapshot, beside_known, rays_of
from mer_tracker_ros.tracking.parts import Points, new_points
from mer_tracker_ros.tracking.prospecting import find_anywhere, find_moving
from mer_tracker_ros.tune import T

_log = logging.getLogger(__name__)

_PATIENCE_NS = NS_PER_S // 5  # for frames to find a pixel's depth in
_MIN_RAYS = 150  # few pixel queries get company, which settles doubtful matches
_COMPANY_PX = 24.0
_SEED_EVERY_NS = NS_PER_S // 4
_SEED_RAYS = T("s_rays", 500)
_SEED_SPACING = 5.0  # in the noise of a lifted point


class QueryQueue:
    """Queries whose time has come, until there is enough to place them by."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._waiting: list[Query] = []

    def add(self, queries: Sequence[Query]) -> None:
        self._waiting += queries

    def remove(self, ids: Sequence[int]) -> None:
        self._waiting = [query for query in self._waiting if query.id not in ids]

    def due(self, tick: Tick, can_lift: bool) -> list[list[Query]]:
        """In groups of one time. Pixels wait a tick for the frames of their own moment."""
        if not self._waiting or not any(tick.viewpoints):
            return []
        groups = [list(group) for _, group in itertools.groupby(self._waiting, key=lambda query: query.t_ns)]
        self._waiting, ready = [], []
        for group in groups:
            waited_ns = tick.t_ns - group[0].t_ns
            has_pixels = any(query.camera for query in group)
            if has_pixels and (waited_ns <= 0 or (not can_lift and waited_ns < _PATIENCE_NS)):
                self._waiting += group
            else:
                ready.append(group)
        return ready

    def place(self, queries: Sequence[Query], tick: Tick, snapshot: Snapshot, known_xyz: np.ndarray) -> Points:
        """`known_xyz` are points on the surfaces that are tracked already."""
        t_ns, given = queries[0].t_ns, [query for query in queries if query.camera is None]
        xyz, ids = np.reshape([query.position for query in given], (-1, 3)).astype(float), [query.id for query in given]
        points = new_points(t_ns, xyz, np.zeros(len(xyz)), np.array(ids, np.int64))
        bundles, ids = [], []
        for camera, name in enumerate(self._rig.names):
            own, viewpoint = [query for query in queries if query.camera == name], tick.viewpoints[camera]
            if own and viewpoint:
                earlier = (
                    viewpoint.camera_from_world + viewpoint.camera_from_world_per_s * (t_ns - tick.t_ns) / NS_PER_S
                )
                uv = np.array([query.position for query in own], float)
                bundles.append(rays_of(camera, viewpoint._replace(camera_from_world=earlier), uv))
                ids += [query.id for query in own]
        if bundles:
            lifted, company = _lift_queries(
                functools.reduce(joined, bundles), snapshot, np.concatenate([known_xyz, xyz])
            )
            points = joined(points, picked(new_points(t_ns, *lifted, np.array(ids)), np.isfinite(lifted.sigma_m)))
            points = joined(points, new_points(t_ns, *company, None))
        if missed := sorted({query.id for query in queries} - set(points.id[points.is_track].tolist())):
            shown = ", ".join(map(str, missed[:8])) + (", ..." if len(missed) > 8 else "")
            _log.warning(
                "%d pixel queries get no track, as no depth or second view shows their surface: %s", len(missed), shown
            )
        return points


def _lift_queries(rays: Rays, snapshot: Snapshot, known_xyz: np.ndarray) -> tuple[Lifted, Lifted]:
    """The rays' points, and others that were found beside them."""
    count, everyone = len(rays.uv), rays
    around = min(_MIN_RAYS // count, 24)
    turn = np.arange(around) * 2.4
    offsets = (
        np.column_stack([np.cos(turn), np.sin(turn)])
        * _COMPANY_PX
        * np.sqrt((np.arange(around) + 1) / max(around, 1))[:, None]
    )
    for camera, view in snapshot.frames.items():
        if (own := rays.camera == camera).any() and around:
            everyone = joined(everyone, rays_of(camera, view.viewpoint, (rays.uv[own, None] + offsets).reshape(-1, 2)))
    lifted = snapshot.lift(everyone, T("l_polish", 4))
    company = picked(lifted, np.flatnonzero(np.isfinite(lifted.sigma_m[count:])) + count)
    known_xyz = np.concatenate([known_xyz, company.xyz])
    if not np.isin(rays.camera, list(snapshot.frames)).all():
        # An event camera has no picture to match, so its rays meet what the other cameras find.
        known_xyz = np.concatenate([known_xyz, find_anywhere(snapshot, np.zeros((0, 3)), 2 * _SEED_RAYS).xyz])
    return beside_known(rays, picked(lifted, np.arange(count)), known_xyz), company


class Seeder:
    """Chooses points: moving things first, with a quarter of the budget for the still world."""

    def __init__(self, max_points: int, free_ids: Iterator[int]) -> None:
        self._max_points, self._free_ids = max_points, free_ids
        self._moving_ns: int | None = None
        self._has_still = False

    def is_due(self, t_ns: int) -> bool:
        return self._moving_ns is None or t_ns - self._moving_ns >= _SEED_EVERY_NS

    def choose(self, t_ns: int, before: Snapshot, after: Snapshot, taken_xyz: np.ndarray, tracks: int) -> Points | None:
        """Points as they were in the earlier snapshot, at `t_ns`. Those past the budget only give shape."""
        room = self._max_points - tracks
        if room <= self._max_points // 10:
            self._moving_ns = t_ns
            return None
        found = find_moving(before, after, taken_xyz, _SEED_RAYS)
        if len(found.xyz):
            self._moving_ns = t_ns
        elif not self._has_still:
            self._has_still, room = True, min(room, -(-self._max_points // 4))
            found = find_anywhere(before, taken_xyz, 2 * room)
            found = picked(found, np.arange(len(found.xyz))[:: max(len(found.xyz) // room, 1)][:room])
        found = _apart(found, taken_xyz)
        if not len(found.xyz):
            return None
        points = new_points(t_ns, *found, None)
        chosen = np.unique(np.linspace(0, len(found.xyz) - 1, min(room, len(found.xyz))).round().astype(int))
        points.is_track[chosen], points.id[chosen] = True, np.fromiter(self._free_ids, np.int64, len(chosen))
        return points


def _apart(found: Lifted, taken_xyz: np.ndarray) -> Lifted:
    """Several cameras find the same corner."""
    if not len(found.xyz):
        return found
    keep = np.ones(len(taken_xyz) + len(found.xyz), np.bool_)
    pairs = KDTree(np.concatenate([taken_xyz, found.xyz])).query_pairs(_SEED_SPACING * float(np.median(found.sigma_m)))
    for first, second in sorted(pairs):
        keep[second] &= not (keep[first] or first < len(taken_xyz))
    return picked(found, keep[len(taken_xyz) :])
