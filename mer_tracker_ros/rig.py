"""The cameras, apart from any tuning."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens

MAX_CAMERAS = 32
MAX_IMAGE_SIDE_PX = 8192
MAX_EVENT_PIXELS = 2048 * 2048  # of one camera; each pixel keeps a history
MAX_RIG_PIXELS = 70_000_000


@dataclass(frozen=True, eq=False)
class Camera:
    """One sensor. A DAVIS has both frames and events."""

    name: str
    width: int
    height: int
    lens: Lens | None = None  # 2D tracking needs none
    world_from_camera: np.ndarray | None = None  # [4, 4], optical axes; None looks `frame_id` up in TF
    frame_id: str = ""
    has_frames: bool = False
    has_events: bool = False
    has_depth: bool = False
    late_ns: int = 0  # its stamps are this much later than its measurements
    exposure_trigger: str | None = None  # the event camera whose trigger input is high while this one exposes

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_IMAGE_SIDE_PX and 0 < self.height <= MAX_IMAGE_SIDE_PX):
            raise InputError(
                f"camera {self.name} is {self.width}x{self.height}; each side must be 1 to {MAX_IMAGE_SIDE_PX} pixels"
            )
        if self.has_events and self.width * self.height > MAX_EVENT_PIXELS:
            raise InputError(
                f"camera {self.name} is {self.width}x{self.height}; an event camera may have {MAX_EVENT_PIXELS} pixels"
            )
        if not (self.has_frames or self.has_events):
            raise InputError(f"camera {self.name} has neither frames nor events")
        if self.world_from_camera is not None and not _is_rigid(np.asarray(self.world_from_camera)):
            raise InputError(f"camera {self.name}: world_from_camera must be a 4x4 rotation and translation")

    def sees(self, xyz: np.ndarray) -> np.ndarray:
        """Which of the points [N, 3] lie in the image. It needs a lens and a fixed pose."""
        assert self.lens and self.world_from_camera is not None
        uv = self.lens.project((xyz - self.world_from_camera[:3, 3]) @ self.world_from_camera[:3, :3])
        return np.all((uv >= -0.5) & (uv <= np.array([self.width, self.height]) - 0.5), axis=1)


@dataclass(frozen=True, eq=False)
class Rig:
    cameras: tuple[Camera, ...]
    frame: str = "world"  # the TF frame that poses, 3D queries and 3D tracks are in

    def __post_init__(self) -> None:
        if not 0 < len(self.cameras) <= MAX_CAMERAS:
            raise InputError(f"a rig needs 1 to {MAX_CAMERAS} cameras, not {len(self.cameras)}")
        if (pixels := sum(camera.width * camera.height for camera in self.cameras)) > MAX_RIG_PIXELS:
            raise InputError(f"the cameras have {pixels} pixels in all; the limit is {MAX_RIG_PIXELS}")
        if len(set(self.names)) < len(self.cameras):
            raise InputError(f"camera names must differ: {', '.join(self.names)}")

    @property
    def names(self) -> list[str]:
        return [camera.name for camera in self.cameras]

    @property
    def dimensions(self) -> int:
        """Of the tracks: one camera without depth can only give pixels."""
        return 2 if len(self.cameras) == 1 and not self.cameras[0].has_depth else 3

    @property
    def is_fixed(self) -> bool:
        """Every camera has a lens and a pose that never changes."""
        return all(camera.lens and camera.world_from_camera is not None for camera in self.cameras)

    def index(self, name: str) -> int:
        if name not in self._indices:
            raise InputError(f"there is no camera {name!r}; the cameras are {', '.join(self.names)}")
        return self._indices[name]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}


def _is_rigid(pose: np.ndarray) -> bool:
    if pose.shape != (4, 4) or not np.isfinite(pose).all() or np.abs(pose[:3, :3]).max() > 2:
        return False
    return np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-2) and np.linalg.det(pose[:3, :3]) > 0
