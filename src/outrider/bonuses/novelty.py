"""Exact counts of observations."""

from numpy.typing import NDArray

from outrider.bonuses.options import GridOptions, TableOptions
from outrider.bonuses.parts.counted import Keyed, Lifelong
from outrider.bonuses.parts.counts import LifelongCounts
from outrider.core.transitions import Transitions


class Novelty(Lifelong, Keyed):
    """r = 1/√N(s′), over the agent's whole life."""

    class Options(GridOptions, TableOptions):
        pass

    def build(self) -> None:
        super().build()
        self.counts = LifelongCounts(self.options.capacity)

    def observe(self, arrivals: Transitions) -> None:
        self.on_arrival.append(self.counts.add(self.keys(arrivals.next_obs)))

    def current_reward(self, batch: Transitions) -> NDArray:
        return self.counts.inverse_root(self.keys(batch.next_obs))
