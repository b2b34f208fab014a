"""eval, render, view and export, through the command line."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from mer_tracker_ros.cli.main import main
from mer_tracker_ros.evaluation import suite
from mer_tracker_ros.evaluation.baseline.klt import klt_tracks
from mer_tracker_ros.evaluation.feature_age import read_pixel_tracks
from mer_tracker_ros.evaluation.left_out import score_left_out
from mer_tracker_ros.evaluation.pictures.colours import track_colours
from mer_tracker_ros.evaluation.pictures.render import render_pictures
from mer_tracker_ros.evaluation.pictures.viewer import trail_lines
from mer_tracker_ros.evaluation.report import write_report
from mer_tracker_ros.evaluation.results import result_against
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.track_files import TrackHeader, open_track_writer
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.sync.decoding import decoded

LATE_NS = 20_000_000


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder; with `fails`, checks that its one line says so."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=None):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == bool(fails), err
        assert not fails or (fails in err and err.count("\n") == 1), err
        return out

    return run


def exact(scene, camera=None):
    truth = Truth.read(scene / "truth.npz")
    return (
        truth.in_camera(camera).as_tracks(TrackHeader(camera, 2)) if camera else truth.as_tracks(TrackHeader("world"))
    )


def save(path, tracks):
    with open_track_writer(path, tracks.header) as writer:
        for tick in tracks:
            writer.write(tick)
    return path


def means(folder="evaluation"):
    with open(f"{folder}/scores.json") as file:
        return json.load(file)["mean"]


@pytest.fixture
def small_suite(tiny_rig, tmp_path):
    for name in "abc":
        shutil.copytree(tiny_rig, tmp_path / "suite" / name)
    return tmp_path / "suite"


def test_a_scene_gets_the_tracker_and_the_baselines(run, tiny_rig):
    out = run("eval", tiny_rig)
    scores = means()
    assert list(scores) == ["tracker", "klt", "held", "interpolated"] and "not a tracker" in out
    assert scores["interpolated"]["AJ"] > scores["held"]["AJ"] > scores["klt"]["AJ"] > 0
    assert f"{scores['tracker']['AJ']:.1f}" in out and "inside_95pct_ellipsoid_pct" in scores["tracker"]


def test_files_side_by_side(run, tiny_rig):
    tracks = exact(tiny_rig)
    save("a.mcap", tracks), save("b.npz", replace(tracks, position=tracks.position + np.float32([0.02, 0, 0])))
    for source in tiny_rig / "bag", tiny_rig / "truth.npz":
        assert "[bold]off" in run("eval", source, "a.mcap", "[bold]off=b.npz")
        assert {name: round(scores["AJ"]) for name, scores in means().items()} == {"a.mcap": 100, "[bold]off": 60}


def test_one_camera_is_scored_in_pixels(run, tiny_rig, tiny_davis):
    for source, options in (tiny_rig, ["--cameras", "rgb1"]), (tiny_davis, []):
        run("eval", source, *options, "--runs", "KLT, interpolated")
        assert means()["interpolated"]["MTE_px"] < 1 and 0 < means()["klt"]["expected_feature_age"] <= 1


def test_a_span_scores_only_its_own_ticks(run, tiny_rig):
    end_ns = open_recording(tiny_rig / "bag").start_ns + 200_000_000
    run("eval", tiny_rig, save("a.npz", exact(tiny_rig).between(None, end_ns)), "--duration", 0.2)
    assert means()["a.npz"]["AJ"] == 100


def test_a_left_out_camera_prefers_the_truth(run, tiny_rig):
    tracks = exact(tiny_rig)
    save("true.npz", tracks), save("frozen.npz", replace(tracks, position=tracks.position[[0] * len(tracks.t_ns)]))
    shutil.copytree(tiny_rig / "bag", "unlabelled")
    run("eval", "unlabelled", "true.npz", "frozen.npz", "--runs", "klt", "--leave-out", "rgb2")
    assert means()["true.npz"]["left_out_masked_RMSE"] < 0.8 * means()["frozen.npz"]["left_out_masked_RMSE"]
    assert means()["klt"]["left_out_samples"] > 0


def test_mistakes_are_named(run, tiny_rig):
    tracks = exact(tiny_rig)
    save("odom.npz", replace(tracks, header=TrackHeader("odom")))
    save("used.npz", replace(tracks, header=TrackHeader("world", 3, ("rgb0", "rgb1"))))
    shutil.copytree(tiny_rig / "bag", "unlabelled")
    run("eval", "unlabelled", fails="has no truth")
    run("eval", tiny_rig, "odom.npz", fails="in frame odom")
    run("eval", tiny_rig, "absent.npz", fails="absent.npz")
    run("eval", tiny_rig, "used.npz", "--leave-out", "rgb0", fails="rgb0 was used")
    run("eval", tiny_rig, "--leave-out", "event0", fails="no frames")
    run("eval", tiny_rig, "--runs", "magic", fails="no run 'magic'")
    run("eval", tiny_rig, "--runs", "klt", "--cameras", "event0,event1", fails="klt cannot be made")
    run("render", tiny_rig, "used.npz", "--out", "a.gif", fails=".mp4")
    run("export", "used.npz", "a.txt", fails="--recording and --camera")


def test_resuming_reuses_only_what_still_holds(run, small_suite, tmp_path, monkeypatch):
    def new_jobs(*options):
        before = {(path, path.stat().st_mtime_ns) for path in tmp_path.glob("evaluation/runs/*/job.json")}
        run("eval", small_suite, "--runs", "held", "--workers", 1, *options)
        after = {(path, path.stat().st_mtime_ns) for path in tmp_path.glob("evaluation/runs/*/job.json")}
        return "".join(sorted(path.parent.name[0] for path, _ in after - before))

    assert [new_jobs(), new_jobs(), new_jobs("--latency-ms", 5)] == ["abc", "", "abc"]
    shutil.rmtree(tmp_path / "evaluation")
    new_jobs()
    with (small_suite / "b/bag/metadata.yaml").open("a") as file:
        file.write("\n")
    assert new_jobs() == "b"
    learned = "--tracker", "gmae", "--weights", tmp_path / "weights"
    (tmp_path / "weights").mkdir()
    for content, expected in ("first", "abc"), ("first", ""), ("retrained", "abc"):
        (tmp_path / "weights/gmae.safetensors").write_text(content)
        assert new_jobs(*learned) == expected
    for module in "suite", "scene_run":
        monkeypatch.setattr(f"mer_tracker_ros.evaluation.{module}.code_fingerprint", lambda: "edited")
    assert new_jobs() == "abc"


def test_dask_gives_the_local_scores_though_a_worker_is_killed(small_suite, tmp_path):
    distributed = pytest.importorskip("distributed")
    scenes, runs = suite.find_scenes(small_suite), ["tracker", "klt"]
    suite.evaluate(scenes, tmp_path / "local", runs, workers=1)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=60)
            address = cluster.scheduler_address
            suite.evaluate(scenes, tmp_path / "dask", runs, scheduler=address, on_done=lambda _: workers[0].kill())
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert means(tmp_path / "dask") == means(tmp_path / "local")


def test_a_browser_draws_the_report_and_names_stay_text(tiny_rig, tmp_path):
    name = "</script><img src=x>"
    result = result_against(Truth.read(tiny_rig / "truth.npz"), exact(tiny_rig))
    write_report(tmp_path / "report.html", {name: {name: result}})
    page = (tmp_path / "report.html").read_text()
    assert name not in page and "//" not in page
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    command = ["chromium", *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + ["--dump-dom", (tmp_path / "report.html").as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<td>&lt;/script&gt;&lt;img src=x&gt;</td><td>100.0</td>" in drawn and '<canvas id="errors" width=' in drawn


def test_render_writes_a_picture_per_tick(run, tiny_rig, tiny_davis):
    for scene, camera, size in (tiny_rig, None, (960, 1920)), (tiny_davis, "davis0", (480, 1280)):
        tracks = exact(scene, camera)
        tracks = tracks.between(None, tracks.t_ns[9])
        run("render", scene, save("a.mcap", tracks))
        video = cv2.VideoCapture("tracks.mp4")
        assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.read()[1].shape[:2]) == (10, size)


def test_a_moving_rig_is_drawn_and_exported_where_its_cameras_are(run, tiny_scene):
    scene = tiny_scene(moving_rig=True, rgb_cameras=1, event_cameras=1)
    truth = Truth.read(scene / "truth.npz")
    pixels = truth.in_camera("event0")
    column, tick = int(pixels.visible.all(0).argmax()), len(truth.t_ns) - 5
    id_, uv = pixels.ids[column], pixels.position[tick, column]
    tracks = truth.only(truth.ids == id_).as_tracks(TrackHeader(open_recording(scene / "bag").rig.frame))
    picture = list(render_pictures(open_recording(scene / "bag"), tracks, cameras=["event0"]))[tick]
    u, v = np.rint((uv + 0.5) * 640 / 240 - 0.5).astype(int)
    assert picture[v, u, ::-1].tolist() == track_colours(tracks.ids)[0].tolist()
    run("export", save("a.npz", tracks), "a.txt", "--recording", scene, "--camera", "event0")
    t_ns, exported_uv = read_pixel_tracks(Path("a.txt"))[id_]
    assert exported_uv[t_ns == truth.t_ns[tick]][0] == pytest.approx(uv, abs=0.1)


def test_late_ms_is_taken_off_for_pictures_the_baseline_and_a_left_out_camera(tiny_rig):
    """The same messages, stamped late, give the same results once the rig says so."""
    recording, tracks = open_recording(tiny_rig / "bag"), exact(tiny_rig)
    late_rig = replace(recording.rig, cameras=tuple(replace(c, late_ns=LATE_NS) for c in recording.rig.cameras))

    def late_messages(*options, **named):
        for message in decoded(recording.messages(*options, **named), recording.rig.cameras):
            yield message if isinstance(message, Transform) else replace(message, t_ns=message.t_ns + LATE_NS)

    late = SimpleNamespace(rig=late_rig, start_ns=recording.start_ns, end_ns=recording.end_ns, messages=late_messages)
    pictures = [next(islice(render_pictures(one, tracks, 1, ["rgb1", "event0"]), 6, None)) for one in (recording, late)]
    assert np.array_equal(*pictures)
    assert score_left_out(recording, "rgb1", tracks) == score_left_out(late, "rgb1", tracks)
    queries = read_queries(tiny_rig / "queries.csv")
    on_time, corrected = (list(klt_tracks(one, queries))[-1].position for one in (recording, late))
    assert np.array_equal(on_time, corrected)


def test_a_video_is_not_rendered_over_itself(run, tiny_davis):
    run("render", tiny_davis, save("a.npz", exact(tiny_davis, "davis0")), "--speed", 2)
    before = Path("tracks.mp4").read_bytes()
    run("track", "tracks.mp4", "--duration", 0.05)
    run("render", "tracks.mp4", "tracks.mcap", fails="is the recording itself")
    assert Path("tracks.mp4").read_bytes() == before


def test_exports_hold_every_sample(run, tiny_rig, tmp_path):
    tracks = exact(tiny_rig)
    run("export", save("a.mcap", tracks), "a.csv"), run("export", "a.mcap", "a.ply")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert np.float32([[row[axis] for axis in "xyz"] for row in rows]) == pytest.approx(tracks.xyz.reshape(-1, 3))
    assert (int(rows[-1]["t"].replace(".", "")), rows[0]["state"], rows[0]["vx"]) == (tracks.t_ns[-1], "tracked", "")
    header, body = (tmp_path / "a.ply").read_bytes().split(b"end_header\n", 1)
    assert f"element vertex {len(rows)}\n".encode() in header
    assert np.array_equal(np.frombuffer(body, "(3,)<f4,(3,)u1,<f8,<f8,u1")["f0"], tracks.xyz.reshape(-1, 3))
    run("export", save("b.npz", exact(tiny_rig, "rgb0")), "b.txt")
    run("eval", "b.txt", "b.txt", "b.npz")
    assert [scores["expected_feature_age"] for scores in means().values()] == [1, 1]


def test_the_viewer_breaks_trails_at_gaps_and_needs_a_display(run, tiny_rig, monkeypatch):
    tracks = Truth.read(tiny_rig / "truth.npz").only(np.array([0])).as_tracks(TrackHeader("world"))
    tracks.position[3] = np.nan
    points, pairs, _ = trail_lines(tracks)
    assert len(pairs) == len(tracks.t_ns) - 3 and np.array_equal(points[pairs[2]], tracks.xyz[4:6, 0])
    monkeypatch.setattr(sys, "platform", "linux")
    for name in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(name, raising=False)
    run("view", save("a.npz", tracks), "--recording", tiny_rig, fails="needs a display")
