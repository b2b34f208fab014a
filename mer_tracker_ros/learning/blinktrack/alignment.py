"""Lucas-Kanade as a layer. A small network learns what to trust much sooner than it learns to measure."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mer_tracker_ros.tracking.blinktrack.patches import BINS

SIDE = 20  # of the patches that it takes
WINDOWS = 2
_INNER = SIDE - 4
# Each pair lines a model up with the sum of the newest bins. The model is the reference (None) or an older bin.
_PAIRS = ((None, 2), (None, 4), (None, 5), (2, 2), (3, 3), (4, 4))
_MODELS = (None, 2, 3, 4)
PROPOSALS, CUES = len(_PAIRS) * WINDOWS, 8


class Proposals(NamedTuple):
    """By pair, then by window: the first half are of the place, the second of its rate."""

    information: Tensor  # [N, PROPOSALS, 3]: uu, uv, vv
    pull: Tensor  # [N, PROPOSALS, 2]
    turn: Tensor  # [N, PROPOSALS]
    cues: Tensor  # [N, PROPOSALS, CUES]


def _band(taps: list[float]) -> Tensor:
    """[_INNER, SIDE]: a filter of five taps, as a matrix."""
    at = torch.arange(_INNER)[:, None] + torch.arange(5)
    return torch.zeros(_INNER, SIDE).scatter(1, at, torch.tensor(taps).expand(_INNER, -1))


def solved(information: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
    """The shift [..., 2] and the inverse [..., 3], of 2x2 systems given as uu, uv and vv."""
    uu, uv, vv = information.unbind(-1)
    inverse = torch.stack([vv, -uv, uu], -1) / (uu * vv - uv * uv).clamp(min=1e-9)[..., None]
    return inverse[..., :2] * pull[..., :1] + inverse[..., 1:] * pull[..., 1:], inverse


class Alignment(nn.Module):
    smooth: Tensor
    smooth_slope: Tensor
    steps: Tensor
    picks: Tensor
    spans: Tensor
    ridge: Tensor

    def __init__(self) -> None:
        super().__init__()
        # The columns are the models, their three derivatives in turn, and the two newest bins together.
        picks, models = torch.zeros(len(_PAIRS), 5, 4 * len(_MODELS) + 1), len(_MODELS)
        for pair, (model, bins) in enumerate(_PAIRS):
            picks[pair, range(4), range(_MODELS.index(model), 4 * models, models)] = 1
            picks[pair, 4, [-1, *range(1, bins - 1)]] = 1
        entries = (0, 0), (0, 4), (4, 4), (1, 1), (1, 2), (2, 2), (3, 3), (1, 0), (2, 0), (3, 0), (1, 4), (2, 4), (3, 4)
        products = torch.stack([picks[:, i, :, None] * picks[:, j, None] for i, j in entries], 1)
        spans = torch.tensor([1.0, 1, 1, 4, 2, 1]).repeat_interleave(WINDOWS)  # of the rate, per lag of a pair
        buffers = {
            "smooth": _band([0.04, 0.24, 0.44, 0.24, 0.04]),
            "smooth_slope": _band([0.1, 0.3, 0, -0.3, -0.1]),
            "steps": torch.arange(_INNER) - (_INNER - 1) / 2,
            "picks": products.flatten(2).flatten(0, 1).T,
            "spans": spans[:, None],
            "ridge": torch.tensor([0.03, 0, 0.03]),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.contiguous(), persistent=False)

    def forward(self, expected: Tensor, bins: Tensor, attention: Tensor) -> Proposals:
        """The events [N, 1, SIDE, SIDE] that the reference predicts, the signed bins, and logits [N, WINDOWS, 8, 8]."""
        planes = torch.cat([expected, bins[:, 2:BINS], bins[:, :1] + bins[:, 1:2]], 1)
        smoothed, sloped = (planes @ self.smooth.T).mT, (planes[:, :-1] @ self.smooth_slope.T).mT
        # From here on the axes are across, then down.
        level, per_u, per_v = smoothed @ self.smooth.T, sloped @ self.smooth.T, smoothed[:, :-1] @ self.smooth_slope.T
        per_turn = per_v * self.steps[:, None] - per_u * self.steps
        columns = torch.cat([level[:, :-1], per_u, per_v, per_turn, level[:, -1:]], 1).flatten(2)
        radius2 = self.steps[:, None] ** 2 + self.steps**2
        windows = torch.stack([(-radius2 / 20).exp(), (-radius2 / 100).exp()])
        weights = windows * nn.functional.interpolate(attention.mT.sigmoid(), scale_factor=2.0)
        weighted = (weights.flatten(2)[:, :, None] * columns[:, None]).flatten(1, 2)
        sums = (weighted @ columns.mT).reshape(-1, WINDOWS, len(self.picks)) @ self.picks
        sums = sums.reshape(-1, WINDOWS, len(_PAIRS), 13).transpose(1, 2).flatten(1, 2)
        model, both, seen, information, turning, on_model, on_seen = sums.split([1, 1, 1, 3, 1, 3, 3], 2)
        model, seen = model + 0.05, seen + 0.2
        scale = (model * seen).rsqrt()
        information, pull = information / model, on_seen * scale - on_model / model * (both * scale).clamp(min=0)
        turn = pull[..., 2:] / (turning / model + 1)
        shift = solved(information + self.ridge, pull[..., :2])[0]
        cues = torch.cat([2 * both * scale, seen.log() / 3, 3 * information, (2 * shift).tanh(), (10 * turn).tanh()], 2)
        return Proposals(information, pull[..., :2] * self.spans, turn[..., 0], cues)
