"""Counting random hashes of states (Tang et al., 2017)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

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

    class Options(TableOptions):
        bits: Width = 32
        """Length of the hash. More bits tell more states apart."""

    def build(self) -> None:
        self.flat = Flat(self.inputs)
        # Planes through the origin see only a state's direction, which in two or three
        # dimensions is too little. Where bounds give a scale, they are shifted off it.
        self.build_hash(self.flat.width, shifted=self.flat.any_bounded)

    def build_hash(self, width: int, shifted: bool) -> None:
        self.projection = nn.Buffer(torch.randn(width, self.options.bits))
        self.offset = nn.Buffer(torch.randn(self.options.bits) * shifted)
        self.counts = LifelongCounts(self.options.capacity)

    def embed(self, rows: Tensor) -> Tensor:
        """The vector that is hashed."""
        return self.flat(rows)

    def keys(self, rows: Tensor) -> NDArray:
        projected = in_slices(lambda piece: self.embed(piece) @ self.projection + self.offset, rows)
        return hash_rows(np.packbits((projected > 0).cpu().numpy(), axis=1))

    def observe(self, arrivals: Transitions) -> None:
        self.on_arrival.append(self.counts.add(self.keys(arrivals.next_obs)))

    def current_reward(self, batch: Transitions) -> NDArray:
        return self.counts.inverse_root(self.keys(batch.next_obs))
