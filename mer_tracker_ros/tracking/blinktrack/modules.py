"""The two trained modules, from images and points to measurements in the image's own pixels."""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.networks import Network
from mer_tracker_ros.tracking.blinktrack.conventions import (
    ITERATIONS,
    RATE_SPAN_S,
    event_context,
    image_context,
    on_patch,
)
from mer_tracker_ros.tracking.blinktrack.patches import SPACINGS_PX, event_patches, grey_patches, turned_axes

_SETTLED_PX, _SETTLED_DOUBT = 0.5, 0.1


class Found(NamedTuple):
    uv: np.ndarray  # [N, 2]
    turn_rad: np.ndarray  # [N]
    cov: np.ndarray  # [N, 2, 2]
    doubt: np.ndarray  # [N]: the chance that the point is hidden, or was not found


def _found(uv: np.ndarray, warps: np.ndarray, shift: np.ndarray, doubt: np.ndarray, cov: np.ndarray) -> Found:
    return Found(
        uv + (warps @ shift[:, :2, None])[..., 0], shift[:, 2:].sum(1), warps @ cov @ warps.transpose(0, 2, 1), doubt
    )


def _patches(
    pyramid: tuple[np.ndarray, ...], uv: np.ndarray, warps: np.ndarray, spacings_px: tuple[float, ...], network: Network
) -> np.ndarray:
    stacks, side = tuple(level[None] for level in pyramid), network.shapes["grey"][-1]
    return grey_patches(stacks, np.zeros(len(uv), np.int64), np.ascontiguousarray(uv), warps, spacings_px, side)


class EventModule:
    def __init__(self, weights: str) -> None:
        self._encoder, self._step = Network("blinktrack_event_reference", weights), Network("blinktrack_event", weights)
        self.reference_length, self.state_length = (self._step.shapes[name][0] for name in ("reference", "state"))

    def references(self, pyramid: tuple[np.ndarray, ...], uv: np.ndarray, warps: np.ndarray) -> np.ndarray:
        return self._encoder(grey=_patches(pyramid, uv, warps, (1.0,), self._encoder))[0]

    def find(
        self,
        sums: np.ndarray,
        lags: np.ndarray,
        uv: np.ndarray,
        warps: np.ndarray,
        rates: np.ndarray,
        references: np.ndarray,
        states: np.ndarray,
    ) -> tuple[Found, Found, np.ndarray]:
        """The places, their rates and the LSTMs' next states. `sums[lags[k]]` is the sum of k slices ago."""
        planes, side, _ = self._step.shapes["events"]
        events = event_patches(sums, np.tile(lags, (len(uv), 1)), np.ascontiguousarray(uv), warps, rates, planes, side)
        *outputs, states = self._step(
            events=events, reference=references, context=event_context(warps, rates), state=states
        )
        return _found(uv, warps, *outputs[:3]), _found(rates[:, :2], warps / RATE_SPAN_S, *outputs[3:]), states


class ImageModule:
    def __init__(self, weights: str) -> None:
        self._encoder, self._step = Network("blinktrack_image_reference", weights), Network("blinktrack_image", weights)
        self.reference_length = self._step.shapes["anchor"][0]

    def references(self, pyramid: tuple[np.ndarray, ...], uv: np.ndarray, warps: np.ndarray) -> np.ndarray:
        return self._encoder(grey=_patches(pyramid, uv, warps, SPACINGS_PX, self._encoder))[0]

    def find(
        self,
        pyramid: tuple[np.ndarray, ...],
        uv: np.ndarray,
        warps: np.ndarray,
        anchors: np.ndarray,
        latest: np.ndarray,
        ages_s: np.ndarray,
    ) -> Found:
        """`ages_s` [N, 2] are those of the latest references and of the anchors."""
        found = Found(uv.copy(), np.zeros(len(uv)), np.zeros((len(uv), 2, 2)), np.ones(len(uv)))
        rows = np.arange(len(uv))
        for _ in range(ITERATIONS):
            at, axes = found.uv[rows], turned_axes(found.turn_rad[rows]) @ warps[rows]
            context = image_context(on_patch(axes, at - uv[rows]), *ages_s[rows].T)
            grey = _patches(pyramid, at, axes, SPACINGS_PX, self._step)
            step = _found(at, axes, *self._step(grey=grey, anchor=anchors[rows], latest=latest[rows], context=context))
            found.uv[rows], found.cov[rows], found.doubt[rows] = step.uv, step.cov, step.doubt
            found.turn_rad[rows] += step.turn_rad
            rows = rows[(np.linalg.norm(step.uv - at, axis=1) > _SETTLED_PX) | (step.doubt > _SETTLED_DOUBT)]
            if not len(rows):
                break
        return found
