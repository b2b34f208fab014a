"""What the 2D tracks say at a tick."""

import math

import numpy as np

from mer_tracker_ros.jit import inlined, kernel
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.tracking.planar.fusion import Record
from mer_tracker_ros.tracking.planar.points import Spread

_FLOOR_PX = 0.2
_MAX_TRAVEL_PX, _MAX_HIDDEN_TRAVEL_PX = 150.0, 10.0  # that count towards a track's variance

_Weights = tuple[float, ...]  # the first four of a Spread, as variances


class Sampler:
    def __init__(self, camera: Camera, rate: float, spread: Spread, scale: float) -> None:
        weights = (spread.of_filter, spread.drift**2, spread.hidden_px, spread.doubt_px**2)
        self._settings = camera.width, camera.height, 1 / rate, tuple(scale * weight for weight in weights)

    def sample(
        self, t_ns: int, states: np.ndarray, points: np.ndarray, limits_ns: tuple[int, int, int]
    ) -> tuple[Tracks, np.ndarray]:
        """Also says which points live on. `limits_ns` are as in `Lifetime`."""
        alive, *columns = _sample(t_ns, states, points, limits_ns, *self._settings)
        return Tracks(t_ns, *columns), alive


@inlined
def _slip_px2(point: Record, weights: _Weights) -> float:
    """A point that has never moved cannot have slipped."""
    travel_px, hidden_px = min(point.travel_px, _MAX_TRAVEL_PX), min(point.hidden_travel_px, _MAX_HIDDEN_TRAVEL_PX)
    return weights[1] * travel_px**2 + weights[2] * hidden_px + weights[3] * point.doubt**2 * min(travel_px, 1.0)


@kernel
def _sample(
    t_ns: int,
    states: np.ndarray,
    points: np.ndarray,
    limits_ns: tuple[int, int, int],
    width: int,
    height: int,
    period_s: float,
    weights: _Weights,
) -> tuple[np.ndarray, ...]:
    (tracked_ns, lost_ns, ended_ns), alive, count = limits_ns, np.empty(len(points), np.bool_), 0
    for n in range(len(points)):
        alive[n] = t_ns - points[n].evidence_ns <= ended_ns
        count += alive[n] and points[n].born_ns <= t_ns
    ids, visible, state = np.empty(count, np.int64), np.empty(count, np.bool_), np.empty(count, np.uint8)
    position, velocity = np.empty((count, 2), np.float32), np.empty((count, 2), np.float32)
    cov, age_s, k = np.empty((count, 2, 2), np.float32), np.empty(count, np.float32), 0
    for n in range(len(points)):
        point, mean, since_ns = points[n], states[n].mean, t_ns - points[n].evidence_ns
        if not alive[n] or point.born_ns > t_ns:
            continue
        is_inside = -0.5 <= mean[0] < width - 0.5 and -0.5 <= mean[1] < height - 0.5
        ids[k], age_s[k] = point.id, (t_ns - point.born_ns) / NS_PER_S
        visible[k] = is_inside and point.in_sight and since_ns <= tracked_ns
        state[k] = TrackState.TRACKED.value + (not visible[k]) + (since_ns > lost_ns)
        step_px = math.sqrt(mean[2] ** 2 + mean[3] ** 2) * period_s
        point.travel_px += step_px
        point.hidden_travel_px += step_px * (not visible[k])
        for i in range(2):
            position[k, i], velocity[k, i] = mean[i], mean[2 + i]
            for j in range(2):
                cov[k, i, j] = weights[0] * states[n].cov[i, j]
            cov[k, i, i] += _FLOOR_PX**2 + _slip_px2(point, weights)
        k += 1
    return alive, ids, position, velocity, cov, visible, state, age_s
