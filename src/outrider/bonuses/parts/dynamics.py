"""Features learned by guessing the action between two states, and a model of what comes next."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.bonuses.bonus import Bonus, new_encoder
from outrider.core.transitions import Transitions
from outrider.networks.encoder import MLP, in_bfloat16


class Model(MLP):
    """One wide hidden layer. It may run in bfloat16, since on vectors it is most of the work."""

    def __init__(self, bonus: Bonus, n_in: int, n_out: int, last_gain: float):
        super().__init__([n_in, bonus.options.model_width, n_out], last_gain=last_gain)
        self.half_precision = bonus.context.bfloat16

    def forward(self, values: Tensor) -> Tensor:
        with in_bfloat16(values.device) if self.half_precision else nullcontext():
            return super().forward(values).float()


class Embedding(nn.Module):
    """φ, with the inverse model that trains it to keep only what the agent can affect."""

    def __init__(self, bonus: Bonus):
        super().__init__()
        options, self.actions, self.inputs = bonus.options, bonus.context.actions, bonus.inputs
        self.encoder = new_encoder(bonus, options.features)
        self.inverse = Model(bonus, 2 * options.features, self.actions.n_features, last_gain=0.1)

    def forward(self, rows: Tensor) -> Tensor:
        return self.encoder(self.inputs(rows))

    def both(self, batch: Transitions) -> tuple[Tensor, ...]:
        """φ(s) and φ(s′), in one pass."""
        return self(torch.cat([batch.obs, batch.next_obs])).chunk(2)

    def inverse_loss(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        guess = self.inverse(torch.cat([before, after], dim=1))
        if not self.actions.choices:
            return functional.mse_loss(guess, self.actions.features(action))
        each = zip(guess.split(self.actions.choices, dim=1), action.unbind(dim=1), strict=True)
        return torch.stack([functional.cross_entropy(*pair) for pair in each]).sum()


class ForwardModel(nn.Module):
    """F(φ(s), a), which predicts φ(s′)."""

    def __init__(self, bonus: Bonus):
        super().__init__()
        size, self.actions = bonus.options.features, bonus.context.actions
        self.layers = Model(bonus, size + self.actions.n_features, size, last_gain=1.0)

    def forward(self, before: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([before, self.actions.features(action)], dim=1))
