"""Random network distillation (Burda et al., 2019)."""

import functools

from torch import Tensor, nn

from outrider.bonuses.base import Batch, Bonus

leaky_relu = functools.partial(nn.LeakyReLU, 0.2, inplace=True)


class RND(Bonus):
    """r = mean((f̂(s′) − f(s′))²), where f is frozen and random and f̂ learns to predict it."""

    capturable = True

    def build(self) -> None:
        features, hidden = self.options.features, self.options.hidden
        # On images, convolutions alone make the target; the predictor has the layers to spare.
        target_hidden = () if self.inputs.images else hidden
        self.target = self.network(features, target_hidden, leaky_relu).requires_grad_(False)
        self.predictor = self.network(features, hidden, leaky_relu)

    def error(self, rows: Tensor) -> Tensor:
        """f̂(s) − f(s), shape [batch, features]."""
        inputs = self.inputs(rows)
        return self.predictor(inputs).float() - self.target(inputs)

    def reward(self, batch: Batch) -> Tensor:
        return self.error(batch.next_obs).square().mean(dim=1)

    def loss(self, batch: Batch) -> Tensor:
        return self.error(batch.next_obs).square().mean()
