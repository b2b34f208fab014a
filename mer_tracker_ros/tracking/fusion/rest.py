"""Which parts are at rest."""

from collections.abc import Iterable

import numpy as np

from mer_tracker_ros.geometry.rigid import dot, row_of
from mer_tracker_ros.jit import brief
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import FrameView
from mer_tracker_ros.tracking.fusion.parts import Parts, PartTable
from mer_tracker_ros.tracking.fusion.still_world import CHANGED, LEVEL, UNKNOWN, RestLooks, vote_on_stillness, votes_for
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion

_CALM_PX = 0.7
_CALM_NS = NS_PER_S // 2


def _look(table: PartTable, view: FrameView, motion: Motion, in_place: np.ndarray, frame: int) -> None:
    points, seen = table.points, (view.camera, view.pyramid[LEVEL], view.viewpoint)
    vote_on_stillness(table.looks, *seen, table.scene, motion.mean, points.part, points.rest_xyz, in_place, frame)


def still_parts(table: PartTable, views: Iterable[FrameView], t_ns: int, motion: Motion) -> np.ndarray:
    """The parts that most of their points and cameras see unchanged where they came to rest."""
    parts, in_place = table.parts, table.parts.resting[table.points.part]
    is_fresh = np.zeros(len(table.frames_seen), np.bool_)
    for view in views:
        table.frames_seen[view.camera] += 1
        is_fresh[view.camera] = True
        _look(table, view, motion, in_place, table.frames_seen[view.camera])
    balances, has_changed = np.zeros((2, len(parts.resting)), np.int64), np.zeros(len(parts.resting), np.bool_)
    _count_votes(table.looks, table.points.part, is_fresh, balances, has_changed)
    balance, fresh_balance = balances
    # The other cameras' votes may date from when the part had hardly begun to move.
    is_back = (balance > 0) & (fresh_balance >= 0) & (t_ns > parts.woken_ns)
    return np.where(parts.resting, (balance >= 0) | ~has_changed, is_back)


@brief
def _count_votes(
    looks: RestLooks, part_of: np.ndarray, is_fresh: np.ndarray, balances: np.ndarray, has_changed: np.ndarray
) -> None:
    """The balances are of all cameras, and of the fresh ones."""
    for n in range(len(part_of)):
        watchers = 0
        for camera in range(looks.vote.shape[1]):
            direction = row_of(looks.direction[n], camera)
            balances[0, part_of[n]] += looks.vote[n, camera]
            balances[1, part_of[n]] += looks.vote[n, camera] * is_fresh[camera]
            watchers += dot(direction, direction) > 0
        # One camera alone may only be seeing something pass in front.
        has_changed[part_of[n]] |= votes_for(looks.vote, n, CHANGED) >= (2 if watchers > 1 else 1)


def take_rest_looks(table: PartTable, views: Iterable[FrameView], motion: Motion, points: np.ndarray) -> None:
    """For points that were just found in earlier frames of the resting scene. These frames cast no votes."""
    for view in views:
        _look(table, view, motion, points, -1)


def wake(table: PartTable, woken: np.ndarray, t_ns: int) -> None:
    table.parts.woken_ns[woken], table.parts.calm_ns[woken], table.parts.resting[woken] = t_ns, t_ns, False
    table.looks.vote[woken[table.points.part]] = UNKNOWN


def settle(table: PartTable, t_ns: int, motion: Motion, found: np.ndarray) -> None:
    """A part that frames keep finding in one place comes to rest there."""
    parts, settled = table.parts, found.copy()
    if _time_calm(parts, motion.mean, table.scene.radius_m, t_ns, settled):
        parts.resting[settled], parts.rest_pose[settled] = True, motion.mean[settled, :PART_DOF]
        riders = settled[table.points.part]
        table.points.rest_xyz[riders] = table.positions(motion)[riders]
        table.looks.forget(riders)


@brief
def _time_calm(parts: Parts, means: np.ndarray, radius_m: np.ndarray, t_ns: int, settled: np.ndarray) -> bool:
    """Narrows `settled` to the moving parts that have been calm for long, and says whether any is left."""
    is_any = False
    for part in range(len(means)):
        shift_m = turn = 0.0
        for i in range(PART_DOF):
            change = abs(means[part, i] - parts.calm_pose[part, i])
            shift_m, turn = (max(shift_m, change), turn) if i < 3 else (shift_m, max(turn, change))
        if shift_m + radius_m[part] * turn / 2 > _CALM_PX * parts.pixel_m[part]:
            parts.calm_ns[part] = t_ns
            for i in range(PART_DOF):
                parts.calm_pose[part, i] = means[part, i]
        settled[part] &= not parts.resting[part] and t_ns - parts.calm_ns[part] > _CALM_NS
        is_any |= settled[part]
    return is_any
