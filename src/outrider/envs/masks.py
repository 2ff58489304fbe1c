"""Which actions an environment allows, as it says in its info or through a method."""

import itertools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from outrider.envs.members import Member, sample_of

# Gymnasium's own tasks use this key, and Stable-Baselines3's users write this method.
KEY, METHOD = "action_mask", "action_masks"


def choices_of(space: Space) -> list[int]:
    """How many options each of an action's choices has. Only these spaces can be masked."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * int(np.prod(space.shape)) if isinstance(space, spaces.MultiBinary) else []


def offers_masks(env: gymnasium.Env) -> bool:
    if not choices_of(env.action_space):
        return False
    if sample_of(env).has_wrapper_attr(METHOD):
        return True
    try:
        return KEY in env.reset(seed=0)[1]
    except Exception, SystemExit:  # Training will meet the same fault, and report it in full.
        return False


def read_mask(env: gymnasium.Env, info: Any) -> Any:
    """As the environment gives it."""
    if info and KEY in info:
        return info[KEY]
    core = env.unwrapped
    if not sample_of(env).has_wrapper_attr(METHOD):
        raise ValueError(f"The environment's info has no {KEY!r}, though it had one at first.")
    given = core.call(METHOD) if isinstance(core, Member) else env.get_wrapper_attr(METHOD)
    return given() if callable(given) else given


def as_mask(given: Any, choices: list[int]) -> NDArray[np.bool_]:
    """One flag for each option of each choice, side by side. Gymnasium gives a tuple of arrays for
    several choices, and Stable-Baselines3 one long array.
    """
    values = (
        np.concatenate([np.ravel(part) for part in given]) if len(choices) > 1 else np.ravel(given)
    )
    mask = values.astype(bool)
    if len(mask) != sum(choices) or mask.tolist() != values.tolist():
        raise ValueError(
            f"An action mask must be {sum(choices)} flags of 0 or 1, one for each option, not "
            f"{np.array2string(values, threshold=20)}. To ignore masks, set action_masks=false."
        )
    flags, ends = mask.tolist(), itertools.accumulate(choices)
    if not all(any(flags[end - size : end]) for size, end in zip(choices, ends, strict=True)):
        raise ValueError("An action mask allows nothing, though the episode has not ended.")
    return mask


def legal_action(preferred: int, mask: NDArray | None) -> int:
    """A table holds one action for each state. Where that is illegal, the first legal serves."""
    return preferred if mask is None or mask[preferred] else int(mask.argmax())
