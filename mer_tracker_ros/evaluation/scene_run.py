"""One job of an evaluation: get one run's tracks for one scene, and score them."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.baseline.klt import klt_tracks
from mer_tracker_ros.evaluation.feature_age import feature_age, pixel_tracks, read_pixel_tracks
from mer_tracker_ros.evaluation.fingerprint import code_fingerprint
from mer_tracker_ros.evaluation.left_out import score_left_out
from mer_tracker_ros.evaluation.resampling import FILLINGS, at_frame_rate
from mer_tracker_ros.evaluation.results import Result, drawn_paths, result_against
from mer_tracker_ros.evaluation.seeded import score_seeded
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import Recording, open_recording
from mer_tracker_ros.io.track_files import TrackArrays, TrackHeader, open_track_writer, read_tracks
from mer_tracker_ros.messages import Query, Tracks

RUNS = ("tracker", "frames-only", "klt", *FILLINGS)
_DENSE_SUFFIXES = (".npz", ".mcap")


class Scene(BaseModel, frozen=True):
    recording: Path | None = None
    queries: Path | None = None
    truth: Path | None = None


class Protocol(BaseModel, frozen=True):
    """How every scene of an evaluation is tracked and scored."""

    config: Config = Config()
    rig_file: Path | None = None
    cameras: tuple[str, ...] | None = None
    use_depth: bool = True
    frame: str | None = None
    start_s: float = 0.0
    duration_s: float | None = None
    leave_out: str | None = None
    subset: bool = False
    seeded: bool = False


def run_and_score(settings: dict[str, Any], folder: Path) -> Result | None:
    """None if the run cannot be made here, like KLT without frames. `tracks` is relative to `folder`."""
    if settings["code"] != code_fingerprint():
        raise InputError("a worker has another version of mer_tracker_ros, NumPy, Numba or OpenCV than this command")
    job = _Job(Scene(**settings["scene"]), Protocol(**settings["protocol"]))
    if settings["file"]:
        return {**job.score_file(Path(settings["file"])), "tracks": settings["file"]}
    if settings["run"] in FILLINGS:
        return job.score_frame_rate_bound(settings["run"])
    path = job.track(settings["run"], folder / "tracks.npz")
    return None if path is None else {**job.score_file(path), "tracks": path.name}


class _Job:
    def __init__(self, scene: Scene, protocol: Protocol) -> None:
        self._scene, self._protocol = scene, protocol
        is_dense = scene.truth is not None and scene.truth.suffix.lower() == ".npz"
        self._truth = Truth.read(scene.truth) if scene.truth and is_dense else None
        self._pixel_truth = read_pixel_tracks(scene.truth) if scene.truth and not is_dense else None
        if self._truth and protocol.frame:
            raise InputError("--frame cannot be used with truth, which is in the recording's default frame")

    def track(self, run: str, out: Path) -> Path | None:
        from mer_tracker_ros.api import TrackingRun, usable_queries

        recording, config = self._recording, self._protocol.config
        if run == "frames-only":
            names = [camera.name for camera in recording.rig.cameras if not camera.has_events]
            if not names or (recording := self._open(names)).rig.dimensions != self._recording.rig.dimensions:
                return None
        queries = self._queries()
        if run != "klt":
            return TrackingRun(recording, queries, config).write(out)
        if not any(camera.has_frames for camera in recording.rig.cameras):
            return None
        ticks = klt_tracks(recording, queries and usable_queries(queries, recording, config), config)
        return _write(out, TrackHeader.of(recording.rig, {**config.model_dump(), "baseline": run}), ticks)

    def score_frame_rate_bound(self, filling: str) -> Result | None:
        if self._truth is None or self._protocol.seeded:
            return None
        header = TrackHeader.of(self._recording.rig) if self._scene.recording else TrackHeader()
        truth = self._truth_for(header)
        return result_against(truth, at_frame_rate(truth.as_tracks(header), filling), self._image_size(header))

    def score_file(self, path: Path) -> Result:
        if path.suffix.lower() not in _DENSE_SUFFIXES:
            if self._pixel_truth is None:
                raise InputError(f"{path} is not .npz or .mcap, and id t x y text needs truth of that kind")
            return {"dimensions": 2, "scores": feature_age(self._pixel_truth, read_pixel_tracks(path))}
        tracks, protocol = self._read(path), self._protocol
        result: Result = {"dimensions": tracks.header.dimensions, "scores": {}, "paths": drawn_paths(tracks.position)}
        if self._truth and protocol.seeded:
            result["scores"] = score_seeded(self._truth, tracks)
        elif self._truth:
            truth = self._truth_for(tracks.header)
            truth = truth.only(np.isin(truth.ids, tracks.ids)) if protocol.subset else truth
            result = result_against(truth, tracks, self._image_size(tracks.header))
        elif self._pixel_truth:
            if tracks.header.dimensions != 2:
                raise InputError(f"{self._scene.truth} is in pixels; track with one camera and no depth")
            result["scores"] = feature_age(self._pixel_truth, pixel_tracks(tracks))
        if protocol.leave_out:
            recording = self._open([*self._recording.rig.names, protocol.leave_out])
            result["scores"] |= score_left_out(recording, protocol.leave_out, tracks)
        return result

    def _read(self, path: Path) -> TrackArrays:
        tracks = read_tracks(path, end_ns=int(self._truth.t_ns[-1]) + 10**6 if self._truth else None)
        header = tracks.header
        if header.dimensions == 3 and header.frame and self._scene.recording and self._recording.rig.dimensions == 3:
            frame = self._recording.rig.frame
            if header.frame != frame:
                raise InputError(f"{path} is in frame {header.frame}, but it is scored in {frame}")
        return tracks

    def _open(self, cameras: Iterable[str] | None) -> Recording:
        if self._scene.recording is None:
            raise InputError(f"this needs the recording, not only {self._scene.truth}")
        options = self._protocol.model_dump(include={"rig_file", "use_depth", "frame", "start_s", "duration_s"})
        return open_recording(self._scene.recording, cameras=cameras, **options)

    @cached_property
    def _recording(self) -> Recording:
        recording, left_out = self._open(self._protocol.cameras), self._protocol.leave_out
        if left_out is None:
            return recording
        others = [name for name in recording.rig.names if name != left_out]
        if not self._open([left_out]).rig.cameras[0].has_frames:
            raise InputError(f"camera {left_out} has no frames to check the tracks against")
        if not others or (recording := self._open(others)).rig.dimensions != 3:
            raise InputError(f"without camera {left_out}, too few are left to track in 3D")
        return recording

    def _queries(self) -> list[Query] | None:
        rig = self._recording.rig
        if self._protocol.seeded:
            return None
        queries = read_queries(self._scene.queries) if self._scene.queries else None
        if self._truth and rig.dimensions == 2 and (not queries or queries[0].camera is None):
            wanted = {query.id for query in queries or ()}
            in_pixels = self._truth_for(TrackHeader.of(rig)).queries(rig.names[0])
            return [query for query in in_pixels if not wanted or query.id in wanted]
        if self._truth and not queries:
            return self._truth.queries()
        if self._pixel_truth and not queries:
            tracks = self._pixel_truth.items()
            return [Query(id_, int(t_ns[0]), tuple(uv[0].tolist()), rig.names[0]) for id_, (t_ns, uv) in tracks]
        return queries

    def _truth_for(self, header: TrackHeader) -> Truth:
        assert self._truth is not None
        truth = self._truth if header.dimensions == 3 else self._truth.in_camera(self._camera_of(header))
        if self._protocol.start_s or self._protocol.duration_s:
            return truth.between(self._recording.start_ns, self._recording.end_ns)
        return truth

    def _camera_of(self, header: TrackHeader) -> str:
        if not header.frame and self._recording.rig.dimensions == 3:
            raise InputError("the 2D tracks do not name their camera; give it with --cameras and --no-depth")
        return header.frame or self._recording.rig.names[0]

    def _image_size(self, header: TrackHeader) -> tuple[int, int] | None:
        if header.dimensions == 3:
            return None
        camera = self._open([self._camera_of(header)]).rig.cameras[0]
        return camera.width, camera.height


def _write(path: Path, header: TrackHeader, ticks: Iterable[Tracks]) -> Path:
    with open_track_writer(path, header) as writer:
        for tracks in ticks:
            writer.write(tracks)
    return writer.path
