"""The 3D fusion node's other outputs: a controller's target, features for VINS and debug images."""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Point32, Pose, PoseStamped, Quaternion, Twist, TwistStamped, Vector3
from rclpy.node import Node
from sensor_msgs.msg import ChannelFloat32, PointCloud

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.live.consumers import StillFeatures, target_of
from mer_tracker_ros.live.health import Status
from mer_tracker_ros.live.pictures import newest_views
from mer_tracker_ros.live.remote import RemoteError
from mer_tracker_ros.live.session import Session
from mer_tracker_ros.live.settings import OutputSettings
from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.nodes.conversions import header, topic_name, xyz
from mer_tracker_ros.nodes.process import declare, optional
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import FrameView, Tick

_EVENT_FEATURE_PERIOD_NS = NS_PER_S // 30


class Consumers:
    def __init__(self, node: Node, session: Session, lookup: Callable[[str, str, int], np.ndarray]) -> None:
        self._node, self._session, self._lookup = node, session, lookup
        self._settings = declare(node, OutputSettings, self._configure)
        self._pose = node.create_publisher(PoseStamped, "target/pose", 10)
        self._twist = node.create_publisher(TwistStamped, "target/twist", 10)
        tf = optional("tf", "the target is not broadcast on /tf")
        self._broadcaster = tf and tf.Broadcaster(node, static=False)
        self._target_frame = f"{node.get_namespace()}/target".lstrip("/")
        self._target_trouble = ""
        self._debug_module = optional("debug_images", "there are no debug images")
        self._rig: Rig | None = None
        self._features: dict[int, tuple[Any, StillFeatures]] = {}
        self._debug: Any = None

    def publish(self, tick: Tick, tracks: Tracks) -> None:
        if self._session.rig is not self._rig:
            self._advertise(self._session.rig)
        self._target_trouble = ""
        if self._settings.target_id >= 0:
            try:
                self._publish_target(tracks)
            except RemoteError:
                raise
            except InputError as error:
                self._target_trouble = f"the target is not published: {error}"
        self._publish_features(tick, tracks)
        if self._debug:
            self._debug.publish(tick, tracks, self._settings.debug_rate)

    def status(self) -> Status:
        return Status("target", self._target_trouble, {"id": self._settings.target_id})

    def _configure(self, settings: OutputSettings) -> None:
        self._settings = settings

    def _advertise(self, rig: Rig) -> None:
        """Publishers are kept when the rig changes, so that their subscribers miss nothing."""
        self._rig = rig
        self._features = {
            index: (self._publisher(PointCloud, f"{topic_name(camera.name)}/features"), StillFeatures(camera.lens))
            for index, camera in enumerate(rig.cameras)
            if camera.lens
        }
        self._debug = self._debug_module and self._debug_module.DebugImages(self._publisher, rig)

    def _publisher(self, message_type: Any, topic: str) -> Any:
        name = self._node.resolve_topic_name(topic)
        existing = next((publisher for publisher in self._node.publishers if publisher.topic_name == name), None)
        return existing or self._node.create_publisher(message_type, topic, 5)

    def _publish_target(self, tracks: Tracks) -> None:
        settings, world = self._settings, self._session.frame
        if self._session.rig.dimensions == 2:
            raise InputError("it needs 3D tracks")
        frame, part = settings.target_frame.strip(" /") or world, self._session.part_motion(settings.target_id)
        frame_from_world, lead_s = self._lookup(frame, world, tracks.t_ns), settings.target_lead_ms / 1000
        target = part and target_of(tracks, settings.target_id, part, settings.target_part, lead_s, frame_from_world)
        if not target:
            raise InputError(f"track {settings.target_id} is lost or does not exist")
        stamp = header(target.t_ns, frame)
        pose = Pose(position=Point(**xyz(target.position_m)), orientation=Quaternion(**xyz(target.quaternion_xyzw)))
        twist = Twist(linear=Vector3(**xyz(target.velocity_m_per_s)), angular=Vector3(**xyz(target.spin_rad_per_s)))
        self._pose.publish(PoseStamped(header=stamp, pose=pose))
        self._twist.publish(TwistStamped(header=stamp, twist=twist))
        if self._broadcaster:
            self._broadcaster.send(target.t_ns, frame, self._target_frame, target.position_m, target.quaternion_xyzw)

    def _publish_features(self, tick: Tick, tracks: Tracks) -> None:
        rig = self._session.rig
        for camera, (t_ns, view) in newest_views(rig, tick).items():
            if camera not in self._features:
                continue
            publisher, still = self._features[camera]
            is_due = isinstance(view, FrameView) or t_ns - still.t_ns >= _EVENT_FEATURE_PERIOD_NS
            if (
                is_due
                and publisher.get_subscription_count()
                and len((seen := still.at(t_ns, view.viewpoint, tracks)).ids)
            ):
                channels = seen.vins_channels(self._settings.vins_layout)
                cloud = PointCloud(
                    header=header(t_ns, rig.cameras[camera].frame_id),
                    points=[Point32(x=x, y=y, z=1.0) for x, y in seen.normalised.tolist()],
                    channels=[
                        ChannelFloat32(name=name, values=array("f", values.tolist()))
                        for name, values in channels.items()
                    ],
                )
                publisher.publish(cloud)
