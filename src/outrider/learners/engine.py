"""One deep run from start to finish: build, resume, train, measure and checkpoint."""

import functools
import math
import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.errors import RunError
from outrider.core.evaluation import Evaluation, Evaluator
from outrider.core.job import STEPS_DONE, STOP, Job, Stopped
from outrider.core.memory import reusing_memory
from outrider.core.results import Results, Schedule, plan_schedule
from outrider.core.seeding import Stream, global_generators, stream_seed
from outrider.learners import assembly, checkpoint
from outrider.learners.evaluation import play
from outrider.learners.maps import draw_maps
from outrider.learners.tensorboard import EventLog
from outrider.learners.walked import Walked

CHECKPOINT_SECONDS = 60.0
# Vector steps between looks at the clock and at the signal to stop.
STRIDE = 32
POINTS_PER_EVALUATION = 5
EVALUATED = ("eval_return", "eval_discounted_return", "success_rate", "termination_rate")

Point = dict[str, float]


def train(job: Job, signals: NDArray) -> Results:
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(job.threads)
        cleanup.enter_context(global_generators(stream_seed(int(job.seeds[0]), Stream.ENVIRONMENT)))
        try:
            run = Run(job, cleanup)
            # A replay is made before this, so that its unused room takes no memory.
            with reusing_memory():
                return run.finish(signals)
        except FloatingPointError as error:
            raise RunError(str(error)) from None


