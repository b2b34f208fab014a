"""The event module: where a reference patch of a frame lies in a patch of events."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from mer_tracker_ros.learning.blinktrack.alignment import CUES, PROPOSALS, SIDE, WINDOWS, Alignment, solved
from mer_tracker_ros.learning.blinktrack.layers import Correlation, Measurement, centre, log_grey, shaped, soft_peak
from mer_tracker_ros.tracking.blinktrack.patches import BINS

_CELL_PX = 2
_FINE_TEMPLATE, _COARSE_TEMPLATE = 4, 3
_TURN_PER_OUTPUT = 0.05


@dataclass(frozen=True)
class EventSize:
    side: int  # of the patches, in pixels: four times an odd number
    planes: int  # BINS for signed counts, twice that for SBT-Max
    fine: int  # channels of the U-Nets at a half and at a quarter of the patch's resolution
    coarse: int
    depth: int  # convolutions at the bottom of a U-Net
    matched: int  # channels that are correlated
    memory: int  # channels of the feature LSTM
    hidden: int  # of the displacement LSTM


class _UNet(nn.Module):
    def __init__(self, planes: int, size: EventSize, fine_out: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(planes, size.fine, 4, 2, 1)
        self.down = nn.Conv2d(size.fine, size.coarse, 4, 2, 1)
        self.bottom = nn.ModuleList(nn.Conv2d(size.coarse, size.coarse, 3, 1, 1) for _ in range(size.depth))
        self.up = nn.ConvTranspose2d(size.coarse, size.fine, 2, 2)
        self.out = nn.Conv2d(size.fine, fine_out, 1)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The two levels of the feature pyramid."""
        fine = relu(self.stem(patches.contiguous(memory_format=torch.channels_last)))
        coarse = self.down(fine)
        for layer in self.bottom:
            coarse = coarse + layer(relu(coarse))
        return self.out(relu(fine + self.up(coarse))), coarse


def _lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    keep, take, show, news = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + take.sigmoid() * news.tanh()
    return show.sigmoid() * cell.tanh(), cell


