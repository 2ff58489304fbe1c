"""Which code is the user's own, and what one of their functions depends on."""

import ast
import dis
import functools
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

from outrider.core.failures import in_site_packages, is_library


def _is_installed(thing: Any) -> bool:
    module = inspect.getmodule(thing)
    # A launcher may run the user's script under its own `__main__`.
    return module is not sys.modules["__main__"] and in_site_packages(
        getattr(module, "__file__", None)
    )


def is_foreign_module(module: Any) -> bool:
    return is_library(module.__name__) or _is_installed(module)


def function_parts(function: Any) -> list[Any]:
    """Its text and, unless it is an installed package's, the values that it refers to."""
    if _is_installed(function):
        return [_text(function)]
    referred = sorted({**_globals(function), **inspect.getclosurevars(function).nonlocals}.items())
    imported: dict[str, bytes] = {}
    _read_imports(function.__code__, function.__globals__.get("__package__"), imported)
    return [
        _text(function),
        function.__defaults__,
        function.__kwdefaults__,
        *referred,
        *imported.values(),
    ]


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


def _globals(function: Any) -> dict[str, Any]:
    """`getclosurevars` would miss those of inner code, and take attributes' names for globals'."""
    names = {
        step.argval
        for code in _with_inner(function.__code__)
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def _read_imports(code: CodeType, package: str | None, files: dict[str, bytes]) -> None:
    """Add the user's own files that this code imports, and those that they do. None is run."""
    for module in _imports(code, package):
        for path, its_package in _own_files(module):
            if path not in files:
                files[path] = text = Path(path).read_bytes()
                with suppress(SyntaxError, ValueError):  # it need not be Python's source
                    _read_imports(compile(text, path, "exec"), its_package, files)


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    depth = len(package.split(".")) if package else 0
    for inner in _with_inner(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for dots, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and dots.argval <= depth:
                module = importlib.util.resolve_name("." * dots.argval + step.argval, package)
                yield from (f"{module}.{name}" for name in names.argval or ["*"])


def _own_files(module: str) -> Iterator[tuple[str, str]]:
    """The file of each leading part of a dotted name, with the package that it is in."""
    names, within, spec = module.split("."), "", None
    with suppress(ValueError):  # `__main__` may have no spec
        spec = None if is_library(module) else importlib.util.find_spec(names[0])
    for name, following in itertools.pairwise([*names, ""]):
        if spec is None or in_site_packages(spec.origin):
            return
        folders = spec.submodule_search_locations
        if folders:
            within = f"{within}.{name}".lstrip(".")
        if spec.has_location:
            yield str(spec.origin), within
        spec = PathFinder.find_spec(following, list(folders)) if folders and following else None
