"""How late each event camera is against the frames.

Between two frames, the velocities that one event camera measured must add up to the part's displacement. Where the
part changes speed, they do so only over the right span of that camera's stamps.
"""

import math
from collections import deque

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate
from mer_tracker_ros.geometry.rigid import (
    affine_of,
    along,
    dot,
    map_point,
    map_transposed,
    row_of,
    scaled,
    unit,
    vector_at,
)
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import SLICES_PER_S
from mer_tracker_ros.tracking.matching.solver import INLIER_CHI2
from mer_tracker_ros.tracking.model.motion import PART_DOF

SLICE_NS = NS_PER_S / SLICES_PER_S
# A sample's columns. The last four are the direction from the camera, and its pixels per metre there.
_TIME, _PART_ID, _CAMERA, _VELOCITY, _RAY, _SCALE, SAMPLE_SIZE = 0, 1, 2, 3, 6, 9, 10
_LAGS = np.arange(-15, 9)  # in slices
_MIN_MATCHES, _MIN_SHARE = 6, 0.5
_MAX_GAP_SLICES = 4.5
_MIN_WINDOW_NS, _MAX_WINDOW_NS = 20_000_000, 80_000_000
_NOISE_PX, _NOISE_SHARE = 0.5, 0.04
_MEMORY = 0.98  # per pair of frames
# A lag is believed by how much better it fits than none. Less is asked once one has been found.
_MIN_GAIN, _MIN_FURTHER_GAIN = 10.0, 4.0
_MIN_LAG_SLICES, _MIN_FURTHER_LAG_SLICES = 1.3, 0.6


@kernel
def view_velocities(
    t_ns: int,
    camera: int,
    camera_from_world: np.ndarray,
    focal_px: float,
    part_ids: np.ndarray,
    means: np.ndarray,
    rows: np.ndarray,
    first: np.ndarray,
    end: np.ndarray,
    widths: np.ndarray,
) -> np.ndarray:
    """A sample for each part whose matches in this one view, rows `first` to `end`, agree on a velocity across it."""
    samples, count = np.empty((len(means), SAMPLE_SIZE)), 0
    pose, system = affine_of(camera_from_world), np.empty((3, 4))
    for part in range(len(means)):
        if end[part] - first[part] < _MIN_MATCHES:
            continue
        change, inliers = (0.0, 0.0, 0.0), 0
        for outlier_chi2 in (20 * INLIER_CHI2, 4 * INLIER_CHI2, INLIER_CHI2):
            system.fill(0)
            inliers = 0
            for n in range(first[part], end[part]):
                u, v = row_of(rows[part, n], 0), row_of(rows[part, n], 1)
                miss_u, miss_v = rows[part, n, 0, PART_DOF], rows[part, n, 1, PART_DOF]
                chi2 = (miss_u - dot(u, change)) ** 2 + (miss_v - dot(v, change)) ** 2
                weight, inliers = 1 / (1 + chi2 / outlier_chi2) ** 2, inliers + (chi2 < INLIER_CHI2)
                for i in range(3):
                    system[i, 3] += weight * (u[i] * miss_u + v[i] * miss_v)
                    for j in range(3):
                        system[i, j] += weight * (u[i] * u[j] + v[i] * v[j])
            ridge = 3e-3 * (system[0, 0] + system[1, 1] + system[2, 2])  # one view says little along its ray
            for i in range(3):
                system[i, i] += ridge
            eliminate(system, 3, 4)
            change = system[0, 3], system[1, 3], system[2, 3]
        if inliers >= max(_MIN_MATCHES, _MIN_SHARE * (end[part] - first[part])):
            sample, seen = samples[count], map_point(pose, row_of(means, part))
            sample[_TIME], sample[_PART_ID], sample[_CAMERA] = (
                t_ns / SLICE_NS + 1 - widths[part],
                part_ids[part],
                camera,
            )
            sample[3], sample[4], sample[5] = along(vector_at(means[part], PART_DOF), change, 1.0)
            sample[6], sample[7], sample[8] = map_transposed(pose, unit(seen))
            sample[_SCALE], count = focal_px / math.sqrt(dot(seen, seen)), count + 1
    return samples[:count]


