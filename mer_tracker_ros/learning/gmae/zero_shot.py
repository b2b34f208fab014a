"""Point tracks from moving Gaussians, with no training on tracks."""

import torch
from torch import Tensor

from mer_tracker_ros.learning.gmae.gaussians import Splats
from mer_tracker_ros.learning.gmae.splatting import blended, visibility

ANCHORS, MIN_ANCHOR_SHARE, ANCHOR_WEIGHT = 8, 0.5, 0.3  # the paper's k, tau and beta
_TINY = 1e-6
_AGREEMENT = 0.015  # in half images per frame


def follow(splats: Splats, points: Tensor) -> tuple[Tensor, Tensor]:
    """For points [N, 2] of the first of T pictures: places [T - 1, N, 2] in the others, and whether they are seen.

    A point is tied to the Gaussians that show most at its start. While they still show there, it moves mostly with the
    flow. When others cover them, it is hidden, and they alone carry it.
    """
    shares = visibility(splats.at(0), points)
    at_start, anchors = shares.contiguous().topk(min(ANCHORS, shares.shape[1]))
    offsets, is_seen = points[:, None] - splats.centre[0, anchors], torch.ones_like(points[:, 0], dtype=torch.bool)
    places, seen = [], []
    for t in range(1, len(splats.centre)):
        # Not in the paper: Gaussians that move unlike the main anchor are left out, or an occluder's rim drags points.
        steps, mixture = splats.centre[t] - splats.centre[t - 1], shares.gather(1, anchors) + _TINY * (at_start + _TINY)
        main = anchors.gather(1, (mixture * at_start).argmax(1, keepdim=True))[:, 0]
        agreement = torch.cdist(steps / _AGREEMENT, steps[main] / _AGREEMENT).square_().clamp_(max=30).neg_().exp_().T
        mixture = mixture * agreement.gather(1, anchors)
        carried = (mixture[..., None] * (splats.centre[t, anchors] + offsets)).sum(1) / mixture.sum(1, keepdim=True)
        flowed = points + blended(shares * agreement, steps)
        points = torch.where(is_seen[:, None], flowed.lerp(carried, ANCHOR_WEIGHT), carried)
        shares = visibility(splats.at(t), points)
        is_seen = (shares.gather(1, anchors).sum(1) >= MIN_ANCHOR_SHARE) & (points.abs() <= 1).all(1)
        places.append(points)
        seen.append(is_seen)
    return torch.stack(places), torch.stack(seen)
