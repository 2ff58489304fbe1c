"""Training in any Gymnasium environment: Python steps it for the compiled learner."""

import functools
import math
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.errors import RunError
from outrider.core.job import STEPS_DONE, STOP, Job, Stopped
from outrider.core.results import Schedule
from outrider.core.seeding import Stream, stream_keys, stream_seed
from outrider.envs.discrete import finite_core, state_index
from outrider.tabular.kernel import Kernels
from outrider.tabular.records import Records


class _Numbered:
    """An environment seen as state numbers and action numbers."""

    def __init__(self, env: gymnasium.Env, seed: int):
        self.env, self.core = env, finite_core(env)
        self.space, self.first_action = env.observation_space, int(env.action_space.start)  # type: ignore[attr-defined]
        self.seed: int | None = seed

    def reset(self) -> int:
        observation, self.seed = self.env.reset(seed=self.seed)[0], None
        return state_index(self.space, observation)

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        observation, reward, terminated, truncated, _ = self.env.step(action + self.first_action)
        if not math.isfinite(reward):
            raise RunError(f"The environment's reward is {reward}.")
        return (
            state_index(self.space, observation),
            float(reward),
            bool(terminated),
            bool(truncated),
        )

    def close(self) -> None:
        self.env.close()


def train_seed(
    job: Job,
    row: int,
    kernels: Kernels,
    rules: Any,
    schedule: Schedule,
    records: Records,
    signals: NDArray,
) -> None:
    seed, settings = int(job.seeds[row]), job.settings
    key = stream_keys([seed])[0, Stream.LEARNER]
    agent = kernels.learner.create(rules, *job.task.table_shape, key)
    tally = tallies.new_tally(1, *job.task.tally_shape)
    points = {int(step): point for point, step in enumerate(schedule.curve_steps)}
    with (
        closing(_Numbered(job.source.make(), stream_seed(seed, Stream.ENVIRONMENT))) as env,
        closing(_Numbered(job.source.make(), stream_seed(seed, Stream.EVALUATION))) as examined,
    ):
        state, bonuses, last_point = env.reset(), 0.0, 0
        action = kernels.act(agent, state)
        for step in range(1, job.steps + 1):
            successor, reward, ended, cut = env.step(action)
            move = (state, action, successor)
            counted = env.core.last_move if env.core else move
            state = env.reset() if ended or cut else successor
            action, bonus, full = kernels.step(
                agent, tally, move, counted, reward, ended, cut, state
            )
            bonuses += bonus
            if full:
                agent = kernels.learner.grown(agent)
            if signals[STOP]:
                raise Stopped

            if step % settings.eval_every == 0:
                evaluation = _evaluate(kernels, agent, examined, job, step, settings.eval_episodes)
                tally.totals["aulc"] += evaluation[1]
            if step == job.steps:
                evaluation = _evaluate(kernels, agent, examined, job, step, settings.final_episodes)
            if step in points:
                snapshot = records.snapshots[row, points[step]]
                tallies.write_snapshot(tally, evaluation, bonuses / (step - last_point), snapshot)
                signals[STEPS_DONE] += step - last_point
                bonuses, last_point = 0.0, step
                if records.visits.size:
                    records.visits[np.equal(schedule.map_steps, step)] += tally.visits
    kernels.finish(agent, tally, records, row)


def _evaluate(
    kernels: Kernels, agent: Any, env: _Numbered, job: Job, step: int, episodes: int
) -> tuple[float, float]:
    """The greedy policy's mean return, raw and discounted."""
    if env.core:
        env.core.clock, env.core.clock_rate = step - 1, 0
    greedy = functools.cache(functools.partial(kernels.greedy, agent))
    raw, discounted = 0.0, 0.0
    for _ in range(episodes):
        state = env.reset()
        for t in range(job.settings.horizon):
            state, reward, ended, cut = env.step(greedy(state))
            raw, discounted = raw + reward, discounted + job.settings.gamma**t * reward
            if ended or cut:
                break
    return raw / episodes, discounted / episodes
