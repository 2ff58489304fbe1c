"""Running jobs on a Ray cluster, whose nodes need share no file system with this machine.

A task trains in a temporary folder, and streams its progress and each new checkpoint back here.
If its worker dies, it starts again elsewhere from the last checkpoint that arrived.
"""

import os
import tempfile
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.checks import check_range
from outrider.core.errors import RunError, UsageError, import_extra
from outrider.core.files import PARTIAL, atomic
from outrider.core.relay import Warned, divert_warnings
from outrider.core.results import Results
from outrider.run.job import CHECKPOINT, STEPS_DONE, STOP, Job, Stopped
from outrider.run.progress import Progress
from outrider.study.pools.execution import SIGNAL_SLOTS, Finished, Pool, execute

ATTEMPTS = 4
REPORT_SECONDS = 1.0
# How long a job waits for a node that could hold it to join the cluster.
NODE_SECONDS = 10.0
# How long a node has to say whether it has bfloat16, for which it must import PyTorch.
PROBE_SECONDS = 60.0


class Node(NamedTuple):
    id: str
    cores: int
    gpus: int


class Update(NamedTuple):
    """What a running task sends back."""

    steps_done: int
    files: dict[str, bytes]
    messages: list[Warned | Progress]
    results: Results | None


class ClusterPool(Pool):
    def __init__(
        self, address: str, workers: int | None, device: str, threads: int | None, gpu_share: float
    ):
        """Connect. `gpu_share` is how much of a GPU each job that has one requests."""
        if device not in ("auto", "cpu", "cuda"):
            raise UsageError(f"On a cluster the device is auto, cpu or cuda, not {device!r}.")
        if workers is not None:
            check_range("workers", workers, 1, 2**16)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # Under `uv run`, Ray would upload the working folder and start each worker with the same
        # uv command. Where a node lacks that, Ray waits for ever.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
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
        if not self.nodes(*(smallest := (threads or 1, int(device == "cuda")))):
            with closing(self):
                raise UsageError(self.shortage(*smallest))
        cores = [node.cores for node in self.nodes()]
        super().__init__(workers or sum(cores), device, threads)
        self.cores, self.gpu_share = max(cores), gpu_share
        self._gpu_nodes = self.nodes(gpus=1)
        self._bfloat16: dict[str, bool] = {}
        # When the cluster was last seen to have a node for each size of job.
        self._last_seen: dict[tuple[int, float], float] = {}

    def close(self) -> None:
        if self.connected_here:
            self.ray.shutdown()

    def nodes(self, cores: int = 1, gpus: float = 0) -> list[Node]:
        """The living nodes that each have at least this much, whether or not it is in use."""
        alive = [(node["NodeID"], node["Resources"]) for node in self.ray.nodes() if node["Alive"]]
        nodes = [Node(id_, int(has.get("CPU", 0)), int(has.get("GPU", 0))) for id_, has in alive]
        return [node for node in nodes if node.cores >= cores and node.gpus >= gpus]

    def shortage(self, cores: int, gpus: float) -> str:
        """Why a job of this size cannot run. Ray itself would wait for ever."""
        sizes = sorted({(node.cores, node.gpus) for node in self.nodes(0)})
        needed = f"{cores} CPU{'s' * (cores != 1)}{' and a GPU' * (gpus > 0)}"
        present = "; ".join(f"CPU={its_cores}, GPU={its_gpus}" for its_cores, its_gpus in sizes)
        return f"No node of the cluster has the {needed} that a run needs. Nodes have: {present}."

    def cores_per_gpu(self) -> int:
        """The smallest share fits every node that has a GPU, so none of the GPUs stays idle."""
        return min((max(1, node.cores // node.gpus) for node in self._gpu_nodes), default=0)

    def has_bfloat16(self, device: str) -> bool:
        """Whether every node with such a device has it. One that does not answer counts as not."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from outrider.networks.device import has_bfloat16

        if device not in self._bfloat16:
            # Ray shows a task only the GPUs of which it has a share.
            gpus = 0.001 if device == "cuda" else 0
            probe = self._remote(has_bfloat16, 0, gpus)
            answers = [
                probe.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
                ).remote(device)
                for node in self.nodes(gpus=gpus)
            ]
            try:
                self._bfloat16[device] = all(self.ray.get(answers, timeout=PROBE_SECONDS))
            except self.ray.exceptions.RayError:
                self._bfloat16[device] = False
                for answer in answers:
                    self.ray.cancel(answer)
        return self._bfloat16[device]

    def run(self, jobs: list[Job]) -> Generator[Finished]:
        self.signals = np.zeros((len(jobs), SIGNAL_SLOTS), np.int64)
        self._last_seen = dict.fromkeys(map(self._size, jobs), time.monotonic())
        for size in self._last_seen:
            if not self.nodes(*size):
                raise UsageError(self.shortage(*size))
        with ThreadPoolExecutor(self.workers) as threads:
            yield from self.schedule(
                enumerate(jobs),
                lambda job, row: threads.submit(self._retry, job, self.signals[row]),
            )

    def _remote(self, function: Any, cores: int, gpus: float) -> Any:
        """A worker keeps the GPU memory that it has used, so one with a GPU serves a single call.
        Retries are ours, because Ray's would start again from the first checkpoint.
        """
        max_calls = 1 if gpus else 0
        options = self.ray.remote(num_cpus=cores, num_gpus=gpus, max_calls=max_calls, max_retries=0)
        return options(function)

    def _size(self, job: Job) -> tuple[int, float]:
        """Its CPUs and GPUs."""
        return job.threads, self.gpu_share if job.device == "cuda" else 0

    def _require_node(self, size: tuple[int, float]) -> None:
        """Fail if the nodes that could hold a job have left. All jobs of a size share one clock,
        so that they neither ask Ray too often nor each wait in turn.
        """
        absent = time.monotonic() - self._last_seen[size]
        if absent < REPORT_SECONDS:
            return
        if self.nodes(*size):
            self._last_seen[size] = time.monotonic()
        elif absent > NODE_SECONDS:
            raise RunError(
                f"{self.shortage(*size)} Once such a node is back, the same command continues."
            )

    def _retry(self, job: Job, signals: NDArray) -> Results:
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
        stream = self._remote(_train_and_stream, *self._size(job)).remote(job, files)
        try:
            while not signals[STOP]:
                if not self.ray.wait([stream], timeout=0.5)[0]:
                    self._require_node(self._size(job))
                    continue
                signals[STEPS_DONE], changed, messages, results = self.ray.get(next(stream))
                for message in messages:
                    message.issue() if isinstance(message, Warned) else self.watch(job, message)
                _write_files(job.folder, changed)
                if results:
                    return results
            raise Stopped
        except BaseException:
            self.ray.cancel(stream, force=True)
            raise


def _train_and_stream(job: Job, files: dict[str, bytes]) -> Iterator[Update]:
    """Runs on a node. The last update has the results, or is followed by the job's error."""
    signals = np.zeros(SIGNAL_SLOTS, np.int64)
    messages: list[Warned | Progress] = []

    def report(progress: Progress) -> bool:
        messages.append(progress)
        return True

    with (
        tempfile.TemporaryDirectory(prefix="outrider-") as scratch,
        divert_warnings(messages.append),
        ThreadPoolExecutor(1) as thread,
    ):
        # A checkpoint records the name of its run's folder.
        folder = Path(scratch, job.folder.name)
        _write_files(folder, files)
        sent = _stamps(folder)
        training = thread.submit(execute, replace(job, folder=folder, report=report), signals)
        try:
            while True:
                finished = bool(wait([training], REPORT_SECONDS).done)
                error = training.exception() if finished else None
                results = training.result() if finished and not error else None
                stamps = _stamps(folder)
                changed = {
                    name: (folder / name).read_bytes()
                    for name in stamps
                    if stamps[name] != sent.get(name)
                }
                # The training thread may append more meanwhile.
                new = [messages.pop(0) for _ in range(len(messages))]
                yield Update(int(signals[STEPS_DONE]), changed, new, results)
                sent = stamps
                if error:
                    # The user knows a file by its path in their own folder.
                    raise RunError(str(error).replace(str(folder), str(job.folder))) from error
                if finished:
                    return
        finally:
            signals[STOP] = 1


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise RunError(f"A worker sent the file {name!r}, outside its run's folder.")
        with atomic(folder / name) as file:
            file.write(data)


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    paths = [path for path in folder.glob("*/*") if path.suffix != PARTIAL]
    return {
        p.relative_to(folder).as_posix(): (p.stat().st_mtime_ns, p.stat().st_size) for p in paths
    }
