"""Running the work that a folder lacks, and storing it."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from outrider.core.errors import RunError, UsageError
from outrider.core.failures import describe_error
from outrider.core.job import Job, Stopped
from outrider.envs.task import Task
from outrider.study.config import defaults
from outrider.study.config.catalogue import is_tabular
from outrider.study.config.resolve import Config
from outrider.study.plan import Plan
from outrider.study.pools.execution import Pool
from outrider.study.storage.store import Store
from outrider.study.storage.stored_run import StoredRun
from outrider.study.storage.stored_spaces import as_trained
from outrider.study.survey import Work, register, survey

# About a second of compiled work: what an interruption can lose, and what one file holds.
STEPS_PER_JOB = 20_000_000
SEEDS_PER_JOB = 4096


@dataclass
class Outcome:
    failures: list[tuple[str, BaseException]] = field(default_factory=list)
    stopped: bool = False


class Machine(NamedTuple):
    """Where jobs will run."""

    workers: int
    cores: int
    """The most that one job can have."""
    gpus: int
    device: str
    threads: int | None = None
    """For each deep job, if the user has said."""
    cores_per_gpu: int | None = None
    """On a cluster, where the node with the most cores need not be one with a GPU."""
    has_bfloat16: Callable[[str], bool] = lambda _: False
    """Whether every device of this name that a job could get has it."""

    def precision(self, config: Config) -> str:
        """What the precision "auto" means here."""
        return "bfloat16" if self.has_bfloat16(_needs(config, self)[1]) else "float32"


def prepare(plan: Plan, store: Store, machine: Machine) -> list[Work]:
    """Find what the folder lacks, and give each configuration its place there."""
    work = survey(plan, store, machine.precision)
    register(plan, store, work)
    return work


def make_jobs(work: list[Work], machine: Machine) -> list[Job]:
    workers = machine.workers
    jobs = []
    # With few configurations, each is split so that every worker has a share.
    shares = workers if sum(len(item.missing) > 0 for item in work) < 4 * workers else 1
    for item in work:
        config, seeds, run = item.config, item.missing, item.run
        count = len(seeds)
        if is_tabular(config.settings.learner) and config.task.mdp:
            needed = max(count * config.steps / STEPS_PER_JOB, count / SEEDS_PER_JOB)
            count = min(count, shares * math.ceil(needed / shares))
        if count and run:
            threads, device = _needs(config, machine)
            shared = Job(
                run.settings,
                config.source,
                _as_trained(config.task, run),
                seeds,
                config.steps,
                run.folder,
                device,
                threads,
                user_code=config.user_code,
            )
            jobs += [replace(shared, seeds=part) for part in np.array_split(seeds, count)]
    # Cores that no job of their own would use help to step environments.
    return [
        replace(job, env_threads=max(job.threads, min(workers // len(jobs), machine.cores, 16)))
        for job in jobs
    ]


def _as_trained(task: Task, run: StoredRun) -> Task:
    """The task, with its spaces read as they were when the run was stored."""
    observations, actions = map(
        as_trained, run.space_records, (task.observation_space, task.action_space), strict=True
    )
    return replace(task, observation_space=observations, action_space=actions)


def _needs(config: Config, machine: Machine) -> tuple[int, str]:
    """A job's threads and device. Only large convolutions gain from either. The number of workers
    has no say, because the number of threads can change the last bits of a sum.
    """
    if is_tabular(config.settings.learner):
        return 1, "cpu"
    large = defaults.sight(config.task) == "large images"
    device = machine.device
    if device == "auto":
        device = "cuda" if large and machine.gpus else "cpu"
    most = machine.cores
    if device == "cuda":
        # On GPUs the threads step the emulator, and each GPU gets its share of them.
        most = machine.cores_per_gpu or max(1, machine.cores // machine.gpus)
    return machine.threads or (min(most, 16) if large else 1), device


def run_jobs(pool: Pool, store: Store) -> Outcome:
    outcome = Outcome()
    with closing(pool), _stop_on_signal(pool, outcome), closing(pool.run()) as finished:  # type: ignore[type-var]
        for job, result in finished:
            if isinstance(result, Stopped):
                outcome.stopped = True
            elif isinstance(result, BaseException):
                outcome.failures.append((_describe_failure(job, result), result))
            else:
                store.runs[job.folder.name].add(result)
    for name, steps in {
        (j.folder.name, j.steps) for j in pool.jobs if is_tabular(j.settings.learner)
    }:
        store.runs[name].merge_small_shards(steps)
    return outcome


def _describe_failure(job: Job, error: BaseException) -> str:
    settings, seeds = job.settings, job.seeds
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
    cause = str(error) if isinstance(error, RunError | UsageError) else describe_error(error)
    return (
        f"{settings.env}, {settings.learner} + {settings.bonus}, {settings.mode}, {which}: {cause}"
    )


@contextmanager
def _stop_on_signal(pool: Pool, outcome: Outcome) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM lets running jobs save their work. The second does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def on_signal(*_: object) -> None:
        if outcome.stopped:
            raise KeyboardInterrupt
        outcome.stopped = True
        pool.stop()

    previous = {kind: signal.signal(kind, on_signal) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler or signal.SIG_DFL)
