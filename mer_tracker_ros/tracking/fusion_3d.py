"""3D fusion: keeps the parts, their surfaces and their points true to the evidence, and makes the tracks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from mer_tracker_ros.messages import NS_PER_S, PartMotion, Tracks, TrackState
from mer_tracker_ros.sync.measurements import FrameStep, FrameView, Tick, Viewpoint
from mer_tracker_ros.tracking import still_world
from mer_tracker_ros.tracking.columns import picked
from mer_tracker_ros.tracking.grouping import group_points, nearest_parts
from mer_tracker_ros.tracking.hinges import SLABS, slab_of
from mer_tracker_ros.tracking.image_relocalizer import Findings
from mer_tracker_ros.tracking.lifetime import Lifetime
from mer_tracker_ros.tracking.lifting import Snapshot, eye_of
from mer_tracker_ros.tracking.motion import (
    AT_REST,
    MEASURED,
    NOTHING,
    PART_DOF,
    Dynamics,
    Evidence,
    Motion,
    recentred_mean,
)
from mer_tracker_ros.tracking.parts import PartTable, Points, new_parts
from mer_tracker_ros.tracking.points import mark_visible, place_points, to_part_frame, to_world
from mer_tracker_ros.tracking.scene import Outlook, surface_of
from mer_tracker_ros.tracking.surface_fit import FitSettings, SurfaceBelief, absorb, new_belief, relax
from mer_tracker_ros.tune import T

PART_DYNAMICS = Dynamics(
    stiffness_per_s2=np.repeat([0.0, T("stiff", 400.0)], 6),
    damping_per_s=np.repeat([T("vdamp", 0.0), T("wdamp", 0.0), T("damp", 20.0)], [3, 3, 6]),
    group=np.repeat([0, 1, 2], [3, 3, 6]),
    min_agility=np.array([T("minv", 1e-3), T("minw", 1e-3), T("mins", 1e-2)]),
    max_agility=np.array([T("maxv", 4.0), T("maxw", 4.0), T("maxs", 4.0)]),
    slip_s=T("slip", 0.0003),
    memory_s=T("memory", 0.1),
    caution=T("caution", 2.0),
)


_USUAL_NOISE = np.repeat(
    [T("qv", 15.0), T("qw", 1500.0), T("qs", 100.0)], [3, 3, 6]
)  # per s^3; lengths in camera distances
_RELAX_EVERY_NS = 25_000_000
_HINGE_GAIN = T("h_gain", 0.2)
_HINGE_MEMORY = T("h_memory", 600.0)  # in matches
_MIN_PIECE_POINTS = T("h_points", 10)
_MIN_PIECE_PX = T("h_px", 25.0)
_FEW_POINTS = T("p_few", 16)
_LEFT_BEHIND_PX = 6.0


@dataclass
class _Shape:
    """What the frames have shown of a moving part so far."""

    belief: SurfaceBelief
    relaxed_ns: int = 0
    cut_gains: np.ndarray = field(default_factory=lambda: np.zeros((3, SLABS)))


class Fusion3D:
    def __init__(self, cameras: int) -> None:
        self.table = PartTable(cameras)
        self.lifetime = Lifetime()
        self._shapes: dict[int, _Shape] = {}  # by part id

    def outlook(self, motion: Motion) -> Outlook:
        return Outlook(self.table.scene, motion, self.table.parts.resting, self.table.parts.rest_pose)

    def positions(self, motion: Motion) -> np.ndarray:
        return place_points(motion, self.table.points.part, self.table.points.local)[0]

    def add_points(
        self, points: Points, motion: Motion, viewpoints: Sequence[Viewpoint]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points join the part that they lie on, or form new ones, whose poses and usual noise are returned."""
        table, xyz = self.table, points.rest_xyz
        rows, part_of = table.add_points(points), nearest_parts(xyz, table.surfaces(), motion.mean)
        for part in np.unique(part_of[part_of >= 0]):
            table.attach(rows[part_of == part], part, to_part_frame(motion.mean[part], xyz[part_of == part]))

        distance_m = np.linalg.norm(xyz[:, None] - [eye_of(viewpoint) for viewpoint in viewpoints], axis=-1)
        range_m = np.median(distance_m, axis=1)
        pixel_m = np.median(distance_m / [viewpoint.lens[0] for viewpoint in viewpoints], axis=1)
        free = np.flatnonzero(part_of < 0)
        groups = [free[group] for group in group_points(xyz[free], range_m[free]) if points.is_track[free[group]].any()]
        poses, noise = np.zeros((len(groups), PART_DOF)), np.tile(_USUAL_NOISE, (len(groups), 1))
        for index, members in enumerate(groups):
            poses[index, :3] = xyz[members].mean(axis=0)
            noise[index, :3] *= range_m[members].mean() ** 2
            table.points.local[rows[members]] -= poses[index, :3]
        born = new_parts(points.born_ns[0], poses, np.array([pixel_m[members].mean() for members in groups]))
        table.add_parts(born, [rows[members] for members in groups])
        table.keep_points(table.points.part >= 0)
        return poses, noise

    def regroup(self, groups: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Make a new part of each group of rows, which share a part now. Returns those parts and the new centres in them."""
        table = self.table
        parents = np.array([table.points.part[rows[0]] for rows in groups])
        centres = np.array([table.points.local[rows].mean(axis=0) for rows in groups])
        born = picked(table.parts, parents)
        for index, rows in enumerate(groups):
            table.points.local[rows] -= centres[index]
            at_rest = np.concatenate([born.rest_pose[index], np.zeros(PART_DOF)])
            born.rest_pose[index] = recentred_mean(at_rest, centres[index])[0][:PART_DOF]
        table.add_parts(born, groups)
        table.keep_points(table.points.part >= 0)
        return parents, centres

    def needy_parts(self) -> np.ndarray:
        """Those with too few points to have a shape."""
        return np.bincount(self.table.points.part, minlength=len(self.table.parts.resting)) < _FEW_POINTS

    def join_needy(self, means: np.ndarray, movable: np.ndarray) -> None:
        """The points of the movable needy parts go to the solid part that they lie on, in these states."""
        table, needy = self.table, self.needy_parts()
        hosts = np.flatnonzero(~needy & table.scene.is_solid & ~table.parts.resting)
        surfaces = [surface_of(table.scene, host) for host in hosts]
        for part in np.flatnonzero(needy & movable) if len(hosts) else ():
            rows = np.flatnonzero(table.points.part == part)
            xyz = to_world(means[part], table.points.local[rows])
            nearest = nearest_parts(xyz, surfaces, means[hosts])
            for host in hosts[np.unique(nearest[nearest >= 0])]:
                mine = (nearest >= 0) & (hosts[nearest] == host)
                table.attach(rows[mine], host, to_part_frame(means[host], xyz[mine]))

    def misplaced_groups(self, motion: Motion) -> list[np.ndarray]:
        """Rows that no longer move with the rest of their part, and that rest, for `regroup`."""
        table, points, parts = self.table, self.table.points, self.table.parts
        votes = np.array([looks.vote for looks in table.looks])
        same, changed = (votes == still_world.SAME).sum(axis=0), (votes == still_world.CHANGED).sum(axis=0)
        moved_px = np.linalg.norm(self.positions(motion) - points.rest_xyz, axis=1) / parts.pixel_m[points.part]
        stayed = (same > changed + 1) & (moved_px > _LEFT_BEHIND_PX)
        left = parts.resting[points.part] & (changed > 1) & (votes.max(axis=0) <= 0)
        odd, groups = stayed | left, []
        for part in np.unique(points.part[odd]):
            members = points.part == part
            if (members & ~odd).any() and (stayed[members].any() or (members & odd).sum() >= T("h_left", 3)):
                groups += [np.flatnonzero(members & odd), np.flatnonzero(members & ~odd)]
        for part, part_id in enumerate(table.scene.part_ids.tolist()):
            shape = self._shapes.get(part_id)
            if shape and shape.cut_gains.max() > _HINGE_GAIN and not odd[points.part == part].any():
                groups += self._cut(part, shape.cut_gains)
        return groups

    def _cut(self, part: int, gains: np.ndarray) -> list[np.ndarray]:
        rows, surface = np.flatnonzero(self.table.points.part == part), surface_of(self.table.scene, part)
        local = self.table.points.local[rows]
        slabs, along_px = slab_of(surface, local), local @ surface.axes.T / self.table.parts.pixel_m[part]
        for axis, slab in zip(
            *np.unravel_index(np.argsort(-gains, axis=None, kind="stable"), gains.shape), strict=True
        ):
            if gains[axis, slab] < max(_HINGE_GAIN, 0.8 * gains.max()):
                break
            sides = slabs[:, axis] < slab, slabs[:, axis] >= slab
            if all(side.sum() >= _MIN_PIECE_POINTS and np.ptp(along_px[side, axis]) > _MIN_PIECE_PX for side in sides):
                return [rows[side] for side in sides]
        return []

    def still_parts(self, step: FrameStep, motion: Motion) -> np.ndarray:
        """The parts that most of their points and cameras see unchanged where they came to rest."""
        table, points, parts = self.table, self.table.points, self.table.parts
        self._vote(step.views, motion, parts.resting[points.part])
        votes = np.bincount(points.part, sum(looks.vote.astype(float) for looks in table.looks), len(parts.resting))
        # One camera alone may only be seeing something pass in front.
        watchers = sum(looks.direction.any(axis=1) for looks in table.looks)
        changed = sum(looks.vote == still_world.CHANGED for looks in table.looks)
        confirmed = np.bincount(points.part, changed >= np.clip(watchers, 1, 2), len(parts.resting)) > 0
        return np.where(parts.resting, (votes >= 0) | ~confirmed, (votes > 0) & (step.t_ns > parts.woken_ns))

    def take_rest_looks(self, snapshot: Snapshot, motion: Motion) -> None:
        """For the support points that were just found in frames of the resting scene."""
        points, votes = self.table.points, [looks.vote.copy() for looks in self.table.looks]
        self._vote(snapshot.frames.values(), motion, ~points.is_track & (points.born_ns == motion.t_ns[0]))
        for looks, earlier in zip(self.table.looks, votes, strict=True):
            looks.vote[:] = earlier

    def _vote(self, views: Iterable[FrameView], motion: Motion, in_place: np.ndarray) -> None:
        table, points = self.table, self.table.points
        for view in views:
            looks, image = table.looks[view.camera], view.pyramid[still_world.LEVEL]
            still_world.vote_on_stillness(
                looks, image, view.viewpoint, table.scene, motion.mean, points.part, points.rest_xyz, in_place
            )

    def note(self, evidence: Evidence) -> np.ndarray:
        """Returns which parts it woke."""
        parts = self.table.parts
        woken = (evidence.kind == MEASURED) & parts.resting
        if woken.any():
            parts.woken_ns[woken], parts.resting[woken] = evidence.t_ns, False
            for looks in self.table.looks:
                looks.vote[woken[self.table.points.part]] = still_world.UNKNOWN
        np.maximum(parts.evidence_ns, evidence.t_ns, out=parts.evidence_ns, where=evidence.kind != NOTHING)
        return woken

    def note_findings(self, findings: Findings) -> None:
        parts, scene, evidence = self.table.parts, self.table.scene, findings.evidence
        self.note(evidence)
        still = (evidence.kind == AT_REST) & (evidence.t_ns >= parts.woken_ns)
        parts.resting[still], parts.doubt[still] = True, 0
        tried = findings.agreement >= 0
        parts.doubt[tried] += 0.15 * (1 - findings.agreement[tried] - parts.doubt[tried])
        for part in sorted(findings.corrections.keys() | findings.cut_gains.keys()):
            surface, part_id = surface_of(scene, part), int(scene.part_ids[part])
            if not surface.has_shape:
                continue
            shape = self._shapes.get(part_id) or self._shapes.setdefault(part_id, _Shape(new_belief(surface)))
            if part in findings.cut_gains:
                gains, matches = findings.cut_gains[part]
                shape.cut_gains += (gains - shape.cut_gains) * matches / (matches + _HINGE_MEMORY)
            if part in findings.corrections:
                absorb(shape.belief, surface.trust, findings.corrections[part], FitSettings())
                if evidence.t_ns - shape.relaxed_ns > _RELAX_EVERY_NS:
                    shape.relaxed_ns = evidence.t_ns
                    relax(surface.xyz, surface.normal, surface.sigma_m, shape.belief, FitSettings())

    def remove_points(self, ids: Sequence[int]) -> None:
        points = self.table.points
        points.is_track[np.isin(points.id, ids)] = False

    def part_motion(self, track_id: int, motion: Motion) -> PartMotion | None:
        points = self.table.points
        for part in points.part[points.is_track & (points.id == track_id)]:
            mean, world_from_part = motion.mean[part], np.eye(4)
            world_from_part[:3] = np.column_stack([cv2.Rodrigues(mean[3:6])[0], mean[:3]])
            return PartMotion(int(self.table.scene.part_ids[part]), world_from_part, mean[12:15], mean[15:18])
        return None

    def end_parts(self, t_ns: int) -> np.ndarray | None:
        """Drop the parts that are lost for good or carry no track. Returns those that remain, if any ended."""
        points, parts = self.table.points, self.table.parts
        alive = parts.resting | ~self.lifetime.has_ended(t_ns - parts.evidence_ns)
        alive &= np.bincount(points.part, points.is_track, len(alive)) > 0
        if alive.all():
            return None
        self.table.keep_parts(kept := np.flatnonzero(alive))
        self._shapes = {key: shape for key, shape in self._shapes.items() if key in self.table.scene.part_ids}
        return kept

    def tracks(self, tick: Tick, motion: Motion) -> Tracks:
        scene, parts, points = self.table.scene, self.table.parts, self.table.points
        if not (shown := points.is_track & (points.born_ns <= tick.t_ns)).all():
            points = picked(points, shown)
        xyz, velocity, cov = place_points(motion, points.part, points.local)
        state = self.lifetime.states(tick.t_ns - parts.evidence_ns)[points.part]
        is_fresh = state == TrackState.TRACKED
        cov[parts.resting[points.part] & is_fresh] = 0
        # The filter takes the surface and the stored pictures as exact; their errors show as disagreement.
        drift_m = parts.pixel_m * (T("c0", 0.7) + T("c1", 12.0) * parts.doubt**2)
        cov += np.eye(3) * (drift_m[points.part] ** 2 + points.sigma_m**2)[:, None, None]
        visible = np.zeros(len(xyz), np.bool_)
        normal = scene.normal[scene.first_surfel[points.part] + points.surfel] * scene.is_solid[points.part, None]
        for viewpoint in filter(None, tick.viewpoints):
            mark_visible(scene, motion.mean, viewpoint, points.part, points.local, normal, T("vis", 0.0), visible)
        visible &= is_fresh
        state[is_fresh & ~visible] = TrackState.PREDICTED
        age_s = (tick.t_ns - points.born_ns) / NS_PER_S
        xyz, velocity, cov, age_s = (values.astype(np.float32) for values in (xyz, velocity, cov, age_s))
        return Tracks(tick.t_ns, points.id.copy(), xyz, velocity, cov, visible, state, age_s)
