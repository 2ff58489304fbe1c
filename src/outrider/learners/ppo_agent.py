"""One actor-critic trained by PPO, on its own experience or on another policy's."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from outrider.accel.graphed import Graphed
from outrider.core.success import SUCCEEDED
from outrider.learners.actor_critic import ActorCritic
from outrider.learners.advantages import vtrace
from outrider.learners.collector import Rollout
from outrider.learners.learner import Blueprint
from outrider.learners.self_imitation import SelfImitation
from outrider.learners.walked import Walked
from outrider.networks.optimiser import Adam

# The most bytes of observations that one forward pass outside of training takes.
PASS_BYTES = 2**23
# Another policy's action can lie so far into a Gaussian's tail that its ratio would overflow, while
# its ρ is 0.
MAX_LOG_RATIO = 30.0
# Advantages are never divided by less than this share of the rewards' root mean square.
LEAST_SPREAD = 0.1


class RewardStream(NamedTuple):
    """A reward with a value head of its own. The extrinsic one comes first."""

    name: str
    weight: float
    gamma: float
    episodic: bool


class Review(NamedTuple):
    """What the network made of a rollout before learning from it, shape [T, N, ...]."""

    log_probs: Tensor
    distributions: Tensor
    values: Tensor
    final_values: Tensor
    """Of the true successors."""
    following_values: Tensor
    """Of what was observed next, which is a new episode's start where one ended."""
    memories: Tensor
    """Before each step, and after the last."""


