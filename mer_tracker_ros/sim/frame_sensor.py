"""From radiance and depth to what a camera delivers."""

import cv2
import numpy as np

from mer_tracker_ros.sim.spec import FrameSpec
from mer_tracker_ros.sim.textures import GAMMA

GAIN = 1.15  # white in full light saturates a little


def develop(radiance: np.ndarray, spec: FrameSpec, light: float, rng: np.random.Generator) -> np.ndarray:
    """uint8 BGR or grey, with shot and read noise. Gain makes up for only part of a lack of light."""
    signal = np.maximum(radiance, 0) * np.float32(light)
    if spec.noise:
        signal += np.sqrt(signal + np.float32(0.005)) * spec.noise * rng.standard_normal(signal.shape, np.float32)
    encoded = (signal * np.float32(GAIN / light**0.5)).clip(1e-9, 1) ** np.float32(1 / GAMMA)
    return cv2.convertScaleAbs(encoded, alpha=255)


def measure_depth(depth_m: np.ndarray, spec: FrameSpec, rng: np.random.Generator) -> np.ndarray:
    """As from stereo: the error grows with the square of the distance, and 1% of the pixels are missing."""
    measured = depth_m + spec.depth_noise * depth_m**2 * rng.standard_normal(depth_m.shape, np.float32)
    missing = (rng.random(depth_m.shape, np.float32) < 0.01) | (measured <= 0)
    return np.where(missing, np.float32(np.nan), measured)
