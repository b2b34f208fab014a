"""How alike each patch is to its surroundings in the next frame. The small size's tokens carry this."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mer_tracker_ros.jit import kernel

_REACH = 6  # pixels at each level
_SHIFTS = (2 * _REACH + 1) ** 2
_SHARPNESS = 6.0
LENGTH = 2 * (_SHIFTS + 6)


def likeness(frames: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """For frames [B, T, side, side, 3], at full and at half resolution: a description [B, T, cells * cells, LENGTH],
    and the likeliest shifts [B, T, cells * cells, 2 levels, 2] in half images.

    It has no weights. The last frame of a clip is compared with itself.
    """
    grey = (frames.flatten(0, 1) @ frames.new_full((3,), 1 / 3)).cpu().numpy()
    steps, parts, likeliest = torch.arange(-_REACH, _REACH + 1.0), [], []
    shifts = torch.cartesian_prod(steps, steps).flip(-1) / 4
    for level in (1, 2):
        planes = np.array([_flattened(plane, level) for plane in grey])
        costs = torch.empty(len(planes), cells, cells, _SHIFTS)
        _compare(planes, frames.shape[1], costs.numpy())
        if level == 2:  # a cell alone has too few pixels there
            costs = costs + 2 * F.avg_pool2d(costs.permute(0, 3, 1, 2), 3, 1, 1, False, False).permute(0, 2, 3, 1)
        least, best = costs.min(-1, keepdim=True)
        least = least + 0.02
        chances = ((costs / least).clamp_(max=8) * -_SHARPNESS).softmax(-1)
        mean, square = (chances @ torch.cat([shifts, shifts**2], -1)).split(2, -1)
        spread = (square - mean**2).clamp(min=1e-3).log() / 3
        peak = shifts[best[..., 0]] + _between_pixels(costs, best) / 4
        mean = torch.where((mean - peak).abs().amax(-1, keepdim=True) < 1 / 4, peak, mean)
        likeliest.append(mean * (8 * level / frames.shape[2]))
        parts += [
            chances,
            3 * level * mean,
            spread + 1,
            least.log() / 2 + 0.5,
            (least / (costs.mean(-1, True) + 0.02)).log() / 2 + 1,
        ]
    shape = *frames.shape[:2], cells**2
    description, found = torch.cat(parts, -1).view(*shape, LENGTH), torch.stack(likeliest, -2).view(*shape, 2, 2)
    return description.to(frames.device), found.to(frames.device)


def _between_pixels(costs: Tensor, best: Tensor) -> Tensor:
    """The vertices of parabolas through the least cost. The mean of the chances alone clings to whole pixels."""
    steps = torch.tensor([1, 2 * _REACH + 1])
    before, at, after = (costs.gather(-1, (best + side * steps).clamp(0, _SHIFTS - 1)) for side in (-1, 0, 1))
    return (before - after) / (2 * (before + after - 2 * at) + 1e-3)


def _flattened(plane: np.ndarray, level: int) -> np.ndarray:
    """Without its local brightness and contrast, and with a margin to search in."""
    plane = cv2.resize(plane, None, fx=1 / level, fy=1 / level, interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(plane, (3, 3), 0) - cv2.blur(plane, (9, 9))
    detail /= cv2.blur(np.abs(detail), (9, 9)) + 0.01
    return cv2.copyMakeBorder(detail, _REACH, _REACH, _REACH, _REACH, cv2.BORDER_CONSTANT)


@kernel
def _compare(planes: np.ndarray, clip_length: int, costs: np.ndarray) -> None:
    """Mean squared differences. Unsigned indices need no test for wrapping, so the inner loop is vectorized."""
    cells, span = costs.shape[1], 2 * _REACH + 1
    patch, stride = (planes.shape[1] - 2 * _REACH) // cells, planes.shape[2]
    sums = np.zeros(cells * patch, np.float32)
    for n in range(len(planes)):
        now, then = planes[n].ravel(), planes[n + ((n + 1) % clip_length > 0)].ravel()
        for row in range(cells):
            for shift in range(_SHIFTS):
                sums[:] = 0
                for v in range(row * patch, (row + 1) * patch):
                    here = np.uint64((v + _REACH) * stride + _REACH)
                    there = np.uint64((v + shift // span) * stride + shift % span)
                    for u in range(np.uint64(len(sums))):
                        sums[u] += (now[here + u] - then[there + u]) ** 2
                for column in range(cells):
                    total = np.float32(0)
                    for u in range(np.uint64(column * patch), np.uint64((column + 1) * patch)):
                        total += sums[u]
                    costs[n, row, column, shift] = total * np.float32(1 / patch**2)
