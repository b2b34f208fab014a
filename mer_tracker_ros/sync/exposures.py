"""Frame times from the pulses that a frame camera sends to an event camera's trigger input."""

from collections import deque

import numpy as np

_MAX_PULSE_NS = 500_000_000
_MIN_REACH_NS = 2_000_000


class Exposures:
    """The input is high while the camera exposes. Only the channel that spoke first is heard."""

    def __init__(self) -> None:
        self.late_ns: int | None = None  # the latest matched stamp, minus the middle of its pulse
        self._middles_ns: deque[int] = deque(maxlen=64)
        self._channel: int | None = None
        self._rise_ns: int | None = None

    def add(self, triggers: np.ndarray) -> None:
        """Rows of time, edge and channel."""
        for t_ns, is_rising, channel in triggers.tolist():
            self._channel = channel if self._channel is None else self._channel
            if channel == self._channel:
                if not is_rising and self._rise_ns is not None and t_ns - self._rise_ns < _MAX_PULSE_NS:
                    self._middles_ns.append((self._rise_ns + t_ns) // 2)
                self._rise_ns = t_ns if is_rising else None

    def frame_time_ns(self, stamp_ns: int) -> int:
        """The middle of this frame's pulse. Where that was lost, the stamp is moved as the one before was."""
        middles_ns = list(self._middles_ns)
        expected_ns = stamp_ns - (self.late_ns or 0)
        if len(middles_ns) > 1:
            period_ns = int(np.median(np.diff(middles_ns[-6:])))
            if self.late_ns is None:  # drivers stamp from the start of the exposure to well after its end
                expected_ns -= period_ns // 4
            nearest_ns = min(middles_ns, key=lambda t_ns: abs(t_ns - expected_ns))
            if abs(nearest_ns - expected_ns) <= max(period_ns // 2, _MIN_REACH_NS):
                self.late_ns = stamp_ns - nearest_ns
        return stamp_ns - (self.late_ns or 0)
