"""Tracking a recording from Python. The command line runs the same `TrackingRun`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError, some_ids
from mer_tracker_ros.interrupts import safe_interrupts
from mer_tracker_ros.io.bags.bag_files import bag_parts, is_bag
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import Recording, open_recording
from mer_tracker_ros.io.text.invalid import describe_invalid
from mer_tracker_ros.io.text.tables import seconds_text
from mer_tracker_ros.io.track_files import TrackArrays, TrackHeader, open_track_writer, read_tracks
from mer_tracker_ros.messages import NS_PER_S, Query, Tracks
from mer_tracker_ros.overlap import layout_faults
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.tracker import Tracker

if TYPE_CHECKING:
    from mer_tracker_ros.learning.gmae.tracker import ClipTracker

logger = logging.getLogger(__name__)


def track(
    path: str | Path,
    *,
    queries: str | Path | Iterable[Query] | None = None,
    out: str | Path | None = None,
    config: Config | None = None,
    rig_file: str | Path | None = None,
    cameras: Iterable[str] | None = None,
    use_depth: bool = True,
    frame: str | None = None,
    start_s: float = 0.0,
    duration_s: float | None = None,
    **settings: Any,
) -> TrackArrays:
    """Tracks a recording and returns dense arrays; with `out` (.mcap or .npz) it saves them too.

    `settings`, such as `rate=300`, override fields of `config`. Without queries the tracker chooses points itself.
    For more tracks than dense arrays can hold, use `TrackingRun.write` or `TrackingRun.ticks`.
    """
    try:
        config = Config(**(config or Config()).model_dump() | settings)
    except ValidationError as error:
        raise InputError(describe_invalid(error)) from None
    recording = open_recording(
        path,
        rig_file=rig_file,
        cameras=cameras,
        use_depth=use_depth,
        frame=frame,
        start_s=start_s,
        duration_s=duration_s,
    )
    run = TrackingRun(recording, queries, config)
    with safe_interrupts():
        return TrackArrays.from_ticks(run.ticks(), run.header) if out is None else read_tracks(run.write(out))


class TrackingRun:
    """One pass of a tracker over a recording."""

    def __init__(self, recording: Recording, queries: str | Path | Iterable[Query] | None, config: Config) -> None:
        if isinstance(queries, str | Path):
            queries = read_queries(queries)
        self.recording = recording
        for fault in layout_faults(recording.rig):
            logger.warning(fault)
        self.queries = None if queries is None else usable_queries(list(queries), recording, config)
        self.header = TrackHeader.of(recording.rig, config.model_dump())
        self.tracker = _new_tracker(recording.rig, config, self.queries)

    def ticks(self) -> Iterator[Tracks]:
        is_empty = True
        for tracks in self.tracker.run(self.recording.messages(colour=self.tracker.config.tracker == "gmae")):
            is_empty = is_empty and not len(tracks.ids)
            yield tracks
        if is_empty:
            logger.warning(f"no track was started: {self._why_empty()}")

    def _why_empty(self) -> str:
        rig = self.recording.rig
        if self.recording.end_ns - self.recording.start_ns < NS_PER_S / self.tracker.config.rate:
            return "the span is shorter than one tick"
        if self.tracker.config.tracker == "gmae":
            return "the gmae tracker needs two frames, and texture or a query before the last"
        if rig.dimensions == 3 and sum(camera.has_frames + camera.has_depth for camera in rig.cameras) < 2:
            return "finding a point's depth takes two frame cameras, or depth images; give queries in 3D"
        return "the cameras show no texture to start on" if self.queries is None else "no query could be placed"

    def write(self, out: str | Path, on_tick: Callable[[Tracks], None] = lambda tracks: None) -> Path:
        """Returns where the tracks went: a stream takes the place of dense arrays that would be too large."""
        out, source = Path(out), self.recording.path
        if out.exists() and is_bag(source) and any(map(out.samefile, bag_parts(source))):
            raise InputError(f"{out} is the recording itself; choose another output")
        with open_track_writer(out, self.header) as writer:
            for tracks in self.ticks():
                writer.write(tracks)
                on_tick(tracks)
        return writer.path


def _new_tracker(rig: Rig, config: Config, queries: list[Query] | None) -> "Tracker | ClipTracker":
    if config.tracker != "gmae":
        return Tracker(rig, config, queries)
    from mer_tracker_ros.learning.gmae.tracker import ClipTracker

    return ClipTracker(rig, config, queries)


def usable_queries(queries: list[Query], recording: Recording, config: Config) -> list[Query]:
    """Those within the span. One that is less than a tick early, as rounding makes it, starts with the span."""
    queries = [query if query.camera is None else _in_known_camera(query, recording.rig) for query in queries]
    earliest_ns = recording.start_ns - round(NS_PER_S / config.rate)
    inside = [query for query in queries if earliest_ns <= query.t_ns <= recording.end_ns]
    outside = [query for query in queries if not earliest_ns <= query.t_ns <= recording.end_ns]
    span = f"{seconds_text(recording.start_ns)} to {seconds_text(recording.end_ns)} s"
    if outside and not inside:
        first = outside[0]
        raise InputError(
            f"no query lies in the tracked span, {span} on the recording's clock: "
            f"query {first.id} has t = {seconds_text(first.t_ns)}"
        )
    if outside:
        logger.warning(f"left out {len(outside)} of {len(queries)} queries ({_ids(outside)}): t is not within {span}")
    _report_unseen(inside, recording.rig)
    return [replace(query, t_ns=max(query.t_ns, recording.start_ns)) for query in inside]


def _ids(queries: list[Query]) -> str:
    return f"id {some_ids([query.id for query in queries])}"


def _report_unseen(queries: list[Query], rig: Rig) -> None:
    """Usually a wrong unit or frame."""
    points = [query for query in queries if query.camera is None and len(query.position) == 3]
    if not (points and rig.dimensions == 3 and rig.is_fixed):
        return
    xyz = np.array([query.position for query in points], float)
    is_seen = np.any([camera.sees(xyz) for camera in rig.cameras], axis=0)
    unseen = [query for query, seen in zip(points, is_seen, strict=True) if not seen]
    problem = f"lie outside every camera's view ({_ids(unseen)}); x, y and z must be metres in {rig.frame}"
    if len(unseen) == len(queries):
        raise InputError(f"all queries {problem}")
    if unseen:
        logger.warning(f"{len(unseen)} of {len(queries)} queries {problem}")


def _in_known_camera(query: Query, rig: Rig) -> Query:
    written = (query.camera or "").strip("/")
    matches = [camera for camera in rig.cameras if camera.name == written] or [
        camera for camera in rig.cameras if camera.name.lower() == written.lower()
    ]
    if len(matches) != 1:
        raise InputError(f"query {query.id} names camera {written!r}; the cameras in use are {', '.join(rig.names)}")
    return replace(query, camera=matches[0].name)
