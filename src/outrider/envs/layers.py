"""Looking through the wrappers around an environment."""

import sys
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import VectorWrapper

# The wrappers that `gymnasium.make` adds, which change no observation, action or reward.
STOCK_WRAPPERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)


class Layer:
    """A wrapper of Outrider's own. Unlike Gymnasium's, it may hold either kind of environment."""

    env: Any


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the environment itself."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | VectorWrapper | Layer)
    return [env, *layers(env.env)] if is_wrapper else [env]


def is_unaltered(env: gymnasium.Env) -> bool:
    """Whether it behaves as its innermost class does. Exact types, as a subclass may differ."""
    patched = any({"step", "reset"} & vars(layer).keys() for layer in layers(env))
    return not patched and all(type(wrapper) in STOCK_WRAPPERS for wrapper in layers(env)[:-1])


def is_instance(env: object, module: str, name: str) -> bool:
    """`isinstance` for an optional library's class, without the cost of importing the library."""
    return module in sys.modules and isinstance(env, getattr(sys.modules[module], name))
