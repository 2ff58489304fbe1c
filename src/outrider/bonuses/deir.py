"""Discriminative-model-based episodic intrinsic rewards (Wan et al., 2023)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from outrider.bonuses.driver import number_steps
from outrider.bonuses.parts.distant import MAX_MEMORY_BYTES, DistanceBonus
from outrider.bonuses.parts.episodic import EpisodicMemory, squared_distances
from outrider.bonuses.parts.slices import in_slices
from outrider.core.checks import Count
from outrider.core.jit import entry
from outrider.core.transitions import Transitions

EPSILON = 1e-6


class DEIR(DistanceBonus):
    """r = min over i ≤ t of ‖e(sᵢ) − e(sₜ₊₁)‖² / (‖hᵢ₋₁ − hₜ‖ + ε), where e embeds an observation
    and hₜ = GRU(e(sₜ), hₜ₋₁) the trajectory. Both learn by helping a discriminator to tell the
    true sₜ₊₁ from a recent novel observation. The memo is r, then hₜ₋₁.
    """

    saved = ("queue", "queued")

    class Options(DistanceBonus.Options):
        capacity: Count = 100_000
        """Recent novel observations kept as false successors, in at most 128 MB."""

    def build(self) -> None:
        super().build()
        context, size = self.context, self.options.features
        self.gru = nn.GRUCell(size, size)
        self.discriminator = self.head(2 * size + context.actions.n_features, 1)
        self.trajectories = nn.Buffer(torch.zeros(context.num_envs, size))
        self.memory = EpisodicMemory(context.num_envs, 2 * size, context.horizon)
        room = max(1, MAX_MEMORY_BYTES // context.observations.row_bytes)
        self.queue, self.queued = context.observations.blank(min(self.options.capacity, room)), 0

    def needs_horizon(self, arrivals: Transitions) -> bool:
        return True

    def observe(self, arrivals: Transitions) -> Tensor:
        e, next_e = in_slices(self.embed, arrivals.obs), in_slices(self.embed, arrivals.next_obs)
        last_h, h = self._unroll(e, arrivals)
        # A state's point is its embedding, beside that of the trajectory that led to it.
        starts = torch.cat([e, last_h], dim=1).cpu().numpy()[arrivals.step == 1]
        points = torch.cat([next_e, h], dim=1).cpu().numpy()
        bonuses = self.memory.nearest(_ratios, arrivals, starts, points)
        # The mean is 0 at first, so the queue is never empty when training begins.
        self._enqueue(arrivals.next_obs.cpu().numpy()[bonuses >= self.mean])
        return torch.column_stack([torch.from_numpy(bonuses).to(self.device), last_h])

    def loss(self, batch: Transitions) -> Tensor:
        fakes, is_fake = self._negatives(batch.next_obs)
        e = self.embed(torch.cat([batch.obs, batch.next_obs, fakes]))
        h = self.gru(e[: len(fakes)], batch.memo[:, 1:]).repeat(2, 1)
        next_h = self.gru(e[len(fakes) :], h)
        action = self.context.actions.features(batch.action).repeat(2, 1)
        real, fake = self.discriminator(torch.cat([h, next_h, action], dim=1))[:, 0].chunk(2)
        fake_loss = (functional.softplus(fake) * is_fake).sum() / is_fake.sum().clamp(min=1)
        return (functional.softplus(-real).mean() + fake_loss) / 2

    def _unroll(self, e: Tensor, arrivals: Transitions) -> tuple[Tensor, Tensor]:
        """hₜ₋₁ and hₜ of each arrival. The environments take each of their steps together."""
        env = torch.as_tensor(arrivals.env, device=self.device)
        continues = torch.as_tensor(arrivals.step > 1, device=self.device)[:, None]
        never = np.zeros(len(env), bool)
        turn = number_steps(np.zeros_like(self.elapsed), arrivals.env, never)
        order = torch.from_numpy(np.argsort(turn, stable=True)).to(self.device)
        last_h, h = torch.empty_like(e), torch.empty_like(e)
        for rows in order.split(np.bincount(turn)[1:].tolist()):
            owners = env[rows]
            last_h[rows] = before = self.trajectories[owners] * continues[rows]
            h[rows] = self.trajectories[owners] = self.gru(e[rows], before)
        return last_h, h

    def _enqueue(self, rows: NDArray) -> None:
        rows = rows[-len(self.queue) :]
        self.queue[(self.queued + np.arange(len(rows))) % len(self.queue)] = rows
        self.queued += len(rows)

    def _negatives(self, truth: Tensor) -> tuple[Tensor, Tensor]:
        """The first of two draws from the queue that is not the truth, and whether there is one."""
        draws = self.rng.integers(min(self.queued, len(self.queue)), size=(2, len(truth)))
        first, second = torch.from_numpy(self.queue[draws]).to(self.device)
        fakes = torch.where((first != truth).any(dim=1, keepdim=True), first, second)
        return fakes, (fakes != truth).any(dim=1)


@entry
def _ratios(memory: NDArray, stored: int, point: NDArray) -> NDArray:
    half = len(point) // 2
    observations = squared_distances(memory[:half], stored, point[:half])
    trajectories = squared_distances(memory[half:], stored, point[half:])
    return observations / (np.sqrt(trajectories) + np.float32(EPSILON))
