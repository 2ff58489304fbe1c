"""Saving and restoring a whole run, without pickled code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.serialization import config

from outrider.core.archives import check_archive
from outrider.core.errors import RunError
from outrider.core.files import atomic
from outrider.core.job import CHECKPOINT


def save(folder: Path, run: nn.Module, envs: list[Any]) -> None:
    if not all(parameter.isfinite().all() for parameter in run.parameters()):
        raise RunError("The networks diverged to NaN or infinity. Try a lower lr or beta.")
    # The user's program may have turned checksums off for its own files.
    checksums = config.patch("save.compute_crc32", True)  # type: ignore[attr-defined]
    with atomic(folder / CHECKPOINT) as file, checksums:
        try:
            torch.save({"run": run.state_dict(), "envs": envs, "owner": _owner(folder)}, file)
        except RuntimeError as error:
            raise error.__context__ or error from None  # PyTorch hides a full disk behind its own


def load(folder: Path, run: nn.Module) -> list[Any] | None:
    """Restore `run`, and return its environments' saved states. None if there is no checkpoint."""
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        check_archive(path)
        # Mapped, so that a large replay is not held in memory twice.
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        # Up to release 0.3.0, a checkpoint recorded its seed but not its run.
        owner = (
            saved.get("owner")
            or f"{folder.parent.name}/seed-{saved['run']['_extra_state']['seed']}"
        )
        if owner != _owner(folder):
            raise ValueError(f"it belongs to {owner}")
        run.load_state_dict(saved["run"])
        return saved["envs"]
    except (
        RuntimeError,
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
        pickle.UnpicklingError,
    ) as error:
        raise RunError(
            f"{path} is damaged, or is not a checkpoint of this run ({str(error)[:200]}). "
            "Delete it to train this seed from the start."
        ) from error


def _owner(folder: Path) -> str:
    """The run and the seed, as the last two names of the seed's folder."""
    return f"{folder.parent.name}/{folder.name}"
