"""The table of back ends. A new one is a `VectorEnv` in a file of its own, and a line here."""

from collections.abc import Callable
from typing import NamedTuple

from outrider.core.errors import UsageError
from outrider.envs.atari import pools as atari
from outrider.envs.gymnasium_envs import GivenEnvs, InLineEnvs
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import compiled
from outrider.envs.minigrid import pools as minigrid
from outrider.envs.normalisers import NO_NORMALISERS, Normalisers
from outrider.envs.processes import ProcessEnvs
from outrider.envs.separate import SeparateEnvs
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv, VectorSpec

MAX_EVALUATION_ENVS = 32


class Backend(NamedTuple):
    make: Callable[[VectorSpec], VectorEnv]
    can_run: Callable[[EnvSource], bool] = lambda source: True
    in_background: bool = False
    """Whether its environments step while the caller does something else."""
    counts: bool = True
    """Whether it can run a task whose states are counted, which needs `moves` and `set_clock`."""
    has_rooms: bool = True
    """Whether it can report the room that the player is in, in a game that has rooms."""
    evaluates_apart: bool = False
    """Whether steps are so dear that evaluation should leave finished environments standing."""
    dear_copies: bool = False
    """Whether environments are so dear that evaluation should have no more than training has."""
    takes_vectors: bool = False
    """Whether it runs the user's vector environments, in which case it runs nothing else."""


# The default is the first that can run the task, so those after "gymnasium" must be asked for.
BACKENDS = {
    "vector": Backend(GivenEnvs, takes_vectors=True),
    "grid": Backend(compiled.GridEnvs, compiled.can_run),
    "ale": Backend(
        atari.ale_envs, atari.ale_can_run, in_background=True, has_rooms=False, evaluates_apart=True
    ),
    "gymnasium": Backend(InLineEnvs),
    "processes": Backend(ProcessEnvs, in_background=True, counts=False, dear_copies=True),
    "envpool": Backend(
        lambda spec: (atari if spec.source.game else minigrid).envpool_envs(spec),
        lambda source: (atari if source.game else minigrid).envpool_can_run(source),
        in_background=True,
    ),
}


def has_rooms(source: EnvSource) -> bool:
    return source.game is not None and source.game.has_rooms


def _suits(backend: Backend, source: EnvSource, task: Task) -> bool:
    can_count = backend.counts or task.tally_shape == (0, 0)
    return backend.takes_vectors == task.is_vector and can_count and backend.can_run(source)


def fastest_backend(source: EnvSource, task: Task, must_count_rooms: bool = False) -> str:
    return next(
        name
        for name, backend in BACKENDS.items()
        if _suits(backend, source, task) and (backend.has_rooms or not must_count_rooms)
    )


def check_backend(backend: str, source: EnvSource, task: Task, num_envs: int) -> None:
    if not _suits(BACKENDS[backend], source, task):
        raise UsageError(
            f"The back end {backend!r} cannot run {source.name} with these arguments. "
            f"Use backend={'vector' if task.is_vector else 'gymnasium'}."
        )
    if task.num_envs in (None, num_envs) or backend == "processes":
        return
    if task.is_vector:
        raise UsageError(f"{source.name} has {task.num_envs} members, so num_envs must be that.")
    raise UsageError(
        f"{source.name} needs num_envs=1 or backend=processes, because {task.only_one}."
    )


def steps_in_background(backend: str) -> bool:
    """Whether the caller can do other work between `send` and `recv`."""
    return BACKENDS[backend].in_background


def make_envs(
    backend: str,
    source: EnvSource,
    count: int,
    threads: int,
    counted: bool = False,
    normalisers: Normalisers = NO_NORMALISERS,
) -> VectorEnv:
    return BACKENDS[backend].make(VectorSpec(source, count, threads, counted, normalisers))


def make_evaluation_envs(
    backend: str,
    source: EnvSource,
    episodes: int,
    num_envs: int,
    threads: int,
    normalisers: Normalisers = NO_NORMALISERS,
) -> VectorEnv:
    """Environments for playing `episodes`, in a run that trains in `num_envs` of them.

    There may be fewer than `episodes`. Each plays one episode after each `reset`, and what it
    reports after the end of that episode is to be ignored.
    """
    chosen = BACKENDS[backend]
    count = min(episodes, num_envs if chosen.dear_copies else MAX_EVALUATION_ENVS)
    spec = VectorSpec(source, count, threads, normalisers=normalisers)
    if chosen.evaluates_apart:
        return SeparateEnvs([chosen.make(spec._replace(num_envs=1)) for _ in range(count)])
    return chosen.make(spec)
