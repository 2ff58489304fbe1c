"""Self-imitation learning (Oh et al., 2018): replay the actions that did better than expected."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.accel.graphed import Graphed
from outrider.core.success import ENDED, SUCCEEDED, UNFINISHED
from outrider.learners.actor_critic import ActorCritic
from outrider.learners.collector import Rollout
from outrider.learners.learner import Blueprint
from outrider.learners.walked import Walked
from outrider.networks.optimiser import Adam

if TYPE_CHECKING:
    from outrider.learners.ppo_agent import Review

PRIORITY_EXPONENT, WEIGHT_EXPONENT, LEAST_PRIORITY = 0.6, 0.1, 1e-6
ENTROPY_WEIGHT, VALUE_WEIGHT, LEAST_DIVISOR = 0.01, 0.005, 64
SPARE_ROLLOUTS = 65
# The most memory for the observations of episodes that have not ended.
UNFINISHED_BYTES = 2**29


def imitation_loss(
    log_probs: Tensor, entropy: Tensor, values: Tensor, returns: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss, and Δ = clip(R − V, 0, 1). Where R ≤ V there is no gradient."""
    gains = (returns - values.detach()).clamp(0, 1)
    better = gains > 0
    losses = -gains * (log_probs + VALUE_WEIGHT * values) - ENTROPY_WEIGHT * entropy * better
    return (weights * losses).sum() / better.sum().clamp(min=LEAST_DIVISOR), gains


def _gradient_step(
    network: ActorCritic,
    optimiser: Adam,
    rows: Tensor,
    actions: Tensor,
    memory: Tensor,
    returns: Tensor,
    weights: Tensor,
) -> Tensor:
    outputs, values, _ = network.forward(rows, memory)
    loss, gains = imitation_loss(
        *network.log_prob_and_entropy(outputs, actions),
        values[:, 0],
        (returns - network.value_centre[0]) / network.value_scale[0],
        weights,
    )
    optimiser.minimise(loss)
    return gains


class SelfImitation(Walked):
    """A ring of steps and their extrinsic returns, from episodes that succeeded, were paid, or
    ended their costs.
    """

    def __init__(self, blueprint: Blueprint, network: ActorCritic, optimiser: Adam):
        super().__init__()
        self.device = blueprint.device
        step = functools.partial(_gradient_step, network, optimiser)
        self._update = Graphed(step, blueprint.encoder is None)
        self.settings = blueprint.settings
        # For each environment, pieces of its episode so far: rows, actions, memories, rewards.
        self.unfinished: list[list[tuple[Tensor, ...]]] = [
            [] for _ in range(self.settings.num_envs)
        ]
        self.columns: list[Tensor] = []
        self.priorities, self.written = np.zeros(0), 0

    def remember(self, rollout: Rollout, rewards: NDArray, review: Review) -> None:
        memories = review.memories[:-1] * torch.from_numpy(~rollout.starts[:-1, :, None]).to(
            review.memories
        )
        # Of a stack only the newest frame is kept, since the steps before it have the others.
        frames = rollout.obs.chunk(self.settings.frame_stack, dim=2)[-1]
        steps = [part.cpu() for part in (frames, rollout.action, memories)]
        steps.append(torch.from_numpy(rewards))
        # An episode may never end, so beyond a generous share of the ring only its end is kept.
        most_pieces = self.settings.sil_size // rollout.done.size + SPARE_ROLLOUTS
        most_pieces = min(most_pieces, max(2, UNFINISHED_BYTES // frames.nbytes))
        for env, pieces in enumerate(self.unfinished):
            if rollout.starts[0, env]:
                pieces.clear()
            first = 0
            for last in np.flatnonzero(rollout.done[:, env]).tolist():
                earned = np.concatenate(
                    [*(piece[-1] for piece in pieces), rewards[first : last + 1, env]]
                )
                outcome = rollout.outcomes[last, env]
                if outcome in (SUCCEEDED, ENDED) or (outcome != UNFINISHED and earned.max() > 0):
                    pieces.append(tuple(part[first : last + 1, env] for part in steps))
                    stops = rollout.terminated[last, env] or self.settings.timeout_is_terminal
                    self._store(pieces, 0.0 if stops else float(review.final_values[last, env, 0]))
                pieces.clear()
                first = last + 1
            pieces.append(tuple(part[first:, env].clone() for part in steps))
            del pieces[:-most_pieces]

    def _store(self, pieces: list[tuple[Tensor, ...]], final_value: float) -> None:
        size = self.settings.sil_size
        *episode, rewards = (torch.cat(column)[-size:] for column in zip(*pieces, strict=True))
        returns, onward = rewards.tolist(), final_value
        for t in reversed(range(len(returns))):
            returns[t] = onward = returns[t] + self.settings.gamma * onward
        episode.append(torch.tensor(returns))
        if self.settings.frame_stack > 1:
            episode.append(torch.arange(len(returns)))
        if rewards.max() > 0:
            # What came after the last reward led nowhere.
            returns = returns[: int((rewards > 0).nonzero()[-1]) + 1]
            episode = [column[: len(returns)] for column in episode]

        needed = min(self.written + len(returns), size)
        if needed > len(self.priorities):
            extra = min(2 * needed, size) - len(self.priorities)
            blank = [column.new_zeros(extra, *column.shape[1:]) for column in episode]
            self.columns = (
                [torch.cat(pair) for pair in zip(self.columns, blank, strict=True)]
                if self.columns
                else blank
            )
            self.priorities = np.append(self.priorities, np.zeros(extra))
        slots = np.arange(self.written, self.written + len(returns)) % size
        for column, values in zip(self.columns, episode, strict=True):
            column[slots] = values
        self.priorities[slots] = self.priorities.max() or 1.0
        self.written += len(returns)

    def learn(self, rng: np.random.Generator) -> None:
        size = min(self.settings.batch_size, 512)
        for _ in range(self.settings.sil_updates if self.written else 0):
            cumulative = self.priorities.cumsum()
            slots = cumulative.searchsorted(rng.random(size) * cumulative[-1], side="right")
            weights = (self.priorities[slots] / self.priorities[slots].min()) ** -WEIGHT_EXPONENT
            others = (column.numpy()[slots] for column in self.columns[1:4])
            batch = [self._observations(slots), *others, weights.astype("f4")]
            gains = self._update(*(torch.from_numpy(part).to(self.device) for part in batch))
            self.priorities[slots] = gains.cpu().numpy().clip(LEAST_PRIORITY) ** PRIORITY_EXPONENT

    def _observations(self, slots: NDArray) -> NDArray:
        """A stack is rebuilt from the steps before it. An episode's first frame fills the rest."""
        frames, depth = self.columns[0].numpy(), self.settings.frame_stack
        if depth == 1:
            return frames[slots]
        back = np.minimum(np.arange(depth)[::-1], self.columns[4].numpy()[slots, None])
        return frames[(slots[:, None] - back) % len(frames)].reshape(len(slots), -1)
