"""Each point's place from events alone: motion turns the gradients of its crop of a frame into events, as in EKLT."""

import math

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS, SLICES_PER_S
from mer_tracker_ros.tracking.blinktrack.patches import resample
from mer_tracker_ros.tracking.event_images import choose_width, slice_picture
from mer_tracker_ros.tracking.matcher import Match
from mer_tracker_ros.tracking.motion import Evidence, Motion
from mer_tracker_ros.tracking.planar.event_flow import has_turn, record_match
from mer_tracker_ros.tracking.planar.templates import ANCHOR, Templates

_WINDOW = 15
_SIDE = _WINDOW + 6  # room for smoothing and two derivatives
_MIN_TRAVEL_PX, _ENOUGH_ACTIVITY = 0.1, 0.35
_MIN_SCORE, _GOOD_SCORE = 0.45, 0.65
_RETRIES = np.array([(3, 0), (-3, 0), (0, 3), (0, -3)])
_INDEPENDENT_PIXELS = 12.0
_FLOOR_PX = 0.15
_TURN_GAIN = 0.3
_LOG_GREY = np.log(np.arange(256) + 10.0).astype(np.float32)


@kernel
def _expected_events(logs: np.ndarray, along_u: float, along_v: float, smooth: np.ndarray, out: np.ndarray) -> None:
    """The smoothed slope against the motion. All are flat runs of _SIDE² values, whose borders mean nothing."""
    one, row, u, v = np.uint64(1), np.uint64(_SIDE), np.float32(along_u), np.float32(along_v)
    for k in range(row + one, np.uint64(_SIDE * (_SIDE - 1) - 1)):
        smooth[k] = u * (logs[k - one] - logs[k + one]) + v * (logs[k - row] - logs[k + row])
    for k in range(row + one, np.uint64(_SIDE * (_SIDE - 1) - 1)):
        out[k] = smooth[k - one] + smooth[k + one] + smooth[k - row] + smooth[k + row] + np.float32(2) * smooth[k]


@kernel
def _fit(expected: np.ndarray, picture: np.ndarray, columns: np.ndarray) -> tuple[Match, float]:
    """Least squares for the events' gain, and for a small shift and turn."""
    for y in range(_WINDOW):
        for x in range(_WINDOW):
            k, at = np.uint64((y + 3) * _SIDE + x + 3), np.uint64(y * _WINDOW + x)
            slope_u = np.float32(0.5) * (expected[k - np.uint64(1)] - expected[k + np.uint64(1)])
            slope_v = np.float32(0.5) * (expected[k - np.uint64(_SIDE)] - expected[k + np.uint64(_SIDE)])
            columns[0, at], columns[1, at], columns[2, at] = slope_u, slope_v, expected[k]
            columns[3, at] = slope_v * np.float32(x - _WINDOW // 2) - slope_u * np.float32(y - _WINDOW // 2)
            columns[4, at] = np.float32(picture[y, x]) - np.float32(128)
    sums, system = columns @ columns.T, np.zeros((4, 7))
    for i in range(4):
        for j in range(5):
            system[i, j] = sums[i, j] + (i == j) * (0.01 * sums[2, 2] * (i != 2) + 1e-6)
    system[0, 5] = system[1, 6] = 1
    eliminate(system, 4, 7)
    gain, explained = system[2, 4], 0.0
    for i in range(4):
        explained += system[i, 4] * sums[i, 4]
    if not gain * sums[2, 4] > 0 < gain:
        return Match(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0.0
    # Dividing by the gain alone would overshoot, since a shift lowers it.
    scale = sums[2, 4] / explained
    noise = (sums[4, 4] - explained) / _INDEPENDENT_PIXELS / gain**2
    score, du, dv = math.sqrt(explained / sums[4, 4]), system[0, 4] * scale, system[1, 4] * scale
    return Match(score, du, dv, noise * system[0, 5], noise * system[0, 6], noise * system[1, 6]), system[3, 4] * scale


@kernel
def align_events(
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    templates: Templates,
    in_sight: np.ndarray,
    prior: Motion,
    evidence: Evidence,
) -> None:
    """A good fit also brings a point back `in_sight`."""
    planes = np.zeros((3, _SIDE**2), np.float32)
    logs, smooth, expected = planes[0], planes[1], planes[2]
    columns, (height, width) = np.empty((5, _WINDOW**2), np.float32), sums[0].shape
    for n in range(len(prior.mean)):
        u, v, rate_u, rate_v = prior.mean[n, 0], prior.mean[n, 1], prior.mean[n, 2], prior.mean[n, 3]
        speed = math.sqrt(rate_u**2 + rate_v**2)
        if templates.score[n] == 0 or speed == 0:
            continue
        index = max(
            choose_width(sums, intact_slices, prior.mean[n : n + 1], speed / SLICES_PER_S, _ENOUGH_ACTIVITY)[0], 1
        )
        slices, reach = SLICE_WIDTHS[index], _WINDOW // 2
        if not has_turn(evidence.t_ns, n + 1, slices) or slices > intact_slices:
            continue
        then_u, then_v = u + rate_u * (1 - slices / 2) / SLICES_PER_S, v + rate_v * (1 - slices / 2) / SLICES_PER_S
        fits = reach + 1 <= then_u < width - reach - 2 and reach + 1 <= then_v < height - reach - 2
        if not fits or slices * speed < _MIN_TRAVEL_PX * SLICES_PER_S:
            continue
        column, row = round(then_u), round(then_v)
        a, b, c, d = templates.warp[n, 0], templates.warp[n, 1], templates.warp[n, 2], templates.warp[n, 3]
        centre_u = templates.centres[n, ANCHOR, 0] + a * (column - then_u) + b * (row - then_v)
        centre_v = templates.centres[n, ANCHOR, 1] + c * (column - then_u) + d * (row - then_v)
        resample(templates.crops[n, ANCHOR], centre_u, centre_v, (a, b, c, d), logs.reshape(_SIDE, _SIDE))
        for k in range(_SIDE**2):
            logs[k] = _LOG_GREY[np.uint8(logs[k] + np.float32(0.5))]
        _expected_events(logs, rate_u / speed, rate_v / speed, smooth, expected)
        picture = slice_picture(sums[0], sums[index + 1], column - reach, row - reach, _WINDOW, _WINDOW)
        match, turn = _fit(expected, picture, columns)
        # The fit reaches only a pixel or two, so a poor one is tried again around the prediction.
        for retry in range(len(_RETRIES) * (match.score < _MIN_SCORE)):
            off_u, off_v = _RETRIES[retry, 0], _RETRIES[retry, 1]
            left, top = column - reach + off_u, row - reach + off_v
            if 1 <= left < width - _WINDOW and 1 <= top < height - _WINDOW:
                other, its_turn = _fit(
                    expected, slice_picture(sums[0], sums[index + 1], left, top, _WINDOW, _WINDOW), columns
                )
                if other.score > max(_GOOD_SCORE, match.score + 0.1):
                    match, turn = (
                        Match(other.score, other.du + off_u, other.dv + off_v, other[3], other[4], other[5]),
                        its_turn,
                    )
        if match.score > (_MIN_SCORE if in_sight[n] else _GOOD_SCORE):
            in_sight[n] = True
            record_match(evidence, n, u, v, match, _FLOOR_PX, 1.0)
            cos, sin = math.cos(_TURN_GAIN * turn), math.sin(_TURN_GAIN * turn)
            templates.warp[n, 0], templates.warp[n, 1] = a * cos - b * sin, a * sin + b * cos
            templates.warp[n, 2], templates.warp[n, 3] = c * cos - d * sin, c * sin + d * cos
