"""Moving points between parts as the evidence comes in."""

from collections.abc import Mapping, Sequence

import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, row_of
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.fusion.grouping import nearest_parts
from mer_tracker_ros.tracking.fusion.parts import SURE_PX, Parts, PartTable, Points
from mer_tracker_ros.tracking.fusion.still_world import CHANGED, SAME, UNKNOWN, votes_for
from mer_tracker_ros.tracking.matching.hinges import slabs_of
from mer_tracker_ros.tracking.model.columns import picked
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion, recentred_mean
from mer_tracker_ros.tracking.model.scene import surface_of

_LEFT_BEHIND_PX = 6.0
_MIN_LEAVERS = 3
_HINGE_GAIN, _LIMB_HINGE_GAIN = 0.35, 0.035  # a limb loses little by a cut across it
_LIMB_LENGTH = 1.6  # in widths
_MIN_PIECE_POINTS, _MIN_PIECE_PX = 10, 25.0


def regroup(table: PartTable, groups: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Make a new part of each group of rows. Returns the parts that they were on, and the new centres in those."""
    parents = np.array([table.points.part[rows[0]] for rows in groups])
    centres = np.array([table.points.local[rows].mean(axis=0) for rows in groups])
    born = picked(table.parts, parents)
    for index, rows in enumerate(groups):
        table.points.local[rows] -= centres[index]
        born.rest_pose[index] = recentred_mean(np.pad(born.rest_pose[index], (0, PART_DOF)), centres[index])[0][
            :PART_DOF
        ]
    table.add_parts(born, groups)
    occludes, children = table.scene.occludes, slice(-len(groups), None)
    occludes[children] |= occludes[parents] & table.scene.is_solid[children]
    return parents, centres


def join_needy(table: PartTable, means: np.ndarray, movable: np.ndarray) -> None:
    """The points of the movable needy parts go to the moving, solid part that they lie on in these states."""
    needy = table.needy_parts()
    hosts = np.flatnonzero(~needy & table.scene.is_solid & ~table.parts.resting)
    surfaces = [surface_of(table.scene, host) for host in hosts.tolist()]
    for part in np.flatnonzero(needy & movable) if len(hosts) else ():
        rows = np.flatnonzero(table.points.part == part)
        xyz, sight = table.in_world(rows, means)
        nearest = nearest_parts(xyz, surfaces, means[hosts])
        for index in np.unique(nearest[nearest >= 0]).tolist():
            own = nearest == index
            table.points.local[rows[own]], table.points.sight[rows[own]] = xyz[own], sight[own]
            table.attach(rows[own], hosts[index], means[hosts[index]])


def parting_groups(table: PartTable, motion: Motion, cut_gains: Mapping[int, np.ndarray]) -> list[np.ndarray]:
    """For `regroup`: the two sides of each part whose points no longer move together."""
    points = table.points
    stayed, odd = _strays(points, table.parts, table.looks.vote, table.positions(motion))
    groups, disturbed = [], sorted(set(points.part[odd & points.is_track].tolist()))
    for part in disturbed:
        members = points.part == part
        if (members & ~odd).any() and (stayed[members].any() or (members & odd).sum() >= _MIN_LEAVERS):
            groups += [np.flatnonzero(members & odd), np.flatnonzero(members & ~odd)]
    for part, gains in cut_gains.items():
        if part not in disturbed and gains.max() > _LIMB_HINGE_GAIN:
            groups += _cut(table, part, gains)
    return groups


@kernel
def _strays(points: Points, parts: Parts, votes: np.ndarray, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that have stayed behind, and those together with the ones that have left a resting part."""
    stayed, odd = np.empty(len(xyz), np.bool_), np.empty(len(xyz), np.bool_)
    for n in range(len(xyz)):
        part, changed = points.part[n], votes_for(votes, n, CHANGED)
        moved, pixel_m = along(row_of(xyz, n), row_of(points.rest_xyz, n), -1.0), parts.pixel_m[part]
        stayed[n] = votes_for(votes, n, SAME) > changed + 1 and dot(moved, moved) > (_LEFT_BEHIND_PX * pixel_m) ** 2
        has_left = parts.resting[part] and changed > 1 and changed + votes_for(votes, n, UNKNOWN) == votes.shape[1]
        # A rough point may be in the air, where it sees the still background.
        odd[n] = (stayed[n] or has_left) and (points.is_track[n] or points.sigma_m[n] < SURE_PX * pixel_m)
    return stayed, odd


def _cut(table: PartTable, part: int, gains: np.ndarray) -> list[np.ndarray]:
    """At the best hinge that leaves both sides enough to be tracked by, if there is one."""
    rows, surface = np.flatnonzero(table.points.part == part), surface_of(table.scene, part)
    if len(rows) < 2 * _MIN_PIECE_POINTS:
        return []
    slabs = slabs_of(table.points.local, rows, surface.axes, surface.radius_m)
    along_px = table.points.local[rows] @ surface.axes.T / table.parts.pixel_m[part]
    length, width = np.ptp(along_px[:, :2], axis=0)
    merit = gains / _HINGE_GAIN
    if length > _LIMB_LENGTH * width:
        merit[0] = gains[0] / _LIMB_HINGE_GAIN
    candidates = np.argwhere(merit >= max(1, 0.8 * merit.max())).tolist()
    for axis, slab in sorted(candidates, key=lambda cut: -merit[tuple(cut)]):
        sides = slabs[:, axis] < slab, slabs[:, axis] >= slab
        if all(side.sum() >= _MIN_PIECE_POINTS and np.ptp(along_px[side, axis]) > _MIN_PIECE_PX for side in sides):
            return [rows[side] for side in sides]
    return []
