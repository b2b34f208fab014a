"""From pixels to points in the world, by depth where there is any and else by stereo."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.geometry.lens import unproject_pixels
from mer_tracker_ros.sync.measurements import DepthView, FrameView, Viewpoint
from mer_tracker_ros.tracking.finding.growth import CELL_PX, grow
from mer_tracker_ros.tracking.finding.stereo import CANDIDATE, SCORE, Eye, candidates_along
from mer_tracker_ros.tracking.matching.depth_fit import DEPTH_NOISE_PX, depths_at
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.model.views import eye_of, pixels_of, scales_at

SAME_MOMENT_NS = 2_000_000
_STEREO_NOISE_PX = 1.0
_SEED_SCORE, _GROW_SCORE, _MIN_CELLS = 0.66, 0.66, 10
_ON_SURFACE_PX = 8.0
_ALIKE_PX, _SECONDED = 4.0, 0.2
_MAX_PARTNERS = 2
_CANDIDATES = 3  # per ray and other view


class Rays(NamedTuple):
    camera: np.ndarray  # [n]
    uv: np.ndarray
    origin: np.ndarray  # [n, 3], in the world
    direction: np.ndarray
    pixel_rad: np.ndarray  # [n]
    near_m: np.ndarray
    far_m: np.ndarray

    def lifted(self, distance_m: np.ndarray, noise_px: float) -> "Lifted":
        return Lifted(self.origin + self.direction * distance_m[:, None], noise_px * self.pixel_rad * distance_m)


class Lifted(NamedTuple):
    xyz: np.ndarray  # NaN where a ray's depth was not found
    sigma_m: np.ndarray


NO_RAYS = Rays(np.zeros(0, np.int64), np.zeros((0, 2)), *np.zeros((2, 0, 3)), *np.zeros((3, 0)))
NOTHING_LIFTED = Lifted(np.zeros((0, 3)), np.zeros(0))


def rays_of(camera: int, viewpoint: Viewpoint, uv: np.ndarray) -> Rays:
    count, uv = len(uv), np.ascontiguousarray(uv)
    direction = unproject_pixels(viewpoint.lens, uv) @ viewpoint.camera_from_world[:3, :3]
    origin, pixel_rad = np.tile(eye_of(viewpoint), (count, 1)), np.full(count, 1 / viewpoint.lens[0])
    return Rays(np.full(count, camera), uv, origin, direction, pixel_rad, np.zeros(count), np.full(count, np.inf))


@dataclass(frozen=True)
class Snapshot:
    """Each camera's frame and depth at about one moment."""

    frames: dict[int, FrameView] = field(default_factory=dict)
    depths: dict[int, DepthView] = field(default_factory=dict)

    @property
    def t_ns(self) -> int:
        return max(view.t_ns for view in self.frames.values())

    @property
    def can_lift(self) -> bool:
        return len(self.frames) > 1 or bool(self.depths)

    def lift(self, rays: Rays, reach_px: float) -> tuple[Lifted, Lifted]:
        """Each ray's point, and the surface that shows within `reach_px` of the rays."""
        lifted, cloud = rays.lifted(np.full(len(rays.uv), np.nan), 0), NOTHING_LIFTED
        stereo: dict[int, np.ndarray] = {}
        for camera in np.unique(rays.camera).tolist():
            own = np.flatnonzero((rays.camera == camera) & np.isfinite(rays.direction[:, 0]))
            if view := self.depths.get(camera):
                lifted.xyz[own], lifted.sigma_m[own] = _from_depth(view, picked(rays, own))
                cells = np.argwhere(_cells_near(view.viewpoint, rays.uv[own], reach_px, CELL_PX))[:, ::-1]
                found = _from_depth(view, rays_of(camera, view.viewpoint, (cells + 0.5) * CELL_PX))
                cloud = joined(cloud, picked(found, np.isfinite(found.sigma_m)))
            elif camera in self.frames and len(self.frames) > 1:
                stereo[camera] = own
        grown: dict[tuple[int, int], np.ndarray] = {}
        candidates = {camera: self._match(camera, picked(rays, own), reach_px, grown) for camera, own in stereo.items()}
        for (camera, _), xyz in grown.items():
            viewpoint = self.frames[camera].viewpoint
            pixel_m = np.linalg.norm(xyz - eye_of(viewpoint), axis=1) / viewpoint.lens[0]
            cloud = joined(cloud, Lifted(xyz, _STEREO_NOISE_PX * pixel_m))
        for camera, own in stereo.items() if len(cloud.xyz) else ():
            lifted.xyz[own], lifted.sigma_m[own] = _on_surface(picked(rays, own), candidates[camera], cloud.xyz)
        return lifted, cloud

    def _match(self, camera: int, rays: Rays, reach_px: float, grown: dict[tuple[int, int], np.ndarray]) -> np.ndarray:
        """The rays' candidates in the nearest views. Adds the surface that grows from them, by pair of cameras."""
        view, everyone = self.frames[camera], []
        others = [other for other in self.frames.values() if other is not view]
        others.sort(key=lambda other: float(np.linalg.norm(eye_of(other.viewpoint) - eye_of(view.viewpoint))))
        eye = _eye(view)
        cell_px = CELL_PX / eye.scale
        region = _cells_near(view.viewpoint, rays.uv, reach_px, cell_px)
        for other in others[:_MAX_PARTNERS]:
            found = candidates_along(eye, _eye(other), rays.direction, rays.near_m, rays.far_m, _CANDIDATES)
            everyone.append(found)
            order = np.argsort(-found[..., SCORE], axis=None, kind="stable")[
                : np.count_nonzero(found[..., SCORE] > _SEED_SCORE)
            ]
            seeds, ray = found.reshape(-1, CANDIDATE)[order], order // _CANDIDATES
            done_uv = pixels_of(view.viewpoint, grown.get((other.camera, camera), np.zeros((0, 3))))
            is_open = region & ~_cells_near(view.viewpoint, done_uv, 0, cell_px)
            xyz = rays.origin[ray] + rays.direction[ray] * seeds[:, :1]
            grown[camera, other.camera] = grow(
                eye, _eye(other), xyz, seeds[:, 1:4].copy(), is_open, _GROW_SCORE, _MIN_CELLS
            )
        return np.concatenate(everyone, axis=1)


