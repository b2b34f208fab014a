import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from mer_tracker_ros.cli.main import main
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.messages import EventPacket, Frame
from mer_tracker_ros.sim.spec import EventSpec, FrameSpec, SceneSpec
from mer_tracker_ros.sync.event_stream import EventStream

SMALL = ["--duration", "0.05", "--set", "width=96", "--set", "height=72"]
RIG_FILE = """
version: 1
cameras:
  left:
    lens: {fx: 80, fy: 80, cx: 48, cy: 36}
    pose: {translation: [5, 0, 0], quaternion_xyzw: [0, 0, 0, 1]}
  right:
    events_topic: /right/events
    lens: {fx: 60, fy: 60, cx: 47, cy: 35, model: equidistant, distortion: [0.01, 0, 0, 0]}
    pose: {translation: %s, quaternion_xyzw: %s}
"""


def simulate(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["simulate", *map(str, arguments)])
    return stop.value.code


def test_the_reference_scorer_accepts_the_truth(tiny_rig, shared, tmp_path):
    truth, reference = np.load(tiny_rig / "truth.npz"), np.load(shared / "reference/drop/truth.npz")
    for key in reference:
        assert (truth[key].ndim, truth[key].dtype.kind) == (reference[key].ndim, reference[key].dtype.kind)
    np.savez(tmp_path / "exact.npz", **{key: truth[key] for key in ("t_ns", "ids", "xyz", "visible")})
    command = [sys.executable, shared / "reference/score.py", tiny_rig / "truth.npz", tmp_path / "exact.npz"]
    scores = json.loads(subprocess.check_output(command))
    assert scores["AJ"] == scores["still_AJ"] == 100
    assert json.loads(subprocess.check_output([*command, "--seeded"]))["born_within_13mm_pct"] == 100


def test_a_suite_grows_without_redoing_or_overwriting(tmp_path, capsys):
    assert simulate(tmp_path, "--suite", "test", "--count", 1, *SMALL) == 0
    first = tmp_path / "000-thrown-plain/truth.npz"
    written_ns = first.stat().st_mtime_ns
    assert simulate(tmp_path, "--suite", "Test", "--count", 2, *SMALL) == 0
    assert len(open_recording(tmp_path / "001-rotor-plain/bag").rig.cameras) == 6
    assert simulate(tmp_path, "--suite", "train", "--count", 2, *SMALL) == 1
    assert "made with other settings" in capsys.readouterr().err
    assert first.stat().st_mtime_ns == written_ns


@pytest.mark.parametrize("pose", [("[5.1, 0, 0]", "[0, 0, 0, 1]"), ("[8, 0, 3]", "[0, -0.7071, 0, 0.7071]")])
def test_the_action_is_placed_in_front_of_a_users_rig(tmp_path, pose):
    (tmp_path / "rig.yaml").write_text(RIG_FILE % pose)
    assert simulate(tmp_path / "out", "--rig", tmp_path / "rig.yaml", *SMALL) == 0
    left, right = open_recording(tmp_path / "out/bag").rig.cameras
    assert (left.has_frames, left.has_events, right.has_frames, right.has_events) == (True, False, False, True)
    assert (right.lens.model, right.world_from_camera[:3, 3].tolist()) == ("equidistant", json.loads(pose[0]))
    truth = np.load(tmp_path / "out/truth.npz")
    assert (truth["visible_in"][0][:, truth["moving"]].mean(1) > 0.15).all()

    assert simulate(tmp_path / "copy", "--rig", tmp_path / "out/bag", "--duration", 0.05) == 0
    np.testing.assert_allclose(np.load(tmp_path / "copy/truth.npz")["xyz"], truth["xyz"], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--kind", "dance"], "kind"),
        (["--set", "events.treshold=0.2"], "events.treshold"),
        (["--set", "light=0,5"], "light"),
        (["--set", "light"], "KEY=VALUE"),
        (["--set", "width=8000", "--set", "height=8000"], "pixels"),
        (["--duration", "1e6"], "duration_s"),
        (["--suite", "exam"], "train, validation, test"),
        (["--suite", "test", "--seed", "1"], "own seeds"),
        (["--rig", "rig.yaml"], "does not suit 640x480"),
        (["--video", "rig.yaml.mp4"], "rig.yaml.mp4"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.yaml").write_text(RIG_FILE % ("[5.1, 0, 0]", "[0, 0, 0, 1]"))
    assert simulate("out", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["rig.yaml"]


def write_sliding_edge(path, file_fps):
    """Bright covers dark from the left, a pixel a frame."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), file_fps, (96, 32))
    for number in range(80):
        image = np.full((32, 96, 3), 60, np.uint8)
        image[:, : 8 + number] = 200
        writer.write(image)
    writer.release()


@pytest.mark.parametrize("source", ["true rate", "slow motion", "rig file"])
def test_high_rate_video_becomes_events_and_blurred_frames(tmp_path, capsys, source):
    write_sliding_edge(tmp_path / "fast.avi", 600 if source == "true rate" else 30)
    arguments, start_s = ["--video", tmp_path / "fast.avi"], 0
    if source == "slow motion":
        assert simulate(tmp_path / "out", *arguments) == 1
        assert "30 frames a second" in capsys.readouterr().err
        arguments += ["--video-fps", 600]
    if source == "rig file":
        arguments, start_s = ["--video", tmp_path / "rig.yaml"], 50
        (tmp_path / "t.csv").write_text("t\n" + "".join(f"{50 + number / 600}\n" for number in range(80)))
        (tmp_path / "rig.yaml").write_text("version: 1\ncameras: {side: {video: fast.avi, timestamps: t.csv}}")
    assert simulate(tmp_path / "out", *arguments, "--set", "events.noise_hz=0") == 0

    recording = open_recording(tmp_path / "out/bag")
    stream, messages = EventStream(recording.rig.cameras[0]), list(recording.messages())
    batches = [stream.push(message) for message in messages if isinstance(message, EventPacket)]
    t_ns, x, polarity = (np.concatenate([getattr(b, field) for b in batches]) for field in ("t_ns", "x", "polarity"))
    assert polarity.mean() > 0.95
    assert np.median(np.abs(x - (7.5 + 600 * (t_ns / 1e9 - start_s)))) < 0.6
    frames = [message for message in messages if isinstance(message, Frame)]
    assert len(frames) == 4
    for frame in frames:
        row = frame.image.mean(0)
        assert ((row > 75) & (row < 195)).sum() == 5  # six frames in 10 ms
        linear = row**2.2
        bright, dark = np.median(linear[row > 195]), np.median(linear[row < 75])
        covered_px = ((linear - dark) / (bright - dark)).sum()
        assert covered_px == pytest.approx(8 + 600 * (stream.frame_time_ns(frame.t_ns) / 1e9 - start_s), abs=0.6)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[1] / "docs/simulation.md").read_text(encoding="utf-8")
    for prefix, model in (("", SceneSpec), ("frames.", FrameSpec), ("events.", EventSpec)):
        for key, field in model.model_fields.items():
            if field.description:
                assert f"| `{prefix}{key}` | {str(field.default).lower().strip('{}')} | {field.description} |" in manual
