"""3D fusion: the parts, their surfaces and the points that ride on them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mer_tracker_ros.messages import NS_PER_S, PartMotion, Tracks, TrackState
from mer_tracker_ros.sync.measurements import FrameStep, Tick, Viewpoint
from mer_tracker_ros.tracking import still_world
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.grouping import group_points, nearest_parts
from mer_tracker_ros.tracking.image_relocalizer import Findings
from mer_tracker_ros.tracking.lifetime import Lifetime
from mer_tracker_ros.tracking.motion import AT_REST, MEASURED, NOTHING, PART_DOF, Dynamics, Evidence, Motion
from mer_tracker_ros.tracking.points import mark_visible, place_points, to_part_frame
from mer_tracker_ros.tracking.scene import Outlook, build_scene, surface_of
from mer_tracker_ros.tracking.surface import hull_surface, nearest_surfels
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


class Parts(NamedTuple):
    resting: np.ndarray
    rest_pose: np.ndarray
    pixel_m: np.ndarray  # what one pixel covers at the part: the unit of its tolerances
    woken_ns: np.ndarray
    evidence_ns: np.ndarray
    doubt: np.ndarray  # 0 to 1: the share of its patches that disagreed lately


class Points(NamedTuple):
    id: np.ndarray
    born_ns: np.ndarray
    part: np.ndarray
    local: np.ndarray  # in the part's axes
    surfel: np.ndarray  # the nearest, counted from the part's first
    rest_xyz: np.ndarray


def _new_parts(t_ns: int, poses: np.ndarray, pixel_m: np.ndarray) -> Parts:
    times = np.full(len(poses), t_ns, np.int64)
    return Parts(np.ones(len(poses), np.bool_), poses, pixel_m, times, times.copy(), np.zeros(len(poses)))


class Fusion3D:
    def __init__(self, cameras: int) -> None:
        self.scene = build_scene([], [])
        self.parts = _new_parts(0, np.zeros((0, PART_DOF)), np.zeros(0))
        self.points = Points(*np.zeros((3, 0), np.int64), np.zeros((0, 3)), np.zeros(0, np.int64), np.zeros((0, 3)))
        self.lifetime = Lifetime()
        self._looks = [still_world.new_looks(0) for _ in range(cameras)]
        self._next_part_id = 0
        self._beliefs: dict[int, SurfaceBelief] = {}

    def outlook(self, motion: Motion) -> Outlook:
        return Outlook(self.scene, motion, self.parts.resting, self.parts.rest_pose)

    def add_points(
        self, t_ns: int, ids: np.ndarray, xyz: np.ndarray, motion: Motion, viewpoints: Sequence[Viewpoint]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points join the part that they lie on, or form new ones, whose poses and usual noise are returned."""
        surfaces = [surface_of(self.scene, part) for part in range(len(motion.mean))]
        part_of = nearest_parts(xyz, surfaces, motion.mean)
        eyes = np.array([np.linalg.inv(viewpoint.camera_from_world)[:3, 3] for viewpoint in viewpoints])
        distance_m = np.linalg.norm(xyz[:, None] - eyes, axis=-1)
        range_m = np.median(distance_m, axis=1)
        pixel_m = np.median(distance_m / [viewpoint.lens[0] for viewpoint in viewpoints], axis=1)
        local, surfel = np.empty_like(xyz), np.empty_like(part_of)
        for part in np.unique(part_of[part_of >= 0]):
            local[part_of == part] = to_part_frame(motion.mean[part], xyz[part_of == part])

        free = np.flatnonzero(part_of < 0)
        groups = [free[group] for group in group_points(xyz[free], range_m[free])]
        poses, noise = np.zeros((2, len(groups), PART_DOF))
        part_pixel_m = np.array([pixel_m[members].mean() for members in groups])
        for index, members in enumerate(groups):
            poses[index, :3] = xyz[members].mean(axis=0)
            # Accelerations scale with the rig, so that a room and a table top behave alike.
            noise[index] = np.repeat(
                [T("qv", 15.0) * range_m[members].mean() ** 2, T("qw", 1500.0), T("qs", 100.0)], [3, 3, 6]
            )
            part_of[members], local[members] = len(surfaces), xyz[members] - poses[index, :3]
            surfaces.append(hull_surface(local[members], part_pixel_m[index]))
        for part in np.unique(part_of):
            surfel[part_of == part] = nearest_surfels(surfaces[part], local[part_of == part])

        new_ids = range(self._next_part_id, self._next_part_id + len(groups))
        self._next_part_id = new_ids.stop
        self.scene = build_scene([*self.scene.part_ids, *new_ids], surfaces)
        self.parts = joined(self.parts, _new_parts(t_ns, poses, part_pixel_m))
        self.points = joined(self.points, Points(ids, np.full(len(ids), t_ns), part_of, local, surfel, xyz))
        self._looks = [joined(looks, still_world.new_looks(len(ids))) for looks in self._looks]
        self._pick_points(np.argsort(self.points.part, kind="stable"))
        return poses, noise

    def still_parts(self, step: FrameStep, motion: Motion) -> np.ndarray:
        """The parts that most of their points and cameras see unchanged where they came to rest."""
        points, parts = self.points, self.parts
        in_place = parts.resting[points.part]
        for view in step.views:
            looks, image = self._looks[view.camera], view.pyramid[still_world.LEVEL]
            still_world.vote_on_stillness(
                looks, image, view.viewpoint, self.scene, motion.mean, points.part, points.rest_xyz, in_place
            )
        votes = np.bincount(points.part, sum(looks.vote.astype(float) for looks in self._looks), len(parts.resting))
        return np.where(parts.resting, votes >= 0, (votes > 0) & (step.t_ns > parts.woken_ns))

    def note(self, evidence: Evidence) -> None:
        parts = self.parts
        woken = (evidence.kind == MEASURED) & parts.resting
        if woken.any():
            parts.woken_ns[woken], parts.resting[woken] = evidence.t_ns, False
            for looks in self._looks:
                looks.vote[woken[self.points.part]] = still_world.UNKNOWN
        np.maximum(parts.evidence_ns, evidence.t_ns, out=parts.evidence_ns, where=evidence.kind != NOTHING)

    def note_findings(self, findings: Findings) -> None:
        parts, scene, evidence = self.parts, self.scene, findings.evidence
        self.note(evidence)
        still = (evidence.kind == AT_REST) & (evidence.t_ns >= parts.woken_ns)
        parts.resting[still], parts.doubt[still] = True, 0
        tried = findings.agreement >= 0
        parts.doubt[tried] += 0.15 * (1 - findings.agreement[tried] - parts.doubt[tried])
        for part, correction in findings.corrections.items():
            surface, part_id = surface_of(scene, part), int(scene.part_ids[part])
            if not surface.has_shape:
                continue
            if part_id not in self._beliefs:
                self._beliefs[part_id] = new_belief(surface)
            absorb(self._beliefs[part_id], correction, FitSettings())
            relax(surface.xyz, surface.normal, surface.sigma_m, self._beliefs[part_id], FitSettings())

    def remove_points(self, ids: Sequence[int]) -> None:
        self._pick_points(np.flatnonzero(~np.isin(self.points.id, ids)))

    def part_motion(self, track_id: int, motion: Motion) -> PartMotion | None:
        for part in self.points.part[self.points.id == track_id]:
            mean, world_from_part = motion.mean[part], np.eye(4)
            world_from_part[:3] = np.column_stack([cv2.Rodrigues(mean[3:6])[0], mean[:3]])
            return PartMotion(int(self.scene.part_ids[part]), world_from_part, mean[12:15], mean[15:18])
        return None

    def end_lost_parts(self, t_ns: int) -> np.ndarray | None:
        """The parts that remain, if any ended."""
        alive = self.parts.resting | ~self.lifetime.has_ended(t_ns - self.parts.evidence_ns)
        alive &= np.bincount(self.points.part, minlength=len(alive)) > 0
        if alive.all():
            return None
        kept = np.flatnonzero(alive)
        self.scene = build_scene(self.scene.part_ids[kept].tolist(), [surface_of(self.scene, part) for part in kept])
        self.parts = picked(self.parts, kept)
        self._beliefs = {part_id: belief for part_id, belief in self._beliefs.items() if part_id in self.scene.part_ids}
        self._pick_points(np.flatnonzero(alive[self.points.part]))
        self.points = self.points._replace(part=np.searchsorted(kept, self.points.part))
        return kept

    def tracks(self, tick: Tick, motion: Motion) -> Tracks:
        points, parts = self.points, self.parts
        xyz, velocity, cov = place_points(motion, points.part, points.local)
        state = self.lifetime.states(tick.t_ns - parts.evidence_ns)[points.part]
        cov[(parts.resting[points.part]) & (state == TrackState.TRACKED)] = 0
        # The filter takes the surface and the stored pictures as exact; their errors show as disagreement.
        drift_m = parts.pixel_m * (T("c0", 0.7) + T("c1", 12.0) * parts.doubt**2)
        cov += np.eye(3) * drift_m[points.part, None, None] ** 2
        visible = np.zeros(len(xyz), np.bool_)
        normal = (
            self.scene.normal[self.scene.first_surfel[points.part] + points.surfel]
            * self.scene.is_solid[points.part, None]
        )
        for viewpoint in filter(None, tick.viewpoints):
            mark_visible(self.scene, motion.mean, viewpoint, points.part, points.local, normal, T("vis", 0.0), visible)
        visible &= state == TrackState.TRACKED
        state[~visible & (state == TrackState.TRACKED)] = TrackState.PREDICTED
        age_s = ((tick.t_ns - points.born_ns) / NS_PER_S).astype(np.float32)
        xyz, velocity, cov = (values.astype(np.float32) for values in (xyz, velocity, cov))
        return Tracks(tick.t_ns, points.id, xyz, velocity, cov, visible, state, age_s)

    def _pick_points(self, rows: np.ndarray) -> None:
        self.points = picked(self.points, rows)
        self._looks = [picked(looks, rows) for looks in self._looks]
