"""Exact counts of observations."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.base import Arrivals, Batch, Bonus
from outrider.bonuses.options import GridOptions, TableOptions
from outrider.bonuses.parts.counts import EpisodicCounts, LifelongCounts, StateKeys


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


class EpisodicallyCounted(Bonus):
    """A bonus whose memo is N_ep(s′): the visits to s′ in this episode, this one included."""

    def build(self) -> None:
        super().build()
        self.keys = StateKeys(self.inputs, self.options.cells)
        self.visits = EpisodicCounts(self.context.num_envs, self.context.horizon)

    def observe(self, arrivals: Arrivals) -> NDArray:
        self.keys.update(arrivals.next_obs)
        starts = np.flatnonzero(arrivals.step == 1)
        keys = self.keys(torch.cat([arrivals.obs[starts], arrivals.next_obs]))
        return self.visits.add(keys[len(starts) :], arrivals.env, starts, keys[: len(starts)])


class FirstVisit(EpisodicallyCounted):
    """r = 1[N_ep(s′) = 1]. Multiplying another bonus by it leaves nothing to gain by lingering."""

    Options = GridOptions

    def reward(self, batch: Batch) -> Tensor:
        return (batch.memo[:, 0] == 1).float()
