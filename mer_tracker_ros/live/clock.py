"""Live time, taken from the messages' own stamps.

So a bag plays alike at any speed and without /clock, and a stalled host makes ticks late instead of empty.
"""

from dataclasses import dataclass

from mer_tracker_ros.messages import NS_PER_S

_TOLERANCE_NS = NS_PER_S // 4  # a stamp further than this from the others is too late, or on another clock
_LIVE_NS = NS_PER_S  # a topic that was heard this recently has a say in what time it is
_SAME_CLOCK_NS = NS_PER_S  # a shorter delay from stamp to receipt is real; a longer one is a bag's age
_MAX_EVENT_LAG_NS, _MAX_FRAME_LAG_NS = 2_000_000, 100_000_000
_EVENTS_STOPPED_NS = 20_000_000
_FADE = 0.99  # per packet
_USUAL_FRAME_PERIOD_NS, _MAX_FRAME_PERIOD_NS = NS_PER_S // 30, NS_PER_S // 5


@dataclass
class _Topic:
    stamp_ns: int
    received_ns: int
    agreed_ns: int  # when it last agreed with the others, or was first received
    since_leap: int = 0  # its messages since its own stamps leapt away from theirs

    @property
    def is_astray(self) -> bool:
        return self.received_ns - self.agreed_ns > _LIVE_NS


class StampClock:
    """`received_ns` and `wall_ns` are on the host's clock; every other time is on the stamps'."""

    def __init__(self) -> None:
        self.now_ns = 0
        self._topics: dict[str, _Topic] = {}
        self._newest_ns = 0
        self._least_delay_ns: int | None = None
        self._packet: tuple[int, int, int] | None = None  # the latest: its stamp, its receipt and its topic's period
        self._stamps_passed_ns = self._wall_passed_ns = 1.0  # fading sums: their ratio is a bag's speed
        self._coast: tuple[int, int, int] | None = None  # without events: from this time and wall time, for this long

    def arrival_ns(self, topic: str, stamp_ns: int, received_ns: int, is_events: bool) -> int | None:
        """When the message counts as having arrived, or None if its stamp does not agree with the others."""
        before = self._topics.get(topic) or _Topic(stamp_ns - _USUAL_FRAME_PERIOD_NS, received_ns, received_ns)
        if not self._agrees(topic, before, stamp_ns, received_ns):
            return None
        period_ns = stamp_ns - before.stamp_ns
        delay_ns = received_ns - stamp_ns if 0 <= received_ns - stamp_ns < _SAME_CLOCK_NS else 0
        if is_events:
            if self._packet:
                self._stamps_passed_ns = _FADE * self._stamps_passed_ns + stamp_ns - self._packet[0]
                self._wall_passed_ns = _FADE * self._wall_passed_ns + received_ns - self._packet[1]
            self._packet, self._coast = (stamp_ns, received_ns, period_ns), None
            arrival_ns = stamp_ns + min(delay_ns, _MAX_EVENT_LAG_NS)
        elif self._packet and stamp_ns < self._packet[0] + _EVENTS_STOPPED_NS:
            packet_ns, packet_received_ns, packet_period_ns = self._packet
            since_ns = (received_ns - packet_received_ns) * self._stamps_passed_ns / max(self._wall_passed_ns, 1)
            arrival_ns = max(stamp_ns, packet_ns + round(min(since_ns, packet_period_ns, _EVENTS_STOPPED_NS)))
        else:
            arrival_ns = stamp_ns + min(delay_ns, _MAX_FRAME_LAG_NS)
            self._coast = arrival_ns, received_ns, min(period_ns, _MAX_FRAME_PERIOD_NS)
        self.now_ns = max(self.now_ns, arrival_ns)
        # A packet's own arrival bounds its sensor's clock, which a faster camera's must not blur.
        return arrival_ns if is_events else self.now_ns

    def coast(self, wall_ns: int) -> None:
        """With no events to mark the time between frames, it runs on by the wall for one frame period."""
        if self._coast:
            arrival_ns, received_ns, period_ns = self._coast
            self.now_ns = max(self.now_ns, arrival_ns + min(wall_ns - received_ns, period_ns))

    def has_jumped(self, wall_ns: int) -> bool:
        """Whether most topics have gone over to another time, as when a bag loops. Running late is not that."""
        live = [topic for topic in self._topics.values() if wall_ns - topic.received_ns < _LIVE_NS]
        gone = [topic for topic in live if topic.since_leap or topic.is_astray]
        return 2 * len(gone) > len(live) and any(topic.since_leap >= 2 or topic.is_astray for topic in gone)

    def astray_s(self, topic: str) -> float | None:
        """How far ahead of the others a topic is, if it keeps disagreeing with them."""
        heard = self._topics.get(topic)
        return (heard.stamp_ns - self.now_ns) / NS_PER_S if heard and heard.is_astray else None

    def _agrees(self, topic: str, before: _Topic, stamp_ns: int, received_ns: int) -> bool:
        delay_ns = received_ns - stamp_ns
        least_ns = delay_ns if self._least_delay_ns is None else self._least_delay_ns
        is_ahead = delay_ns < (0 if 0 <= least_ns < _SAME_CLOCK_NS else least_ns) - _TOLERANCE_NS
        if not is_ahead and stamp_ns > self._newest_ns - _TOLERANCE_NS:
            self._topics[topic] = _Topic(stamp_ns, received_ns, received_ns)
            self._newest_ns, self._least_delay_ns = max(self._newest_ns, stamp_ns), min(least_ns, delay_ns)
            return True
        has_leapt = is_ahead or stamp_ns < before.stamp_ns or before.since_leap > 0
        # After a silence, one late message is not yet a lasting disagreement.
        agreed_ns = received_ns if received_ns - before.received_ns > _LIVE_NS else before.agreed_ns
        self._topics[topic] = _Topic(stamp_ns, received_ns, agreed_ns, before.since_leap + has_leapt)
        return False
