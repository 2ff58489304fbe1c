"""Runs a job of tabular seeds."""

import time
from typing import Any

from numpy.typing import NDArray

from outrider.core.job import STOP, Job, Stopped
from outrider.core.results import Results, plan_schedule
from outrider.core.seeding import stream_keys
from outrider.tabular import dyna, kernel
from outrider.tabular.records import as_results, new_records
from outrider.tabular.world import compile_world

LEARNERS: dict[str, tuple[Any, Any]] = {"dyna": (dyna, kernel.train_dyna)}


def train(job: Job, signals: NDArray) -> Results:
    settings, task = job.settings, job.task
    learner, train_seeds = LEARNERS[settings.learner]
    schedule = plan_schedule(job.steps, settings.eval_every)
    protocol = kernel.Protocol(
        schedule, settings.gamma, settings.horizon, settings.eval_episodes, settings.final_episodes
    )
    records = new_records(len(job.seeds), schedule, task.mdp.n_states, task.mdp.n_actions)
    keys = stream_keys(job.seeds)
    fixed = learner.rules_from(settings), compile_world(task.mdp), protocol
    train_seeds(*fixed, keys[:0], records, signals)  # compiles, which is not training time
    start = time.perf_counter()
    train_seeds(*fixed, keys, records, signals)
    if signals[STOP]:
        raise Stopped
    return as_results(records, job.seeds, schedule, task.census, time.perf_counter() - start)
