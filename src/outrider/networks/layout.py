"""Observations of any space, each packed into one row of one array.

Buffers, bonuses and CUDA graphs then handle a single tensor, whatever the space. Only the
encoders look inside a row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from outrider.core import minigrid
from outrider.core.errors import UsageError
from outrider.core.jit import entry

MAX_CATEGORIES = 2**17
MAX_ROW_BYTES = 2**24
# Larger numbers would overflow a float32 variance.
MAX_MAGNITUDE = 1e15
BYTE, FLOAT = np.dtype(np.uint8), np.dtype(np.float32)
TINY_IMAGE = " Its shape marks it as MiniGrid's symbols; declare pixels this small as floats."


@dataclass
class Part:
    """One leaf of an observation space."""

    path: tuple[Any, ...]
    space: Space
    kind: Literal["numbers", "codes", "image"]
    dtype: np.dtype
    shape: tuple[int, ...]
    counts: NDArray = field(default_factory=lambda: np.zeros(0, int))
    """For codes: how many values each entry can take."""
    first: NDArray | None = None
    """For codes that do not start at 0: each entry's lowest value."""
    channels_last: bool = False
    columns: slice = field(default_factory=lambda: slice(0))

    def label(self, name: str) -> str:
        return name + "".join(f"[{key!r}]" for key in self.path)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def brightest(self) -> float:
        """An image's largest declared magnitude; 1 if it has none."""
        bound = float(np.abs([self.space.low, self.space.high]).max())  # type: ignore[attr-defined]
        return bound if 0 < bound < 1e6 else 1.0

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width. The frames of a stack become channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return self.size // (height * width), height, width


def _box_part(path: tuple[Any, ...], space: spaces.Box, beside_mission: bool) -> Part:
    shape, is_bytes = space.shape, space.dtype == np.uint8
    if minigrid.could_be_symbols(space) and (beside_mission or shape == minigrid.USUAL_VIEW):
        counts = np.broadcast_to(minigrid.CELL_CODES, shape).ravel()
        return Part(path, space, "codes", BYTE, shape, counts)
    if len(shape) in (3, 4) or (len(shape) == 2 and is_bytes):
        channels_last = len(shape) > 2 and (
            shape[-1] < min(shape[-3:-1]) or shape[-3] == shape[-2] != shape[-1]
        )
        dtype = BYTE if is_bytes else FLOAT
        image = Part(path, space, "image", dtype, shape, channels_last=channels_last)
        if min(image.image_shape[1:]) >= 8:
            return image
    return Part(path, space, "numbers", FLOAT, shape)


def _parts(
    space: Space, path: tuple[Any, ...] = (), beside_mission: bool = False
) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        # MiniGrid's mission is a sentence, which no network here reads.
        has_mission = minigrid.has_mission(space)
        for key, inner in space.items():
            if not (has_mission and key == "mission"):
                yield from _parts(inner, (*path, key), has_mission)
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from _parts(inner, (*path, index))
    elif isinstance(space, spaces.Box):
        yield _box_part(path, space, beside_mission)
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path, space, "numbers", FLOAT, space.shape)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        first = np.ravel(space.start) if np.any(space.start) else None
        dtype = BYTE if counts.max() <= 256 else FLOAT
        yield Part(path, space, "codes", dtype, space.shape or (), counts.astype(int), first)
    else:
        raise UsageError(
            f"The observation space {space} is not supported. Use Box, Discrete, MultiDiscrete, "
            "MultiBinary, or a Tuple or Dict of these."
        )


