"""One deep run from start to finish: build, resume, train, measure and save."""

import functools
import math
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.errors import RunError
from outrider.core.memory import reusing_memory
from outrider.core.results import Results, Schedule, plan_schedule
from outrider.core.seeding import Stream, global_generators, stream_seed
from outrider.envs.backends import make_evaluation_envs
from outrider.envs.vector import VectorEnv
from outrider.loop import checkpoint
from outrider.loop.assembly import assemble
from outrider.loop.evaluation import play_episodes
from outrider.loop.heatmaps import draw_maps
from outrider.loop.rooms import Rooms
from outrider.loop.tallies import Bonuses, Episodes
from outrider.loop.tensorboard import EventLog
from outrider.loop.training import Listener, Point, train_until
from outrider.networks.device import true_float32
from outrider.networks.state import Stateful
from outrider.run.evaluation import Evaluation, Evaluator
from outrider.run.job import Job

# Training is measured more often than it is evaluated, since that costs nothing.
POINTS_PER_EVALUATION = 5


def train(job: Job, signals: NDArray) -> Results:
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(job.threads)
        cleanup.enter_context(global_generators(stream_seed(int(job.seeds[0]), Stream.ENVIRONMENT)))
        cleanup.enter_context(true_float32())
        try:
            run = Run(job, cleanup)
            # A replay is made before this, so that its unused room takes no memory.
            with reusing_memory():
                return run.finish(signals)
        except FloatingPointError as error:
            raise RunError(str(error)) from None


