"""Procedural textures, from photo-like to weak and repeated."""

import cv2
import numpy as np

from mer_tracker_ros.sim.spec import Look

GAMMA = 2.2
LUMA_BGR = np.array([0.114, 0.587, 0.299], np.float32)
TEXEL_WHITE = 65535


def make_texture(rng: np.random.Generator, look: Look, size: int, contrast: float) -> np.ndarray:
    """Gamma-encoded BGR [size, size, 3] in 0 to 1."""
    if look == "repeated":
        image = _pattern(rng, size) + 0.012 * _clouds(rng, size, 0.5)
    else:
        image = _dead_leaves(rng, size) * (1 + 0.14 * _clouds(rng, size, rng.uniform(0.6, 1.1)))
    contrast *= 0.22 if look == "weak" else 1
    tint = rng.uniform(0.4, 0.75) + rng.normal(0, 0.06, 3)
    image = tint + contrast * (image - tint)
    return image.clip(0.06, 1).astype(np.float32)


def pack_mipmaps(textures: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Linear (B, G, R, luma) texels of all levels of all textures, and each texture's (first texel, size) by level."""
    chunks, first = [], 0
    levels = np.zeros((len(textures), 7, 2), np.int64)
    for index, texture in enumerate(textures):
        linear = texture**GAMMA
        linear = np.dstack([linear, linear @ LUMA_BGR])
        for level in range(levels.shape[1]):
            size = len(linear)
            levels[index, level] = first, size
            chunks.append((linear.reshape(-1, 4) * TEXEL_WHITE).astype(np.uint16))
            first += size * size
            linear = cv2.resize(linear, (size // 2, size // 2), interpolation=cv2.INTER_AREA)
    return np.concatenate(chunks), levels


def _clouds(rng: np.random.Generator, size: int, falloff: float) -> np.ndarray:
    """Unit-variance noise whose amplitude falls with frequency, as that of photographs does."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).clip(2 / size)
    noise = np.fft.irfft2(np.exp(2j * np.pi * rng.random(frequency.shape)) / frequency**falloff)
    return (noise / noise.std())[..., None]


def _dead_leaves(rng: np.random.Generator, size: int) -> np.ndarray:
    """Overlapping shapes of every size have the edges and the flat areas of a photograph."""
    palette = rng.uniform(20, 240, (6, 1)) + rng.normal(0, rng.uniform(5, 32), (6, 3))
    palette[0], palette[1] = palette[0] * 0.4, 255 - (255 - palette[1]) * 0.4
    image = np.full((size, size, 3), palette[2].clip(0, 255), np.uint8)
    smallest = rng.uniform(2.5, 7)
    count = int(rng.uniform(0.04, 0.16) * (size / smallest) ** 2)
    radii = np.minimum(smallest / rng.random(count) ** 0.6, size / 5)
    for radius in radii:
        colour = (palette[rng.integers(6)] + rng.normal(0, 14)).tolist()
        x, y, form = rng.integers(size, size=3).tolist()
        if form % 8 < 4:
            axes = int(radius), int(radius * rng.uniform(0.4, 1))
            cv2.ellipse(image, (x, y), axes, rng.uniform(0, 180), 0, 360, colour, -1, cv2.LINE_AA)
        elif form % 8 < 7:
            corners = rng.normal((x, y), radius, (4, 2)).astype(np.int32)
            cv2.fillConvexPoly(image, cv2.convexHull(corners), colour, cv2.LINE_AA)
        else:
            dx, dy = rng.normal(0, 3 * radius, 2).astype(int).tolist()
            cv2.line(image, (x, y), (x + dx, y + dy), colour, 1 + form % 3, cv2.LINE_AA)
    sharp = image.astype(np.float32) / 255
    out_of_focus = (0.3 + 0.6 * _clouds(rng, size, 2)).clip(0, 1)
    return sharp + out_of_focus * (cv2.GaussianBlur(sharp, (0, 0), rng.uniform(1.5, 5)) - sharp)


def _pattern(rng: np.random.Generator, size: int) -> np.ndarray:
    """Checks, bricks, dots or plaid."""
    y, x = np.mgrid[:size, :size] / rng.choice([16, 32])
    ink = [
        (np.floor(x) + np.floor(y)) % 2 > 0,
        (y % 1 < 0.2) | ((x + np.floor(y)) % 2 < 0.2),
        np.hypot(x % 1 - 0.5, y % 1 - 0.5) < 0.3,
        0.7 * (x % 1 < 0.5) + 0.3 * (y % 2 < 0.5),
    ][rng.integers(4)]
    dark, bright = rng.uniform(0.15, 0.45, 3), rng.uniform(0.55, 0.9, 3)
    return dark + ink[..., None] * (bright - dark)
