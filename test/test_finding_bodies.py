"""Bodies that nobody has described: their silhouettes and shapes, and tracks on them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from mer_tracker_ros import Lens, TrackArrays, Tracker, open_recording, track
from mer_tracker_ros.evaluation.truth import Truth, aligned
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackHeader
from mer_tracker_ros.sim.truth import make_queries
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.tracking.finding.carving import carve
from mer_tracker_ros.tracking.finding.lifting import rays_of
from mer_tracker_ros.tracking.finding.silhouettes import Silhouette

VGA = {"width": 640, "height": 480, "moving_points": 160, "duration_s": 0.25}


def silhouette_of_balls(azimuth, range_m, centres, radii_m):
    pose = np.eye(4)
    pose[:3, :3], pose[2, 3] = Rotation.from_euler("zx", [azimuth, 2.0]).as_matrix(), range_m
    viewpoint = Viewpoint(Lens(260, 260, 160, 120).packed, pose, 0 * pose, 320, 240)
    rays = rays_of(0, viewpoint, np.dstack(np.meshgrid(np.arange(320.0), np.arange(240.0))).reshape(-1, 2))
    aside_m = np.linalg.norm(np.cross(centres - rays.origin[0], rays.direction[:, None]), axis=-1)
    return Silhouette((aside_m < radii_m).any(axis=1).reshape(240, 320).astype(np.uint8), 1.0, viewpoint)


@pytest.mark.parametrize("seed", range(6))
def test_carving_finds_each_ball_and_no_phantom_at_any_scale(seed):
    rng, scale = np.random.default_rng(seed), (0.1, 1, 20)[seed % 3]
    turn = rng.uniform(0, 6) + np.arange(4) * np.pi / 2
    centres = scale * np.column_stack([0.25 * np.cos(turn), 0.25 * np.sin(turn), rng.uniform(-0.1, 0.1, 4)])
    radii_m = scale * rng.uniform(0.05, 0.09, 4)
    bodies = carve([silhouette_of_balls(azimuth, 1.3 * scale, centres, radii_m) for azimuth in (0, 1.4, 2.3, 4.2, 5.3)])
    gap_m = cdist([body.centre[0] for body in bodies], centres)
    assert sorted(gap_m.argmin(axis=1)) == [0, 1, 2, 3]
    assert (gap_m.min(axis=0) < 0.3 * radii_m).all()
    np.testing.assert_allclose([body.radius_m[0] for body in bodies], radii_m[gap_m.argmin(axis=1)], rtol=0.2)


def error_cm(scene, queries):
    truth, tracks = Truth.read(scene / "truth.npz"), track(scene / "bag", queries=queries, use_depth=False)
    error_m = np.linalg.norm(aligned(tracks, tracks.xyz, truth.t_ns, truth.ids) - truth.position, axis=-1)
    return 100 * np.nan_to_num(error_m[-1, truth.moving & np.isin(truth.ids, [query.id for query in queries])], nan=1)


@pytest.fixture(scope="module")
def thrown(tiny_scene):
    return tiny_scene(**VGA, frames={"depth": True})


def test_a_single_point_is_followed(thrown):
    assert np.median([error_cm(thrown, [query]) for query in read_queries(thrown / "queries.csv")[:5]]) < 0.7


def test_points_that_start_in_mid_flight_are_followed(thrown):
    queries = read_queries(thrown / "queries.csv")
    assert np.median(error_cm(thrown, [query for query in queries if query.t_ns > queries[0].t_ns][:8])) < 0.7


def test_pixels_that_one_camera_sees_get_their_depth_from_the_motion(thrown):
    arrays = Truth.read(thrown / "truth.npz").arrays
    assert np.mean(error_cm(thrown, make_queries(arrays, in_pixels=True)) < 2.6) > 0.8


def test_a_few_points_are_followed_from_a_moving_rig(tiny_scene):
    scene = tiny_scene(**VGA, moving_rig=True)
    assert np.median(error_cm(scene, read_queries(scene / "queries.csv")[::16])) < 1.3


def test_bodies_are_found_again_after_a_gap_in_which_they_bounced(tiny_scene):
    scene = tiny_scene(**VGA | {"duration_s": 0.65, "seed": 1_000_000})
    truth, recording = Truth.read(scene / "truth.npz"), open_recording(scene / "bag")
    messages = (one for one in recording.messages() if not truth.t_ns[25] < (one.arrival_ns or 0) < truth.t_ns[60])
    ticks = Tracker(recording.rig, queries=read_queries(scene / "queries.csv")).run(messages)
    tracks = TrackArrays.from_ticks(ticks, TrackHeader.of(recording.rig))
    error_m = np.linalg.norm(aligned(tracks, tracks.xyz, truth.t_ns, truth.ids) - truth.position, axis=-1)
    found = np.mean(error_m[:, truth.moving & (truth.query_tick == 0)] < 0.03, axis=1)
    assert found[60] < 0.05
    assert found[-1] > 0.15


@pytest.mark.parametrize("scale", [0.05, 20])
@pytest.mark.parametrize("every", [1, 16])
def test_the_unit_of_length_does_not_matter(thrown, scale, every):
    def scaled_by(factor):
        recording, stretch = open_recording(thrown / "bag", use_depth=False), np.diag([factor, factor, factor, 1.0])
        cameras = [
            replace(camera, world_from_camera=stretch @ camera.world_from_camera @ np.linalg.inv(stretch))
            for camera in recording.rig.cameras
        ]
        queries = [replace(query, position=tuple(factor * np.array(query.position))) for query in given]
        ticks = Tracker(replace(recording.rig, cameras=tuple(cameras)), queries=queries).run(recording.messages())
        return TrackArrays.from_ticks(ticks, TrackHeader.of(recording.rig)).xyz[-3] / factor

    given = read_queries(thrown / "queries.csv")[::every]
    assert np.percentile(np.linalg.norm(scaled_by(scale) - scaled_by(1), axis=1), 80) < 0.004
