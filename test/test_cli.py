import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer
from small_bags import MS, T0, image, packet, write_bag

from mer_tracker_ros.api import track
from mer_tracker_ros.cli.main import app, main
from mer_tracker_ros.config import Config
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.track_files import read_tracks
from mer_tracker_ros.messages import Query

SPEED_PX_PER_S = 50
QUERIES = "id,t,camera,u,v\n3,1700000000.04,A,60,50\n5,1700000000.10,a,80,70\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds `bag`, in which camera a watches a texture slide to the right for 0.4 s, and `queries.csv`."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((120, 160)), (0, 0), 2)
    texture = cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    stamps = [T0 + n * 20 * MS for n in range(21)]
    frames = [("/a/image_raw", t + 2 * MS, image(t, pixels=np.roll(texture, n, 1))) for n, t in enumerate(stamps)]
    write_bag(tmp_path / "bag", frames)
    (tmp_path / "queries.csv").write_text(QUERIES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(capsys):
    def run_command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run_command


def test_track_follows_queries_and_sums_up(folder, run):
    status, out, err = run("track bag --queries queries.csv --rate 100")
    assert (status, err) == (0, "")
    tracks = read_tracks("tracks.mcap")
    assert (tracks.ids.tolist(), tracks.header.settings["rate"], tracks.t_ns[-1]) == ([3, 5], 100, T0 + 400 * MS)
    expected = [[60 + 0.36 * SPEED_PX_PER_S, 50], [80 + 0.3 * SPEED_PX_PER_S, 70]]
    assert tracks.uv[-1] == pytest.approx(np.array(expected), abs=0.5)
    for fact in ("a (160x120 frames)", f"2 over {len(tracks.t_ns)} ticks at 100 Hz", "x real time", "tracks.mcap"):
        assert fact in out


def test_python_gives_the_same_tracks_as_the_command(folder, run):
    assert run("track bag --start 0.1 --duration 0.2 --max-points 9 --out command.npz")[0] == 0
    expected = read_tracks("command.npz")
    assert len(expected.ids) > 0 and np.isfinite(expected.uv[-1, :, 0]).sum() <= 9
    assert T0 + 90 * MS <= expected.t_ns[0] < expected.t_ns[-1] <= T0 + 302 * MS
    for out in (None, "python.mcap"):
        tracks = track("bag", start_s=0.1, duration_s=0.2, config=Config(max_points=50), max_points=9, out=out)
        np.testing.assert_array_equal(tracks.uv, expected.uv)
    assert Path("python.mcap").exists()


def test_python_takes_queries_as_objects_and_refuses_unknown_settings(folder):
    assert track("bag", queries=[Query(8, T0 - MS, (60, 50), "a")]).ids.tolist() == [8]
    with pytest.raises(InputError, match="raet"):
        track("bag", raet=100)


def test_queries_outside_the_span_are_reported(folder, run):
    status, _, err = run("track bag --queries queries.csv --duration 0.08")
    assert status == 0
    assert re.fullmatch(r"warning: left out 1 of 2 queries \(id 5\).*\n", err)
    assert read_tracks("tracks.mcap").ids.tolist() == [3]


@pytest.mark.parametrize(
    ("line", "queries", "cause"),
    [
        ("nowhere", None, "nowhere does not exist"),
        ("queries.csv", None, "queries.csv is not a bag"),
        ("bag --queries none.csv", None, "none.csv: No such file"),
        ("bag --rig none.yaml", None, "none.yaml: No such file"),
        ("bag --cameras a,b", None, "no camera 'b'; the cameras are a"),
        ("bag --latency-ms -1", None, "--latency-ms: "),
        ("bag --rate fast", None, "--rate"),
        ("bag --preset best", None, "--preset: "),
        ("bag --rat 1", None, "--rat"),
        ("bag --out tracks.csv", None, "must end in .mcap or .npz"),
        ("bag --out bag/bag.mcap", None, "is the recording itself"),
        ("bag --queries queries.csv", QUERIES.replace("A", "b"), "query 3 names camera 'b'"),
        ("bag --queries queries.csv", QUERIES.replace("60", "600"), "query 3"),
        ("bag --queries queries.csv", QUERIES.replace("1700000000", "0"), "no query lies in the tracked span"),
    ],
    ids=range(14),
)
def test_bad_input_gets_one_line_and_harms_nothing(folder, run, line, queries, cause):
    Path("queries.csv").write_text(queries or QUERIES)
    Path("tracks.mcap").write_text("an earlier result")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    status, out, err = run(f"track {line}")
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("error: ") and cause in err
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_bench_times_the_stages_and_both_trackers(folder, run):
    status, out, _ = run("bench bag --queries queries.csv --repeat 2")
    assert status == 0
    for row in (r"Start-up +[\d.]+ s", r"Peak memory +\d\d+ MB", r"reading and synchronizer +[\d.]+ +\d+%"):
        assert re.search(f"^{row}$", out, re.MULTILINE)
    assert re.findall(r"^(.+?) +[\d.]+ +[\d.]+ +[\d.]+x +2$", out, re.MULTILINE) == [
        "mer-tracker",
        "KLT + triangulation",
    ]
    assert not list(folder.glob("*.mcap"))


def test_bench_says_why_event_cameras_have_no_baseline(tmp_path, run):
    bag = write_bag(tmp_path / "bag", [("/a/events", T0 + n * MS, packet(T0 + n * MS, seq=n)) for n in range(30)])
    status, out, _ = run(f"bench {bag}")
    assert status == 0
    assert "baseline needs frames" in out


def test_help_does_not_wait_for_heavy_imports():
    code = "import sys, mer_tracker_ros.cli.main; print(*{'numba', 'cv2', 'scipy', 'rosbags'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_the_manual_lists_every_option_as_it_is():
    commands = typer.main.get_command(app).commands
    options = [option for name in ("track", "bench") for option in commands[name].params if option.opts[0][0] == "-"]
    expected = {
        f"| `{option.opts[0]}` | {'' if option.default is None or option.default is False else option.default} "
        f"| {option.help} |"
        for option in options
    }
    manual = (Path(__file__).parents[1] / "docs/cli.md").read_text()
    assert {line for line in manual.splitlines() if line.startswith("| `--")} == expected
