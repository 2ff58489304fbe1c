"""The intrinsic curiosity module (Pathak et al., 2017)."""

from torch import Tensor

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.options import ModelOptions
from outrider.bonuses.parts.dynamics import Embedding, ForwardModel
from outrider.core.transitions import Transitions

INVERSE_WEIGHT, FORWARD_WEIGHT = 0.8, 0.2


class ICM(Bonus):
    """r = ½‖F(φ(s), a) − φ(s′)‖²."""

    class Options(ModelOptions):
        detach: bool = True
        """Whether only the inverse model trains φ. In the paper F does too, which shrinks φ."""

    def build(self) -> None:
        self.embedding, self.model = Embedding(self), ForwardModel(self)

    def forward_error(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        if self.options.detach:
            before, after = before.detach(), after.detach()
        return 0.5 * (self.model(before, action) - after).square().sum(dim=1)

    def reward(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        return self.forward_error(before, after, batch.action)

    def loss(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        inverse = self.embedding.inverse_loss(before, after, batch.action)
        forward = self.forward_error(before, after, batch.action).mean()
        return INVERSE_WEIGHT * inverse + FORWARD_WEIGHT * forward
