"""The Python interface, which the command line calls too."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outrider import terminal
from outrider.core.checks import check_range
from outrider.core.errors import RunError, UsageError, unknown
from outrider.core.relay import warnings_once
from outrider.core.seeding import MAX_SEED
from outrider.envs.make import EnvLike
from outrider.live import Display
from outrider.report.content import gather
from outrider.report.ending import ending
from outrider.report.export import export as export_files
from outrider.report.page import write_page
from outrider.run.job import Job
from outrider.run.progress import Progress
from outrider.study.builtin import read_study
from outrider.study.plan import Plan, StoredRuns, make_plan
from outrider.study.pools.cluster import ClusterPool
from outrider.study.pools.execution import Pool
from outrider.study.pools.local import LocalPool
from outrider.study.runner import make_jobs, run_jobs
from outrider.study.storage.store import REPORT, SUMMARY, Store, runs_in_default_folders, slug
from outrider.study.storage.summary import summarise, write_csv
from outrider.study.survey import Work, register, survey

PathLike = str | os.PathLike
# Where run folders go unless the user names one.
RUNS = Path("runs")
Callback = Callable[[Progress], Any]
TRAIN_COLUMNS = [
    "success_rate",
    "best_return",
    "final_train_return",
    "state_coverage",
    "rooms",
    "aulc",
]


@dataclass(frozen=True)
class Result:
    """What `train` and `run_study` return."""

    summary: pd.DataFrame
    """The rows of summary.csv for the runs that were asked for."""
    out: Path
    """The run folder."""

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.out / REPORT


@warnings_once()
def train(
    env: EnvLike,
    learner: str | type | None = None,
    bonus: str | type | None = None,
    mode: str | None = None,
    *,
    preset: str | None = None,
    steps: int | float | str | None = None,
    until: str | None = None,
    init: PathLike | None = None,
    demos: PathLike | None = None,
    callback: Callback | None = None,
    seeds: int = 1,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str = "auto",
    out: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Train one agent on `seeds` seeds, counted from `seed`, and return a `Result`.

    `env` is a Gymnasium id, a maze file, or a function that returns an environment, and `env_args`
    are its arguments. Outrider chooses the `learner`, `bonus`, `mode` and `steps` if you leave them
    out. `preset` names a paper's settings, and any other keyword is a setting.

    `until` is "return=X" or "success=P", and ends each seed once its policy does that well. `init`
    is a run folder whose policy to start from, and `demos` a Minari dataset to learn from first.
    `callback` gets a `Progress` at each evaluation, and ends that seed by returning False.

    Results go to the folder `out`, and runs that it already holds are not repeated. `workers` is
    the number of seeds that train at once, and `device` is "auto", "cpu", "cuda" or "cuda:N".
    `quiet` turns off printing.
    """
    contents = {
        "envs": [{"env": env, "args": dict(env_args or {})}],
        "agents": [{"learner": learner, "bonus": bonus, "mode": mode}],
        "preset": preset,
        "until": until,
        "set": settings | {k: v for k, v in (("init", init), ("demos", demos)) if v is not None},
        "measure": "final_return",
        "columns": TRAIN_COLUMNS,
    }
    if not (callback is None or callable(callback)):
        raise UsageError(f"callback must be a function, not {callback!r}.")
    check_range("seed", seed, 0, MAX_SEED)
    stored = _runs_in(Path(out)) if out else functools.partial(runs_in_default_folders, RUNS)
    plan = make_plan({**contents, "seed": int(seed)}, steps=steps, seeds=seeds, stored=stored)
    default = RUNS / slug(plan.members[0].config.settings)
    return _run(plan, Path(out or default), LocalPool(workers, device), quiet, callback)


@warnings_once()
def run_study(
    study: PathLike | Mapping[str, Any],
    *,
    steps: int | float | str | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    out: PathLike | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    ray: str | None = None,
    cpus_per_run: int | None = None,
    gpus_per_run: float = 1.0,
) -> Result:
    """Run a study, and return a `Result`.

    `study` is a built-in study's name, a TOML file, or a dictionary with the same keys. `steps` and
    `seeds` override the study's own. `dry_run` only lists the runs and what is stored.

    `cpus_per_run` is each deep run's number of threads. `ray` is the address of a Ray cluster, on
    which a run that uses a GPU requests `gpus_per_run` of one. The other arguments are as in
    `train`.
    """
    if isinstance(study, Mapping):
        contents, folder = study, Path()
        name = re.sub(r"\W+", "-", str(study.get("title", "")).lower())[:60].strip("-") or "study"
    else:
        (contents, folder), name = read_study(os.fspath(study)), Path(study).stem
    out = Path(out or RUNS / name)
    plan = make_plan(contents, folder, steps, seeds, _runs_in(out))
    if cpus_per_run is not None:
        check_range("cpus_per_run", cpus_per_run, 1, 1024)
    check_range("gpus_per_run", gpus_per_run, 0.01, 1.0)
    if dry_run:
        # It may be meant for GPUs that this machine lacks, and still lists what is stored.
        here = LocalPool(None, "cpu" if device == "cpu" else "auto")
        work = survey(plan, Store.if_present(out), here.precision)
        terminal.show_dry_run(terminal.make_console(quiet), work)
        return Result(_asked(summarise([item.run for item in work if item.run]), work), out)
    if ray is None:
        return _run(plan, out, LocalPool(workers, device, cpus_per_run), quiet)
    with closing(ClusterPool(ray, workers, device, cpus_per_run, gpus_per_run)) as pool:
        return _run(plan, out, pool, quiet)


