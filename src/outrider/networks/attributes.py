"""Saving every attribute of a user's bonus or agent that is data."""

import sys
import warnings
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any, ClassVar

from gymnasium import Space
from torch import nn

from outrider.networks.state import NotData, Stateful, freeze, saved_names, thaw

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


def is_built_in(thing: object) -> bool:
    return type(thing).__module__.startswith("outrider.")


class Extensible(Stateful):
    """A built-in subclass saves what it names in `saved`. A user's saves all but `unsaved`."""

    unsaved: ClassVar[tuple[str, ...]] = ()

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() if is_built_in(self) else freeze_attributes(self, set())

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if is_built_in(self):
            super().set_extra_state(state)
        else:
            thaw_attributes(state, self)


def freeze_attributes(owner: Any, seen: set[int]) -> dict[str, Any]:
    """`seen` has the ids of the helpers that are saved already, which may refer to each other."""

    def freeze_helper(value: Any) -> Any:
        if not _is_helper(value):
            raise NotData
        is_new = id(value) not in seen
        seen.add(id(value))
        return "helper", freeze_attributes(value, seen) if is_new else None

    unsaved = {*_MODULE_ATTRIBUTES, *owner.unsaved} if isinstance(owner, Extensible) else set()
    state = {}
    for name in sorted(vars(owner).keys() - unsaved):
        with suppress(NotData, RecursionError):
            state[name] = freeze(vars(owner)[name], freeze_helper)
    return state


def thaw_attributes(state: dict[str, Any], owner: Any) -> None:
    # If an attribute is data here but is missing from the state, it could not be saved.
    lost = freeze_attributes(owner, set()).keys() - state.keys() - set(saved_names(type(owner)))
    for name, frozen in state.items():
        try:
            vars(owner)[name] = thaw(frozen, vars(owner).get(name), _thaw_helper)
        except NotData:
            lost.add(name)
    for name in sorted(lost):
        warnings.warn(
            f"{type(owner).__name__}.{name} could not be restored. Keep state in numbers, "
            "arrays, tensors, containers of these, or objects that it creates at the start.",
            stacklevel=1,
        )


def _thaw_helper(present: Any, attributes: dict[str, Any] | None) -> Any:
    if not _is_helper(present):
        raise NotData
    if attributes is not None:
        thaw_attributes(attributes, present)
    return present


def _is_helper(value: Any) -> bool:
    """Whether it is an object of the user's own, such as a running mean."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    is_own = packages - sys.stdlib_module_names and "outrider" not in packages
    has_state = hasattr(value, "__dict__") and not isinstance(value, type | Enum | Space)
    return has_state and bool(is_own or type(value) is SimpleNamespace)
