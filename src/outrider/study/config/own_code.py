"""Which code is the user's own, and what one of their functions depends on."""

import ast
import dis
import functools
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

# Code from these packages is identified by the versions that each run records.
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
}


def is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return package in LIBRARIES or (package != "__main__" and package in sys.stdlib_module_names)


def _is_installed(thing: Any) -> bool:
    module = inspect.getmodule(thing)
    # A launcher may run the user's script under its own `__main__`.
    return module is not sys.modules["__main__"] and _in_site(getattr(module, "__file__", None))


def is_foreign_module(thing: Any) -> bool:
    return inspect.ismodule(thing) and (is_library(thing.__name__) or _is_installed(thing))


def is_users(frame: FrameType) -> bool:
    return not (is_library(frame.f_globals.get("__name__")) or _in_site(frame.f_code.co_filename))


def _in_site(file: str | None) -> bool:
    return any(folder in (file or "") for folder in ("site-packages", "dist-packages"))


def function_parts(function: Any) -> list[Any]:
    """Its text and, unless it is an installed package's, the values that it refers to."""
    if _is_installed(function):
        return [_text(function)]
    outside = inspect.getclosurevars(function)
    referred = sorted({**_inner_globals(function), **outside.globals, **outside.nonlocals}.items())
    defaults = function.__defaults__, function.__kwdefaults__
    return [_text(function), *defaults, *referred, *_imported_files(function)]


def _text(function: Any) -> str:
    """Its source, which outlasts Python's versions, or else its bytecode. There may be no source,
    or it may have been edited since it was imported, or be a line with several lambdas.
    """
    code = function.__code__
    with suppress(OSError, TypeError, SyntaxError):
        source, file = inspect.getsource(function), "".join(inspect.findsource(code)[0])
        is_current = _is_installed(function) or _bytecode(code) in _bytecodes_in(file)
        if is_current and not (code.co_name == "<lambda>" and source.count("lambda") > 1):
            return source
    return _bytecode(code)


@functools.lru_cache(maxsize=32)
def _bytecodes_in(file: str) -> set[str]:
    """Compiled whole, and a statement at a time as in a notebook, which can differ."""
    module = ast.parse(file)
    units = [module, *(ast.Module([statement], []) for statement in module.body)]
    compiled = (compile(unit, "<file>", "exec", dont_inherit=True) for unit in units)
    return {_bytecode(code) for unit in compiled for code in _with_inner(unit)}


def _bytecode(code: CodeType) -> str:
    constants = [
        sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for value in code.co_consts
        if not (value is None or inspect.iscode(value))
    ]
    inner = map(_bytecode, filter(inspect.iscode, code.co_consts))
    return "".join([code.co_code.hex(), repr([code.co_names, *constants]), *inner])


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    """Comprehensions, lambdas and nested functions each have code of their own."""
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(inner)


def _inner_globals(function: Any) -> dict[str, Any]:
    """What inner code reads, since `getclosurevars` does not look there."""
    _, *inner = _with_inner(function.__code__)
    names = {
        step.argval
        for code in inner
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    found = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    return {name: value for name, value in found.items() if not is_foreign_module(value)}


def _imported_files(function: Any) -> Iterator[bytes]:
    """The user's own files that it imports as it runs."""
    for code in _with_inner(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        # An import is preceded by its number of leading dots, and then its list of names.
        for dots, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                name, package = (
                    "." * dots.argval + step.argval,
                    function.__globals__.get("__package__"),
                )
                with suppress(ImportError, ValueError):  # it may be optional, and missing
                    if file := _own_file(importlib.util.resolve_name(name, package)):
                        yield Path(file).read_bytes()


def _own_file(module: str) -> str | None:
    # Finding a submodule imports its package, so the package is judged first.
    package = None if is_library(module) else importlib.util.find_spec(module.partition(".")[0])
    if package is None or _in_site(package.origin):
        return None
    spec = importlib.util.find_spec(module)
    return spec.origin if spec and spec.has_location and not _in_site(spec.origin) else None
