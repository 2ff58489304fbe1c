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
from outrider.envs.make import EnvLike
from outrider.report.content import gather
from outrider.report.export import export as export_files
from outrider.report.page import write_page
from outrider.study import runner
from outrider.study.builtin import read_study
from outrider.study.config.catalogue import is_tabular
from outrider.study.plan import Plan, StoredRuns, make_plan
from outrider.study.pools.cluster import Cluster, ClusterPool
from outrider.study.pools.execution import Pool
from outrider.study.pools.local import LocalPool, available_cores
from outrider.study.storage.store import REPORT, SUMMARY, Store, runs_in_default_folders, slug
from outrider.study.storage.summary import summarise, write_csv
from outrider.study.survey import Work, survey

PathLike = str | os.PathLike
# Where run folders go unless the user names one.
RUNS = Path("runs")


@dataclass(frozen=True)
class Result:
    summary: pd.DataFrame
    """The rows of summary.csv for the runs that were asked for."""
    out: Path
    """The run folder."""

    @property
    def report(self) -> Path:
        return self.out / REPORT


@warnings_once()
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
    stored = _runs_in(Path(out)) if out else functools.partial(runs_in_default_folders, RUNS)
    plan = make_plan({**contents, "seed": int(seed)}, steps=steps, seeds=seeds, stored=stored)
    default = RUNS / slug(plan.experiments[0].members[0].config.settings)
    return _run(plan, Path(out or default), _local_machine(plan, workers, device), quiet)


@warnings_once()
def run_study(
    study: PathLike | Mapping[str, Any],
    *,
    steps: int | None = None,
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
    """Run a built-in study by name, a TOML file, or a dictionary with the same keys.

    `dry_run` only lists the runs and what is stored. `ray` is a cluster's address; there, a run on
    a GPU requests `gpus_per_run` of them. `cpus_per_run` is each deep run's number of threads.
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
        here = _local_machine(plan, None, "cpu" if device == "cpu" else "auto")
        work = survey(plan, Store.if_present(out), here.precision)
        terminal.show_dry_run(terminal.make_console(quiet), work)
        return Result(_asked(summarise([item.run for item in work if item.run]), work), out)
    if ray is None:
        return _run(
            plan, out, _local_machine(plan, workers, device)._replace(threads=cpus_per_run), quiet
        )
    with closing(Cluster(ray)) as cluster:
        machine = _cluster_machine(cluster, workers, device, cpus_per_run)
        return _run(
            plan,
            out,
            machine,
            quiet,
            lambda jobs: ClusterPool(jobs, cluster, machine.workers, gpus_per_run),
        )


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


def _local_machine(plan: Plan, workers: int | None, device: str) -> runner.Machine:
    workers, gpus = available_cores() if workers is None else workers, 0
    check_range("workers", workers, 1, 1024)
    learners = {
        m.config.settings.learner for experiment in plan.experiments for m in experiment.members
    }
    if device != "cpu" and (device != "auto" or not all(map(is_tabular, learners))):
        import torch

        from outrider.networks.device import choose_device

        gpus = torch.cuda.device_count() if choose_device(device).type == "cuda" else 0
    return runner.Machine(workers, available_cores(), gpus, device, has_bfloat16=_has_bfloat16)


def _has_bfloat16(device: str) -> bool:
    from outrider.networks.device import has_bfloat16  # Only deep runs ask, and it loads PyTorch.

    return has_bfloat16(device)


def _cluster_machine(
    cluster: Cluster, workers: int | None, device: str, threads: int | None
) -> runner.Machine:
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"On a cluster the device is auto, cpu or cuda, not {device!r}.")
    cores, gpus = threads or 1, int(device == "cuda")
    if not cluster.nodes(cores, gpus):
        raise UsageError(cluster.shortage(cores, gpus))
    nodes, gpu_nodes = cluster.nodes(), cluster.nodes(gpus=1)
    workers = sum(node.cores for node in nodes) if workers is None else workers
    check_range("workers", workers, 1, 2**16)
    return runner.Machine(
        workers,
        max(node.cores for node in nodes),
        max((node.gpus for node in gpu_nodes), default=0),
        device,
        threads,
        # The smallest share fits every node that has a GPU, so none of the GPUs stays idle.
        cores_per_gpu=min((max(1, node.cores // node.gpus) for node in gpu_nodes), default=None),
        has_bfloat16=cluster.has_bfloat16,
    )


def _run(
    plan: Plan,
    out: Path,
    machine: runner.Machine,
    quiet: bool,
    make_pool: Callable[..., Pool] | None = None,
) -> Result:
    console = terminal.make_console(quiet)
    with Store.for_writing(out) as store:
        work = runner.prepare(plan, store, machine)
        terminal.show_plan(console, work)
        jobs = runner.make_jobs(work, machine)
        pool = make_pool(jobs) if make_pool else LocalPool(jobs, machine.workers, machine.gpus)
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
    return Result(_asked(summary, work), out)


def _asked(summary: pd.DataFrame, work: list[Work]) -> pd.DataFrame:
    """The rows of these configurations and seeds."""
    asked = np.zeros(len(summary), bool)
    seeds = {item.run.folder.name: item.seeds for item in work if item.run}
    for name, rows in summary.groupby("run").indices.items():
        asked[rows] = np.isin(summary["seed"].to_numpy()[rows], seeds.get(name, []))
    return summary[asked].reset_index(drop=True)
