"""Modules whose `state_dict` is complete, and loads with `torch.load(weights_only=True)`."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

PLAIN = (bool, int, float, str, bytes, type(None))
SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
Member = TypeVar("Member", bound=nn.Module)
_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


class _NotData(Exception):
    pass


def freeze(value: Any) -> Any:
    """Data as nested (tag, content) pairs of tensors and plain values."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is Tensor:
        return "tensor", value.detach()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        flat = torch.from_numpy(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        return "array", (flat, np.lib.format.dtype_to_descr(value.dtype), value.shape)
    if kind is np.random.Generator:
        return "numpy generator", freeze(value.bit_generator.state)
    if kind is torch.Generator:
        return "torch generator", (value.get_state(), str(value.device))
    if kind in SEQUENCES.values():
        return kind.__name__, [freeze(item) for item in value]
    if kind in MAPPINGS:
        return "dict", [(freeze(key), freeze(item)) for key, item in value.items()]
    raise _NotData


def thaw(frozen: Any, present: Any = None) -> Any:
    """The inverse of `freeze`. The `present` value lends its device, or its kind of container."""
    if type(frozen) in PLAIN:
        return frozen
    tag, content = frozen
    if tag == "tensor":
        return content.to(present.device if isinstance(present, Tensor) else None, copy=True)
    if tag == "array":
        flat, description, shape = content
        dtype = np.lib.format.descr_to_dtype(description)
        return flat.cpu().numpy().view(dtype).reshape(shape).copy()[()]
    if tag == "numpy generator":
        generator = np.random.default_rng(0) if present is None else present
        generator.bit_generator.state = thaw(content)
        return generator
    if tag == "torch generator":
        return torch.Generator(content[1]).set_state(content[0].cpu())
    if tag == "dict":
        mapping = present.copy() if isinstance(present, dict) else {}
        mapping.clear()
        for key, item in content:
            mapping[thaw(key)] = thaw(item)
        return mapping
    alike = isinstance(present, list | tuple) and len(present) == len(content)
    items = map(thaw, content, present if alike else [None] * len(content))
    return deque(items, present.maxlen) if isinstance(present, deque) else SEQUENCES[tag](items)


class Stateful(nn.Module):
    """Saves, besides parameters and buffers, every attribute that is data: numbers, arrays,
    tensors, random generators, and containers of these. Names in `unsaved` are left out.
    """

    unsaved: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        # Counters change at every step, and a module's checks on assignment take microseconds.
        if type(value) is int and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def get_extra_state(self) -> dict[str, Any]:
        state = {}
        for name in vars(self).keys() - _MODULE_ATTRIBUTES - set(self.unsaved):
            try:
                state[name] = freeze(getattr(self, name))
            except _NotData:
                continue
        return state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, frozen in state.items():
            setattr(self, name, thaw(frozen, getattr(self, name, None)))


class Modules(nn.ModuleList, Generic[Member]):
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
