"""A stored run's exploiter, ready to act."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env, Space
from numpy.typing import NDArray

from outrider.core.errors import UsageError, import_object
from outrider.core.settings import Settings
from outrider.envs.finite.discrete import state_index
from outrider.envs.normalisers import PREFIX, wrapper_names, write_statistics
from outrider.study.config.catalogue import is_tabular
from outrider.study.storage.store import Store, StoredRun
from outrider.study.storage.summary import NAMES, distinguishing, flat_settings


class Policy:
    """Call it with one observation to get one action, and `reset` it between episodes."""

    def __init__(
        self, settings: Settings, steps: int, observation_space: Space, action_space: Space
    ):
        self.settings, self.steps = settings, steps
        self.observation_space, self.action_space = observation_space, action_space
        self.statistics: dict[str, NDArray] = {}
        self.prepared = False

    def prepare(self, env: Env) -> Env:
        """Give the wrappers that normalise `env`'s observations the statistics that they had in
        training, and return it.
        """
        write_statistics(env, self.statistics, frozen=True)
        self.prepared = True
        return env

    def __call__(self, observation: Any) -> Any:
        raise NotImplementedError

    def reset(self, seed: int | None = None) -> None:
        """Clear a recurrent policy's memory. A seed restarts the sampling of actions too."""


class TabularPolicy(Policy):
    actions: NDArray

    def __call__(self, observation: Any) -> int:
        first = int(self.action_space.start)  # type: ignore[attr-defined]
        return first + int(self.actions[state_index(self.observation_space, observation)])


class DeepPolicy(Policy):
    def load(self, weights: dict[str, NDArray], encoder: Any, device: str) -> None:
        import torch

        from outrider.learners import assembly
        from outrider.networks.state import seeded

        spaces = self.observation_space, self.action_space
        self.blueprint = assembly.blueprint(self.settings, *spaces, device, encoder)
        with seeded(0):
            self.network = assembly.exploiter_network(self.blueprint).to(self.blueprint.device)
        try:
            self.network.load_state_dict({k: torch.tensor(array) for k, array in weights.items()})
        except RuntimeError as error:
            raise UsageError(f"The stored weights do not fit this network: {error}") from None
        self.network.requires_grad_(False)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        self._memory = self.network.start(1)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def __call__(self, observation: Any) -> Any:
        if self.statistics and not self.prepared:
            warnings.warn(
                f"This policy was trained under {', '.join(wrapper_names(self.statistics))}, which "
                "starts afresh in a new environment. Call policy.prepare(env) first.",
                stacklevel=2,
            )
        rows = self.blueprint.pack(observation, ())
        actions, self._memory = self.network.choose(rows, self._memory, self._rng)
        action = self.blueprint.actions.to_env(actions.cpu().numpy())[0]
        return action.item() if self.blueprint.actions.choices and action.ndim == 0 else action


def load(
    folder: str | os.PathLike,
    seed: int | None = None,
    *,
    encoder: Any = None,
    device: str = "cpu",
    which: Mapping[str, Any] | None = None,
) -> Policy:
    """The exploiter of a stored run, for its first seed unless `seed` says otherwise.

    If the folder holds several configurations, `which` picks one by its columns in summary.csv,
    such as `{"bonus": "rnd"}`. A run with its own `encoder` needs it given again.
    """
    run = _pick(Store(Path(folder)), which or {})
    (steps, weights), settings = run.policy(seed), run.settings
    if is_tabular(settings.learner):
        tabular = TabularPolicy(settings, steps, *run.spaces)
        tabular.actions = weights["actions"]
        return tabular
    stored_encoder = getattr(settings, "encoder", None)
    if stored_encoder and encoder is None:
        raise UsageError(
            f"This run used the encoder {stored_encoder}. A stored run never imports code, "
            "so name the encoder again."
        )
    policy = DeepPolicy(settings, steps, *run.spaces)
    policy.statistics = {k: weights.pop(k) for k in list(weights) if k.startswith(PREFIX)}
    policy.load(weights, import_object(encoder) if isinstance(encoder, str) else encoder, device)
    return policy


def _pick(store: Store, which: Mapping[str, Any]) -> StoredRun:
    flats = {name: {**flat_settings(run.settings), "run": name} for name, run in store.runs.items()}
    matching = [
        name for name, flat in flats.items() if all(flat.get(k) == v for k, v in which.items())
    ]
    runs = [store.runs[name] for name in matching]
    # Of a short trial and the real run that followed it, the longer is meant.
    if runs and all(run in store.alike(runs[0].settings) for run in runs):
        return max(
            runs, key=lambda run: max((results.steps for results in run.results()), default=0)
        )
    names = matching or list(flats)
    keys = distinguishing([[store.runs[name].settings for name in names]])
    keys = [key for key in keys if key in NAMES] or keys or list(NAMES)
    choices = "".join(
        f"\n  run={name} ({', '.join(f'{key}={flats[name].get(key)}' for key in keys)})"
        for name in names[:20]
    )
    raise UsageError(
        f"{len(matching)} configurations in {store.folder} match. Pick one of:{choices}"
    )
