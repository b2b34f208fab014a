"""A causal map from a sensor's clock to the ROS clock.

Each packet gives ROS time minus sensor time, too large by that packet's delay. Delays are never negative, so the
true offset is the line under all samples. The smallest delay itself stays in it: no stamp can reveal that.
"""

from collections import deque
from itertools import pairwise

from mer_tracker_ros.messages import NS_PER_S

MAX_DRIFT = 300e-6
# Further from the line than this, a sample means that one of the clocks was set, or that the host stalled.
JUMP_NS = 250_000_000

_BUCKET_NS, _BUCKETS = NS_PER_S, 60  # only the least-delayed sample of each bucket is kept
_MIN_BUCKETS_FOR_DRIFT = 4
# A bit error in the sensor's time looks like a very early packet, so a large fall must be seen repeatedly.
SUSPECT_FALL_NS, _CONFIRMATIONS = 2_000_000, 3
_MAX_STALL_NS = 2 * NS_PER_S


class SensorClock:
    """`wrap_ns` is the period of a sensor clock whose decoder may miss wraps during a gap."""

    def __init__(self, wrap_ns: int | None = None) -> None:
        self.drift = 0.0  # ROS seconds gained per sensor second
        self.resets = 0
        self._wrap_ns = wrap_ns
        self._missed_ns = 0  # whole wraps to add to the decoder's time
        self._line: tuple[int, int] | None = None  # a point on it: (sensor time, offset)
        self._minima: deque[tuple[int, int]] = deque(maxlen=_BUCKETS)
        self._bucket_end_ns = 0
        self._previous_ns = 0
        self._suspects_ns: list[int] = []
        self._late_since_ns: int | None = None

    @property
    def offset_ns(self) -> int:
        """ROS time minus sensor time, at the latest sample."""
        return self._missed_ns + self._offset_at(self._previous_ns)

    def to_ros_ns(self, sensor_ns: int) -> int:
        """Unchanged until there has been a sample."""
        sensor_ns += self._missed_ns
        return sensor_ns + self._offset_at(sensor_ns)

    def observe(self, sensor_ns: int, late_offset_ns: int, after_gap: bool = False) -> int:
        """Take a sample of ROS time minus sensor time, and return the offset to add to that packet's times."""
        if self._line is None:
            self._restart(sensor_ns, late_offset_ns)
        delay_ns = sensor_ns + late_offset_ns - self.to_ros_ns(sensor_ns)
        if self._wrap_ns:
            missed_ns = round(delay_ns / self._wrap_ns) * self._wrap_ns
            if abs(delay_ns - missed_ns) < JUMP_NS:
                self._missed_ns += missed_ns
                delay_ns -= missed_ns
        unwrapped_ns = sensor_ns + self._missed_ns
        if self._has_jumped(unwrapped_ns, delay_ns, after_gap):
            self.resets += 1
            self._restart(sensor_ns, late_offset_ns)
            return late_offset_ns
        self._previous_ns = unwrapped_ns
        if delay_ns >= -SUSPECT_FALL_NS:
            self._suspects_ns.clear()
            self._add(unwrapped_ns, delay_ns)
        else:
            self._suspects_ns.append(delay_ns)
            if len(self._suspects_ns) == _CONFIRMATIONS:
                self._accept_fall(unwrapped_ns, max(self._suspects_ns))
        return min(self.to_ros_ns(sensor_ns) - sensor_ns, late_offset_ns)

    def _offset_at(self, unwrapped_ns: int) -> int:
        return 0 if self._line is None else self._line[1] + round(self.drift * (unwrapped_ns - self._line[0]))

    def _has_jumped(self, unwrapped_ns: int, delay_ns: int, after_gap: bool) -> bool:
        if abs(delay_ns) < JUMP_NS:
            self._late_since_ns = None
            return False
        if after_gap:
            return True
        if delay_ns < 0:
            return len(self._suspects_ns) == _CONFIRMATIONS - 1
        # Both clocks running on with a delay between them is a backlog, unless it never clears.
        if self._late_since_ns is None:
            self._late_since_ns = unwrapped_ns + delay_ns
            return unwrapped_ns < self._previous_ns - JUMP_NS // 2 and not self._suspects_ns
        return unwrapped_ns + delay_ns - self._late_since_ns > _MAX_STALL_NS

    def _restart(self, sensor_ns: int, offset_ns: int) -> None:
        self._line = sensor_ns, offset_ns
        self._minima.clear()
        self._minima.append(self._line)
        self._bucket_end_ns, self._previous_ns = sensor_ns + _BUCKET_NS, sensor_ns
        self._missed_ns, self._late_since_ns = 0, None
        self._suspects_ns.clear()

    def _accept_fall(self, unwrapped_ns: int, fall_ns: int) -> None:
        """Earlier samples were all that much later than it seemed; as a step they would be mistaken for drift."""
        self._minima = deque(((t_ns, offset_ns + fall_ns) for t_ns, offset_ns in self._minima), _BUCKETS)
        self._line = unwrapped_ns, self._offset_at(unwrapped_ns) + fall_ns
        self._suspects_ns.clear()

    def _add(self, unwrapped_ns: int, delay_ns: int) -> None:
        sample = unwrapped_ns, self._offset_at(unwrapped_ns) + delay_ns
        if unwrapped_ns >= self._bucket_end_ns:
            self._fit()
            self._minima.append(sample)
            self._bucket_end_ns = unwrapped_ns + _BUCKET_NS
        elif sample[1] < self._minima[-1][1] and (len(self._minima) == 1 or unwrapped_ns > self._minima[-2][0]):
            self._minima[-1] = sample
        if sample[1] < self._offset_at(unwrapped_ns):
            self._line = sample

    def _fit(self) -> None:
        """The line under all minima that is nearest to them is the edge of their lower hull at their mean time."""
        if len(self._minima) < _MIN_BUCKETS_FOR_DRIFT:
            return
        hull: list[tuple[int, int]] = []
        for point in self._minima:
            while len(hull) > 1 and _slope(hull[-2], hull[-1]) >= _slope(hull[-1], point):
                hull.pop()
            hull.append(point)
        middle_ns = sum(t_ns for t_ns, _ in self._minima) // len(self._minima)
        slope = next(_slope(start, end) for start, end in pairwise(hull) if end[0] >= middle_ns)
        # No crystal is this far off: such a slope is a backlog that is growing or clearing.
        if abs(slope) <= MAX_DRIFT:
            self.drift = slope
        self._line = min(self._minima, key=lambda point: point[1] - self._offset_at(point[0]))


def _slope(start: tuple[int, int], end: tuple[int, int]) -> float:
    return (end[1] - start[1]) / (end[0] - start[0])
