"""Imports point down, and never form a circle."""

import ast
import graphlib
from pathlib import Path

import outrider

PACKAGE = Path(outrider.__file__).parent
BASE = {"core", "envs", "run", "accel", "networks", "equations"}
MAY_IMPORT = {
    "core": set(),
    "envs": {"core"},
    "run": {"core", "envs"},
    "equations": {"core"},
    "accel": {"core"},
    "networks": {"core", "accel"},
    "tabular": {"core", "envs", "run"},
    "agents": BASE,
    "bonuses": BASE - {"run"},
    "integrations": BASE - {"run"} | {"bonuses"},
    "strategies": BASE | {"agents", "bonuses"},
    "loop": BASE | {"agents", "bonuses", "strategies"},
    "study": BASE | {"agents", "bonuses", "loop", "tabular"},
    "report": {"core", "envs", "run", "study"},
}


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def imports(path):
    """Every name that a file imports from the package, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("outrider"):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(MAY_IMPORT)
    for layer, allowed in MAY_IMPORT.items():
        for path in (PACKAGE / layer).rglob("*.py"):
            used = {[*name.split("."), ""][1] for name in imports(path)}
            assert used <= allowed | {layer}, path


def test_no_imports_form_a_circle():
    graph = {module_of(path): set(imports(path)) for path in PACKAGE.rglob("*.py")}
    assert graph.keys() <= set(graphlib.TopologicalSorter(graph).static_order())
