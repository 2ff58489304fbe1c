"""Modules whose `state_dict` is complete, and loads with `torch.load(weights_only=True)`."""

import inspect
import sys
import warnings
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

PLAIN = (bool, int, float, str, bytes, type(None))
SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
# What an object refers to without changing it.
FIXED = (type, Enum, Space, np.dtype, torch.dtype, torch.device, nn.Module)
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
    if isinstance(value, torch.optim.Optimizer):
        return "optimiser", freeze(value.state_dict())
    if _is_helper(value):
        return "helper", freeze({k: v for k, v in vars(value).items() if not _is_fixed(v)})
    raise _NotData


def _is_fixed(value: Any) -> bool:
    return isinstance(value, FIXED) or inspect.isroutine(value)


def _is_helper(value: Any) -> bool:
    """An object of the user's, such as a running mean. Only its attributes are saved."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    is_own = packages - sys.stdlib_module_names and packages.isdisjoint({"outrider", "torch"})
    has_state = hasattr(value, "__dict__") and not _is_fixed(value)
    return has_state and bool(is_own or type(value) is SimpleNamespace)


def thaw(frozen: Any, present: Any = None) -> Any:
    """The inverse of `freeze`. The `present` value lends its device, or its kind of container.
    An object can only be filled in, since making one would run code that the file names.
    """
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
    if tag == "optimiser" and isinstance(present, torch.optim.Optimizer):
        present.load_state_dict(thaw(content))
        return present
    if tag == "helper" and _is_helper(present):
        vars(present).update(thaw(content, vars(present)))
        return present
    if tag in ("optimiser", "helper"):
        raise _NotData
    if tag == "dict":
        before = present if isinstance(present, dict) else {}
        mapping = before.copy()
        mapping.clear()
        for key, item in content:
            name = thaw(key)
            mapping[name] = thaw(item, before.get(name))
        return mapping
    alike = isinstance(present, list | tuple) and len(present) == len(content)
    items = map(thaw, content, present if alike else [None] * len(content))
    return deque(items, present.maxlen) if isinstance(present, deque) else SEQUENCES[tag](items)


class Stateful(nn.Module):
    """Saves, besides parameters and buffers, every attribute that is data: numbers, arrays,
    tensors, random generators, optimisers, and containers and plain objects of these. Names in
    `unsaved` are left out.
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
            with suppress(_NotData, RecursionError):  # objects may refer to each other
                state[name] = freeze(getattr(self, name))
        return state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # What is data now, and missing from the state, had turned into something else by then.
        # In Outrider's own classes it is only newer than the state.
        is_ours = type(self).__module__.startswith("outrider.")
        lost = set() if is_ours else self.get_extra_state().keys() - state.keys()
        for name, frozen in state.items():
            try:
                setattr(self, name, thaw(frozen, getattr(self, name, None)))
            except _NotData:
                lost.add(name)
        for name in sorted(lost):
            warnings.warn(
                f"{type(self).__name__}.{name} could not be restored. Keep state in numbers, "
                "arrays, tensors, containers of these, or objects that `build` creates.",
                stacklevel=1,
            )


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
