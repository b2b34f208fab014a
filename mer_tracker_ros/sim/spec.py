"""Everything that decides what a simulated recording holds."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mer_tracker_ros.config import MAX_POINTS
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.text.invalid import describe_invalid
from mer_tracker_ros.rig import MAX_CAMERAS

# Raise this whenever the same spec would give another recording, so that stored suites are made again.
GENERATOR_VERSION = 2
START_NS = 1_750_000_000 * 10**9
FIRST_QUERY_S = 0.1
MAX_DURATION_S = 60.0
BY_CAMERA = ("turned_deg", "focal_error", "late_ms", "silent_s")

Kind = Literal["thrown", "rotor", "chain", "jelly", "figure", "cloth", "shapes"]
Look = Literal["photo", "weak", "repeated"]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EventSpec(_Settings):
    threshold: float = Field(default=0.22, ge=0.05, le=2, description="Change in log brightness per event.")
    mismatch: float = Field(default=0.1, ge=0, le=0.5, description="Relative spread of the pixels' thresholds.")
    bandwidth_hz: float = Field(default=3000, gt=0, description="Of a white pixel in full light; darker is slower.")
    refractory_us: float = Field(default=30, ge=0, description="A pixel is blind for this long after an event.")
    noise_hz: float = Field(default=0.1, ge=0, le=100, description="Random events per pixel in full light.")
    hot_pixels: int = Field(default=0, ge=0, le=10_000, description="Pixels that fire 200 to 2000 times a second.")
    packet_ms: float = Field(default=1, ge=0.1, le=100, description="Time span of a packet.")
    lost_packets: float = Field(default=0, ge=0, lt=1, description="Share of packets that never arrive.")
    drift_ppm: float = Field(default=20, ge=0, le=1000, description="Each sensor clock is this much fast or slow.")


class FrameSpec(_Settings):
    rate_hz: float = Field(default=30, ge=1, le=1000, description="Frames per second.")
    exposure_ms: float = Field(default=10, gt=0, le=100, description="Cut to the frame period if longer.")
    noise: float = Field(default=0.01, ge=0, le=1, description="Shot noise of white in full light, relative to white.")
    triggered: bool = Field(default=True, description="Otherwise each camera has its own phase.")
    depth: bool = Field(default=False, description="Add a depth image to each frame.")
    depth_noise: float = Field(default=0.003, ge=0, le=0.2, description="Relative, at 1 m; grows with distance.")


class SceneSpec(_Settings):
    kind: Kind = Field(default="thrown", description="What moves.")
    seed: int = Field(default=0, ge=0, description="Decides shapes, motion, textures, camera placement and noise.")
    duration_s: float = Field(default=0.8, ge=0.05, le=MAX_DURATION_S, description="From the first queries on.")
    scale: float = Field(default=1, ge=0.1, le=10, description="At 1 the cameras stand about 1.3 m from the action.")
    look: Look = Field(default="photo", description="Texture of the moving bodies: photo, weak or repeated.")
    occluders: int = Field(default=0, ge=0, le=32, description="Still posts between the cameras and the action.")
    moving_at_start: bool = Field(default=False, description="Otherwise bodies rest until 40 ms after the queries.")
    light: float = Field(default=1, ge=0.01, le=1, description="Less light is darker, noisier and slows event pixels.")
    flicker: float = Field(default=0, ge=0, le=0.5, description="Relative amplitude of the light at 100 Hz.")

    rgb_cameras: int = Field(default=4, ge=0, le=MAX_CAMERAS, description="Cameras with frames only.")
    event_cameras: int = Field(default=2, ge=0, le=MAX_CAMERAS, description="Cameras with events only.")
    davis_cameras: int = Field(default=0, ge=0, le=MAX_CAMERAS, description="Cameras with both on one sensor.")
    width: int = Field(default=640, ge=16, description="Of every image, in pixels.")
    height: int = Field(default=480, ge=16, description="Of every image, in pixels.")
    fisheye: bool = Field(default=False, description="Wide equidistant lenses in place of plumb_bob ones.")
    moving_rig: bool = Field(default=False, description="The cameras sway together, and /tf says how.")
    frames: FrameSpec = FrameSpec()
    events: EventSpec = EventSpec()

    turned_deg: dict[str, float] = Field(default={}, description="By camera: error of its published orientation.")
    focal_error: dict[str, float] = Field(default={}, description="By camera: relative error of its focal length.")
    late_ms: dict[str, float] = Field(default={}, description="By camera: a constant delay that is in its stamps.")
    silent_s: dict[str, tuple[float, float]] = Field(default={}, description="By camera: a span with no messages.")

    moving_points: int = Field(default=200, ge=1, le=MAX_POINTS, description="Queries on moving bodies.")
    still_points: int = Field(default=64, ge=0, le=MAX_POINTS, description="Queries on the room.")

    @property
    def end_s(self) -> float:
        """Length of the recording: it runs on a little, so that the last tick has its frames."""
        return FIRST_QUERY_S + self.duration_s + 0.03

    @property
    def camera_names(self) -> list[str]:
        counts = {"rgb": self.rgb_cameras, "event": self.event_cameras, "davis": self.davis_cameras}
        return [f"{kind}{index}" for kind, count in counts.items() for index in range(count)]

    def changed(self, changes: Mapping[str, Any]) -> "SceneSpec":
        """With new values for keys such as `light`, `events.threshold` or `late_ms.rgb0`."""
        fields = self.model_dump()
        for key, value in changes.items():
            group, _, name = key.partition(".")
            if name and not isinstance(fields.get(group), dict):
                raise InputError(f"there is no setting {key}")
            fields[group] = fields[group] | {name: value} if name else value
        try:
            return SceneSpec(**fields)
        except ValidationError as error:
            raise InputError(describe_invalid(error)) from None

    def rng(self, purpose: str) -> np.random.Generator:
        """One stream per purpose, so that changing a sensor leaves the scene as it was."""
        return np.random.default_rng([self.seed, *f"{self.kind}/{purpose}".encode()])


def to_ns(t_s: float) -> int:
    """Seconds from the start of a simulated recording, on its ROS clock."""
    return START_NS + round(t_s * 1e9)
