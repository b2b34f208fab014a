import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.feature_age import feature_age, read_pixel_tracks
from mer_tracker_ros.evaluation.metrics import error_over_time, score_2d, score_3d
from mer_tracker_ros.evaluation.resampling import at_frame_rate
from mer_tracker_ros.evaluation.results import mean_scores, result_against, run_notes
from mer_tracker_ros.evaluation.seeded import score_seeded
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader


def line_truth(dimensions=3, ticks=11, count=3):
    """Points 0 and 1 move along x at 1 unit a tick; the rest are still."""
    moving, position = np.arange(count) < 2, np.zeros((ticks, count, dimensions), np.float32)
    position[:, :2, 0] = np.arange(ticks)[:, None]
    t_ns, visible = np.round(np.arange(ticks) * 1e9 / 150).astype(np.int64), np.ones((ticks, count), bool)
    return Truth(t_ns, np.arange(count), position, visible, moving, np.zeros(count, int), {})


def exact(truth):
    tracks = truth.as_tracks(TrackHeader(dimensions=truth.position.shape[-1]))
    return replace(tracks, position=tracks.position.copy(), visible=tracks.visible.copy())


def test_3d_scores_by_hand():
    truth = line_truth()
    truth.visible[6:, 1] = False
    tracks = exact(truth)
    tracks.position[:, 0, 1] = 0.02  # inside three of the five thresholds
    tracks.position[6:, 1, 1] = 0.06  # inside one, and wrongly claimed visible
    tracks.visible[:] = True
    assert score_3d(truth, tracks) == pytest.approx(
        {
            "AJ": 55,
            "delta_avg": 80,
            "OA": 75,
            "MTE_cm": 1,
            "still_AJ": 100,
            "delta_occluded": 20,
            "hidden_reported_pct": 0,
            "claimed_but_5cm_off_pct": 25,
        }
    )
    assert error_over_time(truth, tracks)[1] == pytest.approx([0.01] * 5 + [0.02] * 5)


def test_2d_scores_pool_samples_in_a_256_pixel_image():
    truth = line_truth(2)
    truth.visible[6:, 1] = False
    tracks = exact(truth)
    tracks.position[:, 0, 1] = 6  # 3 px once scaled: inside three thresholds
    scores = score_2d(truth, tracks, 1024, 512)
    assert scores["AJ"] == pytest.approx(100 * (3 + 2 * 5 / 25) / 5)
    assert scores["delta_avg"] == pytest.approx(100 * (3 + 2 * 5 / 15) / 5)
    assert (scores["OA"], scores["MTE_px"], scores["feature_age"]) == (100, 3, 1)
    assert scores["expected_feature_age"] == pytest.approx((26 + 5 / 2) / 31)


def test_a_track_that_ends_early_does_not_get_a_full_age():
    truth = line_truth(2, ticks=101)
    tracks = exact(truth)
    tracks.position[10:] = np.nan
    assert score_2d(truth, tracks, 256, 256)["feature_age"] < 0.3


@pytest.mark.parametrize("dimensions", [2, 3])
def test_honest_covariances_cover_95_percent(dimensions):
    rng, truth = np.random.default_rng(0), line_truth(dimensions, ticks=3000)
    root = 0.01 * rng.normal(size=(3000, 3, dimensions, dimensions))
    noise = (root @ rng.normal(size=(3000, 3, dimensions, 1)))[..., 0]
    tracks = replace(exact(truth), position=truth.position + noise, cov=root @ root.swapaxes(2, 3))
    scores = score_3d(truth, tracks) if dimensions == 3 else score_2d(truth, tracks, 256, 256)
    assert scores["inside_95pct_ellipsoid_pct"] == pytest.approx(95, abs=1)


def test_frame_rate_bounds():
    tracks = exact(line_truth())
    x = {filling: at_frame_rate(tracks, filling).xyz[:, 0, 0] for filling in ("held", "interpolated", "extrapolated")}
    assert x["held"].tolist() == [0] * 5 + [5] * 5 + [10]
    assert x["interpolated"] == pytest.approx(range(11))
    assert x["extrapolated"] == pytest.approx([0] * 5 + [5, 6, 7, 8, 9, 10])


def test_tracks_of_other_points_are_refused():
    truth = line_truth()
    for tracks in replace(exact(truth), ids=truth.ids + 9), replace(exact(truth), position=truth.position + 1):
        with pytest.raises(InputError, match="--seeded"):
            result_against(truth, tracks)


