import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.sync.transforms import TransformTree

MS = 1_000_000


def pose(turn, shift):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), shift
    return matrix


def test_static_chains_in_any_direction():
    a, b, c = (pose(*pair) for pair in np.random.default_rng(0).normal(size=(3, 2, 3)))
    tree = TransformTree()
    for edge in ("rig", "left", b), ("/world", "rig", a), ("rig", "right", c):
        tree.add(Transform(*edge))
    assert np.allclose(tree.lookup("world", "/left", 0), a @ b)
    assert np.allclose(tree.lookup("left", "world", 0), np.linalg.inv(a @ b))
    assert np.allclose(tree.lookup("right", "left", 0), np.linalg.inv(c) @ b)
    assert np.allclose(tree.lookup("rig", "rig", 0), np.eye(4))
    assert tree.lookup("world", "elsewhere", 0) is None


@pytest.mark.parametrize("seed", range(10))
def test_steady_motion_is_interpolated_and_briefly_extrapolated(seed):
    rng, tree = np.random.default_rng(seed), TransformTree()
    spin, speed, start = 20 * rng.normal(size=3), rng.normal(size=3), pose(rng.normal(size=3), 0)

    def truth(t_ms):
        return pose(spin * t_ms / 1000, speed * t_ms / 1000) @ start

    for t_ms in rng.permutation([*range(0, 101, 10), 50]).tolist():
        tree.add(Transform("world", "rig", truth(t_ms), t_ms * MS))
    for t_ms in -20, 0, 33, 50, 100, 145:
        assert np.allclose(tree.lookup("world", "rig", t_ms * MS), truth(t_ms))
    assert tree.lookup("world", "rig", 200 * MS) is None


def test_old_samples_are_forgotten_but_a_fixed_mount_holds():
    tree = TransformTree()
    for second in range(30):
        tree.add(Transform("world", "rig", pose([0, 0, 0], second), 1000 * second * MS))
        tree.add(Transform("rig", "camera", pose([0, 0, 1], 2), 1000 * second * MS))
    assert tree.lookup("world", "camera", 5000 * MS) is None
    assert tree.lookup("world", "rig", 25_500 * MS)[0, 3] == pytest.approx(25.5)
    assert np.allclose(tree.lookup("rig", "camera", 99_000 * MS), pose([0, 0, 1], 2))


def test_default_frame_and_loops():
    tree = TransformTree()
    tree.add(Transform("base", "camera", np.eye(4)))
    tree.add(Transform("map", "odom", np.eye(4)))
    assert tree.default_frame("camera") == "base"
    tree.add(Transform("odom", "base", np.eye(4)))
    assert tree.default_frame("camera") == "odom"
    with pytest.raises(InputError, match="loop"):
        tree.add(Transform("camera", "map", np.eye(4)))
