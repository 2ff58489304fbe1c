"""Runs a job of tabular seeds: fully compiled where the task's dynamics are certain."""

import importlib
import time

from numpy.typing import NDArray

from outrider.core.results import Results, plan_schedule
from outrider.core.seeding import stream_keys
from outrider.run.job import STOP, Job, Stopped
from outrider.tabular import kernel, stepped
from outrider.tabular.records import as_results, new_records
from outrider.tabular.world import compile_world


def train(job: Job, signals: NDArray) -> Results:
    settings, task = job.settings, job.task
    kernels = kernel.kernels_for(importlib.import_module(f"outrider.tabular.{settings.learner}"))
    rules = kernels.learner.rules_from(settings)
    schedule = plan_schedule(job.steps, settings.eval_every)
    records = new_records(len(job.seeds), schedule, task)
    notes = []
    if task.mdp:
        protocol = kernel.Protocol(
            schedule,
            settings.gamma,
            settings.horizon,
            settings.eval_episodes,
            settings.final_episodes,
        )
        world, keys = compile_world(task.mdp), stream_keys(job.seeds)
        kernels.train(rules, world, protocol, keys[:0], records, signals)  # compiles, untimed
        start = time.perf_counter()
        kernels.train(rules, world, protocol, keys, records, signals)
    else:
        start = time.perf_counter()
        for row in range(len(job.seeds)):
            notes += stepped.train_seed(job, row, kernels, rules, schedule, records, signals)
    if signals[STOP]:
        raise Stopped
    results = as_results(records, job.seeds, schedule, task.census, time.perf_counter() - start)
    results.notes = notes
    return results
