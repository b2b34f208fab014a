"""Points that are close and have moved alike lend each other their velocity: along an edge, or behind an occluder."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.columns import joined, picked
from mer_tracker_ros.tracking.motion import MEASURED, Evidence, Motion, no_evidence

_COUNT = 12
_MEMORY_S = 0.1  # of a link's scatter; also how long it takes for a neighbour's velocity to count as one measurement
_FIRST_SHEAR_PER_S, _SHEAR_PER_S = 10.0, 0.15  # velocities differ by this times the distance: at first, and at least
_FLOOR_PX_PER_S, _FLOOR_SHARE = 5.0, 0.02


class _Links(NamedTuple):
    other: np.ndarray  # [N, _COUNT] rows, or -1
    scatter: np.ndarray  # [N, _COUNT]: the recent mean square of the difference of the two velocities


class Neighbours:
    def __init__(self) -> None:
        self._links = _Links(np.zeros((0, _COUNT), np.int64), np.zeros((0, _COUNT)))

    def add(self, uv: np.ndarray) -> None:
        """`uv` holds every point, the new ones last."""
        distance_px, other = KDTree(uv).query(uv[len(self._links.other) :], range(2, _COUNT + 2))
        self._links = joined(
            self._links, _Links(np.where(other < len(uv), other, -1), (_FIRST_SHEAR_PER_S * distance_px) ** 2)
        )

    def keep(self, rows: np.ndarray) -> None:
        new_row = np.full(len(self._links.other) + 1, -1)
        new_row[rows] = np.arange(len(rows))
        other, scatter = picked(self._links, rows)
        self._links = _Links(new_row[other], scatter)

    def measure(self, t_ns: int, motion: Motion, is_seen: np.ndarray, period_s: float) -> Evidence:
        evidence = no_evidence(t_ns, True, len(is_seen), 2)
        _lend_rates(self._links, motion, is_seen, period_s, evidence)
        return evidence


@kernel
def _lend_rates(links: _Links, motion: Motion, is_seen: np.ndarray, period_s: float, evidence: Evidence) -> None:
    mean, cov = motion.mean, motion.cov
    for n in range(len(mean)):
        if mean[n, 2] == 0 == mean[n, 3]:  # at rest
            continue
        total, rate_u, rate_v = 0.0, 0.0, 0.0
        for k in range(_COUNT):
            other = links.other[n, k]
            if other < 0 or not is_seen[other]:
                continue
            apart2 = (mean[n, 0] - mean[other, 0]) ** 2 + (mean[n, 1] - mean[other, 1]) ** 2
            differ2 = (mean[n, 2] - mean[other, 2]) ** 2 + (mean[n, 3] - mean[other, 3]) ** 2
            if is_seen[n]:
                links.scatter[n, k] += min(period_s / _MEMORY_S, 1.0) * (differ2 - links.scatter[n, k])
            variance = links.scatter[n, k] + cov[other, 2, 2] + cov[other, 3, 3] + _SHEAR_PER_S**2 * apart2
            variance += _FLOOR_PX_PER_S**2 + _FLOOR_SHARE**2 * (mean[other, 2] ** 2 + mean[other, 3] ** 2)
            total += 1 / variance
            rate_u, rate_v = rate_u + mean[other, 2] / variance, rate_v + mean[other, 3] / variance
        if total > 0:
            evidence.kind[n], evidence.around[n, 0], evidence.around[n, 1] = MEASURED, rate_u / total, rate_v / total
            evidence.information[n, 0, 0] = evidence.information[n, 1, 1] = total * period_s / _MEMORY_S
