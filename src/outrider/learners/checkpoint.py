"""Saving and restoring a whole run, without pickled code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from outrider.core.errors import RunError
from outrider.core.files import atomic
from outrider.core.job import CHECKPOINT


def save(folder: Path, run: nn.Module, envs: list[Any]) -> None:
    if not all(parameter.isfinite().all() for parameter in run.parameters()):
        raise RunError("The networks diverged to NaN or infinity. Try a lower lr or beta.")
    with atomic(folder / CHECKPOINT) as file:
        try:
            torch.save({"run": run.state_dict(), "envs": envs}, file)
        except RuntimeError as error:
            raise error.__context__ or error from None  # PyTorch hides a full disk behind its own


def load(folder: Path, run: nn.Module) -> list[Any] | None:
    """Restore `run`, and return its environments' saved states. None if there is no checkpoint."""
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        # Mapped, so that a large replay is not held in memory twice.
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        run.load_state_dict(saved["run"])
        return saved["envs"]
    except (RuntimeError, KeyError, OSError, ValueError, pickle.UnpicklingError) as error:
        raise RunError(
            f"{path} is damaged, or is not a checkpoint of this run ({str(error)[:200]}). "
            "Delete it to train this seed from the start."
        ) from error
