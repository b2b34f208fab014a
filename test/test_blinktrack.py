"""The learned matcher without torch: its inputs, its files, and both matchers on real events."""

import itertools
import subprocess
import sys

import cv2
import numpy as np
import pytest

from mer_tracker_ros import Config, Frame, Query, TrackArrays, Tracker
from mer_tracker_ros.api import track
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.slider import SliderWindow
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.networks import SHIPPED, Network
from mer_tracker_ros.tracking.blinktrack.patches import BINS, event_patches, grey_patches, turned_axes
from mer_tracker_ros.tracking.finding.corners import find_corners

MATCHERS = pytest.mark.parametrize("matcher", ["classic", "blinktrack"])


def patches_of(slices, uv, rates, planes):
    """`slices` are signed counts, the newest first."""
    sums = np.cumsum(np.concatenate([slices, 0 * slices[:1]])[::-1], axis=0)[::-1].astype(np.uint8)
    return event_patches(sums, np.arange(17)[None], np.array([uv]), np.eye(2)[None], np.array([rates]), planes, 5)[0]


def test_sbt_max_keeps_the_latest_time_of_each_polarity():
    slices = np.zeros((16, 20, 20), int)
    slices[[9, 14], 10, 10], slices[12, 10, 10], slices[0, 10, 11] = 1, -1, -3
    expected = np.zeros((2 * BINS, 5, 5))
    expected[4, 2, 2], expected[BINS + 4, 2, 2], expected[BINS, 2, 3] = 7 / 8, 4 / 8, 1
    np.testing.assert_allclose(patches_of(slices, (10.0, 10.0), (0.0, 0.0, 0.0), 2 * BINS), expected, atol=1e-3)


def test_bins_line_up_at_the_right_rate():
    slices = np.zeros((16, 20, 40), int)
    slices[0, 10, 29], slices[1, 10, 27] = 2, -1
    patches = patches_of(slices, (30.0, 10.0), (600.0, 0.0, 0.0), BINS)
    np.testing.assert_allclose(patches[:2, 2, 2], [2, -1], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_patches_agree_with_opencv_also_at_the_border(seed):
    rng = np.random.default_rng(seed)
    image = cv2.blur(rng.integers(0, 256, (30, 40), np.uint8), (3, 3))
    uv, warps = rng.uniform(-10, 50, (20, 2)), turned_axes(rng.uniform(0, 7, 20))
    for patch, at, warp in zip(
        grey_patches((image[None],), np.zeros(20, int), uv, warps, (1.0,), 9), uv, warps, strict=True
    ):
        pose, flags = np.column_stack([warp, at - warp @ (4, 4)]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        expected = cv2.warpAffine(image.astype("f4"), pose, (9, 9), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        np.testing.assert_allclose(patch[0], expected, atol=3)


@pytest.mark.parametrize("place", [np.nan, np.inf, -1e12])
def test_a_wild_place_reads_nothing_outside_the_image(place):
    assert not patches_of(np.ones((16, 20, 20), int), (place, 5.0), (0.0, 0.0, 0.0), BINS).any()
    image, uv = np.full((1, 8, 8), 7, np.uint8), np.array([[place, place]])
    assert (grey_patches((image,), np.zeros(1, int), uv, np.eye(2)[None], (1.0,), 9) == 7).all()


def test_a_damaged_network_is_named(tmp_path):
    (tmp_path / "cut.onnx").write_bytes((SHIPPED / "blinktrack_image.onnx").read_bytes()[:1000])
    with pytest.raises(InputError, match=r"cannot load .*cut\.onnx"):
        Network("cut", str(tmp_path))


def test_only_what_is_chosen_is_imported():
    script = """
import sys
import mer_tracker_ros.cli.main
from mer_tracker_ros import Camera, Config, Rig, Tracker
for matcher in ("classic", "blinktrack"):
    Tracker(Rig((Camera("eye", 9, 9, has_frames=True),)), Config(matcher=matcher))
    print("onnxruntime" in sys.modules, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "False",
        "False",
        "True",
        "False",
    ]


def test_it_tracks_in_3d(tiny_rig):
    truth = Truth.read(tiny_rig / "truth.npz")
    classic, learned = (
        track(tiny_rig / "bag", queries=truth.queries(), matcher=name) for name in ("classic", "blinktrack")
    )
    assert not np.array_equal(classic.xyz, learned.xyz, equal_nan=True)
    assert score_3d(truth, learned)["AJ"] > score_3d(truth, classic)["AJ"] - 10


def tracked(rig, messages, t_ns, uv, **settings):
    queries = [Query(n, t_ns, tuple(at), rig.names[0]) for n, at in enumerate(uv.tolist())]
    return TrackArrays.from_ticks(Tracker(rig, Config(**settings), queries).run(messages), TrackHeader.of(rig))


@MATCHERS
@pytest.mark.parametrize(("follow", "within_px"), [("both", 0.5), ("events", 1.5)])
def test_the_real_slider(shared, matcher, follow, within_px):
    window = SliderWindow(shared / "real/ec_slider_depth", 0.19)
    uv = np.array([corner for corner in window.corners(64) if window.stays_in_view(corner)])
    tracks = tracked(window.rig, window.messages, window.start_ns, uv, matcher=matcher, follow=follow)
    rows = [np.column_stack([tracks.t_ns, path])[np.isfinite(path[:, 0])] for path in tracks.uv.swapaxes(0, 1)]
    scores = [window.score(row) for row in rows]
    assert np.median([score.scatter_px for score in scores]) < within_px
    assert np.mean([score.lasted and 0.6 < score.depth_m < 2.6 for score in scores]) > 0.8


@MATCHERS
@pytest.mark.parametrize("follow", ["both", "events"])
def test_real_houses_stay_still_and_cars_are_followed(shared, matcher, follow):
    recording = open_recording(shared / "real/davis346_cars/test_data.aedat4")
    messages = list(recording.messages())
    frames = [message for message in messages if isinstance(message, Frame)]
    first, last = frames[20], frames[45]
    houses = find_corners(first.image[:130], np.zeros((0, 2)), 30)
    cars = find_corners(
        first.image, np.zeros((0, 2)), 6, cv2.blur(cv2.absdiff(first.image, frames[21].image), (5, 5)) > 25
    )
    expected = cars.astype("f4")
    for before, after in itertools.pairwise(frames[20:46]):
        expected = cv2.calcOpticalFlowPyrLK(before.image, after.image, expected, None, winSize=(9, 9))[0]
    tracks = tracked(recording.rig, messages, first.t_ns, np.vstack([houses, cars]), matcher=matcher, follow=follow)
    tick = np.searchsorted(tracks.t_ns, last.t_ns)
    still_px = np.linalg.norm(tracks.uv[tick:, :30] - houses, axis=-1).max()
    travel_px, off_px = (np.median(np.linalg.norm(at - expected, axis=1)) for at in (cars, tracks.uv[tick, 30:]))
    print(f"houses within {still_px:.2f} px; cars travel {travel_px:.0f} px and end {off_px:.2f} px from Lucas-Kanade")
    assert still_px < 0.5
    assert tracks.visible[tick, :30].all()
    assert travel_px > 15
    assert off_px < 3
