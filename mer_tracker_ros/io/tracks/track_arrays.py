"""Tracks as dense arrays over ticks and ids, and their .npz file."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState
from mer_tracker_ros.rig import Rig

FORMAT_VERSION = 1
MAX_DENSE_BYTES = 500_000_000


@dataclass(frozen=True)
class TrackHeader:
    """What holds for a whole run."""

    frame: str = ""  # the TF frame of 3D tracks; the camera of 2D tracks
    dimensions: int = 3
    cameras: tuple[str, ...] = ()  # those that were tracked with
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, rig: Rig, settings: Mapping[str, Any] | None = None) -> "TrackHeader":
        frame = rig.frame if rig.dimensions == 3 else rig.names[0]
        return cls(frame, rig.dimensions, tuple(rig.names), dict(settings or {}))


def dense_bytes(ticks: int, tracks: int, dimensions: int) -> int:
    return ticks * (8 + tracks * (4 * dimensions * (2 + dimensions) + 2))


def check_version(version: object, path: Path) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise InputError(f"{path} has track format {version}; this version of mer-tracker reads {FORMAT_VERSION}")


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file: {error}") from error


@dataclass(frozen=True, eq=False)
class TrackArrays:
    """T ticks, N tracks, D dimensions. Numbers are NaN before a track starts and after it ends."""

    header: TrackHeader
    t_ns: np.ndarray  # int64 [T]
    ids: np.ndarray  # int64 [N]
    position: np.ndarray  # float32 [T, N, D]
    velocity: np.ndarray  # float32 [T, N, D]
    cov: np.ndarray  # float32 [T, N, D, D]
    visible: np.ndarray  # bool [T, N]
    state: np.ndarray  # uint8 [T, N], a TrackState

    @property
    def xyz(self) -> np.ndarray:
        return self._position_in(3)

    @property
    def uv(self) -> np.ndarray:
        return self._position_in(2)

    def _position_in(self, dimensions: int) -> np.ndarray:
        if self.header.dimensions != dimensions:
            raise AttributeError(f"these tracks are {self.header.dimensions}D")
        return self.position

    @classmethod
    def from_positions(
        cls, header: TrackHeader, t_ns: np.ndarray, ids: np.ndarray, position: np.ndarray, visible: np.ndarray
    ) -> "TrackArrays":
        """For tracks that come without velocity, covariance or state."""
        present = np.isfinite(position).all(-1)
        state = present * np.where(visible, np.uint8(TrackState.TRACKED), np.uint8(TrackState.PREDICTED))
        velocity = np.broadcast_to(np.float32(np.nan), position.shape)
        cov = np.broadcast_to(np.float32(np.nan), (*position.shape, header.dimensions))
        return cls(header, t_ns, ids, position, velocity, cov, visible, state)

    @classmethod
    def from_ticks(cls, ticks: Iterable[Tracks], header: TrackHeader | None = None) -> "TrackArrays":
        """Ids come out sorted. A source that can be read twice is, so that only the arrays are ever in memory."""
        kept: list[Tracks] | None = [] if isinstance(ticks, Iterator) else None
        seen: set[int] = set()
        t_ns, previous_id_bytes = [], b""
        for tick in ticks:
            header = header or TrackHeader(dimensions=tick.position.shape[1])
            if (id_bytes := tick.ids.tobytes()) != previous_id_bytes:
                seen.update(tick.ids.tolist())
                previous_id_bytes = id_bytes
            t_ns.append(tick.t_ns)
            if dense_bytes(len(t_ns), len(seen), header.dimensions) > MAX_DENSE_BYTES:
                raise InputError(
                    f"as dense arrays the tracks pass {MAX_DENSE_BYTES // 10**6} MB after "
                    f"{(t_ns[-1] - t_ns[0]) / NS_PER_S:.1f} s; choose a shorter span"
                )
            if kept is not None:
                kept.append(tick)
        header = header or TrackHeader()
        ids, shape = np.array(sorted(seen), np.int64), (len(t_ns), len(seen), header.dimensions)
        position, velocity = np.full(shape, np.nan, np.float32), np.full(shape, np.nan, np.float32)
        cov = np.full((*shape, header.dimensions), np.nan, np.float32)
        visible, state = np.zeros(shape[:2], bool), np.zeros(shape[:2], np.uint8)
        for row, tick in zip(range(len(t_ns)), ticks if kept is None else kept, strict=False):
            at = row, slice(None) if np.array_equal(ids, tick.ids) else np.searchsorted(ids, tick.ids)
            position[at], velocity[at], cov[at] = tick.position, tick.velocity, tick.cov
            visible[at], state[at] = tick.visible, tick.state
        return cls(header, np.array(t_ns, np.int64), ids, position, velocity, cov, visible, state)

    def between(self, start_ns: int | None, end_ns: int | None) -> "TrackArrays":
        """The ticks in that span, both ends included; None leaves an end open."""
        first = None if start_ns is None else np.searchsorted(self.t_ns, start_ns)
        rows = slice(first, None if end_ns is None else np.searchsorted(self.t_ns, end_ns, "right"))
        samples = (values[rows] for values in (self.position, self.velocity, self.cov, self.visible, self.state))
        return TrackArrays(self.header, self.t_ns[rows], self.ids, *samples)

    def __iter__(self) -> Iterator[Tracks]:
        """Tick by tick. Ages count from a track's first sample here."""
        born_ns = np.full(len(self.ids), np.iinfo(np.int64).max)
        for row, t_ns in enumerate(self.t_ns.tolist()):
            live = np.flatnonzero(self.state[row] != TrackState.ABSENT)
            born_ns[live] = np.minimum(born_ns[live], t_ns)
            age_s = ((t_ns - born_ns[live]) / NS_PER_S).astype(np.float32)
            at = row, live
            position, velocity, cov = self.position[at], self.velocity[at], self.cov[at]
            yield Tracks(t_ns, self.ids[live], position, velocity, cov, self.visible[at], self.state[at], age_s)

    def as_dict(self) -> dict[str, np.ndarray]:
        """The contents of the .npz file."""
        return {
            "format_version": np.array(FORMAT_VERSION),
            "frame": np.array(self.header.frame),
            "cameras": np.array(self.header.cameras, str),
            "settings": np.array(json.dumps(dict(self.header.settings), default=str)),
            "xyz" if self.header.dimensions == 3 else "uv": self.position,
            **{name: getattr(self, name) for name in ("t_ns", "ids", "velocity", "cov", "visible", "state")},
        }

    def write_npz(self, file: IO[bytes]) -> None:
        np.savez(file, **self.as_dict())  # type: ignore[arg-type]

    @classmethod
    def read_npz(cls, path: Path) -> "TrackArrays":
        """Other trackers' files need only `t_ns`, `ids`, `visible`, and `xyz` or `uv`."""
        arrays = load_arrays(path)
        check_version(arrays.get("format_version", FORMAT_VERSION), path)
        key, dimensions = ("uv", 2) if "uv" in arrays and "xyz" not in arrays else ("xyz", 3)
        if missing := [name for name in ("t_ns", "ids", key, "visible") if name not in arrays]:
            raise InputError(f"{path} is not a track file: it lacks {', '.join(missing)}")
        t_ns, ids = arrays["t_ns"], arrays["ids"]
        grid = t_ns.size, ids.size
        vectors = (*grid, dimensions)
        shapes = {"t_ns": grid[:1], "ids": grid[1:], key: vectors, "velocity": vectors, "cov": (*vectors, dimensions)}
        for name, shape in {**shapes, "visible": grid, "state": grid}.items():
            if name in arrays and (arrays[name].shape != shape or arrays[name].dtype.kind not in "biuf"):
                found = f"{arrays[name].dtype} {list(arrays[name].shape)}"
                raise InputError(f"{path}: {name} should be numbers of shape {list(shape)}, not {found}")
        t_ns, ids = t_ns.astype(np.int64), ids.astype(np.int64)
        if (np.diff(t_ns) <= 0).any() or len(np.unique(ids)) < len(ids):
            raise InputError(f"{path}: t_ns must increase and ids must differ")
        try:
            settings = dict(json.loads(str(arrays.get("settings", "{}"))))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: settings is not a JSON object") from error
        cameras = tuple(map(str, np.ravel(arrays.get("cameras", []))))
        header = TrackHeader(str(arrays.get("frame", "")), dimensions, cameras, settings)
        plain = cls.from_positions(header, t_ns, ids, arrays[key], arrays["visible"] > 0.5)
        velocity, cov, state = (arrays.get(name, getattr(plain, name)) for name in ("velocity", "cov", "state"))
        return cls(header, t_ns, ids, plain.position, velocity, cov, plain.visible, state)
