"""Running jobs on this machine's cores."""

import contextlib
import functools
import os
import pickle
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from outrider.core.files import atomic
from outrider.core.garbage import collect_seldom
from outrider.core.job import Job
from outrider.core.relay import Warned, divert_warnings
from outrider.core.results import Results
from outrider.core.workers import become_worker
from outrider.study.config.catalogue import is_tabular
from outrider.study.pools.execution import SIGNAL_SLOTS, Outcome, Pool, execute

# Workers leave each warning in a file with this suffix, in the pool's private folder.
WARNING = ".warning"


def is_compiled(job: Job) -> bool:
    """Whether the job runs without the GIL, so that a thread is all it needs."""
    return is_tabular(job.settings.learner) and job.task.mdp is not None


@functools.cache
def available_cores() -> int:
    import loky

    return loky.cpu_count()  # which respects affinity and container limits


class LocalPool(Pool):
    """Compiled jobs run on threads, and the rest in spawned processes."""

    def __init__(self, jobs: list[Job], workers: int, gpus: int):
        # A mapped file carries progress and the signal to stop to threads and processes alike.
        self._folder = tempfile.TemporaryDirectory(prefix="outrider-", ignore_cleanup_errors=True)
        self._path, shape = Path(self._folder.name, "signals.npy"), (len(jobs) + 1, SIGNAL_SLOTS)
        super().__init__(
            jobs, np.asarray(np.lib.format.open_memmap(self._path, "w+", np.int64, shape))
        )
        self.workers, self.gpus = workers, gpus

    def close(self) -> None:
        self._folder.cleanup()

    def new_warnings(self) -> Iterator[Warned]:
        for path in sorted(self._path.parent.glob(f"*{WARNING}")):
            sent = path.read_bytes()
            path.unlink()
            yield pickle.loads(sent)

    def run(self) -> Iterator[tuple[Job, Outcome]]:
        compiled = [index for index, job in enumerate(self.jobs) if is_compiled(job)]
        others = [index for index, job in enumerate(self.jobs) if not is_compiled(job)]
        with ThreadPoolExecutor(self.workers) as threads:
            # Twice the workers, so that none waits while results are being stored.
            yield from self.drain(
                compiled,
                lambda i: threads.submit(execute, self.jobs[i], self.signals[i]),
                2 * self.workers,
            )
        two_smallest = sorted(self.jobs[index].threads for index in others)[:2]
        # Whatever allows only one copy of an environment may do so across processes too.
        in_turn = any(self.jobs[index].task.only_one for index in others)
        if len(others) > 1 and sum(two_smallest) <= self.workers and not in_turn:
            with contextlib.closing(_Processes(self.gpus)) as processes:
                yield from self.drain(
                    others, lambda i: processes.submit(self.jobs[i], self._path, i), self.workers
                )
            return
        # One at a time needs no other process, and is easier to debug in this one.
        for index in others:
            try:
                outcome: Outcome = execute(self.jobs[index], self.signals[index])
            except Exception as error:
                outcome = error
            yield self.jobs[index], outcome


class _Processes:
    """A pool of one for each running job, so that a job that kills its process fails alone."""

    def __init__(self, gpus: int):
        self._gpus = gpus
        self._latest: dict[Executor, Future] = {}

    def submit(self, job: Job, signals: Path, row: int) -> Future:
        import loky

        free = [pool for pool, future in self._latest.items() if future.done()]
        pool = free[0] if free else None
        if pool and isinstance(self._latest[pool].exception(), loky.BrokenProcessPool):
            del self._latest[pool]
            pool = None
        if pool is None:
            # Loky spawns without importing the user's script again, and sends functions and
            # classes that were defined in a script or notebook by value.
            one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            pool = loky.ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(os.getpid(),), env=one_thread
            )
        if job.device == "cuda":
            # A process keeps to one GPU, and processes take the GPUs in turn.
            number = [*self._latest, pool].index(pool)
            job = replace(job, device=f"cuda:{number % self._gpus}")
        self._latest[pool] = pool.submit(_execute_in_worker, job, signals, row)
        return self._latest[pool]

    def close(self) -> None:
        for pool in self._latest:
            pool.shutdown(kill_workers=True)  # type: ignore[call-arg]


def _start_worker(parent: int) -> None:
    become_worker(parent)
    collect_seldom()


def _execute_in_worker(job: Job, signals: Path, row: int) -> Results:
    from loky.backend.reduction import dumps

    def send(warned: Warned) -> None:
        # A full disk must not turn a warning into a failure of the code that raised it.
        with (
            contextlib.suppress(OSError),
            atomic(signals.with_name(uuid.uuid7().hex + WARNING)) as file,
        ):
            file.write(dumps(warned))

    with divert_warnings(send):
        return execute(job, np.asarray(np.load(signals, mmap_mode="r+"))[row])
