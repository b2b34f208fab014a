"""Video-GMAE beside KLT and points that stay still: python benchmarks/gmae.py --help"""

import time
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import cv2
import numpy as np
import typer

from mer_tracker_ros import Camera, Config, Frame, Query, Rig, TrackArrays, open_recording
from mer_tracker_ros.evaluation.baseline.klt import klt_tracks
from mer_tracker_ros.evaluation.metrics import score_2d
from mer_tracker_ros.evaluation.resampling import positions_at
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.learning.gmae.simulated import HEIGHT, RATE_HZ, WIDTH, simulated_clip
from mer_tracker_ros.learning.gmae.tracker import CLIP_STEPS, ClipTracker

UNSEEN_SEEDS = range(3_000_000, 3_000_096, 3)
SCORES = ("AJ", "delta_avg", "OA")
Runs = Annotated[list[str] | None, typer.Argument(help="still, klt, or a --gmae mode with perhaps =WEIGHTS.")]
USUAL_RUNS = ["still", "klt", "zero-shot", "refined", "readout"]
app = typer.Typer(add_completion=False)


def tracked(run, rig, frames, queries, rate):
    header, (mode, _, weights) = TrackHeader.of(rig), run.partition("=")
    if mode == "still":
        places = np.tile([query.position for query in queries], (len(frames), 1, 1))
        t_ns, ids = np.array([frame.t_ns for frame in frames]), np.array([query.id for query in queries])
        return TrackArrays.from_positions(header, t_ns, ids, places, np.ones(places.shape[:2], bool))
    if mode == "klt":
        grey = [Frame(f.camera, f.t_ns, cv2.cvtColor(f.image, cv2.COLOR_BGR2GRAY), f.t_ns) for f in frames]
        recording = SimpleNamespace(rig=rig, start_ns=frames[0].t_ns, messages=grey.copy)
        return TrackArrays.from_ticks(klt_tracks(recording, queries, Config(rate=rate)), header)
    config = Config(tracker="gmae", gmae=mode, weights=weights, rate=rate)
    return TrackArrays.from_ticks(ClipTracker(rig, config, queries).run(frames), header)


@app.command()
def layers(runs: Runs = None, frames: int = 16, clips: int = len(UNSEEN_SEEDS)):
    """TAP-Vid scores of the moving points in unseen layered scenes."""
    rig, scenes = Rig((Camera("davis0", WIDTH, HEIGHT, has_frames=True),)), []
    for seed in UNSEEN_SEEDS[:clips]:
        images, arrays = simulated_clip(seed, length=frames)
        video = [Frame("davis0", t_ns, image) for t_ns, image in zip(arrays["t_ns"].tolist(), images, strict=True)]
        scenes.append((video, Truth.from_arrays(arrays).in_camera("davis0")))
    print("| Run", *SCORES, "CPU ms per frame |", sep=" | ")
    for run in runs or USUAL_RUNS:
        rows = []
        for video, truth in scenes:
            began = time.process_time()
            scores = score_2d(truth, tracked(run, rig, video, truth.queries("davis0"), RATE_HZ), WIDTH, HEIGHT)
            rows.append([*(scores[name] for name in SCORES), 1000 * (time.process_time() - began) / frames])
        means = (f"{mean:.1f}" for mean in np.mean(rows, 0)[:-1])
        print(f"| {run}", *means, f"{np.median(rows, 0)[-1]:.0f} |", sep=" | ", flush=True)


@app.command()
def board(folder: Annotated[Path, typer.Argument(help="Caliscope's calibration/extrinsic.")], runs: Runs = None):
    """Distances to a ChArUco board's detected corners, over the 15 frames after each 15th frame."""
    labels = np.loadtxt(folder / "CHARUCO" / "xy_CHARUCO.csv", delimiter=",", skiprows=1, usecols=(0, 1, 3, 4, 5))
    labels[:, 0] -= labels[:, 0].min()
    errors_px = {run: [] for run in runs or USUAL_RUNS}
    for camera in np.unique(labels[:, 1]):
        recording = open_recording(folder / f"cam_{camera:.0f}.mp4")
        video, corners = list(recording.messages(colour=True)), labels[labels[:, 1] == camera]
        for first in range(0, len(video) - 1, CLIP_STEPS):
            clip, starts = video[first : first + CLIP_STEPS + 1], corners[corners[:, 0] == first]
            queries = [Query(int(n), clip[0].t_ns, (u, v), clip[0].camera) for n, u, v in starts[:, 2:]]
            later = corners[(corners[:, 0] > first) & (corners[:, 0] < first + len(clip))]
            for run in errors_px if queries else ():
                tracks = tracked(run, recording.rig, clip, queries, 600)
                for number, _, n, u, v in later[np.isin(later[:, 2], starts[:, 2])]:
                    found = positions_at(tracks, min(video[int(number)].t_ns, tracks.t_ns[-1]))[tracks.ids == n][0]
                    errors_px[run].append(np.nan_to_num(np.hypot(*found - (u, v)), nan=np.inf))
    print("| Run | Median error, px | Within 8 px, % | Within 32 px, % | Samples |")
    for run, errors in errors_px.items():
        within = (f"{100 * np.less(errors, limit).mean():.0f}" for limit in (8, 32))
        print(f"| {run}", f"{np.median(errors):.1f}", *within, f"{len(errors)} |", sep=" | ")


if __name__ == "__main__":
    app()
