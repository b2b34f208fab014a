"""How well rigs are calibrated: python benchmarks/calibration.py board, or python benchmarks/calibration.py SUITE

The first calibrates simulated cameras from a waved board. The second tracks each scene of a suite with one fault in
its rig, with self-calibration off and on.
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.transform import Rotation

from mer_tracker_ros import Config, Frame, TrackArrays, Tracker, open_recording
from mer_tracker_ros.calibration.from_board import calibrate_rig
from mer_tracker_ros.calibration.sightings import find_sightings
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import take_inventory

sys.path.append(str(Path(__file__).parents[1] / "test"))
from waved_board import BOARD, write_waved_board

OFFSETS_MS = {"rgb0": 0, "event0": 3, "rgb1": -8}
LATE_NS = 8_000_000
TURN = np.eye(4)
TURN[:3, :3] = Rotation.from_rotvec([0.3, 0.4, 0], degrees=True).as_matrix()


def board_errors(seed):
    """By camera: degrees, millimetres and milliseconds."""
    with TemporaryDirectory() as folder:
        true = {
            camera.name: camera for camera in write_waved_board(Path(folder, "bag"), OFFSETS_MS, 10, 640, 480, seed)
        }
        recording = take_inventory(Path(folder, "bag"), None, None, False, 0, None).unplaced()
        sightings = find_sightings(recording.rig, recording.messages(), BOARD, recording.start_ns)
    order = [recording.rig.index(name) for name in OFFSETS_MS]
    fits = calibrate_rig([recording.rig.cameras[n] for n in order], [sightings[n] for n in order], BOARD)
    for name, fit in zip(OFFSETS_MS, fits, strict=True):
        error = np.linalg.solve(true[name].world_from_camera, true["rgb0"].world_from_camera @ fit.first_from_camera)
        turn_deg, shift_m = np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude()), np.linalg.norm(error[:3, 3])
        yield name, (turn_deg, 1000 * shift_m, abs(1000 * fit.late_s - OFFSETS_MS[name]))


def board():
    errors = [dict(board_errors(seed)) for seed in range(3)]
    print("| Camera | Rotation | Position | Time |\n|---|---|---|---|")
    for label, name in ("Frames", "rgb1"), ("Events", "event0"):
        worst = np.max([one[name] for one in errors], axis=0)
        print("| {} | {:.3f} degrees | {:.1f} mm | {:.2f} ms |".format(label, *worst))


def stamped_late(camera, messages):
    return replace(camera, late_ns=-LATE_NS), messages


def delivered_late(camera, messages):
    delayed = [
        replace(one, t_ns=one.t_ns + LATE_NS, arrival_ns=one.arrival_ns + LATE_NS)
        if isinstance(one, Frame) and one.camera == camera.name
        else one
        for one in messages
    ]
    return camera, sorted(delayed, key=lambda one: one.arrival_ns)


def turned(camera, messages):
    pose = camera.world_from_camera
    return None if pose is None else replace(camera, world_from_camera=pose @ TURN), messages


FAULTS = {
    "None": ("rgb1", lambda camera, messages: (camera, messages)),
    "`rgb1` stamped 8 ms late": ("rgb1", stamped_late),
    "`rgb1` stamped and delivered 8 ms late": ("rgb1", delivered_late),
    "`rgb1` turned by 0.5 degrees, in fixed rigs": ("rgb1", turned),
    "`event0` 8 ms late": ("event0", stamped_late),
}


def self_calibration(suite):
    scores, reports = {label: [] for label in FAULTS}, {label: [] for label in FAULTS}
    own_s = all_s = 0
    for scene in sorted(bag.parent for bag in suite.glob("*/bag")):
        recording, truth = open_recording(scene / "bag"), Truth.read(scene / "truth.npz")
        rig, recorded, queries = recording.rig, list(recording.messages()), read_queries(scene / "queries.csv")
        Tracker(rig).warm_up()  # or loading kernels would count as a stage's time
        for label, (name, fault) in FAULTS.items():
            faulty, messages = fault(rig.cameras[rig.index(name)], recorded)
            if faulty is None:
                continue
            cameras = tuple(faulty if camera.name == name else camera for camera in rig.cameras)
            off, on = (Tracker(replace(rig, cameras=cameras), Config(self_calibration=n), queries) for n in (0, 1))
            tracks = (TrackArrays.from_ticks(one.run(messages)) for one in (off, on))
            scores[label].append([score_3d(truth, one)["AJ"] for one in tracks])
            reports[label] += [error for error in on.calibration_errors() if str(error)]
            if label == "None":
                own_s, all_s = own_s + on.stage_seconds["self-calibration"], all_s + sum(on.stage_seconds.values())
    print("| Fault | Scenes | Off | On | Found in | As | Other cameras blamed |\n|---|---|---|---|---|---|---|")
    for label, (name, fault) in FAULTS.items():
        field, unit = ("turn_deg", "degrees") if fault is turned else ("late_ms", "ms")
        right = [error for error in reports[label] if error.camera == name and label != "None"]
        sizes = [getattr(error, field) for error in right if getattr(error, field)]
        span = f"{min(sizes):.2g} to {max(sizes):.2g} {unit}" if sizes else ""
        cells = len(scores[label]), *np.mean(scores[label], 0), len(sizes), span, len(reports[label]) - len(right)
        print("| {} | {} | {:.1f} | {:.1f} | {} | {} | {} |".format(label, *cells))
    print(f"\nOn sound rigs it takes {own_s / all_s:.0%} of the tracker's CPU time, reading apart.")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    board() if sys.argv[1] == "board" else self_calibration(Path(sys.argv[1]))
