"""Running jobs on this machine's cores."""

import contextlib
import functools
import os
import pickle
import tempfile
import time
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import loky
import numpy as np
from loky.backend.reduction import dumps

from outrider.core.checks import check_range
from outrider.core.files import atomic
from outrider.core.garbage import collect_seldom
from outrider.core.relay import Warned, divert_warnings
from outrider.core.results import Results
from outrider.core.workers import become_worker
from outrider.run.job import ANSWER, STOP, Job
from outrider.run.progress import Progress
from outrider.study.config.catalogue import is_tabular
from outrider.study.pools.execution import POLL_SECONDS, SIGNAL_SLOTS, Finished, Pool, execute

# Workers leave each warning and report in a file with this suffix, beside the file of signals.
MESSAGE = ".message"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# What a process takes on a GPU whatever its data: CUDA's context, workspaces and the networks.
GPU_PROCESS_BYTES = 2 * 2**30
# Training on one byte of an image takes four as a float, and about eight times that in all layers.
ACTIVATION_BYTES = 32


def is_compiled(job: Job) -> bool:
    """Whether the job runs without the GIL, so that a thread is all it needs."""
    return is_tabular(job.settings.learner) and job.task.mdp is not None and not job.may_end_early


@functools.cache
def available_cores() -> int:
    return loky.cpu_count()  # which respects affinity and container limits


def gpu_bytes(job: Job) -> int:
    """A generous estimate of the memory that a job takes on a GPU. Replay stays on the host."""
    from outrider.networks.layout import ObservationLayout

    values = dict(job.settings)
    # A rollout holds each step's observation and the next one.
    stored = 2 * values.get("rollout", 1) * values["num_envs"]
    trained = ACTIVATION_BYTES * values.get("batch_size", 256)
    row_bytes = ObservationLayout(job.task.observation_space).row_bytes
    return GPU_PROCESS_BYTES + (stored + trained) * row_bytes


@dataclass
class Worker:
    """A process that keeps to one device. It has an executor to itself, so that a job that kills
    its process fails alone.
    """

    device: str
    executor: loky.ProcessPoolExecutor
    latest: Future


