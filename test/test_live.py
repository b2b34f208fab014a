"""What the nodes do with running cameras, without ROS. test/ros has the same over DDS."""

import dataclasses
import queue
import time
import weakref
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from mer_tracker_ros import Config, InputError, Lens, Tracker, Tracks, TrackState, open_recording
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.io.bags.bag_files import BagFiles, bag_parts
from mer_tracker_ros.io.bags.ros_types import EVENT_PACKET
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader
from mer_tracker_ros.live import settings
from mer_tracker_ros.live.backlog import MAX_WAITING_TICKS, Backlog, Handover, Run
from mer_tracker_ros.live.clock import StampClock
from mer_tracker_ros.live.consumers import StillFeatures, target_of
from mer_tracker_ros.live.feed import Feed
from mer_tracker_ros.live.pace import Pace
from mer_tracker_ros.live.passes import Pass
from mer_tracker_ros.live.remote import RemoteError, Server, StandIn
from mer_tracker_ros.live.session import Session
from mer_tracker_ros.live.shedding import MessageGate, without_overtaken_images
from mer_tracker_ros.live.wire import Decoder, Encoder
from mer_tracker_ros.messages import PartMotion
from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, FrameView, Tick, Viewpoint
from mer_tracker_ros.tracking.following import Stages

MS, S = 10**6, 10**9
VIEWPOINT = Viewpoint(np.zeros(14), np.eye(4), np.zeros((4, 4)), 640, 480)


class Loopback:
    name = "stage"

    def __init__(self, make_object):
        self.server, self._replies = Server(make_object), queue.SimpleQueue()

    def send(self, data):
        self._replies.put(memoryview(self.server.answer(data)))

    def receive(self, timeout_s):
        return self._replies.get_nowait()


def some_tracks(position, velocity=0.0, t_ns=S):
    count, dimensions = np.shape(position)
    velocity, states = np.broadcast_to(velocity, (count, dimensions)), np.full(count, TrackState.TRACKED)
    cov = np.zeros((count, dimensions, dimensions))
    return Tracks(
        t_ns, np.arange(count), np.array(position), velocity, cov, np.ones(count, bool), states, np.ones(count)
    )


def frame_step(camera, t_ns):
    return FrameStep(t_ns, (FrameView(camera, t_ns, VIEWPOINT, (), 0.03),))


class Rehearsal:
    """Plays a bag's records to a feed and a session, on a made-up wall clock."""

    def __init__(self, folder, fusion="auto", **inputs):
        with closing(BagFiles(bag_parts(folder / "bag"))) as bag:
            self.types, self.records = bag.types, list(bag.records(bag.types))
        self.feed = Feed(settings.InputSettings(max_backlog_ms=5000, **inputs), Config())
        self.session = Session(Config(fusion=fusion), settings.PointSettings(queries=str(folder / "queries.csv")))
        self.wall_ns, self.handed = time.time_ns(), []
        self.feed.advertise(self.types, self.wall_ns)
        self.wall_ns += 100 * S  # well past the host's, by which the start of tracking is timed

    def play(self, keep=lambda topic, at_s: True, slowness=1):
        ticks, start_ns, first_ns = [], self.wall_ns, self.records[0].record_ns
        for topic, record_ns, message in self.records:
            self.wall_ns = start_ns + (record_ns - first_ns) * slowness
            if not keep(topic, (record_ns - first_ns) / S):
                continue
            if topic.startswith("/tf"):
                for edge in ros_messages.transforms(message.transforms, topic == "/tf_static"):
                    self.feed.hear_transform(edge)
            else:
                self.feed.hear(topic, message, self.wall_ns, self.wall_ns)
            self.feed.coast(self.wall_ns)
            while handover := self.feed.take(self.session.run and self.session.run.number, 0):
                self.handed.append(handover.tick)
                ticks.append(self.session.process(handover))
        return ticks

    def wait(self, seconds):
        self.wall_ns += seconds * S
        self.feed.advertise(self.types, self.wall_ns)
        return "; ".join(status.trouble for status in self.feed.report(self.wall_ns))


def offline(folder, **options):
    recording = open_recording(folder / "bag")
    return list(
        Tracker(recording.rig, queries=read_queries(folder / "queries.csv"), **options).run(recording.messages())
    )


