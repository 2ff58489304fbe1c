"""Finding and reading study files. The built-in ones lie beside this module."""

import tomllib
from pathlib import Path
from typing import Any

from outrider.core.errors import UsageError, unknown

MAX_FILE_BYTES = 1_000_000


def builtin_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def read_study(name: str | Path) -> tuple[dict[str, Any], Path]:
    """A built-in study's or a file's contents, and the folder that its maze files are in."""
    text, folder = study_text(name)
    try:
        return tomllib.loads(text), folder
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name} is not valid TOML: {error}.") from None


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
