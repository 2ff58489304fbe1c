"""The errors that Outrider explains to its user instead of showing a traceback."""

import difflib
import importlib
import pkgutil
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class UsageError(ValueError):
    """A mistake in what the user asked for. The command line exits with status 2."""


class RunError(RuntimeError):
    """Training started but could not finish. The command line exits with status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the closest one that does."""
    by_lowercase = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    hint = f" Did you mean {by_lowercase[close[0]]!r}?" if close else ""
    if not close and 0 < len(by_lowercase) <= 50:
        hint = f" Choose from: {', '.join(by_lowercase.values())}."
    return UsageError(f"Unknown {kind} {name!r}.{hint}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs the {extra!r} extra ({error}). "
            f"Install it with: pip install 'outrider-rl[{extra}]'"
        ) from error


def import_object(name: str) -> Any:
    """What the user calls `module:name`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import {name!r}: {error}.") from error
