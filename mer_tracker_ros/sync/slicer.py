"""One camera's events, cut into slices on a grid that all cameras share."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import NS_PER_S, Events
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.measurements import SLICES_PER_S, SUM_LAGS

_AT_ONCE = 4  # slices, to one call of the kernel: each call must get the GIL back


def phases_of(rig: Rig, config: Config) -> int:
    """In how many staggered series slices are cut, so that each tick has a new one. The 2D mode takes only one."""
    return math.ceil(config.rate / SLICES_PER_S) if rig.dimensions == 3 else 1


def slice_start_ns(index: int, phases: int = 1) -> int:
    return -(-index * NS_PER_S // (SLICES_PER_S * phases))


class Slicer:
    def __init__(self, camera: Camera, phases: int = 1) -> None:
        self._phases, self._lags = phases, [lag * phases for lag in SUM_LAGS]
        self._sum = np.zeros((camera.height, camera.width), np.uint8)
        self._sums = deque([self._sum.copy()] * (self._lags[-1] + 1), maxlen=self._lags[-1] + 1)
        self._open = -2 * self._lags[-1]  # the slice that has begun last
        self._first_intact = 0

    def push(self, events: Events, follows_loss: bool) -> Iterator[tuple[int, tuple[np.ndarray, ...], int]]:
        """For each slice that these events close: its index, the sums and the count of intact slices."""
        done, phases, t_ns = 0, self._phases, events.t_ns
        while done < len(t_ns):
            index, end = self._index(t_ns.item(done)), len(t_ns)
            if follows_loss or index > self._open + self._lags[-1]:
                self._open = max(self._open, index)
                self._first_intact, follows_loss = self._open + 1, False
            if t_ns.item(-1) >= (limit_ns := slice_start_ns(max(index, self._open) + _AT_ONCE, phases)):
                end = done + int(t_ns[done:].searchsorted(limit_ns))
            closing = range(self._open + 1, self._index(t_ns.item(end - 1)) + 1)
            ends_ns = np.array([slice_start_ns(next_index, phases) for next_index in closing], np.int64)
            closed = np.empty((len(closing), *self._sum.shape), np.uint8)
            _accumulate(self._sum, t_ns, events.x, events.y, events.polarity, done, end, ends_ns, closed)
            for total in closed:
                self._open += 1
                self._sums.appendleft(total)
                sums = tuple([self._sums[lag] for lag in self._lags])
                yield self._open - phases, sums, (self._open - self._first_intact) // phases
            done = end

    def _index(self, t_ns: int) -> int:
        return t_ns * SLICES_PER_S * self._phases // NS_PER_S


@kernel
def _accumulate(
    total: np.ndarray,
    t_ns: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    polarity: np.ndarray,
    first: int,
    end: int,
    ends_ns: np.ndarray,
    closed: np.ndarray,
) -> None:
    """Adds the events from `first` to `end`, and copies the total into `closed` as it stands at each of `ends_ns`."""
    height, width = total.shape
    for k in range(len(ends_ns) + 1):
        stop = first + np.searchsorted(t_ns[first:end], ends_ns[k]) if k < len(ends_ns) else end
        for n in range(np.uint64(first), np.uint64(stop)):
            if x[n] < width and y[n] < height:
                total[y[n], x[n]] += 2 * (polarity[n] != 0) - 1
        for row in range(height * (k < len(ends_ns))):
            for column in range(width):
                closed[k, row, column] = total[row, column]
        first = stop
