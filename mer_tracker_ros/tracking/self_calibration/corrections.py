"""Corrects each camera's remaining turn and time offset while tracking, from what was tracked so far."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_high, median_low

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import SLICES_PER_S, Tick
from mer_tracker_ros.tracking.matching.keyframes import Keyframe
from mer_tracker_ros.tracking.self_calibration.agreement import Agreement
from mer_tracker_ros.tracking.self_calibration.camera_errors import CameraErrors
from mer_tracker_ros.tracking.self_calibration.event_lag import EventLag
from mer_tracker_ros.tracking.self_calibration.residuals import ERROR_SIZE, LATE, Residuals
from mer_tracker_ros.tracking.self_calibration.retiming import Retimer, moved_viewpoint

_log = logging.getLogger(__name__)

_WORTH_A_CHANGE = np.array([*[np.radians(0.02)] * 3, 0.0002])
_EAGER_STEPS, _STRIDE = 10, 5  # it learns from every step at first and after finding a fault, then from a few
_EAGER_FRAMES, _LISTEN_NS, _LISTEN_EVERY_NS = 40, NS_PER_S // 2, 2 * NS_PER_S  # likewise for event cameras
_WELL_FOUND_SHARE = 0.6


@dataclass(frozen=True)
class CameraError:
    """What was found wrong with a camera's calibration, and is being corrected."""

    camera: str
    turn_deg: float
    late_ms: float
    agreement: float  # the share of its patches that lately agreed with the fit of all views; NaN before any
    is_left_out: bool
    was_checked: bool  # it saw motion together with others, so a fault could show

    def __str__(self) -> str:
        faults = [f"turned by {self.turn_deg:.2f} deg"] if self.turn_deg else []
        faults += [f"{abs(self.late_ms):.1f} ms {'late' if self.late_ms > 0 else 'early'}"] if self.late_ms else []
        return "disagrees with the others, and is left out" if self.is_left_out else " and ".join(faults)


def corrected_keyframe(keyframe: Keyframe, error: np.ndarray) -> Keyframe:
    picture = keyframe.picture
    viewpoint, dt_s = moved_viewpoint(picture.viewpoint, error[:LATE]), picture.dt_s - float(error[LATE])
    return keyframe._replace(picture=picture._replace(viewpoint=viewpoint, dt_s=dt_s))


def spoils_poses(error: np.ndarray) -> bool:
    """Whether the poses that were found while a camera had this error are better forgotten."""
    return bool(np.linalg.norm(error[:LATE]) > np.radians(0.17))


