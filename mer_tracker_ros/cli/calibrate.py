"""mer-tracker calibrate"""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mer_tracker_ros.cli.columns import table_text
from mer_tracker_ros.cli.options import RecordingOptions, with_shared_options
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.names import split_names

if TYPE_CHECKING:
    from mer_tracker_ros.calibration.board import Board
    from mer_tracker_ros.calibration.from_board import CameraFit
    from mer_tracker_ros.io.recording import Inventory
    from mer_tracker_ros.rig import Camera

logger = logging.getLogger(__name__)

_SquaresOption = Annotated[
    str, typer.Option("--board", metavar="CxR", help="The ChArUco board's columns and rows of squares.")
]
_ShareOption = Annotated[float, typer.Option(help="A marker's side over a square's.")]
_DictionaryOption = Annotated[str, typer.Option(metavar="NAME", help="OpenCV's name for the markers.")]
_PRINTED_SQUARE_PX = 480
_VAGUE_DEG, _VAGUE_MS = 0.3, 2.0


def board(
    out: Annotated[Path, typer.Argument(metavar="FILE.png")],
    squares: _SquaresOption = "6x5",
    marker_share: _ShareOption = 0.75,
    dictionary: _DictionaryOption = "4X4_1000",
) -> None:
    """Draw a calibration board to print."""
    import cv2

    from mer_tracker_ros.io.atomic import replacing

    if out.suffix.lower() != ".png" or out.exists():
        raise InputError(f"{out} must be a new .png file")
    picture = _board(squares, 50, marker_share, dictionary).picture(_PRINTED_SQUARE_PX)
    with replacing(out) as temporary:
        temporary.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    print(f"Print {out} at any size, fix it to something flat, and measure its squares.")


@with_shared_options
def calibrate(
    source: RecordingOptions,
    square_mm: Annotated[float, typer.Option(help="The measured side of one square.")],
    squares: _SquaresOption = "6x5",
    marker_share: _ShareOption = 0.75,
    dictionary: _DictionaryOption = "4X4_1000",
    fisheye: Annotated[str, typer.Option(metavar="NAMES", help="Cameras that need the equidistant model.")] = "",
    keep_lenses: Annotated[bool, typer.Option("--keep-lenses", help="Do not refit lenses that are known.")] = False,
    keep_times: Annotated[bool, typer.Option("--keep-times", help="Do not fit time offsets.")] = False,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new rig file.")] = Path("calibrated.yaml"),
) -> None:
    """Find lenses, poses and time offsets from a recording of a waved board."""
    from mer_tracker_ros.calibration.from_board import calibrate_rig
    from mer_tracker_ros.calibration.sightings import find_sightings
    from mer_tracker_ros.io.rigs.rig_writer import check_new_rig_path, write_new_rig_file

    check_new_rig_path(out)
    target, inventory = _board(squares, square_mm, marker_share, dictionary), source.inventory()
    recording = inventory.unplaced()
    rig = recording.rig
    fisheyes = [rig.names[rig.index(name)] for name in split_names(fisheye)]
    sightings = find_sightings(rig, recording.messages(depth=False), target, recording.start_ns)
    order = sorted(range(len(rig.cameras)), key=lambda index: not rig.cameras[index].has_frames)
    cameras = [rig.cameras[index] for index in order]
    fits = calibrate_rig(cameras, [sightings[index] for index in order], target, keep_lenses, keep_times, fisheyes)
    rows = [["Camera", "Sightings", "Median px", "RMS px", "Late ms", "Pose sigma"]]
    for camera, fit in zip(cameras, fits, strict=True):
        residuals = f"{fit.median_px:.2f}", f"{fit.rms_px:.2f}"
        late = f"{1000 * fit.late_s:+.2f} (sigma {1000 * fit.late_sigma_s:.2f})"
        pose = f"{fit.turn_sigma_deg:.3f} deg, {1000 * fit.shift_sigma_m:.1f} mm"
        rows.append([camera.name, str(fit.sightings), *residuals, late, pose])
        if fit.turn_sigma_deg > _VAGUE_DEG or 1000 * fit.late_sigma_s > _VAGUE_MS:
            logger.warning(f"camera {camera.name} is vague: tilt and move the board more, all over its view")
    write_new_rig_file(out, inventory.settings, _entries(inventory, cameras, fits), [table_text(rows)])
    print(f"{table_text(rows)}\nWrote {out}; use it with --rig.")


def _board(squares: str, square_mm: float, marker_share: float, dictionary: str) -> "Board":
    from mer_tracker_ros.calibration.board import Board

    if not (size := re.fullmatch(r"\s*([0-9]{1,3})\s*[xX]\s*([0-9]{1,3})\s*", squares)):
        raise InputError(f"--board must read like 6x5, not {squares!r}")
    return Board(int(size[1]), int(size[2]), square_mm / 1000, marker_share, dictionary)


def _entries(inventory: "Inventory", cameras: "list[Camera]", fits: "list[CameraFit]") -> dict[str, dict[str, Any]]:
    """The first camera stays where the rig file put it; otherwise the rig hangs on that camera's frame."""
    from mer_tracker_ros.io.rigs.rig_file import lens_entry, pose_entry

    found = {camera.name: camera for camera in inventory.cameras}
    parent, parent_from_first = inventory.mounting(found[cameras[0].name])
    return {
        camera.name: {
            "size": [camera.width, camera.height],
            "lens": lens_entry(fit.lens),
            "pose": pose_entry(parent, parent_from_first @ fit.first_from_camera),
            "late_ms": round(found[camera.name].late_ns / 1e6 + 1000 * fit.late_s, 3),
        }
        for camera, fit in zip(cameras, fits, strict=True)
    }
