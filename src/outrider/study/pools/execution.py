"""Running one job, wherever that is, and what pools of workers have in common."""

import functools
import importlib
import platform
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from outrider.agents.settings import observation_kind
from outrider.core.errors import RunError, UsageError
from outrider.core.failures import describe_error
from outrider.core.results import Results
from outrider.run.job import STEPS_DONE, STOP, Job, Stopped
from outrider.run.progress import Progress
from outrider.study.config.catalogue import is_tabular
from outrider.study.config.resolve import Config

Finished = tuple[Job, Results | BaseException]
# Large convolutions and emulators gain nothing from more threads than this.
MAX_THREADS = 16
# A job's signals fill two cache lines, so that cores do not contend for each other's.
SIGNAL_SLOTS = 16
POLL_SECONDS = 0.1


def execute(job: Job, signals: NDArray) -> Results:
    if signals[STOP]:
        raise Stopped
    tabular = is_tabular(job.settings.learner)
    engine = importlib.import_module(f"outrider.{'tabular' if tabular else 'loop'}.engine")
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


class Pool(ABC):
    """The hardware that jobs run on."""

    cores: int
    """The most that one job can have."""

    def __init__(self, workers: int, device: str, threads: int | None):
        """`threads` is the number for each deep job, if the user has chosen one."""
        self.workers, self.device, self.threads = workers, device, threads
        self.signals: NDArray = np.zeros((0, SIGNAL_SLOTS), np.int64)  # a row for each job
        self.stopped = False
        self.watch: Callable[[Job, Progress], bool] = lambda job, progress: True
        """Gets each job's reports, and says whether it should go on."""

    @abstractmethod
    def cores_per_gpu(self) -> int:
        """Each GPU's share of the cores, or 0 if there is no GPU."""

    @abstractmethod
    def has_bfloat16(self, device: str) -> bool:
        """Whether every device of this name that a job could get has it."""

    @abstractmethod
    def run(self, jobs: list[Job]) -> Generator[Finished]:
        """Each job with its results or its exception, as they finish."""

    def allocate(self, config: Config) -> tuple[int, str]:
        """A job's threads and device. Only large convolutions gain from either. The number of
        workers has no say, because the number of threads can change the last bits of a sum.
        """
        if is_tabular(config.settings.learner):
            return 1, "cpu"
        large = observation_kind(config.task) == "large images"
        device = self.device
        if device == "auto":
            device = "cuda" if large and self.cores_per_gpu() else "cpu"
        # Beside a GPU, the threads step the emulator.
        cores = self.cores_per_gpu() if device == "cuda" else self.cores
        return self.threads or (min(cores, MAX_THREADS) if large else 1), device

    def precision(self, config: Config) -> str:
        """What the precision "auto" means here."""
        _, device = self.allocate(config)
        return "bfloat16" if self.has_bfloat16(device) else "float32"

    def steps_done(self) -> int:
        return int(self.signals[:, STEPS_DONE].sum())

    def stop(self) -> None:
        self.stopped = True
        self.signals[:, STOP] = 1

    def fits(self, jobs: list[Job]) -> bool:
        """Whether these jobs can all run at once."""
        return sum(job.threads for job in jobs) <= self.workers

    def schedule(
        self,
        jobs: Iterable[tuple[int, Job]],
        submit: Callable[[Job, int], Future],
        poll: Callable[[], None] = lambda: None,
    ) -> Iterator[Finished]:
        """Submit each job, with its row of `signals`, as soon as there is room for it."""
        waiting = deque(jobs)
        running: dict[Future, Job] = {}
        try:
            while running or (waiting and not self.stopped):
                while waiting and not self.stopped:
                    row, job = waiting[0]
                    if running and not self.fits([*running.values(), job]):
                        break
                    running[submit(job, row)] = job
                    waiting.popleft()
                # With a timeout, because Windows delivers Ctrl-C only between waits.
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    poll()  # so that a job's last messages come before its results
                    yield running.pop(future), future.exception() or future.result()
                poll()
        except BaseException:
            self.stop()
            raise
