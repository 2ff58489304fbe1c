"""DANCE: difficulty and novelty co-driven exploration."""

from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.rnd import RND
from outrider.core.transitions import Transitions


class Dance(RND):
    """The reward prediction network: RND's predictor ĝ learns g(s′) + ds instead of g(s′).

    So ĝ − g is large on a new state, and settles at the state's mean difficulty ds. The bonus is
    its root mean square over the k outputs; the paper's ‖ĝ − g‖₂ would settle at √k·ds.
    """

    def needs_horizon(self, arrivals: Transitions) -> bool:
        return arrivals.difficulty is None

    def observe(self, arrivals: Transitions) -> NDArray:
        """ds: the user's signal, or the step at which s′ was reached over the episode limit."""
        if arrivals.difficulty is not None:
            return arrivals.difficulty
        return (arrivals.step / self.context.horizon).clip(max=1)

    def reward(self, batch: Transitions) -> Tensor:
        return self.error(batch).square().mean(dim=1).sqrt()

    def loss(self, batch: Transitions) -> Tensor:
        return (self.error(batch) - batch.memo).square().mean()
