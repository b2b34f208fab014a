"""Targets for controllers, and features for VINS."""

import numpy as np
import pytest
from live_rehearsal import MS, VIEWPOINT, S

from mer_tracker_ros import Lens, Tracks, TrackState
from mer_tracker_ros.live.consumers import StillFeatures, target_of
from mer_tracker_ros.messages import PartMotion


def some_tracks(position, velocity=0.0, t_ns=S):
    count, dimensions = np.shape(position)
    velocity, states = np.broadcast_to(velocity, (count, dimensions)), np.full(count, TrackState.TRACKED)
    cov = np.zeros((count, dimensions, dimensions))
    return Tracks(
        t_ns, np.arange(count), np.array(position), velocity, cov, np.ones(count, bool), states, np.ones(count)
    )


def test_a_target_is_predicted_in_its_frame_and_ends_with_its_track():
    tracks = some_tracks([[1.0, 0, 0]], [0, 2.0, 0])
    part = PartMotion(0, np.eye(4), np.array([0, 0, 1.0]), np.array([0, 0, np.pi]))
    quarter_turn = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 5], [0, 0, 0, 1]])
    target = target_of(tracks, 0, part, False, 0.5, quarter_turn)
    assert target.t_ns == 1.5 * S and abs(target.quaternion_xyzw[2]) == pytest.approx(1)
    assert np.allclose([target.position_m, target.velocity_m_per_s], [[-1, 1, 5], [-2, 0, 0]])
    assert np.allclose(target_of(tracks, 0, part, True, 0.5, np.eye(4)).position_m, [0, 0, 0.5])
    tracks.state[0] = TrackState.LOST
    assert target_of(tracks, 0, part, False, 0, np.eye(4)) is None


def test_features_are_undistorted_and_of_still_points_only():
    lens = Lens(500, 500, 320, 240, distortion=(-0.2, 0, 0, 0, 0))
    tracks, features = (
        some_tracks([[0.4, 0, 2], [0, 0, 2], [0, 0, -2]], [[0, 0, 0], [1, 0, 0], [0, 0, 0]]),
        StillFeatures(lens),
    )
    moved = np.eye(4)
    moved[0, 3] = 0.2
    features.at(S, VIEWPOINT, tracks)
    seen = features.at(S + 100 * MS, VIEWPOINT._replace(camera_from_world=moved), tracks)
    assert seen.ids.tolist() == [0] and np.allclose([seen.normalised, seen.normalised_per_s], [[[0.3, 0]], [[1, 0]]])
    assert np.allclose(seen.pixels, [[320 + 150 * (1 - 0.2 * 0.09), 240]])

    pixels, features = np.random.default_rng(0).uniform(100, 380, (30, 2)), StillFeatures(Lens(500, 500, 320, 240))
    features.at(S, VIEWPOINT, some_tracks(pixels))
    later = some_tracks(pixels + np.where(np.arange(30)[:, None] < 5, (0, 9), (4, 0)), t_ns=S + 30 * MS)
    assert features.at(later.t_ns, VIEWPOINT, later).ids.tolist() == list(range(5, 30))
