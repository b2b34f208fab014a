"""Plays a bag to the live logic, without ROS."""

import time
from contextlib import closing

import numpy as np

from mer_tracker_ros import Config, Tracker, open_recording
from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.io.bags.bag_files import BagFiles, bag_parts
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.live import settings
from mer_tracker_ros.live.feed import Feed
from mer_tracker_ros.live.session import Session
from mer_tracker_ros.sync.measurements import Viewpoint

MS, S = 10**6, 10**9
VIEWPOINT = Viewpoint(np.zeros(14), np.eye(4), np.zeros((4, 4)), 640, 480)


class Rehearsal:
    """Plays a bag's records to a feed and a session, on a made-up wall clock."""

    def __init__(self, folder, fusion="auto", **inputs):
        with closing(BagFiles(bag_parts(folder / "bag"))) as bag:
            self.types, self.records = bag.types, list(bag.records(bag.types))
        self.feed = Feed(settings.InputSettings(max_backlog_ms=5000, **inputs), Config())
        self.session = Session(Config(fusion=fusion), settings.PointSettings(queries=str(folder / "queries.csv")))
        self.wall_ns, self.handed = time.time_ns(), []
        self.feed.advertise(self.types, self.wall_ns)
        self.wall_ns += 100 * S  # well past the host's, by which the start of tracking is timed

    def play(self, keep=lambda topic, at_s: True, slowness=1):
        ticks, start_ns, first_ns = [], self.wall_ns, self.records[0].record_ns
        for topic, record_ns, message in self.records:
            self.wall_ns = start_ns + (record_ns - first_ns) * slowness
            if not keep(topic, (record_ns - first_ns) / S):
                continue
            if topic.startswith("/tf"):
                for edge in ros_messages.transforms(message.transforms, topic == "/tf_static"):
                    self.feed.hear_transform(edge)
            else:
                self.feed.hear(topic, message, self.wall_ns, self.wall_ns)
            self.feed.coast(self.wall_ns)
            while handover := self.feed.take(self.session.run and self.session.run.number, 0):
                self.handed.append(handover.tick)
                ticks.append(self.session.process(handover))
        return ticks

    def wait(self, seconds):
        self.wall_ns += seconds * S
        self.feed.advertise(self.types, self.wall_ns)
        return "; ".join(status.trouble for status in self.feed.report(self.wall_ns))


def offline(folder, **options):
    recording = open_recording(folder / "bag")
    return list(
        Tracker(recording.rig, queries=read_queries(folder / "queries.csv"), **options).run(recording.messages())
    )
