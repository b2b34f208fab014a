"""Fits finer Gaussians to a clip, from the network's depths and motion. Like pretraining, it needs only the frames."""

from collections.abc import Callable

import torch
from torch import Tensor

from mer_tracker_ros.learning.gmae.gaussians import Gaussians, Splats, grid
from mer_tracker_ros.learning.gmae.splatting import blended, colour_error, gap_error, render, shrunk, visibility

_GRID_SIDE = 32  # four for each of the network's
_SPACING = 2 / _GRID_SIDE
_LOOK_STEPS, _LOOK_RATE = 20, 0.25
_MOTION_STEPS, _MOTION_RATE = 12, 0.004
_NEIGHBOURS, _STIFFNESS = 9, 0.3


@torch.enable_grad()
def refined(coarse: Splats, frames: Tensor) -> Splats:
    """Looks are fitted to the first of the frames [T, side, side, 3], and then positions to each in turn."""
    frames = frames.movedim(-1, 1).contiguous().movedim(1, -1)  # by planes, like the renderer's pictures
    pictures = [_fitted_looks(coarse.at(0), frames[0])]
    centre = pictures[0].centre
    near, step = (
        torch.cdist(centre, centre).topk(_NEIGHBOURS, largest=False)[1].T.contiguous(),
        torch.zeros_like(centre),
    )
    for t in range(1, len(frames)):
        shares = visibility(coarse.at(t - 1), centre)
        flow = blended(shares, coarse.centre[t] - coarse.centre[t - 1])
        guess = step.lerp(flow, (4 * shares.sum(1, keepdim=True)).clamp(max=1))  # in a gap, go on as before
        step = _fitted_step(pictures[-1], guess, near, frames[t])
        centre = centre + step
        pictures.append(pictures[-1]._replace(centre=centre))
    return Splats(*map(torch.stack, zip(*pictures, strict=True)))


def _fitted_looks(coarse: Splats, frame: Tensor) -> Splats:
    places, colour = grid(_GRID_SIDE).to(frame), shrunk(frame[None], _GRID_SIDE).flatten(0, 2)
    depth = 1 + blended(visibility(coarse, places), coarse.depth[:, None] - 1)

    def changed(changes: Tensor) -> Splats:
        shift, growth, turn, tint = changes.split([2, 3, 4, 3], -1)
        position = torch.cat([places + _SPACING / 2 * shift.tanh(), depth[None]], -1)
        scale, rotation = 0.55 * _SPACING * depth * (0.7 * growth.tanh()).exp(), turn + turn.new_tensor([1, 0, 0, 0])
        gaussians = Gaussians(position[None], scale, rotation, (colour + 0.3 * tint)[None], torch.ones_like(depth.T))
        return gaussians.projected().at(0, 0)

    def loss(changes: Tensor) -> Tensor:
        picture = render(changed(changes), len(frame))
        return colour_error(picture, frame) + 0.3 * gap_error(picture)

    return changed(_minimum(loss, frame.new_zeros(1, len(places), 12), _LOOK_STEPS, _LOOK_RATE))


def _fitted_step(before: Splats, guess: Tensor, near: Tensor, frame: Tensor) -> Tensor:
    def around(values: Tensor) -> Tensor:
        """[2, _NEIGHBOURS, G], from [2, G]. Torch is slow along a short last axis."""
        return values.gather(1, near.view(1, -1).expand(2, -1)).view(2, *near.shape)

    def changed(changes: Tensor) -> Tensor:
        """A part that neighbours share lets textured places carry blank ones along."""
        return guess.T + 0.5 * changes[0] + 2 * around(around(changes[1]).mean(1)).mean(1)

    def loss(changes: Tensor) -> Tensor:
        step = changed(changes)
        strain = ((around(step) - step[:, None]).square().sum(0) + 0.002**2).sqrt().mean()
        picture = render(before._replace(centre=before.centre + step.T), len(frame))
        return colour_error(picture, frame) + _STIFFNESS * strain

    return changed(_minimum(loss, guess.new_zeros(2, 2, len(guess)), _MOTION_STEPS, _MOTION_RATE)).T


def _minimum(loss: Callable[[Tensor], Tensor], values: Tensor, steps: int, rate: float) -> Tensor:
    optimizer = torch.optim.Adam([values.requires_grad_()], betas=(0.6, 0.9), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        (values.grad,) = torch.autograd.grad(loss(values), values)
        optimizer.step()
    return values.detach()
