"""Scores for points that the tracker chose: each is tied to the nearest true surface point where it first shows."""

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.metrics import MISS_M, THRESHOLDS_M, Scores, finished, mean, median
from mer_tracker_ros.evaluation.truth import Truth, aligned
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays

_ON_SURFACE_M, _GOOD_M, _SAME_POINT_M = 0.013, 0.026, 0.01
_MIN_GOOD_TICKS = 30
_SHAPES = {"ball", "box", "can"}
_ROOM = 0


def score_seeded(truth: Truth, tracks: TrackArrays) -> Scores:
    shapes = truth.arrays.get("body_shape", np.array(["unknown"]))
    if not set(shapes) <= _SHAPES or tracks.header.dimensions != 3:
        raise InputError("self-chosen points can be scored only in 3D, in scenes made of balls, boxes and cans")
    centres, matrices = truth.arrays["body_centre"], truth.arrays["body_matrix"]
    xyz = aligned(tracks, tracks.xyz, truth.t_ns, tracks.ids)
    claimed = (aligned(tracks, tracks.visible, truth.t_ns, tracks.ids) == 1) & np.isfinite(xyz).all(-1)
    birth_errors, errors, lives = [], [], []
    places, counted = np.empty((0, 3)), np.empty((0, len(truth.t_ns)), bool)
    for n in np.flatnonzero(claimed.any(0)):
        birth = claimed[:, n].argmax()
        local = np.linalg.inv(matrices[birth]) @ (xyz[birth, n] - centres[birth])[..., None]
        anchors = np.array([_onto_unit_shape(shape, point) for shape, point in zip(shapes, local[..., 0], strict=True)])
        paths = centres + (matrices @ anchors[..., None])[..., 0]
        body = np.linalg.norm(paths[birth] - xyz[birth, n], axis=1).argmin()
        error = np.linalg.norm(paths[:, body] - xyz[:, n], axis=1)
        birth_errors.append(error[birth])
        if body == _ROOM:
            continue
        good = claimed[:, n] & (error < _GOOD_M)
        errors.extend(error[claimed[:, n]])
        lives.append(good.mean())
        if good.sum() >= _MIN_GOOD_TICKS:
            twins = np.linalg.norm(places - paths[0, body], axis=1) <= _SAME_POINT_M
            places, counted = np.vstack([places, paths[0, body]]), np.vstack([counted, good & ~counted[twins].any(0)])
    return finished(
        good_moving_tracks_per_tick=counted.sum() / len(truth.t_ns),
        born_within_13mm_pct=100 * mean(np.array(birth_errors or [MISS_M]) < _ON_SURFACE_M),
        delta_avg=100 * mean(np.array(errors or [MISS_M])[:, None] < THRESHOLDS_M),
        median_life_pct_of_clip=100 * median(np.array(lives or [0])),
    )


def _onto_unit_shape(shape: str, point: np.ndarray) -> np.ndarray:
    """A shape is the unit ball of a norm: clamp each group of axes to 1, and push the largest group out to 1."""
    groups = {"ball": [[0, 1, 2]], "can": [[0, 1], [2]], "box": [[0], [1], [2]]}[shape]
    lengths = [float(np.linalg.norm(point[axes])) for axes in groups]
    result = point.copy()
    for axes, length in zip(groups, lengths, strict=True):
        result[axes] /= max(length, 1e-12) if length == max(lengths) else max(length, 1)
    return result
