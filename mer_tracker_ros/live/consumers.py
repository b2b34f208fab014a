"""Tracks in the forms that controllers and visual-inertial odometry take."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.messages import NS_PER_S, PartMotion, Tracks, TrackState
from mer_tracker_ros.sync.measurements import Viewpoint

_FLOAT32_IDS = 2**24  # VINS reads ids from float32 channels
_MAX_EPIPOLAR_ERROR_PX = 1.0
_MIN_POINTS_FOR_GEOMETRY = 8
_MAX_FEATURE_GAP_NS = NS_PER_S // 2


class Target(NamedTuple):
    t_ns: int
    position_m: np.ndarray
    quaternion_xyzw: np.ndarray
    velocity_m_per_s: np.ndarray
    spin_rad_per_s: np.ndarray


def target_of(
    tracks: Tracks, track_id: int, part: PartMotion, whole_part: bool, lead_s: float, frame_from_world: np.ndarray
) -> Target | None:
    """The track or its part, `lead_s` ahead at constant velocity and spin. None once the track is lost or gone."""
    rows = np.flatnonzero((tracks.ids == track_id) & (tracks.state != TrackState.LOST))
    if not len(rows):
        return None
    position, velocity = tracks.position[rows[0]], tracks.velocity[rows[0]]
    if whole_part:
        position, velocity = part.world_from_part[:3, 3], part.velocity_m_per_s
    turn, shift = frame_from_world[:3, :3], frame_from_world[:3, 3]
    orientation = turn @ cv2.Rodrigues(part.spin_rad_per_s * lead_s)[0] @ part.world_from_part[:3, :3]
    return Target(
        tracks.t_ns + round(lead_s * NS_PER_S),
        turn @ (position + velocity * lead_s) + shift,
        Rotation.from_matrix(orientation).as_quat(),
        turn @ velocity,
        turn @ part.spin_rad_per_s,
    )


class Features(NamedTuple):
    ids: np.ndarray
    normalised: np.ndarray  # [N, 2], undistorted, on the plane z = 1
    pixels: np.ndarray  # [N, 2], raw
    normalised_per_s: np.ndarray

    def vins_channels(self, layout: str) -> dict[str, np.ndarray]:
        """VINS reads channels by position. VINS-Fusion also reads a true x, y and z, which it only draws."""
        zeros = np.zeros(len(self.ids))
        channels = {"id": self.ids % _FLOAT32_IDS} | ({"camera": zeros} if layout == "fusion" else {})
        channels |= dict(zip(("u", "v", "vx", "vy"), (*self.pixels.T, *self.normalised_per_s.T), strict=True))
        return channels | (dict.fromkeys(("gx", "gy", "gz"), zeros) if layout == "fusion" else {})


class StillFeatures:
    """One camera's view of the still points. A point is given from its second image on, when it has a velocity."""

    def __init__(self, lens: Lens) -> None:
        self._lens = lens
        self.t_ns, self._ids, self._normalised = 0, np.zeros(0, np.int64), np.zeros((0, 2))

    def at(self, t_ns: int, viewpoint: Viewpoint, tracks: Tracks) -> Features:
        usable = tracks.visible & (tracks.state == TrackState.TRACKED)
        is_3d = tracks.position.shape[1] == 3
        if is_3d:
            usable &= ~tracks.velocity.any(axis=1)
            pose = viewpoint.camera_from_world
            pixels = self._lens.project(tracks.position @ pose[:3, :3].T + pose[:3, 3])
        else:
            pixels = tracks.position + tracks.velocity * ((t_ns - tracks.t_ns) / NS_PER_S)
        usable &= ((pixels >= 0) & (pixels <= (viewpoint.width - 1, viewpoint.height - 1))).all(axis=1)
        rays = self._lens.rays(pixels[usable])
        ahead = rays[:, 2] > 0.1
        ids, pixels, normalised = tracks.ids[usable][ahead], pixels[usable][ahead], rays[ahead, :2] / rays[ahead, 2:]

        known = self._ids if 0 < t_ns - self.t_ns < _MAX_FEATURE_GAP_NS else self._ids[:0]
        _, now, before = np.intersect1d(ids, known, return_indices=True)
        if not is_3d:
            still = self._moves_with_most(self._normalised[before], normalised[now])
            now, before = now[still], before[still]
        per_s = (normalised[now] - self._normalised[before]) * (NS_PER_S / max(t_ns - self.t_ns, 1))
        self.t_ns, self._ids, self._normalised = t_ns, ids, normalised
        return Features(ids[now], normalised[now], pixels[now], per_s)

    def _moves_with_most(self, before: np.ndarray, now: np.ndarray) -> np.ndarray:
        """One camera cannot tell what is still, so that is taken to be whatever fits the commonest camera motion."""
        before, now = before * self._lens.fx, now * self._lens.fx
        if len(now) < _MIN_POINTS_FOR_GEOMETRY:
            return np.zeros(len(now), bool)
        # Without parallax an epipolar geometry is free to explain movers too, so the simpler model comes first.
        _, inliers = cv2.findHomography(before, now, cv2.RANSAC, _MAX_EPIPOLAR_ERROR_PX)
        if inliers is None or inliers.mean() < 0.5:
            _, inliers = cv2.findFundamentalMat(before, now, cv2.FM_RANSAC, _MAX_EPIPOLAR_ERROR_PX, 0.99)
        return np.zeros(len(now), bool) if inliers is None else inliers.ravel() > 0
