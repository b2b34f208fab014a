"""Turns queries, and the tracker's own choices, into points in the world."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from mer_tracker_ros.messages import NS_PER_S, Query
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.lifting import NOTHING_LIFTED, Snapshot, rays_of
from mer_tracker_ros.tracking.parts import Points, new_points
from mer_tracker_ros.tracking.prospecting import find_anywhere, find_moving, lift_queries, moving_masks
from mer_tracker_ros.tracking.scene import Outlook

_log = logging.getLogger(__name__)

_PATIENCE_NS = NS_PER_S // 5  # for frames to find a pixel's depth in
_MIN_WAIT_NS, _MAX_WAIT_NS = NS_PER_S // 20, NS_PER_S // 2
_SEED_CORNERS = 200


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

    def place(self, queries: Sequence[Query], tick: Tick, snapshot: Snapshot, outlook: Outlook) -> Points:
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
            lifted, company = lift_queries(
                functools.reduce(joined, bundles), snapshot, outlook.scene, outlook.motion.mean, ~outlook.resting
            )
            points = joined(points, picked(new_points(t_ns, *lifted, np.array(ids)), np.isfinite(lifted.sigma_m)))
            points = joined(points, new_points(t_ns, *company, None))
        if missed := sorted({query.id for query in queries} - set(points.id[points.is_track].tolist())):
            shown = ", ".join(map(str, missed[:8])) + (", ..." if len(missed) > 8 else "")
            _log.warning(
                "%d pixel queries get no track, as no depth or second view shows their surface: %s", len(missed), shown
            )
        return points


class Seeder:
    """Chooses points: moving things first, with a quarter of the budget for the still world."""

    def __init__(self, max_points: int, free_ids: Iterator[int]) -> None:
        self._max_points, self._free_ids = max_points, free_ids
        self._next_ns, self._wait_ns = 0, _MIN_WAIT_NS
        self._has_still = False

    def is_due(self, t_ns: int, tracks: int) -> bool:
        return t_ns >= self._next_ns and tracks < 0.9 * self._max_points

    def choose(self, t_ns: int, before: Snapshot, after: Snapshot, taken_xyz: np.ndarray, tracks: int) -> Points:
        """Points as they were in the earlier snapshot, at `t_ns`. Those past the budget only give shape."""
        room, masks = self._max_points - tracks, moving_masks(before, after)
        if masks:
            found = find_moving(before, masks, taken_xyz, _SEED_CORNERS)
            # A motion that has only just begun shows little, so the first looks come soon after each other.
            self._next_ns, self._wait_ns = t_ns + self._wait_ns, min(2 * self._wait_ns, _MAX_WAIT_NS)
        else:
            found, self._wait_ns = NOTHING_LIFTED, _MIN_WAIT_NS
        if not (len(found.xyz) or self._has_still):
            self._has_still, room = True, min(room, -(-self._max_points // 4))
            found = find_anywhere(before, taken_xyz, room)
            found = picked(found, _evenly(len(found.xyz), room))
        points, chosen = new_points(t_ns, *found, None), _evenly(len(found.xyz), room)
        points.is_track[chosen], points.id[chosen] = True, np.fromiter(self._free_ids, np.int64, len(chosen))
        return points


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)