class Run(Walked):
    def __init__(self, job: Job, cleanup: ExitStack):
        super().__init__()
        self.job, self.settings, self.seed = job, job.settings, int(job.seeds[0])
        self.task = job.task
        self.blueprint = assembly.blueprint(
            job.settings,
            self.task.observation_space,
            self.task.action_space,
            job.device,
            job.user_code.get("encoder"),
        )
        self.learner = assembly.learner(job, self.blueprint, cleanup)
        self.evaluation_envs = functools.cache(
            lambda episodes: cleanup.enter_context(closing(assembly.evaluation_envs(job, episodes)))
        )
        self.evaluator = Evaluator(job.settings)
        self.folder = job.folder / f"seed-{self.seed}"

        self.measured_at, self.seconds = 0, 0.0
        self.points: dict[int, Point] = {}
        self.frames: dict[int, dict[str, NDArray]] = {}
        self.notes: list[str] = []
        self.wrapper_statistics: dict[str, NDArray] = {}
        self._resume()
        self.events = cleanup.enter_context(closing(EventLog(self.folder, self.measured_at)))

    def finish(self, signals: NDArray) -> Results:
        settings, steps = self.settings, self.job.steps
        # Training is measured more often than it is evaluated, since that costs nothing.
        spacing = settings.eval_every // math.gcd(settings.eval_every, POINTS_PER_EVALUATION)
        schedule = plan_schedule(steps, spacing)
        self._clock = _Stopwatch(self.seconds)
        for mark in range(self.measured_at + spacing, steps + 1, spacing):
            self._train_until(mark, signals)
            evaluates = mark % settings.eval_every == 0
            point = self.points[mark] = self._measure(mark, settings.eval_episodes * evaluates)
            if evaluates:
                self.learner.collector.tally.totals["aulc"] += point["eval_discounted_return"]
            self.measured_at, self.learner.bonuses_in_mean = mark, 0
            self.events.write(mark, point, self.learner)
            if mark in schedule.map_steps:
                self.frames[mark] = draw_maps(self.learner, self.blueprint, self.task)
        self._train_until(steps, signals)
        self._save()

        # The last measurement stays out of the checkpoint: a longer run would not have made it.
        final = self._measure(steps, settings.final_episodes, final=True)
        if steps % settings.eval_every:
            self.events.write(steps, final, self.learner)
        return self._results(schedule, final)

    def _results(self, schedule: Schedule, final: Point) -> Results:
        collector, steps = self.learner.collector, self.job.steps
        points = [*(self.points[mark] for mark in schedule.curve_steps[:-1]), final]
        series = {name: np.array([[point.get(name, np.nan) for point in points]]) for name in final}
        tallied = np.stack([series.pop(name) for name in tallies.MEASURES], axis=-1)
        scores, curves = tallies.scores_and_curves(
            collector.tally.totals, tallied, self.task.census
        )
        more = {name: final[name] for name in series} | collector.rooms.mean_bonuses()
        scores |= {name: np.array([score]) for name, score in more.items()}

        frames = {**self.frames, steps: draw_maps(self.learner, self.blueprint, self.task)}
        shown = [frames[min(frames, key=lambda at: abs(at - mark))] for mark in schedule.map_steps]
        weights = {k: w.cpu().numpy() for k, w in self.learner.exploiter.state_dict().items()}
        return Results(
            seeds=self.job.seeds,
            steps=steps,
            scores={**scores, "train_seconds": np.array([self._clock.elapsed])},
            curve_steps=schedule.curve_steps,
            curves=curves | series,
            map_steps=schedule.map_steps,
            maps={name: np.stack([frame[name] for frame in shown]) for name in shown[-1]},
            policy={
                name: array[None] for name, array in (weights | self.wrapper_statistics).items()
            },
            notes=self.notes + self.evaluator.report_cuts(),
        )

    def _train_until(self, mark: int, signals: NDArray) -> None:
        collector = self.learner.collector
        while remaining := (mark - collector.steps) // collector.num_envs:
            if signals[STOP]:
                self._save()
                raise Stopped
            self.learner.advance(min(remaining, STRIDE))
            signals[STEPS_DONE] = collector.steps
            if self._clock.elapsed >= self._clock.next_save:
                self._save()

    def _measure(self, mark: int, episodes: int, final: bool = False) -> Point:
        """The present measurements; the exploiter's are NaN if `episodes` is 0."""
        learner, row = self.learner, np.zeros(len(tallies.MEASURES))
        tallies.write_snapshot(learner.collector.tally, (0.0, 0.0, 0.0), learner.mean_bonus, row)
        evaluation: tuple[float, ...] = (math.nan,) * len(EVALUATED)
        if episodes:
            seed = stream_seed(self.seed, Stream.EVALUATION) ^ mark
            with learner.timed("evaluate"), global_generators(seed):
                evaluation = self._evaluate(mark, episodes, final)
        point = dict(
            zip((*tallies.MEASURES, *EVALUATED), (*row.tolist(), *evaluation), strict=True)
        )
        if learner.bonus and not learner.bonus.scale.count:
            point["bonus"] = math.nan  # nothing has been scored yet
        return point | (
            learner.collector.rooms.measures() if learner.collector.counts_rooms else {}
        )

    def _evaluate(self, mark: int, episodes: int, final: bool) -> Evaluation:
        learner, seed = self.learner, stream_seed(self.seed, Stream.EVALUATION)
        envs = training = learner.collector.groups[-1]
        if not self.task.only_one:
            envs = self.evaluation_envs(episodes)
            envs.set_clock(mark - 1, 0)  # the world as the last training step found it
            envs.adopt(training.statistics(), frozen=True)
        longest = int(learner.collector.tally.recent["length"].max())
        limit = self.evaluator.step_limit(episodes, longest, final)
        played = play(learner.exploiter, self.blueprint, envs, episodes, limit, [seed, mark])
        if envs is training and not final:
            self._restart_episodes()
        return self.evaluator.score(played, longest)

    def _restart_episodes(self) -> None:
        seed = stream_seed(self.seed, Stream.ENVIRONMENT)
        self.learner.restart_episodes((seed + self.learner.collector.steps) % 2**30)

    def _save(self) -> None:
        self.seconds = self._clock.elapsed
        with self.learner.timed("checkpoint"):
            self.wrapper_statistics = self.learner.collector.groups[-1].statistics()
            envs = [group.save() for group in self.learner.collector.groups]
            checkpoint.save(self.folder, self, envs)
        # However large the replay, saving takes at most a twentieth of the time.
        took = self._clock.elapsed - self.seconds
        self._clock.next_save = self._clock.elapsed + max(CHECKPOINT_SECONDS, 20 * took)

    def _resume(self) -> None:
        collector, seed = self.learner.collector, stream_seed(self.seed, Stream.ENVIRONMENT)
        collector.reset(seed)
        envs: Any = checkpoint.load(self.folder, self)
        if envs is None:
            return
        if collector.steps > self.job.steps:
            raise RunError(
                f"Its checkpoint is already at step {collector.steps:,}, past the budget of "
                f"{self.job.steps:,}. Raise the budget, or use another folder."
            )
        for group in collector.groups:
            group.adopt(self.wrapper_statistics, frozen=False)
        if None in envs:
            self._restart_episodes()
            self.notes.append(
                f"Seed {self.seed} resumed at step {collector.steps:,} with new episodes, because "
                "its environment's state cannot be saved."
            )
            return
        for group, saved in zip(collector.groups, envs, strict=True):
            group.load(saved)
            group.set_clock(collector.steps, collector.num_envs)


class _Stopwatch:
    def __init__(self, already: float):
        self._origin = time.perf_counter() - already
        self.next_save = already + CHECKPOINT_SECONDS

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._origin