def test_values_cross_the_wire_unchanged_and_fit_for_kernels():
    value = {1: (None, 2**62, -0.5, "é", [True], {3}), "tick": Tick(5, (), (VIEWPOINT, None)), "state": TrackState.LOST}
    arrays = [np.float32(1.5), np.zeros((0, 3)), np.arange(6, dtype=np.int16).reshape(2, 3).T, np.array([np.nan])]
    decoded, decoded_arrays = Decoder().decode(Encoder().encode((value, arrays)))
    assert repr(decoded) == repr(value) and repr(decoded_arrays) == repr(arrays)
    assert all(one.flags.writeable and one.flags.c_contiguous and one.flags.aligned for one in decoded_arrays[1:])


def test_a_large_array_is_sent_again_only_when_it_changes_and_is_forgotten_with_its_original():
    encoder, decoder, image = Encoder(), Decoder(), np.zeros((480, 640), np.uint8)
    first = decoder.decode(encoder.encode(image))
    assert len(again := encoder.encode(image)) < 100 and decoder.decode(again) is first
    image[7, 7] = 1
    assert decoder.decode(encoder.encode(image))[7, 7] == 1 and not first.any()
    for _ in range(20):
        decoder.decode(encoder.encode(image.copy()))
    assert len(decoder._known) <= 2


def test_the_wire_builds_nothing_but_records_and_refuses_damage():
    with pytest.raises(TypeError, match="cannot be sent"):
        Encoder().encode(Path())
    data = Encoder().encode(Tick(5, (), (VIEWPOINT,)))
    with pytest.raises(InputError, match="not a record"):
        Decoder().decode(data.replace(b'"Tick"', b'"np"  '))
    rng = np.random.default_rng(0)
    for _ in range(500):
        damaged = bytearray(data[: rng.integers(1, len(data) + 200)])
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        try:
            assert isinstance(Decoder().decode(bytes(damaged)), Tick)
        except InputError as error:
            assert "cannot be read" in str(error)


def test_stages_behind_stand_ins_give_the_same_tracks(tiny_rig):
    names = [field.name for field in dataclasses.fields(Stages)]
    stages = Stages(**{name: StandIn(Loopback(lambda name=name: getattr(Stages(), name))) for name in names})
    for far, near in zip(offline(tiny_rig, stages=stages), offline(tiny_rig), strict=True):
        np.testing.assert_array_equal(far.position, near.position)


def test_a_stand_in_reports_a_failure_and_a_restart():
    link = Loopback(list)
    stand_in = StandIn(link)
    stand_in.append(3)
    assert stand_in.pop() == 3
    with pytest.raises(RemoteError, match="IndexError"):
        stand_in.pop()
    link.server = Server(list)
    with pytest.raises(RemoteError, match="restarted"):
        stand_in.copy()
    assert StandIn(link).copy() == []


@pytest.mark.parametrize("slowness", [1, 10])
def test_live_tracks_follow_the_offline_ones_at_any_speed(tiny_rig, slowness):
    expected = {tracks.t_ns: tracks for tracks in offline(tiny_rig)}
    ticks = [tracks for tracks in Rehearsal(tiny_rig).play(slowness=slowness) if len(tracks.ids)]
    errors_m = np.concatenate([np.linalg.norm(one.position - expected[one.t_ns].position, axis=1) for one in ticks])
    assert len(ticks) > 40 and np.median(errors_m) < 0.003


def test_a_tick_leaves_early_only_with_all_that_its_deadline_would_bring(tiny_rig):
    recording = open_recording(tiny_rig / "bag")
    patient, eager = (Tracker(recording.rig).synchronizer for _ in range(2))
    on_time, early, lead_ns = [], [], []
    for message in recording.messages():
        on_time += patient.push(message)
        early += eager.push(message)
        for tick in eager.ready():
            early.append(tick)
            lead_ns.append(tick.t_ns + 10 * MS - message.arrival_ns)
    contents = [
        [(tick.t_ns, [(step.t_ns, len(step.views)) for step in tick.steps]) for tick in ticks]
        for ticks in (on_time, early)
    ]
    assert contents[0] == contents[1][: len(on_time)]
    assert len(lead_ns) > len(on_time) / 2 and np.median(lead_ns) > 4 * MS


