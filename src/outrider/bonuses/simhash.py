"""Counting random hashes of states (Tang et al., 2017)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.options import TableOptions
from outrider.bonuses.parts.counted import Lifelong
from outrider.bonuses.parts.counts import LifelongCounts
from outrider.bonuses.parts.flat import Flat
from outrider.bonuses.parts.hashes import hash_rows
from outrider.bonuses.parts.slices import in_slices
from outrider.core.checks import Width
from outrider.core.transitions import Transitions


class SimHash(Lifelong):
    """r = 1/√(count of sign(A·s′)), with A fixed and standard normal."""

    projection: Tensor
    offset: Tensor

    class Options(TableOptions):
        bits: Width = 32
        """Length of the hash. More bits tell more states apart."""

    def build(self) -> None:
        self.flat = Flat(self.inputs)
        # Planes through the origin see only a state's direction, which in two or three
        # dimensions is too little. Where bounds give a scale, they are shifted off it.
        self.build_hash(self.flat.width, shifted=self.flat.any_bounded)

    def build_hash(self, width: int, shifted: bool) -> None:
        self.register_buffer("projection", torch.randn(width, self.options.bits))
        self.register_buffer("offset", torch.randn(self.options.bits) * shifted)
        self.counts = LifelongCounts(self.options.capacity)

    def describe(self, rows: Tensor) -> Tensor:
        """The vector that is hashed."""
        return self.flat(rows)

    def keys(self, rows: Tensor) -> NDArray:
        signs = (
            in_slices(lambda piece: self.describe(piece) @ self.projection + self.offset, rows) > 0
        )
        return hash_rows(np.packbits(signs.cpu().numpy(), axis=1))

    def observe(self, arrivals: Transitions) -> None:
        self.on_arrival.append(self.counts.add(self.keys(arrivals.next_obs)))

    def current_reward(self, batch: Transitions) -> NDArray:
        return self.counts.inverse_root(self.keys(batch.next_obs))
