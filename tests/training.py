"""A deep run's parts, stepped by hand."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from torch import nn

from outrider.loop.assembly import assemble
from outrider.loop.training import train_until
from outrider.run.job import Job
from outrider.study.config.resolve import resolve


class Training(nn.Module):
    def __init__(
        self, env, learner, bonus="rnd", mode="integrated", env_args=None, device="cpu", **settings
    ):
        super().__init__()
        config = resolve(env, learner, bonus, mode, steps=10**6, env_args=env_args, given=settings)
        given = config.settings, config.source, config.task, np.array([0]), config.steps, Path()
        job = Job(*given, device, user_code=config.user_code)
        self.collector, self.strategy = assemble(job, ExitStack())
        self.collector.reset(0)

    @property
    def agents(self):
        return self.strategy.agents

    @property
    def exploiter(self):
        return self.agents[-1].network

    def advance(self, count, *listeners):
        """Take `count` steps in every environment, and learn from them."""
        total = self.collector.steps + count * self.collector.num_envs
        train_until(total, self.collector, self.strategy, listeners)

    def rollout(self):
        """The rest of a rollout, which nothing learns from."""
        self.collector.collect(self.strategy.act, self.collector.steps_left)
        return self.collector.take()

    def targets_and_advantages(self, bonuses):
        """The explorer's, for a new rollout with these bonuses."""
        rollout, agent = self.rollout(), self.agents[0]
        streams = self.strategy.reward_streams(agent.role, rollout, bonuses)
        own = agent.predict(rollout)
        return agent.targets_and_advantages(streams, own, 1 + 0 * own.log_probs)
