"""Running the work that a folder lacks, and storing it."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from outrider.core.errors import RunError, UsageError
from outrider.core.failures import describe_error
from outrider.envs.task import Task
from outrider.run.job import Job, Stopped
from outrider.study.config.catalogue import is_tabular
from outrider.study.pools.execution import MAX_THREADS, Pool
from outrider.study.storage.store import Store
from outrider.study.storage.stored_run import StoredRun
from outrider.study.storage.stored_spaces import as_trained
from outrider.study.survey import Work

# About a second of compiled work: what an interruption can lose, and what one file holds.
STEPS_PER_JOB = 20_000_000
SEEDS_PER_JOB = 4096


def make_jobs(work: list[Work], pool: Pool, has_callback: bool = False) -> list[Job]:
    workers = pool.workers
    jobs = []
    # With few configurations, each is split so that every worker has a share.
    shares = workers if sum(len(item.missing) > 0 for item in work) < 4 * workers else 1
    for item in work:
        config, goal, seeds, run = item.config, item.goal, item.missing, item.run
        count = len(seeds)
        if is_tabular(config.settings.learner) and config.task.mdp and not (goal or has_callback):
            needed = max(count * config.steps / STEPS_PER_JOB, count / SEEDS_PER_JOB)
            count = min(count, shares * math.ceil(needed / shares))
        if count and run:
            threads, device = pool.allocate(config)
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
                start=config.start,
                goal=goal,
                has_callback=has_callback,
            )
            jobs += [replace(shared, seeds=part) for part in np.array_split(seeds, count)]
    # Cores that no job of their own would use help to step environments.
    return [
        replace(
            job, env_threads=max(job.threads, min(workers // len(jobs), pool.cores, MAX_THREADS))
        )
        for job in jobs
    ]


def _as_trained(task: Task, run: StoredRun) -> Task:
    """The task, with its spaces read as they were when the run was stored."""
    observations, actions = map(
        as_trained, run.space_records, (task.observation_space, task.action_space), strict=True
    )
    return replace(task, observation_space=observations, action_space=actions)


def run_jobs(jobs: list[Job], pool: Pool, store: Store) -> list[tuple[str, BaseException]]:
    """Store each job's results as they arrive. Return each failure's description and error."""
    failures = []
    with _stop_on_signal(pool), closing(pool.run(jobs)) as finished:
        for job, outcome in finished:
            if not isinstance(outcome, BaseException):
                if (picture := job.task.picture) and picture.block > 1:
                    outcome.maps = {k: picture.in_blocks(maps) for k, maps in outcome.maps.items()}
                store.runs[job.folder.name].add(outcome)
            elif not isinstance(outcome, Stopped):
                failures.append((_describe_failure(job, outcome), outcome))
    tabular = {job.folder.name: job.steps for job in jobs if is_tabular(job.settings.learner)}
    for name, steps in tabular.items():
        store.runs[name].merge_small_shards(steps)
    return failures


def _describe_failure(job: Job, error: BaseException) -> str:
    settings, seeds = job.settings, job.seeds
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
    cause = str(error) if isinstance(error, RunError | UsageError) else describe_error(error)
    return (
        f"{settings.env}, {settings.learner} + {settings.bonus}, {settings.mode}, {which}: {cause}"
    )


@contextmanager
def _stop_on_signal(pool: Pool) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM lets running jobs save their work. The second does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def on_signal(*_: object) -> None:
        if pool.stopped:
            raise KeyboardInterrupt
        pool.stop()

    previous = {kind: signal.signal(kind, on_signal) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler or signal.SIG_DFL)
