"""Recognizes lost parts among the bodies that have been found since, and moves their tracks onto those."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.tracking.finding.lifting import Snapshot
from mer_tracker_ros.tracking.following import Follower
from mer_tracker_ros.tracking.fusion.parts import PartTable
from mer_tracker_ros.tracking.model.scene import Scene, build_scene, surface_of

_SIZE_RATIO = 1.6
_MAX_TRIES = 3  # per pair
_MAX_HOST_DOUBT = 0.5
_EVERY_NS = NS_PER_S // 40


class Recovery:
    def __init__(self) -> None:
        self._tries: Counter[tuple[int, int]] = Counter()  # by the ids of the lost part and its possible host
        self._next_ns = 0

    def next_try(self, follower: Follower, snapshot: Snapshot) -> Iterator[None] | None:
        """A slow chore, for the likeliest pair that has been tried least."""
        table, t_ns = follower.table, snapshot.t_ns
        if t_ns < self._next_ns or not table.adrift_parts().any():
            return None
        motion, ids = follower.kalman.estimate(t_ns), table.scene.part_ids.tolist()
        self._tries = Counter({pair: count for pair, count in self._tries.items() if {*pair} <= {*ids}})
        ranked = sorted(
            (
                self._tries[ids[lost], ids[host]],
                np.linalg.norm(motion.mean[lost, :3] - motion.mean[host, :3]),
                lost,
                host,
            )
            for lost, host in _alike(table)
        )
        if not ranked or ranked[0][0] >= _MAX_TRIES:
            return None
        (_, _, lost, host), self._next_ns = ranked[0], t_ns + _EVERY_NS
        self._tries[ids[lost], ids[host]] += 1
        guess = np.zeros_like(motion.mean[lost])
        guess[:3], guess[3:6], guess[12:18] = motion.mean[host, :3], motion.mean[lost, 3:6], motion.mean[host, 12:18]
        alone = build_scene([ids[lost]], [surface_of(table.scene, lost)])
        return _look_for(follower, alone, ids[host], snapshot, guess, table.parts.pixel_m.item(lost))


def _look_for(
    follower: Follower, alone: Scene, host_id: int, snapshot: Snapshot, guess: np.ndarray, pixel_m: float
) -> Iterator[None]:
    views, relocalizer = list(snapshot.frames.values()), follower.relocalizer
    if (found := relocalizer.confirm(views, alone, guess, pixel_m)) is None:
        yield
        for turned in relocalizer.guess_turns(views, alone, guess[:3], pixel_m):
            yield
            if (found := relocalizer.confirm(views, alone, turned, pixel_m)) is not None:
                break
    table, ids = follower.table, follower.table.scene.part_ids.tolist()
    if found is not None and {alone.part_ids.item(0), host_id} <= {*ids} and follower.kalman.remembers(snapshot.t_ns):
        lost, host, motion = ids.index(alone.part_ids[0]), ids.index(host_id), follower.kalman.estimate(snapshot.t_ns)
        rows, means = np.flatnonzero((table.points.part == lost) & table.points.is_track), motion.mean.copy()
        means[lost] = found
        table.detach(rows, *table.in_world(rows, means))
        table.attach(rows, host, motion.mean[host])
        table.points.sigma_m[rows] = np.maximum(table.points.sigma_m[rows], table.parts.pixel_m[host])


def _alike(table: PartTable) -> list[tuple[int, int]]:
    """Each lost part that has tracks, with each younger scouted part of about its size."""
    scene, parts = table.scene, table.parts
    size_m = np.add.reduceat(np.linalg.norm(scene.xyz, axis=1), scene.first_surfel[:-1]) / np.diff(scene.first_surfel)
    is_lost = table.adrift_parts() & (table.count_by_part(table.points.is_track) > 0) & scene.is_solid & scene.occludes
    is_host = parts.is_scouted & ~parts.resting & (parts.doubt < _MAX_HOST_DOUBT) & scene.is_solid
    return [
        (lost, host)
        for lost in np.flatnonzero(is_lost).tolist()
        for host in np.flatnonzero(is_host).tolist()
        if parts.woken_ns[host] > parts.woken_ns[lost] and 1 / _SIZE_RATIO < size_m[lost] / size_m[host] < _SIZE_RATIO
    ]
