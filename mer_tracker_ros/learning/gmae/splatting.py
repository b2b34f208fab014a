"""The differentiable renderer: Numba kernels on a CPU, and plain torch on any other device."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.learning.gmae.gaussians import Splats, grid

MAX_ALPHA = 0.99
_REACH_SQUARED = 9.0  # in standard deviations
FLOOR = math.exp(-_REACH_SQUARED / 2)  # taken off each Gaussian, so that it ends without a step


def render(splats: Splats, side: int) -> Tensor:
    """[..., side, side, 4]: the colour over black, and the share of each pixel that is covered."""
    flat = Splats(*(field[None].flatten(0, splats.depth.ndim - 1) for field in splats))
    pictures = (render_compiled if splats.depth.is_cpu else render_plain)(flat, side)
    return pictures.view(*splats.depth.shape[:-1], side, side, 4)


def visibility(splats: Splats, points: Tensor) -> Tensor:
    """[N, G]: each Gaussian's share in the colour of each point [N, 2] of one picture."""
    order = splats.depth.argsort(stable=True)
    (x, y), (xx, xy, yy) = splats.centre[order].T, splats.conic[order].T
    dx, dy = points[:, :1] - x, points[:, 1:] - y
    power = (dx * (xx * dx + 2 * xy * dy) + yy * dy * dy).clamp(max=2 * _REACH_SQUARED)
    alpha = MAX_ALPHA * splats.opacity[order] * ((-0.5 * power).exp() - FLOOR).relu()
    light = (torch.log1p(-alpha).cumsum(1)).clamp(min=-60).exp() / (1 - alpha)
    return (alpha * light)[:, order.argsort()]


def blended(shares: Tensor, values: Tensor) -> Tensor:
    """Values [G, D], such as steps, splatted as if they were colours. Gaps between Gaussians do not dim them."""
    return shares @ values / (shares.sum(1, keepdim=True) + 1e-6)


def render_plain(splats: Splats, side: int) -> Tensor:
    """Every Gaussian at every pixel. The backward pass draws each picture again, to save memory."""
    pixels = grid(side).to(splats.centre)

    def picture(*fields: Tensor) -> Tensor:
        one = Splats(*fields)
        return visibility(one, pixels) @ F.pad(one.colour, (0, 1), value=1)

    pictures = [checkpoint(picture, *fields, use_reentrant=False) for fields in zip(*splats, strict=True)]
    return torch.stack(pictures).unflatten(1, (side, side))


