"""Sums and products of bonuses."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from outrider.bonuses.base import Context
from outrider.bonuses.bonus import Bonus
from outrider.bonuses.driver import BonusDriver
from outrider.bonuses.options import Options
from outrider.core.transitions import Transitions
from outrider.networks.state import Modules


class Combination(Bonus):
    """A sum of products. Each member is scaled on its own, so that none outweighs another."""

    def __init__(self, context: Context, terms: list[list[Bonus]]):
        super().__init__(context, Options())
        self.members: Modules[Bonus] = Modules(member for term in terms for member in term)
        self.term_sizes = [len(term) for term in terms]
        self.feature_widths = [0] * len(self.members)

    def first_visit_memo(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        return torch.cat([member.first_visit_memo(obs, next_obs) for member in self.members], dim=1)

    def new_driver(self) -> BonusDriver:
        return _CombinationDriver(self)


class _CombinationDriver(BonusDriver):
    """Each member has a driver of its own. Their memos lie side by side, as do their features."""

    bonus: Combination

    def __init__(self, bonus: Combination):
        super().__init__(bonus)
        self.drivers = [member.new_driver() for member in bonus.members]

    def observe(self, arrivals: Transitions) -> Tensor:
        return torch.cat([driver.observe(arrivals) for driver in self.drivers], dim=1)

    def with_features(self, transitions: Transitions) -> Transitions:
        pieces = [driver.with_features(own).features for driver, own in self._shares(transitions)]
        self.bonus.feature_widths = [piece.shape[1] for piece in pieces]
        return transitions._replace(features=torch.cat(pieces, dim=1))

    def learn(self, transitions: Transitions) -> None:
        for driver, own in self._shares(transitions):
            driver.learn(own)

    def _first_reward(self, transitions: Transitions) -> Tensor:
        return self._combine(driver.first_score(own) for driver, own in self._shares(transitions))

    def _reward(self, batch: Transitions) -> Tensor:
        return self._combine(driver.score(own) for driver, own in self._shares(batch))

    def _combine(self, scores: Iterator[Any]) -> Any:
        return sum(math.prod(islice(scores, size)) for size in self.bonus.term_sizes)

    def _shares(self, batch: Transitions) -> Iterator[tuple[BonusDriver, Transitions]]:
        """Each member's driver, with the batch cut down to its own memo and features."""
        memos = batch.memo.split([member.memo_width for member in self.bonus.members], dim=1)
        features: Any = [None] * len(memos)
        if batch.features is not None:
            features = batch.features.split(self.bonus.feature_widths, dim=1)
        for driver, memo, own in zip(self.drivers, memos, features, strict=True):
            yield driver, batch._replace(memo=memo, features=own)
