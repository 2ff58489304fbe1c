"""Gymnasium spaces as JSON, so that a policy loads without making its environment."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray


def describe(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "spaces": {key: describe(inner) for key, inner in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [describe(inner) for inner in space]}
    shared = {"shape": space.shape, "dtype": str(space.dtype)}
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
    return {"kind": "Text"}  # MiniGrid's mission, which is never read


def _texts(bounds: NDArray) -> list[str]:
    """Text, because JSON has no infinity. Bounds that are all the same are written once."""
    values = (bounds.astype(int) if bounds.dtype == bool else bounds).ravel()
    return [repr(value) for value in values[: 1 if (values == values[0]).all() else None].tolist()]


def rebuild(record: dict[str, Any]) -> Space:
    match record["kind"]:
        case "Dict":
            return spaces.Dict([(key, rebuild(inner)) for key, inner in record["spaces"].items()])
        case "Tuple":
            return spaces.Tuple(rebuild(inner) for inner in record["spaces"])
        case "Box":
            number = float if np.dtype(record["dtype"]).kind == "f" else int
            low, high = (
                np.resize(
                    np.array([number(text) for text in record[end]], record["dtype"]),
                    record["shape"],
                )
                for end in ("low", "high")
            )
            return spaces.Box(low, high, dtype=record["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(record["n"])
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["n"], record["dtype"], start=record["start"])
    return spaces.Text(1)
