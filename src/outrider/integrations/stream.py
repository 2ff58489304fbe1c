"""A bonus fed one step at a time."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import NDArray

from outrider.bonuses.base import Batch, Bonus
from outrider.bonuses.factory import BonusLike, make_bonus
from outrider.core.errors import UsageError
from outrider.core.settings import check_range

DEFAULT_BETA = 0.01
LEARN_EVERY = 256


def with_axis(values: Any) -> Any:
    """The values with a leading axis of length 1."""
    if isinstance(values, Mapping):
        return {key: with_axis(inner) for key, inner in values.items()}
    if isinstance(values, tuple):
        return tuple(map(with_axis, values))
    return None if values is None else np.asarray(values)[None]


def overwrite(batch: Any, row: int, observation: Any) -> None:
    """Put one observation into a batch of them. MiniGrid's sentences are left as they are."""
    if isinstance(batch, np.ndarray):
        batch[row] = observation
    elif isinstance(batch, Mapping):
        for key in batch:
            overwrite(batch[key], row, observation[key])
    elif not isinstance(observation, str):
        for inner, own in zip(batch, observation, strict=True):
            overwrite(inner, row, own)


class BonusStream:
    """Scores every step at once, but learns in batches, since tiny updates are slow and noisy."""

    def __init__(
        self,
        bonus: BonusLike | Bonus,
        beta: float,
        observation_space: Space,
        action_space: Space,
        num_envs: int,
        limit: int | None,
        options: dict[str, Any],
    ):
        check_range("beta", beta, 0, 1e12)
        if not isinstance(bonus, Bonus):
            options = {"horizon": limit, **options} if limit else options
            bonus = make_bonus(bonus, observation_space, action_space, num_envs, **options)
        elif options:
            raise UsageError(
                f"A bonus that is already made takes no options, but got {sorted(options)}."
            )
        self.bonus, self.beta, self.obs = bonus, beta, None
        self._waiting: list[Batch] = []

    def start(self, obs: Any, which: NDArray | None = None) -> None:
        """The environments, or `which` of them, have been reset."""
        self.obs = copy.deepcopy(obs)  # an environment may write its next one into the same array
        self.bonus.restart_episodes(which)

    def step(
        self,
        action: Any,
        obs: Any,
        done: NDArray,
        finals: dict[int, Any],
        valid: NDArray | None = None,
    ) -> NDArray:
        """β·r_i of one step. `finals` has the true successors where `obs` starts a new episode."""
        previous, self.obs = self.obs, copy.deepcopy(obs)
        successors = copy.deepcopy(obs) if finals else self.obs
        for env, final in finals.items():
            overwrite(successors, env, final)
        transition: Any = with_axis((previous, np.array(action), successors, done, valid))
        batch, scores = self.bonus.ingest(*transition)
        if batch is not None:
            # Frozen features go stale as the input statistics move, so they are not kept.
            self._waiting.append(Batch.of(*batch[:4]))
        if len(self._waiting) * len(done) >= LEARN_EVERY:
            self.bonus.learn(Batch(*map(torch.cat, zip(*self._waiting, strict=True))))
            self._waiting.clear()
        return self.beta * scores[0]
