"""What the geometric stage knows of each track. Nothing else in this folder reads that stage's tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import map_point, row_of
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.fusion.fusion_3d import Fusion3D
from mer_tracker_ros.tracking.model.columns import picked
from mer_tracker_ros.tracking.model.motion import PART_DOF, Motion, world_from_part
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import camera_from_part, parts_from_camera
from mer_tracker_ros.tracking.model.visibility import find_occluders, is_hidden

_MARGINS = (0.2, 0.08, 0.0, -0.06, -0.16)  # shares of an occluder's radius that it is grown by


class Geometry(NamedTuple):
    """A row for each track, in the order of the tick's `Tracks`. Vectors are in the world's axes."""

    part_id: np.ndarray
    pose: np.ndarray  # [N, 3, 3], the part's rotation and strain
    spin: np.ndarray  # [N, 3], in radians per second
    normal: np.ndarray  # [N, 3]; zero where the part has no shape
    outward: np.ndarray  # [N, 3], from the part's centre, in its radii
    pixel_m: np.ndarray
    resting: np.ndarray
    is_fresh: np.ndarray  # its part has had evidence lately
    is_sided: np.ndarray  # only cameras that the normal faces can see it
    health: np.ndarray  # [N, 12], cues of how far the estimate can be trusted
    cover: np.ndarray  # [N, viewpoints], 0 to 1: how deep behind another part it is


def describe(fusion: Fusion3D, motion: Motion, tracks: Tracks, viewpoints: Sequence[Viewpoint]) -> Geometry:
    table = fusion.table
    scene, parts = table.scene, table.parts
    points = picked(table.points, table.points.is_track & (table.points.born_ns <= tracks.t_ns))
    part, pixel_m = points.part, parts.pixel_m[points.part]
    surfel, poses = scene.first_surfel[part] + points.surfel, _linear_parts(motion.mean)
    normal = np.einsum("nji,nj->ni", np.linalg.pinv(poses)[part], scene.normal[surfel])
    normal *= scene.has_shape[part, None] / np.linalg.norm(normal, axis=1, keepdims=True).clip(1e-9)
    since_ns = tracks.t_ns - parts.evidence_ns
    health = [
        3 * parts.doubt[part],
        np.log1p(since_ns.clip(0) / NS_PER_S * 100)[part],
        parts.is_scouted[part],
        scene.is_solid[part],
        scene.trust[surfel],
        np.log1p(scene.sigma_m[surfel] / pixel_m),
        np.log1p(np.linalg.norm(scene.xyz[surfel] - points.local, axis=1) / pixel_m),
        np.log1p(np.abs(((scene.xyz[surfel] - points.local) * scene.normal[surfel]).sum(1)) / pixel_m),
        np.log1p(points.sigma_m / pixel_m),
        np.log1p(scene.radius_m[part] / pixel_m / 30),
        np.log1p(10 * np.linalg.norm(motion.mean[:, 6:PART_DOF], axis=1))[part],
        np.log1p(np.bincount(table.points.part)[part] / 16),
    ]
    cover = np.zeros((len(part), len(viewpoints)))
    for column, viewpoint in enumerate(viewpoints):
        cover[:, column] = _cover(scene, motion.mean, viewpoint, part, points.local)
    return Geometry(
        scene.part_ids[part],
        poses[part],
        motion.mean[part, PART_DOF + 3 : PART_DOF + 6],
        normal,
        (tracks.position - motion.mean[part, :3]) / np.maximum(scene.radius_m[part], pixel_m)[:, None],
        pixel_m,
        parts.resting[part],
        fusion.lifetime.states(since_ns)[part] == TrackState.TRACKED,
        points.has_side & scene.is_solid[part],
        np.column_stack(health).astype(np.float32),
        cover,
    )


@kernel
def _linear_parts(means: np.ndarray) -> np.ndarray:
    poses = np.empty((len(means), 3, 3))
    for part in range(len(means)):
        pose = world_from_part(means[part], 0.0)
        for axis in range(3):
            poses[part, 0, axis], poses[part, 1, axis], poses[part, 2, axis] = pose[axis]
    return poses


@kernel
def _cover(scene: Scene, means: np.ndarray, viewpoint: Viewpoint, part_of: np.ndarray, local: np.ndarray) -> np.ndarray:
    cover, placement, n = np.zeros(len(part_of)), parts_from_camera(viewpoint, means), 0
    spare = np.empty(len(means), np.int64)
    while n < len(part_of):
        part = part_of[n]
        pose = camera_from_part(viewpoint, means[part], 0.0)
        occluders = spare[: find_occluders(scene, placement, part, _MARGINS[0], spare)]
        while n < len(part_of) and part_of[n] == part:
            for margin in _MARGINS:
                if not is_hidden(scene, placement, occluders, map_point(pose, row_of(local, n)), margin):
                    break
                cover[n] += 1 / len(_MARGINS)
            n += 1
    return cover
