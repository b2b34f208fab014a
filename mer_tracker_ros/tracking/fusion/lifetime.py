"""How long a track may go without evidence."""

import numpy as np

from mer_tracker_ros.messages import NS_PER_S, TrackState

_PREDICTED_S, _OVERDUE_S, _LOST_S, _ENDED_S = 0.06, 0.12, 0.3, 1.5
_MAX_FRAME_PERIOD_S = 1.0
_STATES = np.array([TrackState.TRACKED, TrackState.PREDICTED, TrackState.LOST], np.uint8)


class Lifetime:
    def __init__(self) -> None:
        self.note_frame_period(0.2)  # until a camera has shown its rate

    def note_frame_period(self, period_s: float) -> None:
        """The wait for the next frame is no lack of evidence."""
        self._frame_period_s = min(period_s, _MAX_FRAME_PERIOD_S)
        # After how long without evidence a track is predicted, is lost and ends.
        self.limits_ns = tuple(round((self._frame_period_s + s) * NS_PER_S) for s in (_PREDICTED_S, _LOST_S, _ENDED_S))

    def states(self, since_evidence_ns: np.ndarray) -> np.ndarray:
        return _STATES[np.array(self.limits_ns[:2]).searchsorted(since_evidence_ns)]

    def is_overdue(self, since_evidence_ns: np.ndarray) -> np.ndarray:
        """From then on, only an old picture can confirm that a part has been found again."""
        return since_evidence_ns > round((self._frame_period_s + _OVERDUE_S) * NS_PER_S)

    def has_ended(self, since_evidence_ns: np.ndarray) -> np.ndarray:
        return since_evidence_ns > self.limits_ns[2]
