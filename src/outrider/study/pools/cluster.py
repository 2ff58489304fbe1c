"""Running jobs on a Ray cluster, whose nodes need share no file system with this machine.

A task trains in a temporary folder, and streams its progress and each new checkpoint back here.
If its worker dies, it starts again elsewhere from the last checkpoint that arrived.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core.errors import RunError, UsageError, import_extra
from outrider.core.files import PARTIAL, atomic
from outrider.core.job import CHECKPOINT, STEPS_DONE, STOP, Job, Stopped
from outrider.core.results import Results
from outrider.study.pools.execution import SIGNAL_SLOTS, Outcome, Pool, execute

ATTEMPTS = 4
REPORT_SECONDS = 1.0


class Cluster:
    """A connection, and what the cluster has to offer."""

    def __init__(self, address: str):
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self.ray: Any = import_extra("ray", "ray")
        if "://" in address or address == "local":
            raise UsageError(
                "Give --ray the head node's HOST:PORT, or 'auto', from one of its nodes."
            )
        self.connected_here = not self.ray.is_initialized()
        try:
            self.ray.init(
                address, ignore_reinit_error=True, log_to_driver=False, logging_level="ERROR"
            )
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"Cannot reach a Ray cluster at {address}: {error}") from None
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        self.cores = int(sum(node.get("CPU", 0) for node in nodes))
        self.node_cores, self.node_gpus = (
            int(max(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU")
        )

    def close(self) -> None:
        if self.connected_here:
            self.ray.shutdown()


class ClusterPool(Pool):
    def __init__(self, jobs: list[Job], cluster: Cluster, workers: int, gpus_per_run: float):
        super().__init__(jobs, np.zeros((len(jobs) + 1, SIGNAL_SLOTS), np.int64))
        self.ray, self.workers, self.gpus_per_run = cluster.ray, workers, gpus_per_run
        # Retries are ours, because Ray's would start again from the first checkpoint.
        self.task = self.ray.remote(max_retries=0)(_train_and_stream)

    def run(self) -> Iterator[tuple[Job, Outcome]]:
        with ThreadPoolExecutor(self.workers) as threads:
            yield from self.drain(
                list(range(len(self.jobs))),
                lambda index: threads.submit(self._attend, self.jobs[index], self.signals[index]),
                self.workers,
            )

    def close(self) -> None:
        self.stop()

    def _attend(self, job: Job, signals: NDArray) -> Results:
        errors = self.ray.exceptions
        for _ in range(ATTEMPTS):
            try:
                return self._attempt(job, signals)
            except errors.RayTaskError as error:
                raise error.cause from None  # the job's own fault, which would only recur
            except errors.RayError as error:
                lost = error
        raise RunError(f"Its worker died {ATTEMPTS} times: {lost}")

    def _attempt(self, job: Job, signals: NDArray) -> Results:
        saved = job.folder.glob(f"seed-{job.seeds[0]}/{CHECKPOINT}")
        files = {path.relative_to(job.folder).as_posix(): path.read_bytes() for path in saved}
        gpus = self.gpus_per_run if job.device == "cuda" else 0
        stream = self.task.options(num_cpus=job.threads, num_gpus=gpus).remote(job, files)
        try:
            while not signals[STOP]:
                if not self.ray.wait([stream], timeout=0.5)[0]:
                    continue
                signals[STEPS_DONE], changed, results = self.ray.get(next(stream))
                for name, data in changed.items():
                    if not (job.folder / name).resolve().is_relative_to(job.folder.resolve()):
                        raise RunError(
                            f"A worker sent the file {name!r}, outside its run's folder."
                        )
                    with atomic(job.folder / name) as file:
                        file.write(data)
                if results:
                    return results
            raise Stopped
        except BaseException:
            self.ray.cancel(stream, force=True)
            raise


def _train_and_stream(
    job: Job, files: dict[str, bytes]
) -> Iterator[tuple[int, dict[str, bytes], Results | None]]:
    """Runs on a node. Yields the steps done, the files that changed, and at last the results."""
    signals = np.zeros(SIGNAL_SLOTS, np.int64)
    with (
        tempfile.TemporaryDirectory(prefix="outrider-") as scratch,
        ThreadPoolExecutor(1) as thread,
    ):
        folder = Path(scratch)
        for name, data in files.items():
            with atomic(folder / name) as file:
                file.write(data)
        sent = _stamps(folder)
        training = thread.submit(execute, replace(job, folder=folder), signals)
        try:
            while True:
                finished = bool(wait([training], REPORT_SECONDS).done)
                results, stamps = training.result() if finished else None, _stamps(folder)
                changed = {
                    name: (folder / name).read_bytes()
                    for name in stamps
                    if stamps[name] != sent.get(name)
                }
                yield int(signals[STEPS_DONE]), changed, results
                sent = stamps
                if finished:
                    return
        finally:
            signals[STOP] = 1


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    paths = [path for path in folder.glob("*/*") if path.suffix != PARTIAL]
    return {
        p.relative_to(folder).as_posix(): (p.stat().st_mtime_ns, p.stat().st_size) for p in paths
    }
