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
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from types import MappingProxyType, MethodType
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.envs.registration import EnvSpec, load_env_creator
from numba.core.dispatcher import Dispatcher

from outrider.core.seeding import global_generators
from outrider.envs.layers import layers
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import could_be_symbols, is_minigrid
from outrider.study.config.own_code import function_parts, is_foreign_module, is_library

# Begins what stands in a record for an argument that JSON cannot hold.
OBJECT = "object:"
PLAIN = bool | int | float | str | bytes | range | os.PathLike | enum.Enum | None


def plain_arguments(source: EnvSource) -> dict[str, Any]:
    """The environment's arguments as JSON values. Any other object is stored as its digest."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return (
            os.fspath(value) if isinstance(value, os.PathLike) else f"{OBJECT}{fingerprint(value)}"
        )

    return json.loads(json.dumps(source.args, default=plain), parse_constant=f"{OBJECT}{{}}".format)


@global_generators(0)
def env_fingerprint(source: EnvSource) -> str | None:
    """None for a maze file, whose text is among the settings."""
    if source.maze:
        return None
    with closing(source.make()) as env:
        stack = [layer for layer in layers(env) if type(layer) is not gymnasium.Wrapper]
        classes = [type(layer) for layer in stack]
        limits = [getattr(layer, "_max_episode_steps", None) for layer in stack]
        if is_minigrid(env) and could_be_symbols(env.observation_space):
            # Stored digests include the wrapper with which Outrider once declared a lone grid.
            classes, limits = [gymnasium.wrappers.TransformObservation, *classes], [None, *limits]
        made = env.unwrapped.spec
        entry = gymnasium.registry.get(made.id) if made else None
        own_class = not is_library(type(env.unwrapped).__module__)
        if source.runs_user_code or own_class or not _is_library_id(source):
            registered = made and (made.id, made.kwargs)
            return fingerprint(source.factory, *classes, limits, registered, *_makers(entry))
    return None


def _makers(spec: EnvSpec | None) -> Iterator[Any]:
    """What an id's entry has besides classes: a function that builds them, and its wrappers."""
    if spec:
        given = spec.entry_point
        maker = load_env_creator(given) if isinstance(given, str) else given
        if not inspect.isclass(maker):
            yield maker
        yield from (wrapper.kwargs for wrapper in spec.additional_wrappers)


def fingerprint(*things: Any) -> str:
    return hashlib.sha256("\0".join(_describe(things)).encode()).hexdigest()[:12]


def _is_library_id(source: EnvSource) -> bool:
    """False for an id that the user gave to a library's class, with arguments of their own."""
    if source.name.startswith(("outrider/", "ALE/")) or source.names_minigrid or source.game:
        return True
    # The registry does not record who added an id.
    return f'"{source.name}"' in inspect.getsource(gymnasium.envs)


def _describe(things: Any) -> Iterator[str]:
    # `seen` holds on to what has been described, so that no id is used twice.
    waiting, seen = [things], {}
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, PLAIN):
            yield repr(thing)
        elif id(thing) not in seen or isinstance(thing, tuple):
            seen[id(thing)] = thing
            parts = (
                sorted(thing, key=_outline) if isinstance(thing, set | frozenset) else _parts(thing)
            )
            yield f"{_name(thing)}/{len(parts)}"
            waiting += reversed(parts)


def _name(thing: Any) -> str:
    return getattr(thing, "__qualname__", type(thing).__name__)


def _outline(thing: Any, depth: int = 5) -> str:
    """Enough to put a set's members in an order that is the same in every process."""
    if isinstance(thing, PLAIN):
        return repr(thing)
    if depth == 0 or callable(thing):
        return _name(thing)
    if isinstance(thing, set | frozenset):
        return repr(sorted(_outline(member, depth - 1) for member in thing))
    return " ".join(_outline(part, depth - 1) for part in _parts(thing))


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, dict | MappingProxyType):
        return [*thing.items()]
    if isinstance(thing, list | tuple | deque):
        return [*thing]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, staticmethod | classmethod | functools.cached_property | MethodType):
        return [getattr(thing, name, None) for name in ("__func__", "func", "__self__")]
    if inspect.ismodule(thing):
        return [] if is_foreign_module(thing) else _members(thing)
    if inspect.isclass(thing):
        return [] if is_library(thing.__module__) else [*thing.__bases__, *_members(thing)]
    if inspect.isfunction(thing):
        return [] if is_library(thing.__module__) else function_parts(thing)
    if isinstance(thing, Dispatcher):
        return [thing.py_func]  # what it has compiled so far is no part of the user's code
    if isinstance(thing, pd.DataFrame):
        return [*thing.items()]
    if isinstance(thing, pd.Series):
        hashable, others = (thing.index, thing.tolist()) if thing.dtype == object else (thing, [])
        return [pd.util.hash_pandas_object(hashable).to_numpy(), *others]
    if hasattr(thing, "__array__") and hasattr(thing, "tolist"):  # an array or a tensor
        array = np.asarray(thing if isinstance(thing, np.ndarray) else thing.tolist())
        data = (
            array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).hexdigest()
        )
        return [array.shape, array.dtype.str, data]
    if isinstance(thing, np.random.Generator):
        # Its seed, unless that is the 128 bits that it drew for want of one.
        seed = getattr(thing.bit_generator.seed_seq, "entropy", None)
        return [] if isinstance(seed, int) and seed >= 2**64 else [seed]
    if isinstance(thing, gymnasium.Space):
        return [repr(thing)]
    if isinstance(thing, logging.Logger):
        return []  # it leads to every other logger in the process
    return [type(thing), *_members(thing), *_hidden_value(thing)]


def _hidden_value(thing: Any) -> list[Any]:
    """What is kept outside `__dict__`: in slots, or in a built-in type such as a date."""
    if hasattr(thing, "__name__") or hasattr(thing, "__get__"):
        return []  # code, which its name identifies
    if slots := [
        (name, getattr(thing, name, None))
        for kind in type(thing).__mro__
        for name, member in vars(kind).items()
        if "__slots__" in vars(kind) and inspect.ismemberdescriptor(member)
    ]:
        return [slot for slot in slots if not slot[0].startswith("__")]
    # An address differs in every process.
    return [] if hasattr(thing, "__dict__") or " at 0x" in repr(thing) else [repr(thing)]


def _members(thing: Any) -> list[Any]:
    """Attributes, without Python's own."""
    return [
        (name, value)
        for name, value in getattr(thing, "__dict__", {}).items()
        if (inspect.isfunction(value) or not name.startswith("__"))
        and name not in ("_abc_impl", "__hash__")  # attrs writes another `__hash__` in each process
    ]