def test_late_tf_is_named_and_then_used(tiny_rig):
    rehearsal = Rehearsal(tiny_rig)
    assert not rehearsal.play(lambda topic, _: topic != "/tf_static")
    assert "not tracking yet: camera event1 has no pose" in rehearsal.wait(4)
    assert len(rehearsal.play()[-1].ids) > 50 and rehearsal.session.frame == "world"


def test_a_loop_starts_again_with_new_ids_and_a_dead_camera_is_named(tiny_rig):
    rehearsal = Rehearsal(tiny_rig)
    first = rehearsal.play()[-1]
    for _ in range(6):
        last = rehearsal.play(lambda topic, _: not topic.startswith("/event1"))[-1]
    assert last.ids.min() > first.ids.max() and len(last.ids) > 50
    assert rehearsal.wait(0).strip("; ") == "/event1/events is silent"


def test_a_camera_that_is_silent_from_the_start_is_left_out_after_a_while(tiny_rig):
    rehearsal = Rehearsal(tiny_rig)
    assert not rehearsal.play(lambda topic, _: not topic.startswith("/rgb3"))
    assert "/rgb3/image_raw/compressed is silent" in rehearsal.wait(3)
    assert len(rehearsal.feed.finding.rig.cameras) == 5


def test_a_second_camera_that_is_awaited_keeps_the_tracks_from_turning_2d(tiny_rig):
    rehearsal = Rehearsal(tiny_rig, cameras="rgb0, rgb1")
    rehearsal.play(lambda topic, _: not topic.startswith("/rgb1"))
    assert "not tracking yet: camera rgb1 has sent nothing" in rehearsal.wait(4)


def test_a_lens_that_changes_is_used_from_then_on(tiny_rig):
    rehearsal = Rehearsal(tiny_rig)
    topic, _, info = next(record for record in rehearsal.records if record.topic == "/rgb0/camera_info")
    zoomed = dataclasses.replace(info, k=info.k * [2, 1, 1, 1, 2, 1, 1, 1, 1])
    middle = len(rehearsal.records) // 2
    later = [record for record in rehearsal.records[middle:] if record.topic != topic]
    rehearsal.records[middle:] = [later[0]._replace(topic=topic, message=zoomed), *later]
    rehearsal.play()
    assert topic in rehearsal.feed.advertise(rehearsal.types, rehearsal.wall_ns)
    camera = rehearsal.session.rig.index("rgb0")
    assert [rehearsal.handed[at].viewpoints[camera].lens[0] for at in (5, -1)] == [info.k[0], 2 * info.k[0]]


def test_late_ms_brings_frames_on_another_clock_into_use(tiny_rig, tmp_path):
    (tmp_path / "rig.yaml").write_text("{version: 1, cameras: {rgb0: {late_ms: 5000}}}")
    rehearsal = Rehearsal(tiny_rig, rig=str(tmp_path / "rig.yaml"))
    for topic, _, message in rehearsal.records:
        if topic.startswith("/rgb0"):
            message.header.stamp.sec += 5
    plain = Rehearsal(tiny_rig).play()
    np.testing.assert_array_equal(rehearsal.play()[-1].position, plain[-1].position)


def test_one_camera_on_another_clock_does_not_move_time():
    clock = StampClock()
    for n in range(40):
        wall_ns = 100 * S + n * 33 * MS
        arrivals = [
            clock.arrival_ns(name, wall_ns - lag_ns, wall_ns, False) for name, lag_ns in (("a", MS), ("b", 50 * S))
        ]
        assert arrivals == [wall_ns, None] and not clock.has_jumped(wall_ns)
    assert clock.astray_s("b") == pytest.approx(-50)
    clock.coast(wall_ns + S)
    assert clock.now_ns == wall_ns + 33 * MS


def test_a_stall_is_not_taken_for_a_jump():
    clock = StampClock()

    def hear(names, stamp_ms, received_ms):
        arrivals = [
            clock.arrival_ns(name, 100 * S + stamp_ms * MS, 100 * S + received_ms * MS, False) for name in names
        ]
        assert not clock.has_jumped(100 * S + received_ms * MS)
        return arrivals

    for stamp_ms, received_ms in ((0, 600), (610, 611), (640, 641), (670, 1300), (1310, 1311), (1340, 1341)):
        assert all(hear("abc", stamp_ms, received_ms))
    hear("a", 1900, 1901)
    for stamp_ms in (1370, 1400, 1430):
        assert not any(hear("bc", stamp_ms, 1902))
    assert all(hear("abc", 1930, 1931))


