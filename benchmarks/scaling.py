"""How the cost grows with points, cameras and events: python benchmarks/scaling.py FOLDER

The scenes are simulated into FOLDER the first time, which takes about ten minutes of one core.
"""

import gc
import sys
import time
from pathlib import Path

from mer_tracker_ros import EventPacket, open_recording, track
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.jobs import run_jobs
from mer_tracker_ros.sim.recordings import scene_settings, simulate_scene
from mer_tracker_ros.sim.spec import SceneSpec
from mer_tracker_ros.sync.event_stream import EventStream

USUAL = SceneSpec(seed=901, duration_s=0.5, moving_points=192, still_points=64)
CHANGES = {
    "usual": {},
    "1-point": {"moving_points": 1, "still_points": 0},
    "2560-points": {"moving_points": 1920, "still_points": 640},
    "4096-points": {"moving_points": 3072, "still_points": 1024},
    "2-cameras": {"rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 2, "width": 346, "height": 260},
    "3-cameras": {"rgb_cameras": 2, "event_cameras": 1},
    "12-cameras": {"rgb_cameras": 8, "event_cameras": 4},
    "30-cameras": {"rgb_cameras": 20, "event_cameras": 10},
    "more-events": {"events.threshold": 0.05, "events.refractory_us": 0, "events.noise_hz": 100},
    "720p": {"width": 1280, "height": 720},
    "1080p-frames": {"width": 1920, "height": 1080, "event_cameras": 0},
}


def timed(scene):
    queries = read_queries(scene / "queries.csv")
    gc.freeze()
    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    tracks = track(scene / "bag", queries=queries)
    return time.perf_counter() - began_s, time.process_time() - began_cpu_s, tracks


def main(folder):
    jobs = {name: scene_settings(USUAL.changed(changes)) for name, changes in CHANGES.items()}
    run_jobs(simulate_scene, jobs, folder, workers=1)
    print("| Scene | Million events/s | CPU s per s | Times real time | AJ |\n|---|---|---|---|---|")
    for name in jobs:
        wall_s, cpu_s, tracks = sorted((timed(folder / name) for _ in range(3)), key=lambda run: run[0])[1]
        recording = open_recording(folder / name / "bag")
        length_s = (recording.end_ns - recording.start_ns) / 1e9
        figures = count_events(recording) / length_s / 1e6, cpu_s / length_s, length_s / wall_s
        aj = score_3d(Truth.read(folder / name / "truth.npz"), tracks)["AJ"]
        print("| {} | {:.0f} | {:.2f} | {:.2f} | {:.0f} |".format(name, *figures, aj), flush=True)


def count_events(recording):
    streams = {camera.name: EventStream(camera) for camera in recording.rig.cameras}
    packets = (message for message in recording.messages() if isinstance(message, EventPacket))
    return sum(len(streams[packet.camera].push(packet).t_ns) for packet in packets)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
