"""A recording's messages for those that look at them without ticks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from mer_tracker_ros.messages import EventPacket, Events, Message, Transform
from mer_tracker_ros.rig import Camera
from mer_tracker_ros.sync.event_stream import EventStream


def decoded(messages: Iterable[Message], cameras: Iterable[Camera]) -> Iterator[Message]:
    """These cameras' packets become `Events`, and their times go on the ROS clock, less `late_ns`."""
    by_name = {camera.name: camera for camera in cameras}
    streams = {name: EventStream(camera) for name, camera in by_name.items() if camera.has_events}
    for message in messages:
        if isinstance(message, Transform) or message.camera not in by_name:
            yield message
            continue
        stream, late_ns = streams.get(message.camera), by_name[message.camera].late_ns
        if isinstance(message, EventPacket):
            message = streams[message.camera].push(message)
        elif stream and not isinstance(message, Events):
            message = replace(message, t_ns=stream.frame_time_ns(message.t_ns))
        yield replace(message, t_ns=message.t_ns - late_ns) if late_ns else message  # type: ignore[arg-type]
