"""Where a camera's picture has changed, which outlines the things that move."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mer_tracker_ros.sync.measurements import PYRAMID_LEVELS, EventView, FrameView, Viewpoint
from mer_tracker_ros.tracking.finding.lifting import rays_of
from mer_tracker_ros.tracking.model.views import eye_of, pixels_of

_MAX_FOCAL_PX, _MAX_WIDTH_PX = 400, 512  # outlines are found at about this resolution
_MIN_GREY_LEVELS, _MIN_FIRING = 2.5, 50  # the second is of 255
_EARLY, _DENSE = 0.6, 120  # of the pixels that fire in the end, and of 255
_NOISES = 3.0
_MAX_SHARE = 0.5  # more than this is a change of light, or a shaken camera
_FRAME_GAP, _EVENT_GAP = 5, 7  # narrower gaps are closed
_FIXED = 5e-4  # a pose whose numbers change by less has not changed
_MAX_PARALLAX_PX, _PARALLAX_STEP_PX, _GRID_PX = 8, 1.0, 16
_EDGE_SHARE = 0.12


class Silhouette(NamedTuple):
    mask: np.ndarray  # uint8, 0 or 1
    scale: float  # its pixels per raw pixel
    viewpoint: Viewpoint


def silhouette_of[View: (FrameView, EventView)](
    view: View, others: Sequence[View], near_m: float, coarser: int = 0
) -> Silhouette | None:
    """What `view` shows that none of the camera's other pictures does. The still world begins `near_m` away."""
    excess = max(view.viewpoint.lens[0] / _MAX_FOCAL_PX, view.viewpoint.width / _MAX_WIDTH_PX)
    level = min(max(math.ceil(math.log2(excess)) + coarser, 0), PYRAMID_LEVELS - 1)
    if isinstance(view, FrameView):
        changes, gap = [_frame_change(view, other, level, near_m) for other in others], _FRAME_GAP
    elif any(_has_moved(view.viewpoint, other.viewpoint) for other in others):
        return None
    else:
        changes, gap = [_above_noise(_firing(view, other, level), _MIN_FIRING) for other in others], _EVENT_GAP
    mask = np.logical_and.reduce(changes).view(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((gap >> coarser | 1,) * 2, np.uint8))
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(mask, outlines, -1, (1,), cv2.FILLED)
    mask = cv2.erode(mask, np.ones((3, 3), np.uint8))  # takes back what smoothing added
    return Silhouette(mask, 0.5**level, view.viewpoint) if cv2.countNonZero(mask) < _MAX_SHARE * mask.size else None


def without_trail(silhouette: Silhouette, first: EventView, later: Sequence[EventView]) -> Silhouette:
    """For a motion that starts after `first`: leaves out the pixels that fire densely, but only towards the end."""
    fired = np.array([np.count_nonzero(view.sums[0][::4, ::4] != first.sums[0][::4, ::4]) for view in later])
    if not (later and (early := silhouette_of(first, [later[int(np.argmax(fired >= _EARLY * fired[-1]))]], 0.0))):
        return silhouette
    is_dense = _firing(first, later[-1], round(-math.log2(silhouette.scale))) > _DENSE
    mask = silhouette.mask & (early.mask | (cv2.dilate(is_dense.view(np.uint8), np.ones((3, 3), np.uint8)) == 0))
    return silhouette._replace(
        mask=cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((_FRAME_GAP, _FRAME_GAP), np.uint8))
    )


def some_pixels(mask: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """At most this many, spread over a mask, and how many pixels each stands for."""
    at = np.flatnonzero(mask.view(np.bool_))
    some = at[(np.arange(min(most, len(at))) * 0.6180339887 % 1 * len(at)).astype(int)] if len(at) > most else at
    return np.column_stack(np.divmod(some, mask.shape[1])[::-1]).astype(float), len(at) / max(len(some), 1)


def _has_moved(one: Viewpoint, other: Viewpoint) -> bool:
    return bool(np.abs(one.camera_from_world - other.camera_from_world).max() > _FIXED)


def _middle(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def _above_noise(change: np.ndarray, least: float) -> np.ndarray:
    return change > max(least, _NOISES * _middle(change[::8, ::8]))


def _frame_change(view: FrameView, other: FrameView, level: int, near_m: float) -> np.ndarray:
    image, changes = view.pyramid[level], []
    for expected in _as_seen_from(view.viewpoint, other, level, near_m):
        gain = _middle((image[::8, ::8] + 1.0) / (expected[::8, ::8] + 1.0))  # flicker and auto-exposure
        difference = cv2.absdiff(image, cv2.convertScaleAbs(expected, alpha=gain))
        changes.append(cv2.boxFilter(difference, cv2.CV_32F, (3, 3)))
    change = functools.reduce(np.minimum, changes)
    if _has_moved(view.viewpoint, other.viewpoint):  # edges never line up exactly
        edges = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        change = change - _EDGE_SHARE * cv2.boxFilter(edges, cv2.CV_32F, (3, 3))
    return _above_noise(change, _MIN_GREY_LEVELS)


def _as_seen_from(viewpoint: Viewpoint, other: FrameView, level: int, near_m: float) -> Iterator[np.ndarray]:
    """The other frame as it would look from here, with the world at each of a few distances."""
    image, scale = other.pyramid[level], 0.5**level
    if not _has_moved(viewpoint, other.viewpoint):
        yield image
        return
    height, width = image.shape
    rows, columns = height // _GRID_PX + 3, width // _GRID_PX + 3
    uv = (np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).reshape(-1, 2) - 0.5) * _GRID_PX - 0.5
    rays = rays_of(0, viewpoint, uv / scale)
    parallax_px_m = scale * viewpoint.lens[0] * np.linalg.norm(eye_of(viewpoint) - eye_of(other.viewpoint)) + 1e-6
    most_px = min(parallax_px_m / (near_m + 1e-9), _MAX_PARALLAX_PX)
    for parallax_px in np.linspace(1e-3 * most_px, most_px, int(most_px / _PARALLAX_STEP_PX) + 2):
        there = pixels_of(other.viewpoint, rays.origin + rays.direction * parallax_px_m / parallax_px, clip=False)
        grid = np.where(np.isnan(there), uv, there * scale).astype(np.float32).reshape(rows, columns, 2)
        places = cv2.resize(grid, None, fx=_GRID_PX, fy=_GRID_PX)[_GRID_PX:, _GRID_PX:][:height, :width]
        yield cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _firing(view: EventView, other: EventView, level: int) -> np.ndarray:
    """How many of the pixels around have fired in between, of 255."""
    fired = cv2.compare(view.sums[0], other.sums[0], cv2.CMP_NE)
    return cv2.blur(fired, (3 << level, 3 << level))[:: 1 << level, :: 1 << level]
