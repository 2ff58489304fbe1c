"""Base classes that make a bonus the same however its transitions are cut into batches."""

import pickle
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.parts.keys import StateKeys
from outrider.core.transitions import Transitions


class Lifelong(Bonus):
    """A bonus that compares a transition with a memory of all earlier ones.

    By the time a batch is scored, the memory holds the whole batch. So `observe` appends to
    `on_arrival` the rewards that the memory gave as each transition came, and these are the first
    scores. Replay asks `current_reward` instead.
    """

    unsaved = ("on_arrival",)

    def current_reward(self, batch: Transitions) -> Tensor | NDArray:
        """The raw bonus under the memory as it stands now."""
        raise NotImplementedError

    def fit_inputs(self, arrivals: Transitions) -> Iterator[Transitions]:
        self.on_arrival: list[NDArray] = []
        return super().fit_inputs(arrivals)

    def first_reward(self, batch: Transitions) -> Tensor:
        # The scores pass through `reward`, so that a subclass can reshape them by overriding it.
        rewards = torch.from_numpy(np.concatenate(self.on_arrival))
        return super().first_reward(batch._replace(first_bonus=rewards))

    def reward(self, batch: Transitions) -> Tensor:
        rewards = self.current_reward(batch) if batch.first_bonus is None else batch.first_bonus
        return torch.as_tensor(rewards, device=self.device)


class Keyed(Bonus):
    """A bonus that counts states by their `keys`.

    The grid that rounds real numbers adapts to the data. A batch is observed in pieces that end
    where the grid changes, so every transition is counted on the grid that it would meet alone.
    """

    def build(self) -> None:
        super().build()
        tiled = getattr(self.options, "tiled", False)
        self.keys = StateKeys(self.inputs, self.options.cells, tiled)

    def fit_inputs(self, arrivals: Transitions) -> Iterator[Transitions]:
        # The grid changes ever more rarely, so nearly every batch is a single piece.
        size = len(arrivals.env)
        if size > 1:
            grid, statistics = self._grid(), [buffer.clone() for buffer in self.inputs.buffers()]
        self.inputs.update(arrivals.next_obs)
        self.keys.update(arrivals.next_obs)
        if size == 1 or self._grid() == grid:
            yield arrivals
            return
        # Some row changed the grid, so undo the fit and take each half in turn.
        vars(self.keys).update(pickle.loads(grid))
        for buffer, before in zip(self.inputs.buffers(), statistics, strict=True):
            buffer.copy_(before)
        for half in (slice(size // 2), slice(size // 2, size)):
            yield from Keyed.fit_inputs(self, arrivals.select(half))

    def _grid(self) -> bytes:
        """The keys' state, in a form that is quick to compare and can be restored."""
        return pickle.dumps({name: getattr(self.keys, name) for name in self.keys.saved})
