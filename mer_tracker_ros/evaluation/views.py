"""Images with the pose that they were taken from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.messages import Transform
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.viewpoints import Viewpoints

if TYPE_CHECKING:
    from mer_tracker_ros.io.recording import Recording

_LOOK_AHEAD_NS = 200_000_000


@dataclass(frozen=True)
class View:
    """An image and where it was taken from. 2D tracking has no lens."""

    t_ns: int
    image: np.ndarray
    lens: Lens | None
    world_from_camera: np.ndarray

    def pixels(self, position: np.ndarray) -> np.ndarray:
        if self.lens is None:
            return position
        return self.lens.project((position - self.world_from_camera[:3, 3]) @ self.world_from_camera[:3, :3])

    def rays(self, uv: np.ndarray) -> np.ndarray:
        """[..., 2, 3]: origin and unit direction in the world."""
        assert self.lens is not None
        direction = self.lens.rays(uv) @ self.world_from_camera[:3, :3].T
        return np.stack(np.broadcast_arrays(self.world_from_camera[:3, 3], direction), -2)

    def contains(self, uv: np.ndarray) -> np.ndarray:
        height, width = self.image.shape[:2]
        u, v = uv[..., 0], uv[..., 1]
        return (u >= 0) & (v >= 0) & (u <= width - 1) & (v <= height - 1)


class Views:
    """Give it the recording's transforms with `add`."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._viewpoints = Viewpoints(rig)
        self.add = self._viewpoints.add

    def at(self, camera: int, t_ns: int, image: np.ndarray | None = None) -> View | None:
        if image is None:
            image = np.broadcast_to(np.uint8(0), (self._rig.cameras[camera].height, self._rig.cameras[camera].width))
        viewpoint = self._viewpoints.at(camera, t_ns)
        lens = self._rig.cameras[camera].lens if self._rig.dimensions == 3 else None
        return None if viewpoint is None else View(t_ns, image, lens, np.linalg.inv(viewpoint.camera_from_world))


class RecordedViews(Views):
    """Reads the transforms itself, and only as far as a moving rig needs. Times must not go back by much."""

    def __init__(self, recording: "Recording") -> None:
        super().__init__(recording.rig)
        self._messages, self._arrived_ns = recording.messages(depth=False), recording.start_ns

    def at(self, camera: int, t_ns: int, image: np.ndarray | None = None) -> View | None:
        is_moving = self._rig.cameras[camera].world_from_camera is None
        while is_moving and self._arrived_ns < t_ns + _LOOK_AHEAD_NS and (message := next(self._messages, None)):
            self._arrived_ns = message.arrival_ns or self._arrived_ns
            if isinstance(message, Transform):
                self.add(message)
        return super().at(camera, t_ns, image)
