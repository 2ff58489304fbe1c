import ast
from pathlib import Path

import outrider

DEEP = {"core", "envs", "accel", "networks"}
MAY_IMPORT = {
    "core": set(),
    "envs": {"core"},
    "tabular": {"core", "envs"},
    "accel": {"core"},
    "networks": {"core", "accel"},
    "bonuses": DEEP,
    "integrations": DEEP | {"bonuses"},
    "learners": DEEP | {"bonuses"},
    "study": DEEP | {"bonuses", "tabular", "learners"},
    "report": {"core", "envs", "study"},
}


def test_imports_point_down():
    package = Path(outrider.__file__).parent
    assert {path.parent.name for path in package.glob("*/__init__.py")} == set(MAY_IMPORT)
    for layer, allowed in MAY_IMPORT.items():
        for path in (package / layer).rglob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
            used = {[*name.split("."), ""][1] for name in modules if name.startswith("outrider")}
            assert used <= allowed | {layer}, path
