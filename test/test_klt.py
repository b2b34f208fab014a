from dataclasses import dataclass

import cv2
import numpy as np
import pytest

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.evaluation.baseline.klt import klt_tracks
from mer_tracker_ros.evaluation.baseline.triangulation import agreeing_rays, intersect
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.messages import Depth, Frame, Query, TrackState
from mer_tracker_ros.rig import Camera, Rig

MS = 1_000_000
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (60, 100), np.uint8), None, fx=5, fy=5)


@dataclass
class SlidingWall:
    """A wall at z = 1 m that moves along x at 0.3 m/s, before cameras that are 10 cm apart and run free."""

    cameras: int
    has_depth: bool = False
    end_ns: int = 500 * MS
    start_ns: int = 0

    @property
    def rig(self):
        poses = [np.eye(4) + 0.1 * n * np.eye(4, k=3) for n in range(self.cameras)]
        lens, streams = Lens(200, 200, 80, 60), {"has_frames": True, "has_depth": self.has_depth}
        return Rig(tuple(Camera(f"c{n}", 160, 120, lens, pose, **streams) for n, pose in enumerate(poses)))

    def messages(self):
        for t_ns, n in ((k * 33 * MS + n * 7 * MS, n) for k in range(15) for n in range(self.cameras)):
            if t_ns + 9 * MS <= self.end_ns:
                image = cv2.getRectSubPix(TEXTURE, (160, 120), (250 + 20 * n - 60e-9 * t_ns, 150))
                if self.has_depth:
                    yield Depth(f"c{n}", t_ns, np.ones((120, 160), np.float32), t_ns + 9 * MS)
                yield Frame(f"c{n}", t_ns, image, t_ns + 9 * MS)


@pytest.mark.parametrize("wall", [SlidingWall(3), SlidingWall(1, has_depth=True)])
def test_points_and_pixels_are_followed_in_3d(wall):
    queries = [Query(0, 50 * MS, (0, 0, 1)), Query(1, 66 * MS, (100, 60), "c0")]
    tracks = TrackArrays.from_ticks(klt_tracks(wall, queries))
    t_s = tracks.t_ns[-20:, None] / 1e9
    assert tracks.xyz[-20:, :, 0] == pytest.approx([0, 0.1] + 0.3 * (t_s - [0.05, 0.066]), abs=0.002)
    assert tracks.xyz[-20:, :, 2] == pytest.approx(1, abs=0.02) and tracks.visible[-1].all()
    assert tracks.t_ns[tracks.state[:, 0] != TrackState.ABSENT][0] == 53_333_333


def test_2d_tracks_are_lost_at_the_border():
    queries = [Query(0, 10 * MS, (50, 60), "c0"), Query(1, 10 * MS, (150, 60), "c0")]
    tracks = TrackArrays.from_ticks(klt_tracks(SlidingWall(1), queries))
    assert tracks.uv[-1, 0] == pytest.approx([50 + 60 * (tracks.t_ns[-1] / 1e9 - 0.01), 60], abs=0.3)
    assert tracks.state[-1].tolist() == [TrackState.TRACKED, TrackState.LOST]


@pytest.mark.parametrize(("cameras", "speed"), [(1, 60), (2, 0.3)])
def test_it_chooses_corners_without_queries(cameras, speed):
    *_, last = klt_tracks(SlidingWall(cameras))
    assert last.visible.sum() > 40 and np.median(last.velocity[last.visible, 0]) == pytest.approx(speed, rel=0.05)


def test_cutting_the_recording_changes_no_earlier_sample():
    whole, cut = (
        TrackArrays.from_ticks(klt_tracks(SlidingWall(3, end_ns=end_ms * MS), [Query(0, 0, (0, 0, 1))]))
        for end_ms in (500, 250)
    )
    assert np.array_equal(whole.between(None, 240 * MS).xyz, cut.between(None, 240 * MS).xyz)


def test_events_alone_are_refused():
    wall = type("Events", (), {"rig": Rig((Camera("e", 8, 8, has_events=True),))})
    with pytest.raises(InputError, match="needs frames"):
        next(klt_tracks(wall))


def test_triangulation_ignores_a_stray_ray():
    rng = np.random.default_rng(0)
    points, origins = rng.normal(0, 0.2, (50, 3)), np.broadcast_to(rng.normal(0, 2, (5, 3)), (50, 5, 3))
    rays = np.stack([origins, points[:, None] - origins], 2)
    rays[:, 1, 1], rays[:, 4] = rng.normal(size=(50, 3)), np.nan
    use = agreeing_rays(rays, points + 0.05, np.full(5, 0.003))
    assert (use == [True, False, True, True, False]).all()
    assert intersect(rays, use, points + 0.05) == pytest.approx(points, abs=1e-4)


def test_it_is_as_good_as_the_reference_baseline(shared):
    folder = shared / "reference/rotor"
    ticks = klt_tracks(open_recording(folder / "bag"), read_queries(folder / "queries.csv"))
    assert score_3d(Truth.read(folder / "truth.npz"), TrackArrays.from_ticks(ticks))["AJ"] > 17
