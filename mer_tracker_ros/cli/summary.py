"""What several commands measure and say."""

import gc
import time
from typing import TYPE_CHECKING

from mer_tracker_ros.cli.options import RecordingOptions
from mer_tracker_ros.config import Config

if TYPE_CHECKING:
    from pathlib import Path

    from mer_tracker_ros.api import TrackingRun
    from mer_tracker_ros.io.recording import Recording

_RARE_COLLECTIONS = 100_000


def start_run(source: RecordingOptions, queries: "Path | None", config: Config) -> tuple["TrackingRun", float]:
    """A run that is ready to go, and the seconds of start-up."""
    began = time.perf_counter() - time.process_time()  # until now the process has only imported, on one thread
    thresholds = gc.get_threshold()
    gc.set_threshold(_RARE_COLLECTIONS)  # nearly all that start-up makes lives to the end
    try:
        from mer_tracker_ros.api import TrackingRun

        run = TrackingRun(source.open(), queries, config)
        run.tracker.warm_up()
        gc.freeze()  # or each full collection would walk all of Numba
    finally:
        gc.set_threshold(*thresholds)
    return run, time.perf_counter() - began


def length_s(recording: "Recording") -> float:
    return (recording.end_ns - recording.start_ns) / 1e9


def describe_cameras(recording: "Recording") -> str:
    names_by_kind: dict[str, list[str]] = {}
    for camera in recording.rig.cameras:
        streams = {"frames": camera.has_frames, "events": camera.has_events, "depth": camera.has_depth}
        kind = f"{camera.width}x{camera.height} {' + '.join(name for name, has in streams.items() if has)}"
        names_by_kind.setdefault(kind, []).append(camera.name)
    return "; ".join(f"{', '.join(names)} ({kind})" for kind, names in names_by_kind.items())
