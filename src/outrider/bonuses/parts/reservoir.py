"""A memory of fixed size that holds an even sample of everything added to it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.networks.state import Stateful


class Reservoir(Stateful):
    items: Tensor
    saved = ("seen",)

    def __init__(self, capacity: int, example: Tensor):
        super().__init__()
        self.register_buffer("items", example.new_zeros(capacity, *example.shape))
        self.seen = 0

    @property
    def contents(self) -> Tensor:
        return self.items[: self.seen]

    def add(self, batch: Tensor, rng: np.random.Generator) -> NDArray:
        """The n-th item takes a random slot with probability capacity/n.

        Returns each item's slot, which is beyond the capacity if the item was not taken.
        """
        numbers = np.arange(self.seen, self.seen + len(batch))
        slots = np.where(numbers < len(self.items), numbers, rng.integers(numbers + 1))
        # Where two want one slot, the later wins, as it would one at a time.
        distinct, rows = np.unique(slots[::-1], return_index=True)
        kept = distinct < len(self.items)
        self.items[torch.from_numpy(distinct[kept])] = batch[
            torch.from_numpy(len(batch) - 1 - rows[kept])
        ]
        self.seen += len(batch)
        return slots

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.items[torch.from_numpy(rng.integers(len(self.contents), size=count))]
