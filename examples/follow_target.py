#!/usr/bin/env python3
"""Hold a tool 10 cm above the tracked target, pointing down, through MoveIt Servo.

ros2 param set /mer_tracker/fusion_3d target_id 7
ros2 run mer_tracker_ros follow_target.py

Servo must be in pose mode. When the track is lost nothing is sent, and Servo halts on its own timeout.
"""

from contextlib import suppress

import rclpy
from geometry_msgs.msg import PoseStamped, Quaternion
from rclpy.executors import ExternalShutdownException

STAND_OFF_M = 0.10

rclpy.init()
node = rclpy.create_node("follow_target")
commands = node.create_publisher(PoseStamped, "/servo_node/pose_target_cmds", 10)


def on_target(target: PoseStamped) -> None:
    target.pose.position.z += STAND_OFF_M
    target.pose.orientation = Quaternion(x=1.0, y=0.0, z=0.0, w=0.0)
    commands.publish(target)


node.create_subscription(PoseStamped, "/mer_tracker/target/pose", on_target, 10)
with suppress(KeyboardInterrupt, ExternalShutdownException):
    rclpy.spin(node)
