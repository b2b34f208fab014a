"""How the small size moves a Gaussian or a point: by attention over the shifts that its tokens carry.

Steps that a network so small puts out freely drift by a fifth of a pixel in each frame, even where nothing moves.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_KEY = 16


class Offers(NamedTuple):
    """What the tokens of one frame offer."""

    key: Tensor  # [B, K, _KEY + 1]; the last number is the token's own weight
    step: Tensor  # [B, K, 2]
    place: Tensor  # [1, K, 2]


class Pointer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.offer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, _KEY + 2))
        self.ask = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, _KEY + 2))

    def offers(self, features: Tensor, shifts: Tensor, places: Tensor) -> list[Offers]:
        """By frame, for features [B, T, K, width], their shifts [B, T, K, levels, 2] and their places [K, 2]."""
        key, coarseness = self.offer(features).split(_KEY + 1, -1)
        steps = shifts[..., 0, :].lerp(shifts[..., 1, :], (2 * coarseness).sigmoid())
        return [Offers(*frame, places[None]) for frame in zip(key.unbind(1), steps.unbind(1), strict=True)]

    def forward(self, offers: Offers, features: Tensor, places: Tensor, last_steps: Tensor | None) -> Tensor:
        """Steps [B, Q, 2]. Each query sets how much it favours tokens that are near, and that move as it last did."""
        query, closeness, steadiness = self.ask(features).split([_KEY, 1, 1], -1)
        scores = torch.cat([query / 4, torch.full_like(closeness, 2)], -1) @ offers.key.mT
        scores = scores - 16 * closeness.tanh().exp() * torch.cdist(places.detach(), offers.place)
        if last_steps is not None:
            scores = scores - 64 * (steadiness - 1).sigmoid() * torch.cdist(last_steps.detach(), offers.step.detach())
        # Weights that are too small for a float's normal range would slow a CPU down.
        return (scores - scores.detach().amax(-1, keepdim=True)).clamp(min=-30).softmax(-1) @ offers.step
