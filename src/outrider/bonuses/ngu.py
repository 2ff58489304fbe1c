"""The bonus of Never Give Up (Badia et al., 2020)."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.options import ModelOptions
from outrider.bonuses.parts.dynamics import Embedding
from outrider.bonuses.parts.episodic import squared_distances
from outrider.bonuses.parts.slices import in_slices
from outrider.bonuses.rnd import RND
from outrider.core.checks import Width
from outrider.core.jit import entry
from outrider.core.transitions import Transitions
from outrider.networks.moments import RunningMoments

# The paper's ξ, ε, c, s_m and L, and the size of its episodic memory.
CLUSTER_DISTANCE, EPSILON, COUNT_FLOOR, MAX_SIMILARITY = 0.008, 1e-4, 0.001, 8.0
MAX_MULTIPLIER, MAX_MEMORY = 5.0, 30_000


class PseudoCount(Bonus):
    """r = 1/√(the kernel-weighted count of φ(s′)'s nearest neighbours in this episode)."""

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
        """For each environment, the sum and the number of all neighbours' squared distances."""

    def needs_horizon(self, arrivals: Transitions) -> bool:
        return True

    def observe(self, arrivals: Transitions) -> NDArray:
        features = in_slices(self.embedding, arrivals.next_obs).cpu().numpy()
        env, step, k = arrivals.env, arrivals.step, self.options.neighbours
        return _episodic_bonuses(self.memories, self.typical, features, env, step, k)

    def reward(self, batch: Transitions) -> Tensor:
        return batch.memo[:, 0]

    def loss(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        return self.embedding.inverse_loss(before, after, batch.action)


class NGU(PseudoCount, RND):
    """r = the pseudo-count's bonus × clip(1 + RND's standardised error, 1, 5)."""

    on_images = PseudoCount.on_images

    def build(self) -> None:
        super().build()
        self.error_moments = RunningMoments(1)

    def first_reward(self, batch: Transitions) -> Tensor:
        errors = in_slices(lambda piece: RND.reward(self, piece), batch)
        self.error_moments.update(errors[:, None])
        return self._modulate(batch, errors)

    def reward(self, batch: Transitions) -> Tensor:
        return self._modulate(batch, RND.reward(self, batch))

    def loss(self, batch: Transitions) -> Tensor:
        return PseudoCount.loss(self, batch) + RND.loss(self, batch)

    def _modulate(self, batch: Transitions, errors: Tensor) -> Tensor:
        return batch.memo[:, 0] * (1 + self.error_moments(errors)).clamp(1, MAX_MULTIPLIER)


@entry
def _episodic_bonuses(
    memories: NDArray, typical: NDArray, features: NDArray, env: NDArray, step: NDArray, k: int
) -> NDArray:
    bonuses, capacity = np.ones(len(features)), memories.shape[2]
    for row, owner in enumerate(env):
        memory, stored = memories[owner], min(step[row] - 1, capacity)
        nearest = _nearest(memory, stored, features[row], k)
        memory[:, (step[row] - 1) % capacity] = features[row]
        # An empty memory would give 1,000. It keeps the 1 that one identical neighbour gives.
        if stored:
            typical[owner] += np.array([nearest.sum(), len(nearest)])
            mean = max(typical[owner, 0] / typical[owner, 1], 1e-12)
            kernels = EPSILON / (np.maximum(nearest / mean - CLUSTER_DISTANCE, 0.0) + EPSILON)
            similarity = np.sqrt(kernels.sum()) + COUNT_FLOOR
            bonuses[row] = 1 / similarity if similarity <= MAX_SIMILARITY else 0.0
    return bonuses


@entry
def _nearest(memory: NDArray, stored: int, point: NDArray, k: int) -> NDArray:
    """The k smallest squared distances from a point to the first `stored` columns of a memory."""
    distances, nearest = squared_distances(memory, stored, point), np.full(min(k, stored), np.inf)
    # The latest states tend to be the nearest, so taking them first makes insertions rare.
    for distance in distances[::-1]:
        if distance < nearest[-1]:
            for place, held in enumerate(nearest):
                nearest[place], distance = min(held, distance), max(held, distance)
    return nearest
