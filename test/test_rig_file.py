import re
from pathlib import Path

import numpy as np
import pytest
from small_bags import T0, image, info, packet, two_cameras, write_bag

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.rigs.rig_file import CameraEntry, LensEntry, PoseEntry, RigFile, read_rig_file

RIG = """version: 1
recording: bag
cameras:
  fast:
    events_topic: /event_camera/events
    lens: {fx: 50, fy: 51, cx: 16, cy: 12, distortion: [-1e-1, 0, 0, 0]}
    pose:
      parent: rig
      translation: [0.5, 0, 0]
      quaternion_xyzw: [0, 0, 0.707, 0.707]
"""


@pytest.fixture
def opened(tmp_path):
    """Opens a bag of cameras a and b, and of an event camera that publishes neither CameraInfo nor TF."""
    extra = [("/event_camera/events", T0, packet(frame_id="0293")), ("/a/image_rect", T0, image())]
    write_bag(tmp_path / "bag", [*two_cameras(2), *extra, ("/other/camera_info", T0, info(fx=99.0))])

    def open_with(text):
        (tmp_path / "rig.yaml").write_bytes(text.encode())
        return open_recording(tmp_path / "rig.yaml")

    return open_with


@pytest.mark.parametrize(
    "text",
    [
        RIG,
        "\ufeff" + RIG.replace("\n", "\r\n\r\n"),
        RIG.replace("  ", "\t"),
        RIG.replace(": ", ":\N{NO-BREAK SPACE}"),
        RIG.replace("events_topic: /", "Events Topic: ").replace("fx: 50", 'FX: "50"'),
        RIG.replace("quaternion_xyzw: [0, 0, 0.707, 0.707]", "rotation: [[0, -1, 0], [1, 0, 0], [0, 0, 1]]"),
    ],
)
def test_a_rig_file_supplies_what_a_driver_leaves_out(opened, text):
    recording = opened(text)
    assert recording.rig.names == ["a", "b", "fast"]
    fast = recording.rig.cameras[2]
    assert fast.lens == Lens(50, 51, 16, 12, "plumb_bob", (-0.1, 0, 0, 0))
    assert fast.world_from_camera[:3] == pytest.approx(np.array([[0, -1, 0, 1.5], [1, 0, 0, 0], [0, 0, 1, 0]]))
    assert "fast" in {getattr(message, "camera", None) for message in recording.messages()}


def test_a_rig_file_overrides_the_bag(opened, tmp_path):
    opened(RIG + "  a:\n    camera_info_topic: /other/camera_info\n    frame_id: rig\n  b: {frames_topic: false}")
    rig = open_recording(tmp_path / "bag", rig_file=tmp_path / "rig.yaml").rig
    assert rig.names == ["a", "fast"]
    assert (rig.cameras[0].lens.fx, rig.cameras[0].world_from_camera[0, 3]) == (99, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RIG.replace("translation", "translaton"), "cameras.fast.pose: unknown key 'translaton'; did you mean transl"),
        (RIG.replace("version: 1\n", ""), "version: Field required"),
        (RIG.replace("version: 1", "version: 2"), "version: Input should be 1"),
        (RIG + "  fast: {}", "line 11: fast is given twice"),
        (RIG + "  c: {frame_id: a}", "camera 'c' is not in the recording, which has a, b, fast"),
        (RIG + "  c: {frames_topic: false}", "camera 'c' is not in the recording"),
        (RIG + "  a: {video: a.mp4}", "cameras.a.video does not apply"),
        (
            RIG + "  a: {frames_topic: /a/image_rect, lens: {fx: 1, fy: 1, cx: 0, cy: 0, distortion: [1, 0, 0, 0]}}",
            "rectified",
        ),
        (RIG.replace("/event_camera/events", "/events"), "events_topic /events.*/event_camera/events"),
        (RIG.replace("0.707, 0.707", "1, 1"), "quaternion of length 1"),
        (RIG.replace("[0.5,", "[0, 5,"), "translation"),
        (RIG.replace("fx: 50", "fx: 50,5"), "unknown key '5'"),
        (RIG.replace("[-1e-1,", "[-0,1,"), "line 6: write -0,1 with a decimal point"),
        (RIG.replace("fx: 50", "fx: nan"), "lens.fx"),
        (RIG.replace("parent: rig", "parent: base"), "camera fast has no pose"),
        (RIG.replace("    events", "\tevents"), "has tabs"),
        ("", "must hold keys"),
    ],
)
def test_a_faulty_rig_file_is_refused_with_its_key(opened, text, cause):
    with pytest.raises(InputError, match=cause):
        opened(text)


def test_damaged_rig_files_raise_only_input_errors(opened):
    random, refused = np.random.default_rng(0), 0
    for _ in range(100):
        text = np.array(list(RIG))
        text[random.integers(len(text), size=2)] = random.choice(list("[]{}:,\n-&*!?|'0"), 2)
        try:
            opened("".join(text))
        except InputError:
            refused += 1
    assert refused > 80


def test_the_manual_has_valid_examples_and_every_key(tmp_path):
    manual = (Path(__file__).parents[1] / "docs/inputs.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "rig.yaml").write_text(example)
        assert read_rig_file(tmp_path / "rig.yaml").cameras
    for section in (RigFile, CameraEntry, LensEntry, PoseEntry):
        assert [key for key in section.model_fields if f"`{key}`" not in manual] == []
