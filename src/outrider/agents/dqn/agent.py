"""DQN with double Q-learning."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.accel.graphed import Graphed
from outrider.agents.base import Metrics, OffPolicyAgent
from outrider.agents.dqn.settings import DQNSettings
from outrider.agents.network import NetworkSpec, PolicyNetwork
from outrider.core.transitions import Transitions
from outrider.equations.distributions import ILLEGAL
from outrider.equations.losses import double_q_loss
from outrider.networks.encoder import ACTIVATIONS, MLP
from outrider.networks.optimiser import Adam
from outrider.run.modes import Role


class QNetwork(PolicyNetwork):
    def __init__(self, spec: NetworkSpec, role: Role):
        super().__init__(spec, role)
        self.encoder = self.new_encoder()
        self.activation = ACTIVATIONS[spec.settings.activation]
        self.head = MLP([self.encoder.width, spec.actions.n_features], last_gain=0.01)

    def q_values(self, obs: Tensor) -> Tensor:
        hidden = self.activation(self.encoder.forward(self.inputs.forward(obs)))
        return self.masked(self.head.forward(hidden), obs)


class DQN(OffPolicyAgent):
    Settings, Network = DQNSettings, QNetwork
    settings: DQNSettings
    saved = ("last_copy",)

    def __init__(self, spec: NetworkSpec, role: Role, seed: int):
        super().__init__(spec, role, seed)
        self.target, self.last_copy = copy.deepcopy(self.network).requires_grad_(False), 0
        self.optimiser = Adam(
            self.network.parameters(), spec.settings.lr, spec.settings.max_grad_norm
        )
        self._act = Graphed(self._q_values, spec.encoder is None)
        self._update = Graphed(self._gradient_step, spec.encoder is None)

    @property
    def epsilon(self) -> float:
        settings = self.settings
        if self.steps < settings.warmup:
            return 1.0
        progress = min((self.steps - settings.warmup) / settings.epsilon_steps, 1.0)
        return settings.epsilon + progress * (settings.epsilon_final - settings.epsilon)

    def act(self, obs: Tensor, starts: NDArray, envs: slice) -> NDArray:
        (q,) = self._act.on_arrays(self.device, obs)
        coins, options = self.rng.random((2, len(q)))
        legal_so_far = (q > ILLEGAL).cumsum(axis=1)
        at_random = (legal_so_far > options[:, None] * legal_so_far[:, -1:]).argmax(axis=1)
        return np.where(coins < self.epsilon, at_random, q.argmax(axis=1))[:, None]

    def _q_values(self, obs: Tensor) -> tuple[Tensor]:
        return (self.network.q_values(obs),)

    def learn(self, samples: Transitions, rewards: Tensor, discounts: Tensor) -> Metrics:
        if self.steps - self.last_copy >= self.settings.target_every:
            self.target.load_state_dict(self.network.state_dict())
            self.last_copy = self.steps
        targets = rewards[:, None] + discounts[:, None] * self.target.q_values(samples.next_obs)
        columns = samples.obs, samples.action, samples.next_obs, targets
        for batch in zip(*(c.split(self.settings.batch_size) for c in columns), strict=True):
            metrics = self._update(*batch)
        return metrics

    def _gradient_step(
        self, obs: Tensor, actions: Tensor, next_obs: Tensor, targets: Tensor
    ) -> Metrics:
        with torch.no_grad():
            selector = self.network.q_values(next_obs) if self.settings.double_q else targets
        q = self.network.q_values(obs)
        loss = double_q_loss(q, actions, targets, selector)
        self.optimiser.minimise(loss)
        return {"loss": loss.detach(), "q_value": q.detach().gather(1, actions)}
