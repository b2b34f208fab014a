"""The 2D mode's constant-velocity Kalman filter, in torch so that gradients pass through it."""

from typing import NamedTuple

import torch
from torch import Tensor

from mer_tracker_ros.tracking.model.motion import JOLT_S, Dynamics


class Filter(NamedTuple):
    """One per point, each at a time of its own. Its steps are those of `tracking.planar.fusion`."""

    t_s: Tensor  # [N]
    mean: Tensor  # [N, 4]: u, v and their rates
    cov: Tensor  # [N, 4, 4]
    agility: Tensor  # [N]
    usual_noise: float
    dynamics: Dynamics

    @classmethod
    def newborn(cls, t_s: Tensor, uv: Tensor, usual_noise: float, dynamics: Dynamics) -> "Filter":
        cov = torch.diag(uv.new_tensor([0, 0, 1, 1]) * usual_noise * JOLT_S).repeat(len(uv), 1, 1)
        return cls(t_s, torch.cat([uv, torch.zeros_like(uv)], 1), cov, torch.ones_like(t_s), usual_noise, dynamics)

    def predicted(self, t_s: Tensor) -> "Filter":
        dt_s, eye = (t_s - self.t_s)[:, None, None], torch.eye(4, dtype=self.mean.dtype, device=self.mean.device)
        advance = eye.roll(2, 1).triu()
        on_pose, on_rate = advance @ advance.T, advance.T @ advance
        carry = eye + dt_s * advance
        gained = self.usual_noise * self.agility[:, None, None] * dt_s
        slip = self.dynamics.slip_s * self.mean[:, 2:, None].detach().square().sum(1, keepdim=True) * dt_s
        noise = gained * (dt_s**2 / 3 * on_pose + dt_s / 2 * (advance + advance.T) + on_rate) + slip * on_pose
        return self._replace(
            t_s=t_s, mean=(carry @ self.mean[..., None])[..., 0], cov=carry @ self.cov @ carry.mT + noise
        )

    def updated(self, t_s: Tensor, value: Tensor, value_cov: Tensor, used: Tensor, on_rate: bool = False) -> "Filter":
        """Points whose measurement is not `used` keep their state and its time."""
        prior, dt_s, dynamics = self.predicted(t_s), t_s - self.t_s, self.dynamics
        seen = slice(2, 4) if on_rate else slice(2)
        gain = torch.linalg.solve(prior.cov[:, seen, seen] + value_cov, prior.cov[:, seen]).mT
        change = (gain @ (value - prior.mean[:, seen])[..., None])[..., 0]
        cov = prior.cov - gain @ prior.cov[:, seen]
        span_s, shown = (3 * dt_s).clamp(min=dynamics.memory_s), change[:, 2:].detach().square().mean(1)
        agility = self.agility * (1 - dt_s / span_s) + dynamics.caution * shown / self.usual_noise / span_s
        agility = agility.clamp(float(dynamics.min_agility[0]), float(dynamics.max_agility[0]))
        return self.where(used, prior._replace(mean=prior.mean + change, cov=(cov + cov.mT) / 2, agility=agility))

    def where(self, replaced: Tensor, other: "Filter") -> "Filter":
        return self._replace(
            t_s=other.t_s.where(replaced, self.t_s),
            mean=other.mean.where(replaced[:, None], self.mean),
            cov=other.cov.where(replaced[:, None, None], self.cov),
            agility=other.agility.where(replaced, self.agility),
        )

    def detached(self) -> "Filter":
        return self._replace(mean=self.mean.detach(), cov=self.cov.detach())
