"""3D fusion: keeps the parts, their surfaces and their points true to the evidence, and makes the tracks."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from mer_tracker_ros.geometry.rigid import along, dot, row_of
from mer_tracker_ros.jit import brief
from mer_tracker_ros.messages import PartMotion, Tracks
from mer_tracker_ros.sync.measurements import Tick, Viewpoint
from mer_tracker_ros.tracking.fusion.grouping import group_points, nearest_parts
from mer_tracker_ros.tracking.fusion.lifetime import Lifetime
from mer_tracker_ros.tracking.fusion.parts import ADRIFT_DOUBT, Parts, PartTable, Points, new_parts
from mer_tracker_ros.tracking.fusion.pixel_points import follow_surfaces
from mer_tracker_ros.tracking.fusion.rest import wake
from mer_tracker_ros.tracking.fusion.sampling import sample_tracks
from mer_tracker_ros.tracking.matching.hinges import SLABS
from mer_tracker_ros.tracking.matching.image_relocalizer import Findings
from mer_tracker_ros.tracking.matching.surface_fit import SurfaceBelief, new_belief, refine
from mer_tracker_ros.tracking.model.columns import picked
from mer_tracker_ros.tracking.model.motion import AT_REST, MEASURED, NOTHING, PART_DOF, Dynamics, Evidence, Motion
from mer_tracker_ros.tracking.model.points import visible_points
from mer_tracker_ros.tracking.model.scene import Outlook, Scene, surface_of
from mer_tracker_ros.tracking.model.views import Cameras, cameras_of, scales_at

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

_RELAX_EVERY_NS = 25_000_000
_EAGER_SWEEPS = 16  # a new surface gets two at a time, and then one
_HINGE_MEMORY = 600.0  # in matches
_DOUBT_GAIN, _OVERDUE_DOUBT = 0.15, 0.65
_PROVEN_TRAVEL_PX, _PROVEN_AFTER_NS = 6.0, 100_000_000  # by then the scout has had its chance
_FIRST_FACING = 0.25


@dataclass
class _Shape:
    """What the frames have shown of a moving part so far."""

    belief: SurfaceBelief
    relaxed_ns: int = 0
    sweeps: int = 0
    cut_gains: np.ndarray = field(default_factory=lambda: np.zeros((3, SLABS)))


class Fusion3D:
    def __init__(self, cameras: int) -> None:
        self.table = PartTable(cameras)
        self.lifetime = Lifetime()
        self._shapes: dict[int, _Shape] = {}  # by part id
        self._cameras: tuple[Sequence[Viewpoint | None], Cameras] = (None,) * cameras, cameras_of(())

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
        self.note(findings.evidence)
        _weigh_findings(self.table.parts, self.table.scene, findings.evidence, findings.agreement, findings.anchored)
        self._refine_shapes(findings)

    def _refine_shapes(self, findings: Findings) -> None:
        scene, evidence = self.table.scene, findings.evidence
        relaxed = np.zeros(len(evidence.kind), np.bool_)
        for part in ((evidence.kind == MEASURED) & scene.has_shape).nonzero()[0].tolist():
            if (shape := self._shapes.get(part_id := scene.part_ids.item(part))) is None:
                shape = self._shapes[part_id] = _Shape(new_belief(surface_of(scene, part)))
            if part in findings.cut_gains:
                gains, matches = findings.cut_gains[part]
                shape.cut_gains += (gains - shape.cut_gains) * (matches / (matches + _HINGE_MEMORY))
            if part in findings.corrections:
                sweeps = 0
                if evidence.t_ns - shape.relaxed_ns > _RELAX_EVERY_NS:
                    sweeps = 2 if shape.sweeps < _EAGER_SWEEPS else 1
                    shape.relaxed_ns, shape.sweeps, relaxed[part] = evidence.t_ns, shape.sweeps + sweeps, True
                refine(scene, part, shape.belief, findings.corrections[part], sweeps)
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
        if not all(map(operator.is_, tick.viewpoints, self._cameras[0])):
            self._cameras = tick.viewpoints, cameras_of(tick.viewpoints)
        table, states = self.table, self.lifetime.states(tick.t_ns - self.table.parts.evidence_ns)
        columns = sample_tracks(tick.t_ns, table.points, table.parts, table.scene, motion, self._cameras[1], states)
        return Tracks(tick.t_ns, *columns)


@brief
def _weigh_findings(
    parts: Parts, scene: Scene, evidence: Evidence, agreement: np.ndarray, anchored: np.ndarray
) -> None:
    """Which parts rest, which have proved to be solid things, and how far each is doubted."""
    for part in range(len(agreement)):
        if evidence.kind[part] == AT_REST and evidence.t_ns >= parts.woken_ns[part]:
            parts.resting[part], parts.doubt[part] = True, 0
        travel = along(row_of(evidence.around, part), row_of(parts.rest_pose, part), -1.0)
        has_travelled = dot(travel, travel) > (_PROVEN_TRAVEL_PX * parts.pixel_m[part]) ** 2
        if has_travelled and evidence.t_ns - parts.woken_ns[part] > _PROVEN_AFTER_NS and agreement[part] > 0.5:
            scene.occludes[part] |= scene.has_shape[part]
        if agreement[part] >= 0:
            # A part that has slipped soon agrees with its latest pictures again, of whatever it slipped onto.
            doubt = 1.0 if parts.doubt[part] > ADRIFT_DOUBT and not anchored[part] else 1 - agreement[part]
            parts.doubt[part] += _DOUBT_GAIN * (doubt - parts.doubt[part])
