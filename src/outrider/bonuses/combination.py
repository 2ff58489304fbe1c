"""Sums and products of bonuses."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.base import Bonus, Context
from outrider.bonuses.options import Options
from outrider.bonuses.transitions import Arrivals, Batch
from outrider.networks.state import Modules


class Combination(Bonus):
    """A sum of products. Each member is scaled on its own, so that none drowns another."""

    def __init__(self, context: Context, terms: list[list[Bonus]]):
        super().__init__(context, Options())
        self.members: Modules[Bonus] = Modules(member for term in terms for member in term)
        self.term_sizes = [len(term) for term in terms]
        self.frozen_widths = [0] * len(self.members)

    def update_inputs(self, rows: Tensor) -> None:
        for member in self.members:
            member.update_inputs(rows)

    def observe(self, arrivals: Arrivals) -> Tensor:
        return torch.cat([member.memo_of(arrivals) for member in self.members], dim=1)

    def opening_memo(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        return torch.cat([member.opening_memo(obs, next_obs) for member in self.members], dim=1)

    def prepare(self, batch: Batch) -> Batch:
        pieces = [member.prepare(own).frozen for member, own in self._shares(batch)]
        self.frozen_widths = [piece.shape[1] for piece in pieces]
        return batch._replace(frozen=torch.cat(pieces, dim=1))

    def first_reward(self, batch: Batch, env: NDArray) -> Tensor:
        return self._combine([member.first_score(own, env) for member, own in self._shares(batch)])

    def reward(self, batch: Batch) -> Tensor:
        return self._combine([member.score(own) for member, own in self._shares(batch)])

    def update(self, batch: Batch) -> None:
        for member, own in self._shares(batch):
            member.update(own)

    def learn(self, batch: Batch) -> None:
        for member, own in self._shares(batch):
            member.learn(own)

    def _shares(self, batch: Batch) -> Iterator[tuple[Bonus, Batch]]:
        """Each member, with the batch cut down to its own memo and frozen features."""
        memos = batch.memo.split([member.memo_width for member in self.members], dim=1)
        prepared = batch.frozen.shape[1] > 0
        frozen = batch.frozen.split([width * prepared for width in self.frozen_widths], dim=1)
        for member, memo, features in zip(self.members, memos, frozen, strict=True):
            yield member, batch._replace(memo=memo, frozen=features)

    def _combine(self, scores: list[Tensor]) -> Tensor:
        remaining = iter(scores)
        products: list[Any] = [
            math.prod(next(remaining) for _ in range(size)) for size in self.term_sizes
        ]
        return sum(products[1:], products[0])
