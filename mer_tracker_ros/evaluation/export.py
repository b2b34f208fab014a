"""Tracks for other programs, a tick at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.colours import track_colours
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
                t = seconds_text(t_ns)
                file.writelines(f"{id_} {t} {u:.3f} {v:.3f}\n".encode() for id_, (u, v) in zip(ids, uv, strict=True))


def _write_csv(file: IO[bytes], ticks: Iterable[Tracks], dimensions: int) -> None:
    axes, (rows, columns) = "xyz" if dimensions == 3 else "uv", np.triu_indices(dimensions)
    covariances = [f"cov_{axes[row]}{axes[column]}" for row, column in zip(rows, columns, strict=True)]
    numbers = [*axes, *(f"v{axis}" for axis in axes), *covariances]
    file.write(f"id,t,{','.join(numbers)},visible,state\n".encode())
    line, states = "%d,%s," + "%.8g," * len(numbers) + "%d,%s\n", {state: state.name.lower() for state in TrackState}
    for tick in ticks:
        t, values = seconds_text(tick.t_ns), np.hstack([tick.position, tick.velocity, tick.cov[:, rows, columns]])
        samples = zip(tick.ids.tolist(), values.tolist(), tick.visible.tolist(), tick.state.tolist(), strict=True)
        text = "".join(line % (id_, t, *row, visible, states.get(state, "")) for id_, row, visible, state in samples)
        file.write(text.replace("nan", "").encode())


def _write_ply(file: IO[bytes], ticks: Iterable[Tracks]) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {sum(_is_followed(t).sum() for t in ticks)}"]
    header += [f"property {kind} {name}" for name, kind in _PLY_PROPERTIES.items()]
    file.write("\n".join([*header, "end_header\n"]).encode())
    for tick in ticks:
        t_s = np.full(len(tick.ids), tick.t_ns / NS_PER_S)
        columns = [*tick.position.T, *track_colours(tick.ids).T, t_s, tick.ids, tick.visible]
        file.write(np.rec.fromarrays(columns, _PLY_VERTEX)[_is_followed(tick)].tobytes())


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
