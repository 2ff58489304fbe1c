"""NovelD (Zhang et al., 2021)."""

from torch import Tensor

from outrider.bonuses.first_visit import EpisodicallyCounted
from outrider.bonuses.options import GridOptions, LearningOptions
from outrider.bonuses.rnd import RND
from outrider.core.checks import Fraction
from outrider.core.transitions import Transitions


class NovelD(EpisodicallyCounted, RND):
    """r = max(n(s′) − α·n(s), 0)·1[N_ep(s′) = 1], with RND's novelty n = ‖f̂ − f‖."""

    class Options(LearningOptions, GridOptions):
        alpha: Fraction = 0.5
        """How much of the previous state's novelty is subtracted."""

    def reward(self, batch: Transitions) -> Tensor:
        inputs = self.inputs(batch.obs)
        before = (self.predictor(inputs) - self.target(inputs)).norm(dim=1)
        rise = self.error(batch).norm(dim=1) - self.options.alpha * before
        return rise.clamp(min=0) * (batch.memo[:, 0] == 1)

    def loss(self, batch: Transitions) -> Tensor:
        return self.error(batch).norm(dim=1).mean()
