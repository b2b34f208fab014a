import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mer_tracker_ros.tracking.fusion.fusion_3d import PART_DYNAMICS
from mer_tracker_ros.tracking.fusion.history import HISTORY_NS
from mer_tracker_ros.tracking.fusion.kalman_fusion import KalmanFusion
from mer_tracker_ros.tracking.model.motion import JOLT_S, MEASURED, Dynamics, no_evidence, nudge
from mer_tracker_ros.tracking.model.points import place_points, sample_points

PLAIN = Dynamics(np.zeros(12), np.zeros(12), np.zeros(12, np.int64), np.ones(1), np.ones(1), 0.0, 0.1, 1.0)


def measurement(t_ns, on_rate, value, information):
    """Of the first few numbers of the pose or its rate."""
    evidence, dof = no_evidence(int(t_ns), bool(on_rate), 1), len(value)
    evidence.kind[0], evidence.around[0, :dof], evidence.information[0, :dof, :dof] = MEASURED, value, information
    return evidence


def random_evidence(rng, dof, count=30):
    times = np.cumsum(rng.integers(100_000, 8_000_000, count))
    roots = rng.normal(size=(count, dof, dof + 1))
    return [
        measurement(t_ns, rng.random() < 0.7, rng.normal(size=dof) * 0.1, root @ root.T)
        for t_ns, root in zip(times, roots, strict=True)
    ]


def started(dynamics):
    kalman, dof = KalmanFusion(dynamics), len(dynamics.group)
    kalman.add(0, np.zeros((1, dof)), np.full((1, dof), 50.0))
    return kalman


@pytest.mark.parametrize("seed", range(5))
def test_equals_the_textbook_filter_at_uneven_times(seed):
    kalman, mean, cov, t_ns = started(PLAIN), np.zeros(4), np.diag([0, 0, 50 * JOLT_S, 50 * JOLT_S]), 0
    for evidence in random_evidence(np.random.default_rng(seed), 2):
        kalman.update(evidence)
        dt, t_ns = (evidence.t_ns - t_ns) / 1e9, evidence.t_ns
        step, noise = (
            np.kron([[1, dt], [0, 1]], np.eye(2)),
            np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2)),
        )
        mean, cov = step @ mean, step @ cov @ step.T + 50 * noise
        sees = np.eye(4)[2:] if evidence.on_rate else np.eye(4)[:2]
        gain = cov @ sees.T @ np.linalg.inv(sees @ cov @ sees.T + np.linalg.inv(evidence.information[0, :2, :2]))
        mean, cov = mean + gain @ (evidence.around[0, :2] - sees @ mean), cov - gain @ sees @ cov
    found, rows = kalman.estimate(t_ns), [0, 1, 12, 13]
    np.testing.assert_allclose(found.mean[0, rows], mean, atol=1e-10)
    np.testing.assert_allclose(found.cov[0][np.ix_(rows, rows)], cov, atol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_late_evidence_gives_the_same_state_as_evidence_in_order(seed):
    rng = np.random.default_rng(seed)
    evidence, in_order, shuffled = random_evidence(rng, 12), started(PART_DYNAMICS), started(PART_DYNAMICS)
    for piece, other in zip(evidence, rng.permutation(len(evidence)), strict=True):
        in_order.update(piece)
        shuffled.update(evidence[other])
    expected, found = (kalman.estimate(evidence[-1].t_ns) for kalman in (in_order, shuffled))
    np.testing.assert_array_equal(found.mean, expected.mean)
    np.testing.assert_array_equal(found.cov, expected.cov)
    assert np.linalg.eigvalsh(found.cov[0]).min() > 0


def test_old_evidence_is_forgotten():
    kalman = started(PLAIN)
    for step in range(1, 400):
        kalman.update(measurement(step * 10**7, True, np.ones(2), np.eye(2)))
    assert kalman.remembers(399 * 10**7 - HISTORY_NS)
    assert not kalman.remembers(397 * 10**7 - HISTORY_NS)


def test_a_spinning_part_turns_past_half_a_turn_and_hands_its_motion_down():
    kalman, spin = started(PART_DYNAMICS), np.array([3.0, -20.0, 9.0])
    rate = np.concatenate([[1.0, 0, 0], spin, np.zeros(6)])
    for step in range(101):
        kalman.update(measurement(step * 3_000_000, True, rate, np.eye(12) * 1e9))
    centre, point = np.array([[0.05, 0.0, 0.02]]), np.array([0.1, 0.03, 0.0])
    kalman.hand_down(np.array([0]), centre)
    xyz, velocity, _ = sample_points(
        kalman.estimate(300_000_000),
        np.zeros(2, bool),
        np.zeros(2),
        np.arange(2),
        np.array([point, point - centre[0]]),
        np.zeros(2),
    )
    arm = Rotation.from_rotvec(spin * 0.3).apply(point)
    np.testing.assert_allclose(xyz, [arm + np.array([0.3, 0, 0])] * 2, atol=1e-5)
    np.testing.assert_allclose(velocity, [np.cross(spin, arm) + rate[:3]] * 2, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_points_covariance_follows_from_its_parts(seed):
    rng, kalman = np.random.default_rng(seed), started(PART_DYNAMICS)
    for evidence in random_evidence(rng, 12):
        kalman.update(evidence)
    motion, local, part_of = kalman.estimate(evidence.t_ns), rng.normal(0, 0.1, (5, 3)), np.zeros(5, np.int64)
    moved = np.tile(motion.mean, (12, 1))
    for mean, change in zip(moved, 1e-6 * np.eye(12), strict=True):
        nudge(mean, change)
    steps = [place_points(mean[None], part_of, local) - place_points(motion.mean, part_of, local) for mean in moved]
    jacobians = np.stack(steps, axis=-1) / 1e-6
    cov = sample_points(motion, np.zeros(1, bool), np.zeros(1), part_of, local, np.zeros(5))[2]
    expected = jacobians @ motion.cov[0, :12, :12] @ jacobians.swapaxes(1, 2)
    np.testing.assert_allclose(cov, expected, atol=0.01 * cov.max())  # the filter is of first order in the strain
