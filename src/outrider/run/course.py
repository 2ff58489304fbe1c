"""The course of one seed: when it is measured and evaluated, when it ends, and its results.

Every learner follows it, except a tabular one in a task that is compiled with it.
"""

import functools
import math
import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.results import BEST, Results, plan_schedule
from outrider.core.seeding import Stream, global_generators, stream_seed
from outrider.core.success import UNTOLD
from outrider.core.timing import Stopwatch
from outrider.run import shards
from outrider.run.evaluation import Episode, Evaluation, Evaluator
from outrider.run.history import History, Weights
from outrider.run.job import LATEST, Job, Stopped
from outrider.run.progress import Point, Progress

# Each kind of evaluation has its own random numbers, so that luck in one says nothing of another.
SCHEDULED, FINAL, OF_THE_BEST = range(3)
# After storing unfinished results, a run waits this many times as long as that took, or so many
# seconds, before it does so again.
STORING_PAUSE, LONGEST_PAUSE = 100, 60.0


class Course(ABC):
    """A subclass supplies the learner."""

    points_per_evaluation = 1
    tally: tallies.Tally

    def __init__(self, job: Job):
        self.job, self.settings, self.seed = job, job.settings, int(job.seeds[0])
        self.folder, self.history = job.folder / f"seed-{self.seed}", History()
        self.evaluator, self.stopwatch, self._store_at = Evaluator(job.settings), Stopwatch(), 0.0
        every = job.settings.eval_every
        self.spacing = every // math.gcd(every, self.points_per_evaluation)

    @abstractmethod
    def train_until(self, step: int) -> None:
        """Raises `Stopped` if the job is asked to stop."""

    @abstractmethod
    def policy(self) -> Weights:
        """A copy of the one that is evaluated."""

    @abstractmethod
    def play(
        self, policy: Weights, step: int, rng: np.random.Generator, count: int, limit: int
    ) -> list[Episode]:
        """`count` episodes in the world as it is at `step`, each given up after `limit` steps."""

    @abstractmethod
    def measure(self) -> Point:
        """What the tally does not know."""

    @abstractmethod
    def maps(self) -> dict[str, NDArray]: ...

    @abstractmethod
    def scores(self) -> Point:
        """Those that are on no curve."""

    @abstractmethod
    def on_point(self, step: int, point: Point) -> dict[str, float]:
        """Called when a point joins the history. Returns the learner's latest metrics."""

    def save(self) -> None:  # noqa: B027
        """Keep what is needed to continue, if the learner can."""

    def run(self) -> Results:
        try:
            step, final = self._train()
        except Stopped:
            self._store_unfinished(int(self.tally.totals["steps"][0]))
            raise
        # What follows stays out of the checkpoint, since a longer run would not have measured it.
        self.save()
        history, policy, count = self.history, self.policy(), self.settings.final_episodes
        final = final or self._evaluate(policy, step, count, FINAL)
        last = self._point(final)
        if history.evaluated_at != step:
            self._report(step, last, self.on_point(step, last), evaluated_at=step)
        best, best_return = policy, final.eval_return
        if history.best_at not in (0, step) and history.best_score > final.eval_return:
            # The highest of many noisy scores flatters, so the best policy is measured afresh.
            best = history.best
            best_return = self._evaluate(best, step, count, OF_THE_BEST).eval_return
        results = self._results(step, last, best, best_return)
        return replace(results, notes=results.notes + self.evaluator.report_cuts())

    def _train(self) -> tuple[int, Evaluation | None]:
        """Returns the step at which the run ends, and its final evaluation if that is done."""
        history, budget = self.history, self.job.steps
        map_steps = plan_schedule(budget, self.spacing).map_steps
        first = max([0, *history.points, int(self.tally.totals["steps"][0]) - 1]) // self.spacing
        for step in range((first + 1) * self.spacing, budget + 1, self.spacing):
            self.train_until(step)
            count = 0 if step % self.settings.eval_every else self._affordable_episodes(step)
            policy = self.policy() if count else {}
            evaluation = self._evaluate(policy, step, count, SCHEDULED) if count else Evaluation()
            history.points[step] = point = self._point(evaluation)
            if count:
                history.add_evaluation(step, policy)
            if step in map_steps:
                history.frames[step] = self.maps()
            metrics = self.on_point(step, point)
            if time.monotonic() >= self._store_at or (count and self.job.has_callback):
                self._store_unfinished(step)
            if not self._report(step, point, metrics, history.evaluated_at):
                return step, None
            if count and self._meets_goal(evaluation):
                # A few episodes can be lucky, so the final evaluation must agree.
                final = self._evaluate(policy, step, self.settings.final_episodes, FINAL)
                if self._meets_goal(final):
                    return step, final
        self.train_until(budget)
        return budget, None

    def _affordable_episodes(self, step: int) -> int:
        """As many as keep evaluation within its share of the steps, or none if it is past that.
        Steps are counted instead of seconds, so that a seed always gives the same curves.
        """
        count, history = self.settings.eval_episodes, self.history
        if not self.settings.eval_share:
            return count
        allowance = self._allowance(step)
        length = history.longest_evaluated or self._longest_in_training() or self.settings.horizon
        while count > 1 and _cost(count, length) > allowance:
            count //= 2
        return count if allowance > 0 else 0

    def _affordable_length(self, step: int, count: int) -> int | None:
        """Where the time limit is far off, one policy that stands still could use up the steps of
        many evaluations. So its episode is given up, though only after twice training's longest.
        """
        longest = self._longest_in_training()
        limit = max(2 * longest, int(self._allowance(step)) // _cost(count, 1))
        is_needed = self.settings.eval_share and longest and limit < self.settings.horizon
        return limit if is_needed else None

    def _allowance(self, step: int) -> float:
        return self.settings.eval_share * step - self.history.evaluation_steps

    def _evaluate(self, policy: Weights, step: int, count: int, kind: int) -> Evaluation:
        rng = np.random.default_rng([stream_seed(self.seed, Stream.EVALUATION), step, kind])
        play = functools.partial(self.play, policy, step, rng, count)
        longest, is_final = self._longest_in_training(), kind != SCHEDULED
        with self.stopwatch.timing("evaluate"), global_generators(int(rng.integers(2**30))):
            if not is_final and (limit := self._affordable_length(step, count)):
                played = play(limit)
            else:
                played = self.evaluator.evaluate(play, count, longest, is_final)
        if not is_final:
            self.history.longest_evaluated = max(len(episode.rewards) for episode in played)
            self.history.evaluation_steps += _cost(count, self.history.longest_evaluated)
        return Evaluation.of(played, self.settings.gamma)

    def _longest_in_training(self) -> int:
        return int(self.tally.recent["length"].max())

    def _meets_goal(self, evaluation: Evaluation) -> bool:
        goal = self.job.goal
        if goal and goal.measure == "success" and evaluation.success_rate == UNTOLD:
            warnings.warn(
                f"{self.settings.env} has not shown which episodes succeed, so until={goal} cannot "
                "stop the run. Use until=return=X, or put is_success in the environment's info.",
                stacklevel=1,
            )
        return bool(goal and goal.is_met(evaluation.eval_return, evaluation.success_rate))

    def _point(self, evaluation: Evaluation) -> Point:
        row = np.zeros(len(tallies.MEASURES))
        tallies.write_snapshot(self.tally, evaluation[:3], 0.0, row)
        tallied = dict(zip(tallies.MEASURES, row.tolist(), strict=True))
        return tallied | self.measure() | evaluation._asdict()

    def _report(self, step: int, point: Point, metrics: Point, evaluated_at: int) -> bool:
        """Whether the user wants the run to go on."""
        progress = Progress.of(
            point,
            point if evaluated_at == step else self.history.points.get(evaluated_at, {}),
            self.job.task.census,
            seed=self.seed,
            steps=step,
            budget=self.job.steps,
            seconds=self.stopwatch.elapsed,
            evaluated_at=evaluated_at or None,
            first_reward_step=int(self.tally.totals["first_reward_step"][0]) or None,
            metrics=metrics,
        )
        return self.job.report(progress)

    def _store_unfinished(self, step: int) -> None:
        """The present policy with the latest evaluation's scores, for use while the run is going,
        or after it was cut off.
        """
        began, history = time.monotonic(), self.history
        evaluated = history.points.get(history.evaluated_at, {})
        evaluation = Evaluation(*(evaluated.get(name, math.nan) for name in Evaluation._fields))
        results = self._results(step, self._point(evaluation), history.best, math.nan)
        if step and all(np.isfinite(array).all() for array in results.policy.values()):
            shards.write(self.folder / LATEST, results, run=self.job.folder.name)
        self._store_at = began + min(STORING_PAUSE * (time.monotonic() - began), LONGEST_PAUSE)

    def _results(self, step: int, last: Point, best: Weights, best_return: float) -> Results:
        history, schedule = self.history, plan_schedule(step, self.spacing)
        series = history.curves(schedule.curve_steps, last)
        tallied = np.stack([series.pop(name) for name in tallies.MEASURES], axis=-1)
        scores, curves = tallies.scores_and_curves(self.tally.totals, tallied, self.job.task.census)
        every = self.settings.eval_every
        more = {name: last[name] for name in series} | self.scores()
        more["aulc"] = history.aulc(range(every, step + 1, every), last)
        more |= {"best_return": best_return, "train_seconds": self.stopwatch.elapsed}

        frames = {**history.frames, step: self.maps()}
        shown = [frames[min(frames, key=lambda at: abs(at - mark))] for mark in schedule.map_steps]
        policy = self.policy()
        policy |= {BEST + name: array for name, array in (best or policy).items()}
        return Results(
            seeds=self.job.seeds,
            steps=step,
            scores=scores | {name: np.array([score]) for name, score in more.items()},
            curve_steps=schedule.curve_steps,
            curves=curves | series,
            map_steps=schedule.map_steps,
            maps={name: np.stack([frame[name] for frame in shown]) for name in shown[-1]},
            policy={name: array[None] for name, array in policy.items()},
            notes=history.notes,
        )


def _cost(count: int, length: int) -> int:
    """In steps of training. Choosing the actions costs about as much as one more environment."""
    return (count + 1) * length