class Run(Stateful):
    saved = ("measured_at", "seconds", "points", "frames", "notes", "wrapper_statistics")

    def __init__(self, job: Job, cleanup: ExitStack):
        super().__init__()
        self.job, self.cleanup, self.seed = job, cleanup, int(job.seeds[0])
        self.settings: Any = job.settings
        self.folder, num_envs = job.folder / f"seed-{self.seed}", self.settings.num_envs
        self.collector, self.strategy = assemble(job, cleanup)
        self.episodes, self.evaluator = (
            Episodes(num_envs, job.task.tally_shape),
            Evaluator(job.settings),
        )
        self.bonuses = Bonuses(num_envs) if self.strategy.bonus else None
        self.rooms = Rooms(num_envs, self.strategy.bonus) if self.settings.count_rooms else None
        self.tallies: list[Listener] = list(filter(None, (self.episodes, self.bonuses, self.rooms)))
        self.evaluation_envs: dict[int, VectorEnv] = {}

        self.measured_at, self.seconds = 0, 0.0
        self.points: dict[int, Point] = {}
        self.frames: dict[int, dict[str, NDArray]] = {}
        self.notes: list[str] = []
        self.wrapper_statistics: dict[str, NDArray] = {}
        self._resume()

    def finish(self, signals: NDArray) -> Results:
        settings, steps = self.settings, self.job.steps
        events = EventLog(self.folder, self.measured_at, self.strategy, self.bonuses)
        self.cleanup.callback(events.close)
        listeners = [*self.tallies, events, checkpoint.Checkpoints(self._save, signals)]
        spacing = settings.eval_every // math.gcd(settings.eval_every, POINTS_PER_EVALUATION)
        schedule = plan_schedule(steps, spacing)
        for mark in range(self.measured_at + spacing, steps + 1, spacing):
            train_until(mark, self.collector, self.strategy, listeners)
            episodes = 0 if mark % settings.eval_every else settings.eval_episodes
            self.points[mark], self.measured_at = self._measure(mark, episodes), mark
            for listener in listeners:
                listener.on_point(mark, self.points[mark])
            if mark in schedule.map_steps:
                self.frames[mark] = self._draw_maps()
        train_until(steps, self.collector, self.strategy, listeners)
        self._save()

        # The last measurement stays out of the checkpoint: a longer run would not have made it.
        final = self._measure(steps, settings.final_episodes, final=True)
        if steps % settings.eval_every:
            events.on_point(steps, final)
        return self._results(schedule, final)

    def _measure(self, mark: int, episodes: int, final: bool = False) -> Point:
        """The evaluation's part is NaN if `episodes` is 0."""
        evaluation = Evaluation()
        if episodes:
            seed = stream_seed(self.seed, Stream.EVALUATION)
            with self.strategy.stopwatch.timing("evaluate"), global_generators(seed ^ mark):
                evaluation = self._evaluate(
                    mark, episodes, final, np.random.default_rng([seed, mark])
                )
        parts = [*(listener.measure() for listener in self.tallies), evaluation._asdict()]
        return {name: value for part in parts for name, value in part.items()}

    def _evaluate(
        self, mark: int, episodes: int, final: bool, rng: np.random.Generator
    ) -> Evaluation:
        envs = training = self.collector.groups[-1]
        if not self.job.task.only_one:
            envs = self._evaluation_envs(episodes)
            envs.set_clock(mark - 1, 0)  # the world as the last training step found it
            envs.adopt(training.statistics(), frozen=True)
        play = functools.partial(
            play_episodes, self.strategy.agents[-1].network, envs, rng, episodes
        )
        played = self.evaluator.evaluate(play, episodes, self.episodes.longest, final)
        if envs is training and not final:
            self._restart_episodes()
        return Evaluation.of(played, self.settings.gamma)

    def _evaluation_envs(self, episodes: int) -> VectorEnv:
        if episodes not in self.evaluation_envs:
            job, settings = self.job, self.settings
            sizes = episodes, settings.num_envs, job.env_threads
            envs = make_evaluation_envs(settings.backend, job.source, *sizes, job.task.normalisers)
            self.evaluation_envs[episodes] = self.cleanup.enter_context(closing(envs))
        return self.evaluation_envs[episodes]

    def _draw_maps(self) -> dict[str, NDArray]:
        return draw_maps(self.job.task, self.strategy, self.episodes.tally.visits)

    def _results(self, schedule: Schedule, final: Point) -> Results:
        steps, network = self.job.steps, self.strategy.agents[-1].network
        points = [*(self.points[mark] for mark in schedule.curve_steps[:-1]), final]
        series = {name: np.array([[point.get(name, np.nan) for point in points]]) for name in final}
        tallied = np.stack([series.pop(name) for name in tallies.MEASURES], axis=-1)
        totals, census = self.episodes.tally.totals, self.job.task.census
        scores, curves = tallies.scores_and_curves(totals, tallied, census)
        more = {name: final[name] for name in series}
        more |= self.rooms.mean_bonuses() if self.rooms else {}
        more["train_seconds"] = self.strategy.stopwatch.elapsed

        frames = {**self.frames, steps: self._draw_maps()}
        shown = [frames[min(frames, key=lambda at: abs(at - mark))] for mark in schedule.map_steps]
        policy = {name: weights.cpu().numpy() for name, weights in network.state_dict().items()}
        return Results(
            seeds=self.job.seeds,
            steps=steps,
            scores=scores | {name: np.array([score]) for name, score in more.items()},
            curve_steps=schedule.curve_steps,
            curves=curves | series,
            map_steps=schedule.map_steps,
            maps={name: np.stack([frame[name] for frame in shown]) for name in shown[-1]},
            policy={
                name: array[None] for name, array in (policy | self.wrapper_statistics).items()
            },
            notes=self.notes + self.evaluator.report_cuts(),
        )

    def _restart_episodes(self) -> None:
        seed = stream_seed(self.seed, Stream.ENVIRONMENT)
        self.collector.reset((seed + self.collector.steps) % 2**30)

    def _save(self) -> None:
        groups, self.seconds = self.collector.groups, self.strategy.stopwatch.elapsed
        with self.strategy.stopwatch.timing("checkpoint"):
            self.wrapper_statistics = groups[-1].statistics()
            checkpoint.save(self.folder, self, [group.save() for group in groups])

    def _resume(self) -> None:
        collector = self.collector
        collector.reset(stream_seed(self.seed, Stream.ENVIRONMENT))
        envs = checkpoint.load(self.folder, self)
        self.strategy.stopwatch.start(self.seconds)
        if envs is None:
            return
        if collector.steps > self.job.steps:
            raise RunError(
                f"Its checkpoint is already at step {collector.steps:,}, past the budget of "
                f"{self.job.steps:,}. Raise the budget, or use another folder."
            )
        for group in collector.groups:
            group.adopt(self.wrapper_statistics, frozen=False)
        if None in envs or len(envs) != len(collector.groups):
            self._restart_episodes()
            self.notes.append(
                f"Seed {self.seed} resumed at step {collector.steps:,} with new episodes, because "
                "its environment's state cannot be saved."
            )
            return
        for group, saved in zip(collector.groups, envs, strict=True):
            group.load(saved)
            group.set_clock(collector.steps, collector.num_envs)
