#!/usr/bin/env python3
"""Read one camera's still features as VINS-Mono's estimator does: by the position of each channel.

ros2 run mer_tracker_ros read_features.py --ros-args -r features:=/mer_tracker/rgb0/features
"""

from contextlib import suppress

import rclpy
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import PointCloud


def on_features(cloud: PointCloud) -> None:
    ids, u, v, vx, vy = (channel.values for channel in cloud.channels)
    ray = cloud.points[0]
    print(
        f"{len(ids)} features; {ids[0]:.0f} is at pixel ({u[0]:.1f}, {v[0]:.1f}), "
        f"on the ray ({ray.x:.3f}, {ray.y:.3f}, {ray.z:.0f}), moving ({vx[0]:.3f}, {vy[0]:.3f}) per second",
        flush=True,
    )


rclpy.init()
node = rclpy.create_node("read_features")
node.create_subscription(PointCloud, "features", on_features, 10)
with suppress(KeyboardInterrupt, ExternalShutdownException):
    rclpy.spin(node)
