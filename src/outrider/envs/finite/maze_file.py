"""Reading and checking a maze drawn as text."""

import re
from pathlib import Path

from outrider.core.errors import UsageError
from outrider.envs.finite.mdp import MAX_STATES

MAX_BYTES = 8_000_000


def read_maze(path: Path) -> str:
    """The file's drawing in its plain form: upper case, with no blank lines or margins."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"The file is over the limit of {MAX_BYTES:,} bytes.")
        return "\n".join(parse_maze(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: The file is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parse_maze(text: str) -> list[str]:
    """The rows of a drawing. A fault is reported with its line and column in `text`."""
    if not isinstance(text, str):
        raise UsageError(f"A maze's layout is one text with a line for each row, not {text!r}.")
    lines = [(n, line.rstrip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise UsageError("The maze is empty.")
    margin = min(len(line) - len(line.lstrip()) for _, line in lines)
    first_number, width = lines[0][0], len(lines[0][1]) - margin
    starts = []
    for number, line in lines:
        if stray := re.compile(r"[^#.SsGg]").search(line, margin):
            raise UsageError(
                f"Unexpected {stray.group()!r} at line {number}, column {stray.start() + 1}. "
                "Use # for a wall, . for floor, S for the start and G for a goal."
            )
        if len(line) - margin != width:
            raise UsageError(
                f"Line {number} has {len(line) - margin} cells, but line {first_number} has "
                f"{width}. Every row must be equally long."
            )
        starts += [f"line {number}, column {s.start() + 1}" for s in re.finditer("[Ss]", line)]
    if not starts:
        raise UsageError("The maze has no start. Mark one cell with S.")
    if len(starts) > 1:
        raise UsageError(f"The maze has a start at {starts[0]} and another at {starts[1]}.")
    if width * len(lines) > MAX_STATES:
        raise UsageError(f"The maze has {width * len(lines):,} cells; the limit is {MAX_STATES:,}.")
    return [line[margin:].upper() for _, line in lines]
