"""What each kind of recording provides. `open_recording` makes a rig of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.messages import Message, Transform
from mer_tracker_ros.rig import Camera, Rig


@dataclass(frozen=True)
class Span:
    """The part to read, from the start of the recording."""

    start_ns: int = 0
    duration_ns: int | None = None

    @property
    def end_ns(self) -> int | None:
        return None if self.duration_ns is None else self.start_ns + self.duration_ns

    def within(self, first_ns: int, last_ns: int) -> tuple[int, int]:
        start_ns = first_ns + self.start_ns
        if start_ns > last_ns:
            length_s = (last_ns - first_ns) / 1e9
            raise InputError(f"the start, {self.start_ns / 1e9:g} s, is past the recording's end at {length_s:.3f} s")
        return start_ns, last_ns if self.duration_ns is None else min(last_ns, start_ns + self.duration_ns)


@dataclass
class FoundCamera:
    """What is known of a camera so far. Its faults matter only if it is chosen, so they are kept as text."""

    name: str
    width: int = 0
    height: int = 0
    has_frames: bool = False
    has_events: bool = False
    has_depth: bool = False
    lens: Lens | None = None
    is_rectified: bool = False
    frame_id: str = ""
    frame_from_camera: np.ndarray | None = None  # [4, 4], where the images' axes are not those of `frame_id`
    late_ns: int = 0
    late_ns_applied: int = 0  # what the reader has already taken off its times
    exposure_trigger: str | None = None
    why_no_lens: str = "the recording has no calibration"
    why_unusable: str | None = None
    topics: tuple[str, ...] = ()

    def unplaced(self) -> Camera:
        if self.why_unusable:
            raise InputError(f"camera {self.name} cannot be read: {self.why_unusable}")
        streams = self.has_frames, self.has_events, self.has_depth
        timing = self.late_ns - self.late_ns_applied, self.exposure_trigger
        return Camera(self.name, self.width, self.height, self.lens, None, self.frame_id, *streams, *timing)

    @property
    def own_frame(self) -> str:
        """Never the name that `placed` gives, which drivers that rig.launch.py starts already carry."""
        return self.frame_id.replace("_rig_file_frame", "_optical_frame") or self.name

    def placed(self, parent: str, parent_from_camera: np.ndarray) -> Transform:
        """Moves it to a frame of its own, where neither TF nor a frame_id shared with another camera can move it."""
        self.frame_id, self.frame_from_camera = f"{self.name}_rig_file_frame", None
        return Transform(parent.lstrip("/"), self.frame_id, parent_from_camera)


class Source(Protocol):
    cameras: list[FoundCamera]
    transforms: list[Transform]  # every static edge, and a sample of each moving one

    def span_ns(self, rig: Rig) -> tuple[int, int]:
        """First and last time of the span, on the stamps' clock."""
        ...

    def messages(self, rig: Rig, colour: bool) -> Iterator[Message]:
        """That span's messages of these cameras, which may be fewer, and moving transforms, in order of arrival."""
        ...
