"""Debug images: the tracks over what a camera has just seen."""

import numpy as np

from mer_tracker_ros.evaluation.pictures.tiles import EventTile, FrameTile
from mer_tracker_ros.evaluation.views import View
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays, TrackHeader
from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sync.measurements import EventStep, EventView, FrameStep, FrameView, Tick

_EVENT_GREYS = np.array([70, *[190] * 127, *[0] * 128], np.uint8)  # by a signed count, modulo 256


def newest_views(rig: Rig, tick: Tick) -> dict[int, tuple[int, FrameView | EventView]]:
    """By camera, with their times: its frame in this tick, or its events if it has no frames at all."""
    return {
        view.camera: (view.t_ns if isinstance(view, FrameView) else step.t_ns, view)
        for step in tick.steps
        if isinstance(step, FrameStep | EventStep)
        for view in step.views
        if isinstance(view, FrameView) or not rig.cameras[view.camera].has_frames
    }


def debug_picture(rig: Rig, t_ns: int, view: FrameView | EventView, recent: list[Tracks]) -> np.ndarray:
    """BGR, of the camera's own size."""
    camera = rig.cameras[view.camera]
    if isinstance(view, FrameView):
        tile, image = FrameTile(camera), view.pyramid[0]
    else:
        tile, image = EventTile(camera), _EVENT_GREYS[view.sums[0] - view.sums[2]]  # type: ignore[assignment]
    lens = camera.lens if rig.dimensions == 3 else None
    seen = View(min(t_ns, recent[-1].t_ns), image, lens, np.linalg.inv(view.viewpoint.camera_from_world))
    tracks = TrackArrays.from_ticks(recent, TrackHeader.of(rig))
    return tile.draw(image, seen, tracks, t_ns / NS_PER_S, (camera.width, camera.height))
