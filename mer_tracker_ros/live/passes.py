"""What the benchmark makes of one pass over a bag: how late each tick was, and how right."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.bags.ros_messages import stamp_ns
from mer_tracker_ros.io.bags.ros_types import COMPRESSED_IMAGE, EVENT_PACKET, IMAGE
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.live.pace import Timed
from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import SLICES_PER_S, TOGETHER_NS


@dataclass(frozen=True)
class Pass:
    records: Sequence[Timed]
    sent_ns: np.ndarray  # of each record, on the bag's clock
    ticks: Sequence[Tracks]  # those with tracks
    published_ns: np.ndarray  # of each of them, on the bag's clock

    def latencies_ns(self, rig: Rig, config: Config) -> np.ndarray:
        """[T, 2]: from the sending of the last message that each tick uses, and from the tick's own time."""
        ticks_ns = np.array([tick.t_ns for tick in self.ticks])
        # A hurried tick uses no frames. One that waits for them is charged for the wait.
        may_hurry = rig.dimensions == 3 and any(camera.has_events for camera in rig.cameras)
        awaited = {EVENT_PACKET} if may_hurry else {EVENT_PACKET, IMAGE, COMPRESSED_IMAGE}
        by_topic = defaultdict(list)
        for (topic, record_ns, message), sent_ns in zip(self.records, self.sent_ns, strict=True):
            if message.__msgtype__ in awaited:
                by_topic[topic, message.__msgtype__].append((stamp_ns(message), record_ns, sent_ns))
        last_ns = np.zeros(len(ticks_ns), np.int64)
        for (_, kind), rows in by_topic.items():
            stamps_ns, arrivals_ns, sent_ns = np.array(rows, np.int64).T
            if kind == EVENT_PACKET:  # the packet that closes the tick's slice
                needed = np.searchsorted(stamps_ns, ticks_ns + NS_PER_S // SLICES_PER_S)
            else:
                needed = np.searchsorted(stamps_ns, ticks_ns + TOGETHER_NS) - 1
            in_time = np.searchsorted(arrivals_ns, ticks_ns + round(config.latency_ms * 1e6), "right") - 1
            last_ns = np.maximum(last_ns, sent_ns[np.minimum(needed, in_time).clip(0)])
        return self.published_ns[:, None] - np.column_stack([last_ns, ticks_ns])

    def ticks_due(self, config: Config) -> int:
        """From the first with tracks to the last whose deadline the bag reaches."""
        span_s = (self.records[-1][1] - self.ticks[0].t_ns) / NS_PER_S - config.latency_ms / 1000
        return max(round(span_s * config.rate), len(self.ticks))

    def aj(self, truth: Truth, query_ids: Sequence[int]) -> float:
        """Each pass has the queries' ids shifted past those of the one before."""
        tracks, first, last = TrackArrays.from_ticks(self.ticks), min(query_ids), max(query_ids)
        return score_3d(truth, replace(tracks, ids=first + (tracks.ids - first) % (last + 1 - first)))["AJ"]
