"""Noise-free linear images of a scene through one camera."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sim.drawing import TILE_PX, draw
from mer_tracker_ros.sim.raycast import first_hits
from mer_tracker_ros.sim.scene import Scene
from mer_tracker_ros.sim.stage import Stage

# The room slides by about a pixel in this time when the rig sways; in between its images are blended.
_ROOM_PERIOD_S = 0.005
_ROOM, _BODIES = slice(0, 1), slice(1, None)
_BOX_DIAGONALS = np.array([[1, 1, 1], [1, 1, -1], [1, -1, 1], [-1, 1, 1]]).T


class View:
    """What is still is drawn once for a fixed camera; after that, only the pixels that moving bodies cover."""

    def __init__(self, scene: Scene, stage: Stage, camera: Camera, *, colour: bool = False) -> None:
        assert camera.lens
        self._scene, self._stage, self._camera, self._lens = scene, stage, camera, camera.lens
        self._shape = camera.height, camera.width, 3 if colour else 1
        self._corner_rays = stage.corner_rays[camera.name]
        self._tile_cones = _tile_cones(self._corner_rays)
        self._unused = np.empty(self._shape[:2], np.float32), np.empty(self._shape[:2], np.int32)
        self._rooms: dict[int, np.ndarray] = {}  # by step
        self._latest: tuple[list[float], np.ndarray] | None = None

    def image(self, times_s: Sequence[float]) -> np.ndarray:
        """Mean radiance over the times, float32 [H, W, 3] BGR or [H, W, 1] luma; white is 1. Do not change it."""
        still_until_s = self._scene.release_s if self._stage.sway is None else -np.inf
        times_s = [max(t_s, still_until_s) for t_s in times_s]
        if self._latest is None or self._latest[0] != times_s:
            self._latest = times_s, self._draw_image(times_s)
        return self._latest[1]

    def surfaces(self, t_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Depth along z and body of each pixel; NaN and -1 where it straddles an edge."""
        depth_m, body_at = np.full(self._shape[:2], np.nan, np.float32), np.full(self._shape[:2], -1, np.int32)
        scratch = np.zeros((*self._shape[:2], 1), np.float32)
        self._draw(_ROOM, t_s, scratch, 0.0, scratch, depth_m, body_at)
        on_body = np.full_like(body_at, -2)
        self._draw(_BODIES, t_s, scratch, 0.0, scratch, depth_m, on_body)
        return depth_m, np.select([on_body >= 0, on_body == -1], [on_body + 1, -1], body_at)

    def observe(self, xyz_world: np.ndarray, t_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Raw pixels of surface points, and whether the camera sees them."""
        world_from_camera, camera_from_local = self._poses(_BODIES, t_s)
        xyz_camera = (xyz_world - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
        uv = self._lens.project(xyz_camera)
        inside = ((uv >= -0.5) & (uv < np.array([self._camera.width, self._camera.height]) - 0.5)).all(1)
        return uv, inside & (first_hits(self._scene.shapes[_BODIES], _inverse(camera_from_local), xyz_camera) > 0.9999)

    def surface_points(self, uv: np.ndarray, t_s: float) -> np.ndarray:
        """World positions of what raw pixels show."""
        world_from_camera, camera_from_local = self._poses(slice(None), t_s)
        rays, local_from_camera, shapes = self._lens.rays(uv), _inverse(camera_from_local), self._scene.shapes
        to_room, to_body = (first_hits(shapes[part], local_from_camera[part], rays) for part in (_ROOM, _BODIES))
        xyz_camera = rays * np.where(np.isfinite(to_body), to_body, to_room)[:, None]
        return xyz_camera @ world_from_camera[:3, :3].T + world_from_camera[:3, 3]

    def _draw_image(self, times_s: Sequence[float]) -> np.ndarray:
        is_fixed = self._stage.sway is None
        behind = self._room_and_posts if is_fixed else self._moving_room(times_s)
        first_drawn = self._scene.first_moving - 1 if is_fixed else 0
        image = behind.copy()
        for t_s in times_s:
            self._draw(_BODIES, t_s, behind, 1 / len(times_s), image, *self._unused, first_drawn=first_drawn)
        return image

    @cached_property
    def _room_and_posts(self) -> np.ndarray:
        room = self._draw_room(0)
        image = room.copy()
        self._draw(slice(1, self._scene.first_moving), 0.0, room, 1.0, image, *self._unused)
        return image

    def _moving_room(self, times_s: Sequence[float]) -> np.ndarray:
        steps = np.asarray(times_s) / _ROOM_PERIOD_S
        room = np.zeros(self._shape, np.float32)
        needed = range(int(np.floor(steps.min())), int(np.ceil(steps.max())) + 1)
        self._rooms = {step: self._rooms[step] if step in self._rooms else self._draw_room(step) for step in needed}
        for step, drawn in self._rooms.items():
            cv2.scaleAdd(drawn, (1 - np.abs(steps - step)).clip(0).mean(), room, room)
        return room

    def _draw_room(self, step: int) -> np.ndarray:
        image = np.zeros(self._shape, np.float32)
        self._draw(_ROOM, step * _ROOM_PERIOD_S, np.zeros_like(image), 1.0, image, *self._unused)
        return image

    def _poses(self, bodies: slice, t_s: float) -> tuple[np.ndarray, np.ndarray]:
        world_from_camera = self._stage.world_from_camera(self._camera, t_s)
        poses = self._scene.world_from_local(t_s)[bodies]
        poses[:, :, 3] -= world_from_camera[:3, 3]
        return world_from_camera, world_from_camera[:3, :3].T @ poses

    def _draw(
        self, bodies: slice, t_s: float, behind: np.ndarray, weight: float, *outputs: np.ndarray, first_drawn: int = 0
    ) -> None:
        scene = self._scene
        world_from_camera, camera_from_local = self._poses(bodies, t_s)
        centres = camera_from_local[:, :, 3]
        radii = np.linalg.norm(camera_from_local[:, :, :3] @ _BOX_DIAGONALS, axis=1).max(1)
        draw(
            self._corner_rays,
            self._tile_cones,
            scene.shapes[bodies],
            _inverse(camera_from_local),
            np.column_stack([centres, radii, np.linalg.norm(centres, axis=1) + radii]),
            scene.face_texture[bodies],
            scene.face_mapping[bodies],
            scene.texels,
            scene.mip_levels,
            scene.light_world @ world_from_camera[:3, :3],
            first_drawn,
            behind,
            weight,
            *outputs,
        )


def _inverse(affine: np.ndarray) -> np.ndarray:
    linear = np.linalg.inv(affine[:, :, :3])
    return np.concatenate([linear, -linear @ affine[:, :, 3:]], axis=2)


def _tile_cones(corner_rays: np.ndarray) -> np.ndarray:
    """Per tile in the lens's field: axis, half angle, the angle that a pixel spans, top row and left column."""
    rows, columns = (np.r_[0 : size - 1 : TILE_PX, size - 1] for size in corner_rays.shape[:2])
    grid = corner_rays[np.ix_(rows, columns)]
    corners = np.array([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]])
    axes = corners.sum(0) / np.linalg.norm(corners.sum(0), axis=-1, keepdims=True)
    half_angle = np.linalg.norm(corners - axes, axis=-1).max(0)
    pixel_rad = 2 * half_angle / np.hypot(np.diff(rows)[:, None], np.diff(columns))
    cones = np.dstack([axes, 1.05 * half_angle, pixel_rad, *np.meshgrid(rows[:-1], columns[:-1], indexing="ij")])
    return np.ascontiguousarray(cones[np.isfinite(half_angle)])
