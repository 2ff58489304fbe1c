"""Random network distillation (Burda et al., 2019)."""

from torch import Tensor
from torch.nn import functional

from outrider.bonuses.bonus import Bonus, new_encoder
from outrider.core.transitions import Transitions


class RND(Bonus):
    """r = mean((f̂(s′) − f(s′))²), where f is frozen and random and f̂ learns to predict it."""

    on_images = {"lr": 1e-4, "features": 512, "hidden": (512, 512)}

    def build(self) -> None:
        super().build()
        self.target = new_encoder(self, self.options.features, "leaky_relu").requires_grad_(False)
        self.predictor = self.network(self.options.features, activation="leaky_relu")

    def frozen_features(self, batch: Transitions) -> Tensor:
        return self.target(self.inputs(batch.next_obs))

    def error(self, batch: Transitions) -> Tensor:
        """f̂(s′) − f(s′), shape [batch, features]."""
        return self.predictor(self.inputs(batch.next_obs)) - batch.features

    def reward(self, batch: Transitions) -> Tensor:
        return self.error(batch).square().mean(dim=1)

    def loss(self, batch: Transitions) -> Tensor:
        return functional.mse_loss(self.predictor(self.inputs(batch.next_obs)), batch.features)
