"""The cameras, apart from any tuning."""

from dataclasses import dataclass

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens

MAX_CAMERAS = 32
MAX_IMAGE_SIDE_PX = 8192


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

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_IMAGE_SIDE_PX and 0 < self.height <= MAX_IMAGE_SIDE_PX):
            raise InputError(
                f"camera {self.name} is {self.width}x{self.height}; each side must be 1 to {MAX_IMAGE_SIDE_PX} pixels"
            )
        if not (self.has_frames or self.has_events):
            raise InputError(f"camera {self.name} has neither frames nor events")


@dataclass(frozen=True, eq=False)
class Rig:
    cameras: tuple[Camera, ...]
    frame: str = "world"  # the TF frame that poses, 3D queries and 3D tracks are in

    def __post_init__(self) -> None:
        if not 0 < len(self.cameras) <= MAX_CAMERAS:
            raise InputError(f"a rig needs 1 to {MAX_CAMERAS} cameras, not {len(self.cameras)}")
        if len(set(self.names)) < len(self.cameras):
            raise InputError(f"camera names must differ: {', '.join(self.names)}")

    @property
    def names(self) -> list[str]:
        return [camera.name for camera in self.cameras]

    @property
    def dimensions(self) -> int:
        """Of the tracks: one camera without depth can only give pixels."""
        return 2 if len(self.cameras) == 1 and not self.cameras[0].has_depth else 3

    def index(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"there is no camera {name!r}; the cameras are {', '.join(self.names)}")
        return self.names.index(name)
