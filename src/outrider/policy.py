"""A stored run's exploiter, ready to act."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env
from numpy.typing import NDArray

from outrider.core.errors import UsageError, import_object
from outrider.envs.finite.discrete import state_index
from outrider.envs.normalisers import PREFIX, wrapper_names, write_statistics
from outrider.run.settings import Settings
from outrider.study.config.catalogue import is_tabular
from outrider.study.storage.store import Store, StoredRun
from outrider.study.storage.summary import NAMES, distinguishing, flat_settings


class Policy:
    """Call it with one observation to get one action, and `reset` it between episodes."""

    def __init__(self, run: StoredRun, steps: int, weights: dict[str, NDArray]):
        self.settings, self.steps, self.prepared = run.settings, steps, False
        self.observation_space, self.action_space = run.spaces
        self.statistics = {k: array for k, array in weights.items() if k.startswith(PREFIX)}
        self.weights = {k: array for k, array in weights.items() if k not in self.statistics}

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
    def __call__(self, observation: Any) -> int:
        first = int(self.action_space.start)  # type: ignore[attr-defined]
        state = state_index(self.observation_space, observation)
        return first + int(self.weights["actions"][state])


class DeepPolicy(Policy):
    def build(self, learner: Any, encoder: Any, device: str) -> None:
        import torch

        from outrider.agents.network import NetworkSpec
        from outrider.networks.state import seeded

        settings = learner.Settings.model_validate(self.settings.model_dump())
        spec = NetworkSpec.of(settings, self.observation_space, self.action_space, device, encoder)
        with seeded(0):
            self.network = learner.Network(spec, settings.roles[-1]).to(spec.device)
        try:
            self.network.load_state_dict({k: torch.tensor(a) for k, a in self.weights.items()})
        except RuntimeError as error:
            raise UsageError(f"The stored weights do not fit this network: {error}") from None
        self.network.requires_grad_(False)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        self._memory = self.network.initial_memory(1)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def __call__(self, observation: Any) -> Any:
        if self.statistics and not self.prepared:
            warnings.warn(
                f"This policy was trained under {', '.join(wrapper_names(self.statistics))}, which "
                "starts afresh in a new environment. Call policy.prepare(env) first.",
                stacklevel=2,
            )
        spec = self.network.spec
        rows = spec.pack(observation, ())
        actions, self._memory = self.network.choose(rows, self._memory, self._rng)
        action = spec.actions.to_env(actions.cpu().numpy())[0]
        return action.item() if spec.actions.choices and action.ndim == 0 else action


def load(
    folder: str | os.PathLike,
    seed: int | None = None,
    *,
    learner: Any = None,
    encoder: Any = None,
    device: str = "cpu",
    which: Mapping[str, Any] | None = None,
) -> Policy:
    """The exploiter of a stored run, for its first seed unless `seed` says otherwise.

    If the folder holds several configurations, `which` picks one by its columns in summary.csv,
    such as `{"bonus": "rnd"}`. A run with its own `learner` or `encoder` needs it given again.
    """
    run = _pick(Store(Path(folder)), which or {})
    settings: Any = run.settings
    if is_tabular(settings.learner):
        return TabularPolicy(run, *run.policy(seed))
    if ":" not in settings.learner:
        learner = settings.agent
    policy = DeepPolicy(run, *run.policy(seed))
    policy.build(_code("learner", learner, settings), _code("encoder", encoder, settings), device)
    return policy


def _code(kind: str, given: Any, settings: Settings) -> Any:
    if given is None and getattr(settings, kind):
        raise UsageError(
            f"This run used the {kind} {getattr(settings, kind)}. A stored run never imports "
            f"code, so name the {kind} again."
        )
    return import_object(given) if isinstance(given, str) else given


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
