"""A bonus fed one step at a time."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import NDArray

from outrider.bonuses.bonus import Bonus, add_packed
from outrider.bonuses.factory import BonusLike, make_bonus
from outrider.core.checks import check_range
from outrider.core.errors import UsageError
from outrider.core.transitions import Transitions
from outrider.networks.layout import as_array

DEFAULT_BETA = 0.01
LEARN_EVERY = 256


def bonus_for(
    bonus: BonusLike | Bonus, spaces: tuple[Space, Space], options: dict[str, Any], **defaults: Any
) -> Bonus:
    """The user's bonus, made with their `options` unless it is made already."""
    if not isinstance(bonus, Bonus):
        known = {key: value for key, value in defaults.items() if value is not None}
        bonus = make_bonus(bonus, *spaces, **known | options)
    elif options:
        raise UsageError(f"A bonus that is already made takes no options, but got {[*options]}.")
    if (made_for := bonus.context.num_envs) != defaults["num_envs"]:
        raise UsageError(f"The bonus was made for num_envs={made_for}, not {defaults['num_envs']}.")
    return bonus


class BonusStream:
    """Scores steps whenever asked, but learns in batches, since tiny updates are slow and noisy.

    `lead` is the observations' leading shape: (num_envs,), or () for a single environment.
    """

    def __init__(self, bonus: Bonus, beta: float, lead: tuple[int, ...]):
        check_range("beta", beta, 0, 1e12)
        self.bonus, self.driver, self.beta, self.lead = bonus, bonus.new_driver(), beta, lead
        self.obs = bonus.context.observations.blank(bonus.context.num_envs)
        self._unscored: list[tuple[Any, ...]] = []
        self._finals: dict[int, Any] = {}
        self._unlearned: list[Transitions] = []
        self._n_unlearned = 0

    def start(self, obs: Any, which: NDArray | None = None, only_those: bool = False) -> None:
        """The environments, or `which` of them, were reset. `obs` may have `only_those` rows."""
        if which is not None and only_those:
            self.obs[which] = self._packed(obs, (int(which.sum()),))
        else:
            self.obs = self._packed(obs, self.lead).copy()
        self.driver.restart_episodes(which)

    def choose(self, action: Any) -> None:
        """Note the action before the step, since an environment may change it in place."""
        self._action = as_array(action).reshape(len(self.obs), -1).copy()

    def add(self, obs: Any, reward: Any, done: Any, finals: dict, valid: Any = None) -> None:
        """Note the step. `finals` has the true successors where `obs` starts a new episode."""
        for env, final in finals.items():
            self._finals[len(self._unscored) * len(self.obs) + env] = deepcopy(final)
        reward, done = np.array(reward, float).ravel(), np.array(done).ravel()
        # An environment may write its next observation into the same array.
        self._unscored.append((deepcopy(obs), self._action, reward, done, valid))

    @property
    def is_due_to_learn(self) -> bool:
        """Whether `score` would now end with an update."""
        return self._n_unlearned + len(self._unscored) * len(self.obs) >= LEARN_EVERY

    def score(self) -> NDArray:
        """β·r_i of the [T, N] steps that were added since the last call."""
        (obs, action, reward, done, valid), self._unscored = _stacked(self._unscored), []
        next_obs = self._packed(obs, (len(done), *self.lead))
        obs, self.obs = np.split(np.vstack([self.obs, next_obs]), [len(next_obs)])
        finals, self._finals = self._finals, {}
        if finals:
            next_obs[[*finals]] = self._packed(_stacked([*finals.values()]), (len(finals),))
        packed = [obs, self.bonus.context.actions.pack(action, done.shape), next_obs]
        columns = {"reward": reward, "done": done, "valid": valid}
        batch, scores = add_packed(self.driver, packed, done.shape, **columns)
        if batch is not None:
            self._learn(batch)
        return self.beta * scores

    def _packed(self, obs: Any, lead: tuple[int, ...]) -> NDArray:
        return self.bonus.context.observations.pack(obs, lead)

    def _learn(self, batch: Transitions) -> None:
        self._unlearned.append(batch)
        self._n_unlearned += len(batch.obs)
        if self._n_unlearned < LEARN_EVERY:
            return
        if len(self._unlearned) > 1:
            # Frozen features go stale as the input statistics move, so they are dropped.
            kept = [(b.obs, b.action, b.next_obs, b.memo) for b in self._unlearned]
            obs, action, next_obs, memo = map(torch.cat, zip(*kept, strict=True))
            batch = Transitions(obs, action, next_obs, memo=memo)
        self._unlearned, self._n_unlearned = [], 0
        self.driver.learn(batch)


def _stacked(steps: Sequence[Any]) -> Any:
    """Alike values, or dictionaries and tuples of them, along a new leading axis."""
    first = steps[0]
    if isinstance(first, Mapping):
        return {key: _stacked([step[key] for step in steps]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_stacked, zip(*steps, strict=True)))
    return None if first is None else np.array(steps)
