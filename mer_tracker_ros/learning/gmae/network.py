"""The masked ViT encoder, and the decoders that turn its tokens into moving Gaussians."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_tracker_ros.learning.gmae import likeness
from mer_tracker_ros.learning.gmae.gaussians import Gaussians, grid
from mer_tracker_ros.learning.gmae.pointer import Pointer

CLIP_FRAMES, GAUSSIANS = 16, 256
_GRID_SIDE = 16
_FIRST = (3, 3, 4, 3, 1)  # position, scale, rotation, colour and opacity
_STEP = 1 / 64  # across the image, for an output of 1
# Without these limits a Gaussian can match a frame by shrinking, or by taking on the colour that comes by.
_MAX_DEPTH_STEP, _MAX_COLOUR_STEP = 0.002, 0.005


@dataclass(frozen=True)
class Size:
    side: int  # of the square frames that it reads
    drawn_side: int  # of the reconstruction that it learns from
    patch: int
    width: int
    heads: int
    depth: int
    decoder_width: int
    decoder_heads: int
    decoder_depth: int
    readout_heads: int
    masked: tuple[float, float]  # each step hides a share of the patches from this range
    is_local: bool  # built to learn in minutes: see docs/gmae.md

    @property
    def cells(self) -> int:
        return self.side // self.patch


SIZES = {
    "small": Size(128, 64, 8, 64, 2, 3, 64, 2, 1, 4, (0, 0.5), is_local=True),
    "paper": Size(224, 224, 16, 768, 12, 12, 512, 16, 8, 16, (0.95, 0.95), is_local=False),
}


def nearness(queries: Tensor, keys: Tensor, heads: int, least_reach: float = 1.0) -> Tensor:
    """[..., heads, Q, K]: an attention bias for places in cells. Each head looks twice as far as the one before."""
    reach = least_reach * 2.0 ** torch.arange(heads, device=keys.device)[:, None, None]
    return (-1.5 * torch.cdist(queries, keys)[..., None, :, :] / reach).clamp(min=-20)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor | None) -> Tensor:
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    if bias is None:
        mixed = F.scaled_dot_product_attention(query, key, value)
    else:  # on a CPU the fused form is up to ten times slower at these sizes
        mixed = (query * query.shape[-1] ** -0.5 @ key.mT).add_(bias.to(query.dtype)).softmax(-1) @ value
    return mixed.transpose(1, 2).flatten(2)


def perceptron(width: int, hidden: int, out: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, out))


def quiet_head(width: int, out: int) -> nn.Sequential:
    """It starts with outputs near zero."""
    last = nn.Linear(width, out, bias=False)
    nn.init.normal_(last.weight, std=0.002)
    return nn.Sequential(nn.LayerNorm(width), last)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, size: Size) -> None:
        super().__init__()
        self._heads, self.norm = heads, nn.LayerNorm(width)
        self.spread, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.perceptron = perceptron(width, (2 if size.is_local else 4) * width, width)

    def forward(self, tokens: Tensor, places: Tensor | None = None) -> Tensor:
        bias = None if places is None else nearness(places, places, self._heads)[None]
        has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported() if tokens.is_cpu else torch.cuda.is_bf16_supported()
        with torch.autocast(tokens.device.type, torch.bfloat16, self.training and has_bfloat16):
            query, key, value = self.spread(self.norm(tokens)).chunk(3, -1)
            tokens = tokens + self.merge(attend(query, key, value, self._heads, bias))
            return tokens + self.perceptron(tokens)


def _learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class Tokens(NamedTuple):
    features: Tensor  # [B, T, n, width]
    shifts: Tensor | None = None  # [B, T, n, levels, 2], at the small size
    patches: Tensor | slice = slice(None)  # which n they are, at the small size


class Encoder(nn.Module):
    places: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size, pixels = size, 3 * size.patch**2
        self.register_buffer("places", grid(size.cells) * size.cells / 2, persistent=False)
        self.embed = nn.Linear(pixels, size.width)
        if size.is_local:
            self.embed_change = nn.Linear(3, size.width, bias=False)
            self.embed_likeness = nn.Linear(likeness.LENGTH, size.width, bias=False)
            nn.init.normal_(self.embed_likeness.weight, std=0.1)
        else:
            self.when, self.where = _learned(CLIP_FRAMES, 1, size.width), _learned(size.cells**2, size.width)
        self.blocks = nn.ModuleList(_Block(size.width, size.heads, size) for _ in range(size.depth))

    def choose_patches(self, frames: int) -> Tensor:
        """[T, n]: those that stay unmasked. The small size attends along time, so it keeps the same in each frame."""
        (low, high), count = self.size.masked, self.size.cells**2
        kept = round(count * (1 - low - (high - low) * torch.rand(()).item()))
        return torch.rand(1 if self.size.is_local else frames, count).argsort()[:, :kept].expand(frames, -1)

    def forward(self, frames: Tensor, kept: Tensor | None = None) -> Tokens:
        """Frames are [B, T, side, side, 3], in 0 to 1."""
        size, (clips, length) = self.size, frames.shape[:2]
        times = torch.arange(length, device=frames.device)[:, None]

        def unmasked(values: Tensor) -> Tensor:
            return values if kept is None else values[:, times, kept]

        patches = frames.reshape(clips, length, size.cells, size.patch, size.cells, -1).transpose(3, 4)
        patches = unmasked(patches.reshape(clips, length, size.cells**2, -1)) - 0.5
        tokens = self.embed(patches)
        if not size.is_local:
            tokens = (tokens + unmasked((self.when[:length] + self.where)[None])).flatten(1, 2)
            for block in self.blocks:
                tokens = block(tokens)
            return Tokens(tokens.unflatten(1, (length, -1)))
        colours = patches @ torch.eye(3, device=frames.device).repeat(size.patch**2, 1) / size.patch**2
        tokens = tokens + self.embed_change(4 * colours.diff(dim=1, append=colours[:, -1:]))
        description, shifts = map(unmasked, likeness.likeness(frames, size.cells))
        tokens, chosen = tokens + self.embed_likeness(description), slice(None) if kept is None else kept[0]
        for number, block in enumerate(self.blocks):
            if number % 2:
                tokens = block(tokens.transpose(1, 2).flatten(0, 1), times.float())
                tokens = tokens.unflatten(0, (clips, -1)).transpose(1, 2)
            else:
                tokens = block(tokens.flatten(0, 1), self.places[chosen]).unflatten(0, (clips, length))
        return Tokens(tokens, shifts, chosen)


class Decoder(nn.Module):
    """Whole Gaussians for the first frame, and residuals of position and colour that are summed for the others."""

    anchors: Tensor
    switches: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self._size, width = size, size.decoder_width
        self.register_buffer("anchors", grid(_GRID_SIDE), persistent=False)
        self.register_buffer("switches", torch.ones(2, dtype=torch.bool))
        if size.is_local:
            self.pointer, self.queries = Pointer(width), _learned(width)
        else:
            self.embed = nn.Sequential(nn.LayerNorm(size.width), nn.Linear(size.width, width))
            self.queries = _learned(CLIP_FRAMES, GAUSSIANS, width)
        self.blocks = nn.ModuleList(_Block(width, size.decoder_heads, size) for _ in range(size.decoder_depth))
        self.first, self.residual = quiet_head(width, sum(_FIRST)), quiet_head(width, 4 if size.is_local else 6)

    def use_residuals(self, residuals: str) -> None:
        """One of `TrainSettings.residuals`. It is saved with the weights."""
        self.switches.copy_(torch.tensor([residuals in ("both", kind) for kind in ("position", "colour")]))

    def forward(self, tokens: Tokens) -> Gaussians:
        features = self._on_grid(tokens) if self._size.is_local else self._queried(self.embed(tokens.features))
        position, scale, rotation, colour, opacity = self.first(features[:, 0]).split(_FIRST, -1)
        reach = 2 / _GRID_SIDE if self._size.is_local else 1
        first = torch.cat([self.anchors + reach * position[..., :2].tanh(), 1 + 0.2 * position[..., 2:].tanh()], -1)
        found = (
            self._walked(tokens, features, first[..., :2]) if self._size.is_local else self.residual(features[:, 1:])
        )
        across, deeper, tint = F.pad(found, (0, 0, 0, 0, 1, 0)).split([2, 1, 3], -1)
        steps = torch.cat([_STEP * across, _MAX_DEPTH_STEP * deeper.tanh()], -1)
        return Gaussians(
            first[:, None] + self.switches[0] * steps.cumsum(1),
            reach * (0.1 + scale.sigmoid()),
            rotation + rotation.new_tensor([1, 0, 0, 0]),
            colour.sigmoid()[:, None] + self.switches[1] * _MAX_COLOUR_STEP * tint.tanh().cumsum(1),
            (opacity[..., 0] + 2).sigmoid(),
        )

    def _walked(self, tokens: Tokens, features: Tensor, places: Tensor) -> Tensor:
        """Frame by frame, each Gaussian takes its residuals from around the place that it has come to."""
        assert tokens.shifts is not None
        offers = self.pointer.offers(tokens.features, tokens.shifts, self.anchors[tokens.patches])
        fields = self.residual(features).transpose(2, 3).unflatten(3, (_GRID_SIDE, _GRID_SIDE))
        own, step, residuals = features[:, 0], None, []
        for offer, field in zip(offers, fields.unbind(1), strict=True):
            step, places = self.pointer(offer, own, places, step), places.detach()
            others = F.grid_sample(field, places[:, None], padding_mode="border", align_corners=False)[:, :, 0].mT
            residuals.append(torch.cat([step / _STEP, others], -1))
            places = places + self.switches[0] * step
        return torch.stack(residuals, 1)[:, :-1]

    def _queried(self, tokens: Tensor) -> Tensor:
        """A query for each Gaussian in each frame, which attends to all others and to the clip."""
        clips, length = tokens.shape[:2]
        joined = torch.cat([self.queries[:length].flatten(0, 1).expand(clips, -1, -1), tokens.flatten(1, 2)], 1)
        for block in self.blocks:
            joined = block(joined)
        return joined[:, : length * GAUSSIANS].unflatten(1, (length, GAUSSIANS))

    def _on_grid(self, tokens: Tokens) -> Tensor:
        """A query for each patch, which starts as that patch's token unless it is masked."""
        features = self.queries.repeat(tokens.features.shape[:2].numel(), GAUSSIANS, 1)
        features[:, tokens.patches] = tokens.features.flatten(0, 1)
        for block in self.blocks:
            features = block(features, self.anchors * _GRID_SIDE / 2)
        return features.unflatten(0, tokens.features.shape[:2])
