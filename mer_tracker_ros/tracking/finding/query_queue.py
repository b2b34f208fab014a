"""Turns queries into points in the world."""

import functools
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from mer_tracker_ros.errors import some_ids
from mer_tracker_ros.messages import NS_PER_S, Query
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracking.finding.lifting import Lifted, Rays, Snapshot, rays_of
from mer_tracker_ros.tracking.finding.prospecting import lift_queries
from mer_tracker_ros.tracking.finding.survey import Survey
from mer_tracker_ros.tracking.fusion.parts import GUESS_PX, Points, new_points
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.scene import Outlook

_log = logging.getLogger(__name__)

_PATIENCE_NS = NS_PER_S // 5  # for frames to find a pixel's depth in
_MAX_UNPLACED_NS = 10 * NS_PER_S


class QueryQueue:
    """Queries whose time has come, until there is enough to place them by."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._waiting: list[Query] = []
        self._unplaced: dict[int, tuple[int, Rays]] = {}  # by id: pixels whose thing may show its shape when it moves

    @property
    def has_unplaced(self) -> bool:
        return bool(self._unplaced)

    def add(self, queries: Sequence[Query]) -> None:
        self._waiting += queries

    def remove(self, ids: Sequence[int]) -> None:
        unwanted = set(ids)
        self._waiting = [query for query in self._waiting if query.id not in unwanted]
        self._unplaced = {key: value for key, value in self._unplaced.items() if key not in unwanted}

    def due(self, tick: Tick, can_lift: bool) -> list[list[Query]]:
        """In groups of one time. Pixels wait a tick for the frames of their own moment."""
        if not self._waiting or not any(tick.viewpoints):
            return []
        self._forget_unplaced(tick.t_ns)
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
            rays = functools.reduce(joined, bundles)
            lifted = lift_queries(rays, snapshot, outlook)
            points = joined(points, _found_points(t_ns, rays, lifted, ids))
            for n in np.flatnonzero(np.isnan(lifted.sigma_m)).tolist():
                self._unplaced[ids[n]] = t_ns, picked(rays, np.array([n]))
        if missed := sorted({query.id for query in queries} - set(points.id.tolist())):
            _log.warning(
                "no depth or second view shows the surface of %d pixel queries, so they start only if it moves: %s",
                len(missed),
                some_ids(missed),
            )
        return points

    def place_on(self, survey: Survey) -> Points:
        """The points of earlier pixels whose rays meet a body that has just been found."""
        self._forget_unplaced(survey.t_ns)
        if not self._unplaced:
            return new_points(0, np.zeros((0, 3)), np.zeros(0), None)
        rays = functools.reduce(joined, (rays for _, rays in self._unplaced.values()))
        distance_m, _, is_met = survey.meet(rays.origin, rays.direction)
        lifted = rays.lifted(np.where(is_met, distance_m, np.nan), GUESS_PX)
        points = _found_points(survey.t_ns, rays, lifted, list(self._unplaced))
        self.remove(points.id.tolist())
        return points

    def _forget_unplaced(self, t_ns: int) -> None:
        self.remove([key for key, (since_ns, _) in self._unplaced.items() if t_ns - since_ns > _MAX_UNPLACED_NS])


def _found_points(t_ns: int, rays: Rays, lifted: Lifted, ids: list[int]) -> Points:
    points = new_points(t_ns, *lifted, np.array(ids, np.int64))._replace(sight=lifted.xyz - rays.origin)
    return picked(points, np.isfinite(lifted.sigma_m))
