"""A textured room with moving bodies in it."""

import numpy as np

from mer_tracker_ros.sim.motions import MOTIONS
from mer_tracker_ros.sim.physics import ROOM_HALF_WIDTH, SAMPLE_HZ
from mer_tracker_ros.sim.raycast import BOX, CAN, TRIANGLE
from mer_tracker_ros.sim.spec import FIRST_QUERY_S, Look, SceneSpec
from mer_tracker_ros.sim.stage import Stage
from mer_tracker_ros.sim.textures import make_texture, pack_mipmaps

_ROOM_TEXTURES, _BODY_TEXTURES = 3, 6


class Scene:
    """Body 0 is the room, then come the still posts, then what moves."""

    def __init__(self, spec: SceneSpec, stage: Stage) -> None:
        self.release_s = 0.0 if spec.moving_at_start else FIRST_QUERY_S + 0.04
        # Gravity is divided by the scale, so that it is 9.81 m/s² once lengths are multiplied by it.
        motion = MOTIONS[spec.kind](spec.rng("motion"), spec.end_s, 9.81 / stage.scale)
        self._moving = motion.world_from_local
        self._still = np.array([_room(stage), *_posts(spec)])
        self._world_from_stage = stage.world_from_stage
        self.first_moving = len(self._still)
        self.shapes = np.r_[BOX, np.full(spec.occluders, CAN), motion.shapes].astype(np.int64)

        rng = spec.rng("textures")
        room_looks: list[Look] = ["photo", "photo", "repeated" if rng.random() < 0.5 else "photo"]
        textures = [make_texture(rng, look, 512, rng.uniform(0.45, 0.85)) for look in room_looks]
        textures += [make_texture(rng, spec.look, 256, rng.uniform(0.5, 1)) for _ in range(_BODY_TEXTURES)]
        self.texels, self.mip_levels = pack_mipmaps(textures)
        self.face_texture = _ROOM_TEXTURES + rng.integers(_BODY_TEXTURES, size=(len(self.shapes), 6))
        self.face_texture[: self.first_moving] = rng.integers(_ROOM_TEXTURES, size=(self.first_moving, 6))
        self.face_texture[self.shapes == TRIANGLE] = _ROOM_TEXTURES
        self.face_mapping = _face_mappings(rng, self.shapes, np.concatenate([self._still, self._moving[0]]))
        self.face_mapping[..., 6] /= stage.scale
        light = stage.world_from_stage[:3, :3] @ [*rng.normal(0, 0.5, 2), 1]
        self.light_world = light / np.linalg.norm(light)

    def world_from_local(self, t_s: float) -> np.ndarray:
        """[B, 3, 4]. Images and truth both come from here, so they agree between physics samples too."""
        sample = float(np.clip((t_s - self.release_s) * SAMPLE_HZ, 0, len(self._moving) - 1.001))
        before, after = self._moving[int(sample) : int(sample) + 2].astype(np.float64)
        poses = self._world_from_stage[:3, :3] @ np.concatenate([self._still, before + sample % 1 * (after - before)])
        poses[:, :, 3] += self._world_from_stage[:3, 3]
        return poses


def _room(stage: Stage) -> np.ndarray:
    cameras = stage.camera_positions()
    low = np.minimum([-ROOM_HALF_WIDTH, -ROOM_HALF_WIDTH, 0], cameras.min(0) - 0.2)
    high = np.maximum([ROOM_HALF_WIDTH, ROOM_HALF_WIDTH, 2.4], cameras.max(0) + 0.2)
    return np.column_stack([np.diag(high - low) / 2, (high + low) / 2])


def _posts(spec: SceneSpec) -> list[np.ndarray]:
    rng = spec.rng("occluders")
    angles = 2 * np.pi * (np.arange(spec.occluders) + rng.random(spec.occluders)) / max(spec.occluders, 1)
    return [
        np.column_stack([np.diag([radius, radius, 0.5]), [0.68 * np.cos(angle), 0.68 * np.sin(angle), 0.5]])
        for angle, radius in zip(angles, rng.uniform(0.03, 0.06, spec.occluders), strict=True)
    ]


def _face_mappings(rng: np.random.Generator, shapes: np.ndarray, at_rest: np.ndarray) -> np.ndarray:
    """Give each face a random piece of its texture, unstretched. Triangles share one piece, as a sheet does."""
    mappings = np.zeros((len(shapes), 6, 7))
    for body, (shape, pose) in enumerate(zip(shapes, at_rest, strict=True)):
        half_sizes = np.linalg.norm(pose[:, :3], axis=0)
        for face in range(6):
            if shape == TRIANGLE:
                texels_per_m = 500.0
                to_texels = texels_per_m * pose[:2, [0, 1, 3]]
            else:
                texels_per_m = rng.uniform(130, 200) if body == 0 else rng.uniform(450, 750)
                extent = texels_per_m * np.delete(half_sizes, face // 2)
                to_texels = np.column_stack([np.diag(extent), rng.uniform(0, 512, 2)])
            mappings[body, face] = *to_texels.ravel(), texels_per_m
    return mappings
