"""Tracks for other programs, a tick at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.pictures.colours import track_colours
from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.io.text.tables import seconds_text
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.io.tracks.track_stream import TrackStream
from mer_tracker_ros.messages import NS_PER_S, Tracks, TrackState

if TYPE_CHECKING:
    from mer_tracker_ros.io.recording import Recording

Pixels = Iterator[tuple[int, np.ndarray, np.ndarray]]  # per tick: t_ns, ids, uv

# PLY has no 64-bit integer; a double holds any id below 2^53.
_PLY_PROPERTIES = {"x": "float", "y": "float", "z": "float", "red": "uchar", "green": "uchar", "blue": "uchar"}
_PLY_PROPERTIES |= {"t": "double", "id": "double", "visible": "uchar"}
_PLY_TYPES = {"float": "<f4", "double": "<f8", "uchar": "u1"}
_PLY_VERTEX = np.dtype([(name, _PLY_TYPES[kind]) for name, kind in _PLY_PROPERTIES.items()])
_STATE_NAMES = np.array([*(state.name.lower() for state in TrackState), ""])


def export_tracks(
    tracks: TrackArrays | TrackStream, path: Path | str, recording: "Recording | None" = None, camera: str | None = None
) -> None:
    """The suffix chooses .csv, .ply or .txt. For .txt, 3D tracks are projected into `camera` of `recording`."""
    path, dimensions = Path(path), tracks.header.dimensions
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".ply", ".txt"):
        raise InputError(f"{path}: an export's name must end in .csv, .ply or .txt")
    if suffix == ".ply" and dimensions == 2:
        raise InputError(f"{path}: PLY needs 3D tracks; export these to .csv or .txt")
    if suffix == ".txt" and dimensions == 3 and not (recording and camera):
        raise InputError(f"{path}: id t x y text is in pixels, so 3D tracks need --recording and --camera")
    if camera and (suffix != ".txt" or dimensions == 2):
        raise InputError("--camera is only for exporting 3D tracks to .txt")
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".csv":
            _write_csv(file, tracks, dimensions)
        elif suffix == ".ply":
            _write_ply(file, tracks)
        else:
            pixels = _projected(tracks, recording, camera) if recording and camera else _followed(tracks)
            for t_ns, ids, uv in pixels:
                file.write(_lines(f"%d {seconds_text(t_ns)} %.3f %.3f\n", ids, *uv.T).encode())


def _lines(layout: str, *columns: np.ndarray) -> str:
    return "".join(map(layout.__mod__, zip(*(column.tolist() for column in columns), strict=True)))


def _write_csv(file: IO[bytes], ticks: Iterable[Tracks], dimensions: int) -> None:
    axes, (rows, columns) = "xyz" if dimensions == 3 else "uv", np.triu_indices(dimensions)
    covariances = [f"cov_{axes[row]}{axes[column]}" for row, column in zip(rows, columns, strict=True)]
    numbers = [*axes, *(f"v{axis}" for axis in axes), *covariances]
    file.write(f"id,t,{','.join(numbers)},visible,state\n".encode())
    for tick in ticks:
        layout = f"%d,{seconds_text(tick.t_ns)},{'%.8g,' * len(numbers)}%d,%s\n"
        values = *tick.position.T, *tick.velocity.T, *tick.cov[:, rows, columns].T
        text = _lines(layout, tick.ids, *values, tick.visible, _STATE_NAMES.take(tick.state.astype(int), mode="clip"))
        file.write(text.replace("nan", "").encode())


def _write_ply(file: IO[bytes], ticks: Iterable[Tracks]) -> None:
    """The count is known last, so the header is written twice; a comment takes up the room for its digits."""

    def header(count: int) -> bytes:
        lines = ["ply", "format binary_little_endian 1.0", f"comment {'-' * (20 - len(str(count)))}"]
        lines += [f"element vertex {count}", *(f"property {kind} {name}" for name, kind in _PLY_PROPERTIES.items())]
        return "\n".join([*lines, "end_header\n"]).encode()

    count = 0
    file.write(header(count))
    for tick in ticks:
        vertices = np.empty(len(tick.ids), _PLY_VERTEX)
        columns = [*tick.position.T, *track_colours(tick.ids).T, tick.t_ns / NS_PER_S, tick.ids, tick.visible]
        for name, column in zip(_PLY_PROPERTIES, columns, strict=True):
            vertices[name] = column
        count += file.write(vertices[_is_followed(tick)].data) // _PLY_VERTEX.itemsize
    file.seek(0)
    file.write(header(count))


def _is_followed(tick: Tracks) -> np.ndarray:
    return (tick.state != TrackState.LOST) & np.isfinite(tick.position).all(1)


def _followed(ticks: Iterable[Tracks]) -> Pixels:
    for tick in ticks:
        keep = _is_followed(tick)
        yield tick.t_ns, tick.ids[keep], tick.position[keep]


def _projected(ticks: Iterable[Tracks], recording: "Recording", name: str) -> Pixels:
    from mer_tracker_ros.evaluation.views import RecordedViews

    views, camera = RecordedViews(recording), recording.rig.index(name)
    for t_ns, ids, xyz in _followed(ticks):
        if view := views.at(camera, t_ns):
            uv = view.pixels(xyz)
            yield t_ns, ids[view.contains(uv)], uv[view.contains(uv)]
