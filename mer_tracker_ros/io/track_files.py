"""Writing and reading track files, of either format."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import IO, Any

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.atomic import replacing, writing_errors
from mer_tracker_ros.io.tracks import track_arrays
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader, dense_bytes
from mer_tracker_ros.io.tracks.track_stream import StreamWriter, TrackStream
from mer_tracker_ros.messages import Tracks
from mer_tracker_ros.rig import Rig

__all__ = ["TrackArrays", "TrackHeader", "TrackWriter", "open_track_writer", "open_tracks", "read_tracks"]

_log = logging.getLogger(__name__)


class TrackWriter:
    """After its `with` block, `path` is where the tracks went."""

    def __init__(self, path: Path, file: IO[bytes], header: TrackHeader) -> None:
        self.path = path
        self.ticks = 0
        self._stream = StreamWriter(file, header)
        self._dimensions = header.dimensions
        self._dense_ids: set[int] | None = set() if _is_dense(path) else None  # None once too large

    def write(self, tracks: Tracks) -> None:
        with writing_errors(self.path):
            self._stream.write(tracks)
        self.ticks += 1
        if self._dense_ids is not None:
            self._dense_ids.update(tracks.ids.tolist())
            if dense_bytes(self.ticks, len(self._dense_ids), self._dimensions) > track_arrays.MAX_DENSE_BYTES:
                self._dense_ids = None


@contextmanager
def open_track_writer(
    path: Path | str, source: Rig | TrackHeader, settings: Mapping[str, Any] | None = None
) -> Iterator[TrackWriter]:
    """Stream to NAME.partial.mcap, which replaces `path` only once the block has ended well.

    `settings`, such as `config.model_dump()`, go with a rig; a header has its own.
    """
    path, header = Path(path), TrackHeader.of(source, settings) if isinstance(source, Rig) else source
    is_dense = _is_dense(path)
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    with writing_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial, file = _create_unused(path, ".partial.mcap")
        writer = TrackWriter(path, file, header)
    try:
        try:
            yield writer
        except BaseException:
            with suppress(OSError), file:
                writer._stream.finish()
            raise
        with writing_errors(path):
            with file:
                writer._stream.finish()
                file.flush()
                os.fsync(file.fileno())
            if writer._dense_ids is not None:
                with replacing(path) as temporary, temporary.open("wb") as dense:
                    TrackArrays.from_ticks(TrackStream(partial), header).write_npz(dense)
                partial.unlink()
                return
            if is_dense:
                writer.path, placeholder = _create_unused(path, ".mcap")
                placeholder.close()
                limit_mb = track_arrays.MAX_DENSE_BYTES // 10**6
                _log.warning(
                    "%s was not written, as it would pass %d MB; the tracks are in %s", path, limit_mb, writer.path
                )
            partial.replace(writer.path)
    except BaseException:
        if not writer.ticks:
            partial.unlink(missing_ok=True)
        elif partial.exists():
            _log.warning("the run did not finish; what was tracked is in %s", partial)
        raise


def open_tracks(path: Path | str) -> TrackArrays | TrackStream:
    """Something with a `header` that iterates over ticks. Memory stays flat for .mcap, however long."""
    path = Path(path)
    return TrackArrays.read_npz(path) if _is_dense(path) else TrackStream(path)


def read_tracks(path: Path | str, start_ns: int | None = None, end_ns: int | None = None) -> TrackArrays:
    """All ticks, or those from `start_ns` to `end_ns` inclusive."""
    source = open_tracks(path)
    if isinstance(source, TrackStream):
        return TrackArrays.from_ticks(_Span(source, start_ns, end_ns), source.header)
    return source.between(start_ns, end_ns)


@dataclass
class _Span:
    stream: TrackStream
    start_ns: int | None
    end_ns: int | None

    def __iter__(self) -> Iterator[Tracks]:
        ticks = takewhile(lambda tick: self.end_ns is None or tick.t_ns <= self.end_ns, self.stream)
        return (tick for tick in ticks if self.start_ns is None or tick.t_ns >= self.start_ns)


def _is_dense(path: Path) -> bool:
    if path.suffix.lower() not in (".mcap", ".npz"):
        raise InputError(f"{path}: a track file's name must end in .mcap or .npz")
    return path.suffix.lower() == ".npz"


def _create_unused(path: Path, suffix: str) -> tuple[Path, IO[bytes]]:
    numbers = count(2)
    candidate = path.with_name(path.stem + suffix)
    while True:
        with suppress(FileExistsError):
            return candidate, candidate.open("xb")
        candidate = path.with_name(f"{path.stem}-{next(numbers)}{suffix}")
