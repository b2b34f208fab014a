"""What one camera has delivered so far. Each kind of fault gets one warning, as soon as it is certain."""

import logging
import statistics
from collections import deque

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import NS_PER_S, Events
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.event_stream import EventStream

_log = logging.getLogger(__name__)

MAX_EVENTS_PER_S = 200_000_000
_RATE_WINDOW_NS = NS_PER_S // 10
_MAX_DELAY_NS = NS_PER_S // 4  # the filter's memory
_MAX_LEAD_NS = NS_PER_S // 10
_IN_A_ROW = 4
_HOT_WINDOW_NS, _MIN_HOT_WINDOW_NS = NS_PER_S // 2, NS_PER_S // 5
_HOT_EVENTS_PER_S, _HOT_OVER_NEIGHBOURS, _MANY_HOT_SHARE = 100, 8, 0.001
_MAX_COUNTED = 1_000_000  # events; among so many, only a very hot pixel matters
_MANY_LOST_SHARE, _MANY_DROPPED_SHARE, _MANY = 0.01, 0.1, 5


class StreamVitals:
    """Of a camera's frames, or of its event packets."""

    def __init__(self) -> None:
        self.count = self.lost = self.out_of_order = 0
        self.first_ns = self.last_ns = self.longest_gap_ns = 0
        self.delays_ns: deque[int] = deque(maxlen=101)  # from measurement to arrival
        self.gaps_ns: deque[int] = deque(maxlen=15)
        self.untimely_in_a_row = 0

    @property
    def length_s(self) -> float:
        return (self.last_ns - self.first_ns) / NS_PER_S

    def note(self, t_ns: int, arrival_ns: int) -> None:
        if not self.count:
            self.first_ns = self.last_ns = t_ns
        elif t_ns > self.last_ns:
            self.gaps_ns.append(t_ns - self.last_ns)
            self.longest_gap_ns, self.last_ns = max(self.longest_gap_ns, t_ns - self.last_ns), t_ns
        self.count += 1
        self.delays_ns.append(arrival_ns - t_ns)
        is_timely = -_MAX_LEAD_NS < arrival_ns - t_ns < _MAX_DELAY_NS
        self.untimely_in_a_row = 0 if is_timely else self.untimely_in_a_row + 1


class Vitals:
    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.frames, self.packets = StreamVitals(), StreamVitals()
        self.events = 0
        self.faults: dict[str, str] = {}  # by kind
        self._window_ns = self._events_before_window = 0
        self._pixel_counts = np.zeros((camera.height, camera.width) if camera.has_events else (0, 0), np.uint16)
        self._counted_ns, self._is_counting = 0, True

    def warn(self, kind: str, text: str) -> None:
        if kind not in self.faults:
            self.faults[kind] = f"camera {self.camera.name} {text}"
            _log.warning("%s", self.faults[kind])

    def note_frame(self, t_ns: int, arrival_ns: int) -> None:
        frames = self.frames
        if frames.count and t_ns <= frames.last_ns:
            frames.out_of_order += 1
        elif len(frames.gaps_ns) >= _IN_A_ROW:
            frames.lost += max(round((t_ns - frames.last_ns) / statistics.median(frames.gaps_ns) - 1.2), 0)
        frames.note(t_ns, arrival_ns)
        self._check_delay("frames", frames)
        if frames.lost > _MANY + _MANY_DROPPED_SHARE * frames.count:
            self.warn("dropped", f"drops frames: {frames.lost} of the first {frames.lost + frames.count}")
        if frames.out_of_order > _MANY + _MANY_DROPPED_SHARE * frames.count:
            self.warn("order", "repeats its stamps or goes back in time; such frames are not used")

    def note_events(self, events: Events, arrival_ns: int, stream: EventStream, joined: int) -> None:
        """The events of `joined` packets."""
        packets, lost_packets = self.packets, stream.lost_packets
        packets.lost, packets.out_of_order = lost_packets, stream.overtaken_packets
        if lost_packets > _MANY + _MANY_LOST_SHARE * packets.count:
            self.warn("lost", f"loses event packets: {lost_packets} of the first {lost_packets + packets.count}")
        if not len(events.t_ns):
            return
        packets.note(t_ns := events.t_ns.item(-1), arrival_ns)
        packets.count += joined - 1
        self._check_delay("events", packets)
        if t_ns - self._window_ns >= _RATE_WINDOW_NS:
            self._window_ns, self._events_before_window = t_ns, self.events + len(events.t_ns)
        self.events += len(events.t_ns)
        per_s = (self.events - self._events_before_window) * NS_PER_S / _RATE_WINDOW_NS
        if per_s > MAX_EVENTS_PER_S:
            raise InputError(f"camera {self.camera.name} sends over {MAX_EVENTS_PER_S:,} events per second, the limit")
        if self._is_counting:
            _count_pixels(self._pixel_counts, events.x, events.y)
            self._counted_ns = t_ns - packets.first_ns
            self._is_counting = self._counted_ns < _HOT_WINDOW_NS and self.events < _MAX_COUNTED
            if not self._is_counting:
                hot = len(self.hot_pixels())
                if hot > _MANY_HOT_SHARE * self._pixel_counts.size:
                    self.warn("hot", f"has {hot} hot pixels; mask them in its driver, or raise its thresholds")

    def hot_pixels(self) -> np.ndarray:
        """[N, 2]: x and y of the pixels that fired steadily at the start while their neighbours did not."""
        least = _HOT_EVENTS_PER_S * max(self._counted_ns, _MIN_HOT_WINDOW_NS) // NS_PER_S
        found = np.empty((np.count_nonzero(self._pixel_counts >= min(least, 0xFFFF)), 2), np.int64)
        return found[: _find_hot(self._pixel_counts, min(least, 0xFFFF), found)]

    def _check_delay(self, what: str, stream: StreamVitals) -> None:
        if stream.untimely_in_a_row == _IN_A_ROW:
            delay_s = stream.delays_ns[-1] / NS_PER_S
            how = (
                f"{delay_s:.3f} s before they arrive, too long ago to use" if delay_s > 0 else "ahead of their arrival"
            )
            self.warn(f"untimely {what}", f"stamps its {what} {how}; if its clock differs, set late_ms in a rig file")


@lean
def _count_pixels(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    height, width = counts.shape
    for n in range(len(x)):
        if x[n] < width and y[n] < height:
            counts[y[n], x[n]] += counts[y[n], x[n]] < 0xFFFF


@lean
def _find_hot(counts: np.ndarray, least: int, found: np.ndarray) -> int:
    """Lists and counts the pixels that have reached `least`, and far outdo six of their eight neighbours."""
    count = 0
    for y in range(counts.shape[0]):
        for x in range(counts.shape[1]):
            if counts[y, x] >= least:
                rivals = -1  # it is counted among them
                for row in range(max(y - 1, 0), min(y + 2, counts.shape[0])):
                    for column in range(max(x - 1, 0), min(x + 2, counts.shape[1])):
                        rivals += counts[row, column] >= counts[y, x] // _HOT_OVER_NEIGHBOURS
                if rivals <= 2:
                    found[count, 0], found[count, 1], count = x, y, count + 1
    return count
