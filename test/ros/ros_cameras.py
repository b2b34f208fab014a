"""Cameras that look at a still, textured wall for as long as a test needs, and can be unplugged."""

import threading
import time
from array import array

import cv2
import numpy as np
import yaml
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from mer_tracker_ros.nodes.conversions import header

WIDTH, HEIGHT, FOCAL_PX, WALL_M = 160, 120, 160.0, 1.0
CAMERA_X_M = {"left": -0.1, "middle": 0.0, "right": 0.1}  # all look along the world's z


def write_rig_file(path, names=CAMERA_X_M):
    pose = lambda name: {"translation": [CAMERA_X_M[name], 0, 0], "quaternion_xyzw": [0, 0, 0, 1]}  # noqa: E731
    path.write_text(yaml.safe_dump({"version": 1, "cameras": {name: {"pose": pose(name)} for name in names}}))
    return path


class WallCameras:
    def __init__(self, node, names=CAMERA_X_M, depth=False, qos=qos_profile_sensor_data):
        self._node, self.unplugged = node, set()
        self._depth = depth and node.create_publisher(Image, "/middle/depth/image_raw", qos_profile_sensor_data)
        self._wall = cv2.blur(np.random.default_rng(0).integers(0, 256, (HEIGHT, 2 * WIDTH), np.uint8), (3, 3))
        self._publishers = {
            name: [
                node.create_publisher(kind, f"/{name}/{topic}", qos)
                for kind, topic in ((Image, "image_raw"), (CameraInfo, "camera_info"))
            ]
            for name in names
        }
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        for publishers in self._publishers.values():
            for publisher in publishers:
                self._node.destroy_publisher(publisher)

    def _run(self):
        k = [FOCAL_PX, 0.0, WIDTH / 2, 0.0, FOCAL_PX, HEIGHT / 2, 0.0, 0.0, 1.0]
        while not self._done.wait(1 / 30):
            t_ns = time.time_ns()
            for name, (images, infos) in self._publishers.items():
                if name in self.unplugged:
                    continue
                left = WIDTH // 2 + round(CAMERA_X_M[name] * FOCAL_PX / WALL_M)
                common = {"header": header(t_ns, f"{name}_optical"), "width": WIDTH, "height": HEIGHT}
                pixels = array("B", self._wall[:, left : left + WIDTH].tobytes())
                infos.publish(CameraInfo(**common, k=k))
                images.publish(Image(**common, encoding="mono8", step=WIDTH, data=pixels))
                if self._depth and name == "middle":
                    metres = array("B", np.full((HEIGHT, WIDTH), WALL_M, np.float32).tobytes())
                    self._depth.publish(Image(**common, encoding="32FC1", step=4 * WIDTH, data=metres))
