"""From pixels to points in the world, by depth where there is any and else by stereo."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.geometry.lens import project_points, unproject_pixels
from mer_tracker_ros.sync.measurements import DepthView, FrameView, Viewpoint
from mer_tracker_ros.tracking.depth_fit import DEPTH_NOISE_PX, depth_at
from mer_tracker_ros.tracking.stereo import CANDIDATE, SCORE, Eye, candidates_along
from mer_tracker_ros.tune import T

_STEREO_NOISE_PX = 1.0
_GUESS_NOISE_PX = 8.0
_SURE_SCORE, _SURE_LEAD = T("l_sure", 0.68), 0.05
_BACKED_SCORE = T("l_backed", 0.45)  # enough for a candidate that carries on the surface of sure neighbours
_SAME_PLACE_PX = 8.0
_NEIGHBOUR_PX = T("l_near", 25.0)
_MAX_PARTNERS = 3


class Rays(NamedTuple):
    camera: np.ndarray  # [n]
    uv: np.ndarray
    origin: np.ndarray  # [n, 3], in the world
    direction: np.ndarray
    pixel_rad: np.ndarray  # [n]
    near_m: np.ndarray
    far_m: np.ndarray


class Lifted(NamedTuple):
    xyz: np.ndarray  # NaN where the ray's depth was not found
    sigma_m: np.ndarray


def pixels_of(viewpoint: Viewpoint, xyz: np.ndarray) -> np.ndarray:
    """NaN outside the image."""
    pose = viewpoint.camera_from_world
    uv = project_points(viewpoint.lens, xyz @ pose[:3, :3].T + pose[:3, 3])
    uv[~((uv >= 0) & (uv <= (viewpoint.width - 1, viewpoint.height - 1))).all(axis=1)] = np.nan
    return uv


def eye_of(viewpoint: Viewpoint) -> np.ndarray:
    return -viewpoint.camera_from_world[:3, 3] @ viewpoint.camera_from_world[:3, :3]


def rays_of(camera: int, viewpoint: Viewpoint, uv: np.ndarray) -> Rays:
    count, direction = len(uv), unproject_pixels(viewpoint.lens, uv) @ viewpoint.camera_from_world[:3, :3]
    origin, pixel_rad = np.tile(eye_of(viewpoint), (count, 1)), np.full(count, 1 / viewpoint.lens[0])
    return Rays(np.full(count, camera), uv, origin, direction, pixel_rad, np.zeros(count), np.full(count, np.inf))


@dataclass(frozen=True)
class Snapshot:
    """Each camera's frame and depth at about one moment."""

    frames: dict[int, FrameView] = field(default_factory=dict)
    depths: dict[int, DepthView] = field(default_factory=dict)

    @property
    def can_lift(self) -> bool:
        return len(self.frames) > 1 or bool(self.depths)

    def lift(self, rays: Rays, polished: int) -> Lifted:
        """Stereo looks closely at the `polished` best candidates of each ray in each other view."""
        distance_m, noise_px = self._from_depth(rays), np.full(len(rays.uv), DEPTH_NOISE_PX)
        open_rays = np.flatnonzero(np.isnan(distance_m) & np.isfinite(rays.direction[:, 0]))
        candidates = np.full((len(rays.uv), _MAX_PARTNERS * polished, CANDIDATE), -1.0)
        for camera in np.unique(rays.camera[open_rays]).tolist():
            if camera in self.frames:
                own = open_rays[rays.camera[open_rays] == camera]
                for slot, partner in enumerate(self._partners(camera)):
                    eyes = _eye(self.frames[camera]), _eye(partner)
                    found = candidates_along(*eyes, rays.direction[own], rays.near_m[own], rays.far_m[own], polished)
                    candidates[own, slot * polished : (slot + 1) * polished] = found
        noise_px[open_rays] = _STEREO_NOISE_PX
        distance_m = _choose(rays, candidates, distance_m)
        return Lifted(rays.origin + rays.direction * distance_m[:, None], noise_px * rays.pixel_rad * distance_m)

    def _partners(self, camera: int) -> Sequence[FrameView]:
        eye = eye_of(self.frames[camera].viewpoint)
        others = [view for view in self.frames.values() if view.camera != camera]
        return sorted(others, key=lambda view: float(np.linalg.norm(eye_of(view.viewpoint) - eye)))[:_MAX_PARTNERS]

    def _from_depth(self, rays: Rays) -> np.ndarray:
        distance_m = np.full(len(rays.uv), np.nan)
        for n, camera in enumerate(rays.camera.tolist()):
            if view := self.depths.get(camera):
                forward = rays.direction[n] @ view.viewpoint.camera_from_world[2, :3]
                distance_m[n] = depth_at(view.depth_m, *rays.uv[n]) / forward
        return distance_m


