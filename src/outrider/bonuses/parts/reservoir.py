"""A memory of fixed size that holds an even sample of everything added to it."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.networks.state import Stateful


class Reservoir(Stateful):
    saved = ("seen",)

    def __init__(self, capacity: int, example: Tensor):
        super().__init__()
        self.items, self.seen = nn.Buffer(example.new_zeros(capacity, *example.shape)), 0

    @property
    def contents(self) -> Tensor:
        return self.items[: self.seen]

    def add(self, batch: Tensor, rng: np.random.Generator) -> NDArray:
        """The n-th item takes a random slot with probability capacity/n.

        Returns each item's slot, which is beyond the capacity if the item was not taken.
        """
        numbers = np.arange(self.seen, self.seen + len(batch))
        slots = np.where(numbers < len(self.items), numbers, rng.integers(numbers + 1))
        # Where two items draw one slot, the later takes it, as it would if they came one at a time.
        distinct, from_end = np.unique(slots[::-1], return_index=True)
        kept = distinct < len(self.items)
        self.items[distinct[kept]] = batch[-1 - from_end[kept]]
        self.seen += len(batch)
        return slots

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.items[rng.integers(len(self.contents), size=count)]
