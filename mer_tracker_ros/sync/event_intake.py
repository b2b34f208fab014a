"""One event camera's messages, from their arrival to closed slices."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import NS_PER_S, EventPacket, Events
from mer_tracker_ros.sync.event_stream import EventStream
from mer_tracker_ros.sync.exposures import Exposures
from mer_tracker_ros.sync.slicer import Slicer, slice_start_ns
from mer_tracker_ros.sync.vitals import Vitals


class EventIntake:
    def __init__(self, vitals: Vitals, phases: int, wired: Sequence[Exposures]) -> None:
        """`wired` are those of the frame cameras whose pulses come to this camera's trigger input."""
        self._camera, self._vitals, self._phases, self._wired = vitals.camera, vitals, phases, wired
        self.stream, self._slicer = EventStream(self._camera), Slicer(self._camera, phases)
        self.slices: deque[tuple[int, tuple[np.ndarray, ...], int]] = deque()  # as the slicer gives them
        self.sliced_until_ns = 0
        self._arrival_ns = 0

    def push(self, message: EventPacket | Events, arrival_ns: int) -> None:
        stream = self.stream
        if isinstance(message, EventPacket) and stream.hold(message):
            self._arrival_ns = arrival_ns
            if stream.is_full:
                self.decode_held()
            return
        self.decode_held()
        self._arrival_ns, lost_before = arrival_ns, stream.lost_packets
        events = stream.push(message) if isinstance(message, EventPacket) else _checked(message)
        self._slice(events, 1, stream.lost_packets > lost_before)

    def decode_held(self) -> None:
        if packets := self.stream.held_packets:
            self._slice(self.stream.release(), packets, follows_loss=False)

    def _slice(self, events: Events, packets: int, follows_loss: bool) -> None:
        stream, camera = self.stream, self._camera
        if camera.late_ns:
            events = replace(events, t_ns=events.t_ns - camera.late_ns)
        if len(events.t_ns) and events.t_ns.item(-1) > self._arrival_ns + NS_PER_S:
            raise InputError(f"camera {camera.name} times its events over a second after they arrive")
        self._vitals.note_events(events, self._arrival_ns, stream, packets)
        if stream.clock.resets:
            self._vitals.warn("reset", "has a clock that jumped; it was mapped to ROS time afresh")
        for exposures in self._wired:
            exposures.add(stream.triggers - [camera.late_ns, 0, 0])
        for closed in self._slicer.push(events, follows_loss):
            self.slices.append(closed)
            self.sliced_until_ns = slice_start_ns(closed[0] + 1, self._phases)


def _checked(events: Events) -> Events:
    if not len(events.t_ns) == len(events.x) == len(events.y) == len(events.polarity):
        raise InputError(f"events of camera {events.camera} have columns of different lengths")
    return replace(
        events,
        t_ns=np.ascontiguousarray(events.t_ns, np.int64),
        x=np.ascontiguousarray(events.x, np.uint16),
        y=np.ascontiguousarray(events.y, np.uint16),
        polarity=(np.asarray(events.polarity) > 0).view(np.uint8),
    )
