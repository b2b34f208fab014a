"""The image module: where a point lies in a frame, from how it looked at first and lately."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, relu

from mer_tracker_ros.learning.blinktrack.layers import (
    Correlation,
    Measurement,
    centre,
    log_grey,
    measurement,
    soft_peak,
)
from mer_tracker_ros.tracking.blinktrack.patches import SPACINGS_PX

_LEVELS, _SHIFTS, _TEMPLATE = len(SPACINGS_PX), 7, 4
_REFERENCES = 2  # the anchor and the latest
_TURN_PER_OUTPUT = 0.2


@dataclass(frozen=True)
class ImageSize:
    widths: tuple[int, ...]  # channels of the encoder's stages; each halves the resolution
    blocks: int  # residual blocks per stage
    hidden: int  # of the mixer
    mixers: int

    def side(self, cells: int) -> int:
        """Of the patch that gives this many features a side."""
        for _ in self.widths:
            cells = 2 * (cells + 2 * self.blocks) + 2
        return cells

    @property
    def reference_side(self) -> int:
        return self.side(_TEMPLATE)

    @property
    def search_side(self) -> int:
        return self.side(_TEMPLATE + _SHIFTS - 1)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(width, width, 3), nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features[..., 1:-1, 1:-1] + self.narrow(relu(self.wide(relu(features))))


class _Encoder(nn.Module):
    """Strided stages of residual blocks, as RAFT's. Without padding, a patch gives what the whole frame would."""

    def __init__(self, size: ImageSize) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, size.widths[0], 4, 2, bias=False)
        layers: list[nn.Module] = []
        for stage, width in enumerate(size.widths):
            layers += [nn.Conv2d(size.widths[stage - 1], width, 4, 2)] if stage else []
            layers += [_Residual(width) for _ in range(size.blocks)]
        self.layers = nn.Sequential(*layers)

    def forward(self, patches: Tensor) -> Tensor:
        """[N levels, C, cells, cells], of about unit length where there is contrast."""
        logs = log_grey(patches).reshape(-1, 1, *patches.shape[2:])
        # Brightness would drown the texture, so little of it gets in.
        weight = 12 * (self.stem.weight - 0.9 * self.stem.weight.mean((2, 3), keepdim=True))
        features = self.layers(conv2d(logs, weight, stride=2).contiguous(memory_format=torch.channels_last))
        return features * (features.square().sum(1, keepdim=True) + 0.1).rsqrt()


class _Mixer(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.across = nn.Sequential(nn.Linear(tokens, 2 * tokens), nn.ReLU(), nn.Linear(2 * tokens, tokens))
        self.within = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.across(self.norm(tokens).mT).mT
        return tokens + self.within(tokens)


class ImageModule(nn.Module):
    """One call is one step of refinement. There is a token for each level of the pyramid and each reference."""

    cell_px: Tensor

    def __init__(self, size: ImageSize) -> None:
        super().__init__()
        self.size, width, tokens = size, size.widths[-1], _LEVELS * _REFERENCES
        self.reference_length = _LEVELS * _TEMPLATE**2 * width
        self.encoder = _Encoder(size)
        self.emphasis = nn.Parameter(torch.zeros(_LEVELS, _TEMPLATE, _TEMPLATE, 1))
        self.salience = nn.Linear(width, 1)
        self.correlation = Correlation(_TEMPLATE, _SHIFTS, _TEMPLATE + _SHIFTS - 1, 2)
        self.embed = nn.Linear(4 * _SHIFTS**2 + 10 + 2 * width, size.hidden)
        self.context = nn.Linear(7, size.hidden)
        self.place = nn.Parameter(0.3 * torch.randn(tokens, size.hidden))
        self.mixers = nn.Sequential(
            *(_Mixer(tokens, size.hidden) for _ in range(size.mixers)), nn.LayerNorm(size.hidden)
        )
        self.vote = nn.Linear(size.hidden, 3)
        self.head = nn.Sequential(nn.Linear(tokens * size.hidden, size.hidden), nn.ReLU(), nn.Linear(size.hidden, 8))
        cell_px = torch.tensor(SPACINGS_PX).repeat_interleave(_REFERENCES) * 2 ** len(size.widths)
        self.register_buffer("cell_px", cell_px[:, None], persistent=False)

    def encode(self, grey: Tensor) -> Tensor:
        """References as flat rows, from patches [N, levels, side, side]."""
        cells = self.encoder(grey).permute(0, 2, 3, 1).reshape(-1, _LEVELS, _TEMPLATE, _TEMPLATE, self.size.widths[-1])
        return (2 * (self.salience(cells) + self.emphasis).sigmoid() * cells).flatten(1)

    def forward(self, grey: Tensor, anchor: Tensor, latest: Tensor, context: Tensor) -> Measurement:
        features, width = self.encoder(grey), self.size.widths[-1]
        templates = torch.stack([row.reshape(-1, _TEMPLATE, _TEMPLATE, width) for row in (anchor, latest)], 1)
        scores = self.correlation(templates, features)
        peaks = soft_peak(16 * torch.cat([scores.mean(2, keepdim=True), scores], 2))
        target = centre(features, 2).mean((2, 3))[:, None].expand(-1, _REFERENCES, -1)
        looks = templates[:, :, 1:3, 1:3].mean((2, 3))
        tokens = self.embed(torch.cat([2 * scores.flatten(2), peaks.flatten(2), 2 * looks, 2 * target], 2))
        offset, ages = context[:, :2], context[:, 2:]
        cues = [(offset / 2).tanh(), offset / 16, (offset.square().sum(1, keepdim=True) + 1).log() / 2, 5 * ages]
        tokens = tokens.reshape(-1, *self.place.shape) + self.place + self.context(torch.cat(cues, 1))[:, None]
        tokens = self.mixers(tokens)
        votes, (fine, turn, uncertainty) = self.vote(tokens), self.head(tokens.flatten(1)).split([2, 1, 5], 1)
        proposals = (peaks[:, :, 0].reshape(-1, len(self.place), 2) + 0.3 * votes[..., :2]) * self.cell_px
        shift = (votes[..., 2:].mul(2).softmax(1) * proposals).sum(1) + 0.3 * fine
        return measurement(torch.cat([shift, _TURN_PER_OUTPUT * turn], 1), uncertainty)


SMALL = ImageSize(widths=(16,), blocks=1, hidden=48, mixers=2)
PAPER = ImageSize(widths=(64, 96, 128), blocks=2, hidden=512, mixers=12)
