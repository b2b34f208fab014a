"""Where the cameras are, and where the action is in front of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sim.spec import BY_CAMERA, SceneSpec

_ACTION = np.array([0, 0, 0.36])
_DISTANCE = 1.3
MAX_PIXELS = 20_000_000


@dataclass(frozen=True)
class Stage:
    """The true cameras at rest. Scenes are built in stage coordinates, with z up and the floor at 0."""

    rig: Rig
    scale: float
    world_from_stage: np.ndarray  # [4, 4], includes the scale
    sway: np.ndarray | None  # amplitude and rate in Hz of the rig's three turns and three shifts

    @cached_property
    def corner_rays(self) -> dict[str, np.ndarray]:
        """By camera: [H + 1, W + 1, 3], through the corners of its pixels."""
        rays = {}
        for camera in self.rig.cameras:
            assert camera.lens
            v, u = np.mgrid[: camera.height + 1, : camera.width + 1] - 0.5
            rays[camera.name] = camera.lens.rays(np.dstack([u, v]))
        return rays

    def world_from_rig(self, t_s: float) -> np.ndarray:
        pose = np.eye(4)
        if self.sway is not None:
            offset = self.sway[0] * np.sin(2 * np.pi * self.sway[1] * t_s)
            action = self.world_from_stage[:3] @ [*_ACTION, 1]
            pose[:3, :3] = cv2.Rodrigues(offset[:3])[0]
            pose[:3, 3] = action - pose[:3, :3] @ action + self.scale * offset[3:]
        return pose

    def world_from_camera(self, camera: Camera, t_s: float) -> np.ndarray:
        return self.world_from_rig(t_s) @ pose_at_rest(camera)

    def camera_positions(self) -> np.ndarray:
        """In stage coordinates."""
        return np.array([np.linalg.solve(self.world_from_stage, pose_at_rest(c))[:3, 3] for c in self.rig.cameras])


def pose_at_rest(camera: Camera) -> np.ndarray:
    return np.eye(4) if camera.world_from_camera is None else camera.world_from_camera


def check_size(rig: Rig) -> None:
    if (pixels := sum(camera.width * camera.height for camera in rig.cameras)) > MAX_PIXELS:
        raise InputError(f"the cameras have {pixels:,} pixels together; at most {MAX_PIXELS:,} can be simulated")


def static_transforms(rig: Rig, parent: str, arrival_ns: int) -> list[Transform]:
    cameras = [camera for camera in rig.cameras if camera.frame_id != parent]
    return [Transform(parent, camera.frame_id, pose_at_rest(camera), None, arrival_ns) for camera in cameras]


def make_stage(spec: SceneSpec, rig: Rig | None) -> Stage:
    if rig is None:
        rig, scale, world_from_stage = _ring(spec), spec.scale, np.diag([spec.scale] * 3 + [1.0])
    else:
        scale, world_from_stage = _in_front_of(rig, spec)
    check_size(rig)
    for key in BY_CAMERA:
        for name in getattr(spec, key):
            rig.index(name)  # refuses a camera that is not there
    cameras = [
        replace(camera, frame_id=f"{camera.name}_optical_frame", has_depth=camera.has_frames and spec.frames.depth)
        for camera in rig.cameras
    ]
    rng = spec.rng("sway")
    amplitude = np.repeat([0.045, 0.035], 3) * rng.uniform(0.5, 1, 6) * rng.choice([-1, 1], 6)
    sway = np.array([amplitude, rng.uniform(0.4, 1.1, 6)]) if spec.moving_rig else None
    return Stage(Rig(tuple(cameras), rig.frame), scale, world_from_stage, sway)


def published_rig(spec: SceneSpec, stage: Stage) -> Rig:
    """The cameras at rest as their calibration describes them, errors included."""
    cameras = []
    for camera in stage.rig.cameras:
        assert camera.lens
        heading = spec.rng(f"calibration/{camera.name}").uniform(0, 2 * np.pi)
        turn = np.radians(spec.turned_deg.get(camera.name, 0)) * np.array([np.cos(heading), np.sin(heading), 0])
        pose = pose_at_rest(camera).copy()
        pose[:3, :3] = pose[:3, :3] @ cv2.Rodrigues(turn)[0]
        zoom = 1 + spec.focal_error.get(camera.name, 0)
        lens = replace(camera.lens, fx=camera.lens.fx * zoom, fy=camera.lens.fy * zoom)
        cameras.append(replace(camera, lens=lens, world_from_camera=pose))
    return Rig(tuple(cameras), stage.rig.frame)


def _ring(spec: SceneSpec) -> Rig:
    """Each kind of camera is spread around the action; a pair stands a third of a turn apart, to share a view."""
    rng = spec.rng("rig")
    cameras, heading = [], rng.uniform(0, 2 * np.pi)
    for kind, count in (("rgb", spec.rgb_cameras), ("event", spec.event_cameras), ("davis", spec.davis_cameras)):
        for index in range(count):
            azimuth = heading + 2 * np.pi * index / max(count, 3) + rng.uniform(-0.25, 0.25)
            elevation, distance = rng.uniform(0.28, 0.6), _DISTANCE * rng.uniform(0.9, 1.08)
            away = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
            pose = np.eye(4)
            pose[:3, 3] = spec.scale * (_ACTION + away * distance * (0.75 if spec.fisheye else 1))
            forward = _unit(rng.normal(0, 0.025, 3) - away)
            right = _unit(np.cross(forward, [*rng.normal(0, 0.04, 2), 1]))
            pose[:3, :3] = np.column_stack([right, np.cross(forward, right), forward])
            name, lens = f"{kind}{index}", _lens(rng, spec)
            cameras.append(Camera(name, spec.width, spec.height, lens, pose, "", kind != "event", kind != "rgb"))
        heading += 0.8
    return Rig(tuple(cameras))


def _lens(rng: np.random.Generator, spec: SceneSpec) -> Lens:
    focal = max(spec.width, spec.height) * (rng.uniform(0.46, 0.52) if spec.fisheye else rng.uniform(0.8, 0.92))
    cx, cy = (np.array([spec.width, spec.height]) * rng.uniform(0.48, 0.52, 2)).tolist()
    if spec.fisheye:
        return Lens(focal, focal, cx, cy, "equidistant", (rng.uniform(-0.03, 0.03), rng.uniform(0, 0.005), 0, 0))
    distortion = rng.uniform(-0.22, -0.05), rng.uniform(0.03, 0.06), rng.normal(0, 5e-4), rng.normal(0, 5e-4), 0
    return Lens(focal, focal * rng.uniform(0.998, 1.002), cx, cy, "plumb_bob", distortion)


def _in_front_of(rig: Rig, spec: SceneSpec) -> tuple[float, np.ndarray]:
    """Put the action where the optical axes meet or, if they do not, ahead of the cameras; size it to fill the view."""
    zooms = []
    for camera in rig.cameras:
        if camera.lens is None or (camera.world_from_camera is None and len(rig.cameras) > 1):
            raise InputError(f"camera {camera.name} needs intrinsics and a fixed pose to be simulated")
        zooms.append(camera.lens.fx / max(camera.width, camera.height) / 0.86)
    poses = np.array([pose_at_rest(camera) for camera in rig.cameras])
    positions, axes = poses[:, :3, 3], poses[:, :3, 2]
    ahead = (positions + axes * max(_DISTANCE * spec.scale, 2 * np.ptp(positions, axis=0).max())).mean(0)
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    action = ahead
    if np.linalg.eigvalsh(across.mean(0))[0] > 0.01:
        meeting = np.linalg.solve(across.sum(0), np.einsum("cij,cj->i", across, positions))
        if (((meeting - positions) * axes).sum(1) > 0).all():
            action = meeting
    distances = np.linalg.norm(action - positions, axis=1)
    scale = float(min(np.mean(distances / zooms) / _DISTANCE, distances.min() / 0.8))
    up = _unit(-poses[:, :3, 1].sum(0) - 0.01 * poses[0, :3, 1])
    east = _unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    world_from_stage = np.eye(4)
    world_from_stage[:3, :3] = scale * np.column_stack([east, np.cross(up, east), up])
    world_from_stage[:3, 3] = action - world_from_stage[:3, :3] @ _ACTION
    return scale, world_from_stage


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
