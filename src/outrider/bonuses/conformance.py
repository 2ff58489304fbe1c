"""Checks that any bonus must pass."""

import copy
import io
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from outrider.bonuses.bonus import Bonus, add_rollout
from outrider.bonuses.combination import Combination
from outrider.bonuses.driver import memo_of
from outrider.bonuses.factory import BonusLike, make_bonus
from outrider.core.transitions import Transitions

LENGTH, NUM_ENVS = 7, 3
SPACES: list[tuple[Space, Space]] = [
    (spaces.Box(-1, 1, (5,)), spaces.Discrete(4)),
    (spaces.Discrete(6), spaces.Box(-2, 2, (2,))),
    (
        spaces.Dict(view=spaces.Box(0, 255, (9, 11, 3), np.uint8), held=spaces.MultiBinary(2)),
        spaces.MultiDiscrete([2, 5]),
    ),
]


class ConformanceError(AssertionError):
    """A bonus broke the contract of `Bonus`."""


def check_bonus(
    bonus: BonusLike,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    **options: Any,
) -> None:
    """Raise `ConformanceError` unless the bonus has the right shapes, a pure `reward`, episodic
    memory that resets, a complete `state_dict`, and no randomness beyond its seed.

    By default it is tried on vectors, discrete states and a Dict with an image.
    """
    pairs = SPACES
    if observation_space is not None:
        pairs = [(observation_space, spaces.Discrete(4) if action_space is None else action_space)]
    for pair in pairs:
        trial = _Trial(bonus, *pair, options)
        for check in (_shapes, _purity, _episodes, _saving, _seeding):
            if fault := check(trial):
                raise ConformanceError(f"{fault} (observations {pair[0]}, actions {pair[1]})")


class _Trial:
    def __init__(
        self, bonus: BonusLike, observations: Space, actions: Space, options: dict[str, Any]
    ):
        self.spaces = observations, actions
        self.make: Callable[..., Bonus] = lambda seed=0, num_envs=NUM_ENVS: make_bonus(
            bonus, observations, actions, num_envs, seed, **options
        )

    def rollout(self, seed: int, length: int = LENGTH, num_envs: int = NUM_ENVS) -> list[Any]:
        """Random obs, action, next_obs and done."""
        drawn = []
        for index, space in enumerate((*self.spaces, self.spaces[0])):
            batched = batch_space(batch_space(space, num_envs), length)
            batched.seed(3 * seed + index)
            drawn.append(batched.sample())
        return [*drawn, np.random.default_rng(seed).random((length, num_envs)) < 0.2]


def _serialised(bonus: Bonus) -> Any:
    file = io.BytesIO()
    torch.save(bonus.state_dict(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor):
        return first.shape == second.shape and bool(
            (first.nan_to_num() == second.nan_to_num()).all()
        )
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(
            _equal(first[key], second[key]) for key in first
        )
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second, strict=True))
    return bool(np.array_equal(first, second))


def _shapes(trial: _Trial) -> str | None:
    for length, num_envs in ((1, 1), (LENGTH, NUM_ENVS)):
        bonus = trial.make(num_envs=num_envs)
        for seed in range(2):
            try:
                bonus.process(*trial.rollout(seed, length, num_envs))
            except (ValueError, FloatingPointError, NotImplementedError) as error:
                return f"process failed for T = {length} and N = {num_envs}: {error}"
    return None


def _purity(trial: _Trial) -> str | None:
    bonus = trial.make()
    bonus.process(*trial.rollout(0))
    driver = bonus.new_driver()
    batch, _ = add_rollout(driver, *trial.rollout(1))
    assert batch is not None
    before, first = _serialised(bonus), driver.score(batch).clone()
    if not torch.equal(first, driver.score(batch)) or not _equal(before, _serialised(bonus)):
        return "reward changes the bonus; only observe and update may"
    some = torch.tensor([11, 2, 17, 2])
    alone = driver.score(Transitions(*batch[:3], memo=batch.memo).select(some))
    if not torch.allclose(alone, first[some], rtol=0.02, atol=1e-3 * float(first.abs().max())):
        return "a transition's reward depends on the rest of its batch, so replay would change it"
    return None


def _episodes(trial: _Trial) -> str | None:
    bonus = trial.make()
    batch, _ = add_rollout(bonus.new_driver(), *trial.rollout(0))
    assert batch is not None
    members = bonus.members if isinstance(bonus, Combination) else [bonus]
    faults = [_episodic_memory(member, batch) for member in members if not member.lifelong_memo]
    return next(filter(None, faults), None)


@torch.no_grad()
def _episodic_memory(original: Bonus, batch: Transitions) -> str | None:
    """Replays one stretch of experience, under different numberings of its steps."""

    def memos(*stretches: tuple[int, int, int]) -> list[torch.Tensor]:
        """Each stretch is an environment, a first step number, and a number of rows."""
        bonus, found = copy.deepcopy(original), []
        for env, first_step, size in stretches:
            rows, steps = batch.select(slice(-size, None)), first_step + np.arange(size)
            found.append(memo_of(bonus, rows._replace(env=np.full(size, env), step=steps)))
        return found

    first, again = memos((0, 1, LENGTH), (0, 1, LENGTH))
    _, continued = memos((0, 1, LENGTH), (0, 1 + LENGTH, LENGTH))
    *_, interrupted = memos((0, 1, LENGTH), (1, 1, 2), (0, 1 + LENGTH, LENGTH))
    if not torch.equal(first, again) and torch.equal(again, continued):
        return (
            "episodic memory does not reset where arrivals.step is 1 (or set lifelong_memo = True)"
        )
    if not torch.equal(continued, interrupted):
        return "one environment's episode changes another's episodic memory"
    return None


def _saving(trial: _Trial) -> str | None:
    saved, loaded = trial.make(seed=0), trial.make(seed=1)
    saved.process(*trial.rollout(0))
    loaded.load_state_dict(_serialised(saved))
    for seed in (0, 1, 2):
        if not np.array_equal(*(bonus.process(*trial.rollout(seed)) for bonus in (saved, loaded))):
            return "state_dict is incomplete: keep state in numbers, arrays, tensors and containers"
    return None


def _seeding(trial: _Trial) -> str | None:
    def global_state() -> Any:
        return torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002

    before, results = global_state(), []
    for _ in range(2):
        bonus = trial.make()
        results.append([bonus.process(*trial.rollout(seed)) for seed in range(3)])
    if not _equal(before, global_state()):
        return "the bonus draws from a global random generator; use self.rng"
    return None if _equal(*results) else "two bonuses with one seed differ"
