"""A simulated rig goes in over DDS, and PointTrack3D comes out."""

import re
import signal
import subprocess
import time

import numpy as np
import pytest
from ros_harness import FIVE_NODES, LATENCY_MS

from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.track_files import read_tracks
from mer_tracker_ros.live.backlog import MAX_WAITING_TICKS


@pytest.fixture(scope="module")
def offline_aj(tiny_rig, tmp_path_factory, kernels):
    """From the command that colcon installed."""
    out = tmp_path_factory.mktemp("offline") / "tracks.mcap"
    subprocess.run(
        [
            "mer-tracker",
            "track",
            tiny_rig / "bag",
            "--queries",
            tiny_rig / "queries.csv",
            "--out",
            out,
            "--latency-ms",
            str(LATENCY_MS),
        ],
        check=True,
    )
    return score_3d(Truth.read(tiny_rig / "truth.npz"), read_tracks(out))["AJ"]


@pytest.mark.parametrize("executables", [("tracker",), FIVE_NODES], ids=["one process", "five processes"])
def test_the_nodes_track_as_well_as_the_command(graph, tiny_rig, rig_file, offline_aj, executables):
    settings = {"rig": rig_file, "queries": tiny_rig / "queries.csv", "max_backlog_ms": 5000, "latency_ms": LATENCY_MS}
    for executable in executables:
        graph.start(executable, **settings)
    out, truth = graph.folder / "tracks.mcap", tiny_rig / "truth.npz"
    replay = graph.start("replay", bag=tiny_rig / "bag", out=out, truth=truth, **settings)
    assert replay.wait() == 0
    tracks = read_tracks(out)
    aj = score_3d(Truth.read(truth), tracks)["AJ"]
    print(f"AJ {aj:.1f} live, {offline_aj:.1f} offline")
    assert offline_aj > 20 and abs(aj - offline_aj) < 2
    assert re.search(f"scores: AJ {aj:.1f}", replay.log)
    assert tracks.header.frame == "world" and np.ptp(np.diff(tracks.t_ns)) <= 1


def test_one_camera_gives_2d_tracks(graph, tiny_davis):
    queries, out = tiny_davis / "queries.csv", graph.folder / "tracks.npz"
    graph.start("tracker", queries=queries, max_backlog_ms=5000)
    replay = graph.start("replay", bag=tiny_davis / "bag", out=out, queries=queries, truth=tiny_davis / "truth.npz")
    assert replay.wait() == 0 and read_tracks(out).header.frame == "davis0"
    assert float(re.search(r"scores: AJ ([\d.]+)", replay.log)[1]) > 20


def test_the_learned_matcher_is_a_parameter(graph, tiny_davis):
    from mer_tracker_ros import track

    bag, queries, out = tiny_davis / "bag", tiny_davis / "queries.csv", graph.folder / "tracks.npz"
    settings = {"queries": queries, "latency_ms": LATENCY_MS}
    graph.start("tracker", matcher="blinktrack", max_backlog_ms=5000, **settings)
    assert graph.start("replay", bag=bag, out=out, **settings).wait() == 0
    live, apart_px = read_tracks(out), {}
    for matcher in ("classic", "blinktrack"):
        offline = track(bag, matcher=matcher, **settings)
        _, mine, theirs = np.intersect1d(live.t_ns, offline.t_ns, return_indices=True)
        apart_px[matcher] = np.nanmean(np.abs(live.uv[mine] - offline.uv[theirs]).clip(0, 2))
    assert apart_px["blinktrack"] < 0.7 * apart_px["classic"]


def test_the_benchmark_reports_latency_accuracy_and_load(graph, tiny_rig):
    files = {"bag": tiny_rig / "bag", "queries": tiny_rig / "queries.csv", "truth": tiny_rig / "truth.npz"}
    benchmark = graph.start("benchmark", **files, passes=2, max_backlog_ms=5000)
    assert benchmark.wait() == 0
    from_packet_ms, from_tick_ms = map(float, re.findall(r"median ([\d.]+) ms", benchmark.log))
    assert 0 < from_packet_ms < from_tick_ms and "all else" in benchmark.log
    assert float(re.search(r"AJ of the passes +mean ([\d.]+)", benchmark.log)[1]) > 50


