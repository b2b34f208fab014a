"""Points that have moved alike tell each other where to be and how fast: along an edge, or behind an occluder.

Each point remembers where its neighbours lay around it. An affine map that carries those offsets onto the neighbours
that are now in sight also gives the point's own place. A link counts for less the worse it has fitted.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mer_tracker_ros.jit import inlined, kernel
from mer_tracker_ros.lanes import LANES, Lanes, load, store, total
from mer_tracker_ros.tracking.model.columns import joined, picked
from mer_tracker_ros.tracking.planar.fusion import PLACE, RATE, Evidence, Record, record

# By distance, one for each lane. The far ones are still in sight when an occluder covers all the near ones.
_RANKS = (2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 17, 22, 29, 38, 50, 65)
_FLOOR_PX, _FIRST_STRETCH, _STRETCH = 0.2, 0.02, 0.005  # a link's error; stretches are shares of its length
_MISS_SAY = 0.1  # of the present miss, in a link's variance
_USUAL_BEND_PER_S = 5.0
_SCATTER_MEMORY_S, _OFFSET_MEMORY_S = 0.05, 0.25
# Neighbours repeat their errors, so it takes this long for their word to count as one measurement.
_SEEN_SAY_S, _HIDDEN_SAY_S = 0.4, 0.004
_RATE_SAY_PER_S = 400.0  # the same, times the variance of a velocity per variance of a place


class _Links(NamedTuple):
    """All are [N, LANES]."""

    other: np.ndarray  # rows, or -1
    right_px: np.ndarray
    down_px: np.ndarray
    scatter: np.ndarray  # the recent mean square of how far the neighbour was from that offset


class Neighbours:
    def __init__(self) -> None:
        self._links = _Links(np.zeros((0, LANES), np.int64), *np.zeros((3, 0, LANES), np.float32))

    def add(self, uv: np.ndarray) -> None:
        """`uv` holds every point, the new ones last."""
        new = uv[len(self._links.other) :]
        other = KDTree(uv).query(new, _RANKS)[1]
        other[other == len(uv)] = -1
        right, down = np.ascontiguousarray((uv[other] - new[:, None]).transpose(2, 0, 1), np.float32)
        self._links = joined(self._links, _Links(other, right, down, _FIRST_STRETCH**2 * (right**2 + down**2)))

    def keep(self, rows: np.ndarray) -> None:
        new_row = np.full(len(self._links.other) + 1, -1)
        new_row[rows] = np.arange(len(rows))
        links = picked(self._links, rows)
        self._links = links._replace(other=new_row[links.other])

    def measure(self, t_ns: int, states: np.ndarray, points: np.ndarray, seen_ns: int, period_s: float) -> Evidence:
        """Points whose evidence is older than `seen_ns` lend nothing."""
        evidence = Evidence.blank(t_ns, len(points))
        _lend(self._links, states, points, seen_ns, period_s, evidence.rows)
        return evidence


@kernel
def _lend(
    links: _Links, states: np.ndarray, points: np.ndarray, seen_ns: int, period_s: float, evidence: np.ndarray
) -> None:
    lent, around = np.zeros((len(points) + 1, 6), np.float32), np.empty((6, LANES), np.float32)
    for n in range(len(points)):  # the last row, which a missing link picks, stays unseen
        if points[n].in_sight and points[n].evidence_ns >= seen_ns:
            lent[n, 0], lent[n, 1], lent[n, 2], lent[n, 3] = states[n].mean
            lent[n, 4], lent[n, 5] = states[n].cov[0, 0] + states[n].cov[1, 1], 1
    for n in range(len(points)):
        if not points[n].resting:
            for k in range(LANES):
                other = links.other[n, k]
                for i in range(6):
                    around[i, k] = lent[other, i]
            _borrow(links, n * LANES, around, states[n], lent[n, 5], period_s, evidence[n])


@inlined
def _borrow(
    links: _Links, at: int, around: np.ndarray, own: Record, is_seen: float, period_s: float, row: Record
) -> None:
    """The rows of `around` are the neighbours' states, the variances of their places, and whether they are seen."""
    x, y, seen = load(links.right_px, at), load(links.down_px, at), load(around, 5 * LANES)
    if total(seen) == 0:
        return
    du, dv, scatter = load(around, 0) - own.mean[0] - x, load(around, LANES) - own.mean[1] - y, load(links.scatter, at)
    misfit = scatter + (du * du + dv * dv) * _MISS_SAY + load(around, 4 * LANES) + (x * x + y * y) * _STRETCH**2
    at_origin, along_x, along_y, variance = _affine_fit(
        x, y, seen / (misfit + _FLOOR_PX**2), _USUAL_BEND_PER_S * period_s
    )
    of_place, of_rate = (
        variance * (_SEEN_SAY_S if is_seen else _HIDDEN_SAY_S) / period_s,
        variance * _RATE_SAY_PER_S / period_s,
    )
    record(row, PLACE, own.mean[0] + total(at_origin * du), own.mean[1] + total(at_origin * dv), of_place, 0, of_place)
    rate_u, rate_v = total(at_origin * load(around, 2 * LANES)), total(at_origin * load(around, 3 * LANES))
    record(row, RATE, rate_u, rate_v, of_rate, 0, of_rate)

    bend_u, bend_v = (
        x * total(along_x * du) + y * total(along_y * du),
        x * total(along_x * dv) + y * total(along_y * dv),
    )
    du, dv, both_seen_s = du - bend_u, dv - bend_v, seen * is_seen * period_s
    store(links.scatter, at, scatter + both_seen_s / _SCATTER_MEMORY_S * (du * du + dv * dv - scatter))
    store(links.right_px, at, x + bend_u + both_seen_s / _OFFSET_MEMORY_S * du)
    store(links.down_px, at, y + bend_v + both_seen_s / _OFFSET_MEMORY_S * dv)


@inlined
def _affine_fit(x: Lanes, y: Lanes, weight: Lanes, usual_slope: float) -> tuple[Lanes, Lanes, Lanes, float]:
    """For a plane: each value's share in its height at the origin and in its two slopes, and that height's variance."""
    variance = 1 / float(total(weight))
    mid_x, mid_y = total(weight * x) * variance, total(weight * y) * variance
    wx, wy = weight * (x - mid_x), weight * (y - mid_y)
    xx, yy = total(wx * (x - mid_x)) + usual_slope**-2, total(wy * (y - mid_y)) + usual_slope**-2
    xy = float(total(wx * (y - mid_y)))
    scale = 1 / max(xx * yy - xy * xy, usual_slope**-4)
    along_x, along_y = (wx * yy - wy * xy) * scale, (wy * xx - wx * xy) * scale
    at_origin = weight * variance - along_x * mid_x - along_y * mid_y
    return at_origin, along_x, along_y, variance + (yy * mid_x**2 - 2 * xy * mid_x * mid_y + xx * mid_y**2) * scale
