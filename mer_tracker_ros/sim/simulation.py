"""A simulated recording, in memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from mer_tracker_ros.io.arrival import in_order_of_arrival
from mer_tracker_ros.messages import Depth, Events, Frame, Message, Query, Transform
from mer_tracker_ros.read_ahead import read_ahead
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sim.event_driver import EventDriver
from mer_tracker_ros.sim.event_sensor import EventSensor
from mer_tracker_ros.sim.frame_sensor import develop, measure_depth
from mer_tracker_ros.sim.scene import Scene
from mer_tracker_ros.sim.spec import START_NS, SceneSpec, to_ns
from mer_tracker_ros.sim.stage import make_stage, published_rig, static_transforms
from mer_tracker_ros.sim.truth import make_queries, make_truth
from mer_tracker_ros.sim.view import View

_RENDER_HZ = 1000
_TF_HZ = 200
_FLICKER_HZ = 100
_PACKETS_AHEAD, _FRAMES_AHEAD = 32, 2
_RIG_FRAME = "simulated_rig"


class Simulation:
    """Gives `rig`, `messages()`, `queries` and `truth`. With `cameras`, those replace the spec's ring of cameras."""

    def __init__(self, spec: SceneSpec, cameras: Rig | None = None) -> None:
        self.spec = spec
        self.stage = make_stage(spec, cameras)
        self.scene = Scene(spec, self.stage)
        self.start_ns, self.end_ns = START_NS, to_ns(spec.end_s)
        self._at_rest = published_rig(spec, self.stage)
        self.rig = self._at_rest
        if spec.moving_rig:
            self.rig = replace(self.rig, cameras=tuple(replace(c, world_from_camera=None) for c in self.rig.cameras))

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        views = [View(self.scene, self.stage, camera) for camera in self.stage.rig.cameras]
        return make_truth(self.spec, self.scene, self.stage.rig, views)

    @property
    def queries(self) -> list[Query]:
        """In metres, or in pixels for a rig that can only give 2D tracks."""
        return make_queries(self.truth, in_pixels=self.rig.dimensions == 2)

    def messages(self, *, colour: bool = False, decoded: bool = False) -> Iterator[Message]:
        """In order of arrival, and the same on every call. Each camera is rendered a little ahead, on its own thread.

        `decoded` leaves the event drivers out: it gives `Events` on the ROS clock in place of packets, and loses none.
        """
        streams: list[Iterator[Message]] = [self._transforms()]
        for camera in self.stage.rig.cameras:
            driver = None
            if camera.has_events and not decoded:
                driver = EventDriver(camera, self.spec.events, self.spec.rng(f"driver/{camera.name}"), START_NS)
            if camera.has_events:
                events = driver.packets(self._events(camera)) if driver else self._events(camera)
                streams.append(read_ahead(self._unless_silent(camera, events), _PACKETS_AHEAD))
            if camera.has_frames:
                frames = self._frames(camera, colour, driver)
                streams.append(read_ahead(self._unless_silent(camera, frames), _FRAMES_AHEAD))
        return in_order_of_arrival(streams)

    def _transforms(self) -> Iterator[Transform]:
        parent = _RIG_FRAME if self.spec.moving_rig else self.rig.frame
        yield from static_transforms(self._at_rest, parent, START_NS)
        if not self.spec.moving_rig:
            return
        for t_s in np.arange(0, self.spec.end_s, 1 / _TF_HZ).tolist():
            yield Transform(self.rig.frame, _RIG_FRAME, self.stage.world_from_rig(t_s), to_ns(t_s), to_ns(t_s + 0.001))

    def _events(self, camera: Camera) -> Iterator[Events]:
        spec, view = self.spec, View(self.scene, self.stage, camera)
        rng = spec.rng(f"events/{camera.name}")
        sensor = EventSensor(camera.name, spec.events, spec.light, rng, (camera.height, camera.width))
        for step in range(int(spec.end_s * _RENDER_HZ) + 1):
            t_s = step / _RENDER_HZ
            yield sensor.see(to_ns(t_s), self._radiance(view, camera, np.array([t_s])))

    def _frames(self, camera: Camera, colour: bool, driver: EventDriver | None) -> Iterator[Frame | Depth]:
        spec, view = self.spec.frames, View(self.scene, self.stage, camera, colour=colour)
        timing, noise = self.spec.rng(f"timing/{camera.name}"), self.spec.rng(f"frames/{camera.name}")
        period_s = 1 / spec.rate_hz
        exposure_s = min(spec.exposure_ms / 1000, period_s)
        samples = int(np.ceil(exposure_s * _RENDER_HZ))
        offsets_s = exposure_s * ((np.arange(samples) + 0.5) / samples - 0.5)
        first_s, arrival_ns = 0 if spec.triggered else timing.uniform(0, period_s), 0
        for t_s in np.arange(first_s, self.spec.end_s - exposure_s / 2, period_s).tolist():
            image = develop(self._radiance(view, camera, t_s + offsets_s), spec, self.spec.light, noise)
            stamp_ns = driver.frame_stamp_ns(to_ns(t_s)) if driver else to_ns(t_s)
            arrival_ns = max(arrival_ns, to_ns(t_s + exposure_s / 2 + timing.uniform(0.003, 0.006)))
            yield Frame(camera.name, stamp_ns, image, arrival_ns)
            if camera.has_depth:
                depth_m = view.surfaces(t_s - self._late_s(camera))[0]
                yield Depth(camera.name, stamp_ns, measure_depth(depth_m, spec, noise), arrival_ns)

    def _radiance(self, view: View, camera: Camera, stamps_s: np.ndarray) -> np.ndarray:
        times_s = stamps_s - self._late_s(camera)
        image = view.image(times_s.tolist())
        if self.spec.flicker:
            return image * (1 + self.spec.flicker * float(np.sin(2 * np.pi * _FLICKER_HZ * times_s).mean()))
        return image

    def _late_s(self, camera: Camera) -> float:
        return self.spec.late_ms.get(camera.name, 0) / 1000

    def _unless_silent(self, camera: Camera, messages: Iterator[Message]) -> Iterator[Message]:
        from_ns, until_ns = (to_ns(t_s) for t_s in self.spec.silent_s.get(camera.name, (0, 0)))
        return (message for message in messages if not from_ns <= (message.arrival_ns or 0) < until_ns)
