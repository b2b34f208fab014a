"""Losses, from tracking points through clips in closed loop, so that the modules meet their own mistakes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mer_tracker_ros.learning.blinktrack.clips import Clips
from mer_tracker_ros.learning.blinktrack.event_module import EventModule
from mer_tracker_ros.learning.blinktrack.image_module import ImageModule
from mer_tracker_ros.learning.blinktrack.kalman import Filter
from mer_tracker_ros.learning.blinktrack.layers import Measurement
from mer_tracker_ros.learning.trainer import Losses
from mer_tracker_ros.tracking.blinktrack.conventions import (
    ITERATIONS,
    MAX_IMAGE_DOUBT,
    RATE_SPAN_S,
    STEP_S,
    event_context,
    handedness,
    image_context,
    on_patch,
    steered_spin,
)
from mer_tracker_ros.tracking.blinktrack.patches import SPACINGS_PX, event_patches, grey_patches, turned_axes
from mer_tracker_ros.tracking.model.motion import Dynamics
from mer_tracker_ros.tracking.planar.dynamics import DYNAMICS, usual_noise

_CHUNKS, _CHUNK_STEPS = 8, 5  # of an episode of events; gradients stop between chunks
_FRAMES = 8  # of an episode of frames
_EVENT_REACH_PX, _IMAGE_REACH_PX, _FOUND_PX = 6.0, 28.0, 3.0
_LOOK_AHEAD_S = 0.02  # the filter is scored this far ahead too, so that its velocity counts
_TURN_ARM_PX = 4.0
_MAX_EVENT_DOUBT = 0.6  # of the measurements that the filter takes


class _Points:
    """A batch of points being tracked, each from its own clip and with its own turned, scaled or mirrored axes."""

    def __init__(
        self,
        clips: Clips,
        rng: np.random.Generator,
        count: int,
        span_s: float,
        dynamics: Dynamics,
        device: torch.device,
    ) -> None:
        self.clips, self.rng, self.count, self._device = clips, rng, count, device
        clip, point = rng.integers(len(clips.frame_s), size=8 * count), rng.integers(clips.points, size=8 * count)
        frame = rng.integers((clips.frame_s[clip] <= (clips.ticks - 1) * STEP_S - span_s + 1e-4).sum(1))
        chosen = np.argsort(~clips.truth(clip, point, clips.frame_s[clip, frame])[2], kind="stable")[:count]
        self.clip, self.point, self.frame = clip[chosen], point[chosen], frame[chosen]
        self._axes = turned_axes(rng.uniform(0, 7, count)) * np.exp(rng.normal(0, 0.12, (count, 1, 1)))
        self._axes[:, :, 0] *= rng.choice([-1, 1], (count, 1))
        self.t_s = clips.frame_s[self.clip, self.frame]
        # Real frames clip their shadows to black, where events still see.
        self._black = self.tensor(self.some(0.25) * rng.uniform(0, 70, count))
        pose, rates, _ = self.truth()
        known = self.some(0.6)[:, None] * rates * rng.normal(1, 0.1, (count, 3))
        self.angle, self.spin = pose[:, 2], known[:, 2]
        noise = usual_noise(clips.sums.shape[2])
        self.filter = Filter.newborn(self.tensor(self.t_s), self.tensor(pose[:, :2]), noise, dynamics)
        self.filter.mean[:, 2:] = self.tensor(known[:, :2])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.bool if array.dtype == bool else torch.float32, device=self._device)

    def some(self, share: float) -> np.ndarray:
        return self.rng.random(self.count) < share

    def truth(self, t_s: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.clips.truth(self.clip, self.point, self.t_s if t_s is None else t_s)

    def warps(self, angle: np.ndarray) -> np.ndarray:
        return turned_axes(angle) @ self._axes

    def advance(self, t_s: np.ndarray) -> np.ndarray:
        """The predicted pixel and its rate."""
        self.angle, self.t_s = self.angle + self.spin * (t_s - self.t_s), t_s
        return self.mean()

    def mean(self) -> np.ndarray:
        mean = _array(self.filter.mean)
        mean[:, :2] += mean[:, 2:] * (self.t_s - _array(self.filter.t_s))[:, None]
        return mean

    def earlier_frame(self, share: float) -> np.ndarray:
        """For this share of the points, a frame before the first in which they were visible too."""
        frame = self.rng.integers(self.frame + 1)
        return np.where(self.some(share) & self.truth(self.clips.frame_s[self.clip, frame])[2], frame, self.frame)

    def grey(self, frame: np.ndarray, pose: np.ndarray | None, spacings_px: tuple[float, ...], side: int) -> Tensor:
        """Patches at a pixel and angle, or else at the true ones."""
        pose = self.truth(self.clips.frame_s[self.clip, frame])[0] if pose is None else pose
        index, uv = self.clips.frame_index(self.clip, frame), pose[:, :2].copy()
        patches = grey_patches(self.clips.pyramid, index, uv, self.warps(pose[:, 2]), spacings_px, side)
        return (self.tensor(patches) - self._black[:, None, None, None]).clamp(min=0)

    def move_near_truth(self, moved: np.ndarray, sigma_px: np.ndarray | float, sigma_rad: float) -> None:
        (pose, rates, _), noise = self.truth(), self.rng.normal(size=(self.count, 3))
        mean = np.hstack([pose[:, :2] + np.reshape(sigma_px, (-1, 1)) * noise[:, :2], rates[:, :2]])
        there = self.filter._replace(t_s=self.tensor(self.t_s), mean=self.tensor(mean))
        self.filter = self.filter.where(self.tensor(moved), there)
        self.angle = np.where(moved, pose[:, 2] + sigma_rad * noise[:, 2], self.angle)
        self.spin = np.where(moved, rates[:, 2], self.spin)

    def miss(self, uv: np.ndarray, angle: np.ndarray) -> np.ndarray:
        """The right shift from there."""
        pose, warps = self.truth()[0], self.warps(angle)
        return np.column_stack([on_patch(warps, pose[:, :2] - uv), (pose[:, 2] - angle) * handedness(warps)])

    def fuse_rate(self, rate: np.ndarray, warps: np.ndarray, shift: Tensor, cov: Tensor, used: np.ndarray) -> None:
        axes = self.tensor(warps / RATE_SPAN_S)
        found = self.tensor(rate) + (axes @ shift[..., None])[..., 0]
        self.filter = self.filter.updated(self.tensor(self.t_s), found, axes @ cov @ axes.mT, self.tensor(used), True)

    def fuse(self, uv: np.ndarray, warps: np.ndarray, shift: Tensor, cov: Tensor, used: np.ndarray) -> Tensor:
        """Gives the loss on what the filter makes of the measurement."""
        axes, t_s = self.tensor(warps), self.tensor(self.t_s)
        found = self.tensor(uv) + (axes @ shift[:, :2, None])[..., 0]
        self.filter = self.filter.updated(t_s, found, axes @ cov @ axes.mT, self.tensor(used))
        pose, rates, _ = self.truth()
        error = self.filter.mean - self.tensor(np.hstack([pose[:, :2], rates[:, :2]]))
        errors = _robust(error[:, :2]) + _robust(error[:, :2] + _LOOK_AHEAD_S * error[:, 2:])
        return _mean(errors / 2, self.tensor(used))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(float)


def _robust(error_px: Tensor) -> Tensor:
    distance = (error_px.square().sum(1) + 1e-3).sqrt()
    return distance.log1p() + 0.1 * distance


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)


def _displacement_loss(shift: Tensor, miss: Tensor, counted: Tensor) -> Tensor:
    return _mean(_robust((shift - miss)[:, :2]) + 0.5 * _robust(_TURN_ARM_PX * (shift - miss)[:, 2:]), counted)


def _uncertainty_losses(found: Measurement, miss: Tensor, visible: Tensor) -> Losses:
    error = (found.shift - miss)[:, :2].detach()
    good = visible & (error.norm(dim=1) < _FOUND_PX)
    # A Student's t, so that a rare blunder does not widen every ellipse.
    distance2 = (error * torch.linalg.solve(found.cov, error)).sum(1)
    surprise = found.cov.logdet() / 2 + 3 * (distance2 / 4).log1p()
    visibility = binary_cross_entropy_with_logits(found.doubt_logit, (~good).float())
    return {"visibility": 0.7 * visibility, "likelihood": 0.05 * _mean(surprise, good)}


def event_losses(
    module: EventModule, clips: Clips, count: int, with_filter: bool, rng: np.random.Generator
) -> Iterator[Losses]:
    """Without the filter, no gradient passes through it and the truth says which measurements it takes."""
    device, size = next(module.parameters()).device, module.size
    points = _Points(clips, rng, count, _CHUNKS * _CHUNK_STEPS * STEP_S + STEP_S, DYNAMICS, device)
    tick, state = np.ceil(points.t_s / STEP_S - 1e-3).astype(int), torch.zeros(count, sum(module.state_lengths))
    gets_frames, state = points.some(0.6), state.to(device)
    frame = np.where(gets_frames, points.frame, points.earlier_frame(0.5))
    for _ in range(_CHUNKS):
        newest = (clips.frame_s[points.clip] < points.t_s[:, None] + 1e-4).sum(1) - 1
        frame = np.where(gets_frames & points.truth(clips.frame_s[points.clip, newest])[2], newest, frame)
        reference, steps = module.encode(points.grey(frame, None, (1.0,), size.side)), []
        for _ in range(_CHUNK_STEPS):
            tick += 1
            mean = points.advance(tick * STEP_S)
            # Stray predictions, as an impact or a poor frame leaves them.
            uv = mean[:, :2] + points.some(0.05)[:, None] * rng.normal(0, 1.5, (count, 2))
            warps, rates = points.warps(points.angle), np.column_stack([mean[:, 2:], points.spin])
            lags = clips.sum_indices(points.clip, tick)
            events = points.tensor(event_patches(clips.sums, lags, uv, warps, rates, size.planes, size.side))
            found, rate, state = module(events, reference, points.tensor(event_context(warps, rates)), state)
            miss, (_, true_rates, visible) = points.miss(uv, points.angle), points.truth()
            used = visible & (np.linalg.norm(miss[:, :2], axis=1) < _EVENT_REACH_PX)
            counted, rate_miss = (
                points.tensor(used),
                points.tensor(RATE_SPAN_S * on_patch(warps, (true_rates - rates)[:, :2])),
            )
            losses = {"displacement": _displacement_loss(found.shift, points.tensor(miss), counted)}
            losses["rate"] = 0.5 * _mean(_robust(rate.shift - rate_miss), counted)
            if with_filter:
                of_rate = _uncertainty_losses(rate, rate_miss, counted)
                of_place = _uncertainty_losses(found, points.tensor(miss), counted)
                losses |= {name: loss + 0.5 * of_rate[name] for name, loss in of_place.items()}
                used, rate_used = (_array(one.doubt_logit.sigmoid()) < _MAX_EVENT_DOUBT for one in (found, rate))
                points.fuse_rate(mean[:, 2:], warps, rate.shift, rate.cov, rate_used)
                losses["filtered"] = points.fuse(uv, warps, found.shift, found.cov, used)
            else:
                points.fuse_rate(mean[:, 2:], warps, rate.shift.detach(), torch.eye(2, device=device), used)
                points.fuse(uv, warps, found.shift.detach(), torch.eye(2, device=device), used)
            turn_rad = used * _array(found.shift[:, 2]) * handedness(warps)
            points.angle, points.spin = points.angle + turn_rad, steered_spin(points.spin, turn_rad, used, STEP_S)
            steps.append(losses)
        yield {name: torch.stack([losses[name] for losses in steps]).mean() for name in steps[0]}
        points.filter, state = points.filter.detached(), state.detach()
        miss = points.miss(points.mean()[:, :2], points.angle)
        astray = (np.linalg.norm(miss[:, :2], axis=1) > _FOUND_PX) | (np.abs(miss[:, 2]) > 0.5)
        points.move_near_truth(astray & points.truth()[2] & points.some(0.7), 1.0, 0.1)
        points.angle = np.where(
            gets_frames, points.angle + 0.7 * (points.truth()[0][:, 2] - points.angle), points.angle
        )


def image_losses(module: ImageModule, clips: Clips, count: int, rng: np.random.Generator) -> Iterator[Losses]:
    """Half of the points have frames alone. The others are carried between frames about as well as events would."""
    size, period_s = module.size, 1 / 30
    points = _Points(
        clips, rng, count, _FRAMES * period_s, DYNAMICS.paced(period_s, 0), next(module.parameters()).device
    )
    frame, anchor_frame, has_events = points.frame, points.earlier_frame(0.6), points.some(0.5)
    anchor, latest = (points.grey(at, None, SPACINGS_PX, size.reference_side) for at in (anchor_frame, frame))
    anchor_s, latest_s = clips.frame_s[points.clip, anchor_frame], points.t_s
    for _ in range(_FRAMES):
        frame, before_s = np.minimum(frame + 1, clips.frame_counts[points.clip] - 1), points.t_s
        error_px = np.linalg.norm(points.mean()[:, :2] - points.truth()[0][:, :2], axis=1)
        start = points.advance(clips.frame_s[points.clip, frame])[:, :2]
        astray = np.linalg.norm(start - points.truth()[0][:, :2], axis=1) > _IMAGE_REACH_PX
        points.move_near_truth(astray & points.some(0.5), 8.0, 0.2)
        sigma_px = np.exp(rng.normal(-0.5, 0.9, count)) * np.where(points.t_s - latest_s > 0.06, 4, 1)
        points.move_near_truth(has_events, np.hypot(sigma_px, 0.5 * error_px.clip(0, 10)), 0.1)
        start, start_angle, visible = points.mean()[:, :2], points.angle, points.truth()[2]
        reachable = points.tensor(
            visible & (np.linalg.norm(points.miss(start, start_angle)[:, :2], axis=1) < _IMAGE_REACH_PX)
        )
        references, pose, losses = (
            module.encode(torch.cat([anchor, latest])).chunk(2),
            np.c_[start, start_angle],
            Losses(),
        )
        for iteration in range(ITERATIONS):
            uv, warps, miss = pose[:, :2], points.warps(pose[:, 2]), points.tensor(points.miss(pose[:, :2], pose[:, 2]))
            context = image_context(on_patch(warps, uv - start), points.t_s - latest_s, points.t_s - anchor_s)
            found = module(points.grey(frame, pose, SPACINGS_PX, size.search_side), *references, points.tensor(context))
            step = _uncertainty_losses(found, miss, points.tensor(visible))
            step["displacement"] = _displacement_loss(found.shift, miss, reachable)
            weight = 2 * (iteration + 1) / (ITERATIONS * (ITERATIONS + 1))
            losses = {name: weight * loss + losses.get(name, 0) for name, loss in step.items()}
            shift = _array(found.shift)
            pose = pose + np.c_[(warps @ shift[:, :2, None])[..., 0], shift[:, 2] * handedness(warps)]
        used = _array(found.doubt_logit.sigmoid()) < MAX_IMAGE_DOUBT
        yield losses | {"filtered": 0.2 * points.fuse(uv, warps, found.shift, found.cov, used)}
        points.filter, turn_rad = points.filter.detached(), used * (pose[:, 2] - start_angle)
        points.angle, points.spin = (
            start_angle + turn_rad,
            steered_spin(points.spin, turn_rad, used, points.t_s - before_s),
        )
        seen = points.grey(frame, pose, SPACINGS_PX, size.reference_side)
        latest, latest_s = (
            seen.where(points.tensor(used)[:, None, None, None], latest),
            np.where(used, points.t_s, latest_s),
        )
