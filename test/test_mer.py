"""MER-Tracker as it runs, with the shipped networks."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mer_tracker_ros import Config, Frame, InputError, Lens, Query, Tracker, TrackState, open_recording, track
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader
from mer_tracker_ros.sync.measurements import Viewpoint, pyramid_of
from mer_tracker_ros.tracking.mer import patches, weights
from mer_tracker_ros.tracking.mer.cloud import Cloud, Switches, farthest_points, interpolated
from mer_tracker_ros.tracking.mer.depth import DepthImage, crowding, reprojected
from mer_tracker_ros.tracking.mer.looks import Album

FORMS = [{"fusion": "mer"}, {"preset": "accurate"}]


def tracked(scene, **options):
    return track(scene / "bag", **{"queries": scene / "queries.csv"} | options)


@pytest.fixture(scope="module")
def cloth(tiny_scene):
    return tiny_scene(kind="cloth", width=480, height=360, duration_s=0.4, moving_points=160)


def test_it_still_helps_when_live_input_runs_ahead(cloth):
    recording, truth, scores = open_recording(cloth / "bag"), Truth.read(cloth / "truth.npz"), []
    synchronizer = Tracker(recording.rig).synchronizer
    ticks = [tick for message in recording.messages() for tick in synchronizer.push(message)]
    for fusion in ("geometric", "mer"):
        tracker = Tracker(recording.rig, Config(fusion=fusion), truth.queries())
        tracks = [tracker.process(replace(tick, is_hurried=True, effort=0.8)) for tick in ticks]
        scores.append(score_3d(truth, TrackArrays.from_ticks(tracks, TrackHeader()))["AJ"])
    assert scores[0] + 1 < scores[1]


def test_both_forms_improve_a_deforming_scene(cloth):
    truth = Truth.read(cloth / "truth.npz")
    geometric, causal, full = (score_3d(truth, tracked(cloth, **options)) for options in [{}, *FORMS])
    assert geometric["AJ"] + 1 < causal["AJ"] < full["AJ"]
    assert min(causal["inside_95pct_ellipsoid_pct"], full["inside_95pct_ellipsoid_pct"]) > 85
    assert full["still_AJ"] > geometric["still_AJ"] - 1


@pytest.mark.parametrize("options", [*FORMS, {"fusion": "mer-alone"}, {"preset": "accurate", "rate": 20}])
@pytest.mark.parametrize("cameras", [None, "rgb0,rgb2", "event0,event1"])
def test_it_gives_sound_samples_of_the_same_tracks(tiny_rig, options, cameras):
    geometric = tracked(tiny_rig, cameras=cameras, **options | {"fusion": "geometric"})
    learned = tracked(tiny_rig, cameras=cameras, **options)
    live = geometric.state != TrackState.ABSENT
    np.testing.assert_array_equal(np.isfinite(learned.xyz).all(-1), live)
    np.testing.assert_array_equal(learned.visible, learned.state == TrackState.TRACKED)
    assert np.linalg.eigvalsh(learned.cov[live]).min() > 0


@pytest.mark.parametrize("options", FORMS)
def test_points_come_and_go_and_frames_stop(tiny_rig, options):
    recording, queries = open_recording(tiny_rig / "bag"), read_queries(tiny_rig / "queries.csv")
    eye, t_ns = tuple(recording.rig.cameras[0].world_from_camera[:3, 3]), queries[0].t_ns
    tracker = Tracker(
        recording.rig, Config(**options), [*queries, Query(900, t_ns, eye), Query(901, t_ns, (1e6, 0, 0))]
    )
    ticks = []
    for message in recording.messages():
        if isinstance(message, Frame) and message.t_ns > t_ns + 150_000_000:
            tracker.remove_points(range(0, 120, 3))
        ticks += tracker.push(message)
    ticks += tracker.advance(recording.end_ns + 10**9) + tracker.finish()
    assert len(set(np.diff([tick.t_ns for tick in ticks]) // 1000)) == 1
    assert all(np.isfinite(tick.position).all() and np.isfinite(tick.cov).all() for tick in ticks)
    assert 0 not in ticks[-1].ids and 1 in ticks[-1].ids
    assert not ticks[-1].visible.any()


def test_it_needs_no_torch(tiny_rig):
    program = "import sys, mer_tracker_ros as m; m.Tracker(m.open_recording(sys.argv[1]).rig, m.Config(fusion='mer'))"
    subprocess.run(
        [sys.executable, "-c", f"{program}; assert 'torch' not in sys.modules", tiny_rig / "bag"], check=True
    )


def test_settings_that_would_do_nothing_are_refused(tiny_rig, tiny_davis):
    with pytest.raises(InputError, match="for 3D tracking"):
        track(tiny_davis / "bag", fusion="mer")
    with pytest.raises(InputError, match="set fusion to mer"):
        track(tiny_rig / "bag", fusion_weights="adapter.npz")
    with pytest.raises(InputError, match="no adapter or folder adapter"):
        track(tiny_rig / "bag", fusion="mer", fusion_weights="adapter.npz")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"base": "0123"}, "train it again"),
        ({"refiner.last.weight": np.zeros((2, 5), np.float32)}, "fits no layer"),
        ({"refiner.last.weight": np.full((2, 192), np.nan, np.float32)}, "not finite"),
        ({"base": np.array([None])}, "not a readable"),
    ],
)
def test_bad_adapters_are_refused(tmp_path, changes, cause):
    np.savez(tmp_path / "a.npz", **{"format_version": 1, "base": weights.base_digest()} | changes)
    with pytest.raises(InputError, match=cause):
        weights.load_networks(str(tmp_path / "a.npz"))


@pytest.mark.parametrize("seed", range(3))
def test_a_warped_look_is_found_where_it_has_moved_to(seed):
    rng = np.random.default_rng(seed)
    image = cv2.normalize(cv2.GaussianBlur(rng.random((200, 200)), (0, 0), 3), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    motion, shift = cv2.getRotationMatrix2D((100, 100), rng.uniform(0, 360), 1), rng.uniform(-2, 2, 2)
    motion[:, 2] += shift
    look, moved = (np.zeros((patches.SCALES, 16, 16), np.float32) for _ in range(2))
    for cut, pyramid in ((look, pyramid_of(image)), (moved, pyramid_of(cv2.warpAffine(image, motion, (200, 200))))):
        for scale, level in enumerate(patches.LEVELS):
            patches.cut_patch(pyramid[level], scale, (100.0, 100.0), cut[scale])
    scratch, back = patches.new_scratch(), tuple(np.linalg.inv(motion[:, :2]).ravel())
    for scale, spacing_px in enumerate(patches.SPACINGS_PX):
        patches.warp_look(look.astype(np.uint8), (0.0, 0.0), back, (0.0, 0.0), spacing_px, scratch[patches.WARPED])
        template = scratch[patches.WARPED, :81].reshape(9, 9)
        expected = cv2.matchTemplate(moved[scale, :15, :15], template, cv2.TM_CCOEFF_NORMED)
        scratch[patches.CUT] = moved[scale].ravel()
        patches.measure_windows(scratch, 1e-3)
        peak = patches.score_shifts(scratch, 1e-3, np.zeros(patches.PEAK_CUES, np.float32))
        np.testing.assert_allclose(scratch[patches.SCORES].reshape(16, 16)[:7, :7], expected, atol=2e-3)
        np.testing.assert_allclose(peak[:2], shift / spacing_px, atol=0.35)


def test_points_keep_their_pages_and_new_ones_get_blank_ones():
    rng, album, owners, pages = np.random.default_rng(0), Album(2), np.zeros(0, int), np.zeros(0, int)
    for step in range(1, 30):
        kept, born = rng.permutation(len(owners))[rng.integers(5) :], 100 * step + np.arange(rng.integers(9))
        owners = np.append(born, owners[kept])
        pages = album.pages(np.append(0 * born, pages[kept]), np.isin(owners, born))
        assert album.looks["facing"][pages, 1, 1].tolist() == (owners * ~np.isin(owners, born)).tolist()
        album.looks["facing"][pages, 1, 1] = owners


def test_voxels_follow_the_motion_through_sums_that_wrap():
    sums = [np.full((60, 80), 255, np.uint8)]
    for age in reversed(range(5)):
        sums.insert(0, sums[0].copy())
        sums[0][[30, 33], 40 - 6 * age] += np.array([2, 255], np.uint8)
    voxels = patches.cut_voxels(tuple(sums), np.array([[40.0, 30], [-500, 900]]), np.array([[6.0, 0]] * 2))
    assert voxels[0, :, 7, 7].tolist() == [2] * 5 and voxels[0, :, 8, 7].tolist() == [-1] * 5
    assert np.abs(voxels).sum() == 15


def test_voxels_at_the_border_take_nothing_from_the_other_side():
    sums = (np.ones((30, 40), np.uint8), *[np.zeros((30, 40), np.uint8)] * 5)
    voxels = patches.cut_voxels(sums, np.array([[0.0, 0], [39, 29], [20, 15]]), np.zeros((3, 2)))
    assert voxels.sum((1, 2, 3)).tolist() == [23 * 23, 23 * 23, 40 * 30]


@pytest.mark.parametrize("count", [0, 3, 1000])
def test_crowding_counts_those_in_front_and_those_behind(count):
    viewpoint = Viewpoint(Lens(300, 300, 160, 120).packed, np.eye(4), np.zeros((4, 4)), 320, 240)
    counts = np.expm1(crowding(viewpoint, np.outer(2.0 ** (np.arange(count) * 3 // max(count, 1)), [0, 0, 1])))
    in_front, behind = counts[:, ::2], counts[:, 1::2]
    assert not in_front[:1].any() and not behind[-1:].any()
    np.testing.assert_allclose(in_front + behind, 2 if count == 3 else 222.7, rtol=0.01)


def test_depth_is_reprojected_into_another_camera():
    lens, moved = Lens(300, 300, 160, 120).packed, np.eye(4)
    moved[:3, 3] = 0.2, 0, 0.5
    depth_m = np.full((240, 320), 2, np.float32)
    depth_m[100:140, 140:180], depth_m[:10] = 1, np.nan
    source = DepthImage(0, Viewpoint(lens, np.eye(4), 0 * moved, 320, 240), depth_m, 1)
    other = reprojected([source], Viewpoint(lens, moved, 0 * moved, 320, 240))
    # On the near square, behind it as the other camera sees it, on the wall, and behind the camera.
    gaps_m = other.gaps_m(np.array([[0, 0, 1], [0.2 / 1.5, 0, 2], [-0.5, 0.2, 2], [0, 0, -3]]))
    np.testing.assert_allclose(gaps_m, [0, -1.01, 0, np.nan], atol=0.01)


def test_the_nearer_frame_weighs_more_and_a_missing_node_nothing():
    def cloud(value, presence):
        return Cloud(np.full((1, 2, 1), value), np.array([presence]), *np.zeros((3, 1, 2)), np.zeros((1, 2), bool))

    between = interpolated(cloud(0.0, [1, 0]), cloud(10.0, [1, 1]), 0.2, Switches())
    np.testing.assert_allclose(between.nodes.ravel(), [2, 10])
    np.testing.assert_allclose(between.presence.ravel(), [1, 0.2])


def test_each_sampled_point_is_the_farthest_from_those_before():
    xyz = np.random.default_rng(0).normal(size=(100, 3))
    order = farthest_points(xyz, 30)
    assert [cdist(xyz, xyz[order[:k]]).min(1).argmax() for k in range(1, 30)] == order[1:].tolist()
