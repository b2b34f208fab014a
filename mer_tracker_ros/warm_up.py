"""A few made-up messages that take a tracker through all of its kernels."""

import cv2
import numpy as np

from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.messages import EventPacket, Events, Frame, Query
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.event_stream import EventStream
from mer_tracker_ros.tracker import Tracker

_SIDE_PX = 96


def warm_up(rig: Rig) -> None:
    has_events = any(camera.has_events for camera in rig.cameras)
    has_frames = any(camera.has_frames for camera in rig.cameras)
    lens, cameras = Lens(_SIDE_PX, _SIDE_PX, _SIDE_PX / 2, _SIDE_PX / 2), []
    for index in range(rig.dimensions - 1):
        pose = np.eye(4)
        pose[0, 3] = index / _SIDE_PX
        cameras.append(Camera(str(index), _SIDE_PX, _SIDE_PX, lens, pose, "", has_frames, has_events))
    query = Query(0, 0, (0.0, 0.0, 1.0)) if rig.dimensions == 3 else Query(0, 0, (lens.cx, lens.cy), "0")
    tracker = Tracker(Rig(tuple(cameras)), queries=[query])
    texture = cv2.blur(np.random.default_rng(0).integers(0, 256, (_SIDE_PX, _SIDE_PX), np.uint8), (3, 3))
    for step in range(8):
        t_ns = step * 4_000_000
        for index, camera in enumerate(cameras):
            image = np.roll(texture, 2 * step - index, axis=1)
            if has_events:
                y, x = np.nonzero(image > 128)
                tracker.push(Events(camera.name, np.full(len(x), t_ns), x, y, np.ones_like(x)))
            if has_frames and step % 2 == 0:
                tracker.push(Frame(camera.name, t_ns, image))
    tracker.finish()
    if has_events:
        EventStream(cameras[0]).push(EventPacket("0", 0, "evt3", np.frombuffer(bytes(2), np.uint8), 0))
