"""Gymnasium spaces as JSON, so that a policy loads without making its environment."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from outrider.core.errors import UsageError
from outrider.core.spaces import IgnoredText, ReadText, leaves
from outrider.envs import minigrid
from outrider.envs.texts import with_text_unread
from outrider.networks.parts import with_legacy_reading

# Which way the networks read the space. Records without the number have the first.
READING = 2


def describe(space: Space) -> dict[str, Any]:
    return {**_describe(space), "reading": READING}


def rebuild(record: dict[str, Any]) -> Space:
    return as_trained(record, _rebuild(record))


def as_trained(record: dict[str, Any], space: Space) -> Space:
    """An environment's space, to be read as it was by the run that stored `record`."""
    if not any(isinstance(leaf, ReadText) for _, leaf in leaves(_rebuild(record))):
        space = with_text_unread(space)
    if "reading" in record:
        return space
    is_lone_grid = isinstance(space, minigrid.View) and space.content != "pixels"
    return with_legacy_reading(space, minigrid.as_first_read(space, is_lone_grid))


def check_spaces(owner: str, its: Iterable[Space], env: Any) -> None:
    """Refuse a policy or dataset whose observation and action spaces do not fit `env`'s."""
    for name, space in zip(("observation_space", "action_space"), its, strict=True):
        if _outline(space) != _outline(needed := getattr(env, name)):
            raise UsageError(f"{owner} has the {name} {space}, but the environment's is {needed}.")


def _outline(space: Space) -> Any:
    """The record, apart from what Outrider has added to the environment's own declaration."""
    if isinstance(space, spaces.Dict):
        return {str(_plain(key)): _outline(inner) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return [_outline(inner) for inner in space]
    # The first reading stored a lone grid of symbols as a MultiDiscrete.
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) == 3:
        grid = minigrid.View(spaces.Box(0, 255, space.shape, np.uint8), "symbols")
        space = grid if np.array_equal(space.nvec.ravel(), grid.counts) else space
    record = _describe(space)
    return {
        name: record[name] for name in record.keys() - {"content", "cell_axis", "mission", "read"}
    }


def _describe(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        members = [_describe(inner) for inner in space.values()]
        keys = [_plain(key) for key in space]
        if all(isinstance(key, str) for key in keys):
            return {"kind": "Dict", "spaces": dict(zip(keys, members, strict=True))}
        # JSON's keys are strings, so others are written as Python would write them.
        return {"kind": "Dict", "keys": [repr(key) for key in keys], "spaces": members}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [_describe(inner) for inner in space]}
    shared: dict[str, Any] = {"shape": space.shape, "dtype": str(space.dtype)}
    if isinstance(space, minigrid.View):
        shared |= {"content": space.content, "cell_axis": space.cell_axis}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", **shared, "low": _texts(space.low), "high": _texts(space.high)}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": space.n}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "kind": "MultiDiscrete",
            **shared,
            "n": space.nvec.tolist(),
            "start": space.start.tolist(),
        }
    read = {"read": True} if isinstance(space, ReadText) else {}
    return {"kind": "Text", "mission": minigrid.is_mission(space)} | read


def _plain(key: Any) -> Any:
    """An equal key that a literal can spell. Any other becomes its text, by which it is matched,
    since making the object again would run code that the file names.
    """
    plain = _unwrapped(key)
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(plain)) == key:
            return plain
    return str(key)


def _unwrapped(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_unwrapped, key))
    if isinstance(key, np.generic):
        return key.item()
    return key.value if isinstance(key, Enum) else key


def _texts(bounds: NDArray) -> list[str]:
    """Text, because JSON has no infinity. Bounds that are all the same are written once."""
    values = (bounds.astype(int) if bounds.dtype == bool else bounds).ravel()
    return [repr(value) for value in values[: 1 if (values == values[:1]).all() else None].tolist()]


def _rebuild(record: dict[str, Any]) -> Space:
    match record["kind"]:
        case "Dict" if "keys" in record:
            members = zip(record["keys"], record["spaces"], strict=True)
            return spaces.Dict([(ast.literal_eval(key), _rebuild(inner)) for key, inner in members])
        case "Dict":
            return spaces.Dict([(key, _rebuild(inner)) for key, inner in record["spaces"].items()])
        case "Tuple":
            return spaces.Tuple(_rebuild(inner) for inner in record["spaces"])
        case "Box":
            number = float if np.dtype(record["dtype"]).kind == "f" else int
            low, high = (
                np.resize(
                    np.array([number(text) for text in record[end]], record["dtype"]),
                    record["shape"],
                )
                for end in ("low", "high")
            )
            box = spaces.Box(low, high, dtype=record["dtype"])
            if "content" in record:
                return minigrid.View(box, record["content"], record["cell_axis"])
            return box
        case "MultiBinary":
            return spaces.MultiBinary(record["n"])
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["n"], record["dtype"], start=record["start"])
    if record.get("read"):
        return ReadText(record["mission"])
    return IgnoredText() if record.get("mission") else spaces.Text(1)
