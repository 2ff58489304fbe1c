"""Scout, which is Outrider's own: the novelty of details, paid once in each episode."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.base import Bonus
from outrider.bonuses.options import GridOptions, TableOptions
from outrider.bonuses.parts.counts import EpisodicCounts, LifelongCounts
from outrider.bonuses.parts.keys import StateKeys
from outrider.bonuses.transitions import Arrivals, Batch

# An episode's table has room for each detail to take about this many values.
VALUES_PER_DETAIL = 32


class Scout(Bonus):
    """r = Σ 1/√N(d) over the details d of s′ that this episode has not yet seen, where N(d) counts
    the episodes that have come upon d. The whole of s′ is one more detail.

    Shuffling objects about makes new states without end, but few new details, while a door that
    has seldom been seen open stays rare in every layout. Lingering earns nothing.
    """

    class Options(GridOptions, TableOptions):
        pass

    def build(self) -> None:
        self.keys = StateKeys(self.inputs, self.options.cells)
        n_details = self._details(torch.from_numpy(self.inputs.layout.blank(1))).shape[1]
        expected = self.context.horizon + VALUES_PER_DETAIL * n_details
        self.visits = EpisodicCounts(self.context.num_envs, expected)
        self.episodes = LifelongCounts(self.options.capacity)

    def observe(self, arrivals: Arrivals) -> NDArray:
        """Which details are new to the episode."""
        self.keys.update(arrivals.next_obs)
        details, visits = self.visits.add(arrivals, self._details)
        self.episodes.add(details[visits == 1])
        return visits == 1

    def reward(self, batch: Batch) -> Tensor:
        details, new = self._details(batch.next_obs), batch.memo.cpu().numpy() == 1
        rarities = np.zeros(new.shape, np.float32)
        rarities[new] = self.episodes.inverse_root(details[new])
        return torch.from_numpy(rarities.sum(axis=1)).to(self.device)

    def _details(self, rows: Tensor) -> NDArray:
        return np.column_stack([self.keys(rows), self.keys.details(rows)])
