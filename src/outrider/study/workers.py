"""Running jobs on this machine's cores."""

import contextlib
import functools
import importlib
import os
import platform
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from outrider.core.job import STEPS_DONE, STOP, Job, Stopped
from outrider.core.results import Results
from outrider.study.catalogue import is_tabular

Outcome = Results | BaseException
# A job's signals fill a cache line, so that cores do not contend for each other's.
SIGNAL_SLOTS = 16


def execute(job: Job, signals: NDArray) -> Results:
    if signals[STOP]:
        raise Stopped
    tabular = is_tabular(job.settings.learner)
    engine = importlib.import_module(f"outrider.{'tabular' if tabular else 'learners'}.engine")
    results = engine.train(job, signals)
    results.versions = _versions(tabular)
    return results


@functools.cache
def _versions(tabular: bool) -> list[str]:
    packages = [
        "outrider-rl",
        "numpy",
        "numba",
        "gymnasium",
        *([] if tabular else ["torch", "ale-py"]),
    ]
    return [
        f"python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in packages),
    ]


def is_compiled(job: Job) -> bool:
    """Whether the job runs without the GIL, so that a thread is all it needs."""
    return is_tabular(job.settings.learner) and job.task.mdp is not None


@functools.cache
def available_cores() -> int:
    import loky

    return loky.cpu_count()  # which respects affinity and container limits


class LocalPool:
    """Compiled jobs run on threads, and the rest in spawned processes."""

    def __init__(self, jobs: list[Job], workers: int):
        self.jobs, self.workers = jobs, workers
        # A mapped file carries progress and the signal to stop to threads and processes alike.
        self._folder = tempfile.TemporaryDirectory(prefix="outrider-", ignore_cleanup_errors=True)
        self._path = Path(self._folder.name, "signals.npy")
        shape = (len(jobs) + 1, SIGNAL_SLOTS)
        self._signals = np.asarray(np.lib.format.open_memmap(self._path, "w+", np.int64, shape))

    @property
    def steps_done(self) -> int:
        return int(self._signals[:, STEPS_DONE].sum())

    def stop(self) -> None:
        self._signals[:, STOP] = 1

    def close(self) -> None:
        self._folder.cleanup()

    def run(self) -> Iterator[tuple[Job, Outcome]]:
        """Each job with its results or its exception, as they finish."""
        compiled = [index for index, job in enumerate(self.jobs) if is_compiled(job)]
        others = [index for index, job in enumerate(self.jobs) if not is_compiled(job)]
        with ThreadPoolExecutor(self.workers) as threads:
            yield from self._drain(
                compiled,
                lambda i: threads.submit(execute, self.jobs[i], self._signals[i]),
                2 * self.workers,
            )
        if (
            sum(sorted(self.jobs[index].threads for index in others)[:2]) <= self.workers
            and others[1:]
        ):
            with contextlib.closing(_Processes()) as processes:
                yield from self._drain(
                    others, lambda i: processes.submit(self.jobs[i], self._path, i), self.workers
                )
            return
        for index in others:
            try:
                outcome: Outcome = execute(self.jobs[index], self._signals[index])
            except Exception as error:
                outcome = error
            yield self.jobs[index], outcome

    def _drain(
        self, indices: list[int], submit: Callable[[int], Future], window: int
    ) -> Iterator[tuple[Job, Outcome]]:
        """Keep jobs of at most `window` threads in flight."""
        waiting = indices[::-1]
        running: dict[Future, Job] = {}
        try:
            while running or (waiting and not self._signals[-1, STOP]):
                while waiting and not self._signals[-1, STOP]:
                    threads = sum(
                        job.threads for job in (*running.values(), self.jobs[waiting[-1]])
                    )
                    if running and threads > window:
                        break
                    index = waiting.pop()
                    running[submit(index)] = self.jobs[index]
                # With a timeout, because Windows delivers Ctrl-C only between waits.
                for future in wait(running, 0.5, FIRST_COMPLETED).done:
                    yield running.pop(future), future.exception() or future.result()
        except BaseException:
            self.stop()
            raise


class _Processes:
    """A pool of one for each running job, so that a job that kills its process fails alone."""

    def __init__(self) -> None:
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
        self._latest[pool] = pool.submit(_execute_in_worker, job, signals, row)
        return self._latest[pool]

    def close(self) -> None:
        for pool in self._latest:
            pool.shutdown(kill_workers=True)  # type: ignore[call-arg]


def _start_worker(parent: int) -> None:
    import psutil

    # A terminal or a scheduler signals the whole group; the parent asks for an orderly stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def follow_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _execute_in_worker(job: Job, signals: Path, row: int) -> Results:
    return execute(job, np.asarray(np.load(signals, mmap_mode="r+"))[row])
