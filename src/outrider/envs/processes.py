"""The back end that gives each Gymnasium environment a process of its own."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np
import psutil
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.core.failures import describe_error
from outrider.core.relay import Warned, divert_warnings
from outrider.core.seeding import seed_global_generators
from outrider.core.success import UNTOLD
from outrider.core.workers import become_worker
from outrider.envs.gymnasium_envs import InLineEnvs
from outrider.envs.vector import Observations, Step, VectorEnv, VectorSpec, concatenate

# An environment that has not closed by then is taken to hang.
CLOSING_SECONDS = 5


class ProcessEnvs(VectorEnv):
    """Each process runs `InLineEnvs` of one, so that the two back ends cannot differ."""

    def __init__(self, spec: VectorSpec):
        from loky.backend import get_context

        # Loky spawns without importing the user's script again, so that needs no main guard.
        context, recipe = get_context("loky"), cloudpickle.dumps(spec._replace(num_envs=1))
        self.num_envs, self.name = spec.num_envs, spec.source.name
        self.pipes: list[Connection] = []
        self.processes = []
        for _ in range(spec.num_envs):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, recipe, os.getpid()))
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def reset(self, seed: int) -> Observations:
        self._ask("reset", [(seed + index,) for index in range(self.num_envs)])
        return concatenate(self._answers())

    def send(self, actions: NDArray) -> None:
        self._ask("step", [(action[None],) for action in actions])

    def recv(self) -> Step:
        steps, infos = zip(*self._answers(), strict=True)

        def joined(field: str) -> Any:
            values = [value for step in steps if (value := step[field]) is not None]
            return concatenate(values) if values else None

        fields = {field: joined(field) for field in Step._fields if field != "info"}
        return Step(**fields, info=lambda key: [info.get(key) for info in infos])

    def restart(self, which: NDArray) -> Observations:
        self._ask("restart", [(own[None],) for own in which])
        return concatenate([first for first in self._answers() if first is not None])

    def statistics(self) -> dict[str, NDArray]:
        self._ask("statistics", [()] * self.num_envs)
        return self._answers()[-1]

    def adopt(self, statistics: Mapping[str, NDArray], frozen: bool) -> None:
        self._ask("adopt", [(statistics, frozen)] * self.num_envs)
        self._answers()

    def close(self) -> None:
        for pipe in self.pipes:
            pipe.close()  # which tells its process to close the environment
        deadline = time.monotonic() + CLOSING_SECONDS
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))
            if process.is_alive():
                psutil.Process(process.pid).kill()
            process.join()

    def _ask(self, method: str, arguments: list[tuple[Any, ...]]) -> None:
        for pipe, own in zip(self.pipes, arguments, strict=True):
            with suppress(ConnectionError):  # its last answer says why
                pipe.send((method, own))

    def _answers(self) -> list[Any]:
        answers = []
        for pipe, process in zip(self.pipes, self.processes, strict=True):
            try:
                answer, warned = pipe.recv()
            except EOFError, ConnectionError:
                process.join()
                raise RunError(
                    f"A process of {self.name} exited with status {process.exitcode}."
                ) from None
            for warning in warned:
                warning.issue()
            if isinstance(answer, RunError):
                raise answer
            answers.append(answer)
        return answers


def _serve(pipe: Connection, recipe: bytes, parent: int) -> None:
    """Answer each request until the pipe is closed. A failure is sent as the answer."""
    become_worker(parent)
    warned: list[Warned] = []
    with ExitStack() as cleanup, divert_warnings(warned.append), suppress(EOFError, OSError):
        envs = None
        while True:
            method, arguments = pipe.recv()
            try:
                if method == "reset":
                    seed_global_generators(*arguments)
                if envs is None:
                    envs = cleanup.enter_context(closing(InLineEnvs(cloudpickle.loads(recipe))))
                answer = _call(envs, method, arguments)
            except BaseException as error:
                answer = RunError(describe_error(error))
            pipe.send((answer, warned))
            warned.clear()


def _call(envs: InLineEnvs, method: str, arguments: tuple[Any, ...]) -> Any:
    if method != "step":
        return getattr(envs, method)(*arguments)
    envs.send(*arguments)
    step = envs.recv()
    # Only numbers are ever read from an info, and the rest may be large or not be picklable.
    numeric = {
        key: value
        for key, value in (envs.infos[0] or {}).items()
        if isinstance(value, int | float | np.generic) or getattr(value, "size", 0) == 1
    }
    flags = np.full(1, UNTOLD, np.int8) if step.flags is None else step.flags
    return step._asdict() | {"info": None, "flags": flags}, numeric