class EventLag:
    def __init__(self, cameras: int) -> None:
        self._samples = np.zeros((0, SAMPLE_SIZE))
        self._fixes: deque[tuple[int, dict[int, np.ndarray]]] = deque()  # the frames' positions, by part id
        self._costs = np.zeros((cameras, len(_LAGS)))  # against no lag
        self.was_compared = np.zeros(cameras, bool)
        self._has_found = np.zeros(cameras, bool)

    def add(self, samples: np.ndarray, t_ns: int, positions: dict[int, np.ndarray]) -> None:
        """The samples since the last call, and where these frames found the parts."""
        is_needed = self._samples[:, _TIME] > t_ns / SLICE_NS + _LAGS[0] - 3 * _MAX_WINDOW_NS / SLICE_NS
        self._samples, fixes = np.concatenate([self._samples[is_needed], samples]), self._fixes
        if fixes and t_ns == fixes[-1][0]:
            fixes[-1][1].update(positions)
        elif not fixes or t_ns - fixes[-1][0] > _MIN_WINDOW_NS:
            fixes.append((t_ns, positions))
        while len(fixes) > 1 and t_ns - fixes[1][0] >= _LAGS[-1] * SLICE_NS:
            (begin_ns, before), (end_ns, after) = fixes.popleft(), fixes[0]
            moves = [[part_id, *(after[part_id] - before[part_id])] for part_id in sorted(before.keys() & after)]
            if moves and end_ns - begin_ns < _MAX_WINDOW_NS:
                self._costs *= _MEMORY
                in_order = self._samples[np.lexsort(self._samples[:, :_VELOCITY].T)]
                _add_costs(in_order, np.array(moves), begin_ns / SLICE_NS, end_ns / SLICE_NS, _LAGS, self._costs)
                self.was_compared |= self._costs.max(axis=1) > _MIN_GAIN

    def take_lags_s(self) -> np.ndarray | None:
        """By camera, if any is proven: its lag, or NaN. The caller must correct by them, as this starts afresh."""
        if self._costs.min() > -_MIN_FURTHER_GAIN:
            return None
        best = self._costs[:, 1:-1].argmin(axis=1) + 1
        before, at, after = (self._costs[np.arange(len(best)), best + step] for step in (-1, 0, 1))
        lags = _LAGS[best] + np.clip((before - after) / (2 * (before + after - 2 * at) + 1e-9), -1, 1)
        is_likely = (-at > _MIN_FURTHER_GAIN) & (
            np.abs(lags) > np.where(self._has_found, _MIN_FURTHER_LAG_SLICES, _MIN_LAG_SLICES)
        )
        # Late frames make every event camera look early, so those share their evidence.
        gains = np.where(lags < 0, -at[is_likely & (lags < 0)].sum(), -at)
        if not (is_found := is_likely & (self._has_found | (gains > _MIN_GAIN))).any():
            return None
        self._has_found |= is_found
        self._samples, self._costs[is_found] = self._samples[:0], 0
        self._fixes.clear()
        return np.where(is_found, lags / SLICES_PER_S, np.nan)


@lean
def _add_costs(
    samples: np.ndarray, moves: np.ndarray, begin: float, end: float, lags: np.ndarray, costs: np.ndarray
) -> None:
    """`samples` are sorted by camera, part and time; times are in slices."""
    first = 0
    while first < len(samples):
        last = first
        while last < len(samples) and (samples[last, 1], samples[last, 2]) == (samples[first, 1], samples[first, 2]):
            last += 1
        for move in moves:
            if move[0] == samples[first, _PART_ID]:
                unshifted = _misfit(samples[first:last], move, begin, end)
                for k in range(len(lags)):
                    gain = _misfit(samples[first:last], move, begin + lags[k], end + lags[k]) - unshifted
                    costs[int(samples[first, _CAMERA]), k] += gain if math.isfinite(gain) else 0
        first = last


@lean
def _misfit(samples: np.ndarray, move: np.ndarray, begin: float, end: float) -> float:
    """NaN unless the samples cover the span."""
    moved = vector_at(move, 1)
    miss, covered, nearest = moved, 0.0, 0
    for n in range(len(samples) - 1):
        start, stop = samples[n, _TIME], samples[n + 1, _TIME]
        span = min(stop, end) - max(start, begin)
        if span > 0 and stop - start < _MAX_GAP_SLICES:
            share = (max(start, begin) + span / 2 - start) / (stop - start)
            velocity = along(
                scaled(vector_at(samples[n], _VELOCITY), 1 - share), vector_at(samples[n + 1], _VELOCITY), share
            )
            miss, covered, nearest = along(miss, velocity, -span / SLICES_PER_S), covered + span, n
    if covered < end - begin - 0.01:
        return math.nan
    ray, scale = vector_at(samples[nearest], _RAY), samples[nearest, _SCALE]
    miss_px2 = (dot(miss, miss) - dot(miss, ray) ** 2) * scale**2
    return math.log1p(miss_px2 / (_NOISE_PX**2 + (_NOISE_SHARE * scale) ** 2 * dot(moved, moved)))
