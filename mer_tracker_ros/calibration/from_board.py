"""A rig's lenses, poses and time offsets, from its sightings of a waved board."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from mer_tracker_ros.calibration.board import MIN_CORNERS, Board
from mer_tracker_ros.calibration.bundle import CAMERA_SIZE, LATE, LENS, SHIFT, TURN, Bundle, Corners
from mer_tracker_ros.calibration.first_guess import camera_from_board, chain_cameras, guess_lens
from mer_tracker_ros.calibration.sightings import Sightings
from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.rig import Camera

_MAX_MOMENTS = 300
_ROUNDS = 4  # each pairs the sightings afresh, by the offsets found so far
_SAME_TIME_S = 0.0005
_MAX_ERROR_PX = 3.0


@dataclass(frozen=True)
class CameraFit:
    lens: Lens
    first_from_camera: np.ndarray
    late_s: float  # against the first camera
    sightings: int
    median_px: float
    rms_px: float
    # Standard errors, if the corners' errors are independent.
    turn_sigma_deg: float
    shift_sigma_m: float
    late_sigma_s: float


def calibrate_rig(
    cameras: list[Camera],
    sightings: list[Sightings],
    board: Board,
    keeps_lenses: bool = False,
    keeps_times: bool = False,
    fisheyes: Collection[str] = (),
) -> list[CameraFit]:
    corners_m = board.corners_m
    lenses = [
        camera.lens
        if camera.lens and (keeps_lenses or camera.name not in fisheyes)
        else guess_lens(camera, seen, corners_m, camera.name in fisheyes)
        for camera, seen in zip(cameras, sightings, strict=True)
    ]
    numbers = np.zeros((len(cameras), CAMERA_SIZE))
    for row, lens in zip(numbers, lenses, strict=True):
        row[: 4 + len(lens.distortion[:5])] = lens.fx, lens.fy, lens.cx, lens.cy, *lens.distortion[:5]
    prior_sigma = np.array([_prior_sigma(c, lens, keeps_lenses) for c, lens in zip(cameras, lenses, strict=True)])
    prior_sigma[:, LATE] *= not keeps_times
    prior_sigma[0, TURN.start :] = 0
    centre, current = numbers.copy(), lenses
    for attempt in range(_ROUNDS):
        corners, boards = _paired(sightings, current, numbers[:, LATE], corners_m)
        if attempt == 0:
            centre[:, TURN.start : SHIFT.stop] = _as_numbers(chain_cameras([c.name for c in cameras], boards))
            numbers = centre.copy()
        in_first = np.linalg.inv(_as_poses(numbers[:, TURN.start : SHIFT.stop]))[:, None] @ boards
        counts = np.zeros(boards.shape[:2])
        np.add.at(counts, (corners.camera, corners.moment), 1)
        best = in_first[counts.argmax(axis=0), np.arange(boards.shape[1])]
        bundle = Bundle(lenses, numbers, prior_sigma, _as_numbers(best), corners)
        sigma = bundle.adjust(centre)
        moved_s, numbers = np.abs(bundle.cameras - numbers)[:, LATE].max(), bundle.cameras
        current = [bundle.lens(index) for index in range(len(cameras))]
        if attempt and moved_s < _SAME_TIME_S:
            break
    fits, poses = [], np.linalg.inv(_as_poses(numbers[:, TURN.start : SHIFT.stop]))
    for index, errors_px in enumerate(bundle.errors_px()):
        residuals = float(np.median(errors_px)), float(np.sqrt(np.mean(errors_px**2)))
        if not residuals[0] < _MAX_ERROR_PX:
            raise InputError(
                f"camera {cameras[index].name} misses the corners by {residuals[0]:.1f} px, so nothing was written; "
                "check --board and --fisheye, that no camera moved, and any large clock offset (late_ms)"
            )
        turn_rad, shift_m = (float(np.linalg.norm(sigma[index, part])) for part in (TURN, SHIFT))
        fits.append(
            CameraFit(
                *(current[index], poses[index], float(numbers[index, LATE]), len(sightings[index].t_s)),
                *(*residuals, float(np.degrees(turn_rad)), shift_m, float(sigma[index, LATE])),
            )
        )
    return fits


def _prior_sigma(camera: Camera, lens: Lens, keeps_lenses: bool) -> np.ndarray:
    """Loose, but enough to keep terms that the board never exercised from running wild."""
    sigma = np.r_[np.zeros(9), np.full(6, 1000.0), 0.1]
    if not (keeps_lenses and camera.lens):
        terms = {"equidistant": (0.1, 0.03, 0.01, 0.003, 0), "omni": (0.3, 0.3, 0.003, 0.003, 0)}
        off_centre_px = 0.03 * camera.width
        sigma[LENS] = (
            lens.fx,
            lens.fy,
            off_centre_px,
            off_centre_px,
            *terms.get(lens.model, (0.3, 0.2, 0.003, 0.003, 0.05)),
        )
    return sigma


def _paired(
    sightings: list[Sightings], lenses: list[Lens], late_s: np.ndarray, corners_m: np.ndarray
) -> tuple[Corners, np.ndarray]:
    """The corners at each moment, and [C, M, 4, 4]: the board in each camera then, or NaN."""
    times_s = np.sort(np.concatenate([seen.t_s - late for seen, late in zip(sightings, late_s, strict=True)]))
    covered_s = np.minimum(np.diff(times_s), 0.2).sum()
    spacing_s = max(0.85 * max(seen.period_s for seen in sightings), covered_s / _MAX_MOMENTS)
    boards: list[np.ndarray] = []
    rows, next_s = [], -np.inf
    for moment_s in times_s:
        if moment_s < next_s:
            continue
        poses = np.full((len(sightings), 4, 4), np.nan)
        for camera, (seen, lens) in enumerate(zip(sightings, lenses, strict=True)):
            nearest = np.abs(seen.t_s - late_s[camera] - moment_s).argmin()
            dt_s = moment_s + late_s[camera] - seen.t_s[nearest]
            path = np.array([seen.uv[nearest], *seen.rates[:, nearest]])
            usable = np.isfinite(path[0 if abs(dt_s) < _SAME_TIME_S else 1, :, 0])
            if abs(dt_s) > seen.period_s / 2 or usable.sum() < MIN_CORNERS:
                continue
            path, on_board_m, count = np.nan_to_num(path[:, usable]), corners_m[usable], usable.sum()
            poses[camera] = camera_from_board(lens, path[0] + dt_s * path[1], on_board_m)
            if np.isfinite(poses[camera]).all():
                labels = np.full(count, camera), np.full(count, len(boards))
                rows.append((*labels, on_board_m, np.full(count, moment_s - seen.t_s[nearest]), path.swapaxes(0, 1)))
        if np.isfinite(poses).all(axis=(1, 2)).any():
            boards.append(poses)
            next_s = moment_s + spacing_s
    if not rows:
        raise InputError("no sighting of the board gives a pose; check the lenses")
    cameras, moments, on_board_m, ahead_s, path = map(np.concatenate, zip(*rows, strict=True))
    return Corners(cameras, moments, on_board_m, ahead_s, path.swapaxes(0, 1)), np.swapaxes(boards, 0, 1)


def _as_numbers(poses: np.ndarray) -> np.ndarray:
    return np.hstack([Rotation.from_matrix(poses[:, :3, :3]).as_rotvec(), poses[:, :3, 3]])


def _as_poses(numbers: np.ndarray) -> np.ndarray:
    poses = np.tile(np.eye(4), (len(numbers), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_rotvec(numbers[:, :3]).as_matrix(), numbers[:, 3:]
    return poses
