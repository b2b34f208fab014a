"""One camera's events, cut into slices on a grid that all cameras share."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import NS_PER_S, Events
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.measurements import SLICES_PER_S, SUM_LAGS

_LEAP = 128  # events, in the search for a slice's end


def phases_of(rig: Rig, config: Config) -> int:
    """In how many staggered series slices are cut, so that each tick has a new one. The 2D mode takes only one."""
    return math.ceil(config.rate / SLICES_PER_S) if rig.dimensions == 3 else 1


def slice_start_ns(index: int, phases: int = 1) -> int:
    return -(-index * NS_PER_S // (SLICES_PER_S * phases))


class Slicer:
    def __init__(self, camera: Camera, phases: int = 1) -> None:
        self._phases, self._lags = phases, [lag * phases for lag in SUM_LAGS]
        self._sum = np.zeros((camera.height, camera.width), np.uint8)
        self._sums = deque([self._sum] * (self._lags[-1] + 1), maxlen=self._lags[-1] + 1)
        self._open = -2 * self._lags[-1]  # the slice that has begun last
        self._first_intact = 0
        self._is_shared = True  # a sum that has been handed on must not change

    def push(self, events: Events, follows_loss: bool) -> Iterator[tuple[int, tuple[np.ndarray, ...], int]]:
        """For each slice that these events close: its index, the sums and the count of intact slices."""
        done, phases = 0, self._phases
        while done < len(events.t_ns):
            index = events.t_ns.item(done) * SLICES_PER_S * phases // NS_PER_S
            if follows_loss or index > self._open + self._lags[-1]:
                self._open = max(self._open, index)
                self._first_intact, follows_loss = self._open + 1, False
            while self._open < index:
                self._open += 1
                self._sums.appendleft(self._sum)
                self._is_shared = True
                sums = tuple([self._sums[lag] for lag in self._lags])
                yield self._open - phases, sums, (self._open - self._first_intact) // phases
            end_ns = slice_start_ns(self._open + 1, phases)
            total, columns = self._sum, (events.t_ns, events.x, events.y, events.polarity)
            self._sum = np.empty_like(total) if self._is_shared else total
            done = _accumulate(total, self._sum, self._is_shared, *columns, done, end_ns)
            self._is_shared = False


@lean
def _accumulate(
    earlier: np.ndarray,
    total: np.ndarray,
    is_new: bool,
    t_ns: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    polarity: np.ndarray,
    first: int,
    end_ns: int,
) -> int:
    """Adds the events from `first` on that come before `end_ns`, and returns where they end."""
    height, width = total.shape
    for row in range(height * is_new):
        for column in range(width):
            total[row, column] = earlier[row, column]
    end = first
    while end + _LEAP < len(t_ns) and t_ns[end + _LEAP] < end_ns:
        end += _LEAP
    while end < len(t_ns) and t_ns[end] < end_ns:
        end += 1
    for n in range(np.uint64(first), np.uint64(end)):
        if x[n] < width and y[n] < height:
            total[y[n], x[n]] += 2 * (polarity[n] != 0) - 1
    return end
