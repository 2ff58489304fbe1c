"""The Python interface, which the command line calls too."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outrider import terminal
from outrider.core.errors import RunError, UsageError
from outrider.core.settings import check_range
from outrider.envs.make import EnvLike
from outrider.report.content import gather
from outrider.report.page import write_page
from outrider.study import runner
from outrider.study.builtin import read_study
from outrider.study.catalogue import is_tabular
from outrider.study.plan import Plan, make_plan
from outrider.study.store import REPORT, SUMMARY, Store, slug
from outrider.study.summary import summarise, write_csv
from outrider.study.workers import LocalPool, available_cores

PathLike = str | os.PathLike


@dataclass(frozen=True)
class Result:
    summary: pd.DataFrame
    """The rows of summary.csv for the runs that were asked for."""
    out: Path
    """The run folder."""

    @property
    def report(self) -> Path:
        return self.out / REPORT


def train(
    env: EnvLike,
    learner: str | None = None,
    bonus: str | type | None = None,
    mode: str | None = None,
    *,
    preset: str | None = None,
    steps: int | None = None,
    seeds: int = 1,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: str = "auto",
    out: PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Train one configuration on `seeds` seeds, counted from `seed`.

    `env` is a Gymnasium id, a maze file, or a function that returns an environment. Whatever is
    left out is chosen from its spaces. Runs that `out` already holds are not repeated.
    """
    contents = {
        "envs": [{"env": env, "args": dict(env_args or {})}],
        "agents": [{"learner": learner, "bonus": bonus, "mode": mode}],
        "preset": preset,
        "set": settings,
    }
    check_range("seed", seed, 0, 2**32 - 1)
    plan = make_plan({**contents, "seed": int(seed)}, steps=steps, seeds=seeds)
    default = Path("runs", slug(plan.experiments[0].members[0].config.settings))
    return _run(plan, Path(out or default), workers, device, quiet)


def run_study(
    study: PathLike | Mapping[str, Any],
    *,
    steps: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    out: PathLike | None = None,
    quiet: bool = False,
) -> Result:
    """Run a built-in study by name, a TOML file, or a dictionary with the same keys."""
    if isinstance(study, Mapping):
        contents, folder = study, Path()
        name = re.sub(r"\W+", "-", str(study.get("title", "")).lower())[:60].strip("-") or "study"
    else:
        (contents, folder), name = read_study(os.fspath(study)), Path(study).stem
    plan = make_plan(contents, folder, steps, seeds)
    return _run(plan, Path(out or Path("runs", name)), workers, device, quiet)


def make_report(*folders: PathLike, out: PathLike | None = None) -> Path:
    """Write the report of one run folder, or a comparison of several, and return its path."""
    stores = [Store(path) for path in dict.fromkeys(map(Path, folders))]
    if not stores:
        raise UsageError("Name at least one run folder.")
    manifest, path = stores[0].manifest, stores[0].folder / REPORT
    if len(stores) > 1:
        title = "Comparison of " + ", ".join(store.folder.resolve().name for store in stores)
        manifest = manifest.model_copy(update={"title": title, "description": ""})
        path = path.with_name("comparison.html")
    path = Path(out or path)
    write_page(manifest, gather(stores), path)
    return path


def _run(plan: Plan, out: Path, workers: int | None, device: str, quiet: bool) -> Result:
    workers = available_cores() if workers is None else workers
    check_range("workers", workers, 1, 1024)
    members = [member for experiment in plan.experiments for member in experiment.members]
    if device not in ("auto", "cpu") or not all(
        is_tabular(m.config.settings.learner) for m in members
    ):
        from outrider.networks.device import choose_device

        device = str(choose_device(device))

    console = terminal.make_console(quiet)
    with Store.for_writing(out) as store:
        work = runner.survey(plan, store)
        runner.register(plan, store, work)
        terminal.show_plan(console, work)
        pool = LocalPool(runner.make_jobs(work, workers, device), workers)
        total = sum(len(job.seeds) * job.steps for job in pool.jobs)
        with terminal.progress_bar(console, total, lambda: pool.steps_done):
            outcome = runner.run_jobs(pool, store)

        sections = store.manifest.sections
        order = dict.fromkeys([*(m.run for s in sections for m in s.members), *store.runs])
        runs = [store.runs[name] for name in order if name in store.runs]
        summary = summarise(runs, (name for section in sections for name in section.swept))
        write_csv(summary, out / SUMMARY)
        if outcome.stopped:
            raise KeyboardInterrupt
        chapters = gather([store])
        write_page(store.manifest, chapters, out / REPORT)
    terminal.show_results(console, chapters, out)
    if outcome.failures:
        causes = "".join(f"\n  {cause}" for cause, _ in outcome.failures[:20])
        raise RunError(
            f"{len(outcome.failures)} of {len(pool.jobs)} jobs failed:{causes}"
        ) from outcome.failures[0][1]
    asked = np.zeros(len(summary), bool)
    seeds = {item.run.folder.name: item.seeds for item in work if item.run}
    for name, rows in summary.groupby("run").indices.items():
        asked[rows] = np.isin(summary["seed"].to_numpy()[rows], seeds.get(name, []))
    return Result(summary[asked].reset_index(drop=True), out)
