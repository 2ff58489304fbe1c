"""Running a bonus over batches of any size: numbering steps, scaling rewards, and training.

`add` calls a bonus's `observe` and `reward` once for each real transition. `score` calls `reward`
again whenever replay samples the transition, and `learn` minimises `loss`.
"""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.accel.graphed import Graphed
from outrider.bonuses.base import BaseBonus
from outrider.bonuses.options import LearningOptions
from outrider.bonuses.parts.scale import Scale
from outrider.bonuses.parts.slices import in_slices
from outrider.core.jit import entry
from outrider.core.transitions import Transitions
from outrider.networks.attributes import is_built_in


class BonusDriver(nn.Module):
    """What a learner holds. Its transitions lie along one axis, and are packed.

    All of its state is kept in the bonus, so the two have one and the same `state_dict`.
    """

    def __init__(self, bonus: BaseBonus):
        super().__init__()
        self.bonus = bonus
        is_recorded = bonus.capturable and is_built_in(bonus) and bonus.context.private
        self._recorded_update = Graphed(self._update, is_recorded)

    @property
    def scale(self) -> Scale:
        return self.bonus.scale

    @torch.no_grad()
    def add(self, transitions: Transitions, scored: bool = True) -> tuple[Transitions, Tensor]:
        """Show the bonus real transitions, in the order in which they happened.

        Returns them with their `step` and `memo`, and their scaled bonuses. If they are `scored`
        they have their `features` too, and otherwise the bonuses are zeros.
        """
        self.bonus.inputs.check_stacks(transitions.obs, transitions.next_obs, transitions.done)
        step = number_steps(self.bonus.elapsed, transitions.env, transitions.done)
        transitions = transitions._replace(step=step)
        transitions = transitions._replace(memo=self.observe(transitions))
        if not scored:
            return transitions, torch.zeros(len(step), device=self.bonus.device)
        transitions = self.with_features(transitions)
        return transitions, self.first_score(transitions)

    def observe(self, arrivals: Transitions) -> Tensor:
        """The [batch, k] memos of transitions whose steps are numbered."""
        bonus, horizon = self.bonus, self.bonus.context.horizon
        if bonus.needs_horizon(arrivals) and (arrivals.step == horizon + 1).any():
            warnings.warn(
                f"An episode has passed the horizon of {horizon:,} steps, on which "
                f"{type(bonus).__name__} depends. Set horizon to the longest episode's length.",
                stacklevel=1,
            )
        memo = torch.cat([memo_of(bonus, piece) for piece in bonus.fit_inputs(arrivals)])
        bonus.memo_width = memo.shape[1]
        return memo

    def with_features(self, transitions: Transitions) -> Transitions:
        """Compute the frozen networks' outputs once, for all uses until the next `add`."""
        features = in_slices(self.bonus.frozen_features, _as_replayed(transitions))
        return transitions._replace(features=features)

    def first_score(self, transitions: Transitions) -> Tensor:
        """The scaled bonuses of transitions that were just observed. They update the scale."""
        raw, env = self._first_reward(transitions), transitions.env
        if raw.shape != env.shape:
            raise ValueError(f"reward returned the shape {tuple(raw.shape)}, not {env.shape}.")
        return torch.from_numpy(self.scale.update(raw.cpu().numpy(), env)).to(raw.device)

    def score(self, transitions: Transitions) -> Tensor:
        """The scaled bonuses of transitions that were added earlier, as they stand today."""
        return in_slices(self._reward, _as_replayed(transitions)) / self.scale.divisor

    def score_first_visits(self, obs: Tensor, action: Tensor, next_obs: Tensor) -> Tensor:
        """What each move would earn if it were new to its episode. Nothing is observed."""
        if not self.scale.count:
            return torch.zeros(len(obs), device=obs.device)
        memo = self.bonus.first_visit_memo(obs, next_obs)
        return self.score(Transitions(obs, action, next_obs, memo=memo))

    @torch.inference_mode(False)  # It learns even where the caller's loop is only acting.
    def learn(self, transitions: Transitions) -> None:
        """Update the bonus on shuffled minibatches of transitions that were added."""
        bonus, size = self.bonus, len(transitions.obs)
        if not bonus.optimiser.trained and type(bonus).update is BaseBonus.update:
            return
        options = bonus.options if isinstance(bonus.options, LearningOptions) else LearningOptions()
        n_batches = max(1, round(size / options.batch_size))
        n_used = max(n_batches, round(options.fraction * size))
        columns = [transitions.obs, transitions.action, transitions.next_obs, transitions.memo]
        if transitions.features is not None:
            columns.append(transitions.features)
        for _ in range(options.epochs):
            order = torch.from_numpy(bonus.rng.permutation(size)[:n_used]).to(bonus.device)
            for rows in order.tensor_split(n_batches):
                self._recorded_update(*(column.index_select(0, rows) for column in columns))

    def restart_episodes(self, which: NDArray | None = None) -> None:
        """Call this after resetting environments, or a mask of them, in mid-episode."""
        self.bonus.elapsed[... if which is None else which] = 0

    def _first_reward(self, transitions: Transitions) -> Tensor:
        return self.bonus.first_reward(_as_replayed(transitions))

    def _reward(self, batch: Transitions) -> Tensor:
        return self.bonus.reward(self._completed(batch))

    @torch.enable_grad()
    def _update(
        self, obs: Tensor, action: Tensor, next_obs: Tensor, memo: Tensor, features: Any = None
    ) -> None:
        batch = Transitions(obs, action, next_obs, memo=memo, features=features)
        self.bonus.update(self._completed(batch))

    def _completed(self, batch: Transitions) -> Transitions:
        if batch.features is not None:
            return batch
        return batch._replace(features=self.bonus.frozen_features(batch))

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.bonus.state_dict(*arguments, **keywords)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        # PyTorch loads the bonus next, as a child, and looks for its keys under that name.
        own = {key: state.pop(key) for key in list(state) if key.startswith(prefix)}
        state.update({f"{prefix}bonus.{key.removeprefix(prefix)}": own[key] for key in own})


def memo_of(bonus: BaseBonus, arrivals: Transitions) -> Tensor:
    """What `observe` returns, as [batch, k] floats."""
    memo, size = bonus.observe(arrivals), len(arrivals.env)
    memo = torch.zeros(size, 0) if memo is None else torch.as_tensor(memo).reshape(size, -1)
    return memo.to(bonus.device, torch.float32)


def _as_replayed(batch: Transitions) -> Transitions:
    """Only the columns that replay keeps, so that `reward` sees the same with every learner."""
    return Transitions(
        batch.obs, batch.action, batch.next_obs, memo=batch.memo, features=batch.features
    )


@entry
def number_steps(elapsed: NDArray, env: NDArray, done: NDArray) -> NDArray:
    """Each row's number in its episode. `elapsed` carries each environment's between calls."""
    numbers = np.zeros(len(env), np.int64)
    for row in range(len(env)):
        numbers[row] = elapsed[env[row]] + 1
        elapsed[env[row]] = 0 if done[row] else numbers[row]
    return numbers
