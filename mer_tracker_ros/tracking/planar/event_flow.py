"""A point's image velocity, from the newest slice against the one before."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import BYTES, LANES, Lanes, counting, if_greater, load, spread, total
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS, SLICES_PER_S
from mer_tracker_ros.tracking.matching.event_images import MAX_TRAVEL_PX, choose_width, draw_slice
from mer_tracker_ros.tracking.matching.matcher import (
    NO_BLUR,
    NO_WARP,
    PATCH_RADIUS,
    Match,
    Pixel,
    Scratch,
    match_patch,
    new_scratch,
)
from mer_tracker_ros.tracking.model.motion import JOLT_S
from mer_tracker_ros.tracking.planar.fusion import RATE, Record, record

_SEARCH_PX = 4
_SIDES = 2 * PATCH_RADIUS + 4, 2 * (PATCH_RADIUS + _SEARCH_PX) + 4  # of the two pictures
_MIN_SCORE = 0.6
_FLOOR_PX = 0.25
_ENOUGH_ACTIVITY, MIN_ACTIVITY = 0.35, 0.15
_QUIET_RADIUS, _QUIET_PAIRS, _REST_PX_PER_S = 6, 4, 10.0


@inlined
def record_match(row: Record, what: int, u: float, v: float, match: Match, floor_px: float, unit: float) -> None:
    """The PLACE or RATE is (u, v) plus the match, one pixel of which is worth `unit`."""
    uu, uv, vv = match.cov_uu + floor_px**2, match.cov_uv, match.cov_vv + floor_px**2
    record(row, what, u + match.du * unit, v + match.dv * unit, uu * unit**2, uv * unit**2, vv * unit**2)


@inlined
def _signed_counts(newer: np.ndarray, older: np.ndarray, at: int) -> Lanes:
    """The events between two running sums, which wrap around."""
    change = load(newer, at) - load(older, at)
    return change + if_greater(change, 127, -256, if_greater(-128, change, 256, 0))


@lean
def is_at_rest(newest: np.ndarray, oldest: np.ndarray, state: Record) -> bool:
    """Slow, and with no events around it but single ones, as noise makes."""
    if not state.mean[2] ** 2 + state.mean[3] ** 2 < _REST_PX_PER_S**2:
        return False
    u, v, (height, width), pairs = round(state.mean[0]), round(state.mean[1]), newest.shape, spread(0)
    left, end = max(u - _QUIET_RADIUS, 1), min(u + _QUIET_RADIUS + 1, width)
    for y in range(max(v - _QUIET_RADIUS, 1), min(v + _QUIET_RADIUS + 1, height)):
        at = y * width + left
        if left < end and at + LANES <= newest.size:
            counts = _signed_counts(newest, oldest, at)
            pairs = pairs + if_greater(counts * _signed_counts(newest, oldest, at - 1), 0, 1, 0)
            pairs = pairs + if_greater(counts * _signed_counts(newest, oldest, at - width), 0, 1, 0)
    return total(if_greater(end - left, counting(), pairs, 0)) < _QUIET_PAIRS


@kernel
def at_rest(newest: np.ndarray, oldest: np.ndarray, states: np.ndarray) -> np.ndarray:
    return np.array([is_at_rest(newest, oldest, state) for state in states])


@inlined
def width_for(sums: tuple[np.ndarray, ...], intact_slices: int, state: Record) -> tuple[int, float]:
    """As `choose_width`."""
    travel_px = math.sqrt(state.mean[2] ** 2 + state.mean[3] ** 2) / SLICES_PER_S
    return choose_width(sums, intact_slices, state.mean.reshape(2, 2)[:1], travel_px, _ENOUGH_ACTIVITY)


class FlowRoom(NamedTuple):
    earlier: np.ndarray  # the pictures, with rows to spare
    newest: np.ndarray
    scratch: Scratch


def new_flow_room() -> FlowRoom:
    earlier, newest = (np.empty((side + BYTES // side + 1, side), np.uint8) for side in _SIDES)
    return FlowRoom(earlier, newest, new_scratch())


@inlined
def _draw_around(newer: np.ndarray, older: np.ndarray, u: float, v: float, picture: np.ndarray) -> Pixel:
    """As near to centred as the image allows. Returns where the pixel is in the picture."""
    (height, width), side = newer.shape, picture.shape[1]
    left, top = (
        min(max(int(u) - side // 2 + 1, 1), width - 1 - side),
        min(max(int(v) - side // 2 + 1, 1), height - 1 - side),
    )
    draw_slice(newer, older, left, top, side, side, picture)
    return u - left, v - top


@lean
def measure_flow(
    sums: tuple[np.ndarray, ...], width_index: int, prior: Record, usual_noise: float, room: FlowRoom, row: Record
) -> None:
    u, v, rate_u, rate_v = prior.mean[0], prior.mean[1], prior.mean[2], prior.mean[3]
    travel_px, slices = math.sqrt(rate_u**2 + rate_v**2) / SLICES_PER_S, SLICE_WIDTHS[width_index]
    (height, width), earlier, newest = sums[0].shape, room.earlier[: _SIDES[0]], room.newest[: _SIDES[1]]
    if not (
        0 <= u < width and 0 <= v < height and travel_px < 4 * MAX_TRAVEL_PX and min(width, height) > _SIDES[1] + 1
    ):
        return
    key_s, shot_s, between = (1 - 1.5 * slices) / SLICES_PER_S, (1 - 0.5 * slices) / SLICES_PER_S, sums[width_index + 1]
    key_pixel = _draw_around(between, sums[width_index + 2], u + rate_u * key_s, v + rate_v * key_s, earlier)
    pixel = _draw_around(sums[0], between, u + rate_u * shot_s, v + rate_v * shot_s, newest)
    match = match_patch(earlier, key_pixel, NO_WARP, NO_BLUR, newest, pixel, _SEARCH_PX, 1.0, room.scratch)
    unit = SLICES_PER_S / slices
    plausible = 9 * (prior.cov[2, 2] + prior.cov[3, 3] + unit**2 * (match.cov_uu + match.cov_vv))
    # A very good match is believed even when it is a surprise, as after an impact.
    if match.score > 0.85:
        plausible += 9 * usual_noise * JOLT_S
    if match.score > _MIN_SCORE and (match.du**2 + match.dv**2) * unit**2 < plausible:
        record_match(row, RATE, rate_u, rate_v, match, _FLOOR_PX, unit)


@kernel
def measure_flows(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    wanted: np.ndarray,
    prior: np.ndarray,
    usual_noise: float,
    room: FlowRoom,
    evidence: np.ndarray,
) -> None:
    for n in np.flatnonzero(wanted):
        width_index, activity = width_for(sums, intact_slices, prior[n])
        if activity >= MIN_ACTIVITY:
            measure_flow(sums, width_index, prior[n], usual_noise, room, evidence[n])
