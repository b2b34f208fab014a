"""The differentiable renderer: Numba kernels on a CPU, and plain torch on any other device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mer_tracker_ros.lanes import LANES
from mer_tracker_ros.learning.gmae.gaussians import Splats, grid
from mer_tracker_ros.learning.gmae.rasterizer import FLOOR, REACH_SQUARED, draw, draw_backward, shares_at

MAX_ALPHA = 0.99
_SHARES_AT_ONCE = 2**25  # keeps a GPU busy, in about 2 GB


def render(splats: Splats, side: int) -> Tensor:
    """[..., side, side, 4]: the colour over black, and the share of each pixel that is covered."""
    flat = Splats(*(field[None].flatten(0, splats.depth.ndim - 1) for field in splats))
    pictures = (render_compiled if splats.depth.is_cpu else render_plain)(flat, side)
    return pictures.view(*splats.depth.shape[:-1], side, side, 4)


def visibility(splats: Splats, points: Tensor) -> Tensor:
    """[N, G]: each Gaussian's share in the colour of each point [N, 2] of one picture. It has no gradient."""
    if not points.is_cpu:
        return visibility_plain(splats, points)
    padded = F.pad(points.T, (0, -len(points) % LANES)).contiguous()
    rows, order = _rows(splats)
    shares = shares_at(*(part.detach().numpy() for part in (rows.float(), order, padded)))
    return torch.from_numpy(shares).T[: len(points)]


def visibility_plain(splats: Splats, points: Tensor) -> Tensor:
    shares, order = _shares_from_front(splats, points)
    return shares[order.argsort()].T


def _shares_from_front(splats: Splats, points: Tensor) -> tuple[Tensor, Tensor]:
    """[..., G, N], and the Gaussians' order in it."""
    rows, order = _rows(splats)
    x, y, xx, xy, yy, opacity = rows.take_along_dim(order[..., None], -2)[..., :6].split(1, -1)
    dx, dy = points[:, 0] - x, points[:, 1] - y
    power = (dx * (xx * dx + 2 * xy * dy) + yy * dy * dy).clamp(max=2 * REACH_SQUARED)
    alpha = opacity * ((-0.5 * power).exp() - FLOOR).relu()
    return alpha * torch.log1p(-alpha).cumsum(-2).clamp(min=-60).exp() / (1 - alpha), order


def blended(shares: Tensor, values: Tensor) -> Tensor:
    """Values [G, D], such as steps, splatted as if they were colours. Gaps between Gaussians do not dim them."""
    sums = (F.pad(values, (0, 1), value=1).T.contiguous() @ shares.T).T  # this way round is several times as fast
    return sums[:, :-1] / (sums[:, -1:] + 1e-6)


def render_plain(splats: Splats, side: int) -> Tensor:
    """Every Gaussian at every pixel. The backward pass draws each picture again, to save memory."""
    pixels = grid(side).to(splats.centre)

    def pictures(*fields: Tensor) -> Tensor:
        some = Splats(*fields)
        shares, order = _shares_from_front(some, pixels)
        return shares.mT @ F.pad(some.colour.take_along_dim(order[..., None], -2), (0, 1), value=1)

    count = max(_SHARES_AT_ONCE // (len(pixels) * splats.depth.shape[-1]), 1)
    groups = zip(*(field.split(count) for field in splats), strict=True)
    return torch.cat([checkpoint(pictures, *group, use_reentrant=False) for group in groups]).unflatten(1, (side, side))


def render_compiled(splats: Splats, side: int) -> Tensor:
    in_px = splats._replace(centre=(splats.centre + 1) * (side / 2) - 0.5, conic=splats.conic * (2 / side) ** 2)
    rows, order = _rows(in_px)
    return _Render.apply(rows.float(), order, side).movedim(1, -1)


def _rows(splats: Splats) -> tuple[Tensor, Tensor]:
    """As the kernels take them, and their order from the front."""
    rows = torch.cat([splats.centre, splats.conic, MAX_ALPHA * splats.opacity[..., None], splats.colour], -1)
    return rows, splats.depth.detach().argsort(stable=True)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, order: Tensor, side: int) -> Tensor:
        planes = rows.new_zeros(len(rows), 4, side, side + LANES)
        draw(rows.detach().numpy(), order.numpy(), planes.numpy())
        context.save_for_backward(rows, order, planes)
        return planes[..., :side].contiguous()

    @staticmethod
    def backward(context: Any, by_plane: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        rows, order, planes = (tensor.detach() for tensor in context.saved_tensors)
        by_plane = F.pad(by_plane, (0, LANES)).contiguous()
        arrays = (tensor.numpy() for tensor in (rows, order, by_plane, (by_plane * planes).sum(1)))
        return torch.from_numpy(draw_backward(*arrays)), None, None


def colour_error(pictures: Tensor, frames: Tensor) -> Tensor:
    """A pixel counts as far as it is covered, or Gaussians would hang back to fill new ground."""
    # By planes, which is how the renderer's pictures lie in memory.
    colour, cover = pictures.movedim(-1, -3).split([3, 1], -3)
    difference = colour / (cover + 0.001) - frames.movedim(-1, -3)
    return (cover.detach() * ((difference * difference).sum(-3, keepdim=True) + 0.05**2).sqrt()).mean()


def gap_error(pictures: Tensor) -> Tensor:
    return (1 - pictures[..., 3]).square().mean()


def shrunk(frames: Tensor, side: int) -> Tensor:
    planes = F.avg_pool2d(frames.flatten(0, -4).permute(0, 3, 1, 2), frames.shape[-2] // side)
    return planes.permute(0, 2, 3, 1).unflatten(0, frames.shape[:-3])
