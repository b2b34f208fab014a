"""Each point's image velocity, from the newest slice against the one before."""

import math

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS, SLICES_PER_S
from mer_tracker_ros.tracking.event_images import MAX_TRAVEL_PX, choose_width, slice_pair
from mer_tracker_ros.tracking.matcher import NO_BLUR, NO_WARP, PATCH_RADIUS, Match, match_patch, new_scratch
from mer_tracker_ros.tracking.motion import AT_REST, JOLT_S, MEASURED, Evidence, Motion

_SEARCH_PX = 4
_MIN_SCORE = 0.6
_FLOOR_PX = 0.25
_ENOUGH_ACTIVITY, _MIN_ACTIVITY = 0.35, 0.15
_REST_PX_PER_SLICE = 0.03


@kernel
def record_match(evidence: Evidence, n: int, u: float, v: float, match: Match, floor_px: float, unit: float) -> None:
    """Point n's position or velocity is (u, v) plus the match, one pixel of which is worth `unit`."""
    uu, uv, vv = match.cov_uu + floor_px**2, match.cov_uv, match.cov_vv + floor_px**2
    scale = 1 / ((uu * vv - uv * uv) * unit**2)
    evidence.kind[n] = MEASURED
    evidence.around[n, 0], evidence.around[n, 1] = u + match.du * unit, v + match.dv * unit
    evidence.information[n, 0, 0], evidence.information[n, 1, 1] = vv * scale, uu * scale
    evidence.information[n, 0, 1] = evidence.information[n, 1, 0] = -uv * scale


@kernel
def measure_flow(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    in_sight: np.ndarray,
    silence_is_rest: bool,
    prior: Motion,
    evidence: Evidence,
) -> None:
    scratch, (height, width) = new_scratch(), sums[0].shape
    slice_index = (evidence.t_ns + 1000) // 1000 * SLICES_PER_S // 1_000_000
    for n in range(len(prior.mean)):
        u, v, rate_u, rate_v = prior.mean[n, 0], prior.mean[n, 1], prior.mean[n, 2], prior.mean[n, 3]
        travel_px = math.sqrt(rate_u**2 + rate_v**2) / SLICES_PER_S
        if not (in_sight[n] and 0 <= u < width and 0 <= v < height and travel_px < 4 * MAX_TRAVEL_PX):
            continue
        index, busy = choose_width(sums, intact_slices, prior.mean[n : n + 1], travel_px, _ENOUGH_ACTIVITY)
        slices = SLICE_WIDTHS[index]
        if silence_is_rest and busy < _MIN_ACTIVITY and travel_px < _REST_PX_PER_SLICE:
            evidence.kind[n], evidence.around[n, 0], evidence.around[n, 1] = AT_REST, u, v
        # Wide slices overlap from step to step, so points take turns.
        if busy < _MIN_ACTIVITY or (slice_index + n) % slices:
            continue
        border = PATCH_RADIUS + _SEARCH_PX + 2 + int(1.5 * slices * travel_px)
        earlier, newest, left, top = slice_pair(sums, index, (u, v), (u, v), border)
        key_s, shot_s = (1 - 1.5 * slices) / SLICES_PER_S, (1 - 0.5 * slices) / SLICES_PER_S
        key_pixel = u - left + rate_u * key_s, v - top + rate_v * key_s
        pixel = u - left + rate_u * shot_s, v - top + rate_v * shot_s
        match = match_patch(earlier, key_pixel, NO_WARP, NO_BLUR, newest, pixel, _SEARCH_PX, 1.0, scratch)
        unit = SLICES_PER_S / slices
        plausible = 9 * (prior.cov[n, 2, 2] + prior.cov[n, 3, 3] + unit**2 * (match.cov_uu + match.cov_vv))
        # A very good match is believed even when it is a surprise, as after an impact.
        if match.score > 0.85:
            plausible += 9 * prior.usual_noise[n, 0] * JOLT_S
        if match.score > _MIN_SCORE and (match.du**2 + match.dv**2) * unit**2 < plausible:
            record_match(evidence, n, rate_u, rate_v, match, _FLOOR_PX, unit)
