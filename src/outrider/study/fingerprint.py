"""A digest of the user's own code, so that an edited environment, bonus or encoder never passes
for the one whose results are stored.
"""

import enum
import functools
import hashlib
import inspect
import json
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import gymnasium
import numpy as np

from outrider.envs.make import EnvSource
from outrider.envs.task import layers

# Begins what stands in a record for an argument that JSON cannot hold.
OBJECT = "object:"
# Code from these packages is identified by the versions that each run records.
LIBRARIES = frozenset(
    {"outrider", "gymnasium", "minigrid", "ale_py", "torch", "numpy", "builtins", "typing", "abc"}
)


def plain_arguments(source: EnvSource) -> dict[str, Any]:
    """The environment's arguments as JSON values. Any other object is stored as its digest."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return (
            os.fspath(value) if isinstance(value, os.PathLike) else f"{OBJECT}{fingerprint(value)}"
        )

    return json.loads(json.dumps(source.args, default=plain), parse_constant=f"{OBJECT}{{}}".format)


def env_fingerprint(source: EnvSource) -> str | None:
    """None when the environment is not the user's own."""
    if not source.runs_user_code:
        return None
    with closing(source.make()) as env:
        spec = env.unwrapped.spec
        limits = [getattr(layer, "_max_episode_steps", None) for layer in layers(env)]
        return fingerprint(
            source.factory, *map(type, layers(env)), limits, spec and (spec.id, spec.kwargs)
        )


def fingerprint(*things: Any) -> str:
    return hashlib.sha256("\0".join(_describe(things, set())).encode()).hexdigest()[:12]


def _describe(thing: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(thing, bool | int | float | str | bytes | None):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | np.generic) and not thing.dtype.hasobject:
        yield hashlib.sha256(thing.tobytes()).hexdigest()
    elif isinstance(thing, dict | list | tuple):
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from _describe(item, seen)
    elif isinstance(thing, functools.partial):
        yield from _describe((thing.func, thing.args, thing.keywords), seen)
    elif inspect.isclass(thing) or inspect.isfunction(thing):
        yield thing.__qualname__
        if id(thing) not in seen and thing.__module__.partition(".")[0] not in LIBRARIES:
            seen.add(id(thing))
            yield from _describe(_contents(thing), seen)
    elif isinstance(thing, set | frozenset):
        yield from sorted(fingerprint(item) for item in thing)
    elif isinstance(thing, range | os.PathLike | enum.Enum | gymnasium.Space):
        yield repr(thing)
    elif type(thing).__module__.partition(".")[0] not in LIBRARIES:
        # An object of the user's, such as a configuration.
        plain = {k: v for k, v in getattr(thing, "__dict__", {}).items() if np.isscalar(v)}
        yield from _describe((type(thing).__qualname__, plain), seen)


def _contents(code: Any) -> list[Any]:
    """A class's bases and members, or a function's text and the values that it refers to."""
    if inspect.isclass(code):
        members = [value for name, value in vars(code).items() if _is_authored(name, value)]
        return [*code.__bases__, *members]
    text = code.__code__.co_code.hex() + repr(
        [c for c in code.__code__.co_consts if np.isscalar(c)]
    )
    with suppress(OSError, TypeError):  # typed at a prompt, a function has only its bytecode
        text = inspect.getsource(code)
    outside = inspect.getclosurevars(code)
    referred = sorted({**outside.globals, **outside.nonlocals}.items())
    return [text, code.__defaults__, code.__kwdefaults__, *(value for _, value in referred)]


def _is_authored(name: str, value: Any) -> bool:
    return inspect.isfunction(value) or not name.startswith("_")
