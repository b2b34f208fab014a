"""Holding a player back while the tracker is behind, so that a slow machine gives later tracks but not other ones."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mer_tracker_ros.config import Config
from mer_tracker_ros.io.bags.ros_messages import stamp_ns
from mer_tracker_ros.io.bags.ros_types import COMPRESSED_IMAGE, EVENT_PACKET, IMAGE
from mer_tracker_ros.messages import NS_PER_S

Timed = tuple[str, int, Any]  # topic, time of arrival, rosbags message

_SLACK_NS = 60_000_000
_MAX_START_NS = 800_000_000  # for every camera to speak: less than the tracker holds on to meanwhile
_PATIENCE_S, _POLL_S = 5.0, 0.005


class Pace:
    """One thread plays and another reports the ticks."""

    def __init__(self, config: Config, types: dict[str, str], sleep: Callable[[float], None] = time.sleep) -> None:
        """`types` are those of the topics that are played."""
        self.tick_ns: int | None = None  # set it to each tick that comes back
        self._cameras = {topic for topic, kind in types.items() if kind in (COMPRESSED_IMAGE, EVENT_PACKET, IMAGE)}
        self._lead_ns = round(config.latency_ms * 1e6 + NS_PER_S / config.rate) + _SLACK_NS
        self._sleep = sleep
        self._has_given_up = False

    def of(self, records: Iterable[Timed]) -> Iterator[Timed]:
        """The same records, each once the tracker is close enough to those before it."""
        unheard, first_ns, start_ns = set(self._cameras), None, 0
        for topic, record_ns, message in records:
            yield topic, record_ns, message
            if topic in self._cameras:
                first_ns = record_ns if first_ns is None else first_ns
                if unheard and record_ns - first_ns < _MAX_START_NS:
                    unheard.discard(topic)
                    start_ns = stamp_ns(message)
                self._wait(start_ns, stamp_ns(message))

    def _wait(self, start_ns: int, sent_ns: int) -> None:
        """A tracker that has stopped, or that cannot use these stamps, is not waited for again until it catches up."""
        seen_ns, waited_s = self.tick_ns, 0.0
        while sent_ns > (start_ns if seen_ns is None else seen_ns) + self._lead_ns:
            if self._has_given_up or waited_s > _PATIENCE_S:
                self._has_given_up = True
                return
            self._sleep(_POLL_S)
            seen_ns, waited_s = self.tick_ns, waited_s + _POLL_S if self.tick_ns == seen_ns else 0.0
        self._has_given_up = False
