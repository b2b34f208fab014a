"""Pieces that the event module and the image module share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_DOUBT_VARIANCE_PX2 = 10.0
_FLOOR_PX = 0.05


class Measurement(NamedTuple):
    """On the patch's own axes."""

    shift: Tensor  # [N, 3]: pixels across and down, and radians; a rate has only the first two
    doubt_logit: Tensor  # [N]: that the point is hidden, or was not found
    cov: Tensor  # [N, 2, 2], of the shift in pixels


def measurement(shift: Tensor, uncertainty: Tensor) -> Measurement:
    """`uncertainty` [N, 5] scores the classes "certain" and "uncertain", and draws an ellipse, as edges need."""
    across, down = _sigma(uncertainty[:, 2:4]).unbind(1)
    both = 0.97 * torch.tanh(uncertainty[:, 4]) * across * down
    return _doubted(shift, uncertainty, across**2, both, down**2)


def shaped(shift: Tensor, uncertainty: Tensor, spread: Tensor) -> Measurement:
    """Where the ellipse's shape (uu, uv, vv) is known, `uncertainty` [N, 4] gives its size and a round part."""
    size, round_part = _sigma(uncertainty[:, 2:]).square().unbind(1)
    uu, uv, vv = (0.2 * size[:, None] * spread.detach()).unbind(1)
    return _doubted(shift, uncertainty, uu + round_part, uv, vv + round_part)


def _sigma(output: Tensor) -> Tensor:
    return (3 * torch.tanh(output / 3) - 0.7).exp()


def _doubted(shift: Tensor, scores: Tensor, uu: Tensor, uv: Tensor, vv: Tensor) -> Measurement:
    logit = scores[:, 1] - scores[:, 0]
    round_part = _DOUBT_VARIANCE_PX2 * logit.sigmoid() ** 2 + _FLOOR_PX**2
    return Measurement(shift, logit, torch.stack([uu + round_part, uv, uv, vv + round_part], 1).reshape(-1, 2, 2))


def log_grey(patches: Tensor) -> Tensor:
    return torch.log(patches + 12) - 4.4


class Correlation(nn.Module):
    """Slides templates [N, K, side, side, C] over a map [N, C, H, H], and gives [N, K, parts², shifts, shifts].

    With two `parts` a side, each quarter of a template is scored apart, which shows turning and partial cover.
    """

    sliding: Tensor

    def __init__(self, side: int, shifts: int, map_side: int, parts: int) -> None:
        super().__init__()
        self._side, self._shifts, self._map_side, self._parts = side, shifts, map_side, parts
        cell, at, part, shift = torch.meshgrid(*map(torch.arange, (side, map_side, parts, shifts)), indexing="ij")
        meets = (at == cell + shift + (map_side + 1 - side - shifts) // 2) & (cell * parts // side == part)
        self.register_buffer("sliding", meets.reshape(side * map_side, -1) * (parts / side), persistent=False)

    def forward(self, templates: Tensor, features: Tensor) -> Tensor:
        # As matrix products, which are several times faster on a CPU than a convolution with a kernel per point.
        side, wide, parts, shifts = self._side, self._map_side, self._parts, self._shifts
        pairs = templates.flatten(1, 3) @ features.flatten(2)
        pairs = pairs.reshape(-1, side, side, wide, wide).transpose(2, 3).reshape(-1, side * wide)
        rows = (pairs @ self.sliding).reshape(-1, side * wide, parts * shifts).mT.reshape(-1, side * wide)
        scores = (rows @ self.sliding).reshape(-1, parts, shifts, parts, shifts).permute(0, 3, 1, 4, 2)
        return scores.reshape(-1, templates.shape[1], parts * parts, shifts, shifts)


def soft_peak(scores: Tensor) -> Tensor:
    """[..., 2]: the mean place under a softmax over the last two axes, in cells from the middle."""
    side = scores.shape[-1]
    steps = torch.arange(side, device=scores.device) - (side - 1) / 2
    return scores.flatten(-2).softmax(-1) @ torch.stack([steps.repeat(side), steps.repeat_interleave(side)], 1)


def centre(features: Tensor, side: int) -> Tensor:
    first = (features.shape[-1] - side) // 2
    return features[..., first : first + side, first : first + side]
