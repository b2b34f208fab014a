"""message_filters, to let through only the depth that belongs to a frame. Frames never wait for it."""

from typing import Any

import message_filters

_QUEUE, _SLOP_S = 5, 0.02


class DepthPairer:
    """For one camera. Make a new one when time jumps back: a full queue would throw the new messages away."""

    def __init__(self) -> None:
        self._inputs = {"frames": message_filters.SimpleFilter(), "depth": message_filters.SimpleFilter()}
        self._paired: list[Any] = []
        self._filter = message_filters.ApproximateTimeSynchronizer(list(self._inputs.values()), _QUEUE, _SLOP_S)
        self._filter.registerCallback(lambda frame, depth: self._paired.append(depth))

    def __call__(self, kind: str, message: Any) -> list[Any]:
        self._inputs[kind].signalMessage(message)
        paired, self._paired = self._paired, []
        return paired