def make_report(
    *folders: PathLike,
    out: PathLike | None = None,
    export: PathLike | None = None,
    format: str = "pdf",
) -> Path:
    """Write the report of one run folder, or a comparison of several, and return its path.

    `export` is a folder for its figures, as "pdf" or "svg", and its tables, as CSV and LaTeX.
    """
    if format not in ("pdf", "svg"):
        raise unknown("format", format, ("pdf", "svg"))
    if out and Path(out).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report is a page, so its name must end in .html, not {out}.")
    if export and Path(export).is_file():
        raise UsageError(f"Exports go to a folder, and {export} is a file.")
    stores = [Store(path) for path in dict.fromkeys(map(Path, folders))]
    if not stores:
        raise UsageError("Name at least one run folder.")
    manifest, path = stores[0].manifest, stores[0].folder / REPORT
    if len(stores) > 1:
        title = "Comparison of " + ", ".join(store.folder.resolve().name for store in stores)
        manifest = manifest.model_copy(update={"title": title, "description": ""})
        path = path.with_name("comparison.html")
    path = Path(out or path)
    chapters = gather(stores)
    write_page(manifest, chapters, path)
    if export:
        export_files(chapters, Path(export), format)
    return path


def _runs_in(out: Path) -> StoredRuns:
    store = Store.if_present(out)
    runs = list(store.runs.values()) if store else []
    return functools.cache(lambda env: [run for run in runs if run.settings.env == env])


def _run(
    plan: Plan, out: Path, pool: Pool, quiet: bool, callback: Callback | None = None
) -> Result:
    console, raised = terminal.make_console(quiet), list[Exception]()

    def watch(job: Job, progress: Progress) -> bool:
        display.update(job, progress)
        if callback and not raised and progress.evaluated_at == progress.steps:
            try:
                answer = callback(progress)
                return not isinstance(answer, bool | np.bool_) or bool(answer)
            except Exception as error:
                raised.append(error)
                pool.stop()  # Every seed saves its work, and then the caller gets the error.
        return True

    with Store.for_writing(out) as store:
        work = survey(plan, store, pool.precision)
        register(plan, store, work)
        terminal.show_plan(console, work)
        jobs = make_jobs(work, pool, callback is not None)
        display, pool.watch = Display(console, jobs, pool.steps_done), watch
        with display.showing():
            failures = run_jobs(jobs, pool, store)

        sections = store.manifest.sections
        order = dict.fromkeys([*(m.run for s in sections for m in s.members), *store.runs])
        runs = [store.runs[name] for name in order if name in store.runs]
        summary = summarise(runs, (name for section in sections for name in section.swept))
        write_csv(summary, out / SUMMARY)
        if pool.stopped:
            raise raised[0] if raised else KeyboardInterrupt
        chapters = gather([store])
        write_page(store.manifest, chapters, out / REPORT)
    asked = _asked(summary, work)
    is_one_run = len(work) == 1 and not failures
    terminal.show_results(
        console, chapters, out, ending(asked, work[0].config, work[0].goal) if is_one_run else ()
    )
    if failures:
        causes = "".join(f"\n  {cause}" for cause, _ in failures[:20])
        raise RunError(f"{len(failures)} of {len(jobs)} jobs failed:{causes}") from failures[0][1]
    return Result(asked, out)


def _asked(summary: pd.DataFrame, work: list[Work]) -> pd.DataFrame:
    """The rows of these configurations and seeds."""
    asked = np.zeros(len(summary), bool)
    seeds = {item.run.folder.name: item.seeds for item in work if item.run}
    for name, rows in summary.groupby("run").indices.items():
        asked[rows] = np.isin(summary["seed"].to_numpy()[rows], seeds.get(name, []))
    return summary[asked].reset_index(drop=True)
