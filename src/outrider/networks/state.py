"""Modules whose `state_dict` is complete, and loads with `torch.load(weights_only=True)`."""

import copy
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

PLAIN = (bool, int, float, str, bytes, type(None))
SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


class _NotData(Exception):
    pass


def freeze(value: Any, seen: set[int]) -> Any:
    """Data as nested (tag, content) pairs of tensors and plain values. `seen` has the ids of the
    objects that are saved already.
    """
    kind = type(value)
    if kind in PLAIN:
        return value
    if isinstance(value, Tensor):
        return "tensor", value.detach()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        flat = torch.from_numpy(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        return "array", (flat, np.lib.format.dtype_to_descr(value.dtype), value.shape)
    if kind is np.random.Generator:
        return "numpy generator", freeze(value.bit_generator.state, seen)
    if kind is torch.Generator:
        return "torch generator", (value.get_state(), str(value.device))
    if kind in SEQUENCES.values():
        return kind.__name__, [freeze(item, seen) for item in value]
    if isinstance(value, dict):
        return "dict", [(freeze(key, seen), freeze(item, seen)) for key, item in value.items()]
    if _has_state_dict(value):
        return "state dict", freeze(value.state_dict(), seen)
    if _is_helper(value):
        is_new = id(value) not in seen
        seen.add(id(value))
        return "helper", _freeze_attributes(value, seen) if is_new else None
    raise _NotData


def thaw(frozen: Any, present: Any = None) -> Any:
    """The inverse of `freeze`. The `present` value lends its device, or its kind of container.
    An object can only be filled in, since making one would run code that the file names.
    """
    if type(frozen) in PLAIN:
        return frozen
    tag, content = frozen
    if tag == "tensor":
        return _thaw_tensor(content, present)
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
        before = present if isinstance(present, dict) else {}
        mapping = copy.copy(before)
        mapping.clear()
        for key, item in content:
            name = thaw(key)
            mapping[name] = thaw(item, before.get(name))
        return mapping
    if tag in SEQUENCES:
        alike = isinstance(present, list | tuple) and len(present) == len(content)
        items = map(thaw, content, present if alike else [None] * len(content), strict=True)
        return deque(items, present.maxlen) if isinstance(present, deque) else SEQUENCES[tag](items)
    if tag == "state dict" and _has_state_dict(present):
        present.load_state_dict(thaw(content))
    elif not _is_helper(present):
        raise _NotData
    elif content is not None:
        _thaw_attributes(content, present)
    return present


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


def _is_helper(value: Any) -> bool:
    """An object of the user's, such as a running mean."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    is_own = packages - sys.stdlib_module_names and "outrider" not in packages
    has_state = hasattr(value, "__dict__") and not isinstance(value, type | Enum | Space)
    return has_state and bool(is_own or type(value) is SimpleNamespace)


def _freeze_attributes(owner: Any, seen: set[int]) -> dict[str, Any]:
    unsaved = {*_MODULE_ATTRIBUTES, *owner.unsaved} if isinstance(owner, Stateful) else set()
    state = {}
    for name in sorted(vars(owner).keys() - unsaved):
        with suppress(_NotData, RecursionError):
            state[name] = freeze(vars(owner)[name], seen)
    return state


def _thaw_attributes(state: dict[str, Any], owner: Any) -> None:
    # What is data now, and missing from the state, had turned into something else by then.
    # In Outrider's own classes it is only newer than the state.
    is_ours = type(owner).__module__.startswith("outrider.")
    lost = set() if is_ours else _freeze_attributes(owner, set()).keys() - state.keys()
    for name, frozen in state.items():
        try:
            vars(owner)[name] = thaw(frozen, vars(owner).get(name))
        except _NotData:
            lost.add(name)
    for name in sorted(lost):
        warnings.warn(
            f"{type(owner).__name__}.{name} could not be restored. Keep state in numbers, "
            "arrays, tensors, containers of these, or objects that `build` creates.",
            stacklevel=1,
        )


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
        return _freeze_attributes(self, set())

    def set_extra_state(self, state: dict[str, Any]) -> None:
        _thaw_attributes(state, self)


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
