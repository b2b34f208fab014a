"""3D fusion: keeps the parts, their surfaces and their points true to the evidence, and makes the tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import NS_PER_S, PartMotion, Tracks, TrackState
from mer_tracker_ros.sync.measurements import Tick, Viewpoint
from mer_tracker_ros.tracking.fusion.grouping import group_points, nearest_parts
from mer_tracker_ros.tracking.fusion.lifetime import Lifetime
from mer_tracker_ros.tracking.fusion.parts import PartTable, Points, new_parts
from mer_tracker_ros.tracking.fusion.pixel_points import follow_surfaces
from mer_tracker_ros.tracking.fusion.rest import wake
from mer_tracker_ros.tracking.matching.hinges import SLABS
from mer_tracker_ros.tracking.matching.image_relocalizer import Findings
from mer_tracker_ros.tracking.matching.surface_fit import SurfaceBelief, absorb, new_belief, relax
from mer_tracker_ros.tracking.model.columns import picked
from mer_tracker_ros.tracking.model.motion import AT_REST, MEASURED, NOTHING, PART_DOF, Dynamics, Evidence, Motion
from mer_tracker_ros.tracking.model.points import sample_points, visible_points
from mer_tracker_ros.tracking.model.scene import Outlook, surface_of
from mer_tracker_ros.tracking.model.surface import refit_planes
from mer_tracker_ros.tracking.model.views import cameras_of, scales_at

_GROUPS = np.repeat([0, 1, 2], [3, 3, 6])  # translation, rotation, strain
PART_DYNAMICS = Dynamics(
    stiffness_per_s2=np.array([0.0, 0.0, 400.0])[_GROUPS],
    damping_per_s=np.array([0.0, 0.0, 20.0])[_GROUPS],
    group=_GROUPS,
    min_agility=np.array([1e-3, 1e-3, 1e-2]),
    max_agility=np.full(3, 4.0),
    slip_s=3e-4,
    memory_s=0.1,
    caution=3.5,
)
_USUAL_NOISE = np.array([25.0, 1500.0, 100.0])[_GROUPS]  # per s^3, with lengths in the distance to the cameras

_RELAX_EVERY_NS, _RELAXATIONS = 25_000_000, 2
_HINGE_MEMORY = 600.0  # in matches
_DOUBT_GAIN, _OVERDUE_DOUBT = 0.15, 0.65
_PROVEN_TRAVEL_PX, _PROVEN_AFTER_NS = 6.0, 100_000_000  # by then the scout has had its chance
_SCOUTED_DRIFT = 1.4  # a surface that was found is rougher than one that was given
_FIRST_FACING = 0.25
_MAX_SIGMA_PX = 38.0  # past this a point is more often wrong than right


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

    def outlook(self, motion: Motion, first_part: int = 0, effort: float = 1.0) -> Outlook:
        parts = self.table.parts
        wanted = np.arange(len(parts.resting)) >= first_part
        return Outlook(self.table.scene, motion, parts.resting, parts.rest_pose, wanted, effort)

    def add_points(
        self, points: Points, motion: Motion, viewpoints: Sequence[Viewpoint]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points join the part that they lie on, or form new ones, whose poses and usual noise are returned."""
        table, xyz = self.table, points.rest_xyz
        rows, part_of = table.add_points(points), nearest_parts(xyz, table.surfaces(), motion.mean)
        for part in np.unique(part_of[part_of >= 0]):
            table.attach(rows[part_of == part], part, motion.mean[part])
        free = rows[part_of < 0]
        groups = [free[group] for group in group_points(xyz[part_of < 0], scales_at(xyz[part_of < 0], viewpoints)[1])]
        return self.add_parts(int(points.born_ns[0]), groups, viewpoints, is_scouted=False)

    def add_parts(
        self, t_ns: int, groups: Sequence[np.ndarray], viewpoints: Sequence[Viewpoint], is_scouted: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of rows that are in the world. Returns the parts' poses and usual noise."""
        local = self.table.points.local
        poses, noise = np.zeros((len(groups), PART_DOF)), np.tile(_USUAL_NOISE, (len(groups), 1))
        for pose, rows in zip(poses, groups, strict=True):
            pose[:3] = local[rows].mean(axis=0)
            local[rows] -= pose[:3]
        pixel_m, range_m = scales_at(poses[:, :3], viewpoints)
        noise[:, :3] *= range_m[:, None] ** 2
        self.table.add_parts(new_parts(t_ns, poses, pixel_m, is_scouted), groups)
        return poses, noise

    def check_sides(self, new: np.ndarray, motion: Motion, viewpoints: Sequence[Viewpoint]) -> None:
        """Somebody saw these new points; one that faces no camera has the normal of the hull's unseen back."""
        points = picked(self.table.points, new)
        places = points.part, points.local, points.surfel, points.has_side
        faces_any = visible_points(self.table.scene, motion.mean, cameras_of(viewpoints), *places, _FIRST_FACING)
        self.table.points.has_side[new] = faces_any

    def remove_points(self, ids: Sequence[int]) -> None:
        self.table.points.is_track[np.isin(self.table.points.id, ids)] = False

    def note(self, evidence: Evidence) -> None:
        parts = self.table.parts
        if np.count_nonzero(woken := (evidence.kind == MEASURED) & parts.resting):
            wake(self.table, woken, evidence.t_ns)
        np.maximum(parts.evidence_ns, evidence.t_ns, out=parts.evidence_ns, where=evidence.kind != NOTHING)

    def note_findings(self, findings: Findings) -> None:
        parts, scene, evidence = self.table.parts, self.table.scene, findings.evidence
        self.note(evidence)
        still = (evidence.kind == AT_REST) & (evidence.t_ns >= parts.woken_ns)
        parts.resting[still], parts.doubt[still] = True, 0
        travel_px = np.linalg.norm(evidence.around[:, :3] - parts.rest_pose[:, :3], axis=1) / parts.pixel_m
        has_travelled = (travel_px > _PROVEN_TRAVEL_PX) & (evidence.t_ns - parts.woken_ns > _PROVEN_AFTER_NS)
        scene.occludes[scene.has_shape & (findings.agreement > 0.5) & has_travelled] = True
        tried = findings.agreement >= 0
        # A part that has slipped soon agrees with its latest pictures again, of whatever it slipped onto.
        doubt = np.where(self.table.adrift_parts() & ~findings.anchored, 1, 1 - findings.agreement)
        parts.doubt[tried] += _DOUBT_GAIN * (doubt - parts.doubt)[tried]
        self._refine_shapes(findings)

    def _refine_shapes(self, findings: Findings) -> None:
        scene, evidence = self.table.scene, findings.evidence
        relaxed = np.zeros(len(evidence.kind), np.bool_)
        for part in np.flatnonzero((evidence.kind == MEASURED) & scene.has_shape).tolist():
            surface, part_id = surface_of(scene, part), int(scene.part_ids[part])
            shape = self._shapes.get(part_id) or self._shapes.setdefault(part_id, _Shape(new_belief(surface)))
            if part in findings.cut_gains:
                gains, matches = findings.cut_gains[part]
                shape.cut_gains += (gains - shape.cut_gains) * matches / (matches + _HINGE_MEMORY)
            if part in findings.corrections:
                absorb(shape.belief, surface.trust, findings.corrections[part])
                if evidence.t_ns - shape.relaxed_ns > _RELAX_EVERY_NS:
                    shape.relaxed_ns = evidence.t_ns
                    for _ in range(_RELAXATIONS):
                        relax(surface.xyz, surface.normal, surface.sigma_m, shape.belief)
                    relaxed[part] = True
                    refit_planes(surface.planes, surface.xyz)
        if relaxed.any():
            follow_surfaces(self.table, relaxed)

    def cut_gains(self) -> dict[int, np.ndarray]:
        """By part, the running mean of `hinges.cut_gains`."""
        ids = enumerate(self.table.scene.part_ids.tolist())
        return {part: self._shapes[part_id].cut_gains for part, part_id in ids if part_id in self._shapes}

    def end_parts(self, t_ns: int) -> np.ndarray | None:
        """Drop the parts that are lost for good or carry no track. Returns those that remain, if any ended."""
        points, parts = self.table.points, self.table.parts
        is_overdue = ~parts.resting & self.lifetime.is_overdue(t_ns - parts.evidence_ns)
        alive = self.table.count_by_part(points.is_track) > 0
        if np.count_nonzero(alive & ~is_overdue) == len(alive):
            return None
        parts.doubt[is_overdue] = np.maximum(parts.doubt[is_overdue], _OVERDUE_DOUBT)
        alive |= parts.is_scouted & ~parts.resting & ~self.table.adrift_parts() & ~self.table.needy_parts()
        alive &= parts.resting | ~self.lifetime.has_ended(t_ns - parts.evidence_ns)
        if alive.all():
            return None
        self.table.keep_parts(kept := np.flatnonzero(alive))
        self._shapes = {key: shape for key, shape in self._shapes.items() if key in self.table.scene.part_ids}
        return kept

    def part_motion(self, track_id: int, motion: Motion) -> PartMotion | None:
        points = self.table.points
        for part in points.part[points.is_track & (points.id == track_id)]:
            mean, world_from_part = motion.mean[part], np.eye(4)
            world_from_part[:3] = np.column_stack([cv2.Rodrigues(mean[3:6])[0], mean[:3]])
            return PartMotion(int(self.table.scene.part_ids[part]), world_from_part, mean[12:15], mean[15:18])
        return None

    def tracks(self, tick: Tick, motion: Motion) -> Tracks:
        parts, points = self.table.parts, self.table.points
        rows = (points.is_track & (points.born_ns <= tick.t_ns)).nonzero()[0]
        part, local = points.part.take(rows), points.local.take(rows, axis=0)
        part_state = self.lifetime.states(tick.t_ns - parts.evidence_ns)
        is_fresh = part_state == TrackState.TRACKED.value
        drift_m = _drift_m(parts.doubt, parts.pixel_m, parts.is_scouted)
        xyz, velocity, cov = sample_points(motion, parts.resting & is_fresh, drift_m, part, local, points.sigma_m[rows])
        sides = points.surfel[rows], points.has_side[rows] & ~parts.resting[part]
        visible = visible_points(self.table.scene, motion.mean, cameras_of(tick.viewpoints), part, local, *sides, 0.0)
        state = _judge(visible, part, cov, part_state, parts.pixel_m)
        age_s = ((tick.t_ns - points.born_ns[rows]) / NS_PER_S).astype(np.float32)
        return Tracks(tick.t_ns, points.id[rows], xyz, velocity, cov, visible, state, age_s)


@kernel
def _judge(
    visible: np.ndarray, part_of: np.ndarray, cov: np.ndarray, part_state: np.ndarray, pixel_m: np.ndarray
) -> np.ndarray:
    """Each point's state. Only those that are tracked stay `visible`."""
    state = np.empty(len(part_of), np.uint8)
    for n, part in enumerate(part_of):
        state[n] = part_state[part]
        is_sure = cov[n, 0, 0] + cov[n, 1, 1] + cov[n, 2, 2] < 3 * (_MAX_SIGMA_PX * pixel_m[part]) ** 2
        if state[n] == TrackState.TRACKED and not (visible[n] and is_sure):
            state[n] = TrackState.PREDICTED
        visible[n] = state[n] == TrackState.TRACKED
    return state


@kernel
def _drift_m(doubt: np.ndarray, pixel_m: np.ndarray, is_scouted: np.ndarray) -> np.ndarray:
    """The filter takes the surface and stored pictures as exact. Their errors, as fitted on the training suite."""
    drift_m = np.empty(len(doubt))
    for part, share in enumerate(doubt):
        drift_px = 0.5 + 10 * share**2 + 150 * max(share - 0.35, 0) ** 1.5
        drift_m[part] = drift_px * pixel_m[part] * (_SCOUTED_DRIFT if is_scouted[part] else 1)
    return drift_m