def as_array(values: Any) -> NDArray:
    """An array that shares the caller's memory where it can."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


class ObservationLayout:
    """Rows are bytes if there are pixels or nothing but small codes, and float32 otherwise."""

    def __init__(self, space: Space):
        self.space, self.parts = space, list(_parts(space))
        pixels = any(part.kind == "image" and part.dtype == BYTE for part in self.parts)
        all_bytes = all(part.dtype == BYTE for part in self.parts)
        self.dtype = BYTE if pixels or all_bytes else FLOAT
        self.width = 0
        for part in self.parts:
            part.dtype = part.dtype if self.dtype == BYTE else FLOAT
            stop = self.width + part.size * part.dtype.itemsize // self.dtype.itemsize
            part.columns, self.width = slice(self.width, stop), stop
        categories = sum(int(part.counts.sum()) for part in self.parts)
        if not 0 < self.row_bytes <= MAX_ROW_BYTES or categories > MAX_CATEGORIES:
            raise UsageError(
                f"Observations have {self.row_bytes:,} bytes and {categories:,} categories; deep "
                f"learners take 1 to {MAX_ROW_BYTES:,} bytes and {MAX_CATEGORIES:,} categories."
            )

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    def of_kind(self, kind: str) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    @property
    def frames(self) -> int:
        """How many frames an observation seems to stack, oldest first."""
        part = self.parts[0]
        if len(self.parts) > 1 or part.kind != "image":
            return 1
        if len(part.shape) == 4:
            return part.shape[0]
        channels = part.image_shape[0]
        stacked = part.shape == (84, 84, 4) if part.channels_last else channels != 3
        return channels if stacked else 1

    def pack(
        self,
        observations: Any,
        lead: tuple[int, ...],
        name: str = "observation",
        out: NDArray | None = None,
    ) -> NDArray:
        """Check observations with leading axes `lead`, and return one row for each."""
        for part in self.parts:
            values = _leaf(observations, part, name)
            if values.shape != lead + part.shape:
                expected = lead + part.shape
                raise ValueError(
                    f"{part.label(name)} has the shape {values.shape}, not {expected}."
                )
            if part.channels_last:
                values = np.moveaxis(values, -1, -3)
            values = values.reshape(-1, part.size)
            if part.first is not None:
                values = values - part.first
            if values.dtype.kind == "f":
                if not float(np.abs(values).max()) < MAX_MAGNITUDE:  # NaN fails this too
                    raise ValueError(f"{part.label(name)} contains NaN or infinity (beyond ±1e15).")
                values = values.astype(np.float32, copy=False)
            must_be_whole = part.kind == "codes" or part.dtype == BYTE
            if must_be_whole and values.dtype != BYTE and not _are_whole(values, part):
                raise ValueError(
                    f"{part.label(name)} must hold its space's whole numbers, unscaled."
                )
            if part.kind == "codes" and not _are_codes(values, part.counts):
                hint = TINY_IMAGE if isinstance(part.space, spaces.Box) else ""
                raise ValueError(f"{part.label(name)} has a value outside its space.{hint}")
            if out is None and len(self.parts) == 1:
                return np.require(values, self.dtype, ["C", "W"])  # no copy, where none is needed
            out = self.blank(len(values)) if out is None else out
            out[:, part.columns].view(part.dtype)[:] = values
        return out  # type: ignore[return-value]

    def blank(self, *lead: int) -> NDArray:
        return np.zeros((*lead, self.width), self.dtype)

    def read(self, rows: Tensor, part: Part) -> Tensor:
        """One part's [batch, size] values; images are channels first."""
        values = rows if len(self.parts) == 1 else rows[:, part.columns]
        if part.dtype == self.dtype:
            return values
        # A copy, because floats among bytes need not be aligned.
        copy = values.clone(memory_format=torch.contiguous_format)
        return copy.flatten().view(torch.float32).view(-1, part.size)

    def unpack(self, rows: Tensor) -> Any:
        """Observations as the environment gave them: float32, or int64 for codes."""
        leaves = {}
        for part in self.parts:
            values = self.read(rows, part).to(
                torch.int64 if part.kind == "codes" else torch.float32
            )
            if part.first is not None:
                values = values + torch.from_numpy(part.first).to(values.device)
            if part.channels_last:
                *frames, height, width, channels = part.shape
                values = values.view(-1, *frames, channels, height, width).movedim(-3, -1)
            leaves[part.path] = values.reshape(-1, *part.shape)
        return _nest(self.space, (), leaves)


def _nest(space: Space, path: tuple[Any, ...], leaves: dict[tuple[Any, ...], Tensor]) -> Any:
    if isinstance(space, spaces.Dict):
        nested = {key: _nest(inner, (*path, key), leaves) for key, inner in space.items()}
        return {key: value for key, value in nested.items() if value is not None}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(inner, (*path, index), leaves) for index, inner in enumerate(space))
    return leaves.get(path)


def _leaf(observations: Any, part: Part, name: str) -> NDArray:
    try:
        for key in part.path:
            observations = observations[key]
        values = as_array(observations)
        if values.dtype.kind in "biuf":
            return values
    except KeyError, IndexError, TypeError, ValueError:
        pass
    raise ValueError(f"{part.label(name)} is missing, or is not an array of numbers.")


def _are_whole(values: NDArray, part: Part) -> bool:
    if part.kind == "codes":
        return values.dtype.kind != "f" or bool((values == values.round()).all())
    return bool((values.clip(0, 255).astype(BYTE) == values).all())


@entry
def _are_codes(values: NDArray, counts: NDArray) -> bool:
    outside = False
    for row in values:
        for index in range(len(counts)):
            outside |= (row[index] < 0) | (row[index] >= counts[index])
    return not outside
