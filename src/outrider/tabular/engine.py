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
    schedule = plan_schedule(job.steps, settings.eval_every)
    records = new_records(len(job.seeds), schedule, task)
    notes = []
    if task.mdp:
        evaluation = settings.model_dump(include=set(kernel.Setup._fields))
        setup = kernel.Setup(compile_world(task.mdp), schedule, records, signals, **evaluation)
        rules, keys = kernels.learner.rules_from(settings), stream_keys(job.seeds)
        kernels.train(rules, setup, keys[:0])  # compiles, untimed
        start = time.perf_counter()
        kernels.train(rules, setup, keys)
    else:
        start = time.perf_counter()
        for row in range(len(job.seeds)):
            notes += stepped.train_seed(job, row, kernels, schedule, records, signals)
    if signals[STOP]:
        raise Stopped
    results = as_results(records, job.seeds, schedule, task.census, time.perf_counter() - start)
    results.notes = notes
    return results
