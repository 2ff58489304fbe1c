"""A stored run's exploiter, ready to act."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from outrider.core.errors import UsageError, import_object
from outrider.core.results import BEST
from outrider.envs.finite.discrete import state_index
from outrider.envs.normalisers import PREFIX, wrapper_names, write_statistics
from outrider.run.settings import Settings
from outrider.study.config.catalogue import is_tabular
from outrider.study.storage.store import Store, StoredRun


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

    def batch(self, observations: Any, starts: Any = None) -> NDArray:
        """An action for each row of a batch, such as a vector environment gives. A recurrent policy
        keeps a memory for each row, and clears it where `starts` is true.
        """
        raise NotImplementedError

    def reset(self, seed: int | None = None) -> None:
        """Clear a recurrent policy's memory. A seed restarts the sampling of actions too."""


class TabularPolicy(Policy):
    def __call__(self, observation: Any) -> int:
        first = int(self.action_space.start)  # type: ignore[attr-defined]
        state = state_index(self.observation_space, observation)
        return first + int(self.weights["actions"][state])

    def batch(self, observations: Any, starts: Any = None) -> NDArray:
        rows = iterate(batch_space(self.observation_space), observations)
        return np.array([self(row) for row in rows], self.action_space.dtype)


class DeepPolicy(Policy):
    def build(self, learner: Any, encoder: Any, device: str, greedy: bool) -> None:
        import torch

        from outrider.agents.network import NetworkSpec
        from outrider.networks.state import seeded

        settings = learner.Settings.model_validate(
            # Whatever trained it, the policy then acts alike on every machine.
            self.settings.model_dump() | {"precision": "float32"}
        )
        spec = NetworkSpec.of(settings, self.observation_space, self.action_space, device, encoder)
        with seeded(0):
            self.network = learner.Network(spec, settings.roles[-1]).to(spec.device)
        try:
            self.network.load_state_dict({k: torch.tensor(a) for k, a in self.weights.items()})
        except RuntimeError as error:
            raise UsageError(f"The stored weights do not fit this network: {error}") from None
        self.network.requires_grad_(False)
        self.greedy, self._observations, self._actions = greedy, spec.observations, spec.actions
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        self._memory = np.zeros((0, self.network.memory_width), np.float32)
        if seed is not None:
            self._rng = None if self.greedy else np.random.default_rng(seed)

    def __call__(self, observation: Any) -> Any:
        actions = self._act(self._observations.pack(observation, ()))
        return actions.item() if actions.ndim == 1 and self._actions.choices else actions[0]

    def batch(self, observations: Any, starts: Any = None) -> NDArray:
        first = observations
        for key in self._observations.parts[0].path:
            first = first[key]
        if starts is not None and len(starts) == len(self._memory):
            self._memory[np.asarray(starts, bool)] = 0
        return self._act(self._observations.pack(observations, (len(first),)))

    def _act(self, rows: NDArray) -> NDArray:
        if self.statistics and not self.prepared:
            warnings.warn(
                f"This policy was trained under {', '.join(wrapper_names(self.statistics))}, which "
                "starts afresh in a new environment. Call policy.prepare(env) first.",
                stacklevel=3,
            )
        if len(self._memory) != len(rows):
            if self._memory.size:
                raise UsageError(
                    "Each row has a memory, so reset the policy before a batch of another size."
                )
            self._memory = np.zeros((len(rows), self.network.memory_width), np.float32)
        actions, self._memory[:] = self.network.choose(rows, self._memory, self._rng)
        return self._actions.to_env(actions)


def load(
    folder: str | os.PathLike,
    seed: int | None = None,
    *,
    best: bool = False,
    greedy: bool = False,
    learner: Any = None,
    encoder: Any = None,
    device: str = "cpu",
    which: Mapping[str, Any] | None = None,
) -> Policy:
    """The exploiter of a stored run, for its first seed unless `seed` says otherwise. A seed that
    is unfinished gives its latest policy.

    `best` takes the policy whose evaluation had the highest return, instead of the last. `greedy`
    takes the likeliest action, where the run's evaluations sampled one.

    If the folder holds several configurations, `which` picks one by its columns in summary.csv,
    such as `{"bonus": "rnd"}`. A run with its own `learner` or `encoder` needs it given again.
    """
    run = Store(Path(folder)).pick(which or {})
    settings: Any = run.settings
    steps, stored = run.policy(seed)
    weights = {name: array for name, array in stored.items() if not name.startswith(BEST)}
    if best and len(weights) == len(stored):
        raise UsageError(f"{folder} was stored by a release that kept only the last policy.")
    if best:
        weights = {name: stored[BEST + name] for name in weights}
    if is_tabular(settings.learner):
        return TabularPolicy(run, steps, weights)
    if ":" not in settings.learner:
        learner = settings.agent
    policy = DeepPolicy(run, steps, weights)
    policy.build(
        _code("learner", learner, settings), _code("encoder", encoder, settings), device, greedy
    )
    return policy


def _code(kind: str, given: Any, settings: Settings) -> Any:
    if given is None and getattr(settings, kind):
        raise UsageError(
            f"This run used the {kind} {getattr(settings, kind)}. A stored run never imports "
            f"code, so name the {kind} again."
        )
    return import_object(given) if isinstance(given, str) else given
