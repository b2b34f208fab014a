"""Where each camera is at a given time."""

import logging

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.messages import NS_PER_S, Transform
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Viewpoint
from mer_tracker_ros.sync.transforms import TransformTree

_log = logging.getLogger(__name__)

_DIFFERENCE_NS = 5_000_000  # a moving camera's velocity is taken over this long
_PATIENCE_NS = NS_PER_S // 2


class Viewpoints:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._tree = TransformTree()
        self._lenses = [(camera.lens or Lens(1, 1, 0, 0)).packed for camera in rig.cameras]
        self._fixed: dict[int, Viewpoint] = {}
        self._missing_since_ns: dict[int, int] = {}
        self._reported: set[int] = set()
        for index, camera in enumerate(rig.cameras):
            if rig.dimensions == 2:
                self._fixed[index] = self._viewpoint(index, np.eye(4), np.zeros((4, 4)))
            elif camera.lens is None:
                raise InputError(f"camera {camera.name} has no lens calibration, which 3D tracking needs")
            elif camera.world_from_camera is not None:
                pose = np.linalg.inv(np.asarray(camera.world_from_camera, np.float64))
                self._fixed[index] = self._viewpoint(index, pose, np.zeros((4, 4)))
            elif not camera.frame_id:
                raise InputError(f"camera {camera.name} has neither a pose nor a TF frame")

    def add(self, transform: Transform) -> None:
        self._tree.add(transform)

    def change_lens(self, index: int, lens: Lens) -> None:
        if self._rig.dimensions == 3:
            self._lenses[index] = lens.packed
            if index in self._fixed:
                self._fixed[index] = self._fixed[index]._replace(lens=lens.packed)

    def at(self, index: int, t_ns: int) -> Viewpoint | None:
        if index in self._fixed:
            return self._fixed[index]
        camera = self._rig.cameras[index]
        pose = self._tree.lookup(camera.frame_id, self._rig.frame, t_ns)
        if pose is None:
            if t_ns - self._missing_since_ns.setdefault(index, t_ns) > _PATIENCE_NS and index not in self._reported:
                self._reported.add(index)
                _log.warning(
                    "camera %s is unused while TF has no %s in %s", camera.name, camera.frame_id, self._rig.frame
                )
            return None
        self._missing_since_ns.pop(index, None)
        earlier = self._tree.lookup(camera.frame_id, self._rig.frame, t_ns - _DIFFERENCE_NS)
        change = np.zeros((4, 4)) if earlier is None else (pose - earlier) * (NS_PER_S / _DIFFERENCE_NS)
        return self._viewpoint(index, pose, change)

    def _viewpoint(self, index: int, camera_from_world: np.ndarray, per_s: np.ndarray) -> Viewpoint:
        camera = self._rig.cameras[index]
        return Viewpoint(
            self._lenses[index], np.array(camera_from_world, order="C"), per_s, int(camera.width), int(camera.height)
        )
