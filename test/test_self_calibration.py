"""One simulated scene, tracked with a rig that is wrong in one way at a time."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from mer_tracker_ros import Config, TrackArrays, Tracker, open_recording
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.sync.measurements import EventStep, Tick
from mer_tracker_ros.tracking.self_calibration.agreement import Agreement
from mer_tracker_ros.tracking.self_calibration.retiming import Retimer


@pytest.fixture(scope="module")
def scene(tiny_scene):
    return tiny_scene(seed=1_000_000, width=640, height=480, moving_points=200, duration_s=0.6)


def late(ms):
    return lambda camera: replace(camera, late_ns=-ms * 1_000_000)


def turned(degrees):
    turn = np.eye(4)
    turn[:3, :3] = cv2.Rodrigues(np.radians(degrees) * np.array([0.6, 0.8, 0]))[0]
    return lambda camera: replace(camera, world_from_camera=camera.world_from_camera @ turn)


def tracked(scene, names="", fault=None, by_hand=False, **settings):
    """AJ, what was found by camera, and the tracks."""
    recording = open_recording(scene / "bag")
    cameras = tuple(fault(camera) if camera.name in names else camera for camera in recording.rig.cameras)
    tracker = Tracker(replace(recording.rig, cameras=cameras), Config(**settings), read_queries(scene / "queries.csv"))
    if by_hand:
        ticks = [tick for message in recording.messages() for tick in tracker.push(message)] + tracker.finish()
    else:
        ticks = list(tracker.run(recording.messages()))
    tracks = TrackArrays.from_ticks(ticks, TrackHeader.of(recording.rig))
    found = {error.camera: error for error in tracker.calibration_errors() if str(error)}
    return score_3d(Truth.read(scene / "truth.npz"), tracks)["AJ"], found, tracks


@pytest.fixture(scope="module")
def clean(scene):
    return tracked(scene)


def test_a_sound_rig_is_left_exactly_as_it_is(scene, clean):
    assert clean[1] == {}
    np.testing.assert_array_equal(clean[2].xyz, tracked(scene, self_calibration=False)[2].xyz)


@pytest.mark.parametrize(
    ("name", "fault", "turn_deg", "late_ms"),
    [("rgb1", late(8), 0, 8), ("rgb1", turned(0.5), 0.5, 0), ("event0", late(8), 0, 8)],
)
def test_a_wrong_camera_is_named_measured_and_corrected(scene, clean, caplog, name, fault, turn_deg, late_ms):
    score, found, tracks = tracked(scene, name, fault)
    assert list(found) == [name] and f"camera {name} is" in caplog.text
    assert found[name].turn_deg == pytest.approx(turn_deg, abs=0.18)
    assert found[name].late_ms == pytest.approx(late_ms, abs=3 if "event" in name else 1.5)
    assert score > max(clean[0] - 6, tracked(scene, name, fault, self_calibration=False)[0] + 1)
    np.testing.assert_array_equal(tracks.xyz, tracked(scene, name, fault, by_hand=True)[2].xyz)


def test_frames_that_are_all_late_are_put_on_the_events_clock(scene):
    names = ["rgb0", "rgb1", "rgb2", "rgb3"]
    score, found, _ = tracked(scene, names, late(12))
    assert [found[name].late_ms for name in names] == pytest.approx([12] * 4, abs=3)
    assert score > tracked(scene, names, late(12), self_calibration=False)[0] + 10


def test_a_camera_past_correcting_is_named_and_left_out(scene, caplog):
    _, found, _ = tracked(scene, "rgb1", turned(6))
    assert [name for name, error in found.items() if error.is_left_out] == ["rgb1"]
    assert "camera rgb1 is left out" in caplog.text


def test_a_corrected_tick_is_as_hurried_as_it_was():
    tick = Tick(0, (EventStep(0, ()),), (None,), is_hurried=True, effort=0.5)
    corrected = Retimer().corrected(tick, np.array([[0, 0, 0, 0.004]]), ())
    assert corrected is not tick and (corrected.is_hurried, corrected.effort) == (True, 0.5)


@pytest.mark.parametrize(("agreeing", "outcasts"), [([80, 80, 80, 10], [3]), ([30, 30, 30, 4], [])])
def test_a_camera_is_blamed_only_while_most_others_fit(agreeing, outcasts):
    agreement = Agreement(["a", "b", "c", "d"])
    for _ in range(10):
        agreement.count(np.column_stack([np.arange(4), np.full(4, 100), agreeing]))
    assert list(agreement.outcasts) == outcasts
