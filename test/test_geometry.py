import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mer_tracker_ros import InputError, Lens
from mer_tracker_ros.geometry import matrices, rigid

LENSES = [
    Lens(500, 510, 320, 240, "plumb_bob", (-0.3, 0.05, 1e-3, -2e-3, 0.01)),
    Lens(500, 510, 320, 240, "rational_polynomial", (0.4, -0.1, 1e-3, -2e-3, 0.01, 0.7, -0.05, 0.02)),
    Lens(280, 285, 320, 240, "equidistant", (0.02, -0.01, 0.003, -0.001)),
]


@pytest.mark.parametrize("lens", LENSES, ids=lambda lens: lens.model)
def test_projection_equals_opencv_and_rays_undo_it(lens):
    xyz = np.random.default_rng(0).uniform((-0.6, -0.5, 1), (0.6, 0.5, 3), (500, 3))
    matrix, zero = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1.0]]), np.zeros(3)
    project = cv2.fisheye.projectPoints if lens.model == "equidistant" else cv2.projectPoints
    expected = project(xyz[:, None], zero, zero, matrix, np.array(lens.distortion))[0][:, 0]
    np.testing.assert_allclose(lens.project(xyz), expected, atol=1e-6)
    np.testing.assert_allclose(lens.rays(expected), xyz / np.linalg.norm(xyz, axis=1, keepdims=True), atol=1e-7)


def test_points_behind_the_camera_or_past_the_fold_are_not_in_the_image():
    barrel = Lens(500, 500, 320, 240, distortion=(-0.3,))
    assert np.isnan(barrel.project([[0, 0, -1], [1.8, 0, 1]])).all()
    assert np.isnan(barrel.rays([5000, 240])).all()


def test_a_fisheye_sees_past_a_right_angle():
    lens = Lens(200, 200, 320, 320, "equidistant")
    np.testing.assert_allclose(lens.project([np.sin(1.8), 0, np.cos(1.8)]), [320 + 200 * 1.8, 320])


@pytest.mark.parametrize("bad", [{"fx": 0}, {"cx": np.nan}, {"model": "omni"}, {"distortion": (0.1,) * 6}])
def test_impossible_lenses_are_refused(bad):
    with pytest.raises(InputError):
        Lens(**{"fx": 500, "fy": 500, "cx": 1, "cy": 1} | bad)


def test_rotations_equal_scipy():
    rng = np.random.default_rng(1)
    for a, b, point in rng.normal(size=(200, 3, 3)) * rng.choice([0, 1e-9, 1, 3], (200, 3, 1)):
        expected = Rotation.from_rotvec(a) * Rotation.from_rotvec(b)
        np.testing.assert_allclose(rigid.chained(tuple(a), tuple(b)), expected.as_rotvec(), atol=1e-9)
        np.testing.assert_allclose(
            rigid.map_point(rigid.turn_of(tuple(a)), tuple(point)), Rotation.from_rotvec(a).apply(point), atol=1e-9
        )


def test_affine_maps_compose_and_invert():
    for a, b in np.random.default_rng(2).normal(size=(50, 2, 4, 4)):
        a[3] = b[3] = 0, 0, 0, 1
        found = rigid.composed(rigid.inverted(rigid.affine_of(a)), rigid.affine_of(b))
        np.testing.assert_allclose(np.transpose(found), (np.linalg.inv(a) @ b)[:3], atol=1e-8)


def test_small_inverse_equals_numpy():
    root = np.random.default_rng(3).normal(size=(12, 20))
    np.testing.assert_allclose(matrices.inverse(root @ root.T), np.linalg.inv(root @ root.T), atol=1e-10)