class PPOAgent(Walked):
    unsaved = ("streams",)

    def __init__(
        self, blueprint: Blueprint, streams: list[RewardStream], explores: bool, seed: int
    ):
        super().__init__()
        settings = self.settings = blueprint.settings
        self.explores = explores
        imitates = streams[0].name == "extrinsic" and (
            settings.sil if explores else settings.exploiter_sil
        )
        self.streams, self.rng = streams, np.random.default_rng(seed)
        self.network = ActorCritic(blueprint, len(streams)).to(blueprint.device)
        self.optimiser = Adam(
            self.network.parameters(), settings.lr, settings.max_grad_norm, settings.adam_eps
        )
        self.memory = self.network.start(settings.num_envs)
        self.imitation = (
            SelfImitation(blueprint, self.network, self.optimiser) if imitates else None
        )
        self._update = Graphed(self._gradient_step, blueprint.encoder is None)

    @torch.no_grad()
    def review(self, rollout: Rollout) -> Review:
        """The weights have not changed since the rollout began, so for the policy that acted,
        these are its acting probabilities.
        """
        network, (length, num_envs) = self.network, rollout.done.shape
        starts = torch.from_numpy(rollout.starts).to(rollout.obs.device)
        span = max(1, PASS_BYTES // (rollout.obs[0].nbytes))
        passes, memories = [], [self.memory[None]]
        pieces = [*rollout.obs.split(span), rollout.following[None]]
        for rows, piece_starts in zip(pieces, starts.split([len(p) for p in pieces]), strict=True):
            outputs, values, after = network.forward(
                rows.flatten(0, 1), memories[-1][-1], piece_starts
            )
            passes.append((outputs, values))
            memories.append(after.unflatten(0, piece_starts.shape))
        outputs, values = (torch.cat(column) for column in zip(*passes, strict=True))
        values = network.scaled(values).unflatten(0, (length + 1, num_envs))
        before = torch.cat(memories)[:-1]
        self.memory = before[-1].clone()

        final_values = values[1:].clone()
        t, env = np.nonzero(rollout.done & ~rollout.terminated)
        if len(t):
            cut_values = network.forward(rollout.next_obs[t, env], before[t + 1, env])[1]
            final_values[t, env] = network.scaled(cut_values)
        log_probs, _ = network.log_prob_and_entropy(
            outputs[:-num_envs], rollout.action.flatten(0, 1)
        )
        return Review(
            log_probs.view(length, num_envs),
            network.distribution(outputs[:-num_envs]).unflatten(0, (length, num_envs)),
            values[:-1],
            final_values,
            values[1:],
            before,
        )

    def targets_and_advantages(
        self, rollout: Rollout, review: Review, rewards: dict[str, NDArray], ratios: NDArray
    ) -> tuple[NDArray, NDArray]:
        """[T, N, streams] value targets, and the [T, N] weighted sum of the streams' advantages."""
        stops = rollout.done if self.settings.timeout_is_terminal else rollout.terminated
        won = (rollout.outcomes == SUCCEEDED) | (rollout.terminated & (rewards["extrinsic"] > 0))
        targets, total = [], np.zeros(stops.shape, np.float32)
        for index, stream in enumerate(self.streams):
            # A stream that is not episodic runs on through resets, so that dying costs it nothing
            # but the way back. The bonus always runs on through a win, or the agent would put off
            # winning in order to collect more of it.
            ends = rollout.done & stream.episodic & ~(won & (stream.name == "intrinsic"))
            final, following = (
                v[..., index].cpu().numpy() for v in (review.final_values, review.following_values)
            )
            stream_targets, advantages = vtrace(
                rewards[stream.name].astype(np.float32),
                review.values[..., index].contiguous().cpu().numpy(),
                np.where(ends, final, following),
                stream.gamma * ~(stops & ends),
                ~ends,
                ratios,
                self.settings.gae_lambda,
            )
            targets.append(stream_targets)
            total += stream.weight * advantages
        return np.stack(targets, axis=-1), total

    def learn(
        self,
        rollout: Rollout,
        review: Review,
        rewards: dict[str, NDArray],
        acted: Review,
        barrier: float = 0.0,
    ) -> Tensor:
        """Update on a rollout that the policy which `acted` has reviewed too. Returns a loss."""
        settings, network, device = self.settings, self.network, rollout.obs.device
        ratios = (review.log_probs - acted.log_probs).clamp(max=0).exp()
        targets, advantages = (
            torch.from_numpy(array).to(device)
            for array in self.targets_and_advantages(rollout, review, rewards, ratios.cpu().numpy())
        )
        if settings.normalize_advantages:
            # Weighted by ρ, as the gradient is. If the weighted mean were left below zero, the
            # policy would flee to whichever actions the other one never takes.
            advantages = advantages - (ratios * advantages).sum() / (ratios.sum() + 1e-8)
            # Once a task is solved, the advantages are only errors in the values. Scaled up to
            # 1, they would push the policy about until it broke.
            least = LEAST_SPREAD * float(np.sqrt(np.square(rewards["extrinsic"]).mean()))
            least *= self.streams[0].name == "extrinsic"
            advantages = advantages / (advantages.square().mean().sqrt().clamp(min=least) + 1e-8)
        if settings.rescale_values:
            network.rescale(targets.flatten(0, 1))
        targets = (targets - network.value_centre) / network.value_scale
        advantages = settings.advantage_scale * ratios * advantages
        starts = torch.from_numpy(rollout.starts).to(device)
        barrier_weight = torch.tensor(barrier, device=device)
        columns = [
            c.flatten(0, 1)
            for c in (
                rollout.obs,
                rollout.action,
                review.log_probs,
                acted.distributions,
                advantages,
                targets,
            )
        ]

        # A recurrent policy learns on sequences, from the memory that each began with.
        length, num_envs = rollout.done.shape
        span = np.gcd(length, settings.sequence_length) if settings.recurrent else 1
        firsts = np.arange(length * num_envs).reshape(length, num_envs)[::span].ravel()
        onward = num_envs * np.arange(span)[:, None]
        n_batches = int(np.clip(round(length * num_envs / settings.batch_size), 1, len(firsts)))
        for _ in range(settings.epochs):
            for chosen in np.array_split(self.rng.permutation(firsts), n_batches):
                index = torch.from_numpy((chosen + onward).ravel()).to(device)
                batch = [column.index_select(0, index) for column in columns]
                if settings.recurrent:
                    batch.append(review.memories.flatten(0, 1)[index[: len(chosen)]])
                    batch.append(starts.take(index).view(span, -1))
                loss = self._update(barrier_weight, *batch)
        if self.imitation:
            self.imitation.remember(rollout, rewards["extrinsic"], review)
            self.imitation.learn(self.rng)
        return loss

    def _gradient_step(
        self,
        barrier_weight: Tensor,
        rows: Tensor,
        actions: Tensor,
        old_log_probs: Tensor,
        acted: Tensor,
        advantages: Tensor,
        targets: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> Tensor:
        settings = self.settings
        outputs, values, _ = self.network.forward(rows, memory, starts)
        log_probs, entropy = self.network.log_prob_and_entropy(outputs, actions)
        # The clip is around this policy's own last weights, whoever acted. Another's acting is
        # corrected for by the ρ in `advantages`.
        ratio = (log_probs - old_log_probs).clamp(max=MAX_LOG_RATIO).exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        surrogate = torch.minimum(ratio * advantages, clipped * advantages)
        value_error = functional.mse_loss(values, targets) * len(self.streams)
        if self.explores:
            objective = surrogate.add(entropy, alpha=settings.entropy)
            if settings.barrier:
                objective = objective - barrier_weight * self.network.barrier(outputs)
        else:
            # The data says nothing about actions that the explorer never takes, so keep off them.
            objective = surrogate.sub(
                self.network.divergence(outputs, acted), alpha=settings.exploiter_kl
            )
        if settings.overshoot and not self.network.choices:
            objective = objective.sub(self.network.overshoot(outputs), alpha=settings.overshoot)
        loss = settings.value_weight * value_error - objective.mean()
        self.optimiser.minimise(loss)
        return loss.detach()
