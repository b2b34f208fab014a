"""The tables of parts and of the points that ride on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.tracking.fusion.still_world import new_looks
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion
from mer_tracker_ros.tracking.model.points import place_points, to_part_frame
from mer_tracker_ros.tracking.model.scene import build_scene, surface_of
from mer_tracker_ros.tracking.model.surface import Surface, hull_surface, nearest_surfels

GUESS_PX = 8.0  # how far off a pixel's point may be if its ray only met a rough shape
SURE_PX = 3.0
_FEW_POINTS = 16
ADRIFT_DOUBT = 0.62


class Parts(NamedTuple):
    resting: np.ndarray
    rest_pose: np.ndarray
    pixel_m: np.ndarray  # what one pixel covers at the part: the unit of its tolerances
    woken_ns: np.ndarray
    evidence_ns: np.ndarray
    calm_pose: np.ndarray  # where it has stayed since calm_ns
    calm_ns: np.ndarray
    doubt: np.ndarray  # 0 to 1: the share of its patches that disagreed lately
    support_tries: np.ndarray  # how often surface has been looked for around its points
    is_scouted: np.ndarray  # it is followed while it moves, even with no track on it


def new_parts(t_ns: int, poses: np.ndarray, pixel_m: np.ndarray, is_scouted: bool = False) -> Parts:
    count, times = len(poses), np.full(len(poses), t_ns, np.int64)
    return Parts(
        resting=np.full(count, not is_scouted),
        is_scouted=np.full(count, is_scouted),
        rest_pose=poses,
        pixel_m=pixel_m,
        woken_ns=times,
        evidence_ns=times.copy(),
        calm_pose=poses.copy(),
        calm_ns=times.copy(),
        doubt=np.zeros(count),
        support_tries=np.zeros(count, np.int64),
    )


class Points(NamedTuple):
    id: np.ndarray
    is_track: np.ndarray  # the others only give their part its shape
    born_ns: np.ndarray
    sigma_m: np.ndarray  # of where it was placed
    rest_xyz: np.ndarray
    part: np.ndarray
    local: np.ndarray  # in the part's axes
    sight: np.ndarray  # in the same, from the camera that it was asked for in; zero if it was given in 3D
    surfel: np.ndarray  # the nearest, counted from the part's first
    has_side: np.ndarray  # that surfel's normal can be trusted to say which cameras see the point


def new_points(t_ns: int, xyz: np.ndarray, sigma_m: np.ndarray, ids: np.ndarray | None) -> Points:
    """On no part yet. Without ids they are not tracks."""
    count, nowhere = len(xyz), np.full(len(xyz), -1, np.int64)
    ids, is_track = nowhere.copy() if ids is None else ids, np.full(count, ids is not None)
    return Points(
        ids,
        is_track,
        np.full(count, t_ns, np.int64),
        sigma_m,
        xyz,
        nowhere,
        xyz.copy(),
        np.zeros_like(xyz),
        nowhere.copy(),
        np.ones(count, np.bool_),
    )


class PartTable:
    """Parts have the same indices here, in the scene and in the Kalman fusion."""

    def __init__(self, cameras: int) -> None:
        self.scene = build_scene([], [])
        self.parts = new_parts(0, np.zeros((0, PART_DOF)), np.zeros(0))
        self.points = new_points(0, np.zeros((0, 3)), np.zeros(0), None)
        self.looks = new_looks(0, cameras)
        self.frames_seen = [0] * cameras
        self._next_part_id = 0

    def surfaces(self) -> list[Surface]:
        return [surface_of(self.scene, part) for part in range(len(self.parts.resting))]

    def positions(self, motion: Motion) -> np.ndarray:
        return place_points(motion.mean, self.points.part, self.points.local)

    def add_points(self, points: Points) -> np.ndarray:
        """Returns their rows. They must be attached or given to `add_parts`, which drops the rest."""
        self.points = joined(self.points, points)
        self.looks = joined(self.looks, new_looks(len(points.id), self.looks.vote.shape[1]))
        return np.arange(len(self.points.id) - len(points.id), len(self.points.id))

    def count_by_part(self, is_counted: np.ndarray) -> np.ndarray:
        """Of one flag per point."""
        return np.bincount(self.points.part[is_counted], minlength=len(self.parts.resting))

    def needy_parts(self) -> np.ndarray:
        """Those with too few points to have a shape."""
        return np.bincount(self.points.part, minlength=len(self.parts.resting)) < _FEW_POINTS

    def adrift_parts(self) -> np.ndarray:
        return self.parts.doubt > ADRIFT_DOUBT

    def whole_parts(self) -> np.ndarray:
        """Those that are known to cover their body."""
        is_given = self.count_by_part(self.points.sigma_m > 0) == 0
        return self.scene.has_shape & (self.scene.occludes | is_given) & ~self.needy_parts() & ~self.adrift_parts()

    def in_world(self, rows: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These points' places and sights."""
        part, local = self.points.part[rows], self.points.local[rows]
        xyz = place_points(means, part, local)
        return xyz, xyz - place_points(means, part, local - self.points.sight[rows])

    def detach(self, rows: np.ndarray, xyz: np.ndarray, sight: np.ndarray) -> None:
        """Puts points in the world, like those that have just been added."""
        self.points.part[rows], self.points.sight[rows], self.points.has_side[rows] = -1, sight, True
        self.points.local[rows] = self.points.rest_xyz[rows] = xyz
        self.looks.forget(rows)

    def attach(self, rows: np.ndarray, part: int, mean: np.ndarray) -> None:
        """Points in the world go onto a part in this state."""
        points, xyz = self.points, self.points.local[rows]
        points.part[rows], points.local[rows] = part, to_part_frame(mean, xyz)
        points.sight[rows] = points.local[rows] - to_part_frame(mean, xyz - points.sight[rows])
        points.surfel[rows] = nearest_surfels(surface_of(self.scene, part), points.local[rows])

    def add_parts(self, parts: Parts, groups: Sequence[np.ndarray]) -> None:
        """Each is shaped by its group of rows, whose `local` is already about its centre."""
        points, surfaces = self.points, self.surfaces()
        for rows, pixel_m in zip(groups, parts.pixel_m, strict=True):
            # A point whose place is a guess must not bend the surface.
            is_guess = points.sight[rows].any(axis=1) & (points.sigma_m[rows] > SURE_PX * pixel_m)
            sure = rows if is_guess.all() else rows[~is_guess]
            surface = hull_surface(points.local[sure], points.sigma_m[sure], pixel_m)
            points.part[rows], points.surfel[rows] = len(surfaces), nearest_surfels(surface, points.local[rows])
            surfaces.append(surface)
        new_ids = range(self._next_part_id, self._next_part_id + len(groups))
        self._next_part_id = new_ids.stop
        self.scene = build_scene([*self.scene.part_ids, *new_ids], surfaces)
        self.scene.occludes[len(self.parts.resting) :] |= (
            parts.is_scouted & self.scene.is_solid[len(self.parts.resting) :]
        )
        self.parts = joined(self.parts, parts)
        self._keep_points(points.part >= 0)

    def _keep_points(self, keep: np.ndarray) -> None:
        """Also puts each part's points together, which the kernels are quickest with."""
        rows = np.flatnonzero(keep)
        rows = rows[np.argsort(self.points.part[rows], kind="stable")]
        self.points, self.looks = picked(self.points, rows), picked(self.looks, rows)

    def keep_parts(self, kept: np.ndarray) -> None:
        self.scene = build_scene(self.scene.part_ids[kept].tolist(), [surface_of(self.scene, part) for part in kept])
        self.parts = picked(self.parts, kept)
        self._keep_points(np.isin(self.points.part, kept))
        self.points = self.points._replace(part=np.searchsorted(kept, self.points.part))
