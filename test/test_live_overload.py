"""What is given up when ticks or messages wait."""

import numpy as np
import pytest
from live_rehearsal import MS, VIEWPOINT, Rehearsal, S

from mer_tracker_ros import Config, Lens, open_recording
from mer_tracker_ros.live import settings
from mer_tracker_ros.live.backlog import MAX_WAITING_TICKS, Backlog, Handover, Run
from mer_tracker_ros.live.session import Session
from mer_tracker_ros.live.shedding import MessageGate, without_overtaken_images
from mer_tracker_ros.sync.measurements import DepthView, EventStep, FrameStep, FrameView, Tick


def frame_step(camera, t_ns):
    return FrameStep(t_ns, (FrameView(camera, t_ns, VIEWPOINT, (), 0.03),))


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


def test_a_point_that_is_added_just_before_many_ticks_are_shed_still_starts(tiny_rig):
    run = Run(1, open_recording(tiny_rig / "bag").rig, 1)
    session = Session(Config(), settings.PointSettings(choose_points=False))
    viewpoints = (VIEWPOINT._replace(lens=Lens(500, 500, 320, 240).packed),) * len(run.rig.cameras)
    session.process(Handover(run, Tick(S, (), viewpoints), 0))
    ids = session.add([(0.0, 0.0, 1.0)], None, None) + session.add([(0.5, 0.0, 1.0)], None, S + 400 * MS)
    assert sorted(session.process(Handover(None, Tick(2 * S, (), viewpoints), 0)).ids) == ids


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
