"""Finds surface for parts that have too few points, where no survey has found their body."""

import numpy as np

from mer_tracker_ros.tracking.finding.lifting import Snapshot
from mer_tracker_ros.tracking.finding.prospecting import find_support
from mer_tracker_ros.tracking.following import Follower
from mer_tracker_ros.tracking.fusion.parts import PartTable, new_points
from mer_tracker_ros.tracking.fusion.regrouping import join_needy
from mer_tracker_ros.tracking.fusion.rest import take_rest_looks
from mer_tracker_ros.tracking.model.points import to_world

_TRIES = 2
_BARELY_MOVED_NS = 7_000_000


def rested_at(table: PartTable, t_ns: int) -> np.ndarray:
    return table.parts.resting | (table.parts.woken_ns > t_ns - _BARELY_MOVED_NS)


def wanting_support(table: PartTable) -> np.ndarray:
    return table.needy_parts() & (table.parts.support_tries < _TRIES)


def give_support(follower: Follower, wanted: np.ndarray, snapshot: Snapshot, t_ns: int, at_rest: bool) -> None:
    """The snapshot shows the wanted parts where they rested, or else as they are at `t_ns`."""
    table = follower.table
    if not snapshot.can_lift:
        return
    table.parts.support_tries[wanted] += 1

    def states() -> np.ndarray:
        return np.tile(table.parts.rest_pose, 2) if at_rest else follower.kalman.estimate(t_ns).mean

    def join() -> None:
        join_needy(table, states(), rested_at(table, snapshot.t_ns) if at_rest else ~table.parts.resting)

    part_ids = table.scene.part_ids[wanted]
    join()
    for part_id in part_ids:
        part = int(np.searchsorted(table.scene.part_ids, part_id))
        rows = np.flatnonzero(table.scene.part_ids[table.points.part] == part_id)
        if not len(rows):
            continue
        mean = states()[part]
        found = find_support(snapshot, to_world(mean, table.points.local[rows]))
        if len(found.xyz) >= max(4, len(rows) // 2):
            added = table.add_points(new_points(t_ns, *found, None))
            table.attach(added, part, mean)
            follower.regroup([np.concatenate([rows, added])], t_ns)
            join()
    follower.end_parts(t_ns)
    if at_rest:
        found_now = ~table.points.is_track & (table.points.born_ns == t_ns)
        take_rest_looks(table, snapshot.frames.values(), follower.kalman.estimate(t_ns), found_now)
