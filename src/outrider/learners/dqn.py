"""DQN with double Q-learning and n-step returns. Replay holds extrinsic rewards only, and the
bonus is computed afresh for each sample.
"""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from outrider.accel.graphed import Graphed
from outrider.bonuses.driver import BonusDriver
from outrider.core.settings import DQNSettings
from outrider.core.transitions import Transitions
from outrider.learners.collector import Collector
from outrider.learners.learner import Blueprint, Learner, Network
from outrider.learners.replay import Replay
from outrider.networks.encoder import ACTIVATIONS, MLP
from outrider.networks.optimiser import Adam
from outrider.networks.state import Modules, seeded

# Steps between additions to replay. The batches for this many steps are drawn together, so that
# the bonus and the target network each run once on a large batch instead of often on small ones.
CYCLE = 64


def rollout_length(settings: DQNSettings) -> int:
    return max(1, CYCLE // settings.num_envs)


class QNetwork(Network):
    def __init__(self, blueprint: Blueprint):
        super().__init__(blueprint)
        self.encoder = self.new_encoder(blueprint)
        self.activation = ACTIVATIONS[blueprint.settings.activation]
        self.head = MLP([self.encoder.width, blueprint.actions.n_features], last_gain=0.01)

    def forward(self, rows: Tensor) -> Tensor:
        return self.head.forward(self.activation(self.encoder.forward(self.inputs.forward(rows))))

    def appraise(self, rows: Tensor) -> Tensor:
        return self(rows)

    def choose(
        self, rows: Tensor, memory: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        return self(rows).argmax(dim=1, keepdim=True), memory


class QLearner(nn.Module):
    """One Q-function, of the reward `extrinsic_weight`·r_e + `intrinsic_weight`·r_i."""

    def __init__(self, blueprint: Blueprint, extrinsic_weight: float, intrinsic_weight: float):
        super().__init__()
        settings = blueprint.settings
        # Scaling both rewards changes no greedy action, and keeps values learnable at a large β.
        scale = max(extrinsic_weight, intrinsic_weight) or 1.0
        self.weights = extrinsic_weight / scale, intrinsic_weight / scale
        self.double_q = settings.double_q
        self.online = QNetwork(blueprint).to(blueprint.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimiser = Adam(self.online.parameters(), settings.lr, settings.max_grad_norm)
        self.update = Graphed(self._update, blueprint.encoder is None)

    def _update(self, obs: Tensor, action: Tensor, next_obs: Tensor, targets: Tensor) -> Tensor:
        """`targets` is R + γⁿ·Q_target(s′, a′) for every a′, shape [batch, actions]."""
        with torch.no_grad():
            best = (self.online.forward(next_obs) if self.double_q else targets).argmax(
                dim=1, keepdim=True
            )
        loss = functional.smooth_l1_loss(
            self.online.forward(obs).gather(1, action), targets.gather(1, best)
        )
        self.optimiser.minimise(loss)
        return loss.detach()


class DQN(Learner):
    def __init__(
        self, blueprint: Blueprint, collector: Collector, bonus: BonusDriver | None, seed: int
    ):
        super().__init__(blueprint, collector, bonus, seed)
        settings, self.n_actions = blueprint.settings, blueprint.actions.n_features
        weights = [(settings.explorer_extrinsic_weight, settings.beta if bonus else 0.0)]
        if settings.decoupled:
            weights.append((1.0, 0.0))
        with seeded(seed):
            # The first acts and the last is evaluated. When integrated, they are one.
            self.agents: Modules[QLearner] = Modules(QLearner(blueprint, *pair) for pair in weights)
        self.replay = Replay(
            blueprint.observations, settings.replay_size, settings.num_envs, collector.length
        )
        self.steps, self.last_copy = 0, 0
        self.random_actions = np.zeros(0, int)
        self._explorer = Graphed(self.agents[0].online.forward, blueprint.encoder is None)
        self._updates = [agent.update for agent in self.agents]
        self.batches: list[tuple[Tensor, ...]] = []

    @property
    def exploiter(self) -> Network:
        return self.agents[-1].online

    def advance(self, count: int) -> None:
        settings, collector = self.settings, self.collector
        for _ in range(count):
            with self.timed("collect"):
                collector.collect(self._act, 1)
            previous, self.steps = self.steps, self.steps + settings.num_envs
            if collector.steps_left == 0:
                self._remember()
            if self.steps > settings.warmup and (self.batches or self.replay.end):
                for _ in range(
                    self.steps // settings.train_every - previous // settings.train_every
                ):
                    self._learn()

    def set_extra_state(self, state: dict) -> None:
        super().set_extra_state(state)
        self.batches = [tuple(part.to(self.device) for part in batch) for batch in self.batches]

    def restart_episodes(self, seed: int) -> None:
        if self.collector.t == 0:
            self.replay.end_episodes()
        super().restart_episodes(seed)

    def _act(self, t: int, envs: slice, obs: NDArray) -> NDArray:
        if t == 0:
            self.random_actions = self._draw_random_actions()
        with torch.inference_mode():
            q = self._explorer(torch.from_numpy(obs).to(self.device))
        chosen = self.random_actions[t]
        return np.where(chosen < 0, q.cpu().numpy().argmax(axis=1, keepdims=True), chosen)

    def _draw_random_actions(self) -> NDArray:
        """ε-greedy's coin tosses for a whole rollout: an action, or −1 to act greedily."""
        settings, shape = self.settings, self.collector.action.shape
        learned_for = self.steps - settings.warmup + settings.num_envs * np.arange(shape[0])
        ends = settings.epsilon, settings.epsilon_final
        epsilon = np.interp(learned_for, (0, settings.epsilon_steps), ends, left=1.0)
        at_random = self.rng.random(shape) < epsilon[:, None, None]
        return np.where(at_random, self.rng.integers(self.n_actions, size=shape), -1)

    def _remember(self) -> None:
        rollout = self.collector.take()
        batch, _ = self.admit(rollout)
        self.replay.add(rollout, self.task_rewards(rollout), batch.memo.cpu().numpy())
        for agent in self.agents:
            agent.online.inputs.update(batch.obs)

    def _learn(self) -> None:
        if not self.batches:
            self.batches = self._draw_batches(max(1, CYCLE // self.settings.train_every))
        obs, action, next_obs, *targets = self.batches.pop()
        with self.timed("update"):
            for update, agent_targets in zip(self._updates, targets, strict=True):
                loss = update(obs, action, next_obs, agent_targets)
                if not self.batches:
                    self.check_finite(loss)

    def _draw_batches(self, count: int) -> list[tuple[Tensor, ...]]:
        """(s, a, s after n steps, each agent's targets) for `count` gradient steps."""
        settings, replay, size = self.settings, self.replay, self.settings.batch_size
        if self.steps - self.last_copy >= settings.target_every:
            self.last_copy = self.steps
            for agent in self.agents:
                agent.target.load_state_dict(agent.online.state_dict())

        envs, chains, memos, within = replay.sample(count * size, settings.n_step, self.rng)
        every_step = Transitions(
            replay.observations(envs, chains["obs"]).to(self.device),
            torch.from_numpy(chains["action"].reshape(-1, 1).copy()).to(self.device),
            replay.observations(envs, chains["next_obs"]).to(self.device),
            memo=torch.from_numpy(memos).flatten(0, 1).to(self.device),
        )
        if self.bonus:
            every_step = self.bonus.with_features(every_step)
        first = every_step.select(slice(0, None, settings.n_step))
        last_obs = every_step.next_obs[settings.n_step - 1 :: settings.n_step]

        def on_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values.astype(np.float32)).to(self.device)

        discounts = on_device(within * settings.gamma ** np.arange(settings.n_step))
        # A time limit cuts the chain but still bootstraps; only termination does not.
        onward = on_device(settings.gamma ** within.sum(axis=1) * ~chains["terminated"][:, -1])
        extrinsic = (discounts * on_device(chains["reward"])).sum(dim=1)
        intrinsic = torch.zeros_like(extrinsic)
        if self.bonus:
            with self.timed("bonus"):
                intrinsic = (discounts * self.bonus.score(every_step).view_as(discounts)).sum(dim=1)
                self.bonus.learn(first)

        columns = [first.obs, first.action, last_obs]
        with torch.no_grad(), self.timed("update"):
            for agent in self.agents:
                reward = agent.weights[0] * extrinsic + agent.weights[1] * intrinsic
                columns.append(reward[:, None] + onward[:, None] * agent.target(last_obs))
        return list(zip(*(column.split(size) for column in columns), strict=True))
