"""Run a MuJoCo model and read its geometry off as affinely mapped unit shapes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mer_tracker_ros.sim.raycast import BALL, BOX, CAN, TRIANGLE

SAMPLE_HZ = 1000
ROOM_HALF_WIDTH = 1.9
_PLANES = [
    f'<geom type="plane" size="0 0 1" zaxis="{x} {y} {z}" pos="{-x * ROOM_HALF_WIDTH} {-y * ROOM_HALF_WIDTH} 0"/>'
    for x, y, z in ((0, 0, 1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0))
]
_TRIANGLE_HALF_THICKNESS_M = 1e-4


@dataclass(frozen=True)
class Motion:
    shapes: np.ndarray  # [B], indices into SHAPES
    world_from_local: np.ndarray  # float32 [T, B, 3, 4], at SAMPLE_HZ


def run(
    bodies_xml: str,
    duration_s: float,
    gravity: float,
    *,
    start_velocity: np.ndarray | None = None,
    joint_positions: Callable[[float], np.ndarray] | None = None,
    steps_per_sample: int = 4,
) -> Motion:
    """Bodies within a floor and four walls, left to themselves or, given `joint_positions(t_s)`, posed."""
    import mujoco

    # A negative solref is stiffness and damping: impacts last about 3 ms and bounce.
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="{1 / SAMPLE_HZ / steps_per_sample}" gravity="0 0 {-gravity}"/>
          <default><geom solref="-1000000 -350" friction="0.5"/></default>
          <worldbody>{"".join(_PLANES)}{bodies_xml}</worldbody>
        </mujoco>""")
    data = mujoco.MjData(model)
    if start_velocity is not None:
        data.qvel[:] = start_velocity
    kinds = mujoco.mjtGeom
    shape_of = {int(kinds.mjGEOM_BOX): BOX, int(kinds.mjGEOM_ELLIPSOID): BALL, int(kinds.mjGEOM_CYLINDER): CAN}
    shapes = np.array([shape_of[kind] for kind in model.geom_type[len(_PLANES) :]], np.int64)
    half_sizes = np.where(
        shapes[:, None] == CAN, model.geom_size[len(_PLANES) :, [0, 0, 1]], model.geom_size[len(_PLANES) :]
    )
    triangles = model.flex_elem.reshape(-1, 3)

    poses = np.empty((int(duration_s * SAMPLE_HZ) + 2, len(shapes) + len(triangles), 3, 4), np.float32)
    for sample, pose in enumerate(poses):
        if joint_positions:
            data.qpos[:] = joint_positions(sample / SAMPLE_HZ)
        elif sample:
            mujoco.mj_step(model, data, steps_per_sample)
        mujoco.mj_kinematics(model, data)
        pose[: len(shapes), :, :3] = data.geom_xmat[len(_PLANES) :].reshape(-1, 3, 3) * half_sizes[:, None]
        pose[: len(shapes), :, 3] = data.geom_xpos[len(_PLANES) :]
        if len(triangles):
            mujoco.mj_flex(model, data)
            pose[len(shapes) :] = _triangle_poses(data.flexvert_xpos[triangles])
    return Motion(np.r_[shapes, np.full(len(triangles), TRIANGLE)], poses)


def _triangle_poses(corners: np.ndarray) -> np.ndarray:
    first, second = (corners[:, 1] - corners[:, 0]) / 2, (corners[:, 2] - corners[:, 0]) / 2
    normal = np.cross(first, second)
    normal *= _TRIANGLE_HALF_THICKNESS_M / np.linalg.norm(normal, axis=1, keepdims=True)
    return np.stack([first, second, normal, corners[:, 0] + first + second], axis=-1)
