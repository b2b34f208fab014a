"""mer-tracker demo"""

from pathlib import Path
from typing import Annotated, Any

import typer

from mer_tracker_ros.cli.evaluate import print_scores
from mer_tracker_ros.cli.summary import describe_cameras

SCENE: dict[str, Any] = {"kind": "thrown", "seed": 18, "duration_s": 0.6}


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the recording, tracks, video and report.")] = Path(
        "demo"
    ),
) -> None:
    """Simulate a rig, track it, and leave scores, a video and a report. Needs no data."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    from rich.console import Console

    from mer_tracker_ros.evaluation import suite
    from mer_tracker_ros.evaluation.pictures.render import render_video
    from mer_tracker_ros.io.recording import open_recording
    from mer_tracker_ros.io.track_files import open_tracks
    from mer_tracker_ros.jobs import run_jobs
    from mer_tracker_ros.sim.recordings import scene_settings, simulate_scene
    from mer_tracker_ros.sim.spec import SceneSpec
    from mer_tracker_ros.sim.stage import make_stage
    from mer_tracker_ros.tracker import Tracker

    spec, scene, video = SceneSpec(**SCENE), out / "scene", out / "tracks.mp4"
    out.mkdir(parents=True, exist_ok=True)
    with Console(stderr=True).status("Simulating, and compiling the tracker (about a minute the first time)") as status:
        # Compiling holds the GIL, so simulating at the same time takes a second process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            simulated = pool.submit(run_jobs, simulate_scene, {scene.name: scene_settings(spec)}, out)
            pool.shutdown(wait=False)  # an idle worker would answer Ctrl-C with a traceback
            Tracker(make_stage(spec, None).rig, queries=[]).warm_up()
            simulated.result()
        status.update("Tracking and scoring")
        results = suite.evaluate({spec.kind: suite.find_scenes(scene)[scene.name]}, out, ["tracker", "klt"], workers=1)
        status.update("Rendering")
        recording, tracks = open_recording(scene / "bag"), results[spec.kind]["tracker"]["tracks"]
        render_video(recording, open_tracks(tracks), video)

    print(f"Cameras  {describe_cameras(recording)}\n")
    print_scores(results)
    print(f"\nVideo    {video}\nReport   {out / suite.REPORT_NAME}\nTracks   {tracks}\nScene    {scene}")