def test_ctrl_c_ends_a_node_that_is_starting_and_keeps_a_replay_so_far(graph, tiny_rig, rig_file):
    starting = graph.start("sim_driver")
    graph.until(lambda: "rendering" in starting.log)
    assert starting.interrupt() == 0
    ticks = graph.collect_tracks()
    graph.start("tracker", rig=rig_file)
    replay = graph.start("replay", bag=tiny_rig / "bag", speed=0.05)
    graph.until(lambda: len(ticks) > 10)
    assert replay.interrupt() == 0
    assert 0 < len(read_tracks(graph.folder / "tracks.partial.mcap").t_ns) < 60


def test_each_pass_of_a_looping_bag_is_tracked_with_new_ids(graph, tiny_rig, rig_file):
    ticks = graph.collect_tracks()
    tracker = graph.start("tracker", rig=rig_file, queries=tiny_rig / "queries.csv", max_backlog_ms=5000)
    graph.start("replay", bag=tiny_rig / "bag", loop=True)
    jumps = lambda: np.flatnonzero(np.diff([tick.t_ns for tick in ticks]) < 0) + 1  # noqa: E731
    graph.until(lambda: len(jumps()) >= 3)
    first, second, third = (ticks[at - 1] for at in jumps()[:3])
    assert len(second.ids) > 50 and second.ids.max() < third.ids.min() and first.ids.max() < second.ids.min()
    assert second.t_ns == third.t_ns and len(second.ids) == len(third.ids)
    assert np.median(np.linalg.norm(second.position - third.position, axis=1)) < 0.02
    assert "the stamps have jumped" in tracker.log


def test_the_simulated_driver_feeds_a_tracker_that_sheds_overload_and_says_so(graph, rig_file):
    ticks, began_ns = graph.collect_tracks(), time.time_ns()
    graph.start("sim_driver", rig=rig_file, sim_width=240, sim_height=180, sim_duration_s=0.3)
    tracker = graph.start("tracker", rig=rig_file, max_points=32)
    graph.until(lambda: len({tick.ids.min() for tick in list(ticks) if len(tick.ids)}) > 1)
    assert began_ns < ticks[-1].t_ns < time.time_ns()
    status = graph.until(lambda: graph.statuses["synchronizer: /event0/events"])[-1]
    assert {"rate (Hz)", "lost packets", "clock offset (s)", "clock drift (ppm)"} <= set(status)

    before_mb = tracker.memory_mb
    graph.statuses.clear()
    for _ in range(12):  # it gets a tenth of the time
        tracker.popen.send_signal(signal.SIGSTOP)
        time.sleep(0.45)
        tracker.popen.send_signal(signal.SIGCONT)
        time.sleep(0.05)
    loads = graph.statuses["synchronizer: load"]
    graph.until(lambda: any("overloaded" in load["message"] for load in list(loads)))
    assert "overloaded: shedding work" in tracker.log
    assert max(int(load["waiting ticks"]) for load in list(loads)) <= MAX_WAITING_TICKS
    assert tracker.memory_mb < before_mb + 150
    graph.statuses.clear()
    graph.until(lambda: float(graph.status("fusion_3d: tracks").get("latency from tick, median (ms)", 1e9)) < 1000)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"max_point": 3}, "did you mean max_points?"),
        ({"rate": -1}, "parameter rate"),
        ({"rig": "no.yaml"}, "no.yaml"),
        ({"preset": "accurate"}, "preset"),
    ],
)
def test_a_bad_parameter_is_named(graph, parameters, cause):
    tracker = graph.start("tracker", **parameters)
    assert tracker.wait() == 1 and cause in tracker.log
