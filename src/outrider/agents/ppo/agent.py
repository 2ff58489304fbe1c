"""PPO with a value for each stream of reward. V-trace corrects for steps that another took."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from outrider.accel.graphed import Graphed
from outrider.agents.base import Metrics, OnPolicyAgent, Prediction, RewardStream
from outrider.agents.network import NetworkSpec
from outrider.agents.ppo.network import ActorCritic
from outrider.agents.ppo.settings import PPOSettings
from outrider.core.transitions import Rollout
from outrider.equations.distributions import Gaussian
from outrider.equations.losses import clipped_surrogate, imitation_loss, standardised
from outrider.equations.returns import vtrace
from outrider.networks.optimiser import Adam
from outrider.run.modes import Role

# The most bytes of observations that one forward pass outside of training takes.
PASS_BYTES = 2**23
# Once a task is solved, the advantages are only errors in the values. Scaled up to 1, they would
# push the policy about until it broke. So they are never divided by less than this share of the
# root mean square of the task's rewards.
LEAST_SPREAD = 0.1


class PPO(OnPolicyAgent):
    Settings, Network = PPOSettings, ActorCritic
    settings: PPOSettings
    network: ActorCritic
    saved = ("memory", "acting_memory")

    def __init__(self, spec: NetworkSpec, role: Role, seed: int):
        super().__init__(spec, role, seed)
        settings = self.settings
        self.optimiser = Adam(
            self.network.parameters(), settings.lr, settings.max_grad_norm, settings.adam_eps
        )
        # A recurrent policy's memory as the rollout began, and as it is now.
        self.memory = self.network.initial_memory(settings.num_envs)
        self.acting_memory = self.memory.clone()
        self._sample = Graphed(self.network.sample, spec.encoder is None)
        self._update = Graphed(self._gradient_step, spec.encoder is None)
        self._imitate = Graphed(self._imitation_step, spec.encoder is None)

    def act(self, obs: Tensor, starts: NDArray, envs: slice) -> NDArray:
        noise = self.network.noise(len(starts), self.rng)
        if not self.settings.recurrent:
            return self._sample.on_arrays(self.device, obs, noise)[0].copy()
        memory = self.acting_memory[envs]
        drawn, first = (torch.from_numpy(array).to(self.device) for array in (noise, starts[None]))
        actions, memory[:] = self._sample(obs, drawn, memory, first)
        return actions.cpu().numpy()

    @torch.no_grad()
    def predict(self, rollout: Rollout) -> Prediction:
        network, steps = self.network, rollout.transitions
        length, num_envs = steps.done.shape
        pieces = [
            *steps.obs.split(max(1, PASS_BYTES // steps.obs[0].nbytes)),
            rollout.following[None],
        ]
        starts = torch.from_numpy(rollout.starts).to(self.device).split([len(p) for p in pieces])
        passes, memories = [], [self.memory[None]]
        for obs, first in zip(pieces, starts, strict=True):
            outputs, values, after = network.forward(obs.flatten(0, 1), memories[-1][-1], first)
            passes.append((outputs, values))
            memories.append(after.unflatten(0, first.shape))
        outputs, values = (torch.cat(column) for column in zip(*passes, strict=True))
        values = network.scaled(values).unflatten(0, (length + 1, num_envs))
        before = torch.cat(memories)[:-1]
        self.memory, self.acting_memory = before[-1].clone(), before[-1].clone()

        # An episode that timed out goes on, in value, from its true last observation.
        final_values = values[1:].clone()
        t, env = np.nonzero(steps.done & ~steps.terminated)
        if len(t):
            cut_values = network.forward(steps.next_obs[t, env], before[t + 1, env])[1]
            final_values[t, env] = network.scaled(cut_values)
        policy = network.policy(outputs[:-num_envs])
        log_probs = policy.log_prob(steps.action.flatten(0, 1)).view(length, num_envs)
        distributions = policy.parameters.unflatten(0, (length, num_envs))
        return Prediction(log_probs, distributions, values[:-1], final_values, values[1:], before)

    def learn(
        self,
        rollout: Rollout,
        streams: list[RewardStream],
        own: Prediction,
        behaviour: Prediction,
        barrier: float,
    ) -> Metrics:
        settings, network, steps = self.settings, self.network, rollout.transitions
        rho = (own.log_probs - behaviour.log_probs).clamp(max=0).exp()
        targets, advantages = self.targets_and_advantages(streams, own, rho)
        explained = 1 - (targets - own.values).var(dim=(0, 1)).sum() / targets.var(dim=(0, 1)).sum()
        if settings.normalize_advantages:
            # The mean is weighted by ρ, as the gradient is. If it were left below zero, the policy
            # would flee to whichever actions the other one never takes.
            rewards = np.sqrt(np.square(streams[0].rewards).mean()) if self.role.extrinsic else 0
            advantages = standardised(advantages, rho, LEAST_SPREAD * float(rewards))
        advantages = settings.advantage_scale * rho * advantages
        if settings.rescale_values:
            network.rescale(targets.flatten(0, 1))
        targets = (targets - network.value_centre) / network.value_scale

        weight = torch.tensor(barrier, device=self.device)
        columns = (
            steps.obs,
            steps.action,
            own.log_probs,
            behaviour.distributions,
            advantages,
            targets,
        )
        for batch in self._minibatches(columns, own.memories, rollout.starts):
            metrics = self._update(weight, *batch)
        return metrics | {"explained_variance": explained}

    def targets_and_advantages(
        self, streams: list[RewardStream], own: Prediction, rho: Tensor
    ) -> tuple[Tensor, Tensor]:
        """[T, N, streams] value targets, and the [T, N] weighted sum of the streams' advantages."""
        values, final, following = (
            column.movedim(-1, 0).contiguous().cpu().numpy()
            for column in (own.values, own.final_values, own.following_values)
        )
        targets, total = np.zeros(own.values.shape, np.float32), np.zeros(rho.shape, np.float32)
        for index, stream in enumerate(streams):
            targets[..., index], advantages = vtrace(
                stream.rewards.astype(np.float32),
                values[index],
                np.where(stream.ends, final[index], following[index]),
                stream.discounts,
                ~stream.ends,
                rho.cpu().numpy(),
                self.settings.gae_lambda,
            )
            total += stream.weight * advantages
        return torch.from_numpy(targets).to(self.device), torch.from_numpy(total).to(self.device)

    def _minibatches(
        self, columns: tuple[Tensor, ...], memories: Tensor, starts: NDArray
    ) -> Iterator[list[Tensor]]:
        """Each epoch's shuffled steps. A recurrent policy gets sequences of them, with the memory
        that each began with.
        """
        settings, (length, num_envs) = self.settings, columns[0].shape[:2]
        flat = [column.flatten(0, 1) for column in columns]
        span = np.gcd(length, settings.sequence_length) if settings.recurrent else 1
        firsts = np.arange(length * num_envs).reshape(length, num_envs)[::span].ravel()
        onward = num_envs * np.arange(span)[:, None]
        n_batches = int(np.clip(round(length * num_envs / settings.batch_size), 1, len(firsts)))
        for _ in range(settings.epochs):
            for chosen in np.array_split(self.rng.permutation(firsts), n_batches):
                rows = chosen + onward
                index = torch.from_numpy(rows.ravel()).to(self.device)
                batch = [column.index_select(0, index) for column in flat]
                if settings.recurrent:
                    batch.append(memories.flatten(0, 1)[index[: len(chosen)]])
                    batch.append(torch.from_numpy(starts.take(rows)).to(self.device))
                yield batch

    def _gradient_step(
        self,
        barrier: Tensor,
        obs: Tensor,
        actions: Tensor,
        old_log_probs: Tensor,
        behaviour: Tensor,
        advantages: Tensor,
        targets: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> Metrics:
        settings = self.settings
        outputs, values, _ = self.network.forward(obs, memory, starts)
        policy = self.network.policy(outputs)
        # The clip is around this policy's own last weights, whoever acted. Another's acting is
        # corrected for by the ρ in `advantages`.
        log_ratios, entropy = policy.log_prob(actions) - old_log_probs, policy.entropy()
        surrogate = clipped_surrogate(log_ratios, advantages, settings.clip)
        if self.role.explores:
            objective = surrogate.add(entropy, alpha=settings.entropy)
            if settings.barrier:
                objective = objective - barrier * policy.barrier()
        else:
            # The data says nothing about actions that the explorer never takes, so keep off them.
            objective = surrogate.sub(policy.kl(behaviour), alpha=settings.exploiter_kl)
        if settings.overshoot and isinstance(policy, Gaussian):
            overshoot = policy.overshoot(self.network.bounded)
            objective = objective.sub(overshoot, alpha=settings.overshoot)
        value_loss = functional.mse_loss(values, targets) * values.shape[1]
        loss = settings.value_weight * value_loss - objective.mean()
        self.optimiser.minimise(loss)
        parts = {"loss": loss, "policy_loss": -surrogate, "value_loss": value_loss}
        parts |= {"entropy": entropy, "kl": log_ratios.square() / 2}
        return {name: part.detach() for name, part in parts.items()}

    def clone(self, rollout: Rollout, own: Prediction) -> None:
        columns = rollout.transitions.obs, rollout.transitions.action
        for obs, actions, *sequences in self._minibatches(columns, own.memories, rollout.starts):
            policy = self.network.policy(self.network.forward(obs, *sequences)[0])
            self.optimiser.minimise(-policy.log_prob(actions).mean())

    def imitate(
        self, obs: Tensor, actions: Tensor, memories: Tensor, returns: Tensor, weights: Tensor
    ) -> Tensor:
        return self._imitate(obs, actions, memories, returns, weights)

    def _imitation_step(
        self, obs: Tensor, actions: Tensor, memories: Tensor, returns: Tensor, weights: Tensor
    ) -> Tensor:
        network = self.network
        outputs, values, _ = network.forward(obs, memories)
        policy = network.policy(outputs)
        returns = (returns - network.value_centre[0]) / network.value_scale[0]
        loss, gains = imitation_loss(
            policy.log_prob(actions), policy.entropy(), values[:, 0], returns, weights
        )
        self.optimiser.minimise(loss)
        return gains
