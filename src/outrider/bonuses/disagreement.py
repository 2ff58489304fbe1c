"""Exploration by disagreement (Pathak et al., 2019)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from outrider.bonuses.bonus import Bonus, new_encoder
from outrider.bonuses.options import ModelOptions
from outrider.bonuses.parts.dynamics import ForwardModel
from outrider.core.transitions import Transitions
from outrider.networks.state import Modules

KEEP_PROBABILITY = 0.8


class Disagreement(Bonus):
    """r = the variance among forward models F_i(φ(s), a), averaged over frozen random features."""

    capturable = False

    class Options(ModelOptions):
        models: Annotated[int, Field(ge=2, le=100)] = 5
        """Size of the ensemble."""

    def build(self) -> None:
        self.encoder = new_encoder(self, self.options.features).requires_grad_(False)
        self.models = Modules[ForwardModel](ForwardModel(self) for _ in range(self.options.models))

    def frozen_features(self, batch: Transitions) -> Tensor:
        """φ(s) and φ(s′), side by side."""
        before, after = (self.encoder(self.inputs(rows)) for rows in (batch.obs, batch.next_obs))
        return torch.cat([before, after], dim=1)

    def reward(self, batch: Transitions) -> Tensor:
        before, _ = batch.features.chunk(2, dim=1)
        predictions = torch.stack([model(before, batch.action) for model in self.models])
        return predictions.sub_(predictions.mean(dim=0)).square_().mean(dim=(0, 2))

    def loss(self, batch: Transitions) -> Tensor:
        size, losses = len(batch.obs), []
        for model in self.models:
            # Each model sees its own sample of the data, or they would all learn the same function.
            own = torch.from_numpy(self.rng.permutation(size)[: round(KEEP_PROBABILITY * size)])
            before, after = batch.features.index_select(0, own.to(self.device)).chunk(2, dim=1)
            losses.append(torch.nn.functional.mse_loss(model(before, batch.action[own]), after))
        return torch.stack(losses).sum()
