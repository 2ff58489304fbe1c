"""Finding and reading study files. The built-in ones lie beside this module."""

import itertools
import re
import tomllib
from pathlib import Path
from typing import Any

from outrider.core.errors import UsageError, unknown

MAX_FILE_BYTES = 1_000_000
CURLY_QUOTES, DEEP = set("“”‘’„"), 100
OF_A_STUDY = {"seeds", "seed", "envs", "agents", "measure", "title"}
HOLD_OTHER_KEYS = {"set", "sweep", "agents", "envs"}


def builtin_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def read_study(name: str | Path) -> tuple[dict[str, Any], Path]:
    """A built-in study's or a file's contents, and the folder that its maze files are in."""
    text, folder = study_text(name)
    lines = text.split("\n")
    try:
        contents = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        is_curly = not CURLY_QUOTES.isdisjoint(lines[error.lineno - 1])
        hint = ' That line has curly quotes, and TOML needs straight ones (").' * is_curly
        raise UsageError(f"{name} is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        depths = itertools.accumulate(_depth_gained(line) for line in lines)
        line = next((at for at, depth in enumerate(depths, 1) if depth > DEEP), None)
        where = f", at line {line}" * bool(line)
        raise UsageError(f"{name} has brackets nested too deeply{where}.") from None
    _check_headings(name, lines)
    return contents, folder


def _depth_gained(line: str) -> int:
    return sum(map(line.count, "[{")) - sum(map(line.count, "]}"))


def _check_headings(name: str | Path, lines: list[str]) -> None:
    """In TOML, a key that is added at the end of a file belongs to the last heading above it."""
    heading = ""
    for number, line in enumerate(lines, 1):
        if found := re.fullmatch(r"\s*\[+\s*([\w.]+)\s*\]+\s*(#.*)?", line):
            heading = found[1]
        key = line.partition("=")[0].strip()
        if "=" in line and key in OF_A_STUDY and heading.rpartition(".")[2] in HOLD_OTHER_KEYS:
            raise UsageError(
                f"In {name}, {key} on line {number} falls under the heading {heading}. "
                "Move it above that heading."
            )


def study_text(name: str | Path) -> tuple[str, Path]:
    path = builtin_studies().get(str(name)) or Path(name)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise UsageError(f"There is no study file {str(path)!r}.")
        raise unknown("study", str(name), builtin_studies())
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig"), path.parent
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}.") from None
