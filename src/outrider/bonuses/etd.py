"""Episodic novelty through temporal distance (Jiang et al., 2025)."""

from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from outrider.bonuses.parts.distant import MAX_MEMORY_BYTES, ROLLOUT, DistanceBonus
from outrider.bonuses.parts.episodic import EpisodicMemory, squared_distances
from outrider.bonuses.parts.history import History
from outrider.bonuses.parts.slices import in_slices
from outrider.core.jit import entry
from outrider.core.transitions import Transitions

# The size of each of μ and ν, and the length of the authors' rollouts in each environment.
HALF, WINDOW = 32, 512
# An environment's remembered states are embedded again after it takes this many steps.
REFRESH_EVERY = 128


class ETD(DistanceBonus):
    """r = min over i ≤ t of d(sᵢ, sₜ₊₁), where d(x, y) = max (μ(x) − μ(y))₊ + ‖ν(x) − ν(y)‖ is a
    quasimetric. It learns how long y takes to follow x, since c(y) − d(x, y) must pick out each
    state's own future from those of the others.
    """

    saved = ("refreshed",)

    class Options(DistanceBonus.Options):
        gamma: Annotated[float, Field(gt=0, lt=1)] = 0.99
        """The discount by which futures are drawn."""

    def build(self) -> None:
        super().build()
        layout, num_envs = self.context.observations, self.context.num_envs
        self.phi = self.head(self.options.features, 2 * HALF)
        self.potential = self.head(self.options.features, 1)
        self.memory = EpisodicMemory(num_envs, 2 * HALF, self.context.horizon)
        room = max(2, MAX_MEMORY_BYTES // (num_envs * layout.row_bytes))
        self.window = max(WINDOW, ROLLOUT // num_envs)
        self.history = History(layout, num_envs, min(max(self.window, self.memory.capacity), room))
        self.refreshed = np.zeros(num_envs, np.int64)
        """How many states each environment had reached when they were last embedded."""

    def points(self, rows: Tensor) -> Tensor:
        """φ, which is μ beside ν."""
        return self.phi(self.embed(rows))

    def needs_horizon(self, arrivals: Transitions) -> bool:
        return True

    def observe(self, arrivals: Transitions) -> NDArray:
        self._refresh()
        self.history.add(arrivals)
        rows = torch.cat([arrivals.next_obs, arrivals.obs[arrivals.step == 1]])
        points, starts = np.split(in_slices(self.points, rows).cpu().numpy(), [len(arrivals.env)])
        return self.memory.nearest(_distances, arrivals, starts, points)

    def loss(self, batch: Transitions) -> Tensor:
        """Symmetric InfoNCE. A shuffled batch holds no futures, so only its size is used."""
        pairs = self.history.futures(len(batch.obs), self.window, self.options.gamma, self.rng)
        e = self.embed(torch.from_numpy(np.concatenate(pairs)).to(self.device))
        x, y = self.phi(e).chunk(2)
        logits = self.potential(e[len(x) :]).T - quasimetric(x, y)
        own = functional.log_softmax(logits, dim=0) + functional.log_softmax(logits, dim=1)
        return -own.diagonal().mean() / 2

    def _refresh(self) -> None:
        """Learning soon moves a state's point by as much as a step to a new state does. Unless
        old points follow, a long episode is paid again for what it has already seen.
        """
        for env in np.flatnonzero(self.history.added - self.refreshed >= REFRESH_EVERY).tolist():
            steps, states = self.history.episode(env, self.memory.capacity)
            points = in_slices(self.points, torch.from_numpy(states).to(self.device))
            self.memory.replace(env, steps, points.cpu().numpy())
            self.refreshed[env] = self.history.added[env]


def quasimetric(x: Tensor, y: Tensor) -> Tensor:
    """d from each point of x to each of y: a metric residual network (Liu et al., 2022).

    Neither term builds the [x, y, coordinate] differences, which would be most of the work.
    """
    (mu_x, nu_x), (mu_y, nu_y) = x.chunk(2, dim=1), y.chunk(2, dim=1)
    arrays = (mu.detach().cpu().contiguous().numpy() for mu in (mu_x, mu_y.T))
    largest = torch.from_numpy(_largest_differences(*arrays)).to(x.device)
    asymmetric = (mu_x.gather(1, largest) - mu_y.T.gather(0, largest)).relu()
    return asymmetric + torch.cdist(nu_x, nu_y)


@entry
def _largest_differences(rows: NDArray, columns: NDArray) -> NDArray:
    """For each row and column, the coordinate in which the row most exceeds the column."""
    size = columns.shape[1]
    largest = np.zeros((len(rows), size), np.int64)
    for i, row in enumerate(rows):
        most, where = np.full(size, -np.inf, np.float32), np.zeros(size, np.int32)
        for k, value in enumerate(row):
            for j in range(size):
                difference = value - columns[k, j]
                where[j] = max(where[j], np.int32(k * (difference > most[j])))
                most[j] = max(most[j], difference)
        largest[i] = where
    return largest


@entry
def _distances(memory: NDArray, stored: int, point: NDArray) -> NDArray:
    """The same d, from each remembered point to a new one."""
    half, bits = len(point) // 2, np.zeros(stored, np.int32)
    for i, value in enumerate(point[:half]):
        for j in range(stored):
            # Positive floats are ordered as their bits are, and negative ones have negative bits.
            # Numba gives vector instructions to a maximum of integers only.
            bits[j] = max(bits[j], np.float32(memory[i, j] - value).view(np.int32))
    return bits.view(np.float32) + np.sqrt(squared_distances(memory[half:], stored, point[half:]))
