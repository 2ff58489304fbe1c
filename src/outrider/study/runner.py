"""Running a plan: find what is missing from the folder, run it, and store it."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.errors import RunError, UsageError
from outrider.core.failures import describe_error
from outrider.core.job import Job, Stopped
from outrider.study.config import defaults
from outrider.study.config.catalogue import is_tabular
from outrider.study.config.resolve import Config
from outrider.study.plan import Plan
from outrider.study.pools.execution import Pool
from outrider.study.storage.presentation import Listing, Presentation, Section
from outrider.study.storage.store import Store, StoredRun
from outrider.study.storage.summary import flat_settings

# About a second of compiled work: what an interruption can lose, and what one file holds.
STEPS_PER_JOB = 20_000_000
SEEDS_PER_JOB = 4096
EDITED = {
    "env_code": "other code or variables in its environment",
    "agent_code": "other code or variables in its bonus or encoder",
}


@dataclass
class Work:
    """What a plan wants of one configuration."""

    config: Config
    seeds: NDArray
    run: StoredRun | None
    missing: NDArray
    notes: list[str]
    """What the user should know about how this meets what is stored."""


@dataclass
class Outcome:
    failures: list[tuple[str, BaseException]] = field(default_factory=list)
    stopped: bool = False


def survey(plan: Plan, store: Store | None) -> list[Work]:
    """Each distinct configuration once."""
    wanted: dict[str, tuple[Config, NDArray]] = {}
    for member in (member for experiment in plan.experiments for member in experiment.members):
        identity = member.config.settings.model_dump_json()
        config, seeds = wanted.get(identity, (member.config, np.zeros(0, np.int64)))
        if config.steps != member.config.steps:
            raise UsageError(
                f"The study runs one configuration on {config.settings.env} for both "
                f"{config.steps:,} and {member.config.steps:,} steps, and only the longer run "
                "would be kept. Use its curves, or give the two a different eval_every."
            )
        wanted[identity] = (
            config,
            np.union1d(seeds, np.arange(member.seeds.start, member.seeds.stop)),
        )
    work = []
    for config, seeds in wanted.values():
        run = store.find(config) if store else None
        missing = run.missing(seeds, config.steps) if run else seeds
        work.append(
            Work(config, seeds, run, missing, list(_notes(config, run, store)) if store else [])
        )
    if store and len(work) == 1 and not (work[0].run or work[0].notes):
        work[0].notes += _departures(work[0].config, store)
    return work


def _departures(config: Config, store: Store) -> list[str]:
    """How the nearest stored run differs, in case the user meant to continue it."""
    wanted = flat_settings(config.settings)
    differences = [
        [
            EDITED.get(key, f"{key}={value}")
            for key, value in flat_settings(run.settings).items()
            if wanted.get(key) != value
        ]
        for run in store.runs.values()
        if (run.settings.env, run.settings.learner) == (wanted["env"], wanted["learner"])
    ]
    nearest = sorted(differences, key=len)[:1]
    return [f"This is a new run. The nearest stored one has {', '.join(d)}." for d in nearest]


def _notes(config: Config, run: StoredRun | None, store: Store) -> Iterator[str]:
    settings = config.settings
    name = f"{settings.learner} + {settings.bonus} on {settings.env}"
    if run is None:
        if any(other.fitted & config.fitted for other in store.alike(settings)):
            yield f"{name} starts afresh: the stored run's schedules do not fit this budget."
        return
    kept = [
        f"{k}={getattr(run.settings, k)}"
        for k in sorted(config.fitted)
        if getattr(run.settings, k) != getattr(settings, k)
    ]
    if kept:
        yield f"{name} keeps the schedules fitted to its first budget: {', '.join(kept)}."
    if (longest := max((results.steps for results in run.results()), default=0)) > config.steps:
        yield f"{name} already has runs of {longest:,} steps, which stand."


def register(plan: Plan, store: Store, work: list[Work]) -> None:
    """Give every configuration its folder, and record the experiments for the report."""
    names = {}
    for item in work:
        item.run = item.run or store.add(item.config)
        names[item.config.settings.model_dump_json()] = item.run.folder.name
    sections = []
    for experiment in plan.experiments:
        listings = {}
        for member in experiment.members:
            name = names[member.config.settings.model_dump_json()]
            listings[name, member.task_label, member.agent_label] = Listing(
                run=name,
                task=member.task_label,
                agent=member.agent_label,
                seeds=len(member.seeds),
                published=member.published,
                thresholds=member.thresholds,
            )
        presented = experiment.entry.model_dump(include=set(Presentation.model_fields))
        sections.append(
            Section(
                **presented, swept=list(experiment.entry.sweep), members=list(listings.values())
            )
        )
    store.describe(plan.title, plan.description, sections)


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
                config.task,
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
