"""The cross-attention readout, which learns from labelled tracks to read points' paths off the encoder's tokens."""

import torch
from torch import Tensor, nn

from mer_tracker_ros.learning.gmae.network import CLIP_FRAMES, Encoder, Size, attend, nearness, perceptron, quiet_head
from mer_tracker_ros.learning.gmae.pointer import Offers, Pointer

_FOURIER = 64
_CORRECTION = 1 / 256  # of a step, for an output of 1


class Readout(nn.Module):
    """It has an encoder of its own, so that fine-tuning leaves the one that the decoder knows as it is."""

    frequencies: Tensor
    is_trained: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self._size, self.encoder, width = size, Encoder(size), size.width
        self.register_buffer("frequencies", torch.pi / 2 * 2 ** torch.linspace(0, 5, _FOURIER // 4), persistent=False)
        self.register_buffer("is_trained", torch.tensor(False))
        self.when = nn.Parameter(torch.zeros(CLIP_FRAMES, 1, width))
        self.norm, self.keys = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.place, self.query, self.merge = (
            nn.Linear(_FOURIER, width),
            nn.Linear(width, width),
            nn.Linear(width, width),
        )
        nn.init.normal_(self.place.weight, std=0.01)
        self.perceptron, self.head = perceptron(width, 4 * width, width), quiet_head(width, 3)
        if size.is_local:
            self.recall, self.remember = nn.Linear(width, width), nn.GRUCell(width, width)
            self.pointer, self.sight = Pointer(width), perceptron(width + 1, width, 1)

    def own_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if not name.startswith("encoder.")]

    def forward(self, frames: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """For points [B, N, 2] of the first frame: places [B, T - 1, N, 2] in the others, and logits of being seen."""
        features, shifts, _ = self.encoder(frames)
        keys, values = self.keys(self.norm(features) + self.when[: frames.shape[1]]).chunk(2, -1)
        if shifts is not None:
            offers = self.pointer.offers(features, shifts, self.encoder.places * 2 / self._size.cells)
            return self._walked(keys, values, offers, points)
        queries = (self._embedded(points)[:, None] + self.when[1 : frames.shape[1]]).flatten(1, 2)
        found = self.head(self._read(queries, keys.flatten(1, 2), values.flatten(1, 2), None))
        found = found.unflatten(1, (-1, points.shape[1]))
        return 2 * found[..., :2].sigmoid() - 1, found[..., 2]

    def _walked(self, keys: Tensor, values: Tensor, offers: list[Offers], points: Tensor) -> tuple[Tensor, Tensor]:
        """Frame by frame: a query attends around the place that it has come to, and gives the step to the next."""
        memory, places, logits = points.new_zeros(*points.shape[:2], self._size.width), [], []
        step = None
        for key, value, offer in zip(keys.unbind(1), values.unbind(1), offers, strict=True):
            here = points.detach()
            bias = nearness(here * self._size.cells / 2, self.encoder.places[None], self._size.readout_heads, 0.4)
            read = self._read(self._embedded(here) + self.recall(memory), key, value, bias)
            memory = self.remember(read.flatten(0, 1), memory.flatten(0, 1)).view_as(memory)
            inset = (8 * (1 - here.abs().amax(-1, keepdim=True))).clamp(-1, 1)
            found = self.head(read)
            places.append(points)
            logits.append(found[..., 2] + self.sight(torch.cat([memory, inset], -1))[..., 0])
            step = self.pointer(offer, memory, here, step) + _CORRECTION * found[..., :2]
            points = points + step
        return torch.stack(places[1:], 1), torch.stack(logits[1:], 1)

    def _embedded(self, points: Tensor) -> Tensor:
        angles = (points[..., None] * self.frequencies).flatten(-2)
        return self.place(torch.cat([angles.sin(), angles.cos()], -1))

    def _read(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        queries = queries + self.merge(attend(self.query(queries), keys, values, self._size.readout_heads, bias))
        return queries + self.perceptron(queries)