def render_compiled(splats: Splats, side: int) -> Tensor:
    centre_px, conic_px = (splats.centre + 1) * (side / 2) - 0.5, splats.conic * (2 / side) ** 2
    rows = torch.cat([centre_px, conic_px, MAX_ALPHA * splats.opacity[..., None], splats.colour], -1)
    return _Render.apply(rows, splats.depth.detach().argsort(stable=True), side)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, order: Tensor, side: int) -> Tensor:
        pictures = rows.new_zeros(len(rows), side, side, 4)
        _draw(rows.detach().numpy(), order.numpy(), pictures.numpy())
        context.save_for_backward(rows, order, pictures)
        return pictures

    @staticmethod
    def backward(context: Any, by_picture: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        rows, order, pictures = (tensor.detach() for tensor in context.saved_tensors)
        by_row, behind = torch.zeros_like(rows), (by_picture * pictures).sum(-1).contiguous()
        _draw_backward(rows.numpy(), order.numpy(), by_picture.contiguous().numpy(), behind.numpy(), by_row.numpy())
        return by_row, None, None


@kernel
def _within(centre: float, reach: float, side: int) -> tuple[int, int]:
    if not (centre + reach >= 0 and centre - reach <= side):  # also where either is NaN
        return 0, 0
    return math.ceil(max(centre - reach, 0.0)), int(min(centre + reach + 1, side))


@kernel
def _scan_line(x: float, dy: float, xx: float, xy: float, yy: float, side: int) -> tuple[int, int, float, float]:
    """The columns that a Gaussian reaches, its value at the first, and the ratio of the next value to that.

    Along a line that ratio itself changes by a fixed factor, which spares an exponential at each pixel.
    """
    middle, least = x - xy * dy / xx, (yy - xy * xy / xx) * dy * dy
    first, end = _within(middle, math.sqrt(max(_REACH_SQUARED - least, 0.0) / xx), side)
    offset = first - middle
    return first, end, math.exp(-0.5 * (least + xx * offset * offset)), math.exp(-xx * (offset + 0.5))


@kernel
def _draw(rows: np.ndarray, order: np.ndarray, pictures: np.ndarray) -> None:
    side = pictures.shape[1]
    for n in range(len(rows)):
        for g in order[n]:
            x, y, xx, xy, yy, opacity, blue, green, red = rows[n, g].astype(np.float64)
            top, bottom = _within(y, math.sqrt(_REACH_SQUARED / (yy - xy * xy / xx)), side)
            factor = math.exp(-xx)
            for v in range(top, bottom):
                first, end, value, ratio = _scan_line(x, v - y, xx, xy, yy, side)
                line = pictures[n, v, first:end]
                for u in range(len(line)):
                    weight = opacity * (value - FLOOR) * (1 - line[u, 3])
                    line[u, 0] += weight * blue
                    line[u, 1] += weight * green
                    line[u, 2] += weight * red
                    line[u, 3] += weight
                    value, ratio = value * ratio, ratio * factor


@kernel
def _draw_backward(
    rows: np.ndarray, order: np.ndarray, by_picture: np.ndarray, behind: np.ndarray, by_row: np.ndarray
) -> None:
    """Front to back again. `behind` is each pixel's gradient times the colour that is still to be drawn."""
    side = by_picture.shape[1]
    for n in range(len(rows)):
        light = np.ones((side, side))
        for g in order[n]:
            x, y, xx, xy, yy, opacity, blue, green, red = rows[n, g].astype(np.float64)
            top, bottom = _within(y, math.sqrt(_REACH_SQUARED / (yy - xy * xy / xx)), side)
            factor = math.exp(-xx)
            sum_x = sum_y = sum_xx = sum_xy = sum_yy = by_opacity = by_blue = by_green = by_red = 0.0
            for v in range(top, bottom):
                first, end, value, ratio = _scan_line(x, v - y, xx, xy, yy, side)
                pull, lit, rest = by_picture[n, v, first:end], light[v, first:end], behind[n, v, first:end]
                dx, dy, line_sum, line_x = first - x, v - y, 0.0, 0.0
                for u in range(len(lit)):
                    alpha = opacity * (value - FLOOR)
                    weight, own = alpha * lit[u], pull[u, 0] * blue + pull[u, 1] * green + pull[u, 2] * red + pull[u, 3]
                    rest[u] -= weight * own
                    by_alpha = lit[u] * own - rest[u] / (1 - alpha)
                    lit[u] -= weight
                    by_blue += weight * pull[u, 0]
                    by_green += weight * pull[u, 1]
                    by_red += weight * pull[u, 2]
                    by_opacity += by_alpha * (value - FLOOR)
                    by_power = by_alpha * opacity * value
                    line_sum += by_power
                    line_x += by_power * dx
                    sum_xx += by_power * dx * dx
                    value, ratio, dx = value * ratio, ratio * factor, dx + 1
                sum_x, sum_y = sum_x + line_x, sum_y + line_sum * dy
                sum_xy, sum_yy = sum_xy + line_x * dy, sum_yy + line_sum * dy * dy
            by_row[n, g, :5] = xx * sum_x + xy * sum_y, xy * sum_x + yy * sum_y, -sum_xx / 2, -sum_xy, -sum_yy / 2
            by_row[n, g, 5:] = by_opacity, by_blue, by_green, by_red


def colour_error(pictures: Tensor, frames: Tensor) -> Tensor:
    """A pixel counts as far as it is covered, or Gaussians would hang back to fill new ground."""
    cover = pictures[..., 3:]
    difference = pictures[..., :3] / (cover + 0.001) - frames
    return (cover[..., 0].detach() * (difference.square().sum(-1) + 0.05**2).sqrt()).mean()


def gap_error(pictures: Tensor) -> Tensor:
    return (1 - pictures[..., 3]).square().mean()


def shrunk(frames: Tensor, side: int) -> Tensor:
    planes = F.avg_pool2d(frames.flatten(0, -4).permute(0, 3, 1, 2), frames.shape[-2] // side)
    return planes.permute(0, 2, 3, 1).unflatten(0, frames.shape[:-3])
