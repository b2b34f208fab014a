"""What goes into the tracker and what comes out.

Times are integer nanoseconds on the recording's clock (ROS time) unless a name says otherwise.
`arrival_ns` is when a message reached this host, on that same clock; None means at its own time.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mer_tracker_ros.geometry.lens import Lens

NS_PER_S = 1_000_000_000


@dataclass(frozen=True, slots=True)
class EventPacket:
    """Encoded events on the sensor's own clock, as event_camera_msgs/EventPacket carries them."""

    camera: str
    stamp_ns: int
    encoding: str
    data: np.ndarray  # uint8
    seq: int
    time_base_ns: int = 0
    arrival_ns: int | None = None


@dataclass(frozen=True, slots=True)
class Events:
    """Decoded events in time order."""

    camera: str
    t_ns: np.ndarray  # int64
    x: np.ndarray  # uint16
    y: np.ndarray  # uint16
    polarity: np.ndarray  # uint8: 1 is brighter, 0 is darker
    arrival_ns: int | None = None


@dataclass(frozen=True, slots=True)
class Frame:
    """An image, stamped at the middle of its exposure."""

    camera: str
    t_ns: int
    image: np.ndarray  # uint8, grey [H, W] or BGR [H, W, 3]
    arrival_ns: int | None = None
    lens: "Lens | None" = None  # the camera's lens from now on, if it has changed


@dataclass(frozen=True, slots=True)
class Depth:
    """Depth along z, registered to the camera's raw image."""

    camera: str
    t_ns: int
    depth_m: np.ndarray  # float32 [H, W], NaN where unknown
    arrival_ns: int | None = None


@dataclass(frozen=True, slots=True)
class Transform:
    """One edge of the TF tree."""

    parent: str
    child: str
    parent_from_child: np.ndarray  # float64 [4, 4]
    t_ns: int | None = None  # None for a static transform
    arrival_ns: int | None = None


Message = EventPacket | Events | Frame | Depth | Transform


@dataclass(frozen=True, slots=True)
class Query:
    """A point to follow from `t_ns` on: (x, y, z) in metres, or (u, v) in the raw pixels of `camera`."""

    id: int
    t_ns: int
    position: tuple[float, ...]
    camera: str | None = None


class TrackState(IntEnum):
    ABSENT = 0  # before the track starts or after it ends
    TRACKED = 1
    PREDICTED = 2  # no recent evidence: coasting on its motion
    LOST = 3


@dataclass(frozen=True, slots=True)
class Tracks:
    """Every live track at one tick. D is 3 (metres, in the rig's frame) or 2 (raw pixels)."""

    t_ns: int
    ids: np.ndarray  # int64 [N]
    position: np.ndarray  # float32 [N, D]
    velocity: np.ndarray  # float32 [N, D], per second
    cov: np.ndarray  # float32 [N, D, D]
    visible: np.ndarray  # bool [N]
    state: np.ndarray  # uint8 [N], a TrackState
    age_s: np.ndarray  # float32 [N]


@dataclass(frozen=True, slots=True)
class PartMotion:
    """The rigid motion of the piece of surface that a 3D track rides on."""

    part_id: int
    world_from_part: np.ndarray  # [4, 4]; at the part's centre, with the world's axes when it was first tracked
    velocity_m_per_s: np.ndarray  # [3], of that centre
    spin_rad_per_s: np.ndarray  # [3], about the world's axes
