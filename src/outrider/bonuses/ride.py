"""Rewarding impact-driven exploration (Raileanu and Rocktäschel, 2020)."""

from torch import Tensor

from outrider.bonuses.first_visit import EpisodicallyCounted
from outrider.bonuses.options import GridOptions, ModelOptions
from outrider.bonuses.parts.dynamics import Embedding, ForwardModel
from outrider.core.transitions import Transitions

FORWARD_WEIGHT, INVERSE_WEIGHT = 10.0, 0.1


class RIDE(EpisodicallyCounted):
    """r = ‖φ(s′) − φ(s)‖ / √N_ep(s′)."""

    class Options(ModelOptions, GridOptions):
        pass

    def build(self) -> None:
        super().build()
        self.embedding, self.model = Embedding(self), ForwardModel(self)

    def reward(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        return (after - before).norm(dim=1) / batch.memo[:, 0].sqrt()

    def loss(self, batch: Transitions) -> Tensor:
        before, after = self.embedding.both(batch)
        forward = (self.model(before, batch.action) - after).norm(dim=1).mean()
        inverse = self.embedding.inverse_loss(before, after, batch.action)
        return FORWARD_WEIGHT * forward + INVERSE_WEIGHT * inverse
