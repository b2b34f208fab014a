"""Scores and speed on recordings with truth, under several kinds of query: python benchmarks/reference.py FOLDER

FOLDER holds scenes, each with `bag/`, `queries.csv` and `truth.npz`. The first is also tracked at 1 kHz.
"""

import gc
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from mer_tracker_ros import Config, Depth, Query, TrackArrays, Tracker, open_recording, track
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.seeded import score_seeded
from mer_tracker_ros.evaluation.truth import Truth

WHOLE = "AJ OA still_AJ hidden_reported_pct claimed_but_5cm_off_pct inside_95pct_ellipsoid_pct median_95pct_radius_cm"


def timed(scene, **settings):
    """The tracks, and the median of three runs' speed in times real time."""
    recording, seconds = open_recording(scene / "bag"), []
    for _ in range(3):
        gc.freeze()
        began = time.perf_counter()
        tracks = track(scene / "bag", **settings)
        seconds.append(time.perf_counter() - began)
    return tracks, (recording.end_ns - recording.start_ns) / 1e9 / statistics.median(seconds)


def in_pixels(truth):
    cameras, uv = truth.arrays["cameras"].tolist(), truth.arrays["uv"]
    named = truth.arrays["query_camera"].tolist()
    for n, (query, camera) in enumerate(zip(truth.queries(), named, strict=True)):
        name = camera if isinstance(camera, str) else cameras[camera]
        yield Query(query.id, query.t_ns, tuple(uv[truth.query_tick[n], cameras.index(name), n].tolist()), name)


def at_scale(scene, truth, scale):
    """Tracks a world whose lengths are all `scale` times as long, and gives the tracks in the real one."""
    recording, stretch = open_recording(scene / "bag"), np.ones((4, 4))
    stretch[:3, 3] = scale
    cameras = tuple(replace(one, world_from_camera=stretch * one.world_from_camera) for one in recording.rig.cameras)
    queries = [replace(one, position=tuple(scale * x for x in one.position)) for one in truth.queries()]
    messages = (replace(m, depth_m=scale * m.depth_m) if isinstance(m, Depth) else m for m in recording.messages())
    tracks = TrackArrays.from_ticks(Tracker(replace(recording.rig, cameras=cameras), Config(), queries).run(messages))
    return replace(tracks, position=tracks.position / scale, cov=tracks.cov / scale**2)


def on_ticks_of(truth, tracks):
    """Each tick's nearest sample, carried to it by its velocity."""
    rows = np.abs(truth.t_ns[:, None] - tracks.t_ns).argmin(1)
    samples = {name: getattr(tracks, name)[rows] for name in ("position", "velocity", "cov", "visible", "state")}
    samples["position"] += samples["velocity"] * (truth.t_ns - tracks.t_ns[rows])[:, None, None] / 1e9
    return replace(tracks, t_ns=truth.t_ns, **samples)


def figures(scene):
    truth = Truth.read(scene / "truth.npz")
    frame_cameras = [camera.name for camera in open_recording(scene / "bag").rig.cameras if not camera.has_events]
    cases = {
        "All queries": (truth, {}),
        "At 300 Hz": (truth, {"rate": 300}),
        "Every 16th": (truth.only(np.arange(len(truth.ids)) % 16 == 0), {}),
        "In mid-flight": (truth.only(truth.query_tick > 0), {}),
        "In pixels": (truth, {"queries": list(in_pixels(truth))}),
        "Frame cameras only": (truth, {"cameras": frame_cameras}),
        "Causal learned fusion": (truth, {"fusion": "mer"}),
        "Geometric, smoothed": (truth, {"preset": "accurate", "fusion": "geometric"}),
        "Accurate": (truth, {"preset": "accurate"}),
    }
    for name, (wanted, settings) in cases.items():
        tracks, speed = timed(scene, **{"queries": wanted.queries()} | settings)
        scores = score_3d(wanted, tracks)
        yield from ((f"{name}: {key}", scores.get(key, np.nan)) for key in WHOLE.split())
        yield f"{name}: times real time", speed
    for scale in (0.2, 5):
        yield f"Lengths times {scale}: AJ", score_3d(truth, at_scale(scene, truth, scale))["AJ"]
    tracks, speed = timed(scene)
    yield from ((f"No queries: {key}", value) for key, value in score_seeded(truth, tracks).items())
    yield "No queries: times real time", speed


def print_kilohertz(scene):
    truth = Truth.read(scene / "truth.npz")
    print(f"\n| Body of {scene.name} | AJ at 150 Hz | At 1 kHz | Times real time |\n|---|---|---|---|")
    for body in np.unique(truth.arrays["body"][truth.moving]):
        wanted = truth.only(np.flatnonzero(truth.arrays["body"] == body)[:16])
        slow = track(scene / "bag", queries=wanted.queries())
        fast, speed = timed(scene, queries=wanted.queries(), rate=1000)
        scores = (score_3d(wanted, tracks)["AJ"] for tracks in (slow, on_ticks_of(wanted, fast)))
        print("| {} | {:.1f} | {:.1f} | {:.2f} |".format(body, *scores, speed))


def main(folder):
    scenes = sorted(path.parent for path in folder.glob("*/truth.npz"))
    columns = [dict(figures(scene)) for scene in scenes]
    print("|", *(f"| {scene.name}" for scene in scenes), "| Mean |\n" + "|---" * (len(scenes) + 2) + "|")
    for name in columns[0]:
        row = [column.get(name, np.nan) for column in columns]
        print(f"| {name}", *(f"| {value:.2f}" for value in [*row, np.mean(row)]), "|")
    print_kilohertz(scenes[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
