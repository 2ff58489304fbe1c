"""One deep run: its parts, its listeners, and its checkpoint."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.core.memory import reusing_memory
from outrider.core.results import Results
from outrider.core.seeding import Stream, global_generators, stream_seed
from outrider.envs.backends import make_evaluation_envs
from outrider.envs.normalisers import PREFIX
from outrider.envs.vector import VectorEnv
from outrider.loop import checkpoint
from outrider.loop.assembly import assemble
from outrider.loop.demonstrations import as_rollouts
from outrider.loop.evaluation import play_episodes
from outrider.loop.heatmaps import draw_maps
from outrider.loop.rooms import Rooms
from outrider.loop.tallies import Bonuses, Episodes
from outrider.loop.tensorboard import EventLog
from outrider.loop.training import Listener, train_until
from outrider.networks.device import true_float32
from outrider.networks.state import Stateful, freeze, seeded, thaw
from outrider.run.course import Course
from outrider.run.evaluation import Episode
from outrider.run.history import History, Weights
from outrider.run.job import Job, Start
from outrider.run.progress import Point


def train(job: Job, signals: NDArray) -> Results:
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(job.threads)
        cleanup.enter_context(global_generators(stream_seed(int(job.seeds[0]), Stream.ENVIRONMENT)))
        cleanup.enter_context(true_float32())
        try:
            course = DeepCourse(job, signals, cleanup)
            # A replay is made before this, so that its unused room takes no memory.
            with reusing_memory():
                return course.run()
        except FloatingPointError as error:
            raise RunError(str(error)) from None


class Parts(Stateful):
    """All that a checkpoint holds of a run, apart from its environments."""

    saved = ("seconds", "wrapper_statistics")

    def __init__(self, job: Job, cleanup: ExitStack):
        super().__init__()
        self.collector, self.strategy = assemble(job, cleanup)
        self.settings = self.strategy.settings
        num_envs, bonus = self.settings.num_envs, self.strategy.bonus
        self.episodes = Episodes(num_envs, job.task.tally_shape)
        self.bonuses = Bonuses(num_envs, bonus) if bonus else None
        self.rooms = Rooms(num_envs, bonus) if self.settings.count_rooms else None
        self.history, self.seconds = History(), 0.0
        self.wrapper_statistics: dict[str, NDArray] = {}

    def get_extra_state(self) -> dict[str, Any]:
        history = {name: freeze(value) for name, value in vars(self.history).items()}
        return super().get_extra_state() | history

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.history = History(
            **{name: thaw(state[name]) for name in state.keys() & vars(self.history)}
        )


class DeepCourse(Course):
    # Training is measured more often than it is evaluated, since that costs nothing.
    points_per_evaluation = 5
    settings: Any

    def __init__(self, job: Job, signals: NDArray, cleanup: ExitStack):
        super().__init__(job)
        self.parts = parts = Parts(job, cleanup)
        self.collector, self.strategy, self.cleanup = parts.collector, parts.strategy, cleanup
        self._resume()
        self.history, self.tally = parts.history, parts.episodes.tally
        self.stopwatch = self.strategy.stopwatch
        self.stopwatch.start(parts.seconds)

        last_point = max(self.history.points, default=0)
        events = EventLog(self.folder, last_point, self.strategy, parts.bonuses)
        tallies: list[Listener | None] = [parts.episodes, parts.bonuses, parts.rooms]
        self.listeners = [
            *filter(None, tallies),
            cleanup.enter_context(closing(events)),
            checkpoint.Checkpoints(self.save, signals),
        ]
        evaluated = self.strategy.agents[-1]
        with seeded(0):
            self.network = evaluated.Network(evaluated.network.spec, evaluated.role)
        self.network.to(evaluated.device)
        self.evaluation_envs: dict[int, VectorEnv] = {}

    def train_until(self, step: int) -> None:
        train_until(step, self.collector, self.strategy, self.listeners)

    def policy(self) -> Weights:
        weights = self.strategy.agents[-1].network.state_dict()
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in weights.items()}
        return arrays | self.collector.groups[-1].statistics()

    def play(
        self, policy: Weights, step: int, rng: np.random.Generator, count: int, limit: int
    ) -> list[Episode]:
        weights, statistics = _apart(policy)
        self.network.load_state_dict(weights)
        if self.job.task.only_one:
            episodes = play_episodes(self.network, self.collector.groups[-1], rng, count, limit)
            self._restart_episodes()
            return episodes
        envs = self._evaluation_envs(count)
        envs.set_clock(step - 1, 0)  # the world as the last training step found it
        envs.adopt(statistics, frozen=True)
        return play_episodes(self.network, envs, rng, count, limit)

    def measure(self) -> Point:
        parts = [listener.measure() for listener in self.listeners]
        return {name: value for part in parts for name, value in part.items()}

    def maps(self) -> dict[str, NDArray]:
        return draw_maps(self.job.task, self.strategy, self.tally.visits)

    def scores(self) -> Point:
        return self.parts.rooms.mean_bonuses() if self.parts.rooms else {}

    def on_point(self, step: int, point: Point) -> dict[str, float]:
        for listener in self.listeners:
            listener.on_point(step, point)
        return self.strategy.mean_metrics()

    def save(self) -> None:
        groups, self.parts.seconds = self.collector.groups, self.stopwatch.elapsed
        with self.stopwatch.timing("checkpoint"):
            self.parts.wrapper_statistics = groups[-1].statistics()
            checkpoint.save(self.folder, self.parts, [group.save() for group in groups])

    def _evaluation_envs(self, count: int) -> VectorEnv:
        if count not in self.evaluation_envs:
            job, settings = self.job, self.settings
            sizes = count, settings.num_envs, job.env_threads
            envs = make_evaluation_envs(settings.backend, job.source, *sizes, job.task.normalisers)
            self.evaluation_envs[count] = self.cleanup.enter_context(closing(envs))
        return self.evaluation_envs[count]

    def _restart_episodes(self) -> None:
        seed = stream_seed(self.seed, Stream.ENVIRONMENT)
        self.collector.reset((seed + self.collector.steps) % 2**30)

    def _start(self, start: Start) -> None:
        weights, statistics = _apart(start.weights)
        for agent in self.strategy.agents if weights else ():
            agent.start_from(weights)
        for group in self.collector.groups:
            group.adopt(statistics, frozen=False)
        if start.demos:
            steps = sum(len(episode.actions) for episode in start.demos)
            rollouts = as_rollouts(start.demos, self.collector.spec)
            self.strategy.learn_from_demonstrations(rollouts, steps)

    def _resume(self) -> None:
        collector = self.collector
        collector.reset(stream_seed(self.seed, Stream.ENVIRONMENT))
        envs = checkpoint.load(self.folder, self.parts)
        if envs is None:
            return self._start(self.job.start) if self.job.start else None
        if collector.steps > self.job.steps:
            raise RunError(
                f"Its checkpoint is already at step {collector.steps:,}, past the budget of "
                f"{self.job.steps:,}. Raise the budget, or use another folder."
            )
        for group in collector.groups:
            group.adopt(self.parts.wrapper_statistics, frozen=False)
        if None in envs or len(envs) != len(collector.groups):
            self._restart_episodes()
            self.parts.history.notes.append(
                f"Seed {self.seed} resumed at step {collector.steps:,} with new episodes, because "
                "its environment's state cannot be saved."
            )
            return
        for group, saved in zip(collector.groups, envs, strict=True):
            group.load(saved)
            group.set_clock(collector.steps, collector.num_envs)


def _apart(policy: Weights) -> tuple[dict[str, torch.Tensor], Weights]:
    """The network's weights, and the wrappers' statistics."""
    statistics = {name: array for name, array in policy.items() if name.startswith(PREFIX)}
    return {name: torch.tensor(policy[name]) for name in policy.keys() - statistics}, statistics
