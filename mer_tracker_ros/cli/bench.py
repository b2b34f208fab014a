"""mer-tracker bench"""

import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from mer_tracker_ros.cli.options import QueriesOption, RecordingOptions, with_shared_options
from mer_tracker_ros.cli.summary import describe_cameras, length_s, start_run
from mer_tracker_ros.config import Config

if TYPE_CHECKING:
    from mer_tracker_ros.api import TrackingRun
    from mer_tracker_ros.io.track_files import TrackHeader
    from mer_tracker_ros.messages import Tracks

_BASELINE_WARM_UP_S = 0.2


@dataclass(frozen=True)
class _Timing:
    wall_s: float
    cpu_s: float
    tracks: int


@with_shared_options
def bench(
    source: RecordingOptions,
    config: Config,
    queries: QueriesOption = None,
    repeat: Annotated[int, typer.Option(min=1, max=100, help="Run this many times and report the median run.")] = 1,
) -> None:
    """Time each stage on a recording, beside the KLT + triangulation baseline."""
    first, start_up_s = start_run(source, queries, config)
    from mer_tracker_ros.api import TrackingRun
    from mer_tracker_ros.jobs import core_count

    recording, chosen, header = first.recording, first.queries, first.header
    runs = [_time_tracker(first)]
    peak_mb = _peak_memory_mb()
    del first
    runs += [_time_tracker(TrackingRun(recording, chosen, config)) for _ in range(repeat - 1)]
    timing, stage_seconds = sorted(runs, key=lambda run: run[0].wall_s)[repeat // 2]
    timings = {"mer-tracker": timing}

    if any(camera.has_frames for camera in recording.rig.cameras):
        from mer_tracker_ros.evaluation.baseline.klt import klt_tracks

        started = (tracks for tracks in klt_tracks(recording, chosen, config) if len(tracks.ids))
        _time(islice(started, round(_BASELINE_WARM_UP_S * config.rate)), header)  # loads its kernels
        baseline = [_time(klt_tracks(recording, chosen, config), header) for _ in range(repeat)]
        timings["KLT + triangulation"] = sorted(baseline, key=lambda run: run.wall_s)[repeat // 2]

    seconds = length_s(recording)
    print(f"Cameras      {describe_cameras(recording)}")
    print(f"Recording    {seconds:.2f} s, tracked at {config.rate:g} Hz on {core_count()} cores")
    print(f"Start-up     {start_up_s:.2f} s")
    print(f"Peak memory  {peak_mb:.0f} MB")
    print(f"\n{'Stage':<24}{'CPU s':>8}{'Share':>8}")
    other_s = max(timing.cpu_s - sum(stage_seconds.values()), 0)
    for stage, cpu_s in [*stage_seconds.items(), ("writing and the rest", other_s)]:
        print(f"{stage:<24}{cpu_s:>8.3f}{cpu_s / max(timing.cpu_s, 1e-9):>8.0%}")
    print(f"\n{'Tracker':<24}{'CPU s':>8}{'Wall s':>8}{'Real time':>11}{'Tracks':>8}")
    for name, one in timings.items():
        print(f"{name:<24}{one.cpu_s:>8.3f}{one.wall_s:>8.3f}{seconds / one.wall_s:>10.2f}x{one.tracks:>8}")
    if len(timings) == 1:
        print("The KLT baseline needs frames, and these cameras give only events.")


def _time_tracker(run: "TrackingRun") -> tuple[_Timing, dict[str, float]]:
    return _time(run.ticks(), run.header), dict(run.tracker.stage_seconds)


def _time(ticks: Iterable["Tracks"], header: "TrackHeader") -> _Timing:
    """Reading and writing included, as in `track`."""
    from mer_tracker_ros.io.track_files import open_track_writer

    ids: set[int] = set()
    with TemporaryDirectory() as folder:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        with open_track_writer(Path(folder, "tracks.mcap"), header) as writer:
            for tracks in ticks:
                writer.write(tracks)
                ids.update(tracks.ids.tolist())
        return _Timing(time.perf_counter() - wall_s, time.process_time() - cpu_s, len(ids))


def _peak_memory_mb() -> float:
    import resource  # Windows lacks it, and the other commands should still load there

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6
