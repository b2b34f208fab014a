"""A point's place from events alone: motion turns the gradients of its crop of a frame into events, as in EKLT."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate
from mer_tracker_ros.jit import inlined, lean
from mer_tracker_ros.lanes import BYTES, LANES, Lanes, counting, if_greater, load, spread, store, total
from mer_tracker_ros.sync.measurements import SLICES_PER_S
from mer_tracker_ros.tracking.matching.event_images import draw_slice
from mer_tracker_ros.tracking.matching.matcher import Match, Pixel, Warp, sample_lanes, warped
from mer_tracker_ros.tracking.planar.event_flow import record_match
from mer_tracker_ros.tracking.planar.fusion import PLACE, Record
from mer_tracker_ros.tracking.planar.templates import ANCHOR, LOG_ANCHOR, Templates

_WINDOW = LANES - 1
_SIDE = _WINDOW + 6  # room for smoothing and two derivatives
_PLANE_V, _PLANE_U = np.array(np.divmod(np.arange(_SIDE**2 + LANES), _SIDE), np.float32) - _SIDE // 2
_MIN_TRAVEL_PX = 0.1
_MIN_SCORE, _GOOD_SCORE = 0.45, 0.65
_RETRIES = ((3, 0), (-3, 0), (0, 3), (0, -3))
_INDEPENDENT_PIXELS = 12.0
_FLOOR_PX = 0.15
_TURN_GAIN = 0.3


class Room(NamedTuple):
    """Planes are flat, with rows of _SIDE values, and their borders mean nothing."""

    logs: np.ndarray
    slopes: np.ndarray
    expected: np.ndarray
    seen: np.ndarray  # uint8, with rows of LANES values
    system: np.ndarray  # [4, 8]; its right half is the inverse of the fit's normal matrix


def new_room() -> Room:
    planes = np.zeros((3, _SIDE**2 + 2 * LANES), np.float32)
    return Room(planes[0], planes[1], planes[2], np.empty(_WINDOW * LANES + BYTES, np.uint8), np.empty((4, 8)))


@lean
def _expect_events(crop: np.ndarray, centre: Pixel, warp: Warp, along: Pixel, room: Room) -> None:
    """The smoothed slope against the motion."""
    logs, slopes = room.logs, room.slopes
    for at in range(0, _SIDE**2, LANES):
        store(logs, at, sample_lanes(crop, crop.shape, centre, warp, load(_PLANE_U, at), load(_PLANE_V, at)))
    for at in range(_SIDE, _SIDE * (_SIDE - 1), LANES):
        across, down = load(logs, at - 1) - load(logs, at + 1), load(logs, at - _SIDE) - load(logs, at + _SIDE)
        store(slopes, at, across * along[0] + down * along[1])
    for at in range(_SIDE, _SIDE * (_SIDE - 1), LANES):
        around = load(slopes, at - 1) + load(slopes, at + 1) + load(slopes, at - _SIDE) + load(slopes, at + _SIDE)
        store(room.expected, at, around + load(slopes, at) * 2)


@inlined
def _terms(expected: np.ndarray, y: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """What a shift along u and v, the gain and a turn each add to a row of the window."""
    at, half = (y + 3) * _SIDE + 3, if_greater(_WINDOW, counting(), 0.5, 0)
    slope_u = (load(expected, at - 1) - load(expected, at + 1)) * half
    slope_v = (load(expected, at - _SIDE) - load(expected, at + _SIDE)) * half
    turn = slope_v * (counting() - _WINDOW // 2) - slope_u * (y - _WINDOW // 2)
    return slope_u, slope_v, load(expected, at) * half * 2, turn


@lean
def _invert_normal_matrix(room: Room) -> None:
    aa = ab = ac = ad = bb = bc = bd = cc = cd = dd = spread(0)
    for y in range(_WINDOW):
        a, b, c, d = _terms(room.expected, y)
        aa, ab, ac, ad, bb = aa + a * a, ab + a * b, ac + a * c, ad + a * d, bb + b * b
        bc, bd, cc, cd, dd = bc + b * c, bd + b * d, cc + c * c, cd + c * d, dd + d * d
    system, products = room.system, (aa, ab, ac, ad, bb, bc, bd, cc, cd, dd)
    for i in range(4):
        for j in range(i, 4):
            system[i, j] = system[j, i] = total(products[i * (7 - i) // 2 + j])
            system[i, 4 + j] = system[j, 4 + i] = i == j
    for i in range(4):
        system[i, i] += 0.01 * total(cc) * (i != 2) + 1e-3
    eliminate(system, 4, 8)


@lean
def _fit(newer: np.ndarray, older: np.ndarray, column: int, row: int, room: Room) -> tuple[Match, float]:
    """Least squares for the events' gain, and for a small shift and turn."""
    nothing, (height, width), reach = (Match(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0.0), newer.shape, _WINDOW // 2
    if not (reach < column < width - reach - 2 and reach < row < height - reach - 2):
        return nothing
    picture, inverse = room.seen, room.system
    draw_slice(newer, older, column - reach, row - reach, LANES, _WINDOW, picture)
    on_a = on_b = on_c = on_d = squares = spread(0)
    for y in range(_WINDOW):
        seen = if_greater(_WINDOW, counting(), load(picture, y * LANES) - 128, 0)
        a, b, c, d = _terms(room.expected, y)
        on_a, on_b, on_c, on_d = on_a + a * seen, on_b + b * seen, on_c + c * seen, on_d + d * seen
        squares = squares + seen * seen
    pulls, du, dv, gain, turn = (total(on_a), total(on_b), total(on_c), total(on_d)), 0.0, 0.0, 0.0, 0.0
    for j in range(4):
        du, dv = du + inverse[0, 4 + j] * pulls[j], dv + inverse[1, 4 + j] * pulls[j]
        gain, turn = gain + inverse[2, 4 + j] * pulls[j], turn + inverse[3, 4 + j] * pulls[j]
    if not pulls[2] > 0 < gain:
        return nothing
    explained, energy = du * pulls[0] + dv * pulls[1] + gain * pulls[2] + turn * pulls[3], total(squares)
    # Dividing by the gain alone would overshoot, since a shift lowers it.
    scale, noise = pulls[2] / explained, max(energy - explained, 0.0) / _INDEPENDENT_PIXELS / gain**2
    uu, uv, vv = noise * inverse[0, 4], noise * inverse[0, 5], noise * inverse[1, 5]
    return Match(math.sqrt(explained / energy), du * scale, dv * scale, uu, uv, vv), turn * scale


@lean
def align_events(
    newer: np.ndarray,
    older: np.ndarray,
    slices: int,
    templates: Templates,
    n: int,
    prior: Record,
    in_sight: bool,
    room: Room,
    row: Record,
) -> None:
    """From the events between two running sums. A point that is not `in_sight` needs a good fit."""
    u, v, rate_u, rate_v = prior.mean[0], prior.mean[1], prior.mean[2], prior.mean[3]
    speed, ago_s = math.sqrt(rate_u**2 + rate_v**2), (slices / 2 - 1) / SLICES_PER_S
    then_u, then_v = u - rate_u * ago_s, v - rate_v * ago_s
    is_inside = 0 <= then_u < newer.shape[1] and 0 <= then_v < newer.shape[0]
    if templates.score[n] == 0 or not is_inside or slices * speed < _MIN_TRAVEL_PX * SLICES_PER_S:
        return
    x, y = round(then_u), round(then_v)
    a, b, c, d = templates.warp[n, 0], templates.warp[n, 1], templates.warp[n, 2], templates.warp[n, 3]
    off_u, off_v = warped((a, b, c, d), x - then_u, y - then_v)
    centre = templates.centres[n, ANCHOR, 0] + off_u, templates.centres[n, ANCHOR, 1] + off_v
    _expect_events(templates.crops[n, LOG_ANCHOR], centre, (a, b, c, d), (rate_u / speed, rate_v / speed), room)
    _invert_normal_matrix(room)
    match, turn = _fit(newer, older, x, y, room)
    # The fit reaches only a pixel or two, so a poor one is tried again around the prediction.
    if match.score < _MIN_SCORE:
        for right, down in _RETRIES:
            other, its_turn = _fit(newer, older, x + right, y + down, room)
            if other.score > max(_GOOD_SCORE, match.score + 0.1):
                match = Match(other.score, other.du + right, other.dv + down, other[3], other[4], other[5])
                turn = its_turn
    if match.score > (_MIN_SCORE if in_sight else _GOOD_SCORE):
        record_match(row, PLACE, u, v, match, _FLOOR_PX, 1.0)
        cos, sin = math.cos(_TURN_GAIN * turn), math.sin(_TURN_GAIN * turn)
        templates.warp[n, 0], templates.warp[n, 1] = a * cos - b * sin, a * sin + b * cos
        templates.warp[n, 2], templates.warp[n, 3] = c * cos - d * sin, c * sin + d * cos