class EventModule(nn.Module):
    """References and states are flat rows, so that a tracker can keep them in a table."""

    def __init__(self, size: EventSize) -> None:
        super().__init__()
        self.size, cells = size, size.side // 4
        self.reference_encoder = _UNet(1, size, 2 * size.matched)
        self.reference_coarse = nn.Conv2d(size.coarse, 3 * size.matched, 1)
        self.event_encoder = _UNet(size.planes + 1, size, size.matched + WINDOWS)
        self.alignment = Alignment()
        self.fine_correlation = Correlation(_FINE_TEMPLATE, cells, _FINE_TEMPLATE + cells - 1, 1)
        self.coarse_correlation = Correlation(_COARSE_TEMPLATE, cells, cells, 1)
        self.merge = nn.Conv2d(4 + size.coarse + size.matched, size.coarse, 3, 1 + (cells > 5))
        self._grid = grid = (cells - 3) // (1 + (cells > 5)) + 1
        self.cues = nn.Linear(size.planes + 5 + PROPOSALS * CUES, size.hidden)
        self.feature_lstm = nn.Conv2d(size.coarse + size.memory, 4 * size.memory, 3, 1, 1)
        self.summary = nn.Linear((size.coarse + size.memory) * grid**2 + 4, size.hidden)
        self.displacement_lstm = nn.Linear(2 * size.hidden, 4 * size.hidden)
        self.gate = nn.Linear(2 * size.hidden, size.hidden)
        self.displacement = nn.Linear(size.hidden, 10 + 2 * PROPOSALS)
        self.uncertainty = _UncertaintyHead(size.coarse + size.memory + size.hidden, size.coarse, grid)
        self.state_lengths = [size.memory * grid**2] * 2 + [size.hidden] * 2
        self._reference_lengths = [2 * size.matched * side**2 for side in (_FINE_TEMPLATE, _COARSE_TEMPLATE)]
        self._reference_lengths += [size.matched * cells**2, 2 * size.side**2]
        self.reference_length = sum(self._reference_lengths)

    def encode(self, grey: Tensor) -> Tensor:
        """References, from patches [N, 1, side, side] of a frame."""
        logs = log_grey(grey)
        logs = logs - logs.mean((2, 3), keepdim=True)
        logs = 2 * logs * (logs.square().mean((2, 3), keepdim=True) + 0.01).rsqrt()
        fine, coarse = self.reference_encoder(logs)
        coarse, look = self.reference_coarse(coarse).split(2 * self.size.matched, 1)
        parts = centre(fine, _FINE_TEMPLATE), centre(coarse, _COARSE_TEMPLATE), look
        return torch.cat([part.permute(0, 2, 3, 1).flatten(1) for part in parts] + [_slopes(logs).flatten(1)], 1)

    def forward(
        self, events: Tensor, reference: Tensor, context: Tensor, state: Tensor
    ) -> tuple[Measurement, Measurement, Tensor]:
        """The point's shift, the shift that the error of its rate makes over RATE_SPAN_S, and the next state."""
        size, grid, cells = self.size, self._grid, self.size.side // 4
        fine_template, coarse_template, look, slopes = reference.split(self._reference_lengths, 1)
        expected = -(slopes.reshape(-1, 2, size.side, size.side) * _directions(context, size.side, 1)).sum(1, True)
        power = events.square().mean((2, 3), keepdim=True) + 0.03
        fine, coarse = self.event_encoder(torch.cat([events * power.rsqrt(), 2 * expected], 1))
        fine, attention = fine.split([size.matched, WINDOWS], 1)
        near = self.fine_correlation(
            _steered(fine_template, context, _FINE_TEMPLATE, _CELL_PX), centre(fine, _FINE_TEMPLATE + cells - 1)
        )
        far = self.coarse_correlation(
            _steered(coarse_template, context, _COARSE_TEMPLATE, 2 * _CELL_PX), coarse[:, : size.matched]
        )
        signed = events if size.planes == BINS else events[:, :BINS] - events[:, BINS:]
        proposals = self.alignment(centre(expected, SIDE), centre(signed, SIDE), centre(attention, SIDE // 2 - 2))
        peaks = soft_peak(4 * torch.cat([near[:, 0], far[:, 0]], 1))
        look = look.reshape(-1, cells, cells, size.matched).permute(0, 3, 1, 2)
        merged = relu(self.merge(torch.cat([near.flatten(1, 2), far.flatten(1, 2), coarse, look], 1)))
        cues = [power.flatten(1).log() / 2 + 1, _unit(context[:, :2]), context[:, :2].tanh(), 10 * context[:, 2:]]
        cues.append(proposals.cues.flatten(1))

        seen, seen_cell, moved, moved_cell = state.split(self.state_lengths, 1)
        seen, seen_cell = (part.reshape(-1, size.memory, grid, grid) for part in (seen, seen_cell))
        seen, seen_cell = _lstm(self.feature_lstm(torch.cat([merged, seen], 1)), seen_cell)
        features = torch.cat([merged, seen], 1)
        now = relu(
            self.summary(torch.cat([features.flatten(1), 2 * peaks.flatten(1)], 1)) + self.cues(torch.cat(cues, 1))
        )
        moved, moved_cell = _lstm(self.displacement_lstm(torch.cat([now, moved], 1)), moved_cell)
        gate = self.gate(torch.cat([now, moved], 1)).sigmoid()
        blend = gate * moved + (1 - gate) * now
        offset, turn, trust, gain, ridge, weight, turn_weight = self.displacement(blend).split(
            [4, 1, 1, 2, 2, PROPOSALS, PROPOSALS], 1
        )
        # The place and its rate are each one least-squares problem, so an edge stays free along its length.
        weight = (3 * weight.tanh()).exp()[..., None]
        pooled = (
            (weight * torch.cat([proposals.information, proposals.pull], 2)).reshape(-1, 2, PROPOSALS // 2, 5).mean(2)
        )
        ridge = (3 * ridge.tanh()).exp()[..., None] * self.alignment.ridge
        shifts, spread = solved(pooled[..., :3] + ridge, pooled[..., 3:])
        shifts = 3 * gain.sigmoid()[..., None] * shifts + 0.5 * offset.reshape(-1, 2, 2)
        turn = _TURN_PER_OUTPUT * turn + ((turn_weight + 0.5) * proposals.turn).mean(1, keepdim=True)
        place = torch.cat([shifts[:, 0] + 2 * _CELL_PX * (trust - 1).sigmoid() * peaks[:, 0], turn], 1)
        of_place, of_rate = self.uncertainty(features, blend).chunk(2, 1)
        state = torch.cat([seen.flatten(1), seen_cell.flatten(1), moved, moved_cell], 1)
        return shaped(place, of_place, spread[:, 0]), shaped(shifts[:, 1], of_rate, spread[:, 1]), state


class _UncertaintyHead(nn.Module):
    """Five convolutions."""

    def __init__(self, inputs: int, width: int, grid: int) -> None:
        super().__init__()
        shapes = (inputs, width, 1), (width, 2 * width, grid), (2 * width, 2 * width, 1), (2 * width, width, 1)
        layers = [layer for shape in shapes for layer in (nn.Conv2d(*shape), nn.ReLU())]
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 8, 1), nn.Flatten())

    def forward(self, features: Tensor, summary: Tensor) -> Tensor:
        return self.layers(torch.cat([features, summary[..., None, None].expand(-1, -1, *features.shape[2:])], 1))


def _slopes(logs: Tensor) -> Tensor:
    padded = nn.functional.pad(logs, (1, 1, 1, 1), mode="replicate")
    return (
        torch.cat([padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]], 1)
        / 2
    )


def _unit(velocity: Tensor) -> Tensor:
    velocity = velocity + 0.003  # a point at rest needs some direction too
    return velocity * (velocity.square().sum(1, keepdim=True) + 1e-8).rsqrt()


def _directions(context: Tensor, side: int, cell_px: int) -> Tensor:
    """[N, 2, side, side]: which way each cell of a patch is thought to move."""
    steps = cell_px * (torch.arange(side, device=context.device) - (side - 1) / 2)
    swirl = torch.stack([-steps[:, None].expand(side, side), steps.expand(side, side)])
    return _unit(context[:, :2, None, None] + context[:, 2:, None, None] * swirl)


def _steered(template: Tensor, context: Tensor, side: int, cell_px: int) -> Tensor:
    """Events are linear in velocity, so a reference has a template per axis, blended along and across the motion."""
    along_u, along_v = _directions(context, side, cell_px)[..., None].unbind(1)
    for_u, for_v = template.reshape(-1, side, side, template.shape[1] // side**2).chunk(2, -1)
    return torch.stack([along_u * for_u + along_v * for_v, along_u * for_v - along_v * for_u], 1)


SMALL = EventSize(side=20, planes=BINS, fine=16, coarse=24, depth=1, matched=8, memory=8, hidden=80)
PAPER = EventSize(side=60, planes=2 * BINS, fine=192, coarse=384, depth=4, matched=384, memory=128, hidden=256)
