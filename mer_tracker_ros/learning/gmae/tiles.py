"""What `render` adds for this tracker: the reconstruction, and the Gaussians as they move."""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np
import torch

from mer_tracker_ros.evaluation.pictures.tiles import FrameTile, Tile
from mer_tracker_ros.io.recording import Recording
from mer_tracker_ros.learning.gmae.footage import network_frame
from mer_tracker_ros.learning.gmae.gaussians import Splats
from mer_tracker_ros.learning.gmae.model import Model
from mer_tracker_ros.learning.gmae.splatting import render
from mer_tracker_ros.learning.gmae.tracker import CLIP_STEPS, frames_of

_SIDE_PX = 512
_SHRINK = 2.5  # of the Gaussians in their own tile, so that each can be told from its neighbours


def gaussian_tiles(recording: Recording, weights: str, mode: str) -> list[Tile]:
    streams = itertools.tee(_splats_by_frame(recording, Model.load(weights), mode == "refined"))
    kinds = ("reconstruction", 1), ("Gaussians", _SHRINK)
    return [_SplatTile(recording, *kind, stream) for kind, stream in zip(kinds, streams, strict=True)]


def _splats_by_frame(recording: Recording, model: Model, refine: bool) -> Iterator[tuple[int, Splats]]:
    frames = ((f.t_ns, network_frame(f.image, model.size.side)) for f in frames_of(recording.messages(colour=True)))
    clip = list(itertools.islice(frames, 1))
    while clip:
        clip += itertools.islice(frames, CLIP_STEPS)
        splats = model.splats([image for _, image in clip], refine)
        yield from ((t_ns, splats.at(t)) for t, (t_ns, _) in enumerate(clip[:CLIP_STEPS]))
        clip = clip[CLIP_STEPS:]


class _SplatTile(FrameTile):
    def __init__(self, recording: Recording, kind: str, shrink: float, splats: Iterator[tuple[int, Splats]]) -> None:
        super().__init__(recording.rig.cameras[0])
        self.kind, self._shrink, self._splats, self._read_ns = kind, shrink, splats, -(2**63)

    def image_at(self, t_ns: int) -> tuple[int, np.ndarray]:
        while self._read_ns <= t_ns and (entry := next(self._splats, None)):
            self._read_ns, splats = entry
            picture = render(splats._replace(conic=splats.conic * self._shrink**2), _SIDE_PX)[..., :3]
            image = (255 * picture).clamp(0, 255).to(torch.uint8).cpu().numpy()
            self.add(self._read_ns, cv2.resize(image, (self.camera.width, self.camera.height)), t_ns)
        return super().image_at(t_ns)
