"""Saving and restoring a whole run, without pickled code."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.serialization import config

from outrider.core.archives import check_archive
from outrider.core.errors import RunError
from outrider.core.files import atomic
from outrider.loop.collector import Steps
from outrider.loop.training import Listener
from outrider.loop.upgrade import from_format_1
from outrider.run.job import CHECKPOINT, FORMAT, STEPS_DONE, STOP, Stopped

CHECKPOINT_SECONDS = 60.0
# What PyTorch raises for a file that is damaged, or for a state that does not fit.
UNREADABLE = (
    RuntimeError,
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    pickle.UnpicklingError,
)


class Checkpoints(Listener):
    """Reports progress, and saves the run now and then, and when it is asked to stop."""

    def __init__(self, save: Callable[[], None], signals: NDArray):
        self.save, self.signals, self.due = save, signals, time.monotonic() + CHECKPOINT_SECONDS

    def on_steps(self, steps: Steps) -> None:
        self.signals[STEPS_DONE] = steps.total
        if self.signals[STOP]:
            self.save()
            raise Stopped
        if (began := time.monotonic()) >= self.due:
            self.save()
            # However large the replay, saving takes at most a twentieth of the time.
            ended = time.monotonic()
            self.due = ended + max(CHECKPOINT_SECONDS, 20 * (ended - began))


def save(folder: Path, run: nn.Module, envs: list[Any]) -> None:
    if not all(parameter.isfinite().all() for parameter in run.parameters()):
        raise RunError("The networks diverged to NaN or infinity. Try a lower lr or beta.")
    _write(folder, {"format": FORMAT, "run": run.state_dict(), "envs": envs})


def _write(folder: Path, contents: dict[str, Any]) -> None:
    # The user's program may have turned checksums off for its own files.
    checksums = config.patch("save.compute_crc32", True)  # type: ignore[attr-defined]
    with atomic(folder / CHECKPOINT) as file, checksums:
        try:
            torch.save(contents | {"owner": _owner(folder)}, file)
        except RuntimeError as error:
            raise error.__context__ or error from None  # PyTorch hides a full disk behind its own


def load(folder: Path, run: nn.Module) -> list[Any] | None:
    """Restore `run`, and return its environments' saved states. None if there is no checkpoint."""
    if not (folder / CHECKPOINT).exists():
        return None
    with _reading(folder) as saved:
        if "format" not in saved:
            saved = from_format_1(saved, run, folder)
        if saved["owner"] != _owner(folder):
            raise ValueError(f"it belongs to {saved['owner']}")
        run.load_state_dict(saved["run"])
        return saved["envs"]


@contextmanager
def _reading(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / CHECKPOINT
    try:
        check_archive(path)
        # Mapped, so that a large replay is not held in memory twice.
        yield torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except UNREADABLE as error:
        raise RunError(
            f"{path} is damaged, or is not a checkpoint of this run ({str(error)[:200]}). "
            "Delete it to train this seed from the start."
        ) from error


def _owner(folder: Path) -> str:
    """The run and the seed, as the last two names of the seed's folder."""
    return f"{folder.parent.name}/{folder.name}"


def hand_over(source: Path, folder: Path) -> None:
    """Give a seed's folder the checkpoint of another run, which has learned just what it would."""
    with _reading(source) as saved:
        if saved.get("owner", _owner(source)) != _owner(source):
            raise ValueError(f"it belongs to {saved['owner']}")
    _write(folder, saved)
