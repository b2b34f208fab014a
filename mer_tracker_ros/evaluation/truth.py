"""Known tracks to score against."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader, check_version, load_arrays
from mer_tracker_ros.messages import Query

SAME_TICK_NS = 100_000


@dataclass(frozen=True, eq=False)
class Truth:
    t_ns: np.ndarray  # [T]
    ids: np.ndarray  # [N]
    position: np.ndarray  # [T, N, D]
    visible: np.ndarray  # [T, N]
    moving: np.ndarray  # [N]
    query_tick: np.ndarray  # [N]
    arrays: dict[str, np.ndarray]  # the whole file

    @classmethod
    def read(cls, path: Path | str) -> "Truth":
        arrays = load_arrays(Path(path))
        check_version(arrays.get("format_version", 1), Path(path))
        ticks, count = (np.size(arrays.get(key, ())) for key in ("t_ns", "ids"))
        shapes = {"t_ns": (ticks,), "ids": (count,), "xyz": (ticks, count, 3), "visible": (ticks, count)}
        for key, shape in {**shapes, "moving": (count,), "query_tick": (count,)}.items():
            if key not in arrays or arrays[key].shape != shape or not arrays[key].size:
                raise InputError(f"{path} is not a truth file: it needs {key} of shape {list(shape)}")
        if not np.isin(arrays["query_tick"], np.arange(ticks)).all():
            raise InputError(f"{path}: a query_tick is not one of its {ticks} ticks")
        return cls.from_arrays(arrays)

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Truth":
        visible, moving = arrays["visible"].astype(bool), arrays["moving"].astype(bool)
        return cls(arrays["t_ns"], arrays["ids"], arrays["xyz"], visible, moving, arrays["query_tick"], arrays)

    @property
    def counted(self) -> np.ndarray:
        """[T, N]: a track is scored from the tick after its query."""
        return np.arange(len(self.t_ns))[:, None] > self.query_tick

    def only(self, keep: np.ndarray) -> "Truth":
        position, visible = self.position[:, keep], self.visible[:, keep]
        return Truth(self.t_ns, self.ids[keep], position, visible, self.moving[keep], self.query_tick[keep], {})

    def between(self, start_ns: int, end_ns: int) -> "Truth":
        """The points that are queried in that span, up to its end."""
        rows = int(np.searchsorted(self.t_ns, end_ns, "right"))
        keep = (self.t_ns[self.query_tick] >= start_ns) & (self.query_tick < rows)
        return replace(self, t_ns=self.t_ns[:rows], position=self.position[:rows], visible=self.visible[:rows]).only(
            keep
        )

    def in_camera(self, name: str) -> "Truth":
        """In raw pixels, for the points that this camera sees when they are queried."""
        cameras = list(self.arrays["cameras"]) if {"cameras", "uv", "visible_in"} <= self.arrays.keys() else []
        if name not in cameras:
            raise InputError(f"the truth has no pixels for camera {name!r}, which 2D tracks need")
        uv, visible = (self.arrays[key][:, cameras.index(name)] for key in ("uv", "visible_in"))
        return replace(self, position=uv, visible=visible).only(visible[self.query_tick, np.arange(len(self.ids))])

    def queries(self, camera: str | None = None) -> list[Query]:
        return [
            Query(int(self.ids[n]), int(self.t_ns[tick]), tuple(self.position[tick, n].tolist()), camera)
            for n, tick in enumerate(self.query_tick)
        ]

    def as_tracks(self, header: TrackHeader) -> TrackArrays:
        """Exact from the first tick on, even before a point's query."""
        return TrackArrays.from_positions(header, self.t_ns, self.ids, self.position, self.visible)


def aligned(tracks: TrackArrays, values: np.ndarray, t_ns: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Samples [T, N, ...] of `tracks` on other ticks and ids, as floats; NaN where there is none."""
    result = np.full((len(t_ns), len(ids), *values.shape[2:]), np.nan)
    rows = np.searchsorted(tracks.t_ns, t_ns - SAME_TICK_NS)
    matched = rows < np.searchsorted(tracks.t_ns, t_ns + SAME_TICK_NS, "right")
    _, wanted, found = np.intersect1d(ids, tracks.ids, return_indices=True)
    result[np.ix_(matched, wanted)] = values[np.ix_(rows[matched], found)]
    return result
