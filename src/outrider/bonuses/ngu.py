"""The bonus of Never Give Up (Badia et al., 2020)."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.options import ModelOptions
from outrider.bonuses.parts.dynamics import Embedding
from outrider.bonuses.parts.slices import in_slices
from outrider.bonuses.rnd import RND
from outrider.core.checks import Width
from outrider.core.jit import entry
from outrider.core.transitions import Transitions
from outrider.networks.moments import RunningMoments

CLUSTER_DISTANCE, KERNEL_EPSILON, PSEUDO_COUNT_FLOOR, MAX_SIMILARITY = 0.008, 1e-4, 0.001, 8.0
MAX_MEMORY, MAX_MULTIPLIER = 30_000, 5.0


@entry
def pseudo_count_bonuses(
    memories: NDArray, typical: NDArray, features: NDArray, env: NDArray, step: NDArray, k: int
) -> NDArray:
    """`memories` is [environments, features, capacity]. `typical` holds, for each environment, the
    sum and the number of all its nearest neighbours' squared distances.
    """
    bonuses, capacity = np.ones(len(features)), memories.shape[2]
    for row in range(len(features)):
        memory, stored = memories[env[row]], min(step[row] - 1, capacity)
        distances = np.zeros(stored, np.float32)
        for i, value in enumerate(features[row]):
            for j in range(stored):
                distances[j] += (memory[i, j] - value) * (memory[i, j] - value)
            memory[i, (step[row] - 1) % capacity] = value
        if stored == 0:
            continue  # the formula would give 1,000; this is what one identical neighbour gives
        nearest = np.full(min(k, stored), np.inf)
        for distance in distances:
            place = len(nearest)
            while place and distance < nearest[place - 1]:
                if place < len(nearest):
                    nearest[place] = nearest[place - 1]
                place -= 1
                nearest[place] = distance
        typical[env[row], 0] += nearest.sum()
        typical[env[row], 1] += len(nearest)
        mean, similarity = max(typical[env[row], 0] / typical[env[row], 1], 1e-12), 0.0
        for distance in nearest:
            similarity += KERNEL_EPSILON / (
                max(distance / mean - CLUSTER_DISTANCE, 0.0) + KERNEL_EPSILON
            )
        root = math.sqrt(similarity) + PSEUDO_COUNT_FLOOR
        bonuses[row] = 1 / root if root <= MAX_SIMILARITY else 0.0
    return bonuses


class PseudoCount(Bonus):
    """r = 1/√(the kernel-weighted count of φ(s′)'s nearest neighbours in this episode)."""

    capturable = True
    saved = ("memories", "typical")

    class Options(ModelOptions):
        features: Width = 32
        """Size of the embedding."""
        neighbours: Width = 10
        """How many of the nearest are counted."""

    def build(self) -> None:
        super().build()
        num_envs, capacity = self.context.num_envs, min(self.context.horizon, MAX_MEMORY)
        self.embedding = Embedding(self)
        self.memories = np.zeros((num_envs, self.options.features, capacity), np.float32)
        self.typical = np.zeros((num_envs, 2))

    def observe(self, arrivals: Transitions) -> NDArray:
        features = in_slices(self.embedding, arrivals.next_obs).cpu().numpy()
        return pseudo_count_bonuses(
            self.memories,
            self.typical,
            features,
            arrivals.env,
            arrivals.step,
            self.options.neighbours,
        )

    def reward(self, batch: Transitions) -> Tensor:
        return batch.memo[:, 0]

    def loss(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        return self.embedding.inverse_loss(before, after, batch.action)


class NGU(PseudoCount, RND):
    """r = the pseudo-count's bonus × clip(1 + RND's standardised error, 1, 5)."""

    capturable = True
    on_images = PseudoCount.on_images

    def build(self) -> None:
        super().build()
        self.error_moments = RunningMoments(1)

    def lifelong_error(self, batch: Transitions) -> Tensor:
        return RND.reward(self, batch)[:, None]

    def first_reward(self, batch: Transitions) -> Tensor:
        errors = in_slices(self.lifelong_error, batch)
        self.error_moments.update(errors)
        return self._modulate(batch, errors)

    def reward(self, batch: Transitions) -> Tensor:
        return self._modulate(batch, self.lifelong_error(batch))

    def _modulate(self, batch: Transitions, errors: Tensor) -> Tensor:
        return batch.memo[:, 0] * torch.clamp(
            1 + self.error_moments(errors)[:, 0], 1, MAX_MULTIPLIER
        )

    def loss(self, batch: Transitions) -> Tensor:
        return PseudoCount.loss(self, batch) + RND.loss(self, batch)
