"""Random encoders for efficient exploration (Seo et al., 2021)."""

import numpy as np
import torch
from torch import Tensor

from outrider.bonuses.base import Bonus
from outrider.bonuses.options import NetworkOptions
from outrider.bonuses.parts.reservoir import Reservoir
from outrider.bonuses.transitions import Batch
from outrider.core.checks import Count, Width


class RE3(Bonus):
    """r = the distance from f(s′) to its k-th nearest other remembered feature, f being frozen."""

    class Options(NetworkOptions):
        features: Width = 50
        """Size of the random features."""
        neighbours: Width = 3
        """k."""
        capacity: Count = 4096
        """Features remembered: an even sample of all that were seen."""

    def build(self) -> None:
        options = self.options
        self.encoder = self.network(
            options.features, self.dense_part(options.hidden)
        ).requires_grad_(False)
        self.memory = Reservoir(options.capacity, torch.zeros(options.features))

    def frozen(self, batch: Batch) -> Tensor:
        return self.encoder(self.inputs(batch.next_obs))

    def first_reward(self, batch: Batch, env: np.ndarray) -> Tensor:
        self.memory.add(self.frozen_of(batch), self.rng)
        return super().first_reward(batch, env)

    def reward(self, batch: Batch) -> Tensor:
        features, stored = self.frozen_of(batch), self.memory.contents
        # One more than k, since the nearest is the state itself.
        rank, norms = min(self.options.neighbours + 1, len(stored)), stored.square().sum(dim=1)
        nearest = [
            torch.addmm(norms, piece, stored.T, alpha=-2).topk(rank, largest=False).indices[:, -1]
            for piece in features.split(256)
        ]
        # The expanded square above ranks well, but rounds a distance of 0 to noise.
        return (features - stored[torch.cat(nearest)]).norm(dim=1)
