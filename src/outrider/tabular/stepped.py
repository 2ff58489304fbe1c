"""Training in any Gymnasium environment: Python steps it for the compiled learner."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.errors import RunError
from outrider.core.results import plan_schedule
from outrider.core.seeding import Stream, stream_keys, stream_seed
from outrider.envs.finite.discrete import finite_core, state_index
from outrider.envs.masks import legal_action
from outrider.envs.normalisers import read_statistics, write_statistics
from outrider.envs.player import Player
from outrider.run.course import Course
from outrider.run.evaluation import Episode, play_episode
from outrider.run.history import Weights
from outrider.run.job import STEPS_DONE, STOP, Job, Stopped
from outrider.run.progress import Point
from outrider.tabular.kernel import Kernels
from outrider.tabular.records import new_records

# In place of a state, where evaluation has borrowed the environment in mid-episode.
ABANDONED = -1


class SteppedCourse(Course):
    state: int
    action: int

    def __init__(self, job: Job, kernels: Kernels, signals: NDArray, cleanup: ExitStack):
        super().__init__(job)
        task, learner = job.task, kernels.learner
        assert task.table_shape
        self.kernels, self.signals, self.masked = kernels, signals, job.settings.action_masks
        key = stream_keys([self.seed])[0, Stream.LEARNER]
        self.agent = learner.create(learner.rules_from(job.settings), *task.table_shape, key)
        self.tally = tallies.new_tally(1, *task.tally_shape)
        self.records = new_records(1, plan_schedule(1, 1), task)
        self.bonuses, self.last_point = 0.0, 0

        self.space, self.first_action = task.observation_space, int(task.action_space.start)  # type: ignore[attr-defined]
        env = cleanup.enter_context(job.source.make(checked=True))
        self.training = self.evaluated = Player(env, task.normalisers, self.masked)
        if not task.only_one:
            self.evaluated = Player(
                cleanup.enter_context(job.source.make()), task.normalisers, self.masked
            )
        self._begin_episode(stream_seed(self.seed, Stream.ENVIRONMENT))

    @property
    def steps(self) -> int:
        return int(self.tally.totals["steps"][0])

    def train_until(self, step: int) -> None:
        player, core, kernels = self.training, finite_core(self.training.env), self.kernels
        lends_at = step if self.evaluated is player and step % self.settings.eval_every == 0 else 0
        if self.state == ABANDONED:
            self._begin_episode()
        for now in range(self.steps + 1, step + 1):
            seen, reward, rescaled, ended, cut = player.step(self.action + self.first_action)
            if not math.isfinite(reward + rescaled):
                raise RunError(f"The environment's reward is {reward + rescaled}.")
            move = self.state, self.action, self._number(seen)
            # A successor is valued by its legal actions. The action just taken must stay legal
            # until it has been learned from.
            if self.masked and not ended and move[2] != self.state:
                kernels.restrict(self.agent, move[2], player.mask)
            outcome = core.last_move if core else move, (reward, rescaled), ended, cut, player.flag
            self.state = (
                ABANDONED if now == lends_at else self._reset() if ended or cut else move[2]
            )
            self.action, bonus, full = kernels.step(
                self.agent, self.tally, move, *outcome, self.state, player.mask
            )
            self.bonuses += bonus
            if full:
                self.agent = kernels.learner.grown(self.agent)
            if self.signals[STOP]:
                raise Stopped
        self.signals[STEPS_DONE] = step

    def policy(self) -> Weights:
        self.kernels.finish(self.agent, self.tally, self.records, 0)
        n_actions = self.records.q.shape[2]
        return {"actions": self.records.actions[0].astype(np.min_scalar_type(n_actions - 1))}

    def play(
        self, policy: Weights, step: int, rng: np.random.Generator, count: int, limit: int
    ) -> list[Episode]:
        player, actions = self.evaluated, policy["actions"]
        if player is not self.training:
            names = self.job.task.normalisers.of_observations
            write_statistics(player.env, read_statistics(self.training.env, names), frozen=True)
            if core := finite_core(player.env):
                core.clock, core.clock_rate = step - 1, 0

        def act(observation: Any) -> int:
            observation, mask = observation if self.masked else (observation, None)
            action = actions.item(state_index(self.space, observation))
            return self.first_action + legal_action(action, mask)

        seeds = [int(rng.integers(2**30)), *[None] * (count - 1)]
        return [play_episode(act, player, seed, limit) for seed in seeds]

    def measure(self) -> Point:
        if self.steps == self.last_point:
            return {"bonus": self.history.points[self.last_point]["bonus"]}
        return {"bonus": self.bonuses / (self.steps - self.last_point)}

    def maps(self) -> dict[str, NDArray]:
        return {"visits": self.tally.visits.astype(np.float32)} if self.job.task.picture else {}

    def scores(self) -> Point:
        self.kernels.finish(self.agent, self.tally, self.records, 0)
        backups, agent_bytes = self.records.costs[0]
        return {"backups_per_step": backups / self.steps, "agent_bytes": agent_bytes}

    def on_point(self, step: int, point: Point) -> dict[str, float]:
        if step in self.history.points:
            self.bonuses, self.last_point = 0.0, step
        return {}

    def _reset(self, seed: int | None = None) -> int:
        return self._number(self.training.reset(seed))

    def _number(self, seen: Any) -> int:
        return state_index(self.space, seen[0] if self.masked else seen)

    def _begin_episode(self, seed: int | None = None) -> None:
        self.tally.running[:], self.state = 0, self._reset(seed)
        if self.masked:
            self.kernels.restrict(self.agent, self.state, self.training.mask)
        self.action = self.kernels.act(self.agent, self.state)
