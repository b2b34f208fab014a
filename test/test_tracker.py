"""The whole tracker, on small simulated scenes."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from rosbags.rosbag2 import Reader, Writer

from mer_tracker_ros import (
    Camera,
    Config,
    Depth,
    Events,
    Frame,
    InputError,
    Query,
    TrackArrays,
    Tracker,
    TrackState,
    open_recording,
    track,
)
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth, aligned
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.sync.measurements import EventStep

FIELDS = ("position", "velocity", "cov", "visible", "state")
VGA = {"width": 640, "height": 480, "moving_points": 160, "duration_s": 0.25}


def scores(scene, **options):
    tracks = track(scene / "bag", **{"queries": scene / "queries.csv"} | options)
    return score_3d(Truth.read(scene / "truth.npz"), tracks)


def pushed(scene, change=lambda message: message, queries=None):
    recording = open_recording(scene / "bag")
    tracker = Tracker(recording.rig, queries=read_queries(scene / "queries.csv") if queries is None else queries)
    messages = filter(None, map(change, recording.messages()))
    ticks = [tick for message in messages for tick in tracker.push(message)] + tracker.finish()
    return TrackArrays.from_ticks(ticks, TrackHeader.of(recording.rig))


def in_pixels(truth):
    ticks, cameras = truth.query_tick, truth.arrays["query_camera"]
    return [
        Query(
            int(n),
            int(truth.t_ns[tick]),
            tuple(truth.arrays["uv"][tick, camera, n].tolist()),
            truth.arrays["cameras"][camera],
        )
        for n, tick, camera in zip(truth.ids, ticks, cameras, strict=True)
    ]


@pytest.fixture(scope="module")
def depth_scene(tiny_scene):
    return tiny_scene(**VGA, frames={"depth": True})


@pytest.fixture(scope="module")
def rotor_scene(tiny_scene):
    return tiny_scene(**VGA, kind="rotor")


def test_follows_thrown_bodies_and_events_help(depth_scene):
    fused = scores(depth_scene, use_depth=False)
    frames_alone = scores(depth_scene, use_depth=False, cameras=["rgb0", "rgb1", "rgb2", "rgb3"])
    assert fused["AJ"] > 85
    assert fused["still_AJ"] > 95
    assert fused["inside_95pct_ellipsoid_pct"] > 85
    assert fused["AJ"] - 10 > frames_alone["AJ"] > 40


def test_velocities_are_those_of_the_truth(depth_scene):
    truth, tracks = (
        Truth.read(depth_scene / "truth.npz"),
        track(depth_scene / "bag", queries=depth_scene / "queries.csv"),
    )
    expected = np.gradient(truth.position, 1 / 150, axis=0)[12:-1, truth.moving]
    found = aligned(tracks, tracks.velocity, truth.t_ns, truth.ids)[12:-1, truth.moving]
    assert np.nanmedian(np.linalg.norm(found - expected, axis=-1)) < 0.1 * np.median(np.linalg.norm(expected, axis=-1))


@pytest.mark.parametrize(
    "changes",
    [
        {"moving_rig": True, "fisheye": True},
        {"frames": {"triggered": False}, "events": {"lost_packets": 0.03, "packet_ms": 4, "hot_pixels": 20}},
        {"silent_s": {"event0": (0.15, 9), "rgb1": (0.12, 9)}},
        {"rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 3},
        {"scale": 5},
    ],
    ids=["moving fisheye rig", "free-running and lossy", "two dead cameras", "three DAVIS", "room"],
)
def test_other_rigs(tiny_scene, changes):
    found = scores(tiny_scene(**{"width": 400, "height": 300, "kind": "rotor", "duration_s": 0.25} | changes))
    assert found["AJ"] > (55 if "scale" in changes else 80)  # the scores' distances are not scaled
    assert found["still_AJ"] > 90


def test_frames_that_come_late_still_correct_the_tracks(rotor_scene):
    def late(message):
        return replace(message, arrival_ns=message.arrival_ns + 60_000_000) if isinstance(message, Frame) else message

    recording = open_recording(rotor_scene / "bag")
    messages = sorted(map(late, recording.messages()), key=lambda message: message.arrival_ns or 0)
    ticks = Tracker(recording.rig, queries=read_queries(rotor_scene / "queries.csv")).run(messages)
    tracks = TrackArrays.from_ticks(ticks, TrackHeader.of(recording.rig))
    assert score_3d(Truth.read(rotor_scene / "truth.npz"), tracks)["AJ"] > 80


def test_pixel_queries_are_lifted_by_depth(depth_scene):
    assert scores(depth_scene, queries=in_pixels(Truth.read(depth_scene / "truth.npz")))["AJ"] > 80


def test_pixel_queries_are_lifted_by_stereo(rotor_scene):
    assert scores(rotor_scene, queries=in_pixels(Truth.read(rotor_scene / "truth.npz")))["AJ"] > 65


def test_one_camera_with_depth_tracks_in_3d(depth_scene):
    truth = Truth.read(depth_scene / "truth.npz")
    queries = [query for query in in_pixels(truth) if query.camera == "rgb0"]
    tracks = track(depth_scene / "bag", queries=queries, cameras=["rgb0"])
    error_m = np.linalg.norm(aligned(tracks, tracks.xyz, truth.t_ns, truth.ids) - truth.position, axis=-1)
    assert np.nanmedian(error_m[:, truth.moving]) < 0.03


def test_without_queries_it_chooses_moving_points_first(rotor_scene):
    tracks = track(rotor_scene / "bag", max_points=80)
    speed = np.linalg.norm(tracks.velocity[-5], axis=-1)
    assert (tracks.state != TrackState.ABSENT).sum(axis=1).max() <= 80
    assert (speed > 0.1).sum() > 40 > (speed == 0).sum()


def test_threads_and_feeding_do_not_change_the_tracks(tiny_rig):
    by_hand, threaded = pushed(tiny_rig), track(tiny_rig / "bag", queries=tiny_rig / "queries.csv")
    for field in ("t_ns", *FIELDS):
        np.testing.assert_array_equal(getattr(by_hand, field), getattr(threaded, field))


def cut_bag(source, target, end_ns):
    with Reader(source) as reader, Writer(target, version=9) as writer:
        copies = {
            old.id: writer.add_connection(old.topic, old.msgtype, msgdef=old.msgdef.data, rihs01=old.digest)
            for old in reader.connections
        }
        for connection, t_ns, data in reader.messages(stop=end_ns):
            writer.write(copies[connection.id], t_ns, data)


@pytest.mark.parametrize("cut_ms", [171.3, 210.01, 243.4, 309.9])
@pytest.mark.parametrize(
    ("scene", "has_queries", "fusion"),
    [("tiny_rig", *case) for case in ((True, "auto"), (False, "auto"), (True, "mer"), (False, "mer"))]
    + [("tiny_davis", False, "auto")],
)
def test_cutting_a_bag_short_changes_no_sample_10_ms_before_the_cut(
    request, tmp_path, scene, has_queries, fusion, cut_ms
):
    scene = request.getfixturevalue(scene)
    queries = scene / "queries.csv" if has_queries else None
    cut_ns = int(Truth.read(scene / "truth.npz").t_ns[0]) + round((cut_ms - 100) * 1e6)
    cut_bag(scene / "bag", tmp_path / "cut", cut_ns)
    whole, cut = (track(bag, queries=queries, fusion=fusion) for bag in (scene / "bag", tmp_path / "cut"))
    early = np.flatnonzero(whole.t_ns < cut_ns - 10_000_000)
    assert cut.t_ns[-1] <= cut_ns < whole.t_ns[-1]
    assert np.isfinite(whole.position[early[-1]]).any()
    np.testing.assert_array_equal(cut.t_ns[early], whole.t_ns[early])
    for field in FIELDS:
        found = aligned(cut, getattr(cut, field), whole.t_ns[early], cut.ids)
        np.testing.assert_array_equal(found, aligned(whole, getattr(whole, field), whole.t_ns[early], cut.ids))
    assert np.isnan(whole.position[early][:, ~np.isin(whole.ids, cut.ids)]).all()


def test_without_evidence_a_track_coasts_grows_uncertain_is_lost_and_ends(tiny_rig):
    recording, truth = open_recording(tiny_rig / "bag"), Truth.read(tiny_rig / "truth.npz")
    tracker = Tracker(recording.rig, queries=read_queries(tiny_rig / "queries.csv"))
    ticks = [tick for message in recording.messages() for tick in tracker.push(message)]
    point = next(n for n in truth.ids[truth.moving] if ticks[-1].visible[ticks[-1].ids == n].any())
    later = tracker.advance(recording.end_ns + 3 * 10**9)
    states = [int(tick.state[tick.ids == point].sum()) for tick in later]
    assert list(dict.fromkeys(states))[-3:] == [TrackState.PREDICTED, TrackState.LOST, TrackState.ABSENT]
    spread = [np.trace(tick.cov[tick.ids == point][0]) for tick in later[5:] if point in tick.ids]
    assert spread[0] < spread[10] < spread[-1]
    assert not later[30].visible.any()


def test_points_can_be_added_late_and_removed(tiny_rig):
    recording, truth = open_recording(tiny_rig / "bag"), Truth.read(tiny_rig / "truth.npz")
    queries = [query for query in read_queries(tiny_rig / "queries.csv") if query.t_ns == truth.t_ns[0]]
    tracker, point, ticks = Tracker(recording.rig, queries=queries), queries[0].id, []
    for message in recording.messages():
        if (new := tracker.push(message)) and new[0].t_ns <= truth.t_ns[24] <= new[-1].t_ns:
            tracker.add_queries([Query(1000, int(truth.t_ns[20]), tuple(truth.position[20, point]))])
            tracker.remove_points([point])
        ticks += new
    last = next(tick for tick in ticks if tick.t_ns == truth.t_ns[32])
    assert point not in last.ids
    assert np.linalg.norm(last.position[last.ids == 1000] - truth.position[32, point]) < 0.026


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (Query(1, 0, (0.0, 0.0, 1.0)), "already in use"),
        (Query(2, 0, (0.0, np.nan, 1.0)), "finite"),
        (Query(2, 0, (5.0, 5.0)), "x, y and z"),
        (Query(2, 0, (5.0, 500.0), "rgb0"), "outside rgb0's 240x180"),
        (Query(2, 0, (5.0, 5.0), "left"), "no camera 'left'"),
    ],
)
def test_bad_queries_are_refused_with_the_cause(tiny_rig, query, cause):
    tracker = Tracker(open_recording(tiny_rig / "bag").rig, Config(), [Query(1, 0, (0.0, 0.0, 1.0))])
    with pytest.raises(InputError, match=cause):
        tracker.add_queries([query])


def test_awkward_queries_are_tracked(tiny_rig):
    """The same point twice, a row, a flat grid, a point in a camera and one far away."""
    truth, rig = Truth.read(tiny_rig / "truth.npz"), open_recording(tiny_rig / "bag").rig
    grid = [(0.3 + 0.02 * x, 0.3 + 0.02 * y, 0) for x in range(5) for y in range(5)]
    row, eye = [(-0.4 + 0.02 * x, -0.4, 0) for x in range(6)], rig.cameras[0].world_from_camera[:3, 3]
    places = [*grid, *row, *[(0.5, -0.5, 0)] * 5, eye, (1e4, 0, 0)]
    tracks = pushed(tiny_rig, queries=[Query(n, int(truth.t_ns[0]), tuple(xyz)) for n, xyz in enumerate(places)])
    np.testing.assert_allclose(tracks.xyz[tracks.t_ns == truth.t_ns[3]][0], places, atol=1e-3)
    assert np.isfinite(tracks.cov[-1]).all()


@pytest.mark.parametrize(("cameras", "fusion"), [(None, "mer"), (["rgb0"], "auto"), (["event0"], "auto")])
def test_warming_up_leaves_nothing_to_compile(depth_scene, cameras, fusion):
    program = f"""
