"""A recording's messages for those that look at them without ticks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from mer_tracker_ros.messages import EventPacket, Frame, Message
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.event_stream import EventStream


def decoded(messages: Iterable[Message], cameras: Iterable[Camera]) -> Iterator[Message]:
    """These cameras' packets become `Events`, and their frames take the ROS clock. The rest pass unchanged."""
    streams = {camera.name: EventStream(camera) for camera in cameras if camera.has_events}
    for message in messages:
        if isinstance(message, EventPacket) and message.camera in streams:
            yield streams[message.camera].push(message)
        elif isinstance(message, Frame) and message.camera in streams:
            yield replace(message, t_ns=streams[message.camera].frame_time_ns(message.t_ns))
        else:
            yield message
