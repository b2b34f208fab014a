"""The two feature networks and the iterative transformer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mer_tracker_ros.tracking.mer.cloud import INFORMATION, NOW, OWN_NODES, RELATION_CUES, SEEN
from mer_tracker_ros.tracking.mer.nodes import MATCH_CUES, NODE_CUES
from mer_tracker_ros.tracking.mer.patches import SCALES, SHIFTS
from mer_tracker_ros.tracking.mer.sightings import BINS
from mer_tracker_ros.tracking.mer.summary import BASES, SUMMARY_CUES
from mer_tracker_ros.tracking.mer.verdicts import LOGIT, VERDICT

# ONNX Runtime is slow to slice and broadcast along short axes, so a measurement's parts are taken out by matrices.
_INFORMATION, _PULL = torch.eye(12).split([9, 3], 1)


def _constant(matrix: Tensor) -> Tensor:
    return nn.Buffer(matrix.contiguous(), persistent=False)


class Size(NamedTuple):
    channels: int  # of the convolutions
    lstm: int
    feature: int  # of a node, and of a relation token
    width: int  # of the transformer
    heads: int
    layers: int
    iterations: int

    @property
    def node(self) -> int:
        return self.feature - INFORMATION.start


SMALL = Size(channels=16, lstm=16, feature=32, width=96, heads=4, layers=1, iterations=2)
PAPER = Size(channels=128, lstm=256, feature=128, width=384, heads=8, layers=6, iterations=4)


class PatchCnn(nn.Module):
    """Three convolutions, 3x3 at stride 2, 3x3 and 1x1, that take a 7x7 picture down to one cell."""

    def __init__(self, planes: int, channels: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(planes, channels, 3, 2), nn.Linear(9 * channels, 2 * channels)
        self.third = nn.Linear(2 * channels, channels)
        cells = torch.arange(planes * 3 * SHIFTS, dtype=torch.float32).view(1, planes, 3, SHIFTS)
        windows = functional.unfold(cells, 3, stride=2)[0].T.long()
        self.placement = _constant(functional.one_hot(windows, cells.numel()).float())

    def forward(self, pictures: Tensor) -> Tensor:
        # On pictures this small, the first convolution is quickest as one dense matrix for each row of its output.
        dense = (self.first.weight.flatten(1) @ self.placement).flatten(0, 1)
        assert self.first.bias is not None
        planes = pictures.reshape(-1, SHIFTS * SHIFTS)
        bands = (planes[:, top * SHIFTS : (top + 3) * SHIFTS].reshape(-1, dense.shape[1]) for top in (0, 2, 4))
        hidden = torch.cat([functional.linear(band, dense, self.first.bias.repeat(3)).relu() for band in bands], 1)
        return self.third(self.second(hidden).relu()).view(*pictures.shape[:-3], -1)


class NodeHead(nn.Module):
    """Decides how far each of a node's matches is believed, and pools them into one measurement."""

    def __init__(self, appearance: int, matches: int, size: Size) -> None:
        super().__init__()
        self._matches = matches + 1  # with the depth image's
        self.first = nn.Linear(appearance + matches * MATCH_CUES + NODE_CUES, size.width)
        self.second = nn.Linear(size.width, size.width)
        self.out = nn.Linear(size.width, size.feature + 2 * self._matches + 1)
        self.own_merit = nn.Linear(MATCH_CUES, 1)
        # These turn a match, which is an offset and its information, into that information and its pull.
        offset, information = torch.eye(12).split([3, 9], 1)
        self.keep, self.tile = _constant(information @ _INFORMATION.T), _constant(offset.repeat(1, 3) @ information.T)
        self.add_rows = _constant(information.view(12, 3, 3).sum(2) @ _PULL.T)

    def forward(self, appearance: Tensor, matches: Tensor, match_cues: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes, and each match's logit of being right."""
        hidden = functional.silu(self.first(torch.cat([appearance, match_cues.flatten(1), cues], 1)))
        out = self.out(hidden + functional.silu(self.second(hidden))).float()
        feature, is_right, gain, seen = out.split([out.shape[1] - 2 * self._matches - 1, *[self._matches] * 2, 1], 1)
        is_right = is_right + functional.pad(
            self.own_merit(match_cues.flatten(0, 1)).view(-1, self._matches - 1), (0, 1)
        )
        weight = is_right.sigmoid() ** 2 * (3 * (gain / 3).tanh()).exp()
        flat = matches.flatten(0, 1)
        measured = flat @ self.keep + (flat * (flat @ self.tile)) @ self.add_rows
        return torch.cat([feature, (weight[:, None] @ measured.view(-1, self._matches, 12))[:, 0], seen], 1), is_right


class FrameEncoder(nn.Module):
    """One CNN for all four scales, on the patch, the first look, and their correlation with both looks."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.cnn, self.head = PatchCnn(4, size.channels), NodeHead(SCALES * size.channels, 2 * SCALES, size)

    def forward(self, pictures: Tensor, matches: Tensor, match_cues: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.cnn(pictures).flatten(1), matches, match_cues, cues)


class EventEncoder(nn.Module):
    """A CNN on each bin of the voxel grid, and an LSTM through the bins, which begins from the correlations."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.cnn, self.correlation_cnn = PatchCnn(1, size.channels), PatchCnn(2, size.channels)
        self.begin, self.lstm = nn.Linear(size.channels, 2 * size.lstm), nn.LSTMCell(size.channels, size.lstm)
        self.head = NodeHead(size.channels + size.lstm, 2, size)

    def forward(self, pictures: Tensor, matches: Tensor, match_cues: Tensor, cues: Tensor) -> tuple[Tensor, Tensor]:
        correlation = self.correlation_cnn(pictures[:, BINS:])
        state = self.begin(correlation).chunk(2, 1)
        for features in reversed(self.cnn(pictures[:, :BINS, None]).unbind(1)):
            state = self.lstm(features, state)
        return self.head(torch.cat([correlation, state[0]], 1), matches, match_cues, cues)


class Layer(nn.Module):
    """The point attends to its relation tokens. Their keys and values are folded into `query` and `read`."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self._heads, self.norm, self.mlp_norm = size.heads, nn.LayerNorm(size.width), nn.LayerNorm(size.width)
        self.query = nn.Linear(size.width, size.heads * size.feature)
        self.read = nn.Linear(size.heads * size.feature, size.width)
        self.up, self.down = nn.Linear(size.width, 2 * size.width), nn.Linear(2 * size.width, size.width)
        self.distrust = nn.Parameter(torch.zeros(size.heads, 1))

    def forward(self, state: Tensor, tokens: Tensor, absent: Tensor, miss: Tensor) -> tuple[Tensor, Tensor]:
        query = self.query(self.norm(state)).unflatten(1, (self._heads, -1)) * tokens.shape[-1] ** -0.5
        attention = (query @ tokens.transpose(1, 2) + absent[:, None] - self.distrust * miss[:, None]).softmax(-1)
        state = state + self.read((attention @ tokens).flatten(1))
        return state + self.down(functional.silu(self.up(self.mlp_norm(state)))), attention


class Refiner(nn.Module):
    """Each iteration weighs the tokens by how they fit the present estimate, and solves for the next one."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self._size = size
        self.relation, self.token = nn.Linear(RELATION_CUES + 2, size.feature), nn.Linear(size.feature, size.feature)
        self.begin, self.recall = nn.Linear(SUMMARY_CUES, size.width), nn.Linear(size.width, size.width)
        self.layers = nn.ModuleList(Layer(size) for _ in range(size.layers))
        self.weigh, self.feedback = nn.Linear(size.width, size.feature + 3), nn.Linear(BASES + 3, size.width)
        self.norm, self.last = nn.LayerNorm(size.width), nn.Linear(size.width, size.width)
        # One for the causal form and one for the full. They begin by changing nothing.
        self.heads = nn.ModuleList(nn.Linear(size.width, 2 * (BASES + 3) + VERDICT) for _ in range(2))
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)
        self.trace, self.pull = _constant(_INFORMATION[:, ::4].sum(1, keepdim=True)), _constant(_PULL)
        self.by_shift = _constant(-_INFORMATION.view(12, 3, 3).permute(2, 0, 1).flatten(1))

    def forward(
        self,
        nodes: Tensor,
        relations: Tensor,
        vectors: Tensor,
        present: Tensor,
        bases: Tensor,
        cues: Tensor,
        memory: Tensor,
        is_full: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The shift and its rate, the verdict and the memory."""
        feature, measured, seen = nodes.split([self._size.feature, 12, -SEEN], -1)
        seen, strength = seen[..., 0], (measured.flatten(0, 1) @ self.trace).view_as(present) + 0.01
        more = torch.cat([relations, (strength.log() / 2)[..., None], (seen / 4).tanh()[..., None]], -1)
        tokens = functional.silu(feature.flatten(0, 1) + self.relation(more.flatten(0, 1)))
        tokens = (tokens + self.token(tokens).relu()).view_as(feature) * present[..., None]
        state, absent = self.begin(cues) + self.recall(memory), 30 * (present - 1)
        shift, directions = torch.zeros_like(bases[:, 0]), bases / (_length(bases)[..., None] + 0.5)
        for iteration in range(self._size.iterations):
            # Each token's pull, less its information times the shift.
            left = measured @ ((shift @ self.by_shift).view(-1, 12, 3) + self.pull if iteration else self.pull)
            miss = (1 + (left * left).sum(-1) / strength**2).log()
            for layer in self.layers:
                state, attention = layer(state, tokens, absent, miss)
            query, bias, distrust, prior = self.weigh(self.norm(state)).split([self._size.feature, 1, 1, 1], 1)
            logit = (query[:, None] @ tokens.transpose(1, 2))[:, 0] * self._size.feature**-0.5
            weight = (logit + bias - 1 - distrust * miss).sigmoid() * present
            pooled = (weight[:, None] @ measured)[:, 0]
            stiffness = (1 + 4 * (prior / 4).tanh()).exp()
            shift = _solved(pooled[:, :9] + stiffness * torch.eye(3, device=state.device).flatten(), pooled[:, 9:])
            size = _length(shift)[:, None]
            support = pooled[:, :9:4].sum(1, keepdim=True)
            spread = (weight * strength * miss).sum(1, keepdim=True) / (support + 0.1)
            along = (directions * (shift / (size + 0.5))[:, None]).sum(-1)
            state = state + self.feedback(torch.cat([along, (1 + size).log(), (1 + support).log(), spread], 1))
        memory = self.norm(state)
        out = self.heads[is_full](memory + functional.silu(self.last(memory)))
        of_others = (attention[:, :1] @ vectors).view(-1, 2, 3)
        steps = (0.3 * out[:, :-VERDICT]).tanh().view(-1, 2, BASES + 3) @ torch.cat(
            [bases, of_others, shift[:, None]], 1
        )
        # A point is visible if any camera sees it, so the verdict only has to correct the surest node's.
        surest = (seen[:, : OWN_NODES[NOW]] + absent[:, : OWN_NODES[NOW]]).amax(1, keepdim=True).clamp(min=-4)
        verdict = out[:, -VERDICT:] + functional.pad(surest, (LOGIT, VERDICT - LOGIT - 1))
        return shift + steps[:, 0], steps[:, 1], verdict, memory


def _length(vectors: Tensor) -> Tensor:
    return ((vectors**2).sum(-1) + 1e-6).sqrt()


def _solved(matrix: Tensor, vector: Tensor) -> Tensor:
    """A symmetric 3x3 system, given flat, by its cofactors: ONNX has no solver."""
    cofactors = (
        matrix[:, [4, 5, 3, 7, 8, 6, 1, 2, 0]] * matrix[:, [8, 6, 7, 2, 0, 1, 5, 3, 4]]
        - matrix[:, [5, 3, 4, 8, 6, 7, 2, 0, 1]] * matrix[:, [7, 8, 6, 1, 2, 0, 4, 5, 3]]
    )
    determinant = (matrix[:, :3] * cofactors[:, :3]).sum(1, keepdim=True)
    return (cofactors.view(-1, 3, 3) * vector[:, None]).sum(-1) / determinant


class MerModel(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size
        self.frames, self.events, self.refiner = FrameEncoder(size), EventEncoder(size), Refiner(size)
