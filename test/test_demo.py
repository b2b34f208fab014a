import json

import cv2
import pytest

from mer_tracker_ros.cli import demo
from mer_tracker_ros.cli.main import main


def test_the_demo_scores_the_tracker_beside_klt_and_leaves_a_video_and_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "SCENE", demo.SCENE | {"width": 320, "height": 240, "duration_s": 0.3})
    with pytest.raises(SystemExit) as stop:
        main(["demo", "--out", str(tmp_path)])
    assert stop.value.code == 0
    means = json.loads((tmp_path / "scores.json").read_text())["mean"]
    assert means["tracker"]["AJ"] > means["klt"]["AJ"] > 0
    printed = capsys.readouterr().out
    assert all(f"{means[run]['AJ']:.1f}" in printed for run in means)
    assert cv2.VideoCapture(str(tmp_path / "tracks.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) >= 45
    assert "klt" in (tmp_path / "report.html").read_text(encoding="utf-8")
