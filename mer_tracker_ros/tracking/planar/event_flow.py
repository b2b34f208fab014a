"""Each point's image velocity, from the newest slice against the one before."""

import math

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS, SLICES_PER_S
from mer_tracker_ros.tracking.blinktrack.conventions import SLICES_PER_STEP
from mer_tracker_ros.tracking.event_images import MAX_TRAVEL_PX, choose_width, slice_pair
from mer_tracker_ros.tracking.matcher import NO_BLUR, NO_WARP, PATCH_RADIUS, Match, match_patch, new_scratch
from mer_tracker_ros.tracking.motion import JOLT_S, MEASURED, Evidence, Motion

_SEARCH_PX = 4
_MIN_SCORE = 0.6
_FLOOR_PX = 0.25
_ENOUGH_ACTIVITY, _MIN_ACTIVITY = 0.35, 0.15
_QUIET_RADIUS, _QUIET_PAIRS, _REST_PX_PER_S = 6, 4, 10.0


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
def has_turn(t_ns: int, n: int, slices: int) -> bool:
    """Wide slices overlap from step to step, so points take turns."""
    step = (t_ns + 1000) // 1000 * SLICES_PER_S // 1_000_000 // SLICES_PER_STEP
    return (step + n) % max(slices // SLICES_PER_STEP, 1) == 0


@kernel
def at_rest(newest: np.ndarray, oldest: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Slow, and with no events around it but single ones, as noise makes."""
    resting = np.zeros(len(means), np.bool_)
    for n in range(len(means)):
        if means[n, 2] ** 2 + means[n, 3] ** 2 < _REST_PX_PER_S**2:
            u, v, pairs = round(means[n, 0]), round(means[n, 1]), 0
            for y in range(max(v - _QUIET_RADIUS, 1), min(v + _QUIET_RADIUS + 1, newest.shape[0])):
                for x in range(max(u - _QUIET_RADIUS, 1), min(u + _QUIET_RADIUS + 1, newest.shape[1])):
                    count = np.int8(newest[y, x] - oldest[y, x])
                    if count != 0:
                        beside, above = (
                            np.int8(newest[y, x - 1] - oldest[y, x - 1]),
                            np.int8(newest[y - 1, x] - oldest[y - 1, x]),
                        )
                        pairs += int(count * beside > 0) + int(count * above > 0)
            resting[n] = pairs < _QUIET_PAIRS
    return resting


@kernel
def measure_flow(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    in_sight: np.ndarray,
    prior: Motion,
    evidence: Evidence,
) -> None:
    scratch, (height, width) = new_scratch(), sums[0].shape
    for n in range(len(prior.mean)):
        u, v, rate_u, rate_v = prior.mean[n, 0], prior.mean[n, 1], prior.mean[n, 2], prior.mean[n, 3]
        travel_px = math.sqrt(rate_u**2 + rate_v**2) / SLICES_PER_S
        if not (in_sight[n] and 0 <= u < width and 0 <= v < height and travel_px < 4 * MAX_TRAVEL_PX):
            continue
        index, busy = choose_width(sums, intact_slices, prior.mean[n : n + 1], travel_px, _ENOUGH_ACTIVITY)
        slices = SLICE_WIDTHS[index]
        if busy < _MIN_ACTIVITY or not has_turn(evidence.t_ns, n, slices):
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