def test_messages_that_have_waited_too_long_are_dropped_undecoded(tiny_rig):
    rehearsal = Rehearsal(tiny_rig)
    rehearsal.play()
    topic, _, packet = next(record for record in reversed(rehearsal.records) if record.topic == "/event0/events")
    rehearsal.feed.hear(topic, packet, rehearsal.wall_ns, rehearsal.wall_ns + 6 * S)
    statuses = {status.name: status for status in rehearsal.feed.report(rehearsal.wall_ns)}
    assert statuses[topic].figures["shed messages"] == 1 and "overloaded" in statuses["load"].trouble


def test_a_camera_is_not_blamed_for_what_was_shed(tiny_rig, caplog):
    rehearsal = Rehearsal(tiny_rig)
    hear, start_ns = rehearsal.feed.hear, rehearsal.wall_ns
    rehearsal.feed.hear = lambda topic, message, at_ns, _: hear(
        topic, message, at_ns, at_ns + 6 * S * (100 * MS < at_ns - start_ns < 300 * MS)
    )
    rehearsal.play()
    assert "overloaded" in rehearsal.wait(0) and "loses event packets" not in caplog.text


def test_a_backlog_stays_bounded_and_keeps_each_cameras_newest_frame():
    backlog, run = Backlog(max_wait_s=1000), Run(1, None, 1)
    for n in range(MAX_WAITING_TICKS + 1):
        backlog.put(run, Tick(n * MS, (EventStep(n * MS, ()), *[frame_step(n % 2, n * MS)] * (n < 20)), ()), 0)
    steps = [(type(step), step.t_ns // MS) for step in backlog.take(None, 0).tick.steps]
    assert steps == [(FrameStep, 18), (FrameStep, 19), *((EventStep, n) for n in range(101, 301))]
    assert backlog.shed_ticks == MAX_WAITING_TICKS and backlog.take(1, 0) is None


@pytest.mark.parametrize(("wait_s", "cameras", "is_hurried"), [(0.01, [0, 1], True), (0.05, [1], False)])
def test_a_late_tick_skips_the_frames_that_newer_ones_have_overtaken(monkeypatch, wait_s, cameras, is_hurried):
    backlog, run, now_s = Backlog(max_wait_s=0.1), Run(1, None, 1), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now_s[0])
    backlog.put(run, Tick(0, (frame_step(0, 0), frame_step(1, 0), depth := DepthView(0, 0, VIEWPOINT, None)), ()), 0)
    backlog.put(run, Tick(33 * MS, newer := (frame_step(0, 33 * MS),), ()), 0)
    now_s[0] = wait_s
    tick = backlog.take(1, 0).tick
    assert [step.views[0].camera for step in tick.steps[:-1]] == cameras and tick.steps[-1] is depth
    assert tick.is_hurried == is_hurried and backlog.take(1, 0).tick.steps == newer


def test_a_lasting_backlog_still_gives_some_frames():
    ticks = [Tick(t_ns, (frame_step(0, t_ns),), ()) for t_ns in range(0, S, 30 * MS)]
    kept_ns = [tick.t_ns for n, tick in enumerate(ticks) if without_overtaken_images(tick, ticks[n + 1 :]).steps]
    assert len(kept_ns) == 7 and np.diff(kept_ns).max() == 150 * MS


def test_late_messages_lose_every_other_frame_first_and_then_events_in_stretches():
    def dropped(kind, strains, tick_strain=0.0):
        gate = MessageGate()
        return [int(gate.drops("/a", kind, strain, tick_strain)) for strain in strains]

    assert dropped("frames", [0.1, 0.1, 0.3, 0.3, 0.9, 0.9, 1.1, 1.1]) == [0, 0, 1, 0, 1, 0, 1, 1]
    assert dropped("frames", [0, 0, 0, 0], tick_strain=0.5) == [1, 0, 1, 0]
    assert dropped("events", [0.3, 0.6, 0.8, 0.6, 0.4, 0.6], tick_strain=0.9) == [0, 0, 1, 1, 0, 0]
    assert dropped("depth", [0.9, 1.1]) == [0, 1]


def test_a_loop_is_noticed_at_the_first_frames_but_one_stray_stamp_each_is_none():
    clock = StampClock()
    for topic in "abcde":
        assert clock.arrival_ns(topic, 5 * S, 100 * S, topic == "a")
    for topic in "abc":
        assert not clock.arrival_ns(topic, S, 100 * S + MS, topic == "a") and not clock.has_jumped(100 * S + MS)
    assert not clock.arrival_ns("a", S + MS, 100 * S + 2 * MS, True) and clock.has_jumped(100 * S + 2 * MS)


def test_a_pass_is_timed_from_the_packet_that_closes_each_slice_and_scored_whatever_its_ids(tiny_rig):
    records, ticks = Rehearsal(tiny_rig).records, [tick for tick in offline(tiny_rig) if len(tick.ids)]
    truth, ids = Truth.read(tiny_rig / "truth.npz"), [query.id for query in read_queries(tiny_rig / "queries.csv")]
    shifted = [dataclasses.replace(tick, ids=tick.ids + 3 * (max(ids) + 1 - min(ids))) for tick in ticks]
    sent_ns, published_ns = np.array([record[1] for record in records]), np.array([one.t_ns + 9 * MS for one in ticks])
    played = Pass(records, sent_ns, shifted, published_ns)
    from_packet_ns, from_tick_ns = played.latencies_ns(open_recording(tiny_rig / "bag").rig, Config())[:-3].T
    assert (from_tick_ns == 9 * MS).all() and (from_packet_ns > 3 * MS).all() and (from_packet_ns < 6 * MS).all()
    assert played.aj(truth, ids) == score_3d(truth, TrackArrays.from_ticks(ticks))["AJ"]


def test_a_point_that_is_added_just_before_many_ticks_are_shed_still_starts(tiny_rig):
    run = Run(1, open_recording(tiny_rig / "bag").rig, 1)
    session = Session(Config(), settings.PointSettings(choose_points=False))
    viewpoints = (VIEWPOINT._replace(lens=Lens(500, 500, 320, 240).packed),) * len(run.rig.cameras)
    session.process(Handover(run, Tick(S, (), viewpoints), 0))
    ids = session.add([(0.0, 0.0, 1.0)], None, None) + session.add([(0.5, 0.0, 1.0)], None, S + 400 * MS)
    assert sorted(session.process(Handover(None, Tick(2 * S, (), viewpoints), 0)).ids) == ids


def test_a_reset_frees_the_old_tracker_and_what_waited_for_it(tiny_rig):
    backlog, run = Backlog(max_wait_s=1000), Run(1, open_recording(tiny_rig / "bag").rig, 1)
    backlog.put(run, Tick(S, (EventStep(S, ()),), (None,) * 6), 0)
    backlog.forget_measurements()
    handover, session = backlog.take(None, 0), Session(Config(), settings.PointSettings())
    assert handover.tick.steps == () and session.process(handover).t_ns == S
    old = weakref.ref(session._tracker)
    session.reset()
    assert old() is None


def test_a_player_waits_for_a_slow_tracker_but_not_for_a_dead_one(tiny_rig):
    records, naps = [record for record in Rehearsal(tiny_rig).records if record.topic == "/event0/events"], []

    def track_a_millisecond(_):
        pace.tick_ns += MS

    pace = Pace(Config(), {"/event0/events": EVENT_PACKET}, track_a_millisecond)
    pace.tick_ns = records[0].record_ns
    leads_ns = [ros_messages.stamp_ns(message) - pace.tick_ns for _, _, message in pace.of(records)]
    assert len(leads_ns) == len(records) and 20 * MS < max(leads_ns) < 100 * MS

    pace = Pace(Config(), {"/event0/events": EVENT_PACKET}, naps.append)
    pace.tick_ns = records[0].record_ns
    assert len(list(pace.of(records))) == len(records) and sum(naps) == pytest.approx(5, abs=0.1)


def test_the_learned_fusion_runs_live(tiny_rig):
    truth, rehearsals = Truth.read(tiny_rig / "truth.npz"), [Rehearsal(tiny_rig, fusion) for fusion in ("auto", "mer")]
    geometric, learned = (score_3d(truth, TrackArrays.from_ticks(one.play(), TrackHeader())) for one in rehearsals)
    assert 0 < abs(learned["AJ"] - geometric["AJ"]) < 3  # pictures this small leave it little to gain


def test_a_preset_that_reads_the_future_is_refused():
    assert settings.causal(Config()) == Config()
    with pytest.raises(InputError, match="preset accurate reads the future, so it cannot run live"):
        settings.causal(Config.model_construct(preset="accurate"))


def test_a_target_is_predicted_in_its_frame_and_ends_with_its_track():
    tracks = some_tracks([[1.0, 0, 0]], [0, 2.0, 0])
    part = PartMotion(0, np.eye(4), np.array([0, 0, 1.0]), np.array([0, 0, np.pi]))
    quarter_turn = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 5], [0, 0, 0, 1]])
    target = target_of(tracks, 0, part, False, 0.5, quarter_turn)
    assert target.t_ns == 1.5 * S and abs(target.quaternion_xyzw[2]) == pytest.approx(1)
    assert np.allclose([target.position_m, target.velocity_m_per_s], [[-1, 1, 5], [-2, 0, 0]])
    assert np.allclose(target_of(tracks, 0, part, True, 0.5, np.eye(4)).position_m, [0, 0, 0.5])
    tracks.state[0] = TrackState.LOST
    assert target_of(tracks, 0, part, False, 0, np.eye(4)) is None


