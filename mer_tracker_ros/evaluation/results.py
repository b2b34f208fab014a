"""One run's scores on one scene, with the curves that a report draws. Everything here is a JSON value."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.metrics import THRESHOLDS_M, Scores, error_over_time, score_2d, score_3d
from mer_tracker_ros.evaluation.resampling import FILLINGS, FRAME_RATE
from mer_tracker_ros.evaluation.truth import Truth, aligned
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays

_log = logging.getLogger(__name__)

_DRAWN_TRACKS, _DRAWN_TICKS, _CURVE_POINTS = 24, 61, 400
_FAR_PX = 16


class Result(TypedDict, total=False):
    dimensions: int
    scores: Scores
    error_curve: list[list[float | None]]  # seconds, and the median error in cm or px
    paths: list[Any]  # [track][tick][axis], None where absent
    true_paths: list[Any]
    tracks: str  # the file that was scored


Results = Mapping[str, Mapping[str, Result]]  # by scene, then by run


def result_against(truth: Truth, tracks: TrackArrays, image_size: tuple[int, int] | None = None) -> Result:
    """2D tracks need `truth.in_camera(...)` and that camera's width and height."""
    if not len(truth.ids):
        raise InputError("the truth has no point that is queried in this span and view")
    scores = score_3d(truth, tracks) if image_size is None else score_2d(truth, tracks, *image_size)
    found = aligned(tracks, tracks.position, truth.t_ns, truth.ids)
    _check_comparable(truth, tracks, found)
    t_s, error = error_over_time(truth, tracks)
    curve = np.column_stack([t_s, error * (100 if image_size is None else 1)])
    started = np.where((np.arange(len(found))[:, None] >= truth.query_tick)[..., None], 1, np.nan)
    shown = np.flatnonzero(truth.moving) if truth.moving.any() else np.arange(len(truth.ids))
    return {
        "dimensions": tracks.header.dimensions,
        "scores": scores,
        "error_curve": _plain(curve[_spread(len(curve), _CURVE_POINTS)]),
        "paths": drawn_paths((found * started)[:, shown]),
        "true_paths": drawn_paths((truth.position * started)[:, shown]),
    }


def drawn_paths(position: np.ndarray) -> list[Any]:
    ticks, tracks = _spread(len(position), _DRAWN_TICKS), _spread(position.shape[1], _DRAWN_TRACKS)
    return _plain(position[np.ix_(ticks, tracks)].swapaxes(0, 1))


def mean_scores(results: Results) -> dict[str, Scores]:
    """By run, over scenes. 2D and 3D scenes are never averaged together, and a run that lacks scenes says so."""
    groups: dict[tuple[str, int], list[Scores]] = defaultdict(list)
    for runs in results.values():
        for run, result in runs.items():
            groups[run, result["dimensions"]].append(result["scores"])
    is_mixed = len({dimensions for _, dimensions in groups}) > 1
    means = {}
    for (run, dimensions), scenes in sorted(groups.items(), key=lambda group: -group[0][1]):
        notes = [f"{dimensions}D"] * is_mixed + [f"{len(scenes)} of {len(results)} scenes"] * (
            len(scenes) < len(results)
        )
        names = dict.fromkeys(name for scores in scenes for name in scores)
        means[f"{run} ({', '.join(notes)})" if notes else run] = {
            name: float(np.mean([scores[name] for scores in scenes if name in scores])) for name in names
        }
    return means


def run_notes(results: Results) -> list[str]:
    """What a reader needs in order not to misread the table of means."""
    bounds = [run for run in FILLINGS if any(run in runs for runs in results.values())]
    note = (
        f"{', '.join(bounds)}: the exact truth at {FRAME_RATE} Hz, filled in; a bound for frames alone, not a tracker."
    )
    notes = [note] * bool(bounds) + ["interpolated also reads the future."] * ("interpolated" in bounds)
    samples = {
        run: scores[key] for run, scores in mean_scores(results).items() if (key := "left_out_samples") in scores
    }
    if few := [run for run, count in samples.items() if count < 0.75 * max(samples.values())]:
        notes.append(f"{', '.join(few)}: far fewer samples stay in the left-out view, so the RMSE does not compare.")
    return notes


def score_text(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name.endswith("samples"):
        return f"{value:.0f}"
    return f"{value:.{3 if name.endswith(('age', 'RMSE')) else 2 if name.endswith(('_cm', '_px')) else 1}f}"


def _check_comparable(truth: Truth, tracks: TrackArrays, found: np.ndarray) -> None:
    """Other points, or other ticks, would get a low score that looks like a real one."""
    if not len(tracks.ids):
        return
    present = np.isfinite(found).all(-1) & (np.arange(len(found))[:, None] >= truth.query_tick)
    columns = np.flatnonzero(present.any(0))
    if not len(columns):
        raise InputError("the tracks share no id and tick with the truth; points that a tracker chose need --seeded")
    first = present.argmax(0)[columns], columns
    far = THRESHOLDS_M[-1] if tracks.header.dimensions == 3 else _FAR_PX
    if np.mean(np.linalg.norm(found[first] - truth.position[first], axis=1) > far) > 0.8:
        raise InputError("the tracks do not start at the truth's queries; points that a tracker chose need --seeded")
    sampled = np.isfinite(aligned(tracks, tracks.visible[:, :1], truth.t_ns, tracks.ids[:1])).mean()
    if sampled < 0.95:
        _log.warning("the tracks have only %.0f%% of the truth's ticks; the others count as misses", 100 * sampled)


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _plain(values: np.ndarray) -> list[Any]:
    rounded = values.astype(float).round(4).astype(object)
    rounded[~np.isfinite(values)] = None
    return rounded.tolist()
