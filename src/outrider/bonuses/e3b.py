"""Exploration via elliptical episodic bonuses (Henaff et al., 2022)."""

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat
from torch import Tensor

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.options import ModelOptions
from outrider.bonuses.parts.dynamics import Embedding
from outrider.bonuses.parts.slices import in_slices
from outrider.core.jit import entry
from outrider.core.transitions import Transitions


class E3B(Bonus):
    """r = φ(s′)ᵀ(ridge·I + Σφφᵀ)⁻¹φ(s′), where the sum is over the episode's earlier states."""

    saved = ("inverses",)

    class Options(ModelOptions):
        ridge: PositiveFloat = 0.1
        """The regulariser on the diagonal of the covariance."""

    def build(self) -> None:
        self.embedding, size = Embedding(self), self.options.features
        self.inverses = np.zeros((self.context.num_envs, size, size))

    def observe(self, arrivals: Transitions) -> NDArray:
        features = in_slices(self.embedding, arrivals.next_obs).cpu().double().numpy()
        return _elliptical(self.inverses, features, arrivals.env, arrivals.step, self.options.ridge)

    def reward(self, batch: Transitions) -> Tensor:
        return batch.memo[:, 0]

    def loss(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        return self.embedding.inverse_loss(before, after, batch.action)


@entry
def _elliptical(
    inverses: NDArray, features: NDArray, env: NDArray, step: NDArray, ridge: float
) -> NDArray:
    """hᵀPh for each row, keeping each environment's P = (ridge·I + Σhhᵀ)⁻¹ by Sherman–Morrison."""
    size, bonuses = features.shape[1], np.zeros(len(features))
    # Taking one environment at a time keeps its matrix in the cache.
    for row in np.argsort(env, kind="mergesort"):
        inverse, h, product = inverses[env[row]], features[row], np.zeros(size)
        if step[row] == 1:
            inverse.fill(0)
            np.fill_diagonal(inverse, 1 / ridge)
        for i in range(size):  # P is symmetric, so Ph can be summed along its rows.
            for j in range(size):
                product[j] += h[i] * inverse[i, j]
        bonus = max((product * h).sum(), 0.0)
        for i, share in enumerate(product / (1 + bonus)):
            for j in range(size):
                inverse[i, j] -= share * product[j]
        # The first state earns nothing, since its bonus would only measure its norm.
        bonuses[row] = bonus * (step[row] > 1)
    return bonuses
