"""mer-tracker simulate"""

from pathlib import Path
from typing import Annotated, Any

import typer

from mer_tracker_ros.cli.progress import progress_bars
from mer_tracker_ros.cli.summary import describe_cameras
from mer_tracker_ros.errors import InputError

_VIDEO_SETTINGS = ("seed", "light", "events.", "frames.rate_hz", "frames.exposure_ms", "frames.noise")
_RING_SETTINGS = ("rgb_cameras", "event_cameras", "davis_cameras", "fisheye")


def simulate(
    out: Annotated[Path, typer.Argument(help="A new folder for the recording, or the folder of a suite.")],
    kind: Annotated[
        str | None, typer.Option(metavar="NAME", help="thrown (default), rotor, chain, jelly, figure, cloth or shapes.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Decides everything random; 0 by default.")] = None,
    duration: Annotated[float | None, typer.Option(metavar="S", help="Seconds from the first queries on.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as light=0.1 or events.hot_pixels=20."),
    ] = None,
    rig: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Simulate the cameras of this rig file or recording.")
    ] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="train, validation or test.")] = None,
    count: Annotated[int | None, typer.Option(help="How many of the suite's scenes to make.")] = None,
    video: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Make events and blurred frames from a high-rate video, or a rig file's."),
    ] = None,
    video_fps: Annotated[float | None, typer.Option(help="The rate at which slow motion was filmed.")] = None,
    workers: Annotated[int | None, typer.Option(help="Local processes; one per core by default.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
) -> None:
    """Write simulated recordings, with queries and truth."""
    from mer_tracker_ros.io.recording import open_recording
    from mer_tracker_ros.jobs import run_jobs
    from mer_tracker_ros.sim import recordings, suites
    from mer_tracker_ros.sim.own_rig import read_rig
    from mer_tracker_ros.sim.spec import SceneSpec

    named = {"kind": kind and kind.strip().lower(), "seed": seed, "duration_s": duration}
    changes = dict(map(_setting, settings or [])) | {key: value for key, value in named.items() if value is not None}
    _refuse(count is not None and not suite, "--count needs --suite")
    _refuse(video_fps is not None and not video, "--video-fps needs --video")
    _refuse(video and (suite or rig), "--video goes with neither --suite nor --rig")
    for key in changes:
        _refuse(video and not key.startswith(_VIDEO_SETTINGS), f"{key} does not apply to --video")
        _refuse(suite and key in ("kind", "seed"), f"a suite has its own {key}s")
        _refuse(rig and key in _RING_SETTINGS, f"{key} does not apply with --rig")

    out = out.resolve()
    spec = SceneSpec().changed(changes)
    if video:
        work, jobs = recordings.simulate_video, {out.name: recordings.video_settings(video, spec, video_fps)}
    else:
        cameras = read_rig(rig, spec.width, spec.height) if rig else None
        scenes = suites.suite(suite.strip().lower(), count, changes, cameras) if suite else {out.name: spec}
        work, jobs = recordings.simulate_scene, {n: recordings.scene_settings(s, cameras) for n, s in scenes.items()}

    with progress_bars() as progress:
        bar = progress.add_task("Simulating", total=len(jobs) if suite else None)
        folder = out if suite else out.parent
        run_jobs(work, jobs, folder, workers=workers, scheduler=scheduler, on_done=lambda _: progress.advance(bar))
    if suite:
        print(f"Output   {out} ({len(jobs)} recordings)")
    else:
        print(f"Cameras  {describe_cameras(open_recording(out / 'bag'))}")
        print(f"Output   {out}")


def _setting(text: str) -> tuple[str, Any]:
    key, is_pair, value = (part.strip().lower() for part in text.partition("="))
    _refuse(not is_pair, f"--set takes KEY=VALUE, not {text!r}")
    group, dot, name = key.replace("-", "_").partition(".")
    if group not in ("frames", "events"):
        name = text.partition("=")[0].partition(".")[2].strip()  # a camera, spelt as it is
    return group + dot + name, value.split(":") if group == "silent_s" else value


def _refuse(is_wrong: object, reason: str) -> None:
    if is_wrong:
        raise InputError(reason)
