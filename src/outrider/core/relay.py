"""Bringing the warnings of worker processes to the user, once each."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from outrider.core.failures import file_of


class Warned(NamedTuple):
    """A warning in a form that can be sent to another process."""

    text: str
    category: type[Warning]
    filename: str
    lineno: int
    module: str

    def issue(self) -> None:
        """Raise it in this process, where the user's filters apply."""
        warnings.warn_explicit(*self)


@contextmanager
def divert_warnings(receive: Callable[[Warned], object]) -> Iterator[None]:
    """Give each distinct warning to `receive` once, instead of showing it."""
    seen: set[tuple[str, str, int]] = set()

    def divert(message: Any, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        filename, module = _origin(filename)
        if (key := (str(message), filename, lineno)) not in seen:
            seen.add(key)
            receive(Warned(str(message), category, filename, lineno, module))

    show, warnings.showwarning = warnings.showwarning, divert  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show


@contextmanager
def warnings_once() -> Iterator[None]:
    """Show each distinct warning once. Python's own record of what it has shown knows nothing of
    other processes, and is cleared whenever any library changes a filter.
    """
    show = warnings.showwarning
    with divert_warnings(lambda w: show(Warning(w.text), w.category, w.filename, w.lineno)):
        yield


def _origin(filename: str) -> tuple[str, str]:
    """The true file, and the module's name for filters to match, of running code that warns."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    if frame is None:
        return filename, filename
    return file_of(frame), frame.f_globals.get("__name__", filename)
