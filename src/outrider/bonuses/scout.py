"""Scout, which is Outrider's own: the novelty of details, paid once in each episode."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.options import GridOptions, TableOptions
from outrider.bonuses.parts.counted import Keyed, Lifelong
from outrider.bonuses.parts.counts import EpisodicCounts, LifelongCounts
from outrider.bonuses.transitions import Arrivals, Batch

# An episode's table has room for each detail to take about this many values.
VALUES_PER_DETAIL = 32
# Of more details than this, an even sample is used.
MAX_DETAILS = 1024


class Scout(Lifelong, Keyed):
    """r = Σ 1/√N(d) over the details d of s′ that this episode has not yet seen, where N(d) counts
    the episodes that have come upon d. The whole of s′ is one more detail.

    Shuffling objects about makes new states without end, but few new details, while a door that
    has seldom been seen open stays rare in every layout. Lingering earns nothing.
    """

    class Options(GridOptions, TableOptions):
        pass

    def build(self) -> None:
        super().build()
        n_details = self._details(torch.from_numpy(self.inputs.layout.blank(1))).shape[1]
        self.visits = EpisodicCounts(self.context, VALUES_PER_DETAIL * n_details)
        self.episodes = LifelongCounts(self.options.capacity)

    def observe(self, arrivals: Arrivals) -> NDArray:
        """Which details are new to the episode, as bits, since replay stores them."""
        details, visits = self.visits.add(arrivals, self._details)
        new, rarities = visits == 1, np.zeros_like(visits)
        rarities[new] = self.episodes.add(details[new])
        self.on_arrival.append(rarities.sum(axis=1))
        return np.packbits(new, axis=1)

    def current_reward(self, batch: Batch) -> Tensor:
        details, bits = self._details(batch.next_obs), batch.memo.byte().cpu().numpy()
        new = np.unpackbits(bits, axis=1, count=details.shape[1]) == 1
        rarities = np.zeros(new.shape, np.float32)
        rarities[new] = self.episodes.inverse_root(details[new])
        return torch.from_numpy(rarities.sum(axis=1)).to(self.device)

    def opening_memo(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        changed = np.packbits(self._details(obs) != self._details(next_obs), axis=1)
        return torch.from_numpy(changed).to(self.device, torch.float32)

    def _details(self, rows: Tensor) -> NDArray:
        """[batch, details] keys, the whole's first."""
        found = []
        for piece in rows.split(self.slice_size):
            parts = self.keys.details(piece)
            stride = math.ceil(parts.shape[1] / MAX_DETAILS)
            found.append(np.column_stack([self.keys(piece), parts[:, ::stride]]))
        return np.concatenate(found)
