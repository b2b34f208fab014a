"""The 2D matchers on unseen simulated DAVIS scenes: python benchmarks/matchers_2d.py [speed]"""

import sys
import time
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import numpy as np

from mer_tracker_ros import Config, TrackArrays, Tracker
from mer_tracker_ros.evaluation.baseline.klt import klt_tracks
from mer_tracker_ros.evaluation.metrics import score_2d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.sim.layers import LayeredScene
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import SceneSpec
from mer_tracker_ros.sim.suites import suite
from mer_tracker_ros.tracking.planar import pipeline
from mer_tracker_ros.tracking.planar.fusion import Evidence
from mer_tracker_ros.tracking.planar.learned import LearnedMatcher
from mer_tracker_ros.tracking.planar.neighbours import Neighbours

ONE_DAVIS = {
    "rgb_cameras": 0,
    "event_cameras": 0,
    "davis_cameras": 1,
    "width": 346,
    "height": 260,
    "frames.depth": False,
}
LAYERED_SEEDS = range(3_000_000, 3_000_016)
SCORES = ("expected_feature_age", "delta_avg", "delta_occluded", "AJ", "inside_95pct_ellipsoid_pct")
EVERY_NTH_POINT = 2
POINT_COUNTS = (1, 64, 256, 1024, 4096)


class NaiveMatcher(LearnedMatcher):
    """No filter: each measurement replaces the position or the velocity, however doubtful it is."""

    def _record(self, evidence, what, rows, found, max_doubt):
        exact = found._replace(cov=np.broadcast_to(1e-4 * np.eye(2), found.cov.shape))
        super()._record(evidence, what, rows, exact, np.inf)
        return found.doubt < max_doubt


class NoNeighbours(Neighbours):
    def measure(self, t_ns, states, points, seen_ns, period_s):
        return Evidence.blank(t_ns, len(points))


def tracked(learned=LearnedMatcher, neighbours=Neighbours, **settings):
    def run(recording, queries):
        with mock.patch.multiple(pipeline, LearnedMatcher=learned, Neighbours=neighbours):
            tracker = Tracker(recording.rig, Config(**settings), queries)
        return tracker.run(recording.messages())

    return run


RUNS = {
    "BlinkTrack, events only": tracked(matcher="blinktrack", follow="events"),
    "BlinkTrack, frames only": tracked(matcher="blinktrack", follow="frames"),
    "BlinkTrack, naive fusion": tracked(NaiveMatcher, NoNeighbours, matcher="blinktrack"),
    "BlinkTrack, Kalman fusion without neighbours": tracked(LearnedMatcher, NoNeighbours, matcher="blinktrack"),
    "BlinkTrack, Kalman fusion": tracked(matcher="blinktrack"),
    "Classic, events only": tracked(matcher="classic", follow="events"),
    "Classic": tracked(matcher="classic"),
    "KLT": klt_tracks,
}


def table(title, scenes):
    scores, costs_s = defaultdict(list), defaultdict(list)
    for scene in scenes:
        camera, truth = scene.rig.cameras[0], Truth.from_arrays(scene.truth).in_camera("davis0")
        truth = truth.only(truth.ids % EVERY_NTH_POINT == 0)
        recording = SimpleNamespace(rig=scene.rig, start_ns=scene.start_ns, messages=list(scene.messages()).copy)
        for name, run in RUNS.items():
            began = time.process_time()
            ticks = list(run(recording, truth.queries(camera.name)))
            costs_s[name].append((time.process_time() - began) / sum(len(tick.ids) for tick in ticks))
            found = score_2d(
                truth, TrackArrays.from_ticks(ticks, TrackHeader.of(scene.rig)), camera.width, camera.height
            )
            scores[name].append([found.get(score, np.nan) for score in SCORES])
    print(f"\n| {title} | {' | '.join(SCORES)} | µs per update |\n{'|---' * (len(SCORES) + 2)}|")
    for name, rows in scores.items():
        age, *others = np.ma.masked_invalid(rows).mean(0).filled(np.nan)
        print(
            f"| {name} | {age:.3f}",
            *(f"{score:.1f}" for score in others),
            f"{1e6 * np.median(costs_s[name]):.0f} |",
            sep=" | ",
        )


def speed():
    """Times real time, from encoded events and decoded frames in memory. Three quarters of the points move."""
    print("| Camera | Matcher", *POINT_COUNTS, sep=" | ", end=" |\n")
    for width, height in ((346, 260), (1280, 720)):
        spec = SceneSpec(seed=902, duration_s=0.5, moving_points=6144, still_points=2048)
        scene = Simulation(spec.changed(ONE_DAVIS | {"width": width, "height": height}))
        messages, queries = list(scene.messages()), Truth.from_arrays(scene.truth).in_camera("davis0").queries("davis0")
        queries = [queries[n] for n in np.random.default_rng(0).permutation(len(queries))]
        for matcher, counts in (("classic", POINT_COUNTS), ("blinktrack", POINT_COUNTS[:3])):
            runs = ([paced(scene.rig, matcher, queries[:count], messages) for _ in range(3)] for count in counts)
            print(f"| {width}x{height} | {matcher}", *(f"{np.median(r):.1f}" for r in runs), sep=" | ", end=" |\n")


def paced(rig, matcher, queries, messages):
    tracker, began_s = Tracker(rig, Config(matcher=matcher), queries), time.perf_counter()
    return sum(1 for _ in tracker.run(messages)) / tracker.config.rate / (time.perf_counter() - began_s)


if __name__ == "__main__":
    if sys.argv[1:] == ["speed"]:
        speed()
    else:
        table("Layered scenes", map(LayeredScene, LAYERED_SEEDS))
        table("3D scenes", map(Simulation, suite("test", changes=ONE_DAVIS).values()))
