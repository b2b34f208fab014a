"""Writing a rig file that keeps what an earlier one said of topics, files and drivers."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.atomic import replacing
from mer_tracker_ros.io.rigs.rig_file import RIG_FILE_SUFFIXES, RigFile

_SUPERSEDED = {"calibration", "calibration_unit", "binning", "roi_offset"}  # once lenses and poses are written out


def check_new_rig_path(path: Path) -> None:
    if path.suffix.lower() not in RIG_FILE_SUFFIXES:
        raise InputError(f"{path}: a rig file's name must end in .yaml")
    if path.exists():
        raise InputError(f"{path} exists; choose another name, or delete it")


def write_new_rig_file(path: Path, earlier: RigFile, entries: dict[str, dict[str, Any]], notes: Iterable[str]) -> None:
    """`entries` are laid over the earlier cameras; `notes` become comments on top."""
    check_new_rig_path(path)
    is_whole = all("lens" in entries.get(name, ()) for name in {*earlier.cameras, *entries})

    def plain(section: Any, is_superseded: bool) -> dict[str, Any]:
        keys = section.model_dump(mode="json", exclude_none=True, exclude={"cameras"})
        for key in keys.keys() & {"recording", "calibration", "driver_params"}:
            keys[key] = os.path.relpath(keys[key], path.parent)
        return {key: value for key, value in keys.items() if not (is_superseded and key in _SUPERSEDED)}

    cameras = {
        name: plain(earlier.entry(name), "lens" in entries.get(name, ())) | entries.get(name, {})
        for name in {**earlier.cameras, **entries}
    }
    document = plain(earlier, is_whole) | {"cameras": cameras}
    comments = "".join(f"# {line}".rstrip() + "\n" for note in notes for line in _printable(note).splitlines())
    with replacing(path) as temporary:
        text = yaml.safe_dump(document, default_flow_style=None, sort_keys=False, width=120, allow_unicode=True)
        temporary.write_text(comments + text, encoding="utf-8")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
