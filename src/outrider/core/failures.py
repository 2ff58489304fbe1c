"""Saying what went wrong in the user's own code, and where."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from outrider.core.errors import RunError, UsageError

# Code from these packages is not the user's, even where it is installed from a checkout.
LIBRARIES = {
    "outrider",
    "gymnasium",
    "minigrid",
    "ale_py",
    "torch",
    "numpy",
    "pydantic",
    "pydantic_core",
    "numba",
    "cloudpickle",
}


def is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return package in LIBRARIES or (package != "__main__" and package in sys.stdlib_module_names)


def in_site_packages(file: str | None) -> bool:
    return any(folder in (file or "") for folder in ("site-packages", "dist-packages"))


def describe_error(error: BaseException) -> str:
    """The kind of error, its message, and the last line of the user's code that ran, as in
    "KeyError: 'x' (in step, maze.py, line 6)". If none of theirs ran, it is the line that failed.
    """
    message = f"exit({error.code!r}) was called" if isinstance(error, SystemExit) else str(error)
    parts = [f"{type(error).__name__}: {message}" if message else type(error).__name__]
    parts += getattr(error, "__notes__", ())
    if frames := [*traceback.walk_tb(error.__traceback__)]:
        frame, line = next((pair for pair in reversed(frames) if _is_users(pair[0])), frames[-1])
        parts.append(f"(in {frame.f_code.co_name}, {file_of(frame)}, line {line})")
    return " ".join(parts)


@contextmanager
def as_run_error(what_failed: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a `RunError`. That includes `SystemExit`, which
    would otherwise end the command in silence, perhaps with status 0.
    """
    try:
        yield
    except UsageError, RunError, KeyboardInterrupt:
        raise
    except BaseException as error:
        raise RunError(f"{what_failed}: {describe_error(error)}") from error


def file_of(frame: FrameType) -> str:
    """Cloudpickle, which sends a script's classes to workers, erases their file from the code."""
    file = frame.f_code.co_filename
    return frame.f_globals.get("__file__", file) if file == "<dynamic-code>" else file


def _is_users(frame: FrameType) -> bool:
    module, file = frame.f_globals.get("__name__"), frame.f_code.co_filename
    return not (is_library(module) or in_site_packages(file))
