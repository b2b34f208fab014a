"""cv_bridge, to publish each camera's debug image while someone is subscribed."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from cv_bridge import CvBridge
from sensor_msgs.msg import Image

from mer_tracker_ros.live.discovery import DEBUG_IMAGE_TOPIC
from mer_tracker_ros.live.pictures import debug_picture, newest_views
from mer_tracker_ros.messages import Tracks
from mer_tracker_ros.nodes.conversions import header, topic_name
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import Tick

_TRAIL_TICKS = 12


class DebugImages:
    def __init__(self, publisher_for: Callable[[Any, str], Any], rig: Rig) -> None:
        self._rig, self._bridge = rig, CvBridge()
        self._publishers = [publisher_for(Image, f"{topic_name(name)}/{DEBUG_IMAGE_TOPIC}") for name in rig.names]
        self._recent: deque[Tracks] = deque(maxlen=_TRAIL_TICKS)
        self._drawn_s = [0.0] * len(rig.cameras)

    def publish(self, tick: Tick, tracks: Tracks, rate: float) -> None:
        self._recent.append(tracks)
        now_s = time.monotonic()
        for camera, (t_ns, view) in newest_views(self._rig, tick).items():
            if now_s - self._drawn_s[camera] >= 1 / rate and self._publishers[camera].get_subscription_count():
                self._drawn_s[camera] = now_s
                picture = debug_picture(self._rig, t_ns, view, list(self._recent))
                stamp = header(t_ns, self._rig.cameras[camera].frame_id)
                self._publishers[camera].publish(self._bridge.cv2_to_imgmsg(picture, "bgr8", stamp))
