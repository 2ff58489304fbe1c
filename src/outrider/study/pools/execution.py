"""Running one job, wherever that is, and what pools of workers have in common."""

import functools
import importlib
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from importlib.metadata import version

from numpy.typing import NDArray

from outrider.core.errors import RunError, UsageError
from outrider.core.failures import describe_error
from outrider.core.job import STEPS_DONE, STOP, Job, Stopped
from outrider.core.relay import Warned
from outrider.core.results import Results
from outrider.study.config.catalogue import is_tabular

Outcome = Results | BaseException
# A job's signals fill two cache lines, so that cores do not contend for each other's.
SIGNAL_SLOTS = 16


def execute(job: Job, signals: NDArray) -> Results:
    if signals[STOP]:
        raise Stopped
    tabular = is_tabular(job.settings.learner)
    engine = importlib.import_module(f"outrider.{'tabular' if tabular else 'learners'}.engine")
    try:
        results = engine.train(job, signals)
    except Stopped, RunError, UsageError:
        raise
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and signals[STOP]:
            raise  # This is the user's second Ctrl-C.
        # Text can always be sent to another process, which is not true of every exception.
        raise RunError(describe_error(error)) from error
    if job.steps < job.settings.eval_every:
        results.scores["aulc"][:] = float("nan")  # nothing was evaluated on schedule
    results.versions = _versions(
        tabular, job.source.names_minigrid, getattr(job.settings, "backend", "")
    )
    return results


@functools.cache
def _versions(tabular: bool, minigrid: bool, backend: str) -> list[str]:
    packages = ["outrider-rl", "numpy", "numba", "gymnasium"] + ["torch", "ale-py"] * (not tabular)
    packages += ["minigrid"] * minigrid + ["envpool"] * (backend == "envpool")
    return [
        f"python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in packages),
    ]


class Pool:
    """`signals` has a row for each job, and a last one for the pool itself."""

    def __init__(self, jobs: list[Job], signals: NDArray):
        self.jobs, self.signals = jobs, signals

    @property
    def steps_done(self) -> int:
        return int(self.signals[:, STEPS_DONE].sum())

    def stop(self) -> None:
        self.signals[:, STOP] = 1

    def run(self) -> Iterator[tuple[Job, Outcome]]:
        """Each job with its results or its exception, as they finish."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def new_warnings(self) -> Iterator[Warned]:
        """Those that workers have sent since the last call."""
        raise NotImplementedError

    def drain(
        self, indices: list[int], submit: Callable[[int], Future], threads: int
    ) -> Iterator[tuple[Job, Outcome]]:
        """Keep jobs in flight that together have at most this many threads."""
        waiting = indices[::-1]
        running: dict[Future, Job] = {}
        try:
            while running or (waiting and not self.signals[-1, STOP]):
                while waiting and not self.signals[-1, STOP]:
                    job = self.jobs[waiting[-1]]
                    if running and job.threads + sum(j.threads for j in running.values()) > threads:
                        break
                    running[submit(waiting.pop())] = job
                # With a timeout, because Windows delivers Ctrl-C only between waits.
                for future in wait(running, 0.5, FIRST_COMPLETED).done:
                    yield running.pop(future), future.exception() or future.result()
                for warned in self.new_warnings():
                    warned.issue()
        except BaseException:
            self.stop()
            raise
