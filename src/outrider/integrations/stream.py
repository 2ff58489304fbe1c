"""A bonus fed one step at a time."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import NDArray

from outrider.bonuses.bonus import Bonus, add_rollout
from outrider.bonuses.factory import BonusLike, make_bonus
from outrider.core.checks import check_range
from outrider.core.errors import UsageError
from outrider.core.transitions import Transitions
from outrider.networks.layout import as_array

DEFAULT_BETA = 0.01
LEARN_EVERY = 256


def stacked(steps: Sequence[Any]) -> Any:
    """Alike values, or dictionaries and tuples of them, along a new leading axis."""
    first = steps[0]
    if isinstance(first, Mapping):
        return {key: stacked([step[key] for step in steps]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(stacked, zip(*steps, strict=True)))
    return None if first is None else np.array(steps)


def copied_actions(actions: Any, num_envs: int) -> NDArray:
    """A row for each environment. Take it before the step, which may change actions in place."""
    return as_array(actions).reshape(num_envs, -1).copy()


def overwrite(batch: Any, row: int | NDArray, observation: Any) -> None:
    """Put observations into rows of a batch. MiniGrid's sentences are left as they are."""
    if isinstance(batch, np.ndarray):
        batch[row] = observation
    elif isinstance(batch, Mapping):
        for key in batch:
            overwrite(batch[key], row, observation[key])
    elif not isinstance(observation, str):
        for inner, own in zip(batch, observation, strict=True):
            overwrite(inner, row, own)


class BonusStream:
    """Scores steps whenever asked, but learns in batches, since tiny updates are slow and noisy."""

    def __init__(
        self,
        bonus: BonusLike | Bonus,
        beta: float,
        observation_space: Space,
        action_space: Space,
        num_envs: int,
        horizon: int | None,
        options: dict[str, Any],
    ):
        check_range("beta", beta, 0, 1e12)
        if not isinstance(bonus, Bonus):
            options = {"horizon": horizon, **options} if horizon else options
            bonus = make_bonus(bonus, observation_space, action_space, num_envs, **options)
        elif options:
            raise UsageError(
                f"A bonus that is already made takes no options, but got {sorted(options)}."
            )
        self.bonus, self.driver = bonus, bonus.new_driver()
        self.beta, self.obs = beta, None
        self._unscored: list[tuple[Any, ...]] = []
        self._unlearned: list[Transitions] = []
        self._n_unlearned = 0

    def start(self, obs: Any, which: NDArray | None = None) -> None:
        """The environments, or `which` of them, have been reset."""
        self.obs = copy.deepcopy(obs)  # an environment may write its next one into the same array
        self.driver.restart_episodes(which)

    def start_some(self, obs: Any, which: NDArray) -> None:
        """Like `start`, where `obs` has rows only for the environments that were reset."""
        overwrite(self.obs, which, obs)
        self.driver.restart_episodes(which)

    def add(
        self,
        action: NDArray,
        obs: Any,
        reward: Any,
        done: NDArray,
        finals: dict[int, Any],
        valid: NDArray | None = None,
    ) -> None:
        """Note one step. `finals` has the true successors where `obs` starts a new episode."""
        previous, self.obs = self.obs, copy.deepcopy(obs)
        successors = copy.deepcopy(obs) if finals else self.obs
        for env, final in finals.items():
            overwrite(successors, env, final)
        self._unscored.append(
            (
                previous,
                action,
                successors,
                done.copy(),
                valid,
                None,
                np.array(reward, float).reshape(done.shape),
            )
        )

    @property
    def is_due_to_learn(self) -> bool:
        """Whether `score` would now end with an update."""
        unscored = len(self._unscored) * self.bonus.context.num_envs
        return self._n_unlearned + unscored >= LEARN_EVERY

    def score(self) -> NDArray:
        """β·r_i of the [T, N] steps that were added since the last call."""
        steps, self._unscored = self._unscored, []
        batch, scores = add_rollout(self.driver, *stacked(steps))
        if batch is not None:
            self._learn(batch)
        return self.beta * scores

    def _learn(self, batch: Transitions) -> None:
        self._unlearned.append(batch)
        self._n_unlearned += len(batch.obs)
        if self._n_unlearned < LEARN_EVERY:
            return
        if len(self._unlearned) > 1:
            # Frozen features go stale as the input statistics move, so they are dropped.
            columns = zip(
                *((b.obs, b.action, b.next_obs, b.memo) for b in self._unlearned), strict=True
            )
            obs, action, next_obs, memo = map(torch.cat, columns)
            batch = Transitions(obs, action, next_obs, memo=memo)
        self._unlearned, self._n_unlearned = [], 0
        self.driver.learn(batch)
