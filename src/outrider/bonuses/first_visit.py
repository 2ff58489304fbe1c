"""Counts of observations within an episode."""

from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.options import GridOptions
from outrider.bonuses.parts.counted import Keyed
from outrider.bonuses.parts.counts import EpisodicCounts
from outrider.core.transitions import Transitions


class EpisodicallyCounted(Keyed):
    """A bonus whose memo is N_ep(s′): the visits to s′ in this episode, this one included."""

    def build(self) -> None:
        super().build()
        self.visits = EpisodicCounts(self.context)

    def observe(self, arrivals: Transitions) -> NDArray:
        return self.visits.add(arrivals, self.keys(arrivals.next_obs)[:, None], self.keys)


class FirstVisit(EpisodicallyCounted):
    """r = 1[N_ep(s′) = 1]. Another bonus that is multiplied by it pays only for first visits."""

    Options = GridOptions

    def reward(self, batch: Transitions) -> Tensor:
        return (batch.memo[:, 0] == 1).float()
