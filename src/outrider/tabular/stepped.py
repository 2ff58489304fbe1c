"""Training in any Gymnasium environment: Python steps it for the compiled learner."""

import functools
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.errors import RunError
from outrider.core.results import Schedule
from outrider.core.seeding import Stream, global_generators, stream_keys, stream_seed
from outrider.envs.finite.discrete import finite_core, state_index
from outrider.envs.normalisers import Normalisers, read_statistics, write_statistics
from outrider.envs.player import Player
from outrider.run.evaluation import Episode, Evaluation, Evaluator, play_episode
from outrider.run.job import STEPS_DONE, STOP, Job, Stopped
from outrider.tabular.kernel import Kernels
from outrider.tabular.records import Records


class _Numbered:
    """An environment seen as state numbers and action numbers."""

    def __init__(self, env: gymnasium.Env, normalisers: Normalisers, seed: int):
        self.env, self.player, self.core = env, Player(env, normalisers), finite_core(env)
        self.space, self.first_action = env.observation_space, int(env.action_space.start)  # type: ignore[attr-defined]
        self.seed: int | None = seed

    def reset(self) -> int:
        observation, self.seed = self.player.reset(self.seed), None
        return state_index(self.space, observation)

    def step(self, action: int) -> tuple[int, tuple[float, float], bool, bool]:
        observation, reward, rescaled, ended, cut = self.player.step(action + self.first_action)
        if not math.isfinite(reward + rescaled):
            raise RunError(f"The environment's reward is {reward + rescaled}.")
        return state_index(self.space, observation), (reward, rescaled), ended, cut

    def play(self, greedy: Callable[[int], int], limit: int) -> Episode:
        def policy(observation: Any) -> int:
            return self.first_action + greedy(state_index(self.space, observation))

        seed, self.seed = self.seed, None
        return play_episode(policy, self.player, seed, limit)


def train_seed(
    job: Job, row: int, kernels: Kernels, schedule: Schedule, records: Records, signals: NDArray
) -> list[str]:
    """Returns notes for the report."""
    seed, settings, task = int(job.seeds[row]), job.settings, job.task
    key = stream_keys([seed])[0, Stream.LEARNER]
    assert task.table_shape
    agent = kernels.learner.create(kernels.learner.rules_from(settings), *task.table_shape, key)
    tally, evaluator = tallies.new_tally(1, *task.tally_shape), Evaluator(settings)
    points = {int(step): point for point, step in enumerate(schedule.curve_steps)}

    def make(stream: Stream) -> _Numbered:
        made = cleanup.enter_context(job.source.make(checked=stream == Stream.ENVIRONMENT))
        return _Numbered(made, task.normalisers, stream_seed(seed, stream))

    def evaluate(step: int, episodes: int, final: bool) -> tallies.Evaluated:
        if examined is not env:
            statistics = read_statistics(env.env, task.normalisers.of_observations)
            write_statistics(examined.env, statistics, frozen=True)
            if examined.core:
                examined.core.clock, examined.core.clock_rate = step - 1, 0
        greedy = functools.cache(functools.partial(kernels.greedy, agent))
        longest = int(tally.recent["length"].max())
        with global_generators(stream_seed(seed, Stream.EVALUATION) ^ step):
            played = evaluator.evaluate(
                lambda limit: [examined.play(greedy, limit) for _ in range(episodes)],
                episodes,
                longest,
                final,
            )
        return Evaluation.of(played, settings.gamma)[:3]

    with global_generators(stream_seed(seed, Stream.ENVIRONMENT)), ExitStack() as cleanup:
        env = make(Stream.ENVIRONMENT)
        examined = env if task.only_one else make(Stream.EVALUATION)
        state, bonuses, last_point = env.reset(), 0.0, 0
        action = kernels.act(agent, state)
        for step in range(1, job.steps + 1):
            successor, rewards, ended, cut = env.step(action)
            move, flag = (state, action, successor), env.player.flag
            counted = env.core.last_move if env.core else move
            evaluates = step % settings.eval_every == 0
            lends_env = evaluates and examined is env
            state = -1 if lends_env else env.reset() if ended or cut else successor
            action, bonus, full = kernels.step(
                agent, tally, move, counted, rewards, ended, cut, flag, state
            )
            bonuses += bonus
            if full:
                agent = kernels.learner.grown(agent)
            if signals[STOP]:
                raise Stopped

            if evaluates:
                evaluation = evaluate(step, settings.eval_episodes, final=False)
                tally.totals["aulc"] += evaluation[1]
            if lends_env:
                tally.running[:], state = 0, env.reset()
                action = kernels.act(agent, state)
            if step == job.steps:
                evaluation = evaluate(step, settings.final_episodes, final=True)
            if step in points:
                snapshot = records.snapshots[row, points[step]]
                tallies.write_snapshot(tally, evaluation, bonuses / (step - last_point), snapshot)
                signals[STEPS_DONE] += step - last_point
                bonuses, last_point = 0.0, step
                if records.visits.size:
                    records.visits[np.equal(schedule.map_steps, step)] += tally.visits
    kernels.finish(agent, tally, records, row)
    return evaluator.report_cuts()