class LocalPool(Pool):
    """Compiled jobs run on threads, and the rest in spawned processes."""

    def __init__(self, workers: int | None, device: str, threads: int | None = None):
        self.cores = available_cores()
        super().__init__(self.cores if workers is None else workers, device, threads)
        check_range("workers", self.workers, 1, 1024)
        if device not in ("auto", "cpu"):
            from outrider.networks.device import choose_device

            choose_device(device)  # which refuses one that is unknown or absent
        self._gpu_slots = 0  # how many jobs the GPUs' memory holds

    @functools.cached_property
    def gpus(self) -> dict[str, int]:
        """The bytes of memory of each GPU that may be used. Only deep jobs ask."""
        import torch

        from outrider.networks.device import choose_device

        if choose_device(self.device).type != "cuda":
            return {}
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        allowed = [name for name in names if self.device in ("auto", "cuda", name)]
        return {name: torch.cuda.get_device_properties(name).total_memory for name in allowed}

    def cores_per_gpu(self) -> int:
        return max(1, self.cores // len(self.gpus)) if self.gpus else 0

    def has_bfloat16(self, device: str) -> bool:
        from outrider.networks.device import has_bfloat16

        return has_bfloat16(device)

    def fits(self, jobs: list[Job]) -> bool:
        if all(map(is_compiled, jobs)):
            # Twice the workers, so that none waits while results are being stored.
            return len(jobs) <= 2 * self.workers
        return super().fits(jobs) and sum(job.device != "cpu" for job in jobs) <= self._gpu_slots

    def run(self, jobs: list[Job]) -> Generator[Finished]:
        compiled = {row: job for row, job in enumerate(jobs) if is_compiled(job)}
        others = {row: job for row, job in enumerate(jobs) if row not in compiled}
        if sizes := [gpu_bytes(job) for job in jobs if job.device != "cpu"]:
            self._gpu_slots = len(self.gpus) * max(1, min(self.gpus.values()) // max(sizes))
        with tempfile.TemporaryDirectory(prefix="outrider-", ignore_cleanup_errors=True) as folder:
            # A mapped file carries progress and the signal to stop to threads and processes alike.
            path, shape = Path(folder, "signals.npy"), (len(jobs), SIGNAL_SLOTS)
            self.signals = np.asarray(np.lib.format.open_memmap(path, "w+", np.int64, shape))
            with ThreadPoolExecutor(self.workers) as threads:
                yield from self.schedule(
                    compiled.items(),
                    lambda job, row: threads.submit(execute, job, self.signals[row]),
                )
            smallest = sorted(others.values(), key=lambda job: job.threads)[:2]
            # Whatever allows only one copy of an environment may do so across processes too.
            in_turn = any(job.task.only_one for job in others.values())
            if len(others) > 1 and super().fits(smallest) and not in_turn:
                yield from self._run_in_processes(others, path)
            else:
                yield from self._run_here(others)

    def _run_here(self, jobs: dict[int, Job]) -> Iterator[Finished]:
        """One job at a time needs no other process, and is easier to debug in this one."""
        for row, job in jobs.items():
            if self.stopped:
                return
            try:
                report = functools.partial(self.watch, job)
                yield job, execute(replace(job, report=report), self.signals[row])
            except Exception as error:
                yield job, error

    def _run_in_processes(self, jobs: dict[int, Job], signals: Path) -> Iterator[Finished]:
        workers: list[Worker] = []

        def submit(job: Job, row: int) -> Future:
            if job.device != "cpu":
                busy = [worker.device for worker in workers if not worker.latest.done()]
                job = replace(job, device=min(self.gpus, key=busy.count))
            executor = _take_executor(workers, job.device)
            future = executor.submit(_execute_in_worker, job, signals, row)
            workers.append(Worker(job.device, executor, future))
            return future

        def read_messages() -> None:
            for path in sorted(signals.parent.glob(f"*{MESSAGE}")):
                row, message = pickle.loads(path.read_bytes())
                path.unlink()
                if isinstance(message, Warned):
                    message.issue()
                    continue
                goes_on = self.watch(jobs[row], message)
                if _awaits_answer(jobs[row], message):
                    self.signals[row, ANSWER] = 1 if goes_on else -1

        try:
            yield from self.schedule(jobs.items(), submit, read_messages)
        finally:
            for worker in workers:
                worker.executor.shutdown(kill_workers=True)


def _take_executor(workers: list[Worker], device: str) -> loky.ProcessPoolExecutor:
    """That of an idle worker on this device, which leaves the list, or else a new one."""
    for worker in workers:
        if worker.device == device and worker.latest.done():
            workers.remove(worker)
            if not isinstance(worker.latest.exception(), loky.BrokenProcessPool):
                return worker.executor
            break
    # Loky spawns without importing the user's script again, and sends functions and classes that
    # were defined in a script or notebook by value.
    return loky.ProcessPoolExecutor(
        1, initializer=_start_worker, initargs=(os.getpid(),), env=ONE_THREAD
    )


def _start_worker(parent: int) -> None:
    become_worker(parent)
    collect_seldom()


def _execute_in_worker(job: Job, path: Path, row: int) -> Results:
    signals = np.asarray(np.load(path, mmap_mode="r+"))[row]

    def send(message: Any) -> None:
        with atomic(path.with_name(uuid.uuid7().hex + MESSAGE)) as file:
            file.write(dumps((row, message)))

    def warn(warned: Warned) -> None:
        # A full disk must not turn a warning into a failure of the code that raised it.
        with contextlib.suppress(OSError):
            send(warned)

    def report(progress: Progress) -> bool:
        signals[ANSWER] = 0
        send(progress)
        while _awaits_answer(job, progress) and not (signals[ANSWER] or signals[STOP]):
            time.sleep(POLL_SECONDS / 10)
        return signals[ANSWER] >= 0

    with divert_warnings(warn):
        return execute(replace(job, report=report), signals)


def _awaits_answer(job: Job, progress: Progress) -> bool:
    return job.has_callback and progress.evaluated_at == progress.steps
