"""The tracks at one tick."""

import numpy as np

from mer_tracker_ros.geometry.rigid import row_of
from mer_tracker_ros.jit import inlined, kernel
from mer_tracker_ros.messages import NS_PER_S, TrackState
from mer_tracker_ros.tracking.fusion.parts import Parts, Points
from mer_tracker_ros.tracking.model.motion import Motion
from mer_tracker_ros.tracking.model.points import sample_points, visible_points
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import Cameras

_SCOUTED_DRIFT = 1.4  # a surface that was found is rougher than one that was given
_MAX_SIGMA_PX = 38.0  # past this a point is more often wrong than right


@kernel
def sample_tracks(
    t_ns: int, points: Points, parts: Parts, scene: Scene, motion: Motion, cameras: Cameras, part_state: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Tracks` that follow its time."""
    room, count = len(points.id), 0
    ids, part_of, surfel = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    local, sigma_m, is_sided = np.empty((room, 3)), np.empty(room), np.empty(room, np.bool_)
    age_s, drift_m, is_still = np.empty(room, np.float32), np.empty(len(part_state)), parts.resting.copy()
    for n in range(room):
        if points.is_track[n] and points.born_ns[n] <= t_ns:
            ids[count], part_of[count], surfel[count] = points.id[n], points.part[n], points.surfel[n]
            local[count, 0], local[count, 1], local[count, 2] = row_of(points.local, n)
            sigma_m[count], age_s[count] = points.sigma_m[n], (t_ns - points.born_ns[n]) / NS_PER_S
            is_sided[count], count = points.has_side[n] and not parts.resting[points.part[n]], count + 1
    for part in range(len(part_state)):
        drift_m[part] = _drift_px(parts.doubt[part], parts.is_scouted[part]) * parts.pixel_m[part]
        is_still[part] &= part_state[part] == TrackState.TRACKED
    xyz, velocity, cov = sample_points(motion, is_still, drift_m, part_of[:count], local, sigma_m)
    visible = visible_points(scene, motion.mean, cameras, part_of[:count], local, surfel, is_sided, 0.0)
    state = np.empty(count, np.uint8)
    for n in range(count):
        state[n] = part_state[part_of[n]]
        is_sure = cov[n, 0, 0] + cov[n, 1, 1] + cov[n, 2, 2] < 3 * (_MAX_SIGMA_PX * parts.pixel_m[part_of[n]]) ** 2
        if state[n] == TrackState.TRACKED and not (visible[n] and is_sure):
            state[n] = TrackState.PREDICTED
        visible[n] = state[n] == TrackState.TRACKED
    return ids[:count].copy(), xyz, velocity, cov, visible, state, age_s[:count].copy()


@inlined
def _drift_px(doubt: float, is_scouted: bool) -> float:
    """The filter takes the surface and stored pictures as exact. Their errors, as fitted on the training suite."""
    return (0.5 + 10 * doubt**2 + 150 * max(doubt - 0.35, 0) ** 1.5) * (_SCOUTED_DRIFT if is_scouted else 1)