def test_a_run_that_leaves_the_left_out_view_is_marked():
    runs = {run: {"dimensions": 3, "scores": {"left_out_samples": count}} for run, count in [("a", 87), ("b", 448)]}
    assert [note.split(":")[0] for note in run_notes({"scene": runs})] == ["a"]


def test_means_keep_2d_and_3d_apart():
    results = {name: {"run": {"dimensions": int(name[0]), "scores": {"AJ": len(name)}}} for name in ("2", "3", "3xx")}
    assert mean_scores(results) == {"run (3D, 2 of 3 scenes)": {"AJ": 2}, "run (2D, 1 of 3 scenes)": {"AJ": 1}}


@pytest.mark.parametrize("scene", ["drop", "rotor", "whip", "jelly"])
@pytest.mark.parametrize("option", ["", "--subset", "--seeded"])
def test_3d_scores_equal_the_reference_scorer(shared, tmp_path, scene, option):
    path, rng = shared / "reference" / scene / "truth.npz", np.random.default_rng(len(scene))
    truth = Truth.read(path)
    tracks = exact(truth.only(rng.permutation(256)[:200])).between(None, truth.t_ns[-3])
    tracks.position[:] += rng.normal(0, 0.002, tracks.position.shape).cumsum(0)
    tracks.position[rng.random(tracks.visible.shape) < 0.05] = np.nan
    tracks.visible[:] ^= rng.random(tracks.visible.shape) < 0.1
    root = rng.normal(0, 0.02, tracks.cov.shape)
    tracks = replace(tracks, cov=root @ root.swapaxes(2, 3), t_ns=tracks.t_ns + 50_000)
    np.savez(tmp_path / "tracks.npz", **tracks.as_dict())
    command = [sys.executable, shared / "reference/score.py", path, tmp_path / "tracks.npz", *option.split()]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    truth = truth.only(np.isin(truth.ids, tracks.ids)) if option == "--subset" else truth
    scores = (score_seeded if option == "--seeded" else score_3d)(truth, tracks)
    # Where nothing is ever hidden the reference says 100, and we say nothing.
    assert {name: round(scores.get(name, 100), 2) for name in expected} == expected


@pytest.mark.parametrize(
    ("clip", "age", "expected_age"),
    [
        ("shapes_translation_8_88", 0.864551, 0.859919),
        ("shapes_rotation_165_245", 0.801091, 0.796560),
        ("shapes_6dof_485_565", 0.899252, 0.882049),
        ("boxes_translation_330_410", 0.847769, 0.843581),
        ("boxes_rotation_198_278", 0.659304, 0.656167),
    ],
)
def test_feature_age_reproduces_the_published_table(shared, clip, age, expected_age):
    folder = shared / "real/ec_feature_tracks"
    truth, tracks = (read_pixel_tracks(folder / name) for name in (f"gt/{clip}.gt.txt", f"network_pred/{clip}.txt"))
    assert [round(value, 6) for value in feature_age(truth, tracks).values()] == [age, expected_age]


@pytest.mark.parametrize(
    "text",
    [
        "7 0.5 1.5 2\n7 0.25 3 4\n",
        "\ufeffMy tracks\r\nID;T;X;Y\r\n7;0,5;1,5;2\r\n;;;\r\n7 ; 0,25 ; 3 ; 4\r\n",
        "id,t,x,y\n7,0.5,1.5,2\n\n7, 0.25, 3, 4",
        "# savetxt\n7.000e+00\t5.0e-01\t1.5\t2\n  7.0  0.25  3  4  \n",
    ],
)
def test_pixel_tracks_as_people_save_them(tmp_path, text):
    (tmp_path / "tracks.txt").write_bytes(text.encode())
    ((id_, (t_ns, uv)),) = read_pixel_tracks(tmp_path / "tracks.txt").items()
    assert (id_, t_ns.tolist(), uv.tolist()) == (7, [250_000_000, 500_000_000], [[3, 4], [1.5, 2]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 0\n1 2 3\n", "line 2: expected id t x y"),
        ("1 0 nan 0\n", "line 1: x is 'nan'"),
        ("t id x y\n5 1 0 0\n", "line 1: the columns must be"),
        ("1 0 0 0\n1 0 5 5\n", "line 2: id 1 already has"),
        ("", "no rows"),
    ],
)
def test_bad_pixel_tracks_name_the_line(tmp_path, text, cause):
    (tmp_path / "tracks.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_pixel_tracks(tmp_path / "tracks.txt")
