"""Modules whose `state_dict` is complete, and loads with `torch.load(weights_only=True)`."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

PLAIN = (bool, int, float, str, bytes, type(None))
SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
# Arrays of this many bytes are compressed. They are mostly empty tables, or frames that are alike.
LARGE_ARRAY = 2**16


class NotData(TypeError):
    """A value can be neither saved nor restored without running code that a file names."""


class Stateful(nn.Module):
    """Saves, besides parameters and buffers, the attributes that it and its bases name in `saved`.

    These may hold numbers, arrays, tensors, random generators, optimisers, and containers of them.
    Loading ignores any other name, and leaves alone an attribute that the state lacks.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        # Counters change at every step, and a module's checks on assignment take microseconds.
        if type(value) is int and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def get_extra_state(self) -> dict[str, Any]:
        return {name: freeze(getattr(self, name)) for name in saved_names(type(self))}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name in saved_names(type(self)):
            if name in state:
                setattr(self, name, thaw(state[name], getattr(self, name, None)))


def saved_names(kind: type) -> list[str]:
    return sorted({name for base in kind.__mro__ for name in vars(base).get("saved", ())})


def _refuse(value: Any, *_: Any) -> Any:
    raise NotData(f"A {type(value).__name__} is not data, so it cannot be saved or restored.")


def freeze(value: Any, otherwise: Callable[[Any], Any] = _refuse) -> Any:
    """Data as nested (tag, content) pairs of tensors and plain values. Anything that is not data
    is given to `otherwise`.
    """

    def inner(item: Any) -> Any:
        return freeze(item, otherwise)

    kind = type(value)
    if kind in PLAIN:
        return value
    if isinstance(value, Tensor):
        return "tensor", value.detach()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return _freeze_array(value)
    if kind is np.random.Generator:
        return "numpy generator", inner(value.bit_generator.state)
    if kind is torch.Generator:
        return "torch generator", (value.get_state(), str(value.device))
    if kind in SEQUENCES.values():
        return kind.__name__, [inner(item) for item in value]
    if _is_named_tuple(kind):
        return "named tuple", (kind.__name__, inner(value._asdict()))
    if isinstance(value, dict):
        return "dict", [(inner(key), inner(item)) for key, item in value.items()]
    if _has_state_dict(value):
        return "state dict", inner(value.state_dict())
    return otherwise(value)


def thaw(frozen: Any, present: Any = None, otherwise: Callable[[Any, Any], Any] = _refuse) -> Any:
    """The inverse of `freeze`. The `present` value lends its device, or its kind of container.
    An object can only be filled in, since making one would run code that the file names.
    """

    def inner(item: Any, present: Any = None) -> Any:
        return thaw(item, present, otherwise)

    if type(frozen) in PLAIN:
        return frozen
    tag, content = frozen
    if tag == "tensor":
        return _thaw_tensor(content, present)
    if tag in ("array", "compressed array"):
        stored, description, shape = content
        return _thaw_array(stored, description, shape, is_compressed=tag != "array")
    if tag == "numpy generator":
        generator = np.random.default_rng(0) if present is None else present
        generator.bit_generator.state = inner(content)
        return generator
    if tag == "torch generator":
        return torch.Generator(content[1]).set_state(content[0].cpu())
    if tag == "dict":
        before = present if isinstance(present, dict) else {}
        mapping = copy.copy(before)
        mapping.clear()
        for key, item in content:
            name = inner(key)
            mapping[name] = inner(item, before.get(name))
        return mapping
    if tag in SEQUENCES:
        alike = isinstance(present, list | tuple) and len(present) == len(content)
        items = map(inner, content, present if alike else [None] * len(content), strict=True)
        return deque(items, present.maxlen) if isinstance(present, deque) else SEQUENCES[tag](items)
    if tag == "named tuple":
        name, fields = content
        if _is_named_tuple(type(present)):
            return present._replace(**inner(fields, present._asdict()))
        return _named_tuple(name, inner(fields))
    if tag == "state dict" and _has_state_dict(present):
        present.load_state_dict(inner(content))
        return present
    return otherwise(present, content)


def _freeze_array(array: NDArray | np.generic) -> Any:
    tag, raw = "array", np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if len(raw) >= LARGE_ARRAY:
        tag = "compressed array"
        raw = np.frombuffer(zstd.compress(raw.data, level=1), np.uint8).copy()
    return tag, (torch.from_numpy(raw), np.lib.format.dtype_to_descr(array.dtype), array.shape)


def _thaw_array(stored: Tensor, description: Any, shape: Any, is_compressed: bool) -> Any:
    dtype, raw = np.lib.format.descr_to_dtype(description), stored.cpu().numpy()
    if is_compressed:
        raw = np.frombuffer(_decompress(raw, math.prod(shape) * dtype.itemsize), np.uint8)
    return raw.view(dtype).reshape(shape).copy()[()]


def _decompress(raw: NDArray, size: int) -> bytes:
    """It stops just past the expected size, so that a damaged file cannot fill the memory."""
    decompressor = zstd.ZstdDecompressor()
    try:
        content = decompressor.decompress(raw.data, max_length=size + 1)
    except zstd.ZstdError as error:
        raise ValueError(f"A compressed array is damaged: {error}") from error
    if len(content) != size or not decompressor.eof:
        raise ValueError(f"A compressed array does not hold the {size:,} bytes of its shape.")
    return content


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _named_tuple(name: str, fields: dict[str, Any]) -> Any:
    """The class is sought among those already defined, so it may move to another module."""
    kinds: list[Any] = [kind for kind in tuple.__subclasses__() if _is_named_tuple(kind)]
    for kind in reversed(kinds):
        if kind.__name__ == name and fields.keys() <= set(kind._fields):
            return kind(**fields)
    raise NotData(f"No named tuple {name} has the fields {list(fields)}.")


def _thaw_tensor(saved: Tensor, present: Any) -> Tensor:
    """One that an optimiser or a buffer may share must stay the same object."""
    if not isinstance(present, Tensor):
        return saved.clone()
    saved = saved.to(present.device, copy=True)
    fits = (saved.shape, saved.dtype) == (present.shape, present.dtype)
    if fits and (present.requires_grad or torch.equal(saved, present)):
        present.detach().copy_(saved)
        return present
    return saved


def _has_state_dict(value: Any) -> bool:
    """An optimiser or a network that no module has registered."""
    return isinstance(value, torch.optim.Optimizer | nn.Module) and not isinstance(value, Stateful)


class Modules[Member: nn.Module](nn.ModuleList):
    """A module list whose members keep their type."""

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Member]: ...
        def __getitem__(self, index: int) -> Member: ...  # type: ignore[override]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Initialise networks from `seed`, and leave PyTorch's global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
