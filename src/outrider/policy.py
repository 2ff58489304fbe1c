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
from outrider.envs.finite.discrete import state_index
from outrider.envs.masks import as_mask, choices_of, legal_action
from outrider.envs.normalisers import PREFIX, wrapper_names, write_statistics
from outrider.run.settings import Settings
from outrider.study.config.catalogue import is_tabular
from outrider.study.storage.store import Store, StoredRun


class Policy:
    """A trained policy, as `load` returns it. Call `reset` before each episode."""

    def __init__(self, run: StoredRun, steps: int, weights: dict[str, NDArray]):
        self.settings, self.steps, self.prepared = run.settings, steps, False
        self.observation_space, self.action_space = run.spaces
        self._choices = choices_of(self.action_space)
        self.statistics = {k: array for k, array in weights.items() if k.startswith(PREFIX)}
        self.weights = {k: array for k, array in weights.items() if k not in self.statistics}

    def prepare(self, env: Env) -> Env:
        """Give the wrappers that normalise `env`'s observations the statistics that they had in
        training, and return it.
        """
        write_statistics(env, self.statistics, frozen=True)
        self.prepared = True
        return env

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """Return the action for one observation, among those that `mask` allows."""
        raise NotImplementedError

    def batch(self, observations: Any, starts: Any = None, masks: Any = None) -> NDArray:
        """Return an action for each row of a batch, such as a vector environment gives. A recurrent
        policy keeps a memory for each row, and clears it where `starts` is true.
        """
        raise NotImplementedError

    def reset(self, seed: int | None = None) -> None:
        """Clear a recurrent policy's memory. A seed restarts the sampling of actions too."""


class TabularPolicy(Policy):
    def __call__(self, observation: Any, mask: Any = None) -> int:
        first = int(self.action_space.start)  # type: ignore[attr-defined]
        state = state_index(self.observation_space, observation)
        legal = None if mask is None else as_mask(mask, self._choices)
        return first + legal_action(int(self.weights["actions"][state]), legal)

    def batch(self, observations: Any, starts: Any = None, masks: Any = None) -> NDArray:
        rows = list(iterate(batch_space(self.observation_space), observations))
        actions = map(self, rows, [None] * len(rows) if masks is None else masks, strict=True)
        return np.array(list(actions), self.action_space.dtype)


class DeepPolicy(Policy):
    def build(self, learner: Any, encoder: Any, device: str, greedy: bool) -> None:
        from outrider.agents.network import NetworkSpec

        # Whatever precision trained it, the policy acts alike on every machine.
        values = self.settings.model_dump() | {"precision": "float32"}
        spaces = self.observation_space, self.action_space
        spec = NetworkSpec.of(learner.Settings.model_validate(values), *spaces, device, encoder)
        self.greedy, self._observations, self._actions = greedy, spec.observations, spec.actions
        self._make_network(learner.Network, spec)
        self.reset(seed=0)
        self._untold_steps: int | None = 0
        """The steps taken without being told where any episode begins, or None once told."""

    def _make_network(self, kind: Any, spec: Any) -> None:
        import torch

        from outrider.networks.state import seeded

        with seeded(0):
            self.network = kind(spec, spec.settings.roles[-1]).to(spec.device)
        try:
            self.network.load_state_dict({k: torch.tensor(a) for k, a in self.weights.items()})
        except RuntimeError as error:
            raise UsageError(f"The stored weights do not fit this network: {error}") from None
        self.network.requires_grad_(False)

    def _expect_masks(self) -> None:
        """A mask is no input of the network, so the weights of a run that had none still fit."""
        spec = self.network.spec
        if not spec.settings.action_masks:
            settings = spec.settings.model_copy(update={"action_masks": True})
            spaces = self.observation_space, self.action_space
            self._make_network(
                type(self.network), spec.of(settings, *spaces, spec.device, spec.encoder)
            )

    def reset(self, seed: int | None = None) -> None:
        self._memory = np.zeros((0, self.network.memory_width), np.float32)
        self._untold_steps = None
        if seed is not None:
            self._rng = None if self.greedy else np.random.default_rng(seed)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        actions = self._act(observation, (), None if mask is None else [mask])
        return actions.item() if actions.ndim == 1 and self._actions.choices else actions[0]

    def batch(self, observations: Any, starts: Any = None, masks: Any = None) -> NDArray:
        first = observations
        for key in self._observations.parts[0].path:
            first = first[key]
        if starts is not None:
            self._untold_steps = None
            if len(starts) == len(self._memory):
                self._memory[np.asarray(starts, bool)] = 0
        return self._act(observations, (len(first),), masks)

    def _check_episode(self) -> None:
        """Outrider may have chosen a recurrent policy without the user's knowing."""
        if self._untold_steps is None or not self.network.memory_width:
            return
        advice = "Call policy.reset() before each episode, or give starts= to policy.batch."
        if self._untold_steps == 0:
            warnings.warn(f"This policy has a memory. {advice}", stacklevel=4)
        if self._untold_steps >= self.settings.horizon:
            raise UsageError(f"This policy's memory has outlasted an episode. {advice}")
        self._untold_steps += 1

    def _act(self, observations: Any, lead: tuple[int, ...], masks: Any) -> NDArray:
        self._check_episode()
        if masks is None and self.settings.action_masks:
            warnings.warn("This policy was trained with action masks. Give it one.", stacklevel=3)
        if masks is None:
            rows = self.network.spec.pack(observations, lead)
        else:
            self._expect_masks()
            masks = [as_mask(mask, self._choices) for mask in masks]
            rows = self.network.spec.pack(observations, lead, masks)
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
    """Load the policy that a run evaluated, for its first seed unless you give `seed`. An
    unfinished run gives its latest policy.

    `best` takes the policy whose evaluation had the highest return, instead of the last. `greedy`
    makes a PPO policy take its likeliest action, instead of sampling one.

    If the folder holds several configurations, `which` picks one by its columns in summary.csv,
    such as `{"bonus": "rnd"}`. A run with its own `learner` or `encoder` needs it given again.
    """
    run = Store(Path(folder)).pick(which or {})
    settings: Any = run.settings
    steps, weights = run.policy(seed, best)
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
