"""Moving 3D Gaussians, and how a fixed pinhole camera sees them. The image spans -1 to 1 along both axes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_FOCAL = 4.0  # in half images
_MIN_VARIANCE = 0.008**2  # half a pixel of 128, so that no Gaussian slips between the pixels


class Splats(NamedTuple):
    """Gaussians as 2D blobs. The leading axes count pictures."""

    centre: Tensor  # [..., G, 2]
    conic: Tensor  # [..., G, 3]: xx, xy and yy of the inverse covariance
    opacity: Tensor  # [..., G]
    colour: Tensor  # [..., G, 3]
    depth: Tensor  # [..., G]

    def at(self, *index: int | slice) -> "Splats":
        return Splats(*(field[index] for field in self))


class Gaussians(NamedTuple):
    """14 numbers each, for B clips of T frames. Only position and colour change with time."""

    position: Tensor  # [B, T, G, 3]: the ray, as the place where it meets the image, and the depth
    scale: Tensor  # [B, G, 3]: standard deviations, in half images at a depth of 1
    rotation: Tensor  # [B, G, 4]: a quaternion w, x, y, z of any length
    colour: Tensor  # [B, T, G, 3]
    opacity: Tensor  # [B, G]

    def projected(self) -> Splats:
        centre, depth = self.position[..., :2], self.position[..., 2].clamp(min=0.1)
        axes = (_rotation_matrices(self.rotation) * self.scale[..., None, :])[:, None]
        seen = (axes[..., :2, :] - centre[..., None] / _FOCAL * axes[..., 2:, :]) / depth[..., None, None]
        across, down = seen.unbind(-2)
        xx, xy, yy = (across**2).sum(-1) + _MIN_VARIANCE, (across * down).sum(-1), (down**2).sum(-1) + _MIN_VARIANCE
        conic = torch.stack([yy, -xy, xx], -1) / (xx * yy - xy**2)[..., None]
        return Splats(centre, conic, self.opacity[:, None].expand_as(depth), self.colour, depth)


def _rotation_matrices(quaternion: Tensor) -> Tensor:
    w, x, y, z = F.normalize(quaternion, dim=-1).unbind(-1)
    halves = [0.5 - y * y - z * z, x * y - w * z, x * z + w * y]
    halves += [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x]
    halves += [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y]
    return 2 * torch.stack(halves, -1).unflatten(-1, (3, 3))


def grid(side: int) -> Tensor:
    """[side * side, 2]: the centres of the cells, row by row."""
    steps = (2 * torch.arange(side) + 1) / side - 1
    return torch.cartesian_prod(steps, steps).flip(-1)