def test_features_are_undistorted_and_of_still_points_only():
    lens = Lens(500, 500, 320, 240, distortion=(-0.2, 0, 0, 0, 0))
    tracks, features = (
        some_tracks([[0.4, 0, 2], [0, 0, 2], [0, 0, -2]], [[0, 0, 0], [1, 0, 0], [0, 0, 0]]),
        StillFeatures(lens),
    )
    moved = np.eye(4)
    moved[0, 3] = 0.2
    features.at(S, VIEWPOINT, tracks)
    seen = features.at(S + 100 * MS, VIEWPOINT._replace(camera_from_world=moved), tracks)
    assert seen.ids.tolist() == [0] and np.allclose([seen.normalised, seen.normalised_per_s], [[[0.3, 0]], [[1, 0]]])
    assert np.allclose(seen.pixels, [[320 + 150 * (1 - 0.2 * 0.09), 240]])

    pixels, features = np.random.default_rng(0).uniform(100, 380, (30, 2)), StillFeatures(Lens(500, 500, 320, 240))
    features.at(S, VIEWPOINT, some_tracks(pixels))
    later = some_tracks(pixels + np.where(np.arange(30)[:, None] < 5, (0, 9), (4, 0)), t_ns=S + 30 * MS)
    assert features.at(later.t_ns, VIEWPOINT, later).ids.tolist() == list(range(5, 30))


