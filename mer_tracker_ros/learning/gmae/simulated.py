"""Layered scenes in colour, as clips of frames with their true tracks."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from mer_tracker_ros.learning.gmae.network import CLIP_FRAMES
from mer_tracker_ros.sim.frame_sensor import develop
from mer_tracker_ros.sim.layers import LayeredScene
from mer_tracker_ros.sim.spec import FIRST_QUERY_S, FrameSpec
from mer_tracker_ros.sim.textures import GAMMA, make_texture
from mer_tracker_ros.sim.truth import TRUTH_HZ

WIDTH, HEIGHT, RATE_HZ = 320, 240, 30
_SCENES_PER_PALETTE, _PAINTS = 48, 24


class LabelledClip(NamedTuple):
    frames: np.ndarray  # uint8 BGR [T, height, width, 3]
    truth: dict[str, np.ndarray]  # as in a truth file, with a tick for each frame


def simulated_clip(seed: int, size: tuple[int, int] = (WIDTH, HEIGHT), length: int = CLIP_FRAMES) -> LabelledClip:
    """The truth is in pixels of WIDTH x HEIGHT, whatever the size of the frames."""
    scene = LayeredScene(seed, WIDTH, HEIGHT, (length - 1) / RATE_HZ, _paints(seed // _SCENES_PER_PALETTE))
    rng, frames = np.random.default_rng([seed, 4]), []
    blur_s, sensor = rng.uniform(0, 0.003), FrameSpec(noise=rng.uniform(0.003, 0.015))
    for t_s in FIRST_QUERY_S + np.arange(length) / RATE_HZ:
        radiance = (scene.draw(t_s - blur_s) + scene.draw(t_s + blur_s)) / 2
        frames.append(develop(cv2.resize(radiance, size, interpolation=cv2.INTER_AREA), sensor, 1, rng))
    by_tick = ("t_ns", "xyz", "visible", "uv", "visible_in")
    truth = scene.truth | {name: scene.truth[name][:: TRUTH_HZ // RATE_HZ] for name in by_tick}
    return LabelledClip(np.array(frames), truth)


@lru_cache(2)
def _paints(palette: int) -> list[np.ndarray]:
    """A texture takes longer to make than a clip, so scenes with nearby seeds share theirs."""
    rng = np.random.default_rng([palette, 5])
    textures = (
        make_texture(rng, "photo" if n % 12 else "repeated", 384, rng.uniform(0.5, 1.6)) for n in range(_PAINTS)
    )
    sides = rng.integers(200, 480, _PAINTS).tolist()
    return [
        cv2.GaussianBlur(cv2.resize(texture**GAMMA, (side, side), interpolation=cv2.INTER_AREA), (0, 0), 0.5)
        for texture, side in zip(textures, sides, strict=True)
    ]
