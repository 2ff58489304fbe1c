"""Exploration via elliptical episodic bonuses (Henaff et al., 2022)."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.options import ModelOptions
from outrider.bonuses.parts.dynamics import Embedding
from outrider.bonuses.parts.slices import in_slices
from outrider.core.jit import entry
from outrider.core.transitions import Transitions


@entry
def elliptical_bonuses(
    inverses: NDArray, features: NDArray, env: NDArray, step: NDArray, order: NDArray, ridge: float
) -> NDArray:
    """hᵀPh for each row, keeping each environment's P = (ridge·I + Σhhᵀ)⁻¹ by Sherman–Morrison."""
    size, bonuses = features.shape[1], np.zeros(len(features))
    for row in order:
        inverse, h, product = inverses[env[row]], features[row], np.zeros(size)
        if step[row] == 1:
            for i in range(size):
                for j in range(size):
                    inverse[i, j] = (i == j) / ridge
        for i in range(size):  # P is symmetric, so Ph can be summed along its rows
            for j in range(size):
                product[j] += h[i] * inverse[i, j]
        bonus = max((product * h).sum(), 0.0)
        for i in range(size):
            share = product[i] / (1 + bonus)
            for j in range(size):
                inverse[i, j] -= share * product[j]
        # Against an empty ellipse, the first state's bonus would only measure its norm.
        bonuses[row] = bonus * (step[row] > 1)
    return bonuses


class E3B(Bonus):
    """r = φ(s′)ᵀ(ridge·I + Σφφᵀ)⁻¹φ(s′), summed over the episode's earlier states."""

    capturable = True
    saved = ("inverses",)

    class Options(ModelOptions):
        ridge: Annotated[float, Field(gt=0)] = 0.1
        """What the empty ellipse holds on its diagonal."""

    def build(self) -> None:
        self.embedding, size = Embedding(self), self.options.features
        self.inverses = np.zeros((self.context.num_envs, size, size))

    def observe(self, arrivals: Transitions) -> NDArray:
        features = in_slices(self.embedding, arrivals.next_obs).cpu().double().numpy()
        # One environment at a time, so that its matrix stays in the cache.
        order = arrivals.env.argsort(kind="stable")
        return elliptical_bonuses(
            self.inverses, features, arrivals.env, arrivals.step, order, self.options.ridge
        )

    def reward(self, batch: Transitions) -> Tensor:
        return batch.memo[:, 0]

    def loss(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        return self.embedding.inverse_loss(before, after, batch.action)
