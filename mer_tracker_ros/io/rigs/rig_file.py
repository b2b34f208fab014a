"""The YAML file that supplies or overrides a recording's calibration, topics and files."""

import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.rigs.calibrations import is_calibration
from mer_tracker_ros.io.rigs.poses import pose_from_matrix, pose_from_quaternion
from mer_tracker_ros.io.text.invalid import describe_invalid
from mer_tracker_ros.io.text.yaml_text import read_yaml
from mer_tracker_ros.rig import MAX_CAMERAS, Rig

RIG_FILE_SUFFIXES = (".yaml", ".yml")
BAG_KEYS = ("frames_topic", "events_topic", "depth_topic", "camera_info_topic", "exposure_trigger")
FILE_KEYS = ("video", "images", "depth_images", "events", "timestamps")


def _portable(path: Path) -> Path:
    return Path(os.path.expanduser(str(path).strip().replace("\\", "/")))


def _beside_rig_file(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / path


def _topic(value: Any) -> Any:
    if isinstance(value, str):
        return False if value.strip().lower() in ("false", "no", "off") else "/" + value.strip().strip("/")
    raise ValueError("must be a topic, or false for none")


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


_PathInRecording = Annotated[Path, AfterValidator(_portable)]
_Path = Annotated[_PathInRecording, AfterValidator(_beside_rig_file)]
_Topic = Annotated[str | Literal[False], BeforeValidator(_topic)]
_Number = Annotated[
    float, BeforeValidator(lambda value: value.replace("\N{MINUS SIGN}", "-") if isinstance(value, str) else value)
]
_Three = tuple[_Number, _Number, _Number]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            raise ValueError(f"must hold keys and values ({', '.join(cls.model_fields)})")
        by_key = {}
        for written, value in section.items():
            key = re.sub(r"[\s-]+", "_", written.strip().lower())
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key, cls.model_fields, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {written!r}; {hint}")
            if key in by_key:
                raise ValueError(f"{key} is given twice")
            if value == "":
                raise ValueError(f"{key} is empty")
            by_key[key] = value
        return by_key


class LensEntry(_Section):
    fx: _Number
    fy: _Number
    cx: _Number
    cy: _Number
    model: Annotated[str, AfterValidator(str.lower)] = "plumb_bob"
    distortion: tuple[_Number, ...] = ()

    def lens(self) -> Lens:
        return Lens(self.fx, self.fy, self.cx, self.cy, self.model, self.distortion)

    @model_validator(mode="after")
    def _is_valid(self) -> "LensEntry":
        self.lens()
        if len(self.distortion) not in (0, 4, 5, 8):
            raise ValueError(f"distortion has {len(self.distortion)} terms, not 4, 5 or 8")
        return self


class PoseEntry(_Section):
    """Where the camera's optical frame is in `parent`."""

    parent: str | None = None
    translation: _Three
    quaternion_xyzw: tuple[_Number, _Number, _Number, _Number] | None = None
    rotation: tuple[_Three, _Three, _Three] | None = None

    def parent_from_camera(self) -> np.ndarray:
        if self.quaternion_xyzw is not None and self.rotation is None:
            return pose_from_quaternion(self.translation, self.quaternion_xyzw)
        if self.rotation is not None and self.quaternion_xyzw is None:
            return pose_from_matrix(self.translation, self.rotation)
        raise ValueError("give either quaternion_xyzw or rotation")

    @model_validator(mode="after")
    def _is_valid(self) -> "PoseEntry":
        self.parent_from_camera()
        return self


class CameraEntry(_Section):
    lens: LensEntry | None = None
    pose: PoseEntry | None = None
    calibration: _Path | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    binning: PositiveInt | None = None
    roi_offset: tuple[NonNegativeInt, NonNegativeInt] | None = None
    frame_id: str | None = None
    late_ms: Annotated[_Number, Field(gt=-4e12, lt=4e12)] | None = None
    exposure_trigger: str | None = None
    frames_topic: _Topic | None = None
    events_topic: _Topic | None = None
    depth_topic: _Topic | None = None
    camera_info_topic: _Topic | None = None
    rectified: bool | None = None
    video: _PathInRecording | None = None
    images: _PathInRecording | None = None
    depth_images: _PathInRecording | None = None
    events: _PathInRecording | None = None
    timestamps: _PathInRecording | None = None
    cam_id: int | None = None
    driver: Annotated[Literal["metavision_driver", "libcaer_driver", "usb_cam"], BeforeValidator(_lower)] | None = None
    driver_params: _Path | None = None

    @property
    def has_files(self) -> bool:
        return bool(self.video or self.images or self.events)

    def number(self, name: str) -> int | None:
        digits = re.search(r"[0-9]{1,9}$", name)
        return int(digits[0]) if self.cam_id is None and digits else self.cam_id


class RigFile(_Section):
    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value in ("1", "1.0") else value)]
    recording: _Path | None = None
    calibration: _Path | None = None
    calibration_unit: Annotated[Literal["m", "cm", "mm"], BeforeValidator(_lower)] | None = None
    timestamps: _PathInRecording | None = None
    cameras: dict[str, Annotated[CameraEntry, BeforeValidator(lambda entry: entry or {})]] = Field(
        default={}, max_length=MAX_CAMERAS
    )

    def entry(self, name: str) -> CameraEntry:
        return self.cameras.get(name) or CameraEntry()

    def cam_id(self, name: str) -> int:
        """What other tools' files call a camera: by default the number that ends its name."""
        ids = {other: entry.number(other) for other, entry in self.cameras.items()}
        cam_id = ids.pop(name)
        if cam_id is None or cam_id in ids.values():
            raise InputError(f"the rig file's camera {name} needs a cam_id that no other camera has")
        return cam_id

    def refuse(self, keys: tuple[str, ...], reason: str) -> None:
        """A key that would have no effect is a mistake."""
        for prefix, section in [("", self), *((f"cameras.{name}.", entry) for name, entry in self.cameras.items())]:
            for key in sorted(section.model_fields_set.intersection(keys)):
                raise InputError(f"the rig file's {prefix}{key} does not apply: {reason}")