def _eye(view: FrameView) -> Eye:
    level = 1 if view.viewpoint.lens[0] > 1200 else 0  # so that a patch covers about the same angle in any camera
    return Eye(view.pyramid[level], 0.5**level, view.viewpoint.lens, view.viewpoint.camera_from_world)


def _choose(rays: Rays, candidates: np.ndarray, distance_m: np.ndarray) -> np.ndarray:
    """Take the clear winners, then let the surface that they lie on decide for their neighbours."""
    rows, depth_m, score = np.arange(len(candidates)), candidates[..., 0], candidates[..., SCORE]
    pixel_m = np.abs(depth_m) * rays.pixel_rad[:, None]
    best = score.argmax(axis=1)
    is_rival = np.abs(depth_m - depth_m[rows, best, None]) > _SAME_PLACE_PX * pixel_m
    sure = score[rows, best] > np.maximum(_SURE_SCORE, np.where(is_rival, score, 0).max(axis=1) + _SURE_LEAD)
    distance_m = np.where(sure, depth_m[rows, best], distance_m)
    xyz = np.nan_to_num(rays.origin[:, None] + rays.direction[:, None] * depth_m[..., None])
    for _ in range(3):
        known = np.isfinite(distance_m)
        if known.all() or known.sum() < 2:
            break
        tree = KDTree(rays.origin[known] + rays.direction[known] * distance_m[known, None])
        gap_px = tree.query(xyz, 2)[0].mean(axis=-1) / pixel_m
        backed = np.where((gap_px < _NEIGHBOUR_PX) & (score > _BACKED_SCORE), score - 0.2 * gap_px / _NEIGHBOUR_PX, 0)
        best = backed.argmax(axis=1)
        distance_m = np.where(~known & (backed[rows, best] > 0), depth_m[rows, best], distance_m)
    return distance_m


def beside_known(rays: Rays, lifted: Lifted, known_xyz: np.ndarray) -> Lifted:
    """A ray whose depth was not found is put beside the first known points that it passes."""
    xyz, sigma_m = lifted.xyz.copy(), lifted.sigma_m.copy()
    known_xyz = np.concatenate([known_xyz, xyz[np.isfinite(sigma_m)]])
    for n in np.flatnonzero(np.isnan(sigma_m)):
        ahead_m = (known_xyz - rays.origin[n]) @ rays.direction[n]
        aside_m = np.linalg.norm(known_xyz - rays.origin[n] - ahead_m[:, None] * rays.direction[n], axis=1)
        near = (ahead_m > 0) & (aside_m < _NEIGHBOUR_PX * rays.pixel_rad[n] * ahead_m)
        if near.any():
            distance_m = ahead_m[near][np.argmin(ahead_m[near] + T("l_aside", 2.0) * aside_m[near])]
            xyz[n], sigma_m[n] = (
                rays.origin[n] + distance_m * rays.direction[n],
                _GUESS_NOISE_PX * rays.pixel_rad[n] * distance_m,
            )
    return Lifted(xyz, sigma_m)
