"""Accuracy against truth. docs/evaluation.md defines each score; one that has no samples is left out."""

from dataclasses import dataclass

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.feature_age import PixelTracks, feature_age, pixel_tracks
from mer_tracker_ros.evaluation.truth import Truth, aligned
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.messages import NS_PER_S

Scores = dict[str, float]

THRESHOLDS_M = 0.0065 * 2.0 ** np.arange(5)
MISS_M = 1.0  # the error of a missing sample
_TAP_SIDE_PX = 256
_TAP_THRESHOLDS_PX = 2.0 ** np.arange(5)
_CHI_SQUARED_95 = {2: 5.991, 3: 7.815}


@dataclass(frozen=True)
class _Samples:
    """Tracks beside their truth, all [T, N]. The masks are false up to each track's query."""

    offset: np.ndarray
    counted: np.ndarray
    seen: np.ndarray
    claimed: np.ndarray

    @classmethod
    def of(cls, truth: Truth, tracks: TrackArrays) -> "_Samples":
        if tracks.header.dimensions != truth.position.shape[-1]:
            raise InputError(f"the tracks are {tracks.header.dimensions}D but the truth is not")
        offset = aligned(tracks, tracks.position, truth.t_ns, truth.ids) - truth.position
        claimed, counted = aligned(tracks, tracks.visible, truth.t_ns, truth.ids) == 1, truth.counted
        return cls(offset, counted, truth.visible & counted, claimed & counted)

    def error(self, miss: float, scale: np.ndarray | float = 1.0) -> np.ndarray:
        return np.nan_to_num(np.linalg.norm(self.offset * scale, axis=-1), nan=miss)

    def jaccard_terms(self, error: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Per track, the sizes of the intersection and the union of "visible" and "claimed visible and close"."""
        hits = (self.seen & self.claimed & (error < threshold)).sum(0)
        return hits, self.seen.sum(0) + self.claimed.sum(0) - hits


def score_3d(truth: Truth, tracks: TrackArrays) -> Scores:
    """The multi-view protocol: each score is worked out per track, then averaged."""
    samples = _Samples.of(truth, tracks)
    error, seen, claimed = samples.error(MISS_M), samples.seen, samples.claimed
    moving, still = truth.moving & seen.any(0), ~truth.moving & seen.any(0)
    hidden, trusted = samples.counted & ~seen & moving, claimed & moving
    terms = [samples.jaccard_terms(error, threshold) for threshold in THRESHOLDS_M]
    jaccard = np.mean([hits / union.clip(1) for hits, union in terms], 0)
    closeness = _closeness(error, THRESHOLDS_M)
    return finished(
        AJ=100 * mean(jaccard[moving]),
        delta_avg=100 * mean(_per_track(closeness, seen)[moving]),
        OA=100 * mean(_per_track(seen == claimed, samples.counted)[moving]),
        MTE_cm=100 * mean(_medians(error[:, moving], seen[:, moving])),
        still_AJ=100 * mean(jaccard[still]),
        delta_occluded=100 * mean(_per_track(closeness, hidden)[hidden.any(0)]),
        hidden_reported_pct=100 * mean(~claimed[hidden]),
        claimed_but_5cm_off_pct=100 * mean(error[trusted] > 0.05),
        **_coverage(truth, tracks, samples, trusted & (error < MISS_M), "cm", 100),
    )


def score_2d(truth: Truth, tracks: TrackArrays, width: int, height: int) -> Scores:
    """TAP-Vid, queried at first sight: samples are pooled over tracks, in an image scaled to 256x256."""
    samples = _Samples.of(truth, tracks)
    error = samples.error(_TAP_SIDE_PX, _TAP_SIDE_PX / np.array([width, height]))
    seen, claimed, moving = samples.seen, samples.claimed, truth.moving
    terms = [samples.jaccard_terms(error, threshold) for threshold in _TAP_THRESHOLDS_PX]

    def jaccard(chosen: np.ndarray) -> float:
        return mean(
            np.array([hits[chosen].sum() / union[chosen].sum() for hits, union in terms if union[chosen].any()])
        )

    closeness, scored = _closeness(error, _TAP_THRESHOLDS_PX), moving & seen.any(0)
    return finished(
        AJ=100 * jaccard(moving),
        delta_avg=100 * mean(closeness[seen & moving]),
        OA=100 * mean((seen == claimed)[samples.counted & moving]),
        MTE_px=mean(_medians(samples.error(max(width, height))[:, scored], seen[:, scored])),
        still_AJ=100 * jaccard(~moving),
        delta_occluded=100 * mean(closeness[samples.counted & ~seen & moving & np.isfinite(truth.position).all(-1)]),
        **feature_age(_until_first_hidden(truth.only(moving)), pixel_tracks(tracks)),
        **_coverage(truth, tracks, samples, claimed & moving & (error < _TAP_SIDE_PX), "px", 1),
    )


def error_over_time(truth: Truth, tracks: TrackArrays) -> tuple[np.ndarray, np.ndarray]:
    """Seconds from the first tick, and the median error of the visible moving points: infinite if most are missing."""
    samples = _Samples.of(truth, tracks)
    use = samples.seen & truth.moving
    rows = use.any(1)
    return (truth.t_ns[rows] - truth.t_ns[0]) / NS_PER_S, _medians(samples.error(np.inf)[rows].T, use[rows].T)


def mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else np.nan


def median(values: np.ndarray) -> float:
    return float(np.median(values)) if values.size else np.nan


def finished(**scores: float) -> Scores:
    return {name: float(value) for name, value in scores.items() if np.isfinite(value)}


def _closeness(error: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The share of the thresholds that each error is under."""
    return 1 - np.searchsorted(thresholds, error, "right") / len(thresholds)


def _per_track(values: np.ndarray, use: np.ndarray) -> np.ndarray:
    return (values * use).sum(0) / use.sum(0).clip(1)


def _medians(values: np.ndarray, use: np.ndarray) -> np.ndarray:
    return np.array([median(column[rows]) for column, rows in zip(values.T, use.T, strict=True)])


def _coverage(truth: Truth, tracks: TrackArrays, samples: _Samples, use: np.ndarray, unit: str, scale: float) -> Scores:
    if not np.isfinite(tracks.cov).any():
        return {}
    variance, axes = np.linalg.eigh(np.nan_to_num(aligned(tracks, tracks.cov, truth.t_ns, truth.ids)[use]))
    variance = np.maximum(variance, 1e-18)
    along_axes, limit = (samples.offset[use][:, None] @ axes)[:, 0], _CHI_SQUARED_95[tracks.header.dimensions]
    return {
        "inside_95pct_ellipsoid_pct": 100 * mean((along_axes**2 / variance).sum(1) < limit),
        f"median_95pct_radius_{unit}": scale * median(np.sqrt(limit * variance.max(1))),
    }


def _until_first_hidden(truth: Truth) -> PixelTracks:
    tracks = {}
    for n, first in enumerate(truth.query_tick):
        length = int(np.append(truth.visible[first:, n], False).argmin())
        if length > 1:
            tracks[int(truth.ids[n])] = truth.t_ns[first : first + length], truth.position[first : first + length, n]
    return tracks
