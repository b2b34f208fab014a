"""The image side of the KLT baseline: optical flow, corners, and depth for a pixel."""

from itertools import combinations

import cv2
import numpy as np

from mer_tracker_ros.evaluation.views import View

_WINDOW_PX, _PYRAMID_LEVELS = 15, 3
_MAX_ROUND_TRIP_PX = 1.5
_CORNER_SPACING_PX = 8
_DEPTH_STEPS, _MIN_CORRELATION = 400, 0.6
_PATCH_PX = np.stack(np.meshgrid(np.arange(-6, 7, 2), np.arange(-6, 7, 2)), -1).reshape(-1, 2)


def flow(before: View, after: View, uv: np.ndarray, guess_uv: np.ndarray) -> np.ndarray:
    """Pyramidal Lucas-Kanade. NaN where it fails, or does not lead back to its start."""
    found = np.full_like(uv, np.nan)
    live = before.contains(uv)
    if live.any():
        start, shift = uv[live], np.nan_to_num(guess_uv[live] - uv[live])
        end = _lucas_kanade(before, after, start, start + shift)
        back = _lucas_kanade(after, before, end, end - shift)
        good = after.contains(end) & (np.linalg.norm(back - start, axis=1) < _MAX_ROUND_TRIP_PX)
        found[live] = np.where(good[:, None], end, np.nan)
    return found


def _lucas_kanade(before: View, after: View, uv: np.ndarray, guess_uv: np.ndarray) -> np.ndarray:
    start, guess = (np.nan_to_num(pixels).astype(np.float32) for pixels in (uv, guess_uv))
    end, status, _ = cv2.calcOpticalFlowPyrLK(
        before.image,
        after.image,
        start,
        guess,
        winSize=(_WINDOW_PX, _WINDOW_PX),
        maxLevel=_PYRAMID_LEVELS,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return np.where(status.reshape(-1, 1), end.reshape(-1, 2), np.nan)


def corners(view: View, taken_uv: np.ndarray, count: int) -> np.ndarray:
    free = np.full(view.image.shape, 255, np.uint8)
    for u, v in taken_uv[view.contains(taken_uv)].astype(int).tolist():
        cv2.circle(free, (u, v), _CORNER_SPACING_PX, 0, cv2.FILLED)
    found = cv2.goodFeaturesToTrack(view.image, count, 0.01, _CORNER_SPACING_PX, mask=free)
    return np.empty((0, 2)) if found is None else found.reshape(-1, 2).astype(np.float64)


def point_from_depth(depth: View, uv: np.ndarray) -> np.ndarray:
    """For one pixel of a view whose image is depth along z. NaN where unknown."""
    if not depth.contains(uv):
        return np.full(3, np.nan)
    origin, direction = depth.rays(uv)
    return origin + direction * depth.image[round(uv[1]), round(uv[0])] / (direction @ depth.world_from_camera[:3, 2])


def point_from_stereo(source: View, uv: np.ndarray, views: list[View]) -> np.ndarray:
    """Where along a pixel's ray its patch looks most alike in `views`; the first is the reference. NaN if nowhere."""
    centres = [view.world_from_camera[:3, 3] for view in views]
    baseline_m = max((float(np.linalg.norm(a - b)) for a, b in combinations(centres, 2)), default=0)
    if baseline_m == 0:
        return np.full(3, np.nan)
    rays = source.rays(uv + _PATCH_PX)
    distances_m = 0.2 * baseline_m / np.linspace(1, 0, _DEPTH_STEPS, endpoint=False)
    candidates = rays[:, 0] + distances_m[:, None, None] * rays[:, 1]
    reference, *others = (_unit_patches(view, candidates) for view in views)
    correlation = np.stack([(reference * other).sum(1) for other in others])
    best = (correlation.clip(0) ** 4).sum(0).argmax()  # a view that cannot see the point must not vote against it
    return (
        candidates[best, len(_PATCH_PX) // 2] if correlation[:, best].max() > _MIN_CORRELATION else np.full(3, np.nan)
    )


def _unit_patches(view: View, points: np.ndarray) -> np.ndarray:
    uv = np.nan_to_num(view.pixels(points), nan=-1).astype(np.float32)
    patches = cv2.remap(view.image, uv[..., 0], uv[..., 1], cv2.INTER_LINEAR).astype(np.float32)
    patches -= patches.mean(1, keepdims=True)
    return patches * view.contains(uv).all(1, keepdims=True) / (np.linalg.norm(patches, axis=1, keepdims=True) + 1)
