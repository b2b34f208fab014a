"""What the nodes do with running cameras, without ROS. test/ros has the same over DDS."""

import dataclasses
import weakref
from pathlib import Path

import numpy as np
import pytest
from live_rehearsal import MS, Rehearsal, S, offline

from mer_tracker_ros import Config, InputError, Tracker, open_recording
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader
from mer_tracker_ros.live import settings
from mer_tracker_ros.live.backlog import Backlog, Run
from mer_tracker_ros.live.session import Session
from mer_tracker_ros.sync.measurements import EventStep, Tick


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


def test_a_reset_frees_the_old_tracker_and_what_waited_for_it(tiny_rig):
    backlog, run = Backlog(max_wait_s=1000), Run(1, open_recording(tiny_rig / "bag").rig, 1)
    backlog.put(run, Tick(S, (EventStep(S, ()),), (None,) * 6), 0)
    backlog.forget_measurements()
    handover, session = backlog.take(None, 0), Session(Config(), settings.PointSettings())
    assert handover.tick.steps == () and session.process(handover).t_ns == S
    old = weakref.ref(session._tracker)
    session.reset()
    assert old() is None


def test_the_learned_fusion_runs_live(tiny_rig):
    truth, rehearsals = Truth.read(tiny_rig / "truth.npz"), [Rehearsal(tiny_rig, fusion) for fusion in ("auto", "mer")]
    geometric, learned = (score_3d(truth, TrackArrays.from_ticks(one.play(), TrackHeader())) for one in rehearsals)
    assert 0 < abs(learned["AJ"] - geometric["AJ"]) < 3  # pictures this small leave it little to gain


def test_a_preset_that_reads_the_future_is_refused():
    assert settings.causal(Config()) == Config()
    with pytest.raises(InputError, match="preset accurate reads the future, so it cannot run live"):
        settings.causal(Config.model_construct(preset="accurate"))


def test_the_manual_lists_every_parameter():
    manual = (Path(__file__).parents[1] / "docs" / "ros.md").read_text()
    assert [name for model in settings.MODELS for name in model.model_fields if f"`{name}`" not in manual] == []
