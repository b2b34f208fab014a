"""mer-tracker render, view and export: three ways to look at a track file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mer_tracker_ros.cli.options import RecordingOptions, with_shared_options
from mer_tracker_ros.errors import InputError

if TYPE_CHECKING:
    from mer_tracker_ros.io.recording import Recording
    from mer_tracker_ros.io.tracks.track_arrays import TrackHeader

_Tracks = Annotated[Path, typer.Argument(metavar="TRACKS", help="A track file, .mcap or .npz.")]
_Speed = Annotated[float, typer.Option(min=0.001, max=100, help="Playback speed against real time.")]
_Recording = Annotated[Path | None, typer.Option(metavar="INPUT", help="The recording, for its cameras.")]
_Rig = Annotated[Path | None, typer.Option(metavar="FILE", help="The rig file that goes with the recording.")]


@with_shared_options
def render(
    source: RecordingOptions,
    tracks: _Tracks,
    out: Annotated[Path, typer.Option(metavar="FILE", help="NAME.mp4, or NAME.webm for browsers.")] = Path(
        "tracks.mp4"
    ),
    speed: _Speed = 0.2,
) -> None:
    """Write a video of tracks over every frame and event view."""
    from rich.console import Console

    from mer_tracker_ros.evaluation.pictures.render import VIDEO_FPS, render_video
    from mer_tracker_ros.io.track_files import open_tracks

    ticks = open_tracks(tracks)
    with Console(stderr=True).status("Rendering"):
        count = render_video(_open_for(ticks.header, source), ticks, out, speed, source.camera_names)
    print(f"Video  {out} ({count / VIDEO_FPS:.1f} s at {speed:g}x)")


def view(
    tracks: _Tracks,
    recording: _Recording = None,
    rig: _Rig = None,
    start: Annotated[float, typer.Option(metavar="S", min=0, max=1e9, help="Seconds to skip from the first tick.")] = 0,
    duration: Annotated[float, typer.Option(metavar="S", min=0, max=1e9, help="Seconds to show.")] = 60,
    speed: _Speed = 0.2,
) -> None:
    """Open 3D tracks and cameras in a window. Needs the `view` extra."""
    from mer_tracker_ros.evaluation.pictures.viewer import show
    from mer_tracker_ros.io.track_files import open_tracks, read_tracks

    first = next(iter(open_tracks(tracks)), None)
    if first is None:
        raise InputError(f"{tracks} has no ticks")
    arrays = read_tracks(tracks, first.t_ns + round(1e9 * start), first.t_ns + round(1e9 * (start + duration)))
    show(arrays, _open_for(arrays.header, RecordingOptions(recording, rig)) if recording else None, speed)


def export(
    tracks: _Tracks,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="NAME.csv, NAME.ply, or NAME.txt for id t x y.")],
    recording: _Recording = None,
    rig: _Rig = None,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="For .txt, project 3D tracks into this one.")
    ] = None,
) -> None:
    """Convert tracks to CSV, PLY or the id t x y text of event-tracking tools."""
    from mer_tracker_ros.evaluation.export import export_tracks
    from mer_tracker_ros.io.track_files import open_tracks

    ticks = open_tracks(tracks)
    opened = _open_for(ticks.header, RecordingOptions(recording, rig, camera)) if recording else None
    export_tracks(ticks, out, opened, camera)
    print(f"Output  {out}")


def _open_for(header: "TrackHeader", source: RecordingOptions) -> "Recording":
    """In the tracks' frame, or in the pixels of their camera."""
    from mer_tracker_ros.evaluation.suite import find_scenes

    scenes = list(find_scenes(source.path).values())
    if len(scenes) > 1:
        raise InputError(f"{source.path} is a suite; give one of its scenes")
    source = replace(source, path=scenes[0].recording or source.path)
    if header.dimensions == 2:
        return replace(source, cameras=header.frame or source.cameras, no_depth=True).open()
    # A camera has a pose only as part of a rig, so those that were tracked with are opened too.
    cameras = f"{source.cameras},{','.join(header.cameras)}" if source.cameras and header.cameras else None
    return replace(source, cameras=cameras, frame=source.frame or header.frame or None).open()
