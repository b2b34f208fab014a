"""From two pictures of a part to rows for the solver."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import (
    Affine,
    Vector,
    along,
    composed,
    inverted,
    map_direction,
    map_transposed,
    row_of,
    scaled,
    tangents,
)
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.matching.matcher import (
    Match,
    Pixel,
    Scratch,
    Warp,
    match_patch,
    measure_shear,
    missing_blur,
    warped,
)
from mer_tracker_ros.tracking.matching.solver import ROW
from mer_tracker_ros.tracking.model.motion import PART_DOF, pose_gradient, world_from_part
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.views import camera_from_part, camera_from_world, pixel_of

_STEP = 1e-3  # of the part's radius, for derivatives
_MOVED_PX = 2.5
_MAX_STRETCH = 3.0  # a patch warped further than this no longer looks the same


class Shot(NamedTuple):
    """A picture of a part, with the state that the part had or is thought to have."""

    image: np.ndarray  # uint8; pixel (0, 0) lies on the raw pixel (left, top)
    left: float
    top: float
    scale: float  # its pixels per raw pixel
    viewpoint: Viewpoint
    mean: np.ndarray
    dt_s: float  # of the picture, after the state and the viewpoint
    exposure_s: float


class MatchSettings(NamedTuple):
    search_px: int
    min_score: float
    sure_score: float  # as `match_patch` takes it
    min_contrast: float
    floor_px: float  # no match is trusted more than this
    measures_tilt: bool
    drops_background: bool = True  # needs a prediction that is sure the part moved


class Matches(NamedTuple):
    rows: np.ndarray  # [n, 2, ROW], as the solver takes them
    surfel: np.ndarray  # [n], counted from the part's first
    depth_gradient: np.ndarray  # [n, 2]: how the residuals change as the surfel moves along its normal
    tilt: np.ndarray  # [n, 4, 3]: information and pull on its normal; only from frames


@kernel
def new_matches(capacity: int) -> Matches:
    return Matches(
        np.empty((capacity, 2, ROW)), np.empty(capacity, np.int64), np.empty((capacity, 2)), np.zeros((capacity, 4, 3))
    )


@inlined
def _slope(
    lens: np.ndarray, pose: Affine, point: Vector, at: Pixel, direction: Vector, step: float, scale: float
) -> Pixel:
    u, v = pixel_of(lens, pose, along(point, direction, step))
    return (u - at[0]) * scale / step, (v - at[1]) * scale / step


@inlined
def _ratio(a1: Pixel, a2: Pixel, b1: Pixel, b2: Pixel) -> Warp:
    """The linear map that takes b1 to a1 and b2 to a2."""
    scale = 1 / (b1[0] * b2[1] - b2[0] * b1[1])
    return (
        (a1[0] * b2[1] - a2[0] * b1[1]) * scale,
        (a2[0] * b1[0] - a1[0] * b2[0]) * scale,
        (a1[1] * b2[1] - a2[1] * b1[1]) * scale,
        (a2[1] * b1[0] - a1[1] * b2[0]) * scale,
    )


@lean
def match_surfels(
    scene: Scene,
    part: int,
    surfels: np.ndarray,
    key: Shot,
    shot: Shot,
    settings: MatchSettings,
    lever: float,
    scratch: Scratch,
    out: Matches,
    count: int,
    exchange: np.ndarray | None,
) -> int:
    """Find the key's patches in the shot and append them to `out` from row `count`; returns the new count.

    `lever` is 1 for rows on the pose, or the seconds between the two pictures for rows on its rate.
    With `exchange` [surfels, 14] another matcher does the work: each row is given the key's pixel, the shot's pixel
    and the warp, and its last six numbers are taken as the Match.
    """
    key_pose, pose = (
        camera_from_part(key.viewpoint, key.mean, key.dt_s),
        camera_from_part(shot.viewpoint, shot.mean, shot.dt_s),
    )
    key_later = camera_from_part(key.viewpoint, key.mean, key.dt_s + 1e-3)
    later = camera_from_part(shot.viewpoint, shot.mean, shot.dt_s + 1e-3)
    world_pose = world_from_part(shot.mean, shot.dt_s)
    unmoved = composed(camera_from_world(shot.viewpoint, shot.dt_s), world_from_part(key.mean, key.dt_s))
    part_from_world = inverted(world_pose)
    key_lens, lens, step = key.viewpoint.lens, shot.viewpoint.lens, _STEP * scene.radius_m[part]
    for k in range(len(surfels)):
        surfel = scene.first_surfel[part] + surfels[k]
        point, normal = row_of(scene.xyz, surfel), row_of(scene.normal, surfel)
        first, second = tangents(normal)
        key_at, at = pixel_of(key_lens, key_pose, point), pixel_of(lens, pose, point)
        key_1 = _slope(key_lens, key_pose, point, key_at, first, step, key.scale)
        key_2 = _slope(key_lens, key_pose, point, key_at, second, step, key.scale)
        shot_1 = _slope(lens, pose, point, at, first, step, shot.scale)
        shot_2 = _slope(lens, pose, point, at, second, step, shot.scale)
        warp = _ratio(key_1, key_2, shot_1, shot_2)
        if not 1 / _MAX_STRETCH < warp[0] * warp[3] - warp[1] * warp[2] < _MAX_STRETCH:
            continue
        blur = 0.0, 0.0
        if shot.exposure_s > 0:
            key_moved, moved = pixel_of(key_lens, key_later, point), pixel_of(lens, later, point)
            key_gain, gain = 1e3 * key.exposure_s * key.scale, 1e3 * shot.exposure_s * shot.scale
            present = (key_moved[0] - key_at[0]) * key_gain, (key_moved[1] - key_at[1]) * key_gain
            blur = missing_blur(warped(warp, (moved[0] - at[0]) * gain, (moved[1] - at[1]) * gain), present)
        key_pixel = (key_at[0] - key.left) * key.scale, (key_at[1] - key.top) * key.scale
        pixel = (at[0] - shot.left) * shot.scale, (at[1] - shot.top) * shot.scale
        if exchange is None:
            search_px, contrast, sure_score = settings.search_px, settings.min_contrast, settings.sure_score
            match = match_patch(
                key.image, key_pixel, warp, blur, shot.image, pixel, search_px, contrast, scratch, sure_score
            )
        else:
            row_k = exchange[k]
            row_k[0], row_k[1], row_k[2], row_k[3], row_k[4], row_k[5], row_k[6], row_k[7] = key_pixel + pixel + warp
            match = Match(row_k[8], row_k[9], row_k[10], row_k[11], row_k[12], row_k[13])
        if not match.score > settings.min_score:
            continue

        # A patch that stayed where it was while the part moved on is background, or a still occluder.
        stayed = pixel_of(lens, unmoved, point)
        back_u, back_v = (stayed[0] - at[0]) * shot.scale, (stayed[1] - at[1]) * shot.scale
        has_moved = settings.drops_background and back_u**2 + back_v**2 > _MOVED_PX**2
        if has_moved and (match.du - back_u) ** 2 + (match.dv - back_v) ** 2 < 1:
            continue

        # The surface may lie off its proxy, which shifts the match along this parallax.
        key_n = _slope(key_lens, key_pose, point, key_at, normal, step, key.scale)
        shot_n = _slope(lens, pose, point, at, normal, step, shot.scale)
        carried = warped(_ratio(shot_1, shot_2, key_1, key_2), key_n[0], key_n[1])
        parallax_u, parallax_v = shot_n[0] - carried[0], shot_n[1] - carried[1]
        depth_variance, floor = scene.sigma_m[surfel] ** 2, settings.floor_px**2
        cov_uu = match.cov_uu + floor + depth_variance * parallax_u**2
        cov_uv = match.cov_uv + depth_variance * parallax_u * parallax_v
        cov_vv = match.cov_vv + floor + depth_variance * parallax_v**2
        whiten_v = 1 / math.sqrt(cov_vv - cov_uv**2 / cov_uu)
        if not whiten_v < math.inf:
            continue
        whiten = (1 / math.sqrt(cov_uu), 0.0), (-cov_uv / cov_uu * whiten_v, whiten_v)
        arm = map_direction(world_pose, point)
        for row in range(2):
            a, b = whiten[row]
            gradient = along(scaled(first, a * shot_1[0] + b * shot_1[1]), second, a * shot_2[0] + b * shot_2[1])
            gradient = scaled(along(gradient, normal, a * shot_n[0] + b * shot_n[1]), lever)
            pose_gradient(map_transposed(part_from_world, gradient), gradient, arm, point, out.rows[count, row])
            out.rows[count, row, PART_DOF] = a * match.du + b * match.dv
            out.depth_gradient[count, row] = a * parallax_u + b * parallax_v
        out.surfel[count] = surfels[k]
        if (
            settings.measures_tilt
            and match.score > 0.7
            and (parallax_u**2 + parallax_v**2)
            > 0.02 * (shot_1[0] ** 2 + shot_1[1] ** 2 + shot_2[0] ** 2 + shot_2[1] ** 2) / 2
        ):
            uu, uv, vv, pull_u, pull_v = measure_shear(shot.image, pixel, match, (parallax_u, parallax_v), scratch)
            # A normal that tilts along a direction lowers the surface there.
            steps = _ratio((1.0, 0.0), (0.0, 1.0), shot_1, shot_2)
            per_u, per_v = (
                along(scaled(first, -steps[0]), second, -steps[2]),
                along(scaled(first, -steps[1]), second, -steps[3]),
            )
            for i in range(3):
                out.tilt[count, 3, i] = pull_u * per_u[i] + pull_v * per_v[i]
                for j in range(3):
                    out.tilt[count, i, j] = per_u[i] * (uu * per_u[j] + uv * per_v[j]) + per_v[i] * (
                        uv * per_u[j] + vv * per_v[j]
                    )
        count += 1
    return count
