"""PPO in every mode. When decoupled, each policy learns off-policy from the other's steps."""

from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.accel.graphed import Graphed
from outrider.bonuses.driver import BonusDriver
from outrider.core.settings import PPOSettings
from outrider.core.success import COSTLY, ENDED, PAID, SUCCEEDED, UNFINISHED
from outrider.core.tally import RECENT_EPISODES
from outrider.learners.actor_critic import ActorCritic
from outrider.learners.collector import Collector
from outrider.learners.learner import Blueprint, Learner, Network
from outrider.learners.ppo_agent import PPOAgent, Review, RewardStream
from outrider.networks.state import Modules, seeded

# The shares of recent episodes that must succeed.
BARRIER_ENDS, EXPLORING_FIRST_ENDS = 0.1, 0.5


def streams(settings: PPOSettings) -> list[list[RewardStream]]:
    """Each agent's rewards. The first agent explores and the last is evaluated.

    A reward of no weight gets no head, so β = 0 gives exactly the run with no bonus.
    """
    extrinsic = RewardStream("extrinsic", 1.0, settings.gamma, True)
    intrinsic = RewardStream(
        "intrinsic", settings.beta, settings.intrinsic_gamma, settings.intrinsic_episodic
    )
    explorer = [extrinsic, intrinsic] if settings.beta else [extrinsic]
    if settings.mode == "decoupled-intrinsic":
        explorer = [intrinsic]
    return [explorer, [extrinsic]] if settings.decoupled else [explorer]


def make_network(blueprint: Blueprint) -> Network:
    return ActorCritic(blueprint, len(streams(blueprint.settings)[-1]))


class PPO(Learner):
    def __init__(
        self, blueprint: Blueprint, collector: Collector, bonus: BonusDriver | None, seed: int
    ):
        super().__init__(blueprint, collector, bonus, seed)
        settings = blueprint.settings
        with seeded(seed):
            self.agents: Modules[PPOAgent] = Modules(
                PPOAgent(blueprint, own, explores=index == 0, seed=int(self.rng.integers(2**63)))
                for index, own in enumerate(streams(settings))
            )
        explorer = self.agents[0].network
        self._sample = Graphed(explorer.act, blueprint.encoder is None)
        self.memory = explorer.start(settings.num_envs)
        self._sample_exploiter = Graphed(self.agents[-1].network.act, blueprint.encoder is None)
        self.exploiter_memory = self.agents[-1].network.start(settings.num_envs)
        self.exploitable = False
        self.exploring_first = settings.decoupled and settings.explore_first
        self.explorer_envs = settings.num_envs
        """The rest are the exploiter's. One that never acts can drift away from a goal that it has
        learned, since no step shows it its mistakes.
        """
        self.noise = explorer.noise((collector.length, settings.num_envs), self.rng)
        self.did_well: deque[bool] = deque(maxlen=RECENT_EPISODES)

    @property
    def exploiter(self) -> Network:
        return self.agents[-1].network

    def advance(self, count: int) -> None:
        while count:
            taken = min(count, self.collector.steps_left)
            with self.timed("collect"), torch.no_grad():
                self.collector.collect(self._act, taken)
            count -= taken
            if self.collector.steps_left == 0:
                self._learn()

    def _act(self, t: int, envs: slice, obs: NDArray) -> NDArray:
        given = torch.from_numpy(obs).to(self.device), self.noise[t, envs]

        def sample(policy: Graphed, memory: Tensor) -> NDArray:
            if not self.settings.recurrent:
                return policy(*given)[0].cpu().numpy()
            starts = torch.from_numpy(self.collector.starts[t : t + 1, envs]).to(self.device)
            actions, memory[envs] = policy(*given, memory[envs], starts)
            return actions.cpu().numpy()

        actions = sample(self._sample, self.memory)
        if envs.stop > self.explorer_envs:
            first = max(0, self.explorer_envs - envs.start)
            actions[first:] = sample(self._sample_exploiter, self.exploiter_memory)[first:]
        return actions

    def _learn(self) -> None:
        settings, rollout = self.settings, self.collector.take()
        # An untrained policy is all but uniform, so warming up is only a matter of not learning.
        warming_up = self.collector.steps <= settings.warmup
        batch, bonuses = self.admit(rollout, scored=not warming_up)
        earned, rollout = (
            self.task_rewards(rollout),
            rollout._replace(outcomes=self.outcomes(rollout)),
        )
        # Until then, an exploiter that acted would only waste steps.
        self.exploitable |= _has_an_aim(earned, rollout.terminated, rollout.outcomes)
        success = self._share_doing_well(rollout.outcomes)
        # A bonus soon teaches a policy to shun the actions that seldom do anything, such as
        # dropping a key, and the first reward may need just those. Later the barrier only costs.
        barrier = settings.barrier * max(0.0, 1 - success / BARRIER_ENDS)

        felt = [earned] * len(self.agents)
        self.exploring_first &= not (self.exploitable and success > EXPLORING_FIRST_ENDS)
        if self.exploring_first:
            felt[0] = np.zeros_like(earned)  # errors in valuing mere costs would drown the bonus
        with self.timed("update"):
            reviews = [agent.review(rollout) for agent in self.agents]
            if not warming_up:
                acted = self._as_acted(reviews[0], reviews[-1])
                for agent, review, extrinsic in zip(self.agents, reviews, felt, strict=True):
                    rewards = {"extrinsic": extrinsic, "intrinsic": bonuses}
                    self.check_finite(agent.learn(rollout, review, rewards, acted, barrier))
            for agent in self.agents:
                agent.network.inputs.update(batch.obs)
        if self.bonus and not warming_up:
            with self.timed("bonus"):
                self.bonus.learn(batch)

        if settings.decoupled and self.exploitable:
            self.explorer_envs = settings.num_envs - int(settings.exploit_share * settings.num_envs)
        self.exploiter_memory = self.agents[-1].memory.clone()
        self.noise = self.agents[0].network.noise(rollout.done.shape, self.rng)

    def _as_acted(self, explorer: Review, exploiter: Review) -> Review:
        """In each environment, the probabilities of whichever policy acted there."""

        def joined(first: Tensor, rest: Tensor) -> Tensor:
            return torch.cat([first[:, : self.explorer_envs], rest[:, self.explorer_envs :]], dim=1)

        return explorer._replace(
            log_probs=joined(explorer.log_probs, exploiter.log_probs),
            distributions=joined(explorer.distributions, exploiter.distributions),
        )

    def _share_doing_well(self, outcomes: NDArray) -> float:
        """The share of the last 100 episodes that succeeded or, in a task that shows no success,
        had rewards to learn from. One that merely ended its costs may have done so by dying.
        """
        finished = outcomes[outcomes != UNFINISHED]
        self.did_well.extend(np.isin(finished, (SUCCEEDED, PAID, COSTLY)).tolist())
        return sum(self.did_well) / RECENT_EPISODES


def _has_an_aim(rewards: NDArray, terminated: NDArray, outcomes: NDArray) -> bool:
    """Whether a rollout shows something to exploit: a reward, a success, an end to the costs or,
    where every step costs, a lower cost.
    """
    if rewards.max() > 0 or np.isin(outcomes, (SUCCEEDED, ENDED)).any():
        return True
    along_the_way = rewards[~terminated]
    return bool(along_the_way.size and along_the_way.min() < along_the_way.max() < 0)
