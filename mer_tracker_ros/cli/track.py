"""mer-tracker track"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mer_tracker_ros.cli.options import QueriesOption, RecordingOptions, with_shared_options
from mer_tracker_ros.cli.progress import progress_bars
from mer_tracker_ros.cli.summary import describe_cameras, length_s, start_run
from mer_tracker_ros.config import Config

if TYPE_CHECKING:
    from mer_tracker_ros.messages import Tracks


@with_shared_options
def track(
    source: RecordingOptions,
    config: Config,
    queries: QueriesOption = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="NAME.mcap streams the tracks; NAME.npz holds dense arrays.")
    ] = Path("tracks.mcap"),
) -> None:
    """Track points through a recording."""
    with progress_bars() as progress:
        bar = progress.add_task("Starting (the first run compiles)", total=None)
        run, start_up_s = start_run(source, queries, config)
        recording, tally = run.recording, _Tally()
        progress.update(bar, description="Tracking", total=recording.end_ns - recording.start_ns)

        def on_tick(tracks: "Tracks") -> None:
            tally.add(tracks)
            progress.update(bar, completed=tracks.t_ns - recording.start_ns)

        began = time.perf_counter()
        written = run.write(out, on_tick)
        elapsed_s = time.perf_counter() - began

    space = f"3D in {run.header.frame}" if run.header.dimensions == 3 else f"2D in the pixels of {run.header.frame}"
    print(f"Cameras  {describe_cameras(recording)}")
    print(f"Tracks   {len(tally.ids)} over {tally.ticks} ticks at {config.rate:g} Hz, {space}; {tally.ending()}")
    print(
        f"Speed    {length_s(recording) / elapsed_s:.2f}x real time "
        f"({length_s(recording):.2f} s in {elapsed_s:.2f} s), after {start_up_s:.1f} s of start-up"
    )
    for error in run.tracker.calibration_errors():
        if str(error):
            print(f"Found    {error.camera}: {error}")
    print(f"Output   {written}")


class _Tally:
    def __init__(self) -> None:
        self.ids: set[int] = set()
        self.ticks = 0
        self._last: Tracks | None = None

    def add(self, tracks: "Tracks") -> None:
        self.ids.update(tracks.ids.tolist())
        self.ticks += 1
        self._last = tracks

    def ending(self) -> str:
        from mer_tracker_ros.messages import TrackState

        states = self._last.state.tolist() if self._last else []
        counts = [f"{states.count(state)} {state.name.lower()}" for state in TrackState if state in states]
        return f"at the end {', '.join(counts) or 'none'}"
