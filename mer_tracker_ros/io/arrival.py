"""When messages arrive: a bag's record times on the clock of its stamps, and streams merged by that time."""

import heapq
from collections.abc import Iterable, Iterator

from mer_tracker_ros.messages import Message

# Least delays up to these are real ones, on one clock. Anything else is taken to be a difference between clocks.
_MAX_EVENT_DELAY_NS = 2_000_000
_MAX_FRAME_DELAY_NS = 100_000_000


class ArrivalClock:
    """Follows the least delay from stamp to record so far: of event packets, or of frames until there is one."""

    def __init__(self) -> None:
        self.offset_ns: int | None = None  # record clock minus stamp clock; None until a stamp has been seen
        self._follows_events = False
        self._least_delay_ns: int | None = None
        self._latest_arrival_ns = -(2**63)

    def observe(self, record_ns: int, stamp_ns: int, is_event_packet: bool) -> None:
        if is_event_packet and not self._follows_events:
            self._follows_events, self._least_delay_ns = True, None
        delay_ns = record_ns - stamp_ns
        if is_event_packet == self._follows_events and (
            self._least_delay_ns is None or delay_ns < self._least_delay_ns
        ):
            self._least_delay_ns = delay_ns
            is_same_clock = 0 <= delay_ns <= (_MAX_EVENT_DELAY_NS if is_event_packet else _MAX_FRAME_DELAY_NS)
            self.offset_ns = 0 if is_same_clock else delay_ns

    def arrival_ns(self, record_ns: int) -> int:
        """Never less than the one before."""
        self._latest_arrival_ns = max(self._latest_arrival_ns, record_ns - (self.offset_ns or 0))
        return self._latest_arrival_ns


def in_order_of_arrival(streams: Iterable[Iterable[Message]]) -> Iterator[Message]:
    return iter(heapq.merge(*streams, key=lambda message: message.arrival_ns or 0))
