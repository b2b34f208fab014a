"""Which parts are at rest."""

from collections.abc import Iterable

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import FrameView
from mer_tracker_ros.tracking.fusion.parts import PartTable
from mer_tracker_ros.tracking.fusion.still_world import CHANGED, LEVEL, UNKNOWN, vote_on_stillness
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion

_CALM_PX = 0.7
_CALM_NS = NS_PER_S // 2


def _vote(table: PartTable, views: Iterable[FrameView], motion: Motion, in_place: np.ndarray) -> None:
    points = table.points
    for view in views:
        looks, image = table.looks[view.camera], view.pyramid[LEVEL]
        vote_on_stillness(
            looks, image, view.viewpoint, table.scene, motion.mean, points.part, points.rest_xyz, in_place
        )


def still_parts(table: PartTable, views: Iterable[FrameView], t_ns: int, motion: Motion) -> np.ndarray:
    """The parts that most of their points and cameras see unchanged where they came to rest."""
    points, parts = table.points, table.parts
    _vote(table, views, motion, parts.resting[points.part])
    votes = np.array([looks.vote for looks in table.looks])
    balance = np.bincount(points.part, votes.sum(axis=0), len(parts.resting))
    # One camera alone may only be seeing something pass in front.
    watchers = np.sum([looks.direction.any(axis=1) for looks in table.looks], axis=0)
    is_confirmed = (votes == CHANGED).sum(axis=0) >= np.clip(watchers, 1, 2)
    has_confirmed = np.bincount(points.part, is_confirmed, len(parts.resting)) > 0
    return np.where(parts.resting, (balance >= 0) | ~has_confirmed, (balance > 0) & (t_ns > parts.woken_ns))


def take_rest_looks(table: PartTable, views: Iterable[FrameView], motion: Motion, points: np.ndarray) -> None:
    """For points that were just found in earlier frames of the resting scene. These frames cast no votes."""
    votes = [looks.vote.copy() for looks in table.looks]
    _vote(table, views, motion, points)
    for looks, earlier in zip(table.looks, votes, strict=True):
        looks.vote[:] = earlier


def wake(table: PartTable, woken: np.ndarray, t_ns: int) -> None:
    table.parts.woken_ns[woken], table.parts.calm_ns[woken], table.parts.resting[woken] = t_ns, t_ns, False
    for looks in table.looks:
        looks.vote[woken[table.points.part]] = UNKNOWN


def settle(table: PartTable, t_ns: int, motion: Motion, found: np.ndarray) -> None:
    """A part that frames keep finding in one place comes to rest there."""
    parts, pose = table.parts, motion.mean[:, :PART_DOF]
    change = np.abs(pose - parts.calm_pose)
    moved = change[:, :3].max(axis=1) + table.scene.radius_m * change[:, 3:].max(axis=1) / 2 > _CALM_PX * parts.pixel_m
    parts.calm_pose[moved], parts.calm_ns[moved] = pose[moved], t_ns
    settled = found & ~parts.resting & (t_ns - parts.calm_ns > _CALM_NS)
    if settled.any():
        parts.resting[settled], parts.rest_pose[settled], riders = True, pose[settled], settled[table.points.part]
        table.points.rest_xyz[riders] = table.positions(motion)[riders]
        for looks in table.looks:
            looks.direction[riders], looks.vote[riders] = 0, UNKNOWN
