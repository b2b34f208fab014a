"""How each view sees each point."""

import math
from typing import Any

import numpy as np

from mer_tracker_ros.geometry.rigid import (
    Vector,
    along,
    cross,
    dot,
    map_point,
    map_transposed,
    row_of,
    scaled,
    unit,
    vector_at,
)
from mer_tracker_ros.jit import inlined, lean
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.mer.geometry import Geometry
from mer_tracker_ros.tracking.mer.sightings import Sighting
from mer_tracker_ros.tracking.model.views import camera_from_world, pixel_of

VIEW_CUES = 23
MAX_DEPTH_GAP_PX = 20.0  # further off, the depth image shows another surface
_MIN_FACING = -0.6  # normals are rough, so a point that seems to face a little away still gets a node
_FLOW_S, _MAX_FLOW_PX_PER_S = 1e-3, 2e4
_MIN_SIDE_PX = 8  # a pyramid's third level must have two pixels to interpolate between

Sight = Any  # one SIGHT
SIGHT = np.dtype(
    [
        ("uv", "f8", 2),
        ("to_px", "f8", (2, 3)),  # from a step in the world
        ("toward", "f8", 3),  # the direction to the camera
        ("flow_px_per_s", "f8", 2),
        ("exposure_s", "f8"),
        ("facing", "f8"),  # a cosine, lowered where something seems to be in the way
        ("gap_px", "f8"),  # from the point to the depth image's surface; NaN where that is unknown or another one
        ("cues", "f4", VIEW_CUES),  # only with a node
        ("has_node", "?"),
        ("is_inside", "?"),  # if not, the rest means nothing
    ],
    align=True,
)


def take_sights(sighting: Sighting, residual: np.ndarray) -> np.ndarray:
    """A SIGHT for each [view, point], of the geometric estimate plus `residual`."""
    sights, no_gaps = np.zeros((len(sighting.views), len(residual)), SIGHT), np.full(len(residual), np.nan)
    for k, view in enumerate(sighting.views):
        xyz, velocity, gaps_m = view.xyz + residual, view.velocity.astype(float), no_gaps
        if view.depth:
            gaps_m = view.depth.gaps_m(xyz + velocity * ((view.depth.t_ns - view.t_ns) / NS_PER_S))
        if min(view.viewpoint.width, view.viewpoint.height) >= _MIN_SIDE_PX:
            times_s = (view.t_ns - sighting.tracks.t_ns) / NS_PER_S, view.exposure_s
            _see(view.viewpoint, times_s, xyz, velocity, gaps_m, view.crowding, sighting.geometry, k, sights[k])
    return sights


@lean
def _see(
    viewpoint: Viewpoint,
    times_s: tuple[float, float],
    xyz: np.ndarray,
    velocity: np.ndarray,
    gaps_m: np.ndarray,
    crowding: np.ndarray,
    geometry: Geometry,
    view: int,
    sights: np.ndarray,
) -> None:
    lens, (age_s, exposure_s) = viewpoint.lens, times_s
    pose, next_pose = camera_from_world(viewpoint, 0.0), camera_from_world(viewpoint, _FLOW_S)
    for n in range(len(xyz)):
        sight, pixel_m, at = sights[n], geometry.pixel_m[n], map_point(pose, row_of(xyz, n))
        u, v = pixel_of(lens, pose, row_of(xyz, n))
        margin_px = min(u + 0.5, v + 0.5, viewpoint.width - 0.5 - u, viewpoint.height - 0.5 - v)
        next_u, next_v = pixel_of(lens, next_pose, along(row_of(xyz, n), row_of(velocity, n), _FLOW_S))
        zoom2 = 0.0
        for axis in range(3):
            beside_u, beside_v = pixel_of(lens, pose, along(row_of(xyz, n), _axis(axis), pixel_m))
            sight.to_px[0, axis], sight.to_px[1, axis] = (beside_u - u) / pixel_m, (beside_v - v) / pixel_m
            zoom2 += ((beside_u - u) ** 2 + (beside_v - v) ** 2) / 2
        if not (margin_px > -2 and math.isfinite(zoom2 + next_u + next_v)):
            continue
        flow_u, flow_v = _flow(next_u - u), _flow(next_v - v)
        toward, normal = unit(scaled(map_transposed(pose, at), -1.0)), row_of(geometry.normal, n)
        cosine, cover, has_gap = dot(normal, toward), geometry.cover[n, view], math.isfinite(gaps_m[n])
        facing = cosine if geometry.is_sided[n] else abs(cosine) if dot(normal, normal) else 0.5
        gap_px = gaps_m[n] / pixel_m if has_gap else 0.0
        sight.uv[0], sight.uv[1], sight.flow_px_per_s[0], sight.flow_px_per_s[1] = u, v, flow_u, flow_v
        sight.toward[0], sight.toward[1], sight.toward[2] = toward
        sight.facing, sight.exposure_s = facing - 0.9 * cover - 0.6 * (gap_px < -MAX_DEPTH_GAP_PX / 2), exposure_s
        sight.gap_px = gap_px if has_gap and abs(gap_px) < MAX_DEPTH_GAP_PX else math.nan
        sight.is_inside, sight.has_node = True, facing > _MIN_FACING and not geometry.resting[n]
        if not sight.has_node:
            continue
        turning, speed = dot(cross(row_of(geometry.spin, n), normal), toward), math.sqrt(flow_u**2 + flow_v**2)
        cues = (
            2 * facing,
            _tanh(8 * facing),
            2 * _tanh(0.03 * turning) * np.sign(cosine * facing),
            _tanh(dot(row_of(geometry.outward, n), toward)),
            2 * cover,
            1.0 * (cover > 0.5),
            1.0 * (cover > 0.3),
            _tanh(30 * facing),
            1.0 if facing > 0 and cover < 0.5 and margin_px > 0 else -1.0,
            _tanh(margin_px / 8),
            min(max(50 * age_s, -3.0), 1.0),
            math.log(1 + speed / 300),
            math.log(1 + speed * exposure_s / 4),
            math.log(zoom2 + 0.01) / 2,
            1.0 * has_gap,
            min(max(math.asinh(gap_px / 3), -4.0), 4.0) / 2,
            math.exp(-((gap_px / 5) ** 2)) * has_gap,
        )
        for k in range(VIEW_CUES):
            sight.cues[k] = cues[k] if k < len(cues) else crowding[n, k - len(cues)]


@inlined
def _axis(axis: int) -> Vector:
    return 1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)


@inlined
def _flow(step_px: float) -> float:
    return min(max(step_px / _FLOW_S, -_MAX_FLOW_PX_PER_S), _MAX_FLOW_PX_PER_S)


@inlined
def _tanh(value: float) -> float:
    """Several times as fast as the C library's."""
    return 1 - 2 / (1 + math.exp(2 * value))


@inlined
def world_steps(sight: Sight) -> tuple[Vector, Vector]:
    """The shortest steps in the world for one pixel across and one down."""
    across, down = row_of(sight.to_px, 0), row_of(sight.to_px, 1)
    aa, ad, dd = dot(across, across), dot(across, down), dot(down, down)
    scale = 1 / (aa * dd - ad**2 + 1e-12)
    return along(scaled(across, dd * scale), down, -ad * scale), along(scaled(down, aa * scale), across, -ad * scale)


@inlined
def toward_of(record: Any) -> Vector:
    return vector_at(record.toward, 0)
