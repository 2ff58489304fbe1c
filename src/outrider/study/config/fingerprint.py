"""A digest of the user's own code, so that an edited environment, bonus or encoder never passes
for the one whose results are stored.
"""

import enum
import functools
import hashlib
import inspect
import json
import logging
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from types import MethodType
from typing import Any

import gymnasium
import numpy as np
from numba.core.dispatcher import Dispatcher

from outrider.envs.make import EnvSource
from outrider.envs.task import layers

# Begins what stands in a record for an argument that JSON cannot hold.
OBJECT = "object:"
# Code from these packages is identified by the versions that each run records.
LIBRARIES = {
    "outrider",
    "gymnasium",
    "minigrid",
    "ale_py",
    "torch",
    "numpy",
    "pydantic",
    "pydantic_core",
    "numba",
}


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
    """None for a maze file, whose text is among the settings."""
    if source.maze:
        return None
    with closing(source.make()) as env:
        limits = [getattr(layer, "_max_episode_steps", None) for layer in layers(env)]
        made = env.unwrapped.spec
        own_class = not _is_library(type(env.unwrapped).__module__)
        if source.runs_user_code or own_class or not _is_library_id(source):
            classes = map(type, layers(env))
            return fingerprint(source.factory, *classes, limits, made and (made.id, made.kwargs))
    return None


def fingerprint(*things: Any) -> str:
    return hashlib.sha256("\0".join(_describe(things, {})).encode()).hexdigest()[:12]


def _is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return package in LIBRARIES or (package != "__main__" and package in sys.stdlib_module_names)


def _is_library_id(source: EnvSource) -> bool:
    """False for an id that the user gave to a library's class, with arguments of their own."""
    if source.name.startswith(("outrider/", "ALE/")) or source.names_minigrid or source.game:
        return True
    # The registry does not record who added an id.
    return f'"{source.name}"' in inspect.getsource(gymnasium.envs)


def _is_installed(thing: Any) -> bool:
    module = inspect.getmodule(thing)
    # A launcher may run the user's script under its own `__main__`.
    file = "" if module is sys.modules["__main__"] else getattr(module, "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def _describe(thing: Any, seen: dict[int, Any]) -> Iterator[str]:
    """`seen` holds on to what has been described, so that no id is used twice."""
    if isinstance(thing, bool | int | float | str | bytes | range | os.PathLike | enum.Enum | None):
        yield repr(thing)
    elif isinstance(thing, set | frozenset):
        yield from sorted(fingerprint(item) for item in thing)
    elif id(thing) not in seen or isinstance(thing, tuple):
        seen[id(thing)] = thing
        parts = _parts(thing)
        yield f"{getattr(thing, '__qualname__', type(thing).__name__)}/{len(parts)}"
        for part in parts:
            yield from _describe(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, dict | list | tuple | deque):
        return list(thing.items() if isinstance(thing, dict) else thing)
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, staticmethod | classmethod | functools.cached_property | MethodType):
        return [getattr(thing, name, None) for name in ("__func__", "func", "__self__")]
    if inspect.ismodule(thing):
        return [] if _is_library(thing.__name__) or _is_installed(thing) else _members(thing)
    if inspect.isclass(thing):
        return [] if _is_library(thing.__module__) else [*thing.__bases__, *_members(thing)]
    if inspect.isfunction(thing):
        return [] if _is_library(thing.__module__) else _function_parts(thing)
    if isinstance(thing, Dispatcher):
        return [thing.py_func]  # what it has compiled so far is no part of the user's code
    if hasattr(thing, "__array__") and hasattr(thing, "tolist"):  # an array or a tensor
        array = np.asarray(thing if isinstance(thing, np.ndarray) else thing.tolist())
        data = (
            array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).hexdigest()
        )
        return [array.shape, array.dtype.str, data]
    if isinstance(thing, gymnasium.Space):
        return [repr(thing)]
    if isinstance(thing, logging.Logger):
        return []  # it leads to every other logger in the process
    return [type(thing), *_members(thing)]


def _members(thing: Any) -> list[Any]:
    """Attributes, without Python's own."""
    return [
        (name, value)
        for name, value in getattr(thing, "__dict__", {}).items()
        if inspect.isfunction(value) or not (name.startswith("__") or name == "_abc_impl")
    ]


def _function_parts(function: Any) -> list[Any]:
    """Its text and, unless it is an installed package's, the values that it refers to."""
    code = function.__code__
    text = code.co_code.hex() + repr([code.co_names, *filter(np.isscalar, code.co_consts)])
    with suppress(OSError, TypeError):  # typed at a prompt, a function has only its bytecode
        text = inspect.getsource(function)
    if _is_installed(function):
        return [text]
    outside = inspect.getclosurevars(function)
    referred = sorted({**outside.globals, **outside.nonlocals}.items())
    return [text, function.__defaults__, function.__kwdefaults__, *referred]