class SelfCalibration:
    """It changes only with the ticks that it is shown, so tracks stay causal and repeatable."""

    def __init__(self, rig: Rig, is_on: bool) -> None:
        self._names, count = rig.names, len(rig.cameras)
        self._has_frames = np.array([camera.has_frames for camera in rig.cameras])
        self._is_on = is_on and count > 1
        self._errors, self._lag, self._agreement = CameraErrors(count), EventLag(count), Agreement(rig.names)
        self._retimer = Retimer()
        self._own = np.zeros((count, ERROR_SIZE))  # of each frame camera, against the other frames
        self._lag_s = np.zeros(count)  # of each event camera, against the frames
        self._applied = np.zeros((count, ERROR_SIZE))
        self._is_announced, self._was_compared = np.zeros((2, count), bool)
        self._changes: dict[int, np.ndarray] = {}
        self._eager_steps, self._skipped_steps = _EAGER_STEPS, 0
        self._may_lag = self._is_on and bool(self._has_frames.any()) and not self._has_frames.all()
        self._moving_frames = 0
        self.wants_velocities = self._may_lag

    def wants_residuals(self) -> bool:
        """Ask once for each frame step."""
        self._skipped_steps += 1
        is_due = self._eager_steps > 0 or self._agreement.is_in_doubt or self._skipped_steps >= _STRIDE
        return self._is_on and is_due and int(self._has_frames.sum()) > 1

    def learn_from_frames(self, residuals: Sequence[Residuals]) -> None:
        if not (parts := [part for part in residuals if len(part.rows)]):
            return
        self._eager_steps, self._skipped_steps = self._eager_steps - 1, 0
        self._agreement.count(np.concatenate([part.votes for part in residuals]))
        for part in parts:
            self._was_compared[part.votes[:, 0]] |= len(part.votes) > 1
        if not self._agreement.can_blame:
            return
        self._errors.add(parts, self._own, self._agreement.suspect, self._retimer.is_triggered)
        found = self._errors.proven.copy()
        # The clock is that of most cameras, and of two the earlier.
        found[self._has_frames, LATE] -= median_low(found[self._has_frames, LATE])
        for camera in np.flatnonzero((np.abs(found - self._own) > _WORTH_A_CHANGE).any(axis=1)).tolist():
            self._changes[camera] = found[camera] - self._own[camera]
        if self._errors.is_unsettled or self._agreement.suspect is not None:
            self._eager_steps = max(self._eager_steps, 1)

    def learn_from_events(
        self, velocities: np.ndarray, t_ns: int, part_ids: np.ndarray, means: np.ndarray, agreement: np.ndarray
    ) -> None:
        """After frames at `t_ns`, with the parts' new states and the share of their patches that agreed."""
        found = np.flatnonzero(agreement > _WELL_FOUND_SHARE).tolist()
        self._lag.add(velocities, t_ns, {int(part_ids[part]): means[part, :3] for part in found})
        self._moving_frames += bool(found)
        if (lags_s := self._lag.take_lags_s()) is not None:
            is_found = np.isfinite(lags_s) & ~self._has_frames
            self._lag_s[is_found] = (self._applied[:, LATE] - self._frames_late_s() + lags_s)[is_found]
            self._moving_frames = 0
            self._apply()

    def adopt_changes(self) -> dict[int, np.ndarray]:
        """By camera: the further correction that its stored pictures now need."""
        changes, self._changes = self._changes, {}
        for camera, change in changes.items():
            self._own[camera] += change
            self._apply()
        return changes

    def corrected(self, tick: Tick) -> Tick:
        is_listening = self._moving_frames < _EAGER_FRAMES or tick.t_ns % _LISTEN_EVERY_NS < _LISTEN_NS
        self.wants_velocities = self._may_lag and is_listening
        left_out, self._retimer.is_wary = self._agreement.left_out_at(tick.t_ns), self._agreement.is_in_doubt
        return self._retimer.corrected(tick, self._applied, left_out) if self._is_on else tick

    def errors(self) -> list[CameraError]:
        turns_deg = np.degrees(np.linalg.norm(self._applied[:, :LATE], axis=1)).round(2)
        late_ms = (1000 * (self._own[:, LATE] + self._lag_s + self._frames_late_s())).round(1)
        left_out = [camera in self._agreement.outcasts for camera in range(len(self._names))]
        shares = self._agreement.shares
        checked = self._was_compared | self._lag.was_compared
        columns = self._names, turns_deg.tolist(), late_ms.tolist(), shares.tolist(), left_out, checked.tolist()
        return [CameraError(*row) for row in zip(*columns, strict=True)]

    def _frames_late_s(self) -> float:
        """Nothing is stamped early: if most event cameras seem so, it is the frames that are late."""
        lags_s = self._lag_s[~self._has_frames]
        return -float(median(lags_s)) if self._may_lag and median_high(lags_s) < 0 else 0.0

    def _apply(self) -> None:
        """Event cameras move by whole slices, so that they still share steps."""
        self._applied = self._own.copy()
        late_s = self._own[:, LATE] + self._lag_s + self._frames_late_s()
        self._applied[:, LATE] = np.where(self._has_frames, late_s, np.round(late_s * SLICES_PER_S) / SLICES_PER_S)
        for camera in np.flatnonzero(self._applied.any(axis=1) & ~self._is_announced).tolist():
            error = self.errors()[camera]
            if error.turn_deg or abs(error.late_ms) > 1:
                self._is_announced[camera] = True
                _log.warning("camera %s is being corrected: it seems %s", error.camera, error)
