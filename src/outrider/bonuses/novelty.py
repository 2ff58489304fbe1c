"""Exact counts of observations."""

import torch
from torch import Tensor

from outrider.bonuses.base import Bonus
from outrider.bonuses.options import GridOptions, TableOptions
from outrider.bonuses.parts.counts import LifelongCounts
from outrider.bonuses.parts.keys import StateKeys
from outrider.bonuses.transitions import Arrivals, Batch


class Novelty(Bonus):
    """r = 1/√N(s′), over the agent's whole life."""

    class Options(GridOptions, TableOptions):
        pass

    def build(self) -> None:
        self.keys = StateKeys(self.inputs, self.options.cells)
        self.counts = LifelongCounts(self.options.capacity)

    def observe(self, arrivals: Arrivals) -> None:
        self.keys.update(arrivals.next_obs)
        self.counts.add(self.keys(arrivals.next_obs))

    def reward(self, batch: Batch) -> Tensor:
        return torch.from_numpy(self.counts.inverse_root(self.keys(batch.next_obs))).to(self.device)
