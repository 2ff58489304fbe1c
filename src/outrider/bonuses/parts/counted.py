"""Base classes that make a bonus the same however its transitions are cut into batches."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.base import Bonus
from outrider.bonuses.parts.keys import StateKeys
from outrider.bonuses.transitions import Arrivals, Batch

# `StateKeys` refits its grid whenever the data has grown by this factor.
REFIT_GROWTH = 4


class Lifelong(Bonus):
    """A bonus that compares a transition with a memory of all earlier ones.

    By the time a batch is scored, the memory holds the whole batch. So `observe` appends to
    `on_arrival` the rewards that the memory gave as each transition came, and these are the first
    scores. Replay asks `current_reward` instead.
    """

    unsaved = ("on_arrival",)

    def current_reward(self, batch: Batch) -> Tensor:
        """The raw bonus under the memory as it stands now."""
        raise NotImplementedError

    def memo_of(self, arrivals: Arrivals) -> Tensor:
        self.on_arrival: list[NDArray] = []
        return super().memo_of(arrivals)

    def first_reward(self, batch: Batch, env: NDArray) -> Tensor:
        # They pass through `reward`, so that a subclass which overrides it still has its say.
        rewards = torch.from_numpy(np.concatenate(self.on_arrival)).to(self.device)
        return super().first_reward(batch._replace(on_arrival=rewards[:, None]), env)

    def reward(self, batch: Batch) -> Tensor:
        return batch.on_arrival[:, 0] if batch.on_arrival.shape[1] else self.current_reward(batch)


class Keyed(Bonus):
    """A bonus that counts states by their `keys`.

    The grid that rounds real numbers adapts to the data. A batch is observed in pieces that end
    where the grid changes, so every transition is counted on the grid that it would meet alone.
    """

    def build(self) -> None:
        super().build()
        self.keys = StateKeys(self.inputs, self.options.cells)

    def update_inputs(self, rows: Tensor) -> None:
        """The grid follows the inputs' statistics, so `memo_of` updates them piece by piece."""

    def memo_of(self, arrivals: Arrivals) -> Tensor:
        cuts = sorted({0, *self._grid_changes(arrivals.next_obs), len(arrivals.env)})
        memos = []
        for start, stop in pairwise(cuts):
            piece = arrivals.select(slice(start, stop))
            self.inputs.update(piece.next_obs)
            self.keys.update(piece.next_obs)
            memos.append(super().memo_of(piece))
        return torch.cat(memos)

    def _grid_changes(self, rows: Tensor) -> list[int]:
        """The rows that must start a piece."""
        keys, moments = self.keys, self.inputs.number_moments
        changes: list[int] = []
        if moments is None or len(rows) == 1:
            return changes
        if keys.whole.any():
            # A number is counted exactly until the first time that it is not an integer.
            numbers = self.inputs.raw_numbers(rows).cpu().numpy()
            fractional = (numbers != numbers.round()) & keys.whole
            changes += fractional.argmax(axis=0).tolist()
        if keys.unbounded.any():
            # The row that causes a refit is a piece of its own, so no later row shapes the grid.
            seen = int(moments.count)
            due = max(REFIT_GROWTH * int(keys.fitted_at), seen + 1)
            while due <= seen + len(rows):
                changes += [due - seen - 1, due - seen]
                due *= REFIT_GROWTH
        return changes