def unknown_camera(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"the rig file's camera {name!r} is not in the recording, which has {', '.join(known)}")


def lens_entry(lens: Lens) -> dict[str, Any]:
    numbers = {key: float(getattr(lens, key)) for key in ("fx", "fy", "cx", "cy")}
    terms = [float(term) for term in lens.distortion[:8]]
    count = next(count for count in (0, 4, 5, 8) if count >= len(terms))
    return numbers | {"model": lens.model, "distortion": terms + [0.0] * (count - len(terms))}


def pose_entry(parent: str, parent_from_camera: np.ndarray) -> dict[str, Any]:
    rows = parent_from_camera[:3].round(12) + 0.0
    return {"parent": parent, "translation": rows[:, 3].tolist(), "rotation": rows[:, :3].tolist()}


def write_rig_file(path: Path, rig: Rig) -> None:
    """Each camera's lens, and its pose if that is fixed."""
    cameras: dict[str, dict[str, Any]] = {camera.name: {} for camera in rig.cameras}
    for camera, entry in zip(rig.cameras, cameras.values(), strict=True):
        if camera.lens:
            entry["lens"] = lens_entry(camera.lens)
        if camera.late_ns:
            entry["late_ms"] = camera.late_ns / 1e6
        if camera.world_from_camera is not None:
            entry["pose"] = pose_entry(rig.frame, camera.world_from_camera)
    path.write_text(yaml.safe_dump({"version": 1, "cameras": cameras}, default_flow_style=None), encoding="utf-8")


def read_rig_file(path: str | Path) -> RigFile:
    """Another tool's calibration stands for a rig file that only names it."""
    path = Path(path)
    document = None if path.suffix.lower() == ".toml" else read_yaml(path)
    if path.suffix.lower() == ".toml" or is_calibration(document):
        document = {"version": 1, "calibration": path.name}
    try:
        return RigFile.model_validate(document, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {describe_invalid(error)}") from None
