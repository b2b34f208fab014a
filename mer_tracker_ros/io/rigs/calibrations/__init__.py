"""Other tools' calibration files, read as they are."""

import re
import tomllib
from pathlib import Path
from typing import Any

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.rigs.calibrations import caliscope, kalibr, opencv
from mer_tracker_ros.io.rigs.calibrations.fields import Calibrated
from mer_tracker_ros.io.text.yaml_text import read_small_text, read_yaml

__all__ = ["Calibrated", "is_calibration", "read_calibration"]


def is_calibration(document: Any) -> bool:
    """Of a YAML file's contents."""
    return isinstance(document, dict) and _yaml_reader(document) is not None


def read_calibration(path: Path) -> list[Calibrated]:
    if path.suffix.lower() == ".toml":
        try:
            document, reader = tomllib.loads(read_small_text(path)), caliscope.read
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not a calibration in TOML: {error}") from None
    elif is_calibration(document := read_yaml(path)):
        reader = _yaml_reader(document)
    else:
        raise InputError(f"{path} is not a calibration from Kalibr, ROS, OpenCV, DSEC, Caliscope or Anipose")
    try:
        return reader(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _yaml_reader(document: dict[str, Any]) -> Any:
    if "intrinsics" in document and "extrinsics" in document:
        return kalibr.read_dsec
    if any(re.fullmatch(r"cam\d+", key) for key in document):
        return kalibr.read
    return opencv.read if opencv.matrix_keys(document) else None
