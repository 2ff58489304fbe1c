"""A unit of work for an engine, and how it is watched and stopped."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from outrider.envs.make import EnvSource
from outrider.envs.task import Task
from outrider.run.settings import Settings

# Slots of a job's `signals`: an int64 array that the job and its runner both see.
STEPS_DONE, STOP = 0, 1
# In each deep seed's folder.
CHECKPOINT = "checkpoint.pt"
# Of run folders and their checkpoints.
FORMAT = 2


class Stopped(Exception):
    """The job was asked to stop, and did, having saved what it could."""


@dataclass(frozen=True)
class Job:
    """Some seeds of one configuration."""

    settings: Settings
    source: EnvSource
    task: Task
    seeds: NDArray
    steps: int
    folder: Path
    """Where checkpoints and TensorBoard events go."""
    device: str = "cpu"
    threads: int = 1
    """For PyTorch."""
    env_threads: int = 1
    """For a compiled back end, whose results do not depend on their number."""
    user_code: dict[str, Any] = field(default_factory=dict)
    """The user's learner, bonus and encoder, when given as objects."""
