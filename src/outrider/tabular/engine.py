"""Runs a job of tabular seeds: fully compiled where the task's dynamics are certain."""

import importlib
import time
from contextlib import ExitStack

from numpy.typing import NDArray

from outrider.core.results import Results, plan_schedule
from outrider.core.seeding import Stream, global_generators, stream_keys, stream_seed
from outrider.core.tally import MEASURES
from outrider.run.job import STEPS_DONE, STOP, Job, Stopped
from outrider.run.progress import Progress
from outrider.tabular import kernel
from outrider.tabular.records import Records, as_results, new_records
from outrider.tabular.stepped import SteppedCourse
from outrider.tabular.world import compile_world

# Each trial of a run that may end early is this many times as long as the last.
GROWTH = 4


def train(job: Job, signals: NDArray) -> Results:
    learner = importlib.import_module(f"outrider.tabular.{job.settings.learner}")
    kernels = kernel.kernels_for(learner)
    if job.task.mdp and job.may_end_early:
        return _train_in_trials(job, kernels, signals)
    if job.task.mdp:
        return _train_compiled(job, job.steps, kernels, signals)[0]
    seed = stream_seed(int(job.seeds[0]), Stream.ENVIRONMENT)
    with global_generators(seed), ExitStack() as cleanup:
        return SteppedCourse(job, kernels, signals, cleanup).run()


def _train_compiled(
    job: Job, steps: int, kernels: kernel.Kernels, signals: NDArray
) -> tuple[Results, Records]:
    settings, task = job.settings, job.task
    assert task.mdp
    schedule = plan_schedule(steps, settings.eval_every)
    records, signals[STEPS_DONE] = new_records(len(job.seeds), schedule, task), 0
    evaluation = settings.model_dump(include=set(kernel.Setup._fields))
    setup = kernel.Setup(compile_world(task.mdp), schedule, records, signals, **evaluation)
    rules, keys = kernels.learner.rules_from(settings), stream_keys(job.seeds)
    kernels.train(rules, setup, keys[:0])  # compiles, untimed
    start = time.perf_counter()
    kernels.train(rules, setup, keys)
    if signals[STOP]:
        raise Stopped
    seconds = time.perf_counter() - start
    return as_results(records, job.seeds, schedule, task.census, seconds), records


def _train_in_trials(job: Job, kernels: kernel.Kernels, signals: NDArray) -> Results:
    """The compiled loop cannot pause to ask whether to go on. But it is fast and repeats itself
    exactly, so one seed is run for longer and longer, and once more up to where it should end.
    """
    reported, steps = 0, GROWTH * job.settings.eval_every
    while True:
        steps = min(GROWTH * steps, job.steps)
        results, records = _train_compiled(job, steps, kernels, signals)
        for index, step in enumerate(results.curve_steps.tolist()):
            # A trial's last point has a final evaluation, which the whole run would not.
            if step <= reported or step == steps < job.steps:
                continue
            progress, reported = _progress(job, results, records, index), step
            goes_on = job.report(progress)
            if not goes_on or (
                job.goal and job.goal.is_met(progress.eval_return, progress.success_rate or 0)
            ):
                ended = _train_compiled(job, step, kernels, signals)[0]
                if not goes_on or (job.goal and job.goal.is_met_by(ended)):
                    return ended
        if steps == job.steps:
            return results


def _progress(job: Job, results: Results, records: Records, index: int) -> Progress:
    step, settings = int(results.curve_steps[index]), job.settings
    point = dict(zip(MEASURES, records.snapshots[0, index].tolist(), strict=True))
    point["episodes_played"] = (
        settings.final_episodes if step == job.steps else settings.eval_episodes
    )
    first_reward = int(records.totals["first_reward_step"][0])
    return Progress.of(
        point,
        point,
        job.task.census,
        seed=int(job.seeds[0]),
        steps=step,
        budget=job.steps,
        seconds=float(results.scores["train_seconds"][0]) * step / results.steps,
        evaluated_at=step,
        first_reward_step=first_reward if 0 < first_reward <= step else None,
    )