def test_the_manual_lists_every_parameter():
    manual = (Path(__file__).parents[1] / "docs" / "ros.md").read_text()
    assert [name for model in settings.MODELS for name in model.model_fields if f"`{name}`" not in manual] == []


def test_effort_falls_while_ticks_wait_and_returns_when_they_do_not(monkeypatch):
    backlog, run, now_s = Backlog(max_wait_s=0.1), Run(1, None, 1), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now_s[0])

    def effort_after(wait_s):
        backlog.put(run, Tick(0, (), ()), 0)
        now_s[0] += wait_s
        return backlog.take(1, 0).tick.effort

    assert [effort_after(0.004), effort_after(0.06)] == [1, 0.4]
    efforts = [effort_after(0.001) for _ in range(35)]
    assert efforts == sorted(efforts) and efforts[0] < 0.6 and efforts[-1] == 1
    assert backlog.is_hurried
    assert [effort_after(0.001) for _ in range(150)] == [1] * 150 and not backlog.is_hurried


def test_a_long_backlog_that_is_allowed_costs_no_effort(monkeypatch):
    backlog, now_s = Backlog(max_wait_s=5), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now_s[0])
    backlog.put(Run(1, None, 1), tick := Tick(0, (), ()), 0)
    now_s[0] = 4.0
    assert backlog.take(1, 0).tick == tick
