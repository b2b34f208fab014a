"""MER-Tracker's ablation on a simulated suite: python benchmarks/fusion_ablation.py FOLDER [test|validation]

The folder keeps the scenes and one run of the geometric tracker on each, which every row then starts from.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from mer_tracker_ros import TrackArrays
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.learning.mer.runs import make_runs, read_runs
from mer_tracker_ros.sim.suites import suite
from mer_tracker_ros.tracking.mer.cloud import Switches
from mer_tracker_ros.tracking.mer.fusion import MerFusion

SCORES = ("AJ", "delta_avg", "OA", "hidden_reported_pct", "inside_95pct_ellipsoid_pct", "median_95pct_radius_cm")
# Whether it reads the future, and the learned stage's parts; None is the geometric tracker.
ROWS = {
    "geometric": (False, None),
    "causal form": (False, Switches()),
    "network alone": (False, Switches(geometry=False)),
    "geometric, smoothed": (True, None),
    "RGB only": (True, Switches(events=False, interpolation=False, sampling=False, temporal=False)),
    "+ merging": (True, Switches(interpolation=False, sampling=False, temporal=False)),
    "+ interpolation": (True, Switches(sampling=False, temporal=False)),
    "+ sampling": (True, Switches(temporal=False)),
    "+ temporal neighbours": (True, Switches()),
}


def score(run, in_hindsight, switches):
    ticks = run.smoothed if in_hindsight else run.tracks
    if switches:
        fusion = MerFusion("", in_hindsight, switches)
        causal = [fusion.push(tracks, sighting) for tracks, sighting in run.replay()]
        ticks = fusion.reviewed(ticks) if in_hindsight else causal
    return score_3d(Truth.from_arrays(run.truth), TrackArrays.from_ticks(ticks, TrackHeader()))


def main(folder, name="test"):
    specs = suite(name)
    make_runs(Path(folder), specs, None, 1, None)
    runs, kinds = read_runs(Path(folder), list(specs), 1), [spec.kind for spec in specs.values()]
    print("", *SCORES, *dict.fromkeys(kinds), sep=" | ")
    for row, settings in ROWS.items():
        scores, by_kind = [score(run, *settings) for run in runs], defaultdict(list)
        for kind, found in zip(kinds, scores, strict=True):
            by_kind[kind].append(found["AJ"])
        means = [np.nanmean([found.get(key, np.nan) for found in scores]) for key in SCORES]
        print(row, *(f"{value:.2f}" for value in [*means, *map(np.mean, by_kind.values())]), sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