def pixel_size_m(snapshot: Snapshot, xyz: np.ndarray) -> tuple[float, float]:
    """`scales_at`, for all of these points."""
    scales = scales_at(xyz, [view.viewpoint for view in (snapshot.frames or snapshot.depths).values()])
    return tuple(np.median(scales, axis=1).tolist())


def _eye(view: FrameView) -> Eye:
    level = 1 if view.viewpoint.lens[0] > 1200 else 0  # so that a patch covers about the same angle in any camera
    return Eye.of(view, level)


def _cells_near(viewpoint: Viewpoint, uv: np.ndarray, reach_px: float, cell_px: float) -> np.ndarray:
    cells = np.zeros((int(viewpoint.height / cell_px) + 1, int(viewpoint.width / cell_px) + 1), np.uint8)
    uv = uv[((uv >= 0) & (uv < (viewpoint.width, viewpoint.height))).all(axis=1)]
    cells[tuple((uv / cell_px).astype(int).T[::-1])] = 1
    side = 2 * round(reach_px / cell_px) + 1
    return cv2.dilate(cells, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))) > 0


def _from_depth(view: DepthView, rays: Rays) -> Lifted:
    depth_m = depths_at(view.depth_m, rays.uv)
    return rays.lifted(depth_m / (rays.direction @ view.viewpoint.camera_from_world[2, :3]), DEPTH_NOISE_PX)


def _on_surface(rays: Rays, candidates: np.ndarray, surface_xyz: np.ndarray) -> Lifted:
    """Each ray's best candidate among those that lie on the surface."""
    distance_m, rows = candidates[..., 0], np.arange(len(candidates))
    gap_m = KDTree(surface_xyz).query(rays.origin[:, None] + rays.direction[:, None] * distance_m[..., None])[0]
    score = np.where(gap_m < _ON_SURFACE_PX * rays.pixel_rad[:, None] * distance_m, candidates[..., SCORE], -1)
    # Repeated texture matches at many depths, but in two other views at one only.
    view_of = np.arange(candidates.shape[1]) // _CANDIDATES
    alike = (
        np.abs(distance_m[:, :, None] - distance_m[:, None])
        < _ALIKE_PX * (rays.pixel_rad[:, None] * distance_m)[..., None]
    )
    seconded = (alike & (view_of[:, None] != view_of) & (candidates[:, None, :, SCORE] > _GROW_SCORE)).any(axis=2)
    score += _SECONDED * seconded * (score > 0)
    best = score.argmax(axis=1)
    return rays.lifted(np.where(score[rows, best] > _GROW_SCORE, distance_m[rows, best], np.nan), _STEREO_NOISE_PX)
