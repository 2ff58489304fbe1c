"""A unit of work for an engine, and how it is watched and stopped."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from outrider.envs.make import EnvSource
from outrider.envs.task import Task
from outrider.run.progress import Goal, Progress
from outrider.run.settings import Settings

# Slots of a job's `signals`: an int64 array that the job and its runner both see.
STEPS_DONE, STOP, ANSWER = 0, 1, 2
# In each seed's folder.
CHECKPOINT, LATEST = "checkpoint.pt", "unfinished.npz"
# Of run folders and their checkpoints.
FORMAT = 2


class Stopped(Exception):
    """The job was asked to stop, and did, having saved what it could."""


class Demonstration(NamedTuple):
    """One recorded episode, in packed rows. It has one more observation than it has actions."""

    obs: NDArray
    actions: NDArray
    rewards: NDArray
    terminated: NDArray
    masks: NDArray
    """Of the actions, for each observation. Where the dataset has none, all are allowed."""


class Start(NamedTuple):
    """What a deep run starts from, besides random weights."""

    weights: dict[str, NDArray]
    trained_with: Settings | None
    """Those of the run that the weights come from."""
    demos: tuple[Demonstration, ...]
    digests: dict[str, str]
    """The values of the settings `init` and `demos`."""


@dataclass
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
    start: Start | None = None
    goal: Goal | None = None
    has_callback: bool = False
    """Whether each evaluation is to be reported, and the answer waited for."""
    report: Callable[[Progress], bool] = lambda progress: True
    """Tells the user, and returns whether the run should go on."""

    def __post_init__(self) -> None:
        self.source = replace(self.source, masked=self.settings.action_masks)

    @property
    def may_end_early(self) -> bool:
        return self.has_callback or self.goal is not None
