"""Feature Age, as event-camera feature trackers report it, and the `id t x y` text that they exchange."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.text.tables import Row, Table
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays

# By id: int64 times [K], increasing, and pixels [K, 2]. Each track has times of its own.
PixelTracks = dict[int, tuple[np.ndarray, np.ndarray]]

_THRESHOLDS_PX = np.arange(1, 32)
_COLUMNS = ("id", "t", "x", "y")
_MAX_TITLE_LINES = 5


def feature_age(truth: PixelTracks, tracks: PixelTracks) -> dict[str, float]:
    if not truth:
        return {}
    ages = np.array([_ages(*truth[id_], *tracks[id_]) if id_ in tracks else 0.0 * _THRESHOLDS_PX for id_ in truth])
    return {
        "feature_age": float(np.mean(ages.sum(0) / np.count_nonzero(ages, 0).clip(1))),
        "expected_feature_age": float(ages.mean()),
    }


def _ages(true_ns: np.ndarray, true_uv: np.ndarray, t_ns: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """One per threshold, as a share of the time that both tracks cover."""
    true_ns, t_ns = true_ns - true_ns[0], t_ns - true_ns[0]
    length = np.searchsorted(true_ns, t_ns[-1], "right")
    if length < 2:
        return 0.0 * _THRESHOLDS_PX
    found_uv = np.column_stack([np.interp(true_ns[:length], t_ns, axis) for axis in uv.T])
    worst_so_far = np.maximum.accumulate(np.linalg.norm(found_uv - true_uv[:length], axis=1))
    first_bad = np.searchsorted(worst_so_far, _THRESHOLDS_PX, "right")
    # Stepping back two samples, not one, is what the published figures do.
    last = np.where(first_bad < length, np.maximum(first_bad - 2, 0), length - 1)
    return true_ns[last] / true_ns[length - 1]


def pixel_tracks(tracks: TrackArrays) -> PixelTracks:
    """A track that ends early stays where it was, since the published rule would call it perfect."""
    result = {}
    for n, id_ in enumerate(tracks.ids.tolist()):
        present = np.isfinite(tracks.uv[:, n]).all(1)
        if present.any():
            latest = np.maximum.accumulate(np.where(present, np.arange(len(present)), -1))
            result[id_] = tracks.t_ns[latest >= 0], tracks.uv[latest[latest >= 0], n]
    return result


def read_pixel_tracks(path: Path) -> PixelTracks:
    """Rows of `id t x y` in any order, with `t` in seconds. Lines of words above them are skipped."""
    samples: dict[int, dict[int, tuple[float, float]]] = defaultdict(dict)
    table = Table(path, [_COLUMNS])
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(map(str.strip, file), start=1):
            if line.startswith("#") or not line.strip(",; \t"):
                continue
            cells = re.split(r"\s*;\s*|,?\s+" if re.search(r"[;\s]", line) else ",", line.lower())
            row = Row(table, number, dict(zip(_COLUMNS, cells, strict=False)))
            if set(cells) == set(_COLUMNS) and tuple(cells) != _COLUMNS:
                raise row.error("the columns must be id t x y, in that order")
            if not samples and number <= _MAX_TITLE_LINES and not line.lstrip("+-")[:1].isdigit():
                continue
            if len(cells) != len(_COLUMNS):
                raise row.error(f"expected id t x y, not {len(cells)} values")
            id_, t_ns, uv = row.number("id"), row.seconds_as_ns("t"), (float(row.number("x")), float(row.number("y")))
            if id_ != int(id_) or abs(id_) >= 2**63:
                raise row.error(f"id is {row.text('id')}, not a whole number of at most 63 bits")
            if samples[int(id_)].setdefault(t_ns, uv) != uv:
                raise row.error(f"id {id_} already has another position at that time")
    if not samples:
        raise InputError(f"{path} has no rows of id t x y")
    return {
        id_: (np.array(sorted(track), np.int64), np.array([track[t_ns] for t_ns in sorted(track)]))
        for id_, track in samples.items()
    }