import sys
from numba.core import dispatcher
from mer_tracker_ros import Config, Tracker, open_recording

recording = open_recording(sys.argv[1], cameras={cameras}, use_depth={cameras is None})
tracker = Tracker(recording.rig, Config(fusion="{fusion}"))
tracker.warm_up()
compile = dispatcher.Dispatcher.compile
dispatcher.Dispatcher.compile = lambda self, signature: print(self.__name__) or compile(self, signature)
print(max(len(tracks.ids) for tracks in tracker.run(recording.messages())) > 20)
"""
    run = subprocess.run([sys.executable, "-c", program, depth_scene / "bag"], capture_output=True, text=True)
    assert run.stdout.split() == ["True"], run.stderr


def test_the_accurate_preset_smooths_the_same_ticks(depth_scene):
    options = {
        "queries": depth_scene / "queries.csv",
        "use_depth": False,
        "cameras": ["rgb0", "rgb1", "rgb2", "event0"],
    }
    causal, smoothed = (
        track(depth_scene / "bag", preset=preset, fusion="geometric", **options) for preset in ("realtime", "accurate")
    )
    np.testing.assert_array_equal(causal.t_ns, smoothed.t_ns)
    np.testing.assert_array_equal(causal.state, smoothed.state)
    truth = Truth.read(depth_scene / "truth.npz")
    assert score_3d(truth, smoothed)["MTE_cm"] < score_3d(truth, causal)["MTE_cm"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (Frame("rgb0", 0.5, np.zeros((180, 240), np.uint8)), "whole nanoseconds"),
        (Events("event0", np.array([0.07]), *np.ones((3, 1), int)), "whole nanoseconds"),
        (Depth("rgb0", 0, np.ones((180, 240), np.uint16)), "in metres"),
    ],
)
def test_messages_in_other_units_are_refused(tiny_rig, message, cause):
    with pytest.raises(InputError, match=cause):
        Tracker(open_recording(tiny_rig / "bag").rig).push(message)


def test_unsigned_times_give_the_same_tracks(tiny_rig):
    unsigned = pushed(tiny_rig, lambda one: replace(one, t_ns=np.uint64(one.t_ns)) if isinstance(one, Frame) else one)
    np.testing.assert_array_equal(unsigned.xyz, pushed(tiny_rig).xyz)


@pytest.mark.parametrize("pose", [np.eye(4)[:3], np.zeros((4, 4)), np.diag([2, 2, 2, 1]), np.diag([1, -1, 1, 1])])
def test_a_pose_must_be_rigid(pose):
    with pytest.raises(InputError, match="rotation and translation"):
        Camera("a", 64, 48, world_from_camera=pose, has_frames=True)


def test_a_run_without_tracks_says_why(tiny_rig, caplog):
    assert not len(track(tiny_rig / "bag", cameras=["rgb0", "event0"]).ids)
    assert "two frame cameras" in caplog.text
    with pytest.raises(InputError, match="no camera was chosen"):
        track(tiny_rig / "bag", cameras=[])


def processed(scene, change=lambda tick: tick, after_each=lambda tracker: None, **settings):
    recording = open_recording(scene / "bag")
    tracker, ticks = Tracker(recording.rig, Config(**settings), read_queries(scene / "queries.csv")), []
    for message in recording.messages():
        for tick in tracker.synchronizer.push(message):
            ticks.append(tracker.process(change(tick)))
            after_each(tracker)
    return TrackArrays.from_ticks(ticks, TrackHeader.of(recording.rig))


def test_doing_the_chores_early_changes_no_track(tiny_rig):
    def hurried(tick):
        return replace(tick, is_hurried=True)

    late, early = processed(tiny_rig, hurried), processed(tiny_rig, hurried, Tracker.do_chores)
    np.testing.assert_array_equal(late.xyz, early.xyz)


@pytest.mark.parametrize("saving", [{"effort": 0.9}, {"effort": 0.4}, {"is_hurried": True}])
def test_saving_time_costs_little_accuracy(depth_scene, saving):
    truth = Truth.read(depth_scene / "truth.npz")
    full, saved = processed(depth_scene), processed(depth_scene, lambda tick: replace(tick, **saving))
    assert not np.array_equal(full.xyz, saved.xyz, equal_nan=True)
    assert score_3d(truth, saved)["AJ"] > score_3d(truth, full)["AJ"] - 4


def test_at_a_kilohertz_each_tick_has_new_events_and_the_tracks_stay_as_good(depth_scene):
    truth, counts = Truth.read(depth_scene / "truth.npz"), []

    def count_events(tick):
        if truth.t_ns[15] < tick.t_ns < truth.t_ns[-3]:
            counts.append(sum(isinstance(step, EventStep) for step in tick.steps))
        return tick

    fast = processed(depth_scene, count_events, rate=1050)  # its ticks include the truth's
    assert len(counts) > 100 and min(counts) >= 1
    assert score_3d(truth, fast)["AJ"] > score_3d(truth, processed(depth_scene))["AJ"] - 2


@pytest.mark.parametrize("rate", [300, 1050])
def test_a_higher_rate_gives_the_same_tracks_at_the_same_ticks_and_new_evidence_between(tiny_rig, rate):
    def without_spares(tick):
        return replace(tick, steps=tuple(step for step in tick.steps if not getattr(step, "is_spare", False)))

    usual, fast = processed(tiny_rig), processed(tiny_rig, rate=rate)
    _, rows, fast_rows = np.intersect1d(usual.t_ns, fast.t_ns, return_indices=True)
    assert len(rows) > 40
    np.testing.assert_allclose(fast.xyz[fast_rows], usual.xyz[rows], atol=1e-4)
    coasting = processed(tiny_rig, without_spares, rate=rate)
    is_fresh = np.nan_to_num(fast.velocity - coasting.velocity).any(axis=(1, 2))
    is_moving = np.nan_to_num(fast.velocity).any(axis=(1, 2))
    is_moving[fast_rows] = False
    assert is_moving.sum() > 25 and is_fresh[is_moving].mean() > 0.8
