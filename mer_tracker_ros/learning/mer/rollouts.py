"""Episodes: groups of points are tracked through stored runs in closed loop, so the networks meet their own errors."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.learning.mer.model import MerModel
from mer_tracker_ros.learning.mer.runs import Run
from mer_tracker_ros.learning.trainer import Losses
from mer_tracker_ros.messages import NS_PER_S, Tracks
from mer_tracker_ros.tracking.mer.beliefs import Update
from mer_tracker_ros.tracking.mer.cloud import Switches
from mer_tracker_ros.tracking.mer.hindsight import Reviewer
from mer_tracker_ros.tracking.mer.sightings import Sighting
from mer_tracker_ros.tracking.mer.sweep import Step, Sweep
from mer_tracker_ros.tracking.mer.verdicts import SINCE, carried, since_update
from mer_tracker_ros.tracking.model.columns import picked

STEPS = 48  # of the optimizer, in an episode
_RUNS_AT_ONCE = 3
_SWITCHED_OFF = Switches(events=0.08, interpolation=0.08, sampling=0.12, temporal=0.12, geometry=0.05)  # type: ignore
_HIDDEN_WEIGHT = 0.3
_LOST_PX = 30.0  # a point that is further off is taught to say that it is not visible
_COVERAGE, _CHI_SQUARED = 0.96, 7.815


class _Targets(NamedTuple):
    """For the rows that a transformer is asked about, at one tick. Lengths are in pixels."""

    offset: np.ndarray  # from where the estimate starts to the truth
    since: np.ndarray
    visible: np.ndarray
    cov: np.ndarray  # of the geometric estimate


class _Rollout:
    """The points of one run that lie around a random one. It ends with the run's truth."""

    def __init__(self, model: MerModel, runs: Sequence[Run], points: int, rng: np.random.Generator) -> None:
        self._rng, self._run = rng, runs[int(rng.integers(len(runs)))]
        truth = self._run.truth
        moving = np.flatnonzero(truth["moving"])
        xyz = truth["xyz"][rng.integers(len(truth["xyz"]))]
        self._ids = np.argsort(np.linalg.norm(xyz - xyz[rng.choice(moving)], axis=1))[:points]
        self._ids = np.union1d(self._ids, rng.choice(len(xyz), points // 16))
        off = rng.random(len(_SWITCHED_OFF)) < _SWITCHED_OFF
        if rng.random() < 0.1:  # a row of the ablation's table
            off = np.append(np.arange(4) >= rng.integers(4), False)
        self.sweep = Sweep(model.size.node, model.size.width, Switches(*(~off).tolist()))
        self._first_tick = int(np.searchsorted([tracks.t_ns for tracks in self._run.tracks], truth["t_ns"][0] - 10**5))
        self._end_tick = min(self._first_tick + len(truth["t_ns"]), len(self._run.tracks))
        sighted = [tick for tick in self._run.sighted if tick < self._end_tick]
        self._ticks = [tick for tick in sighted if np.isin(self._run.tracks[tick].ids, self._ids).any()]
        self._updates: list[Update] = []

    def next_step(self) -> Step | None:
        """The next in which something moves."""
        while len(self._updates) < len(self._ticks):
            step = Step(self.sweep, self._cropped(self._run.sighting(self._ticks[len(self._updates)])))
            if "frames" in step.nodes:
                return step
            self._updates.append(step.finish(None))
        return None

    def finish(self, step: Step, answers: list[np.ndarray]) -> None:
        self._updates.append(step.finish(answers))

    def node_targets(self, step: Step, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Each node's true offset, and whether its camera sees the point."""
        nodes, sighting, truth = step.nodes[kind], step.sighting, self._run.truth
        ids, offsets, seen = sighting.tracks.ids, [], []
        for view in sighting.views:
            at = np.interp(
                view.t_ns - truth["t_ns"][0], truth["t_ns"] - truth["t_ns"][0], np.arange(len(truth["t_ns"]))
            )
            xyz = truth["xyz"][int(at), ids]
            xyz = xyz + (at % 1) * (truth["xyz"][int(np.ceil(at)), ids] - xyz)
            offsets.append((xyz - view.xyz - step.start) / sighting.geometry.pixel_m[:, None])
            seen.append(truth["visible_in"][round(at), view.stream, ids])
        return np.array(offsets)[nodes.view, nodes.point], np.array(seen)[nodes.view, nodes.point]

    def causal_targets(self, step: Step) -> list[_Targets]:
        """At the update's own tick, and at a later one that it is held for."""
        tick, later = [*self._ticks, self._end_tick][len(self._updates) : len(self._updates) + 2]
        sighted, rows, geometry, targets = step.sighting.tracks, step.rows, step.sighting.geometry, []
        for at in (tick, int(self._rng.integers(min(tick + 1, later - 1), min(later, tick + 7)))):
            tracks = self._run.tracks[at]
            dt_s = (tracks.t_ns - sighted.t_ns) / NS_PER_S
            if not self.sweep.switches.geometry or not np.isin(sighted.ids, tracks.ids).all():
                tracks = replace(sighted, position=sighted.position + dt_s * sighted.velocity)
            order = np.argsort(tracks.ids)
            tracks = _rows_of(tracks, order[np.searchsorted(tracks.ids[order], sighted.ids[rows])])
            start = (step.start + dt_s * np.cross(geometry.spin, step.start))[rows]
            then, pixel_m = _rows_of(sighted, rows), geometry.pixel_m[rows]
            since = since_update(
                dt_s, then.position, then.velocity, then.visible, tracks.position, tracks.visible, pixel_m
            )
            targets.append(self._targets(at, tracks, start, pixel_m)._replace(since=since))
        return targets

    def in_hindsight(self) -> tuple[dict[str, np.ndarray], _Targets] | None:
        """A tick that has two updates after it."""
        done = len(self._updates)
        if done < 3 or not self.sweep.switches.geometry:
            return None
        tick = int(self._rng.integers(self._ticks[done - 3], self._ticks[done - 2]))
        rows = np.flatnonzero(np.isin(self._run.tracks[tick].ids, self._ids))
        smoothed, causal = _rows_of(self._run.smoothed[tick], rows), _rows_of(self._run.tracks[tick], rows)
        found = Reviewer(self.sweep.switches).review(self._updates[-4:], smoothed, causal)
        return found and (found.inputs, self._targets(tick, _rows_of(smoothed, found.rows), found.start, found.pixel_m))

    def _targets(self, tick: int, tracks: Tracks, start: np.ndarray, pixel_m: np.ndarray) -> _Targets:
        truth, at, count = self._run.truth, max(tick - self._first_tick, 0), len(start)
        offset = (truth["xyz"][at, tracks.ids] - tracks.position - start) / pixel_m[:, None]
        cov = tracks.cov / pixel_m[:, None, None] ** 2
        return _Targets(offset, np.zeros((count, SINCE)), truth["visible"][at, tracks.ids], cov)

    def _cropped(self, sighting: Sighting) -> Sighting:
        rows = np.flatnonzero(np.isin(sighting.tracks.ids, self._ids))
        views = tuple(
            v._replace(xyz=v.xyz[rows], velocity=v.velocity[rows], crowding=v.crowding[rows]) for v in sighting.views
        )
        tracks, geometry = _rows_of(sighting.tracks, rows), picked(sighting.geometry, rows)
        return Sighting(tracks, geometry, sighting.jump[rows], views, sighting.streams)


def _rows_of(tracks: Tracks, rows: np.ndarray) -> Tracks:
    return Tracks(tracks.t_ns, *(getattr(tracks, field.name)[rows] for field in fields(tracks)[1:]))


def episode_losses(model: MerModel, runs: Sequence[Run], batch: int, rng: np.random.Generator) -> Iterator[Losses]:
    device = next(model.parameters()).device

    def joined(arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays, dtype=np.float32)).to(device)

    def batched(inputs: Sequence[dict[str, np.ndarray]]) -> dict[str, Tensor]:
        return {name: joined([one[name] for one in inputs]) for name in inputs[0]}

    def begun() -> tuple[_Rollout, Step]:
        for _ in range(1000):
            rollout = _Rollout(model, runs, batch, rng)
            if step := rollout.next_step():
                return rollout, step
        raise InputError("nothing is seen to move in these scenes, so there is nothing to learn from")

    under_way: list[_Rollout | None] = [None] * _RUNS_AT_ONCE
    for _ in range(STEPS):
        pairs = [(r, step) if r and (step := r.next_step()) else begun() for r in under_way]
        under_way, zero = [rollout for rollout, _ in pairs], torch.zeros((), device=device)
        losses = dict.fromkeys(
            ["match", "seen", "position", "visible", "spread", "full_position", "full_visible", "full_spread"], zero
        )
        encoded: list[dict[str, Tensor]] = [{} for _ in pairs]
        for kind, encoder in (("frames", model.frames), ("events", model.events)):
            if having := [k for k, (_, step) in enumerate(pairs) if kind in step.nodes]:
                inputs = batched([pairs[k][1].nodes[kind].inputs for k in having])
                nodes, is_right = encoder(**inputs)
                offset, seen = map(
                    joined, zip(*(pairs[k][0].node_targets(pairs[k][1], kind) for k in having), strict=True)
                )
                share = 0.3 if kind == "frames" else 0.15
                losses["match"] = losses["match"] + share * _match_loss(is_right, inputs["matches"], offset, seen)
                losses["seen"] = losses["seen"] + share * functional.binary_cross_entropy_with_logits(
                    nodes[:, -1], seen
                )
                for k, part in zip(
                    having, nodes.split([len(pairs[k][1].nodes[kind].point) for k in having]), strict=True
                ):
                    encoded[k][kind] = part
        questions = [
            step.questions({kind: _array(n) for kind, n in own.items()})
            for (_, step), own in zip(pairs, encoded, strict=True)
        ]
        inputs = batched([one for one, _ in questions])
        # The present nodes are gathered again, this time with their gradients.
        firsts = accumulate((sum(map(len, own.values())) for own in encoded), initial=0)
        index = torch.from_numpy(
            np.concatenate([rows + first for (_, rows), first in zip(questions, firsts, strict=False)])
        )
        live = functional.embedding(index.to(device), torch.cat([part for own in encoded for part in own.values()]))
        inputs["nodes"] = torch.cat([live, inputs["nodes"][:, live.shape[1] :]], 1)
        answers = model.refiner(**inputs)
        for share, targets in zip(
            (0.4, 0.6), zip(*(r.causal_targets(step) for r, step in pairs), strict=True), strict=True
        ):
            for name, loss in _point_losses(*answers[:3], *map(joined, zip(*targets, strict=True))).items():
                losses[name] = losses[name] + share * loss
        counts = [len(step.rows) for _, step in pairs]
        for (rollout, step), *own in zip(pairs, *(answer.split(counts) for answer in answers), strict=True):
            rollout.finish(step, list(map(_array, own)))
        if reviews := [found for rollout, _ in pairs if rng.random() < 0.5 and (found := rollout.in_hindsight())]:
            answers = model.refiner(**batched([one for one, _ in reviews]), is_full=True)
            full = _point_losses(*answers[:3], *map(joined, zip(*(targets for _, targets in reviews), strict=True)))
            losses |= {f"full_{name}": 0.6 * loss for name, loss in full.items()}
        yield losses


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _match_loss(is_right: Tensor, matches: Tensor, offset: Tensor, seen: Tensor) -> Tensor:
    """A match is right if it is close to the truth in the directions that it claims to know."""
    miss, information = offset[:, None] - matches[..., :3], matches[..., 3:]
    strength = information[..., ::4].sum(-1)
    miss_px2 = (information * (miss[..., None] * miss[..., None, :]).flatten(-2)).sum(-1) / (strength + 1e-9)
    target = (-miss_px2 / 3).exp() * (0.5 + 0.5 * seen[:, None])
    return functional.binary_cross_entropy_with_logits(is_right, target.clamp(0, 1), (strength > 0).float())


def _point_losses(
    shift: Tensor, rate: Tensor, verdict: Tensor, offset: Tensor, since: Tensor, visible: Tensor, cov: Tensor
) -> Losses:
    step, logit, log_gains = carried(rate, verdict, since)
    miss = offset - shift - step
    miss_px = ((miss**2).sum(1) + 0.5).sqrt()
    weight = _HIDDEN_WEIGHT + (1 - _HIDDEN_WEIGHT) * visible
    gains = log_gains.exp()[..., None, None]
    miss, cov = miss.detach()[..., None], gains[:, 0] * cov + gains[:, 1] * torch.eye(3, device=cov.device)
    # The quantile loss makes the 95% ellipsoid hold the truth that often, however heavy the errors' tail is.
    beyond = ((miss * torch.linalg.solve(cov.double(), miss.double())).sum((1, 2)).float() / _CHI_SQUARED + 1e-6).log()
    return {
        # Logarithmic, as Average Jaccard's thresholds are.
        "position": (weight * (1 + (miss_px / 2) ** 2).log()).mean(),
        "visible": functional.binary_cross_entropy_with_logits(logit, visible * (miss_px.detach() < _LOST_PX)),
        "spread": (weight * torch.maximum(_COVERAGE * beyond, (_COVERAGE - 1) * beyond)).mean() * 0.5,
    }
