"""What a run starts from, if not from nothing: a stored policy, or demonstrations."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from outrider.agents.settings import observation_layout
from outrider.core.errors import UsageError, import_extra
from outrider.envs.masks import KEY
from outrider.envs.task import Task
from outrider.run.job import Demonstration, Start
from outrider.study.config.catalogue import is_tabular
from outrider.study.storage.store import Store
from outrider.study.storage.stored_spaces import check_spaces


def read_start(init: Any, demos: Any, task: Task) -> Start:
    start = Start({}, None, (), {})
    for name, given in (("init", init), ("demos", demos)):
        if not isinstance(given, str | os.PathLike | None):
            raise UsageError(f"{name} must be a folder or a name, not {given!r}.")
    if init is not None:
        run = Store(Path(init)).pick({})
        check_spaces(f"The policy in {init}", run.spaces, task)
        if is_tabular(run.settings.learner):
            raise UsageError(
                f"{init} holds a table of actions, and init needs a network. "
                "Train it with the learner 'ppo' or 'dqn'."
            )
        weights = run.policy(None)[1]
        start = start._replace(weights=weights, trained_with=run.settings)
        start.digests["init"] = _digest(weights.values())
    if demos is not None:
        start = start._replace(demos=_read_demonstrations(os.fspath(demos), task))
        start.digests["demos"] = _digest(column for episode in start.demos for column in episode)
    return start


def _read_demonstrations(name: str, task: Task) -> tuple[Demonstration, ...]:
    from outrider.networks.actions import ActionLayout

    dataset = _open_dataset(name)
    check_spaces(f"The dataset {name}", (dataset.observation_space, dataset.action_space), task)
    observations, actions = observation_layout(task), ActionLayout(task.action_space)
    if not dataset.total_steps:
        raise UsageError(f"The dataset {name} has no steps.")
    if (size := dataset.total_steps * observations.row_bytes) > psutil.virtual_memory().total / 4:
        raise UsageError(
            f"The dataset {name} takes {size / 1e9:,.1f} GB, over a quarter of memory."
        )
    try:
        return tuple(
            Demonstration(
                observations.pack(episode.observations, (len(episode) + 1,)),
                actions.pack(episode.actions, (len(episode),)),
                np.asarray_chkfinite(episode.rewards, float),
                np.asarray(episode.terminations, bool),
                np.broadcast_to(
                    (episode.infos or {}).get(KEY, True), (len(episode) + 1, actions.n_features)
                ),
            )
            for episode in dataset.iterate_episodes()
            if len(episode)
        )
    except (ValueError, LookupError, OSError) as error:
        raise UsageError(f"Cannot read the dataset {name}: {error}") from None


def _open_dataset(name: str) -> Any:
    minari = import_extra("minari", "minari")
    storage = minari.dataset.minari_storage.MinariStorage
    folders = Path(name, "data"), Path(name), minari.storage.get_dataset_path(name) / "data"
    folder = next((folder for folder in folders if (folder / "metadata.json").is_file()), None)
    if folder is None:
        raise UsageError(
            f"{name} is neither the folder of a Minari dataset nor the id of one on this machine. "
            f"To fetch a published one, run: minari download {name}"
        )
    try:
        # Minari would find missing spaces by running whatever environment the dataset names.
        if not {"observation_space", "action_space"} <= storage.read_raw_metadata(folder).keys():
            raise ValueError("it does not record its spaces")
        return minari.MinariDataset(folder)
    except (ValueError, LookupError, OSError, AssertionError, ImportError) as error:
        raise UsageError(f"Cannot read the dataset {name}: {error}") from None


def _digest(arrays: Iterable[NDArray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:12]
